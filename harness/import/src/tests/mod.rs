//! Inputs as people write them, judged by the case that the suite's own loader reads back.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use model::support::text::decode;
use suite::{Case, Kind, SourceTable};

use super::{Destination, HostEnv, Input, read_with};

mod compose;
mod dockerfile;
mod host_bound;
mod systemd;

/// Variables by name and files by path.
struct Given<'a>(&'a [(&'a str, &'a str)]);

impl HostEnv for Given<'_> {
    fn variable(&self, name: &str) -> Option<String> {
        self.0.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string())
    }

    fn read(&self, path: &Path) -> Result<String> {
        let text = self.variable(&path.display().to_string()).context("no such file")?;
        Ok(decode(text.as_bytes()))
    }

    fn exists(&self, path: &Path) -> bool {
        self.read(path).is_ok()
    }

    fn list(&self, folder: &Path) -> Vec<PathBuf> {
        let paths = self.0.iter().flat_map(|(key, _)| Path::new(key).ancestors());
        paths.filter(|path| path.parent() == Some(folder)).map(Path::to_owned).collect()
    }
}

/// Imports `input` as the file /in/input, or as the file of `given` that it names by its path.
fn texts(input: &str, given: &[(&str, &str)]) -> Result<Vec<String>> {
    let (path, text) =
        given.iter().find(|it| it.0 == input).copied().unwrap_or(("/in/input", input));
    let input = Input { text: decode(text.as_bytes()), path: path.into(), services: Vec::new() };
    let import = read_with(input, &Given(given))?;
    let source = SourceTable { file: "input".to_owned(), ..SourceTable::default() };
    Ok(import.cases.iter().map(|draft| draft.render(&source, &Destination::default())).collect())
}

/// Every setting of a case that is not empty, on one line.
fn summary(case: &Case) -> String {
    let (engine, install) = (&case.engine, &case.engine.install);
    let (image, apt, mounts) = match &engine.kind {
        Kind::Container(it) => (it.source.to_string(), it.apt.join(" "), it.mounts.clone()),
        _ => Default::default(),
    };
    let env = case.env.iter().map(|(name, value)| format!("{name}={value}"));
    let parts = [
        ("model", case.model.clone().unwrap_or_default()),
        ("args", case.args.0.join("|")),
        ("env", env.collect::<Vec<_>>().join("|")),
        ("image", image),
        ("wheel", install.wheel.iter().map(ToString::to_string).collect()),
        ("extras", install.extras.join(" ")),
        ("install", install.packages.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")),
        ("index", install.indexes.join(" ")),
        ("apt", apt),
        ("setup", engine.setup.join("; ")),
        ("mounts", mounts.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")),
        ("workdir", engine.workdir.clone().unwrap_or_default()),
        ("command", engine.command.clone().unwrap_or_default().join(" ")),
        ("gpus", case.gpu_count().to_string()),
        ("on", case.gpu.iter().flat_map(|gpu| gpu.models.clone()).collect::<Vec<_>>().join(" ")),
    ];
    let stated = parts.iter().filter(|(_, value)| !value.is_empty());
    stated.map(|(key, value)| format!("{key}: {value}")).collect::<Vec<_>>().join(", ")
}

fn imported(input: &str, given: &[(&str, &str)]) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    for (index, text) in texts(input, given).unwrap().iter().enumerate() {
        std::fs::write(folder.path().join(format!("{index}.toml")), text).unwrap();
    }
    let (suite, diagnostics) = suite::load(folder.path()).unwrap();
    assert!(diagnostics.is_empty(), "{diagnostics:?}");
    suite.cases.iter().map(summary).collect()
}

#[test]
fn commands_on_the_host() {
    let table = [
        (
            "export CUDA_VISIBLE_DEVICES=2,3 A=1\nB=2\nnohup vllm serve o/m --host 0.0.0.0 --port=1 -q awq >log 2>&1 &",
            "model: o/m, args: -q|awq, env: A=1, command: vllm serve, gpus: 2",
        ),
        (
            "$ sudo -E env A=1 /opt/v/bin/python3 -u -m vllm.entrypoints.openai.api_server -tp 2 -pp 2 --model=o/m | tee log",
            "model: o/m, args: -tp|2|-pp|2, env: A=1, command: /opt/v/bin/vllm serve, gpus: 4",
        ),
        (
            "cd /srv && . .venv/bin/activate\nvllm serve ./w --chat-template ./t.jinja",
            "model: /srv/w, args: --chat-template|./t.jinja, workdir: /srv, command: /srv/.venv/bin/vllm serve, gpus: 1",
        ),
        (
            "```sh\nVLLM_CPU_KVCACHE_SPACE=4 uv run vllm serve --trust-remote-code o/m --seed -1\n```",
            "model: o/m, args: --trust-remote-code|--seed|-1, env: VLLM_CPU_KVCACHE_SPACE=4, workdir: /in, command: uv run vllm serve, gpus: 0",
        ),
        (
            "if [ -z \"$X\" ]; then echo no; exit 1; fi\n: \"${M:=o/m}\"\nCMD=\"vllm serve $M\"\n$CMD --t '${x}' --device cpu",
            "model: o/m, args: --t|${x}|--device|cpu, command: vllm serve, gpus: 0",
        ),
        (
            "vllm serve o/other --config c.yaml --dtype half",
            "model: o/other, args: --seed|7|--o|{\"a\": [1, true]}|--dtype|half, command: vllm serve, gpus: 1",
        ),
    ];
    let config = "model: o/m\nport: 1\nseed: 7\neager: no\no: {a: [1, true]}";
    for (input, expected) in table {
        assert_eq!(imported(input, &[("/in/c.yaml", config)]), [expected]);
    }
}

#[test]
fn nothing_after_the_model_is_lost() {
    let table = [
        ("vllm serve --model o/m $(cat flags)", "the output of cat"),
        ("vllm serve o/m --config c.yaml $(cat flags)", "the output of cat"),
        ("A=; nvidia-smi && A=--enforce-eager\nvllm serve --model=o/m $A", "the condition"),
        ("vllm serve model o/m", "neither its model"),
    ];
    for (input, expected) in table {
        let error = format!("{:#}", texts(input, &[("/in/c.yaml", "seed: 1")]).unwrap_err());
        assert!(error.contains(expected), "{input}: {error}");
    }
}

#[test]
fn a_secret_is_known_by_the_flag_that_takes_it() {
    let inputs = [
        "export DOOR=private\nvllm serve o/m --api-key $DOOR",
        "AUTH='--api-key private'\nvllm serve o/m $AUTH",
        "[Service]\nEnvironment=\"AUTH=--api-key private\"\nExecStart=vllm serve o/m $AUTH",
    ];
    for input in inputs {
        let case = texts(input, &[]).unwrap().concat();
        assert!(!case.contains("private") && case.contains("args = []\napi_key"), "{case}");
    }
    let unused = "API_KEY_ARG=\nvllm serve o/m $API_KEY_ARG";
    assert_eq!(imported(unused, &[]), ["model: o/m, command: vllm serve, gpus: 1"]);
}

#[test]
fn the_environment_that_a_script_chooses_is_kept() {
    let image = "model: o/m, image: vllm/vllm-openai:v1";
    let table = [
        (". /c/bin/activate e\nvllm serve o/m", "model: o/m, command: /c/envs/e/bin/vllm serve"),
        ("conda activate /e\nvllm serve o/m", "model: o/m, command: /e/bin/vllm serve"),
        (". /v/bin/activate\ndeactivate\nvllm serve o/m", "model: o/m, command: vllm serve"),
        (". profiles/a\nvllm serve ${M:-o/other}", "model: o/m, command: vllm serve"),
        (
            "apptainer pull docker://vllm/vllm-openai:v1\napptainer run --nv vllm-openai_v1.sif o/m",
            image,
        ),
        (
            "apptainer instance start --nv docker://vllm/vllm-openai:v1 i\napptainer exec instance://i vllm serve o/m",
            image,
        ),
    ];
    for (input, expected) in table {
        assert_eq!(
            imported(input, &[("/in/profiles/a", "M=o/m")]),
            [format!("{expected}, gpus: 1")]
        );
    }
}

#[test]
fn text_tools_work_on_known_values() {
    let script = r#"mapfile -t MORE < <(printf '%s\n' --seed 1)
        vllm serve o/m "${MORE[@]}" --a $(expr 4 \* 8) $(echo o/m | awk -F/ '{print $2}') \
          $(echo a-b-c | cut -f2- -d-) $(echo a/bc | rev | cut -d/ -f1) $(seq 3 | tail -n 1)"#;
    let expected = "model: o/m, args: --seed|1|--a|32|m|b-c|cb|3, command: vllm serve, gpus: 1";
    assert_eq!(imported(script, &[]), [expected]);
}

#[test]
fn patterns_and_counts_work_on_known_values() {
    let script = r#"echo o/m | grep -qE 'x|m$' && A=--a; echo o/m | grep -q x && A=--b
        vllm serve o/m $A $(echo 0,1,2 | tr -cd , | wc -c) $(echo o/a.b | sed -E 's#.+/##; s/\./-/g')"#;
    assert_eq!(
        imported(script, &[]),
        ["model: o/m, args: --a|2|a-b, command: vllm serve, gpus: 1"]
    );
}

#[test]
fn what_a_case_cannot_repeat_is_noted() {
    let table = [
        ("FROM vllm/vllm-openai\nRUN pip install -U x\nCMD [\"o/m\"]", "upgrades x"),
        ("FROM vllm/vllm-openai\nCMD [\"/weights\"]", "does not supply its model"),
        ("conda activate e\nvllm serve o/m", "conda environment e"),
        ("vllm serve o/m $AUTH", "$AUTH: it is named like a secret"),
    ];
    for (input, expected) in table {
        let case = texts(input, &[]).unwrap().concat();
        assert!(case.contains(expected), "{case}");
    }
}

#[test]
fn a_job_s_other_work_gives_no_case() {
    for start in ["apptainer exec docker://", "srun --container-image="] {
        let commands = ["python fetch.py", "vllm serve o/m &", "python client.py --port 1"];
        let script = commands.map(|it| format!("{start}vllm/vllm-openai:v1 {it}\n")).concat();
        assert_eq!(imported(&script, &[]), ["model: o/m, image: vllm/vllm-openai:v1, gpus: 1"]);
    }
}

#[test]
fn kserve_takes_the_runtime_with_the_highest_priority() {
    let runtime = |priority: u32, is_disabled: bool| {
        format!(
            "apiVersion: v1\nkind: ServingRuntime\nspec:\n  disabled: {is_disabled}\n  \
             supportedModelFormats: [{{name: vllm, autoSelect: true, priority: {priority}}}]\n  \
             containers: [{{image: 'vllm/vllm-openai:v{priority}', args: [o/m]}}]\n---\n"
        )
    };
    let service = "apiVersion: v1\nkind: InferenceService\nmetadata: {name: s}\n\
                   spec: {predictor: {model: {modelFormat: {name: vllm}}}}";
    let input = [runtime(1, false), runtime(2, false), runtime(3, true)].concat() + service;
    assert_eq!(imported(&input, &[]), ["model: o/m, image: vllm/vllm-openai:v2, gpus: 1"]);
}

#[test]
fn kserve_s_adapters_become_flags_that_the_container_s_own_override() {
    let service = "apiVersion: v1\nkind: LLMInferenceService\nmetadata: {name: s}\nspec:\n  \
        template: {containers: [{image: 'i:1', args: [--max-loras, 3]}]}\n  model:\n    uri: hf://o/m\n    \
        lora: {maxRank: 8, maxAdapters: 2, adapters: [{name: b, uri: 's3://b/x'}, {name: a, uri: 'hf://o/a'}]}";
    let flags = "--enable-lora|--max-lora-rank=8|--lora-modules|a=o/a|b=s3://b/x|--served-model-name|s|--max-loras|3";
    assert_eq!(imported(service, &[]), [format!("model: o/m, args: {flags}, image: i:1, gpus: 0")]);
    assert!(texts(service, &[]).unwrap()[0].contains("cannot fetch the adapter b"));
}

#[test]
fn a_recipe_chooses_its_front_end() {
    let recipe = "meta: {title: m}\nmodel: {model_id: o/m, default_frontend: rust}";
    assert!(imported(recipe, &[])[0].contains("env: VLLM_USE_RUST_FRONTEND=1"));
    assert!(!imported(&recipe.replace("rust", "python"), &[])[0].contains("env:"));
}

#[test]
fn a_test_for_a_file_beside_the_script_is_decided() {
    let table = [
        ("[ -f a.env ] && . ./a.env", "model: o/a"),
        ("for f in b.env a.env; do if [[ -r $f ]]; then source $f; break; fi; done", "model: o/a"),
        ("if [ ! -e \"$(dirname $0)/conf/b.env\" ]; then M=o/b; fi", "model: o/b"),
        ("[ -f b.env ] || { echo missing; exit 1; }", "model: o/m"),
        ("[ -s a.env ] && M=o/a; [ -s conf/x ] && M=o/b; [ -s b.env ] && M=o/b", "model: o/a"),
        ("until [ -f ready ]; do sleep 1; done", "model: o/m"),
        ("if [ -f .venv/bin/activate ]; then . .venv/bin/activate; fi", "/in/.venv/bin/vllm"),
        ("[ -f /etc/b.env ] && M=o/b", "depends on the condition"),
    ];
    for (line, expected) in table {
        let script = format!("{line}\nvllm serve ${{M:-o/m}}");
        let given =
            [("/in/s.sh", &*script), ("/in/a.env", "M=o/a"), ("/in/conf/x", ""), ("/etc/x", "")];
        let found = match texts("/in/s.sh", &given) {
            Ok(_) => imported("/in/s.sh", &given).concat(),
            Err(error) => format!("{error:#}"),
        };
        assert!(found.contains(expected), "{line}: {found}");
    }
    let piped = "[ -f b.env ] && M=o/b\nvllm serve ${M:-o/m}";
    assert!(texts(piped, &[("/in/a.env", "")]).is_err());
}

#[test]
fn a_command_that_wraps_vllm_serve_is_kept() {
    let table = [
        (
            "conda run -n a-serve vllm serve o/m",
            "model: o/m, workdir: /in, command: conda run -n a-serve vllm serve, gpus: 1",
        ),
        (
            "docker run vllm/vllm-openai o/a-serve --enforce-eager",
            "model: o/a-serve, args: --enforce-eager, image: vllm/vllm-openai, gpus: 1",
        ),
        ("qwen-asr-serve o/m --port 1", "model: o/m, command: qwen-asr-serve, gpus: 1"),
        (
            "/v/bin/vllm-omni serve o/m --omni",
            "model: o/m, args: --omni, command: /v/bin/vllm-omni serve, gpus: 1",
        ),
        (
            "uv run acme-serve o/m --enforce-eager",
            "model: o/m, args: --enforce-eager, workdir: /in, command: uv run acme-serve, gpus: 1",
        ),
        (
            "pip install vllm==1 qwen-asr\nqwen-asr-serve o/m",
            "model: o/m, wheel: vllm==1, install: qwen-asr, command: qwen-asr-serve, gpus: 1",
        ),
        (
            "docker run --gpus all qwenllm/qwen3-asr qwen-asr-serve o/m",
            "model: o/m, image: qwenllm/qwen3-asr, command: qwen-asr-serve, gpus: 1",
        ),
    ];
    for (input, expected) in table {
        assert_eq!(imported(input, &[]), [expected]);
    }
    for other in
        ["trtllm-serve o/m --tensor_parallel_size 2", "ollama serve", "echo serve --enforce-eager"]
    {
        assert!(texts(other, &[]).unwrap_err().is::<super::NoServer>(), "{other}");
    }
}

#[test]
fn the_path_of_a_program_is_looked_up_when_the_case_runs() {
    let script = "docker run --gpus 1 --entrypoint bash vllm/vllm-openai:v1 -c 'V=`command -v vllm`; \
        sed -i 2d $V; $(which python3) -m pip install x; ls $(dirname $V); taskset 1 $V serve o/m'";
    let expected = "model: o/m, image: vllm/vllm-openai:v1, install: x, \
        setup: sed -i 2d \"$(command -v vllm)\", command: taskset 1 vllm serve, gpus: 1";
    assert_eq!(imported(script, &[]), [expected]);
    assert!(texts(script, &[]).unwrap()[0].contains("`ls`: it needs a secret or an unknown value"));
}

#[test]
fn a_template_that_was_not_filled_in_is_refused() {
    let marks = ["${a.b}", "{{ a.b }}", "#{a}", "<MY_VALUE>", "__A__", "@a@", "%%AB%%"];
    let mut lines = vec!["o/m -tp TP_SIZE".to_owned(), "o/m --max_model_len=[len]".to_owned()];
    for mark in marks {
        lines.extend([format!("o/m --dtype '{mark}'"), format!("'o/{mark}'")]);
    }
    for line in lines {
        let error = texts(&format!("vllm serve {line}"), &[]).unwrap_err().to_string();
        assert!(error.contains("as it is deployed"), "{line}: {error}");
    }
    let filled = "vllm serve o/m --max-model-len 32k --max-model-len auto --seed -1 \
        --gpu-memory-utilization .9 --chat-template '{{ a }}<EOS>'";
    assert_eq!(imported(filled, &[]).len(), 1);
}

#[test]
fn the_chart_sizes_lmcache() {
    let values = "servingEngineSpec:\n  modelSpec:\n  - {name: a, repository: r, tag: t, modelURL: o/m, \
                  lmcacheConfig: {enabled: true, cpuOffloadingBufferSize: '7'}}";
    assert!(imported(values, &[])[0].contains("LMCACHE_MAX_LOCAL_CPU_SIZE=7"));
}

#[test]
fn containers_started_by_hand() {
    let table = [
        (
            "sudo docker run -itd --runtime nvidia --gpus all -u $(id -u) -p8000:8000 -eA=1 -e B -e UNSET \
             -v $NOWHERE:/root/.cache/huggingface -v ./w:/w:ro,Z vllm/vllm-openai:v1 --model /w",
            "model: /w, env: A=1|B=b, image: vllm/vllm-openai:v1, mounts: /in/w:/w:ro, gpus: 1",
        ),
        (
            "podman run --device nvidia.com/gpu=0 --device=nvidia.com/gpu=1 --env-file e \
             --mount type=bind,src=/in,dst=/c,readonly nvcr.io/nvidia/vllm:1 vllm serve --config /c/c.yaml",
            "model: o/m, env: C=c, image: nvcr.io/nvidia/vllm:1, mounts: /in:/c:ro, gpus: 2",
        ),
        (
            "docker run vllm/vllm-openai-cpu:v1 o/m",
            "model: o/m, image: vllm/vllm-openai-cpu:v1, gpus: 0",
        ),
        (
            "docker run --gpus 2 --entrypoint sh vllm/vllm-openai:v1 -ec 'apt-get update && apt-get -y install ffmpeg \
             && uv pip install --system \"vllm[audio]==1\" soxr && pip install -e /p && export A=1 && exec vllm serve o/m'",
            "model: o/m, env: A=1, image: vllm/vllm-openai:v1, extras: audio, install: soxr, apt: ffmpeg, setup: pip install -e /p, gpus: 2",
        ),
        (
            "docker run nvidia/cuda:13 bash -c 'pip install vllm --extra-index-url https://i.test && vllm serve o/m'",
            "model: o/m, image: nvidia/cuda:13, wheel: vllm, index: https://i.test, gpus: 1",
        ),
        (
            "docker run --gpus '\"device=0,1,2\"' -w /p --entrypoint python3 vllm/vllm-openai:v1 boot.py --port=7",
            "image: vllm/vllm-openai:v1, workdir: /p, command: python3 boot.py --port={port}, gpus: 3",
        ),
        (
            "D=\"$(cd -- \"$(dirname \"${BASH_SOURCE[0]}\")\" &>/dev/null && pwd)\"; cd /x; cd $(dirname $0)/a\n\
             docker run -v $D/../w:/w -v `pwd`:/p vllm/vllm-openai:v1 /w",
            "model: /w, image: vllm/vllm-openai:v1, mounts: /w:/w /in/a:/p, gpus: 1",
        ),
        (
            "docker run --entrypoint /start.sh vllm/vllm-openai:v1",
            "image: vllm/vllm-openai:v1, command: env PORT={port} /start.sh, gpus: 1",
        ),
    ];
    for (input, expected) in table {
        let given = [("B", "b"), ("/in/e", "C=c"), ("/in/c.yaml", "model: o/m")];
        assert_eq!(imported(input, &given), [expected]);
    }
}

#[test]
fn compose_services() {
    let input = r#"
version: "3.8"
services:
  web: { image: "ui:${NEVER_SET}", command: "--url http://vllm:8000", build: nowhere }
  unused: { image: vllm/vllm-openai }
  router: { image: lmcache/vllm-router, command: --port 1 }
  folded:
    image: vllm/vllm-openai:${TAG}
    runtime: nvidia
    env_file: [{ path: more.env }]
    environment: { A: 0.50, B: null, NVIDIA_VISIBLE_DEVICES: "0,1" }
    command: >
      --model ${MODEL} \
      --template '$${x} y'
  child:
    extends: { file: base/base.yaml, service: base }
    gpus: [{ count: 2 }]
    command: [--model, o/m, --gpu-memory-utilization, 0.90]
  shell:
    build: { context: app, args: [V=2] }
    environment: [M=o/s]
    entrypoint: [/bin/bash, -c]
    command:
      - |
        cd /app
        python3 -m vllm.entrypoints.openai.api_server \
          --model $$M
"#;
    let given = [
        ("MODEL", "o/from-shell"),
        ("/in/.env", "TAG=v1\nMODEL=o/from-file\nB=b"),
        ("/in/more.env", "A=1\nC=c"),
        (
            "/in/base/base.yaml",
            "services: {base: {image: private/llm, volumes: [{type: bind, source: w, target: /w, read_only: true}, 'v:/v', /tmp]}}",
        ),
        (
            "/in/app/Dockerfile",
            "ARG V=1\nFROM vllm/vllm-openai:v${V}\nENV E=e\nRUN apt-get update \\\n # why\n && apt-get install -y sox && rm -rf /var/lib/apt/lists/*",
        ),
    ];
    let expected = [
        "model: o/from-shell, args: --template|${x} y, env: A=0.50|B=b|C=c, image: vllm/vllm-openai:v1, gpus: 2",
        "model: o/m, args: --gpu-memory-utilization|0.90, image: private/llm, mounts: /in/base/w:/w:ro v:/v, gpus: 2",
        "model: o/s, env: E=e|M=o/s, image: vllm/vllm-openai:v2, apt: sox, workdir: /app, gpus: 1",
    ];
    assert_eq!(imported(input, &given), expected);
}

#[test]
fn a_dockerfile_that_does_more_than_install_is_kept() {
    let dockerfile = "FROM vllm/vllm-openai:v1\nCOPY p /p\nCMD [\"--model\", \"o/m\"]";
    let case = &texts("services: {a: {build: .}}", &[("/in/Dockerfile", dockerfile)]).unwrap()[0];
    assert!(
        case.contains("model = \"o/m\"") && case.contains("dockerfile = \"/in/Dockerfile\""),
        "{case}"
    );
}

#[test]
fn kubernetes_workloads() {
    let input = r#"
apiVersion: v1
kind: List
items:
  - { apiVersion: v1, kind: ConfigMap, metadata: { name: vars }, data: { LEN: "4096" } }
  - apiVersion: v1
    kind: ConfigMap
    metadata: { name: files }
    data:
      start.sh: "exec vllm serve --config /f/c.yaml --max-model-len $LEN --chat-template /f/t"
      c.yaml: "model: o/m"
      t: "it's"
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: a }
spec:
  template:
    spec:
      nodeSelector: { nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3 }
      containers:
        - { name: proxy, image: envoy }
        - image: own/server:1
          command: [bash, /f/start.sh]
          envFrom: [{ configMapRef: { name: vars } }]
          resources: { limits: { nvidia.com/gpu: 2 } }
          volumeMounts: [{ name: f, mountPath: /f }, { name: h, mountPath: /h, readOnly: true }]
      volumes: [{ name: f, configMap: { name: files } }, { name: h, hostPath: { path: /srv/h } }]
---
apiVersion: batch/v1
kind: Job
metadata: { name: download }
spec: { template: { spec: { containers: [{ image: vllm/vllm-openai, command: [python3, get.py] }] } } }
---
apiVersion: v1
kind: Pod
metadata: { name: b }
spec:
  containers:
    - image: own/vllm:1
      env: [{ name: O, value: o }, { name: M, value: $(O)/small }]
      args: [--model, $(M), --x, $$(M)]
"#;
    let expected = [
        r"model: o/m, args: --max-model-len|4096|--chat-template|/f/t, env: LEN=4096, image: own/server:1, setup: mkdir -p /f && printf %s 'it'\''s' > /f/t, mounts: /srv/h:/h:ro, gpus: 2, on: H100",
        "model: o/small, args: --x|$(M), env: M=o/small|O=o, image: own/vllm:1, gpus: 0",
    ];
    assert_eq!(imported(input, &[]), expected);
}

#[test]
fn other_ways_to_deploy() {
    let table = [
        (
            "apiVersion: serving.kserve.io/v1beta1\nkind: InferenceService\nmetadata: {name: s}\n\
             spec: {predictor: {containers: [{image: 'vllm/vllm-openai:v1', args: [--model, /mnt/models], \
             env: [{name: STORAGE_URI, value: 'hf://o/m:abc'}], resources: {limits: {nvidia.com/gpu: 2}}}]}}",
            "model: o/m, args: --revision|abc, image: vllm/vllm-openai:v1, gpus: 2",
        ),
        (
            "apiVersion: serving.kserve.io/v1alpha1\nkind: LLMInferenceService\nmetadata: {name: s}\n\
             spec: {model: {uri: 'hf://o/m'}, template: {containers: [{name: main, image: 'i:1', \
             env: [{name: VLLM_ADDITIONAL_ARGS, value: '-tp 2'}], resources: {limits: {nvidia.com/gpu: 2}}}]}}",
            "model: o/m, args: --served-model-name|s|-tp|2, image: i:1, gpus: 2",
        ),
        (
            "servingEngineSpec: {modelSpec: [{name: a, repository: r, tag: t, modelURL: o/m, requestGPU: 0, \
             vllmConfig: {dtype: half, enableChunkedPrefill: false}}]}",
            "model: o/m, args: --no-enable-chunked-prefill|--no-enable-prefix-caching|--dtype|half, image: r:t, gpus: 0",
        ),
        (
            "meta: {title: m}\nmodel: {model_id: o/m, min_vllm_version: 0.2.0, base_args: [--a]}\n\
             dependencies: [{command: 'uv pip install -U vllm[audio]'}]\n\
             features: {x: {args: [--x]}, y: {args: [--y]}}\nopt_in_features: [y]",
            "model: o/m, args: --a|--x, wheel: vllm>=0.2.0, extras: audio, gpus: 1",
        ),
        (
            "ARG V=1\nFROM golang AS tools\nENV NO=1\nFROM vllm/vllm-openai:v$V\nENV M=o/m L=\"8 9\"\n\
             ENTRYPOINT vllm serve $M \\\n  --sizes $L",
            "model: o/m, args: --sizes|8|9, env: L=8 9|M=o/m, image: vllm/vllm-openai:v1, gpus: 1",
        ),
        (
            "[Service]\nEnvironmentFile=/etc/e\nEnvironment=N=1 \"MORE=--a 'b c'\"\nExecStart=old\nExecStart=\n\
             ExecStart=-/v/bin/vllm serve o/m $MORE \\\n# why\n --n ${N}%%",
            "model: o/m, args: --a|b c|--n|2%, env: MORE=--a 'b c'|N=2, command: /v/bin/vllm serve, gpus: 1",
        ),
        (
            "#SBATCH --gpus-per-node=a100:4\nsingularity pull v.sif docker://vllm/vllm-openai:v1\nexport A=1 SINGULARITYENV_B=2\n\
             srun singularity run --nv -e -B /d,/x:/y v.sif o/m -tp $SLURM_GPUS_ON_NODE",
            "model: o/m, args: -tp|4, env: B=2, image: vllm/vllm-openai:v1, mounts: /d:/d /x:/y, gpus: 4, on: A100",
        ),
        (
            "apptainer exec --nv /i/v.sif vllm serve o/m",
            "model: o/m, command: apptainer exec --nv /i/v.sif vllm serve, gpus: 1",
        ),
        (
            "srun -G 2 --container-image=nvcr.io#nvidia/vllm:1 bash -c 'vllm serve o/m'",
            "model: o/m, image: nvcr.io/nvidia/vllm:1, gpus: 2",
        ),
        (
            "N=3\ncat > c.yaml <<END\nmodel: o/m\nseed: $N\nEND\nwhile true; do vllm serve --config c.yaml; done",
            "model: o/m, args: --seed|3, command: vllm serve, gpus: 1",
        ),
        (
            "FROM vllm/vllm-openai:v1\nENTRYPOINT []\nCMD vllm serve o/m --port ${PORT:-1} $MORE",
            "model: o/m, image: vllm/vllm-openai:v1, gpus: 1",
        ),
        ("services: {a: {image: own/vllm, command: o/m}}", "model: o/m, image: own/vllm, gpus: 0"),
    ];
    let found = table.map(|(input, _)| imported(input, &[("/etc/e", "N=\"2\"")]).concat());
    assert_eq!(found, table.map(|(_, expected)| expected));
}

#[test]
fn no_secret_is_copied() {
    let token = format!("hf_{}", "hidden".repeat(5));
    let inputs = [
        "K=hidden; HF_TOKEN=hidden S3_SECRET=$K vllm serve o/m --api-key $K hidden --hf-token=hidden".to_owned(),
        format!("A={token} B=$MY_TOKEN C=https://me:hidden@proxy vllm serve o/m --x \"$MY_TOKEN\""),
        "docker run -e MY_TOKEN --label hidden --entrypoint bash vllm/vllm-openai -c 'hf auth login --token hidden; \
         pip install -i https://me:hidden@index x; python3 boot.py --api-key hidden --db-password=hidden'"
            .to_owned(),
        "services: {a: {image: vllm/vllm-openai, command: 'o/m --api-key ${K:-hidden}', \
         environment: {VLLM_API_KEY: hidden, X: '${MY_TOKEN:-hidden}'}, healthcheck: {test: hidden}}}"
            .to_owned(),
        "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {DB: hidden}\n---\napiVersion: v1\nkind: Pod\n\
         spec: {containers: [{image: vllm/vllm, args: [o/m, --x, $(DB), --y, $(MY_TOKEN)], \
         env: [{name: MY_TOKEN, value: hidden}], envFrom: [{secretRef: {name: s}}]}]}"
            .to_owned(),
        "[Service]\nEnvironment=MY_TOKEN=hidden\nExecStart=vllm serve o/m --x ${MY_TOKEN}".to_owned(),
    ];
    for input in inputs {
        let case = texts(&input, &[("MY_TOKEN", "hidden")]).unwrap().concat();
        assert!(!case.contains("hidden"), "{case}");
        assert_eq!(imported(&input, &[]).len(), 1);
    }
}

#[test]
fn what_is_not_understood_is_refused_with_its_place() {
    let doubling = format!("A=x\n{}", "A=$A$A\n".repeat(64));
    let nested = format!("vllm serve {}", "${A:-".repeat(10_000));
    let table = [
        ("\nvllm serve $(cat name)", "line 2: the model depends on the output of cat on line 2"),
        ("vllm serve <your model>", "line 1: the model depends on a"),
        ("vllm serve m --dtype $DTYPE", "line 1: --dtype depends on $DTYPE, which is not set"),
        ("cd $(find)/..; vllm serve ./m", "the model depends on the output of find"),
        ("vllm serve $1", "the script's argument $1"),
        (
            "if x; then M=a; fi\nvllm serve $M",
            "line 2: the model depends on the condition on line 1",
        ),
        ("if x; then\n vllm serve o/m\nfi", "line 2: whether vLLM starts depends on the condition"),
        ("vllm serve m --port 1 $(more)", "an argument depends on the output of more"),
        ("vllm serve $A --seed $B &\nvllm serve $C", "3 things stand in the way"),
        ("vllm serve m --seed $TARGET_ARG", "--seed depends on $TARGET_ARG"),
        ("f() { f; }; f", "nested deeper than the limit of 64"),
        ("model: {source: o/m}", "helm template"),
        ("model: o/m\nreplicaCount: 2", "helm template"),
        ("kind: Pod\nimage: {{ .Values.image }}", "helm template"),
        (
            "{\"apiVersion\": \"v1\", \"kind\": \"Pod\", \"spec\": {\"containers\": [{\"image\": \"vllm/vllm\", \
             \"args\": [\"$(M)\"], \"envFrom\": [{\"configMapRef\": {\"name\": \"c\"}}]}]}}",
            "the model depends on the ConfigMap c that is not in the input",
        ),
        (
            "[Service]\nEnvironmentFile=/etc/x\nExecStart=vllm serve ${M}",
            "line 3: the model depends on the missing file x",
        ),
        ("vllm serve m \\\n # --a \\\n --b", "line 3: it starts with an option"),
        ("docker run ^\n vllm/vllm-openai", "line 1: a line is continued as on Windows"),
        ("vllm serve m --config gone.yaml", "line 1: no such file"),
        ("vllm serve --port 1", "no model"),
        ("echo vllm serve m\nssh host vllm serve m", "`ssh` on line 2"),
        (
            "services:\n  a: {image: 'vllm/vllm-openai:$TAG', command: m}",
            "service a: the image depends on $TAG",
        ),
        ("services:\n  a: {extends: a}", "goes in a circle"),
        ("services:\n  a: [\n", "line 2"),
        ("apiVersion: v1\nkind: Pod", "starts no vLLM server"),
        ("vllm\0serve", "not a text file"),
        ("", "starts no vLLM server"),
        (&doubling, "limit of 32 MB"),
        (&nested, "nested deeper"),
    ];
    for (input, expected) in table {
        let error = format!("{:#}", texts(input, &[]).unwrap_err());
        assert!(error.contains(expected), "{expected}: {error}");
    }
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn any_text_is_refused_or_gives_valid_toml(
        input in r#"(vllm serve m |docker run vllm/vllm-openai m )([-$'"`\\(){}<>&|;=#:~ \né*@]|--port|A|\$\{A:-){0,12}"#
    ) {
        for case in texts(&input, &[]).unwrap_or_default() {
            proptest::prop_assert!(case.parse::<toml::Table>().is_ok(), "{}", case);
        }
    }
}

#[test]
fn docker_runs_env_file_is_literal_and_a_captured_container_still_counts() {
    let given = [("/in/e", "# A=0\nA=\"x y\" #1\n\nB\nUNSET\n"), ("B", "2")];
    for program in ["docker", "nvidia-docker"] {
        let script = format!("ID=$({program} run -d --gpus 1 --env-file e vllm/vllm-openai:v1 m)");
        let case = imported(&script, &given).remove(0);
        assert!(case.contains("env: A=\"x y\" #1|B=2, "), "{case}");
    }
}

#[test]
fn one_arg_instruction_may_declare_several_names() {
    let dockerfile = "ARG OTHER TAG=v2\nFROM vllm/vllm-openai:$TAG\nCMD [\"m\"]";
    assert!(imported(dockerfile, &[])[0].contains("vllm/vllm-openai:v2"));
}

//! Shell scripts that start vLLM on the host.

use super::{imported, texts};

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
        assert!(texts(other, &[]).unwrap_err().is::<crate::NoServer>(), "{other}");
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

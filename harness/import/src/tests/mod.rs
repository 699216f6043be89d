//! Inputs as people write them, judged by the case that the suite's own loader reads back.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use model::support::text::decode;
use suite::{Case, Kind, SourceTable};

use super::{Destination, HostEnv, Input, read_with};

mod compose;
mod docker_run;
mod dockerfile;
mod host_bound;
mod kubernetes;
mod shell;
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
fn a_recipe_chooses_its_front_end() {
    let recipe = "meta: {title: m}\nmodel: {model_id: o/m, default_frontend: rust}";
    assert!(imported(recipe, &[])[0].contains("env: VLLM_USE_RUST_FRONTEND=1"));
    assert!(!imported(&recipe.replace("rust", "python"), &[])[0].contains("env:"));
}

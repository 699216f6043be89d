//! A case file and `warmcheck.toml`, as they are written. The doc comments are the editor's help.

use std::collections::BTreeMap;

use model::{ExpectedError, NewWarnings, Tolerances};
use pep440_rs::VersionSpecifiers;
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::checks::{Chat, CheckSpec, Command, Embed, Request, Rerank, Speech};
use super::diagnostic::Span;
use super::engine_table::EngineTable;
use super::gpu::GpuNeed;
use super::headers::Headers;
use super::load_table::{Load, LoadLimits};
use super::values::{OneOrMany, Pause, Period, Probes, Scalar, SomeTolerances, TextOr, Words};

/// This release reads case files up to this version of the format.
const FORMAT: u32 = 1;

/// A case names a model, the engine that serves it, and what to check.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(title = "warmcheck case")]
pub struct CaseFile {
    /// Names the version of the case format. It is optional, and 1 is the only one.
    pub schema: Option<FormatVersion>,
    /// Names the model, by its Hugging Face id or its folder.
    pub model: Option<String>,
    /// These arguments follow `vllm serve MODEL`. Write them as in a shell, or as a list.
    pub args: Option<Words>,
    /// The server gets these environment variables.
    pub env: BTreeMap<String, Scalar>,
    /// `--tag` and `--skip-tag` select cases by these labels.
    pub tags: OneOrMany<String>,
    /// The server requires this key, and every request sends it. Space around it is removed.
    pub api_key: Option<String>,
    /// Every request sends these HTTP headers, as a gateway may need.
    pub headers: Headers,
    pub timeouts: TimeoutsTable,
    /// Says how much worse the new side may be in this case. It is laid over the suite's `[compare]`.
    #[schemars(with = "Option<Tolerances>")]
    pub compare: Option<SomeTolerances>,
    /// Says how vLLM runs, as a table or as a name from warmcheck.toml.
    pub engine: Option<TextOr<EngineTable>>,
    /// Makes one case of each of these variants of warmcheck.toml, named `CASE[VARIANT]`.
    pub variants: Option<OneOrMany<String>>,
    /// Says which GPUs the case needs. Without this table it needs none and sees none.
    pub gpu: Option<GpuNeed>,
    pub warmup: WarmupTable,
    /// Runs the built-in probes after the checks: `true`, `false`, or some by name. Default: all in
    /// `compare` and `bisect`, and none in `run`.
    pub probes: Option<Probes>,
    /// The case is expected to fail in this way. Another failure is `failed`, and none is `fixed`.
    pub known_failure: Option<ExpectedError>,
    /// Overrides for some versions or GPUs; later ones win.
    #[schemars(with = "Vec<When>")]
    pub when: Vec<Spanned<When>>,
    /// `warmcheck import` wrote the case from this file, and `import --check` compares the two.
    pub source: Option<SourceTable>,
    /// Send speech and score the transcript.
    #[schemars(with = "Vec<Speech>")]
    pub transcribe: Vec<Spanned<Speech>>,
    /// Send speech and score its English translation.
    #[schemars(with = "Vec<Speech>")]
    pub translate: Vec<Spanned<Speech>>,
    /// Stream speech over the /v1/realtime WebSocket and score the transcript.
    #[schemars(with = "Vec<Speech>")]
    pub realtime: Vec<Spanned<Speech>>,
    /// Send text, pictures or audio, and check the answer.
    #[schemars(with = "Vec<Chat>")]
    pub chat: Vec<Spanned<Chat>>,
    /// Send texts, and check that their vectors stay where they were.
    #[schemars(with = "Vec<Embed>")]
    pub embed: Vec<Spanned<Embed>>,
    /// Rank documents, and check that the best stay on top.
    #[schemars(with = "Vec<Rerank>")]
    pub rerank: Vec<Spanned<Rerank>>,
    /// Call any other route.
    #[schemars(with = "Vec<Request>")]
    pub request: Vec<Spanned<Request>>,
    /// Send many requests at once, and measure speed and memory.
    #[schemars(with = "Vec<Load>")]
    pub load: Vec<Spanned<Load>>,
    /// Run your own tests, such as pytest or lm-eval, against the server.
    #[schemars(with = "Vec<Command>")]
    pub command: Vec<Spanned<Command>>,
}

impl CaseFile {
    /// Returns the tables of every kind of check.
    pub fn check_tables(&self) -> Vec<Spanned<CheckSpec>> {
        fn tagged<T: Clone>(
            tables: &[Spanned<T>],
            tag: fn(T) -> CheckSpec,
        ) -> Vec<Spanned<CheckSpec>> {
            let tagged =
                |table: &Spanned<T>| Spanned::new(table.span(), tag(table.get_ref().clone()));
            tables.iter().map(tagged).collect()
        }
        [
            tagged(&self.transcribe, CheckSpec::Transcribe),
            tagged(&self.translate, CheckSpec::Translate),
            tagged(&self.realtime, CheckSpec::Realtime),
            tagged(&self.chat, |chat| CheckSpec::Chat(Box::new(chat))),
            tagged(&self.embed, CheckSpec::Embed),
            tagged(&self.rerank, CheckSpec::Rerank),
            tagged(&self.request, CheckSpec::Request),
            tagged(&self.load, CheckSpec::Load),
            tagged(&self.command, CheckSpec::Command),
        ]
        .concat()
    }
}

/// Says where an imported case came from.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SourceTable {
    /// Names the file that was imported, or `-` for standard input.
    pub file: String,
    /// Names the service within that file.
    pub service: Option<String>,
    /// The import had `--engine` with this name.
    pub engine: Option<String>,
    /// Production ran this image or wheel, which `--engine` replaced. `import --check` notices a new one.
    pub image: Option<String>,
    /// The import had `--no-gpu`.
    #[serde(default)]
    pub no_gpu: bool,
    /// These keys and flags are yours, such as `"model"`, `"env.OMP_NUM_THREADS"`, `"engine"` or
    /// `"--max-model-len"`. `import --check` does not compare them, and `import --update` does not change them.
    #[serde(default)]
    pub keep: Vec<String>,
}

/// The cases of a suite share these settings.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(title = "warmcheck.toml")]
pub struct SuiteFile {
    /// Names the version of the case format. It is optional, and 1 is the only one.
    pub schema: Option<FormatVersion>,
    /// These keys apply to every case. A case's own win; `env`, `timeouts` and `warmup` merge key
    /// by key.
    pub defaults: CaseFile,
    /// Cases and `--engine` can name these engines.
    pub engines: BTreeMap<String, EngineTable>,
    /// Each of these changes a case's flags, variables, model or engine, and can stand for an engine.
    pub variants: BTreeMap<String, VariantTable>,
    /// Says how much worse the new side of `warmcheck compare` may be.
    pub compare: Tolerances,
    pub slurm: SlurmTable,
    pub kubernetes: KubernetesTable,
}

/// Changes any case. A table with no keys stands for the case as it is written.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct VariantTable {
    /// These flags are added, and replace the case's flags of the same names.
    pub set_args: Words,
    /// These flags are removed with their values.
    pub remove_args: Words,
    /// These variables are laid over the case's `env`.
    pub env: BTreeMap<String, Scalar>,
    /// Replaces the case's `model`.
    pub model: Option<String>,
    /// Replaces the case's engine: a name, a version, image:REFERENCE, wheel:REQUIREMENT or a table.
    pub engine: Option<TextOr<EngineTable>>,
    /// `false` drops the case's `[gpu]`, so that it runs on a machine that has none.
    pub gpu: Option<bool>,
}

/// Says how cases run with `--kubernetes`.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct KubernetesTable {
    /// The Pods run in this namespace. Default: that of the kubeconfig's context.
    pub namespace: Option<Namespace>,
    /// Names a file, relative to the suite, that holds a Pod with the site's tolerations, volumes and
    /// secrets. Its container `vllm` is the base of the server's.
    pub template: Option<String>,
    /// Maps each GPU model to the nodes' label `nvidia.com/gpu.product`, such as
    /// `H200 = "NVIDIA-H200"`. Default: read from the nodes, where that is allowed.
    pub products: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline)]
pub struct Namespace(pub String);

impl TryFrom<String> for Namespace {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let is_plain =
            name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
        if name.is_empty() || !is_plain {
            return Err(format!(
                "`{name}` is not a namespace; use small letters, digits and hyphens"
            ));
        }
        Ok(Self(name))
    }
}

/// Says how cases are submitted with `--slurm`.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct SlurmTable {
    /// Maps each GPU model to the site's GRES type, such as `"RTX 5090" = "rtx5090"`.
    pub gres: BTreeMap<String, String>,
    /// `sbatch` also gets these options, such as `--partition=gpu --mem=64G`.
    pub args: Words,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "u32")]
#[schemars(inline)]
pub struct FormatVersion;

impl TryFrom<u32> for FormatVersion {
    type Error = String;

    fn try_from(version: u32) -> Result<Self, String> {
        if version <= FORMAT {
            return Ok(Self);
        }
        Err(format!("this file has schema {version}, newer than {FORMAT}; upgrade warmcheck"))
    }
}

/// A server that misses one of these deadlines has failed.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct TimeoutsTable {
    /// The server must be ready this long after its launch. Default: 30m.
    pub boot: Option<Period>,
    /// A boot may go this long without any progress. Default: 10m.
    pub stall: Option<Period>,
    /// Each request may take this long. Default: 2m.
    pub request: Option<Period>,
    /// warmcheck waits this long for late errors after the last check. Default: 0.5s.
    pub settle: Option<Pause>,
    /// The probes fit their requests into this time, on each boot. Default: 3m.
    pub probes: Option<Period>,
}

/// Says how the log is judged.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct WarmupTable {
    /// The server may log these errors and warnings without failing the case.
    pub allow: Vec<ExpectedError>,
    /// Says what a warning does that is not in the snapshot. Default: fail.
    pub new_warnings: Option<NewWarnings>,
}

/// Applies where all of its conditions hold.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct When {
    /// A range of vLLM versions, such as `"<0.17"` or `">=0.9,<0.10"`.
    pub vllm: Option<VersionRange>,
    /// GPU models, by whole words of their names.
    pub gpu: OneOrMany<String>,
    /// Replaces the case's `args`.
    pub args: Option<Words>,
    /// Added to the case's `env`.
    pub env: BTreeMap<String, Scalar>,
    /// Replaces the case's `known_failure`.
    pub known_failure: Option<ExpectedError>,
    /// Laid over the `limits` of the case's loads, key by key.
    pub limits: LoadLimits,
    /// Gives `limits` only to the loads that have these names.
    pub limits_for: OneOrMany<String>,
    /// Where the table is written. Set when its case is built.
    #[serde(skip)]
    pub(super) span: Option<Span>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline, with = "String")]
pub struct VersionRange(pub VersionSpecifiers);

impl TryFrom<String> for VersionRange {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let bare = text.trim().starts_with(|c: char| c.is_ascii_digit() || c == 'v');
        let range = if bare { format!("=={}", text.trim()) } else { text.clone() };
        match range.parse() {
            Ok(range) if !text.trim().is_empty() => Ok(Self(range)),
            _ => Err(format!("`{text}` is not a range of versions; write it like \">=0.9,<0.17\"")),
        }
    }
}

//! What a vLLM log says: the object that `explain --json` prints.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Holds everything read from one log. A log of several boots is read for its last.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LogReport {
    pub schema: u32,
    pub version: Option<String>,
    pub outcome: LogOutcome,
    /// This is `None` for a server that came up and lived.
    pub root_cause: Option<RootCause>,
    /// These are the errors and warnings that the server survived.
    pub findings: Vec<Finding>,
    /// This counts the distinct findings beyond the cap.
    pub findings_omitted: u64,
    /// In a watched log, this has one example of each group of warm-up warnings over the cap.
    #[serde(skip)]
    pub omitted_warnings: Vec<String>,
    pub facts: Facts,
    /// This is `None` in a report that was read with digest 1 or 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settings: Option<Settings>,
    pub measurements: BTreeMap<String, f64>,
    /// This is `None` if the log does not show whether compiled graphs were reused.
    pub compile_cache: Option<CompileCache>,
    pub timeline: Vec<PhaseSpan>,
    /// This is the digest's body.
    pub snapshot: String,
    /// These are the facts as digest 1 read them, for comparison with what that digest stored.
    /// It is `None` in a report that was itself read with digest 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest_1_facts: Option<Facts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub earlier_failures: Option<EarlierFailures>,
}

/// Describes the boots that failed before a log's last one, as in a restart loop.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EarlierFailures {
    pub count: u64,
    /// This is why the latest of them failed.
    pub root_cause: RootCause,
}

pub type Facts = BTreeMap<String, BTreeSet<String>>;

/// The engine's resolved configuration, by names such as `compilation_config.mode`.
pub type Settings = BTreeMap<String, String>;

/// The name of every claim on the KV cache's capacity.
pub const KV_CAPACITY: &str = "KV capacity";
/// This key of [`LogReport::measurements`] holds the KV cache's capacity.
pub const KV_CACHE_TOKENS: &str = "kv_cache_tokens";
/// Old engines state their capacity only in blocks.
pub const KV_CACHE_BLOCKS: &str = "kv_cache_blocks";
/// This measurement is the number of full-length requests that the KV cache holds.
pub const MAX_CONCURRENCY: &str = "max_concurrency";
/// This measurement is the context length, if `--max-model-len auto` cut it to fit the KV cache.
pub const FITTED_MAX_MODEL_LEN: &str = "fitted_max_model_len";
/// This key of [`LogReport::facts`] holds the longest context that the server takes.
pub const MAX_MODEL_LEN: &str = "max_model_len";
/// This fact lists what the server offers, such as generate or transcription.
pub const TASKS: &str = "tasks";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogOutcome {
    Ready,
    BootFailed,
    DiedServing,
    #[default]
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CompileCache {
    Cold,
    Warm,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RootCause {
    /// This is the exception's class, without its module.
    pub exception: Option<String>,
    /// This is the whole text, or the raising source line when there is none.
    pub message: String,
    /// Lines are counted from 1 by line feeds, as an editor counts them.
    pub line: u64,
    pub hint: Option<String>,
    /// The fault is the machine's (no network, no token, a full disk), not the build's.
    pub machine_fault: bool,
    /// These are the few frames that matter, outermost first.
    pub frames: Vec<Frame>,
    /// The traceback passes through these Python packages, innermost first.
    pub packages: Vec<String>,
    pub process: Option<String>,
    pub rank: Option<u32>,
    pub boot_phase: Option<BootPhase>,
    /// These exceptions were also part of the death. Wrappers and consequences are left out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_errors: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Frame {
    pub file: String,
    pub line: u32,
    pub function: String,
    pub source: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, remote = "Self")]
pub struct Finding {
    pub severity: Severity,
    pub phase: Phase,
    /// This is the exception's own message, or the record's text if there is no exception.
    pub message: String,
    pub exception: Option<String>,
    /// This line introduced the exception, as "Audio preprocessing warmup failed" does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headline: Option<String>,
    pub count: u64,
    /// This is the line of the first occurrence.
    pub line: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// True if the finding is about the host, not the build. It is then never stored or judged.
    pub host_noise: bool,
    /// True if the case does not mind this warning, by its `allow` or its `new_warnings`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub tolerated: bool,
    /// The traceback passes through these Python packages, innermost first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<String>,
    /// These exceptions are chained to this one. Wrappers and consequences are left out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_errors: Vec<String>,
    /// True if digest 1 did not store this finding, so that its snapshots cannot hold it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub absent_from_digest_1: bool,
    /// The same for digest 2.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub absent_from_digest_2: bool,
    /// True if this is about a module that could not be imported, and that vLLM can do without.
    #[serde(skip)]
    pub is_optional_module: bool,
    /// True if this error only wraps or follows another one.
    #[serde(skip)]
    pub is_consequence: bool,
    /// A watched server's log has one section for each check, and the finding is from this one.
    #[serde(skip)]
    pub section: Option<usize>,
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Error,
    #[default]
    Warning,
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[default]
    Boot,
    Serving,
    Shutdown,
}

/// Names the steps of a boot, in their usual order.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum BootPhase {
    #[default]
    Starting,
    Configuring,
    StartingWorkers,
    DownloadingWeights,
    LoadingWeights,
    Compiling,
    ProfilingMemory,
    CapturingGraphs,
    WarmingUp,
}

impl BootPhase {
    pub fn label(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Configuring => "reading the model's configuration",
            Self::StartingWorkers => "starting workers",
            Self::DownloadingWeights => "downloading weights",
            Self::LoadingWeights => "loading weights",
            Self::Compiling => "compiling",
            Self::ProfilingMemory => "profiling memory",
            Self::CapturingGraphs => "capturing CUDA graphs",
            Self::WarmingUp => "warming up",
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PhaseSpan {
    pub phase: BootPhase,
    pub line: u64,
    /// This is `None` if the log has no times.
    pub seconds: Option<f64>,
}

/// Returns `Class: message`, the text that `match` is compared with and that people read.
pub fn cause_text(exception: Option<&str>, message: &str) -> String {
    match exception {
        Some(class) if message.is_empty() => class.to_owned(),
        Some(class) => format!("{class}: {message}"),
        None => message.to_owned(),
    }
}

impl RootCause {
    pub fn text(&self) -> String {
        cause_text(self.exception.as_deref(), &self.message)
    }
}

/// In JSON, `message` ends with the headline, so that a tool which reads that one field sees all
/// that was logged. In memory it does not, because `match` must never see a headline.
impl Serialize for Finding {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let message = self.message.clone() + &self.headline_suffix();
        Self::serialize(&Self { message, ..self.clone() }, out)
    }
}

impl<'de> Deserialize<'de> for Finding {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let mut finding = Self::deserialize(input)?;
        if let Some(own) = finding.message.strip_suffix(&finding.headline_suffix()) {
            finding.message = own.to_owned();
        }
        Ok(finding)
    }
}

impl Finding {
    fn headline_suffix(&self) -> String {
        self.headline.iter().map(|headline| format!("\nLogged as: {headline}")).collect()
    }

    pub fn text(&self) -> String {
        cause_text(self.exception.as_deref(), &self.message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_headline_is_part_of_the_stored_message_and_never_of_the_cause() {
        let finding = Finding {
            exception: Some("TypeError".into()),
            message: "no processor".into(),
            headline: Some("Warmup failed".into()),
            ..Finding::default()
        };
        let stored = serde_json::to_value(&finding).unwrap();
        assert_eq!(stored["message"], "no processor\nLogged as: Warmup failed");
        let read: Finding = serde_json::from_value(stored).unwrap();
        assert_eq!(read.text(), "TypeError: no processor");
    }
}

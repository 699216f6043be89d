//! The result of one case.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{AnswerBaselineResult, CheckResult, LogReport, ServerSetup, cause_text};
use crate::support::text::is_url;
use crate::{BaselineFile, Claim, ProbeResult, Tolerances};

/// How a case ended. The status that needs most attention comes first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Failed,
    Changed,
    Fixed,
    #[default]
    Error,
    KnownFailure,
    Passed,
    Skipped,
}

impl Status {
    pub fn label(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Changed => "changed",
            Self::Fixed => "fixed",
            Self::Error => "error",
            Self::KnownFailure => "known failure",
            Self::Passed => "passed",
            Self::Skipped => "skipped",
        }
    }

    /// Returns true if the build itself was put to the test.
    pub fn is_judged(self) -> bool {
        !matches!(self, Self::Error | Self::Skipped)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, remote = "Self")]
pub struct CaseResult {
    pub name: String,
    pub status: Status,
    /// One line, the cause first.
    pub reason: String,
    pub hint: Option<String>,
    pub claims: Vec<Claim>,
    /// The case file, as reached from the folder that warmcheck ran in.
    pub file: PathBuf,
    /// The case's own folder, relative to the run folder; `None` if it has none.
    pub folder: Option<PathBuf>,
    /// The GPU's name; `None` for a case that used none.
    pub gpu: Option<String>,
    pub gpu_uuids: Vec<String>,
    pub engine: Option<Build>,
    /// Results of format 1 lack this.
    pub server: Option<ServerSetup>,
    /// The case's own `[compare]`, laid over the suite's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerances: Option<Tolerances>,
    /// Everything that went wrong, the cause first, whatever `known_failure` says.
    pub faults: Vec<Fault>,
    /// The index of the fault that `reason` describes. It is the first, unless that one is known.
    pub cause: usize,
    /// True if the server died or hung after it had become ready.
    pub server_failed: bool,
    pub log: Option<LogReport>,
    /// True if the server's log may hold private prompts, so that no report quotes its lines.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub log_is_private: bool,
    pub checks: Vec<CheckResult>,
    pub probes: Vec<ProbeResult>,
    pub snapshot: Option<SnapshotResult>,
    /// True if the case's folder holds its answers.
    pub has_answers: bool,
    pub answer_baseline: Option<AnswerBaselineResult>,
    /// Remarks that never make a case red, such as an unused `allow`.
    pub notes: Vec<String>,
    pub surface: ApiSurface,
    /// The case's own time, without its wait for hardware.
    pub seconds: f64,
    pub timings: Timings,
    /// The reasons of the attempts before this one.
    pub earlier_attempts: Vec<String>,
    /// True if the case passed only on a retry.
    pub flaky: bool,
}

/// The files in a case's folder.
pub mod case_files {
    pub const RESULT: &str = "result.json";
    pub const SERVER_LOG: &str = "server.log";
    pub const ANSWERS: &str = "answers.jsonl";
    pub const PACKAGES: &str = "packages.txt";
    pub const REPRODUCE: &str = "reproduce.sh";
    /// This folder has the clips and the large requests that a probe's `curl` names.
    pub const PROBE_REQUESTS: &str = "probe-requests";
}

impl CaseResult {
    /// Makes the result that stands for a case whose run was killed before the case ended.
    pub fn unfinished(name: &str) -> Self {
        let reason = "the run was killed before this case ended".to_owned();
        Self { name: name.to_owned(), status: Status::Error, reason, ..Self::default() }
    }

    /// Records that the result could not be stored, which turns a pass into an error.
    pub fn mark_unsaved(&mut self, why: String) {
        match self.status {
            Status::Failed | Status::Error | Status::Changed | Status::Fixed => {
                self.notes.push(why)
            }
            _ => {
                self.status = Status::Error;
                self.reason = why;
            }
        }
    }

    /// Returns the claims in which the run differs from one of its baseline's files.
    pub fn differences_from(&self, file: BaselineFile) -> impl Iterator<Item = &Claim> {
        self.claims.iter().filter(move |it| it.baseline == Some(file) && it.is_a_difference())
    }

    /// Returns true if accepting the case's snapshot would change the suite.
    pub fn has_new_snapshot(&self) -> bool {
        let differs = self.differences_from(BaselineFile::Snapshot).next().is_some();
        self.snapshot.as_ref().is_some_and(|it| it.candidate && (differs || it.baseline.is_none()))
    }

    /// Returns true if accepting the case's answers would change the suite.
    pub fn has_new_answers(&self) -> bool {
        self.answer_baseline.as_ref().is_some_and(|it| it.candidate && it.candidate_differs)
    }

    pub fn check(&self, name: &str) -> Option<&CheckResult> {
        self.checks.iter().find(|check| check.name == name)
    }

    /// Returns the time of the first request after boot.
    pub fn first_request_seconds(&self) -> Option<f64> {
        let of_probe = || self.probes.iter().find_map(|probe| probe.first_request_seconds);
        self.checks.iter().find_map(|check| check.latency.first_request_seconds).or_else(of_probe)
    }

    /// Returns true if the server was running already, so that its boot and its flags are unknown.
    pub fn was_running(&self) -> bool {
        self.engine.as_ref().is_some_and(|build| is_url(&build.requested))
    }

    /// Returns true if the model gave a good answer to any check or probe.
    pub fn model_answered(&self) -> bool {
        self.checks.iter().any(|it| it.model_answered)
            || self.probes.iter().any(|it| it.model_answered)
    }
}

/// The vLLM build that a case ran on.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Build {
    /// What the case asked for: an image reference, a requirement, a command or a URL.
    pub requested: String,
    /// What that stood for, equal on two runners exactly when they tested the same build: a
    /// registry digest, a version or a wheel's hash. `None` where that cannot be known.
    pub resolved: Option<String>,
    pub version: Option<String>,
    /// Installed Python packages, by normalised name.
    pub packages: BTreeMap<String, String>,
    /// Flags and `VLLM_*` variables that the case uses and this build does not know.
    pub unknown_options: Vec<String>,
}

/// One thing that makes a case red.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Fault {
    pub stage: FaultStage,
    pub exception: Option<String>,
    pub message: String,
    pub hint: Option<String>,
    /// The line in the case's `server.log`.
    pub log_line: Option<u64>,
    /// The check that failed, or during which the server logged this.
    pub check: Option<String>,
    /// The test of that check's that failed, if it is a `[[command]]`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test: Option<String>,
    /// The step of a load under which the server failed, such as `concurrency 16`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub under_load: Option<String>,
    /// Python packages that the traceback passes through, innermost first.
    pub packages: Vec<String>,
}

impl Fault {
    pub fn text(&self) -> String {
        cause_text(self.exception.as_deref(), &self.message)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultStage {
    /// The server never became ready. A comparison takes any such fault to mean just that.
    #[default]
    Boot,
    /// Its warm-up cannot be trusted, as after an error. Such a run leaves no candidate snapshot.
    Warmup,
    /// It logged an error, froze or died once ready.
    Serving,
    /// It answered wrongly.
    Check,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SnapshotResult {
    /// The path in the suite. A candidate has the same path in the run folder, with `.new` added.
    pub path: PathBuf,
    /// The stored body; `None` when there is no snapshot yet.
    pub baseline: Option<String>,
    /// Whether the run folder holds a candidate that `accept` may take.
    pub candidate: bool,
}

/// What a server offers to its clients and to monitoring.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ApiSurface {
    pub routes: BTreeSet<String>,
    pub metrics: BTreeSet<String>,
    /// This is `None` unless the server speculates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drafts: Option<Drafts>,
}

/// The tokens that speculative decoding proposed during one case, and how many of them it kept.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drafts {
    pub drafted: u64,
    pub accepted: u64,
}

/// Where a case's time went, in seconds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Timings {
    pub prepare: f64,
    pub wait: f64,
    /// The time from the server's start until it was ready, or `None` if the server never became ready.
    pub boot: Option<f64>,
    pub checks: f64,
    pub probes: f64,
    pub stop: f64,
}

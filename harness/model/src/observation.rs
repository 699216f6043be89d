//! What the executor saw of one case, as plain data.

use std::path::PathBuf;

use crate::gpu::Gpu;
use crate::{
    ApiSurface, Build, CheckResult, Expectations, Finding, LogReport, MachineFault, ProbeResult,
    ServerFailure, ServerSetup, Timings,
};

#[derive(Debug, Clone)]
pub struct Observation {
    pub name: String,
    pub file: PathBuf,
    pub expectations: Expectations,
    pub gpus: Vec<Gpu>,
    pub build: Option<Build>,
    pub setup: ServerSetup,
    /// The case's own time, without its wait for hardware.
    pub seconds: f64,
    pub timings: Timings,
    /// Remarks that bear on no verdict, such as GPU memory that did not return.
    pub notes: Vec<String>,
    /// The private prompts that the server repeated in its log.
    pub private_texts: Vec<String>,
    pub run: Result<ServerRun, NotRun>,
}

/// Why a case did not put its build to the test.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum NotRun {
    #[error("{0}")]
    Skipped(String),
    #[error(transparent)]
    Fault(#[from] MachineFault),
    #[error("interrupted")]
    Interrupted,
}

/// One case's share of a server's life.
#[derive(Debug, Clone, Default)]
pub struct ServerRun {
    /// True if warmcheck started the server. If not, errors from before the first request are ignored.
    pub is_ours: bool,
    /// True if the requests went through a port-forward.
    pub is_forwarded: bool,
    pub became_ready: bool,
    /// How the server died or hung, if it did.
    pub failure: Option<ServerFailure>,
    /// The log of the boot and of this case's requests, unless warmcheck cannot see the log.
    pub log: Option<CapturedLog>,
    /// What the server warned of while it served earlier cases. vLLM logs many warnings only once.
    pub earlier_warnings: Vec<String>,
    /// Why no check could be sent, if none could.
    pub session_error: Option<String>,
    pub checks: Vec<CheckRun>,
    /// These ran after the checks, and `log` ends before them.
    pub probes: Vec<ProbeRun>,
    /// The version that /version gives.
    pub served_version: Option<String>,
    pub surface: ApiSurface,
    /// True if warmcheck was suspended during the checks, so that their times mean nothing.
    pub was_suspended: bool,
    /// True if the user stopped warmcheck before all checks had ended.
    pub was_interrupted: bool,
    /// The case that came first on this boot, if that was another.
    pub shared_with: Option<String>,
    /// A shell script that repeats the boot and the requests.
    pub script: String,
}

/// What a server's log said. The report is unmasked.
#[derive(Debug, Clone, Default)]
pub struct CapturedLog {
    pub report: LogReport,
    /// The last line, masked.
    pub last_line: Option<String>,
    /// True if the log runs to the start of the HTTP server.
    pub shows_start: bool,
    /// True if the log shows that someone else asked the server to stop.
    pub shows_stop: bool,
    /// True if the output ended before warmcheck stopped the server.
    pub closed_early: bool,
    /// True if anything was logged after the server became ready.
    pub grew_while_serving: bool,
}

#[derive(Debug, Clone, Default)]
pub struct CheckRun {
    pub result: CheckResult,
    /// The section of the log that was written while the check ran.
    pub section: usize,
    /// The next section, if the check went on to ask again. Only one side may get those requests.
    pub follow_up_section: Option<usize>,
    /// True if the check fails when the server logs that it ignored a field of the request.
    pub rejects_ignored_fields: bool,
}

#[derive(Debug, Clone, Default)]
pub struct ProbeRun {
    pub result: ProbeResult,
    /// What the server logged meanwhile, unmasked.
    pub findings: Vec<Finding>,
    /// True if a request was refused or failed, so that the server may rightly log an error.
    pub has_errors: bool,
    /// What became of the server, and the cause, if it did not survive.
    pub death: Option<String>,
    /// The name and the `curl` of the first request that failed, or never ended.
    pub suspect: Option<(String, String)>,
}

impl ServerRun {
    pub fn findings(&self) -> &[Finding] {
        self.log.as_ref().map_or(&[], |log| &log.report.findings)
    }

    /// Returns the check during which `finding` was logged.
    pub fn check_during(&self, finding: &Finding) -> Option<&CheckRun> {
        let section = finding.section?;
        let at = self.checks.partition_point(|check| check.section <= section).checked_sub(1)?;
        Some(&self.checks[at]).filter(|check| check.holds(section))
    }
}

impl CheckRun {
    pub fn holds(&self, section: usize) -> bool {
        self.section == section || self.follow_up_section == Some(section)
    }
}

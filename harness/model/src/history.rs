//! Several runners and nights as one result.

use jiff::Timestamp;
use serde::Serialize;

use super::{Exit, Figure, RunReport, Runner, Status};

/// A merged folder's `report.json`. It has a run's fields, and the history behind them.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Merged {
    /// The latest result of each case on each kind of hardware.
    #[serde(flatten)]
    pub latest: RunReport,
    /// Each line says what `--require` asked for and did not get.
    pub unmet: Vec<String>,
    /// The runners that reported on the last night.
    pub runners: Vec<Runner>,
    pub nights: usize,
    /// There is one history for each of `cases`, in the same order.
    pub history: Vec<CaseHistory>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct CaseHistory {
    pub name: String,
    pub gpu: Option<String>,
    /// True if the latest result is from before the last night.
    pub stale: bool,
    /// Set for a red case that has earlier results.
    pub red_since: Option<RedSince>,
    /// The oldest result comes first, and the last is the one in `cases`.
    pub results: Vec<PastResult>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct RedSince {
    pub first_red: PastResult,
    /// `None` if the case was red in every run given.
    pub last_green: Option<PastResult>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct PastResult {
    pub started: Timestamp,
    pub status: Status,
    pub build: Option<String>,
    pub boot_seconds: Option<f64>,
    pub kv_cache_tokens: Option<f64>,
    /// The mean over the case's speech checks.
    pub wer: Option<f64>,
    pub first_request_seconds: Option<f64>,
    /// The throughput and the median latency at the last step of each load.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub load: Vec<PastFigure>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct PastFigure {
    pub check: String,
    pub step: String,
    pub figure: Figure,
    pub value: f64,
}

impl Merged {
    pub fn exit(&self) -> Exit {
        if self.unmet.is_empty() { self.latest.exit() } else { Exit::Red }
    }
}

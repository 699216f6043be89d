//! The result of one check.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{CheckAnswers, LoadStep};
use crate::{Claim, TestResult};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckResult {
    /// The name is unique within its case, and stable from run to run.
    pub name: String,
    pub passed: bool,
    /// True if its texts must stay out of every report.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub private: bool,
    /// True if the model gave a good answer, which a passing `GET /health` does not show.
    pub model_answered: bool,
    /// The hash of what a load sent. Two loads are compared only if it is equal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traffic: Option<String>,
    /// The word error rate is pooled over the clips. Scripts without spaces count characters.
    pub wer: Option<f64>,
    pub seconds: f64,
    /// The check begins on this line of its case file.
    pub line: usize,
    /// This says in one line why the check failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// These are the limits that a load broke beside the one in `problem`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub further_problems: Vec<String>,
    /// True if the request timed out, or the connection broke.
    pub unanswered: bool,
    /// True if the server replied with an error in place of an answer.
    pub server_error: bool,
    /// How it failed. Results of format 1 lack this, so read it through [`Self::failure`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_kind: Option<CheckFailure>,
    /// The server's unmasked message, if it refused a request that it was meant or allowed to refuse.
    #[serde(skip)]
    pub refusal: Option<String>,
    /// True if the machine failed and the server did not, as when a clip can no longer be read.
    #[serde(skip)]
    pub machine_fault: bool,
    /// True if the check failed because the answer ran into `max_tokens`. A JSON error that the
    /// server logs meanwhile is then only a symptom.
    #[serde(skip)]
    pub cut_off: bool,
    /// The prompts, clips or inputs that failed or changed, by their indexes.
    #[serde(skip)]
    pub items_to_show: Vec<usize>,
    /// What the check could not verify. It is stored with the case, not here.
    #[serde(skip)]
    pub not_checked: Vec<Claim>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected: Option<String>,
    /// The answer is kept for passes too, so that two builds can be compared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actual: Option<String>,
    /// These show the worst clips of a failed speech check.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub alignments: Vec<Alignment>,
    /// This shell command repeats the failing request, or else the first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub curl: Option<String>,
    /// These pictures and clips were sent by a check that failed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub media: Vec<PathBuf>,
    pub latency: Latency,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tokens: Vec<TokenChoice>,
    /// The answers. They can be large, so they have a file of their own.
    #[serde(skip)]
    pub recorded: Option<Arc<CheckAnswers>>,
    /// These are the steps of a `[[load]]`, as far as they ran.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub load: Vec<LoadStep>,
    /// These are the tests of a `[[command]]`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tests: Vec<TestResult>,
    /// This file in the case's folder has what that command printed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_file: Option<PathBuf>,
}

/// The ways in which a check fails, from the mildest to the worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckFailure {
    /// The answer was right, and came after the check's time limit.
    TooSlow,
    WrongAnswer,
    /// The answer was empty, a loop or unreadable, or was cut off by an error.
    Garbage,
    /// The server replied with an error, or the connection broke.
    Error,
    /// No reply came within `timeouts.request`.
    TimedOut,
}

impl CheckResult {
    /// Returns how the check failed, or `None` if it passed.
    pub fn failure(&self) -> Option<CheckFailure> {
        if self.passed {
            return None;
        }
        let got_no_answer = self.unanswered || self.server_error;
        let implied = if got_no_answer { CheckFailure::Error } else { CheckFailure::WrongAnswer };
        Some(self.failure_kind.unwrap_or(implied))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Latency {
    /// This is set only on the check that sent the first request after boot.
    pub first_request_seconds: Option<f64>,
    /// This is the median time of the other requests.
    pub steady_seconds: Option<f64>,
    pub first_token_seconds: Option<f64>,
    /// This is the seconds of waiting for each second of audio.
    pub real_time_factor: Option<f64>,
}

/// This lays a transcript against its reference, word by word.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Alignment {
    pub clip: String,
    /// Each pair is the expected word and the one heard. One is `None` where a word was dropped or
    /// added.
    pub words: Vec<(Option<String>, Option<String>)>,
}

/// A generated token and the others that the model ranked highest there.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TokenChoice {
    pub token: String,
    pub top: Vec<String>,
}

//! The result of one check.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckResult {
    /// Unique within its case, and stable from run to run.
    pub name: String,
    pub passed: bool,
    /// Word errors over reference words, pooled; by character in scripts without spaces.
    pub wer: Option<f64>,
    pub seconds: f64,
    /// Where the check stands in its case file.
    pub line: usize,
    /// Why it failed, in one line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// The request got no answer: it timed out, or the connection broke.
    pub unanswered: bool,
    /// The server replied with an error in place of an answer.
    pub server_error: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected: Option<String>,
    /// What the server answered, kept for passes too so that two builds can be compared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actual: Option<String>,
    /// The worst clips of a failed speech check.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub alignments: Vec<Alignment>,
    /// A shell command that repeats the failing request, or else the first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub curl: Option<String>,
    /// The pictures and clips behind a failure.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub media: Vec<PathBuf>,
    pub latency: Latency,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tokens: Vec<TokenChoice>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Latency {
    /// Set only on the check that sent the first request after boot.
    pub first_request_seconds: Option<f64>,
    /// The median of the other requests.
    pub steady_seconds: Option<f64>,
    pub first_token_seconds: Option<f64>,
    /// Seconds of waiting per second of audio.
    pub real_time_factor: Option<f64>,
}

/// A transcript laid against its reference.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Alignment {
    pub clip: String,
    /// Expected and heard. One side is `None` where a word was dropped or added.
    pub words: Vec<(Option<String>, Option<String>)>,
}

/// A generated token and the others that the model ranked highest there.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TokenChoice {
    pub token: String,
    pub top: Vec<String>,
}

//! What a `[[command]]` reports in its files.

use serde::{Deserialize, Serialize};

/// One test of a JUnit file. A test that was skipped is left out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TestResult {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

/// One metric of one of lm-eval's tasks.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Score {
    pub value: f64,
    pub standard_error: Option<f64>,
    pub higher_is_better: bool,
}

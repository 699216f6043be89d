//! What a case expects of its server, beside the answers to its checks.

use schemars::JsonSchema;
use serde::Deserialize;

/// What the case file expects, with its `[[when]]` tables applied.
#[derive(Debug, Clone, Default)]
pub struct Expectations {
    pub allow: Vec<ExpectedError>,
    pub known_failure: Option<ExpectedError>,
    pub new_warnings: NewWarnings,
    pub check_count: usize,
    pub has_load: bool,
    pub has_private_checks: bool,
    /// These replace the suite's.
    pub tolerances: Option<crate::Tolerances>,
    pub differs_from_source: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NewWarnings {
    /// The case is `changed`.
    #[default]
    #[serde(alias = "changed")]
    Fail,
    /// It is shown, and the case passes.
    Report,
}

/// Names an error that is expected, and says why.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExpectedError {
    /// The error must hold this text in its `Class: message`, or in its message if it has no
    /// exception.
    #[serde(rename = "match")]
    pub pattern: NotBlank,
    /// Tells the next reader why this is expected, with a link or a decision.
    pub reason: NotBlank,
}

impl ExpectedError {
    pub fn matches(&self, cause: &str) -> bool {
        cause.contains(&self.pattern.0)
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline)]
pub struct NotBlank(pub String);

impl TryFrom<String> for NotBlank {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.trim().is_empty() { Err("this must not be empty") } else { Ok(Self(text)) }
    }
}

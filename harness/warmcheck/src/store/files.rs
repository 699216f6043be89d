//! The names at the top of a run, comparison or merged folder.

pub const JSON: &str = "report.json";
pub const JUNIT: &str = "junit.xml";
pub const SUMMARY: &str = "summary.md";
pub const ISSUE: &str = "issue.md";
pub const PAGE: &str = "report.html";
/// What the report would say if the run were killed at once. It is removed when the run ends.
pub const STARTED: &str = "started.json";
/// The folder that holds a folder for each case.
pub const CASES: &str = "cases";

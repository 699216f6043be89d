//! A bug report for vLLM's tracker, with no secret and no local path.

use std::path::Path;
use std::sync::LazyLock;

use model::support::files::folder_of;
use model::support::places;
use model::support::secrets::Secrets;
use model::support::text::{one_line, sanitize};
use model::{CaseComparison, CaseResult, CheckResult, Claim, Runner, pattern};
use regex::Regex;

use super::attachments::traceback;
use super::{local_paths, wording};

/// vLLM's maintainers ask for these first.
const PACKAGES: [&str; 7] = [
    "vllm",
    "torch",
    "transformers",
    "tokenizers",
    "triton",
    "flashinfer-python",
    "mistral-common",
];
const MAX_BLOCK_CHARS: usize = 16_000;

/// What a bug report is written from.
pub struct BugReport<'a> {
    pub case: &'a CaseResult,
    pub run_folder: &'a Path,
    pub runner: Option<&'a Runner>,
    /// This is set if `case` is the NEW side of a comparison.
    pub comparison: Option<&'a CaseComparison>,
}

pub fn bug_report(report: &BugReport, secrets: &Secrets) -> String {
    let BugReport { case, run_folder, runner, comparison } = *report;
    let reason = comparison.map_or(&case.reason, |it| &it.reason);
    let (folders, host) = (local_folders(report), runner.map_or("", |it| &it.host));
    let public = |text: &str| sanitize(&local_paths::scrub(&secrets.mask(text), &folders, host));
    let title = one_line(&public(reason), 150).replace('`', "'");
    let mut text = format!("# [Bug]: `{title}`\n");
    let mut section = |title: &str, language: &str, content: String| {
        if !content.trim().is_empty() {
            text += &format!("\n### {title}\n\n{}", block(language, &public(&content)));
        }
    };
    section("Your current environment", "text", environment(case, runner));
    section("Describe the bug", "text", description(case, comparison));
    section("The server was started with", "sh", command(case));
    if let Some(check) = check_to_show(case, comparison) {
        section("The request", "sh", check.curl.as_deref().map(to_localhost).unwrap_or_default());
        let answer = [("expected", &check.expected), ("actual", &check.actual)];
        let lines =
            answer.iter().filter_map(|(what, text)| Some(format!("{what}: {}\n", text.as_ref()?)));
        section("The answer", "text", lines.collect());
    }
    section("The server's log", "text", traceback(case, run_folder).join("\n"));
    text
}

fn local_folders(report: &BugReport) -> Vec<String> {
    let here = places::absolute(Path::new("."));
    let mut folders = vec![here, places::cache(), places::absolute(folder_of(&report.case.file))];
    folders.extend(places::from_env("HOME"));
    let model = report.case.server.as_ref().and_then(|server| server.model.as_ref());
    folders.extend(model.map(|model| folder_of(Path::new(model)).to_owned()));
    folders.iter().map(|folder| folder.display().to_string()).collect()
}

fn environment(case: &CaseResult, runner: Option<&Runner>) -> String {
    let mut lines = Vec::new();
    if let Some(build) = &case.engine {
        lines.push(wording::build(build));
        lines.push(format!("installed as: {}", build.requested));
        let implicated =
            case.faults.iter().flat_map(|fault| &fault.packages).map(|it| it.replace('_', "-"));
        let implicated: Vec<String> = implicated.collect();
        let is_wanted =
            |name: &&String| PACKAGES.contains(&name.as_str()) || implicated.contains(name);
        lines.extend(
            build
                .packages
                .iter()
                .filter(|(name, _)| is_wanted(name))
                .map(|(name, version)| format!("{name}=={version}")),
        );
    }
    lines.push(match &case.gpu {
        Some(gpu) => format!("GPU: {} x {gpu}", case.gpu_uuids.len().max(1)),
        None => "GPU: none".to_owned(),
    });
    lines
        .extend(runner.and_then(|it| it.driver.as_ref()).map(|driver| format!("driver: {driver}")));
    lines.extend(
        case.server
            .iter()
            .filter_map(|it| it.revision.as_ref())
            .map(|it| format!("model revision: {it}")),
    );
    for (name, values) in case.log.iter().flat_map(|log| &log.facts) {
        lines.push(format!("{name}: {}", values.iter().cloned().collect::<Vec<_>>().join(", ")));
    }
    lines.join("\n")
}

fn description(case: &CaseResult, comparison: Option<&CaseComparison>) -> String {
    let (reason, claims) =
        comparison.map_or((&case.reason, &case.claims), |it| (&it.reason, &it.claims));
    let others = claims.iter().filter(|it| it.is_a_difference() && !it.fails).map(Claim::text);
    let mut lines: Vec<String> =
        [reason.clone()].into_iter().chain(others.filter(|it| it != reason)).collect();
    let Some(comparison) = comparison else { return lines.join("\n") };
    if let Some(build) = comparison.old.as_ref().and_then(|old| old.engine.as_ref()) {
        lines.push(format!("\nThis was compared with {}. Between the two:", wording::build(build)));
    }
    lines.extend(super::side_by_side::setup_lines(std::slice::from_ref(comparison)));
    lines
        .extend(comparison.packages.iter().filter(|it| it.role.is_suspect()).map(wording::package));
    lines.join("\n")
}

fn command(case: &CaseResult) -> String {
    let Some(server) = &case.server else { return String::new() };
    let variables = server
        .variables
        .iter()
        .map(|(name, value)| format!("{name}={}", shell_words::quote(value)));
    let model = server.model.iter().map(|model| shell_words::quote(model).into_owned());
    let words: Vec<String> = variables
        .chain(["vllm serve".to_owned()])
        .chain(model)
        .chain(server.flags.clone())
        .collect();
    words.join(" ")
}

/// Returns the check behind the cause, or else the first that failed or changed.
fn check_to_show<'a>(
    case: &'a CaseResult,
    comparison: Option<&CaseComparison>,
) -> Option<&'a CheckResult> {
    let claims = comparison.map_or(&case.claims, |it| &it.claims).iter();
    let changed = claims.filter(|it| it.needs_review()).find_map(|it| it.check.as_ref());
    let behind_cause = wording::cause(case).and_then(|fault| fault.check.as_ref());
    let failed = case.checks.iter().find(|check| !check.passed);
    behind_cause.and_then(|name| case.check(name)).or(failed).or_else(|| case.check(changed?))
}

/// The server's own address means nothing to a reader, and may name a host of this site.
fn to_localhost(curl: &str) -> String {
    static ORIGIN: LazyLock<Regex> = pattern!(r"( '?)https?://[^/\s']+");
    let start = curl.rfind("curl -sS").unwrap_or(0);
    format!("{}{}", &curl[..start], ORIGIN.replace(&curl[start..], "${1}http://localhost:8000"))
}

/// Fences `content` with more backticks than it holds in a row.
fn block(language: &str, content: &str) -> String {
    let longest_run = content.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    let end = content.char_indices().nth(MAX_BLOCK_CHARS).map_or(content.len(), |(at, _)| at);
    let cut = if end < content.len() { "\n..." } else { "" };
    format!("{fence}{language}\n{}{cut}\n{fence}\n", content[..end].trim_end())
}

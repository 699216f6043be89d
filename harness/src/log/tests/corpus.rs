//! Other people's logs, from the folder that WARMCHECK_TEST_DATA names. Without it these pass.

use std::collections::HashMap;
use std::path::PathBuf;

use serde::Deserialize;

use super::*;
use crate::log::{Digest, describe, fingerprint};
use crate::outcome::{LogOutcome, Phase};

#[derive(Deserialize)]
struct Label {
    file: String,
    vllm_version: Option<String>,
    outcome: LogOutcome,
    exception: Option<String>,
    #[serde(default)]
    also_accept: Vec<String>,
    message_contains: Option<String>,
    nonfatal_errors: bool,
    nonfatal_contains: Option<String>,
    pair: Option<String>,
}

fn labelled() -> Vec<(Label, String)> {
    let Some(folder) = std::env::var_os("WARMCHECK_TEST_DATA") else { return Vec::new() };
    let bytes = |name: &str| std::fs::read(PathBuf::from(&folder).join("logs").join(name)).unwrap();
    let labels: Vec<Label> = serde_json::from_slice(&bytes("labels.json")).unwrap();
    let with_log = |label: Label| {
        let log = String::from_utf8_lossy(&bytes(&label.file)).into_owned();
        (label, log)
    };
    labels.into_iter().map(with_log).collect()
}

pub fn logs() -> impl Iterator<Item = String> {
    labelled().into_iter().map(|(_, log)| log)
}

#[test]
fn each_log_reads_as_labelled() {
    let mut pairs = HashMap::new();
    for (label, log) in labelled() {
        let (report, file) = (read(&log), &label.file);
        assert_eq!(
            (report.outcome, &report.version),
            (label.outcome, &label.vllm_version),
            "{file}"
        );
        assert_eq!(report.root_cause.is_some(), label.message_contains.is_some(), "{file}");
        let cause = report.root_cause.clone().unwrap_or_default();
        let is_accepted = cause.exception.iter().any(|class| label.also_accept.contains(class));
        assert!(cause.exception == label.exception || is_accepted, "{file}: {}", cause.text());
        assert!(cause.message.contains(&label.message_contains.unwrap_or_default()), "{file}");
        let survived = report.findings.iter().filter(|finding| finding.severity == Severity::Error);
        let survived: String = survived.map(|f| format!("{:?} {}", f.headline, f.text())).collect();
        assert_eq!(!survived.is_empty(), label.nonfatal_errors, "{file}: {survived}");
        assert!(survived.contains(&label.nonfatal_contains.unwrap_or_default()), "{file}");
        if let Some(pair) = label.pair {
            assert_eq!(pairs.entry(pair).or_insert(report.snapshot.clone()), &report.snapshot);
        }
    }
}

#[test]
fn each_description_fits_one_screen_and_leads_with_the_cause() {
    for log in logs().chain([KILLED.into(), WHISPER.into()]) {
        let report = read(&log);
        let text = console::strip_ansi_codes(&describe(&report, "server.log")).into_owned();
        let rows: usize = text.lines().map(|line| line.chars().count().div_ceil(100).max(1)).sum();
        let cause = report.root_cause.map(|cause| cause.text()).unwrap_or_default();
        assert!(
            rows <= 24 && text.starts_with(cause.split_whitespace().next().unwrap_or("")),
            "{text}"
        );
    }
}

#[test]
fn removing_any_one_warning_or_changing_the_backend_changes_the_snapshot() {
    for log in logs().chain([WHISPER.into()]) {
        let report = read(&log);
        if report.outcome != LogOutcome::Ready {
            continue;
        }
        let is_stored = |f: &&crate::outcome::Finding| f.phase == Phase::Boot && !f.host_noise;
        for finding in report.findings.iter().filter(is_stored).filter(|f| f.exception.is_none()) {
            let first_line = finding.message.lines().next().unwrap();
            let start: String = first_line.chars().take(50).collect();
            let rest: String = log.split_inclusive('\n').filter(|l| !l.contains(&start)).collect();
            let warnings = Digest::of(&read(&rest)).warnings;
            assert!(!warnings.contains(&fingerprint(&finding.message)), "{start}");
            assert_ne!(read(&rest).snapshot, report.snapshot, "{start}");
        }
        if report.facts.contains_key("attention_backend") {
            let names = ["Flash Attention", "FLASH_ATTN", "FLASHINFER", "XFormers", "TRITON_ATTN"];
            let changed = names.iter().fold(log, |log, name| log.replace(name, "NOVEL"));
            assert_ne!(read(&changed).snapshot, report.snapshot);
        }
    }
}

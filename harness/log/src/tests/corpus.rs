//! Other people's logs, from the folder that WARMCHECK_TEST_DATA names.

use std::collections::HashMap;
use std::path::PathBuf;

use model::{LogOutcome, Phase};
use serde::Deserialize;

use super::*;
use crate::{Digest, describe, fingerprint};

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

fn shared(path: &str) -> String {
    let folder = std::env::var_os("WARMCHECK_TEST_DATA").expect("WARMCHECK_TEST_DATA is not set");
    String::from_utf8_lossy(&std::fs::read(PathBuf::from(folder).join(path)).unwrap()).into_owned()
}

fn labelled() -> Vec<(Label, String)> {
    let labels: Vec<Label> = serde_json::from_str(&shared("logs/labels.json")).unwrap();
    let with_log = |label: Label| {
        let log = shared(&format!("logs/{}", label.file));
        (label, log)
    };
    labels.into_iter().map(with_log).collect()
}

pub fn logs() -> impl Iterator<Item = String> {
    labelled().into_iter().map(|(_, log)| log)
}

#[test]
#[ignore = "needs WARMCHECK_TEST_DATA"]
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
#[ignore = "needs WARMCHECK_TEST_DATA"]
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
#[ignore = "needs WARMCHECK_TEST_DATA"]
fn removing_any_one_warning_or_changing_the_backend_changes_the_snapshot() {
    for log in logs().chain([WHISPER.into()]) {
        let report = read(&log);
        if report.outcome != LogOutcome::Ready {
            continue;
        }
        let is_stored = |f: &&model::Finding| f.phase == Phase::Boot && !f.host_noise;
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

#[test]
#[ignore = "needs WARMCHECK_TEST_DATA"]
fn failures_get_hints_and_wrappers_are_no_other_errors() {
    let (mut failures, mut without_hint, mut others) = (0, Vec::new(), Vec::new());
    for (label, log) in labelled() {
        let report = read(&log);
        let mut other_errors: Vec<_> =
            report.findings.iter().flat_map(|f| &f.other_errors).collect();
        if let Some(cause) = &report.root_cause {
            failures += 1;
            other_errors.extend(&cause.other_errors);
            if cause.hint.is_none() {
                without_hint.push(cause.text());
            }
        }
        others.extend(other_errors.iter().map(|text| format!("{}: {text:.200}", label.file)));
    }
    println!("{} of {failures} failures have no hint", without_hint.len());
    assert!(10 * without_hint.len() <= failures, "{without_hint:#?}");
    assert!(others.is_empty(), "{others:#?}");
}

#[test]
#[ignore = "needs WARMCHECK_TEST_DATA"]
fn every_healthy_boot_shows_its_start_though_uvicorn_is_quiet() {
    logs().for_each(|log| recorded::assert_shows_its_start(&log));
}

//! Other people's logs, from the folder that WARMCHECK_TEST_DATA names.

use std::collections::HashMap;
use std::path::PathBuf;

use model::{LogOutcome, Phase};
use serde::Deserialize;

use super::*;
use crate::{Digest, LogReader, describe, fingerprint};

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

pub fn shared(path: &str) -> String {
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
    let current = ["whisper", "qwen35-dummy", "healthy-at-debug", "import-time-warnings"]
        .map(|name| shared(&format!("current-vllm/logs/{name}.log")));
    for log in logs().chain(current).chain([WHISPER.into()]) {
        let report = read(&log);
        if report.outcome != LogOutcome::Ready || report.version.is_none() {
            continue;
        }
        let quiet: String =
            log.split_inclusive('\n').filter(|it| !it.contains("INFO:  ")).collect();
        let mut reader = LogReader::new();
        reader.feed(quiet.as_bytes());
        assert!(reader.status().shows_start, "{:?}", report.version);
    }
}

#[test]
#[ignore = "needs WARMCHECK_TEST_DATA"]
fn the_current_release_is_read() {
    let current = |name: &str| read(&shared(&format!("current-vllm/logs/{name}.log")));
    for (name, said) in [
        ("whisper", "\nattention_backend: CPU_ATTN\n"),
        ("whisper", "\nencoder_attention_backend: TORCH_SDPA\n"),
        ("whisper", "\nmax_num_batched_tokens: 2048\n"),
        ("qwen35-dummy", "\nmoe_backend: CPUUnquantizedExperts\n"),
        ("import-time-warnings", "\n- Failed to import from vllm._C"),
        ("healthy-at-debug", "\nlinear_kernel: CutlassFP8ScaledMMLinearKernel\n"),
    ] {
        let report = current(name);
        assert!(report.snapshot.contains(said), "{name}: {}", report.snapshot);
        assert!(errors(&report).is_empty() && !report.snapshot.contains("SSM"), "{name}");
    }
    assert_eq!(errors(&current("text-only-mode")).len(), 1);
    let killed = current("engine-core-killed").root_cause.unwrap();
    assert_eq!(killed.message, "The engine core exited unexpectedly.");
}

#[test]
#[ignore = "needs WARMCHECK_TEST_DATA"]
fn logs_that_were_once_misread_are_read_rightly() {
    let report = |name: &str| read(&shared(&format!("misread-logs/{name}.log")));
    for (name, is_same) in [
        ("01-stale-compile-cache", true),
        ("02-duplicate-keys-order", true),
        ("03-moe-backend-two-words", false),
        ("04-block-fp8-kernel", false),
        ("05-model-runner", false),
    ] {
        let [first, second] = [1, 2].map(|boot| Digest::of(&report(&format!("{name}-{boot}"))));
        let keeps_facts = first.facts.iter().all(|(name, it)| second.facts.get(name) == Some(it));
        assert_eq!(keeps_facts && first.warnings == second.warnings, is_same, "{name}");
    }
    for (name, in_first_line, anywhere) in [
        ("06-gpt-oss-moe-backend", "no error", "moe_backend=Marlin"),
        ("07-encoder-backend", "no error", "encoder_attention_backend=TORCH_SDPA"),
        ("08-draft-model-length", "no error", "max_model_len=8192 "),
        ("09-dynamo-time", "no error", "compiling 32s"),
        ("10-output-handler-dies", "Invalid prefix", "died while serving"),
        ("11-resource-tracker", "no error", ""),
        ("12-launcher-wrapper", "kernel-compiler", "The boot failed"),
        ("13-zmq-echo", "Engine process failed to start", "A process ended"),
        ("14-reason-at-the-end", "out-of-bounds memory access", ""),
        ("15-restart-loop", "Free memory on device", "2 earlier boots died"),
        ("16-cloud-logging-export", "ValueError: Failed to find a kernel", "The boot failed"),
        ("17-compose-prefix-without-name", "died, exit code", ""),
        ("18-hint-page-size", "page size", "KV cache layouts"),
        ("19-hint-error-803", "Error 803", "LD_LIBRARY_PATH"),
        ("20-hint-worker-init", "WorkerProc", "A process ended"),
        ("21-hint-thread-limit", "Resource temporarily", "--pids-limit"),
        ("22-hint-rank-timeout", "DistStoreError", "never joined"),
        ("23-hint-rocm-fault", "Memory access fault", "GPU kernel crashed"),
        ("24-hint-weight-size", "Tried to load", "weights do not fit"),
        ("25-json-behind-process-tag", "ValueError: No available memory", "0.25.1"),
    ] {
        let text = console::strip_ansi_codes(&describe(&report(name), "log")).into_owned();
        let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let first_line = text.lines().next().unwrap();
        assert!(first_line.contains(in_first_line) && words.contains(anywhere), "{name}: {text}");
    }
    let composed = shared("misread-logs/17-compose-prefix-without-name.log");
    assert_eq!(read(&composed), read(&composed.replace("  | ", "")));
}

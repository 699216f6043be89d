//! What only a GPU's boot, or its libraries, log.

use std::collections::BTreeMap;

use model::{LogOutcome, Phase};

use super::*;
use crate::snapshot::{Snapshot, diff};
use crate::{Digest, LogReader, WarmupLines};

fn fixture(name: &str) -> String {
    super::fixture(&format!("gpu-logs/{name}"))
}

fn without(log: &str, part: &str) -> String {
    log.split_inclusive('\n').filter(|line| !line.contains(part)).collect()
}

#[test]
fn a_death_is_named_by_what_began_it() {
    for (name, outcome, part, hint) in [
        (
            "34-engine-alone-gets-sigterm",
            LogOutcome::DiedServing,
            "engine core received SIGTERM",
            "pkill",
        ),
        ("35-stopped-before-listening", LogOutcome::BootFailed, "received SIGTERM", "from outside"),
        ("36-fatal-error-then-stop", LogOutcome::DiedServing, "OutOfMemoryError", "memory"),
        ("37-hint-token-permissions", LogOutcome::BootFailed, "403 Forbidden", "permission"),
    ] {
        let report = read(&fixture(&format!("{name}.log")));
        let cause = report.root_cause.unwrap();
        assert_eq!(report.outcome, outcome, "{name}");
        assert!(cause.text().contains(part), "{name}: {}", cause.text());
        assert_eq!(cause.machine_fault, name.contains("token"), "{name}");
        assert!(cause.hint.unwrap().contains(hint), "{name}");
    }
}

#[test]
fn the_signal_with_which_a_server_stops_its_engine_is_no_cause() {
    let signal =
        logged("INFO", "core.py", "[shutdown] EngineCore: trigger received signal=SIGTERM");
    let stop = logged("INFO", "launcher.py", "[shutdown] API server: shutdown triggered");
    assert_eq!(read(&[LAUNCH, READY, &signal, &stop].concat()).outcome, LogOutcome::Ready);
    for ready in ["", READY] {
        let log = [LAUNCH, ready, &signal, &uncaught("ValueError: bad template")].concat();
        assert_eq!(cause(&log), "ValueError: bad template");
    }
    let failed = engine_failed(&traceback(&["vllm/a.py load_model"], "ValueError: no weights"));
    assert_eq!(cause(&[LAUNCH, &failed, &stop].concat()), "ValueError: no weights");
}

#[test]
fn only_a_remark_on_docstrings_is_no_error() {
    let log = fixture("26-docstring-errors.log");
    assert!(errors(&read(&log)).is_empty());
    let other = log.replace("`max_frames` is part of", "The processor has lost");
    assert_eq!(errors(&read(&other)).len(), 1);
}

#[test]
fn text_only_mode_is_an_error_unless_the_log_shows_that_it_is_the_drafts() {
    let [after_draft, in_engine, after_target] =
        ["27-draft-text-only.log", "28-draft-text-only-in-engine.log", "29-target-text-only.log"]
            .map(fixture);
    let no_pictures = |log: &str| without(&without(log, "Multi-modal warmup"), "Encoder cache");
    let limited = "All limits of multimodal modalities supported by the model are set to 0";
    for (name, log, count) in [
        ("after the draft's architecture", no_pictures(&after_draft), 0),
        ("before a multi-modal warm-up", in_engine.clone(), 0),
        ("with pictures turned off", in_engine.replace("Multi-modal warmup completed", limited), 0),
        ("in the engine, with no sign of a processor", no_pictures(&in_engine), 1),
        ("after the target's architecture", after_target, 1),
    ] {
        assert_eq!(errors(&read(&log)).len(), count, "{name}");
    }
}

#[test]
fn an_optional_module_is_a_warning_unless_the_boot_fails() {
    let said = "Module deep_gemm was found but failed to import\n";
    let trace =
        traceback(&["vllm/utils/import_utils.py _has_module"], "AssertionError: no CUDA home");
    for lines in [
        logged("WARNING", "import_utils.py", &[said, &trace].concat()),
        [said, &trace].concat(),
        "Optional module deep_gemm is installed but failed to import: no libcudart\n".to_owned(),
        logged("ERROR", "config.py", "Failed to import Triton kernels. Error: no deep_gemm"),
    ] {
        let report = booted_with(&lines);
        assert!(errors(&report).is_empty() && report.snapshot.contains("deep_gemm"), "{lines}");
        assert!(report.findings[0].hint.as_ref().unwrap().contains("FP8 and MoE kernels"));
    }
    let lost = logged("WARNING", "import_utils.py", &[said, &trace].concat());
    let failed = read(&[LAUNCH, &lost, &uncaught("RuntimeError: no nvcc")].concat());
    assert_eq!(errors(&failed), ["AssertionError: no CUDA home"]);
    let broken = lost.replace("no CUDA home", "CUDA error: an illegal memory access");
    assert_eq!(errors(&booted_with(&broken)).len(), 1);
}

#[test]
fn a_header_with_its_own_time_is_read_wherever_it_stands() {
    for header in [
        "2027-01-02 03:04:05,678 - ERROR - a.py:3 - ",
        "2027-01-02 03:04:05,678\tERROR services.py:12 -- ",
        "2027-01-02 03:04:05.678 | ERROR    | a.b:f:12 - ",
        "\x1b[31;20m[2027-01-02 03:04:05,678] LMCache ERROR:\x1b[0m ",
    ] {
        for before in
            ["", "(Worker_TP0 pid=30) ", "Tuning:  86%|##5 | 18/21 [00:00<00:00, 22.78it/s]"]
        {
            let report = booted_with(&format!("{before}{header}The store is gone\n"));
            assert_eq!(errors(&report), ["The store is gone"], "{before}{header}");
        }
    }
    let [own_line, after_bar] = ["flashinfer-oom-own-line.log", "flashinfer-oom-after-bar.log"]
        .map(|it| read(&fixture(it)).snapshot);
    assert!(own_line.contains("OOM detected") && own_line == after_bar);
}

#[test]
fn a_snapshot_of_digest_2_is_compared_only_with_what_that_digest_read() {
    let stored: BTreeMap<String, String> = serde_json::from_str(&fixture("digest-2.json")).unwrap();
    for (name, body) in &stored {
        let tonight = Snapshot::of(&read(&fixture(name)));
        let digest = Digest::parse(body).unwrap();
        let old = Snapshot {
            digest,
            digest_version: 2,
            earlier_digests: BTreeMap::new(),
            ..tonight.clone()
        };
        let changes = diff(&old, &tonight, 0.1);
        assert!(!changes.iter().any(model::Claim::is_a_change), "{name}: {changes:?}");
        assert!(tonight.unknown_to(&old).last().unwrap().ends_with("settings"), "{name}");
    }
}

#[test]
fn the_rust_front_end_starts_serves_and_stops() {
    let report = read(RUST);
    assert_eq!((report.outcome, report.version.as_deref()), (LogOutcome::Ready, Some("0.36.0")));
    assert!(errors(&report).is_empty());
    assert_eq!(report.findings.last().unwrap().phase, Phase::Shutdown);
    let mut reader = LogReader::new();
    reader.feed(RUST.split("HTTP response").next().unwrap().as_bytes());
    assert!(reader.status().shows_start && reader.status().ready);
    assert_eq!(read(&without(RUST, "ready to accept")).outcome, LogOutcome::Ready);
}

#[test]
fn two_warm_ups_differ_by_their_words_and_not_by_their_numbers() {
    let lines = |name| WarmupLines::read(fixture(name).as_bytes()).unwrap();
    let (old, new) = (lines("healthy.log"), lines("breakable-and-half-the-cache.log"));
    assert!(new.not_in(&old)[0].starts_with("Auto-enabling") && new.not_in(&old).len() == 1);
    assert!(old.not_in(&new).iter().all(|line| line.contains("Compiling a graph")));
}

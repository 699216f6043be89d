use model::{KV_CACHE_TOKENS, LogOutcome, Phase};

use super::*;
use crate::findings::MAX_FINDINGS;
use crate::{Digest, describe, ignored_fields};

#[test]
fn a_recorded_boot_gives_its_digest() {
    let report = read(WHISPER);
    assert_eq!((report.outcome, report.version.as_deref()), (LogOutcome::Ready, Some("0.14.1")));
    assert_eq!(report.measurements[KV_CACHE_TOKENS], 43648.0);
    assert_eq!(report.timeline.iter().filter_map(|span| span.seconds).sum::<f64>(), 87.0);
    let digest = Digest::of(&report);
    assert_eq!(digest.values("architecture").unwrap(), "WhisperForConditionalGeneration");
    assert_eq!(digest.values("tasks").unwrap(), "transcription");
    assert_eq!((digest.errors.len(), digest.warnings.len()), (0, 3), "{}", report.snapshot);
    assert_eq!(Digest::parse(&report.snapshot), Ok(digest));
    let ignored: Vec<_> = report.findings.iter().map(|f| (f.phase, ignored_fields(f))).collect();
    assert_eq!(ignored.last(), Some(&(Phase::Serving, Some(vec!["bogus".into()]))));
}

#[test]
fn another_host_gives_the_same_digest() {
    let is_of_this_host = |line: &&str| line.contains("ulimit") || line.contains("Triton");
    let lines =
        WHISPER.lines().filter(|line| !is_of_this_host(line)).map(|line| format!("{line}\n"));
    let elsewhere = [
        logged("WARNING", "cpu.py", "VLLM_CPU_KVCACHE_SPACE not set. Using 62 GiB for KV cache."),
        logged("WARNING", "cpu_worker.py", "Node 1 is not in available memory nodes [0]."),
        logged(
            "ERROR",
            "repo_utils.py",
            "Error retrieving file list: 503\n\nBusy, retrying 1 of 2",
        ),
        "[W102 03:04:05.678 socket.cpp:200] [c10d] The hostname of the client socket cannot be retrieved.\n".to_owned(),
        "/lib/torch/_inductor/compile_fx.py:28: UserWarning: TensorFloat32 is off\n  warn(\n"
            .to_owned(),
    ];
    let report = read(&elsewhere.into_iter().chain(lines).collect::<String>());
    assert_eq!((errors(&report).len(), report.snapshot), (0, read(WHISPER).snapshot));
}

#[test]
fn a_traceback_or_a_failed_warm_up_is_an_error_at_any_level() {
    let trace = traceback(&["vllm/a.py probe"], "OSError: no NUMA");
    for (lines, expected) in [
        (logged("WARNING", "base.py", "Multi-modal warmup failed"), "Multi-modal warmup failed"),
        (
            logged("INFO", "base.py", "Failed to warm up with AVX512"),
            "Failed to warm up with AVX512",
        ),
        (logged("INFO", "a.py", &format!("Probing\n{trace}")), "OSError: no NUMA"),
        (logged("WARNING", "a.py", "Probing") + &trace, "OSError: no NUMA"),
        (logged("ERROR", "a.py", "The NUMA kernel is broken"), "The NUMA kernel is broken"),
        (format!("Exception in thread Thread-1:\n{trace}"), "OSError: no NUMA"),
    ] {
        let report = booted_with(&lines);
        assert_eq!((report.outcome, errors(&report)), (LogOutcome::Ready, vec![expected.into()]));
    }
}

#[test]
fn a_stack_dump_is_no_error_and_does_not_swallow_the_next_one() {
    let dump = "  File \"/a.py\", line 1, in <module>\n    main()\n";
    assert_eq!(booted_with(dump).findings, []);
    let report = read(&[LAUNCH, dump, READY, &traceback(&["vllm/a.py f"], "OSError: x")].concat());
    let found: Vec<_> = report.findings.iter().map(|f| (f.phase, f.text())).collect();
    assert_eq!(
        (report.outcome, found),
        (LogOutcome::Ready, vec![(Phase::Serving, "OSError: x".into())])
    );
}

#[test]
fn neighbours_from_one_logging_call_stay_apart_and_repeats_are_counted() {
    let lines = ["Unknown variable: A", "Unknown variable: B", "Slow on rank 0", "Slow on rank 1"];
    let report = booted_with(&logged("WARNING", "envs.py", &lines.join("\n")));
    let found: Vec<_> = report.findings.iter().map(|f| (f.message.as_str(), f.count)).collect();
    assert_eq!(found, [(lines[0], 1), (lines[1], 1), (lines[2], 2)]);
}

#[test]
fn a_flood_of_warnings_is_capped_and_hides_no_error() {
    let warnings =
        (0..MAX_FINDINGS + 7).map(|n| logged("WARNING", "a.py", &format!("Odd shape {n}")));
    let report =
        booted_with(&(warnings.collect::<String>().repeat(2) + &logged("ERROR", "b.py", "Bad")));
    assert_eq!((report.findings.len(), report.findings_omitted), (MAX_FINDINGS + 1, 7));
    assert_eq!(errors(&report), ["Bad"]);
    assert!(describe(&report, "log").lines().count() <= 24);
}

#[test]
fn unknown_wording_gives_no_fact() {
    let report = booted_with(
        &[
            logged("INFO", "lora.py", "Using Triton backend"),
            logged("INFO", "cuda.py", "Using the fastest of the known backend choices"),
            logged("INFO", "model.py", "Using max model len auto"),
            logged("INFO", "cache.py", "GPU KV cache size: 1.5M tokens"),
        ]
        .concat(),
    );
    assert_eq!((report.facts.len(), report.measurements.len()), (0, 0));
}

#[test]
fn a_backend_keeps_its_name_across_releases() {
    for said in [
        "Using Flash Attention backend.",
        "Using Flash Attention backend on V1 engine.",
        "Using AttentionBackendEnum.FLASH_ATTN backend.",
        "Using FLASH_ATTN attention backend out of potential backends: ['FLASH_ATTN', 'TRITON_ATTN'].",
    ] {
        let digest = Digest::of(&booted_with(&logged("INFO", "cuda.py", said)));
        assert_eq!(digest.values("attention_backend").as_deref(), Some("FLASH_ATTN"), "{said}");
    }
}

#[test]
fn the_description_leads_with_the_cause_and_cannot_steer_a_terminal() {
    let log = uncaught("ValueError: a\x1b]0;title\x07\u{202e}b");
    let text = console::strip_ansi_codes(&describe(&read(&log), "x\x07.log")).into_owned();
    assert!(text.starts_with("ValueError: a"), "{text}");
    assert!(!text.contains(['\x1b', '\x07', '\u{202e}']), "{text}");
}

//! The logs among the fixtures: those of a recent release, and those that are easy to misread.

use model::LogOutcome;

use super::*;
use crate::{Digest, LogReader, describe};

pub fn assert_shows_its_start(log: &str) {
    let report = read(log);
    if report.outcome != LogOutcome::Ready || report.version.is_none() {
        return;
    }
    let quiet: String = log.split_inclusive('\n').filter(|it| !it.contains("INFO:  ")).collect();
    let mut reader = LogReader::new();
    reader.feed(quiet.as_bytes());
    assert!(reader.status().shows_start, "{:?}", report.version);
}

#[test]
fn a_healthy_boot_shows_its_start_though_uvicorn_is_quiet() {
    assert_shows_its_start(WHISPER);
    for name in ["whisper", "qwen35-dummy", "healthy-at-debug", "import-time-warnings"] {
        assert_shows_its_start(&fixture(&format!("logs/0.35-{name}.log")));
    }
}

#[test]
fn the_logs_of_a_recent_release_are_read() {
    let current = |name: &str| read(&fixture(&format!("logs/0.35-{name}.log")));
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
fn logs_that_were_once_misread_are_read_rightly() {
    let report = |name: &str| read(&fixture(&format!("misread-logs/{name}.log")));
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
    let composed = fixture("misread-logs/17-compose-prefix-without-name.log");
    assert_eq!(read(&composed), read(&composed.replace("  | ", "")));
}

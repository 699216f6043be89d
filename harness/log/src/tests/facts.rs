use model::BootPhase;

use super::*;
use crate::{Digest, counts_whole_requests, unread_facts};

const BACKENDS: &str = "Backends selected for M (m):
  layer     | count | backend                   | modules
  attention |    12 | FLASH_ATTN [kv_cache=fp8] | visual.blocks.[0-3].attn, model.layers.[0-7].attn
  attention |     2 | GDN_ATTN                  | model.layers.[8-9].linear_attn
  linear    |    45 | MarlinLinearKernel        | model.layers.[0-9].mlp.{up,down}
  moe       |     2 | TritonExperts [w=fp8]     | model.layers.[0-1].experts";

fn fact(report: &LogReport, name: &str) -> String {
    Digest::of(report).values(name).unwrap_or_default()
}

#[test]
fn the_table_of_backends_gives_every_kernel_at_any_log_level() {
    let report = booted_with(&logged("INFO", "utils.py", BACKENDS));
    assert_eq!(fact(&report, "attention_backend"), "FLASH_ATTN, GDN_ATTN");
    assert_eq!(fact(&report, "encoder_attention_backend"), "FLASH_ATTN");
    assert_eq!(fact(&report, "linear_kernel"), "MarlinLinearKernel");
    assert_eq!(fact(&report, "moe_backend"), "TritonExperts");
    assert!(Digest::in_version(&report, 1).facts.is_empty());
    let debug = logged("DEBUG", "fp8.py", "Using TRITON Fp8 MoE backend.");
    assert_eq!(booted_with(&(debug + &logged("INFO", "utils.py", BACKENDS))).facts, report.facts);
}

#[test]
fn kernels_are_read_in_each_releases_words() {
    for (file, said, name, value) in [
        ("a.py", "Using FlashInfer TRTLLM Fp8 MoE backend.", "moe_backend", "FlashInfer TRTLLM"),
        ("a.py", "Using TRITON Unquantized MoE backend.", "moe_backend", "TRITON"),
        ("mxfp4.py", "Using Triton backend", "moe_backend", "Triton"),
        ("a.py", "Selected ABlockKernel for Fp8LinearMethod", "linear_kernel", "ABlockKernel"),
        ("a.py", "Using _Backend.X for MultiHeadAttention", "encoder_attention_backend", "X"),
        ("a.py", "Using V2 Model Runner", "model_runner", "V2"),
    ] {
        assert_eq!(fact(&booted_with(&logged("INFO", file, said)), name), value);
    }
}

#[test]
fn the_context_length_is_the_one_that_is_served() {
    let lengths = logged("INFO", "model.py", "Using max model len 9000\nUsing max model len 70000");
    let with_draft = booted_with(&lengths);
    assert_eq!(fact(&with_draft, "max_model_len"), "9000");
    assert_eq!(Digest::in_version(&with_draft, 1).values("max_model_len").unwrap(), "70000, 9000");
    let fitted = logged("INFO", "a.py", "Auto-fit max_model_len: reduced from 9000 to 4096 to fit");
    assert_eq!(fact(&booted_with(&(lengths.clone() + &fitted)), "max_model_len"), "4096");
    let last =
        logged("INFO", "a.py", "--max-model-len auto reduced max_model_len from 9000 to 4000 (x).");
    assert_eq!(fact(&booted_with(&(lengths + &fitted + &last)), "max_model_len"), "4000");
}

#[test]
fn the_size_of_the_kv_cache_after_the_warm_up_replaces_the_estimate() {
    let lines = "Available KV cache memory: 50.0 GiB
Memory after warmup: 60 GiB free; 900 KV cache blocks (58.5 GiB) fit within the requested 79 GiB.";
    assert_eq!(booted_with(&logged("INFO", "a.py", lines)).measurements["kv_cache_gib"], 58.5);
}

#[test]
fn tracing_counts_as_compiling_once_for_all_ranks() {
    let report = booted_with(
        "INFO 01-02 03:04:10 [a.py:1] Model loading took 1.0 GiB
INFO 01-02 03:04:35 [a.py:2] Dynamo bytecode transform time: 20.00 s
INFO 01-02 03:04:35 [a.py:2] Dynamo bytecode transform time: 20.10 s
INFO 01-02 03:04:38 [a.py:3] torch.compile took 23.00 s in total\n",
    );
    let seconds = |phase| report.timeline.iter().find(|it| it.phase == phase).unwrap().seconds;
    assert_eq!(seconds(BootPhase::Compiling), Some(23.0));
    assert_eq!(seconds(BootPhase::ProfilingMemory), Some(5.0));
}

#[test]
fn an_absent_fact_is_not_checked_only_on_an_unknown_release() {
    let unread = |version: &str, lines: &str| -> Vec<String> {
        let report = read(&[&LAUNCH.replace("0.14.1", version), lines, READY].concat());
        unread_facts(&report).into_iter().map(|it| it.name).collect()
    };
    assert!(unread("0.14.1", "").is_empty());
    for version in ["0.99.0", "1.0.0rc1.dev3+gabc", "0.1.dev9+gabc"] {
        assert_eq!(unread(version, ""), ["kernels", "KV capacity", "context length"]);
    }
    assert_eq!(
        unread("0.99.0", &logged("INFO", "a.py", BACKENDS)),
        ["KV capacity", "context length"]
    );
}

#[test]
fn the_count_of_kv_tokens_changed_in_one_release() {
    let counts = ["0.20.0", "0.20.1", "dev"].map(counts_whole_requests);
    assert_eq!(counts, [Some(false), Some(true), None]);
}

#[test]
fn a_release_with_one_model_runner_has_the_fact_without_logging_it() {
    let runner = |version: &str| {
        let config =
            format!("Initializing a V1 LLM engine (v{version}) with device_config=cuda, x");
        fact(&read(&logged("INFO", "core.py", &config)), "model_runner")
    };
    assert_eq!(["0.33.0", "0.34.0"].map(runner), ["", "V2"]);
}

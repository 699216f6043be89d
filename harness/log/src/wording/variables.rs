//! The parts of a message that differ from run to run, each with what stands in its place.

use super::table::{Table, row};

#[rustfmt::skip]
pub static VARIABLES: Table<&str> = Table::new(&[
    row("$1/$2", r#"[^ '"(=\[`]*/models--([\w.]+(?:-[\w.]+)*)--([\w.-]+)/snapshots/\w+/?"#, "in /hf/models--a--b-c/snapshots/0f3e now => in a/b-c now"),
    row("<socket>", r#"\b(?:ipc|tcp|inproc|unix)://[^ '"),]+"#, "bind ipc:///tmp/a-1 failed => bind <socket> failed"),
    row("$1<path>", r#"(^|[ '"(=\[`<{,])(?:~|\.\.?)?/[\w.@+~-][^ '"()\[\]`<>{}]*[^ '"()\[\]`<>{}.,:;]"#, "no file at /a/b/E=16,N=2.json. => no file at <path>."),
    row("<time>", r"\b(?:\d{4}-\d\d-\d\d[T -]|\d\d-\d\d )?\d\d:\d\d:\d\d(?:[.,]\d+)?Z?", "at 2026-01-02T03:04:05.6Z => at <time>"),
    row("<address>", r"(?:\b\d{1,3}(?:\.\d{1,3}){3}\b|\[[0-9a-f]*::[0-9a-f:.]*\]|\[?\blocalhost\b\]?)(?::\d+)?", "to 10.0.0.1:8000 or [::1]:80 => to <address> or <address>"),
    row("$1:<n>", r"(<address>\]|\.(?:py|cc|cpp|cu|cuh|hpp|h)|\bcuda|\bxpu):\d+", "in utils.cpp:12 on cuda:3 => in utils.cpp:<n> on cuda:<n>"),
    row("<id>", r"\b0x[0-9a-fA-F]{5,}\b|\b[0-9a-f]{8}(?:-[0-9a-f]{4,12}){4}\b|\b[0-9a-f]{12,}\b|\bpsm_\w+|\bRoot=[\w;-]+", "object at 0x7faf5a91ff20 => object at <id>"),
    row("$1<id>", r"\b((?:chatcmpl|cmpl|embd|transcribe|translate|resp|req)[-_])[0-9a-f]{8}[\w-]*", "request cmpl-0a1b2c3d-0 => request cmpl-<id>"),
    row("$1<n>", r"((?:\b|_)(?i:pid|process|port|rank|line|gpu|cpu|fd|time|attempt|retrying|char|column)(?:[ =]|: |=\[)|Worker-|Process-|_TP|_DP|_PP|_EP|\[rank)\d+", "pid=12 on rank 3, line 40 => pid=<n> on rank <n>, line <n>"),
    row("<size>", r"(?:\b\d[\d.]*/)?\b\d[\d.,]* ?(?:[KMGT]i?B|bytes)\b", "free (13.45/15.99 GiB), 20MiB => free (<size>), <size>"),
    row("<duration>", r"\b\d[\d.]* ?(?:ms|s|secs?|seconds?|milliseconds?|minutes?)\b", "took 1.25 s => took <duration>"),
    row("$1<n>", r"(auto reduced max_model_len from \d+ to |Requests longer than |(?:equivalent to|[iI]ncrease|lower) --gpu-memory-utilization(?:=| to ))\d+(?:\.\d+)?", "auto reduced max_model_len from 900 to 512 => auto reduced max_model_len from 900 to <n>"),
    row("$1<n>", r"(\b(?:free|total|available|allocated|reserved): |\bon device )\d+", "on device 1 (free: 15794176, total: 150111977) => on device <n> (free: <n>, total: <n>)"),
    row("$1<n>", r"(Capping cudagraph capture sizes from max \d+ to |potential format mismatch: seq_len \()\d+", "Capping cudagraph capture sizes from max 512 to 296 => Capping cudagraph capture sizes from max 512 to <n>"),
    row("<n>%", r"\b\d+\.\d+%", "used 15.7% => used <n>%"),
    row("<n> $1", r"\b\d+ (threads|cores|blocks|leaked)\b", "from 96 threads => from <n> threads"),
    row("$1<n>", r"(stored in KV cache \(|estimated maximum model length is |total_num_cumulative_preemption=)\d+", "stored in KV cache (23968) => stored in KV cache (<n>)"),
]);

/// Each of these is followed by the members of a Python set, joined by commas with no braces.
pub const UNORDERED_LISTS: [&str; 3] =
    ["Found duplicate keys ", "require block-aligned lookups: ", "received no checkpoint value: "];

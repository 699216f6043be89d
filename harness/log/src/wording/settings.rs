//! What is known of particular settings. Every other one is read and compared by its structure alone.

use model::MAX_MODEL_LEN;

use super::table::{Table, row};

/// The settings that are never stored or compared, each with the reason. A row is matched against
/// the whole name. A setting that is true or false is compared whatever its name.
#[rustfmt::skip]
pub static IGNORED_SETTINGS: Table<&str> = Table::new(&[
    row("It names a model by its path on this machine. A comparison's setup shows the model.", r"(?:^|\.)(?:model|tokenizer|served_model_name|model_weights)$", "speculative_config.model"),
    row("It is a commit or not, by whether the Hub was in reach. A comparison's setup shows the commit.", r"(?:^|[._])revision$", "tokenizer_revision"),
    row("It is a place on this machine.", r"(?:^|[._])(?:dir|directory|folder|path|file|files)$", "compilation_config.local_cache_dir"),
    row("It is an address.", r"(?:^|[._])(?:host|hostname|ip|port|ports|port_list|addr|address|endpoint|url|socket)$", "observability_config.otlp_traces_endpoint"),
    row("Every boot gets a new one.", r"(?:^|[._])(?:engine_id|instance_id|run_id|uuid|pid|hash|timestamp)$", "kv_transfer_config.engine_id"),
    row("Each process has its own.", r"(?:^|\.)(?:(?:local_|node_|kv_|data_parallel_)?rank(?:_local)?|data_parallel_index|device_ids?)$", "parallel_config.data_parallel_rank"),
    row("It follows from the free memory. KV capacity is compared in tokens.", r"(?:^|\.)num_[cg]pu_blocks$", "cache_config.num_gpu_blocks"),
    row("It follows from this machine's cores.", r"[._](?:num|compile)_threads$", "compilation_config.inductor_compile_config.compile_threads"),
    row("It is filled in while the model is compiled.", r"(?:compilation_time|\.static_forward_context|\.(?:en|dis)abled_custom_ops)(?:\.|$)", "compilation_config.compilation_time"),
]);

/// Returns true if the order of the list with this name matters. Many other lists are made from sets.
pub fn is_ranking(name: &str) -> bool {
    ["priority", "order", "preference"].iter().any(|word| name.contains(word))
}

/// Each setting that a fact repeats, with that fact. The fact has one spelling in every release.
pub const REPEATED_BY_FACTS: [(&str, &str); 16] = [
    ("chunked_prefill_enabled", "chunked_prefill"),
    ("compilation_config.cudagraph_mode", "graph_mode"),
    ("data_parallel_size", "data_parallel"),
    ("device_config", "device"),
    ("dtype", "dtype"),
    ("enable_chunked_prefill", "chunked_prefill"),
    ("enable_prefix_caching", "prefix_caching"),
    ("enforce_eager", "enforce_eager"),
    ("kv_cache_dtype", "kv_cache_dtype"),
    ("max_seq_len", MAX_MODEL_LEN),
    ("pipeline_parallel_size", "pipeline_parallel"),
    ("pooler_config.pooling_type", "pooling"),
    ("pooler_config.seq_pooling_type", "pooling"),
    ("quantization", "quantization"),
    ("speculative_config.method", "speculative_method"),
    ("tensor_parallel_size", "tensor_parallel"),
];

/// Native libraries write these lines straight to the pipe, and so into the middle of a configuration.
#[rustfmt::skip]
pub static NATIVE_LINES: Table<()> = Table::new(&[
    row((), r"\[Gloo\] ", "seed=0[Gloo] Rank 0 is connected to 0 peer ranks."),
    row((), r"\[[IWE]\d{3,4} \d\d:\d\d:\d\d", "seed=0[W1225 09:33:14.1 socket.cpp:1] a"),
]);

//! Reads series from vLLM's /metrics.

/// Each series has the names that vLLM has given it, the newest first.
pub const PREEMPTIONS: &[&str] = &["vllm:num_preemptions_total"];
pub const WAITING: &[&str] = &["vllm:num_requests_waiting"];
pub const KV_CACHE_USAGE: &[&str] = &["vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"];
pub const PREFIX_HITS: &[&str] =
    &["vllm:prefix_cache_hits_total", "vllm:gpu_prefix_cache_hits_total"];
pub const PREFIX_QUERIES: &[&str] =
    &["vllm:prefix_cache_queries_total", "vllm:gpu_prefix_cache_queries_total"];
pub const MEDIA_HITS: &[&str] = &["vllm:mm_cache_hits_total"];
pub const MEDIA_QUERIES: &[&str] = &["vllm:mm_cache_queries_total"];
pub const PROMPT_TOKENS: &[&str] = &["vllm:prompt_tokens_total"];
pub const RUNNING: &[&str] = &["vllm:num_requests_running"];
pub const DRAFTS: &[&str] = &["vllm:spec_decode_num_draft_tokens_total"];
pub const ACCEPTED_DRAFTS: &[&str] = &["vllm:spec_decode_num_accepted_tokens_total"];

pub fn total(exposition: &str, names: &[&str]) -> Option<f64> {
    values(exposition, names).into_iter().reduce(|sum, value| sum + value)
}

/// Returns the value for each engine, under the first of `names` that the server has.
pub fn values(exposition: &str, names: &[&str]) -> Vec<f64> {
    let value = |line: &str, name: &str| {
        let rest = line.strip_prefix(name).filter(|rest| rest.starts_with(['{', ' ']))?;
        let after_labels = rest.rsplit('}').next()?;
        after_labels.split_whitespace().next()?.parse().ok().filter(|it: &f64| it.is_finite())
    };
    let of_name =
        |name: &&str| exposition.lines().filter_map(|line| value(line, name)).collect::<Vec<f64>>();
    names.iter().map(of_name).find(|values| !values.is_empty()).unwrap_or_default()
}

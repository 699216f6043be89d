//! The KV capacity of two warm-ups in one unit, and the context length that is fitted to it.

use model::{
    FITTED_MAX_MODEL_LEN, KV_CACHE_BLOCKS, KV_CACHE_TOKENS, MAX_CONCURRENCY, MAX_MODEL_LEN,
};

use super::warmup::{Measurements, Snapshot};
use crate::{count_tokens_differently, counts_whole_requests};

/// vLLM logs its concurrency to two decimals.
const CONCURRENCY_STEP: f64 = 0.01;

/// Returns the measurement of KV capacity that both state for `new`'s cache state, with both values.
pub fn kv_capacities(old: &Snapshot, new: &Snapshot) -> Option<(&'static str, f64, f64)> {
    let (before, after) = (old.kv_boot(new.compile_cache)?, &new.measurements);
    let both = |name| Some((name, *before.get(name)?, *after.get(name)?));
    let Some((name, was, is)) = both(KV_CACHE_TOKENS) else { return both(KV_CACHE_BLOCKS) };
    // A count beyond what its concurrency allows is still one of blocks, as a fork's may be.
    let fits_requests = |tokens: f64, snapshot, boot| {
        request_tokens(snapshot, boot, CONCURRENCY_STEP).is_none_or(|most| tokens <= most)
    };
    match (counts_requests(old), counts_requests(new)) {
        (Some(false), Some(true)) if fits_requests(is, new, after) => {
            Some((name, request_tokens(old, before, 0.0)?, is))
        }
        (Some(true), Some(false)) if fits_requests(was, old, before) => {
            Some((name, was, request_tokens(new, after, 0.0)?))
        }
        _ => Some((name, was, is)),
    }
}

/// Returns true if the two are of releases that count the KV cache's tokens differently.
pub fn count_differently(old: &Snapshot, new: &Snapshot) -> bool {
    count_tokens_differently(old.vllm_version.as_deref(), new.vllm_version.as_deref())
}

fn counts_requests(snapshot: &Snapshot) -> Option<bool> {
    counts_whole_requests(snapshot.vllm_version.as_deref()?)
}

/// Returns the tokens in as many full-length requests as the cache holds, plus `extra` requests.
fn request_tokens(snapshot: &Snapshot, boot: &Measurements, extra: f64) -> Option<f64> {
    // Digest 1 also stored a draft model's length, which is the greater.
    let lengths = snapshot.digest.facts.get(MAX_MODEL_LEN)?.iter();
    let stated = lengths.filter_map(|length| length.parse().ok()).reduce(f64::min);
    let length = boot.get(FITTED_MAX_MODEL_LEN).copied().or(stated)?;
    Some(((boot.get(MAX_CONCURRENCY)? + extra) * length).round())
}

/// Returns true if both context lengths were fitted to the KV cache and differ only as it may:
/// within the tolerance, or because the compile cache was in another state.
pub fn is_same_fitted_length(old: &Snapshot, new: &Snapshot, tolerance: f64) -> bool {
    let Some(after) = new.measurements.get(FITTED_MAX_MODEL_LEN) else { return false };
    match old.kv_boot(new.compile_cache) {
        Some(boot) => boot
            .get(FITTED_MAX_MODEL_LEN)
            .is_some_and(|before| (before - after).abs() <= tolerance * before),
        None => old.measurements.contains_key(FITTED_MAX_MODEL_LEN),
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Snapshot, diff};

    const KV_TOLERANCE: f64 = 0.1;

    fn boot(version: &str, lines: &[&str]) -> Snapshot {
        let launch = format!("vLLM API server version {version}");
        let lines = [&[launch.as_str(), "Using max model len 448"], lines].concat();
        let log: String =
            lines.iter().map(|line| format!("INFO 01-02 03:04:05 [a.py:1] {line}\n")).collect();
        Snapshot::of(&crate::read(log.as_bytes()).unwrap())
    }

    fn with_cache(version: &str, tokens: u32, concurrency: f64) -> Snapshot {
        let size = format!("GPU KV cache size: {tokens} tokens");
        let requests = format!("Maximum concurrency for 448 tokens per request: {concurrency}x");
        boot(version, &[&size, &requests])
    }

    #[test]
    fn a_new_way_of_counting_is_no_loss_and_hides_none() {
        let (old, new) = (with_cache("0.14.1", 43648, 34.1), with_cache("0.35.0", 15276, 34.1));
        for (before, after, is_loss) in [
            (&old, &new, false),
            (&new, &old, false),
            (&old, &with_cache("0.35.0", 7638, 17.05), true),
            (&old, &with_cache("0.35.0", 7638, 34.1), true),
            (&old, &with_cache("0.35.0", 21824, 34.1), true),
            (&old, &with_cache("0.15.0", 21824, 34.1), true),
            (&new, &with_cache("0.35.0", 7638, 34.1), true),
            (&new, &with_cache("0.14.1", 21824, 17.05), true),
        ] {
            let changes = diff(before, after, KV_TOLERANCE);
            assert_eq!(!changes.is_empty(), is_loss, "{:?}", after.measurements);
        }
    }

    #[test]
    fn a_fitted_length_may_vary_as_the_kv_cache_may() {
        let fitted = |length: u32| {
            let line = format!("Auto-fit max_model_len: reduced from 448 to {length} to fit");
            boot("0.35.0", &[&line, "GPU KV cache size: 400 tokens"])
        };
        assert_eq!(diff(&fitted(400), &fitted(384), KV_TOLERANCE), []);
        let changes = diff(&fitted(400), &fitted(200), KV_TOLERANCE);
        assert_eq!(changes[0].why, "max_model_len: 400 -> 200");
    }
}

//! What depends on the release of vLLM that wrote a log.

use model::{Claim, KV_CAPACITY, LogReport, MAX_MODEL_LEN, Subject};
use pep440_rs::Version;

use super::snapshot::states_kv_capacity;
use super::wording::facts::{ATTENTION, LINEAR, MOE, NEWEST_KNOWN_RELEASE};

/// From this release on, the KV cache's tokens are its concurrency times the context length.
/// Before, they were its blocks shared evenly among the groups of layers.
const COUNTS_WHOLE_REQUESTS_FROM: [u64; 3] = [0, 20, 1];

/// From this release on, a GPU has only the V2 model runner, and the log no longer names it.
const HAS_ONE_RUNNER_FROM: [u64; 3] = [0, 34, 0];

/// Returns the three numbers of a release, or `None` for a build that does not know its version.
fn release_of(version: &str) -> Option<[u64; 3]> {
    let version: Version = version.parse().ok()?;
    let number = |at: usize| version.release().get(at).copied().unwrap_or(0);
    // A build from a checkout without tags calls itself 0.1.devN.
    let is_untagged =
        version.is_dev() && version.release().len() < 3 && number(0) == 0 && number(1) <= 1;
    (!is_untagged).then(|| [number(0), number(1), number(2)])
}

/// Returns whether this version counts KV tokens by whole requests, or `None` if that is unknown.
pub fn counts_whole_requests(version: &str) -> Option<bool> {
    Some(release_of(version)? >= COUNTS_WHOLE_REQUESTS_FROM)
}

/// Returns true if both versions are known, and count KV tokens in different ways.
pub fn count_tokens_differently(old: Option<&str>, new: Option<&str>) -> bool {
    let [old, new] = [old, new].map(|version| counts_whole_requests(version?));
    old.zip(new).is_some_and(|(old, new)| old != new)
}

/// Returns true if this version runs every model on a GPU with the V2 model runner.
pub fn has_only_v2_runner(version: &str) -> bool {
    release_of(version).is_some_and(|release| release >= HAS_ONE_RUNNER_FROM)
}

/// Lists the important facts that a boot's log lacks, if its release may word them in a new way.
pub fn unread_facts(report: &LogReport) -> Vec<Claim> {
    // A log with no version at all fails its case.
    let Some(version) = &report.version else { return Vec::new() };
    let [major, minor, patch] = NEWEST_KNOWN_RELEASE;
    let known = format!("any release that warmcheck knows ({major}.{minor}.{patch})");
    let reason = match release_of(version) {
        Some(release) if release <= NEWEST_KNOWN_RELEASE => return Vec::new(),
        Some(_) => format!("vLLM {version} is newer than {known}"),
        None => format!("vLLM {version} may be newer than {known}"),
    };
    let has = |fact: &str| report.facts.contains_key(fact);
    let is_quantized = report.facts.get("quantization").is_some_and(|it| !it.contains("none"));
    let has_kernels = has(ATTENTION) && (!is_quantized || has(LINEAR) || has(MOE));
    // Most models that only pool have no KV cache.
    let has_capacity = has("pooling") || states_kv_capacity(&report.measurements);
    let mut unread = Vec::new();
    for (subject, what, is_read) in [
        (Subject::Setting, "kernels", has_kernels),
        (Subject::KvCapacity, KV_CAPACITY, has_capacity),
        (Subject::Setting, "context length", has(MAX_MODEL_LEN)),
    ] {
        if !is_read {
            let why = format!("{reason}, and its log does not state this in known words");
            unread.push(Claim::not_checked(subject, what, why));
        }
    }
    unread
}

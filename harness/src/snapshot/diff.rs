//! What differs between two warm-ups. Which kinds of change fail a case is not decided here.

use std::collections::BTreeSet;

use super::Snapshot;
use crate::log::Digest;
use crate::outcome::{Change, ChangeKind, KV_CACHE_BLOCKS, KV_CACHE_TOKENS};

/// Sorted by kind. `kv_tolerance` is the share of the KV cache that may be lost: 0.1 for 10%.
pub fn diff(old: &Snapshot, new: &Snapshot, kv_tolerance: f64) -> Vec<Change> {
    let (before, after) = (&old.digest, &new.digest);
    let facts: BTreeSet<_> = before.facts.keys().chain(after.facts.keys()).collect();
    let oldest = old.digest_version.min(new.digest_version);
    let mut changes: Vec<_> = facts
        .into_iter()
        .filter(|fact| Digest::knows(oldest, fact))
        .filter_map(|fact| fact_change(fact, before.values(fact), after.values(fact)))
        .chain(kv_cache_change(old, new, kv_tolerance))
        .collect();
    for (kind, label, these, those) in [
        (ChangeKind::NewError, "new error", &after.errors, &before.errors),
        (ChangeKind::NewWarning, "new warning", &after.warnings, &before.warnings),
        (ChangeKind::FindingVanished, "error gone", &before.errors, &after.errors),
        (ChangeKind::FindingVanished, "warning gone", &before.warnings, &after.warnings),
    ] {
        let only_here = these.difference(those);
        changes.extend(only_here.map(|text| Change { kind, text: format!("{label}: {text}") }));
    }
    changes.sort_by_key(|change| change.kind);
    changes
}

fn fact_change(fact: &str, old: Option<String>, new: Option<String>) -> Option<Change> {
    let (kind, text) = match (old, new) {
        (Some(old), Some(new)) if old != new => {
            (ChangeKind::FactChanged, format!("{old} -> {new}"))
        }
        (Some(old), None) => (ChangeKind::FactVanished, format!("{old} -> (not logged)")),
        (None, Some(new)) => (ChangeKind::NewFact, format!("(not logged) -> {new}")),
        _ => return None,
    };
    Some(Change { kind, text: format!("{fact}: {text}") })
}

/// Compiling takes memory from the cache, so a cold boot is not held against a warm one.
fn kv_cache_change(old: &Snapshot, new: &Snapshot, tolerance: f64) -> Option<Change> {
    let (name, before, after) =
        [KV_CACHE_TOKENS, KV_CACHE_BLOCKS].into_iter().find_map(|name| {
            Some((name, *old.measurements.get(name)?, *new.measurements.get(name)?))
        })?;
    let lost = (before - after) / before;
    (old.compile_cache == new.compile_cache && lost > tolerance).then(|| Change {
        kind: ChangeKind::KvCacheShrank,
        text: format!("{name}: {before} -> {after} (-{:.1}%)", 100.0 * lost),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::DIGEST_VERSION;
    use crate::outcome::CompileCache::{self, Cold, Warm};

    fn snapshot(body: &str, tokens: f64, cache: CompileCache) -> Snapshot {
        Snapshot {
            digest: Digest::parse(body).unwrap(),
            digest_version: DIGEST_VERSION,
            vllm_version: None,
            measurements: [(KV_CACHE_TOKENS.to_owned(), tokens)].into(),
            compile_cache: Some(cache),
        }
    }

    const OLD: &str = "[facts]\na: 1\nb: x, y\nsame: 1\n[errors]\n[warnings]\n- old\n- pid 7 stays";
    const NEW: &str =
        "[facts]\nb: x\nc: 3\nsame: 1\n[errors]\n- E\n[warnings]\n- new\n- pid 8 stays";

    #[test]
    fn every_kind_of_change_is_told_in_order() {
        let changes = diff(&snapshot(OLD, 1000.0, Warm), &snapshot(NEW, 800.0, Warm), 0.1);
        let changes: Vec<_> = changes.iter().map(|c| (c.kind, c.text.as_str())).collect();
        let expected = [
            (ChangeKind::FactChanged, "b: x, y -> x"),
            (ChangeKind::FactVanished, "a: 1 -> (not logged)"),
            (ChangeKind::KvCacheShrank, "kv_cache_tokens: 1000 -> 800 (-20.0%)"),
            (ChangeKind::NewError, "new error: E"),
            (ChangeKind::NewWarning, "new warning: new"),
            (ChangeKind::NewFact, "c: (not logged) -> 3"),
            (ChangeKind::FindingVanished, "warning gone: old"),
        ];
        assert_eq!(changes, expected);
    }

    #[test]
    fn the_kv_cache_is_judged_beyond_the_tolerance_and_in_the_same_cache_state() {
        let old = snapshot(OLD, 1000.0, Warm);
        for (tokens, cache, changes) in
            [(900.0, Warm, 0), (899.0, Warm, 1), (500.0, Cold, 0), (2000.0, Warm, 0)]
        {
            assert_eq!(diff(&old, &snapshot(OLD, tokens, cache), 0.1).len(), changes, "{tokens}");
        }
    }

    #[test]
    fn facts_that_an_older_digest_could_not_know_are_not_reported() {
        let old =
            Snapshot { digest_version: 0, ..snapshot("[facts]\n[errors]\n[warnings]", 1.0, Warm) };
        let new = snapshot("[facts]\na: 1\n[errors]\n[warnings]", 1.0, Warm);
        assert_eq!(diff(&old, &new, 0.1), []);
    }
}

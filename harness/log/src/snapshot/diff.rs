//! What differs between two warm-ups. Which kinds of change fail a case is not decided here.

use std::collections::BTreeSet;

use model::support::secrets::MASK;
use model::{Claim, KV_CAPACITY, MAX_MODEL_LEN, Outcome, Subject};

use super::capacity::{count_differently, is_same_fitted_length, kv_capacities};
use super::settings::setting_changes;
use super::warmup::{Snapshot, states_kv_capacity};
use crate::Digest;
use crate::wording::facts::{LAYER_FACTS, is_about_kernels};

/// Returns a claim for each difference. `kv_tolerance` is the share of the KV cache that may be lost: 0.1 for 10%.
pub fn diff(old: &Snapshot, new: &Snapshot, kv_tolerance: f64) -> Vec<Claim> {
    let (before, after) = (old.digest_beside(new), new.digest_beside(old));
    let mut changes = fact_changes(before, after);
    if is_same_fitted_length(old, new, kv_tolerance) {
        changes.retain(|claim| claim.name != MAX_MODEL_LEN);
    }
    changes.extend(setting_changes(before, after));
    changes.extend(kv_cache_change(old, new, kv_tolerance));
    changes.extend(finding_changes(Subject::Error, "error", &before.errors, &after.errors));
    changes.extend(finding_changes(Subject::Warning, "warning", &before.warnings, &after.warnings));
    changes
}

/// Returns a claim for each fact that differs, those about kernels first.
fn fact_changes(old: &Digest, new: &Digest) -> Vec<Claim> {
    let facts: BTreeSet<_> = old.facts.keys().chain(new.facts.keys()).collect();
    // Where the kernels themselves differ, their counts of layers would only say so again.
    let is_repeat = |fact: &str| {
        LAYER_FACTS
            .iter()
            .any(|(layers, kernels)| *layers == fact && old.values(kernels) != new.values(kernels))
    };
    let facts = facts.into_iter().filter(|fact| !is_repeat(fact));
    let mut changes: Vec<_> =
        facts.filter_map(|fact| fact_change(fact, old.values(fact), new.values(fact))).collect();
    changes.sort_by_key(|claim| (!is_about_kernels(&claim.name), claim.old.is_none()));
    changes
}

/// Returns a claim for each fingerprint that only one side logged. `noun` is what a reader calls one.
pub fn finding_changes(
    subject: Subject,
    noun: &str,
    old: &BTreeSet<String>,
    new: &BTreeSet<String>,
) -> Vec<Claim> {
    let only_in = |these: &BTreeSet<String>, those: &BTreeSet<String>| -> Vec<String> {
        let is_only_here =
            |text: &&String| !those.iter().any(|other| are_same_if_unmasked(text, other));
        these.difference(those).filter(is_only_here).cloned().collect()
    };
    let added = only_in(new, old).into_iter().map(|text| Claim {
        new: Some(text.clone()),
        ..Claim::new(subject, &text, Outcome::Changed, format!("new {noun}: {text}"))
    });
    let gone = only_in(old, new).into_iter().map(|text| Claim {
        old: Some(text.clone()),
        ..Claim::new(subject, &text, Outcome::Better, format!("{noun} gone: {text}")).not_owed()
    });
    added.chain(gone).collect()
}

fn fact_change(fact: &str, old: Option<String>, new: Option<String>) -> Option<Claim> {
    let [before, after] = [&old, &new].map(|value| value.as_deref().unwrap_or("(not logged)"));
    let why = format!("{fact}: {before} -> {after}");
    (old != new).then(|| Claim {
        old,
        new,
        ..Claim::new(Subject::Setting, fact, Outcome::Changed, why)
    })
}

/// Returns true if two texts differ only in words that one of them has masked. Which words are masked
/// depends on the variables of the machine that wrote each text.
fn are_same_if_unmasked(a: &str, b: &str) -> bool {
    let stands_for = |masked: &str, word: &str| {
        let Some((start, rest)) = masked.split_once(MASK) else { return false };
        let end = rest.rsplit(MASK).next().unwrap_or(rest);
        word.strip_prefix(start).is_some_and(|rest| rest.ends_with(end))
    };
    let is_same_word = |(a, b)| a == b || stands_for(a, b) || stands_for(b, a);
    let (a, b) = (a.split(' '), b.split(' '));
    // A text that is all secret would stand for any other single word.
    a.clone().zip(b.clone()).all(is_same_word) && a.clone().count() == b.count() && a.count() > 1
}

fn kv_cache_change(old: &Snapshot, new: &Snapshot, tolerance: f64) -> Option<Claim> {
    let (name, before, after) = kv_capacities(old, new)?;
    let lost = (before - after) / before;
    let why = format!("{name}: {before} -> {after} (-{:.1}%)", 100.0 * lost);
    let claim = Claim::new(Subject::KvCapacity, KV_CAPACITY, Outcome::Worse, why);
    (lost > tolerance).then(|| claim.between(before, after).costing(after.recip()))
}

/// Why the KV capacity of two warm-ups cannot be compared.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KvGap {
    /// The old one states none for the new one's state of the compile cache.
    NoBaseline,
    /// The new one does not state it, or not in the same unit.
    NotLogged,
}

/// Returns `None` if the capacities can be compared, or if neither states one.
pub fn kv_gap(old: &Snapshot, new: &Snapshot) -> Option<KvGap> {
    if states_kv_capacity(&new.measurements) && old.kv_boot(new.compile_cache).is_none() {
        return Some(KvGap::NoBaseline);
    }
    let is_lost = old.kv_boots().next().is_some() && kv_capacities(old, new).is_none();
    is_lost.then_some(KvGap::NotLogged)
}

/// Returns what `baseline` becomes when `candidate` is accepted. An unchanged warm-up leaves the
/// stored measurements as they are, so that they neither churn in git nor creep downwards.
pub fn updated(baseline: &Snapshot, candidate: &Snapshot, kv_tolerance: f64) -> Snapshot {
    let changes = diff(baseline, candidate, kv_tolerance);
    let knows_more =
        baseline.digest_version < candidate.digest_version && baseline.digest != candidate.digest;
    let changed_unit = kv_gap(baseline, candidate) == Some(KvGap::NotLogged)
        && states_kv_capacity(&candidate.measurements);
    let changed_count = count_differently(baseline, candidate);
    let is_same = changes.is_empty() && !knows_more && !changed_unit && !changed_count;
    let (mut kept, other) =
        if is_same { (baseline.clone(), candidate) } else { (candidate.clone(), baseline) };
    // Once a loss is accepted, the other states' baselines would report it a second time.
    let has_shrunk = changes.iter().any(|change| change.subject == Subject::KvCapacity);
    if !has_shrunk && !changed_count {
        kept.add_missing_boots(other);
    }
    kept
}

#[cfg(test)]
mod tests {
    use model::CompileCache::{self, Cold, Warm};
    use model::KV_CACHE_TOKENS;

    use super::*;
    use crate::{DIGEST_VERSION, Digest};

    fn snapshot(body: &str, tokens: f64, cache: CompileCache) -> Snapshot {
        Snapshot {
            digest: Digest::parse(body).unwrap(),
            digest_version: DIGEST_VERSION,
            earlier_digests: Default::default(),
            vllm_version: None,
            measurements: [(KV_CACHE_TOKENS.to_owned(), tokens)].into(),
            compile_cache: Some(cache),
            other_boots: Default::default(),
        }
    }

    const OLD: &str = "[facts]\na: 1\nb: x, y\nsame: 1\n[errors]\n[warnings]\n- old\n- pid 7 stays";
    const NEW: &str =
        "[facts]\nb: x\nc: 3\nsame: 1\n[errors]\n- E\n[warnings]\n- new\n- pid 8 stays";

    #[test]
    fn every_kind_of_change_is_told_in_order() {
        let changes = diff(&snapshot(OLD, 1000.0, Warm), &snapshot(NEW, 800.0, Warm), 0.1);
        let changes: Vec<_> =
            changes.iter().map(|it| (it.subject, it.outcome, it.why.as_str())).collect();
        let expected = [
            (Subject::Setting, Outcome::Changed, "a: 1 -> (not logged)"),
            (Subject::Setting, Outcome::Changed, "b: x, y -> x"),
            (Subject::Setting, Outcome::Changed, "c: (not logged) -> 3"),
            (Subject::KvCapacity, Outcome::Worse, "kv_cache_tokens: 1000 -> 800 (-20.0%)"),
            (Subject::Error, Outcome::Changed, "new error: E"),
            (Subject::Warning, Outcome::Changed, "new warning: new"),
            (Subject::Warning, Outcome::Better, "warning gone: old"),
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
    fn each_cache_state_keeps_a_baseline_until_a_loss_is_accepted() {
        let (cold, warm) = (snapshot(OLD, 1000.0, Cold), snapshot(OLD, 1800.0, Warm));
        assert_eq!(kv_gap(&cold, &warm), Some(KvGap::NoBaseline));
        let both = updated(&cold, &warm, 0.1);
        assert_eq!((kv_gap(&both, &warm), kv_gap(&both, &cold)), (None, None));
        assert_eq!(updated(&both, &snapshot(OLD, 1700.0, Warm), 0.1), both);

        let shrunk = snapshot(OLD, 1000.0, Warm);
        assert_eq!(diff(&both, &shrunk, 0.1)[0].why, "kv_cache_tokens: 1800 -> 1000 (-44.4%)");
        assert_eq!(kv_gap(&updated(&both, &shrunk, 0.1), &cold), Some(KvGap::NoBaseline));
        assert_eq!(kv_gap(&updated(&both, &snapshot(NEW, 1800.0, Warm), 0.1), &cold), None);

        let silent = Snapshot { measurements: Default::default(), ..warm };
        assert_eq!(
            (kv_gap(&both, &silent), kv_gap(&silent, &silent)),
            (Some(KvGap::NotLogged), None)
        );
    }

    #[test]
    fn a_masked_word_stands_for_any_but_the_rest_must_agree() {
        for (masked, other, is_same) in [
            ("no *** kernel for ***", "no fused kernel for it", true),
            ("no *** kernel", "no fused sampler", false),
            ("a *** b *** c", "a x c", false),
            ("back to *** for it", "back to a slow loop for it", false),
            ("no '***_ops' here", "no 'flash_ops' here", true),
            ("***", "anything", false),
        ] {
            assert_eq!(are_same_if_unmasked(masked, other), is_same, "{masked}");
            assert_eq!(are_same_if_unmasked(other, masked), is_same, "{masked}");
        }
    }

    #[test]
    fn a_snapshot_of_digest_1_is_held_only_against_what_that_digest_read() {
        let boot = |architecture: &str| {
            let log = format!(
                "Failed to import from vllm._C: ImportError('x')
INFO 01-02 03:04:05 [a.py:1] Resolved architecture: {architecture}
INFO 01-02 03:04:05 [a.py:2] Using max model len 900
INFO 01-02 03:04:05 [a.py:2] Using max model len 70000
INFO 01-02 03:04:05 [a.py:3]   attention | 1 | FLASH_ATTN | model.attn
WARNING 01-02 03:04:05 [a.py:4] The kernel is slow without NUMA
WARNING 01-02 03:04:05 [a.py:5] Found duplicate keys --a, --b\n"
            );
            Snapshot::of(&crate::read(log.as_bytes()).unwrap())
        };
        let body = "[facts]\narchitecture: A\nmax_model_len: 70000, 900\n[errors]\n[warnings]
- Found duplicate keys --b, --a";
        let old = Snapshot { digest_version: 1, ..snapshot(body, 1.0, Warm) };
        assert_eq!(diff(&old, &boot("A"), 0.1), []);
        assert_eq!(diff(&old, &boot("B"), 0.1)[0].why, "architecture: A -> B");
        assert_eq!(
            boot("A").unknown_to(&old),
            ["attention_backend", "attention_layers", "max_model_len", "2 warnings"]
        );
    }
}

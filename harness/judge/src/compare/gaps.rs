//! What two results cannot be compared on. What could be read on one side only needs a review.

use std::collections::BTreeSet;

use log::snapshot::{self, Snapshot};
use log::unread_facts;
use model::{ANSWER_CHANGES, CaseResult, KV_CAPACITY, NotChecked, SPEED};

use crate::evidence::{ANSWERS, CHECKS, PRODUCTION, WARM_UP};
use crate::warmup::WARM_UP_CHANGES;

/// Something that the comparison could not judge.
pub struct Gap {
    pub not_checked: NotChecked,
    /// True if the case cannot be called unchanged because of it.
    pub needs_review: bool,
}

impl Gap {
    pub fn for_review(what: &str, why: impl Into<String>) -> Self {
        Self { not_checked: NotChecked::new(what, why), needs_review: true }
    }
}

/// Returns what either side did not check, leaving out what only a snapshot could have told.
pub fn of_sides(old: &CaseResult, new: &CaseResult, both_booted: bool) -> Vec<Gap> {
    let own = |case: &CaseResult| -> BTreeSet<NotChecked> {
        let is_own = |gap: &&NotChecked| {
            ![WARM_UP_CHANGES, KV_CAPACITY, ANSWER_CHANGES].contains(&gap.what.as_str())
        };
        let unread = case.log.iter().filter(|_| both_booted).flat_map(unread_facts);
        case.not_checked.iter().filter(is_own).cloned().chain(unread).collect()
    };
    let (old, new) = (own(old), own(new));
    let gap = |not_checked: &NotChecked| {
        let is_one_sided = old.contains(not_checked) != new.contains(not_checked);
        // A stored result may not list these gaps, so what they stand for is judged from the results themselves.
        let is_judged_elsewhere =
            [ANSWERS, CHECKS, PRODUCTION, SPEED, WARM_UP].contains(&not_checked.what.as_str());
        Gap {
            not_checked: not_checked.clone(),
            needs_review: both_booted && is_one_sided && !is_judged_elsewhere,
        }
    };
    old.union(&new).map(gap).collect()
}

/// Returns what only one of two servers that both booted has shown.
pub fn one_sided(old: &CaseResult, new: &CaseResult) -> Vec<Gap> {
    let names = |case: &CaseResult| -> BTreeSet<String> {
        case.checks.iter().map(|it| it.name.clone()).collect()
    };
    let mut readings = vec![
        (WARM_UP.to_owned(), old.log.is_some(), new.log.is_some()),
        ("routes".to_owned(), !old.surface.routes.is_empty(), !new.surface.routes.is_empty()),
        ("metrics".to_owned(), !old.surface.metrics.is_empty(), !new.surface.metrics.is_empty()),
    ];
    let (old_checks, new_checks) = (names(old), names(new));
    for name in old_checks.symmetric_difference(&new_checks) {
        readings.push((name.clone(), old_checks.contains(name), new_checks.contains(name)));
    }
    let mut gaps = Vec::new();
    for (what, on_old, on_new) in readings {
        if on_old != on_new {
            let side = if on_old { "OLD" } else { "NEW" };
            gaps.push(Gap::for_review(&what, format!("only {side} has a reading")));
        }
    }
    gaps
}

/// Returns why the KV capacity of two logs cannot be compared, if either states one.
pub fn kv_capacity(old: &Snapshot, new: &Snapshot) -> Option<Gap> {
    snapshot::kv_gap(old, new)?;
    let (before, after) =
        (snapshot::cache_state(old.compile_cache), snapshot::cache_state(new.compile_cache));
    let why = match before == after {
        true => "one log lacks it, or the two use different units".to_owned(),
        false => format!("the compile cache was {before} on OLD and {after} on NEW"),
    };
    Some(Gap::for_review(KV_CAPACITY, why))
}

//! What a comparison owes. Whatever of that no rule has made a claim on was not checked.

use std::collections::BTreeSet;

use model::{CaseResult, Claim, Outcome, Subject, add_distinct};

use super::surface::{METRICS, ROUTES};
use crate::fault_claims::BOOT;
use crate::warmup::WARM_UP;

/// Returns the subject and the name of everything that one side has shown.
fn shown_by(side: &CaseResult) -> BTreeSet<(Subject, &str)> {
    let mut shown = BTreeSet::from([(Subject::Boot, BOOT)]);
    for (has_it, subject, name) in [
        (side.log.is_some(), Subject::WarmUp, WARM_UP),
        (!side.surface.routes.is_empty(), Subject::Api, ROUTES),
        (!side.surface.metrics.is_empty(), Subject::Api, METRICS),
    ] {
        shown.extend(has_it.then_some((subject, name)));
    }
    for check in &side.checks {
        shown.insert((Subject::Check, &check.name));
        if check.passed {
            let subject = if check.load.is_empty() { Subject::Answer } else { Subject::Figure };
            shown.insert((subject, &check.name));
        }
    }
    shown
}

/// Returns a claim for each thing that either side has shown and that `claims` says nothing about.
pub fn unclaimed(old: &CaseResult, new: &CaseResult, claims: &[Claim]) -> Vec<Claim> {
    let names = claims
        .iter()
        .flat_map(|it| it.check.iter().chain([&it.name]).map(|name| (it.subject, name.as_str())));
    let (claimed, on_old, on_new): (BTreeSet<_>, _, _) =
        (names.collect(), shown_by(old), shown_by(new));
    let (mut unclaimed, mut told) = (Vec::new(), BTreeSet::new());
    for owed @ (subject, name) in on_old.union(&on_new).filter(|it| !claimed.contains(it)) {
        // A check that fails on NEW has a claim that says more.
        if new.check(name).is_some_and(|check| !check.passed) {
            continue;
        }
        let why = match (on_old.contains(owed), on_new.contains(owed)) {
            (true, false) => "only OLD has a reading",
            (false, true) => "only NEW has a reading",
            _ => "the two readings cannot be compared",
        };
        if told.insert((name, why)) {
            unclaimed.push(Claim::not_checked(*subject, *name, why));
        }
    }
    [unclaimed, lost_tests(old, new)].concat()
}

/// Two commands may have tests of the same name, so each is compared only with itself.
fn lost_tests(old: &CaseResult, new: &CaseResult) -> Vec<Claim> {
    let mut claims = Vec::new();
    for check in &old.checks {
        let on_new = new.check(&check.name).into_iter().flat_map(|it| &it.tests);
        let on_new: BTreeSet<&String> = on_new.map(|test| &test.name).collect();
        for test in check.tests.iter().filter(|test| !on_new.contains(&test.name)) {
            let claim = Claim::not_checked(Subject::Check, &test.name, "only OLD has a reading");
            claims.push(claim.of_check(&check.name));
        }
    }
    claims
}

/// Returns what either side could not check by itself. That is owed if the other side could.
pub fn left_unchecked(old: &CaseResult, new: &CaseResult, both_booted: bool) -> Vec<Claim> {
    let own = |side: &CaseResult| -> Vec<Claim> {
        let is_own = |it: &&Claim| it.outcome == Outcome::NotChecked && it.baseline.is_none();
        side.claims.iter().filter(is_own).cloned().collect()
    };
    let (old, new, mut claims) = (own(old), own(new), Vec::new());
    for (these, those) in [(&new, &old), (&old, &new)] {
        let with_owed = |claim: &Claim| {
            // `unclaimed` reports what one side's setup leaves out, and `warmup_claims` and
            // `kv_capacity_doubt` report what only one log states.
            let is_judged_elsewhere =
                matches!(claim.subject, Subject::Setup | Subject::Setting | Subject::KvCapacity);
            let is_one_sided = !is_judged_elsewhere && those.iter().all(|it| it.name != claim.name);
            Claim { owed: claim.owed || both_booted && is_one_sided, ..claim.clone() }
        };
        add_distinct(&mut claims, these.iter().map(with_owed));
    }
    claims
}

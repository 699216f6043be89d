//! Gathers every claim of one case's comparison.

use std::collections::BTreeSet;

use log::snapshot::{self, Snapshot};
use model::{
    CaseComparison, CaseResult, Claim, Fault, FaultStage, KV_CAPACITY, LogReport, Outcome, Subject,
    Tolerances, add_distinct,
};

use super::answers::answer_claims;
use super::faults::{Novelty, all_faults, booted, was_cut_short};
use super::load::compare_loads;
use super::surface::surface_claims;
use super::{measurements, owed, probes};
use crate::fault_claims::{fault_claim, fault_text, passing_claims};
use crate::order::sort_by_cost;
use crate::speculation::acceptance_claim;
use crate::warmup::{serving_claims, warmup_claims, warnings};

/// Returns the claims, the worst first, and adds what they rest on to `case`. Each slice holds one
/// side's boots, the main one first.
pub fn gather_claims(
    old: &[&CaseResult],
    new: &[&CaseResult],
    faults: &[(Novelty, Fault)],
    tolerances: &Tolerances,
    case: &mut CaseComparison,
) -> Vec<Claim> {
    let (before, after) = (old[0], new[0]);
    let both_booted = booted(before) && booted(after);
    let mut claims = fault_claims(old, after, faults);
    claims.extend(surface_claims(before, after));
    if both_booted {
        add_distinct(&mut claims, log_claims(old, new, faults, tolerances));
        claims.extend(measurements::word_error_claims(old, new, tolerances));
        let loads = compare_loads(old, new, tolerances);
        claims.extend(loads.claims());
        case.load = loads.changes;
        claims.extend(measurements::time_claims(old, new, tolerances));
        claims.extend(measurements::memory_claims(old, new));
        claims.extend(acceptance_claim(before.surface.drafts, after.surface.drafts, tolerances));
        claims.extend(answer_claims(old, new, tolerances.wer, case));
        claims.extend(probes::claims(old, new, tolerances));
    }
    if after.flaky && !before.flaky {
        let why =
            format!("NEW passed only on a retry, after: {}", after.earlier_attempts.join("; "));
        claims.push(Claim::new(Subject::Boot, "retries", Outcome::Changed, why));
    }
    add_distinct(&mut claims, owed::left_unchecked(before, after, both_booted));
    // A side that did not boot, or died, has a claim for that, which explains all that is missing.
    if both_booted && !was_cut_short(after) {
        claims.extend(owed::unclaimed(before, after, &claims));
    }
    sort_by_cost(&mut claims);
    claims
}

fn fault_claims(old: &[&CaseResult], new: &CaseResult, faults: &[(Novelty, Fault)]) -> Vec<Claim> {
    let new_faults: Vec<Fault> = faults.iter().map(|(_, fault)| fault.clone()).collect();
    let mut claims = Vec::new();
    for (novelty, fault) in faults {
        let outcome = match novelty {
            Novelty::Worse => Outcome::Worse,
            Novelty::Different | Novelty::Untried => Outcome::Changed,
            Novelty::Same => Outcome::Same,
        };
        claims.push(fault_claim(fault, outcome));
    }
    if let Some(fault) = &old.iter().flat_map(|boot| all_faults(boot)).next() {
        let was = fault_text(fault);
        let of_old = |outcome, why| Claim {
            old: Some(was.clone()),
            new: None,
            fails: false,
            why,
            ..fault_claim(fault, outcome)
        };
        if !booted(old[0]) && booted(new) {
            let why = format!("OLD did not boot, so nothing was compared: {was}");
            claims.push(of_old(Outcome::Changed, why));
        } else if claims.iter().any(|claim| claim.outcome == Outcome::Changed) {
            claims.insert(0, of_old(Outcome::Changed, format!("OLD failed with: {was}")));
        } else if faults.is_empty() {
            claims.push(of_old(Outcome::Better, format!("no longer fails with {was}")));
        }
    }
    // A check that OLD never ran has been compared with nothing.
    let ran_on_old =
        |claim: &Claim| claim.check.as_ref().is_none_or(|name| old[0].check(name).is_some());
    let is_claimed = |claim: &Claim| {
        claims.iter().any(|it| (it.subject, &it.name) == (claim.subject, &claim.name))
    };
    let mut passes = passing_claims(new, &new_faults);
    passes.retain(|it| ran_on_old(it) && !is_claimed(it));
    [claims, passes].concat()
}

fn log_claims(
    old: &[&CaseResult],
    new: &[&CaseResult],
    faults: &[(Novelty, Fault)],
    tolerances: &Tolerances,
) -> Vec<Claim> {
    let (old_logs, new_logs) = (logs_of(old), logs_of(new));
    let (Some(old_log), Some(new_log)) = (old_logs.first(), new_logs.first()) else {
        return Vec::new();
    };
    let known = known_warnings(old);
    let mut claims = Vec::new();
    for (boot, (before, after)) in old_logs.iter().cycle().zip(&new_logs).enumerate() {
        let mut found = warmup_claims(&Snapshot::of(before), after, tolerances.kv_cache);
        found.extend(serving_claims(&known, after));
        // A later boot adds only what the earlier ones did not show.
        let is_news = |claim: &Claim| {
            let is_claimed =
                claims.iter().any(|it: &Claim| it.name == claim.name && it.is_a_change());
            claim.is_a_change() && !is_claimed && !known.contains(&claim.name)
        };
        found.retain(|claim| boot == 0 || is_news(claim));
        claims.extend(found);
    }
    // An error that failed the warm-up has a claim already. Any other error is one that the case allows.
    if faults.iter().any(|(_, fault)| fault.stage == FaultStage::Warmup) {
        claims.retain(|claim| claim.subject != Subject::Error || claim.new.is_none());
    }
    let (before, after) = (Snapshot::of(old_log), Snapshot::of(new_log));
    claims.extend(kv_capacity_doubt(&before, &after));
    let unknown = [before.unknown_to(&after), after.unknown_to(&before)].concat().join(", ");
    if !unknown.is_empty() {
        let why = format!("one side is from a warmcheck that did not read {unknown}; run it again");
        claims.push(Claim::not_checked(Subject::WarmUp, "warm-up changes", why));
    }
    claims
}

/// Returns every warning that any of these boots logged.
pub fn known_warnings(boots: &[&CaseResult]) -> BTreeSet<String> {
    let of_probes = boots.iter().flat_map(|boot| &boot.probes).flat_map(|it| it.warnings.clone());
    logs_of(boots).iter().flat_map(|log| warnings(log, |_| true)).chain(of_probes).collect()
}

fn logs_of<'a>(boots: &[&'a CaseResult]) -> Vec<&'a LogReport> {
    boots.iter().filter(|boot| booted(boot)).filter_map(|boot| boot.log.as_ref()).collect()
}

/// Says why the KV capacity of two logs cannot be compared, if either states one.
fn kv_capacity_doubt(old: &Snapshot, new: &Snapshot) -> Option<Claim> {
    snapshot::kv_gap(old, new)?;
    let [before, after] = [old, new].map(|it| snapshot::cache_state(it.compile_cache));
    let why = if before == after {
        "one log lacks it, or the two use different units".to_owned()
    } else {
        format!("the compile cache was {before} on OLD and {after} on NEW")
    };
    Some(Claim::not_checked(Subject::KvCapacity, KV_CAPACITY, why))
}

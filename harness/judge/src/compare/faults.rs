//! Which of NEW's faults OLD had too, and which are new or worse.

use std::collections::HashMap;

use log::{cuda_fault, fingerprint};
use model::{CaseResult, CheckFailure, CheckResult, Fault, FaultStage, LogOutcome, Status};

use super::load::fails_at_lower_load;

/// Returns a key that is equal for two faults that say the same, times, pids, paths and amounts aside.
pub fn cause_key(fault: &Fault) -> (Option<String>, String) {
    (fault.exception.clone(), fingerprint(&fault.message))
}

/// Returns true if two builds fail one case for one reason. A check that is answered wrongly is one
/// reason, since a broken build's nonsense is rarely the same twice.
pub fn same_cause(a: &Fault, b: &Fault) -> bool {
    if a.stage == FaultStage::Check && b.stage == FaultStage::Check && a.check.is_some() {
        return (&a.check, &a.test, &a.exception) == (&b.check, &b.test, &b.exception);
    }
    cause_key(a) == cause_key(b)
}

/// How one of NEW's faults compares with what OLD did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Novelty {
    /// OLD got this far without it, or with a milder one.
    Worse,
    /// OLD went wrong at the same point in another way.
    Different,
    /// OLD never got this far.
    Untried,
    Same,
}

/// Returns a case's faults, with one for each failure that its list leaves out, so that no shape of stored
/// result reads as healthy.
pub fn all_faults(case: &CaseResult) -> Vec<Fault> {
    let mut faults = case.faults.clone();
    for check in case.checks.iter().filter(|check| !check.passed) {
        let listed =
            |fault: &Fault| is_failed_check(fault) && fault.check.as_ref() == Some(&check.name);
        if !faults.iter().any(listed) {
            faults.push(Fault {
                stage: FaultStage::Check,
                message: check.problem.clone().unwrap_or_else(|| format!("{} failed", check.name)),
                check: Some(check.name.clone()),
                ..Default::default()
            });
        }
    }
    if faults.is_empty() && matches!(case.status, Status::Failed | Status::KnownFailure) {
        let stage = if case.checks.is_empty() { FaultStage::Boot } else { FaultStage::Warmup };
        faults.push(Fault { stage, message: case.reason.clone(), ..Default::default() });
    }
    faults
}

/// Compares each of `new`'s faults with those of every attempt of OLD's.
fn classify(old: &[&CaseResult], new: &CaseResult) -> Vec<(Novelty, Fault)> {
    let old_faults: Vec<Fault> = old.iter().flat_map(|attempt| all_faults(attempt)).collect();
    let new_faults = all_faults(new);
    let mut vanished: Vec<Fault> = old.first().map(|main| all_faults(main)).unwrap_or_default();
    vanished.retain(|fault| !is_failed_check(fault) && !is_among(fault, &new_faults));
    let old_booted = old.iter().any(|attempt| booted(attempt));
    let ends_sooner = old_booted && ends_sooner(old, new);
    let fails_at_lower_load = fails_at_lower_load(old, new);
    let is_under_load = |fault: &Fault| {
        let is_load = |check: &CheckResult| {
            fault.check.as_ref() == Some(&check.name)
                && check.load.iter().any(|step| !step.complete)
        };
        fault.under_load.is_some() || is_failed_check(fault) && new.checks.iter().any(is_load)
    };

    let old_checks = old.iter().flat_map(|attempt| &attempt.checks);
    let old_tests: HashMap<_, _> = old_checks
        .flat_map(|check| check.tests.iter().map(move |it| ((&check.name, &it.name), &it.failure)))
        .collect();
    let mut novelty = |fault: &Fault| {
        let test = fault.check.as_ref().zip(fault.test.as_ref());
        if let Some(old_failure) = test.and_then(|test| old_tests.get(&test)) {
            return if old_failure.is_some() { Novelty::Same } else { Novelty::Worse };
        }
        let on_old = fault.check.as_ref().map(|name| worst_result(old, name));
        let on_new = fault.check.as_ref().map(|name| worst_result(&[new], name));
        let got_worse =
            is_failed_check(fault) && on_old != Some(CheckOutcome::NotAsked) && on_new > on_old;
        if got_worse
            || fails_at_lower_load && is_under_load(fault)
            || ends_sooner && fault.stage == FaultStage::Serving
        {
            Novelty::Worse
        } else if is_among(fault, &old_faults) {
            Novelty::Same
        } else if !old_booted {
            if fault.stage == FaultStage::Boot { Novelty::Different } else { Novelty::Untried }
        } else if on_old == Some(CheckOutcome::NotAsked) {
            Novelty::Untried
        } else if is_failed_check(fault) {
            Novelty::Different
        } else if let Some(replaced) = vanished.iter().position(|gone| is_replaced_by(gone, fault))
        {
            vanished.remove(replaced);
            Novelty::Different
        } else {
            Novelty::Worse
        }
    };
    new_faults.iter().map(|fault| (novelty(fault), fault.clone())).collect()
}

/// Classifies the faults of all of NEW's boots. A crash on one boot in three is a crash.
pub fn classify_boots(old: &[&CaseResult], new: &[&CaseResult]) -> Vec<(Novelty, Fault)> {
    let mut faults = classify(old, new[0]);
    let of_main_boot = faults.len();
    for (novelty, fault) in new[1..].iter().flat_map(|repeat| classify(old, repeat)) {
        let is_known = |(known, earlier): &(Novelty, Fault)| {
            *known == novelty && earlier.stage == fault.stage && same_cause(earlier, &fault)
        };
        if !faults.iter().any(is_known) {
            faults.push((novelty, fault));
        }
    }
    for (_, fault) in &mut faults[of_main_boot..] {
        fault.message += " (on a repeated boot)";
        fault.log_line = None;
    }
    faults
}

fn is_among(fault: &Fault, others: &[Fault]) -> bool {
    others.iter().any(|other| {
        other.stage == fault.stage
            && cause_key(other) == cause_key(fault)
            && (!is_failed_check(fault)
                || (&other.check, &other.test) == (&fault.check, &fault.test))
    })
}

/// Returns true if NEW's error may be OLD's in other words. A CUDA fault is worse than any other.
fn is_replaced_by(old: &Fault, new: &Fault) -> bool {
    old.stage == new.stage
        && (cuda_fault(&old.message).is_some() || cuda_fault(&new.message).is_none())
}

/// Returns true if NEW's server died where OLD's lived, or failed before a check that OLD passed.
fn ends_sooner(old: &[&CaseResult], new: &CaseResult) -> bool {
    let is_lost = |check: &CheckResult| {
        worst_result(old, &check.name) == CheckOutcome::Passed
            && worst_result(&[new], &check.name) == CheckOutcome::NotAsked
    };
    let old_lived = old.iter().all(|attempt| !was_cut_short(attempt));
    was_cut_short(new) && (old_lived || old[0].checks.iter().any(is_lost))
}

pub fn booted(case: &CaseResult) -> bool {
    all_faults(case).iter().all(|fault| fault.stage != FaultStage::Boot)
}

/// Returns true if the server died or hung before the case was over.
pub fn was_cut_short(case: &CaseResult) -> bool {
    case.log.as_ref().is_some_and(|log| log.outcome == LogOutcome::DiedServing)
        || case.server_failed
}

fn is_failed_check(fault: &Fault) -> bool {
    fault.stage == FaultStage::Check && fault.check.is_some()
}

/// How a check went, from the best to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum CheckOutcome {
    NotAsked,
    Passed,
    Failed(CheckFailure),
}

fn worst_result(attempts: &[&CaseResult], name: &str) -> CheckOutcome {
    let results =
        attempts.iter().flat_map(|attempt| &attempt.checks).filter(|check| check.name == name);
    let outcomes =
        results.map(|check| check.failure().map_or(CheckOutcome::Passed, CheckOutcome::Failed));
    outcomes.max().unwrap_or(CheckOutcome::NotAsked)
}

//! Which of NEW's faults are its own.

use crate::log::fingerprint;
use crate::outcome::{CaseResult, Fault, FaultStage, LogOutcome, Status};

/// Equal for two faults that say the same, times, pids, paths and amounts aside.
pub fn cause_key(fault: &Fault) -> (Option<String>, String) {
    (fault.exception.clone(), fingerprint(&fault.message))
}

/// Whether two builds fail one case for one reason. A check that is answered wrongly is one
/// reason, since a broken build's nonsense is rarely the same twice.
pub fn same_cause(a: &Fault, b: &Fault) -> bool {
    if a.stage == FaultStage::Check && b.stage == FaultStage::Check && a.check.is_some() {
        return a.check == b.check && a.exception == b.exception;
    }
    cause_key(a) == cause_key(b)
}

/// How one of NEW's faults stands to what OLD did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Novelty {
    /// OLD got this far without it.
    Worse,
    /// OLD went wrong at the same point in another way.
    Different,
    /// OLD never got this far.
    Untried,
    Same,
}

/// A case's faults, with one for each failure that its list leaves out, so that no shape of stored
/// result reads as healthy.
pub fn all_faults(case: &CaseResult) -> Vec<Fault> {
    let mut faults = case.faults.clone();
    for check in case.checks.iter().filter(|check| !check.passed) {
        let listed =
            |fault: &Fault| is_wrong_answer(fault) && fault.check.as_ref() == Some(&check.name);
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

/// Places each of `new`'s faults against every attempt of OLD's.
pub fn classify(old: &[&CaseResult], new: &CaseResult) -> Vec<(Novelty, Fault)> {
    let old_faults: Vec<Fault> = old.iter().flat_map(|attempt| all_faults(attempt)).collect();
    let new_faults = all_faults(new);
    let repeats = |fault: &Fault, among: &[Fault]| {
        among.iter().any(|other| {
            other.stage == fault.stage
                && cause_key(other) == cause_key(fault)
                && (!is_wrong_answer(fault) || other.check == fault.check)
        })
    };
    let mut vanished: Vec<Fault> = old.first().map(|main| all_faults(main)).unwrap_or_default();
    vanished.retain(|fault| !is_wrong_answer(fault) && !repeats(fault, &new_faults));

    let old_booted = old.iter().any(|attempt| booted(attempt));
    let newly_dies = died(new) && old_booted && !old.iter().any(|attempt| died(attempt));
    let mut novelty = |fault: &Fault| {
        if newly_dies && fault.stage == FaultStage::Serving {
            Novelty::Worse
        } else if repeats(fault, &old_faults) {
            Novelty::Same
        } else if !old_booted {
            if fault.stage == FaultStage::Boot { Novelty::Different } else { Novelty::Untried }
        } else if fault.stage != FaultStage::Boot
            && old_answer(old, fault) == Some(Answer::NotAsked)
        {
            Novelty::Untried
        } else if is_wrong_answer(fault) {
            if old_answer(old, fault) == Some(Answer::Right) {
                Novelty::Worse
            } else {
                Novelty::Different
            }
        } else if let Some(replaced) = vanished.iter().position(|gone| gone.stage == fault.stage) {
            vanished.remove(replaced);
            Novelty::Different
        } else {
            Novelty::Worse
        }
    };
    new_faults.iter().map(|fault| (novelty(fault), fault.clone())).collect()
}

pub fn booted(case: &CaseResult) -> bool {
    all_faults(case).iter().all(|fault| fault.stage != FaultStage::Boot)
}

fn died(case: &CaseResult) -> bool {
    case.log.as_ref().is_some_and(|log| log.outcome == LogOutcome::DiedServing)
}

fn is_wrong_answer(fault: &Fault) -> bool {
    fault.stage == FaultStage::Check && fault.check.is_some()
}

#[derive(PartialEq)]
enum Answer {
    Right,
    Wrong,
    NotAsked,
}

/// What OLD made of the check that `fault` belongs to, if it belongs to one.
fn old_answer(old: &[&CaseResult], fault: &Fault) -> Option<Answer> {
    let name = fault.check.as_ref()?;
    let asked =
        || old.iter().flat_map(|attempt| &attempt.checks).filter(|check| &check.name == name);
    Some(match asked().next() {
        None => Answer::NotAsked,
        Some(_) if asked().all(|check| check.passed) => Answer::Right,
        Some(_) => Answer::Wrong,
    })
}

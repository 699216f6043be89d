//! The verdict on one case, and what it means for signing off.

use model::support::text::one_line;
use model::{
    CaseComparison, CaseResult, Claim, Conclusion, Fault, Outcome, Status, Tolerances, Verdict,
};

use super::claims::gather_claims;
use super::faults::{Novelty, all_faults, classify_boots};
use super::load::compare_loads;
use super::measurements::{BOOTS_NEEDED, slower_timing};
use super::packages::package_diff;
use super::probes;
use super::setup::setup_changes;
use crate::fault_claims::{MAX_REASON_CHARS, fault_text};
use crate::probes::what_was_sent;

/// Compares one case. Each slice holds one side's attempts: the main one, then any repeats.
pub fn compare_case(
    old: &[CaseResult],
    new: &[CaseResult],
    tolerances: &Tolerances,
) -> CaseComparison {
    let mains = || new.first().into_iter().chain(old.first());
    let both_mains = old.first().zip(new.first());
    let tolerances = &own_tolerances(new, tolerances);
    let mut case = CaseComparison {
        name: mains().next().map(|main| main.name.clone()).unwrap_or_default(),
        gpu: mains().find_map(|main| main.gpu.clone()),
        old: old.first().cloned(),
        new: new.first().cloned(),
        setup: both_mains.map_or_else(Vec::new, |(old, new)| setup_changes(old, new)),
        ..Default::default()
    };
    let (verdict, reason) = match (judged("OLD", old), judged("NEW", new)) {
        (Ok(old), Ok(new)) => {
            let faults = classify_boots(&old, &new);
            case.claims = gather_claims(&old, &new, &faults, tolerances, &mut case);
            if let (Some(old_build), Some(new_build)) = (&old[0].engine, &new[0].engine) {
                let own = faults.iter().filter(|(novelty, _)| *novelty != Novelty::Same);
                let own: Vec<Fault> = own.map(|(_, fault)| fault.clone()).collect();
                case.packages = package_diff(old_build, new_build, &own);
            }
            decide(old[0], new[0], &faults, &mut case)
        }
        _ if case.is_skipped() => {
            (Verdict::NotJudged, mains().next().map(|main| main.reason.clone()).unwrap_or_default())
        }
        // If OLD could not be prepared, NEW was skipped because of that, so OLD's error is the reason.
        (Err(why), _) if old.first().is_some_and(|main| main.status == Status::Error) => {
            (Verdict::NotJudged, why)
        }
        (_, Err(why)) | (Err(why), _) => (Verdict::NotJudged, why),
    };
    let case = CaseComparison { verdict, reason: one_line(&reason, MAX_REASON_CHARS), ..case };
    concluded(case)
}

/// Adds a claim that needs a review. It is for what shows only once all cases have been compared.
pub fn with_claim(mut case: CaseComparison, claim: Claim) -> CaseComparison {
    if case.conclusion == Conclusion::Safe {
        (case.verdict, case.reason) = (Verdict::Changed, claim.text());
    }
    case.claims.push(claim);
    case.claims.sort_by_key(|claim| claim.outcome);
    concluded(case)
}

/// What both sides should measure again, on another boot.
#[derive(Debug, PartialEq)]
pub struct Doubt {
    /// Names one of the figures, for a reader.
    pub figure: String,
    pub checks: bool,
    pub speed: bool,
}

/// Returns what another boot of both sides would tell. Each slice holds one side's attempts so far.
pub fn doubt(old: &[CaseResult], new: &[CaseResult], tolerances: &Tolerances) -> Option<Doubt> {
    let (before, after) = (judged("OLD", old).ok()?, judged("NEW", new).ok()?);
    let (faults, tolerances) = (classify_boots(&before, &after), &own_tolerances(new, tolerances));
    let is_decided = faults.iter().any(|(it, _)| *it == Novelty::Worse)
        || probes::claims(&before, &after, tolerances)
            .iter()
            .any(|it| it.owed && it.outcome == Outcome::Worse);
    let may_boot = new.len() < BOOTS_NEEDED;
    let time = slower_timing(&before, &after, tolerances).filter(|_| may_boot);
    let load =
        !is_decided && compare_loads(&before, &after, tolerances).needs_more_boots(new.len());
    let speed =
        probes::speed_in_doubt(&before, &after, tolerances).filter(|_| may_boot && !is_decided);
    // If a check failed, the next boot must send the checks too, or the fault would seem to be gone.
    let checks = time.is_some() || load || !faults.is_empty() || !all_faults(before[0]).is_empty();
    let figure = time.or(load.then(|| "the speed under load".to_owned())).or(speed.clone())?;
    Some(Doubt { figure, checks, speed: speed.is_some() })
}

fn own_tolerances(new: &[CaseResult], of_suite: &Tolerances) -> Tolerances {
    new.first().and_then(|main| main.tolerances).unwrap_or(*of_suite)
}

/// SAFE is earned: the model has answered, and every owed claim is the same or better.
pub fn concluded(mut case: CaseComparison) -> CaseComparison {
    case.conclusion =
        if case.claims.iter().any(|it| it.is_open() && it.owed && it.outcome == Outcome::Worse) {
            Conclusion::NotSafe
        } else if case.verdict == Verdict::NotJudged
            || !case.new.as_ref().is_some_and(CaseResult::model_answered)
        {
            Conclusion::NotProven
        } else if case.claims.iter().any(Claim::is_open) {
            Conclusion::Review
        } else if case.claims.iter().any(Claim::needs_review) {
            Conclusion::Approved
        } else {
            Conclusion::Safe
        };
    let is_explained = case.claims.iter().any(|claim| claim.fails || claim.approval.is_some());
    if case.conclusion == Conclusion::NotProven
        && case.verdict != Verdict::NotJudged
        && !is_explained
    {
        case.verdict = Verdict::NotJudged;
        "the model was asked nothing; turn the probes on, or add a check that it must answer"
            .clone_into(&mut case.reason);
    }
    case
}

/// Returns the attempts that put the build to the test, the main one first, or why that one did not.
fn judged<'a>(side: &str, attempts: &'a [CaseResult]) -> Result<Vec<&'a CaseResult>, String> {
    match attempts.first() {
        None => Err(format!("{side} has no result for this case on this hardware")),
        Some(main) if !main.status.is_judged() => {
            Err(format!("{side} did not run: {}", main.reason))
        }
        Some(_) => Ok(attempts.iter().filter(|attempt| attempt.status.is_judged()).collect()),
    }
}

/// Applies the rules in order, and sets the case's cause. The first rule that holds decides.
fn decide(
    old: &CaseResult,
    new: &CaseResult,
    faults: &[(Novelty, Fault)],
    case: &mut CaseComparison,
) -> (Verdict, String) {
    let first =
        |wanted| faults.iter().find(|(novelty, _)| *novelty == wanted).map(|(_, fault)| fault);
    let first_claim = |is_wanted: fn(&Claim) -> bool| {
        case.claims.iter().find(|it| is_wanted(it)).map(Claim::text)
    };
    let old_fault = all_faults(old).first().map(fault_text);
    let (verdict, cause) = if let Some(fault) = first(Novelty::Worse) {
        (Verdict::Regressed, fault)
    } else if let Some(text) = first_claim(|it| it.owed && it.outcome == Outcome::Worse) {
        return (Verdict::Regressed, text);
    } else if let (Some(fault), None) = (first(Novelty::Untried), &old_fault) {
        let reason = format!("NEW fails a check that OLD never ran: {}", fault_text(fault));
        return (Verdict::NotJudged, reason);
    } else if let Some(fault) = first(Novelty::Different).or(first(Novelty::Untried)) {
        (Verdict::StillFailingDifferently, fault)
    } else if let Some(fault) = first(Novelty::Same) {
        (Verdict::StillFailing, fault)
    } else {
        return match (old_fault, first_claim(Claim::needs_review)) {
            (Some(_), Some(text)) => (Verdict::Fixed, text),
            (Some(was), None) => (Verdict::Fixed, format!("no longer fails with {was}")),
            (None, Some(text)) => (Verdict::Changed, text),
            (None, None) => (
                Verdict::Unchanged,
                format!("{} passed on both", what_was_sent(new.checks.len(), &new.probes)),
            ),
        };
    };
    case.cause = Some(cause.clone());
    (verdict, fault_text(cause))
}

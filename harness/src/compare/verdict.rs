//! The verdict on one case.

use super::answers::changed_answers;
use super::differences::{
    TEXT_LIMIT, answer_difference, fault_difference, fault_text, lost_support, warmup_differences,
};
use super::faults::{Novelty, all_faults, booted, classify};
use super::{measurements, package_diff};
use crate::outcome::{
    AnswerChange, CaseComparison, CaseResult, Difference, Effect, Fault, FaultStage, Status,
    Tolerances, Verdict,
};
use crate::support::text::{count, one_line};

/// Each slice holds one side's attempts: the main one, then any repeats.
pub fn judge(old: &[CaseResult], new: &[CaseResult], tolerances: &Tolerances) -> CaseComparison {
    let mains = || new.first().into_iter().chain(old.first());
    let mut case = CaseComparison {
        name: mains().next().map(|main| main.name.clone()).unwrap_or_default(),
        gpu: mains().find_map(|main| main.gpu.clone()),
        old: old.first().cloned(),
        new: new.first().cloned(),
        ..Default::default()
    };
    let (verdict, reason) = match (judged("OLD", old), judged("NEW", new)) {
        (Ok(old), Ok(new)) => weigh(&old, &new, tolerances, &mut case),
        _ if case.is_skipped() => {
            (Verdict::NotJudged, mains().next().map(|main| main.reason.clone()).unwrap_or_default())
        }
        // When one side cannot be prepared, the other is skipped for its sake.
        (Err(why), _) if old.first().is_some_and(|main| main.status == Status::Error) => {
            (Verdict::NotJudged, why)
        }
        (_, Err(why)) | (Err(why), _) => (Verdict::NotJudged, why),
    };
    CaseComparison { verdict, reason: one_line(&reason, TEXT_LIMIT), ..case }
}

/// The attempts that put the build to the test, the main one first; or why there is no main one.
fn judged<'a>(side: &str, attempts: &'a [CaseResult]) -> Result<Vec<&'a CaseResult>, String> {
    match attempts.first() {
        None => Err(format!("{side} has no result for this case on this hardware")),
        Some(main) if !main.status.is_judged() => {
            Err(format!("{side} did not run: {}", main.reason))
        }
        Some(_) => Ok(attempts.iter().filter(|attempt| attempt.status.is_judged()).collect()),
    }
}

/// Fills in the evidence of `case` and draws the conclusion. Neither side is empty.
fn weigh(
    old: &[&CaseResult],
    new: &[&CaseResult],
    tolerances: &Tolerances,
    case: &mut CaseComparison,
) -> (Verdict, String) {
    let (before, after) = (old[0], new[0]);
    let mut faults = classify(old, after);
    // A crash on one boot in three is a crash.
    for (novelty, fault) in new[1..].iter().flat_map(|repeat| classify(old, repeat)) {
        if novelty == Novelty::Worse && !faults.iter().any(|(earlier, _)| *earlier == novelty) {
            let message = format!("{} (on a repeated boot)", fault.message);
            faults.push((novelty, Fault { message, log_line: None, ..fault }));
        }
    }
    let first =
        |wanted| faults.iter().find(|(novelty, _)| *novelty == wanted).map(|(_, fault)| fault);
    let different = first(Novelty::Different).or(first(Novelty::Untried));
    let old_faults = all_faults(before);

    case.answers = changed_answers(before, after);
    let differences = &mut case.differences;
    differences.extend(faults.iter().filter_map(fault_difference));
    if booted(before) && booted(after) {
        if let (Some(old_log), Some(new_log)) = (&before.log, &after.log) {
            let errors_listed = faults.iter().any(|(_, fault)| fault.stage == FaultStage::Warmup);
            differences.extend(warmup_differences(old_log, new_log, tolerances, errors_listed));
        }
        differences.extend(measurements::word_errors(old, new, tolerances));
        differences.extend(measurements::first_request(old, new, tolerances));
        // A check that one side fails is told of as a fault.
        let fails = |answer: &&AnswerChange| {
            before
                .checks
                .iter()
                .chain(&after.checks)
                .any(|check| check.name == answer.check && !check.passed)
        };
        differences
            .extend(case.answers.iter().filter(|answer| !fails(answer)).map(answer_difference));
    }
    differences.extend(lost_support(before, after));
    differences.sort_by_key(|difference| difference.effect);
    if let (Some(old_build), Some(new_build)) = (&before.engine, &after.engine) {
        let own = faults.iter().filter(|(novelty, _)| *novelty != Novelty::Same);
        let own: Vec<Fault> = own.map(|(_, fault)| fault.clone()).collect();
        case.packages = package_diff(old_build, new_build, &own);
    }

    let leading = |effect| {
        differences.iter().find(|each| each.effect == effect).map(|each| each.text.clone())
    };
    let (verdict, cause, reason) = if let Some(fault) = first(Novelty::Worse) {
        (Verdict::Regressed, Some(fault), fault_text(fault))
    } else if let Some(text) = leading(Effect::Worse) {
        (Verdict::Regressed, None, text)
    } else if let (Some(fault), None) = (first(Novelty::Untried), old_faults.first()) {
        let reason = format!("NEW fails a check that OLD never ran: {}", fault_text(fault));
        (Verdict::NotJudged, None, reason)
    } else if let Some(fault) = different {
        let was = old_faults.first().map(|was| format!("OLD failed with: {}", fault_text(was)));
        differences.splice(0..0, was.map(|text| Difference { effect: Effect::Changed, text }));
        (Verdict::StillFailingDifferently, Some(fault), fault_text(fault))
    } else if let Some(fault) = first(Novelty::Same) {
        (Verdict::StillFailing, Some(fault), fault_text(fault))
    } else if let Some(fault) = old_faults.first() {
        (Verdict::Fixed, None, format!("no longer fails with {}", fault_text(fault)))
    } else if let Some(text) = leading(Effect::Changed) {
        (Verdict::Changed, None, text)
    } else {
        (Verdict::Unchanged, None, format!("{} passed on both", count(after.checks.len(), "check")))
    };
    case.cause = cause.cloned();
    (verdict, reason)
}

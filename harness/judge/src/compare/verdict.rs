//! The verdict on one case, and what it means for signing off.

use log::snapshot::Snapshot;
use model::support::text::{count, one_line};
use model::{
    CaseComparison, CaseResult, Conclusion, Difference, Effect, Fault, FaultStage, Status,
    Tolerances, Verdict,
};

use super::answers::compare_answers;
use super::differences::{
    TEXT_LIMIT, fault_difference, fault_text, lost_support, needed_retry, warmup_differences,
};
use super::faults::{Novelty, all_faults, booted, classify, was_cut_short};
use super::gaps::{self, Gap};
use super::load::compare_loads;
use super::measurements;
use super::packages::package_diff;
use super::setup::setup_changes;

/// Compares one case. Each slice holds one side's attempts: the main one, then any repeats.
pub fn compare_case(
    old: &[CaseResult],
    new: &[CaseResult],
    tolerances: &Tolerances,
) -> CaseComparison {
    let mains = || new.first().into_iter().chain(old.first());
    let mut case = CaseComparison {
        name: mains().next().map(|main| main.name.clone()).unwrap_or_default(),
        gpu: mains().find_map(|main| main.gpu.clone()),
        old: old.first().cloned(),
        new: new.first().cloned(),
        setup: old
            .first()
            .zip(new.first())
            .map(|(old, new)| setup_changes(old, new))
            .unwrap_or_default(),
        ..Default::default()
    };
    let (verdict, reason) = match (judged("OLD", old), judged("NEW", new)) {
        (Ok(old), Ok(new)) => {
            let faults = classified_faults(&old, &new);
            gather_evidence(&old, &new, &faults, tolerances, &mut case);
            decide(old[0], new[0], &faults, &mut case)
        }
        _ if case.is_skipped() => {
            (Verdict::NotJudged, mains().next().map(|main| main.reason.clone()).unwrap_or_default())
        }
        // When one side cannot be prepared, the other is skipped for its sake.
        (Err(why), _) if old.first().is_some_and(|main| main.status == Status::Error) => {
            (Verdict::NotJudged, why)
        }
        (_, Err(why)) | (Err(why), _) => (Verdict::NotJudged, why),
    };
    let conclusion = conclusion(verdict, &case);
    CaseComparison { verdict, conclusion, reason: one_line(&reason, TEXT_LIMIT), ..case }
}

/// Returns true if a time or a load is in doubt, so that both sides should be booted again. Each
/// slice holds one side's attempts so far.
pub fn needs_more_boots(old: &[CaseResult], new: &[CaseResult], tolerances: &Tolerances) -> bool {
    let (Ok(before), Ok(after)) = (judged("OLD", old), judged("NEW", new)) else { return false };
    let is_decided = classified_faults(&before, &after).iter().any(|(it, _)| *it == Novelty::Worse);
    measurements::timing_needs_repeats(old, new, tolerances)
        || !is_decided && compare_loads(&before, &after, tolerances).needs_more_boots(new.len())
}

fn conclusion(verdict: Verdict, case: &CaseComparison) -> Conclusion {
    // Two builds that fail everything have shown nothing, unless the case exists to show that failure.
    let proves_something = |new: &CaseResult| {
        new.status == Status::KnownFailure || new.checks.iter().any(|check| check.passed)
    };
    match verdict {
        Verdict::Regressed => Conclusion::NotSafe,
        Verdict::NotJudged => Conclusion::NotProven,
        Verdict::StillFailing | Verdict::StillFailingDifferently
            if !case.new.as_ref().is_some_and(proves_something) =>
        {
            Conclusion::NotProven
        }
        Verdict::StillFailing | Verdict::StillFailingDifferently | Verdict::Changed => {
            Conclusion::Review
        }
        Verdict::Fixed if first_with(Effect::Changed, &case.differences).is_some() => {
            Conclusion::Review
        }
        Verdict::Fixed | Verdict::Unchanged => Conclusion::Safe,
    }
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

fn classified_faults(old: &[&CaseResult], new: &[&CaseResult]) -> Vec<(Novelty, Fault)> {
    let mut faults = classify(old, new[0]);
    // A crash on one boot in three is a crash.
    for (novelty, fault) in new[1..].iter().flat_map(|repeat| classify(old, repeat)) {
        if novelty == Novelty::Worse && !faults.iter().any(|(earlier, _)| *earlier == novelty) {
            let message = format!("{} (on a repeated boot)", fault.message);
            faults.push((novelty, Fault { message, log_line: None, ..fault }));
        }
    }
    faults
}

/// Fills in the differences, answers, gaps and packages of `case`. Neither side is empty.
fn gather_evidence(
    old: &[&CaseResult],
    new: &[&CaseResult],
    faults: &[(Novelty, Fault)],
    tolerances: &Tolerances,
    case: &mut CaseComparison,
) {
    let (before, after) = (old[0], new[0]);
    let both_booted = booted(before) && booted(after);
    let mut differences: Vec<Difference> = faults.iter().filter_map(fault_difference).collect();
    // A lost route breaks clients, so it goes before the many warnings of a new release.
    differences.extend(lost_support(before, after));
    let mut gaps = gaps::of_sides(before, after, both_booted);
    let answers = compare_answers(before, after, tolerances.wer);
    case.answers = answers.examples;
    case.answer_summaries = answers.summaries;
    if both_booted {
        if let (Some(old_log), Some(new_log)) = (&before.log, &after.log) {
            let (old, new) = (Snapshot::of(old_log), Snapshot::of(new_log));
            let errors_listed = faults.iter().any(|(_, fault)| fault.stage == FaultStage::Warmup);
            differences.extend(warmup_differences(&old, &new, tolerances, errors_listed));
            gaps.extend(gaps::kv_capacity(&old, &new));
        }
        differences.extend(measurements::word_errors(old, new, tolerances));
        let mut loads = compare_loads(old, new, tolerances);
        differences.extend(loads.differences());
        gaps.extend(loads.take_gaps());
        case.load = loads.changes;
        let (times, unproven_times) = measurements::request_times(old, new, tolerances);
        differences.extend(times);
        gaps.extend(unproven_times);
        differences.extend(answers.differences);
        gaps.extend(answers.gaps);
    }
    // A server that died has shown less for a reason that its fault gives already.
    if both_booted && !was_cut_short(before) && !was_cut_short(after) {
        gaps.extend(gaps::one_sided(before, after));
    }
    differences.extend(needed_retry(before, after));
    for Gap { not_checked, needs_review } in gaps {
        if needs_review {
            let text = format!("not compared: {} ({})", not_checked.what, not_checked.why);
            differences.push(Difference { effect: Effect::Changed, text });
        }
        if !case.not_checked.contains(&not_checked) {
            case.not_checked.push(not_checked);
        }
    }
    differences.sort_by_key(|difference| difference.effect);
    case.differences = differences;
    if let (Some(old_build), Some(new_build)) = (&before.engine, &after.engine) {
        let own = faults.iter().filter(|(novelty, _)| *novelty != Novelty::Same);
        let own: Vec<Fault> = own.map(|(_, fault)| fault.clone()).collect();
        case.packages = package_diff(old_build, new_build, &own);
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
    let old_fault = all_faults(old).first().map(fault_text);
    let (verdict, cause) = if let Some(fault) = first(Novelty::Worse) {
        (Verdict::Regressed, fault)
    } else if let Some(text) = first_with(Effect::Worse, &case.differences) {
        return (Verdict::Regressed, text);
    } else if let (Some(fault), None) = (first(Novelty::Untried), &old_fault) {
        return (
            Verdict::NotJudged,
            format!("NEW fails a check that OLD never ran: {}", fault_text(fault)),
        );
    } else if let Some(fault) = first(Novelty::Different).or(first(Novelty::Untried)) {
        if let Some(was) = old_fault {
            case.differences.insert(
                0,
                Difference { effect: Effect::Changed, text: format!("OLD failed with: {was}") },
            );
        }
        (Verdict::StillFailingDifferently, fault)
    } else if let Some(fault) = first(Novelty::Same) {
        (Verdict::StillFailing, fault)
    } else if let Some(was) = old_fault {
        return (Verdict::Fixed, format!("no longer fails with {was}"));
    } else if let Some(text) = first_with(Effect::Changed, &case.differences) {
        return (Verdict::Changed, text);
    } else {
        return (
            Verdict::Unchanged,
            format!("{} passed on both", count(new.checks.len(), "check")),
        );
    };
    case.cause = Some(cause.clone());
    (verdict, fault_text(cause))
}

fn first_with(effect: Effect, differences: &[Difference]) -> Option<String> {
    differences.iter().find(|difference| difference.effect == effect).map(|it| it.text.clone())
}

//! The overview of a comparison: the answer that an operator signs off on.

use std::collections::BTreeSet;

use console::Style;
use model::support::groups::grouped;
use model::support::text::{count, excerpts_from_word, one_line};
use model::{
    CaseComparison, Claim, Comparison, Conclusion, Divergence, Exit, FailOn, Outcome,
    PackageChange, PackageRole, Verdict, not_checked,
};

use super::overview::{Attention, CaseRow, Overview, PackageDiff, ProblemGroup};
use super::sign_off::SignOff;
use super::tested::Tested;
use super::text::{self, LINE_LIMIT, TextBuilder};
use super::{alike, load_text, settings, side_by_side, wording};

/// Lists the suspects one a line, then the other packages in brief.
pub fn package_diff_text(changes: &[PackageChange]) -> String {
    let mut lines = TextBuilder::plain();
    text::packages(&mut lines, changes, "");
    lines.finish()
}

/// `approve` is the start of the command that approves it.
pub fn of_comparison(comparison: &Comparison, approve: &str) -> Overview {
    let exit = comparison.exit();
    // Cases to review are red only if nothing is worse, so that the worst case leads the report.
    let fail_on = if comparison.conclusion == Conclusion::Review {
        comparison.fail_on
    } else {
        FailOn::Failed
    };
    let rows = comparison.cases.iter().map(|case| row(case, fail_on));
    let mut overview =
        Overview::new(exit, rows.collect(), ProblemGroup::errors(&comparison.problems));
    overview.verdict = comparison.conclusion.label();
    overview.headline = headline(comparison);
    if exit == Exit::NothingRan {
        overview.cause = comparison.cases.first().map(|case| case.reason.clone());
    }
    if comparison.conclusion == Conclusion::Review {
        overview.attention = overview.attention.min(Attention::Notice);
        overview.cause = overview.problems.first().map(|problem| problem.cause.clone());
    }
    overview.context = vec![overview.tally_text()];
    if comparison.started != jiff::Timestamp::default() {
        overview.context.push(wording::moment(comparison.started));
    }
    overview
        .context
        .extend(comparison.runners.iter().map(wording::runner).filter(|it| !it.is_empty()));
    overview.sign_off = Some(SignOff::of(comparison, approve));
    overview.differs = side_by_side::setup_lines(&comparison.cases);
    overview.changed_settings = settings::changed(&comparison.cases);
    overview.one_sided_settings = settings::one_sided(&comparison.cases);
    overview.quality_summary = side_by_side::quality_lines(&comparison.cases);
    overview.speed_summary = overview.speed_lines();
    overview.package_diffs = package_diffs(&comparison.cases);
    overview
}

fn headline(comparison: &Comparison) -> String {
    let (skipped, ran): (Vec<_>, Vec<_>) =
        comparison.cases.iter().partition(|case| case.is_skipped());
    let concerned = ran.iter().filter(|case| case.conclusion == comparison.conclusion).count();
    // Across runners, one case has a result on each kind of GPU.
    let noun = if comparison.merged_from > Some(1) { "result" } else { "case" };
    let (old, new, cases) = (&comparison.old, &comparison.new, count(ran.len(), noun));
    let mut headline = match comparison.conclusion {
        Conclusion::NotSafe => format!("{new} is worse than {old} in {concerned} of {cases}"),
        Conclusion::NotProven if ran.is_empty() => "no case ran".to_owned(),
        Conclusion::NotProven if concerned == 0 => {
            format!("{new} was not fully compared with {old}")
        }
        Conclusion::NotProven => {
            format!("{new} could not be compared with {old} in {concerned} of {cases}")
        }
        Conclusion::Review if ran.iter().any(|case| case.verdict == Verdict::Regressed) => {
            format!(
                "{new} is worse than {old} only as approved, but look at {concerned} of {cases}"
            )
        }
        Conclusion::Review => {
            format!("{new} is no worse than {old}, but look at {concerned} of {cases}")
        }
        Conclusion::Approved => {
            format!(
                "{new} differs from {old} only as a person has approved, in {concerned} of {cases}"
            )
        }
        Conclusion::Safe => format!("{new} is no worse than {old} in {cases}"),
    };
    if !skipped.is_empty() {
        headline += &format!(" ({} skipped)", skipped.len());
    }
    if comparison.interrupted {
        headline += " (interrupted)";
    }
    headline
}

/// Returns the line that says how one case has ended.
pub fn verdict_line(case: &CaseComparison, with_reason: bool, mut line: TextBuilder) -> String {
    let (label, attention) = label_and_attention(case, FailOn::Failed);
    let title = one_line(&wording::title(&case.name, case.gpu.as_deref()), LINE_LIMIT);
    let reason = if with_reason {
        format!(": {}", one_line(&case.reason, LINE_LIMIT))
    } else {
        String::new()
    };
    line.styled(&[
        (text::style(attention), label),
        (Style::new().bold(), &format!(" {title}")),
        (Style::new(), &reason),
    ]);
    line.finish()
}

fn label_and_attention(case: &CaseComparison, fail_on: FailOn) -> (&'static str, Attention) {
    let label = match case.conclusion {
        _ if case.is_skipped() => "skipped",
        Conclusion::Approved => "approved",
        // What was worse has been approved, and something else has not.
        Conclusion::Review if case.verdict == Verdict::Regressed => Verdict::Changed.label(),
        _ => case.verdict.label(),
    };
    let attention = match case.conclusion {
        _ if case.is_skipped() => Attention::Skipped,
        Conclusion::NotSafe => Attention::Red,
        Conclusion::NotProven => Attention::Fault,
        Conclusion::Review if fail_on == FailOn::Changed => Attention::Red,
        Conclusion::Review => Attention::Notice,
        Conclusion::Approved | Conclusion::Safe => Attention::Green,
    };
    (label, attention)
}

fn row(case: &CaseComparison, fail_on: FailOn) -> CaseRow {
    let (label, attention) = label_and_attention(case, fail_on);
    let is_shown = |claim: &&Claim| settings::is_shown_with_case(claim) || claim.needs_review();
    let others: Vec<&Claim> =
        case.claims.iter().filter(is_shown).filter(|it| it.text() != case.reason).collect();
    // What was not checked has its own list in the report.
    let is_remark = |it: &&Claim| it.is_a_difference() && it.owed && it.approval.is_none();
    let mut remarks = alike::lines(&Vec::from_iter(others.iter().copied().filter(is_remark)));
    let failing = others.iter().filter(|it| it.is_open() && it.outcome == Outcome::Same);
    remarks.extend(failing.map(|claim| format!("OLD fails too: {}", claim.text())));
    let sides = || case.new.iter().chain(&case.old);
    let hint = match &case.cause {
        Some(fault) => fault.hint.clone(),
        None => sides().find(|side| !side.status.is_judged()).and_then(|side| side.hint.clone()),
    };
    let mut text = TextBuilder::plain();
    text.push(&format!("{label} {}: {}", case.name, case.reason));
    for line in alike::lines(&others) {
        text.push(&format!("    {line}"));
    }
    for answer in case.answers.iter().filter(|answer| answer.divergence != Divergence::Noise) {
        let (old, new) = excerpts_from_word(&answer.old, &answer.new);
        text.push(&format!("    {}, OLD: {}", answer.check, one_line(&old, 500)));
        text.push(&format!("    {}, NEW: {}", answer.check, one_line(&new, 500)));
    }
    for file in case.new.iter().flat_map(wording::failed_outputs) {
        text.push(&format!("    NEW's output: {}", file.display()));
    }
    text::packages(&mut text, &case.packages, "    ");
    CaseRow {
        name: case.name.clone(),
        gpu: case.gpu.clone(),
        label,
        attention,
        reason: case.reason.clone(),
        seconds: sides().map(|side| side.seconds).sum(),
        fault: case.cause.clone(),
        hint,
        curl: case
            .claims
            .iter()
            .find(|it| it.is_a_change() && it.is_open())
            .and_then(|it| it.curl.clone()),
        remarks,
        tested: Tested::of(&case.claims, case.new.as_ref()),
        numbers: side_by_side::numbers(case),
        answers: case
            .answer_summaries
            .iter()
            .map(|it| format!("{}: {}", it.check, it.text))
            .collect(),
        speed: load_text::of_comparison(case),
        text: text.finish(),
        not_checked: not_checked(&case.claims).cloned().collect(),
        location: sides().next().and_then(|side| wording::location(side, case.cause.as_ref())),
        ..Default::default()
    }
}

/// Cases in the same two environments share a diff, and the suspects of them all.
fn package_diffs(cases: &[CaseComparison]) -> Vec<PackageDiff> {
    let mut worst_first: Vec<&CaseComparison> =
        cases.iter().filter(|case| !case.packages.is_empty()).collect();
    worst_first.sort_by_key(|case| case.verdict);
    let by_versions = grouped(worst_first.into_iter().map(|case| {
        let versions = case.packages.iter().map(|each| (&each.name, &each.old, &each.new));
        (BTreeSet::from_iter(versions), case)
    }));
    by_versions.iter().map(|(_, cases)| shared_diff(cases)).collect()
}

fn shared_diff(cases: &[&CaseComparison]) -> PackageDiff {
    let mut changes = cases[0].packages.clone();
    let others = cases[1..].iter().flat_map(|case| &case.packages);
    for implicated in others.filter(|each| each.role == PackageRole::InTraceback) {
        for change in changes.iter_mut().filter(|each| each.name == implicated.name) {
            change.role = PackageRole::InTraceback;
        }
        changes.sort_by_key(|each| each.role);
    }
    // A case that ran on several kinds of GPU is named once.
    let names = grouped(cases.iter().map(|case| (case.name.clone(), ())));
    PackageDiff { cases: names.into_iter().map(|(name, _)| name).collect(), changes }
}

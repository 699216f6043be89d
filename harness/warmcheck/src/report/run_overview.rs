//! The overview of a run, or of several merged.

use std::collections::BTreeSet;
use std::path::Path;

use model::support::text::{count, duration, listed};
use model::{
    CaseHistory, CaseResult, Claim, Exit, Merged, PastResult, RunReport, Status, Subject,
    not_checked,
};

use super::case_text::case_text;
use super::overview::{Attention, CaseRow, Overview, ProblemGroup, attention, label};
use super::tested::Tested;
use super::{load_text, side_by_side, wording};

pub fn of_run(report: &RunReport, run_folder: &Path) -> Overview {
    let mut overview = summarise(report, report.exit(), rows(report, run_folder), Vec::new());
    overview.context.extend([wording::runner(&report.runner), duration(report.seconds)]);
    overview.context.retain(|part| !part.is_empty());
    let pending =
        |awaits: fn(&CaseResult) -> bool| report.cases.iter().filter(|it| awaits(it)).count();
    let pending =
        match (pending(CaseResult::has_new_snapshot), pending(CaseResult::has_new_answers)) {
            (0, 0) => None,
            (snapshots, 0) => Some(count(snapshots, "snapshot")),
            (0, answers) => Some(format!("the answers of {}", count(answers, "case"))),
            (snapshots, answers) => Some(format!(
                "{} and the answers of {}",
                count(snapshots, "snapshot"),
                count(answers, "case")
            )),
        };
    overview.next_step = pending
        .map(|what| format!("{what} to review, then: {}", wording::accept_command(run_folder)));
    overview
}

pub fn of_merged(merged: &Merged, folder: &Path) -> Overview {
    let mut rows = rows(&merged.latest, folder);
    for (row, history) in rows.iter_mut().zip(&merged.history) {
        if history.stale && row.attention != Attention::Skipped {
            row.not_checked.push(Claim::left_out(
                Subject::Setup,
                "the last night's build",
                "the result is from an earlier night",
            ));
            if row.attention > Attention::Notice {
                row.reason = format!("from an earlier night: {}", row.reason);
            }
        }
        if let Some(remark) = history_remark(history) {
            row.text = format!("{}\n    {remark}\n", row.text.trim_end());
            row.remarks.push(remark);
        }
    }
    let unmet = merged
        .unmet
        .iter()
        .map(|what| ProblemGroup::without_cases("required", Attention::Red, what));
    let mut overview = summarise(&merged.latest, merged.exit(), rows, unmet.collect());
    if merged.nights > 1 {
        overview.context.push(count(merged.nights, "night"));
    }
    let stale = merged.history.iter().filter(|history| history.stale).count();
    if stale > 0 {
        overview.headline += &format!(" ({stale} from an earlier night)");
    }
    overview.context.extend(merged.runners.iter().map(wording::runner));
    overview
}

fn summarise(
    report: &RunReport,
    exit: Exit,
    rows: Vec<CaseRow>,
    mut problems: Vec<ProblemGroup>,
) -> Overview {
    problems.extend(ProblemGroup::errors(&report.problems));
    let mut overview = Overview::new(exit, rows, problems);
    let failed = report.cases.iter().any(|case| case.status == Status::Failed);
    let unmet = overview
        .problems
        .iter()
        .any(|problem| problem.attention == Attention::Red && problem.rows.is_empty());
    overview.verdict = match exit {
        Exit::Green => "PASSED",
        Exit::Red if failed || unmet => "FAILED",
        Exit::Red => "CHANGED",
        Exit::NothingRan => "NOTHING RAN",
        Exit::Interrupted => "INTERRUPTED",
        Exit::MachineFault | Exit::Usage => "ERROR",
    };
    if exit == Exit::NothingRan {
        overview.cause = report.cases.first().map(|case| case.reason.clone());
    }
    overview.headline = overview.tally_text();
    overview.seconds = Some(report.seconds);
    let ran = report.cases.iter().filter(|case| case.status.is_judged());
    let builds: BTreeSet<String> =
        ran.filter_map(|case| case.engine.as_ref()).map(wording::build).collect();
    if !builds.is_empty() {
        overview.context.push(listed(builds, 3));
    }
    if report.started != jiff::Timestamp::default() {
        overview.context.push(wording::moment(report.started));
    }
    overview
}

fn rows(report: &RunReport, run_folder: &Path) -> Vec<CaseRow> {
    let row = |case: &CaseResult| CaseRow {
        name: case.name.clone(),
        gpu: case.gpu.clone(),
        label: label(case),
        attention: attention(case, report.fail_on),
        reason: match case.earlier_attempts.last() {
            Some(failure) if label(case) == "flaky" => {
                format!("passed only on a retry, after: {failure}")
            }
            _ => case.reason.clone(),
        },
        seconds: case.seconds,
        fault: wording::cause(case).filter(|_| case.status == Status::Failed).cloned(),
        hint: case.hint.clone(),
        tested: Tested::of(&case.claims, Some(case)),
        numbers: side_by_side::speed_probe_numbers(&case.claims, case),
        speed: load_text::of_result(case),
        text: case_text(case, run_folder),
        location: wording::location(case, wording::cause(case)),
        earlier_attempts: case.earlier_attempts.clone(),
        not_checked: not_checked(&case.claims).cloned().collect(),
        ..CaseRow::default()
    };
    report.cases.iter().map(row).collect()
}

fn history_remark(history: &CaseHistory) -> Option<String> {
    let when = |result: &PastResult| match &result.build {
        Some(build) => format!("{} with {build}", wording::moment(result.started)),
        None => wording::moment(result.started),
    };
    let hardware = history.gpu.as_ref().map(|gpu| format!("on {gpu}, ")).unwrap_or_default();
    let red = history.red_since.as_ref().map(|since| match &since.last_green {
        Some(green) => format!("red since {}; last green {}", when(&since.first_red), when(green)),
        None => format!("red in every run since {}", when(&since.first_red)),
    });
    let stale = history
        .results
        .last()
        .filter(|_| history.stale)
        .map(|last| format!("not run since {}", when(last)));
    let parts: Vec<String> = red.into_iter().chain(stale).collect();
    (!parts.is_empty()).then(|| format!("{hardware}{}", parts.join("; ")))
}

//! `junit.xml`: one suite for each kind of hardware, red exactly where the exit code is.

use std::collections::BTreeMap;
use std::time::Duration;

use model::support::text::sanitize;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestRerun, TestSuite};

use super::overview::{Attention, CaseRow, Overview};

const WHOLE_RUN: &str = "warmcheck";

pub fn render(overview: &Overview) -> anyhow::Result<String> {
    let mut suites: BTreeMap<&str, Vec<TestCase>> = BTreeMap::new();
    for row in &overview.rows {
        suites.entry(row.gpu.as_deref().unwrap_or("cpu")).or_default().push(test_case(row));
    }
    for row in run_level_problems(overview) {
        suites.entry(WHOLE_RUN).or_default().push(test_case(&row));
    }
    let mut report = Report::new(WHOLE_RUN);
    report.time = overview.seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    for (hardware, mut cases) in suites {
        let mut suite = TestSuite::new(sanitize(hardware));
        for case in &mut cases {
            case.set_classname(sanitize(hardware));
        }
        suite.add_test_cases(cases);
        // JUnit has no place for text about a whole run, so the first suite carries it.
        if report.test_suites.is_empty() && !overview.not_checked.is_empty() {
            let lines = overview.not_checked.iter().map(|line| format!("not checked: {line}\n"));
            suite.set_system_out(sanitize(&lines.collect::<String>()));
        }
        report.add_test_suite(suite);
    }
    Ok(report.to_string()?)
}

/// A reader of JUnit sees only tests, so an absent runner or an interrupt has to be one.
fn run_level_problems(overview: &Overview) -> Vec<CaseRow> {
    let row = |label, attention, reason: &str| CaseRow {
        name: reason.to_owned(),
        label,
        attention,
        reason: reason.to_owned(),
        ..Default::default()
    };
    let problems = overview.problems.iter().filter(|problem| problem.rows.is_empty());
    let mut rows: Vec<CaseRow> =
        problems.map(|problem| row(problem.label, problem.attention, &problem.cause)).collect();
    if overview.attention <= Attention::Fault
        && overview.problems.iter().all(|problem| problem.attention > Attention::Fault)
    {
        rows.push(row(
            "error",
            Attention::Fault,
            &format!("{}: {}", overview.verdict, overview.headline),
        ));
    }
    rows
}

fn test_case(row: &CaseRow) -> TestCase {
    let mut status = match row.attention {
        Attention::Red => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Attention::Fault => TestCaseStatus::non_success(NonSuccessKind::Error),
        Attention::Skipped => TestCaseStatus::skipped(),
        Attention::Notice | Attention::Expected | Attention::Green => TestCaseStatus::success(),
    };
    status
        .set_message(sanitize(&row.reason))
        .set_type(row.label)
        .set_description(sanitize(&row.text));
    status.add_reruns(row.earlier_attempts.iter().map(|reason| {
        let mut attempt = TestRerun::new(NonSuccessKind::Failure);
        attempt.set_message(sanitize(reason));
        attempt
    }));
    let mut case = TestCase::new(sanitize(&row.name), status);
    case.time = Duration::try_from_secs_f64(row.seconds).ok();
    case.add_property(("status", row.label));
    if matches!(row.attention, Attention::Notice | Attention::Expected | Attention::Green) {
        case.set_system_out(sanitize(&row.text));
    }
    case
}

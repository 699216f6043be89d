use jiff::{SignedDuration, Timestamp};
use judge::fleet::{Fleet, FleetRun, FleetVerdict};

use super::*;
use crate::report::{describe_build, run_overview};

pub fn merged(reports: &[&RunReport]) -> Merged {
    let fleet = Fleet {
        runs: reports.iter().map(|report| FleetRun { folder: "run".as_ref(), report }).collect(),
        comparisons: Vec::new(),
        damaged: Vec::new(),
        empty: Vec::new(),
        required: &[],
        now: Timestamp::now(),
        describe_build,
    };
    let FleetVerdict::Nightly(merged, _) = fleet.judge() else { panic!("it is a sign-off") };
    merged
}

#[test]
fn a_merged_report_says_since_when_a_case_is_red_and_which_result_is_earlier() {
    let night = |day: i64, build: &str, mut cases: Vec<CaseResult>| {
        cases[0].engine = Some(Build { requested: build.to_owned(), ..Default::default() });
        let first: Timestamp = "2026-03-02T23:00:00Z".parse().unwrap();
        RunReport { started: first + SignedDuration::from_hours(24 * day), ..run(cases) }
    };
    let green = night(0, "v1", vec![case("a", Status::Passed), case("b", Status::Passed)]);
    let red = night(1, "v2", vec![case("a", Status::Failed)]);
    let overview = run_overview::of_merged(&merged(&[&green, &red]), "out".as_ref());
    assert_eq!(
        overview.problems[0].remarks,
        ["red since 2026-03-03 23:00 UTC with v2; last green 2026-03-02 23:00 UTC with v1"]
    );
    assert!(overview.rows[1].reason.starts_with("from an earlier night"));
    assert!(overview.not_checked[0].contains("the result is from an earlier night"));
}

use jiff::{SignedDuration, Timestamp};
use model::Status::*;

use super::*;
use crate::report::{merge, run_overview};
use crate::store::StoredRun;

const L40S: &str = "NVIDIA L40S";
const H200: &str = "NVIDIA H200";

/// A run on `gpu`, `hour` hours after the first night began. Cases named `cpu` use no GPU, and
/// neither do those that never ran.
fn ran(hour: i64, gpu: &str, build: &str, cases: &[(&str, Status)]) -> StoredRun {
    let result = |&(name, status): &(&str, Status)| CaseResult {
        gpu: (status.is_judged() && name != "cpu").then(|| gpu.to_owned()),
        engine: Some(Build {
            requested: build.to_owned(),
            resolved: Some(build.to_owned()),
            ..Default::default()
        }),
        ..case(name, status)
    };
    let first_night: Timestamp = "2026-03-02T23:00:00Z".parse().unwrap();
    let report = RunReport {
        started: first_night + SignedDuration::from_hours(hour),
        runner: Runner { host: gpu.to_owned(), gpus: vec![gpu.to_owned()], driver: None },
        ..run(cases.iter().map(result).collect())
    };
    StoredRun { folder: "run".into(), report }
}

fn merged(runs: &[StoredRun], required: &[&str]) -> Merged {
    merge(runs, &required.iter().map(|&name| name.to_owned()).collect::<Vec<_>>()).0
}

fn statuses(merged: &Merged) -> Vec<(&str, Option<&str>, Status)> {
    merged
        .latest
        .cases
        .iter()
        .map(|case| (case.name.as_str(), case.gpu.as_deref(), case.status))
        .collect()
}

#[test]
fn shards_and_late_runners_make_one_night() {
    let runs = [
        ran(7, H200, "v1", &[("a", Passed), ("big", Passed)]),
        ran(0, L40S, "v1", &[("a", Passed)]),
        ran(2, L40S, "v1", &[("big", Skipped), ("huge", Skipped)]),
    ];
    let merged = merged(&runs, &["L40S", "h200"]);
    let expected = [
        ("a", Some(H200), Passed),
        ("a", Some(L40S), Passed),
        ("big", Some(H200), Passed),
        ("huge", None, Skipped),
    ];
    assert_eq!(
        (statuses(&merged), merged.nights, merged.exit()),
        (expected.into(), 1, Exit::Green)
    );
}

#[test]
fn a_required_runner_must_have_used_its_gpu_on_the_last_night() {
    let l40s = || ran(24, L40S, "v1", &[("a", Passed)]);
    let table = [
        (vec![], "the H200 runner is absent"),
        (vec![l40s()], "the H200 runner is absent"),
        (
            vec![
                ran(9, H200, "v1", &[("a", Passed)]),
                ran(0, L40S, "v1", &[("a", Passed)]),
                l40s(),
            ],
            "of 2026-03-03 08:00",
        ),
        (
            vec![l40s(), ran(24, H200, "v1", &[("a", Skipped), ("cpu", Passed)])],
            "ran no case on its GPU",
        ),
        (vec![l40s(), ran(24, H200, "v1", &[("a", Error)])], "ran no case on its GPU"),
        (
            vec![l40s(), ran(24, H200, "v2", &[("a", Passed)])],
            "different builds in a: v2 on NVIDIA H200, v1 on",
        ),
    ];
    for (runs, expected) in table {
        let merged = merged(&runs, &["H200"]);
        assert!(
            merged.exit() == Exit::Red && merged.unmet[0].contains(expected),
            "{:?}",
            merged.unmet
        );
    }
}

#[test]
fn a_rerun_supersedes_only_its_own_cases_however_late() {
    for hour in [1, 60] {
        let runs = [
            ran(0, H200, "v1", &[("a", Passed)]),
            ran(0, L40S, "v1", &[("a", Failed), ("b", Error), ("c", Passed)]),
            ran(hour, L40S, "v1", &[("a", Passed), ("b", Passed)]),
        ];
        let merged = merged(&runs, &["L40S", "H200"]);
        assert_eq!((merged.latest.cases.len(), merged.exit()), (4, Exit::Green), "{hour}");
    }
}

#[test]
fn an_error_tonight_replaces_last_nights_pass() {
    let runs = [ran(0, H200, "v1", &[("a", Passed)]), ran(24, H200, "v1", &[("a", Error)])];
    assert_eq!(statuses(&merged(&runs, &[])), [("a", Some(H200), Error)]);
}

#[test]
fn one_runners_pass_does_not_hide_anothers_failure() {
    let runs = [ran(0, H200, "v1", &[("cpu", Failed)]), ran(1, L40S, "v1", &[("cpu", Passed)])];
    assert_eq!(statuses(&merged(&runs, &[])), [("cpu", None, Failed)]);
}

#[test]
fn an_interrupted_runner_is_a_fault_until_it_is_run_again() {
    let night = |hour, interrupted| {
        let mut run = ran(hour, H200, "v1", &[("a", Passed)]);
        run.report.interrupted = interrupted;
        run
    };
    assert_eq!(merged(&[night(0, true)], &[]).exit(), Exit::MachineFault);
    assert_eq!(merged(&[night(0, true), night(1, false)], &[]).exit(), Exit::Green);
}

#[test]
fn a_rerun_of_what_an_interrupt_cut_short_completes_the_night() {
    let mut cut = ran(0, H200, "v1", &[("a", Passed), ("b", Error)]);
    cut.report.interrupted = true;
    let runs = [cut, ran(1, H200, "v1", &[("b", Passed)])];
    assert_eq!(merged(&runs[..1], &[]).exit(), Exit::MachineFault);
    assert_eq!(merged(&runs, &[]).exit(), Exit::Green);
}

#[test]
fn runners_may_disagree_on_the_build_of_a_case_that_uses_no_gpu() {
    let runs = [
        ran(0, H200, "v1", &[("a", Passed), ("cpu", Passed)]),
        ran(0, L40S, "v2", &[("cpu", Passed)]),
    ];
    assert!(merged(&runs, &["H200"]).unmet[0].contains("different builds in cpu"));
    assert_eq!(merged(&runs, &[]).exit(), Exit::Green);
}

#[test]
fn history_says_since_when_and_since_which_build() {
    let week = [("v1", Failed), ("v1", Passed), ("v2", Failed), ("v2", Error), ("v3", Failed)];
    let runs: Vec<StoredRun> = (0..)
        .zip(week)
        .map(|(night, (build, status))| ran(24 * night, H200, build, &[("a", status)]))
        .collect();
    let merged = merged(&runs, &[]);
    assert_eq!((merged.nights, merged.history[0].results.len()), (5, 5));
    assert_eq!(
        run_overview::of_merged(&merged, "out".as_ref()).problems[0].remarks,
        [
            "on NVIDIA H200, red since 2026-03-04 23:00 UTC with v2; last green 2026-03-03 23:00 UTC with v1"
        ]
    );
}

fn with_id(id: &str, rerun_of: &[&str], mut run: StoredRun) -> StoredRun {
    run.report.id = Some(id.to_owned());
    run.report.rerun_of = rerun_of.iter().map(|&id| id.to_owned()).collect();
    run
}

fn killed(mut run: StoredRun) -> StoredRun {
    run.report.interrupted = true;
    run.report.problems.push("the run was killed".to_owned());
    run
}

#[test]
fn a_rerun_belongs_to_the_night_that_it_repeats_whatever_its_clock_says() {
    for hour in [-30, 1, 200] {
        let runs = [
            with_id("h", &[], ran(0, H200, "v1", &[("a", Passed)])),
            with_id("l", &[], ran(0, L40S, "v1", &[("a", Failed)])),
            with_id("again", &["l"], ran(hour, L40S, "v1", &[("a", Failed)])),
            with_id("last", &["again"], ran(hour - 1, L40S, "v1", &[("a", Passed)])),
        ];
        let merged = merged(&runs, &["L40S", "H200"]);
        assert_eq!((merged.nights, merged.exit()), (1, Exit::Green), "{hour}");
    }
}

#[test]
fn a_rerun_of_an_older_night_does_not_replace_the_last_one() {
    let runs = [
        with_id("monday", &[], ran(0, H200, "v1", &[("a", Failed)])),
        with_id("tuesday", &[], ran(24, H200, "v2", &[("a", Failed)])),
        with_id("again", &["monday"], ran(30, H200, "v1", &[("a", Passed)])),
    ];
    assert_eq!(statuses(&merged(&runs, &[])), [("a", Some(H200), Failed)]);
}

#[test]
fn a_night_with_an_id_is_never_taken_for_a_rerun_and_its_folders_are_one_run() {
    let monday = || with_id("monday", &[], ran(0, H200, "v1", &[("a", Failed), ("b", Passed)]));
    for (id, nights) in [("tuesday", 2), ("monday", 1)] {
        let later = with_id(id, &[], ran(24, H200, "v1", &[("a", Passed)]));
        assert_eq!(merged(&[monday(), later], &[]).nights, nights);
    }
}

#[test]
fn a_killed_night_is_unmet_until_what_it_left_is_judged() {
    let night = |rerun: &[(&str, Status)]| {
        let cases = [("a", Passed), ("b", Error), ("c", Error)];
        let runs = [
            with_id(
                "monday",
                &[],
                ran(0, H200, "v1", &[("a", Passed), ("b", Passed), ("c", Passed)]),
            ),
            killed(with_id("tuesday", &[], ran(24, H200, "v1", &cases))),
            with_id("again", &["tuesday"], ran(60, H200, "v1", rerun)),
        ];
        merged(&runs, &["H200"])
    };
    for rerun in [&[][..], &[("b", Passed)], &[("b", Passed), ("c", Skipped)]] {
        let merged = night(rerun);
        assert!(merged.exit() == Exit::Red && merged.unmet[0].contains("killed"), "{rerun:?}");
    }
    assert_eq!(night(&[("b", Passed), ("c", Passed)]).exit(), Exit::Green);
}

#[test]
fn a_case_that_names_a_required_gpu_needs_a_result_there_last_night() {
    let night = |tonight: &[(&str, Status)], required| {
        let mut last = ran(24, H200, "v1", tonight);
        last.report.named_gpus = [("b".into(), vec!["L40S".into(), "H200".into()])].into();
        merged(&[ran(0, H200, "v1", &[("a", Passed), ("b", Passed)]), last], required)
    };
    for tonight in
        [&[("a", Passed)][..], &[("a", Passed), ("b", Skipped)], &[("a", Passed), ("b", Error)]]
    {
        assert_eq!(night(tonight, &["h200"]).unmet, ["the last night has no result on h200 for b"]);
    }
    assert_eq!(night(&[("a", Passed), ("b", Passed)], &["h200"]).exit(), Exit::Green);

    let stale = run_overview::of_merged(&night(&[("a", Passed)], &[]), "out".as_ref());
    assert!(stale.rows[1].reason.starts_with("from an earlier night"));
    assert!(stale.not_checked[0].contains("b on NVIDIA H200"));
}

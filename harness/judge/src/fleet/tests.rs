use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use model::Status::*;
use model::*;

use super::{Fleet, FleetRun, FleetVerdict};
use crate::compare::compare_runs;

const L40S: &str = "NVIDIA L40S";
const H200: &str = "NVIDIA H200";

/// A run on `gpu`, `hour` hours after the first night began. Cases named `cpu` use no GPU, and
/// neither do those that never ran.
fn ran(hour: i64, gpu: &str, build: &str, cases: &[(&str, Status)]) -> RunReport {
    let result = |&(name, status): &(&str, Status)| CaseResult {
        name: name.to_owned(),
        status,
        gpu: (status.is_judged() && name != "cpu").then(|| gpu.to_owned()),
        engine: Some(Build {
            requested: build.to_owned(),
            resolved: Some(build.to_owned()),
            ..Default::default()
        }),
        seconds: 1000.0 + hour as f64,
        ..Default::default()
    };
    RunReport {
        started: at(hour),
        runner: Runner { host: gpu.to_owned(), gpus: vec![gpu.to_owned()], driver: None },
        cases: cases.iter().map(result).collect(),
        ..Default::default()
    }
}

fn at(hour: i64) -> Timestamp {
    "2026-03-02T23:00:00Z".parse::<Timestamp>().unwrap() + SignedDuration::from_hours(hour)
}

fn judged(hour: i64, runs: &[RunReport], parts: &[Comparison], required: &[&str]) -> FleetVerdict {
    let required: Vec<String> = required.iter().map(|&name| name.to_owned()).collect();
    let fleet = Fleet {
        runs: runs.iter().map(|report| FleetRun { folder: Path::new("run"), report }).collect(),
        comparisons: parts.iter().collect(),
        damaged: Vec::new(),
        empty: Vec::new(),
        required: &required,
        now: at(hour),
        describe_build: |build| build.requested.clone(),
    };
    fleet.judge()
}

fn merged_at(hour: i64, runs: &[RunReport], required: &[&str]) -> Merged {
    let FleetVerdict::Nightly(merged, _) = judged(hour, runs, &[], required) else { panic!() };
    merged
}

/// Merges the runs on the morning after the second night.
fn merged(runs: &[RunReport], required: &[&str]) -> Merged {
    merged_at(33, runs, required)
}

fn signed_off(parts: &[Comparison], required: &[&str]) -> Comparison {
    let FleetVerdict::SignOff(merged, _) = judged(1, &[], parts, required) else { panic!() };
    merged
}

fn compared(old: &RunReport, new: &RunReport) -> Comparison {
    compare_runs(old, new, &Tolerances::default(), FailOn::Failed)
}

/// Makes the comparison of a runner in which each case has the conclusion given. Unlike
/// [`compared`], it does not depend on what a case must show to be SAFE.
fn concluded(run: &RunReport, conclusion: Conclusion) -> Comparison {
    let case = |result: &CaseResult| CaseComparison {
        name: result.name.clone(),
        gpu: result.gpu.clone(),
        verdict: if result.status.is_judged() { Verdict::Unchanged } else { Verdict::NotJudged },
        conclusion: if result.status.is_judged() { conclusion } else { Conclusion::NotProven },
        old: Some(result.clone()),
        new: Some(result.clone()),
        ..Default::default()
    };
    Comparison {
        engines: [None, run.engine.clone()],
        runners: vec![run.runner.clone()],
        shard: run.shard,
        named_gpus: run.named_gpus.clone(),
        cases: run.cases.iter().map(case).collect(),
        ..Default::default()
    }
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
            "its last results are 24 hours old",
        ),
        (
            vec![l40s(), ran(24, H200, "v1", &[("a", Skipped), ("cpu", Passed)])],
            "ran no case on its GPU",
        ),
        (vec![l40s(), ran(24, H200, "v1", &[("a", Error)])], "ran no case on its GPU"),
        (
            vec![l40s(), ran(24, H200, "v2", &[("a", Passed)])],
            "build for a is v1 on NVIDIA L40S, and v2 on NVIDIA H200",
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
            ran(0, H200, "v1", &[("a", Passed), ("b", Skipped), ("c", Skipped)]),
            with_id("l", &[], ran(0, L40S, "v1", &[("a", Failed), ("b", Error), ("c", Passed)])),
            with_id("again", &["l"], ran(hour, L40S, "v1", &[("a", Passed), ("b", Passed)])),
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
        run.interrupted = interrupted;
        run
    };
    assert_eq!(merged(&[night(0, true)], &[]).exit(), Exit::MachineFault);
    assert_eq!(merged(&[night(0, true), night(1, false)], &[]).exit(), Exit::Green);
}

#[test]
fn a_rerun_of_what_an_interrupt_cut_short_completes_the_night() {
    let mut cut = ran(0, H200, "v1", &[("a", Passed), ("b", Error)]);
    cut.interrupted = true;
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
    assert!(merged(&runs, &["H200"]).unmet[0].contains("build for cpu"));
    assert_eq!(merged(&runs, &[]).exit(), Exit::Green);
}

#[test]
fn history_says_since_when_and_since_which_build() {
    let week = [("v1", Failed), ("v1", Passed), ("v2", Failed), ("v2", Error), ("v3", Failed)];
    let runs: Vec<RunReport> = (0..)
        .zip(week)
        .map(|(night, (build, status))| ran(24 * night, H200, build, &[("a", status)]))
        .collect();
    let merged = merged(&runs, &[]);
    assert_eq!((merged.nights, merged.history[0].results.len()), (5, 5));
    let since = merged.history[0].red_since.as_ref().unwrap();
    let (red, green) = (&since.first_red, since.last_green.as_ref().unwrap());
    assert_eq!((red.started, red.build.as_deref()), (at(48), Some("v2")));
    assert_eq!((green.started, green.build.as_deref()), (at(24), Some("v1")));
}

fn with_id(id: &str, rerun_of: &[&str], mut run: RunReport) -> RunReport {
    run.id = Some(id.to_owned());
    run.rerun_of = rerun_of.iter().map(|&id| id.to_owned()).collect();
    run
}

fn killed(mut run: RunReport) -> RunReport {
    run.interrupted = true;
    run.problems.push("the run was killed".to_owned());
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
fn a_night_is_never_guessed_to_be_a_rerun_and_the_folders_of_an_id_are_one_run() {
    let monday = || with_id("monday", &[], ran(0, H200, "v1", &[("a", Failed), ("b", Passed)]));
    for (id, nights) in [("tuesday", 2), ("monday", 1)] {
        let later = with_id(id, &[], ran(24, H200, "v1", &[("a", Passed)]));
        assert_eq!(merged(&[monday(), later], &[]).nights, nights);
    }
    let without_ids = [
        ran(0, H200, "v1", &[("a", Failed), ("b", Passed)]),
        ran(24, H200, "v1", &[("a", Passed)]),
    ];
    assert_eq!(merged(&without_ids, &[]).nights, 2);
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
        last.named_gpus = [("b".into(), vec!["L40S".into(), "H200".into()])].into();
        merged(&[ran(0, H200, "v1", &[("a", Passed), ("b", Passed)]), last], required)
    };
    for tonight in
        [&[("a", Passed)][..], &[("a", Passed), ("b", Skipped)], &[("a", Passed), ("b", Error)]]
    {
        assert_eq!(night(tonight, &["h200"]).unmet, ["there is no result on h200 for b"]);
    }
    assert_eq!(night(&[("a", Passed), ("b", Passed)], &["h200"]).exit(), Exit::Green);

    assert!(night(&[("a", Passed)], &[]).history[1].stale);
}

#[test]
fn a_green_change_does_not_hide_another_runners_error() {
    let lenient = |gpu, status| RunReport {
        fail_on: FailOn::Failed,
        ..ran(0, gpu, "v1", &[("cpu", status)])
    };
    assert_eq!(
        merged(&[lenient(H200, Error), lenient(L40S, Changed)], &[]).exit(),
        Exit::MachineFault
    );
}

#[test]
fn a_required_night_must_be_recent_and_says_its_age() {
    let night = with_id("night", &[], ran(0, H200, "v1", &[("a", Failed)]));
    let rerun = |hour| with_id("again", &["night"], ran(hour, H200, "v1", &[("a", Passed)]));
    let table = [
        ("the same morning", 8, 1, None),
        ("at the limit", 48, 1, None),
        ("past the limit", 49, 1, Some("stale: it began 2 days ago")),
        ("a fresh rerun of an old night", 40 * 24, 40 * 24, Some("it began 40 days ago")),
        ("a clock that is a little fast", -2, 1, None),
        ("a clock that is days ahead", -72, 1, Some("3 days from now")),
    ];
    for (row, now, rerun_hour, expected) in table {
        let runs = [night.clone(), rerun(rerun_hour)];
        let merged = merged_at(now, &runs, &["H200"]);
        assert_eq!(merged.exit() == Exit::Green, expected.is_none(), "{row}");
        assert!(expected.is_none_or(|text| merged.unmet[0].contains(text)), "{row}");
        assert_eq!(merged_at(now, &runs, &[]).exit(), Exit::Green, "{row}");
    }
}

/// A passing run of one case, whose engine `requested` stood for `resolved`.
fn resolving(gpu: &str, case: &str, requested: &str, resolved: &str) -> RunReport {
    let mut run = ran(0, gpu, requested, &[(case, Passed)]);
    run.cases[0].engine.as_mut().unwrap().resolved = Some(resolved.to_owned());
    run
}

#[test]
fn a_night_and_a_sign_off_agree_on_whether_the_fleet_is_complete() {
    let passing = |gpu, cases: &[&str]| {
        ran(0, gpu, "v1", &cases.iter().map(|&case| (case, Passed)).collect::<Vec<_>>())
    };
    let shard = |k, run| RunReport { shard: Some((k, 2)), ..run };
    let on_engine = |engine: &str, run| RunReport { engine: Some(engine.to_owned()), ..run };
    let naming = |model: &str, run| RunReport {
        named_gpus: [("b".into(), vec![model.into()])].into(),
        ..run
    };
    let skipping_b = || ran(0, H200, "v1", &[("a", Passed), ("b", Skipped)]);
    let h200_shards = |[a, b]: [(&str, &str); 2]| {
        vec![shard(1, resolving(H200, "a", a.0, a.1)), shard(2, resolving(H200, "b", b.0, b.1))]
    };
    let table = [
        ("all there", true, vec![passing(H200, &["a"]), passing(L40S, &["a"])]),
        ("the runner is absent", false, vec![passing(L40S, &["cpu"])]),
        ("the runner used no GPU", false, vec![passing(H200, &["cpu"])]),
        (
            "a case for any GPU is left out",
            false,
            vec![passing(H200, &["a"]), passing(L40S, &["b"])],
        ),
        ("a case for any GPU is skipped", true, vec![skipping_b(), passing(L40S, &["b"])]),
        ("a case that names the GPU is skipped", false, vec![naming("H200", skipping_b())]),
        (
            "a case names another GPU",
            true,
            vec![passing(H200, &["a"]), naming("L40S", passing(L40S, &["b"]))],
        ),
        ("a shard is absent", false, vec![shard(1, passing(H200, &["a"]))]),
        ("one build in both shards", true, h200_shards([("nightly", "1"), ("nightly", "1")])),
        ("a tag moved between shards", false, h200_shards([("nightly", "1"), ("nightly", "2")])),
        ("two engines on purpose", true, h200_shards([("nightly", "1"), ("stable", "2")])),
        (
            "one digest under two names",
            true,
            h200_shards([("nightly", "a/b@sha256:1"), ("nightly", "docker.io/a/b@sha256:1")]),
        ),
        (
            "the shards were given different engines",
            false,
            vec![
                shard(1, on_engine("next", resolving(H200, "a", "nightly", "1"))),
                shard(2, resolving(H200, "b", "stable", "2")),
            ],
        ),
        (
            "one case on two builds",
            false,
            vec![resolving(H200, "a", "nightly", "1"), resolving(L40S, "a", "stable", "2")],
        ),
    ];
    for (row, is_complete, runs) in table {
        let night = merged(&runs, &["H200"]);
        assert_eq!(night.exit(), if is_complete { Exit::Green } else { Exit::Red }, "{row}");
        let parts: Vec<_> = runs.iter().map(|run| concluded(run, Conclusion::Safe)).collect();
        let expected = if is_complete { Conclusion::Safe } else { Conclusion::NotProven };
        assert_eq!(signed_off(&parts, &["H200"]).conclusion, expected, "{row}");
    }
}

#[test]
fn a_case_that_was_skipped_on_the_gpu_that_it_names_is_missing_from_a_sign_off() {
    let mut run = ran(0, H200, "v1", &[("a", Passed), ("b", Skipped)]);
    run.cases[1].gpu = Some(H200.to_owned());
    run.named_gpus = [("b".into(), vec!["H200".into()])].into();
    let merged = signed_off(&[concluded(&run, Conclusion::Safe)], &["H200"]);
    assert_eq!((merged.conclusion, merged.cases.len()), (Conclusion::NotProven, 2));
}

#[test]
fn one_engine_is_one_build_unless_a_later_run_replaced_the_other() {
    let later = |run| RunReport { started: at(1), ..run };
    let first = resolving(H200, "a", "nightly", "1");
    let mixed = merged(&[first.clone(), later(resolving(H200, "b", "nightly", "2"))], &[]);
    assert_eq!(mixed.exit(), Exit::MachineFault);
    assert!(mixed.latest.problems[0].contains("nightly is 1 in a on NVIDIA H200, and 2 in b"));
    let replaced = [first, later(resolving(H200, "a", "nightly", "2"))];
    assert_eq!(merged(&replaced, &["H200"]).exit(), Exit::Green);
}

#[test]
fn one_comparison_needs_one_build_of_each_engine_on_each_side() {
    let side = |requested, resolved| {
        let mut run = resolving(H200, "a", "nightly", "1");
        run.cases.extend(resolving(H200, "b", requested, resolved).cases);
        run
    };
    let (even, mixed) = (side("nightly", "1"), side("nightly", "2"));
    assert_eq!(compared(&even, &side("stable", "2")).problems, [""; 0]);
    for (name, comparison) in [("OLD", compared(&mixed, &even)), ("NEW", compared(&even, &mixed))] {
        assert_eq!(comparison.conclusion, Conclusion::NotProven);
        assert!(comparison.problems[0].starts_with(&format!("{name}: the cases ran on different")));
    }
}

#[test]
fn runs_and_comparisons_never_hide_each_other() {
    use Conclusion::*;
    let run = |hour, status| ran(hour, H200, "v1", &[("a", status)]);
    let (stored_old, now) = (run(0, Passed), 1000);
    // Each row gives the run beside the comparison, the comparison, and whether a sign-off results.
    let table = [
        ("an old stored side", stored_old.clone(), Safe, (Exit::Green, true)),
        ("a regression beside its stored side", stored_old.clone(), NotSafe, (Exit::Red, true)),
        ("a green night beside a regression", run(now, Passed), NotSafe, (Exit::Red, true)),
        ("a green night beside no proof", run(now, Passed), NotProven, (Exit::MachineFault, true)),
        ("both are green", run(now, Passed), Safe, (Exit::Green, false)),
        ("a red night", run(now, Failed), Safe, (Exit::Red, false)),
        ("a red night beside no proof", run(now, Failed), NotProven, (Exit::Red, false)),
        ("a stale night", run(5, Passed), Safe, (Exit::Red, false)),
    ];
    for (row, beside, conclusion, expected) in table {
        let verdict = judged(now, &[beside], &[concluded(&stored_old, conclusion)], &["H200"]);
        assert_eq!(
            (verdict.exit(), matches!(verdict, FleetVerdict::SignOff(..))),
            expected,
            "{row}"
        );
    }
    let night = [run(0, Passed), ran(0, L40S, "v1", &[("a", Passed)])];
    let lacking_l40s = judged(1, &night, &[concluded(&night[0], Safe)], &["H200", "L40S"]);
    assert_eq!(lacking_l40s.exit(), Exit::MachineFault);
}

use model::FaultStage::{Boot, Check, Serving, Warmup};
use model::Verdict::*;
use model::*;
use proptest::prelude::*;

use super::packages::package_diff;
use super::*;

/// A case with the checks `a` and `b` that suffered `faults`. A check's fault names its check.
fn case(faults: &[(FaultStage, &str)]) -> CaseResult {
    let booted = faults.iter().all(|(stage, _)| *stage != Boot);
    let check = |name: &str| CheckResult {
        name: name.to_owned(),
        passed: !faults.contains(&(Check, name)),
        model_answered: !faults.contains(&(Check, name)),
        actual: Some("Paris".to_owned()),
        ..Default::default()
    };
    let fault = |&(stage, text): &(FaultStage, &str)| Fault {
        stage,
        message: text.to_owned(),
        check: (stage == Check).then(|| text.to_owned()),
        ..Default::default()
    };
    CaseResult {
        name: "whisper".to_owned(),
        status: if faults.is_empty() { Status::Passed } else { Status::Failed },
        faults: faults.iter().map(fault).collect(),
        checks: if booted { vec![check("a"), check("b")] } else { Vec::new() },
        log: Some(LogReport::default()),
        ..Default::default()
    }
}

fn with(change: impl FnOnce(&mut CaseResult)) -> CaseResult {
    let mut case = case(&[]);
    change(&mut case);
    case
}

fn log(change: impl FnOnce(&mut LogReport)) -> CaseResult {
    with(|case| change(case.log.get_or_insert_default()))
}

fn pair(old: CaseResult, new: CaseResult) -> CaseComparison {
    compare_case(&[old], &[new], &Tolerances::default())
}

/// Returns the lines on what differs, the worst first.
fn differences(case: &CaseComparison) -> Vec<&str> {
    case.claims.iter().filter(|it| it.is_a_difference()).map(|it| it.why.as_str()).collect()
}

fn compare(old: Vec<CaseResult>, new: Vec<CaseResult>) -> Comparison {
    let report = |cases| RunReport { cases, ..Default::default() };
    compare_runs(&report(old), &report(new), &Tolerances::default(), FailOn::Failed)
}

#[test]
fn faults_decide_the_verdict_whatever_known_failure_says() {
    type Faults = &'static [(FaultStage, &'static str)];
    let table: [(Faults, Faults, Verdict); 17] = [
        (&[], &[], Unchanged),
        (&[], &[(Boot, "x")], Regressed),
        (&[], &[(Warmup, "x")], Regressed),
        (&[], &[(Check, "a")], Regressed),
        (&[(Boot, "x")], &[], Fixed),
        (&[(Boot, "no memory: 1.25 GiB")], &[(Boot, "no memory: 3.50 GiB")], StillFailing),
        (&[(Boot, "x")], &[(Boot, "y")], StillFailingDifferently),
        (&[(Boot, "x")], &[(Warmup, "y"), (Check, "a")], StillFailingDifferently),
        (&[(Warmup, "x")], &[(Boot, "x")], Regressed),
        (&[(Warmup, "x")], &[(Warmup, "y")], StillFailingDifferently),
        (&[(Warmup, "x")], &[(Warmup, "x"), (Warmup, "y")], Regressed),
        (&[(Warmup, "x")], &[(Warmup, "x"), (Check, "a")], Regressed),
        (&[(Warmup, "x")], &[(Serving, "y")], Regressed),
        (&[(Serving, "x")], &[(Warmup, "x")], Regressed),
        (&[(Check, "a")], &[(Check, "b")], Regressed),
        (&[(Check, "a")], &[(Check, "a"), (Serving, "x")], Regressed),
        (&[(Check, "a"), (Check, "b")], &[(Check, "b")], StillFailing),
    ];
    for (old, new, expected) in table {
        assert_eq!(pair(case(old), case(new)).verdict, expected, "{old:?} -> {new:?}");
        let excused = CaseResult { status: Status::KnownFailure, ..case(new) };
        assert!(new.is_empty() || pair(case(old), excused).verdict == expected);
    }
}

#[test]
fn an_old_that_does_not_boot_was_compared_with_nothing() {
    let judged = pair(case(&[(Boot, "x")]), case(&[]));
    assert_eq!(judged.conclusion, Conclusion::Review);
    assert_eq!(judged.reason, "OLD did not boot, so nothing was compared: x");
}

#[test]
fn the_reason_is_the_new_fault_and_not_the_one_both_share() {
    let judged = pair(case(&[(Warmup, "x")]), case(&[(Warmup, "x"), (Serving, "y")]));
    assert_eq!(judged.reason, "y");
}

#[test]
fn an_error_that_used_to_be_survived_and_now_kills_is_worse() {
    let mut dead = case(&[(Serving, "x")]);
    dead.log = Some(LogReport { outcome: LogOutcome::DiedServing, ..Default::default() });
    assert_eq!(pair(case(&[(Serving, "x")]), dead).verdict, Regressed);
}

#[test]
fn a_failure_counts_even_where_no_fault_is_listed() {
    assert_eq!(pair(case(&[]), with(|case| case.status = Status::Failed)).verdict, Regressed);
    assert_eq!(pair(case(&[]), with(|case| case.checks[1].passed = false)).verdict, Regressed);
    let failing =
        |reason: &str| with(|case| (case.status, case.reason) = (Status::Failed, reason.into()));
    assert_eq!(pair(failing("x"), failing("y")).verdict, StillFailingDifferently);
    let wrong = |problem: &str| {
        with(|it| (it.checks[1].passed, it.checks[1].problem) = (false, Some(problem.into())))
    };
    assert_eq!(pair(wrong("x"), wrong("y")).verdict, StillFailingDifferently);
}

#[test]
fn a_check_that_old_never_ran_proves_nothing() {
    assert_eq!(
        pair(with(|case| case.checks.truncate(1)), case(&[(Check, "b")])).verdict,
        NotJudged
    );
}

#[test]
fn a_crash_on_a_repeat_is_worse_and_still_counts_if_old_had_it_too() {
    let crashing = [case(&[]), case(&[(Boot, "x")])];
    assert_eq!(compare_case(&[case(&[])], &crashing, &Tolerances::default()).verdict, Regressed);
    let both = compare_case(&crashing, &crashing, &Tolerances::default());
    assert_eq!((both.verdict, both.conclusion), (StillFailing, Conclusion::Review));
    assert_eq!(both.reason, "x (on a repeated boot)");
}

#[test]
fn word_errors_are_held_to_their_tolerance() {
    let wer = |rate| with(|case| case.checks[0].wer = Some(rate));
    assert_eq!(pair(wer(0.15), wer(0.2)).verdict, Unchanged);
    assert_eq!(pair(wer(0.1), wer(0.16)).reason, "word errors in a: 10.0% -> 16.0%");
    assert_eq!(pair(wer(0.1), wer(0.16)).verdict, Regressed);
    assert_eq!(differences(&pair(wer(0.2), wer(0.15))), [""; 0]);
    assert!(pair(wer(0.16), wer(0.1)).claims.iter().any(|it| it.outcome == Outcome::Better));
}

#[test]
fn a_check_is_one_cause_however_it_is_answered_and_an_error_goes_by_its_words() {
    let fault = |stage, check: &str, message: &str| Fault {
        stage,
        check: (stage == Check).then(|| check.to_owned()),
        message: message.to_owned(),
        ..Default::default()
    };
    let crashed = Fault { exception: Some("TypeError".into()), ..fault(Check, "a", "x") };
    let table = [
        (fault(Check, "a", "x"), fault(Check, "a", "y"), true),
        (fault(Check, "a", "x"), fault(Check, "b", "x"), false),
        (fault(Check, "a", "x"), crashed, false),
        (fault(Boot, "", "x"), fault(Warmup, "", "x"), true),
        (fault(Boot, "", "x"), fault(Boot, "", "y"), false),
    ];
    for (a, b, is_same) in table {
        assert_eq!(same_cause(&a, &b), is_same, "{a:?} and {b:?}");
    }
}

#[test]
fn lost_capacity_and_lost_tasks_are_worse_and_other_facts_only_changed() {
    let kv = |tokens| log(|log| log.measurements.extend([(KV_CACHE_TOKENS.to_owned(), tokens)]));
    assert_eq!(pair(kv(1000.0), kv(950.0)).verdict, Unchanged);
    assert_eq!(pair(kv(1000.0), kv(800.0)).verdict, Regressed);

    let fact = |name: &str, values: &[&str]| {
        let values = values.iter().map(|&value| value.to_owned()).collect();
        log(|log| log.facts.extend([(name.to_owned(), values)]))
    };
    let lost = pair(fact(TASKS, &["generate", "transcription"]), fact(TASKS, &["generate"]));
    assert_eq!(
        (lost.verdict, lost.reason.as_str()),
        (Regressed, "lost the task transcription: tasks: generate, transcription -> generate")
    );
    assert_eq!(
        pair(fact(TASKS, &["generate"]), fact(TASKS, &["embed", "generate"])).verdict,
        Changed
    );
    assert_eq!(pair(fact(TASKS, &["encode"]), fact(TASKS, &["token_embed"])).verdict, Changed);
    let length = |tokens| fact(MAX_MODEL_LEN, &[tokens]);
    assert_eq!(
        pair(length("8192"), length("900")).reason,
        "a shorter context: max_model_len: 8192 -> 900"
    );
    assert_eq!(pair(length("900"), length("8192")).verdict, Changed);
    assert_eq!(pair(length("900"), length("900")).verdict, Unchanged);
    assert_eq!(pair(fact("dtype", &["float16"]), fact("dtype", &["bfloat16"])).verdict, Changed);
}

#[test]
fn a_timing_is_judged_only_on_repeated_measurements_that_stand_apart() {
    let timed = |seconds: &[f64]| -> Vec<CaseResult> {
        let attempt =
            |&seconds| with(|case| case.checks[0].latency.first_request_seconds = Some(seconds));
        seconds.iter().map(attempt).collect()
    };
    let table: [(&[f64], &[f64], Verdict); 6] = [
        (&[1.0], &[9.0], Changed),
        (&[1.0, 1.1], &[9.0, 9.1, 9.2], Changed),
        (&[1.0, 1.1, 1.2], &[9.0, 9.1, 9.2], Regressed),
        (&[1.0, 1.1, 9.5], &[9.0, 9.1, 9.2], Changed),
        (&[0.1, 0.1, 0.1], &[0.9, 0.9, 0.9], Unchanged),
        (&[5.0, 5.0, 5.0], &[9.0, 9.0, 9.0], Unchanged),
    ];
    for (old, new, expected) in table {
        assert_eq!(
            compare(timed(old), timed(new)).cases[0].verdict,
            expected,
            "{old:?} -> {new:?}"
        );
    }
    let again = |old, new| doubt(&timed(&[old]), &timed(&[new]), &Tolerances::default()).is_some();
    assert!(again(1.0, 9.0) && !again(0.1, 0.9) && !again(9.0, 1.0));
    assert!(!again(2.0, 4.0) && !again(0.5, 1.5), "exactly the tolerance is within it");
    let (quick, slow) = (timed(&[1.0; 3]), timed(&[9.0; 3]));
    assert!(doubt(&quick[..2], &slow[..2], &Tolerances::default()).is_some());
    assert!(doubt(&quick, &slow, &Tolerances::default()).is_none());
}

#[test]
fn steady_requests_are_judged_like_first_ones() {
    let steady =
        |seconds| vec![with(|case| case.checks[1].latency.steady_seconds = Some(seconds)); 3];
    let slower = compare(steady(0.02), steady(1.5)).cases.remove(0);
    assert_eq!((slower.verdict, &slower.reason[..14]), (Regressed, "requests of b:"));
    assert_eq!(compare(steady(1.5), steady(0.02)).cases[0].verdict, Unchanged);
    assert!(doubt(&steady(0.02)[..1], &steady(1.5)[..1], &Tolerances::default()).is_some());
}

#[test]
fn a_boot_is_slower_at_twice_the_time_and_20_seconds_more() {
    let boots = |seconds| vec![with(|case| case.timings.boot = Some(seconds)); 3];
    let verdict = |(old, new)| compare(boots(old), boots(new)).cases[0].verdict;
    assert_eq!(
        [(1.0, 25.0), (1.0, 21.0), (60.0, 120.0)].map(verdict),
        [Regressed, Unchanged, Unchanged]
    );
    assert_eq!(pair(boots(1.0).remove(0), boots(25.0).remove(0)).conclusion, Conclusion::Review);
}

#[test]
fn a_new_warning_while_serving_is_a_change_on_whichever_boot() {
    let warns = |phase| {
        let message = "falling back to the native sampler".to_owned();
        log(|log| {
            log.findings.push(Finding {
                severity: Severity::Warning,
                phase,
                message,
                ..Default::default()
            })
        })
    };
    let judged = pair(case(&[]), warns(Phase::Serving));
    assert_eq!(judged.conclusion, Conclusion::Review);
    assert_eq!(judged.reason, "new warning while serving: falling back to the native sampler");
    assert_eq!(
        compare(vec![case(&[]); 2], vec![case(&[]), warns(Phase::Serving)]).conclusion,
        Conclusion::Review
    );
    assert_eq!(pair(warns(Phase::Boot), warns(Phase::Serving)).conclusion, Conclusion::Safe);
    assert_eq!(pair(warns(Phase::Serving), case(&[])).conclusion, Conclusion::Safe);
}

#[test]
fn two_names_for_one_setup_prove_nothing() {
    type Edit = fn(&mut Build, &mut ServerSetup);
    let side = |edit: Edit| {
        let (mut build, mut server) = (Build::default(), ServerSetup::default());
        (build.requested, build.resolved) = ("vllm:a".to_owned(), Some("sha256:1".to_owned()));
        server.launcher = Some("1".to_owned());
        edit(&mut build, &mut server);
        vec![CaseResult { engine: Some(build), server: Some(server), ..case(&[]) }]
    };
    let table: [(&str, Edit, Conclusion); 5] = [
        ("nothing differs", |_, _| (), Conclusion::Review),
        ("another tag of one image", |build, _| build.requested += "b", Conclusion::Review),
        (
            "another image under one tag",
            |build, _| build.resolved = Some("sha256:2".into()),
            Conclusion::Safe,
        ),
        ("another flag", |_, server| server.flags.push("--seed 1".into()), Conclusion::Safe),
        ("another launcher", |_, server| server.launcher = Some("2".into()), Conclusion::Safe),
    ];
    for (name, edit, expected) in table {
        assert_eq!(
            doubt_one_setup(compare(side(|_, _| ()), side(edit))).conclusion,
            expected,
            "{name}"
        );
    }
}

#[test]
fn logged_memory_may_grow_by_a_tenth_or_by_a_quarter_of_a_gib() {
    let is_safe = |(name, before, after): (&str, f64, f64)| {
        let side = |amount| log(|log| log.measurements.extend([(name.to_owned(), amount)]));
        pair(side(before), side(after)).conclusion == Conclusion::Safe
    };
    let weights = [(10.0, 10.9), (10.0, 11.1), (1.0, 1.25), (1.0, 1.3)];
    assert_eq!(
        weights.map(|(old, new)| is_safe(("weights_gib", old, new))),
        [true, false, true, false]
    );
    assert!(is_safe(("kv_cache_gib", 1.0, 9.0)) && is_safe(("compile_seconds", 1.0, 9.0)));
}

#[test]
fn word_errors_that_rise_on_one_boot_need_a_review() {
    let boots =
        |rates: [f64; 2]| rates.map(|rate| with(|case| case.checks[0].wer = Some(rate))).to_vec();
    let conclusion = |new| compare(boots([0.1, 0.2]), boots(new)).conclusion;
    let found = [[0.25, 0.1], [0.26, 0.1], [0.26, 0.26]].map(conclusion);
    assert_eq!(found, [Conclusion::Safe, Conclusion::Review, Conclusion::NotSafe]);
}

#[test]
fn a_flag_that_new_no_longer_knows_needs_a_review() {
    let side = |unknown: &[&str]| {
        let unknown_options = unknown.iter().map(|flag| (*flag).to_owned()).collect();
        with(|case| case.engine = Some(Build { unknown_options, ..Build::default() }))
    };
    assert_eq!(pair(side(&["--a"]), side(&["--a", "--b"])).reason, "NEW no longer knows --b");
    assert_eq!(pair(side(&["--a"]), side(&[])).conclusion, Conclusion::Safe);
}

#[test]
fn one_version_is_one_setup_only_under_one_name_with_the_same_packages_and_hardware() {
    let side = |edit: fn(&mut CaseResult, &mut Build, &mut Runner)| {
        let (mut case, mut runner, version) =
            (case(&[]), Runner::default(), Some("1.0".to_owned()));
        let packages = [("torch".to_owned(), "2".to_owned())].into();
        let mut build = Build { resolved: version.clone(), version, packages, ..Build::default() };
        edit(&mut case, &mut build, &mut runner);
        RunReport {
            cases: vec![CaseResult { engine: Some(build), ..case }],
            runner,
            ..Default::default()
        }
    };
    let old = side(|_, _, _| ());
    for (name, new, expected) in [
        ("nothing differs", old.clone(), Conclusion::Review),
        ("another command", side(|_, build, _| build.requested += "b"), Conclusion::Safe),
        (
            "another package",
            side(|_, build, _| drop(build.packages.insert("torch".into(), "3".into()))),
            Conclusion::Safe,
        ),
        ("more GPUs", side(|case, _, _| case.gpu_uuids.push("GPU-1".into())), Conclusion::Safe),
        (
            "another driver",
            side(|_, _, runner| runner.driver = Some("580".into())),
            Conclusion::Safe,
        ),
    ] {
        let compared = compare_runs(&old, &new, &Tolerances::default(), FailOn::Changed);
        assert_eq!(doubt_one_setup(compared).conclusion, expected, "{name}");
    }
}

#[test]
fn a_comparison_keeps_all_that_a_sign_off_goes_by() {
    let side = |engine: &str, gpu: &str| RunReport {
        id: Some("one command".into()),
        started: "2026-03-01T02:00:00Z".parse().unwrap(),
        engine: Some(engine.to_owned()),
        shard: Some((1, 2)),
        named_gpus: [(engine.to_owned(), vec![gpu.to_owned()])].into(),
        cases: vec![with(|case| case.gpu = Some(gpu.to_owned()))],
        ..Default::default()
    };
    let (old, new) = (side("a", "H200"), side("b", "L40S"));
    let tolerances = Tolerances { wer: 0.5, ..Tolerances::default() };
    let found = compare_runs(&old, &new, &tolerances, FailOn::Failed);
    assert_eq!((found.schema, found.started, found.tolerances), (SCHEMA, new.started, tolerances));
    assert_eq!(
        (found.engines, found.shard, found.runners),
        ([old.engine, new.engine], new.shard, vec![new.runner])
    );
    assert_eq!((found.named_gpus.len(), found.fail_on), (2, FailOn::Failed));
    let [case] = &found.cases[..] else {
        panic!("the sides of one command are a pair, whatever their GPUs")
    };
    assert_eq!((case.name.as_str(), case.gpu.as_deref()), ("whisper", Some("L40S")));
}

#[test]
fn a_further_boot_sends_the_checks_if_a_time_is_in_doubt() {
    let timed = |seconds| [with(|case| case.checks[0].latency.steady_seconds = Some(seconds))];
    let found = doubt(&timed(1.0), &timed(9.0), &Tolerances::default()).unwrap();
    assert_eq!((found.checks, found.speed), (true, false));
}

#[test]
fn each_test_of_a_command_is_compared_by_itself() {
    let side = |tests: &[(&str, bool)]| {
        let mut case = case(&[]);
        for &(name, passes) in tests {
            let (name, check) = (name.to_owned(), Some("a".to_owned()));
            case.faults.extend((!passes).then(|| Fault {
                stage: Check,
                check,
                test: Some(name.clone()),
                ..Default::default()
            }));
            case.checks[0].passed &= passes;
            case.checks[0].tests.push(TestResult { name, failure: (!passes).then(String::new) });
        }
        case
    };
    let old = side(&[("x", false), ("y", true)]);
    assert_eq!(pair(old.clone(), old.clone()).verdict, StillFailing);
    assert_eq!(pair(old.clone(), side(&[("x", false), ("y", false)])).verdict, Regressed);
    assert_eq!(pair(old, side(&[("y", true), ("z", false)])).verdict, StillFailingDifferently);
    assert_eq!(
        pair(side(&[("x", true), ("y", true)]), side(&[("x", true)])).conclusion,
        Conclusion::Review
    );
}

#[test]
fn an_approval_covers_only_its_case_its_claim_its_value_and_its_builds() {
    use Conclusion::*;
    let signature =
        Signature { why: "fine".into(), by: "Ann".into(), when: "2026-03-01".parse().unwrap() };
    let compared = |edit: fn(&mut CaseResult)| {
        let side = |tokens, answer: &str| {
            let mut case =
                log(|log| log.measurements.extend([(KV_CACHE_TOKENS.to_owned(), tokens)]));
            case.checks[0].actual = Some(answer.to_owned());
            CaseResult {
                engine: Some(Build::default()),
                server: Some(ServerSetup::default()),
                ..case
            }
        };
        let (mut old, mut new) = (side(1000.0, "Paris"), side(500.0, "Lyon"));
        edit(&mut new);
        old.name.clone_from(&new.name);
        compare(vec![old], vec![new])
    };
    let approving = |subjects: &[Subject]| {
        let is_picked = |claim: &Claim| subjects.contains(&claim.subject);
        Vec::from_iter(approvals::propose(&compared(|_| ()).cases[0], is_picked, &signature))
    };
    let subjects = [Subject::Answer, Subject::KvCapacity];
    let conclusion = |picked| approvals::apply(compared(|_| ()), &approving(picked)).conclusion;
    assert_eq!(
        [&subjects[..1], &subjects[1..], &subjects].map(conclusion),
        [NotSafe, Review, Approved]
    );

    fn capacity(case: &mut CaseResult, tokens: f64) {
        case.log.as_mut().unwrap().measurements.insert(KV_CACHE_TOKENS.to_owned(), tokens);
    }
    type Edit = fn(&mut CaseResult);
    let table: [(&str, Edit, Conclusion, usize); 8] = [
        ("a little less capacity", |new| capacity(new, 495.0), Approved, 0),
        ("clearly less capacity", |new| capacity(new, 450.0), NotSafe, 1),
        ("another answer", |new| new.checks[0].actual = Some("Rome".into()), Review, 1),
        ("a further claim", |new| new.checks[1].actual = Some("Lyon".into()), Review, 0),
        ("another case", |new| new.name += "2", NotSafe, 2),
        ("another build", |new| new.engine.as_mut().unwrap().requested += "2", NotSafe, 2),
        ("another model", |new| new.server.as_mut().unwrap().model = Some("m".into()), NotSafe, 2),
        ("another flag", |new| new.server.as_mut().unwrap().flags.push("--a".into()), NotSafe, 2),
    ];
    let both = approving(&subjects);
    for (name, edit, expected, unused) in table {
        let found = approvals::apply(compared(edit), &both);
        assert_eq!((found.conclusion, found.unused_approvals.len()), (expected, unused), "{name}");
    }
    assert_eq!(
        approvals::apply(approvals::apply(compared(|_| ()), &both), &[]).conclusion,
        NotSafe
    );
    let unanswered = compared(|new| new.checks.iter_mut().for_each(|it| it.model_answered = false));
    assert_eq!(approvals::propose(&unanswered.cases[0], |_| true, &signature), None);
    assert_eq!(approvals::apply(unanswered, &both).cases[0].conclusion, NotProven);
}

#[test]
fn a_failure_that_got_worse_is_a_regression() {
    use CheckFailure::*;
    let kinds = [TooSlow, WrongAnswer, Garbage, Error, TimedOut];
    let failing = |kind| {
        let mut case = case(&[(Check, "a")]);
        case.checks[0].failure_kind = Some(kind);
        case
    };
    for (old, new) in kinds.into_iter().flat_map(|old| kinds.map(|new| (old, new))) {
        let expected = if new > old { Regressed } else { StillFailing };
        assert_eq!(pair(failing(old), failing(new)).verdict, expected, "{old:?} -> {new:?}");
    }
    let mut stored_by_format_1 = case(&[(Check, "a")]);
    stored_by_format_1.checks[0].server_error = true;
    assert_eq!(pair(case(&[(Check, "a")]), stored_by_format_1).verdict, Regressed);
    let cuda = |words| case(&[(Warmup, words)]);
    assert_eq!(pair(case(&[(Warmup, "x")]), cuda("CUDA error: a")).verdict, Regressed);
    assert_eq!(pair(cuda("CUDA error: b"), cuda("CUDA error: a")).verdict, StillFailingDifferently);
}

#[test]
fn a_server_that_dies_sooner_is_worse() {
    let dies_after = |checks| {
        let mut case = case(&[(Serving, "x")]);
        case.checks.truncate(checks);
        CaseResult { server_failed: true, ..case }
    };
    assert_eq!(pair(case(&[(Serving, "y")]), dies_after(2)).verdict, Regressed);
    assert_eq!(pair(dies_after(1), dies_after(0)).verdict, Regressed);
    assert_eq!(pair(dies_after(1), dies_after(1)).verdict, StillFailing);
    assert_eq!(pair(dies_after(0), dies_after(1)).verdict, StillFailing);
    assert_eq!(pair(dies_after(2), case(&[])).conclusion, Conclusion::Safe);
    assert_eq!(pair(dies_after(1), case(&[])).reason, "not compared: b (only NEW has a reading)");
}

#[test]
fn a_mended_check_is_safe_only_if_old_answered_it_at_all() {
    let after = |kind| {
        let mut old = case(&[(Check, "a")]);
        old.checks[0].failure_kind = Some(kind);
        pair(old, case(&[])).conclusion
    };
    assert_eq!(after(CheckFailure::Garbage), Conclusion::Safe);
    assert_eq!(after(CheckFailure::Error), Conclusion::Review);
}

#[test]
fn a_pass_that_took_a_retry_needs_a_review() {
    let flaky = || CaseResult { flaky: true, earlier_attempts: vec!["x".to_owned()], ..case(&[]) };
    assert_eq!(pair(case(&[]), flaky()).reason, "NEW passed only on a retry, after: x");
    assert_eq!(pair(flaky(), flaky()).verdict, Unchanged);
}

#[test]
fn what_could_be_read_on_one_side_only_needs_a_review() {
    let kv = |state| {
        log(|log| {
            log.measurements.insert(KV_CACHE_TOKENS.to_owned(), 9.0);
            log.compile_cache = Some(state);
        })
    };
    let gap = |subject, what| with(|case| case.claims.push(Claim::left_out(subject, what, "why")));
    let table = [
        (with(|case| case.surface.metrics = ["vllm:a".to_owned()].into()), case(&[]), "metrics"),
        (with(|case| case.surface.routes = ["/a".to_owned()].into()), case(&[]), "routes"),
        (with(|case| case.log = None), case(&[]), "warm-up"),
        (with(|case| case.checks.truncate(1)), case(&[]), "b"),
        (kv(CompileCache::Cold), case(&[]), "KV capacity"),
        (kv(CompileCache::Cold), kv(CompileCache::Warm), "KV capacity"),
    ];
    for (one, other, what) in table {
        assert_eq!(pair(one.clone(), one.clone()).conclusion, Conclusion::Safe, "{what}");
        for judged in [pair(one.clone(), other.clone()), pair(other, one)] {
            let first = not_checked(&judged.claims).next().map(|claim| claim.name.as_str());
            assert_eq!((judged.conclusion, first), (Conclusion::Review, Some(what)));
        }
    }
    let mut lacks_a_snapshot = gap(Subject::WarmUp, "warm-up changes");
    lacks_a_snapshot.claims[0].baseline = Some(BaselineFile::Snapshot);
    for old in [lacks_a_snapshot, gap(Subject::Setup, "answers")] {
        assert_eq!(pair(old.clone(), case(&[])).conclusion, Conclusion::Safe, "{:?}", old.claims);
    }
    let after_a_failed_boot = pair(case(&[(Boot, "x")]), gap(Subject::Setting, "kernels"));
    assert!(not_checked(&after_a_failed_boot.claims).all(|claim| !claim.owed));
}

#[test]
fn the_conclusion_is_the_worst_cases_and_gives_the_exit_code() {
    use Conclusion::*;
    let (good, dead) = (|| case(&[]), || case(&[(Boot, "x")]));
    let known = |case| CaseResult { status: Status::KnownFailure, ..case };
    let silent = || with(|case| case.checks.clear());
    let half = || case(&[(Check, "a")]);
    let all_wrong = || case(&[(Check, "a"), (Check, "b")]);
    let dtype = |mut case: CaseResult, name: &str| {
        case.log.get_or_insert_default().facts.insert("dtype".to_owned(), [name.to_owned()].into());
        case
    };
    let table = [
        ("healthy", good(), good(), Safe, [0, 0]),
        ("a check is mended", half(), good(), Safe, [0, 0]),
        ("OLD does not boot", dead(), good(), Review, [0, 1]),
        ("nothing is asked", silent(), silent(), NotProven, [3, 3]),
        (
            "a mended check and another setting",
            dtype(half(), "float16"),
            dtype(good(), "float32"),
            Review,
            [0, 1],
        ),
        ("another setting", dtype(good(), "float16"), dtype(good(), "float32"), Review, [0, 1]),
        ("a newly logged setting", good(), dtype(good(), "float32"), Review, [0, 1]),
        ("a check still fails", half(), half(), Review, [0, 1]),
        ("a check fails that OLD never ran", dead(), half(), Review, [0, 1]),
        ("a known failure", known(half()), known(half()), Review, [0, 1]),
        ("a known failure to boot", known(dead()), known(dead()), NotProven, [3, 3]),
        ("neither boots", dead(), dead(), NotProven, [3, 3]),
        ("no good answer after a failed boot", dead(), all_wrong(), NotProven, [3, 3]),
        ("no good answer on either side", all_wrong(), all_wrong(), NotProven, [3, 3]),
        ("a check breaks", good(), half(), NotSafe, [1, 1]),
    ];
    let other = CaseResult { name: "other".to_owned(), ..good() };
    let report = |case| RunReport { cases: vec![other.clone(), case], ..Default::default() };
    for (name, old, new, conclusion, exits) in table {
        let (old, new) = (report(old), report(new));
        for (fail_on, exit) in [FailOn::Failed, FailOn::Changed].into_iter().zip(exits) {
            let judged = compare_runs(&old, &new, &Tolerances::default(), fail_on);
            assert_eq!((judged.conclusion, judged.exit() as u8), (conclusion, exit), "{name}");
        }
    }
    let troubled = RunReport { problems: vec!["no GPU".to_owned()], ..report(good()) };
    let interrupted = RunReport { interrupted: true, ..report(good()) };
    let empty = RunReport { cases: Vec::new(), ..troubled.clone() };
    for (old, new, exit) in [
        (&report(good()), &troubled, Exit::MachineFault),
        (&report(good()), &interrupted, Exit::Interrupted),
        (&interrupted, &report(good()), Exit::Interrupted),
        (&empty, &empty, Exit::MachineFault),
    ] {
        let judged = compare_runs(old, new, &Tolerances::default(), FailOn::Failed);
        assert_eq!((judged.conclusion, judged.exit()), (NotProven, exit));
    }
}

#[test]
fn a_run_of_format_1_has_no_logprobs_that_could_excuse_another_answer() {
    let answer = |token: &str, top: &[&str]| {
        let top = top.iter().map(|&token| token.to_owned()).collect();
        with(|case| {
            case.checks[0].actual = Some(token.to_owned());
            case.checks[0].tokens = vec![TokenChoice { token: token.to_owned(), top }];
        })
    };
    // It stored the top choices, but not how far apart they were.
    for top in [&["Red", "red"][..], &["Red", "blue"], &[]] {
        let judged = pair(answer("red", &["red", "Red"]), answer("Red", top));
        assert_eq!((judged.answers[0].divergence, judged.verdict), (Divergence::Unknown, Changed));
    }
}

#[test]
fn long_answers_are_shown_where_they_part() {
    let answer = |end: &str| with(|case| case.checks[0].actual = Some("é".repeat(200) + end));
    let shared = "é".repeat(14);
    assert_eq!(
        pair(answer(" red"), answer("s")).reason,
        format!(r#"another answer to a: "...{shared} red" -> "...{shared}s""#)
    );
}

#[test]
fn a_changed_answer_counts_beside_a_check_that_fails_on_both_sides() {
    let answers = |text: &str| {
        let mut case = case(&[(Check, "b")]);
        case.checks[0].actual = Some(text.to_owned());
        case
    };
    let has_changed = |new| {
        let claims = pair(answers("red"), answers(new)).claims;
        claims.iter().any(|claim| claim.subject == Subject::Answer && claim.is_a_change())
    };
    assert!(!has_changed("red") && has_changed("blue"));
}

#[test]
fn a_vanished_route_goes_before_a_change_of_warm_up() {
    let side = |backend: &str, route: &str| {
        let mut case = log(|log| {
            log.facts.insert("attention_backend".to_owned(), [backend.to_owned()].into());
        });
        case.surface.routes.insert(route.to_owned());
        case
    };
    let judged = pair(side("A", "/score"), side("B", "/health"));
    assert_eq!(differences(&judged), ["routes that vanished: /score", "attention_backend: A -> B"]);
}

#[test]
fn vanished_metrics_are_shown_unless_new_answered_no_request() {
    let metrics = |names: &[&str]| {
        with(|case| case.surface.metrics.extend(names.iter().map(|&name| name.to_owned())))
    };
    let judged = pair(metrics(&["vllm:a", "vllm:b"]), metrics(&["vllm:b"]));
    assert_eq!(
        (judged.verdict, judged.reason.as_str()),
        (Changed, "metrics that vanished: vllm:a")
    );
    let mut refusing = metrics(&["vllm:b"]);
    refusing.checks.push(model::CheckResult { server_error: true, ..Default::default() });
    let judged = pair(metrics(&["vllm:a", "vllm:b"]), refusing);
    assert!(differences(&judged).iter().all(|it| !it.contains("metrics")), "{:?}", judged.claims);
}

#[test]
fn suspects_come_from_the_traceback_and_then_from_the_core() {
    let names = [
        "aiohttp",
        "flashinfer-python",
        "pillow",
        "torch",
        "torch-tensorrt",
        "transformers",
        "vllm",
    ];
    let build = |version: &str| Build {
        packages: names
            .iter()
            .map(|&name| (name.to_owned(), version.to_owned()))
            .chain([("numpy".into(), "2".into())])
            .collect(),
        ..Default::default()
    };
    let fault = Fault {
        packages: ["transformers", "PIL", "vllm", "numpy"].map(String::from).into(),
        ..Default::default()
    };
    let order: Vec<String> = package_diff(&build("1"), &build("2"), &[fault])
        .into_iter()
        .map(|change| change.name)
        .collect();
    assert_eq!(
        order,
        [
            "transformers",
            "pillow",
            "torch",
            "flashinfer-python",
            "vllm",
            "aiohttp",
            "torch-tensorrt"
        ]
    );
    assert_eq!(package_diff(&build("1"), &Build::default(), &[]), []);
}

#[test]
fn a_case_that_one_side_lacks_or_could_not_run_proves_nothing() {
    let status = |status| CaseResult { status, name: "other".to_owned(), ..Default::default() };
    let (good, bad) = (|| case(&[]), || case(&[(Boot, "x")]));
    let table = [
        (
            "skipped on both sides",
            vec![good(), status(Status::Skipped)],
            vec![good(), status(Status::Skipped)],
            Exit::Green,
        ),
        ("neither boots", vec![bad()], vec![bad()], Exit::MachineFault),
        (
            "a regression beside an error",
            vec![good(), status(Status::Error)],
            vec![bad(), status(Status::Passed)],
            Exit::Red,
        ),
        (
            "an error on NEW",
            vec![status(Status::Passed)],
            vec![status(Status::Error)],
            Exit::MachineFault,
        ),
        (
            "skipped on NEW",
            vec![status(Status::Passed)],
            vec![status(Status::Skipped)],
            Exit::MachineFault,
        ),
        ("missing on NEW", vec![good(), status(Status::Passed)], vec![good()], Exit::MachineFault),
        (
            "all skipped",
            vec![status(Status::Skipped)],
            vec![status(Status::Skipped)],
            Exit::NothingRan,
        ),
    ];
    for (name, old, new, exit) in table {
        assert_eq!(compare(old, new).exit(), exit, "{name}");
    }
}

#[test]
fn cases_pair_by_gpu_and_an_error_without_one_finds_its_partner() {
    let on = |gpu: &str| with(|case| case.gpu = Some(gpu.to_owned()));
    assert_eq!(compare(vec![on("H200")], vec![on("L40S")]).exit(), Exit::MachineFault);

    let unpulled =
        CaseResult { name: "whisper".into(), reason: "no such image".into(), ..Default::default() };
    let unneeded = CaseResult { status: Status::Skipped, ..case(&[]) };
    assert_eq!(pair(unpulled.clone(), unneeded).reason, "OLD did not run: no such image");
    let cases = compare(vec![on("H200")], vec![unpulled]).cases;
    assert_eq!((cases.len(), cases[0].reason.as_str()), (1, "NEW did not run: no such image"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn a_build_compared_with_itself_never_regresses(
        attempts in prop::collection::vec(
            (prop::collection::vec((prop::sample::select(vec![Boot, Warmup, Serving, Check]), "[ab]"), 0..3), 0.0..30.0),
            1..5,
        )
    ) {
        let attempts: Vec<CaseResult> = attempts.iter().map(|(faults, measured)| {
            let mut case = case(&faults.iter().map(|(stage, text)| (*stage, text.as_str())).collect::<Vec<_>>());
            for check in &mut case.checks {
                check.wer = Some(*measured / 30.0);
                check.latency.first_request_seconds = Some(*measured);
            }
            case
        }).collect();
        let reversed = attempts.iter().rev().cloned().collect();
        prop_assert_ne!(compare(attempts, reversed).conclusion, Conclusion::NotSafe);
    }
}

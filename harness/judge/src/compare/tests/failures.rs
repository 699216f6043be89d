//! How NEW's faults compare with OLD's.

use super::*;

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
fn a_fault_of_the_main_boot_hides_no_crash_of_a_later_one() {
    let crashed = case(&[(Serving, "the engine died")]);
    let new = [case(&[(Check, "a")]), crashed.clone(), crashed];
    let compared = compare_case(&[case(&[])], &new, &Tolerances::default());
    let crashes = compared.claims.iter().filter(|it| it.why.contains("the engine died"));
    assert_eq!(crashes.map(|it| it.outcome).collect::<Vec<_>>(), [Outcome::Worse]);
}

#[test]
fn a_boot_of_new_is_judged_though_old_has_fewer() {
    let on = |backend: &str| {
        let line = format!("INFO 01-02 03:04:05 [cuda.py:1] Using {backend} backend.\n");
        with(|case| case.log = ::log::read(line.as_bytes()).ok())
    };
    let new = [on("Flash Attention"), on("XFormers")];
    let compared = compare_case(&new[..1], &new, &Tolerances::default());
    assert!(differences(&compared).concat().contains("attention_backend"), "{compared:#?}");
}

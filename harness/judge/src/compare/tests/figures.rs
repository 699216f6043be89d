//! How word errors, times and logged memory are compared.

use super::*;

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
fn the_memory_that_a_cpu_logs_is_the_whole_machines_and_is_not_judged() {
    let side = |amount| {
        log(|log| {
            log.facts.insert("device".to_owned(), ["cpu".to_owned()].into());
            log.measurements.insert("weights_gib".to_owned(), amount);
        })
    };
    assert_eq!(pair(side(0.43), side(0.73)).conclusion, Conclusion::Safe);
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
fn a_further_boot_sends_the_checks_if_a_time_is_in_doubt() {
    let timed = |seconds| [with(|case| case.checks[0].latency.steady_seconds = Some(seconds))];
    let found = doubt(&timed(1.0), &timed(9.0), &Tolerances::default()).unwrap();
    assert_eq!((found.checks, found.speed), (true, false));
}

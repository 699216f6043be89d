//! How a warm-up is compared with its snapshot, and when it may become one.

use super::*;

#[test]
fn a_warm_up_is_compared_with_its_snapshot() {
    let length = |tokens: u32| line("INFO", &format!("Using max model len {tokens}"));
    let slow = || line("WARNING", "Slow kernel");
    let cold = || boots(kv(1000, "cold"));
    assert_rows([
        ("no snapshot under --locked", healthy().locked(), Changed, "no snapshot"),
        ("the same", healthy().locked().after(healthy()), Passed, "matches its snapshot"),
        (
            "another setting",
            boots(length(224)).after(boots(length(448))),
            Changed,
            "max_model_len: 448 -> 224",
        ),
        ("a setting that vanished", boots("").after(boots(length(448))), Changed, "(not logged)"),
        ("a newly logged setting", boots(length(448)).after(healthy()), Passed, ""),
        ("a new warning", boots(slow()).after(healthy()), Changed, "new warning: Slow kernel"),
        (
            "two changes",
            boots(slow() + &length(2)).after(boots(length(4))),
            Changed,
            "(and 1 more change)",
        ),
        ("a reported warning", boots(slow()).after(healthy()).reporting_warnings(), Passed, ""),
        ("an allowed warning", boots(slow()).after(healthy()).allow("Slow"), Passed, ""),
        ("a warning that is gone", healthy().after(boots(slow())), Passed, ""),
        (
            "an error that the snapshot holds",
            boots(error("KeyError: 1")).after(boots(error("KeyError: 1")).allow("KeyError")),
            Failed,
            "KeyError",
        ),
        (
            "a warning beside a known failure",
            boots(error("KeyError: 1") + &slow()).after(healthy()).known("KeyError"),
            Changed,
            "Slow kernel",
        ),
        (
            "KV cache at the tolerance",
            boots(kv(900, "cold")).after(cold()),
            Passed,
            "matches its snapshot",
        ),
        (
            "KV cache beyond the tolerance",
            boots(kv(899, "cold")).after(cold()),
            Changed,
            "1000 -> 899",
        ),
        (
            "another state of the compile cache",
            boots(kv(100, "warm")).after(cold()).locked(),
            Passed,
            "KV capacity not checked",
        ),
        ("no KV cache in the log", boots("").after(cold()), Passed, "KV capacity not checked"),
        (
            "an earlier state of the compile cache",
            boots(kv(100, "cold")).after(boots(kv(1800, "warm")).after(cold())),
            Changed,
            "1000 -> 100",
        ),
    ]);
}

#[test]
fn only_a_warm_up_without_an_unexpected_error_leaves_a_candidate() {
    let wrong_model = |run: &mut ServerRun| {
        run.is_ours = false;
        run.session_error = Some("another model".into());
    };
    let table = [
        ("a wrong answer", healthy().check(failing(CheckFailure::WrongAnswer), ""), true),
        ("no session", healthy().with(|run| run.session_error = Some("HTTP 401".into())), true),
        ("a known error", boots(error("KeyError: 1")).known("KeyError"), true),
        ("an unexpected error", boots(error("KeyError: 1")), false),
        ("a log that ends early", healthy().with(|run| log_of(run).shows_start = false), false),
        ("another model's server", healthy().with(wrong_model), false),
        ("a failed boot", dies_at_boot(String::new()), false),
    ];
    for (name, scene, leaves_one) in table {
        let JudgedCase { result, candidate, .. } = scene.judge();
        let is_offered = result.snapshot.is_some_and(|snapshot| snapshot.candidate);
        assert_eq!((candidate.is_some(), is_offered), (leaves_one, leaves_one), "{name}");
    }
}

#[test]
fn a_warning_that_only_one_side_may_have_been_given_cause_for_is_tolerated() {
    let is_tolerated = |edit| {
        let scene = healthy().check(passing(), line("WARNING", "Slow kernel")).with(edit);
        scene.judge().result.log.unwrap().findings[0].tolerated
    };
    assert!(!is_tolerated(|_| ()) && !is_tolerated(|run| run.is_ours = false));
    assert!(!is_tolerated(|run| log_of(run).report.findings[0].section = None));
    assert!(is_tolerated(
        |run| run.checks[0].follow_up_section = run.checks.pop().map(|it| it.section)
    ));
    assert!(is_tolerated(
        |run| (run.is_ours, log_of(run).report.findings[0].section) = (false, None)
    ));
}

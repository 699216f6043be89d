//! What fails a case, and which cause it names.

use super::*;

#[test]
fn whatever_goes_wrong_fails_with_its_cause_first() {
    use CheckFailure::{Error as Http500, TimedOut, WrongAnswer};
    let ignored =
        line("WARNING", "The following fields were present in the request but ignored: {'x'}");
    let unhealthy = || ServerFailure::Unhealthy("/health answers 500".to_owned());
    let killed = ServerFailure::Exited(ServerExit::OutOfMemory);
    let cut_off = CheckResult { cut_off: true, ..failing(WrongAnswer) };
    let lost_clip = || CheckResult { machine_fault: true, ..failing(WrongAnswer) };
    assert_rows([
        ("healthy", healthy(), Passed, "1 check, new snapshot"),
        (
            "an error at warm-up",
            boots(error("TypeError: x")),
            Failed,
            "TypeError: x (at warm-up; the server came up anyway)",
        ),
        (
            "an error line without a traceback",
            boots(line("ERROR", "Lost a frame")),
            Failed,
            "Lost a frame",
        ),
        (
            "a broken pipe",
            boots(error("BrokenPipeError: [Errno 32] Broken pipe")),
            Failed,
            "BrokenPipeError",
        ),
        ("a warning", boots(line("WARNING", "Slow kernel")), Passed, ""),
        (
            "a fatal error",
            dies_at_boot(fatal("ValueError: no memory")),
            Failed,
            "ValueError: no memory (at boot)",
        ),
        ("a silent exit", dies_at_boot(String::new()), Failed, "exited with status 1"),
        (
            "killed for memory",
            dies_at_boot(fatal("ValueError: x")).then(killed),
            Failed,
            "ran out of memory",
        ),
        (
            "a full disk",
            dies_at_boot(fatal("OSError: [Errno 28] No space left on device")),
            Error,
            "No space left",
        ),
        ("a stall", dies_at_boot(String::new()).then(STALLED), Failed, "stalled while compiling"),
        (
            "an error during a check",
            healthy().check(passing(), error("KeyError: 1")),
            Failed,
            "KeyError: 1 (logged during check 2)",
        ),
        (
            "an ignored field",
            healthy().check(passing(), ignored),
            Failed,
            "ignored the request's field x (check 2)",
        ),
        (
            "a wrong answer",
            healthy().check(failing(WrongAnswer), ""),
            Failed,
            "WrongAnswer (check 2)",
        ),
        (
            "HTTP 500 and its error",
            healthy().check(failing(Http500), error("KeyError: 1")),
            Failed,
            "KeyError: 1",
        ),
        (
            "an error that follows from a cut",
            healthy().check(cut_off, error("JSONDecodeError: Unterminated")),
            Failed,
            "WrongAnswer",
        ),
        ("a lost clip", healthy().check(lost_clip(), ""), Error, "check 2"),
        (
            "a lost clip and a wrong answer",
            healthy().check(lost_clip(), "").check(failing(WrongAnswer), ""),
            Failed,
            "check 3",
        ),
        (
            "a freeze",
            healthy().check(failing(TimedOut), "").then(ServerFailure::Frozen),
            Failed,
            "frozen",
        ),
        (
            "an error and then a freeze",
            healthy().check(failing(TimedOut), error("KeyError: 1")).then(ServerFailure::Frozen),
            Failed,
            "KeyError",
        ),
        (
            "an error and then ill health",
            healthy().check(passing(), error("KeyError: 1")).then(unhealthy()),
            Failed,
            "KeyError",
        ),
        (
            "ill health long after an error",
            boots(error("KeyError: 1")).then(unhealthy()),
            Failed,
            "not healthy",
        ),
        (
            "a clean exit while serving",
            healthy().then(ServerFailure::Exited(ServerExit::Status(0))),
            Failed,
            "exited with status 0 (while serving)",
        ),
        (
            "no session",
            healthy().with(|run| run.session_error = Some("HTTP 401".into())),
            Failed,
            "HTTP 401",
        ),
    ]);
}

#[test]
fn a_pass_needs_a_whole_log_of_the_server_that_answers() {
    fn elsewhere(run: &mut ServerRun) -> &mut ServerRun {
        run.is_ours = false;
        run
    }
    assert_rows([
        ("no version", healthy().with(|run| log_of(run).report.version = None), Failed, "blind"),
        (
            "no start",
            healthy().with(|run| log_of(run).shows_start = false),
            Failed,
            "ends before the server's start",
        ),
        (
            "a log that closes",
            healthy().with(|run| log_of(run).closed_early = true),
            Failed,
            "ended while the server ran",
        ),
        (
            "a flood of warnings",
            healthy().with(|run| log_of(run).report.omitted_warnings = vec!["odd".into()]),
            Failed,
            "more distinct warnings",
        ),
        (
            "an allowed flood",
            healthy()
                .allow("odd")
                .with(|run| log_of(run).report.omitted_warnings = vec!["odd".into()]),
            Passed,
            "",
        ),
        (
            "a stop by someone else",
            healthy().with(|run| log_of(run).shows_stop = true),
            Failed,
            "began to shut down",
        ),
        (
            "our server with another version",
            healthy().with(|run| run.served_version = Some("0.9.1".into())),
            Passed,
            "",
        ),
        ("a running server", healthy().with(|run| _ = elsewhere(run)), Passed, ""),
        (
            "another server's log",
            healthy().with(|run| elsewhere(run).served_version = Some("0.9.1".into())),
            Failed,
            "but 0.9.1 answers",
        ),
        (
            "a stopped server's log",
            healthy().with(|run| log_of(elsewhere(run)).shows_stop = true),
            Failed,
            "has been stopped",
        ),
        ("no log", healthy().with(|run| elsewhere(run).log = None), Passed, "warm-up not checked"),
        (
            "a running server's boot error",
            boots(error("KeyError: 1")).with(|run| _ = elsewhere(run)),
            Failed,
            "KeyError",
        ),
        (
            "a running server's error in a check",
            healthy().check(passing(), error("KeyError: 1")).with(|run| _ = elsewhere(run)),
            Failed,
            "KeyError",
        ),
        (
            "our server's error between checks",
            healthy()
                .check(passing(), error("KeyError: 1"))
                .with(|run| log_of(run).report.findings[0].section = None),
            Failed,
            "while serving",
        ),
        (
            "another client's error",
            healthy()
                .check(passing(), error("KeyError: 1"))
                .with(|run| log_of(elsewhere(run)).report.findings[0].section = None),
            Passed,
            "",
        ),
    ]);
}

#[test]
fn only_what_strikes_during_the_step_that_failed_is_under_load() {
    let step = model::LoadStep { concurrency: Some(4), ..Default::default() };
    let load = CheckResult { load: vec![step], ..failing(CheckFailure::Error) };
    let scene =
        boots("").check(passing(), error("KeyError: early")).check(load, error("TypeError: late"));
    let faults = scene.judge().result.faults;
    let load_of =
        |text: &str| faults.iter().find(|it| it.message == text).unwrap().under_load.as_deref();
    assert_eq!(["early", "late"].map(load_of), [None, Some("concurrency 4")]);
}

#[test]
fn the_last_line_is_quoted_only_for_a_server_that_exited_at_boot() {
    let quotes = |scene: Scene| {
        let scene = scene.with(|run| log_of(run).last_line = Some("bye".into()));
        scene.judge().result.reason.contains("after `bye`")
    };
    assert!(quotes(dies_at_boot(String::new())));
    assert!(!quotes(healthy().then(ServerFailure::Exited(ServerExit::Status(1)))));
}

//! What an `allow`, an expected refusal and a `known_failure` cover.

use super::*;

#[test]
fn an_allow_covers_exactly_what_it_names() {
    let missing = |path: &str| error(&format!("FileNotFoundError: No such file: '{path}'"));
    let flood: String =
        (0..600).map(|n| line("WARNING", &format!("Skipping weight layers.{n}"))).collect();
    let wrapper = || error("EngineGenerateError: see above");
    let worker = |why: &str| error(&format!("RuntimeError: Worker failed with error '{why}'"));
    let under_cuda_fault =
        || line("ERROR", &format!("CUDA error: x\n{}", traceback("TypeError: y")));
    assert_rows([
        ("the named error", boots(missing("/m/notes.json")).allow("notes.json"), Passed, ""),
        (
            "only the headline",
            boots(missing("/m/notes.json")).allow("A step failed"),
            Failed,
            "notes.json",
        ),
        (
            "another file",
            boots(missing("/m/notes.json") + &missing("/m/a/lora.json")).allow("notes.json"),
            Failed,
            "lora.json",
        ),
        (
            "half of a chain",
            boots(chained("TypeError: x", "AttributeError: y")).allow("TypeError"),
            Failed,
            "AttributeError: y",
        ),
        (
            "a whole chain",
            boots(chained("TypeError: x", "AttributeError: y"))
                .allow("TypeError")
                .allow("Error: y"),
            Passed,
            "",
        ),
        (
            "a chain that quotes it",
            boots(chained("TypeError: bad type", "RuntimeError: it said bad type"))
                .allow("TypeError"),
            Passed,
            "",
        ),
        (
            "a wrapper of it",
            healthy().check(passing(), error("TypeError: x") + &wrapper()).allow("TypeError"),
            Passed,
            "",
        ),
        (
            "a worker that quotes it",
            boots(error("TypeError: bad") + &worker("bad")).allow("TypeError"),
            Passed,
            "",
        ),
        (
            "a second error",
            boots(error("TypeError: bad") + &error("EOFError: no input")).allow("TypeError"),
            Failed,
            "EOFError",
        ),
        (
            "a worker with another cause",
            healthy()
                .check(passing(), error("TypeError: bad") + &worker("no memory"))
                .allow("TypeError"),
            Failed,
            "no memory",
        ),
        (
            "a CUDA fault above it",
            boots(under_cuda_fault()).allow("TypeError"),
            Failed,
            "CUDA error: x",
        ),
        (
            "both it and the CUDA fault",
            boots(under_cuda_fault()).allow("TypeError").allow("CUDA error"),
            Passed,
            "",
        ),
        ("a wrapper and no allow", boots(error("TypeError: x") + &wrapper()), Failed, "TypeError"),
        (
            "a wrapper in a later section",
            boots(error("TypeError: x")).check(passing(), wrapper()).allow("TypeError"),
            Failed,
            "EngineGenerateError",
        ),
        ("a CUDA fault's class", boots(error(CUDA)).allow("RuntimeError"), Failed, "CUDA error"),
        ("a vague word", boots(error(CUDA)).allow("error"), Failed, "CUDA error"),
        ("a CUDA fault by name", boots(error(CUDA)).allow("CUDA error"), Passed, ""),
        ("a CUDA fault by its end", boots(error(CUDA)).allow("was encountered"), Passed, ""),
        (
            "the words before a CUDA fault",
            boots(error("RuntimeError: in the loader: CUDA error: x")).allow("in the loader"),
            Failed,
            "CUDA error",
        ),
        ("a flood", boots(flood).allow("Skipping weight"), Passed, ""),
        (
            "the failed check itself",
            healthy().check(failing(CheckFailure::Error), error("KeyError: 1")).allow("KeyError"),
            Failed,
            "check 2",
        ),
    ]);
}

#[test]
fn an_expected_refusal_covers_only_the_error_that_refused() {
    let refusing = |log: String| boots("").check(refused("the prompt is too long"), log);
    let bad_request = |exception| {
        line("ERROR", &format!("Error in preprocessing prompt inputs\n{}", traceback(exception)))
    };
    let too_long = || error("OverflowError: the prompt is too long");
    assert_rows([
        ("the same words", refusing(too_long()), Passed, ""),
        ("a bad request", refusing(bad_request("ValueError: other words")), Passed, ""),
        (
            "a bug while preprocessing",
            refusing(bad_request("NameError: other words")),
            Failed,
            "NameError",
        ),
        ("other words", refusing(error("ValueError: other words")), Failed, "other words"),
        (
            "a line that quotes it",
            refusing(line("ERROR", "Error with model: 'the prompt is too long'")),
            Passed,
            "",
        ),
        (
            "another line",
            refusing(line("ERROR", "Failed to free a cache")),
            Failed,
            "Failed to free",
        ),
        (
            "a chain that ends in it",
            refusing(chained("OverflowError: x", "ValueError: the prompt is too long")),
            Passed,
            "",
        ),
        (
            "a key that the reply names",
            boots("").check(refused("'role'"), error("KeyError: 'role'")),
            Passed,
            "",
        ),
        (
            "a key that only looks alike",
            boots("").check(refused("role is missing"), error("KeyError: role")),
            Failed,
            "KeyError",
        ),
        ("another key", refusing(error("KeyError: 1")), Failed, "KeyError"),
        ("a missing file", refusing(error("FileNotFoundError: x")), Failed, "FileNotFoundError"),
        ("a CUDA fault", refusing(bad_request("ValueError: CUDA error: x")), Failed, "CUDA error"),
        (
            "two errors",
            refusing(bad_request("ValueError: other words") + &too_long()),
            Failed,
            "other words",
        ),
        (
            "a chain that goes on",
            refusing(chained("ValueError: the prompt is too long", "NameError: y")),
            Failed,
            "NameError",
        ),
        ("a later check", refusing(String::new()).check(passing(), too_long()), Failed, "check 2"),
    ]);
}

#[test]
fn a_known_failure_covers_its_cause_and_what_follows_from_it() {
    use CheckFailure::{Error as Http500, TimedOut, WrongAnswer};
    let known = || error("TypeError: x");
    let dead = || dies_at_boot(fatal("TypeError: x"));
    let died = || {
        line(
            "ERROR",
            &format!("EngineCore encountered a fatal error.\n{}", traceback("TypeError: x")),
        )
    };
    let rows = [
        ("it is gone", healthy(), Fixed, "the known failure is gone: TypeError"),
        ("it kills the boot", dead(), KnownFailure, "TypeError: x (at boot)"),
        (
            "a stall after it",
            dead().then(STALLED).with(|run| log_of(run).shows_start = false),
            Failed,
            "stalled",
        ),
        ("another fatal error", dies_at_boot(fatal("ValueError: y")), Failed, "ValueError"),
        (
            "another error before it",
            dies_at_boot(error("NameError: y") + &fatal("TypeError: x")),
            Failed,
            "NameError",
        ),
        ("it is survived", boots(known()), KnownFailure, "TypeError"),
        ("another error after it", boots(known() + &error("NameError: y")), Failed, "NameError"),
        (
            "a wrapper of it",
            healthy().check(passing(), known() + &error("EngineGenerateError: see above")),
            KnownFailure,
            "TypeError",
        ),
        (
            "unreachable after it",
            healthy()
                .check(passing(), known())
                .then(ServerFailure::Unreachable("timed out".into())),
            Failed,
            "timed out",
        ),
        (
            "a CUDA fault in the reply",
            healthy()
                .check(CheckResult { problem: Some(CUDA.into()), ..failing(Http500) }, known()),
            Failed,
            "CUDA error",
        ),
        (
            "a chain that goes on",
            boots(chained("TypeError: x", "NameError: y")),
            Failed,
            "NameError",
        ),
        (
            "a CUDA fault of its class",
            boots(error("TypeError: CUDA error: x")),
            Failed,
            "CUDA error",
        ),
        ("its HTTP 500", healthy().check(failing(Http500), known()), KnownFailure, "TypeError"),
        (
            "a wrong answer beside it",
            healthy().check(failing(WrongAnswer), known()),
            Failed,
            "WrongAnswer",
        ),
        ("a time-out beside it", healthy().check(failing(TimedOut), known()), Failed, "TimedOut"),
        (
            "a freeze beside it",
            healthy().check(failing(TimedOut), known()).then(ServerFailure::Frozen),
            Failed,
            "frozen",
        ),
        (
            "ill health after it",
            healthy().check(passing(), known()).then(ServerFailure::Unhealthy("500".into())),
            KnownFailure,
            "TypeError",
        ),
        ("HTTP 500 long after it", boots(known()).check(failing(Http500), ""), Failed, "check 1"),
        (
            "HTTP 500 as the engine dies",
            healthy().check(failing(Http500), died()).then(ServerFailure::EngineDead),
            KnownFailure,
            "TypeError",
        ),
        (
            "a time-out as the engine dies",
            healthy().check(failing(TimedOut), died()).then(ServerFailure::EngineDead),
            KnownFailure,
            "TypeError",
        ),
        (
            "HTTP 500 before it",
            boots("")
                .check(failing(Http500), "")
                .check(failing(Http500), died())
                .then(ServerFailure::EngineDead),
            Failed,
            "check 1",
        ),
        ("no snapshot under --locked", boots(known()).locked(), KnownFailure, "TypeError"),
    ];
    assert_rows(
        rows.map(|(name, scene, status, reason)| (name, scene.known("TypeError"), status, reason)),
    );
}

#[test]
fn a_result_points_at_the_fault_that_no_known_failure_covers() {
    let result =
        boots(error("TypeError: x") + &error("NameError: y")).known("TypeError").judge().result;
    assert_eq!(result.faults[result.cause].message, "y");
    let failing = result.claims.iter().filter(|claim| claim.fails).map(|claim| claim.outcome);
    assert_eq!(Vec::from_iter(failing), [model::Outcome::Worse, model::Outcome::Same]);
}

#[test]
fn an_allow_that_matched_nothing_is_noted() {
    let scene = boots(error("KeyError: 1")).allow("KeyError").allow("TypeError");
    assert_eq!(scene.judge().result.notes, ["unused allow: nothing matched `TypeError`"]);
}

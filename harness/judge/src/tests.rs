//! Each row is what a server logged and answered, what its case expects, and the status it must get.

mod gpu_boots;
mod nights;
mod probe_verdicts;
mod scene;

use std::time::Duration;

use log::snapshot::Snapshot;
use log::{LogReader, Mark};
use model::Status::*;
use model::gpu::Gpu;
use model::support::secrets::Secrets;
use model::{
    BootPhase, Build, CapturedLog, CaseResult, CheckFailure, CheckResult, CheckRun, Expectations,
    ExpectedError, MachineFault, NewWarnings, NotRun, Observation, ServerExit, ServerFailure,
    ServerRun, Status,
};

use self::scene::*;
use super::*;

const CUDA: &str = "RuntimeError: CUDA error: an illegal memory access was encountered";
const STALLED: ServerFailure = ServerFailure::Stalled {
    limit: Duration::from_secs(9),
    phase: BootPhase::Compiling,
    is_building_kernel: false,
};

#[track_caller]
fn assert_rows<const ROWS: usize>(rows: [(&str, Scene, Status, &str); ROWS]) {
    for (name, scene, status, reason) in rows {
        let CaseResult { status: found, reason: said, faults, .. } = scene.judge().result;
        assert!(
            found == status && said.contains(reason),
            "{name} is {found:?}: {said}\n{faults:#?}"
        );
        assert_eq!(
            has_failures(&scene.observe()),
            matches!(status, Failed | Error | KnownFailure) || !faults.is_empty(),
            "{name}"
        );
    }
}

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
fn masking_changes_no_status_and_no_secret_is_stored() {
    let warning =
        |word: &str| boots(line("WARNING", &format!("No kernel in /opt/{word}/lib for {word}")));
    let masked_problem =
        CheckResult { problem: Some("no *** here".into()), ..failing(CheckFailure::WrongAnswer) };
    assert_rows([
        (
            "a masked traceback",
            boots(error("TypeError: x")).secret("Traceback"),
            Failed,
            "TypeError",
        ),
        ("a masked banner", healthy().secret("API server version"), Passed, ""),
        (
            "a masked allow",
            boots(error("TypeError: tokenizer")).allow("tokenizer").secret("tokenizer"),
            Passed,
            "",
        ),
        (
            "a masked known failure",
            boots("").check(masked_problem, "").known("tokenizer").secret("tokenizer"),
            KnownFailure,
            "",
        ),
        (
            "a known warning",
            warning("marlin-fp8").after(warning("marlin-fp8")).secret("marlin-fp8"),
            Passed,
            "matches",
        ),
        (
            "a new warning",
            warning("marlin-fp8").after(healthy()).secret("marlin-fp8"),
            Changed,
            "***",
        ),
    ]);
    let secret = "k3y-0123456789abcdef0123456789abcdef-end";
    let long = format!("TypeError: {} {secret}", "x".repeat(375));
    let log = line("WARNING", &format!("Odd {secret}")) + &error(&long);
    let JudgedCase { result, candidate, .. } = boots(log).known("TypeError").secret(secret).judge();
    let stored = serde_json::to_string(&result).unwrap() + &candidate.unwrap().render("a");
    assert!(!stored.contains("k3y-") && !stored.contains("-end"), "{stored}");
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

fn not_checked(scene: &Scene) -> Vec<String> {
    model::not_checked(&scene.judge().result.claims).map(|claim| claim.name.clone()).collect()
}

#[test]
fn what_could_not_be_told_is_listed() {
    let accepted = |scene: Scene| scene.after(healthy());
    let mut unsent = accepted(healthy());
    unsent.expectations.check_count = 3;
    let silent_elsewhere = |run: &mut ServerRun| {
        run.is_ours = false;
        run.served_version = None;
        log_of(run).grew_while_serving = false;
    };
    let unknown_release = |run: &mut ServerRun| log_of(run).report.version = Some("9.0.0".into());
    let table: [(Scene, &[&str]); 10] = [
        (accepted(healthy()).with(unknown_release), &["kernels", "KV capacity", "context length"]),
        (
            healthy().after(boots(kv(1, "warm"))).with(unknown_release),
            &["kernels", "KV capacity", "context length"],
        ),
        (accepted(healthy()), &[]),
        (healthy(), &["warm-up changes"]),
        (accepted(boots("")), &["answers"]),
        (unsent, &["checks"]),
        (accepted(boots(kv(1, "warm")).check(passing(), "")), &["KV capacity"]),
        (healthy().with(|run| run.log = None), &["warm-up"]),
        (accepted(healthy()).with(|run| run.was_suspended = true), &["latency"]),
        (
            accepted(healthy()).with(silent_elsewhere),
            &["that the log is this server's", "errors while serving"],
        ),
    ];
    for (mut scene, subjects) in table {
        scene.expectations.has_load = true;
        assert_eq!(not_checked(&scene), subjects);
    }
    assert_eq!(not_checked(&accepted(healthy())), ["speed"]);
}

#[test]
fn a_result_says_whether_its_server_failed_after_it_was_ready() {
    let scenes = [healthy(), healthy().then(ServerFailure::Frozen), dies_at_boot(String::new())];
    assert_eq!(scenes.map(|scene| scene.judge().result.server_failed), [false, true, false]);
}

#[test]
fn times_that_a_suspension_or_a_shared_boot_has_spoiled_are_dropped() {
    let mut timed = passing();
    timed.latency.first_request_seconds = Some(1.0);
    timed.latency.steady_seconds = Some(2.0);
    let times = |edit| {
        let latency =
            boots("").check(timed.clone(), "").with(edit).judge().result.checks.remove(0).latency;
        (latency.first_request_seconds, latency.steady_seconds)
    };
    assert_eq!(times(|_| ()), (Some(1.0), Some(2.0)));
    assert_eq!(times(|run| run.shared_with = Some("b".into())), (None, Some(2.0)));
    assert_eq!(times(|run| run.was_suspended = true), (None, None));
}

#[test]
fn a_case_that_did_not_run_is_never_a_pass_and_a_late_pass_is_flaky() {
    let judge = |observation: &Observation| {
        judge_case(observation, None, &["x".to_owned()], &Secrets::default()).result
    };
    let table = [
        (NotRun::Skipped("needs a GPU".into()), Skipped),
        (MachineFault("no Docker".into()).into(), Error),
        (NotRun::Interrupted, Error),
    ];
    for (why, status) in table {
        let observation = Observation { run: Err(why.clone()), ..healthy().observe() };
        let result = judge(&observation);
        assert_eq!((result.status, result.reason, result.flaky), (status, why.to_string(), false));
        assert!(has_failures(&observation));
    }
    assert!(judge(&healthy().observe()).flaky && !healthy().judge().result.flaky);
    assert!(!judge(&boots(error("KeyError: 1")).observe()).flaky);
    let stored: Option<Snapshot> =
        judge_case(&healthy().observe(), None, &[], &Secrets::default()).candidate;
    assert!(stored.is_none(), "a comparison leaves no candidate");
}

#[test]
fn a_result_names_its_build_and_gpu_even_if_it_did_not_run() {
    let gpu = Gpu {
        index: 0,
        pci_index: 0,
        uuid: "GPU-0".into(),
        name: "NVIDIA L40S".into(),
        memory: None,
        capability: None,
    };
    let observation = Observation {
        gpus: vec![gpu],
        build: Some(Build { requested: "vllm==0.35.0".into(), ..Build::default() }),
        run: Err(NotRun::Interrupted),
        ..healthy().observe()
    };
    // A snapshot is found by its GPU's name, so no secret may alter that.
    let secrets = Secrets::default().with(["NVIDIA L40S".to_owned()]);
    let result = judge_case(&observation, None, &[], &secrets).result;
    assert_eq!((result.engine, result.gpu), (observation.build, Some("NVIDIA L40S".into())));
}

#[test]
fn a_result_keeps_all_that_a_comparison_or_a_merge_goes_by() {
    let mut observation =
        healthy().with(|run| run.surface.routes = ["/a".to_owned()].into()).observe();
    let gpu = |uuid: &str| Gpu {
        index: 0,
        pci_index: 0,
        uuid: uuid.into(),
        name: "L40S".into(),
        memory: None,
        capability: None,
    };
    observation.gpus = vec![gpu("GPU-0"), gpu("")];
    observation.build = Some(Build::default());
    observation.setup.flags.push("--seed 1".to_owned());
    (observation.seconds, observation.timings.boot) = (9.0, Some(5.0));
    observation.notes.push("a note".to_owned());
    // A case is found again by its name and its file, so no secret may alter those.
    (observation.name, observation.file) = ("whisper-large".into(), "whisper-large.toml".into());
    let secrets = Secrets::default().with([observation.name.clone()]);
    let result = judge_case(&observation, None, &["x".to_owned()], &secrets).result;
    assert_eq!(
        (result.name, result.file, result.gpu_uuids),
        (observation.name, observation.file, vec!["GPU-0".into()])
    );
    assert_eq!((result.server, result.timings), (Some(observation.setup), observation.timings));
    assert_eq!(
        (result.seconds, result.notes, result.earlier_attempts),
        (9.0, observation.notes, vec!["x".into()])
    );
    assert_eq!((result.surface.routes.len(), result.log.is_some()), (1, true));
    let build = result.engine.unwrap();
    assert_eq!([build.version.as_deref(), build.resolved.as_deref()], [Some("0.14.1"); 2]);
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
fn an_allow_that_matched_nothing_is_noted() {
    let scene = boots(error("KeyError: 1")).allow("KeyError").allow("TypeError");
    assert_eq!(scene.judge().result.notes, ["unused allow: nothing matched `TypeError`"]);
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

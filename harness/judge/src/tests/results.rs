//! What a result holds beside its status.

use super::*;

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

//! Cases that launch the same server share its boot, and that changes no status.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::support::{Project, Signal, TRANSCRIBE, eventually, signal, stand_in_command};

const LOST_FRAME: &str = "ERROR 01-01 00:00:00 [x.py:1] Lost a frame";
const VERSION: &str = "[[request]]\npath = '/version'\n";
const CHAT: &str = "[[chat]]\nprompt = 'x'\n";

fn statuses(project: &Project, flags: &str) -> Vec<String> {
    project.run(flags);
    let report = project.json("out/report.json");
    let cases = report["cases"].as_array().unwrap().iter();
    cases.map(|case| format!("{} {}", case["name"], case["status"])).collect()
}

/// A fault of the server, as a variable of the stand-in.
fn server_fault() -> impl Strategy<Value = (&'static str, &'static str)> {
    select(vec![
        ("STAND_IN_BOOT_LOG", LOST_FRAME),
        ("STAND_IN_REQUEST_LOG", LOST_FRAME),
        ("STAND_IN_FIRST_REQUEST_LOG", LOST_FRAME),
        (
            "STAND_IN_FIRST_REQUEST_LOG",
            "WARNING 01-01 00:00:00 [x.py:1] The following fields were present in the request but ignored: {'x'}",
        ),
        ("STAND_IN_FAULT", "broken-by-chat"),
        ("STAND_IN_FAULT", "die-on-request"),
        ("STAND_IN_FAULT", "crash-at-boot"),
    ])
}

fn case() -> impl Strategy<Value = String> {
    let expectation = select(vec![
        "",
        "",
        "warmup.allow = [{ match = 'Lost a frame', reason = 'r' }]",
        "known_failure = { match = 'Lost a frame', reason = 'r' }",
        "known_failure = { match = 'HTTP 500', reason = 'r' }",
    ]);
    let wrong = "[[chat]]\nprompt = 'x'\ncontains = 'never said'\n";
    let checks = prop::collection::vec(
        select(vec![VERSION, CHAT, CHAT, TRANSCRIBE, TRANSCRIBE, wrong]),
        0..3,
    );
    (expectation, checks).prop_map(|(expectation, checks)| {
        format!("timeouts.settle = '20ms'\n{expectation}\n{}", checks.concat())
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 16,
        max_shrink_iters: 0,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn each_case_ends_as_it_would_on_a_boot_of_its_own(
        (variable, value) in server_fault(),
        cases in prop::collection::vec(case(), 3..5),
    ) {
        let mut project = Project::new();
        project.env(variable, value);
        for (number, case) in cases.iter().enumerate() {
            project.case(&number.to_string(), case);
        }
        prop_assert_eq!(statuses(&project, ""), statuses(&project, "--isolate --jobs 2"));
    }
}

#[test]
fn healthy_cases_boot_once_and_an_error_goes_to_the_case_that_caused_it() {
    let mut project = Project::new();
    project.case("a", VERSION).case("b", TRANSCRIBE).case("c", CHAT).run("").exits(0);
    assert_eq!(project.boots().len(), 1);

    project.env("STAND_IN_REQUEST_LOG", LOST_FRAME).case("c", VERSION).run("").exits(1);
    assert_eq!(project.boots().len(), 2);
    project.expect("a", "passed", "");
    project.expect("b", "failed", "Lost a frame");
    project.expect("c", "passed", "");
    assert!(project.has("out/cases/c/server.log"));
    project.run("--isolate").exits(1);
    assert_eq!(project.boots().len(), 5);
}

#[test]
fn a_case_that_an_earlier_one_broke_gets_a_new_server_and_says_so() {
    let mut project = Project::new();
    project.env("STAND_IN_FAULT", "broken-by-chat").case("a", CHAT).case("b", TRANSCRIBE);
    project.run("").exits(0).says("it first failed on the boot of a");
    assert!(project.read("out/cases/a/server.log").contains("500 Internal Server Error"));
}

#[test]
fn after_a_shared_server_dies_the_other_cases_get_a_new_one() {
    let mut project = Project::new();
    project.env("STAND_IN_FAULT", "die-on-request");
    project.case("a", "").case("b", TRANSCRIBE).case("c", "").run("").exits(1);
    assert_eq!(project.expect("a", "passed", "")["log"]["outcome"], "ready");
    project.expect("b", "failed", "died");
    project.expect("c", "passed", "");
    assert_eq!(project.boots().len(), 2);
}

#[test]
fn one_launcher_in_two_folders_is_two_servers() {
    let project = Project::new();
    let launcher = r#"['sh', '-c', 'export STAND_IN_FAULT=$(cat fault); exec "$@"', 'sh', "#;
    for (folder, fault) in [("a", ""), ("b", "crash-at-boot")] {
        project.write(&format!("cases/{folder}/fault"), fault);
        project.case(
            &format!("{folder}/case"),
            format!("engine.{}", stand_in_command().replacen('[', launcher, 1)),
        );
    }
    project.run("").exits(1);
    project.expect("a/case", "passed", "");
    project.expect("b/case", "failed", "No available memory");
}

#[test]
fn a_case_is_stored_when_it_ends_though_its_server_runs_on() {
    for (ending, code) in [(Signal::SIGTERM, Some(130)), (Signal::SIGKILL, None)] {
        let mut project = Project::new();
        project
            .env("STAND_IN_FAULT", "freeze")
            .case("a", VERSION)
            .case("b", TRANSCRIBE)
            .case("c", "");
        let running = project.start("run --out night");
        eventually("the first case", || project.has("night/cases/a/result.json").then_some(()));
        signal(running.pid(), ending);
        assert_eq!(running.wait().code, code);
        project.warmcheck("report night --out out").exits(3);
        project.expect("a", "passed", "1 check");
        project.expect("b", "error", "");
        project.expect("c", "error", "");
        project
            .unset("STAND_IN_FAULT")
            .warmcheck("run --rerun-failed night --out out")
            .exits(0)
            .says("2 passed");
    }
}

#[test]
fn no_case_follows_one_that_may_have_changed_the_server() {
    let project = Project::new();
    let loads = "[[request]]\nmethod = 'POST'\npath = '/v1/load_lora_adapter'\nstatus = 404";
    project.case("a", loads).case("b", loads).run("").exits(0);
    assert_eq!(project.boots().len(), 2);
}

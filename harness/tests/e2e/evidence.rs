//! A pass needs evidence, and a healthy server is never red for what warmcheck or its machine did.

use std::path::Path;
use std::time::Duration;

use crate::support::{Project, Ran, Signal, Started, TRANSCRIBE, eventually, python, signal};

const LOST_FRAME: &str = "ERROR 01-01 00:00:00 [x.py:1] Lost a frame";

#[test]
fn an_error_after_the_last_reply_fails_the_case_that_caused_it() {
    let mut project = Project::new();
    project.env("STAND_IN_LATE_LOG", LOST_FRAME);
    project.case("a", format!("timeouts.settle = '2s'\n{TRANSCRIBE}")).case("b", "");
    project.run("").exits(1);
    project.expect("a", "failed", "Lost a frame");
    project.expect("b", "passed", "");
}

#[test]
fn a_log_that_falls_silent_or_a_broken_health_route_fails_with_its_cause() {
    let table = [
        ("no-start-line", "the log ends before the server's start"),
        ("closes-log", "the log ended while the server ran"),
        ("health-500", "AttributeError: the router has no path"),
    ];
    let project = Project::new();
    for (fault, _) in table {
        project.case(fault, format!("env.STAND_IN_FAULT = '{fault}'\n{TRANSCRIBE}"));
    }
    project.run("--jobs 3").exits(1);
    for (fault, cause) in table {
        project.expect(fault, "failed", cause);
    }
    assert!(!project.has("cases/snapshots"), "none of these warm-ups can be trusted");
}

#[test]
fn a_server_with_a_quiet_uvicorn_or_odd_probes_passes() {
    let project = Project::new();
    project.case("quiet", "env.STAND_IN_REPLACE = 'Application startup complete.=>'");
    for fault in ["slow-health", "endless-metrics"] {
        project.case(fault, format!("env.STAND_IN_FAULT = '{fault}'\n{TRANSCRIBE}"));
    }
    project.run("--jobs 3").exits(0);
    assert_eq!(project.result("endless-metrics")["surface"]["metrics"], serde_json::json!([]));
}

#[test]
fn one_warning_may_repeat_without_end() {
    let mut project = Project::new();
    project.env("STAND_IN_REQUEST_LOG", "WARNING 01-01 00:00:00 [x.py:1] Clamped the temperature");
    project.case("a", "[[chat]]\nprompt = 'x'\n".repeat(510)).run("").exits(0);
}

#[test]
fn a_variable_with_a_secrets_name_changes_no_verdict() {
    let mut project = Project::new();
    project.env("STAND_IN_BOOT_LOG", "WARNING 01-01 00:00:00 [x.py:1] No flashinfer kernel");
    project.case("a", TRANSCRIBE).run("").exits(0);
    project.warmcheck("accept").exits(0);
    project.env("A_TOKEN", "flashinfer").env("B_TOKEN", "WhisperForConditionalGeneration");
    project.env("C_TOKEN", "startup complete").run("--locked").exits(0);
    project.expect("a", "passed", "matches its snapshot");
    assert!(!project.read("out/cases/a/server.log").contains("flashinfer"));
    project.env("D_TOKEN", "ERROR 01-01").env("STAND_IN_REQUEST_LOG", LOST_FRAME).run("").exits(1);
}

#[test]
fn time_in_which_warmcheck_is_suspended_is_not_the_servers() {
    let project = Project::new();
    project.case("a", "env.STAND_IN_BOOT_SECONDS = 9\ntimeouts = { boot = '7s', stall = '7s' }");
    let running = project.start("run --out out");
    eventually("the boot", || project.boots().pop());
    signal(running.pid(), Signal::SIGSTOP);
    std::thread::sleep(Duration::from_secs(8));
    signal(running.pid(), Signal::SIGCONT);
    running.wait().exits(0);
}

#[test]
fn a_cache_that_cannot_be_written_is_not_blamed_on_vllm() {
    let mut project = Project::new();
    project.write("file", "");
    project.env("WARMCHECK_CACHE", project.path("file/cache")).case("a", "");
    project.run("").exits(0).says("compiled graphs are not kept");
    let given = project.boots()[0]["env"]["VLLM_CACHE_ROOT"].to_string();
    assert!(given.contains("warmcheck-scratch-"), "{given}");
}

#[test]
fn the_script_of_a_case_reaches_its_server_past_a_proxy() {
    let mut project = Project::new();
    let unused = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    project.env("http_proxy", format!("http://{unused}")).unset("no_proxy").unset("NO_PROXY");
    project.case("a", TRANSCRIBE).run("").exits(0);
    let mut script = project.program("timeout");
    script.arg("100").arg(project.path("out/cases/a/reproduce.sh"));
    Ran::from(script.output().unwrap()).exits(0).says("young man");
}

/// Starts a stand-in that is not warmcheck's, and returns it with its port and the log of its boot.
pub fn start_elsewhere(project: &Project) -> (Started, u16, String) {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut command = project.program(python());
    command.arg(format!("{}/harness/tests/stand_in", crate::support::ROOT));
    command.args(["org/real", "--served-model-name", "alias", "--port", &port.to_string()]);
    let log = std::fs::File::create(project.path("cases/live.log")).unwrap();
    let server = Started(Some(command.stdout(log).spawn().unwrap()));
    let boot = eventually("the boot", || {
        Some(project.read("cases/live.log")).filter(|log| log.contains("startup complete"))
    });
    (server, port, boot)
}

#[test]
fn a_running_server_must_serve_the_model_and_write_the_log() {
    let project = Project::new();
    let (_server, port, boot) = start_elsewhere(&project);
    project.write("cases/older.log", boot.replace("0.14.1", "0.9.1"));
    project.write("cases/stopped.log", boot + "INFO:     Shutting down\n");

    let table = [
        ("by-name", "org/real", "live", "passed", ""),
        ("by-alias", "alias", "live", "passed", ""),
        ("other", "org/other", "live", "failed", "the server serves alias, not org/other"),
        ("older", "alias", "older", "failed", "the log is of vLLM 0.9.1, but 0.14.1 answers"),
        ("stopped", "alias", "stopped", "failed", "has been stopped"),
    ];
    for (name, model, log, ..) in table {
        let engine = format!("{{ url = 'http://127.0.0.1:{port}', log = '{log}.log' }}");
        project.case(name, format!("model = '{model}'\nengine = {engine}"));
    }
    project.run("").exits(1);
    for (name, _, _, status, reason) in table {
        project.expect(name, status, reason);
    }
}

#[test]
fn a_running_servers_log_is_followed_when_it_is_rotated() {
    for rotate in [|log: &Path| std::fs::remove_file(log), |log: &Path| std::fs::write(log, "")] {
        let mut project = Project::new();
        project.env("STAND_IN_REQUESTS", project.path("requests.jsonl"));
        let (_server, port, boot) = start_elsewhere(&project);
        project.write("cases/rotated.log", boot);
        let engine = format!("engine = {{ url = 'http://127.0.0.1:{port}', log = 'rotated.log' }}");
        project
            .case("a", format!("model = 'alias'\ntimeouts.settle = '4s'\n{engine}\n{TRANSCRIBE}"));
        let running = project.start("run");
        eventually("the request", || project.has("requests.jsonl").then_some(()));
        rotate(&project.path("cases/rotated.log")).unwrap();
        project.write("cases/rotated.log", format!("{LOST_FRAME}\n"));
        running.wait().exits(1).leads_with("Lost a frame");
    }
}

#[test]
fn an_interrupt_keeps_the_checks_and_the_steps_that_have_ended() {
    for is_running_already in [false, true] {
        let mut project = Project::new();
        project.env("STAND_IN_REQUESTS", project.path("requests.jsonl"));
        project.env("STAND_IN_FAULT", "freeze").env("STAND_IN_MOST_IN_FLIGHT", "2");
        project.env("STAND_IN_REQUEST_SECONDS", "0.1");
        let elsewhere = is_running_already.then(|| start_elsewhere(&project));
        let engine = elsewhere.as_ref().map_or(String::new(), |(_, port, _)| {
            format!("model = 'alias'\nengine.url = 'http://127.0.0.1:{port}'")
        });
        let checks = "[[embed]]\ninputs = ['a']\n[[load]]\nconcurrency = [1, 2, 64]\nrequests = 2";
        let running = project.case("a", format!("{engine}\n{checks}")).start("run --out out");
        eventually("the third step", || {
            let sent = std::fs::read_to_string(project.path("requests.jsonl")).ok()?;
            sent.contains("\"running\": 2").then_some(())
        });
        signal(running.pid(), Signal::SIGINT);
        running.wait().exits(130);
        let checks = &project.expect("a", "error", "interrupted")["checks"];
        assert_eq!(checks[0]["passed"], true);
        assert_eq!([0, 1].map(|step| &checks[1]["load"][step]["complete"]), [true; 2], "{checks}");
    }
}

#[test]
fn after_a_failed_boot_the_script_asks_for_the_served_name() {
    let project = Project::new();
    let server = "args = '--served-model-name alias'\nenv.STAND_IN_FAULT = 'crash-at-boot'";
    project.case("a", format!("{server}\n[[chat]]\nprompt = 'x'")).run("").exits(1);
    let script = project.read("out/cases/a/reproduce.sh");
    assert!(script.contains(r#"{"model":"alias""#), "{script}");
}

#[test]
fn a_private_prompt_that_the_server_logs_is_in_no_report() {
    let mut project = Project::new();
    let logged = "WARNING 01-01 00:00:00 [x.py:1] Long prompt: Is my rash contagious?\n\
                  ERROR 01-01 00:00:00 [x.py:2] Cannot parse 'Is my rash contagious?'";
    project.env("STAND_IN_REQUEST_LOG", logged);
    project.case("a", "[[chat]]\nprompt = 'Is my rash contagious?'\nprivate = true");
    project.run("").exits(1).says("Cannot parse").never_says("contagious");
    project
        .warmcheck("report out --issue a")
        .exits(0)
        .says("Cannot parse")
        .never_says("contagious");
    // The server's own log is kept as it was written.
    for (path, text) in project.files_in("out").iter().filter(|it| !it.0.ends_with("server.log")) {
        assert!(!text.contains("contagious"), "{}", path.display());
    }
}

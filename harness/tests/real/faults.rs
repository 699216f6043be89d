//! A real vLLM that is killed, frozen or interrupted.

use crate::support::{ROOT, Signal, Started, eventually, is_running, signal};
use crate::{Real, server_of};

/// A run whose one check sends ten requests, one after another.
fn start(real: &Real, more: &str) -> Started {
    let check = format!("[[transcribe]]\naudio = '{ROOT}/audio-samples'\nlanguage = 'en'");
    real.case("a", format!("{}{more}\n{check}", server_of("cpu/whisper-tiny")));
    real.start("run --out out")
}

fn await_in_log(real: &Real, part: &str) -> String {
    let log = real.path("out/cases/a/server.log");
    eventually(part, || std::fs::read_to_string(&log).ok().filter(|log| log.contains(part)))
}

/// The ids of the API server and of EngineCore, by their tags in the log.
fn processes(log: &str) -> [u32; 2] {
    ["(APIServer pid=", "(EngineCore pid="].map(|tag| {
        log.split_once(tag).and_then(|(_, rest)| rest.split(')').next()?.parse().ok()).unwrap()
    })
}

/// Sends EngineCore `fault` while the check's requests are under way.
fn strike_mid_request(real: &Real, more: &str, fault: Signal) {
    let running = start(real, more);
    let pids = processes(&await_in_log(real, "POST /v1/audio/transcriptions"));
    signal(pids[1], fault);
    running.wait().exits(1);
    assert!(!pids.into_iter().any(is_running));
}

#[test]
fn an_engine_killed_mid_request_fails_although_vllm_exits_0() {
    let real = Real::new();
    strike_mid_request(&real, "", Signal::SIGKILL);
    assert_eq!(real.expect("a", "failed", "exited unexpectedly")["log"]["outcome"], "died_serving");
}

#[test]
fn an_engine_frozen_behind_a_healthy_server_fails() {
    let real = Real::new();
    strike_mid_request(&real, "timeouts.request = '30s'", Signal::SIGSTOP);
    real.expect("a", "failed", "frozen");
}

#[test]
fn an_engine_that_dies_on_an_import_fails_without_waiting_for_a_stall() {
    let real = Real::new();
    let in_children =
        "import sys\nif '--multiprocessing-fork' in sys.orig_argv:\n    sys.modules['zmq'] = None";
    let server = server_of("cpu/whisper-tiny").replace("env = {", "env = { PYTHONPATH = 'broken',");
    real.write("cases/broken/sitecustomize.py", in_children);
    // A death that went unnoticed would hang the test.
    real.case("a", server + "timeouts = { boot = '9h', stall = '9h' }");
    real.run("").exits(1).leads_with("ModuleNotFoundError: import of zmq halted");
}

#[test]
fn an_interrupt_during_the_boot_leaves_a_report_and_no_process() {
    let real = Real::new();
    let running = start(&real, "");
    let pids = processes(&await_in_log(&real, "(EngineCore pid="));
    signal(running.pid(), Signal::SIGINT);
    running.wait().exits(130);
    real.expect("a", "error", "interrupted");
    assert!(!pids.into_iter().any(is_running));
}

#[test]
fn after_sigkill_of_warmcheck_vllm_ends_by_itself() {
    let real = Real::new();
    let running = start(&real, "");
    let pids = processes(&await_in_log(&real, "(EngineCore pid="));
    drop(running);
    eventually("vLLM to end", || (!pids.into_iter().any(is_running)).then_some(()));
}

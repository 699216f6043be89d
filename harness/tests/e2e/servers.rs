//! Booting, watching and stopping: every way a server can end, and nothing left behind.

use crate::support::{
    Project, Signal, TRANSCRIBE, eventually, is_running, python, signal, stand_in_command,
};

/// The ids of every stand-in that started, and of its child.
fn pids(project: &Project) -> Vec<u32> {
    let boots = project.boots();
    let ids = boots.iter().flat_map(|boot| [boot["pid"].as_u64(), boot["child"].as_u64()]);
    ids.flatten().map(|pid| pid as u32).collect()
}

#[track_caller]
fn assert_nothing_runs(project: &Project) {
    let pids = pids(project);
    assert!(!pids.is_empty() && !pids.iter().any(|&pid| is_running(pid)), "{pids:?}");
}

#[test]
fn every_fault_is_failed_with_its_cause_and_leaves_no_process() {
    // The default time-outs are minutes, so a death that went unnoticed would hang the test.
    let table = [
        ("crash-at-boot", "", "ValueError: No available memory"),
        ("exit-0-at-boot", "", "exited with status 0"),
        ("hang-at-boot", "timeouts.stall = '3s'", "stalled while "),
        ("hang-at-boot", "timeouts.boot = '3s'", "timed out after 3.0s"),
        ("die-on-request", "", "died unexpectedly"),
        ("freeze", "timeouts.request = '1s'", "frozen"),
        ("error-under-200", "", "HTTP 200"),
    ];
    let project = Project::new();
    for (number, (fault, more, _)) in table.iter().enumerate() {
        project.case(
            &number.to_string(),
            format!("env.STAND_IN_FAULT = '{fault},child'\n{more}\n{TRANSCRIBE}"),
        );
    }
    project.run("--jobs 4").exits(1);
    for (number, (_, _, cause)) in table.iter().enumerate() {
        project.expect(&number.to_string(), "failed", cause);
    }
    assert_nothing_runs(&project);
}

#[test]
fn an_engine_that_is_only_slow_is_not_called_frozen() {
    let project = Project::new();
    // As vLLM does, it has stopped working on the request by the time that anyone looks.
    let slow = "env.STAND_IN_REQUEST_SECONDS = 2.05\ntimeouts.request = '2s'";
    project.case("a", format!("{slow}\n{TRANSCRIBE}"));
    project.run("").exits(1).leads_with("timed out after 2.0s").never_says("frozen");
}

#[test]
fn a_progress_bar_that_advances_is_no_stall() {
    let project = Project::new();
    project.case("a", "env = { STAND_IN_FAULT = 'slow-progress', STAND_IN_BOOT_SECONDS = 6 }\ntimeouts.stall = '4s'");
    project.run("").exits(0);
}

#[test]
fn a_silent_kernel_build_is_no_stall_until_it_stops_writing() {
    let project = Project::new();
    project.case("builds", "env = { STAND_IN_FAULT = 'builds-kernel', STAND_IN_BOOT_SECONDS = 7 }\ntimeouts.stall = '4s'");
    project
        .case("stuck", "env.STAND_IN_FAULT = 'builds-kernel,hang-at-boot'\ntimeouts.stall = '3s'");
    project.run("--jobs 2").exits(1).says("download_kernels");
    project.expect("builds", "passed", "");
    project.expect("stuck", "failed", "stalled");
}

#[test]
fn a_silent_download_is_no_stall() {
    let project = Project::new();
    let blob = "hub/hub/models--test--model/blobs/weights.incomplete";
    project.write(blob, "").case("a", "env.STAND_IN_BOOT_SECONDS = 6\ntimeouts.stall = '4s'");
    let running = project.start("run --out out");
    let mut arrived = String::new();
    eventually("the run to end", || {
        arrived.push('.');
        project.write(blob, &arrived).has("out/report.json").then_some(())
    });
    running.wait().exits(0);
}

#[test]
fn a_server_that_ignores_sigterm_is_killed_and_still_passes() {
    let project = Project::new();
    project.case("a", "env.STAND_IN_FAULT = 'ignore-sigterm,child'").run("").exits(0);
    assert_nothing_runs(&project);
}

#[test]
fn an_interrupt_stops_everything_and_still_writes_the_report() {
    for (interrupt, fault) in [(Signal::SIGINT, "hang-at-boot"), (Signal::SIGTERM, "freeze")] {
        let project = Project::new();
        project.case(
            "a",
            format!("env.STAND_IN_FAULT = '{fault},ignore-sigterm,child'\n{TRANSCRIBE}"),
        );
        project.case("b", "env.STAND_IN_FAULT = 'hang-at-boot'");
        let running = project.start("run --out out");
        eventually("a boot", || project.boots().pop());
        signal(running.pid(), interrupt);
        running.wait().exits(130);
        project.expect("a", "error", "interrupted");
        project.expect("b", "error", "interrupted");
        assert_nothing_runs(&project);
    }
}

#[test]
fn after_sigkill_even_a_process_that_left_the_group_ends_by_itself() {
    let project = Project::new();
    let launcher = "setsid sleep 600 & echo $! > stray.tmp; mv stray.tmp stray; exec \"$@\"";
    let command =
        stand_in_command().replacen('[', &format!("['sh', '-c', '{launcher}', 'sh', "), 1);
    project.case(
        "a",
        format!("env.STAND_IN_FAULT = 'hang-at-boot,ignore-sigterm,child'\n[engine]\n{command}"),
    );
    let running = project.start("run");
    eventually("a boot", || project.boots().pop());
    let mut family = pids(&project);
    family.push(project.read("cases/stray").trim().parse().unwrap());
    drop(running);
    eventually("the processes to end", || family.iter().all(|&pid| !is_running(pid)).then_some(()));
}

#[test]
fn a_process_that_left_the_group_and_lost_its_variables_is_ended_too() {
    let project = Project::new();
    let launcher = "setsid env -i sleep 600 & echo $! > stray; exec \"$@\"";
    let command =
        stand_in_command().replacen('[', &format!("['sh', '-c', '{launcher}', 'sh', "), 1);
    project.case("a", format!("[engine]\n{command}")).run("").exits(0);
    let stray = project.read("cases/stray").trim().parse().unwrap();
    eventually("the process to end", || (!is_running(stray)).then_some(()));
}

#[test]
fn what_the_machine_lacks_is_an_error_with_its_fix() {
    let project = Project::new();
    project.case("program", "engine = { command = ['no-such-vllm', 'serve'] }");
    project.case("docker", "engine = { image = 'vllm/vllm-openai:v0.14.1' }");
    project.case("model", "model = './no-such-folder'");
    project.case("setup", "engine = { setup = ['echo no disk; exit 9'] }");
    project.case("offline", "engine = { wheel = 'vllm' }");
    project.run("--offline").exits(3);
    project.expect("program", "error", "no program `no-such-vllm`");
    project.expect("docker", "error", "Docker does not answer");
    project.expect("model", "error", "no-such-folder does not exist");
    project.expect("setup", "error", "no disk");
    project.expect("offline", "error", "warmcheck prepare");
    project.case("red", "env.STAND_IN_FAULT = 'crash-at-boot'").run("--offline").exits(1);
}

#[test]
fn the_cpu_build_says_what_is_missing() {
    let mut project = Project::new();
    project.env("PATH", project.path("empty")).unset("CXX");
    project
        .case("a", "engine = { wheel = 'vllm==0.14.1', build = 'cpu' }")
        .run("")
        .exits(3)
        .says("C++ compiler");
    project.env("CXX", "/bin/sh").run("").exits(3).says("Python is missing");
    assert_eq!(std::fs::read_dir(project.path("cache/environments")).unwrap().count(), 0);
}

#[test]
fn a_launcher_may_place_the_port_itself() {
    let project = Project::new();
    let command = stand_in_command()
        .replace(']', ", 'own/model', '--host', '{host}', '--port={port}', '{args}']");
    project
        .case("a", format!("args = '--x 1'\n[engine]\n{command}\n{TRANSCRIBE}"))
        .run("")
        .exits(0);
    let argv = project.boots()[0]["argv"].clone();
    assert_eq!(
        (&argv[0], &argv[4], argv.as_array().unwrap().len()),
        (&"own/model".into(), &"--x".into(), 6)
    );
}

#[test]
fn when_follows_the_version_that_is_installed() {
    let project = Project::new();
    let launcher = format!(
        "#!/bin/sh\nexec {} {}/harness/tests/stand_in \"$@\"",
        python(),
        crate::support::ROOT
    );
    project
        .write_program("cases/env/bin/vllm", launcher)
        .write("cases/env/lib/python3.12/site-packages/vllm-0.17.0rc1.dist-info/METADATA", "");
    let when = "[[when]]\nvllm = '<0.17'\nargs = '--old'\n[[when]]\nvllm = '>=0.17'\nargs = '--new'\n[[when]]\ngpu = 'H200'\nargs = '--big'";
    project
        .case("a", format!("args = '--plain'\nengine.command = ['env/bin/vllm', 'serve']\n{when}"))
        .run("")
        .exits(0);
    assert_eq!(project.boots()[0]["argv"].as_array().unwrap().last().unwrap(), "--new");
    assert_eq!(project.read("out/cases/a/packages.txt"), "vllm==0.17.0rc1\n");
}

#[test]
fn a_server_elsewhere_is_checked_and_left_running() {
    let mut project = Project::new();
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let url = format!("engine.url = 'http://127.0.0.1:{port}/v1/'\n");
    project.case("a", url.clone() + TRANSCRIBE).run("").exits(1).leads_with("does not answer");

    project.env("STAND_IN_REQUEST_LOG", "ERROR 01-01 00:00:00 [x.py:1] Lost a frame");
    let mut command = project.program(python());
    command.arg(format!("{}/harness/tests/stand_in", crate::support::ROOT));
    command.args(["test/model", "--host", "127.0.0.1", "--port", &port.to_string()]);
    let log = std::fs::File::create(project.path("cases/server.log")).unwrap();
    let server = crate::support::Started(Some(command.stdout(log).spawn().unwrap()));
    let patient = url + "timeouts.boot = '2m'\n";
    project.case("a", patient.clone() + TRANSCRIBE).run("").exits(0).says("not checked");
    let logged = patient + "engine.log = 'server.log'\n";
    project.case("a", &logged).run("").exits(0);
    assert!(
        project.has("cases/snapshots/a@cpu.snap.new"),
        "errors from before the run are not ours"
    );
    project.case("a", logged + TRANSCRIBE).run("").exits(1).leads_with("Lost a frame");
    assert!(is_running(server.pid()));
}

//! A container's life: how it is launched, how its end is noticed, and that it is removed.

use serde_json::Value;

use crate::support::docker::{BASE, containers_of, docker};
use crate::support::{Project, Ran, Signal, Started, TRANSCRIBE, eventually, signal};
use crate::{project, run_tidily};

/// A run whose container hangs in its boot, and that container.
fn hanging(project: &Project, more: &str) -> (Started, String) {
    project.case("hangs", format!("env.STAND_IN_FAULT = 'hang-at-boot'\n{more}"));
    let _ = std::fs::remove_dir_all(project.path("out"));
    let running = project.start("run hangs --out out");
    let log = project.path("out/cases/hangs/server.log");
    eventually("the boot", || {
        std::fs::read_to_string(&log).ok().filter(|log| log.contains("No available"))
    });
    let container = containers_of(running.pid()).remove(0);
    (running, container)
}

#[test]
fn a_container_passes_on_either_network_and_its_script_repeats_it() {
    let project = project();
    project.case("bridged", format!("engine.setup = ['echo WARNING: noise']\n{TRANSCRIBE}"));
    project.case("host", format!("engine.network = 'host'\n{TRANSCRIBE}"));
    run_tidily(&project, "").exits(0);
    let log = project.read("out/cases/bridged/server.log");
    assert!(log.contains("Shutting down") && !log.contains("noise"), "{log}");
    Ran::from(project.program(project.path("out/cases/bridged/reproduce.sh")).output().unwrap())
        .exits(0)
        .says("young man");
}

#[test]
fn a_container_that_dies_keeps_its_whole_log_and_cause() {
    let project = project();
    project.case("boot", "env.STAND_IN_FAULT = 'crash-at-boot'");
    project.case("request", format!("env.STAND_IN_FAULT = 'die-on-request'\n{TRANSCRIBE}"));
    project.case("instant", "engine.workdir = '/'\nengine.from = 'quits'");
    project.case("setup", "engine.setup = ['echo no mirror; false']");
    let quits =
        format!("\n[engines.quits]\nimage = '{BASE}'\ncommand = ['sh', '-c', 'printf farewell']");
    project.write("cases/warmcheck.toml", project.read("cases/warmcheck.toml") + &quits);
    run_tidily(&project, "--jobs 2").exits(1);
    project.expect("boot", "failed", "ValueError: No available memory");
    project.expect("request", "failed", "died");
    project.expect("instant", "failed", "exited with status 0 after `farewell`");
    project.expect("setup", "error", "no mirror");
}

#[test]
fn a_silent_kernel_build_in_a_container_is_no_stall() {
    let project = project();
    project.case("a", "env = { STAND_IN_FAULT = 'builds-kernel', STAND_IN_BOOT_SECONDS = 7 }\ntimeouts.stall = '4s'");
    run_tidily(&project, "").exits(0);
}

#[test]
fn a_load_sees_a_containers_memory_grow() {
    let project = project();
    let load = "[[load]]\nconcurrency = 4\nrequests = 200\nlimits.memory_growth = '40 MB'";
    // While the disk is busy, Docker can take seconds over one reading. The run then asks for a longer step.
    let mut runs = [0.1, 0.3, 1.0, 3.0].into_iter().map(|seconds| {
        let variables =
            format!("env = {{ STAND_IN_REQUEST_SECONDS = {seconds}, STAND_IN_LEAK_MB = 1 }}");
        run_tidily(project.case("leaks", format!("{variables}\n{load}")), "")
    });
    runs.find(|ran| !ran.stdout.contains("readings came too seldom")).unwrap().exits(1);
    project.expect("leaks", "failed", "memory_growth is ");
}

#[test]
fn a_container_is_launched_as_in_production_and_an_interrupt_removes_it() {
    let mut project = project();
    project.env("HF_TOKEN", "hub-t0ken-value").write("cases/weights/config.json", "{}");
    let (running, container) = hanging(&project, "model = './weights'");
    let inspected: Value =
        serde_json::from_str(&docker(&format!("inspect {container}")).stdout).unwrap();
    let (host, variables) =
        (&inspected[0]["HostConfig"], inspected[0]["Config"]["Env"].to_string());
    assert_eq!(host["IpcMode"], "host");
    let published: Vec<&Value> =
        inspected[0]["NetworkSettings"]["Ports"].as_object().unwrap().values().collect();
    assert_eq!(
        (published.len(), &published[0][0]["HostIp"], published[0].get(1)),
        (1, &"127.0.0.1".into(), None)
    );
    assert!(
        variables.contains("HF_TOKEN=hub-t0ken-value")
            && variables.contains("NVIDIA_VISIBLE_DEVICES=void")
    );
    let mount = |source: &str| {
        let source = project.path(source).display().to_string();
        host["Mounts"]
            .as_array()
            .unwrap()
            .iter()
            .find(|mount| mount["Source"] == source)
            .unwrap()
            .clone()
    };
    assert_eq!(mount("hub")["Target"], "/root/.cache/huggingface");
    assert_eq!(mount("cases/weights")["ReadOnly"], true);

    let pid = running.pid();
    signal(pid, Signal::SIGTERM);
    running.wait().exits(130);
    assert!(containers_of(pid).is_empty());
}

#[test]
fn a_killed_runs_container_is_swept_and_a_living_runs_or_a_strangers_never() {
    let (living_project, project) = (project(), project());
    let (living, _) = hanging(&living_project, "");
    let stranger = docker(&format!(
        "run --detach --rm --label org.testcontainers.managed-by=testcontainers {BASE} sleep 300"
    ));
    let stranger = stranger.exits(0).stdout.trim().to_owned();
    project.case("fine", "");
    for sweeper in ["run fine", "clean"] {
        let (killed, _) = hanging(&project, "");
        let pid = killed.pid();
        drop(killed);
        project.warmcheck(sweeper).exits(0);
        eventually("its removal", || containers_of(pid).is_empty().then_some(()));
    }
    assert_eq!(containers_of(living.pid()).len(), 1);
    docker(&format!("kill {stranger}")).exits(0);
    signal(living.pid(), Signal::SIGINT);
    living.wait().exits(130);
}

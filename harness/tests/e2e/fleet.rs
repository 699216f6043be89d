//! Shards, the runner matrix, pins, and the files that `init` writes for CI.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::nvml::{self, Machine};
use crate::support::{Project, ROOT};

fn listed(project: &Project, more: &str) -> Value {
    serde_json::from_str(&project.warmcheck(&format!("list {more}")).exits(0).stdout).unwrap()
}

fn names(report: &Value) -> Vec<String> {
    let cases = report["cases"].as_array().unwrap();
    cases.iter().map(|case| case["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn shards_are_the_same_on_every_machine_and_share_out_each_kind_of_case() {
    let mut project = Project::new();
    project.case("cpu/a", "").case("cpu/b", "").case("cpu/c", "");
    project
        .case("gpu/a", "gpu.models = ['H200', 'L4']")
        .case("gpu/b", "gpu.models = ['l4', 'h200']");
    let shards = |project: &Project| {
        [1, 2].map(|k| names(&listed(project, &format!("--json --shard {k}/2"))))
    };
    let without_gpu = shards(&project);
    let mut all = without_gpu.concat();
    all.sort();
    assert_eq!(all, names(&listed(&project, "--json")));
    assert!(without_gpu.iter().all(|shard| shard.iter().any(|name| name.starts_with("gpu/"))));

    let machine = Machine::with(&[nvml::H200]);
    project.use_gpus(&machine).run("--shard 2/2").exits(0);
    assert_eq!(names(&project.json("out/report.json")), without_gpu[1]);
    assert_eq!(shards(&project), without_gpu);
}

#[test]
fn a_required_runner_that_lacks_a_shard_is_red() {
    let project = Project::new();
    project.case("a", "").case("b", "").warmcheck("run --shard 1/2 --out night/1").exits(0);
    project.warmcheck("report night --require cpu").exits(1).says("shard 2/2 of the cpu runner");
    project.warmcheck("run --shard 2/2 --out night/2").exits(0);
    project.warmcheck("report night --require cpu").exits(0);
}

#[test]
fn an_empty_shard_says_why_and_is_not_green() {
    let project = Project::new();
    project.case("a", "").run("--shard 2/2").exits(4).says("shard 2/2 is empty, because");
    project.run("--shard 0/2").exits(2).says("K from 1 to N");
}

#[test]
fn the_matrix_has_one_runner_for_each_model() {
    let project = Project::new();
    let labels = |more: &str| {
        let runners = listed(&project, more)["include"].as_array().unwrap().clone();
        runners.iter().map(|it| it["label"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    project.case("cpu", "");
    let alone = json!({ "include": [{ "label": "cpu", "require": "cpu", "gpu": false }] });
    assert_eq!(listed(&project, "--matrix"), alone);
    project.case("any", "[gpu]");
    assert_eq!(labels("--matrix"), "gpu");
    project
        .case("a", "gpu.models = ['L40S', '5090']")
        .case("b", "gpu.models = ['l40s', 'RTX 5090']");
    assert_eq!(labels("--matrix"), "l40s rtx-5090");
    assert_eq!(labels("--matrix='H200, L4,'"), "h200 l4");
    project.warmcheck("list --matrix nothing").exits(2);
}

/// A Docker socket whose registry has one image and never lets it be pulled. Gives the requests.
fn mock_docker(project: &mut Project) -> (tempfile::TempDir, Arc<Mutex<Vec<String>>>) {
    let (folder, requests) = (tempfile::tempdir().unwrap(), Arc::new(Mutex::new(Vec::new())));
    let socket = folder.path().join("docker.sock");
    project.env("DOCKER_HOST", format!("unix://{}", socket.display()));
    project.env("DOCKER_AUTH_CONFIG", "{}");
    let (listener, seen) = (UnixListener::bind(socket).unwrap(), Arc::clone(&requests));
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let request = head.first().cloned().unwrap_or_default();
            let (status, body) = match &request {
                it if it.contains("/_ping") => (200, "OK"),
                it if it.contains("/distribution/acme/vllm:nightly/json") => {
                    (200, r#"{"Descriptor": {"digest": "sha256:abc"}, "Platforms": []}"#)
                }
                _ => (404, r#"{"message": "not found"}"#),
            };
            seen.lock().unwrap().push(request);
            let head = format!("HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length");
            let _ = write!(&stream, "{head}: {}\r\n\r\n{body}", body.len());
        }
    });
    (folder, requests)
}

#[test]
fn a_floating_tag_is_pinned_without_a_pull_and_then_pulled_by_digest() {
    let mut project = Project::new();
    let (_socket, requests) = mock_docker(&mut project);
    let pulls = || {
        let mut all = requests.lock().unwrap().clone();
        all.retain(|request| request.contains("/images/create"));
        all
    };
    project.case("floating", "engine = { image = 'acme/vllm:nightly' }");
    project.case("local", "engine = { image = 'mine' }\n[gpu]");
    project.case("release", "engine = { image = 'acme/vllm:v0.9.2' }");
    let listing = project.warmcheck("list --write-pins pins.json").exits(0);
    listing.says("note: cannot pin mine").never_says("cannot pin acme");
    let pinned = json!({ "acme/vllm:nightly": "acme/vllm@sha256:abc" });
    assert_eq!((&project.json("pins.json")["images"], pulls().len()), (&pinned, 0));

    project.run("floating --pins pins.json").exits(3);
    assert!(pulls().len() == 1 && pulls()[0].contains("tag=sha256%3Aabc"), "{:?}", pulls());
}

#[test]
fn a_floating_requirement_keeps_its_pin_when_a_newer_release_appears() {
    let mut project = Project::new();
    let uv = r#"#!/bin/sh
        case "$*" in
            *"pip compile"*) echo "vllm==$NEWEST" > pinned.txt ;;
            *"pip install"*) for last; do :; done; echo "error: asked for $last"; exit 1 ;;
        esac"#;
    project.write_program("uv", uv);
    project.env("WARMCHECK_UV", project.path("uv")).env("NEWEST", "0.14.0");
    project.case("a", "engine = { wheel = 'vllm>=0.14', python = '3' }");
    project.warmcheck("list --write-pins pins.json").exits(0);
    project.warmcheck("list --engine 'wheel:vllm<1' --write-pins pins.json").exits(0);
    project.env("NEWEST", "0.15.0");
    project.run("--pins pins.json").says("asked for vllm==0.14.0");
    project.run("--pins pins.json --engine 'wheel:vllm<1'").says("asked for vllm==0.14.0");
    project.run("").says("asked for vllm==0.15.0");
}

#[test]
fn a_file_that_holds_no_pins_is_neither_used_nor_replaced() {
    let project = Project::new();
    project.case("a", "").write("notes.json", "{}");
    project.run("--pins absent.json").exits(2).says("absent.json holds no pins");
    project.warmcheck("list --write-pins notes.json").exits(2).says("notes.json holds no pins");
    assert_eq!(project.read("notes.json"), "{}");
}

#[test]
fn without_slurm_each_case_is_an_error() {
    let mut project = Project::new();
    project.env("PATH", project.path("no-programs"));
    project.case("a", "[gpu]").run("--slurm").exits(3);
    project.expect("a", "error", "--slurm needs a working sinfo");
}

#[test]
fn init_writes_workflows_and_a_profile_and_replaces_nothing() {
    let project = Project::on_this_machine();
    let (nightly, upgrade) =
        (".github/workflows/warmcheck-nightly.yml", ".github/workflows/warmcheck-pre-upgrade.yml");
    project.write(upgrade, "mine");
    project.warmcheck("init --github --nextest --suite './tests/a: #b'").exits(0).says("kept ");
    let workflow: Value = serde_saphyr::from_str(&project.read(nightly)).unwrap();
    assert_eq!(workflow["env"]["WARMCHECK_SUITE"], "tests/a: #b");
    assert_eq!(project.read(upgrade), "mine");
    assert_eq!(
        project.read(".config/nextest.toml"),
        project.read(format!("{ROOT}/harness/warmcheck/templates/nextest.toml"))
    );
    assert!(!project.has("tests"));
    project.warmcheck("init --nextest").exits(0).says("[profile.vllm]");
}

//! `--serve` and `--import`, which stand for a suite.

use crate::support::nvml::{self, Machine};
use crate::support::{Project, ROOT, Ran, http, python};

/// An empty folder, on a machine whose `vllm` is the stand-in.
fn empty_project() -> Project {
    let mut project = Project::new();
    std::fs::remove_dir_all(project.path("cases")).unwrap();
    let program =
        format!("#!/bin/sh\nexec '{}' -S '{ROOT}/harness/tests/stand_in' \"$@\"", python());
    let path = format!("{}:{}", project.path("bin").display(), std::env::var("PATH").unwrap());
    project.env("PATH", path).env("WARMCHECK_PROBES", "basics").write_program("bin/vllm", program);
    project
}

#[track_caller]
fn expect_first_progress(ran: &Ran, line: &str) {
    assert_eq!(ran.stderr.lines().next(), Some(line), "{}", ran.text());
}

#[test]
fn the_first_line_of_progress_says_what_a_bare_version_stands_for() {
    let mut project = empty_project();
    project.write(
        "compose.yaml",
        "services:\n  asr:\n    image: acme/vllm:v0.9.1\n    command: org/asr",
    );
    let expect = |project: &Project, line: &str, engines: [&str; 2]| {
        for (source, engine) in ["--serve org/model", "--import compose.yaml"].iter().zip(engines) {
            // Nothing is installed, so each comparison ends by naming the engine that it lacks.
            let ran = project.warmcheck(&format!("compare 0.35.0 0.36.0 {source} --offline"));
            expect_first_progress(&ran.exits(3).leads_with(engine), line);
        }
        expect_first_progress(
            &project.warmcheck("bisect 0.35.0 0.36.0 --serve m --offline --engines 0.35.1"),
            line,
        );
    };
    let line = "using the CPU build of vLLM 0.35.0 and 0.36.0, since there is no GPU here";
    expect(&project, line, ["vllm==0.35.0"; 2]);

    let machine = Machine::with(&[nvml::L40S]);
    let line = "using the wheel of vLLM 0.35.0 and 0.36.0, since there is no usable Docker here";
    expect(project.use_gpus(&machine), line, ["vllm==0.35.0"; 2]);

    let docker = http::serve(|request| {
        let status = if request.contains("/images/") { "404 Not Found" } else { "200 OK" };
        let body = r#"{"Version": "28.0.0", "ApiVersion": "1.48", "message": "none"}"#;
        format!("HTTP/1.1 {status}\r\nConnection: close\r\n\r\n{body}").into()
    });
    project.env("DOCKER_HOST", format!("tcp://{docker}"));
    let images = ["vllm/vllm-openai:v0.35.0", "acme/vllm:v0.35.0"];
    expect(&project, "using the image of vLLM 0.35.0 and 0.36.0", images);
    assert!(!project.has("cases"));
}

#[test]
fn serve_takes_a_line_as_vllm_does_with_paths_from_the_working_folder() {
    let project = empty_project();
    project.write("models/my model/config.json", "{}");
    for start in ["", "vllm serve "] {
        let line =
            format!(r#"--offline --serve "{start}'models/my model' --dtype float32 --port 9""#);
        project.run(&line).exits(3).says("left out --port");
        let server = &project.result("my-model")["server"];
        assert_eq!(server["model"], project.path("models/my model").to_str().unwrap());
        assert_eq!(server["flags"], serde_json::json!(["--dtype float32"]));
    }
    project.run("--serve '--dtype float32'").exits(2).says("no model");
    project.run("--offline --serve 'm --api-key hunter2hunter2'").never_says("hunter2");
    project.expect_nowhere_in("out", "hunter2");
    project.run("").exits(2).says("--serve");
}

#[test]
fn import_runs_a_deployment_and_writes_only_the_results() {
    let mut project = empty_project();
    project.write("deploy/weights/config.json", "{}");
    project.write("deploy/start.sh", "vllm serve ./weights --max-model-len 448\n");
    let machine = Machine::with(&[nvml::L40S]);
    project.use_gpus(&machine).env("CI", "true");
    let before = project.files_in("").len();
    project.run("--import deploy/start.sh").exits(0).says("no baseline").never_says("accept");
    let boot = &project.boots()[0];
    assert_eq!(boot["argv"][1], project.path("deploy/weights").to_str().unwrap());

    for ours in ["out", "cache"] {
        std::fs::remove_dir_all(project.path(ours)).unwrap();
    }
    assert_eq!(project.files_in("").len(), before + 1, "only the stand-in's record is new");
}

#[test]
fn a_suite_that_happens_to_be_there_is_neither_read_nor_written() {
    let mut project = empty_project();
    project.case("model", "not TOML").write("cases/snapshots/model@nvidia-l40s.snap", "damaged");
    project.write("start.sh", "vllm serve org/model");
    let machine = Machine::with(&[nvml::L40S]);
    project.use_gpus(&machine).run("--import start.sh").exits(0);
    assert_eq!(project.files_in("cases").len(), 2);
}

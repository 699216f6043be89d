//! `wheel` engines through the real uv, on the stand-in packed as a wheel.

use crate::support::{Project, TRANSCRIBE, wheel};

fn environments(project: &Project) -> usize {
    std::fs::read_dir(project.path("cache/environments")).unwrap().count()
}

#[test]
fn an_environment_is_keyed_by_content_and_never_left_half_built() {
    let project = Project::new();
    wheel::pack(&project.path("cases"), "90.1");
    project.case("a", format!("engine.wheel = 'vllm-90.1-py3-none-any.whl[audio]'\n{TRANSCRIBE}"));
    let racers = [project.start("run"), project.start("run")].map(|run| run.wait().exits(0).text());
    assert_eq!(racers.iter().filter(|said| said.contains("installing vllm")).count(), 1);
    project.run("--offline").exits(0).never_says("installing");

    project
        .write("cases/vllm-90.1-py3-none-any.whl", "no longer a wheel")
        .run("")
        .exits(3)
        .leads_with("cannot install");
    assert_eq!(environments(&project), 1);
}

#[test]
fn a_run_searches_for_a_python_once_however_many_environments_it_makes() {
    let mut project = Project::new();
    let (searches, python) = (project.path("searches"), crate::support::python());
    project.write_program(
        "shims/python",
        format!("#!/bin/sh\necho >> {searches:?}\nexec {python} \"$@\""),
    );
    project.env("UV_PYTHON", project.path("shims/python"));
    for version in ["90.1", "90.2", "90.3"] {
        wheel::pack(&project.path("cases"), version);
        project.case(version, format!("engine.wheel = 'vllm-{version}-py3-none-any.whl'"));
    }
    project.run("").exits(0);
    assert_eq!((environments(&project), project.read("searches").lines().count()), (3, 1));
}

#[test]
fn a_floating_requirement_follows_its_index_and_a_version_keeps_it() {
    let mut project = Project::new();
    project.case("a", "engine = { wheel = 'vllm>=90', index = 'wheels' }");
    project.env("UV_PYTHON", crate::support::python());
    let version_with = |more: &str| {
        project.run(more).exits(0);
        project.result("a")["log"]["version"].clone()
    };
    wheel::pack(&project.path("cases/wheels"), "90.1");
    assert_eq!(version_with(""), "90.1");
    wheel::pack(&project.path("cases/wheels"), "90.2");
    assert_eq!(version_with("--offline"), "90.1");
    assert_eq!(version_with(""), "90.2");
    assert_eq!(version_with("--engine 90.1"), "90.1");
    assert_eq!(environments(&project), 2);
}

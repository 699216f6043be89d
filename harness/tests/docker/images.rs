//! Images derived from another: built once, and holding the vLLM that was asked for.

use crate::support::docker::{BASE, docker};
use crate::support::{Project, TRANSCRIBE, wheel};
use crate::{project, run_tidily};

fn version_that_ran(project: &Project) -> String {
    let result = project.result("a");
    assert_eq!(result["log"]["version"], result["engine"]["version"]);
    result["log"]["version"].as_str().unwrap().to_owned()
}

#[test]
fn a_wheel_over_an_image_is_what_runs_and_the_image_is_built_once() {
    let project = project();
    ["90.1", "90.2"].iter().for_each(|version| wheel::pack(&project.path("cases"), version));
    let over =
        |image: &str, more: &str| format!("[engine]\nimage = '{image}'\n{more}\n{TRANSCRIBE}");
    project.case("a", over(BASE, "wheel = 'vllm-90.1-py3-none-any.whl'"));
    run_tidily(&project, "").exits(0).says("building");
    assert_eq!(version_that_ran(&project), "90.1");
    run_tidily(&project, "--offline").exits(0).never_says("building");

    // The first derived image has a vLLM, as vLLM's own images do.
    let script = project.read("out/cases/a/reproduce.sh");
    let with_vllm =
        script.split_whitespace().find(|word| word.starts_with("warmcheck-derived:")).unwrap();
    project.case("a", over(with_vllm, "extras = ['audio']"));
    run_tidily(&project, "").exits(0);
    assert_eq!(version_that_ran(&project), "90.1");
    run_tidily(&project, "--engine wheel:cases/vllm-90.2-py3-none-any.whl").exits(0);
    assert_eq!(version_that_ran(&project), "90.2");

    project.case("a", over(with_vllm, "install = ['vllm-90.2-py3-none-any.whl']"));
    run_tidily(&project, "").exits(3).leads_with("90.2 was installed instead of 90.1");
    docker(&format!("image rm --force {with_vllm}"));
}

#[test]
fn a_dockerfile_is_built_and_a_failing_step_is_named() {
    let project = project();
    let base = "[engine]\nfrom = 'built'\n".to_owned() + TRANSCRIBE;
    let settings =
        project.read("cases/warmcheck.toml").replace("[defaults.engine]", "[engines.built]");
    project.write(
        "cases/warmcheck.toml",
        settings.replace(&format!("image = '{BASE}'"), "dockerfile = 'Dockerfile'"),
    );
    project
        .write("cases/Dockerfile", format!("FROM {BASE}\nENV STAND_IN_VERSION=91.0"))
        .case("a", &base);
    run_tidily(&project, "").exits(0);
    assert_eq!(project.result("a")["log"]["version"], "91.0");
    project.write(
        "cases/Dockerfile",
        format!("FROM {BASE}\nRUN echo 'error: no such thing' >&2; false"),
    );
    run_tidily(&project, "").exits(3).leads_with("no such thing");
}

#[test]
fn debian_packages_are_added_to_an_image() {
    let project = project();
    project.case("a", "[engine]\napt = ['hello']\nnetwork = 'host'\nsetup = ['hello']");
    run_tidily(&project, "").exits(0);
}

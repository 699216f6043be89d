//! The `cargo test` front, run as cargo and nextest run it.

use crate::support::targets::cases_target;
use crate::support::{Project, Ran, TRANSCRIBE};

fn project() -> Project {
    let mut project = Project::new();
    project.env("WARMCHECK_SUITE", "cases").env("WARMCHECK_OUT", "out");
    project.case("cpu/fine", TRANSCRIBE).case("cpu/also fine", "").case("gpu/big", "[gpu]");
    project.case("cpu/dead", "env.STAND_IN_FAULT = 'crash-at-boot'");
    project
}

fn test(project: &Project, arguments: &[&str]) -> Ran {
    project.program(cases_target()).args(arguments).output().unwrap().into()
}

#[test]
fn the_listing_is_that_of_the_command_line_with_skipped_cases_ignored() {
    let project = project();
    let listed = test(&project, &["--list", "--format", "terse"]).exits(0).stdout;
    assert!(
        listed.starts_with("cpu/also fine: test\ncpu/dead: test\ncpu/fine: test\ngpu/big: test\n"),
        "{listed}"
    );
    test(&project, &["--list", "--format", "terse", "--ignored"])
        .exits(0)
        .says("gpu/big")
        .never_says("cpu/");
    assert!(project.boots().is_empty() && !project.has("out"));
}

#[test]
fn trials_share_boots_and_a_failure_leads_with_its_cause() {
    let project = project();
    let ran = test(&project, &[]).exits(1).says("2 passed; 1 failed; 1 ignored");
    let failure = ran.stdout.split("---- cpu/dead ----\n").nth(1).unwrap();
    assert!(
        failure.lines().next().unwrap().contains("ValueError: No available memory"),
        "{failure}"
    );
    assert_eq!(project.boots().len(), 2);
    project.expect("cpu/fine", "passed", "");
}

#[test]
fn a_case_that_cannot_run_or_a_bad_suite_is_never_a_pass() {
    let project = project();
    test(&project, &["--exact", "gpu/big", "--ignored"]).exits(3).says("needs a GPU");
    test(project.case("slip", "modle = 'm'"), &["--list"]).exits(2).says("did you mean `model`?");
}

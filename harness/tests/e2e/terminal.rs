//! What the terminal says while a command runs, `--help`, and `--keep`.

use std::fs::File;

use crate::support::{Project, Signal, Started, TRANSCRIBE, eventually, is_running, signal};

const BOOT_ERROR: &str = "No available memory";

fn with_broken_variant() -> Project {
    let project = Project::new();
    project
        .settings("[variants.broken]\nenv.STAND_IN_FAULT = 'crash-at-boot'")
        .case("a", TRANSCRIBE);
    project
}

#[test]
fn a_boot_error_is_printed_once() {
    let project = with_broken_variant();
    for line in ["run --engine broken", "compare stand-in broken"] {
        let ran = project.warmcheck(line).exits(1).leads_with(BOOT_ERROR);
        assert_eq!(ran.text().matches(BOOT_ERROR).count(), 1, "{}", ran.text());
    }
}

#[test]
fn compare_gives_each_verdict_as_its_case_ends() {
    let project = with_broken_variant();
    project.case("b", TRANSCRIBE).warmcheck("run --out monday").exits(0);
    for old in ["stand-in", "monday"] {
        let ran = project.warmcheck(&format!("compare {old} broken")).exits(1);
        assert!(ran.stdout.starts_with("NOT SAFE"));
        let verdicts = Vec::from_iter(ran.stderr.lines().filter(|it| it.starts_with("regressed ")));
        assert!(verdicts.len() == 2 && verdicts[0].contains(BOOT_ERROR), "{}", ran.stderr);
    }
    project.warmcheck("compare broken monday").says("fixed a").says("fixed b");
}

#[test]
fn the_time_left_is_estimated_from_the_cases_that_have_ended() {
    let project = Project::new();
    project.case("a", TRANSCRIBE).case("b", TRANSCRIBE).case("c", TRANSCRIBE);
    project.run("--isolate").exits(0).says("1 of 3 done, about ").never_says("0 of 3");
    project.warmcheck("compare stand-in stand-in").exits(0).says("0 of 3 done, about ");
}

#[test]
fn help_groups_its_options() {
    let project = Project::new();
    for command in ["run", "compare", "bisect"] {
        let help = project.warmcheck(&format!("{command} --help")).exits(0).stdout;
        let table = [
            ("Which cases", "--serve"),
            ("How to test", "--probes"),
            ("Results", "--out"),
            ("This machine", "--gpus"),
            ("Clusters", "--slurm"),
        ];
        for (heading, option) in table {
            let group = help.split("\n\n").find(|group| group.starts_with(heading));
            assert!(group.is_some_and(|group| group.contains(option)), "{option}: {help}");
        }
    }
}

#[test]
fn keep_leaves_only_a_red_cases_server_up_until_an_interrupt() {
    let project = Project::new();
    project.case("a", TRANSCRIBE).run("--keep").exits(0).never_says("stays up");

    for probes in ["none", "basics"] {
        project.case("a", "[[chat]]\nprompt = 'Hi'\ncontains = 'never'");
        let mut command = project.command(&format!("run --keep --out out --probes {probes}"));
        command.stdout(File::create(project.path("results")).unwrap());
        command.stderr(File::create(project.path("progress")).unwrap());
        let running = Started(Some(command.spawn().unwrap()));
        let url = eventually("the notice", || {
            let progress = project.read("progress");
            Some(progress.split_once("stays up at ")?.1.split_once("; Ctrl-C")?.0.to_owned())
        });
        project.expect_in("results", &["failed a"]);
        let mut curl = project.program("curl");
        assert!(
            curl.args(["-sf", "--noproxy", "*", &format!("{url}/health")])
                .status()
                .unwrap()
                .success()
        );

        signal(running.pid(), Signal::SIGINT);
        running.wait().exits(1);
        project.expect("a", "failed", "never");
        assert!(!is_running(project.boots().last().unwrap()["pid"].as_u64().unwrap() as u32));
    }
    project
        .case("a", "env.STAND_IN_FAULT = 'crash-at-boot'")
        .run("--keep")
        .exits(1)
        .never_says("stays up");
}

//! Follows docs/guide.md: writes its files and runs its commands, in order.
//!
//! The stand-in plays both releases, unless GUIDE_ON_REAL_VLLM is set. `ci/checks/guide` sets it.

use regex::Regex;

use crate::support::{Project, ROOT, TRANSCRIBE, take_turn, wheel};

const RELEASES: [&str; 2] = ["0.14.1", "0.36.0"];
/// The stand-in imitates the regression that the guide has its reader approve.
const SLOW_START: &str =
    "[[defaults.when]]\nvllm = '>=0.36'\nenv.STAND_IN_FIRST_REQUEST_SECONDS = 2";

/// Leaves the folder `night`, in which the case failed.
fn have_red_night(project: &Project) {
    let case = project.read("cases/speech.toml");
    project.case("speech", format!("{case}\n{TRANSCRIBE}text = 'other words'"));
    project.warmcheck("run --out night").exits(1);
    project.case("speech", case);
}

#[test]
fn every_command_of_the_guide_succeeds() {
    let is_real = std::env::var_os("GUIDE_ON_REAL_VLLM").is_some();
    let _turn = is_real.then(|| take_turn("real-vllm"));
    let mut project = if is_real { Project::on_this_machine() } else { Project::new() };
    if !is_real {
        // The imported case has no check but the probes.
        project.env("WARMCHECK_PROBES", "basics");
    }
    for release in RELEASES {
        // A local version wins over PyPI's wheel of the same release.
        wheel::pack(&project.path("wheels"), &format!("{release}+test"));
    }
    let guide = project.read(format!("{ROOT}/docs/guide.md"));
    let mut commands = 0;
    for block in Regex::new(r"(?s)```(\w+)\n(.*?)```").unwrap().captures_iter(&guide) {
        let (language, mut text) = (&block[1], block[2].to_owned());
        if ["yaml", "toml"].contains(&language) {
            if !is_real {
                text = text.replace("build = \"cpu\"", "index = \"../wheels\"");
                text = text.replace("[defaults.env]", &format!("{SLOW_START}\n[defaults.env]"));
            }
            let file = text.lines().next().unwrap().strip_prefix("# ").unwrap();
            let before = if project.has(file) { project.read(file) } else { String::new() };
            project.write(file, format!("{before}\n{text}"));
            continue;
        }
        if text.contains(" night") {
            have_red_night(&project);
        }
        let prompt = if language == "console" { "$ warmcheck " } else { "warmcheck " };
        for line in text.lines().filter_map(|line| line.strip_prefix(prompt)) {
            let ran = project.warmcheck(line);
            println!("$ warmcheck {line}\n{}", ran.stdout);
            // Two real releases differ in ways that the guide has its reader review.
            let needs_review = ["REVIEW", "NOT SAFE"].iter().any(|it| ran.stdout.starts_with(it));
            ran.exits(i32::from(needs_review && line.starts_with("compare")));
            commands += 1;
        }
    }
    assert_eq!(commands, 14);
    let ticket = project.read("ticket/summary.md");
    assert!(RELEASES.iter().all(|release| ticket.contains(release)), "{ticket}");
    assert!(ticket.contains("**APPROVED**"), "{ticket}");
    assert!(ticket.contains("production itself (speech)"), "{ticket}");
}

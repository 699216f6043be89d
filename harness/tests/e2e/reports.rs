//! What a run, a comparison and a merge print and write.

use std::process::Stdio;

use crate::support::nvml::{H200, L40S, Machine, Model};
use crate::support::{Project, Ran, TRANSCRIBE, python, stand_in_command};

const TOKEN: &str = "hf_aBcDeFgHiJkLmNoPqRsTuVwXyZ01234567";
const REPORTS: [&str; 4] = ["report.json", "junit.xml", "summary.md", "report.html"];

/// Reads a report with Python's own parsers, and prints the elements that it has.
const ELEMENTS: &str = "
import sys, html.parser, xml.etree.ElementTree as xml
class Tags(html.parser.HTMLParser):
    def handle_starttag(self, tag, attributes): print(tag, *dict(attributes))
if sys.argv[1].endswith('.xml'): print(*(each.tag for each in xml.parse(sys.argv[1]).iter()))
else: Tags().feed(open(sys.argv[1], encoding='utf-8').read())
";

fn crashing() -> String {
    format!("env = {{ STAND_IN_FAULT = 'crash-at-boot' }}\n{TRANSCRIBE}")
}

#[test]
fn markup_control_characters_and_a_token_come_out_inert_in_every_format() {
    let hostile = format!(
        r"<script>alert(1)</script><img src=x onerror=alert(2)> ]]> \u001b]0;title\u0007\u001b[2J\b {TOKEN} ##[error]forged\n::error::forged"
    );
    let mut project = Project::new();
    project.env("HF_TOKEN", TOKEN).env("GITHUB_ACTIONS", "true");
    let error = "ERROR 01-01 00:00:00 [api_server.py:1]";
    let case = |env: &str| format!("{env}\n[[chat]]\nprompt = 'Say red.'\ncontains = ['red']\n");
    project.case("a", case("env = { STAND_IN_ANSWER = 'red' }"));
    project.warmcheck("run --out old").exits(0);
    project.case(
        "a",
        case(&format!(
            r#"env = {{ STAND_IN_BOOT_LOG = "{error} {hostile}", STAND_IN_ANSWER = "{hostile}" }}"#
        )),
    );

    let commands = [("out", "run"), ("compared", "compare old out"), ("merged", "report old out")];
    for (folder, command) in commands {
        let ran = project.warmcheck(&format!("{command} --out {folder}"));
        let printed =
            ran.exits(1).says("<script>alert(1)").never_says(TOKEN).never_says("##[").text();
        let steers = |text: &str| text.contains(|c: char| c.is_control() && !"\n\t".contains(c));
        assert!(!steers(&printed), "{printed}");
        for command in printed.lines().filter(|line| line.trim_start().starts_with("::")) {
            assert!(command.starts_with("::error file=cases/a.toml,"), "{command}");
        }
        for (path, content) in project.files_in(folder) {
            assert!(!content.contains(TOKEN), "{}", path.display());
        }
        for file in REPORTS.map(|file| format!("{folder}/{file}")) {
            let content = project.read(&file);
            assert!(content.contains("alert(1)") && !steers(&content), "{file}");
            if !file.ends_with(".json") {
                let parsed = Ran::from(
                    project.program(python()).args(["-c", ELEMENTS, &file]).output().unwrap(),
                );
                parsed.exits(0).never_says("script").never_says("onerror");
            }
        }
    }
    assert!(project.result("a")["checks"][0]["actual"].as_str().unwrap().contains("<script>"));
}

#[test]
fn results_go_to_stdout_and_plain_progress_to_stderr() {
    let project = Project::new();
    project.case("a", crashing());
    let ran = project.run("").exits(1).leads_with("failed a: ").never_says("\x1b");
    assert!(
        ran.stdout.contains("log: out/cases/a/server.log:")
            && ran.stdout.ends_with("report: out/report.html\n")
    );
    let steps: Vec<&str> =
        ran.stderr.lines().filter_map(|line| Some(line.split_once("] a: ")?.1)).collect();
    assert!(!steps.is_empty() && steps.windows(2).all(|pair| pair[0] != pair[1]), "{}", ran.stderr);
}

#[test]
fn no_color_wins_over_forced_colour() {
    let mut project = Project::new();
    project.case("a", TRANSCRIBE).run("").exits(0);
    project.env("CLICOLOR_FORCE", "1").warmcheck("report out").exits(0).says("\x1b[32m");
    project.env("NO_COLOR", "1").warmcheck("report out").exits(0).never_says("\x1b");
}

#[test]
fn a_closed_pipe_costs_neither_the_reports_nor_the_exit_code() {
    let project = Project::new();
    project.case("a", crashing());
    let closed = || Stdio::from(std::io::pipe().unwrap().1);
    let status =
        project.command("run --out out").stdout(closed()).stderr(closed()).status().unwrap();
    assert_eq!(status.code(), Some(1));
    assert!(REPORTS.iter().all(|file| project.has(&format!("out/{file}"))));
}

#[test]
fn the_page_holds_the_causes_log_line_and_the_clip_that_was_misheard() {
    let project = Project::new();
    project.case("a", crashing());
    project.case("b", format!("env = {{ STAND_IN_ANSWER = 'he was not' }}\n{TRANSCRIBE}"));
    project.run("").exits(1).says("heard: he was not *");

    let line = &project.result("a")["log"]["root_cause"]["line"];
    let page = project.read("out/report.html");
    assert!(page.contains(&format!(r##"href="#log-0-0-{line}">log line {line}<"##)));
    assert!(page.contains(&format!(r#"id="log-0-0-{line}" class="marked""#)));
    assert!(page.contains("data:audio/wav;base64,UklGR") && page.contains("<del>disposed</del>"));
}

#[test]
fn one_cause_in_many_cases_is_one_problem_of_a_comparison() {
    let project = Project::new();
    let launcher = stand_in_command().replace("['", "['env', 'STAND_IN_FAULT=crash-at-boot', '");
    project.settings(&format!("[engines.broken]\n{launcher}"));
    project.case("a", TRANSCRIBE).case("b", TRANSCRIBE);
    let ran = project.warmcheck("compare stand-in broken --out out");
    ran.exits(1).leads_with("NOT SAFE").leads_with("in 2 of 2 cases: ").says("regressed a, b\n");

    assert_eq!(project.result("a")["verdict"], "regressed");
    assert_eq!(project.read("out/junit.xml").matches("<failure").count(), 2);
    assert!(project.read("out/report.html").contains(r#"href="new/cases/a/server.log""#));
}

fn run_on(project: &mut Project, gpu: Model, folder: &str) {
    let machine = Machine::with(&[gpu]);
    project.use_gpus(&machine).warmcheck(&format!("run --require-gpu --out {folder}")).exits(0);
}

#[test]
fn runners_merge_and_an_absent_one_is_red() {
    let mut project = Project::new();
    project.case("both", format!("{TRANSCRIBE}[gpu]\nmodels = ['L40S', 'H200']"));
    project.case("big", format!("{TRANSCRIBE}[gpu]\nmodels = ['H200']"));
    run_on(&mut project, L40S, "artifacts/l40s/run");
    run_on(&mut project, H200, "artifacts/h200");

    let merge = |more: &str| project.warmcheck(&format!("report {more} --out out"));
    merge("artifacts --require L40S,H200").exits(0).leads_with("PASSED: 3 passed");
    merge("artifacts --require 'l40s, H200, 5090'")
        .exits(1)
        .leads_with("the 5090 runner is absent");
    assert_eq!(project.read("out/junit.xml").matches("<failure").count(), 1);
    merge("artifacts/l40s artifacts/lost --require L40S,H200")
        .exits(1)
        .leads_with("H200 runner is absent");
    merge("nothing-arrived --require L40S").exits(1).leads_with("the L40S runner is absent");
    assert!(project.read("out/summary.md").contains("the L40S runner is absent"));

    project.write("artifacts/5090/report.json", "{\"schema\": 1, \"cases\": [");
    merge("artifacts").exits(3).leads_with("artifacts/5090/report.json is damaged");
}

#[test]
fn report_refuses_what_would_lose_or_invent_results() {
    let project = Project::new();
    project
        .case("a", TRANSCRIBE)
        .run("")
        .exits(0)
        .says("1 snapshot and the answers of 1 case to review, then: warmcheck accept --from out");
    let before = project.read("out/report.json");
    project.warmcheck("report out --out ./out/").exits(2).says("would be lost");
    project.warmcheck("report out outt").exits(2).says("outt does not exist");
    project.warmcheck("report cases").exits(2).says("cases holds no run folder");
    project.warmcheck("report out cases").exits(3).leads_with("cases holds no run folder");
    project.warmcheck("report out --require L40S,,H200").exits(2);
    assert_eq!(project.read("out/report.json"), before);
    project.write("out/pytest/report.json", r#"{"tests": []}"#).warmcheck("report out").exits(0);
    project
        .write("out/pytest/report.json", r#"{"schema": 1, "ca"#)
        .warmcheck("report out")
        .exits(3);
}

#[test]
fn a_rerun_turns_the_merge_green_and_a_killed_run_does_not() {
    let project = Project::new();
    project.case("a", TRANSCRIBE).case("b", crashing());
    project.warmcheck("run --out runs/first").exits(1);
    project
        .case("b", TRANSCRIBE)
        .warmcheck("run --rerun-failed runs/first --out runs/second")
        .exits(0);
    project.warmcheck("report runs --out out").exits(0).leads_with("PASSED: 2 passed");

    std::fs::remove_file(project.path("runs/second/report.json")).unwrap();
    project.warmcheck("report runs --out out").exits(3).leads_with("killed");
}

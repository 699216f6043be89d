//! `approve`, and what an approval covers.

use crate::support::nvml::{self, Machine};
use crate::support::{Project, ROOT, Ran, TRANSCRIBE};

const FILE: &str = "cases/warmcheck-approvals.toml";
const COMPARE: &str = "compare stand-in next --out out";
const WARNS: &str = "BOOT_LOG = 'WARNING 01-01 00:00:00 [x.py:1] Slow kernel'";
const SHRINKS: &str = "REPLACE = '43,648 tokens=>20,000 tokens'";

/// Makes the engine `next` a stand-in with these variables. Unlike a variant's, no report knows them.
fn set_next(project: &Project, variables: &[&str]) {
    let exports =
        variables.iter().map(|it| format!("export STAND_IN_{}\n", it.replace(" = ", "=")));
    let script = format!(
        "#!/bin/sh\nexport STAND_IN_VERSION=0.14.2\n{}exec \"$@\"",
        String::from_iter(exports)
    );
    project.write_program("cases/next.sh", script);
    let command = crate::support::stand_in_command().replacen('[', "['./next.sh', ", 1);
    project.settings(&format!("[engines.next]\n{command}"));
}

fn compared(variables: &[&str]) -> Project {
    let project = Project::new();
    set_next(project.case("a", TRANSCRIBE), variables);
    project.warmcheck(COMPARE).exits(1);
    project
}

fn approve(project: &Project, more: &str) -> Ran {
    project.warmcheck(&format!("approve --why 'we looked' --by Ada --out ticket {more}"))
}

/// Runs the command that a report gives, with a reason in place of its dots.
fn follow_advice(project: &Project, report: &str) -> Ran {
    let line = report.split_once("warmcheck approve").unwrap().1.lines().next().unwrap();
    project
        .warmcheck(&format!("approve {} --by Ada --out ticket", line.replace("...", "we looked")))
}

#[test]
fn a_review_is_approved_and_withdrawn_with_no_boot() {
    let project = compared(&[WARNS]);
    project.warmcheck("approve out --why ... --by Ada").exits(2).says("gives no reason");
    follow_advice(&project, &project.read("out/summary.md")).exits(0).leads_with("APPROVED");
    let today = jiff::Zoned::now().date();
    project.expect_in(
        FILE,
        &["schema = 1", "why = \"we looked\"", "says = \"new warning: Slow kernel\""],
    );
    project.expect_in(
        "ticket/summary.md",
        &["**APPROVED**", &format!("Ada</code> on {today}: we looked")],
    );
    project.expect_in("ticket/report.html", &["by Ada on", "we looked", "1 approved"]);
    assert_eq!(project.json("ticket/report.json")["conclusion"], "approved");
    assert!(!project.read("ticket/junit.xml").contains("<failure"));

    let written = project.read(FILE);
    approve(&project, "out").exits(0).says("nothing new");
    assert_eq!(project.read(FILE), written);
    project.warmcheck("report out").exits(0).leads_with("APPROVED").never_says("warmcheck approve");
    project.warmcheck("list").exits(0);
    assert_eq!(project.boots().len(), 2);

    project.warmcheck(COMPARE).exits(0).leads_with("APPROVED").says("approved a");
    // A machine that only merges reports has no suite, and believes the runner.
    project.warmcheck("report out --suite elsewhere").exits(0).leads_with("APPROVED");
    std::fs::remove_file(project.path(FILE)).unwrap();
    project.warmcheck("report out").exits(1).leads_with("REVIEW").leads_with("Slow kernel");
}

#[test]
fn what_is_worse_is_approved_only_by_name() {
    let project = compared(&[WARNS, SHRINKS]);
    approve(&project, "out --only 'no such claim'").exits(2).says("no claim");
    approve(&project, "out").exits(0).leads_with("NOT SAFE");
    approve(&project, "out").exits(2).says("add --only");

    std::fs::remove_file(project.path(FILE)).unwrap();
    let rest = follow_advice(&project, &project.read("out/summary.md")).exits(0);
    let rest = rest.leads_with("REVIEW").leads_with("Slow kernel").says("changed a");
    follow_advice(&project, &rest.stdout).exits(0).leads_with("APPROVED");
}

#[test]
fn an_approval_covers_only_its_case_its_claim_its_value_and_its_builds() {
    let project = compared(&[WARNS, SHRINKS]);
    approve(&project, "out --only kv_cache --only 'slow KERNEL'").exits(0).leads_with("APPROVED");
    let table: [(&[&str], &str, &str); 5] = [
        (&[WARNS, "REPLACE = '43,648 tokens=>19,900 tokens'"], "APPROVED", "Ada"),
        (&[WARNS, "REPLACE = '43,648 tokens=>15,000 tokens'"], "NOT SAFE", "has another value"),
        (&[&WARNS.replace("Slow", "Broken"), SHRINKS], "REVIEW", "Slow kernel (that has gone"),
        (&[WARNS, SHRINKS, "VERSION = 0.14.3"], "NOT SAFE", "it is for another change"),
        (&[], "SAFE", "unused approval: a: new warning"),
    ];
    for (variables, verdict, remark) in table {
        set_next(&project, variables);
        let ran = project.warmcheck(COMPARE).says(remark);
        assert!(ran.stdout.starts_with(verdict), "{variables:?}: {}", ran.stdout);
    }
    project.expect_in("out/summary.md", &["### Unused approvals", "Slow kernel"]);
    project.expect_in("out/report.html", &["Unused approvals"]);

    set_next(project.case("b", TRANSCRIBE), &[WARNS, SHRINKS]);
    project.warmcheck(&format!("{COMPARE} b")).exits(1).says("that case was not compared here");
}

#[test]
fn an_approved_answer_covers_no_other_answer() {
    let project = Project::new();
    project.case("a", "[[chat]]\nprompt = 'Capital of France?'");
    for (answer, code) in [("Lyon", 1), ("Lyon", 0), ("Nice", 1)] {
        set_next(&project, &[&format!("ANSWER = {answer}")]);
        project.warmcheck(COMPARE).exits(code);
        approve(&project, "out").exits(0).leads_with("APPROVED");
    }
}

#[test]
fn an_approved_time_covers_a_quarter_more_on_its_own_gpu() {
    let mut project = Project::new();
    set_next(project.case("a", format!("[gpu]\n{TRANSCRIBE}")), &[]);
    let machine = Machine::with(&[nvml::L40S]);
    project.use_gpus(&machine).warmcheck("run --out old").exits(0);
    project.warmcheck("run --engine next --out new").exits(0);
    // Stored runs let the test choose the times. Three results of a case are its three boots.
    let compare = |seconds: f64, gpu: &str| {
        for (run, seconds) in [("old", 0.5), ("new", seconds)] {
            let mut report = project.json(&format!("{run}/report.json"));
            let mut case = report["cases"][0].take();
            case["checks"][0]["latency"] = serde_json::json!({ "first_request_seconds": seconds });
            (case["gpu"], case["timings"]["boot"]) = (gpu.into(), 1.into());
            report["cases"] = vec![case; 3].into();
            project.write(&format!("{run}/report.json"), report.to_string());
        }
        project.warmcheck("compare old new --out out")
    };
    compare(8.0, "L40S").exits(1).leads_with("first request").says("--only 'first request'");
    approve(&project, "out --only 'first request'").exits(0).leads_with("APPROVED");
    compare(6.0, "L40S").exits(0).leads_with("APPROVED");
    compare(9.9, "L40S").exits(0).leads_with("APPROVED");
    compare(10.1, "L40S").exits(1).leads_with("NOT SAFE");
    compare(8.0, "H200").exits(1).leads_with("NOT SAFE");
}

#[test]
fn nothing_makes_not_proven_green() {
    let project = compared(&["FAULT = crash-at-boot"]);
    assert!(!project.read("out/summary.md").contains("warmcheck approve"));
    approve(&project, "out --only boot").exits(2).says("NOT PROVEN");

    set_next(project.case("a", ""), &[WARNS]);
    project.warmcheck(COMPARE).exits(3).never_says("warmcheck approve");
    approve(&project, "out").exits(2).says("NOT PROVEN");
    assert!(!project.has(FILE));

    project.case("b", TRANSCRIBE).warmcheck(COMPARE).exits(3);
    approve(&project, "out").exits(0).leads_with("NOT PROVEN");
    project.warmcheck("report out").exits(3);
    project.warmcheck("report out --require H200").exits(3);
}

#[test]
fn one_approval_serves_every_runner() {
    let mut project = Project::new();
    project.case("any", format!("[gpu]\n{TRANSCRIBE}"));
    set_next(project.case("large", format!("gpu.models = ['H200']\n{TRANSCRIBE}")), &[WARNS]);
    for (folder, gpu) in [("l40s", nvml::L40S), ("h200", nvml::H200)] {
        let line = format!("compare stand-in next --out artifacts/{folder}");
        project.use_gpus(&Machine::with(&[gpu])).warmcheck(&line).exits(1);
    }
    let merge = "report artifacts --require L40S,H200 --out merged";
    let merged = project.warmcheck(merge).exits(1);
    follow_advice(&project, &merged.stdout).exits(0).says("approved 2 claims");
    project.warmcheck(merge).exits(0).leads_with("APPROVED").never_says("unused");
}

#[test]
fn a_comparison_from_before_claims_is_approved_only_with_its_faults() {
    let project = Project::new();
    let mut stored =
        project.json(&format!("{ROOT}/harness/tests/fixtures/before-claims/comparison.json"));
    let fault = serde_json::json!({"stage": "serving", "message": "Lost the cache"});
    let case = &mut stored["cases"][0];
    (case["cause"], case["reason"]) = (fault.clone(), "Lost the cache".into());
    case["new"]["faults"] = vec![fault].into();
    project.write("out/report.json", stored.to_string());

    approve(&project, "out").exits(0).leads_with("NOT SAFE");
    approve(&project, "out --only 'shorter context' --only kv_cache")
        .exits(0)
        .leads_with("Lost the cache");
    project.warmcheck("report out").exits(1).leads_with("NOT SAFE");
    approve(&project, "out --only 'Lost the cache'").exits(0).leads_with("APPROVED");
    project.warmcheck("report out").exits(0);
}

#[test]
fn the_approver_is_gits_user_unless_named() {
    let mut project = compared(&[WARNS]);
    project.env("GIT_CONFIG_GLOBAL", project.path("gitconfig")).env("GIT_CONFIG_NOSYSTEM", "1");
    project.warmcheck("approve out --why fine").exits(2).says("--by");
    project.write("gitconfig", "[user]\nname = Grace Hopper\n");
    project.warmcheck("approve out --why fine").exits(0).says("by Grace Hopper");
}

#[test]
fn approvals_of_format_1_open_however_they_were_saved() {
    let project = compared(&[WARNS, SHRINKS]);
    let stored =
        project.read(format!("{ROOT}/harness/tests/fixtures/approvals-1/warmcheck-approvals.toml"));
    let on_windows = format!("\u{feff}{}", stored.replace('\n', "\r\n"));
    let utf_16 = on_windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [stored.clone().into(), utf_16, Vec::from(on_windows.clone())] {
        project.write(FILE, saved).warmcheck("report out").exits(0).leads_with("APPROVED");
    }
    set_next(&project, &[&WARNS.replace("Slow", "Broken")]);
    project.warmcheck(COMPARE).exits(1);
    approve(&project, "out").exits(0).leads_with("APPROVED");
    let grown = project.read(FILE);
    assert!(grown.starts_with(&on_windows) && grown.ends_with("\r\n"), "{grown}");

    let table = [
        (stored.replace("schema = 1", "schema = 2"), "upgrade warmcheck"),
        (format!("{stored}<<<<<<< HEAD\n"), "restore the file from Git"),
        (stored.replace("by = \"Ada\"", "by = \"\""), "empty `why` or `by`"),
    ];
    let boots = project.boots().len();
    for (damaged, advice) in table {
        project.write(FILE, damaged).warmcheck(COMPARE).exits(2).says(advice);
    }
    assert_eq!(project.boots().len(), boots);
}

//! The warm-up snapshot's rules, `allow`, `known_failure` and `accept`.

use crate::support::{Project, TRANSCRIBE};

const SNAPSHOT: &str = "cases/snapshots/a@cpu.snap";
const PENDING: &str = "cases/snapshots/a@cpu.snap.new";
const WARNING: &str = "WARNING 01-01 00:00:00 [x.py:1] Falling back to a slow kernel";
const ERROR: &str = "WARNING 01-01 00:00:00 [x.py:1] Audio warmup failed
Traceback (most recent call last):
  File \"/v/vllm/x.py\", line 1, in warm
    load()
TypeError: Invalid type of processor";

fn accepted() -> Project {
    let project = Project::new();
    project.case("a", TRANSCRIBE).run("").exits(0);
    project.warmcheck("accept").exits(0).says("1 snapshot accepted");
    project
}

#[test]
fn a_first_run_proposes_a_snapshot_that_later_runs_match() {
    let project = Project::new();
    project.case("a", TRANSCRIBE).run("").exits(0);
    assert!(project.has(PENDING) && !project.has(SNAPSHOT));
    project.warmcheck("accept").exits(0);
    let stored = insta::Snapshot::from_file(&project.path(SNAPSHOT)).unwrap();
    assert_eq!(
        stored.as_text().unwrap().to_string(),
        project.result("a")["log"]["snapshot"].as_str().unwrap().trim_end()
    );
    project.run("--locked").exits(0);
    project.expect("a", "passed", "matches");
    assert!(!project.has(PENDING));
}

#[test]
fn in_ci_a_missing_snapshot_is_a_change_and_comes_home_with_the_run_folder() {
    let mut project = Project::new();
    project.env("CI", "true").case("a", "").run("").exits(1);
    project.expect("a", "changed", "no snapshot");
    assert!(!project.has("cases/snapshots"));
    project.run("--fail-on failed").exits(0);
    project.warmcheck("accept --from out").exits(0).says("1 snapshot accepted");
    project.run("").exits(0);
    project.warmcheck("accept --from out").exits(0).says("equals its snapshot");
    project.warmcheck("accept --from nowhere").exits(2);
}

#[test]
fn each_kind_of_change_gets_its_status() {
    let table = [
        ("STAND_IN_REPLACE", "max model len 448=>max model len 224", "changed", "max_model_len"),
        ("STAND_IN_REPLACE", "Supported tasks=>Something else", "changed", "tasks"),
        ("STAND_IN_REPLACE", "43,648 tokens=>30,000 tokens", "changed", "43648 -> 30000"),
        ("STAND_IN_REPLACE", "43,648 tokens=>41,000 tokens", "passed", ""),
        ("STAND_IN_REPLACE", "ulimit of 20000=>ulimit of 1024", "passed", ""),
        ("STAND_IN_REPLACE", "WARNING=>DEBUG", "passed", ""),
        ("STAND_IN_BOOT_LOG", WARNING, "changed", "slow kernel"),
        ("STAND_IN_STOP_LOG", ERROR, "passed", ""),
        ("STAND_IN_VERSION", "", "failed", "blind"),
    ];
    let project = accepted();
    for (name, value, status, part) in table {
        project.case("a", format!("env.{name} = '''{value}'''"));
        project.run("").exits(i32::from(status != "passed"));
        project.expect("a", status, part);
    }
}

#[test]
fn a_new_warning_can_be_reported_or_allowed() {
    let mut project = accepted();
    project.env("STAND_IN_BOOT_LOG", WARNING);
    project.case("a", "warmup.new_warnings = 'report'").run("").exits(0).says("slow kernel");
    project.case("a", "warmup.allow = [{ match = 'slow kernel', reason = 'r' }]").run("").exits(0);
}

#[test]
fn only_allow_can_bless_a_survived_error() {
    let mut project = Project::new();
    project.env("STAND_IN_BOOT_LOG", ERROR).case("a", TRANSCRIBE);
    project.run("").exits(1).leads_with("TypeError: Invalid type of processor").says("server.log");
    assert_eq!(project.result("a")["checks"][0]["passed"], true);
    project.warmcheck("accept --from out").says("no snapshot is pending");
    project.warmcheck("accept").says("no snapshot is pending");

    project.case("a", "warmup.allow = [{ match = 'Audio warmup failed', reason = 'a headline' }]");
    project.run("").exits(1);
    project.case("a", "warmup.allow = [{ match = 'TypeError: Invalid', reason = 'r' }, { match = 'stale', reason = 'r' }]");
    project.run("").exits(0).says("unused allow: nothing matched `stale`");
    project.warmcheck("accept").says("1 snapshot accepted");
    project.case("a", "").run("").exits(1);
    project.expect("a", "failed", "TypeError");
}

#[test]
fn a_known_failure_covers_its_own_cause_and_no_other() {
    let known = |cause: &str| {
        format!("known_failure = {{ match = '{cause}', reason = 'r' }}\n{TRANSCRIBE}")
    };
    let logs = format!("env.STAND_IN_BOOT_LOG = '''{ERROR}'''\n");
    let project = Project::new();
    project.case("warmup", logs.clone() + &known("TypeError: Invalid"));
    project.case(
        "boot",
        "env.STAND_IN_FAULT = 'crash-at-boot'\n".to_owned() + &known("No available memory"),
    );
    project.case(
        "request",
        format!("env.STAND_IN_REQUEST_LOG = '''{ERROR}'''\n") + &known("TypeError"),
    );
    project
        .case("other", "env.STAND_IN_FAULT = 'crash-at-boot'\n".to_owned() + &known("TypeError"));
    project
        .case("and-wrong", logs + "env.STAND_IN_ANSWER = 'something else'\n" + &known("TypeError"));
    project.case("gone", known("TypeError"));
    project.run("--jobs 3").exits(1);
    ["warmup", "boot", "request"]
        .iter()
        .for_each(|name| drop(project.expect(name, "known_failure", "Error: ")));
    project.expect("other", "failed", "No available memory");
    project.expect("and-wrong", "failed", "transcribe");
    project.expect("gone", "fixed", "TypeError");
    project.run("gone warmup --fail-on failed").exits(0);
}

#[test]
fn another_engine_leaves_the_suite_alone() {
    let project = Project::new();
    project.case("a", "").run("--engine stand-in").exits(0);
    assert!(!project.has("cases/snapshots") && project.has("out/snapshots/a@cpu.snap.new"));
}

#[test]
fn a_damaged_snapshot_or_candidate_stops_everything_and_loses_nothing() {
    let project = accepted();
    let sound = project.read(SNAPSHOT);
    project.write(PENDING, &sound[..20]).warmcheck("accept").exits(2).says("a@cpu.snap.new");
    assert_eq!(project.read(SNAPSHOT), sound);
    project
        .write(SNAPSHOT, format!("\u{feff}{}", sound.replace('\n', "\r\n")))
        .run("--locked")
        .exits(0);
    let boots = project.boots().len();
    project.write(SNAPSHOT, format!("<<<<<<< HEAD\n{sound}")).run("").exits(2).says("a@cpu.snap");
    assert_eq!(project.boots().len(), boots);
}

#[test]
fn a_run_folder_cannot_choose_where_accept_writes() {
    let project = Project::new();
    project.case("a", "").run("--locked").exits(1);
    let moved = project.read("out/report.json").replace("snapshots/a@", "snapshots/../../a@");
    project
        .write("out/report.json", moved)
        .warmcheck("accept --from out")
        .exits(2)
        .says("not the path of a snapshot");
}

#[test]
fn an_accept_that_is_killed_is_finished_by_the_next() {
    let project = accepted();
    let text = project.read(SNAPSHOT);
    let names: Vec<String> =
        (0..200).map(|number| format!("cases/snapshots/many/{number:03}@cpu.snap")).collect();
    for name in &names {
        project.write(&format!("{name}.new"), &text);
    }
    let accepting = project.start("accept");
    crate::support::eventually("the first to be accepted", || project.has(&names[0]).then_some(()));
    drop(accepting);
    project.warmcheck("accept").exits(0);
    assert!(
        names.iter().all(|name| project.read(name) == text && !project.has(&format!("{name}.new")))
    );
}

#[test]
fn kv_capacity_has_a_baseline_for_each_state_of_the_compile_cache() {
    let project = Project::new();
    let boot = |compiling: &str, tokens: &str| {
        let log = format!("INFO 01-01 00:00:00 [x.py:1] {compiling}");
        project.case(
            "a",
            format!("env.STAND_IN_BOOT_LOG = '{log}'\nenv.STAND_IN_REPLACE = '43,648=>{tokens}'"),
        )
    };
    let (cold, warm) = ("Compiling a graph for shape 1", "Directly load the compiled graph");
    boot(cold, "20,000").run("").exits(0);
    project.warmcheck("accept").exits(0);
    boot(warm, "37,000").run("").exits(0).never_says("matches its snapshot");
    assert_eq!(project.result("a")["not_checked"][2]["what"], "KV capacity");
    project.warmcheck("accept").exits(0).says("1 snapshot accepted");
    boot(cold, "20,000").run("--locked").exits(0).says("matches its snapshot");
    boot(warm, "20,000").run("--locked").exits(1).leads_with("37000 -> 20000");
    boot(cold, "2,000").run("--locked").exits(1).leads_with("20000 -> 2000");

    let graph = format!("{}/graph", project.boots()[0]["env"]["VLLM_CACHE_ROOT"].as_str().unwrap());
    project.write(&graph, "").warmcheck("run --rerun-failed out --out again").exits(1);
    assert!(!project.has(&graph), "a warm boot could not show the loss again");
}

#[test]
fn accept_takes_only_what_the_latest_run_saw() {
    let warns = format!("env.STAND_IN_BOOT_LOG = '{WARNING}'\n{TRANSCRIBE}");
    for (later, flags) in
        [("env.STAND_IN_FAULT = 'crash-at-boot'", ""), ("model = './gone'", ""), ("", "--locked")]
    {
        let project = accepted();
        let sound = project.read(SNAPSHOT);
        project.case("a", &warns).warmcheck("run --out runs/1").exits(1);
        project
            .case("a", format!("{later}\n{TRANSCRIBE}"))
            .warmcheck(&format!("run --out runs/2 {flags}"));
        project.warmcheck("accept").exits(0).says("no snapshot is pending");
        project.warmcheck("accept --from runs").exits(0);
        assert_eq!(project.read(SNAPSHOT), sound);
    }
    let project = accepted();
    project.case("a", &warns).run("").exits(1);
    project.run("--locked").exits(1);
    project.warmcheck("accept a").exits(0).says("1 snapshot accepted");
}

//! A run as a whole: its folder, filters, order, retries, secrets and its output.

use std::process::Stdio;

use crate::support::{Project, Ran, TRANSCRIBE, eventually};

#[test]
fn the_run_folder_holds_each_result_and_a_script_that_repeats_it() {
    let project = Project::new();
    project.case("cpu/a", TRANSCRIBE).case("big", "[gpu]");
    let ran =
        project.run("").exits(0).says("cpu/a: starting").says("checking").never_says("\u{1b}");
    assert!(!ran.stderr.contains('\r'), "a pipe gets plain lines");
    assert_eq!(project.json("out/report.json")["schema"], 1);
    let result = project.expect("cpu/a", "passed", "");
    assert_eq!(
        (&result["checks"][0]["wer"], &result["log"]["outcome"]),
        (&0.0.into(), &"ready".into())
    );
    assert_eq!(result, project.json("out/cases/cpu/a/result.json"));
    project.expect("big", "skipped", "GPU");
    assert!(project.read("out/cases/cpu/a/server.log").contains("Shutting down"));

    let repeated: Ran =
        project.program(project.path("out/cases/cpu/a/reproduce.sh")).output().unwrap().into();
    repeated.exits(0).says("young man");
    project.run("big").exits(4);
    assert!(!project.has("out/cases/cpu/a/result.json"), "an earlier run's result must not linger");
}

#[test]
fn routes_come_from_the_log_and_are_asked_for_only_where_it_lists_none() {
    let project = Project::new();
    project.case("listed", "").case("unlisted", "env.STAND_IN_REPLACE = 'Route: =>Way: '");
    project.run("").exits(0);
    for (name, is_asked) in [("listed", false), ("unlisted", true)] {
        let log = project.read(format!("out/cases/{name}/server.log"));
        assert_eq!(log.contains("GET /openapi.json"), is_asked);
        let routes = project.result(name)["surface"]["routes"].to_string();
        assert!(routes.contains("/v1/audio/transcriptions") && !routes.contains("/docs"));
    }
}

#[test]
fn a_filter_or_tag_that_fits_nothing_is_an_error_in_every_command() {
    let project = Project::new();
    project.case("whisper", "tags = ['audio']").warmcheck("run --out one").exits(0);
    let table = [
        ("run wisper", 4),
        ("run whisper wisper", 2),
        ("run --tag audoi", 4),
        ("run --skip-tag audoi", 2),
        ("list wisper", 2),
        ("list --tag audoi --json", 2),
        ("prepare wisper", 4),
        ("accept wisper", 2),
        ("accept wisper --from one", 2),
        ("compare stand-in stand-in wisper", 4),
        ("compare one one whisper wisper", 2),
        ("bisect stand-in stand-in wisper", 2),
    ];
    for (line, code) in table {
        project.warmcheck(line).exits(code).says("did you mean");
    }
    assert_eq!(project.boots().len(), 1);
}

#[test]
fn a_cases_time_leaves_out_its_wait_in_the_queue() {
    let project = Project::new();
    project
        .case("a", "env.STAND_IN_BOOT_SECONDS = 1")
        .case("b", "model = 'other'")
        .run("")
        .exits(0);
    let result = project.result("b");
    let time = |part: &str| result["timings"][part].as_f64().unwrap();
    let own: f64 = ["prepare", "boot", "checks", "stop"].map(time).iter().sum();
    assert!(
        time("wait") > 1.0 && (result["seconds"].as_f64().unwrap() - own).abs() < 1e-6,
        "{result:#}"
    );
}

#[test]
fn a_killed_comparison_leaves_no_stale_verdict_and_clean_finds_its_scratch() {
    let mut project = Project::new();
    project.write("tmp/someone-elses", "");
    project.env("TMPDIR", project.path("tmp"));
    let line = "compare stand-in stand-in --out out";
    project.case("a", TRANSCRIBE).warmcheck(line).exits(0);
    let comparing = project.env("STAND_IN_FAULT", "hang-at-boot").start(line);
    eventually("the third boot", || (project.boots().len() == 3).then_some(()));
    project.warmcheck("clean").exits(0).says("nothing to remove");
    drop(comparing);
    assert!(!project.has("out/report.json") && !project.has("out/summary.md"));
    project.warmcheck("report out").exits(3).leads_with("did not finish");
    project.warmcheck("clean").exits(0).says("warmcheck-scratch-");
    assert_eq!(project.path("tmp").read_dir().unwrap().count(), 1);
}

#[test]
fn the_case_that_took_longest_goes_first() {
    let project = Project::new();
    project.case("a", format!("model = 'quick'\n{TRANSCRIBE}"));
    project.case("b", format!("model = 'slow'\nenv.STAND_IN_BOOT_SECONDS = 3\n{TRANSCRIBE}"));
    project.run("").exits(0);
    project.run("").exits(0);
    project.warmcheck("compare stand-in stand-in").exits(0);
    assert_eq!([2, 4].map(|boot| project.boots()[boot]["argv"][0].clone()), ["slow", "slow"]);
}

#[test]
fn a_new_runner_takes_the_order_from_the_snapshots() {
    let project = Project::new();
    project.case("a", "model = 'quick'").case("b", "model = 'slow'").run("").exits(0);
    project.warmcheck("accept").exits(0);
    let slow = "cases/snapshots/b@cpu.snap";
    project.write(slow, project.read(slow).replace("boot_seconds: 0", "boot_seconds: 90"));
    std::fs::remove_dir_all(project.path("cache")).unwrap();
    project.run("").exits(0);
    assert_eq!(project.boots()[2]["argv"][0], "slow");
}

#[test]
fn a_pass_after_a_failure_is_flaky_and_only_red_cases_run_again() {
    let project = Project::new();
    let once = "test -e tried || { touch tried; echo gave up; exit 1; }; exec \"$@\"";
    let command = crate::support::stand_in_command().replacen(
        '[',
        &format!("['sh', '-c', '{once}', 'sh', "),
        1,
    );
    project
        .case("flaky", format!("engine.{command}"))
        .case("red", "env.STAND_IN_FAULT = 'crash-at-boot'");
    project.run("--retries 1").exits(1).says("flaky");
    assert_eq!(project.expect("flaky", "passed", "")["flaky"], true);
    assert!(project.read("out/cases/flaky/server.attempt-1.log").contains("gave up"));
    assert_eq!(
        project.expect("red", "failed", "")["earlier_attempts"].as_array().unwrap().len(),
        1
    );
    project.warmcheck("run --rerun-failed out --out again").exits(1);
    let again = project.json("again/report.json");
    assert_eq!(again["cases"].as_array().unwrap().len(), 1);
    assert_eq!(again["rerun_of"][0].as_str().unwrap(), project.json("out/report.json")["id"]);
}

#[test]
fn a_second_try_repeats_the_engine_and_the_cold_cache_of_the_first() {
    let project = Project::new();
    project.case("a", "env.STAND_IN_FAULT = 'crash-at-boot'");
    project.warmcheck("run --engine stand-in --cold --retries 1 --out nights/1").exits(1);
    let caches: Vec<_> =
        project.boots().iter().map(|it| it["env"]["VLLM_CACHE_ROOT"].clone()).collect();
    assert_ne!(caches[0], caches[1]);
    project
        .case("a", "")
        .warmcheck("run --rerun-failed nights/1")
        .exits(2)
        .says("--engine stand-in");
    project.warmcheck("run --rerun-failed nights/1 --engine stand-in --out nights/2").exits(0);
    project.warmcheck("report nights --require cpu").exits(0);
    project.warmcheck("report nights tonight --require cpu").exits(1).says("tonight holds no run");
}

#[test]
fn compile_caches_persist_until_cold_drops_them() {
    let project = Project::new();
    project.case("a", "").run("").exits(0);
    let graph = format!("{}/graph", project.boots()[0]["env"]["VLLM_CACHE_ROOT"].as_str().unwrap());
    project.write(&graph, "").run("").exits(0);
    assert!(project.has(&graph));
    project.run("--cold").exits(0);
    assert!(!project.has(&graph));
}

#[test]
fn secrets_reach_the_server_and_no_output() {
    let secrets =
        ["hub-t0ken-value", "flag-k3y-value", "stated-k3y-value", "db-pa55word", "url-pa55word"];
    let mut project = Project::new();
    project.env("HF_TOKEN", secrets[0]);
    project.env(
        "STAND_IN_REQUEST_LOG",
        format!(
            "ERROR 01-01 00:00:00 [x.py:1] {} https://me:{}@host/x",
            secrets[..4].join(" "),
            secrets[4]
        ),
    );
    project.env("STAND_IN_ANSWER", secrets[0]);
    project.case(
        "flag",
        format!(
            "args = '--api-key {}'\nenv.DB_PASSWORD = '{}'\n{TRANSCRIBE}",
            secrets[1], secrets[3]
        ),
    );
    project.case("stated", format!("api_key = '{}'\n{TRANSCRIBE}", secrets[2]));
    let mut texts = vec![
        project.run("").exits(1).never_says("401").text(),
        project.warmcheck("list --json").text(),
    ];
    assert!(project.boots().iter().all(|boot| boot["env"]["HF_TOKEN"] == secrets[0]));
    project.case("slip", format!("api_key = '{}' x", secrets[2]));
    texts.push(project.warmcheck("list").exits(2).text());
    let files =
        ["out", "cache", "cases/snapshots"].into_iter().flat_map(|folder| project.files_in(folder));
    for (place, text) in files.chain(texts.into_iter().map(|text| ("the output".into(), text))) {
        assert!(
            !secrets.iter().any(|secret| text.contains(secret)),
            "{}:\n{text}",
            place.display()
        );
    }
}

#[test]
fn a_key_that_the_server_inherits_is_sent_too() {
    let mut project = Project::new();
    project.env("VLLM_API_KEY", "shell-k3y-value").case("a", TRANSCRIBE).run("").exits(0);
}

#[test]
fn a_closed_pipe_or_a_full_disk_loses_nothing_and_is_never_a_panic() {
    let project = Project::new();
    project.case("a", TRANSCRIBE);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let status = project
        .command("run --out out")
        .stdout(writer.try_clone().unwrap())
        .stderr(writer)
        .status()
        .unwrap();
    assert_eq!(status.code(), Some(0));
    project.expect("a", "passed", "");

    let full = std::fs::File::create("/dev/full").unwrap();
    let ran: Ran =
        project.command("list").stdout(full).stderr(Stdio::piped()).output().unwrap().into();
    ran.exits(3).says("No space left");
    project.warmcheck("run --out /proc/version/x").says("name another folder with --out");
    assert_eq!(project.boots().len(), 1);
}

#[test]
fn doctor_clean_prepare_and_completions_work_on_a_bare_machine() {
    let project = Project::new();
    let report = project.warmcheck("doctor").exits(0);
    ["GPUs", "driver", "Docker", "toolkit", "uv", "disk"]
        .iter()
        .fold(report, |report, part| report.says(part));
    let half = "cache/environments/0123456789abcdef";
    let whole = "cache/environments/fedcba9876543210";
    project.write(&format!("{half}/bin/python"), "").write(&format!("{whole}/.complete"), "");
    project.warmcheck("clean").exits(0).says(half);
    assert!(project.has(whole) && !project.has(half));
    project.case("a", "").warmcheck("prepare").exits(0).says("ready a");
    assert!(project.boots().is_empty());
    project.warmcheck("completions bash").exits(0).says("--rerun-failed");
}

#[test]
fn explain_reads_a_file_or_a_pipe_and_masks_it() {
    let project = Project::new();
    project.write("boot.log", "Traceback (most recent call last):\n  File \"a.py\", line 1, in b\n    c()\nKeyError: --api-key k3y-value\n");
    project.warmcheck("explain boot.log").exits(0).leads_with("KeyError").never_says("k3y-value");
    let log = std::fs::File::open(project.path("boot.log")).unwrap();
    let piped: Ran = project.command("explain --json -").stdin(log).output().unwrap().into();
    piped.exits(0).says("\"exception\": \"KeyError\"").never_says("k3y-value");
    project.warmcheck("explain gone.log").exits(2).says("gone.log");
}

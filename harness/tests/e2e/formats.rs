//! What an earlier release stored still opens. The fixtures are frozen: add a folder, never edit one.

use crate::support::{Project, ROOT};

/// A project with a copy of a format's fixtures: a suite in `cases`, and its run in `run`.
fn with_fixtures(format: &str) -> Project {
    let project = Project::new();
    let source = format!("{ROOT}/harness/tests/fixtures/{format}/.");
    assert!(project.program("cp").args(["-r", &source, "."]).status().unwrap().success());
    assert!(
        project
            .program("cp")
            .args(["-r", &format!("{ROOT}/audio-samples"), "."])
            .status()
            .unwrap()
            .success()
    );
    project
}

#[test]
fn a_case_and_a_snapshot_of_format_1_open_and_stay_green() {
    let project = with_fixtures("format-1");
    project
        .warmcheck("list")
        .exits(0)
        .says("openai/whisper-tiny, vllm==0.14.1 (CPU build), 1 check");
    // The stand-in replays a boot of the same case.
    let stand_in = format!("\n[engines.stand-in]\n{}", crate::support::stand_in_command());
    project.write("cases/warmcheck.toml", project.read("cases/warmcheck.toml") + &stand_in);
    project.run("--engine stand-in --locked").exits(0);
    project.expect("cpu/whisper-tiny", "passed", "matches its snapshot");
}

#[test]
fn a_run_folder_of_format_1_opens_whole() {
    let project = with_fixtures("format-1");
    project.warmcheck("report run").exits(0).says("2 passed");
    // A comparison holds each side as it was read.
    project.warmcheck("compare run run --out out").exits(0);
    for stored in project.json("run/report.json")["cases"].as_array_mut().unwrap() {
        stored.as_object_mut().unwrap().remove("folder");
        assert_holds(&project.result(stored["name"].as_str().unwrap())["old"], stored, "the case");
    }
    std::fs::remove_dir_all(project.path("cases/snapshots")).unwrap();
    project.warmcheck("accept --from run").exits(0).says("2 snapshots accepted");
}

/// Fields may be gained, and none lost or changed.
fn assert_holds(read: &serde_json::Value, stored: &serde_json::Value, place: &str) {
    use serde_json::Value::{Array, Number, Object};
    match stored {
        Object(fields) => fields.iter().for_each(|(name, it)| assert_holds(&read[name], it, name)),
        Array(items) => {
            items.iter().enumerate().for_each(|(at, it)| assert_holds(&read[at], it, place))
        }
        Number(it) => {
            assert!((read.as_f64().unwrap() - it.as_f64().unwrap()).abs() < 1e-9, "{place}")
        }
        _ => assert_eq!(read, stored, "{place}"),
    }
}

#[test]
fn a_newer_format_says_to_upgrade() {
    let project = with_fixtures("format-1");
    let raise = |file: &str, from: &str, to: &str| {
        project.write(file, project.read(file).replacen(from, to, 1));
    };
    raise("run/report.json", "\"schema\": 1", "\"schema\": 2");
    project.warmcheck("report run").exits(2).says("upgrade warmcheck");
    raise("cases/snapshots/cpu/whisper-tiny@cpu.snap", "digest: 1", "digest: 99");
    project.run("--offline").exits(2).says("pgrade warmcheck");
}

#[test]
fn answers_of_format_1_are_still_compared_for_the_same_requests() {
    let mut project = with_fixtures("answers-1");
    let stand_in = format!("\n[engines.stand-in]\n{}", crate::support::stand_in_command());
    project.write("cases/warmcheck.toml", project.read("cases/warmcheck.toml") + &stand_in);
    // The stand-in answers otherwise, which shows only if each request is still recognised.
    project.write("cases/speech.toml", project.read("cases/speech.toml") + "max_wer = 1\n");
    project.env("SAMPLES", "../audio-samples").env("STAND_IN_ANSWER", "he was not");
    project.run("--engine stand-in --no-locked").exits(1).never_says("request was another");
    for (case, change) in [
        ("chat", "12 of 12 prompts"),
        ("embeddings", "6 of 6 vectors moved"),
        ("rerank", "another ranking"),
        ("speech", "in 5 of 5 clips"),
    ] {
        let result = project.result(case);
        let changes = result["answer_baseline"]["changes"].to_string();
        assert!(changes.contains(change), "{result}");
    }
}

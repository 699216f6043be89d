//! Checks pass on right answers and fail, with their cause, on wrong ones.

mod chat;
mod inputs;
mod speech;

use serde_json::Value;

use crate::support::{Project, ROOT};

const SAID: &str = "he was not an ill disposed young man";
const KEY: &str = "sk-0123456789abcdef";

/// A project with the sample clips and pictures beside its cases, as `clips` and `images`.
fn project() -> Project {
    let mut project = Project::new();
    project.env("STAND_IN_REQUESTS", project.path("requests.jsonl"));
    for (name, folder) in [("clips", "audio-samples"), ("images", "cases/images")] {
        std::os::unix::fs::symlink(
            format!("{ROOT}/{folder}"),
            project.path(format!("cases/{name}")),
        )
        .unwrap();
    }
    project
}

/// The first lines of a case whose stand-in has these faults.
fn with_fault(faults: &str) -> String {
    format!("env.STAND_IN_FAULT = '{faults}'\n")
}

fn checks(project: &Project, case: &str) -> Vec<Value> {
    project.result(case)["checks"].as_array().unwrap().clone()
}

/// Asserts that each check's problem holds its text. An empty text stands for a pass.
#[track_caller]
fn expect_problems(project: &Project, case: &str, expected: &[&str]) {
    let checks = checks(project, case);
    assert_eq!(checks.len(), expected.len(), "{case}: {:#}", project.result(case));
    for (check, part) in checks.iter().zip(expected) {
        let problem = check["problem"].as_str().unwrap_or_default();
        assert!(check["passed"] == part.is_empty() && problem.contains(part), "{case}: {check:#}");
    }
}

/// The POSTs that the stand-ins received.
fn requests(project: &Project) -> Vec<Value> {
    project.read("requests.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

const ONE_OF_EACH: &str = "
    [[transcribe]]
    audio = 'clips/austen-0880.wav'
    max_wer = 1
    stream = true
    [[chat]]
    prompt = 'What is the capital of France?'
    stream = true
    [[realtime]]
    audio = 'clips/austen-0880.wav'
    max_wer = 1
";

#[test]
fn broken_answers_fail_every_kind_of_check_with_no_expectation_stated() {
    let table = [
        ("", ["", "", ""]),
        ("empty", ["is empty"; 3]),
        ("loop", ["is a loop"; 3]),
        ("garbage", ["is garbage"; 3]),
        (
            "stream-drops-word",
            ["differs from the plain one", "differs from the plain one", "do not add up"],
        ),
        (
            "stream-error",
            ["error frame: EngineCore", "error frame: EngineCore", "error event: Error in"],
        ),
        ("stream-cut", ["without [DONE]", "without [DONE]", "before transcription.done"]),
        (
            "error-under-200,no-realtime",
            ["under HTTP 200", "does not support", "refused with HTTP 403"],
        ),
    ];
    let project = project();
    for (number, (fault, _)) in table.iter().enumerate() {
        project.case(&format!("case{number}"), with_fault(fault) + ONE_OF_EACH);
    }
    project.run("").exits(1);
    for (number, (_, problems)) in table.iter().enumerate() {
        expect_problems(&project, &format!("case{number}"), problems);
    }
}

#[test]
fn a_fault_that_a_check_allows_passes_there_alone() {
    let project = project();
    let case = "
        [[chat]]
        prompt = 'Go on'
        allow = 'loop'
        body = { guided_regx = 'a' }
        [[chat]]
        prompt = 'Go on'
        allow = ['loop', 'ignored_fields']
        body = { guided_regx = 'a' }
        [[chat]]
        prompt = 'Go on'
        allow = ['empty', 'garbage']
    ";
    project.case("logs", with_fault("loop") + case);
    project.case("silent", with_fault("loop,ignores-silently") + case).run("").exits(1);
    for name in ["logs", "silent"] {
        expect_problems(
            &project,
            name,
            &["ignored the request's field guided_regx", "", "is a loop"],
        );
    }
}

#[test]
fn the_first_request_that_runs_the_model_is_timed_apart() {
    let project = project();
    let case = "
        env.STAND_IN_FIRST_REQUEST_SECONDS = '0.3'
        [[request]]
        path = '/version'
        [[transcribe]]
        audio = 'clips/austen-0880.wav'
        max_seconds = 100
        [[chat]]
        prompt = 'Hello'
        stream = true
        max_first_request_seconds = 0.2
        [[chat]]
        prompt = 'Hello'
        max_seconds = 0.000001
    ";
    project.case("a", case).run("").exits(1);
    expect_problems(
        &project,
        "a",
        &["", "", "the first request after boot took", "over max_seconds"],
    );
    let latency: Vec<Value> =
        checks(&project, "a").iter().map(|check| check["latency"].clone()).collect();
    let firsts: Vec<bool> = latency.iter().map(|it| it["first_request_seconds"].is_f64()).collect();
    assert_eq!(firsts, [false, true, false, false]);
    assert!(latency[1]["steady_seconds"].is_f64() && latency[1]["real_time_factor"].is_f64());
    assert!(latency[2]["first_token_seconds"].is_f64());
}

#[test]
fn the_reproducing_script_sends_the_very_same_requests() {
    let mut project = project();
    project.env("API_KEY", KEY);
    // Too large for one argument, as a photograph is.
    let mut picture = std::fs::read(project.path("cases/images/blue-circle.png")).unwrap();
    picture.resize(300_000, 0);
    project.write("cases/it's $(big).png", picture);
    project.write(
        "cases/a;b,\"c.wav",
        std::fs::read(project.path("cases/clips/austen-0880.wav")).unwrap(),
    );
    let case = format!(
        r#"
        api_key = '{KEY}'
        args = '--api-key {KEY} --served-model-name "my model"'
        [[transcribe]]
        audio = 'a;b,"c.wav'
        text = '{SAID}'
        prompt = "@/etc/hostname; it's `id`"
        [[transcribe]]
        audio = 'clips/austen-0880.wav'
        repeat = 3
        stream = true
        [[chat]]
        system = "100% \\n 'sure'"
        prompt = "What's $HOME?\n"
        images = ["it's $(big).png", 'images/red-circle.png']
        [[request]]
        path = '/v1/chat/completions'
        body = {{ model = '{{model}}', messages = [{{ role = 'user', content = '@hi' }}] }}
        "#
    );
    project.case("a", case).run("").exits(0);
    let files = project.files_in("out");
    assert!(files.iter().all(|(_, text)| !text.contains(KEY)));

    let sent_by_run = requests(&project).len();
    let (script, _) = files.iter().find(|(path, _)| path.ends_with("reproduce.sh")).unwrap();
    let ran = crate::support::Ran::from(project.program(script).output().unwrap()).exits(0);
    ran.says("Blue and red.").never_says("Unauthorized");
    let mut sent: Vec<Value> =
        requests(&project).iter().map(|request| request["fields"].clone()).collect();
    let sent_by_script = sent.split_off(sent_by_run);
    // The repeats and the request for logprobs are warmcheck's own, and no part of the check.
    let mut seen = std::collections::HashSet::new();
    sent.retain(|fields| fields["logprobs"].is_null() && seen.insert(fields.to_string()));
    assert_eq!(sent.len(), 5);
    assert!(sent == sent_by_script);
}

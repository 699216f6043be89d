//! `[[load]]`: what it sends, what it measures, and how it fails.

mod inputs;
mod verdicts;

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::support::{Project, ROOT, TRANSCRIBE};

/// Each request takes 40 ms, so that a busy test machine is still faster than the server.
const STEADY: &str = "env.STAND_IN_REQUEST_SECONDS = 0.04\ntimeouts.settle = 0";

/// A project whose stand-in records its requests.
fn recording() -> Project {
    let mut project = Project::new();
    project.env("STAND_IN_REQUESTS", project.path("requests.jsonl"));
    project
}

fn requests(project: &Project) -> Vec<Value> {
    project.read("requests.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn distinct(requests: &[Value], pointer: &str) -> usize {
    let values = requests.iter().filter_map(|request| request.pointer(pointer));
    values.map(Value::to_string).collect::<HashSet<_>>().len()
}

/// The steps of the case's last check.
fn steps(project: &Project, case: &str) -> Value {
    project.result(case)["checks"].as_array().unwrap().last().unwrap()["load"].clone()
}

fn unchecked(project: &Project, case: &str) -> String {
    project.result(case)["not_checked"].to_string()
}

#[test]
fn synthetic_chat_has_exact_lengths_and_a_step_for_each_concurrency() {
    let project = recording();
    project.case("chat", format!("{STEADY}\napi_key = 'k3y-of-the-load'\n[[load]]\nconcurrency = [1, 8]\nrequests = 32\ninput_tokens = 300\noutput_tokens = 9"));
    project.run("").exits(0).says("load at concurrency 8: ").says("output tokens a second");
    let steps = steps(&project, "chat");
    for (step, concurrency) in steps.as_array().unwrap().iter().zip([1, 8]) {
        let wanted = json!({"concurrency": concurrency, "requests": 32, "failed": 0, "most_in_flight": concurrency,
            "input_tokens": 300.0, "output_tokens": 9.0, "audio_seconds_per_second": null, "complete": true});
        for (key, value) in wanted.as_object().unwrap() {
            assert_eq!(&step[key], value, "{key}");
        }
        let [ttft, latency] =
            ["ttft_seconds", "latency_seconds"].map(|key| step[key]["p50"].as_f64().unwrap());
        assert!(0.04 <= ttft && ttft <= latency && step["tpot_seconds"]["p99"].is_f64());
        assert!(step["peak_memory_bytes"].as_u64() > Some(1_000_000));
    }
    let sent = requests(&project);
    // One request warms the server up, and one round each step.
    assert_eq!(sent.len(), 1 + (1 + 32) + (8 + 32));
    assert_eq!(distinct(&sent, "/fields/messages"), sent.len());
    assert!(sent.iter().all(|request| request["running"].as_u64() < Some(8)));
    assert!(!unchecked(&project, "chat").contains("lengths"));

    let script = project.read("out/cases/chat/reproduce.sh");
    assert!(
        script.contains("vllm bench serve")
            && script.contains("--max-concurrency 8 --num-prompts 32")
    );
    assert!(project.read("out/report.html").contains("mean latency over time, at concurrency 8"));
    assert!(project.read("out/summary.md").contains("### Speed"));
    assert!(project.files_in("out").iter().all(|(_, text)| !text.contains("k3y-of-the-load")));
}

#[test]
fn what_the_server_does_not_count_is_said() {
    let project = Project::new();
    project.case("uncounted", format!("{STEADY}\nenv.STAND_IN_FAULT = 'no-tokenize,no-usage'\n[[load]]\nconcurrency = 4\nrequests = 2\noutput_tokens = 5"));
    project.case("no-load", TRANSCRIBE);
    project.run("").exits(0).says("speed (no-load): the case has no [[load]]");
    let said = unchecked(&project, "uncounted");
    for part in
        ["exact prompt lengths", "token counts", "too few requests to fill it", "memory growth"]
    {
        assert!(said.contains(part), "{part} is not in {said}");
    }
    assert_eq!(steps(&project, "uncounted")[0]["output_tokens"], 5.0);
}

#[test]
fn a_rate_keeps_sending_while_the_server_falls_behind() {
    let project = recording();
    project.case("open", format!("{STEADY}\nargs = '--max-num-seqs 1'\n[[load]]\nrate = '100/s'\nrequests = 30\noutput_tokens = 2"));
    project.run("").exits(0);
    let step = &steps(&project, "open")[0];
    assert_eq!(
        (&step["rate"], &step["concurrency"], &step["requests"]),
        (&json!(100.0), &Value::Null, &json!(30))
    );
    // The last request is due within half a second, and waits for 29 others of 40 ms each.
    assert!(
        step["most_in_flight"].as_u64() > Some(5)
            && step["latency_seconds"]["p99"].as_f64() > Some(0.5),
        "{step}"
    );
}

#[test]
fn a_slow_rate_is_counted_over_its_whole_duration() {
    let project = Project::new();
    project.case("a", "[[load]]\nrate = '1/h'\nduration = '1s'").run("").exits(0);
    assert!(steps(&project, "a")[0]["requests_per_second"].as_f64() <= Some(1.0));
}

#[test]
fn a_step_is_measured_again_if_the_server_begins_to_merge_tokens() {
    let project = recording();
    project.case("a", "env.STAND_IN_FAULT = 'merges-tokens'\n[[load]]\napi = 'completions'\nconcurrency = 2\nrequests = 4");
    project.run("").exits(0);
    let step = &steps(&project, "a")[0];
    assert_eq!((&step["requests"], &step["output_tokens"]), (&json!(4), &json!(128.0)));
    assert_eq!(requests(&project).len(), 3 + 4 + 4);
}

#[test]
fn pictures_clips_and_prompts_are_new_to_every_cache_unless_the_case_says_otherwise() {
    let clip = format!("audio = '{ROOT}/audio-samples/austen-0880.wav'\nlanguage = 'en'");
    let picture = format!(
        "[[chat]]\nname = 'see'\nimages = '{ROOT}/cases/images/red-circle.png'\nprompt = 'Colour?'\ncontains = 'red'\n[[load]]\nmix = {{ see = 1 }}"
    );
    for (load, pointer, wanted) in [
        ("[[load]]\nimages = 1\nimage_size = 16".to_owned(), "/fields/messages/0/content/0", 9),
        (format!("[[load]]\n{clip}"), "/file_crc", 9),
        (format!("[[load]]\n{clip}\nuse_caches = true"), "/file_crc", 1),
        (picture.clone(), "/fields/cache_salt", 9),
        (picture.clone(), "/fields/messages/0/content/0/uuid", 9),
        // The check itself asks a second time, for logprobs.
        (format!("{picture}\nuse_caches = true"), "/fields", 2),
    ] {
        let project = recording();
        project.case("a", format!("timeouts.settle = 0\n{load}\nconcurrency = 2\nrequests = 6"));
        project.run("").exits(0);
        assert_eq!(distinct(&requests(&project), pointer), wanted, "{load}");
    }

    let project = recording();
    project.case("a", "[[load]]\napi = 'completions'\nrequests = 16\ninput_tokens = 100\nshared_prefix_tokens = 60");
    project.run("").exits(0);
    let opening = |words: usize| {
        let of = |request: &Value| {
            request["fields"]["prompt"].as_str().unwrap().split(' ').take(words).collect::<String>()
        };
        requests(&project).iter().map(of).collect::<HashSet<_>>().len()
    };
    assert_eq!((opening(60), opening(70)), (1, 33));
    assert_eq!(steps(&project, "a")[0]["input_tokens"], 100.0);
}

#[test]
fn every_kind_of_traffic_gives_its_own_figures() {
    let project = Project::new();
    let pace = "concurrency = 2\nrequests = 8";
    let clips = format!("audio = '{ROOT}/audio-samples'\nlanguage = 'en'\n{pace}");
    project.case("speech", format!("[[load]]\n{clips}"));
    project.case("realtime", format!("[[load]]\napi = 'realtime'\n{clips}"));
    project.case("embed", format!("[[load]]\napi = 'embeddings'\ninput_tokens = 40\n{pace}"));
    project.run("--jobs 3").exits(0);
    let [speech, realtime, embed] =
        ["speech", "realtime", "embed"].map(|case| steps(&project, case)[0].clone());
    assert!(speech["audio_seconds_per_second"].is_f64() && speech["ttft_seconds"] == json!({}));
    assert!(
        realtime["audio_seconds_per_second"].is_f64() && realtime["ttft_seconds"]["p50"].is_f64()
    );
    assert!(embed["output_tokens_per_second"].is_null() && embed["input_tokens"] == 40.0);
    assert!(project.result("speech")["checks"][0]["wer"].as_f64() < Some(0.15));
}

#[test]
fn a_mix_keeps_its_weights() {
    let project = recording();
    project.case("a", format!("[[load]]\nmix = {{ ask = 3, hear = 1 }}\nconcurrency = 2\nrequests = 40\n[[chat]]\nname = 'ask'\nprompt = 'Capital?'\ncontains = 'Paris'\nstream = true\n{TRANSCRIBE}name = 'hear'"));
    project.run("").exits(0);
    // Three requests warm up, and the checks themselves come after the load.
    let sent = &requests(&project)[3..43];
    assert_eq!(sent.iter().filter(|request| request["path"] == "/v1/chat/completions").count(), 30);
}

#[test]
fn a_failed_request_a_wrong_answer_or_a_logged_error_fails_the_load() {
    let project = Project::new();
    let ask = "[[load]]\nmix = { ask = 1 }\nrequests = 40\n[[chat]]\nname = 'ask'\nprompt = 'Capital?'\ncontains = 'Paris'";
    let clips = format!("[[load]]\naudio = '{ROOT}/audio-samples'\nrequests = 40");
    let plain = "[[load]]\nrequests = 40";
    let rows = [
        ("FAULT = 'stream-error'", plain, "at concurrency 16: the server sent an error frame"),
        ("FAULT = 'stream-cut'", plain, "without [DONE]"),
        ("FAULT = 'error-under-200'", plain, "an error under HTTP 200"),
        ("FAULT = 'garbage'", "[[load]]\napi = 'embeddings'\nrequests = 40", "a vector is missing"),
        (
            "REQUEST_LOG = 'ERROR 01-02 03:04:05 [core.py:1] the scheduler lost a request'",
            plain,
            "lost a request (logged during load)",
        ),
        (
            "FAULT = 'drops-requests'",
            "[[load]]\napi = 'embeddings'\nconcurrency = 1\nrequests = 40",
            "got no answer",
        ),
        ("ANSWER = 'Lyon.'", ask, "at concurrency 16: ask: "),
        ("ANSWER = 'Nothing of the kind.'", &clips, "word error rate"),
        ("FAULT = 'loop'", &clips, "at concurrency 16: austen-"),
        (
            "FAULT = 'ignores-silently'",
            "[[load]]\nrequests = 16\nbody = { temprature = 1 }",
            "temprature",
        ),
    ];
    for (number, (variable, load, _)) in rows.iter().enumerate() {
        project.case(&number.to_string(), format!("env.STAND_IN_{variable}\n{load}"));
    }
    project.run("--jobs 3").exits(1);
    for (number, (.., reason)) in rows.iter().enumerate() {
        project.expect(&number.to_string(), "failed", reason);
    }
}

#[test]
fn a_death_or_a_hang_names_its_cause_and_its_load() {
    let project = Project::new();
    let case = |fault: &str| {
        format!(
            "env.STAND_IN_REQUEST_SECONDS = 1\nenv.STAND_IN_MOST_IN_FLIGHT = 8\ntimeouts.request = 8\n{fault}\n[[load]]\nconcurrency = [2, 16, 32]\nrequests = 2"
        )
    };
    project.case("dies", case("env.STAND_IN_FAULT = 'die-on-request'"));
    project.case("hangs", case("env.STAND_IN_FAULT = 'freeze'"));
    project.case("queues", case("args = '--max-num-seqs 1'"));
    project.run("--jobs 3").exits(1);
    project.expect("dies", "failed", "EngineCore_DP0 died unexpectedly");
    project.expect("dies", "failed", "(under load, at concurrency 16)");
    project.expect("hangs", "failed", "the engine is frozen");
    project.expect("hangs", "failed", "(under load, at concurrency 16)");
    project.expect("queues", "failed", "at concurrency 16: the request timed out");
    for case in ["dies", "hangs", "queues"] {
        let steps = steps(&project, case);
        assert_eq!(
            (&steps[0]["complete"], &steps[1]["complete"], &steps[2]),
            (&json!(true), &json!(false), &Value::Null)
        );
    }
}

#[test]
fn a_running_server_is_loaded_at_any_address_but_its_memory_is_not_read() {
    let project = Project::new();
    let (_server, port, _) = crate::evidence::start_elsewhere(&project);
    // warmcheck does not take the second address for this machine's, and uses its general client.
    for (name, host) in [("near", "127.0.0.1"), ("far", "[::ffff:127.0.0.1]")] {
        project.case(name, format!("engine.url = 'http://{host}:{port}'\nmodel = 'alias'\n[[load]]\nconcurrency = 2\nrequests = 8\noutput_tokens = 5\nlimits.memory_growth = '1 MB'"));
    }
    project.run("").exits(0).says("the limit on memory_growth");
    for name in ["near", "far"] {
        assert_eq!(steps(&project, name)[0]["output_tokens"], 5.0);
        assert!(unchecked(&project, name).contains("warmcheck did not start the server"));
    }
}

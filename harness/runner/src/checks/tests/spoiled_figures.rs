//! Spoils each figure of a result. Only what `judge::ignored` names may stay SAFE, so a new figure fails
//! here until it is judged or named.

use judge::compare::compare_case;
use judge::ignored::{IGNORED_FIGURES, is_named};
use model::{CapturedLog, CaseAnswers, CaseResult, Conclusion, Tolerances};
use serde_json::{Value, json};

use super::server::{PATIENT, Server, judged, prepared};
use super::{Leaf, leaves};

const CASE: &str = "
    [[transcribe]]
    audio = 'a.wav'
    text = 'He was'
    stream = true
    [[load]]
    concurrency = [1, 2]
    requests = 16
    output_tokens = 2
";
/// Of these figures less is worse, and of all others more.
const LESS_IS_WORSE: [&str; 4] = ["_per_second", "_hit_rate", "kv_cache_tokens", "output_tokens"];
/// A busy machine spoils these on a single boot, which is why a case is booted again to confirm them.
const MUST_REPEAT: [&str; 3] = ["latency", "timings.boot", "memory_rise_bytes"];
/// What a boot on a GPU logs beside the stand-in's.
const GPU_LINES: &str = "\
INFO 01-02 03:04:05 [a.py:1] Model loading took 0.15 GiB and 1.2 seconds
INFO 01-02 03:04:05 [a.py:2] Graph capturing finished in 9 secs, took 0.50 GiB
INFO:     Application startup complete.
";
const BOOTS: usize = 5;

/// Runs [`CASE`], and judges it with the log of a real boot.
async fn real_result() -> CaseResult {
    let server = Server::start(|path, body| {
        let frame = |text| json!({"choices": [{"delta": {"content": text}}]});
        let usage = json!({"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 2}});
        Some(match path {
            "/tokenize" => (404, String::new()),
            _ if body.contains("\"stream\"") => {
                let (he, was) = (frame("He"), frame(" was"));
                (200, format!("data: {he}\n\ndata: {was}\n\ndata: {usage}\n\ndata: [DONE]\n\n"))
            }
            _ => (200, json!({"text": "He was"}).to_string()),
        })
    });
    let session = server.session(CaseAnswers::default(), PATIENT).await;
    let results = prepared(CASE, &["a.wav"]).run(&session).await;
    let boot = include_str!("../../../../tests/stand_in/boot.log");
    let report = log::read(format!("{boot}{GPU_LINES}").as_bytes()).unwrap();
    let log = CapturedLog { report, shows_start: true, ..CapturedLog::default() };
    judged(results, Some(log)).result
}

/// Returns `like` with the figures of `json`, which holds no answers.
fn read(json: &Value, like: &CaseResult) -> Option<CaseResult> {
    let mut result: CaseResult = serde_json::from_value(json.clone()).ok()?;
    for (check, like) in result.checks.iter_mut().zip(&like.checks) {
        check.recorded.clone_from(&like.recorded);
    }
    Some(result)
}

/// Returns the JSON of `real`, with a value for each figure that it lacks, and with times that do not
/// depend on this machine.
fn with_every_figure(real: &CaseResult) -> Value {
    let mut json = serde_json::to_value(real).unwrap();
    let all = leaves(&json);
    let is_number = |json: &Value, leaf: &Leaf| json.pointer(&leaf.pointer).unwrap().is_number();
    let measured: Vec<&str> =
        all.iter().filter(|it| is_number(&json, it)).map(|it| &*it.path).collect();
    for leaf in &all {
        let is_time = is_number(&json, leaf) && leaf.path.contains("second");
        // A step has a rate only in place of its concurrency.
        let is_lacking = !measured.contains(&&*leaf.path) && !leaf.path.ends_with(".rate");
        let mut filled = json.clone();
        let value = filled.pointer_mut(&leaf.pointer).unwrap();
        if is_time || value.is_null() && is_lacking {
            *value = json!(if leaf.path.ends_with("bytes") { 1_000_000_000 } else { 1 });
            // Only a figure takes a number.
            if let Some(result) = read(&filled, real) {
                json = serde_json::to_value(result).unwrap();
            }
        }
    }
    json
}

fn spoil(path: &str, figure: &mut Value) {
    let number = figure.as_f64().unwrap();
    let worse = if LESS_IS_WORSE.iter().any(|end| path.ends_with(end)) {
        number / 40.0
    } else {
        (number * 40.0).max(16.0)
    };
    *figure = if figure.is_u64() { json!(worse as u64) } else { json!(worse) };
}

#[tokio::test]
async fn no_spoiled_figure_is_safe() {
    let real = real_result().await;
    let json = with_every_figure(&real);
    let old = vec![read(&json, &real).unwrap(); BOOTS];
    let compared = compare_case(&old, &old, &Tolerances::default());
    assert_eq!(compared.conclusion, Conclusion::Safe, "{}", compared.reason);

    let mut figures = leaves(&json);
    figures.retain(|leaf| json.pointer(&leaf.pointer).unwrap().is_number());
    let all = figures.len();
    figures.retain(|leaf| !is_named(&leaf.path, IGNORED_FIGURES.iter().map(|it| it.0)));
    println!("{all} figures, of which {} are not ignored", figures.len());
    let ways: [(&str, &[usize]); 3] = [
        ("always", &[0, 1, 2, 3, 4]),
        ("on the first boot of five", &[0]),
        ("on the second", &[1]),
    ];
    let mut safe = Vec::new();
    for Leaf { path, pointer } in figures {
        let mut spoiled = json.clone();
        spoil(&path, spoiled.pointer_mut(&pointer).unwrap());
        let spoiled = read(&spoiled, &real).unwrap();
        for (when, boots) in if is_named(&path, MUST_REPEAT.iter()) { &ways[..1] } else { &ways } {
            let mut new = old.clone();
            boots.iter().for_each(|boot| new[*boot] = spoiled.clone());
            if compare_case(&old, &new, &Tolerances::default()).conclusion == Conclusion::Safe {
                safe.push(format!("{pointer} {when}"));
            }
        }
    }
    assert!(safe.is_empty(), "these are SAFE when spoiled:\n{}", safe.join("\n"));
}

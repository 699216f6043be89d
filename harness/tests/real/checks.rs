//! Right and deliberately wrong checks against a real model, in one boot each.

use serde_json::Value;

use crate::support::ROOT;
use crate::{Real, server_of};

/// Runs `checks` on the server of a shipped case. Each is paired with a part of its problem, or
/// with nothing if it must pass.
fn run(real: &Real, server: &str, checks: &[(String, &str)]) -> Vec<Value> {
    let tables: Vec<&str> = checks.iter().map(|(table, _)| table.as_str()).collect();
    // Eight clips at once on a busy machine outlast the usual limit.
    let server = server_of(server);
    let mut lines: Vec<&str> =
        server.lines().filter(|line| !line.starts_with("timeouts")).collect();
    lines.insert(0, "timeouts.request = '15m'");
    lines.extend(tables);
    real.case("checks", lines.join("\n")).run("").exits(1);
    let case = real.result("checks");
    let results = case["checks"].as_array().unwrap().clone();
    assert_eq!(results.len(), checks.len(), "{}", case["reason"]);
    for (result, (_, part)) in results.iter().zip(checks) {
        let problem = result["problem"].as_str().unwrap_or_default();
        assert!(result["passed"] == part.is_empty() && problem.contains(part), "{result:#}");
    }
    assert!(results[0]["latency"]["first_request_seconds"].is_f64());
    results
}

#[test]
fn whisper_passes_what_it_hears_and_fails_what_it_does_not() {
    let real = Real::new();
    let speech = |kind: &str, clip: &str, keys: &str| {
        format!("[[{kind}]]\naudio = '{ROOT}/audio-samples/{clip}'\nlanguage = 'en'\n{keys}")
    };
    let short = |keys| speech("transcribe", "austen-0880.wav", keys);
    let checks = [
        (speech("transcribe", "", "concurrency = 8\nmax_wer = 0.1"), ""),
        (short("stream = true"), ""),
        (speech("transcribe", "austen-0870.wav", "repeat = 10\nstream = true\nmax_wer = 0.2"), ""),
        (speech("translate", "austen-0880.wav", "contains = 'young man'\nstream = true"), ""),
        (short("body = { response_format = 'text', top_p = 1 }"), ""),
        (short("text = 'he might even have been made amiable himself'"), "word error rate"),
        (short("body.temprature = 0"), "temprature, which its /openapi.json lacks"),
        ("[[chat]]\nprompt = 'Hello'".into(), "HTTP 404"),
        (speech("realtime", "austen-0880.wav", ""), "the WebSocket was refused"),
    ];
    let results = run(&real, "cpu/whisper-tiny", &checks);
    assert!(results[1]["latency"]["first_token_seconds"].is_f64());
    assert!(results[5]["wer"].as_f64().unwrap() > 0.8);
}

/// The clips are in `$WARMCHECK_TEST_DATA/audio`, because they are not ours to ship.
#[test]
#[ignore = "needs WARMCHECK_TEST_DATA"]
fn whisper_is_scored_in_other_languages() {
    let data = std::env::var("WARMCHECK_TEST_DATA").expect("set WARMCHECK_TEST_DATA");
    let real = Real::new();
    let folder = std::path::absolute(data).unwrap().join("audio");
    let rows = real.read(folder.join("manifest.jsonl"));
    let check = |kind: &str, language: &str, keys: &str| {
        let mut manifest = String::new();
        for mut row in rows.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
            if row.as_object_mut().unwrap().remove("language").unwrap() == language {
                row["audio"] = folder.join(row["audio"].as_str().unwrap()).to_str().into();
                manifest += &format!("{row}\n");
            }
        }
        real.write(&format!("cases/{language}.jsonl"), manifest);
        format!("[[{kind}]]\nmanifest = '{language}.jsonl'\n{keys}")
    };
    let checks = [
        (check("transcribe", "en", "language = 'en'\nmax_wer = 0.05"), ""),
        (check("transcribe", "es", "language = 'es'\nmax_wer = 0.35"), ""),
        (check("transcribe", "zh", "language = 'zh'\nmax_wer = 0.7"), ""),
        (check("translate", "es", "language = 'es'\ncontains = ['surprise', 'words']"), ""),
        (check("transcribe", "es", "max_wer = 0.35"), ""),
        (
            check("translate", "es", "language = 'es'\ncontains = 'palabras'"),
            "\"palabras\" is not in",
        ),
    ];
    run(&real, "cpu/whisper-tiny", &checks);
}

#[test]
fn smolvlm_passes_what_it_sees_and_fails_a_swapped_picture() {
    let ask = |pictures: &[&str], keys: &str| {
        let files: Vec<_> =
            pictures.iter().map(|name| format!("{ROOT}/cases/images/{name}-circle.png")).collect();
        format!("[[chat]]\nprompt = 'What color is the circle?'\nimages = {files:?}\n{keys}")
    };
    let schema = "json_schema = { type = 'object', properties.color.enum = ['red', 'green', 'blue'], \
                  required = ['color'], additionalProperties = false }";
    let refused = "[[request]]
        path = '/v1/chat/completions'
        body.messages = [{ role = 'user', content = [{ type = 'image_url', image_url.url = 'data:image/png;base64,AAAA' }] }]
        status = 400
        contains = 'cannot identify image file'";
    let checks = [
        (ask(&["red"], "contains = 'red'\nstream = true"), ""),
        (ask(&["blue"], &format!("{schema}\ncontains = 'blue'\nmax_tokens = 40")), ""),
        (refused.to_owned(), ""),
        (ask(&["blue"], "contains = 'red'"), "\"red\" is not in"),
        (ask(&["blue"], &format!("{schema}\nmax_tokens = 2")), "cut off by max_tokens"),
        (ask(&["red", "blue", "red"], ""), "HTTP 400: At most 2 image(s)"),
    ];
    run(&Real::new(), "cpu/smolvlm", &checks);
}

//! Runs checks against a server whose replies each test writes.

mod server;
mod spoiled_figures;
mod spoiled_replies;

use std::time::Duration;

use model::CheckFailure::{self, *};
use model::{CaseAnswers, CheckResult};
use serde_json::{Value, json};

use self::server::{PATIENT, Response, Server, prepared};

/// Gives the response to a POST's body.
type Handler = fn(&str) -> Response;

/// Runs the check in `table`. The clips a.wav, b.wav and gone.wav lie beside it, the last only
/// until the check is prepared.
async fn run(table: &str, request_timeout: Duration, handler: Handler) -> CheckResult {
    let prepared = prepared(table, &["a.wav", "b.wav", "gone.wav"]);
    std::fs::remove_file(prepared.folder.path().join("gone.wav")).unwrap();
    let server = Server::start(move |_, body| handler(body));
    prepared.run(&server.session(CaseAnswers::default(), request_timeout).await).await.remove(0)
}

const CHAT: &str = "[[chat]]\nprompt = 'Capital?'\ncontains = 'Paris'\n";
const TWO_CLIPS: &str = "[[transcribe]]\naudio = ['a.wav', 'b.wav']\ntext = 'Paris'\n";

fn says(text: &str, finish_reason: &str) -> Response {
    let choice = json!({"message": {"content": text}, "finish_reason": finish_reason});
    Some((200, json!({"choices": [choice], "usage": {"completion_tokens": 3}}).to_string()))
}

#[tokio::test]
async fn each_failure_has_its_kind_and_the_worst_one_counts() {
    let streamed = format!("{CHAT}stream = true");
    let refused = "[[request]]\npath = '/x'\nstatus = 400";
    let table: [(&str, Handler, Option<CheckFailure>); 11] = [
        (CHAT, |_| says("Paris", "stop"), None),
        (&format!("{CHAT}max_seconds = 1e-9"), |_| says("Paris", "stop"), Some(TooSlow)),
        (CHAT, |_| says("Rome", "stop"), Some(WrongAnswer)),
        (CHAT, |_| says("", "stop"), Some(Garbage)),
        (CHAT, |_| says("Paris", "abort"), Some(Garbage)),
        ("[[request]]\npath = '/generate'", |_| says("Paris", "error"), Some(Garbage)),
        (CHAT, |_| Some((500, String::new())), Some(Error)),
        (refused, |_| says("Paris", "stop"), Some(WrongAnswer)),
        (refused, |_| Some((500, String::new())), Some(Error)),
        (
            &streamed,
            |body| {
                if body.contains("stream") {
                    Some((500, String::new()))
                } else {
                    says("Rome", "stop")
                }
            },
            Some(Error),
        ),
        (
            TWO_CLIPS,
            |body| {
                says(if body.contains("\"a.wav") { "not at all what was said" } else { "" }, "stop")
            },
            Some(Garbage),
        ),
    ];
    for (check, handler, expected) in table {
        let result = run(check, PATIENT, handler).await;
        assert_eq!(
            (result.failure_kind, result.passed),
            (expected, expected.is_none()),
            "{result:?}"
        );
    }
}

#[tokio::test]
async fn a_hang_is_a_time_out_and_leaves_the_other_clips_unchecked() {
    let result = run(TWO_CLIPS, Duration::from_millis(50), |_| None).await;
    assert_eq!(result.failure_kind, Some(TimedOut));
    assert_eq!(result.not_checked[0].name, "the remaining clips");
}

#[tokio::test]
async fn the_token_limit_is_blamed_only_for_what_more_tokens_could_cure() {
    let schema = "[[chat]]\nprompt = 'p'\nmax_tokens = 3\njson_schema = { type = 'object' }";
    let request = "[[request]]\npath = '/v1/completions'\nbody = {}\ncontains = 'Paris'";
    let table: [(&str, Handler, bool); 5] = [
        (CHAT, |_| says("It is", "length"), true),
        (request, |_| says("It is", "length"), true),
        (schema, |_| says("{\"a\": ", "stop"), true),
        (schema, |_| says("[]", "length"), false),
        ("[[chat]]\nprompt = 'p'\nnot_contains = 'Rome'", |_| says("Rome is", "length"), false),
    ];
    for (check, handler, blamed) in table {
        let result = run(check, PATIENT, handler).await;
        let leads = result.problem.as_ref().unwrap().starts_with("cut off by max_tokens");
        assert_eq!((leads, result.cut_off), (blamed, blamed), "{result:?}");
    }
}

#[tokio::test]
async fn fields_that_cannot_be_verified_are_said_to_be() {
    let result = run(&format!("{CHAT}body.seed = 1"), PATIENT, |_| says("Paris", "stop")).await;
    assert!(result.passed && result.not_checked[0].why.ends_with("cannot be read: HTTP 404"));
}

#[tokio::test]
async fn a_clip_that_vanished_is_the_machines_fault_and_hides_none_of_the_servers() {
    let check = TWO_CLIPS.replace("b.wav", "gone.wav");
    let result = run(&check, PATIENT, |_| says("Paris", "stop")).await;
    assert!(result.machine_fault && result.problem.unwrap().contains("gone.wav"));
    let result = run(&check, PATIENT, |_| says("", "stop")).await;
    assert_eq!((result.machine_fault, result.failure_kind), (false, Some(Garbage)));
}

/// A value in some JSON that holds no other.
#[derive(Clone)]
struct Leaf {
    /// The keys that lead to it, as `judge::ignored` names them.
    path: String,
    pointer: String,
}

fn leaves(json: &Value) -> Vec<Leaf> {
    fn collect(json: &Value, Leaf { path, pointer }: Leaf, found: &mut Vec<Leaf>) {
        match json {
            Value::Array(items) => {
                for (at, item) in items.iter().enumerate() {
                    collect(
                        item,
                        Leaf { path: path.clone(), pointer: format!("{pointer}/{at}") },
                        found,
                    );
                }
            }
            Value::Object(fields) => {
                for (key, field) in fields {
                    let path = format!("{path}.{key}").trim_start_matches('.').to_owned();
                    collect(field, Leaf { path, pointer: format!("{pointer}/{key}") }, found);
                }
            }
            _ => found.push(Leaf { path, pointer }),
        }
    }
    let mut found = Vec::new();
    collect(json, Leaf { path: String::new(), pointer: String::new() }, &mut found);
    found
}

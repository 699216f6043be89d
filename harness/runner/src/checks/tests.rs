//! Runs checks against a server whose replies each test writes.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use model::CheckFailure::{self, *};
use model::CheckResult;
use model::support::secrets::Secrets;
use serde_json::json;

use super::*;

/// Gives the status and the body for a POST's body, or `None` to never reply.
type Handler = fn(&str) -> Option<(u16, String)>;

fn respond(mut socket: TcpStream, handler: Handler) -> std::io::Result<()> {
    let mut reader = BufReader::new(socket.try_clone()?);
    let mut head = String::new();
    while reader.read_line(&mut head)? > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let reply = match head.split(' ').nth(1) {
        Some("/openapi.json") => Some((404, String::new())),
        _ => handler(&String::from_utf8_lossy(&body)),
    };
    match reply {
        Some((status, body)) => {
            write!(socket, "HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{body}", body.len())
        }
        None => reader.read_to_end(&mut body).map(drop),
    }
}

/// Runs the check in `table`. The clips a.wav, b.wav and gone.wav lie beside it, the last only
/// until the check is prepared.
async fn run(table: &str, request_timeout: Duration, handler: Handler) -> CheckResult {
    let folder = tempfile::tempdir().unwrap();
    let clip = concat!(env!("CARGO_MANIFEST_DIR"), "/../../audio-samples/austen-0880.wav");
    for name in ["a.wav", "b.wav", "gone.wav"] {
        std::fs::copy(clip, folder.path().join(name)).unwrap();
    }
    let case = format!("engine.url = 'http://127.0.0.1:1'\n{table}");
    std::fs::write(folder.path().join("a.toml"), case).unwrap();
    let (suite, diagnostics) = suite::load(folder.path()).unwrap();
    assert!(diagnostics.is_empty(), "{diagnostics:?}");
    let checks = crate::checks::prepare(&suite.cases[0].checks).unwrap();
    std::fs::remove_file(folder.path().join("gone.wav")).unwrap();

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let base_url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            std::thread::spawn(move || respond(socket, handler));
        }
    });
    let server = Connection {
        client: Client::new(&base_url, None, request_timeout).unwrap(),
        model: "m".to_owned(),
        logprobs: false,
        secrets: Secrets::default(),
        api: Default::default(),
    };
    Session { earlier_answers: Vec::new(), server }.run(&checks[0]).await
}

const PATIENT: Duration = Duration::from_secs(120);
const CHAT: &str = "[[chat]]\nprompt = 'Capital?'\ncontains = 'Paris'\n";
const TWO_CLIPS: &str = "[[transcribe]]\naudio = ['a.wav', 'b.wav']\ntext = 'Paris'\n";

fn says(text: &str, finish_reason: &str) -> Option<(u16, String)> {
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
    assert_eq!(result.not_checked[0].what, "the remaining clips");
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

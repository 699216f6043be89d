//! Faults that show only in which requests are sent, and in what is kept of their replies.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use judge::compare::compare_case;
use model::Conclusion::{NotSafe, Review, Safe};
use model::{CaseComparison, Tolerances};

use super::*;
use crate::checks::wire::shell::Address;

const PROMPTS: &str = "[[chat]]\nprompts = ['a', 'b', 'c', 'd', 'e', 'f', 'g']\n";
/// A token's id is its place here.
const TOKENS: [&str; 5] = ["It", "That", " is", " Paris", " Lyon"];
const PARIS: [&str; 3] = ["It", " is", " Paris"];
const LYON: [&str; 3] = ["It", " is", " Lyon"];

/// Returns the logprobs of `token` and its runner-up. Only the first word is a near tie.
fn choices(token: &str) -> [(&str, f64); 2] {
    match token {
        "It" => [(token, -0.69), ("That", -0.7)],
        "That" => [(token, -0.69), ("It", -0.7)],
        " Paris" => [(token, -0.01), (" Lyon", -9.0)],
        _ => [(token, -0.01), (" Paris", -9.0)],
    }
}

fn chat(request: &Value, tokens: &[&str], finish_reason: &str) -> Response {
    if request["stream"] == true {
        let frames = tokens.iter().map(|token| json!({"delta": {"content": token}}));
        let frames = frames.chain([json!({"delta": {}, "finish_reason": finish_reason})]);
        let events = frames.map(|choice| format!("data: {}\n\n", json!({"choices": [choice]})));
        return Some((200, events.collect::<String>() + "data: [DONE]\n\n"));
    }
    let entries = tokens.iter().map(|token| {
        let top =
            choices(token).map(|(token, logprob)| json!({"token": token, "logprob": logprob}));
        json!({"token": token, "logprob": top[0]["logprob"], "top_logprobs": top})
    });
    let logprobs =
        (request["logprobs"] == true).then(|| json!({"content": Value::from_iter(entries)}));
    let choice = json!({"message": {"content": tokens.concat()}, "finish_reason": finish_reason, "logprobs": logprobs});
    Some((200, json!({"choices": [choice]}).to_string()))
}

/// Starts a server that cannot score. `say` gets each request, and the number of those before it.
fn saying(say: impl Fn(&Value, usize) -> Vec<&'static str> + Send + Sync + 'static) -> Server {
    let requests = AtomicUsize::new(0);
    Server::start(move |path, body| {
        if path != "/v1/chat/completions" {
            return Some((404, String::new()));
        }
        let request = serde_json::from_str(body).unwrap();
        chat(&request, &say(&request, requests.fetch_add(1, SeqCst)), "stop")
    })
}

fn healthy() -> Server {
    saying(|_, _| PARIS.into())
}

async fn compare(table: &str, old: Server, new: Server) -> CaseComparison {
    let case = prepared(table, &[]);
    let old = case.judged_on(&old, None).await;
    let new = case.judged_on(&new, Some(&old)).await;
    compare_case(&[old.result], &[new.result], &Tolerances::default())
}

#[tokio::test]
async fn the_request_is_sent_as_it_is_written_although_logprobs_are_wanted_too() {
    let new = saying(|request, _| if request["logprobs"] == true { PARIS } else { LYON }.into());
    assert_eq!(compare(CHAT, healthy(), new).await.conclusion, NotSafe);
}

#[tokio::test]
async fn one_wrong_attempt_counts_whichever_it_is() {
    // Seven prompts go twice, and then four go alone.
    for wrong in [0, 5, 9, 17] {
        let new = saying(move |_, number| if number == wrong { LYON } else { PARIS }.into());
        let compared = compare(PROMPTS, healthy(), new).await;
        assert!(
            compared.conclusion == NotSafe && compared.reason.contains("the same request"),
            "{wrong}"
        );
    }
}

#[tokio::test]
async fn a_server_that_seems_to_contradict_itself_is_asked_every_prompt_once_more() {
    let asked = std::sync::Arc::new(AtomicUsize::new(0));
    let counted = asked.clone();
    let new = saying(move |request, number| {
        counted.fetch_add(usize::from(request["messages"][0]["content"] == "g"), SeqCst);
        if number == 0 { LYON } else { PARIS }.into()
    });
    prepared(PROMPTS, &[]).judged_on(&new, None).await;
    assert_eq!(asked.load(SeqCst), 3);
}

#[tokio::test]
async fn a_side_that_was_sent_fewer_prompts_needs_a_review_whichever_it_is() {
    let all = [prepared(PROMPTS, &[]).judged_on(&healthy(), None).await.result];
    let few = [prepared("[[chat]]\nprompts = ['a']", &[]).judged_on(&healthy(), None).await.result];
    for (old, new) in [(&all, &few), (&few, &all)] {
        assert_eq!(compare_case(old, new, &Tolerances::default()).conclusion, Review);
    }
}

#[tokio::test]
async fn a_stream_must_have_the_plain_replys_spaces_and_ending() {
    let table = "[[chat]]\nprompt = 'a'\nstream = true";
    let other_spaces = saying(|request, _| {
        vec!["def", if request["stream"] == true { " " } else { "\n  " }, "go"]
    });
    let other_ending = Server::start(|_, body| {
        let request: Value = serde_json::from_str(body).unwrap();
        chat(&request, &PARIS, if request["stream"] == true { "stop" } else { "tool_calls" })
    });
    for (server, how) in [(other_spaces, "other spaces"), (other_ending, "tool_calls -> stop")] {
        let result = prepared(table, &[]).judged_on(&server, None).await.result;
        assert!(
            result.reason.contains("streaming") && result.reason.contains(how),
            "{}",
            result.reason
        );
    }
}

#[tokio::test]
async fn a_tie_that_flips_at_random_is_safe_in_streams_too() {
    let flipping = || saying(|_, number| vec![["It", "That", "It"][number % 3], " is", " Paris"]);
    let compared = compare(&format!("{PROMPTS}stream = true"), flipping(), flipping()).await;
    assert_eq!(compared.conclusion, Safe, "{}", compared.reason);
}

/// Starts a server that says `said`, and scores any text as a model that would say that.
fn scoring(said: [&'static str; 3]) -> Server {
    Server::start(move |path, body| {
        let request: Value = serde_json::from_str(body).unwrap();
        let id = |token: &str| TOKENS.iter().position(|it| it.trim() == token.trim()).unwrap();
        let reply = match (path, request["prompt"].as_str()) {
            ("/tokenize", Some(text)) => {
                json!({"tokens": Value::from_iter(text.split(' ').map(id))})
            }
            ("/tokenize", None) => json!({"tokens": [9]}),
            ("/v1/completions", _) => {
                let position = |token| {
                    let entry = |(token, logprob)| {
                        (id(token).to_string(), json!({"decoded_token": token, "logprob": logprob}))
                    };
                    Value::from_iter(choices(token).map(entry))
                };
                let positions = [Value::Null].into_iter().chain(said.map(position));
                json!({"choices": [{"prompt_logprobs": Value::from_iter(positions)}]})
            }
            _ => return chat(&request, &said, "stop"),
        };
        Some((200, reply.to_string()))
    })
}

#[tokio::test]
async fn what_follows_a_tie_is_scored_or_else_not_checked() {
    const WRONG: [&str; 3] = ["That", " is", " Lyon"];
    let plain = "[[chat]]\nprompt = 'a'\n";
    let without_thinking = &format!("{plain}body.chat_template_kwargs.enable_thinking = false");
    let with_a_bias = &format!("{plain}body.logit_bias.1 = 2");
    for (name, table, new, reason) in [
        ("scored", plain, scoring(WRONG), "another answer"),
        ("with thinking off", without_thinking, scoring(WRONG), "another answer"),
        ("with a field that scoring would miss", with_a_bias, scoring(WRONG), "not compared"),
        ("on a server that cannot score", plain, saying(|_, _| WRONG.into()), "not compared"),
    ] {
        let compared = compare(table, healthy(), new).await;
        assert!(
            compared.conclusion == Review && compared.reason.starts_with(reason),
            "{name}: {}",
            compared.reason
        );
    }
}

#[tokio::test]
async fn sampled_texts_are_not_compared() {
    let request = "[[request]]\npath = '/v1/chat/completions'\nbody.messages = []\n";
    let sampling =
        |first: usize| saying(move |_, number| vec![TOKENS[(first + number) % 5], " is"]);
    for table in [
        "[[chat]]\nprompt = 'a'\nbody.temperature = 0.8",
        &format!("{request}body.temperature = 0.8"),
        request,
    ] {
        let compared = compare(table, sampling(0), sampling(3)).await;
        assert_eq!(compared.conclusion, Safe, "{table}: {}", compared.reason);
    }
    let greedy = compare(request, healthy(), saying(|_, _| LYON.into())).await;
    assert_eq!(greedy.conclusion, Review);
}

#[tokio::test]
async fn the_request_that_is_shown_is_one_whose_answer_changed() {
    let case = prepared(PROMPTS, &[]);
    let old = case.judged_on(&healthy(), None).await;
    let new = saying(|request, _| {
        if request["messages"][0]["content"] == "g" { LYON } else { PARIS }.into()
    });
    let result = case.run(&new.session(old.answers, PATIENT).await).await.remove(0);
    let script = case.checks[0].reproduce(
        &result.items_to_show,
        "m",
        "m",
        Address { base_url: None, has_api_key: false, headers: &Default::default() },
    );
    for command in [result.curl.as_ref().unwrap(), &script[0]] {
        assert!(command.contains(r#""content":"g""#), "{command}");
    }
}

#[tokio::test]
async fn a_private_prompt_that_an_error_echoes_is_in_no_result() {
    let echoing =
        Server::start(|_, body| Some((500, json!({"error": {"message": body}}).to_string())));
    for table in [
        "[[chat]]\nprompt = 'Is it gout?'",
        "[[chat]]\nprompts = ['Is it gout?', 'More gout?']",
        "[[embed]]\ninputs = ['gout']",
        "[[rerank]]\nquery = 'gout'\ndocuments = ['gout']",
    ] {
        let load = "[[load]]\nmix = { secret = 1 }\nconcurrency = 1\nrequests = 1";
        let case = prepared(&format!("{table}\nname = 'secret'\nprivate = true\n{load}"), &[]);
        let stored = serde_json::to_string(&case.judged_on(&echoing, None).await.result).unwrap();
        assert!(stored.contains("HTTP 500") && !stored.contains("gout"), "{stored}");
    }
}

#[tokio::test]
async fn a_load_reads_its_answers() {
    let case = |traffic: &str| {
        prepared(&format!("[[load]]\nconcurrency = 2\nrequests = 4\n{traffic}"), &[])
    };
    let stuck = case("output_tokens = 32").judged_on(&saying(|_, _| vec!["!"; 32]), None).await;
    assert_eq!(stuck.result.checks[0].failure_kind, Some(Garbage), "{}", stuck.result.reason);

    let garbled =
        case("output_tokens = 3").judged_on(&saying(|_, _| vec!["a", "\u{fffd}", "b"]), None).await;
    let step = &garbled.result.checks[0].load[0];
    assert_eq!((step.answers_read, step.defective_answers), (4, 4));

    let not_a_number =
        Server::start(|_, _| Some((200, json!({"data": [{"embedding": "AADAfw=="}]}).to_string())));
    let result = case("api = 'embeddings'").judged_on(&not_a_number, None).await.result;
    assert!(result.reason.contains("NaN"), "{}", result.reason);
}

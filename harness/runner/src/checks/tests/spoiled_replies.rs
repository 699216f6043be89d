//! Spoils each leaf of the replies that a real vLLM gave. Only what `judge::ignored` names may stay SAFE.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use judge::JudgedCase;
use judge::compare::compare_case;
use judge::ignored::is_ignored_field;
use model::{Conclusion, Tolerances};
use serde_json::{Value, json};

use super::server::{Prepared, Server, prepared};
use super::{Leaf, leaves};

/// The prompts, clips and inputs have these names, by which the server tells them apart.
const ITEMS: [&str; 3] = ["item0.wav", "item1.wav", "item2.wav"];
const TOOLS: &str = "tools = [{ name = 'get_weather', parameters = { type = 'object' } }]";

#[derive(Debug, Clone, Copy, PartialEq)]
enum When {
    Always,
    OneTimeInFive,
    InABatch,
    OnTheSecondRequest,
}

#[derive(Clone)]
struct Spoiling {
    leaf: Leaf,
    when: When,
    /// True if its field is left out everywhere. If not, the leaf gets another value.
    removes: bool,
}

/// A stream is the list of its frames.
#[derive(Clone)]
struct Replies {
    plain: Value,
    with_logprobs: Option<Value>,
    /// If there is a stream, only that is spoiled.
    stream: Option<Value>,
}

fn fixture(name: &str) -> Option<Value> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/replies");
    let text = std::fs::read_to_string(format!("{folder}/{name}")).ok()?;
    let frames = text
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok());
    Some(if name.ends_with(".sse") {
        frames.collect()
    } else {
        serde_json::from_str(&text).unwrap()
    })
}

impl Replies {
    fn of(name: &str, is_streamed: bool) -> Self {
        Self {
            plain: fixture(&format!("{name}.json")).unwrap(),
            with_logprobs: fixture(&format!("{name}-logprobs.json")),
            stream: is_streamed.then(|| fixture(&format!("{name}.sse")).unwrap()),
        }
    }

    /// Returns one leaf for each path.
    fn leaves(&self, random: &mut fastrand::Rng) -> Vec<Leaf> {
        let whole = self.with_logprobs.iter().chain([&self.plain]);
        let spoiled = self.stream.as_ref().map_or(whole.collect(), |stream| vec![stream]);
        let mut all: Vec<Leaf> = spoiled.into_iter().flat_map(leaves).collect();
        random.shuffle(&mut all);
        let by_path: BTreeMap<_, _> = all.into_iter().map(|it| (it.path.clone(), it)).collect();
        by_path.into_values().collect()
    }

    fn to(&self, body: &str) -> Value {
        let request: Value = serde_json::from_str(body).unwrap_or_default();
        let mut reply = match (&self.stream, &self.with_logprobs) {
            (Some(stream), _) if body.contains("\"stream\"") => stream.clone(),
            (_, Some(reply)) if request["logprobs"] == true => reply.clone(),
            _ => self.plain.clone(),
        };
        // An input that is sent alone gets its part of the recorded batch.
        if let Some([input]) = request["input"].as_array().map(Vec::as_slice) {
            reply["data"] = json!([reply["data"][usize::from(input == ITEMS[1])]]);
            reply["data"][0]["index"] = 0.into();
        }
        reply
    }
}

impl Spoiling {
    fn apply(&self, reply: &mut Value) {
        if self.removes {
            for leaf in leaves(reply).iter().rev().filter(|it| it.path == self.leaf.path) {
                let (parent, key) = leaf.pointer.rsplit_once('/').unwrap();
                match reply.pointer_mut(parent).unwrap() {
                    Value::Object(fields) => drop(fields.shift_remove(key)),
                    list => drop(list.as_array_mut().unwrap().pop()),
                }
            }
            return;
        }
        let value = reply.pointer_mut(&self.leaf.pointer).unwrap();
        *value = match &*value {
            Value::String(text) => json!(format!("{text}x")),
            Value::Number(number) if number.is_f64() => json!(number.as_f64().unwrap() - 4.0),
            Value::Number(number) => json!(number.as_i64().unwrap() + 1),
            _ => json!("x"),
        };
    }
}

/// Returns the server, and the number of replies that it has spoiled so far.
fn serve(replies: Replies, spoiling: Option<Spoiling>) -> (Server, Arc<AtomicUsize>) {
    let spoiled = Arc::new(AtomicUsize::new(0));
    let (count, in_flight, chances) = (spoiled.clone(), AtomicUsize::new(0), AtomicUsize::new(0));
    let times_asked = Mutex::new(HashMap::<Vec<&str>, usize>::new());
    let server = Server::start(move |_, body| {
        let items: Vec<&str> = ITEMS.into_iter().filter(|item| body.contains(item)).collect();
        let mut is_in_batch = (in_flight.fetch_add(1, SeqCst) > 0) | (items.len() > 1);
        let time = *times_asked.lock().unwrap().entry(items).and_modify(|it| *it += 1).or_insert(1);
        let mut reply = replies.to(body);
        if let Some(spoiling) = &spoiling
            && reply.is_array() == replies.stream.is_some()
            && reply.pointer(&spoiling.leaf.pointer).is_some_and(|it| !it.is_object())
        {
            if spoiling.when == When::InABatch {
                std::thread::sleep(Duration::from_millis(2));
                is_in_batch |= in_flight.load(SeqCst) > 1;
            }
            let is_due = match spoiling.when {
                When::Always => true,
                When::OneTimeInFive => chances.fetch_add(1, SeqCst) % 5 == 0,
                When::InABatch => is_in_batch,
                When::OnTheSecondRequest => time == 2,
            };
            if is_due {
                spoiling.apply(&mut reply);
                count.fetch_add(1, SeqCst);
            }
        }
        in_flight.fetch_sub(1, SeqCst);
        let Value::Array(frames) = reply else { return Some((200, reply.to_string())) };
        let events: String = frames.iter().map(|frame| format!("data: {frame}\n\n")).collect();
        Some((200, events + "data: [DONE]\n\n"))
    });
    (server, spoiled)
}

async fn conclusion(case: &Prepared, old: &JudgedCase, new: &Server) -> (Conclusion, String) {
    let new = case.judged_on(new, Some(old)).await.result;
    // A tolerance is the user's choice to let a difference pass.
    let tolerances = Tolerances { wer: 0.0, ..Tolerances::default() };
    let compared = compare_case(std::slice::from_ref(&old.result), &[new], &tolerances);
    (compared.conclusion, compared.reason)
}

async fn assert_nothing_spoiled_is_safe(table: &str, fixture: &str) {
    let case = prepared(&table.replace("ITEMS", &format!("{ITEMS:?}")), &ITEMS);
    let replies = Replies::of(fixture, table.contains("stream = true"));
    let (healthy, _) = serve(replies.clone(), None);
    let old = case.judged_on(&healthy, None).await;
    let (unspoiled, reason) = conclusion(&case, &old, &healthy).await;
    assert_eq!(unspoiled, Conclusion::Safe, "{reason}");

    let (mut wrong, mut tried) = (Vec::new(), 0);
    let leaves = replies.leaves(&mut fastrand::Rng::with_seed(20));
    for leaf in &leaves {
        use When::*;
        let is_ignored = is_ignored_field(&leaf.path);
        let changes =
            [Always, OneTimeInFive, InABatch, OnTheSecondRequest].map(|when| (when, false));
        let ways = if is_ignored {
            changes[..1].to_vec()
        } else {
            [&changes[..], &[(Always, true)]].concat()
        };
        for (when, removes) in ways {
            // The requests of a batch may miss each other, and then nothing was spoiled.
            for tries_left in (0..50).rev() {
                let spoiling = Spoiling { leaf: leaf.clone(), when, removes };
                let (server, spoiled) = serve(replies.clone(), Some(spoiling));
                let (found, reason) = conclusion(&case, &old, &server).await;
                if spoiled.load(SeqCst) > 0 {
                    if (found == Conclusion::Safe) != is_ignored {
                        let how = if removes { "removed" } else { "changed" };
                        wrong.push(format!(
                            "{} {how} {when:?} is {found:?}: {reason}",
                            leaf.pointer
                        ));
                    }
                    break;
                }
                // A plain reply is the first, and says that it has no logprobs.
                if leaf.path == "choices.logprobs" && when == OnTheSecondRequest {
                    break;
                }
                assert!(tries_left > 0, "{} was never spoiled {when:?}", leaf.pointer);
            }
            tried += 1;
        }
    }
    println!("{fixture}: {} leaves, spoiled in {tried} ways", leaves.len());
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
async fn chat() {
    assert_nothing_spoiled_is_safe("[[chat]]\nprompts = ITEMS", "chat").await;
}

#[tokio::test]
async fn streamed_chat() {
    assert_nothing_spoiled_is_safe("[[chat]]\nprompts = ITEMS\nstream = true", "chat").await;
}

#[tokio::test]
async fn tool_call() {
    assert_nothing_spoiled_is_safe(&format!("[[chat]]\nprompts = ITEMS\n{TOOLS}"), "tool-call")
        .await;
}

#[tokio::test]
async fn streamed_tool_call() {
    let table = format!("[[chat]]\nprompts = ITEMS\nstream = true\n{TOOLS}");
    assert_nothing_spoiled_is_safe(&table, "tool-call").await;
}

#[tokio::test]
async fn reasoning() {
    assert_nothing_spoiled_is_safe("[[chat]]\nprompts = ITEMS", "reasoning").await;
}

#[tokio::test]
async fn streamed_reasoning() {
    assert_nothing_spoiled_is_safe("[[chat]]\nprompts = ITEMS\nstream = true", "reasoning").await;
}

const SPEECH: &str = "[[transcribe]]\naudio = ITEMS\ncontains = 'man'\nconcurrency = 3\n";

#[tokio::test]
async fn transcription() {
    assert_nothing_spoiled_is_safe(SPEECH, "transcription").await;
}

#[tokio::test]
async fn streamed_transcription() {
    assert_nothing_spoiled_is_safe(&format!("{SPEECH}stream = true"), "transcription").await;
}

#[tokio::test]
async fn verbose_transcription() {
    let table = format!("{SPEECH}body.response_format = 'verbose_json'");
    assert_nothing_spoiled_is_safe(&table, "transcription-verbose").await;
}

#[tokio::test]
async fn embeddings() {
    let table = format!("[[embed]]\ninputs = {:?}", &ITEMS[..2]);
    assert_nothing_spoiled_is_safe(&table, "embeddings").await;
}

#[tokio::test]
async fn reranking() {
    let table = "[[rerank]]\nquery = 'q'\ndocuments = ITEMS";
    assert_nothing_spoiled_is_safe(table, "rerank").await;
}

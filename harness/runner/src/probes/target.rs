//! What the probes know of a server, and how they write requests that it takes.

use std::collections::BTreeSet;
use std::path::PathBuf;

use model::support::json::without;
use serde_json::{Value, json};
use suite::ServeArgs;

use crate::checks::wire::Connection;
use crate::checks::wire::call::{Body, Call, JsonPart};

pub const CHAT: &str = "/v1/chat/completions";
pub const COMPLETIONS: &str = "/v1/completions";
pub const EMBEDDINGS: &str = "/v1/embeddings";
pub const RERANK: &str = "/v1/rerank";
pub const CLASSIFY: &str = "/classify";
pub const TRANSCRIPTIONS: &str = "/v1/audio/transcriptions";

pub struct Target<'a> {
    pub server: &'a Connection,
    pub flags: &'a ServeArgs,
    /// This is empty if neither the log nor /openapi.json lists them.
    pub routes: &'a BTreeSet<String>,
    /// True if the server is someone else's, so that nothing may load it or put it at risk.
    pub is_gentle: bool,
    /// Clips and large requests are written here, so that a `curl` can name them.
    pub folder: PathBuf,
    pub can: &'a Abilities,
}

/// What the server has shown that it can do, and how fast.
#[derive(Debug, Clone, Default)]
pub struct Abilities {
    pub chat: bool,
    pub complete: bool,
    pub see: bool,
    pub reason: bool,
    pub embed: bool,
    pub rerank: bool,
    pub classify: bool,
    pub transcribe: bool,
    pub names: Vec<String>,
    pub adapters: Vec<String>,
    /// The most tokens in a request.
    pub context: usize,
    /// The date in the chat template, if it prints one. Answers of two days are then not compared.
    pub date: Option<String>,
    /// The first request that was answered. It is sent again after each probe.
    pub first_call: Option<Call>,
    pub seconds_a_prompt_token: f64,
    pub seconds_a_token: f64,
    pub seconds_a_picture: f64,
    pub seconds_a_clip: f64,
}

impl Abilities {
    pub fn writes(&self) -> bool {
        self.chat || self.complete
    }

    /// Estimates the seconds for `requests` at once, each with `input` tokens in and `output` out.
    pub fn cost(&self, requests: usize, input: usize, output: usize) -> f64 {
        let in_batches = (requests * (input + 2 * output)) as f64 * self.seconds_a_prompt_token;
        in_batches + output as f64 * self.seconds_a_token
    }
}

impl Target<'_> {
    pub fn has_route(&self, route: &str) -> bool {
        self.routes.is_empty() || self.routes.contains(route)
    }

    /// Returns the number that a flag sets, or else `default`.
    pub fn flag(&self, name: &str, default: usize) -> usize {
        self.flags.value(&[name]).and_then(|value| value.parse().ok()).unwrap_or(default)
    }

    /// Posts `usual` with `fields` laid over it. A null takes a field out.
    pub fn post(&self, route: &str, usual: Value, fields: Value) -> Call {
        let mut body = serde_json::Map::from_iter([("model".to_owned(), json!(self.server.model))]);
        body.extend(
            [usual, fields]
                .iter()
                .filter_map(Value::as_object)
                .flatten()
                .map(|(k, v)| (k.clone(), v.clone())),
        );
        body.retain(|_, value| !value.is_null());
        post_text(route, Value::Object(body).to_string())
    }

    /// Makes a short, greedy chat request. `messages` may be the text of a single one.
    pub fn chat(&self, messages: impl Into<Value>, fields: Value) -> Call {
        let mut messages = messages.into();
        if messages.is_string() {
            messages = json!([{"role": "user", "content": messages}]);
        }
        let mut usual = json!({"messages": messages, "temperature": 0, "max_tokens": 12});
        if self.can.reason {
            usual["chat_template_kwargs"] = json!({"enable_thinking": false, "thinking": false});
        }
        self.post(CHAT, usual, self.without_risk(fields))
    }

    pub fn completion(&self, prompt: impl Into<Value>, mut fields: Value) -> Call {
        // Here one field says both that logprobs are wanted, and how many.
        if let Some(top) = fields.as_object_mut().and_then(|it| it.remove("top_logprobs")) {
            fields["logprobs"] = top;
        }
        let usual = json!({"prompt": prompt.into(), "temperature": 0, "max_tokens": 12});
        self.post(COMPLETIONS, usual, self.without_risk(fields))
    }

    /// Makes a chat request if the model has a template, and else a completion.
    pub fn write(&self, prompt: &str, fields: Value) -> Call {
        if self.can.chat { self.chat(prompt, fields) } else { self.completion(prompt, fields) }
    }

    /// With some tokenizers, one request for logprobs stops vLLM 0.35.0.
    fn without_risk(&self, fields: Value) -> Value {
        if self.is_gentle { without(&fields, &["logprobs", "top_logprobs"]) } else { fields }
    }

    pub fn embed(&self, input: impl Into<Value>, fields: Value) -> Call {
        self.post(EMBEDDINGS, json!({"input": input.into()}), fields)
    }

    pub fn rerank(&self, documents: &[&str]) -> Call {
        self.post(
            RERANK,
            json!({"query": "How do I reset my password?", "documents": documents}),
            json!({}),
        )
    }

    pub fn classify(&self, input: impl Into<Value>) -> Call {
        self.post(CLASSIFY, json!({"input": input.into()}), json!({}))
    }

    /// Writes a file for a request. If that fails, sending the request reports it.
    pub fn file(&self, name: &str, content: &[u8]) -> PathBuf {
        let path = self.folder.join(name);
        let _ = model::support::files::write_atomically(&path, content);
        path
    }

    pub fn transcribe(&self, clip: &std::path::Path, more: &[(&str, &str)]) -> Call {
        let usual =
            [("model", self.server.model.as_str()), ("language", "en"), ("temperature", "0")];
        let usual = usual.iter().filter(|(name, _)| more.iter().all(|it| it.0 != *name));
        let fields = usual
            .chain(more)
            .map(|(name, value)| ((*name).to_owned(), (*value).to_owned()))
            .collect();
        Call::post(
            TRANSCRIPTIONS,
            Body::Form { fields, clip: clip.to_owned(), repeat: 1, is_varied: false },
        )
    }

    /// Returns the sum of a series in /metrics, under the first of its `names` that the server has.
    pub async fn metric(&self, names: &[&str]) -> Option<f64> {
        crate::support::metrics::total(
            &self.server.client.send(&Call::get("/metrics")).await.ok()?.body,
            names,
        )
    }
}

pub fn post_text(route: &str, body: String) -> Call {
    Call::post(route, Body::Json(vec![JsonPart::Text(body)]))
}

/// Returns `fields` with a request for the top five logprobs, which show near ties.
pub fn scored(mut fields: Value) -> Value {
    fields["logprobs"] = true.into();
    fields["top_logprobs"] = 5.into();
    fields
}

/// Returns what to send if `call` is refused for its logprobs: two, which still show a near tie, then
/// only the chosen token's, then none.
pub fn with_fewer_logprobs(call: &Call) -> Vec<Call> {
    const COUNTS: [&str; 3] = ["top_logprobs", "logprobs", "prompt_logprobs"];
    let at_most = |limit: u64| {
        call.with_json(|body| {
            for name in COUNTS {
                if let Some(count) = body[name].as_u64() {
                    body[name] = count.min(limit).into();
                }
            }
        })
    };
    let none = call.with_json(|body| *body = without(body, &COUNTS[..2]));
    let mut calls = vec![call.with_json(|_| ()), at_most(2), at_most(0), none];
    calls.dedup_by(|a, b| a.json_text() == b.json_text());
    calls.split_off(1)
}

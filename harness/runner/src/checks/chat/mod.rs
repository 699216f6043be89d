//! `[[chat]]`: one prompt or many, with pictures, clips, tools or a schema.

mod prepare;
mod prompts;

use std::path::PathBuf;
use std::sync::OnceLock;

use async_trait::async_trait;
use judge::answers::Recorder;
use judge::rules::chat::ChatRules;
use judge::rules::{Answer, AnswerRules, Problem};
use model::RecordedAnswer;
use model::support::hash;
pub use prepare::prepare;
use prompts::Prompt;
use serde_json::{Map, Value, json};
use suite::checks::ToolCall;

use super::kind::{Ask, CheckKind, Outline, Sampling, file_hash};
use super::wire::call::{Body, Call, ask_for_stream};
use super::wire::{Connection, Received};

const ROUTE: &str = "/v1/chat/completions";
const TOP_LOGPROBS: u32 = 5;

#[derive(Debug)]
struct ChatCheck {
    /// What the requests for all prompts have in common.
    body: Map<String, Value>,
    /// There is always at least one.
    prompts: Vec<Prompt>,
    /// These files fill the body's attachment marks, in order.
    media: Vec<PathBuf>,
    media_hash: OnceLock<Result<String, Problem>>,
    tool_call: Option<ToolCall>,
    stream: bool,
    concurrency: usize,
    min_same: Option<f64>,
}

impl ChatCheck {
    fn body_of(&self, item: usize) -> Map<String, Value> {
        let (prompt, mut body) = (&self.prompts[item], self.body.clone());
        body.insert("messages".into(), prompt.messages.clone());
        body.extend(prompt.fields.clone());
        if let Some(tokens) = prompt.max_tokens {
            body.shift_remove("max_completion_tokens");
            body.insert("max_tokens".into(), tokens.into());
        }
        body
    }
}

#[async_trait]
impl CheckKind for ChatCheck {
    fn outline(&self) -> Outline<'_> {
        let mut shared = self.body_of(0);
        shared.retain(|name, _| {
            !["messages", "max_tokens", "max_completion_tokens"].contains(&name.as_str())
        });
        let is_greedy = self.body.get("temperature").and_then(Value::as_f64) == Some(0.0);
        Outline {
            items: self.prompts.len(),
            noun: "prompt",
            concurrency: self.concurrency,
            streams: self.stream,
            has_logprobs: !self.body.contains_key("logprobs"),
            has_first_token: self.stream,
            sampling: if is_greedy { Sampling::Greedy } else { Sampling::Sampled },
            limit: self.min_same,
            ..Outline::new(ROUTE, &[&Value::from(shared).to_string(), &self.stream.to_string()])
        }
    }

    fn subject(&self, item: usize) -> &str {
        &self.prompts[item].text
    }

    fn id(&self, item: usize) -> Result<String, Problem> {
        let media =
            self.media_hash.get_or_init(|| self.media.iter().map(|it| file_hash(it)).collect());
        Ok(hash::key([Value::from(self.body_of(item)).to_string(), media.clone()?]))
    }

    fn call(&self, model: &str, ask: &Ask) -> Call {
        let mut body = Map::from_iter([("model".to_owned(), json!(model))]);
        if ask.logprobs {
            body.extend([
                ("logprobs".into(), json!(true)),
                ("top_logprobs".into(), json!(TOP_LOGPROBS)),
            ]);
        }
        body.extend(self.body_of(ask.items.start));
        ask.under_load.inspect(|unique| unique.apply(&mut body));
        match (ask.streamed, ask.under_load) {
            (true, Some(_)) => ask_for_stream(&mut body),
            (true, None) => drop(body.insert("stream".into(), json!(true))),
            // vLLM refuses these on a plain request.
            (false, _) => drop(body.shift_remove("stream_options")),
        }
        Call::post(ROUTE, Body::json(&body.into(), &self.media))
    }

    async fn send(
        &self,
        server: &Connection,
        _: &AnswerRules,
        ask: &Ask,
    ) -> Result<Received, Problem> {
        let reply = server.client.send(&self.call(&server.model, ask)).await?;
        if ask.streamed { reply.read_stream(true) } else { reply.read_generated(false) }
    }

    fn judge(
        &self,
        _: &Connection,
        rules: &AnswerRules,
        ask: &Ask,
        received: &Received,
    ) -> Result<(), Problem> {
        let body = Value::from(self.body_of(ask.items.start));
        let rules = ChatRules {
            shared: rules,
            phrases: &self.prompts[ask.items.start].phrases,
            wanted_call: self.tool_call.as_ref(),
            tools: &body["tools"],
            max_tokens: body["max_completion_tokens"].as_u64().or(body["max_tokens"].as_u64()),
        };
        rules.judge(&received.answer)
    }

    fn record(&self, recorder: Recorder, _: &Ask, answer: &Answer) -> Vec<RecordedAnswer> {
        vec![recorder.of_text(answer)]
    }

    fn expected(&self, item: usize, _: &str) -> Vec<String> {
        let call =
            self.tool_call.iter().map(|it| format!("calls {}({})", it.name, json!(it.arguments)));
        call.chain(self.prompts[item].phrases.describe()).collect()
    }

    fn media(&self, _: usize) -> Vec<PathBuf> {
        self.media.clone()
    }

    fn chat_body(&self, item: usize) -> Option<Map<String, Value>> {
        Some(self.body_of(item))
    }
}

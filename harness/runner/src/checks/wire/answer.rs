//! What the model said, gathered from one JSON reply or from the frames of a stream.

use std::collections::BTreeMap;

use model::ScoredToken;
use serde_json::Value;

#[derive(Debug, Clone, Default)]
pub struct Answer {
    pub text: String,
    /// The tool calls are keyed by their index.
    pub calls: BTreeMap<u64, FunctionCall>,
    /// True if `finish_reason` says that the answer ran into the token limit.
    pub reached_token_limit: bool,
    /// The number of tokens that the server says it generated.
    pub completion_tokens: Option<u64>,
    /// True if the model has sent reasoning, which is no part of `text`.
    pub reasoned: bool,
    pub finish_reason: Option<String>,
    pub tokens: Vec<ScoredToken>,
}

#[derive(Debug, Clone, Default)]
pub struct FunctionCall {
    pub name: String,
    /// The arguments are JSON, if the model got them right.
    pub arguments: String,
}

impl Answer {
    pub fn of_text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Adds the first choice of a reply or a frame, and says whether it had the shape of an answer.
    pub fn add(&mut self, json: &Value) -> bool {
        self.completion_tokens =
            json["usage"]["completion_tokens"].as_u64().or(self.completion_tokens);
        let first =
            items(&json["choices"]).find(|choice| choice["index"].as_u64().unwrap_or(0) == 0);
        let Some(choice) = first else {
            self.text.push_str(text(&json["text"]));
            return json["text"].is_string();
        };
        let message = choice.get("message").unwrap_or(&choice["delta"]);
        self.text.push_str(text(message.get("content").unwrap_or(&choice["text"])));
        self.reached_token_limit |= choice["finish_reason"] == "length";
        if let Some(reason) = choice["finish_reason"].as_str() {
            self.finish_reason = Some(reason.to_owned());
        }
        self.reasoned |=
            ["reasoning", "reasoning_content"].iter().any(|key| !text(&message[key]).is_empty());
        for (position, call) in (0..).zip(items(&message["tool_calls"])) {
            let known = self.calls.entry(call["index"].as_u64().unwrap_or(position)).or_default();
            // Some versions name the function again in every frame.
            if known.name != text(&call["function"]["name"]) {
                known.name.push_str(text(&call["function"]["name"]));
            }
            known.arguments.push_str(text(&call["function"]["arguments"]));
        }
        // More digits would only lengthen a baseline.
        let logprob =
            |entry: &Value| (entry["logprob"].as_f64().unwrap_or(0.0) * 1e3).round() / 1e3;
        let scored = |entry: &Value| (text(&entry["token"]).to_owned(), logprob(entry));
        for entry in items(&choice["logprobs"]["content"]) {
            let (token, logprob) = scored(entry);
            let top = items(&entry["top_logprobs"]).map(scored).collect();
            self.tokens.push(ScoredToken(token, logprob, top));
        }
        true
    }

    pub fn has_begun(&self) -> bool {
        !self.text.is_empty() || !self.calls.is_empty() || self.reasoned
    }

    /// Returns true if both have the same words and the same calls, however they are spaced.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let calls = |answer: &Self| -> Vec<_> {
            let arguments =
                |call: &FunctionCall| serde_json::from_str::<Value>(&call.arguments).ok();
            answer.calls.values().map(|call| (call.name.clone(), arguments(call))).collect()
        };
        self.text.split_whitespace().eq(other.text.split_whitespace())
            && calls(self) == calls(other)
    }
}

impl std::fmt::Display for Answer {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let calls = self.calls.values().map(|call| format!("{}({})", call.name, call.arguments));
        let parts = std::iter::once(self.text.trim().to_owned()).chain(calls);
        out.write_str(&parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n"))
    }
}

fn text(json: &Value) -> &str {
    json.as_str().unwrap_or_default()
}

fn items(json: &Value) -> impl Iterator<Item = &Value> {
    json.as_array().into_iter().flatten()
}

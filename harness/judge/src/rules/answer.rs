//! What the model said, read from a whole reply.

use model::support::json::{items, text};
use serde_json::{Value, json};

#[derive(Debug, Clone, Default)]
pub struct Answer {
    /// The whole reply. The frames of a stream have been joined into this form.
    pub reply: Value,
    /// The text of the first choice, without its reasoning.
    pub text: String,
    pub calls: Vec<FunctionCall>,
    pub finish_reason: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct FunctionCall {
    pub name: String,
    /// The arguments are JSON, if the model got them right.
    pub arguments: String,
}

impl Answer {
    pub fn of_text(text: impl Into<String>) -> Self {
        Self::of_reply(json!({"text": text.into()}))
    }

    pub fn of_reply(reply: Value) -> Self {
        let first = Self::of_choice(first_choice(&reply).unwrap_or(&reply));
        Self { reply, ..first }
    }

    fn of_choice(choice: &Value) -> Self {
        let message = &choice["message"];
        let call = |call: &Value| FunctionCall {
            name: text(&call["function"]["name"]).to_owned(),
            arguments: text(&call["function"]["arguments"]).to_owned(),
        };
        Self {
            reply: Value::Null,
            text: text(message.get("content").unwrap_or(&choice["text"])).to_owned(),
            calls: items(&message["tool_calls"]).map(call).collect(),
            finish_reason: choice["finish_reason"].as_str().map(str::to_owned),
        }
    }

    /// Returns true if the reply has the form of a chat, a completion or a transcript.
    pub fn is_generated(&self) -> bool {
        first_choice(&self.reply).is_some() || self.reply["text"].is_string()
    }

    /// Returns the choices beside the first, which a request asks for with `n`.
    pub fn further_choices(&self) -> impl Iterator<Item = Self> {
        let is_further = |choice: &&Value| choice["index"].as_u64().unwrap_or(0) > 0;
        items(&self.reply["choices"]).filter(is_further).map(Self::of_choice)
    }

    pub fn reasoning(&self) -> impl Iterator<Item = &str> {
        let messages = items(&self.reply["choices"]).map(|choice| &choice["message"]);
        messages.flat_map(|it| ["reasoning", "reasoning_content"].map(|key| text(&it[key])))
    }

    pub fn reached_token_limit(&self) -> bool {
        self.finish_reason.as_deref() == Some("length")
    }

    /// Returns the number of tokens that the server says it generated.
    pub fn completion_tokens(&self) -> Option<u64> {
        self.reply["usage"]["completion_tokens"].as_u64()
    }
}

fn first_choice(reply: &Value) -> Option<&Value> {
    items(&reply["choices"]).find(|choice| choice["index"].as_u64().unwrap_or(0) == 0)
}

impl std::fmt::Display for Answer {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let calls = self.calls.iter().map(|call| format!("{}({})", call.name, call.arguments));
        let parts = std::iter::once(self.text.trim().to_owned()).chain(calls);
        out.write_str(&parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_answer_is_the_choice_with_index_0_wherever_it_stands() {
        let choice =
            |index, text, ending| json!({"index": index, "text": text, "finish_reason": ending});
        let answer = Answer::of_reply(
            json!({"choices": [choice(1, "b", "stop"), choice(0, "a", "length")]}),
        );
        assert_eq!((answer.to_string(), answer.reached_token_limit()), ("a".to_owned(), true));
        let further = answer.further_choices().map(|it| (it.to_string(), it.reached_token_limit()));
        assert_eq!(Vec::from_iter(further), [("b".to_owned(), false)]);
        assert!(answer.is_generated() && Answer::of_text("").is_generated());
        assert!(!Answer::of_reply(json!({"choices": []})).is_generated());
    }
}

//! The ways in which a client asks for text. A server has other code for each, so a field can be lost in one alone.

use judge::rules::Answer;
use serde_json::{Value, json};

use super::target::Target;
use crate::checks::wire::call::Call;

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Plain,
    Streamed,
    /// A completion, of a model that also chats.
    Completion,
}

/// The words follow the name of a request or a rule.
impl std::fmt::Display for Form {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(match self {
            Self::Plain => "",
            Self::Streamed => ", in a stream",
            Self::Completion => ", in a completion",
        })
    }
}

impl Target<'_> {
    pub fn forms(&self) -> impl Iterator<Item = Form> + use<> {
        let has_both = self.can.chat && self.can.complete;
        [Form::Plain, Form::Streamed].into_iter().chain(has_both.then_some(Form::Completion))
    }

    pub fn unstreamed_forms(&self) -> impl Iterator<Item = Form> + use<> {
        self.forms().filter(|form| *form != Form::Streamed)
    }

    pub fn is_chat(&self, form: Form) -> bool {
        self.can.chat && form != Form::Completion
    }

    pub fn write_as(&self, form: Form, prompt: &str, fields: Value) -> Call {
        let fields = if form == Form::Streamed { streamed(fields) } else { fields };
        if self.is_chat(form) {
            self.chat(prompt, fields)
        } else {
            // Without a template, a model may say nothing after a finished sentence.
            self.completion(format!("{prompt}\n\nIt is said that"), fields)
        }
    }
}

/// Returns `fields` with a request for a stream that ends with its usage.
pub fn streamed(mut fields: Value) -> Value {
    fields["stream"] = true.into();
    fields["stream_options"] = json!({"include_usage": true});
    fields
}

/// Gives a completion's logprobs the form of a chat's, in which the judge looks for near ties.
pub fn with_chat_logprobs(answer: &Answer) -> Answer {
    let (mut answer, given) = (answer.clone(), &answer.reply["choices"][0]["logprobs"]);
    let entry = |(at, token)| {
        let mut top = Vec::from_iter(given["top_logprobs"][at].as_object().into_iter().flatten());
        top.sort_by(|a, b| b.1.as_f64().unwrap_or(0.0).total_cmp(&a.1.as_f64().unwrap_or(0.0)));
        let top: Value = top.iter().map(|it| json!({"token": it.0, "logprob": it.1})).collect();
        json!({"token": token, "logprob": given["token_logprobs"][at], "top_logprobs": top})
    };
    if let Some(tokens) = given["tokens"].as_array() {
        let content: Value = tokens.iter().enumerate().map(entry).collect();
        answer.reply["choices"][0]["logprobs"] = json!({"content": content});
    }
    answer
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_completions_logprobs_take_a_chats_form_with_the_likeliest_first() {
        let top = json!([{"b": -0.7, "a": -0.6}]);
        let logprobs = json!({"tokens": ["a"], "token_logprobs": [-0.6], "top_logprobs": top});
        let answer = Answer::of_reply(json!({"choices": [{"text": "a", "logprobs": logprobs}]}));
        let top = json!([{"token": "a", "logprob": -0.6}, {"token": "b", "logprob": -0.7}]);
        assert_eq!(
            with_chat_logprobs(&answer).reply["choices"][0]["logprobs"]["content"],
            json!([{"token": "a", "logprob": -0.6, "top_logprobs": top}])
        );
    }
}

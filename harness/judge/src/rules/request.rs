//! The rules of a `[[request]]`.

use serde_json::{Map, Value};

use super::sanity::Spoken;
use super::{Answer, AnswerRules, Problem, chat, json};

pub struct RequestRules<'a> {
    pub shared: &'a AnswerRules,
    pub status: Option<u16>,
    /// The values that the reply must have, by their paths.
    pub values: Map<String, Value>,
    pub tools: &'a Value,
}

impl RequestRules<'_> {
    pub fn expects_error(&self) -> bool {
        self.status.is_some_and(|status| status >= 300)
            || self.values.iter().any(|(path, value)| names_an_error(path, value))
    }

    /// `message` is the server's error, or else its whole reply.
    pub fn judge_status(&self, status: u16, message: String) -> Result<(), Problem> {
        let Some(wanted) = self.status.filter(|wanted| *wanted != status) else { return Ok(()) };
        let summary = format!("HTTP {status}, expected {wanted}");
        // A server that takes what it should refuse has answered, and a crash would be worse.
        let is_error = status >= 500 || (status >= 400 && wanted < 400);
        let problem =
            if is_error { Problem::server_error(summary) } else { Problem::wrong_answer(summary) };
        Err(problem.quoting(message))
    }

    /// `completion` is what the model said, if the route is that of a chat or a completion.
    pub fn judge_body(&self, body: &str, completion: Option<&Answer>) -> Result<(), Problem> {
        let is_cut = completion.is_some_and(Answer::reached_token_limit);
        let blame_limit = |problem: Problem| problem.blame_token_limit(is_cut);
        if let Some(answer) = completion {
            self.shared.judge_sanity(answer, Spoken::default()).map_err(blame_limit)?;
            chat::judge_calls(self.tools, answer).map_err(blame_limit)?;
        }
        if !self.values.is_empty() || self.shared.schema.is_some() {
            let reply = serde_json::from_str(body)
                .map_err(|_| Problem::garbage("the answer is not JSON").quoting(body.trim()))?;
            if let Some(wrong) = json::mismatch(&self.values, &reply) {
                return Err(Problem::wrong_answer("the reply has a wrong value").quoting(wrong));
            }
        }
        if let Some(schema) = &self.shared.schema {
            schema.judge(body)?;
        }
        let text = completion.map_or_else(|| readable(body), Answer::to_string);
        self.shared.phrases.judge(&text).map_err(blame_limit)
    }
}

/// Returns true if an entry of the check's `json` asks for the reply to be an error.
fn names_an_error(path: &str, value: &Value) -> bool {
    path.trim_start_matches(['/', '$', '.']).starts_with("error")
        || (path.ends_with("finish_reason") && (value == "error" || value == "abort"))
}

/// Spells out the line feeds and `\u` escapes of JSON, so that they hide no word.
fn readable(body: &str) -> String {
    match serde_json::from_str::<Value>(body) {
        Ok(json) if body.contains('\\') => json.to_string().replace("\\n", "\n"),
        _ => body.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use model::CheckFailure::{Error, Garbage, WrongAnswer};
    use serde_json::json;

    use super::*;
    use crate::rules::Phrases;

    fn rules(shared: &AnswerRules, status: Option<u16>, values: Value) -> RequestRules<'_> {
        RequestRules {
            shared,
            status,
            values: values.as_object().unwrap().clone(),
            tools: &Value::Null,
        }
    }

    #[test]
    fn another_status_is_an_error_unless_the_server_only_took_or_refused_otherwise() {
        for (wanted, found, expected) in [
            (400, 400, None),
            (400, 200, Some(WrongAnswer)),
            (400, 422, Some(WrongAnswer)),
            (400, 500, Some(Error)),
            (200, 204, Some(WrongAnswer)),
            (200, 400, Some(Error)),
        ] {
            let judged = rules(&AnswerRules::default(), Some(wanted), json!({}))
                .judge_status(found, String::new());
            assert_eq!(judged.err().map(|it| it.kind), expected, "{found} for {wanted}");
        }
    }

    #[test]
    fn a_check_may_ask_for_an_error_by_its_status_or_its_values() {
        for (status, values, expected) in [
            (Some(200), json!({"object": "error"}), false),
            (Some(300), json!({}), true),
            (None, json!({"/error/code": 400}), true),
            (None, json!({"/choices/0/finish_reason": "abort"}), true),
            (None, json!({"/choices/0/finish_reason": "error"}), true),
            (None, json!({"/choices/0/finish_reason": "stop"}), false),
        ] {
            assert_eq!(
                rules(&AnswerRules::default(), status, values.clone()).expects_error(),
                expected,
                "{values}"
            );
        }
    }

    #[test]
    fn a_body_must_have_its_values_and_its_words() {
        let phrases = Phrases { contains: vec!["café".to_owned()], ..Phrases::default() };
        let shared = AnswerRules { phrases, ..AnswerRules::default() };
        let failure = |values, body, answer: Option<&Answer>| {
            rules(&shared, None, values).judge_body(body, answer).err().map(|it| it.kind)
        };
        assert_eq!(failure(json!({}), "a café", None), None);
        assert_eq!(failure(json!({"/a": 1}), r#"{"a": 1, "b": "a\ncaf\u00e9"}"#, None), None);
        assert_eq!(failure(json!({"/a": 1}), r#"{"a": 2, "b": "café"}"#, None), Some(WrongAnswer));
        assert_eq!(failure(json!({"/a": 1}), "a café", None), Some(Garbage));
        assert_eq!(failure(json!({}), "a café", Some(&Answer::of_text("tea"))), Some(WrongAnswer));
        assert_eq!(failure(json!({}), "a café", Some(&Answer::of_text(""))), Some(Garbage));
    }
}

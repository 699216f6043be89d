//! The rules of a chat answer and its tool calls.

use model::support::json::items;
use serde_json::Value;
use suite::checks::ToolCall;

use super::json::{AnswerSchema, mismatch};
use super::sanity::Spoken;
use super::{Answer, AnswerRules, Phrases, Problem};

/// What one chat request asks for.
pub struct ChatRules<'a> {
    pub shared: &'a AnswerRules,
    /// The phrases that this prompt has of its own, in a file of prompts.
    pub phrases: &'a Phrases,
    pub wanted_call: Option<&'a ToolCall>,
    pub tools: &'a Value,
    pub max_tokens: Option<u64>,
}

impl ChatRules<'_> {
    pub fn judge(&self, answer: &Answer) -> Result<(), Problem> {
        // With a tool call, vLLM gives another `finish_reason` even when the tokens ran out.
        let counts = answer.completion_tokens().zip(self.max_tokens);
        let is_cut = answer.reached_token_limit() || counts.is_some_and(|(used, max)| used >= max);
        self.judge_content(answer).map_err(|problem| problem.blame_token_limit(is_cut))
    }

    fn judge_content(&self, answer: &Answer) -> Result<(), Problem> {
        self.shared.judge_sanity(answer, Spoken::default())?;
        if let Some(wanted) = self.wanted_call {
            judge_wanted_call(wanted, answer)?;
        }
        judge_calls(self.tools, answer)?;
        self.shared.judge_content(&answer.text)?;
        self.phrases.judge(&answer.text)
    }
}

/// Fails unless every call is of one of `tools`, with arguments that fit its schema.
pub fn judge_calls(tools: &Value, answer: &Answer) -> Result<(), Problem> {
    let further: Vec<Answer> = answer.further_choices().collect();
    for call in further.iter().chain([answer]).flat_map(|choice| &choice.calls) {
        let mut functions = items(tools).map(|tool| &tool["function"]);
        let Some(function) = functions.find(|function| function["name"] == call.name) else {
            let summary = "the model called a tool that it was not given";
            return Err(Problem::wrong_answer(summary).quoting(&call.name));
        };
        let arguments = arguments_of(&call.name, &call.arguments)?;
        // vLLM takes a tool whose schema is missing or malformed, and then nothing is promised.
        if let Ok(schema) = AnswerSchema::new(function["parameters"].clone())
            && let Some(complaint) = schema.complaint(&arguments)
        {
            let summary = format!("the arguments of {} do not fit its schema", call.name);
            return Err(Problem::wrong_answer(summary).quoting(complaint));
        }
    }
    Ok(())
}

/// Passes if any of the model's calls is the wanted one.
fn judge_wanted_call(wanted: &ToolCall, answer: &Answer) -> Result<(), Problem> {
    let name = &wanted.name;
    let mut problem = Problem::wrong_answer(format!("the model did not call {name}"))
        .quoting(format!("it said {answer}"))
        .incomplete();
    for call in answer.calls.iter().filter(|call| call.name == *name) {
        let Some(wrong) = mismatch(&wanted.arguments, &arguments_of(name, &call.arguments)?) else {
            return Ok(());
        };
        problem =
            Problem::wrong_answer(format!("{name} was called with wrong arguments")).quoting(wrong);
    }
    Err(problem)
}

fn arguments_of(tool: &str, arguments: &str) -> Result<Value, Problem> {
    serde_json::from_str(if arguments.trim().is_empty() { "{}" } else { arguments }).map_err(|_| {
        Problem::wrong_answer(format!("the arguments of {tool} are not JSON"))
            .quoting(arguments)
            .incomplete()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn calling(name: &str, arguments: &str) -> Value {
        json!({"message": {"tool_calls": [{"function": {"name": name, "arguments": arguments}}]}})
    }

    /// Returns the problem with a reply that has these `choices`.
    fn problem(wanted: Option<Value>, choices: &[Value], tokens: u64) -> String {
        let schema = json!({"type": "object", "required": ["city"]});
        let wanted = wanted.map(|json| serde_json::from_value(json).unwrap());
        let rules = ChatRules {
            shared: &AnswerRules::default(),
            phrases: &Phrases::default(),
            wanted_call: wanted.as_ref(),
            tools: &json!([{"function": {"name": "weather", "parameters": schema}}, {"function": {"name": "time"}}]),
            max_tokens: Some(10),
        };
        let mut reply = json!({"choices": choices, "usage": {"completion_tokens": tokens}});
        (0..choices.len()).for_each(|at| reply["choices"][at]["index"] = at.into());
        rules.judge(&Answer::of_reply(reply)).err().map_or(String::new(), |it| it.describe(false))
    }

    #[test]
    fn every_call_is_of_a_given_tool_and_fits_its_schema() {
        let sound = calling("weather", r#"{"city": "Paris"}"#);
        for (call, part) in [
            (sound.clone(), ""),
            (calling("time", ""), ""),
            (calling("weather", r#"{"type": "object"}"#), "do not fit its schema"),
            (calling("weather", r#"{"city": "#), "are not JSON"),
            (calling("pay", "{}"), "a tool that it was not given"),
        ] {
            for choices in [vec![call.clone()], vec![sound.clone(), call]] {
                let found = problem(None, &choices, 1);
                assert!(
                    found.contains(part) && found.is_empty() == part.is_empty(),
                    "{choices:?}: {found}"
                );
            }
        }
    }

    #[test]
    fn the_wanted_call_is_made_with_its_arguments() {
        let wanted = || Some(json!({"name": "weather", "arguments": {"city": "Paris"}}));
        assert_eq!(problem(wanted(), &[calling("weather", r#"{"city": "Paris"}"#)], 1), "");
        assert!(
            problem(wanted(), &[calling("weather", r#"{"city": "Rome"}"#)], 1)
                .contains("wrong arguments")
        );
        assert!(problem(wanted(), &[calling("time", "")], 9).starts_with("the model did not call"));
        assert!(problem(wanted(), &[calling("time", "")], 10).starts_with("cut off by max_tokens"));
    }

    #[test]
    fn reasoning_and_further_choices_must_be_sane_too() {
        let saying = |text: &str, reasoning: &str| json!({"message": {"content": text, "reasoning": reasoning}});
        assert_eq!(
            problem(None, &[saying("Paris", "It is the capital."), saying("Paris.", "")], 1),
            ""
        );
        assert!(
            problem(None, &[saying("Paris", &"!".repeat(200))], 1).starts_with("its reasoning")
        );
        assert!(
            problem(None, &[saying("Paris", ""), saying("", "")], 1)
                .starts_with("a further choice")
        );
    }
}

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
    /// Those of one prompt among many.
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

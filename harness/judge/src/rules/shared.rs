//! The rules that every kind of check can have.

use suite::checks::AnswerDefect;

use super::json::AnswerSchema;
use super::sanity::{self, Spoken};
use super::{Answer, LatencyLimits, Phrases, Problem};

#[derive(Debug, Default)]
pub struct AnswerRules {
    pub phrases: Phrases,
    pub schema: Option<AnswerSchema>,
    pub allowed: Vec<AnswerDefect>,
    pub limits: LatencyLimits,
    pub private: bool,
    /// These are the keys of the check's `body`, which the server must know.
    pub written_fields: Vec<String>,
}

impl AnswerRules {
    /// Fails if any choice of `answer` is empty, a loop or garbage, or if its reasoning is stuck.
    pub fn judge_sanity(&self, answer: &Answer, spoken: Spoken) -> Result<(), Problem> {
        let judge_choice = |choice: &Answer| {
            let mut allowed = self.allowed.clone();
            if !choice.calls.is_empty() {
                allowed.push(AnswerDefect::Empty);
            }
            let text = choice.text.as_str();
            // The token limit may fall in the middle of a character.
            let is_cut = choice.reached_token_limit();
            let text = if is_cut { text.strip_suffix('\u{fffd}').unwrap_or(text) } else { text };
            sanity::judge(text, spoken, &allowed)
        };
        judge_choice(answer)?;
        for choice in answer.further_choices() {
            judge_choice(&choice).map_err(|problem| problem.about("a further choice"))?;
        }
        if self.allowed.contains(&AnswerDefect::Loop) {
            return Ok(());
        }
        answer.reasoning().try_for_each(sanity::judge_stuck).map_err(|it| it.about("its reasoning"))
    }

    pub fn judge_content(&self, text: &str) -> Result<(), Problem> {
        if let Some(schema) = &self.schema {
            schema.judge(text)?;
        }
        self.phrases.judge(text)
    }

    /// Joins `first`, the phrases, the schema and the time limits into one sentence.
    pub fn describe(&self, first: impl IntoIterator<Item = String>) -> String {
        let LatencyLimits { seconds, first_request_seconds } = self.limits;
        let mut clauses = Vec::from_iter(first);
        clauses.extend(self.phrases.describe());
        clauses.extend(self.schema.iter().map(AnswerSchema::describe));
        clauses.extend(seconds.map(|limit| format!("within {limit}s")));
        clauses.extend(first_request_seconds.map(|limit| format!("first request within {limit}s")));
        if clauses.is_empty() {
            "an answer that is not empty, a loop or garbage".to_owned()
        } else {
            clauses.join("; ")
        }
    }
}

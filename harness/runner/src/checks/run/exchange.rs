//! Asks one question, plainly and perhaps as a stream too, and judges each answer.

use judge::rules::sanity::{self, Spoken};
use judge::rules::{Problem, Timing};
use model::ReplyShape;
use model::support::text::excerpts_from_word;
use suite::checks::AnswerDefect;

use crate::checks::call::{Body, Call};
use crate::checks::plan::AnswerRules;
use crate::checks::wire::{Answer, Client};

pub struct Question {
    pub plain: Call,
    pub streamed: Option<Call>,
    /// True if the request samples, so that two answers need not agree.
    pub is_sampled: bool,
}

#[derive(Default)]
pub struct Exchange {
    /// These answers were judged. A problem is about the last one, or about one that never came.
    pub answers: Vec<Answer>,
    pub timings: Vec<Timing>,
    pub problem: Option<Problem>,
    pub failed_in_stream: bool,
    /// The shape of all replies. Under load it is `None`, since nobody reads it.
    pub shape: Option<ReplyShape>,
}

impl Exchange {
    pub async fn run(
        client: &Client,
        question: &Question,
        judge: impl Fn(&Answer) -> Result<(), Problem>,
    ) -> Self {
        let mut exchange = Self { shape: Some(ReplyShape::new()), ..Self::default() };
        let plain = exchange.ask(client, &question.plain, false).await;
        exchange.problem = plain.and_then(|answer| exchange.keep(answer, &judge)).err();
        // A wrong answer is asked for as a stream too, or it would hide a stream that hangs.
        if let Some(streamed) = &question.streamed
            && !exchange.answers.is_empty()
            && let Err(problem) = exchange.stream(client, question, streamed, &judge).await
            && exchange.problem.as_ref().is_none_or(|plain| problem.severity() > plain.severity())
        {
            exchange.failed_in_stream = true;
            exchange.problem = Some(problem.about("streaming"));
        } else if exchange.problem.is_some() {
            exchange.answers.truncate(1);
        }
        exchange
    }

    /// Sends `call` alone, and returns its answer if `judge` passes it.
    pub async fn once(
        client: &Client,
        call: &Call,
        streamed: bool,
        judge: impl Fn(&Answer) -> Result<(), Problem>,
    ) -> Result<(Answer, Timing), Problem> {
        let mut exchange = Self::default();
        let answer = exchange.ask(client, call, streamed).await?;
        judge(&answer)?;
        Ok((answer, exchange.timings.pop().unwrap_or_default()))
    }

    pub fn keep(
        &mut self,
        answer: Answer,
        judge: impl Fn(&Answer) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        let verdict = judge(&answer);
        self.answers.push(answer);
        verdict
    }

    async fn stream(
        &mut self,
        client: &Client,
        question: &Question,
        call: &Call,
        judge: impl Fn(&Answer) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        let plain = self.answers[0].clone();
        let streamed = self.ask(client, call, true).await?;
        if streamed.agrees_with(&plain) {
            return Ok(());
        }
        let (got, wanted) = excerpts_from_word(&streamed.to_string(), &plain.to_string());
        let quote = format!("\"{got}\", not \"{wanted}\"");
        self.keep(streamed, judge)?;
        if self.problem.is_some() {
            return Ok(());
        }
        // On a GPU, batching and the prefix cache can tip a token even at temperature 0. The stream
        // is at fault only if it differs again while the plain answer holds still.
        let at_fault = !question.is_sampled
            && self.ask(client, &question.plain, false).await?.agrees_with(&plain)
            && !self.ask(client, call, true).await?.agrees_with(&plain);
        if at_fault {
            Err(Problem::wrong_answer("the answer differs from the plain one").quoting(quote))
        } else {
            Ok(())
        }
    }

    async fn ask(
        &mut self,
        client: &Client,
        call: &Call,
        streamed: bool,
    ) -> Result<Answer, Problem> {
        let mut reply = client.send(call).await?;
        let may_be_text = matches!(&call.body, Body::Form { fields, .. }
            if fields.iter().any(|(name, value)| name == "response_format" && !value.ends_with("json")));
        let answer = if streamed { reply.streamed_answer(true) } else { reply.answer(may_be_text) };
        self.timings.push(reply.timing);
        if let Some(shape) = &mut self.shape {
            reply.add_shape_to(shape);
        }
        answer
    }
}

impl AnswerRules {
    pub(super) fn judge_sanity(&self, answer: &Answer, spoken: Spoken) -> Result<(), Problem> {
        let mut allowed = self.allowed.clone();
        if !answer.calls.is_empty() {
            allowed.push(AnswerDefect::Empty);
        }
        // The token limit may fall in the middle of a character.
        let whole = answer.text.strip_suffix('\u{fffd}').filter(|_| answer.reached_token_limit);
        sanity::judge(whole.unwrap_or(&answer.text), spoken, &allowed)
    }

    pub(super) fn judge_content(&self, text: &str) -> Result<(), Problem> {
        if let Some(schema) = &self.schema {
            schema.judge(text)?;
        }
        self.phrases.judge(text)
    }

    /// Joins `first`, the phrases, the schema and the time limits into one sentence.
    pub(super) fn describe(&self, first: impl IntoIterator<Item = String>) -> String {
        let clauses: Vec<String> = (first.into_iter())
            .chain(self.phrases.describe())
            .chain(self.schema.iter().map(|schema| schema.describe()))
            .chain(self.limits.seconds.map(|limit| format!("within {limit}s")))
            .chain(
                self.limits
                    .first_request_seconds
                    .map(|limit| format!("first request within {limit}s")),
            )
            .collect();
        if clauses.is_empty() {
            "an answer that is not empty, a loop or garbage".to_owned()
        } else {
            clauses.join("; ")
        }
    }
}

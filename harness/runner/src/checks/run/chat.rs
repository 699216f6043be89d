//! Runs a `[[chat]]` check.

use judge::rules::json::mismatch;
use judge::rules::sanity::Spoken;
use judge::rules::{Phrases, Problem, Timing};
use model::{ScoredToken, TokenChoice};
use serde_json::{Value, json};
use suite::checks::ToolCall;

use super::connection::Connection;
use super::exchange::Exchange;
use super::output::CheckOutput;
use super::record::EarlierAnswers;
use super::text_record::TextRecorder;
use crate::checks::plan::{AnswerRules, ChatPlan};
use crate::checks::wire::Answer;

pub async fn run(
    server: &Connection,
    plan: &ChatPlan,
    rules: &AnswerRules,
    earlier: &EarlierAnswers<'_>,
) -> CheckOutput {
    let recorder = TextRecorder::new(server, rules, earlier);
    let judge = |answer: &Answer| judge(plan, rules, None, answer);
    let mut exchange = recorder.exchange(plan, server.logprobs, plan.stream, &judge).await;
    let only_the_first = exchange.timings.iter().all(|timing| timing.first_after_boot);
    if exchange.problem.is_none() && only_the_first && rules.limits.seconds.is_some() {
        // `max_seconds` is about the steady state, which takes a second request to see.
        let first = exchange.timings;
        exchange = recorder.exchange(plan, server.logprobs, plan.stream, &judge).await;
        exchange.timings.extend(first);
    }

    let shown =
        if exchange.problem.is_some() { exchange.answers.last() } else { exchange.answers.first() };
    let wanted_call =
        plan.tool_call.iter().map(|call| format!("calls {}({})", call.name, json!(call.arguments)));
    let call = plan.call(&server.model, exchange.failed_in_stream, false);
    let mut output = CheckOutput {
        expected: Some(rules.describe(wanted_call)),
        actual: shown
            .map(Answer::to_string)
            .or_else(|| Some(exchange.problem.as_ref()?.describe(false))),
        tokens: exchange.answers.iter().take(1).flat_map(|it| &it.tokens).map(choice).collect(),
        curl: (!rules.private).then(|| server.client.address().curl(&call)),
        media: plan.media.clone(),
        timings: exchange.timings,
        problem: exchange.problem,
        refusal: recorder.refusal(),
        ..CheckOutput::default()
    };
    if output.problem.is_none() {
        let last_message = plan.body["messages"].as_array().and_then(|list| list.last());
        let prompt = last_message.and_then(|it| it["content"].as_str()).unwrap_or_default();
        match recorder.complete(plan, exchange.answers.swap_remove(0)).await {
            Ok(answer) => {
                recorder.finish(vec![(prompt, answer)], &|_| plan.clone(), None, &mut output).await
            }
            Err(problem) => output.problem = Some(problem),
        }
    }
    output
}

fn choice(ScoredToken(token, _, top): &ScoredToken) -> TokenChoice {
    TokenChoice { token: token.clone(), top: top.iter().map(|(token, _)| token.clone()).collect() }
}

/// Sends the check's request once, as a stream if the check has one, and judges the answer.
pub async fn ask_once(
    server: &Connection,
    plan: &ChatPlan,
    rules: &AnswerRules,
    phrases: Option<&Phrases>,
) -> Result<(Answer, Timing), Problem> {
    let call = plan.call(&server.model, plan.stream, false);
    Exchange::once(&server.client, &call, plan.stream, |answer| judge(plan, rules, phrases, answer))
        .await
}

/// `phrases` are those of one prompt among many.
pub fn judge(
    plan: &ChatPlan,
    rules: &AnswerRules,
    phrases: Option<&Phrases>,
    answer: &Answer,
) -> Result<(), Problem> {
    // With a tool call, vLLM gives another `finish_reason` even when the tokens ran out.
    let used_all =
        answer.completion_tokens.zip(plan.max_tokens()).is_some_and(|(used, limit)| used >= limit);
    judge_content(plan, rules, answer)
        .and_then(|()| phrases.map_or(Ok(()), |phrases| phrases.judge(&answer.text)))
        .map_err(|problem| problem.blame_token_limit(answer.reached_token_limit || used_all))
}

fn judge_content(plan: &ChatPlan, rules: &AnswerRules, answer: &Answer) -> Result<(), Problem> {
    rules.judge_sanity(answer, Spoken::default())?;
    if let Some(wanted) = &plan.tool_call {
        judge_call(wanted, answer)?;
    }
    rules.judge_content(&answer.text)
}

/// Passes if any of the model's calls is the wanted one.
fn judge_call(wanted: &ToolCall, answer: &Answer) -> Result<(), Problem> {
    let name = &wanted.name;
    let mut problem = Problem::wrong_answer(format!("the model did not call {name}"))
        .quoting(format!("it said {answer}"))
        .incomplete();
    for call in answer.calls.values().filter(|call| call.name == *name) {
        let arguments = if call.arguments.trim().is_empty() { "{}" } else { &call.arguments };
        problem = match serde_json::from_str::<Value>(arguments)
            .map(|json| mismatch(&wanted.arguments, &json))
        {
            Ok(None) => return Ok(()),
            Ok(Some(wrong)) => {
                Problem::wrong_answer(format!("{name} was called with wrong arguments"))
                    .quoting(wrong)
            }
            Err(_) => Problem::wrong_answer(format!("the arguments of {name} are not JSON"))
                .quoting(arguments)
                .incomplete(),
        };
    }
    Err(problem)
}

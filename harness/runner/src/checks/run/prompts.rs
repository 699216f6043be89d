//! Runs a `[[chat]]` check that has many `prompts`.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use judge::rules::{Problem, Timing};
use model::support::text::count;
use model::{NotChecked, TextAnswer};

use super::chat;
use super::connection::Connection;
use super::output::CheckOutput;
use super::record::{EarlierAnswers, label};
use super::text_record::TextRecorder;
use crate::checks::plan::{AnswerRules, PromptsPlan};
use crate::checks::wire::Answer;

/// A prompt that was answered wrongly or not at all.
struct FailedPrompt {
    index: usize,
    problem: Problem,
    said: Option<String>,
    in_stream: bool,
}

pub async fn run(
    server: &Connection,
    plan: &PromptsPlan,
    rules: &AnswerRules,
    earlier: &EarlierAnswers<'_>,
) -> CheckOutput {
    let recorder = TextRecorder::new(server, rules, earlier);
    let mut output = CheckOutput::default();
    let (mut answers, mut failures) = (Vec::new(), Vec::<FailedPrompt>::new());
    let (mut queue, mut in_flight) = (0..plan.prompts.len(), FuturesUnordered::new());
    let mut stopped = false;
    loop {
        // The first request after boot is timed by itself.
        let room = if server.client.first_request().is_none() { 1 } else { plan.concurrency };
        let free = if stopped { 0 } else { room.saturating_sub(in_flight.len()) };
        for index in queue.by_ref().take(free) {
            in_flight.push(send(&recorder, plan, rules, index));
        }
        let Some((timings, outcome)) = in_flight.next().await else { break };
        output.timings.extend(timings);
        match outcome {
            Ok(answer) => answers.push(answer),
            Err(failure) => {
                // A server that fails or hangs would do so for thousands of prompts more.
                stopped |= failure.said.is_none() || failure.problem.unanswered;
                failures.push(failure);
            }
        }
    }
    drop(in_flight);
    if !queue.is_empty() {
        output
            .not_checked
            .push(NotChecked::new("the remaining prompts", "an earlier prompt got no answer"));
    }
    failures.sort_by_key(|it| (std::cmp::Reverse(it.problem.severity()), it.index));
    let worst = failures.first();
    let prompt = &plan.prompts[worst.map_or(0, |it| it.index)];
    let call = plan.chat(prompt).call(&server.model, worst.is_some_and(|it| it.in_stream), false);
    output.curl = (!rules.private).then(|| server.client.address().curl(&call));
    output.media = plan.shared.media.clone();
    let Some(worst) = worst else {
        output.expected = Some(rules.describe([]));
        output.actual = Some(count(answers.len(), "answer"));
        answers.sort_by_key(|(index, _)| *index);
        let answers = answers
            .into_iter()
            .map(|(at, answer)| (plan.prompts[at].text.as_str(), answer))
            .collect();
        let plan_of = |index: usize| plan.chat(&plan.prompts[index]);
        recorder.finish(answers, &plan_of, Some(plan.min_same), &mut output).await;
        return output;
    };
    let mut subject =
        format!("\"{}\"", label(&prompt.text, worst.index, rules.private, &server.secrets));
    if failures.len() > 1 {
        subject += &format!(" (and {})", count(failures.len() - 1, "other prompt"));
    }
    output.expected = Some(rules.describe(prompt.phrases.describe()));
    output.actual = Some(worst.said.clone().unwrap_or_else(|| worst.problem.describe(false)));
    output.problem = Some(worst.problem.clone().about(&subject));
    output.refusal = recorder.refusal();
    output
}

async fn send(
    recorder: &TextRecorder<'_>,
    plan: &PromptsPlan,
    rules: &AnswerRules,
    index: usize,
) -> (Vec<Timing>, Result<(usize, TextAnswer), FailedPrompt>) {
    let (prompt, chat) = (&plan.prompts[index], plan.chat(&plan.prompts[index]));
    let judge = |answer: &Answer| chat::judge(&chat, rules, Some(&prompt.phrases), answer);
    let mut exchange = recorder.exchange(&chat, true, chat.stream, &judge).await;
    let (said, in_stream) =
        (exchange.answers.last().map(Answer::to_string), exchange.failed_in_stream);
    let answer = match exchange.problem {
        Some(problem) => Err(problem),
        None => recorder.complete(&chat, exchange.answers.swap_remove(0)).await,
    };
    let failed = |problem| FailedPrompt { index, problem, said, in_stream };
    (exchange.timings, answer.map(|answer| (index, answer)).map_err(failed))
}

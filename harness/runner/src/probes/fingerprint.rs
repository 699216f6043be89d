//! The model scores fixed passages as on OLD, and solves as many small tasks. The first covers the
//! reading of a prompt for any weights, and the second the writing of an answer.

use fastrand::Rng;
use futures_util::future::join_all;
use model::support::json::{Packed, items};
use model::{AnswerContent, Reading, RecordedAnswer, TextAnswer};
use serde_json::{Value, json};
use statrs::statistics::Statistics;

use super::material::{code, copy_task};
use super::prober::Prober;
use super::target::scored;
use crate::checks::wire::scoring::scored_prompt;
use crate::support::metrics::{ACCEPTED_DRAFTS, DRAFTS};

const PASSAGES: &str = include_str!("data/passages.txt");
/// With fewer, chance would often hide a model that has become a little worse.
const MIN_PASSAGES: usize = 4;
/// The mean loss on a token may rise by this much. Quantising to eight bits costs a fraction of it.
const LEEWAY_IN_LOSS: f64 = 0.04;
/// On noisy hardware it may rise by this many standard errors, if that is more.
const STANDARD_ERRORS: f64 = 3.0;
const TASKS: std::ops::RangeInclusive<usize> = 24..=200;
const TOKENS_A_TASK: usize = 24;

pub async fn run(p: &Prober<'_>) -> Option<()> {
    if p.can.complete {
        passages(p).await;
    }
    let drafts = async || p.metric(DRAFTS).await.zip(p.metric(ACCEPTED_DRAFTS).await);
    let before = drafts().await;
    tasks(p).await;
    let ((drafted, accepted), after) = before.zip(drafts().await)?;
    let rejected = 1.0 - (after.1 - accepted) / (after.0 - drafted);
    if after.0 - drafted >= 200.0 {
        p.note(
            "the share of drafted tokens that are rejected",
            None,
            Reading::Cost { value: rejected, leeway: 0.15 },
        );
    }
    Some(())
}

async fn passages(p: &Prober<'_>) -> Option<()> {
    let all: Vec<&str> = PASSAGES.split("\n----\n").collect();
    let fitting = (p.seconds_left() / 3.0 / p.can.cost(1, 384, 0)) as usize;
    let passages = &all[..p.size("passages", fitting.clamp(MIN_PASSAGES, all.len()))];
    let score = async |(number, passage): (usize, &&str)| {
        let cut: String = passage.chars().take(p.can.context).collect();
        let name = format!("passage {}", number + 1);
        let got = p
            .send(
                &name,
                p.completion(
                    cut,
                    json!({"max_tokens": 1, "prompt_logprobs": 2, "return_token_ids": true}),
                ),
            )
            .await?;
        let choice = &got.reply["choices"][0];
        let ids: Vec<Value> = match choice["prompt_token_ids"].as_array() {
            Some(ids) => ids.clone(),
            // The prompt's own token comes first among those of its position.
            None => items(&choice["prompt_logprobs"])
                .map(|it| {
                    it.as_object().and_then(|it| it.keys().next()?.parse().ok()).unwrap_or_default()
                })
                .collect(),
        };
        let tokens = scored_prompt(&ids, choice, 1);
        p.exact(&got, !tokens.is_empty(), "a request for prompt logprobs gets none")
            .then_some(())?;
        let content =
            AnswerContent::Text(TextAnswer { text: Some(name.clone()), ..TextAnswer::default() });
        let answer = RecordedAnswer {
            tokens: Some(Packed::new(&tokens)),
            ..p.recorder().of_content(content, json!({"text": name}))
        };
        p.record_as(&name, &got, answer);
        Some(tokens)
    };
    let mut losses = Vec::new();
    for passage in passages.iter().enumerate() {
        losses.extend(score(passage).await?.iter().map(|token| -token.1));
    }
    // Half of them are sent again, together. That shows how far rounding moves a score on this hardware.
    let again = join_all(passages.iter().enumerate().take(passages.len() / 2).map(score)).await;
    let again = again.into_iter().map_while(|it| it).flatten();
    let noise = again.zip(&losses).map(|(token, alone)| token.1 + alone).quadratic_mean();
    let value = losses.iter().mean();
    let leeway = LEEWAY_IN_LOSS.max(STANDARD_ERRORS * noise / (losses.len() as f64).sqrt());
    p.note(
        &format!("the mean loss on {} fixed passages", passages.len()),
        None,
        Reading::Cost { value, leeway },
    );
    Some(())
}

/// Returns a task and its answer.
fn task(number: u64) -> (String, String) {
    let mut random = Rng::with_seed(number);
    let (a, b, code) = (random.u32(2..30), random.u32(2..10), code(number));
    match number % 3 {
        0 => (copy_task(&code), code),
        1 => (format!("Answer with the number only. {a} + {b} ="), (a + b).to_string()),
        _ => (
            format!(
                "Ann has room {a}. Bob has room {code}. Which room does Bob have? Answer in one short sentence."
            ),
            code,
        ),
    }
}

async fn tasks(p: &Prober<'_>) -> Option<()> {
    let fitting = (p.seconds_left() / (p.can.cost(16, 50, TOKENS_A_TASK) / 16.0)) as usize;
    let count = p.size("tasks", fitting.clamp(*TASKS.start(), *TASKS.end()));
    let solve = async |number: usize| {
        let (prompt, answer) = task(number as u64);
        let is_recorded = number < *TASKS.start();
        let fields = json!({"max_tokens": TOKENS_A_TASK});
        let got = p
            .send(
                "a small task",
                p.write(&prompt, if is_recorded { scored(fields) } else { fields }),
            )
            .await?;
        if is_recorded {
            p.record_as(&prompt, &got, p.recorder().of_text(&got));
        }
        Some((got.text.contains(&answer), !got.reached_token_limit(), got))
    };
    let results: Vec<_> =
        join_all((0..count).map(solve)).await.into_iter().collect::<Option<_>>()?;
    for (name, marks) in [
        ("small tasks that are solved", results.iter().map(|it| it.0).collect::<Vec<_>>()),
        (
            "answers that end by themselves, before max_tokens",
            results.iter().map(|it| it.1).collect(),
        ),
    ] {
        let failed = marks.iter().position(|is_good| !is_good).map(|at| &results[at].2.call);
        p.note(
            name,
            failed,
            Reading::Tasks(marks.iter().map(|it| if *it { '1' } else { '0' }).collect()),
        );
    }
    Some(())
}

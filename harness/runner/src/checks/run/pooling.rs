//! Runs an `[[embed]]` or a `[[rerank]]` check.

use judge::answers::{ranked, shape};
use judge::rules::{Problem, Timing};
use model::support::hash;
use model::support::text::count;
use model::{AnswerContent, CheckAnswers, RecordedAnswer, packed};
use serde_json::Value;

use super::connection::Connection;
use super::output::CheckOutput;
use super::record::{EarlierAnswers, label};
use crate::checks::call::Call;
use crate::checks::plan::{AnswerRules, EmbedPlan, INPUTS_AT_ONCE, RerankPlan};

/// The command that repeats a request shows this many of its inputs.
const INPUTS_SHOWN: usize = 3;

pub async fn embed(
    server: &Connection,
    plan: &EmbedPlan,
    rules: &AnswerRules,
    earlier: &EarlierAnswers<'_>,
) -> CheckOutput {
    let request = hash::key([Value::from(plan.body.clone()).to_string()]);
    let mut record =
        CheckAnswers { request, limit: Some(plan.min_cosine), ..CheckAnswers::default() };
    let mut output = CheckOutput::default();
    let mut shown = &plan.inputs[..plan.inputs.len().min(INPUTS_SHOWN)];
    for inputs in plan.inputs.chunks(INPUTS_AT_ONCE) {
        let reply = send_timed(server, &plan.call(&server.model, inputs), rules, &mut output).await;
        let vectors = reply.and_then(|reply| {
            shape::add(&mut record.shape, "", &reply);
            vectors(&reply, inputs)
        });
        let Ok(vectors) = vectors else {
            output.problem = vectors.err();
            shown = inputs;
            break;
        };
        for (input, values) in inputs.iter().zip(vectors) {
            record.answers.push(RecordedAnswer {
                to: label(input, record.answers.len(), rules.private, &server.secrets),
                id: hash::key([&record.request, input]),
                content: AnswerContent::Vector { values },
            });
        }
    }
    if output.problem.is_none() {
        // A fault may show only in a batch, so the input is sent in the same batch again.
        let ask = |index: usize| async move {
            let start = index - index % INPUTS_AT_ONCE;
            let inputs = &plan.inputs[start..plan.inputs.len().min(start + INPUTS_AT_ONCE)];
            let reply = server.client.send(&plan.call(&server.model, inputs)).await?;
            let values = vectors(&reply.json()?, inputs)?.swap_remove(index - start);
            Ok(AnswerContent::Vector { values })
        };
        output.problem = earlier.confirm(&mut record, ask).await.err();
    }
    if let Some(AnswerContent::Vector { values }) = record.answers.first().map(|it| &it.content) {
        output.actual = Some(format!(
            "{} of {} dimensions",
            count(record.answers.len(), "vector"),
            values.len()
        ));
    }
    conclude(
        server,
        &plan.call(&server.model, shown),
        rules,
        "a vector for each input",
        record,
        output,
    )
}

pub async fn embed_one(
    server: &Connection,
    plan: &EmbedPlan,
    index: usize,
) -> Result<(Vec<f32>, Timing), Problem> {
    let input = &plan.inputs[index..=index];
    let reply = server.client.send(&plan.call(&server.model, input)).await?;
    Ok((vectors(&reply.json()?, input)?.swap_remove(0), reply.timing))
}

pub async fn rerank(
    server: &Connection,
    plan: &RerankPlan,
    rules: &AnswerRules,
    earlier: &EarlierAnswers<'_>,
) -> CheckOutput {
    let request = hash::key([Value::from(plan.body.clone()).to_string()]);
    let id = hash::key([&request, &plan.query].into_iter().chain(&plan.documents));
    let mut record =
        CheckAnswers { request, limit: Some(plan.same_top as f64), ..CheckAnswers::default() };
    let (call, mut output) = (plan.call(&server.model), CheckOutput::default());
    let ranking = send_timed(server, &call, rules, &mut output).await.and_then(|reply| {
        shape::add(&mut record.shape, "", &reply);
        ranking(&reply, plan)
    });
    output.problem = match ranking {
        Ok(content) => {
            let to = label(&plan.query, 0, rules.private, &server.secrets);
            record.answers.push(RecordedAnswer { to, id, content });
            let ask = |_| async { Ok(rerank_once(server, plan).await?.0) };
            earlier.confirm(&mut record, ask).await.err()
        }
        Err(problem) => Some(problem),
    };
    if let Some(AnswerContent::Ranking { best, .. }) = record.answers.first().map(|it| &it.content)
    {
        let line = |number: &usize| {
            format!(
                "{number}: {}",
                label(&plan.documents[number - 1], number - 1, false, &server.secrets)
            )
        };
        output.actual = Some(best.iter().map(line).collect::<Vec<_>>().join("\n"));
    }
    conclude(server, &call, rules, "a score for each document, the best first", record, output)
}

pub async fn rerank_once(
    server: &Connection,
    plan: &RerankPlan,
) -> Result<(AnswerContent, Timing), Problem> {
    let reply = server.client.send(&plan.call(&server.model)).await?;
    Ok((ranking(&reply.json()?, plan)?, reply.timing))
}

async fn send_timed(
    server: &Connection,
    call: &Call,
    rules: &AnswerRules,
    output: &mut CheckOutput,
) -> Result<Value, Problem> {
    loop {
        let reply = server.client.send(call).await?;
        output.timings.push(reply.timing);
        // `max_seconds` is about the steady state, which takes a second request to see.
        if !reply.timing.first_after_boot || rules.limits.seconds.is_none() {
            return reply.json();
        }
    }
}

fn conclude(
    server: &Connection,
    call: &Call,
    rules: &AnswerRules,
    expected: &str,
    record: CheckAnswers,
    output: CheckOutput,
) -> CheckOutput {
    CheckOutput {
        expected: Some(rules.describe([expected.to_owned()])),
        actual: output.problem.as_ref().map(|problem| problem.describe(false)).or(output.actual),
        curl: (!rules.private).then(|| server.client.address().curl(call)),
        recorded: Some(record),
        ..output
    }
}

/// Returns the items of a reply's `list` in the order of the request's `wanted` texts.
fn by_index<'a>(reply: &'a Value, list: &str, wanted: usize) -> Result<Vec<&'a Value>, Problem> {
    let Some(items) = reply[list].as_array() else {
        return Err(
            Problem::garbage(format!("the reply has no list `{list}`")).quoting(reply.to_string())
        );
    };
    let mut indexed: Vec<(u64, &Value)> =
        (0..).zip(items).map(|(at, item)| (item["index"].as_u64().unwrap_or(at), item)).collect();
    indexed.sort_by_key(|(index, _)| *index);
    if !indexed.iter().map(|(index, _)| *index).eq(0..wanted as u64) {
        let (got, sent) = (count(items.len(), "result"), count(wanted, "text"));
        return Err(Problem::garbage(format!(
            "the reply's {got} do not match the {sent} one to one"
        )));
    }
    Ok(indexed.into_iter().map(|(_, item)| item).collect())
}

fn vectors(reply: &Value, inputs: &[String]) -> Result<Vec<Vec<f32>>, Problem> {
    let mut vectors: Vec<Vec<f32>> = Vec::new();
    for (input, item) in inputs.iter().zip(by_index(reply, "data", inputs.len())?) {
        let values = match &item["embedding"] {
            Value::String(text) => packed::unpack(text),
            Value::Array(numbers) => numbers.iter().map(|it| Some(it.as_f64()? as f32)).collect(),
            _ => None,
        };
        let fault = match values {
            None => "is missing, or holds something that is not a number",
            Some(values) if values.iter().any(|value| !value.is_finite()) => {
                "holds NaN or infinity"
            }
            Some(values) if values.iter().all(|value| *value == 0.0) => "is empty or all zeros",
            Some(values) if vectors.first().is_some_and(|first| first.len() != values.len()) => {
                "has a different number of dimensions from the first"
            }
            Some(values) => {
                vectors.push(values);
                continue;
            }
        };
        return Err(
            Problem::garbage(format!("a vector {fault}")).quoting(format!("for \"{input}\""))
        );
    }
    Ok(vectors)
}

fn ranking(reply: &Value, plan: &RerankPlan) -> Result<AnswerContent, Problem> {
    let score = |result: &Value| {
        let missing =
            || Problem::garbage("a document's `relevance_score` is missing or not a number");
        result["relevance_score"].as_f64().ok_or_else(missing)
    };
    let results = by_index(reply, "results", plan.documents.len())?;
    let scores: Vec<f64> = results.into_iter().map(score).collect::<Result<_, _>>()?;
    let as_listed = reply["results"].as_array().into_iter().flatten().flat_map(score);
    if !as_listed.is_sorted_by(|a, b| a >= b) {
        return Err(Problem::wrong_answer("the results are not in the order of their scores"));
    }
    let best = ranked(&scores).into_iter().take(plan.same_top).map(|index| index + 1).collect();
    Ok(AnswerContent::Ranking { best, scores })
}

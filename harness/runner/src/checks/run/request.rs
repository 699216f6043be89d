//! Runs a `[[request]]` check.

use judge::rules::sanity::Spoken;
use judge::rules::{Problem, Timing, json};
use model::CheckAnswers;
use model::support::hash;
use serde_json::{Map, Value};

use super::connection::Connection;
use super::output::CheckOutput;
use crate::checks::plan::{AnswerRules, RequestPlan};
use crate::checks::wire::{Answer, Reply};

pub async fn run(server: &Connection, plan: &RequestPlan, rules: &AnswerRules) -> CheckOutput {
    let (call, values) = (plan.call(&server.model), plan.expected_json(&server.model));
    let status = plan.status.map_or("HTTP 2xx".to_owned(), |status| format!("HTTP {status}"));
    let clauses = values.iter().map(|(path, value)| format!("{path} is {value}"));
    let mut output = CheckOutput {
        expected: Some(rules.describe(std::iter::once(status).chain(clauses))),
        curl: Some(server.client.address().curl(&call)),
        ..CheckOutput::default()
    };
    match server.client.send(&call).await {
        Ok(mut reply) => {
            let verdict = judge(plan, &values, rules, &mut reply);
            // Ids and times differ in every reply, so a pass keeps only what two builds can agree on.
            let said = verdict.as_ref().map_or_else(|_| reply.body.clone(), Answer::to_string);
            output.actual =
                Some(format!("HTTP {} {said}", reply.status.as_u16()).trim_end().to_owned());
            output.refusal = (plan.expects_refusal() && verdict.is_ok()).then(|| reply.message());
            let request =
                [plan.method.as_str(), &plan.path, plan.body.as_deref().unwrap_or_default()];
            let mut record = CheckAnswers {
                request: hash::key(request),
                has_other_text: plan.may_generate(),
                ..CheckAnswers::default()
            };
            reply.add_shape_to(&mut record.shape);
            output.recorded = Some(record).filter(|record| !record.shape.is_empty());
            output.problem = verdict.err();
            output.timings.push(reply.timing);
        }
        Err(problem) => {
            output.actual = Some(problem.describe(false));
            output.problem = Some(problem);
        }
    }
    output
}

/// Sends the check's request, and returns what the model said if the reply passes.
pub async fn ask_once(
    server: &Connection,
    plan: &RequestPlan,
    rules: &AnswerRules,
) -> Result<(Answer, Timing), Problem> {
    let mut reply = server.client.send(&plan.call(&server.model)).await?;
    let answer = judge(plan, &plan.expected_json(&server.model), rules, &mut reply)?;
    Ok((answer, reply.timing))
}

/// Returns what the model said, which is nothing on most routes.
fn judge(
    plan: &RequestPlan,
    values: &Map<String, Value>,
    rules: &AnswerRules,
    reply: &mut Reply,
) -> Result<Answer, Problem> {
    let status = reply.status.as_u16();
    if let Some(wanted) = plan.status.filter(|wanted| *wanted != status) {
        let summary = format!("HTTP {status}, expected {wanted}");
        // A server that takes what it should refuse has answered, and a crash would be worse.
        let is_error = status >= 500 || (status >= 400 && wanted < 400);
        let problem =
            if is_error { Problem::server_error(summary) } else { Problem::wrong_answer(summary) };
        return Err(problem.quoting(reply.message()));
    }
    let expects_error = plan.status.is_some_and(|status| status >= 300)
        || values.iter().any(|(path, value)| names_an_error(path, value));
    let answer = if expects_error { None } else { generated(reply, plan.route())? };
    let reached_limit = answer.as_ref().is_some_and(|answer| answer.reached_token_limit);
    let blame_limit = |problem: Problem| problem.blame_token_limit(reached_limit);
    if let Some(answer) = &answer {
        rules.judge_sanity(answer, Spoken::default()).map_err(blame_limit)?;
    }
    if !values.is_empty() || rules.schema.is_some() {
        let body = serde_json::from_str(&reply.body)
            .map_err(|_| Problem::garbage("the answer is not JSON").quoting(reply.body.trim()))?;
        if let Some(wrong) = json::mismatch(values, &body) {
            return Err(Problem::wrong_answer("the reply has a wrong value").quoting(wrong));
        }
    }
    if let Some(schema) = &rules.schema {
        schema.judge(&reply.body)?;
    }
    let text = answer.as_ref().map_or_else(|| readable(&reply.body), Answer::to_string);
    rules.phrases.judge(&text).map_err(blame_limit)?;
    Ok(answer.unwrap_or_default())
}

/// Returns true if an entry of the check's `json` asks for the reply to be an error.
fn names_an_error(path: &str, value: &Value) -> bool {
    path.trim_start_matches(['/', '$', '.']).starts_with("error")
        || (path.ends_with("finish_reason") && (value == "error" || value == "abort"))
}

/// Returns the generated text, if the route is a completion. Fails if the reply holds an error.
fn generated(reply: &mut Reply, route: &str) -> Result<Option<Answer>, Problem> {
    let is_completion = route.ends_with("/completions");
    reply.check_success()?;
    reply.check_finished()?;
    if reply.is_stream() {
        // Other streams, such as that of /v1/responses, have other frames and no [DONE].
        Ok(Some(reply.streamed_answer(is_completion)?).filter(|_| is_completion))
    } else {
        is_completion.then(|| reply.answer(false)).transpose()
    }
}

/// Spells out the line feeds and `\u` escapes of JSON, so that they hide no word.
fn readable(body: &str) -> String {
    match serde_json::from_str::<Value>(body) {
        Ok(json) if body.contains('\\') => json.to_string().replace("\\n", "\n"),
        _ => body.to_owned(),
    }
}

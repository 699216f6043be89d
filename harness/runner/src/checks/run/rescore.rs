//! Has a server score another server's answer. That measures every token, where a comparison of
//! texts ends at the first one that tipped.

use judge::rules::Problem;
use model::{Rescored, TextAnswer};
use serde_json::{Value, json};

use super::connection::Connection;
use crate::checks::call::{Body, Call};
use crate::checks::plan::ChatPlan;

/// Prompt logprobs take memory for a whole vocabulary at each token, which vLLM has not set aside.
const MOST_TOKENS: usize = 1024;
/// Any other field of a request may change the logits or the template.
const PLAIN_FIELDS: [&str; 6] =
    ["messages", "temperature", "max_tokens", "max_completion_tokens", "seed", "stop"];

/// Returns `None` if the answer cannot be scored exactly as it was generated.
pub async fn rescore(
    server: &Connection,
    plan: &ChatPlan,
    earlier: &TextAnswer,
) -> Result<Option<Rescored>, Problem> {
    let messages = &plan.body["messages"];
    let is_plain = plan.body.keys().all(|name| PLAIN_FIELDS.contains(&name.as_str()))
        && messages.as_array().is_some_and(|list| list.iter().all(|it| it["content"].is_string()));
    if !is_plain || earlier.hides_tokens || earlier.tokens.is_empty() {
        return Ok(None);
    }
    let model = &server.model;
    let said: String = earlier.tokens.iter().map(|token| token.0.as_str()).collect();
    let question = post(server, "/tokenize", json!({"model": model, "messages": messages})).await?;
    let answer = post(
        server,
        "/tokenize",
        json!({"model": model, "prompt": said, "add_special_tokens": false}),
    )
    .await?;
    let (Some(asked), Some(answered)) =
        (question["tokens"].as_array(), answer["tokens"].as_array())
    else {
        return Ok(None);
    };
    let room =
        question["max_model_len"].as_u64().map_or(MOST_TOKENS, |it| MOST_TOKENS.min(it as usize));
    let answered = &answered[..answered.len().min(room.saturating_sub(asked.len() + 1))];
    if answered.is_empty() {
        return Ok(None);
    }
    let prompt = [asked, answered].concat();
    let request = json!({"model": model, "prompt": prompt, "max_tokens": 1, "temperature": 0, "prompt_logprobs": 1});
    let reply = post(server, "/v1/completions", request).await?;
    let positions = reply["choices"][0]["prompt_logprobs"].as_array();
    let positions = positions.and_then(|all| all.get(asked.len()..)).unwrap_or_default();
    Ok(measure(earlier, answered, positions))
}

async fn post(server: &Connection, route: &str, body: Value) -> Result<Value, Problem> {
    server.client.send(&Call::post(route, Body::json(&body, &[]))).await?.json()
}

/// Each of `positions` maps token ids to their logprobs. It stops where the text was split into
/// other tokens than those that were generated.
fn measure(earlier: &TextAnswer, ids: &[Value], positions: &[Value]) -> Option<Rescored> {
    let mut rescored = Rescored { hash: earlier.hash.clone(), ..Rescored::default() };
    let mut sum = 0.0;
    for ((token, id), choices) in earlier.tokens.iter().zip(ids).zip(positions) {
        let own = &choices[id.to_string()];
        let is_same_token = own["decoded_token"] == token.0 && !token.0.is_empty();
        let Some(logprob) = own["logprob"].as_f64().filter(|_| is_same_token) else { break };
        let all = choices.as_object()?.values().filter_map(|choice| choice["logprob"].as_f64());
        rescored.largest_lead = rescored.largest_lead.max(all.fold(logprob, f64::max) - logprob);
        rescored.tokens += 1;
        sum += (logprob - token.1).abs();
    }
    rescored.mean_shift = sum / rescored.tokens.max(1) as f64;
    (rescored.tokens > 0).then_some(rescored)
}

//! Has a server score a whole answer as a prompt. That measures every token, where a comparison of
//! texts ends at the first one that flipped.

use judge::rules::Problem;
use model::ScoredToken;
use model::support::json::{items, text};
use serde_json::{Map, Value, json};

use super::Connection;
use super::call::Call;

/// Prompt logprobs take memory for a whole vocabulary at each token, which vLLM has not set aside.
const MAX_TOKENS: usize = 1024;
/// These fields of a request make its prompt.
const PROMPT_FIELDS: [&str; 3] = ["messages", "tools", "chat_template_kwargs"];
/// These leave the logprobs as they are. Any other field may change them.
const NEUTRAL_FIELDS: [&str; 13] = [
    "temperature",
    "top_p",
    "top_k",
    "max_tokens",
    "max_completion_tokens",
    "seed",
    "stop",
    "logprobs",
    "top_logprobs",
    "stream_options",
    "repetition_penalty",
    "presence_penalty",
    "frequency_penalty",
];

/// Returns `None` if `answer` cannot be scored as it would be generated for the chat request `body`.
pub async fn score(
    server: &Connection,
    mut body: Map<String, Value>,
    answer: &str,
) -> Result<Option<Vec<ScoredToken>>, Problem> {
    body.retain(|name, value| {
        !(NEUTRAL_FIELDS.contains(&name.as_str()) || name == "tool_choice" && value == "auto")
    });
    let has_media =
        items(&body["messages"]).any(|it| items(&it["content"]).any(|part| part["type"] != "text"));
    if has_media || body.keys().any(|name| !PROMPT_FIELDS.contains(&name.as_str())) {
        return Ok(None);
    }
    let post = async |route, fields: Value| {
        let call = Call::post_json(
            route,
            fields,
            &Map::from_iter([("model".into(), json!(server.model))]),
        );
        Ok::<_, Problem>(server.client.send(&call).await?.read_json()?.answer.reply)
    };
    let question = post("/tokenize", body.into()).await?;
    let answer = post("/tokenize", json!({"prompt": answer, "add_special_tokens": false})).await?;
    let (Some(asked), Some(answered)) =
        (question["tokens"].as_array(), answer["tokens"].as_array())
    else {
        return Ok(None);
    };
    let room =
        question["max_model_len"].as_u64().map_or(MAX_TOKENS, |it| MAX_TOKENS.min(it as usize));
    let answered = &answered[..answered.len().min(room.saturating_sub(asked.len() + 1))];
    if answered.is_empty() {
        return Ok(None);
    }
    let prompt = [asked, answered].concat();
    let request =
        json!({"prompt": prompt, "max_tokens": 1, "temperature": 0, "prompt_logprobs": 1});
    let reply = post("/v1/completions", request).await?;

    Ok(Some(scored_prompt(&prompt, &reply["choices"][0], asked.len())))
}

/// Reads the prompt logprobs in a completion's `choice`, for the token `ids` after the first `skipped`.
pub fn scored_prompt(ids: &[Value], choice: &Value, skipped: usize) -> Vec<ScoredToken> {
    // Each position maps token ids to their logprobs.
    let positions = items(&choice["prompt_logprobs"]);
    let choice = |entry: &Value| {
        Some((text(&entry["decoded_token"]).to_owned(), entry["logprob"].as_f64()?))
    };
    let scored = |(id, choices): (&Value, &Value)| {
        let (token, logprob) = choice(&choices[id.to_string()])?;
        Some(ScoredToken(
            token,
            logprob,
            choices.as_object()?.values().filter_map(choice).collect(),
        ))
    };
    ids.iter().zip(positions).skip(skipped).map_while(scored).collect()
}

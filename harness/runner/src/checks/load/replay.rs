//! Reads a file of requests to replay: JSON Lines, or one JSON list.

use model::support::text::closest;
use serde_json::{Map, Value};

use super::plan::{ReplayRow, TextApi};
use crate::checks::inputs::media::InputError;
use crate::checks::inputs::rows::{Rows, json_rows};

const ROW_FIX: &str =
    r#"write a request's body, such as {"messages": [...]}, or {"url": "/v1/...", "body": {...}}"#;

/// Returns each row, or what is wrong with it, beside its line.
pub fn parse(text: &str) -> Rows<ReplayRow> {
    json_rows(text, usize::MAX, row).unwrap_or_else(|error| vec![(1, Err(error))])
}

fn row(line: usize, json: Value) -> Result<ReplayRow, InputError> {
    let mut fields = object(json)?;
    let mut route = None;
    // This is the form of OpenAI's batch files, and of `vllm run-batch`.
    if let Some(body) = fields.remove("body") {
        let method = fields.get("method").and_then(Value::as_str).unwrap_or("POST");
        if !method.eq_ignore_ascii_case("POST") {
            return Err(InputError::new("only POST requests can be replayed", "remove the row"));
        }
        route =
            ["url", "path"].iter().find_map(|key| fields.get(*key)).map(route_of).transpose()?;
        fields = object(body)?;
    }
    let implied = TextApi::ALL.into_iter().find(|api| fields.contains_key(api.text_field()));
    let Some(route) = route.or(implied.map(|api| api.route().to_owned())) else {
        let known = TextApi::ALL.map(TextApi::text_field);
        let nearest = fields.keys().find_map(|key| closest(key, known));
        let fix = nearest.map_or(ROW_FIX.to_owned(), |key| format!("did you mean `{key}`?"));
        return Err(InputError::new("the row has no `messages`, `prompt` or `input`", fix));
    };
    if let Some(api) = TextApi::of_route(&route) {
        verify_text(api, &fields)?;
    }
    // The data sets of `vllm bench serve` give an answer's length so.
    if let Some(tokens) = fields.remove("output_tokens") {
        fields.insert("max_tokens".into(), tokens);
        fields.insert("ignore_eos".into(), true.into());
    }
    for key in ["max_tokens", "max_completion_tokens"] {
        let tokens = fields.get(key).filter(|tokens| !tokens.is_null());
        if tokens.is_some_and(|tokens| tokens.as_u64().unwrap_or(0) == 0) {
            let message = "the answer's length is not a count of tokens";
            return Err(InputError::new(message, "write a whole number above zero"));
        }
    }
    Ok(ReplayRow { line, route, body: Value::Object(fields).to_string() })
}

/// Returns the fields of an object. The API's names are in lower case, however a file has them.
fn object(json: Value) -> Result<Map<String, Value>, InputError> {
    let Value::Object(fields) = json else {
        return Err(InputError::new("the request is not a JSON object", ROW_FIX));
    };
    Ok(fields.into_iter().map(|(name, value)| (name.trim().to_lowercase(), value)).collect())
}

/// A recorded request may name its host, which is never the one that gets the replay.
fn route_of(url: &Value) -> Result<String, InputError> {
    let written = url.as_str().unwrap_or_default().trim();
    let parsed = reqwest::Url::parse(written).ok();
    let route = parsed.as_ref().map_or(written, |url| url.path());
    if !route.starts_with('/') || !route.chars().all(|c| c.is_ascii_graphic()) {
        let fix = r#"write it like "/v1/chat/completions""#;
        return Err(InputError::new("the row's `url` is not a route", fix));
    }
    Ok(route.trim_end_matches('/').to_owned())
}

fn verify_text(api: TextApi, fields: &Map<String, Value>) -> Result<(), InputError> {
    let is_message = |message: &Value| message["role"].is_string();
    let is_chat = |json: &Value| {
        json.as_array().is_some_and(|it| !it.is_empty() && it.iter().all(is_message))
    };
    let is_usable = match (api, fields.get(api.text_field())) {
        (TextApi::Chat, Some(messages)) => is_chat(messages),
        (_, Some(Value::String(text))) => !text.is_empty(),
        (_, Some(Value::Array(items))) => !items.is_empty(),
        (TextApi::Embeddings, None) => fields.get("messages").is_some_and(is_chat),
        _ => false,
    };
    if is_usable {
        return Ok(());
    }
    let fix = match api {
        TextApi::Chat => r#"write a list such as [{"role": "user", "content": "Hello"}]"#,
        _ => "write a text, or a list of texts",
    };
    Err(InputError::new(format!("`{}` is missing, empty or malformed", api.text_field()), fix))
}

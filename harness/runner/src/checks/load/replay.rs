//! Reads a file of requests to replay: JSON Lines, or one JSON list.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use model::support::text::{closest, count};
use serde_json::{Map, Value};

use super::plan::{ReplayRow, TextApi};
use crate::checks::inputs::files::{InputError, read_input};
use crate::checks::inputs::rows::{Rows, json_rows};
use crate::checks::inputs::texts::chat_messages;
use crate::checks::inputs::validator::Validator;

const MAX_REPLAY_BYTES: u64 = 256 << 20;
/// Past this many, bad rows are only counted: they mostly share one cause.
const ROWS_EXPLAINED: usize = 20;
const ROW_FIX: &str =
    r#"write a request's body, such as {"messages": [...]}, or {"url": "/v1/...", "body": {...}}"#;

/// The replays that have been read, so that cases which name one file hold it once.
#[derive(Default)]
pub struct Replays(HashMap<PathBuf, Arc<[ReplayRow]>>);

impl Replays {
    /// Returns the good rows of `file`. The first check that names it is told of the bad ones.
    pub(super) fn read(&mut self, validator: &mut Validator, file: &Path) -> Arc<[ReplayRow]> {
        let path = validator.path(file);
        let real_path = path.canonicalize().unwrap_or_else(|_| path.clone());
        Arc::clone(self.0.entry(real_path).or_insert_with(|| read_rows(validator, &path).into()))
    }
}

fn read_rows(validator: &mut Validator, path: &Path) -> Vec<ReplayRow> {
    let text = read_input(path, MAX_REPLAY_BYTES);
    let Some(text) = validator.accept("replay", text) else { return Vec::new() };
    let (mut rows, mut bad_rows) = (Vec::new(), 0);
    for (line, row) in parse(&text) {
        bad_rows += usize::from(row.is_err());
        if bad_rows <= ROWS_EXPLAINED {
            let row = row.map_err(|error| error.at(&format!("{}:{line}", path.display())));
            rows.extend(validator.accept("replay", row));
        }
    }
    if bad_rows > ROWS_EXPLAINED {
        let message =
            format!("{} cannot be replayed either", count(bad_rows - ROWS_EXPLAINED, "more row"));
        validator.reject("replay", message, "correct the others, and run `warmcheck list` again");
    } else if bad_rows == 0 && rows.is_empty() {
        let message = format!("{} holds no request", path.display());
        validator.reject("replay", message, "write one request a line");
    }
    rows
}

/// Returns each row, or what is wrong with it, beside its line.
fn parse(text: &str) -> Rows<ReplayRow> {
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
    // The data sets of `vllm bench serve` give an answer's length as `output_tokens`.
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
    let is_usable = match (api, fields.get(api.text_field())) {
        (TextApi::Chat, Some(messages)) => chat_messages(messages).is_some(),
        (_, Some(Value::String(text))) => !text.is_empty(),
        (_, Some(Value::Array(items))) => !items.is_empty(),
        (TextApi::Embeddings, None) => fields.get("messages").and_then(chat_messages).is_some(),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cases_that_name_one_file_share_its_rows() {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("traffic.jsonl", r#"{"prompt": "Once"}"#),
            ("a.toml", "model = 'm'\nengine.command = ['x']\n[[load]]\nreplay = 'traffic.jsonl'"),
            ("b.toml", "model = 'm'\nengine.command = ['x']\n[[load]]\nreplay = './traffic.jsonl'"),
        ] {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let (cases, mut replays) =
            (suite::load(folder.path()).unwrap().0.cases, Replays::default());
        let prepared: Vec<_> = cases
            .iter()
            .map(|it| crate::checks::prepare(&it.checks, &mut replays).unwrap())
            .collect();
        let holders: Vec<usize> = replays.0.values().map(Arc::strong_count).collect();
        assert_eq!((prepared.len(), holders), (2, vec![3]));
    }
}

//! The keys and types of a reply, and which changes to them can break a client.

use std::collections::BTreeSet;

use model::ReplyShape;
use serde_json::Value;

/// The frames of a stream have their paths under this one.
pub const STREAM: &str = "stream";
/// An object with more keys than this is a table of data, and its keys are no part of the shape.
const MAX_KEYS: usize = 64;
const MAX_LEVELS: usize = 8;
/// What the model says decides whether a reply has these fields.
const CONTENT_FIELDS: [&str; 7] = [
    "content",
    "function_call",
    "output",
    "reasoning",
    "reasoning_content",
    "stop_reason",
    "tool_calls",
];
const NULL: &str = "null";

/// Adds `json` to `shape`, at `path`. A whole reply has the empty path.
pub fn add(shape: &mut ReplyShape, path: &str, json: &Value) {
    add_within(shape, &mut path.to_owned(), json, MAX_LEVELS);
}

fn add_within(shape: &mut ReplyShape, path: &mut String, json: &Value, levels: usize) {
    let kind = match json {
        Value::Null => NULL,
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "list",
        Value::Object(_) => "object",
    };
    if !shape.get(path.as_str()).is_some_and(|types| types.contains(kind)) {
        shape.entry(path.clone()).or_default().insert(kind.to_owned());
    }
    let length = path.len();
    match json {
        _ if levels == 0 => {}
        Value::Array(items) => {
            path.push_str("[]");
            // Logprobs are long lists of like items, and one of a run says all there is.
            for run in items.chunk_by(is_alike) {
                add_within(shape, path, &run[0], levels - 1);
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                let is_name = key.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
                    && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
                path.truncate(length);
                path.push_str(if length == 0 { "" } else { "." });
                path.push_str(if is_name && fields.len() <= MAX_KEYS { key } else { "*" });
                add_within(shape, path, field, levels - 1);
            }
        }
        _ => {}
    }
    path.truncate(length);
}

/// Returns true if the two are sure to have the same shape.
fn is_alike(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Array(a), Value::Array(b)) => {
            let like_the_first = |first| a.iter().skip(1).chain(b).all(|it| is_alike(first, it));
            a.is_empty() == b.is_empty() && a.first().is_none_or(like_the_first)
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.0 == b.0 && is_alike(a.1, b.1))
        }
        _ => std::mem::discriminant(a) == std::mem::discriminant(b),
    }
}

/// Returns the paths at which `json` has something other than null.
pub fn filled_paths(json: &Value) -> BTreeSet<String> {
    let mut shape = ReplyShape::new();
    add(&mut shape, "", json);
    shape.retain(|_, types| types.iter().any(|it| it != NULL));
    shape.into_keys().filter(|path| !path.is_empty() && !path.ends_with("[]")).collect()
}

pub fn merge(shape: &mut ReplyShape, other: ReplyShape) {
    for (path, types) in other {
        shape.entry(path).or_default().extend(types);
    }
}

fn parent(path: &str) -> &str {
    path.strip_suffix("[]").unwrap_or_else(|| path.rsplit_once('.').map_or("", |(start, _)| start))
}

/// Returns true if `shape` has what `path` would be in, so that a missing `path` is the outermost loss.
fn holds_parent(shape: &ReplyShape, path: &str) -> bool {
    let holder = if path.ends_with("[]") { "list" } else { "object" };
    path == STREAM || shape.get(parent(path)).is_some_and(|types| types.contains(holder))
}

/// A completion has its likeliest tokens as keys, and noise replaces those. A chat has them in a list.
fn is_a_token(path: &str) -> bool {
    parent(path).ends_with("logprobs.top_logprobs[]")
}

/// Returns each path that a client of `old` may miss in `new`, with a line on it.
/// An added key is no change. Unless both have
/// `the_same_answers`, what depends on the answer is left out.
pub fn losses(old: &ReplyShape, new: &ReplyShape, the_same_answers: bool) -> Vec<(String, String)> {
    let mut losses = Vec::new();
    for (path, before) in old.iter().filter(|(path, _)| !is_a_token(path)) {
        let name = if path.is_empty() { "the whole reply" } else { path };
        let Some(after) = new.get(path) else {
            let mut keys = path.split('.').map(|key| key.trim_end_matches("[]"));
            let is_items = path.ends_with("[]") || path.ends_with('*');
            let depends_on_answer = is_items || keys.any(|key| CONTENT_FIELDS.contains(&key));
            if (path.is_empty() || holds_parent(new, path))
                && (the_same_answers || !depends_on_answer)
            {
                let loss = if is_items {
                    format!("{} is empty", parent(path))
                } else {
                    format!("{name} is gone")
                };
                losses.push((path.clone(), loss));
            }
            continue;
        };
        let [before, after] = [before, after]
            .map(|types| types.iter().filter(|it| *it != NULL).cloned().collect::<Vec<_>>());
        let may_be_null = !the_same_answers && CONTENT_FIELDS.iter().any(|key| path.ends_with(key));
        if before.is_empty() || before.iter().any(|kind| after.contains(kind)) {
            continue;
        }
        if !after.is_empty() || !may_be_null {
            let after = if after.is_empty() { NULL.to_owned() } else { after.join(" or ") };
            losses.push((path.clone(), format!("{name}: {} -> {after}", before.join(" or "))));
        }
    }
    losses
}

/// Returns the outermost keys that only `new` has.
pub fn additions<'a>(old: &ReplyShape, new: &'a ReplyShape) -> Vec<&'a str> {
    let added = new.keys().filter(|path| !old.contains_key(*path) && holds_parent(old, path));
    added.map(String::as_str).filter(|it| !it.ends_with("[]") && !is_a_token(it)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_list_has_the_shape_of_all_its_items() {
        let items = json!([{"a": []}, {"a": [1]}, {"a": [1, "x"]}, {"a": [null]}, {"b": [1]}, 1, [[]], [[2]]]);
        let items = items.as_array().unwrap();
        for (first, second) in items.iter().flat_map(|a| items.iter().map(move |b| (a, b))) {
            let [mut together, mut apart] = [ReplyShape::new(), ReplyShape::new()];
            add(&mut together, "", &json!([first, second]));
            add(&mut apart, "", &json!([first]));
            add(&mut apart, "", &json!([second]));
            assert_eq!(together, apart, "{first} and {second}");
        }
    }

    #[test]
    fn a_completions_likeliest_tokens_are_no_fields() {
        let [old, new, none] = [json!([{"So": -1.0}]), json!([{"However": -1.0}]), json!(null)]
            .map(|top| {
                let mut shape = ReplyShape::new();
                add(&mut shape, "", &json!({"choices": [{"logprobs": {"top_logprobs": top}}]}));
                shape
            });
        assert_eq!((losses(&old, &new, true), additions(&old, &new)), (vec![], vec![]));
        assert_eq!(losses(&old, &none, true).len(), 1);
    }
}

//! Compares two whole replies, field by field.

use model::support::text::{one_line, short_excerpts};
use serde_json::Value;

use super::vectors;
use crate::ignored::{is_ignored_field, is_named};
use crate::rules::pooling::floats;

/// The model generates these texts, and with them decides how the answer ends.
const GENERATED: [&str; 9] = [
    "reasoning",
    "reasoning_content",
    "thinking",
    "content",
    "text",
    "delta",
    "name",
    "arguments",
    "finish_reason",
];
/// These differ whenever the generated text does.
const FOLLOW_THE_TEXT: [&str; 13] = [
    "tool_calls",
    "function_call",
    "output",
    "segments",
    "words",
    "logprobs",
    "token_ids",
    "stop_reason",
    "completion_tokens",
    "completion_tokens_details",
    "output_tokens",
    "output_tokens_details",
    "total_tokens",
];
/// Rounding may move a fraction by this share, and the named ones by the given amount.
const NOISE_IN_FRACTIONS: f64 = 0.05;
const NOISE_BY_NAME: [(&str, f64); 5] =
    [("logprob", 0.5), ("start", 0.25), ("end", 0.25), ("score", 0.05), ("prob", 0.05)];
/// A list of at least this many fractions is a vector.
const MIN_DIMENSIONS: usize = 8;

pub fn joined(path: &str, key: &str) -> String {
    if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") }
}

pub fn follows_the_text(path: &str) -> bool {
    is_named(path, GENERATED.iter().chain(&FOLLOW_THE_TEXT))
}

/// One text that the model generated.
#[derive(Debug, Clone, PartialEq)]
pub struct Generated {
    pub key: &'static str,
    pub text: String,
}

/// Returns the texts of `reply` that the model generated, trimmed and in the order of [`GENERATED`].
pub fn generated(reply: &Value) -> Vec<Generated> {
    fn collect(key: &'static str, json: &Value, found: &mut Vec<Generated>) {
        match json {
            Value::Array(items) => items.iter().for_each(|item| collect(key, item, found)),
            Value::Object(fields) => {
                let own = fields.get(key).and_then(Value::as_str).map(str::trim);
                found.extend(
                    own.filter(|it| !it.is_empty())
                        .map(|it| Generated { key, text: it.to_owned() }),
                );
                fields.values().for_each(|field| collect(key, field, found));
            }
            _ => {}
        }
    }
    let mut found = Vec::new();
    GENERATED.iter().for_each(|key| collect(key, reply, &mut found));
    found
}

/// A field in which two replies differ.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct FieldChange {
    /// The keys that lead to it, without indexes.
    pub path: String,
    pub old: String,
    pub new: String,
    /// True if one side lacks it, or has null there.
    pub is_one_sided: bool,
}

/// Returns the fields of `old` that `new` has otherwise. A key that only `new` has is no change.
pub fn changes(old: &Value, new: &Value) -> Vec<FieldChange> {
    let mut changes = Vec::new();
    add_changes("", old, Some(new), &mut changes);
    changes
}

fn add_changes(path: &str, old: &Value, new: Option<&Value>, changes: &mut Vec<FieldChange>) {
    let shown = |json: &Value| one_line(&json.to_string(), 80);
    let (before, after) = match (old, new) {
        _ if Some(old) == new || is_ignored_field(path) => return,
        // There the keys are the likeliest tokens, which noise replaces.
        (_, None) if path.contains("_logprobs.") => return,
        (_, None) => (shown(old), "gone".to_owned()),
        (_, Some(new)) if is_same_number(path, old, new) => return,
        (Value::Object(old), Some(Value::Object(new))) => {
            return old
                .iter()
                .for_each(|(key, it)| add_changes(&joined(path, key), it, new.get(key), changes));
        }
        (Value::Array(old), Some(Value::Array(new))) if old.len() != new.len() => {
            (format!("{} items", old.len()), new.len().to_string())
        }
        (Value::Array(items), Some(Value::Array(others))) if as_vector(path, old).is_none() => {
            return items
                .iter()
                .zip(others)
                .for_each(|(old, new)| add_changes(path, old, Some(new), changes));
        }
        (Value::String(_), Some(new @ Value::String(_))) => {
            short_excerpts(&old.to_string(), &new.to_string())
        }
        (_, Some(new)) => (shown(old), shown(new)),
    };
    let is_one_sided = old.is_null() || new.is_none_or(Value::is_null);
    changes.push(FieldChange { path: path.to_owned(), old: before, new: after, is_one_sided });
}

fn as_vector(path: &str, json: &Value) -> Option<Vec<f32>> {
    let may_be_one = path.ends_with("embedding") || json[0].is_f64() && !path.contains("prob");
    if may_be_one { floats(json).filter(|it| it.len() >= MIN_DIMENSIONS) } else { None }
}

/// Returns true if both are fractions, or vectors, that differ only by rounding.
fn is_same_number(path: &str, old: &Value, new: &Value) -> bool {
    if let Some((old, new)) = as_vector(path, old).zip(floats(new)) {
        return vectors::vector_change(&old, &new, vectors::DEFAULT_MIN_COSINE).is_none();
    }
    let (Some(before), Some(after)) = (old.as_f64(), new.as_f64()) else { return false };
    let key = path.rsplit('.').next().unwrap_or_default();
    let named =
        NOISE_BY_NAME.iter().find(|(name, _)| key.contains(name) || path.contains("logprobs"));
    let noise = match named {
        Some((name, noise)) if *name == "score" => noise * before.abs().max(1.0),
        Some((_, noise)) => *noise,
        None => NOISE_IN_FRACTIONS * before.abs(),
    };
    (old.is_f64() || new.is_f64()) && (after - before).abs() <= noise
}

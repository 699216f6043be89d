//! vLLM's `--config` file.

use anyhow::{Result, ensure};
use model::support::text::one_line;
use serde_json::{Map, Value};

use super::yaml;

/// Charts and other tools have these keys, and vLLM has no such flags.
const FOREIGN_KEYS: [&str; 16] = [
    "image",
    "tag",
    "name",
    "namespace",
    "replicas",
    "resources",
    "service",
    "env",
    "args",
    "command",
    "gpu",
    "gpus",
    "version",
    "provider",
    "extra-args",
    "api-base",
];
/// The flags that take a mapping end in one of these words.
const TAKE_MAPPINGS: [&str; 10] = [
    "config",
    "kwargs",
    "overrides",
    "prompt",
    "args",
    "scaling",
    "loras",
    "modules",
    "options",
    "parameters",
];

/// Returns a key which shows that `root` is not for vLLM itself.
pub fn foreign_key(root: &Value) -> Option<String> {
    let is_foreign = |(key, value): &(&String, &Value)| {
        let flag = key.replace('_', "-");
        FOREIGN_KEYS.contains(&flag.as_str())
            || flag.contains(char::is_uppercase)
            || (value.is_object() && !TAKE_MAPPINGS.iter().any(|end| flag.ends_with(end)))
    };
    root.as_object()?.iter().find(is_foreign).map(|(key, _)| one_line(key, 60))
}

/// Turns a `--config` file into the flags that vLLM makes of it.
pub fn words(text: &str) -> Result<Vec<String>> {
    let mut words = Vec::new();
    for (key, value) in yaml::typed::<Map<String, Value>>(text)? {
        ensure!(key != "model" || value.is_string(), "its `model` is not a name or a path");
        let values = match value {
            Value::Bool(false) | Value::Null => continue,
            Value::Array(items) if items.is_empty() => continue,
            Value::Bool(true) => Vec::new(),
            Value::Array(items) => items,
            other => vec![other],
        };
        words.push(format!("--{key}"));
        words.extend(
            values.iter().map(|value| value.as_str().map_or_else(|| json(value), str::to_owned)),
        );
    }
    Ok(words)
}

/// Writes JSON with the spacing that Python gives it.
fn json(value: &Value) -> String {
    match value {
        Value::Array(items) => {
            format!("[{}]", items.iter().map(json).collect::<Vec<_>>().join(", "))
        }
        Value::Object(pairs) => {
            let pairs = pairs
                .iter()
                .map(|(key, value)| format!("{}: {}", Value::from(key.as_str()), json(value)));
            format!("{{{}}}", pairs.collect::<Vec<_>>().join(", "))
        }
        scalar => scalar.to_string(),
    }
}

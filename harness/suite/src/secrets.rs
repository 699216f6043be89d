//! Finds the secrets that a case or its file holds.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use model::pattern;
use model::support::secrets::{
    find_in_settings, is_secret_name, values_in_settings, values_in_variable,
};
use regex::Regex;
use serde_json::Value;
use toml::de::{DeTable, DeValue};

use super::args::ServeArgs;
use super::engine::Engine;
use super::expand::{expand, is_variable_name, variable};

/// Returns the secrets in a model's name, in flags and in variables.
pub fn in_launch(
    model: &Option<String>,
    flags: &ServeArgs,
    env: &BTreeMap<String, String>,
) -> Vec<String> {
    let mut secrets = flags.secrets();
    secrets.extend(model.iter().chain(&flags.0).flat_map(|word| values_in_settings(word)));
    secrets.extend(env.iter().flat_map(|(name, value)| values_in_variable(name, value)));
    secrets
}

/// Looks at every string of an engine, so that none of its keys can be forgotten.
pub fn in_engine(engine: &Engine) -> Vec<String> {
    let in_keys = in_json("", &serde_json::to_value(engine).unwrap_or_default());
    in_keys.into_iter().chain(engine.headers.secrets()).collect()
}

fn in_json(name: &str, json: &Value) -> Vec<String> {
    match json {
        Value::String(text) => values_in_variable(name, text),
        Value::Array(items) => items.iter().flat_map(|item| in_json(name, item)).collect(),
        Value::Object(fields) => fields.iter().flat_map(|(name, it)| in_json(name, it)).collect(),
        _ => Vec::new(),
    }
}

/// Returns the default of each `${NAME:-default}` whose name is a secret's.
pub fn in_variable_defaults(text: &str) -> Vec<String> {
    static DEFAULTS: LazyLock<Regex> = pattern!(r"\$\{([A-Za-z0-9_]+):-([^}$]+)");
    if !text.contains(":-") {
        return Vec::new();
    }
    let secret = DEFAULTS.captures_iter(text).filter(|found| is_secret_name(&found[1]));
    secret.map(|found| found[2].to_owned()).collect()
}

/// Returns true for a secret's name, or for a misspelling of `api_key`.
fn is_secret_key(name: &str) -> bool {
    name != "without_api_key"
        && (is_secret_name(name) || strsim::damerau_levenshtein(name, "api_key") <= 2)
}

/// Returns the secrets of a file that may not be valid TOML.
pub fn in_file(text: &str) -> Vec<String> {
    let mut secrets = in_variable_defaults(text);
    secrets.extend(values_in_settings(text));
    in_toml("", &DeValue::Table(DeTable::parse_recoverable(text).0.into_inner()), &mut secrets);
    let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    for (number, line) in lines.iter().enumerate() {
        // The line may lack its `=`, its quotes, or the end of its key.
        let line = line.trim_start_matches([' ', '\t', '#']);
        let Some((key, value)) = line.split_once(['=', ':']).or_else(|| line.split_once(' '))
        else {
            continue;
        };
        if is_secret_key(key.trim()) && key.split_whitespace().count() <= 2 {
            // The value may have slipped to the next line.
            let value = match lines.get(number + 1) {
                Some(next) if value.trim().is_empty() => next,
                _ => value,
            };
            secrets.push(value.trim().trim_matches(['"', '\'', ',']).to_owned());
        }
    }
    // A message quotes a value as it is after its variables were filled in.
    let expanded: Vec<String> =
        secrets.iter().filter_map(|secret| expand(secret, &variable).ok()).collect();
    secrets.extend(expanded);
    secrets.retain(|secret| !secret.is_empty() && !is_one_variable(secret));
    secrets
}

fn in_toml(key: &str, value: &DeValue, secrets: &mut Vec<String>) {
    match value {
        DeValue::String(text) if is_secret_key(key) => {
            secrets.extend(text.lines().map(|line| line.trim().to_owned()))
        }
        DeValue::String(text) => secrets.extend(values_in_variable(key, text)),
        // A message quotes a number in decimal, however it was written.
        DeValue::Integer(number) if is_secret_key(key) => {
            let decimal = i128::from_str_radix(number.as_str(), number.radix());
            secrets.extend(decimal.map(|number| number.to_string()));
        }
        DeValue::Array(items) => {
            let words = items.iter().filter_map(|item| item.get_ref().as_str());
            secrets.extend(ServeArgs(words.map(str::to_owned).collect()).secrets());
            for item in items.iter() {
                in_toml(key, item.get_ref(), secrets);
            }
        }
        DeValue::Table(table) => {
            for (name, value) in table.iter() {
                // Any header may carry a credential.
                let name = if key == "headers" { "api_key" } else { name.get_ref() };
                in_toml(name, value.get_ref(), secrets);
            }
        }
        _ => {}
    }
}

fn is_one_variable(text: &str) -> bool {
    let name = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    name.is_some_and(is_variable_name)
}

/// Overwrites a file's secrets with stars, byte for byte, so that every span still fits.
pub fn blank_out(text: &str, secrets: &[String]) -> String {
    let mut ranges = find_in_settings(text);
    for secret in secrets.iter().filter(|secret| secret.len() >= 4) {
        ranges.extend(text.match_indices(secret.as_str()).map(|(at, _)| at..at + secret.len()));
    }
    let mut bytes = text.as_bytes().to_vec();
    for range in ranges.into_iter().filter(|range| text.get(range.clone()).is_some()) {
        for byte in bytes[range].iter_mut().filter(|byte| **byte != b'\n') {
            *byte = b'*';
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

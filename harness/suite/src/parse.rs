//! From TOML text to a typed file, collecting every mistake on the way.

use std::ops::Range;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::diagnostic::{Diagnostic, MAX_DIAGNOSTICS, Source, Span};
use super::expand::{ExpandError, expand, variable};

/// Reads as much of `source` as it can. A faulty key is reported and left out, so that the keys
/// after it are still checked.
pub fn parse<T: DeserializeOwned>(
    source: &Arc<Source>,
    diagnostics: &mut Vec<Diagnostic>,
) -> Option<T> {
    let (tree, errors) = DeTable::parse_recoverable(&source.text);
    if !errors.is_empty() {
        // One slip often gives several errors, so each line has only its first reported.
        let first_errors = errors.iter().take(20 * MAX_DIAGNOSTICS);
        let mut found: Vec<Diagnostic> =
            first_errors.map(|error| explain::<T>(source, error)).collect();
        found.dedup_by_key(|diagnostic| diagnostic.span.line());
        diagnostics.extend(found);
        return None;
    }
    let mut tree = tree.into_inner();
    let mut unexpanded = Vec::new();
    // The shell expands a `[[command]]`, once the server's address and key are known.
    for (_, value) in tree.iter_mut().filter(|(key, _)| key.get_ref() != "command") {
        expand_strings(value, &mut unexpanded);
    }
    let mut pruned: Vec<Range<usize>> = Vec::new();
    for (span, error) in unexpanded.into_iter().take(MAX_DIAGNOSTICS) {
        pruned.extend(prune(&mut tree, 0..0, &span));
        diagnostics.push(explain_variable(Span::new(source, span), error));
    }
    for _ in pruned.len()..MAX_DIAGNOSTICS {
        let error = match T::deserialize(Deserializer::from(Spanned::new(0..0, tree.clone()))) {
            Ok(file) => return Some(file),
            Err(error) => error,
        };
        let span = error.span().unwrap_or_default();
        // A key that we took out ourselves is not missing.
        if !(error.message().starts_with("missing field") && pruned.contains(&span)) {
            diagnostics.push(explain::<T>(source, &error));
        }
        pruned.push(prune(&mut tree, 0..0, &span)?);
    }
    None
}

fn expand_strings(node: &mut Spanned<DeValue>, failures: &mut Vec<(Range<usize>, ExpandError)>) {
    let span = node.span();
    match node.get_mut() {
        DeValue::String(text) if text.contains("${") => match expand(text, &variable) {
            Ok(expanded) => *text = expanded.into(),
            Err(error) => failures.push((span, error)),
        },
        // A bare date means the same as a quoted one.
        DeValue::Datetime(date) => *node.get_mut() = DeValue::String(date.to_string().into()),
        DeValue::Array(items) => {
            items.iter_mut().for_each(|item| expand_strings(item, failures));
        }
        DeValue::Table(table) => {
            table.iter_mut().for_each(|(_, value)| expand_strings(value, failures));
        }
        _ => {}
    }
}

/// Removes the key or list item at `span`, and gives the span of what held it.
fn prune(table: &mut DeTable, own: Range<usize>, span: &Range<usize>) -> Option<Range<usize>> {
    if let Some(holder) = table.iter_mut().find_map(|(_, value)| prune_within(value, span)) {
        return Some(holder);
    }
    let (key, _) =
        table.iter().find(|(key, value)| key.span() == *span || value.span() == *span)?;
    table.remove(&key.clone()).map(|_| own)
}

fn prune_within(node: &mut Spanned<DeValue>, span: &Range<usize>) -> Option<Range<usize>> {
    let own = node.span();
    match node.get_mut() {
        DeValue::Table(table) => prune(table, own, span),
        DeValue::Array(items) if items.iter().any(|item| item.span() == *span) => {
            *items = items.iter().filter(|item| item.span() != *span).cloned().collect();
            Some(own)
        }
        DeValue::Array(items) => items.iter_mut().find_map(|item| prune_within(item, span)),
        _ => None,
    }
}

/// A user who knows vLLM's API may take these for keys of a check.
#[rustfmt::skip]
const REQUEST_FIELDS: &[&str] = &[
    "model", "messages", "input", "prompt", "temperature", "top_p", "top_k", "min_p", "seed", "stop", "n",
    "max_tokens", "max_completion_tokens", "min_tokens", "ignore_eos", "stop_token_ids", "bad_words",
    "presence_penalty", "frequency_penalty", "repetition_penalty", "logit_bias", "logprobs", "top_logprobs",
    "tool_choice", "parallel_tool_calls", "response_format", "structured_outputs", "guided_json",
    "guided_choice", "guided_regex", "reasoning_effort", "thinking_token_budget", "chat_template_kwargs",
    "mm_processor_kwargs", "add_generation_prompt", "continue_final_message", "skip_special_tokens",
    "truncate_prompt_tokens", "dimensions", "encoding_format", "top_n", "timestamp_granularities",
    "stream_options", "cache_salt", "priority", "user", "vllm_xargs",
];

/// For an unknown key, serde's message quotes that key, and then each known one.
fn in_backticks(message: &str) -> impl Iterator<Item = &str> {
    message.split('`').skip(1).step_by(2)
}

/// serde lists the keys of a file only when it refuses one.
fn is_key_of_file<T: DeserializeOwned>(key: &str) -> bool {
    let refusal = toml::from_str::<T>("'' = 0").err();
    refusal.is_some_and(|it| in_backticks(it.message()).skip(1).any(|known| known == key))
}

/// Turns serde's error into one that a user can act on.
fn explain<T: DeserializeOwned>(source: &Arc<Source>, error: &toml::de::Error) -> Diagnostic {
    let span = Span::new(source, error.span().unwrap_or_default());
    let message = error.message().trim();
    let quoted: Vec<&str> = in_backticks(message).collect();
    match quoted.split_first() {
        Some((typed, known)) if known.contains(&"body") && REQUEST_FIELDS.contains(typed) => {
            Diagnostic::new(span, format!("unknown key `{typed}`")).help(format!(
                "a field of the request belongs in `body`, as in body = {{ {typed} = ... }}"
            ))
        }
        Some((typed, _)) if message.starts_with("unknown field") && is_key_of_file::<T>(typed) => {
            Diagnostic::new(span, format!("unknown key `{typed}`"))
                .help("it is no key of this table; move it above the file's first [table]")
        }
        Some((typed, known)) if message.starts_with("unknown field") => {
            Diagnostic::new(span, format!("unknown key `{typed}`")).suggest(typed, known)
        }
        Some((typed, known)) if message.starts_with("unknown variant") => {
            Diagnostic::new(span, format!("unknown value `{typed}`")).suggest(typed, known)
        }
        Some((key, _)) if message.starts_with("missing field") => {
            Diagnostic::new(span, format!("`{key}` is missing"))
                .help(format!("add `{key} = ...` here"))
        }
        _ if message == "invalid type: map, expected a sequence" => {
            Diagnostic::new(span, "expected a list here")
                .help("a table that can repeat takes double brackets, as in [[chat]]")
        }
        _ if message.contains("escape") => Diagnostic::new(span, message)
            .help("put text with backslashes in 'single quotes', and write paths with /"),
        _ => Diagnostic::new(span, message.replace("a sequence", "a list")),
    }
}

fn explain_variable(span: Span, error: ExpandError) -> Diagnostic {
    match error {
        ExpandError::Unset(name) => {
            Diagnostic::new(span, format!("the variable {name} is not set"))
                .help(format!("set it, or give a default: ${{{name}:-value}}"))
        }
        ExpandError::Malformed => Diagnostic::new(span, "cannot expand a `${` in this value")
            .help("write ${NAME} or ${NAME:-default}, nested at most 32 deep; $${ stands for a literal ${"),
    }
}

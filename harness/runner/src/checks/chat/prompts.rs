//! Prepares the `prompts` of a `[[chat]]` check.

use std::collections::HashMap;

use judge::rules::{Pattern, Phrases};
use model::support::json::items;
use regex::{Regex, RegexBuilder};
use serde_json::{Map, Value, json};
use suite::checks::Chat;

use crate::checks::inputs::files::InputError;
use crate::checks::inputs::rows::column_key;
use crate::checks::inputs::texts::{self, TextRow};
use crate::checks::inputs::validator::Validator;

/// A row may set these for itself. Other columns, such as a data set's ids, are left alone.
const SETTINGS: [&str; 5] = ["contains", "not_contains", "matches", "max_tokens", "system"];
/// A row with `messages` may also set these fields of the request. Its sampling settings are ignored.
const REQUEST_FIELDS: [&str; 5] =
    ["tools", "tool_choice", "response_format", "stop", "chat_template_kwargs"];
/// A pattern with no counted repetition compiles quickly if it is shorter than this.
const SHORT_PATTERN_BYTES: usize = 100;
/// A pattern that compiles to more than this takes long enough to delay the requests in flight.
const LARGE_PATTERN_BYTES: usize = 1 << 20;

#[derive(Debug, Default)]
pub struct Prompt {
    /// The last message, by which reports name the prompt.
    pub text: String,
    pub messages: Value,
    /// These override the check's own `body`.
    pub fields: Map<String, Value>,
    pub max_tokens: Option<u64>,
    /// The answer must satisfy these as well as the check's own phrases.
    pub phrases: Phrases,
}

/// `shared` has the messages that the check would send without any `prompts`.
pub fn read(validator: &mut Validator, spec: &Chat, shared: &Value) -> Vec<Prompt> {
    let Some(written) = &spec.prompts else {
        let content = items(shared).last().map(|message| &message["content"]);
        let text = content.and_then(Value::as_str).or(spec.prompt.as_deref()).unwrap_or_default();
        return vec![Prompt {
            text: text.to_owned(),
            messages: shared.clone(),
            ..Prompt::default()
        }];
    };
    for (key, is_written) in
        [("prompt", spec.prompt.is_some()), ("body", spec.body.contains_key("messages"))]
    {
        if is_written {
            validator.reject(key, "`prompts` gives the messages already", "keep one or the other");
        }
    }
    let mut patterns = Patterns::default();
    texts::read(validator, "prompts", written, |row| prompt(row, shared, &mut patterns))
}

/// The patterns of one file's rows that had to be compiled, by their source.
#[derive(Default)]
struct Patterns(HashMap<String, Pattern>);

impl Patterns {
    /// Keeps a pattern compiled only if it is large, and then only once for all rows.
    fn read(&mut self, source: String) -> Result<Pattern, &'static str> {
        regex_automata::util::syntax::parse(&source).map_err(|_| "write a regular expression")?;
        if source.len() < SHORT_PATTERN_BYTES && !source.contains('{') {
            return Ok(Pattern::Source(source));
        }
        if let Some(known) = self.0.get(&source) {
            return Ok(known.clone());
        }
        let pattern = if RegexBuilder::new(&source).size_limit(LARGE_PATTERN_BYTES).build().is_ok()
        {
            Pattern::Source(source.clone())
        } else {
            let fix = "it is too large; lower its counts in {braces}, or write [a-z] for \\w";
            Pattern::Compiled(Regex::new(&source).map_err(|_| fix)?.into())
        };
        self.0.insert(source, pattern.clone());
        Ok(pattern)
    }
}

fn prompt(
    TextRow { text, columns }: TextRow,
    shared: &Value,
    patterns: &mut Patterns,
) -> Result<Prompt, InputError> {
    for name in columns.keys() {
        let is_misspelt = |known: &&&str| {
            (1..=2).contains(&strsim::damerau_levenshtein(name, &known.replace('_', "")))
        };
        if let Some(known) = SETTINGS.iter().find(is_misspelt) {
            return Err(InputError::new(
                format!("unknown key `{name}`"),
                format!("did you mean `{known}`?"),
            ));
        }
    }
    let wrong =
        |key: &str, fix: &str| InputError::new(format!("the row's `{key}` is malformed"), fix);
    let phrases = |key: &str| -> Result<Vec<String>, InputError> {
        let Some(written) = columns.get(&key.replace('_', "")) else { return Ok(Vec::new()) };
        let entries = written.as_array().map_or(std::slice::from_ref(written), Vec::as_slice);
        let phrase = |item: &Value| match item {
            Value::String(text) if !text.trim().is_empty() => Ok(text.clone()),
            Value::Number(number) => Ok(number.to_string()),
            _ => Err(wrong(key, "write a text, or a list of texts")),
        };
        entries.iter().map(phrase).collect()
    };
    let mut matches = Vec::new();
    for source in phrases("matches")? {
        matches.push(patterns.read(source).map_err(|fix| wrong("matches", fix))?);
    }
    let max_tokens =
        columns.get("maxtokens").or(columns.get("maxcompletiontokens")).map(|tokens| {
            // pandas writes whole numbers as `64.0` if their column has a gap.
            let count = tokens.as_f64().or_else(|| tokens.as_str()?.parse().ok());
            count
                .filter(|count| *count > 0.0 && count.fract() == 0.0)
                .map(|count| count as u64)
                .ok_or_else(|| wrong("max_tokens", "write a whole number above zero"))
        });

    let with_role = |role: &str| items(shared).find(|message| message["role"] == role).cloned();
    let attachments = with_role("user").and_then(|user| user["content"].as_array().cloned());
    let mut messages = match (columns.get("messages"), attachments) {
        (Some(_), Some(_)) => {
            return Err(InputError::new(
                "a row with `messages` cannot take the check's pictures or clips",
                "write a `prompt`",
            ));
        }
        (Some(messages), None) => {
            let fix = r#"write a list such as [{"role": "user", "content": "Hello"}]"#;
            texts::chat_messages(messages).ok_or_else(|| wrong("messages", fix))?.clone()
        }
        (None, Some(mut parts)) => {
            parts.push(json!({"type": "text", "text": text}));
            vec![json!({"role": "user", "content": parts})]
        }
        (None, None) => vec![json!({"role": "user", "content": text})],
    };
    let last = messages.last().and_then(|message| message["content"].as_str());
    let text = last.map_or(text, str::to_owned);
    let own_system = columns.get("system").or(columns.get("systemprompt"));
    let own_system = own_system.map(|text| json!({"role": "system", "content": text}));
    if let Some(system) =
        own_system.or_else(|| with_role("system")).filter(|_| messages[0]["role"] != "system")
    {
        messages.insert(0, system);
    }
    let mut fields = Map::new();
    for name in REQUEST_FIELDS.into_iter().filter(|_| columns.contains_key("messages")) {
        fields.extend(columns.get(&column_key(name)).map(|value| (name.to_owned(), value.clone())));
    }
    Ok(Prompt {
        text,
        fields,
        messages: messages.into(),
        max_tokens: max_tokens.transpose()?,
        phrases: Phrases {
            contains: phrases("contains")?,
            not_contains: phrases("not_contains")?,
            matches,
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rows_small_pattern_is_checked_but_not_kept_compiled() {
        for source in [r"\w+ is 7", r"\w{2} is 7"] {
            let pattern = Patterns::default().read(source.to_owned()).unwrap();
            assert!(matches!(pattern, Pattern::Source(_)), "{source}");
            let phrases = Phrases { matches: vec![pattern], ..Phrases::default() };
            assert!(phrases.judge("it is 7").is_ok() && phrases.judge("it is 8").is_err());
        }
        assert!(Patterns::default().read("(".to_owned()).is_err());
    }

    #[test]
    fn rows_share_a_large_pattern_and_one_that_is_too_large_is_refused() {
        let mut patterns = Patterns::default();
        let rows = [(); 2].map(|()| patterns.read(r"^\w{1,40}$".to_owned()).unwrap());
        let [Pattern::Compiled(first), Pattern::Compiled(second)] = &rows else {
            panic!("{rows:?}")
        };
        assert!(std::sync::Arc::ptr_eq(first, second));
        assert!(patterns.read(r"^\w{1,300}$".to_owned()).unwrap_err().contains("too large"));
    }
}

//! Makes the API key the same for the server and for requests, wherever it was written.

use std::sync::LazyLock;

use super::case::Case;
use super::diagnostic::{Diagnostic, Span};
use super::engine::Engine;

pub const VARIABLE: &str = "VLLM_API_KEY";
const FLAGS: [&str; 2] = ["--api-key", "--api_key"];

/// A server that runs as a process inherits this key from warmcheck.
pub static INHERITED: LazyLock<Option<String>> = LazyLock::new(|| std::env::var(VARIABLE).ok());

/// Trims every key of the case. A file with CRLF or a Kubernetes Secret often adds a line end,
/// which no header can carry.
pub fn trim_case(case: &mut Case) {
    for key in case.api_key.iter_mut().chain(case.env.get_mut(VARIABLE)) {
        trim(key);
    }
    trim_flags(&mut case.args.0);
    trim_engine(&mut case.engine);
    for when in &mut case.when {
        if let Some(key) = when.env.get_mut(VARIABLE) {
            trim(&mut key.0);
        }
        if let Some(words) = &mut when.args {
            trim_flags(&mut words.0);
        }
    }
}

pub fn trim_engine(engine: &mut Engine) {
    if let Some(key) = &mut engine.api_key {
        trim(key);
    }
    if let Some(words) = &mut engine.command {
        trim_flags(words);
    }
}

fn trim(key: &mut String) {
    *key = trimmed(key).to_owned();
}

pub fn trimmed(key: &str) -> &str {
    key.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

fn trim_flags(words: &mut [String]) {
    let mut is_key = false;
    for word in words {
        if let Some((flag, key)) = word.split_once('=').filter(|(flag, _)| FLAGS.contains(flag)) {
            *word = format!("{flag}={}", trimmed(key));
            is_key = false;
        } else if word.starts_with('-') {
            is_key = FLAGS.contains(&word.as_str());
        } else if is_key {
            trim(word);
        }
    }
}

/// Reports a key that no request could carry, without showing the key.
pub fn validate(key: &str, span: Span) -> Option<Diagnostic> {
    let bad = key.chars().find(|c| !c.is_ascii_graphic() && *c != ' ')?;
    let message = format!(
        "the API key cannot be sent in a header: it holds the character U+{:04X}",
        bad as u32
    );
    let fix = format!("use one line of printable ASCII in `api_key`, --api-key or {VARIABLE}");
    Some(Diagnostic::new(span, message).help(fix))
}

/// Validates the key that the case sends, and each that a `[[when]]` may put in its place.
pub fn validate_case(case: &Case) -> Option<Diagnostic> {
    let mut keys = Vec::from_iter(case.request_key());
    for when in &case.when {
        keys.extend(when.env.get(VARIABLE).map(|key| key.0.clone()));
        if let Some(words) = &when.args {
            keys.extend(super::args::ServeArgs(words.0.clone()).value(&FLAGS).map(str::to_owned));
        }
    }
    keys.iter().find_map(|key| validate(key, case.span.key("api_key")))
}

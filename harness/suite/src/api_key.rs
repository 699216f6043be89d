//! Makes the API key the same for the server and for requests, wherever it was written.
//!
//! A file with CRLF or a Kubernetes Secret often adds a line end to a key, which no header can carry.

use std::sync::LazyLock;

use super::diagnostic::{Diagnostic, Span};

pub const VARIABLE: &str = "VLLM_API_KEY";
const FLAGS: [&str; 2] = ["--api-key", "--api_key"];

/// A server that runs as a process inherits this key from warmcheck.
pub static INHERITED: LazyLock<Option<String>> = LazyLock::new(|| std::env::var(VARIABLE).ok());

pub fn trim(key: &mut String) {
    *key = trimmed(key).to_owned();
}

pub fn trimmed(key: &str) -> &str {
    key.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

pub fn trim_flags(words: &mut [String]) {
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
pub fn validate(key: &str, table: &Span) -> Option<Diagnostic> {
    let bad = key.chars().find(|c| !c.is_ascii_graphic() && *c != ' ')?;
    let message = format!(
        "the API key cannot be sent in a header: it holds the character U+{:04X}",
        bad as u32
    );
    let fix = format!("use one line of printable ASCII in `api_key`, --api-key or {VARIABLE}");
    Some(table.mistake("api_key", message, fix))
}

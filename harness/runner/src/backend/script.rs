//! Writes a launch as shell, leaving every secret to whoever runs the script.

use std::collections::BTreeMap;

use model::support::secrets::{MASK, Secrets, is_secret_name};
use shell_words::quote;

use super::launch::Launch;

/// Waits for the server whose process id is in `$server`.
pub const WAIT_UNTIL_READY: &str = r#"until curl -sf --noproxy '*' -o /dev/null "$BASE_URL/health"; do
  kill -0 "$server" 2>/dev/null || { echo "the server died before it was ready" >&2; exit 1; }
  sleep 1
done"#;

pub struct ShellQuoter<'a> {
    secrets: &'a Secrets,
    api_key: Option<String>,
}

impl<'a> ShellQuoter<'a> {
    pub fn new(launch: &Launch<'a>) -> Self {
        Self { secrets: launch.secrets, api_key: launch.case.request_key() }
    }

    pub fn word(&self, word: &str) -> String {
        match self.api_key.as_ref().and_then(|key| word.strip_suffix(key)) {
            Some("") => "\"$API_KEY\"".to_owned(),
            Some(flag) if flag.ends_with('=') => format!("{}\"$API_KEY\"", quote(flag)),
            _ => quote(&self.secrets.mask(word)).into_owned(),
        }
    }

    pub fn words(&self, words: &[String]) -> String {
        words.iter().map(|word| self.word(word)).collect::<Vec<_>>().join(" ")
    }

    /// Returns `NAME=value` for each variable.
    pub fn assignments(&self, variables: &BTreeMap<String, String>) -> Vec<String> {
        let mut assignments = Vec::new();
        for (name, value) in variables {
            let mut shown = self.word(value);
            let is_secret = is_secret_name(name) || shown.contains(MASK);
            if is_secret && Some(value) != self.api_key.as_ref() {
                shown = format!("\"${{{name}:?set it first}}\"");
            }
            assignments.push(format!("{name}={shown}"));
        }
        assignments
    }
}

//! Keeps secrets out of everything that warmcheck prints or writes.

mod names;
mod shapes;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;

pub use names::is_secret_name;
use regex::bytes::{Regex, RegexBuilder};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use shapes::MASK;
use shapes::TextKind;

/// Shorter values would also hit ordinary text, so they are masked only beside their name.
const MIN_BYTES_ANYWHERE: usize = 8;
const MIN_BYTES_AS_A_WORD: usize = 4;
/// From this length on, the start of a secret is masked even if it reads like an ordinary word.
const MIN_WORDLIKE_START_BYTES: usize = 12;
/// These fields hold paths that warmcheck opens again.
const PATH_FIELDS: [&str; 4] = ["path", "file", "folder", "media"];

/// The secret values of a run. The default knows none, and still masks by shape.
#[derive(Clone, Default)]
pub struct Secrets {
    values: BTreeSet<String>,
    known: Option<Regex>,
}

impl std::fmt::Debug for Secrets {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "Secrets({})", self.values.len())
    }
}

/// Returns where the secrets are in a case file, a flag or a variable's value.
pub fn find_in_settings(text: &str) -> Vec<Range<usize>> {
    shapes::find(text.as_bytes(), TextKind::Settings)
}

/// Returns the secrets inside a flag or a variable's value, such as the password of a URL.
pub fn values_in_settings(text: &str) -> Vec<String> {
    let mut values = Vec::new();
    for range in find_in_settings(text) {
        let Some(value) = text.get(range.clone()) else { continue };
        values.push(value.to_owned());
        if text[..range.start].ends_with("://")
            && let Some((_, password)) = value.split_once(':')
        {
            // Any `@` may be the one that ends the password.
            let ends = password.match_indices('@').map(|(at, _)| at).chain([password.len()]);
            values.extend(ends.map(|end| password[..end].to_owned()));
        }
    }
    values
}

/// Returns the secrets that a variable holds, by its name and by the shape of its value.
pub fn values_in_variable(name: &str, value: &str) -> Vec<String> {
    let mut values = values_in_settings(value);
    if name.to_uppercase().ends_with("_HEADERS") {
        // Any header may carry a key, whatever its name.
        values.push(value.to_owned());
    } else if is_secret_name(name) {
        values.push(value.to_owned());
        if name.ends_with(['S', 's']) {
            values.extend(value.split([',', ';', ' ']).map(str::to_owned));
        }
    }
    values
}

impl Secrets {
    /// Collects the secrets in this process's variables.
    pub fn from_env() -> Self {
        let mut values = Vec::new();
        for (name, value) in super::places::variables() {
            // Other variables may hold prose or code, such as a commit message.
            if is_secret_name(&name) || name.ends_with("_HEADERS") || starts_with_scheme(&value) {
                values.extend(values_in_variable(&name, &value));
            }
        }
        Self::default().with(values)
    }

    /// Returns these secrets and `more`.
    pub fn with(&self, more: impl IntoIterator<Item = String>) -> Self {
        let mut values = self.values.clone();
        values.extend(more.into_iter().flat_map(|value| spellings(&value)));
        if values.len() == self.values.len() {
            return self.clone();
        }
        let mut longest_first: Vec<&String> = values.iter().collect();
        longest_first.sort_by_key(|value| std::cmp::Reverse(value.len()));
        let patterns: Vec<String> = longest_first.into_iter().filter_map(|v| pattern(v)).collect();
        let known = (!patterns.is_empty()).then(|| {
            RegexBuilder::new(&patterns.join("|"))
                .size_limit(usize::MAX)
                .build()
                .expect("escaped text is a valid pattern")
        });
        Self { values, known }
    }

    pub fn mask(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.mask_bytes(text.as_bytes())).into_owned()
    }

    /// Masks `text`, which must hold whole lines so that no secret lies across its edge.
    fn mask_bytes<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        let text = match &self.known {
            Some(known) => known.replace_all(text, MASK.as_bytes()),
            None => Cow::Borrowed(text),
        };
        let text = replace(&text, self.cut_secrets(&text)).map_or(text, Cow::Owned);
        replace(&text, shapes::find(&text, TextKind::Output)).map_or(text, Cow::Owned)
    }

    /// Finds the start of a known secret where a text was cut: before `...`, or at its very end.
    fn cut_secrets(&self, text: &[u8]) -> Vec<Range<usize>> {
        if self.known.is_none() {
            return Vec::new();
        }
        let ellipses =
            memchr::memmem::find_iter(text, "...").filter(|&at| !text[..at].ends_with(b"."));
        let mut found: Vec<Range<usize>> = Vec::new();
        for end in ellipses.chain([text.len()]) {
            let before = &text[found.last().map_or(0, |last| last.end)..end];
            let longest = self.values.iter().filter_map(|value| cut_length(value, before)).max();
            found.extend(longest.map(|length| end - length..end));
        }
        found
    }

    /// Returns `value` with every string in it masked, except paths and the names of variants.
    pub fn mask_all<T: Serialize + DeserializeOwned>(&self, value: &T) -> serde_json::Result<T> {
        let mut tree = serde_json::to_value(value)?;
        let mut changed = BTreeSet::new();
        self.mask_tree(&mut tree, "", &mut |field| {
            changed.insert(field.to_owned());
            true
        });
        if let Ok(masked) = serde_json::from_value(tree) {
            return Ok(masked);
        }
        // A secret such as "wrong_answer" has hit one of our own words. Those fields are the ones
        // that no longer parse once they are masked.
        let mut tree = serde_json::to_value(value)?;
        for wanted in changed {
            let mut trial = tree.clone();
            self.mask_tree(&mut trial, "", &mut |field| field == wanted);
            if T::deserialize(&trial).is_ok() {
                tree = trial;
            }
        }
        serde_json::from_value(tree)
    }

    /// Masks each string that holds a secret, if `may_change` accepts the name of its field.
    fn mask_tree(&self, tree: &mut Value, field: &str, may_change: &mut impl FnMut(&str) -> bool) {
        match tree {
            Value::String(text) => {
                if let Cow::Owned(masked) = self.mask_bytes(text.as_bytes())
                    && may_change(field)
                {
                    *text = String::from_utf8_lossy(&masked).into_owned();
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.mask_tree(item, field, may_change);
                }
            }
            Value::Object(fields) => {
                for (name, value) in fields {
                    if !PATH_FIELDS.contains(&name.as_str()) {
                        self.mask_tree(value, name, may_change);
                    }
                }
            }
            _ => {}
        }
    }
}

fn starts_with_scheme(value: &str) -> bool {
    value.split_whitespace().next().is_some_and(|word| word.contains("://"))
}

/// Returns how many of the first bytes of `secret` stand at the end of `text`.
fn cut_length(secret: &str, text: &[u8]) -> Option<usize> {
    // The start of a path or a URL is shared with ordinary ones.
    if secret.len() < MIN_BYTES_ANYWHERE
        || secret.starts_with('/')
        || starts_with_scheme(secret)
        || is_version(secret)
    {
        return None;
    }
    let secret = secret.as_bytes();
    let mut lengths = (MIN_BYTES_AS_A_WORD..secret.len().min(text.len() + 1)).rev();
    let length = lengths.find(|&length| text.ends_with(&secret[..length]))?;
    // A key such as "vllm-0123456789" must not take away the word "vllm".
    let start = &secret[..length];
    let is_word = start[0].is_ascii_alphabetic() && start[1..].iter().all(u8::is_ascii_lowercase);
    let is_word_or_number =
        is_word || start.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.');
    (!is_word_or_number || length >= MIN_WORDLIKE_START_BYTES).then_some(length)
}

/// Puts [`MASK`] in place of each range. Returns `None` if there is none.
fn replace(text: &[u8], ranges: Vec<Range<usize>>) -> Option<Vec<u8>> {
    if ranges.is_empty() {
        return None;
    }
    let (mut masked, mut copied) = (Vec::with_capacity(text.len()), 0);
    for range in ranges {
        masked.extend_from_slice(&text[copied..range.start]);
        masked.extend_from_slice(MASK.as_bytes());
        copied = range.end;
    }
    masked.extend_from_slice(&text[copied..]);
    Some(masked)
}

/// Masks a stream that arrives in arbitrary pieces, by holding back its unfinished line.
#[derive(Debug)]
pub struct LineMasker {
    secrets: Secrets,
    unfinished: Vec<u8>,
}

impl LineMasker {
    const MAX_LINE_BYTES: usize = 1 << 20;

    pub fn new(secrets: Secrets) -> Self {
        Self { secrets, unfinished: Vec::new() }
    }

    /// Returns the lines that `piece` completes. A progress bar's carriage return ends a line too.
    pub fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        let mut end = memchr::memrchr2(b'\n', b'\r', piece);
        if end.is_none() && self.unfinished.len() > Self::MAX_LINE_BYTES {
            end = memchr::memrchr(b' ', piece).or(piece.len().checked_sub(1));
        }
        let (complete, rest) = piece.split_at(end.map_or(0, |at| at + 1));
        self.unfinished.extend_from_slice(complete);
        // The lines of a private key are known only by its first line, so they wait for its last.
        let is_ready = end.is_some() && !shapes::ends_in_private_key(&self.unfinished);
        let masked = if is_ready { self.finish() } else { Vec::new() };
        self.unfinished.extend_from_slice(rest);
        masked
    }

    /// Returns whatever is still held back.
    pub fn finish(&mut self) -> Vec<u8> {
        let lines = std::mem::take(&mut self.unfinished);
        match self.secrets.mask_bytes(&lines) {
            Cow::Owned(masked) => masked,
            Cow::Borrowed(_) => lines,
        }
    }
}

/// Returns the ways in which `value` may be spelt: as it is, line by line, and escaped.
fn spellings(value: &str) -> Vec<String> {
    let quoted = Value::from(value).to_string();
    let in_json = &quoted[1..quoted.len() - 1];
    let mut all = vec![in_json.to_owned(), in_json.replace('\'', r"'\''")];
    for line in value.lines().map(str::trim) {
        let in_python = line.replace('\\', r"\\").replace('\'', r"\'");
        all.extend([
            line.to_owned(),
            line.replace('\'', r"'\''"),
            in_python,
            percent_encoded(line),
        ]);
    }
    all
}

fn percent_encoded(text: &str) -> String {
    let encode = |byte: u8| {
        if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            char::from(byte).to_string()
        } else {
            format!("%{byte:02X}")
        }
    };
    text.bytes().map(encode).collect()
}

/// A CACHE_KEY may hold a version, which every report needs to show.
fn is_version(value: &str) -> bool {
    value.contains('.')
        && value.trim_start_matches('v').chars().all(|c| c.is_ascii_digit() || c == '.')
}

fn pattern(value: &str) -> Option<String> {
    let escaped = regex::escape(value);
    let is_word_or_number = value.chars().all(char::is_alphabetic) || value.parse::<f64>().is_ok();
    let edge = |c: Option<char>| match c {
        Some(c) if c.is_ascii_alphanumeric() => r"(?-u:\b)",
        _ => "",
    };
    if is_version(value) {
        None
    } else if value.len() >= MIN_BYTES_ANYWHERE {
        Some(escaped)
    } else if value.len() >= MIN_BYTES_AS_A_WORD && !is_word_or_number {
        Some(format!("{}{escaped}{}", edge(value.chars().next()), edge(value.chars().last())))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_masked_by_shape() {
        let table = [
            (
                "args: {'api_key': ['a', 'b'], 'port': 1}",
                "args: {'api_key': ['***', '***'], 'port': 1}",
            ),
            ("HF_TOKEN_PROD=abcdef API_KEYS=a,b,c", "HF_TOKEN_PROD=*** API_KEYS=***"),
            (
                r#"{"s3_secret_access_key": "a\"b", "n": 1}"#,
                r#"{"s3_secret_access_key": "***", "n": 1}"#,
            ),
            (r#"{\"password\": \"a b\"}"#, r#"{\"password\": \"***\"}"#),
            ("x-api-key: Pw9xKq27Lm\n", "x-api-key: ***\n"),
            ("{'token': 'Pw9xKq27Lm'}", "{'token': '***'}"),
            ("Authorization: Basic Ym9iOnB3", "Authorization: Basic ***"),
            ("['--hf-token', 'abc', '-x']", "['--hf-token', '***', '-x']"),
            ("https://bob@corp.example:p/w#1@host:1/simple", "https://***@host:1/simple"),
            ("ghp_abcdefghij0123456789 AKIAABCDEFGHIJ012345", "*** ***"),
            ("curl -s -u bob:pw http://h", "curl -s -u bob:*** http://h"),
            ("api_key = 'never closed", "api_key = '***"),
            ("Namespace(api_key='abc', hf_token=None)", "Namespace(api_key='***', hf_token=None)"),
            ("api_key = \"abc\"", "api_key = \"***\""),
            ("vllm serve m --api-key abc --port 1", "vllm serve m --api-key *** --port 1"),
            ("from https://me:p@ss@example.com/simple", "from https://***@example.com/simple"),
            ("got hf_abcdefghijklmnopqrstuvwx.", "got ***."),
            ("AWS_SECRET_ACCESS_KEY=abcdef ok", "AWS_SECRET_ACCESS_KEY=*** ok"),
            ("GET https://h/w.whl?a=1&token=abc&b=2", "GET https://h/w.whl?a=1&token=***&b=2"),
        ];
        for (text, expected) in table {
            assert_eq!(Secrets::default().mask(text), expected);
            assert_eq!(Secrets::default().mask(expected), expected);
        }
    }

    #[test]
    fn ordinary_text_is_left_alone() {
        let secrets = Secrets::default().with(["test", "1", "", "0.14.1"].map(String::from));
        for text in [
            "the latest test of 0.14.1 took 1 s",
            "-H \"Authorization: Bearer $API_KEY\"",
            "set HF_TOKEN to a token, or HF_TOKEN=\"$HF_TOKEN\"",
            "MAX_TOKENS=40960 tokenizer='Qwen/Qwen2.5-7B', eos_token='</s>', max_tokens: 256",
            "    client = Client(api_key=args.api_key, token=token)",
            "Missing key: 'model.layers.10.fc1.weight'; invalid api_key: expected a string",
            "{'token': 'Hello'} http://host:8000/pkg@1.0 ${HF_TOKEN:?set it first}",
            "vllm/vllm-openai@sha256:abc at http://127.0.0.1:8000/v1",
        ] {
            assert_eq!(secrets.mask(text), text);
        }
    }

    #[test]
    fn a_sentence_about_a_secret_flag_keeps_its_words() {
        for text in [
            "--api-key: not set -> ***",
            "--hf-token: on -> not set",
            "HF_TOKEN: *** -> not set",
            "use printable ASCII in `api_key`, --api-key or VLLM_API_KEY",
            "the variant removes --api-key, which no case has",
            "--hf-token depends on $X; --api-key has no value",
        ] {
            assert_eq!(Secrets::default().mask(text), text);
        }
        assert_eq!(Secrets::default().mask("--api-key note is set"), "--api-key *** is set");
        assert_eq!(values_in_settings("--api-key not"), ["not"]);
    }

    #[test]
    fn known_values_are_masked_wherever_they_stand() {
        let secrets = Secrets::default().with(["pa\"ssword".to_owned(), "k3y-1".to_owned()]);
        assert_eq!(secrets.mask(r#"xpa"sswordx pa\"ssword k3y-1 k3y-12"#), "x***x *** *** k3y-12");
    }

    #[test]
    fn a_secret_split_between_pieces_is_masked() {
        let text = b"one s3cret-value\ntwo s3cret-value";
        for size in 1..text.len() {
            let mut masker = LineMasker::new(Secrets::default().with(["s3cret-value".to_owned()]));
            let mut masked: Vec<u8> =
                text.chunks(size).flat_map(|piece| masker.push(piece)).collect();
            masked.extend(masker.finish());
            assert_eq!(masked, b"one ***\ntwo ***");
        }
    }

    #[test]
    fn the_start_of_a_secret_is_masked_where_a_text_was_cut() {
        let secrets =
            Secrets::default().with(["Zq81xLm42PqRt7", "vllm-0123456789"].map(String::from));
        assert_eq!(secrets.mask("got Zq81xL... and Zq81xLm42P"), "got ***... and ***");
        assert_eq!(secrets.mask("Zq81xL is not cut, in vllm"), "Zq81xL is not cut, in vllm");
    }

    #[test]
    fn a_private_key_is_masked_line_by_line() {
        let line = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC";
        let pem = |line| {
            format!(
                "I -----BEGIN PRIVATE KEY-----\nI {line}\nI {line}\nI -----END PRIVATE KEY-----\n"
            )
        };
        let mut masker = LineMasker::new(Secrets::default());
        let masked: Vec<u8> =
            pem(line).as_bytes().chunks(9).flat_map(|piece| masker.push(piece)).collect();
        assert_eq!(String::from_utf8(masked).unwrap(), pem(MASK));
    }

    #[test]
    fn a_secret_never_damages_an_enum() {
        use crate::{CheckFailure, CheckResult};
        let check = CheckResult {
            failure_kind: Some(CheckFailure::WrongAnswer),
            actual: Some("wrong_answer".to_owned()),
            ..CheckResult::default()
        };
        let masked = Secrets::default().with(["wrong_answer".to_owned()]).mask_all(&check).unwrap();
        assert_eq!(
            (masked.failure_kind, masked.actual.as_deref()),
            (check.failure_kind, Some(MASK))
        );
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(5),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn masking_keeps_every_line_and_splits_no_character(
            text in r#"(api_key|--hf-token|A_TOKEN|://|Zq81x|\.\.\.|[ =:'"\\\[,@é\n]|a1){0,24}"#,
        ) {
            let masked = Secrets::default().with(["Zq81xLm42PqRt7".to_owned()]).mask(&text);
            proptest::prop_assert_eq!(masked.matches('\n').count(), text.matches('\n').count());
            proptest::prop_assert!(!masked.contains(char::REPLACEMENT_CHARACTER));
        }
    }
}

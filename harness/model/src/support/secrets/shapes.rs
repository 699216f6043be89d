//! Finds secrets by their shape, or by the name that stands before them.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem;
use regex::bytes::{Regex, RegexBuilder};

use super::names::{Secrecy, secrecy};

pub const MASK: &str = "***";

const MAX_NAME_BYTES: usize = 64;
const MAX_VALUE_BYTES: usize = 8 << 10;
/// A private key that has not ended within this many bytes was cut off.
const MAX_PRIVATE_KEY_BYTES: usize = 16 << 10;

/// In a sentence such as "--api-key is not set", one of these follows the flag, and is not its value.
const SENTENCE_WORDS: &str = "a an and are as at but by can cannot depends does for from has holds \
    if in is it itself may must needs no not of off on only or requires set should so takes that \
    the to unset was when which will with without";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TextKind {
    /// A log or a message also holds prose and source code, which must stay readable.
    Output,
    /// In a flag, a variable or a case file, any value under a secret's name is a secret.
    Settings,
}

fn ascii_regex(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).unicode(false).build().expect("a built-in pattern is valid")
}

/// The one group of each alternative is the secret.
static SHAPES: LazyLock<Regex> = LazyLock::new(|| {
    let shapes = [
        r"\b((?:hf|gh[pousr]|npm)_[A-Za-z0-9]{20,}|(?:AKIA|ASIA)[0-9A-Z]{16}\b)",
        r"\b((?:sk-|glpat-|github_pat_|xox[abprs]-|nvapi-|dckr_pat_|pypi-Ag|AIza|ya29\.)[\w-]{20,})",
        r"\b(eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*)",
        // A password may hold a slash, unless only digits come before it: those are a port.
        r"://([^/\s:\['\x22]*:(?:\d*[^\d\s/'\x22,][^\s\x22]*|[^/\s'\x22]+)|[\w-]{20,})@",
        r"\b[Bb]earer ([\w.~+/=-]{8,})",
        r"\bcurl [^\n]*?(?:-u|--user) ['\x22]?[^\s:]+:([^\s'\x22$][^\s'\x22]*)",
        r"[?&](?:token|access_token|api_key|key|sig|[Ss]ignature|X-(?:Amz|Goog)-(?:Signature|Credential|Security-Token))=([^\s&'\x22$]+)",
    ];
    ascii_regex(&shapes.join("|"))
});

/// This finds the end of each name that may be a secret's, so that few names need a closer look.
static NAME_ENDS: LazyLock<Regex> = LazyLock::new(|| {
    ascii_regex(r"(?i)(?:token|key|secret|pass|_pw|_pat|credential|auth|cookie)[\w-]*")
});

/// Returns where the secrets in `text` are, in order and without overlap.
pub fn find(text: &[u8], kind: TextKind) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    if SHAPES.is_match(text) {
        for groups in SHAPES.captures_iter(text) {
            found.extend(groups.iter().skip(1).flatten().next().map(|secret| secret.range()));
        }
    }
    for name in NAME_ENDS.find_iter(text) {
        find_named(text, name.range(), kind, &mut found);
    }
    find_private_keys(text, &mut found);
    found.sort_by_key(|range| range.start);
    let mut merged: Vec<Range<usize>> = Vec::new();
    for range in found {
        match merged.last_mut() {
            Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
            _ => merged.push(range),
        }
    }
    merged
}

/// Adds the value that follows a name, as in `NAME=value`, `"name": "value"` or `--name value`.
fn find_named(text: &[u8], name_end: Range<usize>, kind: TextKind, found: &mut Vec<Range<usize>>) {
    let in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
    let before =
        text[..name_end.start].iter().rev().take(MAX_NAME_BYTES).take_while(in_name).count();
    let name = &text[name_end.start - before..name_end.end];
    let mut cursor =
        Cursor { text: &text[..text.len().min(name_end.end + MAX_VALUE_BYTES)], at: name_end.end };

    let is_flag = name.starts_with(b"--");
    cursor.skip(b"\\'\"]");
    cursor.skip(b" \t");
    let is_assigned = cursor.accept("=") || cursor.accept(":");
    let is_variable = cursor.at == name_end.end + 1
        && text[name_end.end] == b'='
        && !name.iter().any(u8::is_ascii_lowercase);
    // A flag's value is the next word, or the next item of a list.
    let is_flag_value =
        is_flag && (is_assigned || cursor.accept(",") || text.get(name_end.end) == Some(&b' '));
    if !is_assigned && !is_flag_value {
        return;
    }
    let Some(secrecy) = secrecy(&String::from_utf8_lossy(name)) else { return };
    if !is_variable {
        cursor.skip(b" \t");
    }
    let is_list = cursor.accept("[");
    while let Some(value) = cursor.value(is_variable).filter(|value| value.is_quoted || !is_list) {
        let bytes = &text[value.range.clone()];
        let is_secret = match secrecy {
            _ if is_placeholder(bytes, value.is_quoted) => false,
            _ if kind == TextKind::Output && !value.is_quoted && is_sentence_word(bytes) => false,
            _ if value.has_scheme || (is_variable && name.contains(&b'_') && bytes.len() >= 4) => {
                true
            }
            Secrecy::Certain => {
                kind == TextKind::Settings
                    || value.is_quoted
                    || is_flag_value
                    || has_letters_and_digits(bytes)
            }
            Secrecy::Possible => looks_random(bytes),
        };
        if is_secret {
            found.push(value.range);
        }
        if !(is_list && cursor.accept(",")) {
            break;
        }
        cursor.skip(b" ");
    }
}

/// Returns true for a value that only stands for a secret, or says that there is none.
fn is_placeholder(value: &[u8], is_quoted: bool) -> bool {
    const NOTHING: [&str; 5] = ["none", "null", "true", "false", MASK];
    match value {
        [] | [b'$' | b'<' | b'{' | b'[', ..] => true,
        [b'-' | b'=' | b':' | b'?' | b'(', ..] if !is_quoted => true,
        _ => NOTHING.iter().any(|word| value.eq_ignore_ascii_case(word.as_bytes())),
    }
}

fn is_sentence_word(value: &[u8]) -> bool {
    SENTENCE_WORDS.split(' ').any(|word| word.as_bytes() == value)
}

fn has_letters_and_digits(value: &[u8]) -> bool {
    value.len() >= 6
        && value.iter().any(u8::is_ascii_digit)
        && value.iter().any(u8::is_ascii_alphabetic)
}

/// Returns true for a generated value, and false for a word or the name of a weight or a class.
fn looks_random(value: &[u8]) -> bool {
    let changes =
        value.windows(2).filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit());
    value.len() >= 8 && changes.count() >= 3 && !value.iter().any(|byte| b" .".contains(byte))
}

struct Cursor<'a> {
    text: &'a [u8],
    at: usize,
}

struct NamedValue {
    range: Range<usize>,
    is_quoted: bool,
    /// True if `Bearer` or `Basic` stood before it.
    has_scheme: bool,
}

impl Cursor<'_> {
    fn skip(&mut self, bytes: &[u8]) {
        while self.text.get(self.at).is_some_and(|byte| bytes.contains(byte)) {
            self.at += 1;
        }
    }

    /// Steps over `word` if it comes next, in any letter case.
    fn accept(&mut self, word: &str) -> bool {
        let next = self.text.get(self.at..self.at + word.len());
        let is_next = next.is_some_and(|next| next.eq_ignore_ascii_case(word.as_bytes()));
        if is_next {
            self.at += word.len();
        }
        is_next
    }

    /// Reads a quoted or a bare value. A quote that is never closed runs to the end of the line.
    fn value(&mut self, is_variable: bool) -> Option<NamedValue> {
        let quote =
            ["\"\"\"", "'''", "\\\"", "\"", "'"].into_iter().find(|quote| self.accept(quote));
        let schemes = ["Bearer ", "Basic ", "Token ", "Bearer%20", "Basic%20"];
        let has_scheme = schemes.into_iter().any(|scheme| self.accept(scheme));
        let ends: &[u8] = match quote {
            Some(_) => b"\r\n",
            None if is_variable => b" \t\r\n'\"`",
            None => b" \t\r\n'\"`\\,;&)}]",
        };
        let start = self.at;
        let mut end = start;
        while let Some(byte) = self.text.get(self.at) {
            if ends.contains(byte) || quote.is_some_and(|quote| self.accept(quote)) {
                break;
            }
            if !(self.accept("\\\"") || self.accept("\\'") || self.accept("\\\\")) {
                self.at += 1;
            }
            end = self.at;
        }
        (end > start).then_some(NamedValue {
            range: start..end,
            is_quoted: quote.is_some(),
            has_scheme,
        })
    }
}

/// Adds each line of a PEM private key, so that a log keeps its prefixes and line numbers.
fn find_private_keys(text: &[u8], found: &mut Vec<Range<usize>>) {
    static BASE64: LazyLock<Regex> =
        LazyLock::new(|| ascii_regex("[A-Za-z0-9+/]{16,}=*|[A-Za-z0-9+/]+=+"));
    for body in private_key_bodies(text) {
        let lines = BASE64.find_iter(&text[body.clone()]);
        found.extend(lines.map(|line| body.start + line.start()..body.start + line.end()));
    }
}

fn private_key_bodies(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    const MARK: &[u8] = b"PRIVATE KEY-----";
    memmem::find_iter(text, MARK).filter_map(move |at| {
        // The longest opening is `-----BEGIN ENCRYPTED `.
        memmem::find(&text[at.saturating_sub(24)..at], b"-BEGIN ")?;
        let start = at + MARK.len();
        let rest = &text[start..text.len().min(start + MAX_PRIVATE_KEY_BYTES)];
        Some(start..start + memmem::find(rest, b"-----").unwrap_or(rest.len()))
    })
}

/// Returns true if `text` stops in the middle of a private key.
pub fn ends_in_private_key(text: &[u8]) -> bool {
    private_key_bodies(text).any(|body| body.end == text.len())
}

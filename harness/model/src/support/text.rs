//! Text as people save it, and text that is safe to show.

use std::borrow::Cow;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

/// Why a file that could be opened is not read as text.
#[derive(Debug, thiserror::Error)]
#[error("{problem}; {fix}")]
pub struct RefusedText {
    pub problem: String,
    pub fix: &'static str,
}

/// Reads a text file of at most `max_bytes` through [`decode`].
pub fn read_text(path: &Path, max_bytes: u64) -> Result<String> {
    let read = || {
        let file = std::fs::File::open(path)?;
        require_size(file.metadata()?.len(), max_bytes)?;
        read_limited(file, max_bytes)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Reads a variable such as `HF_HUB_OFFLINE` as Hugging Face's libraries do.
pub fn is_switched_on(value: &str) -> bool {
    ["1", "on", "yes", "true"].iter().any(|word| value.eq_ignore_ascii_case(word))
}

/// Reads a stream of at most `max_bytes` through [`decode`].
pub fn read_limited(source: impl Read, max_bytes: u64) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(max_bytes.saturating_add(1)).read_to_end(&mut bytes)?;
    require_size(bytes.len() as u64, max_bytes)?;
    let text = decode(&bytes);
    let problem =
        "it holds NUL bytes, so it is not a text file, or is UTF-16 with no byte order mark";
    let refusal = RefusedText { problem: problem.to_owned(), fix: "save it as UTF-8 text" };
    ensure!(!text.contains('\0'), refusal);
    Ok(text)
}

fn require_size(bytes: u64, max_bytes: u64) -> Result<()> {
    let problem = format!("it is larger than the limit of {} MB", max_bytes >> 20);
    ensure!(bytes <= max_bytes, RefusedText { problem, fix: "split it" });
    Ok(())
}

/// Decodes a whole file as its byte order mark says, if it has one. Every line end becomes `\n`.
pub fn decode(bytes: &[u8]) -> String {
    // Excel's "CSV" and Notepad's "ANSI" are Windows-1252, which has no mark.
    let unmarked = if std::str::from_utf8(bytes).is_ok() { UTF_8 } else { WINDOWS_1252 };
    let (text, _, _) = unmarked.decode(bytes);
    if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n")
    } else {
        text.into_owned()
    }
}

/// Gives `new` the line ends and the byte order mark of the file that begins with `old`.
pub(super) fn saved_like<'a>(old: &[u8], new: &'a [u8]) -> Cow<'a, [u8]> {
    let (old_text, encoding, _) = UTF_8.decode(old);
    let mark = if Encoding::for_bom(old).is_some() { "\u{feff}" } else { "" };
    let line_end = match old_text.find(['\r', '\n']).map(|at| &old_text.as_bytes()[at..]) {
        Some([b'\r', b'\n', ..]) => "\r\n",
        Some([b'\r', ..]) => "\r",
        _ if mark.is_empty() => return new.into(),
        _ => "\n",
    };
    let text = format!("{mark}{}", decode(new).replace('\n', line_end));
    // encoding_rs does not write UTF-16.
    if encoding == UTF_16LE {
        text.encode_utf16().flat_map(u16::to_le_bytes).collect()
    } else if encoding == UTF_16BE {
        text.encode_utf16().flat_map(u16::to_be_bytes).collect()
    } else {
        text.into_bytes().into()
    }
}

/// Replaces what could steer a terminal or break XML; line feeds and tabs stay.
pub fn sanitize(text: &str) -> String {
    let steers = |c: char| {
        (c.is_control() && c != '\n' && c != '\t')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    console::strip_ansi_codes(text)
        .chars()
        .map(|c| if steers(c) { '\u{fffd}' } else { c })
        .collect()
}

/// Returns `text` as one sanitized line of at most `limit` characters.
pub fn one_line(text: &str, limit: usize) -> String {
    let line = sanitize(&text.split_whitespace().collect::<Vec<_>>().join(" "));
    match line.char_indices().nth(limit) {
        Some(_) => line.chars().take(limit.saturating_sub(3)).chain("...".chars()).collect(),
        None => line,
    }
}

/// Returns a short excerpt of each text that begins just before their first difference.
pub fn excerpts_from_word(left: &str, right: &str) -> (String, String) {
    const CONTEXT_BYTES: usize = 30;
    const EXCERPT_CHARS: usize = 140;
    let shared = left.bytes().zip(right.bytes()).take_while(|(a, b)| a == b).count();
    // An excerpt starts between words, because masking cannot recognise the tail of a secret.
    let mut start = 0;
    for (at, character) in left.char_indices().take_while(|(at, _)| at + CONTEXT_BYTES < shared) {
        if !character.is_ascii_graphic() {
            start = at + character.len_utf8();
        }
    }
    let excerpt = |text: &str| {
        let ellipsis = if start > 0 { "..." } else { "" };
        let limit = shared - start + EXCERPT_CHARS;
        format!("{ellipsis}{}", one_line(&text[start..], limit))
    };
    (excerpt(left), excerpt(right))
}

/// Returns an excerpt of each text, from just before the first character in which they differ.
/// It may cut a word, so mask the texts first.
pub fn short_excerpts(old: &str, new: &str) -> (String, String) {
    const EXCERPT_LENGTH: usize = 56;
    let shared = old.chars().zip(new.chars()).take_while(|(a, b)| a == b).count();
    let skipped = if shared > EXCERPT_LENGTH / 2 { shared - EXCERPT_LENGTH / 4 } else { 0 };
    let excerpt = |text: &str| {
        let rest: String = text.chars().skip(skipped).collect();
        format!("{}{}", if skipped > 0 { "..." } else { "" }, one_line(&rest, EXCERPT_LENGTH))
    };
    (excerpt(old), excerpt(new))
}

/// Lists up to about `limit` items, such as `a, b and 3 more`.
pub fn listed(items: impl IntoIterator<Item = String>, limit: usize) -> String {
    let items: Vec<String> = items.into_iter().collect();
    match items.split_at_checked(limit) {
        Some((shown, rest)) if rest.len() > 1 => {
            format!("{} and {} more", shown.join(", "), rest.len())
        }
        _ => items.join(", "),
    }
}

/// Returns the candidate of which `typed` is most likely a misspelling.
pub fn closest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&typed, &candidate.to_lowercase()), candidate))
        .filter(|(likeness, _)| *likeness >= 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// Returns true for the address of a web server.
pub fn is_url(text: &str) -> bool {
    let scheme = text.trim().split_once("://").map(|(scheme, _)| scheme.to_lowercase());
    matches!(scheme.as_deref(), Some("http" | "https"))
}

/// Formats a count, such as `1 case` or `2 cases`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Formats a length of time, such as `0.4s`, `42s`, `3m07s` or `1h02m`.
pub fn duration(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    match whole {
        // The sum of no times is -0.0.
        0..10 => format!("{:.1}s", seconds.abs()),
        10..60 => format!("{whole}s"),
        60..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        _ => format!("{}h{:02}m", whole / 3600, whole % 3600 / 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(to_bytes).collect()
    }

    #[test]
    fn what_excel_and_notepad_save_reads_the_same() {
        let files = [
            ("UTF-8", "café\nb".into()),
            ("UTF-8 with a mark", "\u{feff}café\r\nb".into()),
            ("Windows-1252", b"caf\xe9\rb".into()),
            ("UTF-16 LE", utf16("\u{feff}café\r\nb", u16::to_le_bytes)),
            ("UTF-16 BE", utf16("\u{feff}café\r\nb", u16::to_be_bytes)),
        ];
        for (name, bytes) in files {
            assert_eq!(read_limited(&bytes[..], 100).unwrap(), "café\nb", "{name}");
        }
    }

    #[test]
    fn utf16_with_no_mark_is_refused_with_its_cause_and_its_fix() {
        for text in ["prompt\nHi", "音声\n"] {
            for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
                let error = read_limited(&utf16(text, to_bytes)[..], 100).unwrap_err().to_string();
                assert!(error.contains("no byte order mark; save it as UTF-8"), "{error}");
            }
        }
    }

    #[test]
    fn a_file_past_its_limit_is_refused_by_its_size_alone() {
        // No machine could hold this much, so reading up to the limit would never end well.
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len((1 << 40) + 1).unwrap();
        let error = read_text(file.path(), 1 << 40).unwrap_err();
        assert!(format!("{error:#}").contains("larger than the limit"), "{error:#}");
    }

    #[test]
    fn excerpts_show_a_difference_that_comes_late() {
        let start = "ein schönes Wort ".repeat(500);
        let (left, right) = excerpts_from_word(&format!("{start}red"), &format!("{start}blue"));
        assert!(left.starts_with("...") && left.ends_with("Wort red") && left.len() < 60, "{left}");
        assert!(right.ends_with("Wort blue"));
        assert_eq!(excerpts_from_word("a b", "a c"), ("a b".into(), "a c".into()));
    }

    #[test]
    fn one_line_is_short_and_cannot_steer_a_terminal() {
        assert_eq!(one_line("a\n \x1b[31mb\x07", 20), "a b\u{fffd}");
        assert_eq!(one_line("ééééééé", 5), "éé...");
    }
}

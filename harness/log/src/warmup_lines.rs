//! The ordinary lines of a warm-up, so that a page can show those that only one of two boots logged.

use std::collections::HashSet;
use std::io::Read;

use model::support::text::one_line;

use super::fingerprint::fingerprint;
use super::lines::LineReader;
use super::prefix::{Level, PrefixParser};
use super::wording::events::{EVENTS, LogEvent, listed_route};

/// A warm-up has a few hundred lines. These limits bound one that floods its log.
const MAX_LOG_BYTES: u64 = 8 << 20;
const MAX_LINES: usize = 2000;
const MAX_SHOWN_CHARS: usize = 300;

/// Holds each distinct line at INFO, as its shape and its text. Warnings and errors are findings.
pub struct WarmupLines(Vec<(String, String)>);

impl WarmupLines {
    pub fn read(log: impl Read) -> std::io::Result<Self> {
        let mut bytes = Vec::new();
        log.take(MAX_LOG_BYTES).read_to_end(&mut bytes)?;
        let (mut prefixes, mut seen) = (PrefixParser::default(), HashSet::new());
        let (mut lines, mut is_over) = (Vec::new(), false);
        LineReader::default().feed(&bytes, &mut |_, text| {
            if is_over {
                return;
            }
            let line = prefixes.parse(text);
            let event = EVENTS.first(line.text).map(|found| *found.meaning);
            is_over = lines.len() == MAX_LINES
                || matches!(event, Some(LogEvent::Ready | LogEvent::Answered));
            let is_ordinary = line.header.is_some_and(|header| header.level == Level::Info);
            // Only a slow boot logs that it waits, and routes and settings have claims of their own.
            let is_left_out = event.is_some_and(LogEvent::is_routine)
                || listed_route(line.text).is_some()
                || line.text.contains(" with config: ");
            if is_ordinary && !is_left_out && !is_over {
                let shape = shape(line.text);
                if !shape.is_empty() && seen.insert(shape.clone()) {
                    lines.push((shape, one_line(line.text, MAX_SHOWN_CHARS)));
                }
            }
        });
        Ok(Self(lines))
    }

    /// Returns the lines that `other` did not log, with any numbers, in the log's order.
    pub fn not_in(&self, other: &Self) -> Vec<String> {
        let known: HashSet<_> = other.0.iter().map(|(shape, _)| shape).collect();
        let own = self.0.iter().filter(|(shape, _)| !known.contains(shape));
        own.map(|(_, text)| text.clone()).collect()
    }
}

/// Returns the line's words, without those that are numbers or vary from boot to boot.
fn shape(text: &str) -> String {
    let text = fingerprint(text);
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with(char::is_alphabetic)).collect::<Vec<_>>().join(" ")
}

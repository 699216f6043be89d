//! Counts signs of real progress, so that a boot that only repeats itself can be seen to stall.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hasher};

use super::wording::events::{BARS, is_counter_name, is_time_unit};

const MAX_SEEN_LINES: usize = 14_000;
const MAX_COMPARED_BYTES: usize = 512;

#[derive(Default)]
pub struct ProgressTracker {
    seen: HashSet<u64>,
    novelty: u64,
    shape: Vec<u8>,
}

impl ProgressTracker {
    pub fn novelty(&self) -> u64 {
        self.novelty
    }

    /// Returns whether `text` is a progress bar. Its elapsed time and its rate are no progress.
    pub fn note_bar(&mut self, text: &str) -> bool {
        let found = text.ends_with(']').then(|| BARS.first(text)).flatten();
        found.map(|found| self.note(&text[..found.end()])).is_some()
    }

    pub fn note(&mut self, text: &str) {
        let text = &text.as_bytes()[..text.len().min(MAX_COMPARED_BYTES)];
        self.shape.clear();
        let mut rest = text;
        while let Some(start) = rest.iter().position(u8::is_ascii_digit) {
            let is_numeric = |byte: &&u8| matches!(byte, b'0'..=b'9' | b'.' | b':' | b',');
            let end = start + rest[start..].iter().take_while(is_numeric).count();
            let (before, number, after) = (&rest[..start], &rest[start..end], &rest[end..]);
            let is_incidental = number[..number.len() - 1].contains(&b':')
                || is_time_unit(after)
                || is_counter_name(before);
            self.shape.extend_from_slice(&rest[..if is_incidental { start } else { end }]);
            rest = after;
        }
        self.shape.extend_from_slice(rest);
        let mut hasher = DefaultHasher::new();
        hasher.write(&self.shape);
        if self.seen.len() == MAX_SEEN_LINES {
            self.seen.clear();
        }
        self.novelty += u64::from(self.seen.insert(hasher.finish()));
    }
}

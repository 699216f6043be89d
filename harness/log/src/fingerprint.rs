//! A message without what differs from run to run and from host to host.

use model::support::text::one_line;

use super::traceback::cut;
use super::wording::variables::{UNORDERED_LISTS, VARIABLES};

/// A longer message is compared by this many bytes of its start.
const MAX_FINGERPRINT_BYTES: usize = 600;
/// This much of a message is enough to fill [`MAX_FINGERPRINT_BYTES`] once its paths and ids are gone.
const MAX_INPUT_BYTES: usize = 8 * MAX_FINGERPRINT_BYTES;
const MAX_PASSES: usize = 8;

/// Returns one line without times, pids, ranks, paths, ports, addresses, line numbers and varying
/// amounts. A fingerprint is its own fingerprint.
pub fn fingerprint(message: &str) -> String {
    let mut text = as_one_line(cut(message, MAX_INPUT_BYTES));
    // One replacement may uncover another, and so may the cut.
    for _ in 0..MAX_PASSES {
        let mut next = with_sorted_members(&VARIABLES.replace_all(&text), '{', '}');
        if next.len() > MAX_FINGERPRINT_BYTES {
            let start = cut(&next, MAX_FINGERPRINT_BYTES);
            next.truncate(start.rfind(' ').unwrap_or(start.len()));
        } else {
            // Lists are sorted only after the cut, because digest 1 stored them cut and unsorted.
            next = with_sorted_tail(with_sorted_members(&next, '[', ']'));
        }
        if next == text {
            break;
        }
        text = as_one_line(&next);
    }
    text
}

pub fn as_one_line(text: &str) -> String {
    let is_one_line = text.bytes().fold(true, |all, byte| all & matches!(byte, b' '..=b'~'))
        && !text.contains("  ");
    if is_one_line {
        return text.trim().to_owned();
    }
    one_line(text, usize::MAX).trim().to_owned()
}

/// Sorts the quoted strings between each pair of brackets. Python orders a set differently on each
/// run, and so any list that was made from one.
fn with_sorted_members(text: &str, open: char, close: char) -> String {
    let mut sorted = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once(open) {
        sorted.push_str(before);
        sorted.push(open);
        rest = after;
        if let Some(end) = after.find([open, close]).filter(|end| after[*end..].starts_with(close))
        {
            let mut members: Vec<_> = after[..end].split(", ").collect();
            if members.iter().all(|member| member.starts_with('\'') && member.ends_with('\'')) {
                members.sort_unstable();
                sorted.push_str(&members.join(", "));
                rest = &after[end..];
            }
        }
    }
    sorted + rest
}

/// Sorts the set that ends a message, if the message is known to print one without braces.
fn with_sorted_tail(text: String) -> String {
    for opening in UNORDERED_LISTS {
        if let Some((before, tail)) = text.split_once(opening) {
            let list = tail.trim_end_matches('.');
            let mut members: Vec<_> = list.split(", ").collect();
            members.sort_unstable();
            return [before, opening, &members.join(", "), &tail[list.len()..]].concat();
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sets_are_sorted_and_settings_are_kept() {
        assert_eq!(fingerprint("ignored:  {'b', 'a'}\n"), "ignored: {'a', 'b'}");
        let settings = "capability 8.9, {'top_k': 20, 'temperature': 0.7}, removed in v0.15.0";
        assert_eq!(fingerprint(settings), settings);
    }

    #[test]
    fn a_model_reads_the_same_by_name_and_from_the_cache() {
        let cached =
            "tokenizer of '/hf/hub/models--openai--whisper-tiny/snapshots/169d4a43' is slow";
        assert_eq!(fingerprint(cached), fingerprint("tokenizer of 'openai/whisper-tiny' is slow"));
    }
}

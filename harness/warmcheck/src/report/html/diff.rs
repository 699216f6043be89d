//! Splits two texts into the parts that are equal, deleted and inserted.

use std::time::Duration;

use similar::{ChangeTag, TextDiff};

/// After this long a coarser diff is good enough.
const DIFF_TIME: Duration = Duration::from_millis(200);
const CONTEXT_LINES: usize = 3;

/// Each part is `same`, `del` or `ins`, and its text.
pub type Parts = Vec<(&'static str, String)>;

pub fn words(old: &str, new: &str) -> Parts {
    let mut parts = Parts::new();
    for change in TextDiff::configure().timeout(DIFF_TIME).diff_words(old, new).iter_all_changes() {
        match parts.last_mut() {
            Some((last, text)) if *last == kind(change.tag()) => *text += change.value(),
            _ => parts.push((kind(change.tag()), change.value().to_owned())),
        }
    }
    parts
}

pub fn lines(old: &str, new: &str) -> Parts {
    let (old, new) = (format!("{}\n", old.trim_end()), format!("{}\n", new.trim_end()));
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(old.as_str(), new.as_str());
    let mut parts = Parts::new();
    for hunk in diff.grouped_ops(CONTEXT_LINES) {
        if !parts.is_empty() {
            parts.push(("same", "...".to_owned()));
        }
        for change in hunk.iter().flat_map(|operation| diff.iter_changes(operation)) {
            // The dash of a listed finding would read as a removal.
            let line = change.value().trim_end();
            parts.push((kind(change.tag()), line.strip_prefix("- ").unwrap_or(line).to_owned()));
        }
    }
    parts
}

fn kind(tag: ChangeTag) -> &'static str {
    match tag {
        ChangeTag::Equal => "same",
        ChangeTag::Delete => "del",
        ChangeTag::Insert => "ins",
    }
}

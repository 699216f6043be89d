//! Two texts as runs of what stayed, went and came.

use std::time::Duration;

use similar::{ChangeTag, TextDiff};

/// After this long a coarser diff is good enough.
const PATIENCE: Duration = Duration::from_millis(200);

/// Each part is `same`, `del` or `ins`, and its text.
pub type Parts = Vec<(&'static str, String)>;

pub fn words(old: &str, new: &str) -> Parts {
    let mut parts = Parts::new();
    for change in TextDiff::configure().timeout(PATIENCE).diff_words(old, new).iter_all_changes() {
        match parts.last_mut() {
            Some((last, text)) if *last == kind(change.tag()) => *text += change.value(),
            _ => parts.push((kind(change.tag()), change.value().to_owned())),
        }
    }
    parts
}

pub fn lines(old: &str, new: &str) -> Parts {
    let (old, new) = (format!("{}\n", old.trim_end()), format!("{}\n", new.trim_end()));
    let diff = TextDiff::configure().timeout(PATIENCE).diff_lines(old.as_str(), new.as_str());
    diff.iter_all_changes()
        .map(|change| (kind(change.tag()), change.value().trim_end().to_owned()))
        .collect()
}

fn kind(tag: ChangeTag) -> &'static str {
    match tag {
        ChangeTag::Equal => "same",
        ChangeTag::Delete => "del",
        ChangeTag::Insert => "ins",
    }
}

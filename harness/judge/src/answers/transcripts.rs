//! How far two sets of transcripts are apart, in normalised words.

use model::support::text::count;
use model::{AnswerChange, Divergence, Effect, Transcript};

use super::diff::{CheckDiff, Pair};

/// Returns how many words differ. For private transcripts that is only the least that it can be.
pub fn word_distance(old: &Transcript, new: &Transcript) -> usize {
    if old.hash == new.hash {
        return 0;
    }
    let known = match (&old.words, &new.words) {
        (Some(old), Some(new)) => {
            let [old, new] = [old, new].map(|words| words.split_whitespace().collect::<Vec<_>>());
            strsim::generic_levenshtein(&old, &new)
        }
        _ => {
            let errors = old.errors.zip(new.errors).map_or(0, |(old, new)| old.abs_diff(new));
            errors.max(old.length.abs_diff(new.length))
        }
    };
    known.max(1)
}

pub(super) fn judge(pairs: &[Pair<Transcript>], tolerance: f64, diff: &mut CheckDiff) {
    let (mut distance, mut length, mut unmeasured) = (0, 0, 0);
    let mut moved = Vec::new();
    for pair in pairs {
        let apart = word_distance(pair.old, pair.new);
        distance += apart;
        length += pair.old.length;
        if apart > 0 {
            moved.push((apart, pair));
            let has_words = pair.old.words.is_some() && pair.new.words.is_some();
            unmeasured += usize::from(!has_words && pair.new.errors.is_none());
        }
    }
    moved.sort_by_key(|(apart, _)| std::cmp::Reverse(*apart));
    let share = distance as f64 / length.max(1) as f64;
    let summary = match moved.len() {
        0 => format!("the same words in {}", count(pairs.len(), "clip")),
        clips => format!(
            "{:.1}% of the words differ, in {clips} of {}",
            share * 100.0,
            count(pairs.len(), "clip")
        ),
    };
    let is_changed = share > tolerance;
    let divergence = if is_changed { Divergence::Unknown } else { Divergence::Noise };
    for (_, pair) in &moved {
        if let (Some(old), Some(new)) = (pair.old.words.clone(), pair.new.words.clone()) {
            diff.add_example(
                pair.to,
                pairs.len(),
                AnswerChange { check: String::new(), old, new, divergence },
            );
        }
    }
    if is_changed {
        let text = format!("other words in {}: {summary}{}", diff.check, diff.first_example());
        diff.add_change(Effect::Changed, text, moved.iter().map(|(_, pair)| pair.id));
    } else if unmeasured > 0 {
        let clips = count(unmeasured, "private clip");
        diff.unclear = Some(format!("the words of {clips} differ, and no reference says how far"));
    }
    let verdict = match (moved.is_empty(), is_changed) {
        (true, _) => "",
        (false, true) => ", beyond the tolerance",
        (false, false) => ", within the tolerance",
    };
    diff.summarise(summary + verdict, !moved.is_empty());
}

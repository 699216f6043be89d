//! Judges the word errors of a check's clips, however often each was sent.

use std::collections::BTreeMap;

use model::support::text::count;

use super::{Problem, WordErrors};

/// Batching flips a word here and there. Two transcripts of one clip that are further apart than
/// this share of it, and than this many words, cannot both be right.
const MAX_SPREAD: f64 = 0.5;
const MAX_FLIPPED_WORDS: usize = 2;

/// Returns true if no noise explains that `distance` words differ in a clip of `length` words.
pub fn is_far(distance: usize, length: usize) -> bool {
    distance > MAX_FLIPPED_WORDS.max((MAX_SPREAD * length as f64) as usize)
}

#[derive(Debug, Clone, Copy)]
pub struct WordLimits {
    pub max_wer: f64,
    pub max_clip_wer: Option<f64>,
    /// It is `character` for scripts without spaces, and else `word`.
    pub unit: &'static str,
}

/// Which of a clip's attempts count towards the pooled rate.
#[derive(Clone, Copy)]
pub enum Pooling {
    Worst,
    /// Among the thousands of attempts of a load, the worst says little.
    Mean,
}

/// Holds one entry for each clip, by its index.
#[derive(Default)]
pub struct Transcripts(BTreeMap<usize, ClipErrors>);

pub struct ClipErrors {
    pub name: String,
    pub worst: WordErrors,
    pub worst_text: String,
    times: usize,
    total_wrong: usize,
    fewest_wrong: usize,
}

impl Transcripts {
    pub fn add(&mut self, clip: usize, name: &str, errors: WordErrors, text: &str) {
        let known = self.0.entry(clip).or_insert_with(|| ClipErrors {
            name: name.to_owned(),
            worst: errors,
            worst_text: text.to_owned(),
            times: 0,
            total_wrong: 0,
            fewest_wrong: errors.wrong,
        });
        known.times += 1;
        known.total_wrong += errors.wrong;
        known.fewest_wrong = known.fewest_wrong.min(errors.wrong);
        if errors.wrong > known.worst.wrong {
            known.worst = errors;
            known.worst_text = text.to_owned();
        }
    }

    /// Returns the errors over all clips, in which each clip counts once.
    fn pooled(&self, pooling: Pooling) -> (f64, usize) {
        let wrong = |clip: &ClipErrors| match pooling {
            Pooling::Worst => clip.worst.wrong as f64,
            Pooling::Mean => clip.total_wrong as f64 / clip.times as f64,
        };
        (self.0.values().map(wrong).sum(), self.0.values().map(|clip| clip.worst.of).sum())
    }

    pub fn rate(&self, pooling: Pooling) -> Option<f64> {
        let (wrong, words) = self.pooled(pooling);
        (!self.0.is_empty()).then(|| wrong / words.max(1) as f64)
    }

    /// Returns each clip with its index: first those over `max_clip_wer`, then by their errors.
    pub fn worst_first(&self, limits: WordLimits) -> Vec<(usize, &ClipErrors)> {
        let is_over =
            |clip: &ClipErrors| limits.max_clip_wer.is_some_and(|it| clip.worst.rate() > it);
        let mut clips: Vec<_> = self.0.iter().map(|(index, clip)| (*index, clip)).collect();
        clips.sort_by_key(|(_, clip)| std::cmp::Reverse((is_over(clip), clip.worst.wrong)));
        clips
    }

    pub fn judge(&self, limits: WordLimits, pooling: Pooling) -> Result<(), Problem> {
        let (clips, unit) = (self.worst_first(limits), limits.unit);
        let Some((_, worst)) = clips.first() else { return Ok(()) };
        let wrong = |summary: String, clip: &ClipErrors| {
            let source = if clips.len() > 1 { format!("in {} ", clip.name) } else { String::new() };
            Err(Problem::wrong_answer(summary)
                .quoting(format!("{source}heard \"{}\"", clip.worst_text)))
        };
        for (key, limit, (errors, words)) in [
            ("max_wer", Some(limits.max_wer), self.pooled(pooling)),
            ("max_clip_wer", limits.max_clip_wer, (worst.worst.wrong as f64, worst.worst.of)),
        ] {
            let rate = errors / words.max(1) as f64;
            if let Some(limit) = limit.filter(|limit| rate > *limit) {
                let tally = format!(
                    "{} in {}",
                    count(errors.round() as usize, "error"),
                    count(words, unit)
                );
                return wrong(
                    format!("{unit} error rate {rate:.3} is over {key} = {limit} ({tally})"),
                    worst,
                );
            }
        }
        for (_, clip) in &clips {
            let (most, fewest) = (clip.worst.wrong, clip.fewest_wrong);
            if is_far(most - fewest, clip.worst.of) {
                let summary = format!(
                    "one transcript has {most} {unit} errors, and another of the same clip {fewest}"
                );
                return wrong(summary, clip);
            }
        }
        Ok(())
    }
}

//! Judges the word errors of the clips that a load sent again and again.

use std::collections::BTreeMap;

use judge::rules::{Problem, WordErrors};

use crate::checks::plan::SpeechPlan;

/// Batching tips a word here and there. A transcript that is this much worse than another of the same
/// clip has gone wrong, however few such there are among thousands.
const WORST_SPREAD: f64 = 0.5;
const TIPPED_WORDS: usize = 2;

/// Holds one entry for each clip, by its index, however often that was sent.
#[derive(Default)]
pub struct Transcripts(BTreeMap<usize, ClipErrors>);

struct ClipErrors {
    times: usize,
    total: WordErrors,
    fewest_wrong: usize,
    worst: WordErrors,
    worst_text: String,
}

impl Transcripts {
    pub fn add(&mut self, clip: usize, errors: WordErrors, text: &str) {
        let known = self.0.entry(clip).or_insert_with(|| ClipErrors {
            times: 0,
            total: WordErrors::default(),
            fewest_wrong: errors.wrong,
            worst: errors,
            worst_text: text.to_owned(),
        });
        known.times += 1;
        known.total = [known.total, errors].into_iter().sum();
        known.fewest_wrong = known.fewest_wrong.min(errors.wrong);
        if errors.wrong > known.worst.wrong {
            known.worst = errors;
            known.worst_text = text.to_owned();
        }
    }

    /// Returns the pooled rate, in which each clip counts once, as in a speech check.
    pub fn rate(&self) -> Option<f64> {
        let mean_wrong = |clip: &ClipErrors| clip.total.wrong as f64 / clip.times as f64;
        let words: usize = self.0.values().map(|clip| clip.worst.of).sum();
        (!self.0.is_empty())
            .then(|| self.0.values().map(mean_wrong).sum::<f64>() / words.max(1) as f64)
    }

    pub fn judge(&self, plan: &SpeechPlan) -> Result<(), Problem> {
        let wrong = |summary: String, (index, clip): (&usize, &ClipErrors)| {
            let quote = format!("in {} heard \"{}\"", plan.clips[*index].name, clip.worst_text);
            Err(Problem::wrong_answer(summary).quoting(quote))
        };
        let worst = self.0.iter().max_by(|a, b| a.1.worst.rate().total_cmp(&b.1.worst.rate()));
        let (Some(worst), Some(rate)) = (worst, self.rate()) else { return Ok(()) };
        if rate > plan.max_wer {
            return wrong(
                format!("word error rate {rate:.3} is over max_wer = {}", plan.max_wer),
                worst,
            );
        }
        let worst_rate = worst.1.worst.rate();
        if let Some(limit) = plan.max_clip_wer.filter(|limit| worst_rate > *limit) {
            return wrong(
                format!("word error rate {worst_rate:.3} is over max_clip_wer = {limit}"),
                worst,
            );
        }
        for (index, clip) in &self.0 {
            let (most, fewest) = (clip.worst.wrong, clip.fewest_wrong);
            if most - fewest > TIPPED_WORDS.max((WORST_SPREAD * clip.worst.of as f64) as usize) {
                let summary = format!(
                    "one transcript has {most} word errors, and another of the same clip {fewest}"
                );
                return wrong(summary, (index, clip));
            }
        }
        Ok(())
    }
}

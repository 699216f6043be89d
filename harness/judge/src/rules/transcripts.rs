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
                let errors = count(errors.round() as usize, "error");
                let tally = format!("{errors} in {}", count(words, unit));
                let summary =
                    format!("{unit} error rate {rate:.3} is over {key} = {limit} ({tally})");
                return wrong(summary, worst);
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Judges clips of 20 words. Each list holds the word errors in the attempts for one clip.
    fn judge(clips: &[&[usize]], max_clip_wer: Option<f64>, pooling: Pooling) -> String {
        let mut transcripts = Transcripts::default();
        for (clip, attempts) in clips.iter().enumerate() {
            for &wrong in *attempts {
                let errors = WordErrors { wrong, of: 20 };
                transcripts.add(clip, &format!("clip {clip}"), errors, &format!("{wrong} wrong"));
            }
        }
        let limits = WordLimits { max_wer: 0.2, max_clip_wer, unit: "word" };
        transcripts.judge(limits, pooling).err().map_or(String::new(), |it| it.describe(false))
    }

    #[test]
    fn each_clip_counts_once_however_often_it_was_sent() {
        assert_eq!(judge(&[&[8; 100], &[0]], None, Pooling::Mean), "");
        assert_eq!(
            judge(&[&[0; 100], &[9]], None, Pooling::Mean),
            "word error rate 0.225 is over max_wer = 0.2 (9 errors in 40 words): \
             in clip 1 heard \"9 wrong\""
        );
    }

    #[test]
    fn a_check_goes_by_the_worst_attempt_and_a_load_by_the_mean() {
        assert!(judge(&[&[0, 6, 0]], None, Pooling::Worst).contains("0.300 is over max_wer"));
        assert_eq!(judge(&[&[0, 6, 0]], None, Pooling::Mean), "");
        assert!(judge(&[&[5, 4]], None, Pooling::Mean).contains("0.225 is over max_wer"));
    }

    #[test]
    fn one_bad_attempt_breaks_the_limit_on_a_clip() {
        let clips: [&[usize]; 2] = [&[0], &[0, 0, 6]];
        assert_eq!(judge(&clips, Some(0.3), Pooling::Mean), "");
        assert!(judge(&clips, Some(0.25), Pooling::Mean).contains("over max_clip_wer = 0.25"));
    }

    #[test]
    fn a_rare_wrong_transcript_does_not_drown_in_the_mean() {
        let with = |wrong| judge(&[&[[1; 99].as_slice(), &[wrong]].concat()], None, Pooling::Mean);
        assert_eq!(with(11), "");
        assert!(
            with(12)
                .starts_with("one transcript has 12 word errors, and another of the same clip 1")
        );
        assert!(!is_far(2, 1) && is_far(3, 1), "a short clip may have two flipped words");
    }
}

//! Word errors: the fewest substitutions, deletions and insertions that turn one text into another.

use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag};

/// An answer is compared this far past twice its reference's length. The rest are insertions.
const MAX_OVERRUN: usize = 1000;
/// Longer texts are not aligned exactly, because that takes memory by the square.
const MAX_ALIGNED_UNITS: usize = 2000;
/// This many equal words are kept on each side of a difference in a long text.
const CONTEXT_UNITS: usize = 8;
/// After this long, a coarser alignment is good enough. It is only shown, never judged.
const DIFF_TIME: Duration = Duration::from_secs(1);

type WordPair = (Option<String>, Option<String>);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct WordErrors {
    pub wrong: usize,
    /// This is the length of the reference.
    pub of: usize,
}

impl WordErrors {
    pub fn between(expected: &[String], heard: &[String]) -> Self {
        let (compared, rest) = heard.split_at(heard.len().min(2 * expected.len() + MAX_OVERRUN));
        let (left, right): (Vec<_>, Vec<_>) =
            (expected.iter().collect(), compared.iter().collect());
        Self { wrong: strsim::generic_levenshtein(&left, &right) + rest.len(), of: expected.len() }
    }

    /// Against an empty reference every word heard counts in full, as in jiwer.
    pub fn rate(self) -> f64 {
        self.wrong as f64 / self.of.max(1) as f64
    }
}

/// Pairs each expected word with the one heard, or with `None` where a word was dropped or added.
pub fn align(expected: &[String], heard: &[String]) -> Vec<WordPair> {
    if expected.len().max(heard.len()) <= MAX_ALIGNED_UNITS {
        align_exactly(expected, heard)
    } else {
        align_differences(expected, heard)
    }
}

/// Keeps the differences and a few words around each, and writes `...` for the rest.
fn align_differences(expected: &[String], heard: &[String]) -> Vec<WordPair> {
    let deadline = Some(Instant::now() + DIFF_TIME);
    let mut pairs = Vec::new();
    for change in similar::capture_diff_slices_deadline(Algorithm::Myers, expected, heard, deadline)
    {
        let (tag, left, right) = change.as_tag_tuple();
        let (left, right) = (&expected[left], &heard[right]);
        let pair = |at: usize| (left.get(at).cloned(), right.get(at).cloned());
        let length = left.len().max(right.len());
        let kept = if tag == DiffTag::Equal { CONTEXT_UNITS } else { MAX_ALIGNED_UNITS / 20 };
        if length <= 2 * kept {
            pairs.extend((0..length).map(pair));
        } else {
            pairs.extend((0..kept).map(pair));
            pairs.push((Some("...".to_owned()), Some("...".to_owned())));
            pairs.extend((length - kept..length).map(pair));
        }
        if pairs.len() > MAX_ALIGNED_UNITS {
            break;
        }
    }
    pairs
}

fn align_exactly(expected: &[String], heard: &[String]) -> Vec<WordPair> {
    let (rows, columns) = (expected.len(), heard.len());
    // cost[i][j] is the distance between expected[i..] and heard[j..].
    let mut cost = vec![vec![0u16; columns + 1]; rows + 1];
    let paired = |cost: &[Vec<u16>], i: usize, j: usize| {
        cost[i + 1][j + 1] + u16::from(expected[i] != heard[j])
    };
    for i in (0..=rows).rev() {
        for j in (0..=columns).rev() {
            cost[i][j] = if i == rows || j == columns {
                (rows - i + columns - j) as u16
            } else {
                paired(&cost, i, j).min(cost[i + 1][j] + 1).min(cost[i][j + 1] + 1)
            };
        }
    }
    let (mut i, mut j, mut pairs) = (0, 0, Vec::new());
    while i < rows || j < columns {
        let both = i < rows && j < columns && cost[i][j] == paired(&cost, i, j);
        let dropped = !both && i < rows && cost[i][j] == cost[i + 1][j] + 1;
        let pair =
            ((both || dropped).then(|| expected[i].clone()), (!dropped).then(|| heard[j].clone()));
        i += usize::from(pair.0.is_some());
        j += usize::from(pair.1.is_some());
        pairs.push(pair);
    }
    pairs
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::rules::{Pooling, Transcripts};

    fn words(text: &str) -> Vec<String> {
        text.split_whitespace().map(str::to_owned).collect()
    }

    #[test]
    fn errors_are_pooled_and_not_averaged() {
        let short = WordErrors::between(&words("yes"), &words("no"));
        let long = WordErrors::between(&words("a b c d e f g h i"), &words("a b c d e f g h i"));
        let mut clips = Transcripts::default();
        clips.add(0, "short", short, "");
        clips.add(1, "long", long, "");
        assert_eq!(clips.rate(Pooling::Worst), Some(0.1));
    }

    #[test]
    fn silence_and_runaway_answers_are_counted() {
        assert_eq!(WordErrors::between(&[], &[]).rate(), 0.0);
        assert_eq!(WordErrors::between(&[], &words("thank you")).rate(), 2.0);
        assert_eq!(WordErrors::between(&words("a b"), &words(&"a b ".repeat(5000))).wrong, 9998);
    }

    #[test]
    fn a_long_text_shows_its_differences_wherever_they_are() {
        let expected: Vec<String> = (0..9000).map(|number| format!("w{number}")).collect();
        let mut heard = expected[..7000].to_vec();
        heard[5000] = "slip".to_owned();
        let pairs = align(&expected, &heard);
        assert!(pairs.contains(&(Some("w5000".into()), Some("slip".into()))));
        assert!(pairs.contains(&(Some("w7000".into()), None)));
        assert_eq!(pairs.last(), Some(&(Some("w8999".into()), None)));
        assert!(pairs.len() < 300);
    }

    proptest! {
        #![proptest_config(crate::rules::seeded())]

        #[test]
        fn an_alignment_shows_both_texts_and_exactly_the_counted_errors(
            expected in "([abc] ){0,12}",
            heard in "([abc] ){0,12}",
        ) {
            let (expected, heard) = (words(&expected), words(&heard));
            let pairs = align(&expected, &heard);
            let wrong = pairs.iter().filter(|(left, right)| left != right).count();
            prop_assert_eq!(wrong, WordErrors::between(&expected, &heard).wrong);
            let (left, right): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
            prop_assert_eq!(left.into_iter().flatten().collect::<Vec<_>>(), expected);
            prop_assert_eq!(right.into_iter().flatten().collect::<Vec<_>>(), heard);
        }
    }
}

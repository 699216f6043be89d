//! Word errors: the fewest substitutions, deletions and insertions that turn one text into another.

/// An answer is compared this far past twice its reference's length. The rest are insertions.
const OVERRUN: usize = 1000;
/// An alignment takes memory by the square, and nobody reads further.
const ALIGNED_UNITS: usize = 2000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Errors {
    pub wrong: usize,
    /// The length of the reference.
    pub of: usize,
}

impl Errors {
    pub fn between(expected: &[String], heard: &[String]) -> Self {
        let (compared, rest) = heard.split_at(heard.len().min(2 * expected.len() + OVERRUN));
        let (left, right): (Vec<_>, Vec<_>) =
            (expected.iter().collect(), compared.iter().collect());
        Self { wrong: strsim::generic_levenshtein(&left, &right) + rest.len(), of: expected.len() }
    }

    /// Against an empty reference every word heard counts in full, as in jiwer.
    pub fn rate(self) -> f64 {
        self.wrong as f64 / self.of.max(1) as f64
    }
}

impl std::iter::Sum for Errors {
    fn sum<I: Iterator<Item = Self>>(clips: I) -> Self {
        clips.fold(Self::default(), |a, b| Self { wrong: a.wrong + b.wrong, of: a.of + b.of })
    }
}

/// Pairs of expected and heard, with `None` across from a dropped or added word.
pub fn align(expected: &[String], heard: &[String]) -> Vec<(Option<String>, Option<String>)> {
    let expected = &expected[..expected.len().min(ALIGNED_UNITS)];
    let heard = &heard[..heard.len().min(ALIGNED_UNITS)];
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

    fn words(text: &str) -> Vec<String> {
        text.split_whitespace().map(str::to_owned).collect()
    }

    #[test]
    fn errors_are_pooled_and_not_averaged() {
        let short = Errors::between(&words("yes"), &words("no"));
        let long = Errors::between(&words("a b c d e f g h i"), &words("a b c d e f g h i"));
        assert_eq!([short, long].into_iter().sum::<Errors>().rate(), 0.1);
    }

    #[test]
    fn silence_and_runaway_answers_are_counted() {
        assert_eq!(Errors::between(&[], &[]).rate(), 0.0);
        assert_eq!(Errors::between(&[], &words("thank you")).rate(), 2.0);
        assert_eq!(Errors::between(&words("a b"), &words(&"a b ".repeat(5000))).wrong, 9998);
    }

    proptest! {
        #![proptest_config(crate::checks::score::seeded())]

        #[test]
        fn an_alignment_shows_both_texts_and_exactly_the_counted_errors(
            expected in "([abc] ){0,12}",
            heard in "([abc] ){0,12}",
        ) {
            let (expected, heard) = (words(&expected), words(&heard));
            let pairs = align(&expected, &heard);
            let wrong = pairs.iter().filter(|(left, right)| left != right).count();
            prop_assert_eq!(wrong, Errors::between(&expected, &heard).wrong);
            let (left, right): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
            prop_assert_eq!(left.into_iter().flatten().collect::<Vec<_>>(), expected);
            prop_assert_eq!(right.into_iter().flatten().collect::<Vec<_>>(), heard);
        }
    }
}

//! How far rounding alone moves a check's logprobs. It is measured, and the constants are only floors.

use model::{RecordedAnswer, ScoredToken};

/// Rounding can always move the gap between two tokens' logprobs by this much. bfloat16 has steps of
/// 0.125 at the usual logits, and a batch of another size is off by a few steps.
const GAP_FLOOR: f64 = 1.0;
/// Gaps that move by chance stay within this many times their median move: almost seven deviations.
const GAP_IN_MEDIANS: f64 = 10.0;
/// Rounding moves the logprobs of an answer by less than this on average, and those of many by half.
const MEAN_FLOOR: f64 = 0.5;
/// This many tokens show a distribution, and its tail.
const MANY_TOKENS: usize = 1000;
/// Rare moves between two builds may be this many times those that one token in ten shows. Larger ones
/// would hide a fault that strikes only now and then.
const MAX_TAIL_IN_DECILES: f64 = 16.0;
/// The tail is followed so far that noise goes beyond it in one check of this many.
const CHECKS_PER_FALSE_ALARM: f64 = 10_000.0;
/// NEW may be this many times as far from OLD as OLD's own attempts are from each other.
pub const TIMES_OWN_NOISE: f64 = 3.0;
/// A repetition penalty can make a token win that is this far behind in the logprobs.
const MAX_PENALTY: f64 = 3.0;

#[derive(Debug, Clone, Copy)]
pub struct Noise {
    /// The most by which the gap between two tokens, or one token's logprob, moves by chance.
    pub gap: f64,
    /// The most by which the logprobs of a long answer move on average.
    pub mean: f64,
    /// How far behind the likeliest token a chosen one was on OLD.
    pub penalty: f64,
}

/// How far the logprobs of the same tokens moved, between pairs of attempts.
#[derive(Debug, Default)]
pub struct Shifts {
    /// Those of the chosen tokens.
    chosen: Vec<f64>,
    /// Those of the gap between the chosen token and the runner-up.
    gaps: Vec<f64>,
    penalty: f64,
}

impl Shifts {
    /// Adds every pair of one of `old` and one of `new`, as far as its tokens agree.
    pub fn add(&mut self, old: &[RecordedAnswer], new: &[RecordedAnswer]) {
        let unpack = |all: &[RecordedAnswer]| -> Vec<Vec<ScoredToken>> {
            all.iter().filter_map(|it| Some(it.tokens.as_ref()?.unpack())).collect()
        };
        let (old, new) = (unpack(old), unpack(new));
        for ScoredToken(_, logprob, top) in old.iter().flatten() {
            self.penalty = top.iter().map(|best| best.1 - logprob).fold(self.penalty, f64::max);
        }
        for (old, new) in old.iter().flat_map(|old| new.iter().map(move |new| (old, new))) {
            for (before, after) in agreeing(old, new) {
                self.chosen.push((before.1 - after.1).abs());
                let runner_up = before.2.iter().find(|(token, _)| *token != before.0);
                self.gaps.extend(runner_up.and_then(|(token, logprob)| {
                    let was = before.1 - logprob;
                    // A runner-up that is no longer listed has fallen behind the last one that is.
                    let at_least = (after.1 - after.2.last()?.1).max(was);
                    Some((lead(after, token).unwrap_or(at_least) - was).abs())
                }));
            }
        }
    }

    /// Adds how the attempts of one server differ from each other.
    pub fn add_own(&mut self, attempts: &[RecordedAnswer]) {
        for at in 0..attempts.len() {
            self.add(&attempts[at..=at], &attempts[at + 1..]);
        }
    }

    pub fn tokens(&self) -> usize {
        self.chosen.len()
    }

    pub fn mean(&self) -> f64 {
        self.chosen.iter().sum::<f64>() / self.tokens().max(1) as f64
    }

    fn gap_quantile(&self, share: f64) -> f64 {
        let (mut gaps, rank) = (self.gaps.clone(), (share * self.gaps.len() as f64) as usize);
        if rank < gaps.len() { *gaps.select_nth_unstable_by(rank, f64::total_cmp).1 } else { 0.0 }
    }

    /// Returns the largest move of a gap that these shifts make likely.
    fn likely_gap(&self) -> f64 {
        let mut tail = 0.0;
        if self.gaps.len() >= MANY_TOKENS {
            // Each further step like the one between these two makes a move ten times as rare.
            let (rare, rarer) = (self.gap_quantile(0.95), self.gap_quantile(0.995));
            let steps = (0.005 * self.gaps.len() as f64 * CHECKS_PER_FALSE_ALARM).log10();
            tail = rarer + steps * (rarer - rare);
        }
        (GAP_IN_MEDIANS * self.gap_quantile(0.5)).max(tail).max(GAP_FLOOR)
    }
}

impl Noise {
    /// `own` is OLD against itself, alone and in a batch. `between` is OLD against NEW.
    pub fn measure(own: &Shifts, between: &Shifts) -> Self {
        let floor = if between.tokens() >= MANY_TOKENS { MEAN_FLOOR / 2.0 } else { MEAN_FLOOR };
        let mean = floor.max(TIMES_OWN_NOISE * own.mean());
        let (gap, penalty) = (own.likely_gap(), own.penalty.min(MAX_PENALTY));
        let (own_median, median) = (own.gap_quantile(0.5), between.gap_quantile(0.5));
        if between.mean() > mean || median > GAP_FLOOR.max(TIMES_OWN_NOISE * own_median) {
            return Self { gap, mean, penalty };
        }
        // Two builds round differently even if each is exact by itself. While their logprobs agree on
        // the whole, the usual move between them says how large the rare ones get.
        let between_gap = between.likely_gap().min(MAX_TAIL_IN_DECILES * between.gap_quantile(0.9));
        Self { gap: gap.max(between_gap), mean: MEAN_FLOOR.max(2.0 * median), penalty }
    }

    /// Says how the logprobs of one answer moved, if that is beyond noise.
    pub fn excess(&self, shifts: &[f64]) -> Option<String> {
        let tokens = shifts.len().max(1) as f64;
        let mean = shifts.iter().sum::<f64>() / tokens;
        let largest = shifts.iter().copied().fold(0.0, f64::max);
        // One rare move shows more in the mean of a short answer.
        if mean > self.mean + (self.gap - GAP_FLOOR) / tokens.sqrt() {
            Some(format!("logprobs moved by {mean:.2}"))
        } else {
            (largest > self.gap).then(|| format!("a logprob moved by {largest:.2}"))
        }
    }
}

/// Returns the positions at which two answers still have the same tokens.
pub fn agreeing<'a>(
    old: &'a [ScoredToken],
    new: &'a [ScoredToken],
) -> impl Iterator<Item = (&'a ScoredToken, &'a ScoredToken)> {
    old.iter().zip(new).take_while(|(before, after)| {
        // A token that is hidden, or half a character, may be another one wherever there is a near tie.
        let may_differ =
            is_unreadable(before) && [before, after].iter().any(|it| is_near_tie(it, GAP_FLOOR));
        before.0 == after.0 && !may_differ
    })
}

pub fn is_unreadable(token: &ScoredToken) -> bool {
    token.0.is_empty() || token.0.contains('\u{fffd}')
}

pub fn is_near_tie(token: &ScoredToken, gap: f64) -> bool {
    token.2.get(1).is_some_and(|(_, runner_up)| token.2[0].1 - runner_up <= gap)
}

/// Returns by how much `chosen` was preferred to `other`, if that is among the top choices.
pub fn lead(chosen: &ScoredToken, other: &str) -> Option<f64> {
    chosen.2.iter().find(|(token, _)| token == other).map(|(_, logprob)| chosen.1 - logprob)
}

//! Whether two greedy answers differ by more than numeric noise.

use model::{Rescored, ScoredToken, TextAnswer};

/// Rounding can move the difference between two tokens' logprobs by this much. bfloat16 has steps
/// of 0.125 at the usual logits, and a batch of another size is off by a few steps.
const NOISE_IN_LEAD: f64 = 1.0;
/// Rounding moves the logprobs of the same tokens by far less than this, on average.
const NOISE_IN_MEAN: f64 = 0.5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Likeness {
    Same,
    /// A token tipped that was close to a tie.
    Noise,
    /// The texts differ, and a tipped token can be neither shown nor ruled out.
    Unclear,
    /// The texts differ each time that they are asked for, and there are no logprobs.
    Repeated,
    BeyondNoise,
}

impl Likeness {
    pub fn is_a_change(self) -> bool {
        matches!(self, Self::Repeated | Self::BeyondNoise)
    }
}

/// How far the logprobs of the same tokens are apart.
#[derive(Debug, Clone, Copy, Default)]
pub struct Shift {
    pub tokens: usize,
    pub sum: f64,
}

impl Shift {
    pub fn mean(self) -> f64 {
        self.sum / self.tokens.max(1) as f64
    }
}

pub fn likeness(old: &TextAnswer, new: &TextAnswer) -> Likeness {
    let has_shifted = shift(old, new).mean() > NOISE_IN_MEAN;
    if old.hash == new.hash {
        // An answer can end at its limit on one side, and by itself a token sooner on the other.
        let has_tipped = first_difference(old, new).is_some();
        let reasons = old.finish_reason.as_ref().zip(new.finish_reason.as_ref());
        let ends_otherwise = reasons.is_some_and(|(old, new)| old != new) && !has_tipped;
        return if has_shifted || ends_otherwise { Likeness::BeyondNoise } else { Likeness::Same };
    }
    if old.tokens.is_empty() || new.tokens.is_empty() {
        return if old.varies || new.varies { Likeness::Unclear } else { Likeness::Repeated };
    }
    if has_shifted || rescored(old, new).is_some_and(|it| it.largest_lead > NOISE_IN_LEAD) {
        return Likeness::BeyondNoise;
    }
    if old.hides_tokens || new.hides_tokens {
        return likeness_by_numbers(old, new);
    }
    let Some(at) = first_difference(old, new) else { return Likeness::BeyondNoise };
    let (before, after) = (&old.tokens[at], &new.tokens[at]);
    let leads = before.lead_over(&after.0).zip(after.lead_over(&before.0));
    // Two different parts of a character are spelt alike, so the tip may have come a little sooner.
    let mut earlier = old.tokens[..at].iter().zip(&new.tokens).rev().take(3);
    if leads.is_some_and(|(old, new)| old + new <= NOISE_IN_LEAD) {
        Likeness::Noise
    } else if earlier.any(|(old, new)| old.is_unreadable() && is_near_tie(old, new)) {
        Likeness::Unclear
    } else {
        Likeness::BeyondNoise
    }
}

/// Without the tokens, only a lack of near ties can show that no token tipped.
fn likeness_by_numbers(old: &TextAnswer, new: &TextAnswer) -> Likeness {
    for (before, after) in old.tokens.iter().zip(&new.tokens) {
        if is_near_tie(before, after) {
            return Likeness::Unclear;
        }
        if (before.1 - after.1).abs() > NOISE_IN_LEAD {
            break;
        }
    }
    Likeness::BeyondNoise
}

fn is_near_tie(old: &ScoredToken, new: &ScoredToken) -> bool {
    let lead = |token: &ScoredToken| token.2.get(1).map(|(_, runner_up)| token.1 - runner_up);
    lead(old).zip(lead(new)).is_some_and(|(old, new)| old + new <= NOISE_IN_LEAD)
}

fn first_difference(old: &TextAnswer, new: &TextAnswer) -> Option<usize> {
    old.tokens.iter().zip(&new.tokens).position(|(before, after)| before.0 != after.0)
}

/// Returns how either server scored the other's answer, if one did.
fn rescored<'a>(old: &'a TextAnswer, new: &'a TextAnswer) -> Option<&'a Rescored> {
    let of = |own: &'a TextAnswer, other: &TextAnswer| {
        own.rescored.as_ref().filter(|rescored| rescored.hash == other.hash)
    };
    of(new, old).or(of(old, new))
}

/// Measures a rescored answer whole, and any other up to its first tipped token.
pub fn shift(old: &TextAnswer, new: &TextAnswer) -> Shift {
    if let Some(rescored) = rescored(old, new) {
        return Shift {
            tokens: rescored.tokens,
            sum: rescored.mean_shift * rescored.tokens as f64,
        };
    }
    let mut shift = Shift::default();
    for (before, after) in old.tokens.iter().zip(&new.tokens) {
        let is_hidden = old.hides_tokens || new.hides_tokens;
        let may_have_tipped = match is_hidden {
            true => is_near_tie(before, after),
            false => before.0 != after.0,
        };
        if may_have_tipped {
            break;
        }
        shift.tokens += 1;
        shift.sum += (before.1 - after.1).abs();
    }
    shift
}

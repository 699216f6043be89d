//! Finds where two texts part, and whether the model was close to a tie there.

use model::ScoredToken;

use super::fields::Generated;
use super::noise::{Noise, agreeing, is_near_tie, is_unreadable, lead};

/// Logprobs are recorded to three decimals.
const ROUNDING: f64 = 1e-3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tie {
    /// One token flipped at a near tie, and all that follows it is the same.
    OnlyDifference,
    /// A token may have flipped at a near tie. What follows it has yet to be scored.
    Possible,
    RuledOut,
}

pub fn spelt(tokens: &[ScoredToken]) -> String {
    tokens.iter().map(|token| token.0.as_str()).collect()
}

/// Returns the least by which `chosen` leads any token that is not among the top choices. Such a token
/// is less likely than each of those, and has at most the probability that they leave.
fn lead_over_the_rest(chosen: &ScoredToken) -> f64 {
    let listed = || chosen.2.iter().map(|(_, logprob)| *logprob);
    let left = 1.0 - listed().map(f64::exp).sum::<f64>().max(chosen.1.exp());
    chosen.1 - listed().fold(left.max(ROUNDING).ln(), f64::min)
}

/// Returns how many tokens two answers begin with that spell the text which both begin with.
///
/// Half a character does not show which one it is a half of, but the text does.
pub fn spelt_alike(tokens: [&[ScoredToken]; 2], texts: [&str; 2]) -> usize {
    let same = texts[0].chars().zip(texts[1].chars()).take_while(|(a, b)| a == b);
    let mut rest = &texts[0][..same.map(|(letter, _)| letter.len_utf8()).sum()];
    let same = tokens[0].iter().zip(tokens[1]).take_while(|(a, b)| a.0 == b.0).map(|it| it.0);
    let readable = same.enumerate().filter(|(_, it)| !is_unreadable(it) && !it.0.trim().is_empty());
    let ends = readable.map_while(|(at, token)| {
        rest = rest.split_once(token.0.trim())?.1;
        Some(at + 1)
    });
    ends.last().unwrap_or(0)
}

/// Judges two answers that both have logprobs.
pub fn between_tokens(old: &[ScoredToken], new: &[ScoredToken], noise: &Noise) -> Tie {
    let at = agreeing(old, new).count();
    let (Some(before), Some(after)) = (old.get(at), new.get(at)) else { return Tie::RuledOut };
    if before.0 == after.0 {
        return Tie::Possible;
    }
    // Each side preferred its own token by some margin. Together those are how far the gap moved.
    let margins = [(before, after), (after, before)].map(|(own, other)| lead(own, &other.0));
    let least =
        |margin: Option<f64>, own| margin.unwrap_or(lead_over_the_rest(own)).max(-noise.penalty);
    if least(margins[0], before) + least(margins[1], after) > noise.gap {
        Tie::RuledOut
    } else if margins.iter().all(Option::is_some) && spelt(&old[at + 1..]) == spelt(&new[at + 1..])
    {
        Tie::OnlyDifference
    } else {
        Tie::Possible
    }
}

/// Judges an answer without logprobs, which generated `other`, by the `tokens` of one that generated `own`.
pub fn by_one_side(
    tokens: &[ScoredToken],
    own: &[Generated],
    other: &[Generated],
    noise: &Noise,
) -> Tie {
    let gap = noise.gap + noise.penalty;
    let possible_if = |is_close: bool| if is_close { Tie::Possible } else { Tie::RuledOut };
    let same = own.iter().zip(other).take_while(|(a, b)| a == b).count();
    if [own, other].iter().all(|texts| texts.get(same).is_none_or(|it| it.key == "finish_reason")) {
        return possible_if(tokens.last().is_some_and(|last| is_near_tie(last, gap)));
    }
    let whole = spelt(tokens);
    let pair = own.get(same).zip(other.get(same)).filter(|(a, b)| a.key == b.key);
    let Some((begin, (own, other))) = pair.and_then(|it| Some((whole.find(&it.0.text)?, it)))
    else {
        // The tokens are hidden, or a parser has rewritten the text, so the place is unknown.
        return possible_if(tokens.iter().any(|token| is_near_tie(token, gap)));
    };
    let (own_text, other_text) =
        (&whole[..begin + own.text.len()], whole[..begin].to_owned() + &other.text);
    let shared = own_text.bytes().zip(other_text.bytes()).take_while(|(a, b)| a == b).count();

    // The flipped token holds the first byte that differs, or ends just before it.
    let (mut start, mut tie) = (0, Tie::RuledOut);
    for token in tokens {
        let end = start + token.0.len();
        if start <= shared && shared <= end {
            let other_rest = other_text.get(start..).unwrap_or_default();
            let own_rest = own_text.get(end..).unwrap_or_default();
            for (choice, logprob) in &token.2 {
                let as_trimmed = if start < begin {
                    token.0[..begin - start].to_owned() + choice.trim_start()
                } else {
                    choice.clone()
                };
                let reaches_the_difference = start + as_trimmed.len() > shared || shared < end;
                let rest = other_rest.strip_prefix(&as_trimmed).filter(|_| reaches_the_difference);
                // Which token ends an answer is unknown, but it looks like a mark or like nothing.
                let may_end =
                    other_rest.is_empty() && (choice.starts_with('<') || choice.trim().is_empty());
                if *choice != token.0 && token.1 - logprob <= gap && (rest.is_some() || may_end) {
                    tie = tie.min(if rest == Some(own_rest) {
                        Tie::OnlyDifference
                    } else {
                        Tie::Possible
                    });
                }
            }
            tie = tie.min(possible_if(shared < end && lead_over_the_rest(token) <= gap));
        }
        start = end;
    }
    tie
}

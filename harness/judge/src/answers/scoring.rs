//! Judges what follows a near tie, from how a server scores the whole text as a prompt.

use std::collections::HashMap;

use model::ScoredToken;
use model::support::hash;

use super::noise::Noise;

/// A tokenizer may split a text otherwise than the model did, as "\n\n" into two. The model then sees an
/// unusual prompt, so what follows may deviate this many times as far.
const LEEWAY_AFTER_ANOTHER_SPLIT: f64 = 4.0;

/// Returns the key under which the scores of `text`, as an answer to the request `id`, are recorded.
pub fn scoring_key(id: &str, text: &str) -> String {
    hash::key([id, text])
}

/// Returns how far each of the `scored` tokens is from what was generated, and whether they cover all
/// of `text`. `generated` has the logprobs that came with the text, if any did.
pub fn deviations(
    text: &str,
    generated: &[ScoredToken],
    scored: &[ScoredToken],
    noise: &Noise,
) -> (Vec<f64>, bool) {
    let (mut logprobs, mut start) = (HashMap::new(), 0);
    for ScoredToken(token, logprob, _) in generated {
        logprobs.insert((start, token.as_str()), *logprob);
        start += token.len();
    }
    let (mut deviations, mut rest, mut leeway) = (Vec::new(), text, 1.0);
    let mut follows_another_split = false;
    for ScoredToken(token, logprob, top) in scored {
        let Some(after) = rest.strip_prefix(token) else { break };
        let fitting = top.iter().filter(|(choice, _)| rest.starts_with(choice));
        let best_fitting = fitting.map(|choice| choice.1).fold(*logprob, f64::max);
        let best = top.iter().map(|choice| choice.1).fold(*logprob, f64::max);
        let known = logprobs.get(&(text.len() - rest.len(), token.as_str()));
        let deviation = match known {
            // The very next token may move by any amount, so its score says nothing.
            Some(_) if follows_another_split => 0.0,
            // Halves of a character are empty, so several tokens can have this place.
            Some(known) if !token.is_empty() => (known - logprob).abs(),
            _ => (best - best_fitting - noise.penalty).max(0.0),
        };
        deviations.push(deviation / leeway);
        follows_another_split = known.is_none() && !generated.is_empty();
        if best_fitting > *logprob || follows_another_split {
            leeway = LEEWAY_AFTER_ANOTHER_SPLIT;
        }
        rest = after;
    }
    (deviations, rest.is_empty())
}

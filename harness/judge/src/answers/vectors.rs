//! Whether embeddings and a reranker's scores have moved by more than numeric noise.

use model::Effect;
use model::support::text::count;

use super::diff::{CheckDiff, Pair};

/// A cosine does not see a vector that is no longer normalised, so its norm may move only this much.
const NOISE_IN_NORM: f64 = 0.05;
/// Two scores are tied if they differ by this share.
const TIED_SCORES: f64 = 0.01;
/// Logits near zero are tied if they differ by this much.
const TIED_LOGITS: f64 = 0.05;
/// Probabilities near zero are tied if they differ by this share of the largest one.
const TIED_PROBABILITIES: f64 = 0.001;
/// A score may move by this share of the largest one, or of 1 if that is more.
const NOISE_IN_SCORE: f64 = 0.1;

/// How two vectors of the same dimensions relate.
struct Movement {
    cosine: f64,
    old_norm: f64,
    new_norm: f64,
}

impl Movement {
    fn between(old: &[f32], new: &[f32]) -> Self {
        let dot = |a: &[f32], b: &[f32]| -> f64 {
            a.iter().zip(b).map(|(a, b)| f64::from(*a) * f64::from(*b)).sum()
        };
        let (old_norm, new_norm) = (dot(old, old).sqrt(), dot(new, new).sqrt());
        let cosine = if old == new { 1.0 } else { dot(old, new) / (old_norm * new_norm) };
        Self { cosine: if cosine.is_nan() { 0.0 } else { cosine }, old_norm, new_norm }
    }

    fn is_rescaled(&self) -> bool {
        (self.new_norm - self.old_norm).abs() > NOISE_IN_NORM * self.old_norm
    }
}

pub(super) fn has_moved(old: &[f32], new: &[f32], min_cosine: f64) -> bool {
    let movement = Movement::between(old, new);
    old.len() != new.len() || movement.cosine < min_cosine || movement.is_rescaled()
}

pub(super) fn judge(pairs: &[Pair<Vec<f32>>], min_cosine: f64, diff: &mut CheckDiff) {
    let moved: Vec<_> = pairs.iter().filter(|it| has_moved(it.old, it.new, min_cosine)).collect();
    let ids = moved.iter().map(|pair| pair.id);
    let (check, all) = (diff.check.clone(), count(pairs.len(), "vector"));
    if let Some(Pair { old, new, .. }) = moved.iter().find(|it| it.old.len() != it.new.len()) {
        let change = format!("{} -> {} dimensions", old.len(), new.len());
        diff.add_change(
            Effect::Worse,
            format!("the vectors of {check} changed size: {change}"),
            ids,
        );
        return diff.summarise(change, true);
    }
    let movements = pairs.iter().map(|pair| (Movement::between(pair.old, pair.new), pair.to));
    let Some((worst, to)) = movements.min_by(|a, b| a.0.cosine.total_cmp(&b.0.cosine)) else {
        return;
    };
    let cosine = format!("{:.*}", if worst.cosine < 0.99 { 2 } else { 6 }, worst.cosine);
    if worst.cosine < min_cosine {
        let text = format!(
            "{} of {all} moved in {check}: cosine {cosine} for \"{to}\", under min_cosine = {min_cosine}",
            moved.len()
        );
        diff.add_change(Effect::Worse, text, ids);
    } else if let Some(pair) = moved.first() {
        let Movement { old_norm, new_norm, .. } = Movement::between(pair.old, pair.new);
        let text = format!("the vectors of {check} changed norm: {old_norm:.2} -> {new_norm:.2}");
        diff.add_change(Effect::Worse, text, ids);
    }
    if pairs.iter().all(|pair| pair.old == pair.new) {
        return diff.summarise(format!("the same {all}"), false);
    }
    let verdict = if moved.is_empty() { "numeric noise" } else { "not numeric noise" };
    diff.summarise(format!("the lowest cosine of {all} is {cosine}, which is {verdict}"), true);
}

/// Returns the indexes of `scores`, the highest first.
pub fn ranked(scores: &[f64]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..scores.len()).collect();
    order.sort_by(|a, b| scores[*b].total_cmp(&scores[*a]));
    order
}

fn largest_move(old: &[f64], new: &[f64]) -> f64 {
    old.iter().zip(new).map(|(old, new)| (old - new).abs()).fold(0.0, f64::max)
}

/// Says how two rankings of the same documents differ beyond noise, if they do.
pub(super) fn ranking_change(old: &[f64], new: &[f64], same_top: usize) -> Option<String> {
    if old.len() != new.len() {
        return Some(format!("{} -> {} scores", old.len(), new.len()));
    }
    let is_tied = |scores: &[f64], a: usize, b: usize| {
        let largest = scores.iter().fold(0.0, |largest: f64, score| largest.max(score.abs()));
        let near_zero = if largest > 1.0 { TIED_LOGITS } else { TIED_PROBABILITIES * largest };
        let share = TIED_SCORES * scores[a].abs().max(scores[b].abs());
        (scores[a] - scores[b]).abs() <= share.max(near_zero)
    };
    let (before, after) = (ranked(old), ranked(new));
    let mut places = before.iter().zip(&after).take(same_top);
    if places.any(|(&a, &b)| !is_tied(old, a, b) || !is_tied(new, a, b)) {
        let top = |order: &[usize]| {
            let numbers = order.iter().take(same_top.min(10)).map(|index| (index + 1).to_string());
            numbers.collect::<Vec<_>>().join(", ")
        };
        return Some(format!("the top documents were {}, and are {}", top(&before), top(&after)));
    }
    let scale = old.iter().fold(1.0, |largest: f64, score| largest.max(score.abs()));
    let moved = largest_move(old, new);
    (moved > NOISE_IN_SCORE * scale)
        .then(|| format!("the order holds, but a score moved by {moved:.3}"))
}

pub(super) fn judge_ranking(pair: &Pair<Vec<f64>>, same_top: usize, diff: &mut CheckDiff) {
    let (top, moved) = (same_top.min(pair.new.len()), largest_move(pair.old, pair.new));
    match ranking_change(pair.old, pair.new, same_top) {
        Some(change) => {
            let text = format!("another ranking in {}: {change}", diff.check);
            diff.add_change(Effect::Changed, text, [pair.id]);
            diff.summarise(change, true);
        }
        None if moved == 0.0 => diff.summarise(format!("the same top {top} and scores"), false),
        None => diff.summarise(
            format!(
                "the same top {top}; scores moved by at most {moved:.4}, which is numeric noise"
            ),
            true,
        ),
    }
}

//! Whether embeddings and a reranker's scores have moved by more than numeric noise.

pub const DEFAULT_MIN_COSINE: f64 = 0.999;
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
/// Where all scores are small, none may move by more than this share of the largest.
const NOISE_IN_SMALL_SCORE: f64 = 0.5;

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(a, b)| f64::from(*a) * f64::from(*b)).sum()
}

pub fn cosine(old: &[f32], new: &[f32]) -> f64 {
    let cosine = dot(old, new) / (dot(old, old) * dot(new, new)).sqrt();
    if old == new {
        1.0
    } else if cosine.is_nan() {
        0.0
    } else {
        cosine
    }
}

pub fn show_cosine(cosine: f64) -> String {
    format!("{cosine:.*}", if cosine < 0.99 { 2 } else { 6 })
}

/// Says how two vectors differ beyond noise, if they do.
pub fn vector_change(old: &[f32], new: &[f32], min_cosine: f64) -> Option<String> {
    let (cosine, [before, after]) = (cosine(old, new), [old, new].map(|it| dot(it, it).sqrt()));
    if old.len() != new.len() {
        Some(format!("{} -> {} dimensions", old.len(), new.len()))
    } else if cosine < min_cosine {
        let limit = (min_cosine * 1e6).round() / 1e6;
        Some(format!("cosine {}, under min_cosine = {limit}", show_cosine(cosine)))
    } else {
        let is_rescaled = (after - before).abs() > NOISE_IN_NORM * before;
        is_rescaled.then(|| format!("norm {before:.2} -> {after:.2}"))
    }
}

/// Returns the indexes of `scores`, the highest first.
pub fn ranked(scores: &[f64]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..scores.len()).collect();
    order.sort_by(|a, b| scores[*b].total_cmp(&scores[*a]));
    order
}

pub fn largest_move(old: &[f64], new: &[f64]) -> f64 {
    old.iter().zip(new).map(|(old, new)| (old - new).abs()).fold(0.0, f64::max)
}

/// Says how two rankings of the same documents differ beyond noise, if they do. `noise` is how far a
/// score is known to move by itself.
pub fn ranking_change(old: &[f64], new: &[f64], same_top: usize, noise: f64) -> Option<String> {
    if old.len() != new.len() {
        return Some(format!("{} -> {} scores", old.len(), new.len()));
    }
    let largest = |scores: &[f64]| scores.iter().fold(0.0, |most: f64, it| most.max(it.abs()));
    let is_tied = |scores: &[f64], a: usize, b: usize| {
        let largest = largest(scores);
        let near_zero = if largest > 1.0 { TIED_LOGITS } else { TIED_PROBABILITIES * largest };
        let share = TIED_SCORES * scores[a].abs().max(scores[b].abs());
        (scores[a] - scores[b]).abs() <= share.max(near_zero).max(noise)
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
    let (scale, moved) = (largest(old), largest_move(old, new));
    let allowed = (NOISE_IN_SCORE * scale.max(1.0)).min(NOISE_IN_SMALL_SCORE * scale);
    (moved > allowed.max(noise))
        .then(|| format!("the order holds, but a score moved by {moved:.3}"))
}

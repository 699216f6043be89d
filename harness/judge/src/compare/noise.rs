//! Decides whether a loss is real, from one measurement for each boot of each side.
//!
//! Boots differ by a share of the figure, so everything is done on logarithms, with Student's t.

use model::Trend;
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

/// A case with a load is booted at most this often on each side.
pub const MAX_BOOTS: usize = 5;
/// A loss must be this certain, since a comparison tests many figures after each of several boots.
const CERTAINTY_OF_LOSS: f64 = 0.995;
/// It must be this certain that a loss is within the tolerance.
const CERTAINTY_OF_NONE: f64 = 0.95;
/// Two boots that agree better than this do so by chance.
const MIN_NOISE: f64 = 0.005;
/// With one boot a side the noise is unknown, but no steady figure doubles by chance.
const UNMISTAKABLE_LOSS: f64 = std::f64::consts::LN_2;

/// Returns the standard error of the difference between two shares, each given as a count and a total.
pub fn error_between_shares((old, old_total): (f64, f64), (new, new_total): (f64, f64)) -> f64 {
    let pooled = (old + new) / (old_total + new_total);
    (pooled * (1.0 - pooled) * (1.0 / old_total + 1.0 / new_total)).sqrt()
}

pub struct Estimate {
    pub trend: Trend,
    /// The standard deviation between boots, as a share.
    pub noise: Option<f64>,
}

/// Each cost is above zero, and more is worse. NEW's may be up to `allowed` times OLD's. A figure
/// that `is_steady` is one that a few slow requests do not move.
pub fn estimate(old: &[f64], new: &[f64], allowed: f64, is_steady: bool) -> Estimate {
    let logs = |costs: &[f64]| -> Vec<f64> { costs.iter().map(|cost| cost.ln()).collect() };
    let (old, new, tolerance) = (logs(old), logs(new), allowed.ln());
    let loss = new.iter().mean() - old.iter().mean();
    let freedom = (old.len() + new.len()).saturating_sub(2) as f64;
    let Some(student) = StudentsT::new(0.0, 1.0, freedom).ok().filter(|_| freedom >= 2.0) else {
        let trend = if is_steady && loss > UNMISTAKABLE_LOSS.max(2.0 * tolerance) {
            Trend::Worse
        } else if loss > tolerance / 2.0 {
            Trend::Unclear
        } else {
            Trend::NoWorse
        };
        return Estimate { trend, noise: None };
    };
    let squares = |logs: &[f64]| logs.iter().population_variance() * logs.len() as f64;
    let noise = ((squares(&old) + squares(&new)) / freedom).sqrt();
    let error = noise.max(MIN_NOISE) * (1.0 / old.len() as f64 + 1.0 / new.len() as f64).sqrt();
    let is_beyond_noise = loss.abs() > student.inverse_cdf(CERTAINTY_OF_LOSS) * error;
    let trend = if loss.abs() > tolerance && is_beyond_noise {
        if loss > 0.0 { Trend::Worse } else { Trend::Better }
    } else if loss + student.inverse_cdf(CERTAINTY_OF_NONE) * error > tolerance {
        Trend::Unclear
    } else {
        Trend::NoWorse
    };
    Estimate { trend, noise: Some(noise) }
}

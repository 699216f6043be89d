//! How far each figure of a load's step may move, and whether it has.

use model::{Figure, FigureChange, FigureUnit, LoadStep, Trend};
use statrs::statistics::Statistics;

use super::load::StepPair;
use super::noise::estimate;

/// Smaller losses than these are nothing that a user would notice, whatever their share.
const MIN_SECONDS: f64 = 0.005;
const MIN_SECONDS_A_TOKEN: f64 = 0.001;
pub const MIN_GROWTH_BYTES: f64 = 32e6;
const MIN_PEAK_BYTES: f64 = 100e6;
/// A percentile that rests on fewer requests than this is the time of a handful.
const MIN_IN_TAIL: f64 = 5.0;

pub fn speed(pair: &StepPair, tolerance: f64) -> Vec<FigureChange> {
    use Figure::*;
    let mut figures = Vec::new();
    // At a rate, the throughput is that rate, and a slower server shows in its times.
    if pair.old[0].concurrency.is_some() {
        figures.extend([OutputTokensPerSecond, AudioSecondsPerSecond]);
        let [old, new] = [pair.old[0], pair.new[0]].map(LoadStep::throughput_figure);
        figures.extend((old != new || old == RequestsPerSecond).then_some(RequestsPerSecond));
    }
    figures.extend([LatencyP50, TtftP50, TpotP50, MeanRequest, LatencyP95, TtftP95, TpotP95]);
    figures.extend([LatencyP99, TtftP99, TpotP99]);
    figures.into_iter().filter_map(|figure| change(pair, figure, tolerance)).collect()
}

pub fn memory(pair: &StepPair, tolerance: f64) -> Vec<FigureChange> {
    use Figure::*;
    let figures = [MemoryGrowth, GpuMemoryGrowth, PeakMemory, PeakGpuMemory];
    figures.into_iter().filter_map(|figure| change(pair, figure, tolerance)).collect()
}

/// How one figure is judged.
struct Limit {
    /// NEW's cost may be this many times OLD's.
    factor: f64,
    /// True if a few slow requests do not move the figure, so that one boot can show a large loss.
    is_steady: bool,
    /// True if the figure is so noisy that only a loss over the limit is worth further boots.
    is_coarse: bool,
}

fn min_seconds(figure: Figure) -> f64 {
    let is_of_a_token = [Figure::TpotP50, Figure::TpotP95, Figure::TpotP99].contains(&figure);
    if is_of_a_token { MIN_SECONDS_A_TOKEN } else { MIN_SECONDS }
}

fn limit(pair: &StepPair, figure: Figure, before: f64, tolerance: f64) -> Limit {
    use Figure::*;
    let rise = |share: f64, amount: f64| 1.0 + share.max(amount / before);
    let fine = |factor, is_steady| Limit { factor, is_steady, is_coarse: false };
    let coarse = |factor| Limit { factor, is_steady: false, is_coarse: true };
    let least = min_seconds(figure);
    let has_tail = |share: f64| {
        pair.old.iter().chain(&pair.new).all(|it| it.requests as f64 * share >= MIN_IN_TAIL)
    };
    match figure {
        OutputTokensPerSecond | AudioSecondsPerSecond | RequestsPerSecond => {
            let seconds_a_request =
                pair.old[0].concurrency.unwrap_or(1) as f64 / pair.old[0].requests_per_second;
            fine((1.0 / (1.0 - tolerance)).max(1.0 + least / seconds_a_request), true)
        }
        LatencyP50 | TtftP50 | TpotP50 => fine(rise(tolerance, least), true),
        // A few requests that stall move no median.
        MeanRequest => fine(rise(tolerance, least), false),
        LatencyP95 | TtftP95 if has_tail(0.05) => fine(rise(tolerance, least), false),
        TpotP95 if has_tail(0.05) => coarse(rise(5.0 * tolerance, 10.0 * least)),
        LatencyP99 | TtftP99 | TpotP99 if has_tail(0.01) => {
            coarse(rise(5.0 * tolerance, 10.0 * least))
        }
        LatencyP95 | TtftP95 | TpotP95 | LatencyP99 | TtftP99 | TpotP99 => {
            coarse(rise(20.0 * tolerance, 50.0 * least))
        }
        MemoryGrowth | GpuMemoryGrowth => fine(1.0 + tolerance.max(0.01), true),
        PeakMemory => coarse(rise(2.0 * tolerance, MIN_PEAK_BYTES)),
        PeakGpuMemory => coarse(rise(tolerance, MIN_PEAK_BYTES)),
    }
}

fn change(pair: &StepPair, figure: Figure, tolerance: f64) -> Option<FigureChange> {
    let is_growth = [Figure::MemoryGrowth, Figure::GpuMemoryGrowth].contains(&figure);
    // A faster side sends more requests in the same time, so growth is taken over as many as NEW's.
    let requests = pair.new.iter().map(|step| step.requests as f64).mean();
    let value = |step: &&LoadStep| {
        let value = figure.of(step)?;
        if is_growth {
            Some(value * requests / step.requests.max(1) as f64)
        } else {
            (value > 0.0).then_some(value)
        }
    };
    let [old, new] =
        [&pair.old, &pair.new].map(|steps| steps.iter().filter_map(value).collect::<Vec<_>>());
    if old.is_empty() || new.is_empty() {
        return None;
    }
    let (before, after) = (old.iter().mean(), new.iter().mean());
    let cost = |value: &f64| match figure.unit() {
        FigureUnit::PerSecond => 1.0 / value,
        // Growth is often zero, which has no logarithm. With this offset, a rise from zero to
        // `MIN_GROWTH_BYTES` is exactly the tolerance.
        _ if is_growth => value + MIN_GROWTH_BYTES / tolerance.max(0.01),
        _ => *value,
    };
    let costs = |values: &[f64]| values.iter().map(cost).collect::<Vec<_>>();
    let limit = limit(pair, figure, before, tolerance);
    let found = estimate(&costs(&old), &costs(&new), limit.factor, limit.is_steady);
    let is_within_coarse_limit =
        limit.is_coarse && found.trend == Trend::Unclear && after <= limit.factor * before;
    // Times this short differ manyfold by chance, and none of them could hold a loss that counts.
    let is_too_short_to_matter = figure.unit() == FigureUnit::Seconds
        && found.trend == Trend::Unclear
        && new.iter().all(|seconds| *seconds < min_seconds(figure));
    let is_harmless = is_within_coarse_limit || is_too_short_to_matter;
    Some(FigureChange {
        check: pair.check.to_owned(),
        step: pair.old[0].label(),
        figure,
        old: before,
        new: after,
        noise: found.noise,
        boots: old.len().min(new.len()),
        trend: if is_harmless { Trend::NoWorse } else { found.trend },
    })
}

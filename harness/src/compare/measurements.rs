//! Word errors and first-request time, held against their tolerances.

use crate::outcome::{CaseResult, Difference, Effect, Tolerances};
use crate::support::text::duration;

/// Fewer measurements than this on a side say nothing of a timing.
const MEASUREMENTS_NEEDED: usize = 3;
/// A busy machine alone makes a request this much slower.
const JITTER_SECONDS: f64 = 1.0;
/// Keeps a rise of exactly the tolerance within it, whatever the rounding.
const ROUNDING: f64 = 1e-9;

/// Whether NEW's first request looks so much slower that both sides should be measured again.
pub fn timing_needs_repeats(old: &CaseResult, new: &CaseResult, tolerances: &Tolerances) -> bool {
    let measured =
        |case: &CaseResult| case.first_request_seconds().filter(|_| case.status.is_judged());
    measured(old).zip(measured(new)).is_some_and(|(old, new)| is_slower(old, new, tolerances))
}

fn is_slower(before: f64, after: f64, tolerances: &Tolerances) -> bool {
    after > before * tolerances.first_request && after - before > JITTER_SECONDS
}

pub fn first_request(
    old: &[&CaseResult],
    new: &[&CaseResult],
    tolerances: &Tolerances,
) -> Option<Difference> {
    let old = Samples::of(old, CaseResult::first_request_seconds)?;
    let new = Samples::of(new, CaseResult::first_request_seconds)?;
    let repeated = old.count.min(new.count) >= MEASUREMENTS_NEEDED;
    let (effect, evidence) = if is_slower(old.median, new.median, tolerances) {
        match (repeated, new.least > old.most) {
            (false, _) => (Effect::Note, "measured too few times to judge".to_owned()),
            (true, false) => (Effect::Note, "the measurements overlap".to_owned()),
            (true, true) => {
                (Effect::Worse, format!("medians of {} and {} boots", old.count, new.count))
            }
        }
    } else if repeated && is_slower(new.median, old.median, tolerances) && new.most < old.least {
        (Effect::Better, "on every boot".to_owned())
    } else {
        return None;
    };
    let (before, after) = (duration(old.median), duration(new.median));
    Some(Difference { effect, text: format!("first request: {before} -> {after} ({evidence})") })
}

pub fn word_errors(
    old: &[&CaseResult],
    new: &[&CaseResult],
    tolerances: &Tolerances,
) -> Vec<Difference> {
    let difference = |name: &str| {
        let wer = |case: &CaseResult| case.checks.iter().find(|check| check.name == name)?.wer;
        let (old, new) = (Samples::of(old, wer)?, Samples::of(new, wer)?);
        let effect = if new.least - old.most > tolerances.wer + ROUNDING {
            Effect::Worse
        } else if old.least - new.most > tolerances.wer + ROUNDING {
            Effect::Better
        } else {
            return None;
        };
        let (before, after) = (old.median * 100.0, new.median * 100.0);
        Some(Difference {
            effect,
            text: format!("word errors in {name}: {before:.1}% -> {after:.1}%"),
        })
    };
    new.iter()
        .take(1)
        .flat_map(|main| &main.checks)
        .filter_map(|check| difference(&check.name))
        .collect()
}

struct Samples {
    count: usize,
    least: f64,
    median: f64,
    most: f64,
}

impl Samples {
    fn of(attempts: &[&CaseResult], measure: impl Fn(&CaseResult) -> Option<f64>) -> Option<Self> {
        let mut values: Vec<f64> = attempts.iter().filter_map(|attempt| measure(attempt)).collect();
        values.sort_by(f64::total_cmp);
        let (least, most, count) = (*values.first()?, *values.last()?, values.len());
        Some(Self {
            count,
            least,
            median: values[(count - 1) / 2].midpoint(values[count / 2]),
            most,
        })
    }
}

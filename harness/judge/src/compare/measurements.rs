//! Word errors and the times of requests, held against their tolerances.

use model::support::text::duration;
use model::{CaseResult, Difference, Effect, Tolerances};

use super::gaps::Gap;

/// A timing is judged only if each side has been measured on this many boots.
pub const BOOTS_NEEDED: usize = 3;
/// A busy machine alone makes a request this much slower.
const JITTER_SECONDS: f64 = 1.0;
/// This keeps a rise of exactly the tolerance within it, whatever the rounding.
const ROUNDING: f64 = 1e-9;

/// Returns true if a request of NEW looks so much slower that both sides should be booted again.
/// Each slice holds one side's attempts so far.
pub fn timing_needs_repeats(
    old: &[CaseResult],
    new: &[CaseResult],
    tolerances: &Tolerances,
) -> bool {
    let (Some(before), Some(after)) = (old.first(), new.first()) else { return false };
    let mut timings = timings(&[before], &[after]).into_iter();
    new.len() < BOOTS_NEEDED
        && timings.any(|(_, old, new)| is_slower(old.median, new.median, tolerances))
}

fn is_slower(before: f64, after: f64, tolerances: &Tolerances) -> bool {
    after > before * tolerances.first_request && after - before > JITTER_SECONDS
}

/// Returns each timing that both sides have: the first request, and each check's steady requests.
fn timings(old: &[&CaseResult], new: &[&CaseResult]) -> Vec<(String, Samples, Samples)> {
    let mut timings = Vec::new();
    let mut add = |name: String, measure: &dyn Fn(&CaseResult) -> Option<f64>| {
        if let (Some(old), Some(new)) = (Samples::of(old, measure), Samples::of(new, measure)) {
            timings.push((name, old, new));
        }
    };
    add("first request".to_owned(), &CaseResult::first_request_seconds);
    for name in new[0].checks.iter().map(|check| &check.name) {
        let steady = |case: &CaseResult| {
            case.checks.iter().find(|it| it.name == *name)?.latency.steady_seconds
        };
        add(format!("requests of {name}"), &steady);
    }
    timings
}

/// Returns the timings that are clearly worse or better, and those that look worse but prove nothing.
pub fn request_times(
    old: &[&CaseResult],
    new: &[&CaseResult],
    tolerances: &Tolerances,
) -> (Vec<Difference>, Vec<Gap>) {
    let (mut differences, mut gaps) = (Vec::new(), Vec::new());
    for (name, old, new) in timings(old, new) {
        let times = format!("{} -> {}", duration(old.median), duration(new.median));
        let is_repeated = old.count.min(new.count) >= BOOTS_NEEDED;
        if is_slower(old.median, new.median, tolerances) {
            if !is_repeated {
                gaps.push(Gap::for_review(
                    &name,
                    format!("{times}, measured too few times to judge"),
                ));
            } else if new.least <= old.most {
                gaps.push(Gap::for_review(&name, format!("{times}, but the measurements overlap")));
            } else {
                let text =
                    format!("{name}: {times} (medians of {} and {} boots)", old.count, new.count);
                differences.push(Difference { effect: Effect::Worse, text });
            }
        } else if is_repeated
            && is_slower(new.median, old.median, tolerances)
            && new.most < old.least
        {
            differences.push(Difference {
                effect: Effect::Better,
                text: format!("{name}: {times} (on every boot)"),
            });
        }
    }
    (differences, gaps)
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

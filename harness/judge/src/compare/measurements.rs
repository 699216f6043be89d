//! The claims on a case's single figures: times, word errors, and the memory that its log states.

use model::support::text::duration;
use model::{CaseResult, Claim, Outcome, Subject, Tolerances};

use crate::ignored::{IGNORED_FIGURES, is_named};
use crate::rules::median;

/// A time is judged only if each side has been measured on this many boots.
pub const BOOTS_NEEDED: usize = 3;
/// A busy machine alone makes a request this much slower.
const JITTER_SECONDS: f64 = 1.0;
/// A boot is slower if it takes this many times as long, and this many seconds more.
const SLOWER_BOOT: (f64, f64) = (2.0, 20.0);
/// An amount of memory has changed if it is this many times as large, and this many GiB more.
const MORE_MEMORY: (f64, f64) = (1.1, 0.25);
/// This keeps a rise of exactly the tolerance within it, whatever the rounding.
const ROUNDING: f64 = 1e-9;

/// One time that both sides have.
struct Timing {
    name: String,
    old: Samples,
    new: Samples,
    /// The factor and the seconds by which a time must rise to count.
    limit: (f64, f64),
}

/// Names a time of NEW's that looks so much longer that both sides should be booted again.
pub fn slower_timing(
    old: &[&CaseResult],
    new: &[&CaseResult],
    tolerances: &Tolerances,
) -> Option<String> {
    let mut timings = timings(&old[..1], &new[..1], tolerances).into_iter();
    timings
        .find(|it| exceeds(it.old.median, it.new.median, it.limit))
        .map(|it| format!("the {}", it.name))
}

/// Returns true if a request that took `before` seconds has become too slow at `after`.
pub fn is_slower(before: f64, after: f64, tolerances: &Tolerances) -> bool {
    exceeds(before, after, (tolerances.first_request, JITTER_SECONDS))
}

fn exceeds(before: f64, after: f64, (factor, amount): (f64, f64)) -> bool {
    after > before * factor && after - before > amount
}

fn timings(old: &[&CaseResult], new: &[&CaseResult], tolerances: &Tolerances) -> Vec<Timing> {
    let mut timings = Vec::new();
    let mut add = |name: String, limit, measure: &dyn Fn(&CaseResult) -> Option<f64>| {
        if let (Some(old), Some(new)) = (Samples::of(old, measure), Samples::of(new, measure)) {
            timings.push(Timing { name, old, new, limit });
        }
    };
    let limit = (tolerances.first_request, JITTER_SECONDS);
    // A boot that left out the checks began with another request.
    let first_check = |it: &CaseResult| it.checks.first().map(|check| check.name.clone());
    let is_like_main = |it: &CaseResult| first_check(it) == first_check(new[0]);
    // A server that was running already has booted and warmed up unseen.
    add("first request".to_owned(), limit, &|it| {
        it.first_request_seconds().filter(|_| is_like_main(it) && !it.was_running())
    });
    for name in new[0].checks.iter().map(|check| &check.name) {
        add(format!("requests of {name}"), limit, &|it| it.check(name)?.latency.steady_seconds);
        add(format!("first token of {name}"), limit, &|it| {
            it.check(name)?.latency.first_token_seconds
        });
    }
    add("boot time".to_owned(), SLOWER_BOOT, &|it| it.timings.boot.filter(|_| !it.was_running()));
    timings
}

pub fn time_claims(
    old: &[&CaseResult],
    new: &[&CaseResult],
    tolerances: &Tolerances,
) -> Vec<Claim> {
    let claim = |Timing { name, old, new, limit }| {
        let (before, after) = (duration(old.median), duration(new.median));
        let times = format!("{before} -> {after}");
        let is_repeated = old.count.min(new.count) >= BOOTS_NEEDED;
        let (outcome, why) = if !exceeds(old.median, new.median, limit) {
            if is_repeated && exceeds(new.median, old.median, limit) && new.most < old.least {
                (Outcome::Better, format!("{name}: {times} (on every boot)"))
            } else {
                (Outcome::Same, format!("{name}: {times}"))
            }
        } else if !is_repeated {
            (Outcome::NotChecked, format!("{times}, measured too few times to judge"))
        } else if new.least <= old.most {
            (Outcome::NotChecked, format!("{times}, but the measurements overlap"))
        } else {
            let boots = format!("medians of {} and {} boots", old.count, new.count);
            (Outcome::Worse, format!("{name}: {times} ({boots})"))
        };
        Claim::new(Subject::Figure, name, outcome, why).between(before, after).costing(new.median)
    };
    timings(old, new, tolerances).into_iter().map(claim).collect()
}

pub fn word_error_claims(
    old: &[&CaseResult],
    new: &[&CaseResult],
    tolerances: &Tolerances,
) -> Vec<Claim> {
    let claim = |check: &str| {
        let wer = |case: &CaseResult| case.check(check)?.wer;
        let (old, new) = (Samples::of(old, wer)?, Samples::of(new, wer)?);
        let outcome = if new.least - old.most > tolerances.wer + ROUNDING {
            Outcome::Worse
        } else if new.most - old.most > tolerances.wer + ROUNDING {
            Outcome::Changed
        } else if old.least - new.most > tolerances.wer + ROUNDING {
            Outcome::Better
        } else {
            Outcome::Same
        };
        let [before, after] = [&old, &new].map(|it| format!("{:.1}%", it.most * 100.0));
        let name = format!("word errors in {check}");
        let why = format!("{name}: {before} -> {after}");
        let claim = Claim::new(Subject::Figure, name, outcome, why);
        Some(claim.between(before, after).costing(new.most))
    };
    new[0].checks.iter().filter_map(|check| claim(&check.name)).collect()
}

/// Compares each amount of memory that both logs state, such as that of the weights.
pub fn memory_claims(old: &[&CaseResult], new: &[&CaseResult]) -> Vec<Claim> {
    let is_ignored = |name: &str| is_named(name, IGNORED_FIGURES.iter().map(|it| it.0));
    // On a CPU, vLLM logs how far the whole machine's free memory fell, which any other program moves.
    let logs = new[0]
        .log
        .iter()
        .filter(|log| log.facts.get("device").is_none_or(|it| !it.contains("cpu")));
    let names = logs.flat_map(|log| log.measurements.keys());
    let claim = |name: &String| {
        let amount = |case: &CaseResult| case.log.as_ref()?.measurements.get(name).copied();
        let (before, after) = (Samples::of(old, amount)?.most, Samples::of(new, amount)?.most);
        let outcome =
            if exceeds(before, after, MORE_MEMORY) { Outcome::Changed } else { Outcome::Same };
        let why = format!("{name}: {before} -> {after}");
        Some(Claim::new(Subject::Figure, name, outcome, why).between(before, after).costing(after))
    };
    names.filter(|name| name.ends_with("_gib") && !is_ignored(name)).filter_map(claim).collect()
}

struct Samples {
    count: usize,
    least: f64,
    median: f64,
    most: f64,
}

impl Samples {
    fn of(attempts: &[&CaseResult], measure: impl Fn(&CaseResult) -> Option<f64>) -> Option<Self> {
        let values = || attempts.iter().filter_map(|attempt| measure(attempt));
        Some(Self {
            count: values().count(),
            least: values().reduce(f64::min)?,
            median: median(values())?,
            most: values().reduce(f64::max)?,
        })
    }
}

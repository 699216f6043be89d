//! Merges the runs of shards, runners and nights into one result.

use jiff::{SignedDuration, Timestamp};
use model::support::text::count;
use model::{CaseResult, FailOn, Merged, RunReport, SCHEMA};

use super::completeness::{Part, PartCase, Shortfall, is_on, kind_of, shortfalls};
use super::given::{Fleet, FleetVerdict, distinct_runners};
use super::history::history;
use super::last_night::LastNight;
use super::nights::{NIGHT, sort_into_nights};
use super::series::{RunCase, series};
use crate::builds::{BuildFact, mixed_builds};

/// A last night that began longer ago than this means that the nightly has stopped.
const MAX_AGE: SignedDuration = SignedDuration::from_hours(48);

pub fn merge(fleet: &Fleet, required: &[String]) -> FleetVerdict {
    let nights = sort_into_nights(&fleet.runs);
    let last_night = LastNight::new(&nights.runs);
    let reports = || last_night.runs.iter().map(|run| run.report);
    let is_lenient =
        !last_night.runs.is_empty() && reports().all(|report| report.fail_on == FailOn::Failed);
    let fail_on = if is_lenient { FailOn::Failed } else { FailOn::Changed };
    let series = series(&nights.runs, &last_night, fail_on);
    let latest: Vec<RunCase> =
        series.iter().filter_map(|entries| entries.last().copied()).collect();

    let parts = parts(&last_night);
    let mut problems = [last_night.problems(), fleet.damaged.clone()].concat();
    let mut unmet = Vec::new();
    if required.is_empty() {
        let cases = parts.iter().flat_map(|part| &part.cases);
        problems.extend(mixed_builds(cases.map(|case| case.sides[0].1)));
        problems.extend_from_slice(&fleet.empty);
    } else {
        unmet.extend(nights.last_start.and_then(|start| wrong_age(start, fleet.now)));
        unmet.extend(last_night.unfinished_runs());
        let shortfalls = shortfalls(&parts, required);
        unmet.extend(shortfalls.iter().map(|it| describe(it, &latest, fleet.now)));
        // An empty folder may be last night's, and then an earlier night would be taken for the last.
        unmet.extend_from_slice(&fleet.empty);
    }

    let result =
        |entry: &RunCase| CaseResult { gpu: entry.gpu.map(str::to_owned), ..entry.case.clone() };
    let histories = series.iter().filter_map(|it| history(it, fail_on, fleet.describe_build));
    let merged = Merged {
        latest: RunReport {
            schema: SCHEMA,
            warmcheck: env!("CARGO_PKG_VERSION").to_owned(),
            started: reports().map(|report| report.started).min().unwrap_or_default(),
            seconds: reports().map(|report| report.seconds).sum(),
            fail_on,
            problems,
            cases: latest.iter().map(result).collect(),
            ..Default::default()
        },
        unmet,
        runners: distinct_runners(reports().map(|report| &report.runner)),
        nights: nights.count,
        history: histories.collect(),
    };
    FleetVerdict::Nightly(merged, latest.iter().map(|entry| entry.run.source).collect())
}

/// Returns each run of the last night, without the results that a later run replaced.
fn parts<'a>(last_night: &LastNight<'a>) -> Vec<Part<'a>> {
    let mut parts = Vec::new();
    for (index, report) in last_night.runs.iter().map(|run| run.report).enumerate() {
        let current = report.cases.iter().filter(|case| !last_night.is_replaced(index, case));
        let cases = current.map(|case| PartCase {
            name: &case.name,
            gpu: case.gpu.as_deref(),
            is_judged: case.status.is_judged(),
            sides: vec![("", case)],
        });
        let (runner, cases) = (Some(&report.runner), Vec::from_iter(cases));
        // The shards of a runner are one run, so all must have had the same `--engine`.
        let mut facts = Vec::new();
        if let Some((shard, total)) = report.shard
            && cases.iter().any(|case| case.is_judged)
        {
            facts.push(BuildFact {
                subject: format!("the engine of the {} runner", kind_of(runner)),
                value: report.engine.as_deref().unwrap_or("the cases' own"),
                place: format!("in shard {shard}/{total}"),
            });
        }
        let (shard, named_gpus) = (report.shard, &report.named_gpus);
        parts.push(Part { runner, shard, named_gpus, cases, facts });
    }
    parts
}

/// Says why a night that began at `start` cannot be the one that was due, if it cannot.
fn wrong_age(start: Timestamp, now: Timestamp) -> Option<String> {
    if now.duration_since(start) > MAX_AGE {
        Some(format!("the last night is stale: it began {} ago", time_between(start, now)))
    } else if start.duration_since(now) > NIGHT / 2 {
        // It would pass for the last night, and hide the real one.
        Some(format!("a run began {} from now; correct its clock", time_between(now, start)))
    } else {
        None
    }
}

fn time_between(earlier: Timestamp, later: Timestamp) -> String {
    let hours = later.duration_since(earlier).as_hours().max(0) as usize;
    if hours < 48 { count(hours, "hour") } else { count(hours / 24, "day") }
}

fn describe(shortfall: &Shortfall, latest: &[RunCase], now: Timestamp) -> String {
    if let Shortfall::AbsentRunner { wanted } = shortfall {
        let judged = latest.iter().filter(|it| it.case.status.is_judged() && is_on(wanted, it.gpu));
        if let Some(last_seen) = judged.map(|entry| entry.run.report.started).max() {
            let age = time_between(last_seen, now);
            return format!("{shortfall}; its last results are {age} old");
        }
    }
    shortfall.to_string()
}

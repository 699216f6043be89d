//! Merges shards, runners and nights into one result.

mod history;
mod nights;
mod repeats;
mod required;
mod series;

use std::collections::HashSet;

use model::{CaseResult, FailOn, Merged, RunReport, Runner, SCHEMA};

use self::history::history;
use self::nights::DatedRun;
use self::repeats::LastNight;
use self::series::RunCase;
use crate::store::StoredRun;

/// Merges `stored`. Also returns the run that each of the merged cases came from.
pub fn merge<'a>(stored: &'a [StoredRun], required: &[String]) -> (Merged, Vec<&'a StoredRun>) {
    let nights = nights::sort_into_nights(stored);
    let last_night = LastNight::new(&nights.runs);
    let reports = || last_night.runs.iter().map(|run| run.report);
    let is_lenient =
        !last_night.runs.is_empty() && reports().all(|report| report.fail_on == FailOn::Failed);
    let fail_on = if is_lenient { FailOn::Failed } else { FailOn::Changed };

    let series = series::series(&nights.runs, &last_night);
    let latest: Vec<RunCase> =
        series.iter().filter_map(|entries| entries.last().copied()).collect();
    let result =
        |entry: &RunCase| CaseResult { gpu: entry.gpu.map(str::to_owned), ..entry.case.clone() };
    let merged = Merged {
        latest: RunReport {
            schema: SCHEMA,
            warmcheck: env!("CARGO_PKG_VERSION").to_owned(),
            started: reports().map(|report| report.started).min().unwrap_or_default(),
            seconds: reports().map(|report| report.seconds).sum(),
            fail_on,
            problems: last_night.problems(),
            cases: latest.iter().map(result).collect(),
            ..Default::default()
        },
        unmet: required::unmet(required, &last_night, &latest),
        runners: runners(last_night.runs),
        nights: nights.count,
        history: series.iter().filter_map(|entries| history(entries, fail_on)).collect(),
    };
    (merged, latest.iter().map(|entry| nights.runs[entry.index].stored).collect())
}

fn runners(runs: &[DatedRun]) -> Vec<Runner> {
    let mut seen = HashSet::new();
    let mut runners = Vec::new();
    for runner in runs.iter().map(|run| &run.report.runner) {
        if *runner != Runner::default() && seen.insert((&runner.host, &runner.gpus, &runner.driver))
        {
            runners.push(runner.clone());
        }
    }
    runners
}

//! Lines up the results of each case on each kind of hardware.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use model::{CaseResult, FailOn, Status};

use super::last_night::LastNight;
use super::nights::DatedRun;

/// One case's result in one run.
#[derive(Clone, Copy)]
pub struct RunCase<'a> {
    pub run: &'a DatedRun<'a>,
    /// The run's index among all runs.
    index: usize,
    pub case: &'a CaseResult,
    /// The GPU that the case used, or would have used.
    pub gpu: Option<&'a str>,
}

/// Returns one list for each case and kind of hardware. The last result of each gives the verdict.
pub fn series<'a>(
    runs: &'a [DatedRun<'a>],
    last_night: &LastNight,
    fail_on: FailOn,
) -> Vec<Vec<RunCase<'a>>> {
    let mut by_name: BTreeMap<&str, Vec<RunCase>> = BTreeMap::new();
    for (index, run) in runs.iter().enumerate() {
        for case in &run.report.cases {
            let entry = RunCase { run, index, case, gpu: case.gpu.as_deref() };
            by_name.entry(&case.name).or_default().push(entry);
        }
    }
    let earlier_runs = runs.len() - last_night.runs.len();
    let was_retried = |entry: &RunCase| {
        entry.case.status == Status::Error
            && entry.run.is_last_night
            && last_night.was_judged_later(entry.index - earlier_runs, &entry.case.name)
    };
    let mut series = Vec::new();
    for mut entries in by_name.into_values() {
        // Each runner skips the cases of the others.
        if entries.iter().any(|entry| entry.case.status != Status::Skipped) {
            entries.retain(|entry| entry.case.status != Status::Skipped);
        }
        let uses_gpus = infer_gpus(&mut entries);
        let mut by_gpu: BTreeMap<Option<&str>, Vec<RunCase>> = BTreeMap::new();
        for entry in entries {
            // An error whose GPU is unknown would otherwise outlive the run that repeated it.
            if !(uses_gpus && entry.gpu.is_none() && was_retried(&entry)) {
                by_gpu.entry(entry.gpu).or_default().push(entry);
            }
        }
        if let Some(without_gpu) = by_gpu.get_mut(&None) {
            put_worst_runner_last(without_gpu, fail_on);
        }
        // An earlier night's result without a GPU is outdated once the case has run on one.
        let is_stale =
            |entries: &Vec<RunCase>| entries.iter().all(|entry| !entry.run.is_last_night);
        if by_gpu.get(&None).is_some_and(is_stale) && !by_gpu.values().all(is_stale) {
            by_gpu.remove(&None);
        }
        series.extend(by_gpu.into_values());
    }
    series
}

/// Assigns a result that ended before it had a GPU to the one that it would have had, if only one
/// fits. Returns false if the case has never used a GPU.
fn infer_gpus(entries: &mut [RunCase]) -> bool {
    let mut used: BTreeMap<&BTreeSet<&str>, BTreeSet<&str>> = BTreeMap::new();
    for entry in entries.iter() {
        if let Some(gpu) = entry.gpu {
            used.entry(&entry.run.gpus).or_default().insert(gpu);
        }
    }
    if used.is_empty() {
        return false;
    }
    for entry in entries {
        let candidates = used.get(&entry.run.gpus).unwrap_or(&entry.run.gpus);
        if entry.gpu.is_none() && entry.case.timings.boot.is_none() && candidates.len() == 1 {
            entry.gpu = candidates.first().copied();
        }
    }
    true
}

/// Every runner runs a case that needs no GPU, and one's pass must not hide another's failure.
fn put_worst_runner_last(entries: &mut Vec<RunCase>, fail_on: FailOn) {
    let mut last_of_each_runner = BTreeMap::new();
    for (index, entry) in entries.iter().enumerate().filter(|(_, entry)| entry.run.is_last_night) {
        last_of_each_runner.insert(&entry.run.gpus, index);
    }
    let worst = last_of_each_runner.into_values().min_by_key(|&index| {
        let status = entries[index].case.status;
        // Under `--fail-on failed` a change is green, and so must not hide an error.
        (!fail_on.is_red(status) && status != Status::Error, status, Reverse(index))
    });
    if let Some(worst) = worst {
        let worst = entries.remove(worst);
        entries.retain(|entry| !entry.run.is_last_night || entry.run.gpus == worst.run.gpus);
        entries.push(worst);
    }
}

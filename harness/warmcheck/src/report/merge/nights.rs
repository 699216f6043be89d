//! Decides which night each run belongs to, and which runs make up the last one.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::{SignedDuration, Timestamp};
use model::{FailOn, RunReport, Status};

use crate::store::StoredRun;

/// A night takes in every run that starts within this time of its first.
const NIGHT: SignedDuration = SignedDuration::from_hours(20);
/// Runs this shortly before the last night's first are part of it, wherever the night before began.
const SAME_NIGHT: SignedDuration = SignedDuration::from_hours(6);

/// This is a run folder, and its place among the others.
pub struct DatedRun<'a> {
    pub stored: &'a StoredRun,
    pub report: &'a RunReport,
    /// These are the models of the runner's GPUs.
    pub gpus: BTreeSet<&'a str>,
    pub is_last_night: bool,
}

pub struct Nights<'a> {
    pub count: usize,
    /// The runs are in the order in which their results replace each other.
    pub runs: Vec<DatedRun<'a>>,
}

#[derive(Clone, Copy)]
struct RunTimes {
    /// This time decides the night. For a rerun, it is that of the run that it repeats.
    origin: Timestamp,
    /// This time orders the runs of a night. A rerun comes after its original on any clock.
    order: Timestamp,
}

pub fn sort_into_nights(stored: &[StoredRun]) -> Nights<'_> {
    let mut stored: Vec<&StoredRun> = stored.iter().collect();
    stored.sort_by_key(|run| run.report.started);
    let times = run_times(&stored);
    let mut timed: Vec<(RunTimes, &StoredRun)> = times.into_iter().zip(stored).collect();
    timed.sort_by_key(|(times, _)| (times.origin, times.order));

    let mut night_starts: Vec<Timestamp> = Vec::new();
    let mut earlier = LatestStatuses::default();
    for (times, run) in &timed {
        let is_late =
            night_starts.last().is_none_or(|&start| times.origin.duration_since(start) >= NIGHT);
        if is_late && !earlier.suggest_a_rerun(&run.report) {
            night_starts.push(times.origin);
        }
        earlier.record(&run.report);
    }
    let last_start = night_starts.last().copied().unwrap_or_default();
    let cutoff = last_start.checked_sub(SAME_NIGHT).unwrap_or(last_start);
    timed.sort_by_key(|(times, _)| {
        let night = night_starts.partition_point(|&start| start <= times.origin);
        (if times.origin >= cutoff { usize::MAX } else { night }, times.order)
    });
    let mut runs = Vec::new();
    for (times, stored) in timed {
        let report = &stored.report;
        runs.push(DatedRun {
            stored,
            report,
            gpus: gpu_models(report),
            is_last_night: times.origin >= cutoff,
        });
    }
    Nights { count: night_starts.len(), runs }
}

/// Returns the times of each of `runs`, which are sorted by their start.
fn run_times(runs: &[&StoredRun]) -> Vec<RunTimes> {
    let references: Vec<String> = runs.iter().map(|run| run.report.reference()).collect();
    let mut first_folder: HashMap<&str, usize> = HashMap::new();
    for (index, reference) in references.iter().enumerate() {
        first_folder.entry(reference).or_insert(index);
    }
    let mut times = Vec::new();
    for (run, reference) in runs.iter().zip(&references) {
        let origin = runs[first_folder[reference.as_str()]].report.started;
        times.push(RunTimes { origin, order: run.report.started });
    }
    // A slow clock can sort a rerun before its original, so a chain of them takes several passes.
    const PASSES: usize = 4;
    for _ in 0..PASSES {
        for (index, run) in runs.iter().enumerate() {
            let originals =
                run.report.rerun_of.iter().filter_map(|id| first_folder.get(id.as_str()));
            let originals: Vec<RunTimes> = originals.map(|&original| times[original]).collect();
            if let Some(origin) = originals.iter().map(|original| original.origin).max() {
                times[index].origin = origin;
            }
            for original in originals {
                let after = original.order.checked_add(SignedDuration::from_nanos(1));
                times[index].order = times[index].order.max(after.unwrap_or(original.order));
            }
        }
    }
    times
}

fn gpu_models(report: &RunReport) -> BTreeSet<&str> {
    report.runner.gpus.iter().map(String::as_str).collect()
}

/// This holds the latest status of each case on each kind of runner.
#[derive(Default)]
struct LatestStatuses<'a>(BTreeMap<BTreeSet<&'a str>, HashMap<&'a str, Status>>);

impl<'a> LatestStatuses<'a> {
    fn record(&mut self, report: &'a RunReport) {
        let statuses = self.0.entry(gpu_models(report)).or_default();
        statuses.extend(report.cases.iter().map(|case| (case.name.as_str(), case.status)));
    }

    /// Format 1 does not record reruns. Such a run counts as one if it holds only cases that had
    /// gone wrong, and leaves out others.
    fn suggest_a_rerun(&self, report: &'a RunReport) -> bool {
        let Some(before) = self.0.get(&gpu_models(report)) else { return false };
        let went_wrong =
            |&status: &Status| FailOn::Changed.is_red(status) || status == Status::Error;
        report.id.is_none()
            && !report.interrupted
            && (1..before.len()).contains(&report.cases.len())
            && report
                .cases
                .iter()
                .all(|case| before.get(case.name.as_str()).is_some_and(went_wrong))
    }
}

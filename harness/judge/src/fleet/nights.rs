//! Decides which night each run belongs to, and which runs make up the last one.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use model::RunReport;

/// A night takes in every run that starts within this time of its first.
pub const NIGHT: SignedDuration = SignedDuration::from_hours(20);
/// A run that starts at most this long before the last night is part of it too.
const SAME_NIGHT: SignedDuration = SignedDuration::from_hours(6);

pub struct FleetRun<'a> {
    /// Names the run in a message if its runner has no name.
    pub folder: &'a Path,
    pub report: &'a RunReport,
}

/// A run, and its place among the others.
pub struct DatedRun<'a> {
    /// The run's index among those that were given.
    pub source: usize,
    pub folder: &'a Path,
    pub report: &'a RunReport,
    /// The models of the runner's GPUs.
    pub gpus: BTreeSet<&'a str>,
    pub is_last_night: bool,
}

pub struct Nights<'a> {
    pub count: usize,
    pub last_start: Option<Timestamp>,
    /// The runs are in the order in which their results replace each other.
    pub runs: Vec<DatedRun<'a>>,
}

#[derive(Clone, Copy)]
struct RunTimes {
    /// Decides the night. For a rerun, it is the start of the run that it repeats.
    origin: Timestamp,
    /// Orders the runs of a night. A rerun comes after its original on any clock.
    order: Timestamp,
}

pub fn sort_into_nights<'a>(given: &[FleetRun<'a>]) -> Nights<'a> {
    let mut timed: Vec<(usize, RunTimes)> = run_times(given).into_iter().enumerate().collect();
    timed.sort_by_key(|(_, times)| times.origin);
    let mut night_starts: Vec<Timestamp> = Vec::new();
    for (_, times) in &timed {
        if night_starts.last().is_none_or(|&start| times.origin.duration_since(start) >= NIGHT) {
            night_starts.push(times.origin);
        }
    }
    let last_start = night_starts.last().copied();
    let cutoff =
        last_start.and_then(|it| it.checked_sub(SAME_NIGHT).ok()).unwrap_or(Timestamp::MIN);
    timed.sort_by_key(|(_, times)| {
        let night = night_starts.partition_point(|&start| start <= times.origin);
        (if times.origin >= cutoff { usize::MAX } else { night }, times.order)
    });
    let mut runs = Vec::new();
    for (source, times) in timed {
        let FleetRun { folder, report } = given[source];
        let gpus = report.runner.gpus.iter().map(String::as_str).collect();
        runs.push(DatedRun { source, folder, report, gpus, is_last_night: times.origin >= cutoff });
    }
    Nights { count: night_starts.len(), last_start, runs }
}

fn run_times(runs: &[FleetRun]) -> Vec<RunTimes> {
    // The folders that share an id are one run, which began with the first of them.
    let mut first_folder: HashMap<&str, usize> = HashMap::new();
    for (index, run) in runs.iter().enumerate() {
        let Some(id) = &run.report.id else { continue };
        let first = first_folder.entry(id).or_insert(index);
        if run.report.started < runs[*first].report.started {
            *first = index;
        }
    }
    let mut times = Vec::new();
    for run in runs {
        let first = run.report.id.as_deref().map_or(run, |id| &runs[first_folder[id]]);
        times.push(RunTimes { origin: first.report.started, order: run.report.started });
    }
    // A rerun may repeat a rerun, and each pass follows such a chain one step further.
    for _ in runs.iter().filter(|run| !run.report.rerun_of.is_empty()) {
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

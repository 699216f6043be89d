//! Finds the faults of the last night's runs that no later run has cleared.

use std::collections::{HashMap, HashSet};

use model::{CaseResult, Status};

use super::nights::DatedRun;

/// The last night's runs, indexed by the cases that they hold.
pub struct LastNight<'a> {
    pub runs: &'a [DatedRun<'a>],
    /// Each entry is an index into `runs`, and the case's result there.
    results: HashMap<&'a str, Vec<(usize, &'a CaseResult)>>,
    /// The ids of the runs that a finished rerun repeated.
    repeated: HashSet<&'a str>,
}

impl<'a> LastNight<'a> {
    pub fn new(all: &'a [DatedRun<'a>]) -> Self {
        let runs = &all[all.partition_point(|run| !run.is_last_night)..];
        let mut night = Self { runs, results: HashMap::new(), repeated: HashSet::new() };
        for (index, run) in runs.iter().enumerate() {
            for case in &run.report.cases {
                night.results.entry(&case.name).or_default().push((index, case));
            }
            if !run.report.interrupted {
                night.repeated.extend(run.report.rerun_of.iter().map(String::as_str));
            }
        }
        night
    }

    /// Returns the case's statuses in the runs after `runs[index]` that can stand in for it.
    fn later_statuses(&self, index: usize, case: &str) -> impl Iterator<Item = Status> {
        let results = self.results.get(case).into_iter().flatten().rev();
        let later = results.take_while(move |(other, _)| *other > index);
        later
            .filter(move |(other, _)| can_replace(&self.runs[*other], &self.runs[index]))
            .map(|(_, result)| result.status)
    }

    /// Returns true if a later run judged `case` in place of `runs[index]`.
    pub fn was_judged_later(&self, index: usize, case: &str) -> bool {
        self.later_statuses(index, case).any(Status::is_judged)
    }

    /// Returns true if a later run on the same hardware judged `case` in place of `runs[index]`.
    pub fn is_replaced(&self, index: usize, case: &CaseResult) -> bool {
        let mut later = self.results[case.name.as_str()].iter().filter(|(other, _)| *other > index);
        later.any(|(other, result)| {
            result.status.is_judged()
                && result.gpu == case.gpu
                && self.runs[*other].gpus == self.runs[index].gpus
        })
    }

    fn was_repeated_in_full(&self, index: usize) -> bool {
        let cases = &self.runs[index].report.cases;
        !cases.is_empty()
            && cases.iter().all(|case| {
                let mut later = self.later_statuses(index, &case.name);
                later.any(|status| status != Status::Skipped || case.status == Status::Skipped)
            })
    }

    /// Returns true if `runs[index]` was killed or interrupted, and its work was never finished.
    fn is_unfinished(&self, index: usize) -> bool {
        let report = self.runs[index].report;
        if !report.interrupted {
            return false;
        }
        let cut_short: Vec<_> =
            report.cases.iter().filter(|case| case.status == Status::Error).collect();
        if !cut_short.iter().all(|case| self.was_judged_later(index, &case.name)) {
            return true;
        }
        // A killed run of format 1 does not list the cases that it never reached.
        let lists_all_cases = report.id.is_some() || report.problems.is_empty();
        let was_finished = (lists_all_cases && !cut_short.is_empty())
            || report.id.as_deref().is_some_and(|id| self.repeated.contains(id))
            || self.was_repeated_in_full(index);
        !was_finished
    }

    /// Returns one line for each runner whose run was cut short and never finished.
    pub fn unfinished_runs(&self) -> Vec<String> {
        let unfinished = (0..self.runs.len()).filter(|&index| self.is_unfinished(index));
        without_repeats(unfinished.map(|index| {
            format!(
                "the run on {} was killed or interrupted, and no later run finished it",
                runner_name(&self.runs[index])
            )
        }))
    }

    /// Returns the problems of each run that was not done again.
    pub fn problems(&self) -> Vec<String> {
        let mut problems = Vec::new();
        for (index, run) in self.runs.iter().enumerate() {
            let report = run.report;
            let mut own = report.problems.clone();
            // Cases that were cut short are errors, and say so themselves.
            let has_errors = report.cases.iter().any(|case| case.status == Status::Error);
            if report.interrupted && own.is_empty() && !has_errors {
                own.push("the run was interrupted".to_owned());
            }
            let still_counts = if report.interrupted {
                self.is_unfinished(index)
            } else {
                !own.is_empty() && !self.was_repeated_in_full(index)
            };
            if still_counts {
                problems
                    .extend(own.iter().map(|problem| format!("{}: {problem}", runner_name(run))));
            }
        }
        without_repeats(problems)
    }
}

/// Returns true if `later` is another run, on the same kind of runner as `earlier`.
fn can_replace(later: &DatedRun, earlier: &DatedRun) -> bool {
    let has_id = earlier.report.id.is_some();
    // A killed run of format 1 may have lost its list of GPUs.
    let same_gpus = later.gpus == earlier.gpus && (has_id || !earlier.gpus.is_empty());
    let is_same_run = has_id && later.report.id == earlier.report.id;
    !is_same_run && (same_gpus || later.report.runner.host == earlier.report.runner.host)
}

fn runner_name(run: &DatedRun) -> String {
    match run.report.runner.host.as_str() {
        "" => run.folder.display().to_string(),
        host => host.to_owned(),
    }
}

/// The folders of one run all report the same problem.
fn without_repeats(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut seen = HashSet::new();
    lines.into_iter().filter(|line| seen.insert(line.clone())).collect()
}

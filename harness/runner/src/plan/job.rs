//! A job is the work that is done on one allocation of hardware.

use std::collections::HashMap;

use super::case::PlannedCase;
use super::sharing::sharing_key;

#[derive(Clone)]
pub struct Job {
    /// Jobs of a lower rank are prepared and given hardware first.
    pub rank: usize,
    /// The job's cases on each engine: one side for a run, OLD and NEW for a comparison. The cases
    /// of a side launch the same server. No list is empty.
    pub sides: Vec<Vec<PlannedCase>>,
}

impl Job {
    /// Returns the case after which the job is named.
    pub fn first(&self) -> &PlannedCase {
        &self.sides[0][0]
    }
}

/// Makes jobs of `sides`, which hold the same cases in the same order. The longest job comes first.
/// With `share_boots`, cases that launch the same server become one job.
pub fn jobs(
    sides: &[&[PlannedCase]],
    share_boots: bool,
    expected_seconds: impl Fn(&str) -> f64,
) -> Vec<Job> {
    let mut jobs: Vec<Job> = Vec::new();
    let mut job_by_key = HashMap::new();
    for (index, planned) in sides.first().copied().unwrap_or_default().iter().enumerate() {
        let mut at = jobs.len();
        if share_boots && let Some(key) = sharing_key(planned) {
            at = *job_by_key.entry(key).or_insert(at);
        }
        if at == jobs.len() {
            jobs.push(Job { rank: 0, sides: vec![Vec::new(); sides.len()] });
        }
        for (own, side) in jobs[at].sides.iter_mut().zip(sides) {
            own.push(side[index].clone());
        }
    }
    // Each case's time includes the boot that they share, so the times are not added up.
    let size = |job: &Job| {
        let seconds = job.sides[0].iter().map(|planned| expected_seconds(planned.name()));
        (seconds.fold(0.0, f64::max), job.first().case.gpu_count())
    };
    let mut sized: Vec<_> = jobs.into_iter().map(|job| (size(&job), job)).collect();
    sized.sort_by(|(a, _), (b, _)| b.0.total_cmp(&a.0).then(b.1.cmp(&a.1)));
    sized.into_iter().enumerate().map(|(rank, (_, job))| Job { rank, ..job }).collect()
}

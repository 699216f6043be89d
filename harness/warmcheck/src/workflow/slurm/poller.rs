//! One `squeue` for all of a run's jobs, asked less often as the run goes on.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use runner::execute::Executor;
use tokio::sync::{Notify, watch};

use super::client::{self, JobId, JobState};

const MAX_PAUSE: Duration = Duration::from_secs(15);

pub struct JobListing {
    asked: Instant,
    /// `None` if `squeue` failed, which says nothing about any job.
    pub jobs: Option<HashMap<JobId, JobState>>,
}

pub struct Poller {
    latest: watch::Sender<Arc<JobListing>>,
    hurry: Notify,
}

impl Poller {
    pub fn new() -> Self {
        let nothing = JobListing { asked: Instant::now(), jobs: None };
        Self { latest: watch::Sender::new(Arc::new(nothing)), hurry: Notify::new() }
    }

    /// Asks Slurm for ever.
    pub async fn poll(&self, executor: &Executor) {
        let (mut began, mut was_failing) = (Instant::now(), false);
        loop {
            let pause = (began.elapsed() / 20).clamp(Duration::from_millis(300), MAX_PAUSE);
            if tokio::time::timeout(pause, self.hurry.notified()).await.is_ok() {
                began = Instant::now();
            }
            let (asked, jobs) = (Instant::now(), client::jobs().await);
            if !was_failing && let Err(error) = &jobs {
                executor.notice(&format!("squeue failed, and is asked again: {error:#}"));
            }
            was_failing = jobs.is_err();
            self.latest.send_replace(Arc::new(JobListing { asked, jobs: jobs.ok() }));
        }
    }

    /// Asks often again, for a while.
    pub fn hurry(&self) {
        self.hurry.notify_one();
    }

    /// Waits for a listing that was asked for after this call. An earlier one may lack a job that was just submitted.
    pub async fn next(&self) -> Arc<JobListing> {
        let (now, mut listings) = (Instant::now(), self.latest.subscribe());
        // The sender lives as long as `self`.
        let _ = listings.wait_for(|listing| listing.asked >= now).await;
        Arc::clone(&listings.borrow())
    }
}

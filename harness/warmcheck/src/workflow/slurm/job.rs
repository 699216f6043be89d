//! One Slurm job, from `sbatch` to what it reported.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, bail};
use model::support::text::duration;
use model::{Activity, MachineFault, RunReport, Status};
use runner::execute::Executor;
use runner::plan::Job;
use runner::support::clock::{self, Stopwatch};
use tokio::sync::{Mutex, Semaphore};

use super::client::{self, JobId, JobState};
use super::poller::Poller;
use super::script;
use super::spec::Submission;
use super::spool::Spool;

/// How long a cancelled job may take to stop its server and write its log.
const TIME_TO_STOP: Duration = Duration::from_secs(15);
/// How long a file that a node wrote may take to appear here.
const FILE_DELAY: Duration = Duration::from_secs(60);

/// What the Slurm jobs of a batch share.
pub struct SlurmContext<'a> {
    pub executor: &'a Executor,
    pub submission: &'a Submission<'a>,
    pub poller: Poller,
    /// Held during each `sbatch`, so that jobs queue in order and never in a flood.
    pub submitting: Mutex<()>,
    pub cancellations: Semaphore,
}

pub struct SlurmJob<'a> {
    pub context: &'a SlurmContext<'a>,
    pub job: &'a Job,
    pub spool: Spool,
}

pub enum JobOutcome {
    /// The job wrote a report for each side. The text names the job.
    Reported(Vec<RunReport>, String),
    /// The job was refused or got GPUs that do not fit. Other GPUs might do.
    WrongGpus(String),
    Error(String),
}

impl SlurmJob<'_> {
    pub async fn run(&self, request: &[String]) -> JobOutcome {
        let executor = self.context.executor;
        let id = match self.submit(request).await {
            Ok(id) => id,
            Err(_) if executor.interrupt.is_cancelled() => {
                return JobOutcome::Error("interrupted".to_owned());
            }
            // The job may have been queued all the same, so no second one is submitted.
            Err(error) if error.is::<MachineFault>() => {
                return JobOutcome::Error(error.to_string());
            }
            Err(error) => {
                return JobOutcome::WrongGpus(format!("sbatch refused the job: {error:#}"));
            }
        };
        let followed = executor.unless_interrupted(self.follow(id)).await;
        match followed.unwrap_or_else(|interrupted| Err(interrupted.into())) {
            Ok(end) => self.conclude(id, end).await,
            Err(why) => JobOutcome::Error(format!("{why:#}; {}", self.cancel(id).await)),
        }
    }

    fn show(&self, activity: Activity) {
        self.context.executor.progress(self.job.first().name())(activity);
    }

    fn reports(&self) -> Option<Vec<RunReport>> {
        self.spool.reports(self.job.sides.len())
    }

    /// An interrupt never cuts `sbatch` short, since that could leave a job whose id nobody knows.
    async fn submit(&self, request: &[String]) -> Result<JobId> {
        let SlurmContext { executor, submission, poller, submitting, .. } = self.context;
        // The lock is kept while the queue is full, since later jobs would be refused too.
        let _submitting = executor.unless_interrupted(submitting.lock()).await?;
        let mut may_find_room = true;
        loop {
            let sbatch = script::sbatch(self.job, request, &self.spool, executor, submission);
            let sbatch = sbatch.map_err(MachineFault::of)?;
            match client::submit(sbatch).await {
                Err(error) if may_find_room && error.to_string().contains("MaxSubmitJob") => {
                    self.show(Activity::Waiting("room under Slurm's limit on jobs".to_owned()));
                    let listing = executor.unless_interrupted(poller.next()).await?;
                    may_find_room = (listing.jobs.as_ref())
                        .is_none_or(|jobs| jobs.values().any(|job| !job.has_ended()));
                }
                other => return other,
            }
        }
    }

    /// Returns the job's last state, if Slurm still knows it. Fails if the job is to be given up.
    async fn follow(&self, id: JobId) -> Result<Option<JobState>> {
        let SlurmContext { executor, submission, poller, .. } = self.context;
        let patience = executor.settings.gpu_wait;
        let max_silence = script::time_limit(self.job, executor, submission);
        let (mut since_listed, mut since_moving) = (Stopwatch::start(), Stopwatch::start());
        loop {
            let listing = poller.next().await;
            let job = match listing.jobs.as_ref().map(|jobs| jobs.get(&id)) {
                Some(Some(job)) if !job.has_ended() => job,
                Some(last) => return Ok(last.cloned()),
                None if self.reports().is_some() => return Ok(None),
                None if since_listed.elapsed() > max_silence => bail!("squeue keeps failing"),
                None => continue,
            };
            since_listed = Stopwatch::start();
            if !job.is_stuck() {
                since_moving = since_listed;
            } else if since_moving.elapsed() > patience {
                let waited = duration(patience.as_secs_f64());
                bail!("Slurm could not start it for {waited} ({})", job.reason);
            }
            self.show(if job.is_pending() {
                Activity::Waiting(format!("Slurm job {id} ({})", job.reason))
            } else {
                let doing = self.spool.activity(self.job.first().name());
                let doing = doing.as_deref().unwrap_or("starting");
                Activity::Relayed(format!("{doing} (job {id} on {})", job.node))
            });
        }
    }

    /// Cancels the job, and returns a text that says whether that worked.
    async fn cancel(&self, id: JobId) -> String {
        let SlurmContext { poller, cancellations, .. } = self.context;
        let cancelled = {
            let _permit = cancellations.acquire().await;
            clock::timeout(TIME_TO_STOP, client::cancel(id)).await
        };
        if !matches!(cancelled, Some(Ok(()))) {
            return format!("its job may still run: `scancel {id}` failed, so try it again");
        }
        poller.hurry();
        let is_over = |jobs: &HashMap<_, _>| jobs.get(&id).is_none_or(JobState::has_ended);
        let ended = async { while !poller.next().await.jobs.as_ref().is_none_or(is_over) {} };
        clock::timeout(TIME_TO_STOP, ended).await;
        format!("Slurm job {id} was cancelled")
    }

    /// Waits a little for the reports of a job that ran to its end, since NFS shows files late.
    async fn wait_for_reports(&self, state: Option<&str>) -> Option<Vec<RunReport>> {
        let patience = match state {
            Some("COMPLETED") => FILE_DELAY,
            None | Some("FAILED") => FILE_DELAY / 20,
            Some(_) => Duration::ZERO,
        };
        let waiting = Stopwatch::start();
        loop {
            let reports = self.reports();
            if reports.is_some()
                || waiting.elapsed() >= patience
                || self.context.executor.interrupt.is_cancelled()
            {
                return reports;
            }
            clock::sleep(Duration::from_millis(250)).await;
        }
    }

    async fn conclude(&self, id: JobId, end: Option<JobState>) -> JobOutcome {
        let node = end.as_ref().map(|job| job.node.as_str()).filter(|node| !node.is_empty());
        let job = format!("Slurm job {id}{}", node.map_or(String::new(), |it| format!(" on {it}")));
        let state = end.as_ref().map(|job| job.state.as_str());
        let reports = self.wait_for_reports(state).await;
        let cases = || reports.iter().flatten().flat_map(|report| &report.cases);
        let is_whole =
            cases().next().is_some() && reports.iter().flatten().all(|report| !report.interrupted);
        let has_failed = cases().any(|case| case.status == Status::Failed);
        let is_skipped = cases().all(|case| case.status == Status::Skipped);
        let skip_reason =
            if is_skipped { cases().next().map(|it| it.reason.clone()) } else { None };
        let ran_to_its_end = matches!(state, None | Some("COMPLETED" | "FAILED"));
        // Slurm signals the server too, so the results of a job that it stopped cannot be trusted.
        JobOutcome::Error(match (state, reports, skip_reason) {
            (Some("CANCELLED"), ..) => format!("{job} was cancelled"),
            (Some("TIMEOUT"), ..) => format!("{job} ran out of time; set --time in [slurm] args"),
            (_, _, Some(reason)) if ran_to_its_end => {
                return JobOutcome::WrongGpus(format!("{job} got GPUs that do not fit: {reason}"));
            }
            (_, Some(reports), _) if ran_to_its_end && is_whole => {
                return JobOutcome::Reported(reports, job);
            }
            // A build that outgrows its memory has failed, as it would anywhere else.
            (Some("OUT_OF_MEMORY"), Some(reports), _) if is_whole && has_failed => {
                return JobOutcome::Reported(reports, format!("{job}, which ran out of memory"));
            }
            (_, Some(_), _) if ran_to_its_end => format!("{job} was interrupted"),
            (Some("COMPLETED" | "FAILED"), ..) => {
                format!("{job} left no result: {}", self.spool.failure_text())
            }
            (Some(state), ..) => format!("{job} ended as {state}"),
            (None, ..) => format!("{job} is lost: Slurm no longer knows it, and it left no result"),
        })
    }
}

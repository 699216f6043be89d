//! Submits a batch's jobs, and brings their results into its run folders.

use std::path::{Path, PathBuf};

use anyhow::Result;
use futures_util::future::join_all;
use model::support::places::{self, absolute};
use model::{CaseResult, MachineFault, NotRun, RunReport, Runner, Status};
use pep440_rs::Version;
use runner::engine::Pins;
use runner::execute::Executor;
use runner::plan::{self, Job};
use runner::support::process::unique_name;
use suite::Kind;
use tokio::sync::{Mutex, Semaphore};

use super::client;
use super::job::{JobOutcome, SlurmContext, SlurmJob};
use super::offers::SlurmOffers;
use super::poller::Poller;
use super::spec::Submission;
use super::spool::Spool;
use crate::store::RunFolder;
use crate::workflow::local::{announce, not_run};
use crate::workflow::pins::pin_all;

/// The results of each side of a job.
type JobResults = Vec<Vec<CaseResult>>;

/// Returns each job's results, and a description of the nodes that they ran on.
pub async fn run_jobs(
    executor: &Executor,
    jobs: &[Job],
    submission: &Submission<'_>,
) -> (Vec<JobResults>, Runner) {
    let spools = absolute(&submission.folders[0].path).join(format!(".slurm-{}", unique_name()));
    let ended = submit_all(executor, jobs, submission, &spools).await.unwrap_or_else(|why| {
        let end =
            |job| (not_run(executor, job, &submission.batch.mode, submission.folders, &why), None);
        jobs.iter().map(end).collect()
    });
    // The results have been moved out. If this fails, the leftovers only waste space.
    let _ = std::fs::remove_dir_all(&spools);
    let (results, nodes): (Vec<_>, Vec<_>) = ended.into_iter().unzip();
    (results, as_one_runner(nodes.into_iter().flatten().collect()))
}

fn as_one_runner(nodes: Vec<Runner>) -> Runner {
    let mut gpus: Vec<String> = nodes.iter().flat_map(|node| node.gpus.clone()).collect();
    gpus.sort();
    gpus.dedup();
    let mut drivers = nodes.into_iter().filter_map(|node| node.driver);
    let driver = drivers.next().filter(|first| drivers.all(|other| other == *first));
    Runner { host: places::host_name(), gpus, driver }
}

async fn submit_all(
    executor: &Executor,
    jobs: &[Job],
    submission: &Submission<'_>,
    spools: &Path,
) -> Result<Vec<(JobResults, Option<Runner>)>, NotRun> {
    let nodes = executor.unless_interrupted(client::nodes()).await?.map_err(MachineFault::of)?;
    let offers = SlurmOffers::parse(&nodes, &submission.cluster.site.gres);
    let pins = match executor.unless_interrupted(pin_engines(executor, jobs, spools)).await {
        Ok(Ok(pins)) => pins,
        Ok(Err(error)) => {
            executor.notice(&format!("{error:#}; each job resolves its engine for itself"));
            None
        }
        Err(_interrupted) => None,
    };
    let context = SlurmContext {
        executor,
        submission,
        poller: Poller::new(),
        submitting: Mutex::new(()),
        cancellations: Semaphore::new(8),
    };
    let run = async |job: &Job| {
        let ended = submit_job(&context, job, &offers, spools, pins.as_deref()).await;
        submission.batch.announce_end(executor, job, &ended.0);
        ended
    };
    tokio::select! {
        ended = join_all(jobs.iter().map(run)) => Ok(ended),
        () = context.poller.poll(executor) => unreachable!("polling never ends"),
    }
}

/// Jobs may start hours apart, and must all test the build that is current now.
async fn pin_engines(executor: &Executor, jobs: &[Job], spools: &Path) -> Result<Option<PathBuf>> {
    if executor.settings.pins.is_some() || executor.settings.offline {
        return Ok(None);
    }
    let (mut pins, file) = (Pins::default(), spools.join("pins.json"));
    let cases: Vec<_> = jobs.iter().flat_map(|job| job.sides.iter().flatten()).collect();
    for note in pin_all(&mut pins, &executor.cache, &cases).await {
        executor.notice(&note);
    }
    pins.save(&file).map(|()| Some(file))
}

/// Submits the job for one kind of GPU after another, until it gets one that fits.
async fn submit_job(
    context: &SlurmContext<'_>,
    job: &Job,
    offers: &SlurmOffers<'_>,
    spools: &Path,
    pins: Option<&Path>,
) -> (JobResults, Option<Runner>) {
    let SlurmContext { executor, submission, .. } = context;
    let without_report =
        |why| (not_run(executor, job, &submission.batch.mode, submission.folders, &why), None);
    let only_gpu = submission.cluster.only_gpu.as_deref();
    let unknown = vec![None; job.sides.len()];
    let may_fit =
        job.first().case.depends_on_version() || requests(job, &unknown, offers, only_gpu).is_ok();
    let versions = if may_fit { prepare_ahead(executor, job).await } else { unknown };
    let requests = match requests(job, &versions, offers, only_gpu) {
        Ok(requests) => requests,
        Err(why) => return without_report(NotRun::Skipped(why)),
    };
    let mut failure = String::new();
    for (attempt, request) in requests.iter().enumerate() {
        let folder = spools.join(format!("{}-{attempt}", job.rank));
        let spool = Spool { folder, pins: pins.map(Path::to_owned) };
        let slurm_job = SlurmJob { context, job, spool };
        let outcome = slurm_job.run(request).await;
        let mut moved = Ok(());
        for (side, folder) in submission.folders.iter().enumerate() {
            moved = moved.and(slurm_job.spool.move_files(side, job.first().name(), folder));
        }
        match (outcome, moved) {
            (JobOutcome::Reported(reports, name), Ok(())) => {
                return store_results(context, reports, &name);
            }
            (JobOutcome::Reported(..), Err(error)) => {
                return without_report(MachineFault::of(error).into());
            }
            (JobOutcome::Error(why), _) => return without_report(MachineFault(why).into()),
            (JobOutcome::WrongGpus(why), _) => failure = why,
        }
    }
    without_report(MachineFault(failure).into())
}

/// Returns the `sbatch` options for each kind of GPU that could serve all sides of the job.
fn requests(
    job: &Job,
    versions: &[Option<Version>],
    offers: &SlurmOffers,
    only_gpu: Option<&str>,
) -> Result<Vec<Vec<String>>, String> {
    let count_on = |is_model: &dyn Fn(&str) -> bool| {
        let sides = job.sides.iter().zip(versions);
        let counts = sides.map(|(cases, it)| plan::max_gpus(&cases[0].case, it.as_ref(), is_model));
        counts.max().unwrap_or(0)
    };
    match &job.first().case.gpu {
        Some(need) if count_on(&|_| false) > 0 => offers.requests(need, count_on, only_gpu),
        _ => Ok(vec![Vec::new()]),
    }
}

/// Installs and fetches into the shared cache, so that the job does not do so while it holds a GPU.
/// Returns each side's version, where that has become known.
async fn prepare_ahead(executor: &Executor, job: &Job) -> Vec<Option<Version>> {
    let mut versions = Vec::new();
    for cases in &job.sides {
        let case = &cases[0].case;
        // An image would land in this machine's Docker, and `auto` would pick torch for its GPUs.
        let can_prepare_here = matches!(case.engine.kind, Kind::Environment | Kind::Command)
            && case.engine.install.torch_backend.as_deref() != Some("auto");
        let mut version = None;
        // What fails here may work on the node, which reports it if it does not.
        if case.gpu.is_some()
            && can_prepare_here
            && let Ok(prepared) = executor.prepare(cases, job.rank).await
        {
            version = prepared.version;
        }
        versions.push(version);
    }
    versions
}

/// Stores the results that a job judged on its node in the batch's run folders.
fn store_results(
    context: &SlurmContext,
    reports: Vec<RunReport>,
    job_name: &str,
) -> (JobResults, Option<Runner>) {
    let SlurmContext { executor, submission, .. } = context;
    let node = reports.first().map(|report| report.runner.clone());
    let mut results = Vec::new();
    for (mut report, folder) in reports.into_iter().zip(submission.folders) {
        for (round, result) in report.cases.iter_mut().enumerate() {
            result.notes.push(format!("ran as {job_name}"));
            let relative = RunFolder::of_round(&result.name, round);
            if result.status != Status::Skipped
                && let Err(error) = folder.write_result(result, relative)
            {
                result.mark_unsaved(format!("{error:#}"));
            }
            announce(executor, &submission.batch.mode, result, folder);
        }
        results.push(report.cases);
    }
    (results, node)
}

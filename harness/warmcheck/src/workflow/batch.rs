//! Takes cases from a plan to finished run folders. Run, compare and bisect all come through here.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use model::support::places;
use model::{CaseResult, Event, FailOn, MachineFault, RunReport, Runner, SCHEMA, Status};
use runner::execute::Executor;
use runner::plan::{self, Job, PlannedCase, Shard};
use suite::SuiteTexts;

use super::local;
use super::mode::Mode;
use super::preview::Preview;
use super::slurm::{self, SlurmSettings};
use crate::report;
use crate::store::{Durations, RunFolder, infer_gpus};

/// The cases on one engine, and where their results go.
pub struct Side {
    pub cases: Vec<PlannedCase>,
    /// The engine as the user named it, or `None` for the cases' own.
    pub engine: Option<String>,
    pub folder: RunFolder,
}

/// How a command runs its cases.
#[derive(Clone)]
pub struct Batch {
    pub suite: PathBuf,
    /// The suite's text, if it came from the command line and not from files.
    pub texts: Option<SuiteTexts>,
    pub mode: Mode,
    /// This gives the verdict on each case of a comparison as it ends.
    pub preview: Option<Arc<Preview>>,
    /// The cluster that gets the jobs, or `None` if they run on this machine.
    pub slurm: Option<SlurmSettings>,
    /// True if it is the machine's fault when no case runs on a GPU.
    pub require_gpu: bool,
    pub fail_on: FailOn,
    pub shard: Option<Shard>,
    pub rerun_of: Vec<String>,
    pub named_gpus: BTreeMap<String, Vec<String>>,
}

impl Batch {
    /// Describes a batch that runs on this machine, with every option at its default.
    pub fn new(suite: PathBuf, mode: Mode) -> Self {
        Self {
            suite,
            texts: None,
            mode,
            preview: None,
            slurm: None,
            require_gpu: false,
            fail_on: FailOn::default(),
            shard: None,
            rerun_of: Vec::new(),
            named_gpus: BTreeMap::new(),
        }
    }

    /// Returns how long each of `cases` is likely to take on one side, where that is known.
    pub fn expected_seconds(&self, cases: &[PlannedCase]) -> HashMap<String, Option<f64>> {
        let (jobs, durations) = self.jobs(&[cases]);
        let mut expected = HashMap::new();
        for sharing in jobs.iter().map(|job| &job.sides[0]) {
            let seconds = |it: &PlannedCase| {
                if it.runs_here() { durations.expected_seconds(it.name()) } else { 0.0 }
            };
            // Each case's time includes the boot that they share.
            let share = sharing.iter().map(seconds).fold(0.0, f64::max) / sharing.len() as f64;
            let share = share.is_finite().then_some(share);
            expected.extend(sharing.iter().map(|planned| (planned.name().to_owned(), share)));
        }
        expected
    }

    fn jobs(&self, sides: &[&[PlannedCase]]) -> (Vec<Job>, Durations) {
        let runnable = sides[0].iter().filter(|planned| planned.runs_here());
        let durations = Durations::load(&self.suite, runnable.map(PlannedCase::name));
        // A Slurm job has one case, since its time limit and its GPUs are asked for ahead.
        let share_boots = self.mode.shares_boots() && self.slurm.is_none();
        (plan::jobs(sides, share_boots, |case| durations.expected_seconds(case)), durations)
    }

    /// Reports that a job of a comparison has ended. A run has reported each of its results already.
    pub(super) fn announce_end(&self, executor: &Executor, job: &Job, results: &[Vec<CaseResult>]) {
        if let Mode::Compare { .. } = self.mode {
            executor.emit(match self.preview.as_ref().and_then(|it| it.compare(results)) {
                Some(case) => Event::Compared(Box::new(case)),
                None => Event::Idle { case: job.first().name().to_owned() },
            });
        }
    }
}

/// Runs `sides`, which hold the same cases in the same order, and writes and returns the report of
/// each. It fails only before anything has booted.
pub async fn run_batch<const SIDES: usize>(
    executor: &Arc<Executor>,
    batch: &Batch,
    mut sides: [Side; SIDES],
) -> Result<[RunReport; SIDES]> {
    for PlannedCase { case, .. } in sides.iter_mut().flat_map(|side| &mut side.cases) {
        case.probes = executor.settings.probes.clone().or(batch.mode.probes_of(case));
    }
    let mut reports = sides.each_ref().map(|side| report_at_start(executor, batch, side));
    for (side, report) in sides.iter().zip(&reports) {
        side.folder.mark_started(report).map_err(MachineFault::of)?;
    }
    let (jobs, durations) = batch.jobs(&sides.each_ref().map(|side| side.cases.as_slice()));
    let folders: Arc<[RunFolder]> = sides.iter().map(|side| side.folder.clone()).collect();

    let (results, runner) = match &batch.slurm {
        None => (run_here(executor, jobs, batch, &folders).await, reports[0].runner.clone()),
        Some(cluster) => {
            let engines: Vec<_> = sides.iter().map(|side| side.engine.clone()).collect();
            let submission =
                slurm::Submission { cluster, batch, engines: &engines, folders: &folders };
            slurm::run_jobs(executor, &jobs, &submission).await
        }
    };
    for report in &mut reports {
        report.cases.clear();
    }
    for of_job in results {
        for (report, cases) in reports.iter_mut().zip(of_job) {
            report.cases.extend(cases);
        }
    }
    durations.record(&reports[0].cases);
    for (report, folder) in reports.iter_mut().zip(folders.iter()) {
        // The sort is stable, so a case's repeats stay behind its main result.
        report.cases.sort_by(|a, b| a.name.cmp(&b.name));
        report.runner = runner.clone();
        infer_gpus(report);
        report.seconds = Timestamp::now().duration_since(report.started).as_secs_f64();
        // With --keep, Ctrl-C is the normal way to end, so it does not count as an interrupt.
        let is_whole = executor.settings.keeps_failed
            && report.cases.iter().all(|it| it.status != Status::Error);
        report.interrupted = executor.interrupt.is_cancelled() && !is_whole;
        report.problems.extend(missing_gpu(executor, batch, &report.cases));
        match report::write_run(report, &folder.path) {
            Ok(()) => folder.mark_ended(),
            Err(error) => report.problems.push(format!("{error:#}")),
        }
    }
    Ok(reports)
}

/// Returns the report as it stands before any case has ended.
fn report_at_start(executor: &Executor, batch: &Batch, side: &Side) -> RunReport {
    let unfinished = |planned: &PlannedCase| {
        let result = CaseResult {
            file: planned.case.span.path().to_owned(),
            ..CaseResult::unfinished(planned.name())
        };
        match planned.skip_reason.clone() {
            Some(reason) => CaseResult { status: Status::Skipped, reason, ..result },
            None => result,
        }
    };
    RunReport {
        schema: SCHEMA,
        warmcheck: env!("CARGO_PKG_VERSION").to_owned(),
        id: Some(executor.cache.run.clone()),
        rerun_of: batch.rerun_of.clone(),
        engine: side.engine.as_ref().map(|engine| executor.secrets.mask(engine)),
        started: Timestamp::now(),
        runner: Runner {
            host: places::host_name(),
            gpus: executor.inventory.gpus().iter().map(|gpu| gpu.name.clone()).collect(),
            driver: executor.inventory.driver().map(str::to_owned),
        },
        shard: batch.shard.map(Shard::numbers),
        fail_on: batch.fail_on,
        named_gpus: batch.named_gpus.clone(),
        cases: side.cases.iter().map(unfinished).collect(),
        ..RunReport::default()
    }
}

/// Starts every job at once. Each is prepared, and then boots when its hardware is free.
async fn run_here(
    executor: &Arc<Executor>,
    jobs: Vec<Job>,
    batch: &Batch,
    folders: &Arc<[RunFolder]>,
) -> Vec<Vec<Vec<CaseResult>>> {
    let (batch, mut tasks) = (Arc::new(batch.clone()), Vec::new());
    for job in jobs.into_iter().map(Arc::new) {
        let (executor, own_job, batch, folders) =
            (Arc::clone(executor), Arc::clone(&job), Arc::clone(&batch), Arc::clone(folders));
        let task = tokio::spawn(async move {
            let results = local::run_job(&executor, &own_job, &batch.mode, &folders).await;
            batch.announce_end(&executor, &own_job, &results);
            results
        });
        tasks.push((job, task));
    }
    executor.sweep().await;
    let mut results = Vec::new();
    for (job, task) in tasks {
        results.push(task.await.unwrap_or_else(|panic| {
            let fault = MachineFault(format!("warmcheck failed while running it: {panic}"));
            local::not_run(executor, &job, &batch.mode, folders, &fault.into())
        }));
    }
    results
}

fn missing_gpu(executor: &Executor, batch: &Batch, results: &[CaseResult]) -> Option<String> {
    if !batch.require_gpu || results.iter().any(|case| case.gpu.is_some()) {
        return None;
    }
    let why = match batch.slurm {
        Some(_) => "no GPU case ran on Slurm".to_owned(),
        None => executor.settings.site.why_no_gpu_was_used(&executor.inventory),
    };
    Some(format!("a GPU is required, but {why}"))
}

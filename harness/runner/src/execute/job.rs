//! The lifecycle of a job. Every command that boots a server goes through [`execute`].

use futures_util::future::{BoxFuture, join_all};
use model::NotRun;

use super::executor::{Executor, PreparedServer};
use super::observer::{Observer, Purpose, observation_of};
use super::side::SideRunner;
use crate::gpu::{Allocation, GpuOption};
use crate::plan::{self, Job, PlannedCase};
use crate::support::clock::Stopwatch;

/// Prepares the job's engines, allocates its hardware, and boots each side until all of its cases
/// have ended. `observer` gets an observation for every case of every side, in each round.
pub fn execute<'a>(
    executor: &'a Executor,
    job: &'a Job,
    purpose: Purpose,
    observer: &'a mut dyn Observer,
) -> BoxFuture<'a, ()> {
    // Unboxed, this large future would be compiled again in the calling crate.
    Box::pin(run_rounds(executor, job, purpose, observer))
}

async fn run_rounds(executor: &Executor, job: &Job, purpose: Purpose, observer: &mut dyn Observer) {
    let preparations = job.sides.iter().map(|cases| prepare(executor, cases, job.rank));
    let prepared = join_all(preparations).await;
    let stopwatch = Stopwatch::start();
    let mut allocation = match allocate(executor, job, &prepared).await {
        Ok(allocation) => allocation,
        Err(why) => {
            for (side, cases) in job.sides.iter().enumerate() {
                let why = prepared[side].as_ref().err().unwrap_or(&why);
                for planned in cases {
                    observer.observe(side, observation_of(&planned.case, Err(why.clone())));
                }
            }
            return;
        }
    };
    let waited = stopwatch.seconds();
    let mut order: Vec<_> = prepared.iter().flatten().enumerate().collect();
    let mut sides = job.sides.clone();
    loop {
        for &(side, (prepared, _)) in &order {
            let cases = &sides[side];
            let mut runner = SideRunner::new(executor, prepared, cases, side, purpose, waited);
            while !runner.is_done() {
                runner.run_server(&mut allocation, observer).await;
            }
        }
        let Some(doubt) = observer.doubt().filter(|_| !executor.interrupt.is_cancelled()) else {
            return;
        };
        let are_ours = job.sides.iter().all(|cases| !plan::is_remote(&cases[0].case));
        let (again, figure) = (if are_ours { "boot" } else { "are measured" }, &doubt.figure);
        executor
            .notice(&format!("both sides {again} again, to tell noise from a change in {figure}"));
        let narrowed = |cases: &Vec<PlannedCase>| {
            let cases = cases.iter().map(|it| it.for_further_boot(doubt.checks, doubt.speed));
            // Commands are not timed, so they need not run again.
            cases.map(PlannedCase::without_commands).collect()
        };
        sides = job.sides.iter().map(narrowed).collect();
        // A machine that warms up or gets busier must not always hold back the same side.
        order.reverse();
    }
}

type PreparedSide = Result<(PreparedServer, Vec<GpuOption>), NotRun>;

/// Prepares one side, and finds the GPUs that could serve it now that its version is known.
async fn prepare(executor: &Executor, cases: &[PlannedCase], rank: usize) -> PreparedSide {
    if let Some(reason) = &cases[0].skip_reason {
        return Err(NotRun::Skipped(reason.clone()));
    }
    let case = &cases[0].case;
    // A case that fits no GPU needs no install. Planning knew only the GPUs of this machine.
    if !case.depends_on_version() {
        executor.gpu_options(case, None).await?;
    }
    let prepared = executor.prepare(cases, rank).await?;
    let options = executor.gpu_options(case, prepared.version.as_ref()).await?;
    Ok((prepared, options))
}

/// Waits for hardware that serves every side. It fails unless all sides are prepared.
async fn allocate(
    executor: &Executor,
    job: &Job,
    prepared: &[PreparedSide],
) -> Result<Allocation, NotRun> {
    let mut sides = Vec::new();
    for (cases, side) in job.sides.iter().zip(prepared) {
        // Half a comparison is not worth a GPU.
        let Ok((_, options)) = side else {
            return Err(NotRun::Skipped("the other side could not run".to_owned()));
        };
        sides.push((&cases[0].case, options.as_slice()));
    }
    match plan::demand(&sides).map_err(NotRun::Skipped)? {
        Some(demand) => executor.allocate(job.first().name(), demand, job.rank).await,
        None => Ok(Allocation::default()),
    }
}

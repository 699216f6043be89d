//! Runs a load step by step, and watches the server meanwhile.

mod growth;
mod metrics;
mod watch;

use model::gpu::Gpu;
use model::{Activity, CheckResult, ServerFailure};
use suite::{Case, Load};
use watch::LoadWatch;

use super::executor::Executor;
use super::server::Server;
use crate::checks::{LoadRun, StepRun};

pub struct LoadEnd {
    pub result: CheckResult,
    /// How the server died, if it did. The result then holds the steps up to there.
    pub failure: Option<ServerFailure>,
    /// True if the engine was still working when the load ended.
    pub is_engine_moving: bool,
}

/// `spec` is the load as `case` has it on these GPUs.
pub async fn run_load(
    executor: &Executor,
    server: &mut Server,
    case: &Case,
    gpus: &[Gpu],
    spec: &Load,
    mut load: LoadRun<'_>,
) -> LoadEnd {
    let progress = executor.progress(&case.name);
    let (probe, gauge) = (server.probe(), server.memory_gauge());
    let mut watch = LoadWatch::new(probe, gauge, &executor.inventory, gpus, case.timeouts.request);
    let mut failure = None;
    while let Some(step) = load.next_step().filter(|_| failure.is_none()) {
        let show = |step: &StepRun| {
            progress(Activity::UnderLoad {
                step: format!("{} at {}", load.name(), step.label()),
                figures: step.progress(),
            });
        };
        let run_step = async {
            watch.during(load.warm_up(&step), || show(&step)).await;
            while !step.is_over() {
                watch.during(load.measure(&step), || show(&step)).await;
            }
        };
        failure = server.while_alive(run_step).await.err();
        load.record(&step, watch.complete(step.figures()));
    }
    let is_engine_moving = watch.is_engine_moving();
    LoadEnd {
        result: load.finish(&spec.limits, watch.not_checked).await,
        failure,
        is_engine_moving,
    }
}

//! Runs a load step by step, and watches the server meanwhile.

mod growth;
mod metrics;
mod watch;

use model::gpu::Gpu;
use model::{Activity, CheckResult, Claim, Subject};
use suite::{Case, Load, LoadLimits};
use watch::LoadWatch;

use super::executor::Executor;
use super::server::Server;
use super::stop::{Stop, unless_stopped};
use crate::checks::{LoadRun, StepRun};

pub struct LoadEnd {
    pub result: CheckResult,
    /// Why the load ended early, if it did. The result then holds the steps up to there.
    pub stop: Option<Stop>,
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
    let (monitor, gauge) = (server.monitor(), server.memory_gauge());
    let mut watch =
        LoadWatch::new(monitor, gauge, &executor.inventory, gpus, case.timeouts.request);
    let mut stop = None;
    while stop.is_none()
        && let Some(step) = load.next_step()
    {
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
        stop = unless_stopped(executor, server, run_step).await.err();
        if matches!(stop, Some(Stop::Interrupted)) {
            let why = "warmcheck was interrupted before it ended";
            let unfinished = Claim::not_checked(Subject::Figure, step.label(), why);
            let result = load.finish(&LoadLimits::default(), vec![unfinished]).await;
            return LoadEnd { result, stop, is_engine_moving: true };
        }
        load.record(&step, watch.with_readings(step.figures()));
    }
    let is_engine_moving = watch.is_engine_moving();
    LoadEnd { result: load.finish(&spec.limits, watch.not_checked).await, stop, is_engine_moving }
}

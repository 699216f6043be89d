//! `warmcheck prepare`.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use futures_util::future::join_all;
use model::support::text::one_line;
use model::{Event, Exit};
use runner::execute::Executor;
use runner::plan::PlannedCase;
use suite::{Selection, WHICH_CASES};

use super::options::MachineOptions;
use super::plan::select;
use super::runtime::with_executor;
use crate::output::out;
use crate::report::Terminal;
use crate::workflow::Workspace;

#[derive(Debug, clap::Args)]
pub struct PrepareArgs {
    #[command(flatten)]
    selection: Selection,
    /// Prepare this engine instead: a name, a version, image:REFERENCE or wheel:REQUIREMENT
    #[arg(long, value_name = "ENGINE", help_heading = WHICH_CASES)]
    engine: Option<String>,
    /// Also for cases that this machine has no GPU for, as on a cluster's login node
    #[arg(long, help_heading = WHICH_CASES)]
    all: bool,
    #[command(flatten)]
    machine: MachineOptions,
}

pub fn run(args: PrepareArgs, suite: &Path) -> Result<Exit> {
    let workspace = Workspace::open(suite, args.machine.gpus.as_deref())?;
    let mut plan = select(&workspace, &args.selection, None)?;
    plan.retain(|planned| args.all || planned.runs_here());
    let plan = workspace.on_any_machine(plan, args.engine.as_deref())?;
    if plan.is_empty() {
        out("no selected case can run here; --all prepares them anyway");
        return Ok(Exit::NothingRan);
    }
    let terminal = Arc::new(Terminal::new(plan.len()));
    with_executor(&workspace, args.machine.settings(), &terminal, async |executor| {
        let outcomes = join_all(plan.iter().map(|planned| prepare(&executor, planned))).await;
        let exit =
            if outcomes.iter().all(Result::is_ok) { Exit::Green } else { Exit::MachineFault };
        for (planned, outcome) in plan.iter().zip(outcomes) {
            let line = match outcome {
                Ok(build) => format!("ready {}: {build}", planned.name()),
                Err(why) => format!("error {}: {why}", planned.name()),
            };
            out(one_line(&executor.secrets.mask(&line), 2000));
        }
        Ok(if executor.interrupt.is_cancelled() { Exit::Interrupted } else { exit })
    })
}

/// Returns the name of the build that is now ready, or why it is not.
async fn prepare(executor: &Executor, planned: &PlannedCase) -> Result<String, String> {
    let prepared = executor.prepare(std::slice::from_ref(planned), 0).await;
    executor.emit(Event::Idle { case: planned.name().to_owned() });
    let prepared = prepared.map_err(|why| why.to_string())?;
    let build = &prepared.backend.engine().build;
    let name = build.resolved.as_ref().unwrap_or(&build.requested).clone();
    prepared.fetch_error.map_or(Ok(name), Err)
}

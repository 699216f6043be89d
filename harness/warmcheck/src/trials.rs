//! The `cargo test` front: one libtest-mimic trial per case.

use std::collections::HashMap;
use std::path::Path;
use std::process::ExitCode;
use std::sync::{Arc, mpsc};

use anyhow::Result;
use clap::Parser;
use libtest_mimic::{Arguments, Failed, Trial};
use model::support::{hash, places};
use model::{Event, Events, Exit, FailOn, Status};
use runner::engine::docker;
use runner::gpu::Inventory;
use runner::plan::{PlannedCase, is_remote};

use crate::cli::options::{MachineOptions, is_ci, nextest_run};
use crate::cli::runtime;
use crate::output::err;
use crate::report;
use crate::store::RunFolder;
use crate::store::snapshots::SuiteSnapshots;
use crate::workflow::{Batch, Mode, Side, Workspace, run_batch};

/// Without either feature, every case that fits the machine runs.
const RUNS_CPU_CASES: bool = cfg!(feature = "cpu") || !cfg!(feature = "gpu");
const RUNS_GPU_CASES: bool = cfg!(feature = "gpu") || !cfg!(feature = "cpu");

/// Runs the suite in the folder `suite` as a test target, one test per case.
///
/// ```toml
/// [[test]]
/// name = "vllm"
/// harness = false
/// ```
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     warmcheck::test_main("cases")
/// }
/// ```
///
/// A case that this machine lacks the hardware for is listed as ignored. The crate's feature `gpu`
/// runs only the cases that need a GPU, and fails if none can run; `cpu` runs only the others.
/// The exit codes are those of `warmcheck run`.
pub fn test_main(suite: impl AsRef<Path>) -> ExitCode {
    docker::use_current_context();
    crate::cli::conclude(run_trials(suite.as_ref(), &Arguments::from_args()))
}

/// The command line is libtest's, so these come from the environment alone.
#[derive(Parser)]
struct TrialOptions {
    #[command(flatten)]
    options: MachineOptions,
    #[arg(long, env = "WARMCHECK_FAIL_ON", default_value = "changed")]
    fail_on: FailOn,
}

fn run_trials(suite: &Path, arguments: &Arguments) -> Result<Exit> {
    let TrialOptions { options, fail_on } = TrialOptions::try_parse_from(["warmcheck"])?;
    let workspace = Workspace::open(suite, options.gpus.as_deref())?;
    let (plan, inventory) = (workspace.plan(|_| true), &workspace.inventory);
    let missing_gpu = cfg!(feature = "gpu").then(|| missing_gpu(&plan, inventory)).flatten();

    let (mut trials, mut chosen, mut verdicts) = (Vec::new(), Vec::new(), HashMap::new());
    let mut cannot_run = false;
    let is_run = |trial: &Trial| {
        !arguments.list && !arguments.is_filtered_out(trial) && !arguments.is_ignored(trial)
    };
    for planned in plan {
        let (sender, receiver) = mpsc::channel::<Result<(), Failed>>();
        let await_verdict =
            move || receiver.recv().unwrap_or_else(|_| Err("the case did not run".into()));
        let is_wanted = if planned.case.gpu.is_some() { RUNS_GPU_CASES } else { RUNS_CPU_CASES };
        // nextest would take a test that skips itself later for a pass.
        let is_ignored = !planned.runs_here() || !is_wanted;
        let trial = Trial::test(&planned.case.name, await_verdict).with_ignored_flag(is_ignored);
        if is_run(&trial) {
            cannot_run |= !planned.runs_here();
            verdicts.insert(planned.case.name.clone(), sender);
            chosen.push(planned);
        }
        trials.push(trial);
    }
    if let Some(why) = missing_gpu {
        let trial = Trial::test("require-gpu", move || Err(why.into()));
        // A filter must not hide it, except from nextest, which runs it in a process of its own.
        let ignores_filter = !arguments.list && nextest_run().is_none();
        if ignores_filter && !is_run(&trial) {
            err(format_args!("error: {}", no_gpu_text(inventory)));
        }
        cannot_run |= is_run(&trial) || ignores_filter;
        trials.push(trial);
    }
    let exit_if_green = if cannot_run { Exit::MachineFault } else { Exit::Green };
    if chosen.is_empty() {
        let _ = libtest_mimic::run(arguments, trials);
        return Ok(exit_if_green);
    }

    // The cases run as one batch, so that they share boots and GPUs; a trial waits for its own.
    let snapshots = SuiteSnapshots {
        suite: suite.to_owned(),
        locked: is_ci(),
        other_engine: false,
        is_transient: false,
        tolerances: workspace.suite.tolerances,
        last_read: Default::default(),
    };
    snapshots.verify(&chosen)?;
    let mode = Mode::Run { snapshots, retries: 0, isolate: false };
    let batch =
        Batch { fail_on, named_gpus: workspace.named_gpus(), ..Batch::new(suite.to_owned(), mode) };
    let runtime = runtime::runtime()?;
    let _inside = runtime.enter();
    let executor = runtime::executor(&workspace, options.settings(), deliver(verdicts, fail_on))?;
    let side = Side { folder: open_folder(&chosen)?, cases: chosen, engine: None };
    let running = runtime.spawn(async move {
        let reports = run_batch(&executor, &batch, [side]).await;
        // Under nextest, a later case's process may need what this one has not used.
        if nextest_run().is_none() {
            executor.limit_cache();
        }
        reports
    });
    let _ = libtest_mimic::run(arguments, trials);
    let [report] = runtime.block_on(running)??;
    for problem in &report.problems {
        err(format_args!("error: {problem}"));
    }
    let exit = report.exit();
    Ok(if matches!(exit, Exit::Green | Exit::NothingRan) { exit_if_green } else { exit })
}

fn missing_gpu(plan: &[PlannedCase], inventory: &Inventory) -> Option<String> {
    let takes_gpu = |planned: &PlannedCase| {
        planned.case.gpu.is_some() && planned.runs_here() && !is_remote(&planned.case)
    };
    (!plan.iter().any(takes_gpu)).then(|| no_gpu_text(inventory))
}

fn no_gpu_text(inventory: &Inventory) -> String {
    match inventory.absence() {
        Some(why) => format!("the `gpu` feature requires a GPU, but there is no usable GPU: {why}"),
        None => {
            format!("the `gpu` feature requires a GPU case, but none fits {}", inventory.describe())
        }
    }
}

/// Under nextest each case is a process with a run folder of its own, inside one for the run.
fn open_folder(chosen: &[PlannedCase]) -> Result<RunFolder> {
    let out = places::from_env("WARMCHECK_OUT");
    let Some(run) = nextest_run() else { return RunFolder::open(out) };
    let whole = out.map_or_else(|| RunFolder::default_path(&format!("runs/nextest-{run}")), Ok)?;
    let name = &chosen[0].case.name;
    RunFolder::open(Some(whole.join(format!(
        "{}-{}",
        name.replace('/', "-"),
        &hash::key([name])[..6]
    ))))
}

/// Hands each finished case to the trial that waits for it.
fn deliver(verdicts: HashMap<String, mpsc::Sender<Result<(), Failed>>>, fail_on: FailOn) -> Events {
    Arc::new(move |event| {
        let Event::Finished { result, run_folder } = event else { return };
        let is_red = fail_on.is_red(result.status)
            || matches!(result.status, Status::Error | Status::Skipped);
        let verdict =
            if is_red { Err(report::case_text(&result, &run_folder).into()) } else { Ok(()) };
        verdicts.get(&result.name).map(|trial| trial.send(verdict));
    })
}

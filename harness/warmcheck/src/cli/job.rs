//! `warmcheck job`, which `--slurm` submits. It runs one job on the node that Slurm gave it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use model::Exit;
use model::support::text::read_text;
use runner::execute::ExecutorSettings;
use runner::gpu::Inventory;
use suite::Headers;

use super::options::gpu_lock_folder;
use super::runtime::with_executor;
use crate::report::Terminal;
use crate::store::RunFolder;
use crate::workflow::slurm::{ENGINE_VARIABLE, JobSpec};
use crate::workflow::{Batch, Side, Workspace, run_batch};

/// Exits 0 once the job's reports are written, whatever they say.
pub fn run(file: &Path) -> Result<Exit> {
    let spec: JobSpec = serde_json::from_str(&read_text(file, 1 << 20)?)
        .with_context(|| format!("{} is not a job of this warmcheck", file.display()))?;
    let workspace = Workspace::of(
        &spec.suite,
        spec.texts.clone(),
        &Headers::default(),
        Inventory::discover(None),
    )?;
    let side = |index: usize, folder: &PathBuf| {
        let engine = std::env::var(format!("{ENGINE_VARIABLE}{index}")).ok();
        let cases = workspace
            .on_engine(workspace.plan(|case| case.name == spec.case), engine.as_deref())?;
        anyhow::ensure!(!cases.is_empty(), "the case {} is no longer in the suite", spec.case);
        Ok(Side { cases, engine, folder: RunFolder::open(Some(folder.clone()))? })
    };
    let batch = Batch::new(spec.suite.clone(), spec.mode.clone());
    // The node may keep its locks elsewhere than the machine that submitted the job.
    let settings = ExecutorSettings { gpu_lock_folder: gpu_lock_folder(), ..spec.settings.clone() };
    with_executor(&workspace, settings, &Arc::new(Terminal::new(1)), async |executor| {
        match &spec.folders[..] {
            [only] => drop(run_batch(&executor, &batch, [side(0, only)?]).await?),
            [old, new] => drop(run_batch(&executor, &batch, [side(0, old)?, side(1, new)?]).await?),
            _ => bail!("a job has one side or two"),
        }
        Ok(if executor.interrupt.is_cancelled() { Exit::Interrupted } else { Exit::Green })
    })
}

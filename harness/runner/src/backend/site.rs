//! Where a command's servers run, such as this machine or a cluster.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use model::support::secrets::Secrets;
use model::{NotRun, Progress};
use pep440_rs::Version;
use suite::{Case, Engine};

use super::interface::Backend;
use crate::engine::Cache;
use crate::gpu::{Allocation, GpuOption, Inventory};
use crate::support::semaphore::Semaphore;

/// In each method, `inventory` is what [`Self::usable_gpus`] returned.
#[async_trait]
pub trait Site: Send + Sync {
    /// Fails if a file that the case needs is missing, so that no long install comes first.
    fn verify_files(&self, _case: &Case) -> Result<()> {
        Ok(())
    }

    /// Makes the back end that starts the engine's servers here.
    async fn prepare(&self, engine: &Engine, with: Preparation<'_>) -> Result<Arc<dyn Backend>>;

    /// Returns the ways in which the case can get its GPUs, the best first, or why it is skipped.
    async fn gpu_options(
        &self,
        case: &Case,
        version: Option<&Version>,
        inventory: &Inventory,
    ) -> Result<Vec<GpuOption>, NotRun>;

    /// Chooses among `options`, if the site has a scheduler. If not, the job waits in the GPU queue.
    fn assign_gpus(&self, _options: &[GpuOption]) -> Option<Allocation> {
        None
    }

    /// Returns those of this machine's GPUs that the servers can use.
    fn usable_gpus(&self, of_this_machine: Inventory) -> Inventory {
        of_this_machine
    }

    /// Explains a run that `--require-gpu` fails.
    fn why_no_gpu_was_used(&self, inventory: &Inventory) -> String;

    /// Removes what killed runs left, which may hold a GPU. Returns its kind, and the name of each.
    async fn sweep(&self) -> Result<(&'static str, Vec<String>)>;

    /// Returns the secrets in the site's own settings.
    fn secrets(&self) -> Vec<String> {
        Vec::new()
    }
}

/// What a site gets to prepare an engine with.
pub struct Preparation<'a> {
    pub cache: &'a Cache,
    pub secrets: &'a Secrets,
    pub progress: &'a Progress,
    /// Limits the installs on this machine. Of those that wait, the lowest `rank` goes first.
    pub installs: &'a Semaphore,
    pub rank: usize,
}

//! The flags and variables that all commands which boot servers share.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use model::ProbeChoice;
use model::support::places;
use runner::backend::ThisMachine;
use runner::backend::kubernetes::{ClusterSettings, Kubernetes};
use runner::execute::ExecutorSettings;
use runner::plan::PlannedCase;
use suite::gpu::Memory;
use suite::parse_period;

use crate::workflow::slurm::SlurmSettings;
use crate::workflow::{Batch, Mode, Workspace};

/// `--help` lists options under these headings.
pub const HOW_TO_TEST: &str = "How to test";
pub const RESULTS: &str = "Results";

/// This is not under TMPDIR, which differs from user to user.
const GPU_LOCK_FOLDER: &str = "/tmp/warmcheck-gpus";

/// How a command uses the machine.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "This machine")]
pub struct MachineOptions {
    /// Use only these GPUs: indices or UUIDs, separated by commas
    #[arg(long, value_name = "LIST", env = "WARMCHECK_GPUS")]
    pub gpus: Option<String>,
    /// How long to wait for a GPU that someone else is using
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = parse_period, env = "WARMCHECK_GPU_WAIT")]
    gpu_wait: Duration,
    /// Exit 3 unless a GPU case runs
    #[arg(long)]
    require_gpu: bool,
    /// How many cases without a GPU run at once
    #[arg(long, short, value_name = "N", default_value = "1", env = "WARMCHECK_JOBS")]
    jobs: NonZeroUsize,
    /// Download nothing; use what `warmcheck prepare` fetched
    #[arg(long, env = "WARMCHECK_OFFLINE", value_parser = clap::builder::FalseyValueParser::new())]
    offline: bool,
    /// Drop each engine's compile cache before its first boot
    #[arg(long)]
    cold: bool,
    /// Take floating images and requirements as `list --write-pins` resolved them
    #[arg(long, value_name = "FILE", env = "WARMCHECK_PINS")]
    pins: Option<PathBuf>,
    /// The built-in probes to run, whatever the cases say: all, none, or names separated by commas
    #[arg(long, value_name = "LIST", env = "WARMCHECK_PROBES", help_heading = HOW_TO_TEST)]
    probes: Option<ProbeList>,
    #[command(flatten)]
    limit: CacheLimit,
}

#[derive(Debug, Clone, clap::Args)]
pub struct CacheLimit {
    /// Shrink the cache to this size, such as 200GB. What was used longest ago goes first
    #[arg(long, value_name = "SIZE", value_parser = parse_size, env = "WARMCHECK_CACHE_LIMIT")]
    cache_limit: Option<u64>,
}

/// An empty value means no limit, since GitHub Actions gives one for a variable that is not set.
const NO_LIMIT: u64 = u64::MAX;

impl CacheLimit {
    pub fn bytes(&self) -> Option<u64> {
        self.cache_limit.filter(|bytes| *bytes != NO_LIMIT)
    }
}

/// An empty value leaves the choice to the cases.
#[derive(Debug, Clone)]
struct ProbeList(Option<ProbeChoice>);

impl std::str::FromStr for ProbeList {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        Ok(Self(if list.is_empty() { None } else { Some(ProbeChoice::of(list.split(','))?) }))
    }
}

fn parse_size(text: &str) -> Result<u64, String> {
    if text.is_empty() {
        return Ok(NO_LIMIT);
    }
    let size = Memory::parse(text).map(|size| size.bytes);
    size.ok_or_else(|| "write a size above zero in MB, GB or TB, such as 200GB".to_owned())
}

impl MachineOptions {
    pub fn settings(&self) -> ExecutorSettings {
        ExecutorSettings {
            gpu_wait: self.gpu_wait,
            gpu_lock_folder: gpu_lock_folder(),
            cpu_slots: self.jobs.get(),
            shares_cpu_slots: nextest_run().is_some(),
            offline: self.offline,
            cold: self.cold,
            pins: self.pins.clone(),
            keeps_failed: false,
            probes: self.probes.clone().and_then(|list| list.0),
            cache_limit: self.limit.bytes(),
            site: ThisMachine::site(),
        }
    }
}

pub fn gpu_lock_folder() -> PathBuf {
    places::from_env("WARMCHECK_LOCK_DIR").unwrap_or_else(|| GPU_LOCK_FOLDER.into())
}

/// Returns the id of the nextest run that this process is a part of, if it is.
pub fn nextest_run() -> Option<String> {
    std::env::var("NEXTEST_RUN_ID").ok()
}

/// Reads the variable `CI` as insta does.
pub fn is_ci() -> bool {
    std::env::var("CI")
        .is_ok_and(|value| !["", "0", "false"].contains(&value.to_lowercase().as_str()))
}

/// Where a command's cases run.
#[derive(Debug, Clone, clap::Args)]
pub struct SiteOptions {
    #[command(flatten)]
    pub machine: MachineOptions,
    /// Submit each case to Slurm, and wait for the results
    #[arg(long, conflicts_with = "gpus", help_heading = "Clusters")]
    pub slurm: bool,
    /// With --slurm, use only this model of GPU
    #[arg(long, value_name = "MODEL", requires = "slurm", help_heading = "Clusters")]
    slurm_gpu: Option<String>,
    /// Run each server as a Pod, in the cluster of the kubeconfig
    #[arg(long, conflicts_with_all = ["gpus", "slurm"], help_heading = "Clusters")]
    pub kubernetes: bool,
    /// With --kubernetes, use only this model of GPU
    #[arg(long, value_name = "MODEL", requires = "kubernetes", help_heading = "Clusters")]
    kubernetes_gpu: Option<String>,
}

impl SiteOptions {
    /// Returns true if the servers run on other machines, so that this machine's GPUs do not matter.
    pub fn is_cluster(&self) -> bool {
        self.slurm || self.kubernetes
    }

    pub fn settings(&self, workspace: &Workspace) -> Result<ExecutorSettings> {
        let mut settings = self.machine.settings();
        if self.kubernetes {
            let mut cluster = ClusterSettings::load(&workspace.suite.kubernetes, &workspace.root)?;
            cluster.only_gpu.clone_from(&self.kubernetes_gpu);
            settings.site = Arc::new(Kubernetes::new(cluster, settings.gpu_wait));
        }
        Ok(settings)
    }

    pub fn batch(&self, workspace: &Workspace, mode: Mode) -> Result<Batch> {
        let mut batch = Batch::new(workspace.root.clone(), mode);
        batch.require_gpu = self.machine.require_gpu;
        batch.texts.clone_from(&workspace.texts);
        if self.slurm {
            let (site, only_gpu) = (workspace.suite.slurm.clone(), self.slurm_gpu.clone());
            batch.slurm = Some(SlurmSettings { program: std::env::current_exe()?, site, only_gpu });
        }
        Ok(batch)
    }

    /// Moves `plan` to the engine that `choice` names.
    pub fn on_engine(
        &self,
        workspace: &Workspace,
        plan: Vec<PlannedCase>,
        choice: Option<&str>,
    ) -> Result<Vec<PlannedCase>> {
        if self.is_cluster() {
            workspace.on_any_machine(plan, choice)
        } else {
            workspace.on_engine(plan, choice)
        }
    }
}

//! Runs every server in a Pod.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use model::{MachineFault, NotRun};
use pep440_rs::Version;
use suite::{Case, Engine};
use tokio::sync::OnceCell;

use super::cluster::Cluster;
use super::leftovers;
use super::server::PodBackend;
use super::settings::ClusterSettings;
use crate::backend::interface::Backend;
use crate::backend::site::{Preparation, Site};
use crate::gpu::{Allocation, GpuOption, Inventory};

pub struct Kubernetes {
    settings: ClusterSettings,
    gpu_wait: Duration,
    cluster: OnceCell<Result<Arc<Cluster>, MachineFault>>,
}

impl Kubernetes {
    pub fn new(settings: ClusterSettings, gpu_wait: Duration) -> Self {
        Self { settings, gpu_wait, cluster: OnceCell::new() }
    }

    /// Connects once, and remembers a failure too.
    async fn cluster(&self) -> Result<Arc<Cluster>, MachineFault> {
        let connect = async || {
            Cluster::connect(&self.settings, self.gpu_wait).await.map_err(MachineFault::of)
        };
        self.cluster.get_or_init(connect).await.clone()
    }
}

#[async_trait]
impl Site for Kubernetes {
    async fn prepare(&self, engine: &Engine, with: Preparation<'_>) -> Result<Arc<dyn Backend>> {
        Ok(Arc::new(PodBackend::new(self.cluster().await?, engine, with).await?))
    }

    async fn gpu_options(
        &self,
        case: &Case,
        version: Option<&Version>,
        _: &Inventory,
    ) -> Result<Vec<GpuOption>, NotRun> {
        self.cluster().await?.offers.options(case, version)
    }

    /// The model is chosen here, since `[[when]]` needs it. The waiting is left to Kubernetes.
    fn assign_gpus(&self, options: &[GpuOption]) -> Option<Allocation> {
        let best = options.first()?;
        Some(Allocation::in_cluster(vec![best.gpus[0].clone(); best.count]))
    }

    fn usable_gpus(&self, _: Inventory) -> Inventory {
        Inventory::default()
    }

    fn why_no_gpu_was_used(&self, _: &Inventory) -> String {
        "no GPU case ran on Kubernetes".to_owned()
    }

    async fn sweep(&self) -> Result<(&'static str, Vec<String>)> {
        Ok(("Pod", leftovers::sweep(&self.cluster().await?.api).await?))
    }

    fn secrets(&self) -> Vec<String> {
        self.settings.template.secrets()
    }
}

//! Runs servers on this machine, with the back end that each kind of engine needs.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use model::NotRun;
use pep440_rs::Version;
use suite::{Case, Engine, Kind};

use super::container::ContainerBackend;
use super::interface::Backend;
use super::launch::verify_local_model;
use super::process::ProcessBackend;
use super::remote::RemoteBackend;
use super::site::{Preparation, Site};
use crate::engine::docker;
use crate::gpu::{GpuOption, Inventory};
use crate::plan;

pub struct ThisMachine;

impl ThisMachine {
    pub fn site() -> Arc<dyn Site> {
        Arc::new(Self)
    }
}

#[async_trait]
impl Site for ThisMachine {
    fn verify_files(&self, case: &Case) -> Result<()> {
        match &case.engine.kind {
            Kind::Container(image) => ContainerBackend::verify_files(case, image),
            Kind::Environment | Kind::Command => verify_local_model(case),
            Kind::Remote { .. } => Ok(()),
        }
    }

    async fn prepare(&self, engine: &Engine, with: Preparation<'_>) -> Result<Arc<dyn Backend>> {
        Ok(match &engine.kind {
            Kind::Container(image) => Arc::new(ContainerBackend::pull(engine, image, with).await?),
            Kind::Environment => Arc::new(ProcessBackend::install(engine, with).await?),
            Kind::Command => Arc::new(ProcessBackend::find(with.cache, engine)?),
            Kind::Remote { url, log } => Arc::new(RemoteBackend::new(engine, url, log.clone())),
        })
    }

    async fn gpu_options(
        &self,
        case: &Case,
        version: Option<&Version>,
        inventory: &Inventory,
    ) -> Result<Vec<GpuOption>, NotRun> {
        plan::gpu_options(case, version, inventory).map_err(NotRun::Skipped)
    }

    fn why_no_gpu_was_used(&self, inventory: &Inventory) -> String {
        match inventory.absence() {
            Some(why) => format!("there is no usable GPU: {why}"),
            None => format!("no GPU case ran on {}", inventory.describe()),
        }
    }

    async fn sweep(&self) -> Result<(&'static str, Vec<String>)> {
        Ok(("container", docker::sweep().await?))
    }
}

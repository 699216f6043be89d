//! A server's running container.

use std::time::Duration;

use anyhow::{Result, bail};
use async_trait::async_trait;
use futures_util::StreamExt;
use model::ServerExit;

use super::spec::SETUP_FAILED;
use crate::backend::interface::{CompileGauge, Instance, MemoryGauge, Started};
use crate::backend::launch::{COMPILE_CACHES, USUAL_COMPILE_CACHES};
use crate::backend::port::Port;
use crate::engine::docker::{self, Container, ContainerGauges, Spec};

pub struct ContainerInstance {
    container: Container,
    spec: Spec,
    has_setup: bool,
    /// Why Docker could not say how the container ended.
    docker_failure: Option<String>,
    _port: Port,
}

impl ContainerInstance {
    pub async fn start(spec: Spec, port: Port, has_setup: bool) -> Result<Started> {
        let is_published = !spec.shares_host_network();
        docker::open_volumes(&spec).await?;
        let container = Container::start(spec.clone()).await?;
        let mut host_port = port.number;
        // A container that has exited already has no port. Its exit is reported with its log.
        if is_published && let Some(published) = container.host_port(port.number).await? {
            host_port = published;
        }
        let output = container.output().boxed();
        let instance = Self { container, spec, has_setup, docker_failure: None, _port: port };
        Ok(Started::new(instance, format!("http://127.0.0.1:{host_port}"), Some(output)))
    }
}

#[async_trait]
impl Instance for ContainerInstance {
    async fn exited(&mut self) -> ServerExit {
        let exited = self.container.exited().await;
        self.docker_failure = exited.as_ref().err().map(|error| format!("{error:#}"));
        match exited.unwrap_or((-1, false)) {
            (_, true) => ServerExit::OutOfMemory,
            (SETUP_FAILED, _) if self.has_setup => ServerExit::SetupFailed,
            (status @ 129..=159, _) => ServerExit::Signal(status as i32 - 128),
            (status, _) => ServerExit::Status(status),
        }
    }

    async fn verify_undisturbed(&self, _has_failed_request: bool) -> Result<()> {
        self.docker_failure.as_ref().map_or(Ok(()), |why| bail!("{why}"))
    }

    async fn stop(&mut self, grace: Duration) {
        self.container.stop(grace).await;
    }

    async fn remove(self: Box<Self>) {
        self.container.remove().await;
        return_hub_cache(&self.spec).await;
    }

    fn compile_gauge(&self) -> Option<Box<dyn CompileGauge>> {
        Some(Box::new(self.container.gauges()))
    }

    fn memory_gauge(&self) -> Result<Box<dyn MemoryGauge>, &'static str> {
        Ok(Box::new(self.container.gauges()))
    }
}

#[async_trait]
impl MemoryGauge for ContainerGauges {
    async fn bytes(&mut self) -> Option<u64> {
        self.memory().await
    }
}

#[async_trait]
impl CompileGauge for ContainerGauges {
    async fn has_written_within(&self, period: Duration) -> bool {
        let placed = COMPILE_CACHES.map(|(name, _)| format!("${{{name}:+\"${name}\"}}")).join(" ");
        let usual = USUAL_COMPILE_CACHES.join(" ");
        let is_new = format!("-type f -newermt '{} seconds ago'", period.as_secs().max(1));
        self.succeeds(&format!("find {placed} {usual} {is_new} -print -quit | grep -q .")).await
    }
}

/// Gives what the container downloaded to the user. A failure is ignored, since the next container
/// tries again, and a fetch that is refused names the fix.
pub async fn return_hub_cache(spec: &Spec) {
    let _ = docker::return_hub_cache(spec).await;
}

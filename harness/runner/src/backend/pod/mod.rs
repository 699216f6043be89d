//! A server in a Kubernetes Pod. `supervisor.py` is the Pod's first process, and the server its child.

mod control;
mod gpus;
mod image;
mod instance;
mod lines;
mod log;
mod script;
mod spec;
mod start;
mod tunnel;
mod waiting;

use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use image::PodImage;
use model::Progress;
use model::support::hash;
use model::support::secrets::Secrets;
use start::Starter;
use suite::{Case, Engine};
use tokio_util::sync::CancellationToken;

use super::interface::{Backend, Started};
use super::launch::Launch;
use crate::engine::{Cache, Installed, PreparedEngine};
use crate::kubernetes::Cluster;

pub struct PodBackend {
    prepared: PreparedEngine,
    image: PodImage,
    cluster: Arc<Cluster>,
    secrets: Secrets,
}

impl PodBackend {
    pub async fn new(
        cluster: Arc<Cluster>,
        cache: &Cache,
        engine: &Engine,
        secrets: &Secrets,
        progress: &Progress,
    ) -> Result<Self> {
        let image = PodImage::new(cache, engine, &cluster.site.template, progress).await?;
        // What the image holds is known only once a Pod has started.
        let mut prepared =
            PreparedEngine::new(engine, Installed::default(), hash::key([&image.reference]));
        prepared.build.version = image.version.as_ref().map(ToString::to_string);
        prepared.uses_our_hub_cache = false;
        Ok(Self { prepared, image, cluster, secrets: secrets.clone() })
    }
}

#[async_trait]
impl Backend for PodBackend {
    fn engine(&self) -> &PreparedEngine {
        &self.prepared
    }

    async fn start(&self, launch: &Launch<'_>) -> Result<Started> {
        Starter { backend: self, launch }.start_server().await
    }

    fn can_abandon_start(&self) -> bool {
        false
    }

    /// Starts a Pod without a GPU or a server, only to see what it holds.
    async fn ask_version(&self, case: &Case) -> Result<String> {
        let launch = Launch {
            case: &Case { model: None, ..case.clone() },
            gpus: &[],
            job_gpu: None,
            empty_compile_cache: false,
            is_compared: false,
            longest_life: case.timeouts.boot,
            offline: false,
            secrets: &self.secrets,
            progress: &(Arc::new(drop) as Progress),
            // An interrupt drops this future, and the watchdog deletes the Pod.
            interrupt: &CancellationToken::new(),
        };
        let installed = Starter { backend: self, launch: &launch }.look_inside().await?;
        Ok(installed.vllm().context("the image holds no vLLM")?.to_owned())
    }
}

//! The back end of an engine that runs in Pods.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use async_trait::async_trait;
use model::Progress;
use model::support::hash;
use model::support::secrets::Secrets;
use suite::{Case, Engine};
use tokio_util::sync::CancellationToken;

use super::image::PodImage;
use super::start::Starter;
use crate::backend::interface::{Backend, Started};
use crate::backend::kubernetes::cluster::Cluster;
use crate::backend::launch::Launch;
use crate::backend::site::Preparation;
use crate::engine::{Installed, PreparedEngine};

pub struct PodBackend {
    prepared: PreparedEngine,
    image: PodImage,
    cluster: Arc<Cluster>,
    secrets: Secrets,
    is_cold: AtomicBool,
}

impl PodBackend {
    pub async fn new(
        cluster: Arc<Cluster>,
        engine: &Engine,
        with: Preparation<'_>,
    ) -> Result<Self> {
        let image =
            PodImage::new(with.cache, engine, &cluster.settings.template, with.progress).await?;
        // What the image holds is known only once a Pod has started.
        let mut prepared =
            PreparedEngine::new(engine, Installed::default(), hash::key([&image.reference]));
        prepared.build.version = image.version.as_ref().map(ToString::to_string);
        prepared.uses_our_hub_cache = false;
        Ok(Self { prepared, image, cluster, secrets: with.secrets.clone(), is_cold: false.into() })
    }
}

#[async_trait]
impl Backend for PodBackend {
    fn engine(&self) -> &PreparedEngine {
        &self.prepared
    }

    async fn start(&self, launch: &Launch<'_>) -> Result<Started> {
        let empty_compile_cache =
            launch.empty_compile_cache || self.is_cold.load(Ordering::Relaxed);
        let launch = &Launch { empty_compile_cache, ..*launch };
        Starter { cluster: &self.cluster, image: &self.image, launch }.start_server().await
    }

    /// A cache on a cluster's volume is not warmcheck's to drop, so each boot gets an empty one.
    async fn drop_compile_cache(&self) -> Result<()> {
        self.is_cold.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn can_abandon_start(&self) -> bool {
        false
    }

    /// Starts a Pod without a GPU or a server, only to see what it holds.
    async fn ask_version(&self, case: &Case) -> Result<String> {
        let launch = &Launch {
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
        let installed =
            Starter { cluster: &self.cluster, image: &self.image, launch }.look_inside().await?;
        Ok(installed.vllm().context("the image holds no vLLM")?.to_owned())
    }
}

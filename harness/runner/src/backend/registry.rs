//! Chooses the back end for an engine, and prepares each engine once in a run.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, anyhow};
use model::Progress;
use model::support::secrets::Secrets;
use suite::{Case, Engine, Kind};
use tokio::sync::OnceCell;

use super::container::ContainerBackend;
use super::interface::Backend;
use super::pod::PodBackend;
use super::process::ProcessBackend;
use super::remote::RemoteBackend;
use crate::engine::{COMPILE, Cache};
use crate::kubernetes::Cluster;
use crate::support::semaphore::Semaphore;

/// This many keep a large machine's GPUs busy without thrashing its disk.
const CONCURRENT_INSTALLS: usize = 8;

/// A failure is remembered too, so that twenty cases do not try one broken download twenty times.
type Preparation = Arc<OnceCell<Result<Arc<dyn Backend>, String>>>;

pub struct Backends {
    cache: Cache,
    secrets: Secrets,
    /// True if each engine's compile cache is dropped before its first boot.
    cold: bool,
    preparations: Mutex<HashMap<Engine, Preparation>>,
    installs: Semaphore,
}

impl Backends {
    pub fn new(cache: Cache, secrets: Secrets, cold: bool) -> Self {
        let installs = Semaphore::new(CONCURRENT_INSTALLS);
        Self { cache, secrets, cold, preparations: Mutex::default(), installs }
    }

    /// Returns the back end of the case's engine, which is a Pod if there is a `cluster`. Of the
    /// installs that wait, the lowest `rank` goes first.
    pub async fn prepare(
        &self,
        case: &Case,
        cluster: Option<Arc<Cluster>>,
        rank: usize,
        progress: &Progress,
    ) -> Result<Arc<dyn Backend>> {
        // A missing file is reported at once, and not after a long install.
        match &case.engine.kind {
            _ if cluster.is_some() => {}
            Kind::Container(image) => ContainerBackend::verify_files(case, image)?,
            Kind::Environment | Kind::Command => ProcessBackend::verify_files(case)?,
            Kind::Remote { .. } => {}
        }
        let preparation = {
            let mut all = self.preparations.lock().unwrap_or_else(PoisonError::into_inner);
            Arc::clone(all.entry(case.engine.clone()).or_default())
        };
        let first_time = async || {
            let prepared = match cluster {
                Some(cluster) => {
                    let backend = PodBackend::new(
                        cluster,
                        &self.cache,
                        &case.engine,
                        &self.secrets,
                        progress,
                    );
                    backend.await.map(|backend| Arc::new(backend) as Arc<dyn Backend>)
                }
                None => self.prepare_engine(&case.engine, rank, progress).await,
            };
            prepared.map_err(|error| format!("{error:#}"))
        };
        preparation.get_or_init(first_time).await.clone().map_err(|message| anyhow!(message))
    }

    async fn prepare_engine(
        &self,
        engine: &Engine,
        rank: usize,
        progress: &Progress,
    ) -> Result<Arc<dyn Backend>> {
        let cache = &self.cache;
        let backend: Arc<dyn Backend> = match &engine.kind {
            Kind::Container(image) => {
                let _permit = self.installs.acquire(rank).await;
                Arc::new(ContainerBackend::pull(cache, engine, image, progress).await?)
            }
            Kind::Environment => {
                let permit = self.installs.acquire(rank).await;
                Arc::new(ProcessBackend::install(cache, engine, permit.ahead, progress).await?)
            }
            Kind::Command => Arc::new(ProcessBackend::find(cache, engine)?),
            Kind::Remote { url, log } => Arc::new(RemoteBackend::new(engine, url, log.clone())),
        };
        if self.cold {
            backend.drop_compile_cache().await?;
        }
        cache.usage.hold(COMPILE, &backend.engine().key).await;
        Ok(backend)
    }
}

//! A server in a Docker container, from an `image` or a `dockerfile` engine.

mod instance;
mod model_mounts;
mod spec;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail};
use async_trait::async_trait;
use instance::{ContainerInstance, return_hub_cache};
use suite::{Case, Engine, Image, ImageSource};

use super::interface::{Backend, Started};
use super::launch::{Launch, verify_local_model};
use super::port::Port;
use super::site::Preparation;
use crate::engine::docker::{self, Daemon, PreparedImage, Spec};
use crate::engine::{Cache, PreparedEngine};
use crate::gpu::{self, GpuOption, Inventory};

/// A case that sets one of these variables is allowed to try a driver that is too old for its image.
const DRIVER_WAIVERS: [&str; 2] = ["NVIDIA_DISABLE_REQUIRE", "VLLM_ENABLE_CUDA_COMPATIBILITY"];

pub struct ContainerBackend {
    prepared: PreparedImage,
    /// The image as the case describes it.
    image: Image,
    daemon: Daemon,
    cache: Cache,
}

impl ContainerBackend {
    /// Pulls or builds the engine's image.
    pub async fn pull(engine: &Engine, image: &Image, with: Preparation<'_>) -> Result<Self> {
        let _permit = with.installs.acquire(with.rank).await;
        let prepared = docker::prepare(with.cache, engine, image, with.progress).await?;
        let daemon = docker::examine().await?;
        Ok(Self { prepared, image: image.clone(), daemon, cache: with.cache.clone() })
    }

    pub fn verify_files(case: &Case, image: &Image) -> Result<()> {
        for mount in &image.mounts {
            if !mount.is_volume() && !Path::new(&mount.host).exists() {
                bail!(
                    "{} does not exist on this machine; make it, or correct the engine's `mounts`",
                    mount.host
                );
            }
        }
        // An image that is built for the case may hold the model itself.
        let is_built = matches!(image.source, ImageSource::Dockerfile { .. });
        if is_built || case.local_model().is_some_and(|model| spec::is_mounted(image, model)) {
            return Ok(());
        }
        verify_local_model(case)
    }
}

#[async_trait]
impl Backend for ContainerBackend {
    fn engine(&self) -> &PreparedEngine {
        &self.prepared.engine
    }

    async fn start(&self, launch: &Launch<'_>) -> Result<Started> {
        let (port, local) = (Port::reserve()?, &self.prepared.image);
        let mut spec = spec::for_server(launch, &self.image, local, port.number)?;
        spec.by_cdi = self.daemon.needs_cdi();
        if !launch.empty_compile_cache {
            docker::add_compile_cache(&mut spec, local, docker::compile_volume(&self.engine().key));
        }
        let script =
            spec::script(&spec, local.digest.as_ref().unwrap_or(&local.name), launch, port.number);
        let has_setup = !launch.case.engine.setup.is_empty();
        let started = ContainerInstance::start(spec, port, has_setup).await?;
        Ok(Started { script, notes: launch.notes(), ..started })
    }

    fn can_abandon_start(&self) -> bool {
        false
    }

    /// Checks that the driver can run the image's CUDA version, and tries the container toolkit.
    async fn verify_gpus(
        &self,
        case: &Case,
        options: &[GpuOption],
        inventory: &Inventory,
    ) -> Result<()> {
        let Some(first) = options.first() else { return Ok(()) };
        let (daemon, image) = (&self.daemon, &self.prepared.image);
        daemon.verify_gpu_requests()?;
        let is_waived =
            DRIVER_WAIVERS.iter().any(|name| case.env.get(*name).is_some_and(|value| value != "0"));
        // Only the toolkit's hook enforces the image's own requirement; CDI does not.
        let is_enforced = !daemon.needs_cdi() && image.variable("NVIDIA_DISABLE_REQUIRE").is_none();
        let required = if is_enforced { image.variable("NVIDIA_REQUIRE_CUDA") } else { None };
        let cuda = image.variable("CUDA_VERSION");
        let problem = |gpu| gpu::driver_problem(inventory, gpu, required, cuda);
        let mut gpus = options.iter().flat_map(|option| &option.gpus);
        if !is_waived
            && let Some(problem_of_first) = gpus.next().and_then(problem)
            && gpus.all(|gpu| problem(gpu).is_some())
        {
            bail!(problem_of_first);
        }
        if daemon.has_toolkit_hook() || daemon.offers_gpus_by_cdi() {
            return Ok(());
        }
        // Showing a GPU to a container that does nothing takes none of its memory.
        let gpu_uuids = first.gpus.iter().take(first.count).map(|gpu| gpu.uuid.clone()).collect();
        let by_cdi = daemon.needs_cdi();
        docker::verify_gpu_access(Spec { gpu_uuids, by_cdi, ..Spec::of(&image.id) }).await
    }

    async fn run_python(
        &self,
        case: &Case,
        arguments: Vec<String>,
    ) -> Result<Option<(i64, String)>> {
        let mut spec =
            spec::with_hub_access(case, &self.image, &self.prepared.image, BTreeMap::new())?;
        spec.argv = [vec![self.prepared.python.clone()], arguments].concat();
        docker::open_volumes(&spec).await?;
        let ran = docker::run_to_end(spec.clone()).await?;
        return_hub_cache(&spec).await;
        Ok(Some(ran))
    }

    async fn drop_compile_cache(&self) -> Result<()> {
        let key = &self.engine().key;
        self.cache.once_per_machine(&format!("cold-{key}"), docker::drop_compile_cache(key)).await
    }
}

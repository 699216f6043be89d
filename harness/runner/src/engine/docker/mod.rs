//! Images and containers.

mod caches;
mod client;
mod container;
mod context;
mod derive;
mod dockerfile;
mod eviction;
mod image;
mod network;
mod owner;
mod probe;
mod pull;

use anyhow::{Context, Result};
pub use caches::{add_compile_cache, add_hub_cache, open_volumes, return_hub_cache, volume_opener};
pub use client::{Daemon, describe};
pub use container::{Container, ContainerMemory, Spec, run_to_end, verify_handover};
pub use context::{describe_context, use_current_context};
pub use derive::apt_command;
pub use eviction::evict;
pub use image::LocalImage;
use model::Progress;
use model::support::hash;
pub use network::add_network_settings;
pub use owner::sweep;
pub use probe::command as probe_command;
pub use pull::{in_registry, is_floating, release_in_tag};
use suite::{Engine, Image, ImageSource, split_reference};

use super::cache::Cache;
use super::prepared::PreparedEngine;

/// Pulls or builds the engine's image, and looks at what it holds.
pub async fn prepare(
    cache: &Cache,
    engine: &Engine,
    image: &Image,
    progress: &Progress,
) -> Result<(PreparedEngine, LocalImage)> {
    let docker = client::connect().await?;
    let (mut chosen, mut resolved) = match &image.source {
        ImageSource::Reference(reference) => {
            let reference = cache.pins.image(reference).unwrap_or(reference);
            let pulled = pull::obtain(&docker, cache, reference, progress).await?;
            (pulled.clone(), pulled.digest)
        }
        ImageSource::Dockerfile { file, context } => {
            dockerfile::build(&docker, cache, file, context, progress).await?
        }
    };
    if !engine.install.is_empty() || !image.apt.is_empty() {
        let derived = derive::obtain(&docker, cache, &chosen, engine, image, progress).await;
        let (derived, wheel) =
            derived.with_context(|| format!("cannot install over {}", image.source))?;
        resolved = match (resolved, wheel) {
            (Some(digest), Some(wheel)) => Some(format!("{wheel} over {digest}")),
            (digest, wheel) => digest.or(wheel),
        };
        chosen = derived;
    }
    let contents =
        probe::contents(cache, &chosen.id, engine.command.as_deref(), &image.mounts).await?;
    let local = LocalImage {
        name: chosen.digest.clone().unwrap_or_else(|| chosen.name.clone()),
        python: contents.python.unwrap_or_else(|| "python3".to_owned()),
        require_cuda: chosen
            .variable("NVIDIA_REQUIRE_CUDA")
            .filter(|_| chosen.variable("NVIDIA_DISABLE_REQUIRE").is_none()),
        cuda_version: chosen.variable("CUDA_VERSION"),
        daemon: describe(&docker).await?,
        user: chosen.unprivileged_user(),
        variables: chosen.variables,
        id: chosen.id,
    };
    let key = hash::key([&local.id]);
    let mut prepared = PreparedEngine::new(engine, contents.installed, key);
    prepared.uses_our_hub_cache = local.user.is_none();
    prepared.build.resolved = resolved.or(prepared.build.resolved);
    if let (None, ImageSource::Reference(reference)) = (&prepared.build.version, &image.source) {
        prepared.build.version = split_reference(reference).1.and_then(pull::release_in_tag);
    }
    Ok((prepared, local))
}

/// Returns the Docker volume that keeps an image's compiled graphs between boots.
pub fn compile_volume(engine_key: &str) -> String {
    format!("{}{engine_key}", owner::VOLUME_PREFIX)
}

pub async fn drop_compile_cache(engine_key: &str) -> Result<()> {
    let docker = client::connect().await?;
    let options = None::<testcontainers::bollard::query_parameters::RemoveVolumeOptions>;
    match docker.remove_volume(&compile_volume(engine_key), options).await {
        Err(error) if !client::is_not_found(&error) => {
            Err(error).context("cannot drop the compile cache")
        }
        _ => Ok(()),
    }
}

/// Returns what Docker says of this machine, or why Docker cannot be used.
pub async fn examine() -> Result<Daemon> {
    describe(&client::connect().await?).await
}

//! Images and containers.

mod caches;
mod client;
mod container;
mod context;
mod derive;
mod dockerfile;
mod eviction;
mod network;
mod owner;
mod probe;
mod pull;

use anyhow::{Context, Result};
pub use caches::{add_compile_cache, add_hub_cache, open_volumes, return_hub_cache, volume_opener};
pub use client::{Daemon, examine};
pub use container::{Container, ContainerGauges, Spec, run_to_end, verify_gpu_access};
pub use context::{describe_context, use_current_context};
pub use derive::apt_command;
pub use eviction::{compile_volume, drop_compile_cache, evict};
use model::Progress;
use model::support::hash;
pub use network::add_network_settings;
pub use owner::sweep;
pub use probe::command as probe_command;
pub use pull::{LocalImage, in_registry, is_floating, release_in_tag};
use suite::{Engine, Image, ImageSource, split_reference};

use super::cache::Cache;
use super::prepared::PreparedEngine;

/// An engine's image, ready to run.
pub struct PreparedImage {
    pub engine: PreparedEngine,
    pub image: LocalImage,
    /// The interpreter that has vLLM.
    pub python: String,
}

/// Pulls or builds the engine's image, and looks at what it holds.
pub async fn prepare(
    cache: &Cache,
    engine: &Engine,
    image: &Image,
    progress: &Progress,
) -> Result<PreparedImage> {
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
    let mut prepared = PreparedEngine::new(engine, contents.installed, hash::key([&chosen.id]));
    prepared.uses_our_hub_cache = chosen.user.is_none();
    prepared.build.resolved = resolved.or(prepared.build.resolved);
    if let (None, ImageSource::Reference(reference)) = (&prepared.build.version, &image.source) {
        prepared.build.version = split_reference(reference).1.and_then(pull::release_in_tag);
    }
    let python = contents.python.unwrap_or_else(|| "python3".to_owned());
    Ok(PreparedImage { engine: prepared, image: chosen, python })
}

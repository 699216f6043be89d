//! Removes derived images and compile volumes.

use std::collections::HashMap;

use anyhow::{Context, Result};
use testcontainers::bollard::errors::Error;
use testcontainers::bollard::query_parameters::{
    ListImagesOptionsBuilder, ListVolumesOptions, RemoveImageOptions, RemoveVolumeOptions,
};

use super::client;
use super::owner::REPOSITORY;
use crate::engine::Eviction;
use crate::engine::cache::{COMPILE, Cache, IMAGE};
use crate::support::cleanup::Cleanup;

const VOLUME_PREFIX: &str = "warmcheck-compile-";

/// Returns the Docker volume that keeps an image's compiled graphs between boots.
pub fn compile_volume(engine_key: &str) -> String {
    format!("{VOLUME_PREFIX}{engine_key}")
}

pub async fn drop_compile_cache(engine_key: &str) -> Result<()> {
    let (docker, volume) = (client::connect().await?, compile_volume(engine_key));
    match docker.remove_volume(&volume, None::<RemoveVolumeOptions>).await {
        Err(error) if !client::is_not_found(&error) => {
            Err(error).context("cannot drop the compile cache")
        }
        _ => Ok(()),
    }
}

/// Removes those that have expired. Docker itself refuses to remove what a container uses.
pub async fn evict(cache: &Cache, eviction: &Eviction) -> Result<Cleanup> {
    let docker = client::connect().await?;
    // One that this cache has no record of may be in daily use by another user of the same Docker.
    let has_expired = |kind: &str, key: &str| match cache.usage.last_used(kind, key) {
        Some(last_used) => eviction.has_expired(last_used),
        None => eviction.everything,
    };
    let mut cleanup = Cleanup::default();

    let filters = HashMap::from([("reference", vec![REPOSITORY])]);
    let options = ListImagesOptionsBuilder::new().filters(&filters).build();
    for image in docker.list_images(Some(options)).await? {
        for tag in image.repo_tags {
            let Some((REPOSITORY, key)) = tag.split_once(':') else { continue };
            if !has_expired(IMAGE, key) {
                continue;
            }
            let unused = cache.usage.lock_unused(IMAGE, key)?;
            let is_removed = unused.is_some()
                && is_gone(docker.remove_image(&tag, None::<RemoveImageOptions>, None).await)?;
            cleanup.add(tag, is_removed);
        }
    }

    let volumes = docker.list_volumes(None::<ListVolumesOptions>).await?.volumes;
    for volume in volumes.unwrap_or_default() {
        let Some(key) = volume.name.strip_prefix(VOLUME_PREFIX) else { continue };
        if !has_expired(COMPILE, key) {
            continue;
        }
        let unused = cache.usage.lock_unused(COMPILE, key)?;
        let is_removed = unused.is_some()
            && is_gone(docker.remove_volume(&volume.name, None::<RemoveVolumeOptions>).await)?;
        cleanup.add(volume.name, is_removed);
    }
    Ok(cleanup)
}

/// Returns false if Docker refused a removal because a container uses the thing.
fn is_gone<T>(removal: Result<T, Error>) -> Result<bool> {
    match removal {
        Err(Error::DockerResponseServerError { status_code: 409, .. }) => Ok(false),
        Err(error) if !client::is_not_found(&error) => Err(error.into()),
        _ => Ok(true),
    }
}

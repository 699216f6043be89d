//! Pulls an image when it is missing, and a floating tag once per run.

use std::collections::HashMap;

use anyhow::{Context, Result};
use docker_credential::DockerCredential;
use futures_util::StreamExt;
use model::{Activity, Progress};
use pep440_rs::Version;
use suite::split_reference;
use testcontainers::bollard::Docker;
use testcontainers::bollard::auth::DockerCredentials;
use testcontainers::bollard::errors::Error;
use testcontainers::bollard::query_parameters::CreateImageOptionsBuilder;

use super::client::{connect, is_not_found};
use crate::engine::cache::Cache;

/// An image that Docker has on this machine.
#[derive(Debug, Clone)]
pub struct LocalImage {
    pub name: String,
    pub id: String,
    /// Its `name@sha256:...`. An image built here has none.
    pub digest: Option<String>,
    /// The image's `USER`, unless that is root.
    pub user: Option<String>,
    /// Each is `NAME=value`.
    variables: Vec<String>,
}

impl LocalImage {
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
    }
}

pub async fn inspect(docker: &Docker, reference: &str) -> Result<Option<LocalImage>> {
    let image = match docker.inspect_image(reference).await {
        Err(error) if is_not_found(&error) => return Ok(None),
        other => other.with_context(|| format!("cannot inspect the image {reference}"))?,
    };
    let digests = image.repo_digests.unwrap_or_default();
    // One image may have come under several digests, which machines would list in any order.
    let asked_for = |digest: &&String| digest.rsplit('@').next() == reference.rsplit('@').next();
    let same_name = |digest: &&String| split_reference(digest).0 == split_reference(reference).0;
    let own = digests.iter().find(asked_for).or(digests.iter().find(same_name));
    let config = image.config.unwrap_or_default();
    Ok(Some(LocalImage {
        name: reference.to_owned(),
        id: image.id.context("the image has no id")?,
        digest: own.or(digests.first()).cloned(),
        user: config.user.filter(|user| !matches!(user.split(':').next(), Some("" | "root" | "0"))),
        variables: config.env.unwrap_or_default(),
    }))
}

pub async fn obtain(
    docker: &Docker,
    cache: &Cache,
    reference: &str,
    progress: &Progress,
) -> Result<LocalImage> {
    let local = inspect(docker, reference).await?;
    let is_current =
        |local: &&LocalImage| cache.offline || local.digest.is_none() || !is_floating(reference);
    if let Some(local) = local.as_ref().filter(is_current) {
        return Ok(local.clone());
    }
    cache.require_network(&format!("the image {reference}"))?;
    let refresh = async {
        match pull(docker, reference, progress).await {
            // Some image stores give a digest even to an image that no registry has.
            Err(error) if local.is_some() && is_not_found(&error) => {}
            other => other.with_context(|| format!("cannot pull {reference}"))?,
        }
        Ok(inspect(docker, reference).await?.context("the pulled image is missing")?.id)
    };
    let id: String = cache.once_per_machine(&format!("pull {reference}"), refresh).await?;
    // Another run may have moved the tag since, and then the id finds the image.
    let image = match inspect(docker, reference).await? {
        Some(image) if image.id == id => Some(image),
        _ => inspect(docker, &id).await?,
    };
    image.with_context(|| format!("the image {reference} was removed during the run"))
}

/// Returns `name@sha256:...` for what the registry has under `reference` now. Nothing is pulled.
pub async fn in_registry(reference: &str) -> Result<String> {
    let (name, tag) = split_reference(reference);
    let (docker, tagged) = (connect().await?, format!("{name}:{}", tag.unwrap_or("latest")));
    let found = docker.inspect_registry_image(&tagged, credentials(name).await).await?;
    Ok(format!("{name}@{}", found.descriptor.digest.context("the registry gave no digest")?))
}

/// Returns the version in a tag such as `v0.9.2` or `v0.14.1-x86_64`.
pub fn release_in_tag(tag: &str) -> Option<String> {
    let version: Version = tag.split('-').next()?.parse().ok()?;
    (version.release().len() >= 3).then(|| version.to_string())
}

/// Returns true if the registry may give another image for the same name tomorrow.
pub fn is_floating(reference: &str) -> bool {
    let is_commit = |word: &str| word.len() >= 7 && word.chars().all(|c| c.is_ascii_hexdigit());
    let is_pinned = |tag: &str| release_in_tag(tag).is_some() || tag.split('-').any(is_commit);
    !reference.contains('@') && !split_reference(reference).1.is_some_and(is_pinned)
}

async fn pull(docker: &Docker, reference: &str, progress: &Progress) -> Result<(), Error> {
    let (name, tag) = split_reference(reference);
    let tag = reference.split_once('@').map(|(_, digest)| digest).or(tag).unwrap_or("latest");
    let options = CreateImageOptionsBuilder::new().from_image(name).tag(tag).build();
    let announce = |percent| progress(Activity::Pulling { image: reference.to_owned(), percent });
    announce(None);
    let mut updates = docker.create_image(Some(options), None, credentials(name).await);
    let mut layers = HashMap::new();
    while let Some(update) = updates.next().await.transpose()? {
        if let (Some(layer), Some("Downloading"), Some(bytes)) =
            (update.id, update.status.as_deref(), update.progress_detail)
        {
            layers.insert(layer, (bytes.current.unwrap_or(0), bytes.total.unwrap_or(0)));
            let (done, total) =
                layers.values().fold((0, 0), |sum, layer| (sum.0 + layer.0, sum.1 + layer.1));
            announce((done * 100).checked_div(total).and_then(|percent| percent.try_into().ok()));
        }
    }
    Ok(())
}

/// Returns what `docker login` stored for the image's registry.
async fn credentials(image: &str) -> Option<DockerCredentials> {
    let is_host =
        |name: &str| name != "docker.io" && (name.contains(['.', ':']) || name == "localhost");
    let registry = match image.split_once('/') {
        Some((host, _)) if is_host(host) => host,
        _ => "https://index.docker.io/v1/",
    };
    let server = registry.to_owned();
    let look_up = move || match std::env::var("DOCKER_AUTH_CONFIG") {
        Ok(config) => {
            docker_credential::get_credential_from_reader(config.as_bytes(), &server).ok()
        }
        Err(_) => docker_credential::get_credential(&server).ok(),
    };
    let mut found =
        DockerCredentials { serveraddress: Some(registry.to_owned()), ..Default::default() };
    match tokio::task::spawn_blocking(look_up).await.ok()?? {
        DockerCredential::IdentityToken(token) => found.identitytoken = Some(token),
        DockerCredential::UsernamePassword(name, password) => {
            (found.username, found.password) = (Some(name), Some(password));
        }
    }
    Some(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_commits_and_digests_are_pinned() {
        for pinned in
            ["a/b:v0.9.2", "a/b:v0.14.1-x86_64", "a/b:nightly-0123abcd", "a/b:latest@sha256:1"]
        {
            assert!(!is_floating(pinned), "{pinned}");
        }
        for floating in ["a/b", "a/b:nightly", "host:5000/b", "a/b:0.9", "a/b:latest-x86_64"] {
            assert!(is_floating(floating), "{floating}");
        }
    }
}

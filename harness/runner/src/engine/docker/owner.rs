//! Labels containers with the process that owns them, and removes those whose owner is gone.

use std::collections::HashMap;

use anyhow::Result;
use testcontainers::bollard::Docker;
use testcontainers::bollard::query_parameters::{
    ListContainersOptionsBuilder, RemoveContainerOptionsBuilder,
};

use super::client;
use crate::support::owner::Owner;

pub const LABEL: &str = "warmcheck.owner";
/// The repository of the images that warmcheck builds.
pub const REPOSITORY: &str = "warmcheck-derived";

/// Removes the containers of our own runs that were killed, and returns their names.
pub async fn sweep() -> Result<Vec<String>> {
    let docker = client::connect().await?;
    let filters = HashMap::from([("label", vec![LABEL])]);
    let options = ListContainersOptionsBuilder::new().all(true).filters(&filters).build();
    let us = Owner::this_process();
    let mut removed = Vec::new();
    for container in docker.list_containers(Some(options)).await? {
        let label = container.labels.as_ref().and_then(|labels| labels.get(LABEL));
        let owner = label.and_then(|label| serde_json::from_str::<Owner>(label).ok());
        if let (Some(id), true) = (container.id, owner.is_some_and(|owner| owner.is_gone(&us))) {
            remove(&docker, &id).await?;
            let name = container.names.into_iter().flatten().next().unwrap_or(id);
            removed.push(name.trim_start_matches('/').to_owned());
        }
    }
    Ok(removed)
}

/// Kills and removes a container, if it exists.
pub async fn remove(docker: &Docker, container: &str) -> Result<()> {
    let options = RemoveContainerOptionsBuilder::new().force(true).v(true).build();
    let is_going =
        |error: &_| client::is_not_found(error) || error.to_string().contains("in progress");
    match docker.remove_container(container, Some(options)).await {
        Err(error) if !is_going(&error) => Err(error.into()),
        _ => Ok(()),
    }
}

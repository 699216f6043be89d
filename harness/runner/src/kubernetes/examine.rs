//! What `warmcheck doctor` says of a cluster. Nothing is created.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::api::Api;
use super::offers::Offers;
use super::rights::missing_rights;
use super::site::Site;
use crate::support::clock;

/// Many machines have a kubeconfig for a cluster that they cannot reach just now.
const PATIENCE: Duration = Duration::from_secs(5);

/// Returns each subject, with what was found, or what is missing and its fix.
pub async fn examine(suite: &Path) -> Vec<(&'static str, Result<String, String>)> {
    let findings = match connect(suite).await {
        Err(error) => vec![("Kubernetes", Err(error))],
        Ok((api, site, version)) => vec![
            ("Kubernetes", Ok(format!("{version} at {}, namespace {}", api.server, api.namespace))),
            ("rights", rights(&api).await),
            ("Pods", admission(&api, &site).await),
            ("nodes", gpus(&api, &site).await),
        ],
    };
    findings
        .into_iter()
        .map(|(subject, found)| (subject, found.map_err(|error| format!("{error:#}"))))
        .collect()
}

async fn connect(suite: &Path) -> Result<(Api, Site, String)> {
    let mut api = Api::open(None).await?;
    let site = Site::load(&suite::kubernetes_settings(suite)?, suite)?;
    api.namespace = site.namespace.clone().unwrap_or(api.namespace);
    let version = clock::timeout(PATIENCE, api.version()).await;
    let version = version.with_context(|| format!("{} does not answer", api.server))??;
    Ok((api, site, version))
}

async fn rights(api: &Api) -> Result<String> {
    match missing_rights(api, false).await? {
        Some(missing) => bail!(missing),
        None => Ok("this account has all of warmcheck's Role".to_owned()),
    }
}

/// Has the API server judge the template, with the namespace's policies and quotas.
async fn admission(api: &Api, site: &Site) -> Result<String> {
    let mut pod = site.template.pod.clone();
    pod["apiVersion"] = "v1".into();
    pod["kind"] = "Pod".into();
    pod["metadata"]["name"] = "warmcheck-doctor".into();
    pod["metadata"]["namespace"] = api.namespace.clone().into();
    let image = &mut pod["spec"]["containers"][site.template.position]["image"];
    if image.is_null() {
        *image = "vllm/vllm-openai".into();
    }
    let admitted = api.create("pods", &pod, true).await;
    let secrets = model::support::secrets::Secrets::default().with(site.template.secrets());
    match admitted {
        Ok(_) => Ok("the namespace admits the template".to_owned()),
        Err(error) => bail!(secrets.mask(&format!("{error:#}"))),
    }
}

async fn gpus(api: &Api, site: &Site) -> Result<String> {
    let nodes = api.nodes().await?;
    if nodes.is_none() && site.products.is_empty() {
        bail!(
            "this account may not list them, so a case that names a GPU model needs [kubernetes] products"
        );
    }
    let offers = Offers::new(site, nodes.as_deref());
    if offers.is_empty() {
        bail!("none offers nvidia.com/gpu; GPU cases need NVIDIA's device plugin");
    }
    Ok(offers.describe())
}

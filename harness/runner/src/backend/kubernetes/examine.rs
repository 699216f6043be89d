//! What `doctor` and `clean` do with a cluster, which the machine need not have. Nothing is created.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use suite::KubernetesTable;

use super::api::Api;
use super::leftovers::sweep;
use super::offers::Offers;
use super::rights::missing_rights;
use super::settings::ClusterSettings;
use crate::support::clock;

/// Many machines have a kubeconfig for a cluster that they cannot reach just now.
const PATIENCE: Duration = Duration::from_secs(5);

/// Returns each subject, with what was found, or what is missing and its fix.
pub async fn examine(suite: &Path) -> Vec<(&'static str, Result<String, String>)> {
    let findings = match connect(suite).await {
        Err(error) => vec![("Kubernetes", Err(error))],
        Ok((api, settings, version)) => vec![
            ("Kubernetes", Ok(format!("{version} at {}, namespace {}", api.server, api.namespace))),
            ("rights", rights(&api).await),
            ("Pods", admission(&api, &settings).await),
            ("nodes", gpus(&api, &settings).await),
        ],
    };
    let as_text = |found: Result<String>| found.map_err(|error| format!("{error:#}"));
    findings.into_iter().map(|(subject, found)| (subject, as_text(found))).collect()
}

/// Deletes the Pods that killed runs left, if there is a kubeconfig, and returns their names.
pub async fn clean(suite: &Path) -> Result<Vec<String>> {
    let Some(mut api) = Api::find(None).await? else { return Ok(Vec::new()) };
    reach(&mut api, &suite::kubernetes_settings(suite)?).await?;
    sweep(&api).await
}

async fn connect(suite: &Path) -> Result<(Api, ClusterSettings, String)> {
    let (mut api, table) = (Api::open(None).await?, suite::kubernetes_settings(suite)?);
    let settings = ClusterSettings::load(&table, suite)?;
    let version = reach(&mut api, &table).await?;
    Ok((api, settings, version))
}

/// Moves `api` to the suite's namespace, and returns the cluster's version.
async fn reach(api: &mut Api, table: &KubernetesTable) -> Result<String> {
    if let Some(namespace) = &table.namespace {
        api.namespace.clone_from(&namespace.0);
    }
    let version = clock::timeout(PATIENCE, api.version()).await;
    version.with_context(|| format!("Kubernetes at {} does not answer", api.server))?
}

async fn rights(api: &Api) -> Result<String> {
    match missing_rights(api, false).await? {
        Some(missing) => bail!(missing),
        None => Ok("this account has all of warmcheck's Role".to_owned()),
    }
}

/// Has the API server judge the template, with the namespace's policies and quotas.
async fn admission(api: &Api, settings: &ClusterSettings) -> Result<String> {
    let mut pod = settings.template.pod.clone();
    pod["apiVersion"] = "v1".into();
    pod["kind"] = "Pod".into();
    pod["metadata"]["name"] = "warmcheck-doctor".into();
    pod["metadata"]["namespace"] = api.namespace.clone().into();
    let image = &mut pod["spec"]["containers"][settings.template.position]["image"];
    if image.is_null() {
        *image = "vllm/vllm-openai".into();
    }
    let created = api.create("pods", &pod, true).await;
    let secrets = model::support::secrets::Secrets::default().with(settings.template.secrets());
    match created {
        Ok(_) => Ok("the namespace accepts the template".to_owned()),
        Err(error) => bail!(secrets.mask(&format!("{error:#}"))),
    }
}

async fn gpus(api: &Api, settings: &ClusterSettings) -> Result<String> {
    let nodes = api.nodes().await?;
    if nodes.is_none() && settings.products.is_empty() {
        bail!(
            "this account may not list them, so a case that names a GPU model needs [kubernetes] products"
        );
    }
    let offers = Offers::new(settings, nodes.as_deref());
    if offers.is_empty() {
        bail!("none offers nvidia.com/gpu; GPU cases need NVIDIA's device plugin");
    }
    Ok(offers.describe())
}

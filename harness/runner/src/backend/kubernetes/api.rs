//! The calls that warmcheck makes to the API server. Objects stay JSON, so that a template keeps the
//! fields of a Kubernetes that is newer than warmcheck.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures_util::io::AsyncBufRead;
use futures_util::{Stream, StreamExt};
use hyper_util::client::proxy::matcher::Matcher;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{
    DeleteParams, GetParams, ListParams, LogParams, Portforwarder, PostParams, WatchEvent,
    WatchParams,
};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::core::Request;
use kube::{Client, Config};
use serde_json::{Value, json};

use super::json::{items, text};
use super::settings::CONTAINER;
use crate::support::{clock, http, tls};

/// The API server must begin to answer within this time.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Api {
    client: Client,
    pub namespace: String,
    /// The API server's address.
    pub server: String,
}

/// The API server's answer to a request that it did not carry out.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub code: u16,
    pub is_over_quota: bool,
    message: String,
}

impl Refusal {
    fn has_code(error: &anyhow::Error, code: u16) -> bool {
        error.downcast_ref::<Self>().is_some_and(|refusal| refusal.code == code)
    }
}

impl Api {
    /// Reads the kubeconfig, or else the account of the Pod that warmcheck runs in. Returns `None`
    /// if there is neither. It sends nothing yet.
    pub async fn find(namespace: Option<&str>) -> Result<Option<Self>> {
        tls::install();
        let files = std::env::var_os("KUBECONFIG").unwrap_or_default();
        let files: Vec<PathBuf> = std::env::split_paths(&files).filter(|it| it.exists()).collect();
        if let Some(pipe) = files.iter().find(|it| !it.is_file() && *it != Path::new("/dev/null")) {
            bail!(
                "KUBECONFIG names {}, which is no regular file; save it as one, since the watchdog \
                 that deletes Pods reads it too",
                pipe.display()
            );
        }
        let mut config = match read_kubeconfig(&files).await {
            Ok(config) => config,
            Err(error) if is_absent(&error) => {
                if std::env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
                    return Ok(None);
                }
                Config::incluster().context("cannot use the account of warmcheck's own Pod")?
            }
            // The parser's message quotes the file, which holds keys.
            Err(KubeconfigError::Parse(_)) => {
                bail!("the kubeconfig is not valid; `kubectl config view` says where")
            }
            Err(error) => {
                bail!("cannot use the kubeconfig: {error}; correct it, or set KUBECONFIG")
            }
        };
        if bypasses_proxy(&config) {
            config.proxy_url = None;
        }
        let namespace = namespace.unwrap_or(&config.default_namespace).to_owned();
        let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let client =
            Client::try_from(config).map_err(|error| anyhow!(describe(&error, &server)))?;
        Ok(Some(Self { client, namespace, server }))
    }

    /// Like [`Self::find`], but there must be a cluster.
    pub async fn open(namespace: Option<&str>) -> Result<Self> {
        let found = Self::find(namespace).await?;
        found.context("there is no kubeconfig; set KUBECONFIG to your cluster's")
    }

    pub async fn version(&self) -> Result<String> {
        Ok(self.call(self.client.apiserver_version()).await?.git_version)
    }

    /// Creates one of `kind`, such as `pods`. A misspelled field is refused.
    pub async fn create(&self, kind: &str, object: &Value, dry_run: bool) -> Result<Value> {
        let params = PostParams { dry_run, field_manager: Some("warmcheck".to_owned()) };
        let mut request = self.resource(kind).create(&params, serde_json::to_vec(object)?)?;
        *request.uri_mut() = format!("{}&fieldValidation=Strict", request.uri()).parse()?;
        self.call(self.client.request(request)).await
    }

    /// Returns the Pod, or `None` if it does not exist.
    pub async fn pod(&self, name: &str) -> Result<Option<Value>> {
        let request = self.resource("pods").get(name, &GetParams::default())?;
        match self.call(self.client.request(request)).await {
            Err(error) if Refusal::has_code(&error, 404) => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn list(&self, kind: &str, params: &ListParams) -> Result<Vec<Value>> {
        let list: Value = self.call(self.client.request(self.resource(kind).list(params)?)).await?;
        Ok(items(&list["items"]).to_vec())
    }

    /// Returns the cluster's nodes, or `None` if this account may not see them.
    pub async fn nodes(&self) -> Result<Option<Vec<Value>>> {
        let request = Request::new("/api/v1/nodes").list(&ListParams::default())?;
        match self.call(self.client.request::<Value>(request)).await {
            Err(error) if Refusal::has_code(&error, 403) => Ok(None),
            list => Ok(Some(items(&list?["items"]).to_vec())),
        }
    }

    /// Returns a Pod's events, the latest last. They only explain, so a failure gives none.
    pub async fn events(&self, pod: &str) -> Vec<Value> {
        let of_pod = ListParams::default().fields(&format!("involvedObject.name={pod}"));
        let mut events = self.list("events", &of_pod).await.unwrap_or_default();
        events.sort_by(|a, b| text(&a["lastTimestamp"]).cmp(text(&b["lastTimestamp"])));
        events
    }

    /// Deletes one of `kind`, if it exists. `grace` is the time that a Pod gets to exit.
    pub async fn delete(&self, kind: &str, name: &str, grace: Duration) -> Result<()> {
        // With no grace at all, the Pod would vanish while its server still holds the GPU.
        let seconds = u32::try_from(grace.as_secs()).unwrap_or(u32::MAX).max(1);
        let request =
            self.resource(kind).delete(name, &DeleteParams::default().grace_period(seconds))?;
        match self.call(self.client.request_text(request)).await {
            Err(error) if !Refusal::has_code(&error, 404) => Err(error),
            _ => Ok(()),
        }
    }

    /// Returns each form that the Pod takes after `version`. The last is marked `true`.
    pub async fn watch(
        &self,
        name: &str,
        version: &str,
    ) -> Result<impl Stream<Item = kube::Result<(Value, bool)>> + use<>> {
        let params = WatchParams::default().fields(&format!("metadata.name={name}"));
        let request = self.resource("pods").watch(&params, version)?;
        let events = self.call(self.client.request_events::<Value>(request)).await?;
        Ok(events.filter_map(async |event| match event {
            Ok(WatchEvent::Added(pod) | WatchEvent::Modified(pod)) => Some(Ok((pod, false))),
            Ok(WatchEvent::Deleted(pod)) => Some(Ok((pod, true))),
            Ok(WatchEvent::Bookmark(_)) => None,
            Ok(WatchEvent::Error(status)) => Some(Err(kube::Error::Api(status))),
            Err(error) => Some(Err(error)),
        }))
    }

    /// Returns the server's log, from the start of the file that the node is writing now.
    pub async fn follow_log(&self, pod: &str) -> Result<impl AsyncBufRead + use<>> {
        let container = Some(CONTAINER.to_owned());
        let params = LogParams { container, follow: true, ..LogParams::default() };
        self.call(self.client.request_stream(self.resource("pods").logs(pod, &params)?)).await
    }

    /// Opens one connection to a port of the Pod.
    pub async fn forward(&self, pod: &str, port: u16) -> Result<Portforwarder> {
        let pods = kube::Api::<Pod>::namespaced(self.client.clone(), &self.namespace);
        self.call(pods.portforward(pod, &[port])).await
    }

    /// Asks whether this account may do `verb` to `resource`, such as `pods/log`.
    pub async fn is_allowed(&self, verb: &str, resource: &str) -> Result<bool> {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let question = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": { "resourceAttributes": {
                "namespace": self.namespace, "verb": verb, "resource": resource, "subresource": subresource,
            } },
        });
        let reviews = Request::new("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews");
        let request = reviews.create(&PostParams::default(), serde_json::to_vec(&question)?)?;
        let review: Value = self.call(self.client.request(request)).await?;
        Ok(review["status"]["allowed"] == true)
    }

    fn resource(&self, kind: &str) -> Request {
        Request::new(format!("/api/v1/namespaces/{}/{kind}", self.namespace))
    }

    async fn call<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T> {
        match clock::timeout(PATIENCE, call).await {
            Some(Ok(answer)) => Ok(answer),
            Some(Err(kube::Error::Api(status))) => {
                let (code, said) = (status.code, &status.message);
                let is_over_quota = code == 403 && said.contains("exceeded quota");
                Err(Refusal { code, is_over_quota, message: with_fix(code, said) }.into())
            }
            Some(Err(error)) => bail!(describe(&error, &self.server)),
            None => bail!(
                "Kubernetes at {} does not answer; check the kubeconfig and the network",
                self.server
            ),
        }
    }
}

/// kubectl ignores HTTPS_PROXY for this machine and for the hosts in NO_PROXY, and kube does not.
fn bypasses_proxy(config: &Config) -> bool {
    let mut variables = ["HTTPS_PROXY", "https_proxy"].into_iter().flat_map(std::env::var);
    let is_from_variable = variables.any(|proxy| proxy.parse().ok() == config.proxy_url);
    let is_local = config.cluster_url.host().is_some_and(http::is_this_machine);
    is_from_variable && (is_local || Matcher::from_env().intercept(&config.cluster_url).is_none())
}

/// kubectl passes over the files in KUBECONFIG that do not exist, and kube fails on them.
async fn read_kubeconfig(existing: &[PathBuf]) -> Result<Config, KubeconfigError> {
    let options = KubeConfigOptions::default();
    if existing.is_empty() {
        return Config::from_kubeconfig(&options).await;
    }
    let mut merged = Kubeconfig::default();
    for file in existing {
        merged = merged.merge(Kubeconfig::read_from(file)?)?;
    }
    Config::from_custom_kubeconfig(merged, &options).await
}

fn is_absent(error: &KubeconfigError) -> bool {
    match error {
        KubeconfigError::ReadConfig(cause, _) => cause.kind() == std::io::ErrorKind::NotFound,
        other => matches!(other, KubeconfigError::FindPath),
    }
}

fn describe(error: &kube::Error, server: &str) -> String {
    // The message of a failed login quotes the plugin's variables and output, which may hold keys.
    if let kube::Error::Auth(_) = error {
        return format!("cannot log in to Kubernetes at {server}; `kubectl get pods` says why");
    }
    let mut cause: &dyn std::error::Error = error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    format!("cannot reach Kubernetes at {server}: {cause}; check the kubeconfig and the network")
}

/// Adds the fix to the API server's own words.
fn with_fix(code: u16, message: &str) -> String {
    let fix = match code {
        401 => "log in again, or renew the kubeconfig's token",
        403 if message.contains("exceeded quota") => {
            "raise the namespace's quota, or free a part of it"
        }
        403 if message.contains("failed quota") => "set these under `resources` in the template",
        403 if message.contains("PodSecurity") => "make the template meet that policy",
        403 if message.contains(" cannot ") => {
            "apply the Role that `warmcheck init --kubernetes` writes"
        }
        404 if message.starts_with("namespaces") => "create it, or correct [kubernetes] namespace",
        400 | 422 if message.starts_with("Pod ") => "correct the template",
        _ => return message.to_owned(),
    };
    // The name of a Pod that was never made would only hide the cause.
    let cause = message.split_once(" is forbidden: ").map_or(message, |(_, cause)| cause);
    format!("{cause}; {fix}")
}

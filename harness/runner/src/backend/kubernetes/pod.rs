//! One Pod of ours and its Secret, from creation to removal.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use model::Activity;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::api::{Api, Refusal};
use super::cluster::Cluster;
use super::json::text;
use super::leftovers::mark_as_ours;
use super::state::{DELETED, PodState, ended_by_node, server_status};
use crate::backend::launch::Launch;
use crate::support::clock;

/// A node that is down never confirms that a Pod is gone.
const MAX_DELETION_TIME: Duration = Duration::from_secs(45);

#[derive(Debug, Clone, PartialEq)]
pub struct PodStatus {
    pub state: PodState,
    pub node: Option<String>,
    /// The image that the node runs, as `name@sha256:...` if it came from a registry.
    pub image_id: String,
    is_gone: bool,
}

/// If it is dropped without [`Self::remove`], the watchdog deletes the Pod when warmcheck exits.
pub struct Pod {
    pub name: String,
    pub status: watch::Receiver<PodStatus>,
    pub cluster: Arc<Cluster>,
    has_secret: bool,
    is_on_a_node: bool,
    _watcher: AbortOnDropHandle<()>,
}

impl Pod {
    /// Creates the Pod of `manifest`, and a Secret of the same name if there are `secrets`.
    pub async fn create(
        cluster: &Arc<Cluster>,
        mut manifest: Value,
        secrets: &BTreeMap<String, String>,
        launch: &Launch<'_>,
    ) -> Result<Self> {
        let name = text(&manifest["metadata"]["name"]).to_owned();
        mark_as_ours(&mut manifest)?;
        cluster.watchdog.guard(&name)?;
        let created = create_within_quota(cluster, &manifest, launch).await;
        // After any other error the Pod may exist all the same.
        if created.as_ref().is_err_and(|error| error.is::<Refusal>()) {
            cluster.watchdog.release(&name);
        }
        let created = created?;
        cluster.own_pods.send_modify(|pods| pods.existing += 1);
        let (sender, status) = watch::channel(status_of(&created));
        let watcher = tokio::spawn(follow(cluster.api.clone(), name.clone(), sender));
        let pod = Self {
            name,
            status,
            cluster: Arc::clone(cluster),
            has_secret: !secrets.is_empty(),
            is_on_a_node: false,
            _watcher: AbortOnDropHandle::new(watcher),
        };
        if pod.has_secret
            && let Err(error) = pod.create_secret(&created, secrets).await
        {
            pod.remove().await;
            return Err(error.context("cannot create the Pod's Secret"));
        }
        Ok(pod)
    }

    /// The Pod is made the owner of its Secret, so that deleting the Pod deletes the Secret too.
    async fn create_secret(&self, pod: &Value, secrets: &BTreeMap<String, String>) -> Result<()> {
        let owner = json!({ "apiVersion": "v1", "kind": "Pod", "name": self.name, "uid": pod["metadata"]["uid"] });
        let mut secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": { "name": self.name, "ownerReferences": [owner] },
            "immutable": true,
            "stringData": secrets,
        });
        mark_as_ours(&mut secret)?;
        self.api().create("secrets", &secret, false).await.map(drop)
    }

    pub fn api(&self) -> &Api {
        &self.cluster.api
    }

    /// Tells this command's other Pods that this one holds room which it will give back.
    pub fn count_as_on_a_node(&mut self) {
        if !std::mem::replace(&mut self.is_on_a_node, true) {
            self.cluster.own_pods.send_modify(|pods| pods.on_a_node += 1);
        }
    }

    /// Waits for the server's container to end.
    pub async fn ended(&self) -> PodState {
        self.until(|status| status.state.has_ended()).await.state
    }

    /// Returns why the node ended the Pod, if it did. The status of a Pod that exits at once when it
    /// is asked to may not say so, but its events do.
    pub async fn ended_by_node(&self) -> Option<String> {
        self.api().events(&self.name).await.iter().find_map(ended_by_node)
    }

    async fn until(&self, holds: impl Fn(&PodStatus) -> bool) -> PodStatus {
        let reached = self.status.clone().wait_for(holds).await.map(|status| status.clone());
        // The watcher ends only after it has said that the Pod is gone.
        reached.unwrap_or_else(|_| self.status.borrow().clone())
    }

    /// Asks the Pod to exit within `grace`.
    pub async fn delete(&self, grace: Duration) -> Result<()> {
        self.api().delete("pods", &self.name, grace).await
    }

    /// Deletes the Pod and waits until its GPUs are free. What stays is left to the watchdog.
    pub async fn remove(self) {
        if self.delete(Duration::ZERO).await.is_err() {
            return;
        }
        if self.has_secret {
            // If this fails, Kubernetes deletes the Secret a moment after its Pod.
            let _ = self.api().delete("secrets", &self.name, Duration::ZERO).await;
        }
        if clock::timeout(MAX_DELETION_TIME, self.until(|status| status.is_gone)).await.is_some() {
            self.cluster.watchdog.release(&self.name);
        }
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        self.cluster.own_pods.send_modify(|pods| {
            pods.existing -= 1;
            pods.on_a_node -= usize::from(self.is_on_a_node);
            pods.removed += 1;
        });
    }
}

/// A quota refuses a Pod and does not queue it. If our own Pods may be what fills it, this waits for them.
async fn create_within_quota(
    cluster: &Cluster,
    manifest: &Value,
    launch: &Launch<'_>,
) -> Result<Value> {
    // Kubernetes counts a quota's use a moment after a Pod has come or gone.
    const PAUSE: Duration = Duration::from_secs(1);
    const MAX_TRIES: u32 = 3;
    let mut tries_left = MAX_TRIES;
    loop {
        let error = match cluster.api.create("pods", manifest, false).await {
            Ok(pod) => return Ok(pod),
            Err(error) => error,
        };
        // Two Pods that are charged to one quota at the same moment can conflict.
        let may_pass =
            error.downcast_ref().is_some_and(|it: &Refusal| it.is_over_quota || it.code == 409);
        if !may_pass || tries_left == 0 {
            return Err(error).context("Kubernetes refused the Pod");
        }
        tries_left -= 1;
        let mut own_pods = cluster.own_pods.subscribe();
        let before = *own_pods.borrow();
        let pause = async {
            if before.existing > 0 {
                (launch.progress)(Activity::Waiting("room in the namespace's quota".to_owned()));
                // It fails only if the cluster is dropped, and `cluster` is borrowed here.
                let _ = own_pods.wait_for(|pods| pods.removed > before.removed).await;
                tries_left = MAX_TRIES;
            }
            tokio::time::sleep(PAUSE).await;
        };
        if launch.interrupt.run_until_cancelled(pause).await.is_none() {
            return Err(error);
        }
    }
}

fn status_of(pod: &Value) -> PodStatus {
    PodStatus {
        state: PodState::of(pod),
        node: pod["spec"]["nodeName"].as_str().map(str::to_owned),
        image_id: text(&server_status(pod)["imageID"]).to_owned(),
        is_gone: false,
    }
}

/// Keeps `status` up to date until the Pod is gone. The first reason for its end stays.
async fn follow(api: Api, name: String, status: watch::Sender<PodStatus>) {
    let update = |pod: &Value| {
        status.send_modify(|status| {
            if !status.state.has_ended() {
                *status = status_of(pod);
            }
        });
    };
    loop {
        match api.pod(&name).await {
            Ok(None) => break,
            Ok(Some(pod)) => {
                update(&pod);
                let watch = async {
                    let version = text(&pod["metadata"]["resourceVersion"]);
                    let Ok(changes) = api.watch(&name, version).await else { return };
                    let mut changes = pin!(changes);
                    while let Some(Ok((pod, is_deleted))) = changes.next().await {
                        update(&pod);
                        if is_deleted {
                            status.send_modify(|status| status.is_gone = true);
                            return;
                        }
                    }
                };
                // A connection can die in silence, so none is trusted for long.
                let _ = tokio::time::timeout(Duration::from_secs(30), watch).await;
            }
            // The API server may be restarting, and the Pod runs on meanwhile.
            Err(_) => {}
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    status.send_modify(|status| {
        status.is_gone = true;
        if !status.state.has_ended() {
            status.state = PodState::Removed(DELETED.to_owned());
        }
    });
}

//! One command's connection to a cluster, and what its Pods have in common.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::sync::watch;

use super::api::Api;
use super::offers::Offers;
use super::rights::missing_rights;
use super::settings::ClusterSettings;
use super::watchdog::Watchdog;

pub struct Cluster {
    pub api: Api,
    pub settings: ClusterSettings,
    pub offers: Offers,
    /// How long a Pod may wait for room that others hold.
    pub patience: Duration,
    pub(super) watchdog: Watchdog,
    pub(super) own_pods: watch::Sender<OwnPods>,
    /// The node on which each compared case had its first boot.
    nodes: Mutex<HashMap<String, String>>,
}

/// Counts this command's Pods. A Pod that waits behind them has no time limit.
#[derive(Debug, Clone, Copy, Default)]
pub struct OwnPods {
    pub existing: usize,
    pub on_a_node: usize,
    pub removed: usize,
}

impl Cluster {
    /// Fails if the cluster does not answer, or if the account lacks a right that every case needs.
    pub async fn connect(settings: &ClusterSettings, patience: Duration) -> Result<Arc<Self>> {
        let api = Api::open(settings.namespace.as_deref()).await?;
        if let Some(missing) = missing_rights(&api, true).await? {
            bail!(missing);
        }
        Ok(Arc::new(Self {
            offers: Offers::new(settings, api.nodes().await?.as_deref()),
            watchdog: Watchdog::start(&api.namespace)?,
            api,
            settings: settings.clone(),
            patience,
            own_pods: watch::Sender::default(),
            nodes: Mutex::default(),
        }))
    }

    /// Returns true if one of this command's Pods holds room on a node.
    pub fn has_pod_on_a_node(&self) -> bool {
        self.own_pods.borrow().on_a_node > 0
    }

    pub fn node_of(&self, case: &str) -> Option<String> {
        self.nodes.lock().unwrap_or_else(PoisonError::into_inner).get(case).cloned()
    }

    /// Makes [`Self::node_of`] give `node` from now on.
    pub fn keep_on_node(&self, case: &str, node: &str) {
        let mut nodes = self.nodes.lock().unwrap_or_else(PoisonError::into_inner);
        nodes.insert(case.to_owned(), node.to_owned());
    }
}

//! Asks `supervisor.py` its questions, over a port-forward that stays open.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kube::api::Portforwarder;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::sync::Mutex;

use crate::backend::kubernetes::api::Api;
use crate::support::clock;

const PATIENCE: Duration = Duration::from_secs(15);
const MAX_TRIES: u32 = 4;

/// What the Pod holds once everything is installed.
#[derive(Deserialize)]
pub struct PodContents {
    /// The `.dist-info` folders of the image itself.
    pub names_before: Vec<String>,
    pub names: Vec<String>,
    pub sources: BTreeMap<String, String>,
    /// The output of `nvidia-smi`, which is empty if that could not be run.
    pub gpus: String,
}

#[derive(Deserialize)]
pub struct SupervisorStatus {
    /// All that the server had written before the question is in this many lines of the log.
    pub lines: u64,
    /// True if Kubernetes has asked the Pod to stop.
    pub is_terminated: bool,
    pub has_listened: bool,
    pub memory_bytes: Option<u64>,
    downloaded_bytes: u64,
}

pub struct Control {
    api: Api,
    pod: String,
    port: u16,
    connection: Mutex<Option<Connection>>,
    downloaded: AtomicU64,
}

struct Connection {
    stream: BufReader<DuplexStream>,
    forwarder: Portforwarder,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.forwarder.abort();
    }
}

impl Control {
    pub fn new(api: Api, pod: String, port: u16) -> Self {
        Self { api, pod, port, connection: Mutex::default(), downloaded: AtomicU64::default() }
    }

    pub async fn contents(&self) -> Result<PodContents> {
        self.ask("contents").await
    }

    pub async fn start_server(&self) -> Result<()> {
        let answer: BTreeMap<String, Option<String>> = self.ask("start").await?;
        match answer.into_values().flatten().next() {
            Some(why) => bail!("{why}; correct the engine's `image` or `command`"),
            None => Ok(()),
        }
    }

    pub async fn status(&self) -> Result<SupervisorStatus> {
        let status: SupervisorStatus = self.ask("status").await?;
        self.downloaded.store(status.downloaded_bytes, Ordering::Relaxed);
        Ok(status)
    }

    /// Returns how much of the model had arrived at the latest [`Self::status`].
    pub fn downloaded_bytes(&self) -> u64 {
        self.downloaded.load(Ordering::Relaxed)
    }

    /// Returns the age of the newest file in the Pod's compile caches, if there is one.
    pub async fn seconds_since_compiling(&self) -> Option<f64> {
        self.ask("compiled").await.ok()?
    }

    /// Retries after a failure, which is safe because every question may be asked twice.
    async fn ask<T: DeserializeOwned>(&self, question: &str) -> Result<T> {
        let mut kept = self.connection.lock().await;
        let mut tries = 0;
        loop {
            // If this future is dropped, so is the connection, and no later question gets a stale answer.
            let asked = clock::timeout(PATIENCE, self.ask_on(kept.take(), question)).await;
            tries += 1;
            match asked.context("it does not answer").flatten() {
                Ok((answer, connection)) => {
                    *kept = Some(connection);
                    return Ok(serde_json::from_str(&answer)?);
                }
                Err(error) if tries == MAX_TRIES => {
                    return Err(error.context("the port-forward to the Pod failed"));
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(200) * tries * tries).await,
            }
        }
    }

    async fn ask_on(
        &self,
        connection: Option<Connection>,
        question: &str,
    ) -> Result<(String, Connection)> {
        let mut connection = match connection {
            Some(connection) => connection,
            None => {
                let mut forwarder = self.api.forward(&self.pod, self.port).await?;
                let stream = forwarder.take_stream(self.port).context("it has no stream")?;
                Connection { stream: BufReader::new(stream), forwarder }
            }
        };
        connection.stream.write_all(format!("{question}\n").as_bytes()).await?;
        let mut answer = String::new();
        connection.stream.read_line(&mut answer).await?;
        ensure!(answer.ends_with('\n'), "it was closed");
        Ok((answer, connection))
    }
}

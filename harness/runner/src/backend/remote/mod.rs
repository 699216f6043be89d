//! A server that is running already, from a `url` engine. It is checked and left running.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use model::ServerExit;
use model::support::hash;
use suite::{Case, Engine};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt};

use super::interface::{Backend, Instance, Output, Started};
use super::launch::Launch;
use super::script::ShellQuoter;
use crate::engine::{Installed, PreparedEngine};
use crate::support::http;

pub struct RemoteBackend {
    prepared: PreparedEngine,
    base_url: String,
    log: Option<PathBuf>,
}

impl RemoteBackend {
    pub fn new(engine: &Engine, url: &str, log: Option<PathBuf>) -> Self {
        let prepared = PreparedEngine::new(engine, Installed::default(), hash::key([url]));
        Self { prepared, base_url: http::root_url(url).to_owned(), log }
    }
}

#[async_trait]
impl Backend for RemoteBackend {
    fn engine(&self) -> &PreparedEngine {
        &self.prepared
    }

    async fn start(&self, launch: &Launch<'_>) -> Result<Started> {
        let output = match &self.log {
            Some(path) => Some(follow(path).await?),
            None => None,
        };
        let script = vec![format!("BASE_URL={}", ShellQuoter::new(launch).word(&self.base_url))];
        Ok(Started { script, ..Started::new(RemoteInstance, self.base_url.clone(), output) })
    }

    async fn ask_version(&self, case: &Case) -> Result<String> {
        let client = http::server_client(&self.base_url, &case.request_headers())?;
        let mut request =
            client.get(format!("{}/version", self.base_url)).timeout(case.timeouts.request);
        if let Some(key) = case.request_key() {
            request = request.bearer_auth(key);
        }
        let body: serde_json::Value = request.send().await?.error_for_status()?.json().await?;
        Ok(body["version"].as_str().context("/version names no version")?.to_owned())
    }
}

struct RemoteInstance;

#[async_trait]
impl Instance for RemoteInstance {
    async fn exited(&mut self) -> ServerExit {
        std::future::pending().await
    }

    async fn stop(&mut self, _grace: Duration) {}

    fn is_ours(&self) -> bool {
        false
    }
}

/// Returns a file's content, and then whatever is added to it. A read error ends the stream.
async fn follow(path: &Path) -> Result<Output> {
    let file = File::open(path).await;
    let file = file.with_context(|| format!("cannot read the server's log, {}", path.display()))?;
    let next_piece = async |(mut file, path): (File, PathBuf)| {
        let mut piece = bytes::BytesMut::with_capacity(1 << 16);
        while file.read_buf(&mut piece).await.ok()? == 0 {
            if was_rotated(&mut file, &path).await.ok()? {
                file = File::open(&path).await.ok()?;
            } else {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
        Some(((false, piece.freeze()), (file, path)))
    };
    Ok(stream::unfold((file, path.to_owned()), next_piece).boxed())
}

/// Returns true if `path` is now another file than `file`, or has been cut short.
async fn was_rotated(file: &mut File, path: &Path) -> std::io::Result<bool> {
    let open = file.metadata().await?;
    // Between a rename and the new file, the server still writes to the old one.
    let Ok(named) = tokio::fs::metadata(path).await else { return Ok(false) };
    Ok(open.is_file()
        && (named.ino() != open.ino() || named.len() < file.stream_position().await?))
}

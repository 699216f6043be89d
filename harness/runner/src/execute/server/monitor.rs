//! Asks a server about itself.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use model::ServerFailure;
use reqwest::StatusCode;
use serde_json::{Map, Value};
use suite::Case;

use crate::support::{clock, http};

/// These counters advance during a request. The success counter moves only at its end.
const HEARTBEATS: [&str; 3] = [
    "vllm:generation_tokens_total",
    "vllm:prompt_tokens_total",
    "vllm:iteration_tokens_total_count",
];
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 32 << 20;

#[derive(Clone)]
pub struct Monitor {
    pub base_url: String,
    client: reqwest::Client,
    api_key: Option<String>,
}

/// Why a request brought no usable reply.
pub struct MonitorError {
    pub status: Option<StatusCode>,
    pub message: String,
}

impl MonitorError {
    pub fn is_refusal(&self) -> bool {
        matches!(self.status, Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN))
    }
}

impl From<MonitorError> for ServerFailure {
    fn from(MonitorError { status, message }: MonitorError) -> Self {
        if status.is_some() { Self::Unhealthy(message) } else { Self::Unreachable(message) }
    }
}

impl Monitor {
    pub fn new(base_url: String, case: &Case) -> Result<Self> {
        Ok(Self {
            client: http::server_client(&base_url, &case.request_headers())?,
            base_url,
            api_key: case.request_key(),
        })
    }

    async fn get(&self, route: &str) -> Result<String, MonitorError> {
        let mut request = self.client.get(format!("{}{route}", self.base_url));
        if let Some(key) = &self.api_key {
            request = request.bearer_auth(key);
        }
        // On a task of its own the request outlives our wait. Hanging up would make some servers log
        // an error, which would then fail the case.
        let reply = clock::timeout(PATIENCE, tokio::spawn(receive(request))).await;
        let (status, body) = reply.context("timed out").and_then(|it| it?).map_err(|error| {
            let message = format!("{} does not answer ({})", self.base_url, error.root_cause());
            MonitorError { status: None, message }
        })?;
        if !status.is_success() {
            return Err(MonitorError {
                status: Some(status),
                message: format!("{route} answers {status}"),
            });
        }
        Ok(body)
    }

    pub async fn health(&self) -> Result<(), MonitorError> {
        match self.get("/health").await {
            // A gateway may pass on nothing but the API.
            Err(MonitorError { status: Some(status), .. }) if status.is_client_error() => {
                self.get("/v1/models").await.map(drop)
            }
            other => other.map(drop),
        }
    }

    /// Returns the id or the folder of the first model that the server lists.
    pub async fn model(&self) -> Result<String, MonitorError> {
        let reply: Value = serde_json::from_str(&self.get("/v1/models").await?).unwrap_or_default();
        let model = ["root", "id"].into_iter().find_map(|key| reply["data"][0][key].as_str());
        let message = "/v1/models lists no model".to_owned();
        model.map(str::to_owned).ok_or(MonitorError { status: Some(StatusCode::OK), message })
    }

    /// Adds the fix to the first error of a server that warmcheck did not start.
    pub fn with_fix(&self, error: MonitorError) -> MonitorError {
        let (url, said) = (&self.base_url, &error.message);
        let keys = "VLLM_API_KEY for a URL on the command line, or else the case's `api_key`; a gateway's may need --header";
        let message = match (error.status, error.is_refusal(), &self.api_key) {
            (None, ..) => format!("{said}; check its host and port, and that the server is up"),
            (_, true, None) => format!("{url} wants a key ({said}); set {keys}"),
            (_, true, Some(_)) => format!("{url} refuses the key ({said}); correct {keys}"),
            _ => format!(
                "at {url}, {said}; give the address that OpenAI's clients use, once the server is up"
            ),
        };
        MonitorError { message, ..error }
    }

    pub async fn metrics(&self) -> Option<String> {
        self.get("/metrics").await.ok()
    }

    /// Returns true if the token counters stand still. Without counters it cannot tell.
    pub async fn is_frozen(&self) -> bool {
        let heartbeat = async || heartbeat(&self.metrics().await.unwrap_or_default());
        let before = heartbeat().await;
        if before.is_empty() {
            return false;
        }
        // A starved machine can take seconds over one token.
        for _ in 0..10 {
            clock::sleep(Duration::from_millis(500)).await;
            if heartbeat().await != before {
                return false;
            }
        }
        true
    }

    async fn json(&self, route: &str) -> Option<Value> {
        serde_json::from_str(&self.get(route).await.ok()?).ok()
    }

    pub async fn version(&self) -> Option<String> {
        self.json("/version").await?["version"].as_str().map(str::to_owned)
    }

    /// Returns the routes in /openapi.json. An empty set means that they could not be read.
    pub async fn routes(&self) -> BTreeSet<String> {
        let document = self.json("/openapi.json").await.unwrap_or_default();
        document["paths"].as_object().into_iter().flat_map(Map::keys).cloned().collect()
    }
}

/// Returns the names of vLLM's own metrics. An empty set means that they could not be read.
pub fn metric_names(exposition: &str) -> BTreeSet<String> {
    // A sample appears only once it has a value, but its declaration is always there.
    let declared =
        exposition.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let own = declared.filter(|name| name.starts_with("vllm") && !name.ends_with("_created"));
    own.map(str::to_owned).collect()
}

/// Returns the lines of /metrics that change for as long as the engine works.
pub fn heartbeat(exposition: &str) -> Vec<String> {
    let beats =
        exposition.lines().filter(|line| HEARTBEATS.iter().any(|name| line.starts_with(name)));
    beats.map(str::to_owned).collect()
}

async fn receive(request: reqwest::RequestBuilder) -> Result<(StatusCode, String)> {
    let mut response = request.send().await?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        ensure!(body.len() <= MAX_REPLY_BYTES, "the reply is over {} MB", MAX_REPLY_BYTES >> 20);
    }
    Ok((response.status(), String::from_utf8_lossy(&body).into_owned()))
}

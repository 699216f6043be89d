//! Asks a server about itself.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use crate::support::http;

/// These advance in the middle of a request; the success counter moves only at its end.
const HEARTBEATS: [&str; 3] = [
    "vllm:generation_tokens_total",
    "vllm:prompt_tokens_total",
    "vllm:iteration_tokens_total_count",
];

pub struct Probe {
    pub base_url: String,
    client: reqwest::Client,
    api_key: Option<String>,
}

impl Probe {
    pub fn new(base_url: String, api_key: Option<String>) -> Result<Self> {
        Ok(Self { client: http::server_client(&base_url)?, base_url, api_key })
    }

    async fn get(&self, route: &str) -> reqwest::Result<reqwest::Response> {
        let request =
            self.client.get(format!("{}{route}", self.base_url)).timeout(Duration::from_secs(10));
        let request = self.api_key.iter().fold(request, reqwest::RequestBuilder::bearer_auth);
        request.send().await?.error_for_status()
    }

    async fn text(&self, route: &str) -> Option<String> {
        self.get(route).await.ok()?.text().await.ok()
    }

    pub async fn health(&self) -> Result<(), String> {
        self.get("/health").await.map(drop).map_err(|error| match error.status() {
            Some(status) => format!("/health answers {status}"),
            None => format!(
                "{} does not answer ({})",
                self.base_url,
                anyhow::Error::new(error).root_cause()
            ),
        })
    }

    /// Asks often at first, and then four times a second.
    pub async fn until_healthy(&self) {
        let began = std::time::Instant::now();
        while self.health().await.is_err() {
            let pause =
                (began.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_millis(250));
            tokio::time::sleep(pause).await;
        }
    }

    /// Whether the token counters stand still. Without counters nothing can be said.
    pub async fn is_frozen(&self) -> bool {
        let heartbeat = async || {
            let metrics = self.text("/metrics").await.unwrap_or_default();
            let beats =
                metrics.lines().filter(|line| HEARTBEATS.iter().any(|name| line.starts_with(name)));
            beats.map(str::to_owned).collect::<Vec<_>>()
        };
        let before = heartbeat().await;
        if before.is_empty() {
            return false;
        }
        // A starved machine can take seconds over one token.
        for _ in 0..10 {
            tokio::time::sleep(Duration::from_millis(500)).await;
            if heartbeat().await != before {
                return false;
            }
        }
        true
    }

    pub async fn version(&self) -> Option<String> {
        let answer: Value = serde_json::from_str(&self.text("/version").await?).ok()?;
        answer["version"].as_str().map(str::to_owned)
    }

    pub async fn routes(&self) -> BTreeSet<String> {
        let openapi = self.text("/openapi.json").await.unwrap_or_default();
        let document: Value = serde_json::from_str(&openapi).unwrap_or_default();
        document["paths"].as_object().into_iter().flat_map(|paths| paths.keys().cloned()).collect()
    }

    /// vLLM's own metrics, by their declarations; a sample appears only once it has a value.
    pub async fn metric_names(&self) -> BTreeSet<String> {
        let exposition = self.text("/metrics").await.unwrap_or_default();
        let declared =
            exposition.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
        declared
            .filter(|name| name.starts_with("vllm") && !name.ends_with("_created"))
            .map(str::to_owned)
            .collect()
    }
}

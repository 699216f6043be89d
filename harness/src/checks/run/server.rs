//! What the checks know of the server.

use serde_json::Value;
use tokio::sync::OnceCell;

use crate::checks::call::Call;
use crate::checks::score::{Problem, fields};
use crate::checks::wire::Client;
use crate::support::secrets::Secrets;

pub struct Server {
    pub client: Client,
    pub model: String,
    pub logprobs: bool,
    pub secrets: Secrets,
    /// Its /openapi.json, read when a check first needs it. Null if it has none that can be trusted.
    pub api: OnceCell<Value>,
}

impl Server {
    pub async fn judge_fields(&self, route: &str, written: &[String]) -> Result<(), Problem> {
        if written.is_empty() {
            return Ok(());
        }
        let read = async || match self.client.send(&Call::get("/openapi.json")).await {
            Ok(reply) if reply.body.contains(fields::VLLM_MARK) => {
                serde_json::from_str(&reply.body).unwrap_or_default()
            }
            _ => Value::Null,
        };
        fields::judge(self.api.get_or_init(read).await, route, written)
    }
}

/// `--served-model-name` may give the model a name other than the case's.
pub async fn served_model(client: &Client, preferred: Option<String>) -> Result<String, Problem> {
    const ROUTE: &str = "/v1/models";
    let reply = client.send(&Call::get(ROUTE)).await.map_err(|problem| problem.about(ROUTE))?;
    if let status @ (401 | 403) = reply.status.as_u16() {
        let fix = if client.address().has_api_key {
            "the server refused the case's `api_key`"
        } else {
            "the server wants a key; set `api_key` in the case"
        };
        return Err(Problem::new(format!("HTTP {status}: {fix}")).about(ROUTE));
    }
    reply.check_success().map_err(|problem| problem.about(ROUTE))?;
    let json: Value = serde_json::from_str(&reply.body).unwrap_or_default();
    let listed =
        || json["data"].as_array().into_iter().flatten().filter_map(|model| model["id"].as_str());
    let chosen =
        listed().find(|name| Some(*name) == preferred.as_deref()).or_else(|| listed().next());
    chosen
        .map(str::to_owned)
        .ok_or_else(|| Problem::new(format!("{ROUTE} lists no model")).quoting(&reply.body))
}

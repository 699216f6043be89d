//! What the checks know of the server.

use std::path::Path;

use judge::rules::{Problem, known_fields};
use model::support::secrets::Secrets;
use model::{Claim, Subject};
use serde_json::Value;
use tokio::sync::OnceCell;

use super::Client;
use super::call::Call;

pub struct Connection {
    pub client: Client,
    pub model: String,
    /// True if the model has random weights, whose answers may be anything.
    pub has_dummy_weights: bool,
    pub secrets: Secrets,
    /// The server's /openapi.json, or why it cannot be used. It is read when a check first needs it.
    pub api: OnceCell<Result<Value, String>>,
}

impl Connection {
    /// Returns a copy whose client keeps its connections open.
    pub fn for_load(&self) -> anyhow::Result<Self> {
        Ok(Self {
            client: self.client.for_load()?,
            model: self.model.clone(),
            has_dummy_weights: self.has_dummy_weights,
            secrets: self.secrets.clone(),
            api: OnceCell::new(),
        })
    }

    /// Fails if the server does not know a field. Returns a note if that cannot be checked.
    pub async fn check_fields(
        &self,
        route: &str,
        written: &[String],
    ) -> Result<Option<Claim>, Problem> {
        if written.is_empty() {
            return Ok(None);
        }
        let why = match self.api.get_or_init(|| self.read_api()).await {
            Ok(api) if known_fields::judge(api, route, written)? => return Ok(None),
            Ok(_) => format!("the server's /openapi.json does not list the fields of {route}"),
            Err(why) => why.clone(),
        };
        Ok(Some(Claim::left_out(Subject::Check, "request fields", why)))
    }

    async fn read_api(&self) -> Result<Value, String> {
        let unreadable = |why: &str| format!("the server's /openapi.json cannot be read: {why}");
        let reply = self.client.send(&Call::get("/openapi.json")).await;
        let reply = reply.map_err(|problem| unreadable(&problem.summary))?;
        if !reply.status.is_success() {
            return Err(unreadable(&format!("HTTP {}", reply.status.as_u16())));
        }
        if !reply.body.contains(known_fields::VLLM_MARK) {
            return Err("the server's /openapi.json is not known to list every field".to_owned());
        }
        serde_json::from_str(&reply.body).map_err(|_| unreadable("it is not JSON"))
    }
}

/// Returns the model's name for requests, which `--served-model-name` may have changed.
pub async fn served_model(
    client: &Client,
    preferred: Option<String>,
    required_aliases: Option<Vec<String>>,
) -> Result<String, Problem> {
    const ROUTE: &str = "/v1/models";
    let reply = client.send(&Call::get(ROUTE)).await.map_err(|problem| problem.about(ROUTE))?;
    if let status @ (401 | 403) = reply.status.as_u16() {
        let fix = if client.address().has_api_key {
            "the server refused the case's `api_key`"
        } else {
            "the server wants a key; set `api_key` in the case"
        };
        return Err(Problem::server_error(format!("HTTP {status}: {fix}")).about(ROUTE));
    }
    let json = reply.check_success().map_err(|problem| problem.about(ROUTE))?;
    let models = json["data"].as_array().map_or(&[][..], Vec::as_slice);
    let names: Vec<&str> = models.iter().filter_map(|model| model["id"].as_str()).collect();
    let Some(&first) = names.first() else {
        return Err(Problem::server_error(format!("{ROUTE} lists no model")).quoting(&reply.body));
    };
    let Some(wanted) = preferred else { return Ok(first.to_owned()) };
    if names.contains(&wanted.as_str()) {
        return Ok(wanted);
    }
    let Some(aliases) = required_aliases else { return Ok(first.to_owned()) };
    for model in models {
        // `root` is the id or the folder that the server loaded.
        if let Some(name) = model["id"].as_str()
            && (aliases.iter().any(|alias| alias == name)
                || model["root"].as_str().is_some_and(|root| is_same_model(root, &wanted)))
        {
            return Ok(name.to_owned());
        }
    }
    Err(Problem::server_error(format!(
        "the server serves {}, not {wanted}; correct the case's `model` or the engine's `url`",
        names.join(", ")
    )))
}

/// Returns true if `root` is the id `model`, or a folder that is named after it.
fn is_same_model(root: &str, model: &str) -> bool {
    let root = Path::new(root);
    let in_hub_cache = format!("models--{}", model.replace('/', "--"));
    root == Path::new(model)
        || root.iter().any(|part| *part == *in_hub_cache)
        || root.is_absolute() && root.file_name() == Path::new(model).file_name()
}

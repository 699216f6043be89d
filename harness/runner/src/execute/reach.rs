//! Asks a running server for its model, before any time is spent on anything else.

use std::time::Duration;

use anyhow::{Result, bail};
use model::MachineFault;
use model::support::json::text;
use suite::{Case, Kind, Timeouts};

use crate::checks::wire::Client;
use crate::checks::wire::call::Call;

const PATIENCE: Duration = Duration::from_secs(10);

/// Returns the id or the folder of the model, if the case's server is running already. It fails, with
/// the fix, unless that server answers.
pub async fn reach(case: &Case) -> Result<Option<String>> {
    // A case that states how long a boot takes wants to wait for its server.
    let (Kind::Remote { url, .. }, true) =
        (&case.engine.kind, case.timeouts.boot == Timeouts::default().boot)
    else {
        return Ok(None);
    };
    let client = Client::new(url, case.request_key(), case.request_headers(), PATIENCE)?;
    let reply = client.send(&Call::get("/v1/models")).await.map_err(|problem| {
        let why = problem.summary.replace(" (timeouts.request)", "");
        MachineFault(format!(
            "{url} does not answer ({why}); check its host and port, and that the server is up"
        ))
    })?;
    let status = reply.status.as_u16();
    match (status, case.request_key()) {
        (401 | 403, None) => bail!(
            "{url} wants a key (HTTP {status}); set VLLM_API_KEY, or give a gateway's with --header"
        ),
        (401 | 403, Some(_)) => bail!(
            "{url} refuses the key (HTTP {status}); correct VLLM_API_KEY, or the case's `api_key`"
        ),
        _ => {}
    }
    let model = &reply.read_any().answer.reply["data"][0];
    if !model["id"].is_string() {
        bail!(MachineFault(format!(
            "{url} lists no model at /v1/models (HTTP {status}); give the address that OpenAI's clients use"
        )));
    }
    Ok(Some(model["root"].as_str().unwrap_or(text(&model["id"])).to_owned()))
}

//! Asks a running server for its model, before any time is spent on anything else.

use anyhow::{Result, bail};
use model::MachineFault;
use suite::{Case, Kind, Timeouts};

use super::server::Monitor;
use crate::support::http::root_url;

/// Returns the id or the folder of the model, if the case's server is running already. It fails, with
/// the fix, unless that server answers.
pub async fn reach(case: &Case) -> Result<Option<String>> {
    let Kind::Remote { url, .. } = &case.engine.kind else { return Ok(None) };
    // A case that states how long a boot takes wants to wait for its server.
    if case.timeouts.boot != Timeouts::default().boot {
        return Ok(None);
    }
    let monitor = Monitor::new(root_url(url).to_owned(), case)?;
    match monitor.model().await.map_err(|error| monitor.with_fix(error)) {
        Ok(model) => Ok(Some(model)),
        Err(error) if error.is_refusal() => bail!(error.message),
        Err(error) => bail!(MachineFault(error.message)),
    }
}

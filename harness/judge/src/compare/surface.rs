//! What the case, its clients and its monitoring rely on: flags, routes and metrics.

use std::collections::BTreeSet;

use model::{CaseResult, Claim, Outcome, Subject};

pub const ROUTES: &str = "routes";
pub const METRICS: &str = "metrics";

pub fn surface_claims(old: &CaseResult, new: &CaseResult) -> Vec<Claim> {
    let claim = |name: &str, lead: &str, lost: BTreeSet<String>| {
        if lost.is_empty() {
            return Claim::new(Subject::Api, name, Outcome::Same, "none is lost");
        }
        let lost = Vec::from_iter(lost).join(", ");
        Claim {
            old: Some(lost.clone()),
            ..Claim::new(Subject::Api, name, Outcome::Changed, format!("{lead} {lost}"))
        }
    };
    let unknown = |case: &CaseResult| -> BTreeSet<String> {
        case.engine.iter().flat_map(|build| &build.unknown_options).cloned().collect()
    };
    let mut claims = Vec::new();
    // The flags that a build knows are read from its installation.
    let is_installed = new.engine.as_ref().is_some_and(|build| !build.packages.is_empty());
    if is_installed || !unknown(new).is_empty() {
        claims.push(claim("flags", "NEW no longer knows", &unknown(new) - &unknown(old)));
    }
    let [before, after] = [&old.surface, &new.surface];
    // An empty list could not be read, and then stays owed.
    if !before.routes.is_empty() && !after.routes.is_empty() {
        claims.push(claim(ROUTES, "routes that vanished:", &before.routes - &after.routes));
    }
    // Some of vLLM's metrics appear only once a request has succeeded.
    let answered = new.checks.iter().all(|check| !check.server_error && !check.unanswered);
    if answered && !before.metrics.is_empty() && !after.metrics.is_empty() {
        claims.push(claim(METRICS, "metrics that vanished:", &before.metrics - &after.metrics));
    }
    claims
}

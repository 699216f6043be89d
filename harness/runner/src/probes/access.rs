//! Each served name answers, browsers are let in as before, and the API key is needed.

use model::{Reading, RuleKind};

use super::prober::Prober;
use crate::checks::wire::call::{Body, Call};

pub async fn run(p: &Prober<'_>) -> Option<()> {
    let first = p.can.first_call.as_ref()?;
    let aliases = p.can.names.iter().filter(|name| **name != p.server.model);
    p.note(
        "the server's further names",
        None,
        Reading::Members(aliases.clone().cloned().collect()),
    );
    for name in aliases {
        p.send(&format!("a request for the model {name}"), for_model(first, name)).await;
    }
    p.note("the context length in /v1/models", None, Reading::Value(p.can.context.to_string()));
    let allowed = p.server.client.allows_browsers().await;
    p.note_answered(
        "a request from a page in a browser",
        None,
        allowed.as_ref().err(),
        RuleKind::Exact,
    );
    if let Ok(is_allowed) = allowed {
        let broken = "a page in a browser may no longer call the server (CORS)";
        p.note("a browser may call it", None, Reading::of(RuleKind::Accepted, is_allowed, broken));
    }
    if p.server.client.api_key().is_some() {
        let call = Call { sends_api_key: false, ..first.clone() };
        let status = p.server.client.send(&call).await.ok().map(|reply| reply.status);
        let broken = "a request without the API key is answered";
        let is_kept_out = !status.is_some_and(|it| it.is_success());
        p.note(broken, Some(&call), Reading::of(RuleKind::Exact, is_kept_out, broken));
        if is_kept_out {
            let status = status.map_or("no reply".to_owned(), |it| format!("HTTP {}", it.as_u16()));
            p.note(
                "the status for a request without the API key",
                Some(&call),
                Reading::Value(status),
            );
        }
    }
    Some(())
}

/// Returns `call` with another name for its model.
pub fn for_model(call: &Call, name: &str) -> Call {
    let mut call = call.with_json(|body| body["model"] = name.into());
    if let Body::Form { fields, .. } = &mut call.body {
        fields[0].1 = name.to_owned();
    }
    call
}

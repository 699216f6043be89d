//! Each served name answers, browsers are let in as before, and the API key is needed.

use model::{Reading, RuleKind};

use super::prober::Prober;
use crate::checks::wire::call::{Body, Call, JsonPart};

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
    let broken = "a page in a browser may no longer call the server (CORS)";
    let reading = Reading::of(RuleKind::Accepted, p.server.client.allows_browsers().await, broken);
    p.note("a browser may call it", None, reading);
    if p.server.client.api_key().is_some() {
        let call = Call { sends_api_key: false, ..first.clone() };
        let rule = "a request without the API key is not refused with HTTP 401";
        let (is_refused, reply) = match p.server.client.send(&call).await {
            Ok(reply) => (
                [401, 403].contains(&reply.status.as_u16()),
                format!("HTTP {}", reply.status.as_u16()),
            ),
            Err(problem) => (false, problem.summary),
        };
        let reading = Reading::of(RuleKind::Exact, is_refused, format!("{rule}: {reply}"));
        p.note(rule, Some(&call), reading);
    }
    Some(())
}

/// Returns `call` with another name for its model.
pub fn for_model(call: &Call, name: &str) -> Call {
    let mut call = call.clone();
    match &mut call.body {
        Body::Form { fields, .. } => fields[0].1 = name.to_owned(),
        Body::Json(parts) => {
            if let [JsonPart::Text(text)] = &mut parts[..] {
                let mut body: serde_json::Value = text.parse().unwrap_or_default();
                body["model"] = name.into();
                *text = body.to_string();
            }
        }
        Body::None => {}
    }
    call
}

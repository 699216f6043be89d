//! A bad request gets a 4xx, which tells its client that trying again will not help.

use std::collections::BTreeSet;

use judge::answers::shape;
use model::{Reading, RuleKind};
use serde_json::json;

use super::access::for_model;
use super::form::streamed;
use super::material::{EARLY_STOPS, QUESTION, about_pictures};
use super::prober::Prober;
use super::target::{CHAT, COMPLETIONS, post_text};
use crate::checks::wire::Reply;

/// A longer context would take a request of megabytes to overflow.
const MAX_CONTEXT: usize = 300_000;

pub async fn run(p: &Prober<'_>) -> Option<()> {
    let (can, first) = (p.can, p.can.first_call.as_ref()?);
    let overlong = "a b c ".repeat(can.context.min(MAX_CONTEXT) / 3 + 50);
    let mut requests = vec![
        ("a request for a model that is not served", for_model(first, "no-such-model")),
        ("a body that is not JSON", post_text(&first.path, "{\"model\":".to_owned())),
    ];
    if can.writes() {
        let route = if can.chat { CHAT } else { COMPLETIONS };
        let schema = json!({"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "no-such-type"}}});
        // No number of serde's holds this.
        let huge = p
            .write(QUESTION, json!({"top_k": 123_456_789, "temperature": 1, "max_tokens": 1}))
            .json_text()?
            .replace("123456789", "18446744073709551616");
        requests.extend([
            ("a negative temperature", p.write(QUESTION, json!({"temperature": -1}))),
            (
                "a negative temperature in a stream",
                p.write(QUESTION, streamed(json!({"temperature": -1}))),
            ),
            // A server that takes this has put a limit of its own in its place.
            (
                "a max_tokens beyond the context",
                p.write(QUESTION, json!({"max_tokens": 2 * can.context, "stop": EARLY_STOPS})),
            ),
            ("a negative max_tokens", p.write(QUESTION, json!({"max_tokens": -1}))),
            ("a malformed schema", p.write(QUESTION, json!({"response_format": schema}))),
            ("a `top_k` of 2 to the 64th", post_text(route, huge)),
        ]);
    }
    if can.context <= MAX_CONTEXT && (can.writes() || can.embed) {
        let call =
            if can.writes() { p.write(&overlong, json!({})) } else { p.embed(overlong, json!({})) };
        requests.push(("an input that is longer than the context", call));
    }
    if can.see {
        requests.push((
            "a broken picture",
            p.chat(about_pictures(&[&"AAAA".to_owned()], QUESTION), json!({})),
        ));
    }
    if can.transcribe {
        requests.push((
            "a file that is no audio",
            p.transcribe(&p.file("broken.wav", b"This is no audio."), &[]),
        ));
    }
    for (name, call) in requests {
        let mut fields = BTreeSet::new();
        let reading = match p.try_send_and_see(name, &call, |it| fields = error_fields(it)).await {
            Err(problem) if problem.refused => {
                p.note(
                    &format!("the status for {name}"),
                    Some(&call),
                    Reading::Value(problem.summary),
                );
                p.note(&format!("the error for {name}"), Some(&call), Reading::Members(fields));
                Reading::Holds
            }
            Err(problem) => Reading::broken(
                RuleKind::Exact,
                format!("{name} gets no 4xx, but {}", p.brief(&problem.describe(false))),
            ),
            Ok(_) => {
                Reading::broken(RuleKind::Accepted, format!("{name} is answered, and not refused"))
            }
        };
        p.note(&format!("{name} is refused"), Some(&call), reading);
    }
    Some(())
}

/// Clients read an error's fields, and show its message.
fn error_fields(reply: &Reply) -> BTreeSet<String> {
    let mut fields = shape::filled_paths(&reply.body.parse().unwrap_or_default());
    // vLLM names the parameter at fault only for some errors, and not for the same ones in each release.
    fields.retain(|path| !path.ends_with("param"));
    fields.extend((!reply.message().trim().is_empty()).then(|| "its message".to_owned()));
    fields
}

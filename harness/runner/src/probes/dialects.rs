//! /v1/responses and /v1/messages answer as chat does, and their streams keep their events and fields.

use judge::answers::shape;
use model::RuleKind;
use model::support::json::{items, text};
use serde_json::{Value, json};

use super::material::{QUESTION, STORY};
use super::prober::{Got, Prober};

pub async fn run(p: &Prober<'_>) -> Option<()> {
    let chat = p.send("a chat", p.chat(QUESTION, json!({"max_tokens": 8}))).await?;
    let messages = json!([{"role": "user", "content": QUESTION}]);
    let history = json!([messages[0], {"role": "assistant", "content": "Paris."}, {"role": "user", "content": STORY}]);
    tokio::join!(
        conversation(
            p,
            "/v1/responses",
            json!({"instructions": "Rhyme.", "input": history, "max_output_tokens": 16})
        ),
        conversation(
            p,
            "/v1/messages",
            json!({"system": "Rhyme.", "messages": history, "max_tokens": 16})
        ),
        dialect(p, &chat, "/v1/responses", json!({"input": messages, "max_output_tokens": 16})),
        dialect(p, &chat, "/v1/messages", json!({"messages": messages, "max_tokens": 16})),
    );
    Some(())
}

async fn dialect(p: &Prober<'_>, chat: &Got, route: &str, body: Value) -> Option<()> {
    p.has_route(route).then_some(())?;
    for (what, stream) in [("a reply", false), ("a stream", true)] {
        let call = p.post(route, body.clone(), json!({"temperature": 0, "stream": stream}));
        // A model that thinks first says nothing in so few tokens.
        let is_like_chat =
            |got: &Got| p.can.reason || said(&got.reply).trim().starts_with(chat.text.trim());
        let broken = format!("{what} of {route} says something else than chat does");
        let got = p
            .eventually(
                RuleKind::Ability,
                &format!("{what} of {route}"),
                call,
                is_like_chat,
                &broken,
            )
            .await?;
        // A stream has been joined by the types of its events, so these paths begin with those.
        p.members(
            &got,
            &format!("the fields in {what} of {route}"),
            shape::filled_paths(&got.reply),
        );
    }
    Some(())
}

/// The usage shows whether the system prompt, the history and the limit reach the model.
async fn conversation(p: &Prober<'_>, route: &str, body: Value) -> Option<()> {
    p.has_route(route).then_some(())?;
    let call = p.post(route, body, json!({"temperature": 0}));
    let got = p.send(&format!("a conversation on {route}"), call).await?;
    // One dialect counts cached tokens apart from the others.
    let usage = |name: &str| got.reply["usage"][name].as_u64().unwrap_or(0);
    let input: u64 = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"]
        .map(usage)
        .iter()
        .sum();
    p.value(&got, &format!("the prompt tokens for a conversation on {route}"), input);
    let written = usage("output_tokens");
    let broken =
        format!("{route} does not keep or count its limit of 16 tokens: it counts {written}");
    p.exact(&got, (1..=16).contains(&written), &broken);
    Some(())
}

/// Returns the text of a reply or a joined stream, in either dialect.
fn said(reply: &Value) -> String {
    let blocks = items(&reply["output"]).chain([reply]).flat_map(|item| items(&item["content"]));
    let streamed = [
        &reply["response_output_text_delta"]["delta"],
        &reply["content_block_delta"]["delta"]["text"],
    ];
    blocks.map(|block| &block["text"]).chain(streamed).map(text).collect()
}

//! /v1/responses and /v1/messages answer as chat does, and their streams keep their events and fields.

use model::support::json::{items, text};
use model::{ReplyShape, RuleKind};
use serde_json::{Value, json};

use super::material::QUESTION;
use super::prober::{Got, Prober};

pub async fn run(p: &Prober<'_>) -> Option<()> {
    let chat = p.send("a chat", p.chat(QUESTION, json!({"max_tokens": 8}))).await?;
    let messages = json!([{"role": "user", "content": QUESTION}]);
    tokio::join!(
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
        let mut shape = ReplyShape::new();
        judge::answers::shape::add(&mut shape, "", &got.reply);
        let has_value =
            |types: &std::collections::BTreeSet<String>| types.iter().any(|it| it != "null");
        let fields =
            shape.into_iter().filter(|(path, types)| has_value(types) && !path.ends_with("[]"));
        p.members(&got, &format!("the fields in {what} of {route}"), fields.map(|(path, _)| path));
    }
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

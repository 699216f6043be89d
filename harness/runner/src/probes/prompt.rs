//! Conversations become the same prompts as on OLD. It asks the chat route itself, since /tokenize
//! has rendered the same messages differently.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::form::streamed;
use super::material::{QUESTION, prose, tool_turns, weather_tool};
use super::prober::Prober;

const ODD_TEXT: &str = "  def f():\n\treturn 'é 你好 🙂'  \n";

pub async fn run(p: &Prober<'_>) -> Option<()> {
    let user = |content: &str| json!({"role": "user", "content": content});
    let after =
        |assistant: Value| json!([user("What is 2 + 3?"), assistant, user("And twice that?")]);
    let thought =
        |field: &str| after(json!({"role": "assistant", "content": "5", field: "I add them."}));
    let thinking = |on| json!({"chat_template_kwargs": {"enable_thinking": on, "thinking": on}});
    let parts =
        json!([{"type": "text", "text": "First part."}, {"type": "text", "text": "Second part."}]);
    let turns = (1..=20).flat_map(|it| {
        [user(&format!("Say {it}.")), json!({"role": "assistant", "content": it.to_string()})]
    });
    let system = json!({"role": "system", "content": "Answer in French."});
    let history: Value =
        [system.clone()].into_iter().chain(turns).chain([user(QUESTION)]).collect();
    let before_the_question =
        |role: &str, content: &str| json!([{"role": role, "content": content}, user(QUESTION)]);
    let conversations = [
        ("one question", json!([user(QUESTION)]), json!({})),
        ("a system turn", json!([system, user(QUESTION)]), json!({})),
        ("a system turn and a long history", history.clone(), json!({})),
        ("a system turn and a long history, streamed", history, streamed(json!({}))),
        ("a long system turn", before_the_question("system", &prose(1, 30)), json!({})),
        ("a developer role", before_the_question("developer", "Be brief."), json!({})),
        ("two user turns in a row", before_the_question("user", "Hello."), json!({})),
        ("a late system turn", after(system.clone()), json!({})),
        ("null content", after(json!({"role": "assistant", "content": null})), json!({})),
        ("empty content", json!([user("")]), json!({})),
        ("a named user", json!([{"role": "user", "name": "ann", "content": QUESTION}]), json!({})),
        ("several turns", after(json!({"role": "assistant", "content": "5"})), json!({})),
        ("content in parts", json!([{"role": "user", "content": parts}]), json!({})),
        ("spaces and other scripts", json!([user(ODD_TEXT)]), json!({})),
        (
            "tools",
            json!([user(QUESTION)]),
            json!({"tools": [weather_tool()], "tool_choice": "none"}),
        ),
        ("a tool's result", tool_turns(), json!({})),
        ("earlier reasoning", thought("reasoning"), json!({})),
        ("earlier reasoning_content", thought("reasoning_content"), json!({})),
        ("thinking on", json!([user(QUESTION)]), thinking(true)),
        ("thinking off", json!([user(QUESTION)]), thinking(false)),
        (
            "an answer to continue",
            json!([user(QUESTION), {"role": "assistant", "content": "It is"}]),
            json!({"continue_final_message": true, "add_generation_prompt": false}),
        ),
    ];
    let ask = async |(name, messages, mut fields): (&str, Value, Value)| {
        (fields["max_tokens"], fields["return_token_ids"]) = (1.into(), true.into());
        let got = p.send(&format!("a chat with {name}"), p.chat(messages, fields)).await?;
        p.value(&got, &format!("the prompt tokens for a chat with {name}"), got.prompt_tokens());
        p.value(
            &got,
            &format!("the prompt for a chat with {name}"),
            text_of(p, &got.reply["prompt_token_ids"]).await?,
        );
        Some(())
    };
    join_all(conversations.map(ask)).await;
    tokenizer(p).await
}

/// Clients count tokens with these routes, to fit a prompt into the context.
async fn tokenizer(p: &Prober<'_>) -> Option<()> {
    p.has_route("/tokenize").then_some(())?;
    let mut tokens = Value::Null;
    for (what, body) in [
        ("a chat", json!({"messages": [{"role": "user", "content": ODD_TEXT}]})),
        ("a text", json!({"prompt": ODD_TEXT})),
    ] {
        let got = p
            .send(&format!("{what} sent to /tokenize"), p.post("/tokenize", body, json!({})))
            .await?;
        tokens = got.reply["tokens"].clone();
        p.value(&got, &format!("the count from /tokenize for {what}"), &got.reply["count"]);
        p.value(&got, &format!("the tokens from /tokenize for {what}"), &tokens);
    }
    let call = p.post("/detokenize", json!({"tokens": tokens}), json!({}));
    let got = p.send("a request to /detokenize", call).await?;
    p.value(&got, "the text from /detokenize", &got.reply["prompt"]);
    Some(())
}

/// Returns the text of these token ids, or the ids themselves if the server does not tell it.
pub async fn text_of(p: &Prober<'_>, ids: &Value) -> Option<String> {
    ids.as_array()?;
    let got = p.try_send("", &p.post("/detokenize", json!({"tokens": ids}), json!({}))).await;
    let text = got.ok().and_then(|got| Some(format!("{:?}", got.reply["prompt"].as_str()?)));
    Some(text.unwrap_or_else(|| ids.to_string()))
}

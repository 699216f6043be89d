//! Tool calls are made when they are asked for, whole, and in the same form as on OLD.

use futures_util::future::join_all;
use judge::rules::chat::judge_calls;
use model::RuleKind;
use model::support::json::{items, text};
use serde_json::{Value, json};

use super::material::{tool_turns, weather_tool};
use super::prober::{Got, Prober};
use crate::checks::wire::call::Call;

fn request(p: &Prober, choice: &Value, stream: bool) -> Call {
    let max_tokens = if choice == "none" { 16 } else { 96 };
    let fields = json!({"tools": [weather_tool()], "tool_choice": choice, "max_tokens": max_tokens, "stream": stream});
    p.chat("What is the weather in Paris?", fields)
}

pub async fn run(p: &Prober<'_>) -> Option<()> {
    let named = json!({"type": "function", "function": {"name": "get_weather"}});
    let choices = [("a named tool", named), ("`tool_choice` required", json!("required"))];
    let forced = join_all(choices.iter().map(|(name, choice)| forced(p, name, choice)));
    let after_result = p.send(
        "a turn with a tool's result",
        p.chat(tool_turns(), json!({"tools": [weather_tool()]})),
    );
    tokio::join!(forced, optional(p), after_result);
    Some(())
}

async fn optional(p: &Prober<'_>) -> Option<()> {
    if let Some(got) =
        p.send("a request with `tool_choice` none", request(p, &json!("none"), false)).await
    {
        p.exact(&got, got.calls.is_empty(), "a tool is called despite `tool_choice` none");
    }
    for (how, stream) in [("a request", false), ("a streamed request", true)] {
        let (name, broken) = (
            format!("{how} with `tool_choice` auto"),
            format!("{how} with `tool_choice` auto gets no call"),
        );
        let got = p
            .eventually(
                RuleKind::Ability,
                &name,
                request(p, &json!("auto"), stream),
                |got| !got.calls.is_empty(),
                &broken,
            )
            .await?;
        if got.calls.is_empty() {
            break;
        }
        call_is_whole(p, &got);
    }
    Some(())
}

async fn forced(p: &Prober<'_>, name: &str, choice: &Value) {
    let ask = async |how: &str, stream| {
        let got = p.send(&format!("{how} with {name}"), request(p, choice, stream)).await?;
        let has_call = !got.calls.is_empty();
        // A forced call that was cut off still begins like one.
        let is_cut_off = got.completion_tokens().map_or(got.reached_token_limit(), |it| it >= 96)
            && (has_call || got.text.contains(['{', '<', '[']) || got.text.is_empty());
        if is_cut_off
            || !p.exact(&got, has_call, &format!("{} gets no call: \"{}\"", got.name, got))
        {
            return None;
        }
        call_is_whole(p, &got);
        Some(got)
    };
    if let (Some(plain), Some(streamed)) =
        tokio::join!(ask("a request", false), ask("a streamed request", true))
    {
        let is_same = plain.calls[0].name == streamed.calls[0].name;
        p.exact(
            &streamed,
            is_same,
            &format!("a stream with {name} calls another tool than the plain reply"),
        );
    }
}

fn call_is_whole(p: &Prober, got: &Got) {
    let (name, problem) = (&got.name, judge_calls(&json!([weather_tool()]), got).err());
    let why = problem.as_ref().map(|it| it.describe(false)).unwrap_or_default();
    p.exact(got, problem.is_none(), &format!("the call for {name} is malformed: {why}"));
    let frames = got.received.reply.frames();
    let mut pieces = frames.iter().flat_map(|it| items(&it["choices"][0]["delta"]["tool_calls"]));
    p.exact(
        got,
        pieces.all(|it| it["index"].is_u64()),
        "a piece of a streamed call has no `index`",
    );
    let has_markup = got.text.contains("tool_call") || got.text.contains("\"arguments\"");
    p.exact(
        got,
        !has_markup,
        &format!("the content for {name} holds the call's markup: \"{}\"", got.text),
    );
    let call = &got.reply["choices"][0]["message"]["tool_calls"][0];
    p.value(got, &format!("the form of the call's id for {name}"), form_of(text(&call["id"])));
    p.value(got, &format!("the call's type for {name}"), &call["type"]);
    p.value(
        got,
        &format!("the finish_reason for {name}"),
        got.finish_reason.as_deref().unwrap_or("none"),
    );
}

/// Keeps an id's prefix and the length of the rest, as in `chatcmpl-tool-(16 characters)`.
fn form_of(id: &str) -> String {
    let (prefix, random) = id.split_at(id.rfind(['-', '_', ':']).map_or(0, |at| at + 1));
    format!("{prefix}({} characters)", random.len())
}

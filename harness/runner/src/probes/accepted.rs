//! What OLD accepts, NEW accepts, and a field that had an effect keeps it.

use futures_util::future::join_all;
use model::RuleKind;
use model::support::json::items;
use serde_json::{Value, json};

use super::material::{QUESTION, STORY, weather_tool};
use super::prober::{Got, Prober};
use super::target::{CHAT, COMPLETIONS, scored};
use crate::checks::wire::call::Call;

pub async fn run(p: &Prober<'_>) -> Option<()> {
    tokio::join!(fields(p), conversations(p), effects(p), narrowed_sampling(p), penalties(p));
    declared_fields(p).await
}

async fn fields(p: &Prober<'_>) {
    let requests = [
        ("an empty `tools`", json!({"tools": []})),
        ("`tool_choice` none and no tools", json!({"tool_choice": "none"})),
        (
            "`parallel_tool_calls`",
            json!({"tools": [weather_tool()], "tool_choice": "none", "parallel_tool_calls": false}),
        ),
        ("five stop strings", json!({"stop": ["<a>", "<b>", "<c>", "<d>", "<e>"]})),
        ("one stop string that is no list", json!({"stop": "END"})),
        ("an empty `stop`", json!({"stop": []})),
        (
            "`user`, `store` and `metadata`",
            json!({"user": "u-1", "store": false, "metadata": {"team": "a"}}),
        ),
        ("an unknown field", json!({"x_client_trace": "1"})),
        ("`response_format` text", json!({"response_format": {"type": "text"}})),
        ("`reasoning_effort`", json!({"reasoning_effort": "low"})),
        ("`top_k` -1", json!({"top_k": -1, "temperature": 0.7})),
        ("`top_k` 0", json!({"top_k": 0, "temperature": 0.7})),
        ("a negative seed", json!({"seed": -1})),
        ("`logprobs` false", json!({"logprobs": false})),
        ("an empty `logit_bias`", json!({"logit_bias": {}})),
        ("`cache_salt`", json!({"cache_salt": "tenant-1"})),
        ("`priority` 0", json!({"priority": 0})),
        ("`skip_special_tokens` false", json!({"skip_special_tokens": false})),
        (
            "`continuous_usage_stats`",
            json!({"stream": true, "stream_options": {"include_usage": true, "continuous_usage_stats": true}}),
        ),
    ];
    let send = async |(name, mut fields): (&str, Value)| {
        fields["max_tokens"] = 1.into();
        p.send(&format!("a request with {name}"), p.write(QUESTION, fields)).await;
    };
    join_all(requests.map(send)).await;
}

async fn conversations(p: &Prober<'_>) {
    let user = json!({"role": "user", "content": QUESTION});
    let requests = [
        ("a developer role", json!([{"role": "developer", "content": "Be brief."}, user])),
        ("null content", json!([user, {"role": "assistant", "content": null}, user])),
        ("empty content", json!([{"role": "user", "content": ""}])),
        ("a named user", json!([{"role": "user", "name": "ann", "content": QUESTION}])),
        ("two user turns in a row", json!([user, user])),
        (
            "a late system turn",
            json!([user, {"role": "assistant", "content": "Paris."}, {"role": "system", "content": "Be brief."}, user]),
        ),
    ];
    let send = async |(name, messages): (&str, Value)| {
        p.send(&format!("a chat with {name}"), p.chat(messages, json!({"max_tokens": 1}))).await;
    };
    if p.can.chat {
        join_all(requests.map(send)).await;
    }
}

/// Each of these effects is certain, whatever the weights.
async fn effects(p: &Prober<'_>) {
    type Effect = fn(&Got) -> bool;
    let is_chosen: Effect = |got| ["zebra", "quartz"].contains(&got.text.trim());
    let is_stuck: Effect = |got| got.reply["choices"][0]["token_ids"] == json!([300, 300, 300]);
    let stuck = |mut fields: Value| {
        (fields["max_tokens"], fields["return_token_ids"]) = (3.into(), true.into());
        fields
    };
    let mut requests: Vec<(&str, Value, Effect)> = vec![
        (
            "max_completion_tokens",
            json!({"max_tokens": null, "max_completion_tokens": 3, "ignore_eos": true}),
            |got| got.completion_tokens() == Some(3),
        ),
        ("min_tokens", json!({"max_tokens": 20, "min_tokens": 20}), |got| {
            got.completion_tokens() == Some(20)
        }),
        ("truncate_prompt_tokens", json!({"max_tokens": 1, "truncate_prompt_tokens": 4}), |got| {
            got.prompt_tokens() == 4
        }),
        ("guided_choice", json!({"guided_choice": ["zebra", "quartz"]}), is_chosen),
        ("guided_json", json!({"guided_json": {"enum": [[417]]}}), |got| got.text.contains("417")),
        ("guided_regex", json!({"guided_regex": "zebra|quartz"}), is_chosen),
        ("allowed_token_ids", stuck(json!({"allowed_token_ids": [300]})), is_stuck),
        ("stop_token_ids", json!({"allowed_token_ids": [300], "stop_token_ids": [300]}), |got| {
            got.completion_tokens() == Some(1)
        }),
    ];
    if !p.is_gentle {
        requests.push(("logit_bias", stuck(json!({"logit_bias": {"300": 100}})), is_stuck));
    }
    // A completion has no such field, and would run on without a limit.
    requests.retain(|(name, ..)| p.can.chat || *name != "max_completion_tokens");
    let send = async |(name, fields, has_effect): (&str, Value, Effect)| {
        let got = p.send(&format!("a request with `{name}`"), p.write(QUESTION, fields)).await?;
        Some(p.rule(
            RuleKind::Accepted,
            &got,
            has_effect(&got),
            &format!("`{name}` is accepted and has no effect: \"{got}\""),
        ))
    };
    join_all(requests.into_iter().map(send)).await;
}

/// Each of these leaves only the likeliest token, so a hot request answers as a greedy one does.
async fn narrowed_sampling(p: &Prober<'_>) -> Option<()> {
    let greedy =
        p.send("a greedy request", p.write(STORY, scored(json!({"max_tokens": 6})))).await?;
    let send = async |(name, value): (&str, Value)| {
        let fields = scored(json!({"max_tokens": 6, "temperature": 2, "seed": 1, name: value}));
        let got = p.send(&format!("a request with `{name}`"), p.write(STORY, fields)).await?;
        Some(p.same_answer(&greedy, &got, &format!("`{name}` does not narrow what is sampled")))
    };
    join_all([("top_k", json!(1)), ("top_p", json!(1e-6)), ("min_p", json!(1.0))].map(send)).await;
    let word = greedy.text.split_whitespace().nth(1)?;
    let call = p.write(STORY, json!({"max_tokens": 6, "bad_words": [word]}));
    let lacks_it = |got: &Got| got.text != greedy.text;
    p.eventually(
        RuleKind::Ability,
        "a request with `bad_words`",
        call,
        lacks_it,
        "`bad_words` has no effect",
    )
    .await;
    Some(())
}

/// Each penalty is turned round, so that it rewards repeats. That changes the answer of any model.
async fn penalties(p: &Prober<'_>) -> Option<()> {
    let ask = |name: &str, value: f64| {
        p.write(STORY, json!({"max_tokens": 20, "ignore_eos": true, name: value}))
    };
    let usual = p.send("a request without penalties", ask("top_p", 1.0)).await?;
    let send = async |(name, value): (&str, f64)| {
        let broken = format!("`{name}` has no effect");
        p.eventually(
            RuleKind::Ability,
            &format!("a request with `{name}`"),
            ask(name, value),
            |got| got.text != usual.text,
            &broken,
        )
        .await
    };
    join_all(
        [("frequency_penalty", -2.0), ("presence_penalty", -2.0), ("repetition_penalty", 0.3)]
            .map(send),
    )
    .await;
    Some(())
}

/// /openapi.json shows a lost field without any request for it.
async fn declared_fields(p: &Prober<'_>) -> Option<()> {
    let api = p.try_send("", &Call::get("/openapi.json")).await.ok()?;
    for route in [CHAT, COMPLETIONS] {
        let body = &api.reply["paths"][route]["post"]["requestBody"]["content"]["application/json"]
            ["schema"];
        let forms = items(&body["anyOf"])
            .chain([body])
            .filter_map(|it| api.reply.pointer(it["$ref"].as_str()?.strip_prefix('#')?));
        let fields = forms.filter_map(|form| form["properties"].as_object()).flatten();
        p.members(
            &api,
            &format!("the request fields of {route}"),
            fields.map(|(name, _)| name.clone()),
        );
    }
    Some(())
}

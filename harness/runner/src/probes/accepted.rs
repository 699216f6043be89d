//! What OLD accepts, NEW accepts, and a field that had an effect keeps it.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use model::RuleKind;
use model::support::json::items;
use serde_json::{Value, json};

use super::form::Form;
use super::material::{QUESTION, STORY, weather_tool};
use super::prober::{Got, Prober};
use super::target::{CHAT, COMPLETIONS, scored};
use crate::checks::wire::call::Call;

pub async fn run(p: &Prober<'_>) -> Option<()> {
    let in_form =
        async |form| tokio::join!(effects(p, form), narrowed_sampling(p, form), penalties(p, form));
    tokio::join!(fields(p), join_all(p.forms().map(in_form)));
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

/// Each of these effects is certain, whatever the weights.
async fn effects(p: &Prober<'_>, form: Form) {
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
        ("allowed_token_ids", stuck(json!({"allowed_token_ids": [300]})), is_stuck),
        ("stop_token_ids", json!({"allowed_token_ids": [300], "stop_token_ids": [300]}), |got| {
            got.completion_tokens() == Some(1)
        }),
    ];
    if !p.is_gentle {
        requests.push(("logit_bias", stuck(json!({"logit_bias": {"300": 100}})), is_stuck));
    }
    if form == Form::Plain {
        let is_417: Effect = |got| got.text.contains("417");
        requests.extend([
            ("guided_choice", json!({"guided_choice": ["zebra", "quartz"]}), is_chosen),
            ("guided_json", json!({"guided_json": {"enum": [[417]]}}), is_417),
            ("guided_regex", json!({"guided_regex": "zebra|quartz"}), is_chosen),
        ]);
    }
    // A completion has no such field, and would run on without a limit.
    requests.retain(|(name, ..)| p.is_chat(form) || *name != "max_completion_tokens");
    let send = async |(name, fields, has_effect): (&str, Value, Effect)| {
        let got = p
            .send(&format!("a request with `{name}`{form}"), p.write_as(form, QUESTION, fields))
            .await?;
        Some(p.rule(
            RuleKind::Accepted,
            &got,
            has_effect(&got),
            &format!("`{name}` is accepted and has no effect{form}: \"{got}\""),
        ))
    };
    join_all(requests.into_iter().map(send)).await;
}

/// Each of these leaves only the likeliest token, so a hot request answers as a greedy one does.
async fn narrowed_sampling(p: &Prober<'_>, form: Form) -> Option<()> {
    let call = p.write_as(form, STORY, scored(json!({"max_tokens": 6})));
    let greedy = p.send(&format!("a greedy request{form}"), call).await?;
    let send = async |(name, value): (&str, Value)| {
        let fields = scored(json!({"max_tokens": 6, "temperature": 2, "seed": 1, name: value}));
        let call = p.write_as(form, STORY, fields);
        let got = p.send(&format!("a request with `{name}`{form}"), call).await?;
        let broken = format!("`{name}` does not narrow what is sampled{form}");
        Some(p.same_answer(&greedy, &got, &broken))
    };
    let narrowest = [
        ("top_k", json!(1)),
        ("top_p", json!(1e-6)),
        ("min_p", json!(1.0)),
        ("temperature", json!(0.01)),
    ];
    join_all(narrowest.map(send)).await;
    let word = greedy.text.split_whitespace().nth(1)?;
    p.eventually(
        RuleKind::Ability,
        &format!("a request with `bad_words`{form}"),
        p.write_as(form, STORY, json!({"max_tokens": 6, "bad_words": [word]})),
        |got| got.text != greedy.text,
        &format!("`bad_words` has no effect{form}"),
    )
    .await;
    Some(())
}

/// Each penalty is turned round, so that it rewards repeats. That changes the answer of any model.
async fn penalties(p: &Prober<'_>, form: Form) -> Option<()> {
    let ask = |name: &str, value: f64| {
        p.write_as(form, STORY, json!({"max_tokens": 20, "ignore_eos": true, name: value}))
    };
    let usual = p.send(&format!("a request without penalties{form}"), ask("top_p", 1.0)).await?;
    let send = async |(field, reward): (&str, f64)| {
        let name = format!("a request with `{field}`{form}");
        let differs = |got: &Got| got.text != usual.text;
        let broken = format!("`{field}` has no effect{form}");
        let rewarded =
            p.eventually(RuleKind::Ability, &name, ask(field, reward), differs, &broken).await?;
        (form == Form::Plain).then_some(())?;
        let words = |got: &Got| BTreeSet::from_iter(got.text.split_whitespace()).len();
        let repeats_less = |got: &Got| 2 * words(got) > words(&rewarded);
        let broken = format!("`{field}` rewards repeats");
        p.eventually(RuleKind::Ability, &name, ask(field, 2.0), repeats_less, &broken).await
    };
    let rewards =
        [("frequency_penalty", -2.0), ("presence_penalty", -2.0), ("repetition_penalty", 0.3)];
    join_all(rewards.map(send)).await;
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

//! An answer obeys its constraint. The prompt asks for a poem, so that obedience cannot hide a lost one.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::prober::{Got, Prober};

const POEM: &str = "Write a poem about the sea.";
const MOODS: [&str; 2] = ["calm", "wild"];

type Fits = fn(&str) -> bool;

pub async fn run(p: &Prober<'_>) -> Option<()> {
    let schema = json!({"type": "object", "properties": {"mood": {"enum": MOODS}}, "required": ["mood"], "additionalProperties": false});
    let by_schema =
        json!({"type": "json_schema", "json_schema": {"name": "poem", "schema": schema}});
    let is_mood: Fits = |text| {
        MOODS.iter().any(|mood| text.parse::<Value>().is_ok_and(|it| it == json!({"mood": mood})))
    };
    let constraints: [(&str, Value, Fits); 5] = [
        ("a choice", json!({"structured_outputs": {"choice": ["zebra", "quartz"]}}), |text| {
            ["zebra", "quartz"].contains(&text)
        }),
        ("a pattern", json!({"structured_outputs": {"regex": "[0-9]{3}"}}), |text| {
            text.len() == 3 && text.parse::<u32>().is_ok()
        }),
        ("a JSON schema in `response_format`", json!({"response_format": by_schema}), is_mood),
        (
            "a JSON schema in a streamed request",
            json!({"response_format": by_schema, "stream": true}),
            is_mood,
        ),
        (
            "`response_format` json_object",
            json!({"response_format": {"type": "json_object"}, "max_tokens": 6}),
            |text| text.starts_with(['{', '[']),
        ),
    ];
    for constraint in &constraints {
        ask(p, constraint, "").await;
    }
    let free = [POEM, "Name three fruits."]
        .map(|prompt| p.send("a free request", p.chat(prompt, json!({}))));
    tokio::join!(
        join_all(constraints.iter().map(|it| ask(p, it, ", among free requests"))),
        join_all(free)
    );
    Some(())
}

async fn ask(
    p: &Prober<'_>,
    (name, fields, fits): &(&str, Value, Fits),
    beside: &str,
) -> Option<Got> {
    let mut fields = fields.clone();
    fields["max_tokens"] = fields["max_tokens"].as_u64().unwrap_or(24).into();
    let got = p.send(&format!("a request with {name}"), p.chat(POEM, fields)).await?;
    let text = got.text.trim();
    // An answer that is cut off has shown only how it begins.
    let start: String = text.split_whitespace().collect();
    let has_begun_well = got.reached_token_limit()
        && MOODS.iter().any(|mood| json!({"mood": mood}).to_string().starts_with(&start));
    p.exact(
        &got,
        fits(text) || has_begun_well,
        &format!("an answer does not obey {name}{beside}: \"{text}\""),
    );
    Some(got)
}

//! Thinking is split from the answer, and its switch and its budget work.

use model::RuleKind;
use model::support::json::text;
use serde_json::{Value, json};

use super::prober::{Got, Prober};
use super::target::scored;

const RIDDLE: &str = "A farmer has 17 sheep, and all but 9 run away. How many are left?";
const MARKERS: [&str; 5] = ["<think>", "</think>", "[THINK]", "[/THINK]", "<|channel|>"];
const BUDGET: usize = 4;

fn thought(got: &Got) -> &str {
    got.reasoning().find(|it| !it.is_empty()).unwrap_or_default()
}

pub async fn run(p: &Prober<'_>) -> Option<()> {
    let max_tokens = p.size(
        "tokens of thinking",
        ((p.seconds_left() / 3.0 / p.can.seconds_a_token) as usize).clamp(32, 256),
    );
    let ask = async |name: &str, on: bool, mut fields: Value| {
        (fields["max_tokens"], fields["chat_template_kwargs"]) =
            (max_tokens.into(), json!({"enable_thinking": on, "thinking": on}));
        let got = p.send(name, p.chat(RIDDLE, fields)).await?;
        let has_marker = MARKERS.iter().any(|marker| got.text.contains(marker));
        p.exact(
            &got,
            !has_marker,
            &format!("a marker of thinking is left in the content: \"{}\"", got.text),
        );
        Some(got)
    };
    let choice = json!({"structured_outputs": {"choice": ["nine", "eight"]}, "thinking_token_budget": BUDGET});
    let (on, streamed, off, limited, constrained) = tokio::join!(
        ask("a request with thinking on", true, scored(json!({}))),
        ask("a streamed request with thinking on", true, json!({"stream": true})),
        ask("a request with thinking off", false, json!({})),
        ask(
            "a request with `thinking_token_budget`",
            true,
            json!({"thinking_token_budget": BUDGET})
        ),
        ask("a request with thinking and a choice", true, choice),
    );
    let on = on?;
    let thinks =
        p.rule(RuleKind::Ability, &on, !thought(&on).is_empty(), "the reply has no reasoning");
    thinks.then_some(())?;
    p.record(&on);
    for got in [Some(&on), streamed.as_ref()].into_iter().flatten() {
        let message = &got.reply["choices"][0]["message"];
        let fields = ["reasoning", "reasoning_content"]
            .into_iter()
            .filter(|it| !text(&message[it]).is_empty());
        p.members(
            got,
            &format!("the fields with the reasoning for {}", got.name),
            fields.map(str::to_owned),
        );
    }
    if let Some(got) = &streamed {
        p.same_answer(
            &on,
            got,
            "a stream splits thinking and answer otherwise than the plain reply",
        );
    }
    if let Some(got) = &off {
        p.rule(
            RuleKind::Ability,
            got,
            thought(got).is_empty(),
            "the model thinks although thinking is off",
        );
    }
    if let Some(got) = limited.filter(|_| thought(&on).split_whitespace().count() > 3 * BUDGET) {
        let words = thought(&got).split_whitespace().count();
        p.exact(&got, words <= 2 * BUDGET, &format!("`thinking_token_budget` has no effect: {words} words of thinking for {BUDGET} tokens"));
    }
    let got = constrained.filter(|got| !got.reached_token_limit())?;
    p.exact(
        &got,
        ["nine", "eight"].contains(&got.text.trim()),
        &format!("after thinking, the answer does not obey its choice: \"{}\"", got.text),
    );
    Some(())
}

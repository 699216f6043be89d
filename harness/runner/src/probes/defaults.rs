//! A request that leaves its sampling to the server is sampled as on OLD.
//!
//! Two builds may draw other tokens from one seed. So each server's default is compared with what the
//! same server gives for explicit settings.

use model::RuleKind;
use serde_json::{Value, json};

use super::material::STORY;
use super::prober::{Got, Prober};
use crate::checks::wire::call::Call;

pub async fn run(p: &Prober<'_>) -> Option<()> {
    let sample = |mut fields: Value| {
        (fields["seed"], fields["max_tokens"], fields["ignore_eos"]) =
            (7.into(), 20.into(), true.into());
        p.write(STORY, fields)
    };
    // The first request fills the prefix cache, so that all which follow are computed alike.
    p.send("a story", p.write(STORY, json!({"max_tokens": 1}))).await?;
    let unset =
        p.send("a request without sampling fields", sample(json!({"temperature": null}))).await?;
    let neutral = json!({"temperature": null, "repetition_penalty": 1, "frequency_penalty": 0, "presence_penalty": 0});
    for (name, fields, broken) in [
        (
            "a request at temperature 1",
            json!({"temperature": 1}),
            "the default temperature is no longer 1",
        ),
        ("a request without penalties", neutral, "a penalty now applies by default"),
    ] {
        draws_alike(p, &unset, name, sample(fields), broken).await;
    }
    let greedy = sample(json!({"temperature": 0}));
    p.eventually(
        RuleKind::Ability,
        "a greedy request",
        greedy,
        |got| !is_same(got, &unset),
        "the default is now greedy",
    )
    .await;
    whole_distribution(p).await
}

/// A `top_p` of 0.95 changes one draw in twenty, so it takes a long answer to show.
async fn whole_distribution(p: &Prober<'_>) -> Option<()> {
    const UNSET: &str = "a hot request";
    const EXPLICIT: &str = "a hot request that rules out no token";
    let mut fields = json!({"seed": 7, "temperature": 1.5, "max_tokens": 64, "ignore_eos": true});
    let unset = p.write(STORY, fields.clone());
    (fields["top_p"], fields["top_k"], fields["min_p"]) = (1.into(), (-1).into(), 0.into());
    let explicit = p.write(STORY, fields);
    let broken = "a `top_p`, `top_k` or `min_p` now applies by default";
    // Together they take half the time. A batch can change a draw, so a difference is tested alone.
    let (a, b) = tokio::join!(p.send(UNSET, unset.clone()), p.send(EXPLICIT, explicit.clone()));
    let (a, b) = a.zip(b)?;
    if is_same(&a, &b) {
        p.rule(RuleKind::Ability, &b, true, broken);
        return Some(());
    }
    draws_alike(p, &p.send(UNSET, unset).await?, EXPLICIT, explicit, broken).await
}

/// Notes the rule that `call` gets the answer of `unset`.
async fn draws_alike(
    p: &Prober<'_>,
    unset: &Got,
    name: &str,
    call: Call,
    broken: &str,
) -> Option<()> {
    let explicit = p.send(name, call).await?;
    let holds = is_same(unset, &explicit);
    if !holds && p.holds_on_old(broken) {
        // On a busy server one seed draws differently each time, which says nothing of its defaults.
        for got in [unset, &explicit] {
            is_same(got, &p.send(&got.name, got.call.clone()).await?).then_some(())?;
        }
    }
    p.rule(RuleKind::Ability, &explicit, holds, &format!("{broken}: \"{explicit}\""));
    Some(())
}

fn is_same(a: &Got, b: &Got) -> bool {
    a.reply["choices"] == b.reply["choices"]
}

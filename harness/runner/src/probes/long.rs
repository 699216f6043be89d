//! A long input is read to its start, and the prefix cache serves it again with the same answer.

use model::RuleKind;
use serde_json::json;

use super::material::{TOKENS_A_SENTENCE, code, prose};
use super::prober::Prober;
use super::target::scored;
use super::vectors;
use crate::support::metrics::PREFIX_HITS;

pub async fn run(p: &Prober<'_>) -> Option<()> {
    // Past two batches, a prompt is read in at least three chunks.
    let (chunks, most) =
        (p.flag("--max-num-batched-tokens", 2048) * 21 / 10, p.can.context * 9 / 10);
    let mut lengths = [3000, chunks, 20_000, most].map(|tokens| tokens.min(most)).to_vec();
    lengths.sort_unstable();
    lengths.dedup();
    let sample = p
        .try_send("", &p.post("/tokenize", json!({"prompt": prose(0, 100)}), json!({})))
        .await
        .ok();
    let counted = sample.and_then(|got| got.reply["count"].as_u64()).filter(|it| *it >= 100);
    let in_a_hundred = p.size(
        "tokens in a hundred sentences",
        counted.map_or(100 * TOKENS_A_SENTENCE, |it| it as usize),
    );
    for (number, tokens) in (0..).zip(lengths) {
        // Attention makes a long prompt cost more for each token.
        let seconds = p.can.cost(1, tokens, 24) * (1.0 + tokens as f64 / 8000.0);
        let name = format!("an input of about {tokens} tokens");
        if number == 0 || p.affords(&name, seconds) {
            let filler = prose(number + 10, tokens.saturating_sub(80) * 100 / in_a_hundred);
            let text = format!("The secret number is {}. Remember it. {filler}", code(number));
            if p.can.writes() {
                ask(p, &name, &text, &code(number)).await
            } else {
                embed(p, &name, &text).await
            };
        }
    }
    Some(())
}

async fn ask(p: &Prober<'_>, name: &str, text: &str, code: &str) -> Option<()> {
    let prompt = format!("{text}\nWhat is the secret number? The secret number is");
    let cold = p.send(name, p.write(&prompt, scored(json!({"max_tokens": 14})))).await?;
    p.record(&cold);
    let body = if p.can.chat {
        json!({"messages": [{"role": "user", "content": prompt}]})
    } else {
        json!({"prompt": prompt})
    };
    if let Some(count) = p
        .try_send("", &p.post("/tokenize", body, json!({})))
        .await
        .ok()
        .and_then(|it| it.reply["count"].as_u64())
    {
        let used = cold.prompt_tokens();
        p.exact(
            &cold,
            used.abs_diff(count) <= 16,
            &format!(
                "{name} is not read whole: {used} prompt tokens, where /tokenize counts {count}"
            ),
        );
    }
    let hits = p.metric(PREFIX_HITS).await;
    let broken = format!("the model no longer finds a number at the start of {name}");
    let cached = p
        .eventually(
            RuleKind::Ability,
            name,
            cold.call.clone(),
            |got| got.text.contains(code),
            &broken,
        )
        .await?;
    p.same_answer(&cold, &cached, &format!("{name} gets another answer from the prefix cache"));
    // The counter rises with the engine's next step.
    let other =
        p.write(&format!("{text}\nWho is in this story?"), scored(json!({"max_tokens": 4})));
    p.record(&p.send(&format!("{name} with another ending"), other).await?);
    let has_hit = p.metric(PREFIX_HITS).await? - hits? > cold.prompt_tokens() as f64 / 2.0;
    p.rule(
        RuleKind::Ability,
        &cached,
        has_hit,
        "the prefix cache does not serve a prompt that is sent again",
    );
    Some(())
}

async fn embed(p: &Prober<'_>, name: &str, text: &str) -> Option<()> {
    let got = p.send(name, p.embed(text, json!({}))).await?;
    p.value(&got, &format!("the tokens in {name}"), got.prompt_tokens());
    p.record_content(name, &got, vectors::vector(p, &got, 0)?);
    Some(())
}

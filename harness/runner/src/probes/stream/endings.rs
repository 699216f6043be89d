//! An answer ends where its request says, and no sooner.

use std::ops::RangeInclusive;

use futures_util::future::join_all;
use model::RuleKind;
use serde_json::{Value, json};

use crate::probes::form::{Form, streamed};
use crate::probes::material::{EARLY_STOPS, QUESTION, STORY};
use crate::probes::prober::{Got, Prober};
use crate::probes::target::scored;

/// Hidden limits are round numbers, such as 128 and 256.
const TOKENS_IN_A_LONG_ANSWER: RangeInclusive<usize> = 130..=300;
/// A stop string or a parser may take this many spaces from an answer.
const SPACES_TRIMMED: usize = 5;

pub async fn max_tokens(p: &Prober<'_>) -> Option<()> {
    let fields = streamed(json!({"max_tokens": 20, "ignore_eos": true}));
    let call = p.write(QUESTION, fields);
    let comes_in_pieces = |got: &Got| got.received.reply.arrivals.len() > 2;
    let got = p
        .eventually(
            RuleKind::Exact,
            "a stream of 20 tokens",
            call,
            comes_in_pieces,
            "a stream comes all at once, at its end",
        )
        .await?;
    let (tokens, reason) =
        (got.completion_tokens().unwrap_or(20), got.finish_reason.as_deref().unwrap_or("none"));
    p.exact(
        &got,
        tokens == 20,
        &format!("max_tokens is not met exactly, despite ignore_eos: {tokens} tokens of 20"),
    );
    p.exact(
        &got,
        reason == "length",
        &format!("an answer that max_tokens cuts has another finish_reason than length: {reason}"),
    );
    Some(())
}

/// No hidden limit ends an answer early, whether or not the request has a limit of its own.
pub async fn long_answers(p: &Prober<'_>) -> Option<()> {
    let (least, most) = TOKENS_IN_A_LONG_ANSWER.into_inner();
    let fitting = (p.seconds_left() / 2.0 / p.can.seconds_a_token) as usize;
    let tokens =
        p.size("tokens in a long answer", fitting.clamp(least, most).min(p.can.context / 2));
    let limited = streamed(json!({"max_tokens": tokens, "ignore_eos": true}));
    let open = json!({"max_tokens": null, "min_tokens": tokens, "stop": EARLY_STOPS});
    let ask = async |(name, fields): (&str, Value)| {
        let got = p.send(name, p.write(STORY, scored(fields))).await?;
        let broken = format!("the answer to {name} lacks text that its tokens spell");
        // Special tokens are spelt and not shown, so only spaces are counted. Thinking is shown elsewhere.
        let spaces = |text: &str| text.matches(' ').count();
        let is_whole = p.can.reason || spaces(&got.text) + SPACES_TRIMMED >= spaces(&got.spelt());
        p.rule(RuleKind::Ability, &got, is_whole, &broken);
        let written = p.tokens_written(&got)?;
        let broken = format!("the answer to {name} ends early: {written} tokens of {tokens}");
        Some(p.exact(&got, written >= tokens as u64, &broken))
    };
    let mut requests = vec![("a request for a long stream", limited)];
    requests.extend(p.can.chat.then_some(("a chat without `max_tokens`", open)));
    join_all(requests.into_iter().map(ask)).await;
    Some(())
}

pub async fn stops(p: &Prober<'_>) {
    tokio::join!(join_all(p.forms().map(|form| at_a_word(p, form))), at_a_line_break(p));
}

/// The stop string comes from the model's own answer, so any model runs into it.
async fn at_a_word(p: &Prober<'_>, form: Form) -> Option<()> {
    let ask = |stop| p.write_as(form, STORY, json!({"max_tokens": 12, "stop": stop}));
    let whole = p.send(&format!("a story{form}"), ask(json!(null))).await?;
    let word = whole.text.split_whitespace().skip(2).find(|word| word.len() > 2)?;
    let before = whole.text[..whole.text.find(word)?].trim_end();
    let is_cut = |got: &Got| {
        // After a near tie the answer goes another way, and need not stop there.
        let has_strayed = !whole.text.starts_with(&got.text);
        let has_stopped =
            got.text.trim_end() == before && got.finish_reason.as_deref() == Some("stop");
        !got.text.contains(word) && (has_stopped || has_strayed)
    };
    let lists = [
        ("a stop string", json!(word)),
        ("the last of four stop strings", json!(["<a>", "<b>", "<c>", word])),
    ];
    let stop_at = async |(what, stop)| {
        let broken = format!("{what} does not cut an answer at its place{form}");
        p.eventually(
            RuleKind::Exact,
            &format!("a request with {what}{form}"),
            ask(stop),
            is_cut,
            &broken,
        )
        .await
    };
    join_all(lists.map(stop_at)).await;
    Some(())
}

/// A pattern makes any model write the line break.
async fn at_a_line_break(p: &Prober<'_>) {
    let ask = async |(what, keeps_it, expected): (&str, bool, &str)| {
        let fields = json!({"structured_outputs": {"regex": "one\\ntwo"}, "stop": "\n", "include_stop_str_in_output": keeps_it});
        let got = p.send(&format!("a request with {what}"), p.write(QUESTION, fields)).await?;
        let broken = format!("{what} does not have its effect: {:?}", got.text);
        Some(p.rule(RuleKind::Ability, &got, got.text == expected, &broken))
    };
    let requests = [
        ("a line break as its stop string", false, "one"),
        ("`include_stop_str_in_output`", true, "one\n"),
    ];
    join_all(requests.map(ask)).await;
}

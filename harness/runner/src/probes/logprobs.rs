//! Logprobs are whole and finite, and spell the answer. All of this holds for any weights.

use futures_util::future::join_all;
use model::support::json::items;
use serde_json::{Value, json};

use super::form::streamed;
use super::material::QUESTION;
use super::prober::{Got, Prober};
use super::target::scored;

const PROMPTS: [(&str, &str); 3] = [
    ("English", QUESTION),
    ("Chinese", "请重复：你好世界，你好世界，你好"),
    ("emoji", "Repeat: 🙂🚀🙂🚀🙂"),
];
/// No vocabulary has more tokens than this.
const MAX_VOCABULARY: usize = 1 << 19;

pub async fn run(p: &Prober<'_>) -> Option<()> {
    let fields = || scored(json!({"max_tokens": 8, "repetition_penalty": 1}));
    let both = async |(name, prompt): (&str, &str)| {
        if p.can.chat {
            p.send(&format!("a chat in {name} with logprobs"), p.chat(prompt, fields()))
                .await
                .inspect(|got| of_chat(p, got));
        }
        if p.can.complete {
            let mut fields = fields();
            fields["echo"] = true.into();
            p.send(
                &format!("a completion in {name} with logprobs and echo"),
                p.completion(prompt, fields),
            )
            .await
            .inspect(|got| of_completion(p, got));
        }
    };
    let in_a_stream = async {
        let mut fields = streamed(fields());
        fields["top_logprobs"] = 2.into();
        p.can.chat.then_some(())?;
        let got = p.send("a stream with logprobs", p.chat(QUESTION, fields)).await;
        got.inspect(|got| of_chat(p, got))
    };
    tokio::join!(join_all(PROMPTS.map(both)), in_a_stream);

    // A model's highest token id often lies beyond its tokenizer.
    let forced = |id: usize, fields: Value| {
        let mut fields = fields;
        (fields["logit_bias"], fields["max_tokens"]) = (json!({id.to_string(): 100}), 1.into());
        p.write(QUESTION, fields)
    };
    let (mut accepted, mut refused) = (0, MAX_VOCABULARY);
    while refused - accepted > 1 {
        let id = accepted.midpoint(refused);
        match p.try_send("", &forced(id, json!({}))).await {
            Ok(_) => accepted = id,
            Err(problem) if problem.refused => refused = id,
            Err(_) => break,
        }
    }
    p.send(
        "a request for the logprobs of the highest token id",
        forced(accepted, scored(json!({}))),
    )
    .await;
    Some(())
}

fn is_sound(logprob: &Value) -> bool {
    logprob.as_f64().is_some_and(|it| it <= 1e-4)
}

fn of_chat(p: &Prober, got: &Got) {
    let Some(top) = got.top_logprobs() else { return };
    let entries: Vec<&Value> = items(&got.reply["choices"][0]["logprobs"]["content"]).collect();
    let (count, tokens) = (entries.len() as u64, got.completion_tokens().unwrap_or(0));
    p.exact(
        got,
        count == tokens,
        &format!("a chat has no logprob for each token: {count} for {tokens} tokens"),
    );
    let all = || entries.iter().flat_map(|entry| items(&entry["top_logprobs"]).chain([*entry]));
    p.exact(
        got,
        all().all(|it| is_sound(&it["logprob"])),
        "a chat's logprob is missing, not finite or above zero",
    );
    p.exact(
        got,
        entries.iter().all(|it| items(&it["top_logprobs"]).count() as u64 == top),
        &format!("`top_logprobs` does not give that many for each token: {top} were asked for"),
    );
    let is_best = |entry: &&Value| {
        items(&entry["top_logprobs"])
            .all(|top| top["logprob"].as_f64() <= entry["logprob"].as_f64())
    };
    p.exact(got, entries.iter().all(is_best), "greedy decoding does not pick the likeliest token");
    let bytes: Vec<u8> = entries
        .iter()
        .flat_map(|it| items(&it["bytes"]))
        .filter_map(|it| it.as_u64()?.try_into().ok())
        .collect();
    for (what, spelt) in
        [("bytes", String::from_utf8_lossy(&bytes).into_owned()), ("tokens", got.spelt())]
    {
        let is_spelt = spelt.contains(got.text.trim().trim_end_matches('\u{fffd}'));
        p.exact(
            got,
            is_spelt,
            &format!(
                "the {what} in the logprobs of {} do not spell its answer: \"{spelt}\"",
                got.name
            ),
        );
    }
}

fn of_completion(p: &Prober, got: &Got) {
    if got.top_logprobs().is_none() {
        return;
    }
    let logprobs = &got.reply["choices"][0]["logprobs"];
    let (count, tokens) = (
        items(&logprobs["tokens"]).count(),
        got.reply["usage"]["total_tokens"].as_u64().unwrap_or(0),
    );
    p.exact(
        got,
        count as u64 == tokens,
        &format!(
            "a completion with echo has no logprob for each token: {count} for {tokens} tokens"
        ),
    );
    // The first token of a prompt has nothing before it, and so no logprob.
    p.exact(
        got,
        items(&logprobs["token_logprobs"]).skip(1).all(is_sound),
        "a completion's logprob is missing, not finite or above zero",
    );
}

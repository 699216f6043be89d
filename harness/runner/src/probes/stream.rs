//! A stream equals the plain reply, and the counts and limits of a request hold.

mod sampling;

use std::collections::BTreeSet;

use futures_util::future::join_all;
use model::RuleKind;
use model::support::json::{items, text};
use serde_json::{Value, json};

use self::sampling::{seeds, variety};
use super::material::{QUESTION, STORY};
use super::prober::{Got, Prober};
use super::target::scored;

/// These make a model write spaces, line breaks, and characters of several tokens.
const PROMPTS: [(&str, &str); 3] = [
    ("a question", QUESTION),
    (
        "code",
        "Continue this Python code, with no other words:\ndef add(a, b):\n    total = a + b\n",
    ),
    ("other scripts", "Repeat exactly: café 你好 🙂 café 你好 🙂 café"),
];

pub async fn run(p: &Prober<'_>) -> Option<()> {
    let mut routes = vec![("", false)];
    routes.extend((p.can.chat && p.can.complete).then_some((", as a completion", true)));
    let pairs = PROMPTS.iter().flat_map(|prompt| routes.iter().map(move |route| (prompt, route)));
    let pairs = pairs.map(|((name, prompt), (how, is_completion))| {
        plain_and_streamed(p, format!("{name}{how}"), prompt, *is_completion)
    });
    tokio::join!(join_all(pairs), variety(p), lengths(p), long_answers(p), stop(p), choices(p));
    seeds(p).await
}

async fn plain_and_streamed(
    p: &Prober<'_>,
    name: String,
    prompt: &str,
    is_completion: bool,
) -> Option<()> {
    let call =
        |fields| if is_completion { p.completion(prompt, fields) } else { p.write(prompt, fields) };
    let plain = p.send(&name, call(scored(json!({"max_tokens": 24})))).await?;
    let fields =
        json!({"max_tokens": 24, "stream": true, "stream_options": {"include_usage": true}});
    let streamed = p.send(&format!("{name}, streamed"), call(fields)).await?;
    // Few clients ask for logprobs, and a server may answer the others by another path.
    let bare =
        p.send(&format!("{name}, without logprobs"), call(json!({"max_tokens": 24}))).await?;
    for got in [&plain, &streamed, &bare] {
        p.record(got);
    }
    p.same_answer(&plain, &bare, "an answer changes when logprobs are asked for");
    p.exact(&plain, plain.reply["id"] != bare.reply["id"], "two replies have the same id");
    p.same_answer(&plain, &streamed, "a streamed answer differs from the plain one");
    let counts = |got: &Got| {
        ["prompt_tokens", "completion_tokens", "total_tokens"]
            .map(|it| got.reply["usage"][it].as_u64())
    };
    let adds_up =
        |got| matches!(counts(got), [Some(a @ 1..), Some(b @ 1..), Some(total)] if a + b == total);
    p.exact(
        &bare,
        adds_up(&bare),
        &format!("a reply's usage does not add up: {}", bare.reply["usage"]),
    );
    p.exact(
        &streamed,
        adds_up(&streamed),
        &format!("a stream's usage is missing or does not add up: {}", streamed.reply["usage"]),
    );
    if streamed.text == bare.text {
        p.exact(
            &streamed,
            counts(&streamed) == counts(&bare),
            "a stream's usage differs from the plain reply's",
        );
    }
    frames(p, &streamed, if is_completion { "a completion's stream" } else { "a stream" });
    Some(())
}

fn frames(p: &Prober, got: &Got, what: &str) {
    let frames = got.received.reply.frames();
    let keys = |json: &Value| -> BTreeSet<String> {
        json.as_object().into_iter().flatten().map(|it| it.0.clone()).collect()
    };
    let of_frame = |frame: &Value| &keys(frame) | &keys(&frame["choices"][0]);
    let in_all = frames
        .iter()
        .filter(|it| it["choices"][0].is_object())
        .map(of_frame)
        .reduce(|a, b| &a & &b);
    p.members(
        got,
        &format!("the fields that every frame of {what} has"),
        in_all.unwrap_or_default(),
    );
    p.value(got, &format!("the content type of {what}"), &got.received.reply.content_type);
    p.exact(
        got,
        frames.iter().all(|it| it["id"] == frames[0]["id"]),
        "the frames of one stream have different ids",
    );
    let endings = frames.iter().filter(|it| it["choices"][0]["finish_reason"].is_string()).count();
    p.exact(
        got,
        endings == 1,
        &format!("a stream does not end with exactly one finish_reason: it has {endings}"),
    );
}

async fn lengths(p: &Prober<'_>) -> Option<()> {
    let fields = json!({"max_tokens": 20, "ignore_eos": true, "stream": true, "stream_options": {"include_usage": true}});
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
async fn long_answers(p: &Prober<'_>) -> Option<()> {
    let fitting = (p.seconds_left() / 2.0 / p.can.seconds_a_token) as usize;
    let tokens = p.size("tokens in a long answer", fitting.clamp(32, 300).min(p.can.context / 2));
    // Any text soon has one of these, so an answer without a limit still ends.
    let open = json!({"max_tokens": null, "min_tokens": tokens, "stop": [" ", "\n", "e", "1"]});
    let (limited, open) = tokio::join!(
        p.send(
            "a request for a long answer",
            p.write(STORY, json!({"max_tokens": tokens, "ignore_eos": true}))
        ),
        async {
            if p.can.chat {
                p.send("a chat without `max_tokens`", p.chat(STORY, open)).await
            } else {
                None
            }
        },
    );
    for got in limited.iter().chain(&open) {
        let written = got.completion_tokens()?;
        let broken = format!("the answer to {} ends early: {written} tokens of {tokens}", got.name);
        p.exact(got, written >= tokens as u64, &broken);
    }
    Some(())
}

/// The stop string comes from the model's own answer, so any model runs into it.
async fn stop(p: &Prober<'_>) -> Option<()> {
    let whole = p.send("a story", p.write(STORY, json!({"max_tokens": 16}))).await?;
    let word = whole.text.split_whitespace().skip(2).find(|word| word.len() > 2)?;
    let before = whole.text[..whole.text.find(word)?].trim_end();
    let is_cut = |got: &Got| {
        // After a near tie the answer goes another way, and need not stop there.
        let has_strayed = !whole.text.starts_with(&got.text);
        let has_stopped =
            got.text.trim_end() == before && got.finish_reason.as_deref() == Some("stop");
        !got.text.contains(word) && (has_stopped || has_strayed)
    };
    let forms = [
        ("a stop string", json!(word)),
        ("the second of two stop strings", json!(["<never>", word])),
    ];
    for (what, stop) in forms {
        let ask = async |how: &str, stream: bool| {
            let call = p.write(STORY, json!({"max_tokens": 16, "stop": stop, "stream": stream}));
            let broken = format!("{what} does not cut {how} at its place");
            p.eventually(RuleKind::Exact, &format!("{how} with {what}"), call, is_cut, &broken)
                .await
        };
        tokio::join!(ask("an answer", false), ask("a streamed answer", true));
    }
    Some(())
}

async fn choices(p: &Prober<'_>) -> Option<()> {
    for (how, stream) in [("a reply", false), ("a stream", true)] {
        let fields = json!({"n": 3, "temperature": 2, "top_k": 1000, "top_p": 1, "max_tokens": 6, "stream": stream});
        let got = p.send(&format!("{how} with n = 3"), p.write(STORY, fields)).await?;
        let indexes: Vec<_> =
            items(&got.reply["choices"]).filter_map(|it| it["index"].as_u64()).collect();
        p.exact(
            &got,
            indexes == [0, 1, 2],
            &format!("n = 3 does not give {how} three choices: their indexes are {indexes:?}"),
        );
        if stream {
            let all_have_choices =
                got.received.reply.frames().iter().all(|it| it["choices"][0].is_object());
            p.exact(
                &got,
                all_have_choices,
                "a stream that did not ask for its usage has a frame without choices",
            );
        }
    }
    if p.can.complete {
        let prompts = ["one, two, three, four,", "The capital of Italy is"];
        let got = p
            .send(
                "two prompts in one completion",
                p.completion(json!(prompts), json!({"max_tokens": 2, "echo": true})),
            )
            .await?;
        let is_in_order =
            (0..2).all(|at| text(&got.reply["choices"][at]["text"]).contains(prompts[at]));
        p.exact(
            &got,
            is_in_order,
            "two prompts in one completion are not each echoed in their order",
        );
    }
    Some(())
}

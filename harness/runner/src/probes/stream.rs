//! A stream equals the plain reply, and the counts and limits of a request hold.

mod endings;
mod sampling;

use std::collections::BTreeSet;

use futures_util::future::join_all;
use model::RuleKind;
use model::support::json::{items, text};
use serde_json::{Value, json};

use self::endings::{long_answers, max_tokens, stops};
use self::sampling::{seeds, variety};
use super::form::{Form, streamed};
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
const SECONDS_A_DAY: u64 = 86_400;

pub async fn run(p: &Prober<'_>) -> Option<()> {
    let pairs = PROMPTS.iter().flat_map(|(name, prompt)| {
        p.unstreamed_forms()
            .map(move |form| plain_and_streamed(p, format!("{name}{form}"), prompt, form))
    });
    // The long answers start first, so that the others share their batches.
    tokio::join!(
        long_answers(p),
        join_all(pairs),
        join_all(p.forms().map(|form| odd_characters(p, form))),
        join_all(p.forms().map(|form| choices(p, form))),
        variety(p),
        max_tokens(p),
        stops(p),
        two_prompts(p),
        stream_without_usage(p),
    );
    seeds(p).await
}

async fn plain_and_streamed(p: &Prober<'_>, name: String, prompt: &str, form: Form) -> Option<()> {
    let call = |fields| p.write_as(form, prompt, fields);
    let plain = p.send(&name, call(scored(json!({"max_tokens": 24})))).await?;
    let fields = streamed(json!({"max_tokens": 24}));
    let streamed = p.send(&format!("{name}, streamed"), call(fields)).await?;
    // Few clients ask for logprobs, and a server may answer the others by another path.
    let bare =
        p.send(&format!("{name}, without logprobs"), call(json!({"max_tokens": 24}))).await?;
    p.record_attempts(&[&plain, &streamed, &bare]);
    p.value(
        &bare,
        &format!("the content type of the reply to {name}"),
        &bare.received.reply.content_type,
    );
    let age =
        jiff::Timestamp::now().as_second().abs_diff(bare.reply["created"].as_i64().unwrap_or(0));
    p.rule(
        RuleKind::Accepted,
        &bare,
        age < SECONDS_A_DAY,
        "a reply's `created` is not today's date",
    );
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
    frames(
        p,
        &streamed,
        if form == Form::Completion { "a completion's stream" } else { "a stream" },
    );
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

/// A pattern makes any model write what is easily escaped, trimmed or split between two tokens.
async fn odd_characters(p: &Prober<'_>, form: Form) -> Option<()> {
    const TEXT: &str = "é你🙂<b>&\"\n  x";
    let fields =
        json!({"structured_outputs": {"regex": TEXT.replace('\n', "\\n")}, "max_tokens": 24});
    let name = format!("a request for odd characters{form}");
    let got = p.send(&name, p.write_as(form, QUESTION, fields)).await?;
    let broken = format!("odd characters do not arrive as they were written{form}: {:?}", got.text);
    p.rule(RuleKind::Ability, &got, got.text == TEXT, &broken);
    Some(())
}

async fn choices(p: &Prober<'_>, form: Form) -> Option<()> {
    let fields = json!({"n": 3, "temperature": 2, "top_k": 1000, "top_p": 1, "max_tokens": 4, "ignore_eos": true});
    let got =
        p.send(&format!("a request with n = 3{form}"), p.write_as(form, STORY, fields)).await?;
    let choices = || items(&got.reply["choices"]);
    let indexes: Vec<_> = choices().filter_map(|it| it["index"].as_u64()).collect();
    let broken = format!("n = 3 does not give three choices{form}: their indexes are {indexes:?}");
    p.exact(&got, indexes == [0, 1, 2], &broken).then_some(())?;
    let have_ended = choices().all(|it| it["finish_reason"] == "length");
    p.exact(&got, have_ended, &format!("not every choice has its finish_reason{form}"));
    let have_text = got.further_choices().any(|it| !it.text.is_empty());
    p.rule(RuleKind::Ability, &got, have_text, &format!("only the first choice has a text{form}"));
    let counted = p.tokens_written(&got)?;
    let broken = format!("the usage does not count every choice{form}: {counted} tokens of 12");
    p.exact(&got, counted == 12, &broken);
    Some(())
}

async fn two_prompts(p: &Prober<'_>) -> Option<()> {
    p.can.complete.then_some(())?;
    let prompts = ["one, two, three, four,", "The capital of Italy is"];
    let call = p.completion(json!(prompts), json!({"max_tokens": 2, "echo": true}));
    let got = p.send("two prompts in one completion", call).await?;
    let is_in_order =
        (0..2).all(|at| text(&got.reply["choices"][at]["text"]).contains(prompts[at]));
    p.exact(&got, is_in_order, "two prompts in one completion are not each echoed in their order");
    Some(())
}

async fn stream_without_usage(p: &Prober<'_>) -> Option<()> {
    let call = p.write(STORY, json!({"max_tokens": 2, "stream": true}));
    let got = p.send("a stream without its usage", call).await?;
    let all_have_choices =
        got.received.reply.frames().iter().all(|it| it["choices"][0].is_object());
    let broken = "a stream that did not ask for its usage has a frame without choices";
    p.exact(&got, all_have_choices, broken);
    Some(())
}

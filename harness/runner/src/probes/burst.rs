//! Twice as many requests as fit in a batch all finish, each with its own answer, and leave nothing behind.

use std::time::Duration;

use futures_util::future::join_all;
use model::{Reading, RuleKind};
use serde_json::json;

use super::material::{CLIP, about_pictures, code, copy_task, fresh_picture, prose};
use super::prober::{Got, Prober};
use super::target::scored;
use super::vectors;
use crate::checks::wire::call::Call;
use crate::support::metrics::{RUNNING, WAITING};

const IN_A_BURST: &str = "a request in a burst";
const MAX_AT_ONCE: usize = 512;
/// A model that only writes gets this many, however slow it is. They fill a small batch, and show a fault
/// of one answer in twenty.
const MIN_TEXTS_AT_ONCE: usize = 40;
/// A model that also sees gets this many, since its pictures cost so much.
const MIN_TEXTS_BESIDE_PICTURES: usize = 8;
const ROUNDS: usize = 3;
/// With fewer in a round, a leak of 20 MB for each would stay within the leeway.
const MIN_PICTURES: usize = 8;
/// This many requests are also sent alone.
const SENT_ALONE: usize = 8;
/// After the first round, the server may keep this many MB more than OLD does.
const LEEWAY_IN_MEMORY: f64 = 150.0;

pub async fn run(p: &Prober<'_>) -> Option<()> {
    let can = p.can;
    let each = if can.writes() {
        can.cost(16, 60, 12) / 16.0
    } else {
        can.seconds_a_clip.max(can.cost(1, 60, 0))
    };
    let wanted = (2 * p.flag("--max-num-seqs", MAX_AT_ONCE)).min(MAX_AT_ONCE);
    let pictures = if can.see { pictures_in_a_round(p) } else { 0 };
    let time =
        0.8 * (p.seconds_left() - (ROUNDS * pictures) as f64 * can.seconds_a_picture).max(0.0);
    let least = match (can.writes(), can.see) {
        (true, false) => MIN_TEXTS_AT_ONCE,
        (true, true) => MIN_TEXTS_BESIDE_PICTURES,
        (false, _) => 0,
    };
    let least = least.min(wanted).max(4);
    let first = p.size(
        "requests in the first round",
        ((time * 0.6 / each) as usize).clamp(least, wanted.max(least)),
    );
    p.size(
        "enough requests at once to fill a batch",
        usize::from(2 * (first + pictures) >= wanted),
    );
    let later = p.size(
        "requests in a later round",
        ((time / each - first as f64) as usize / (ROUNDS - 1)).clamp(2, first),
    );
    crate::checks::load::allow_connections(first + pictures, first + pictures).ok()?;

    let (mut sent, mut memory) = (0, None);
    for round in 0..ROUNDS {
        // Even a short budget has room for one picture among the texts.
        let pictures = pictures.max(usize::from(can.see && round == 0));
        let numbers = sent..sent + pictures + if round == 0 { first } else { later };
        let send = async |number: usize| {
            let has_picture = numbers.end - number <= pictures;
            let call = request(p, number, has_picture);
            let got = p.try_send(IN_A_BURST, &call).await;
            p.note_answered(IN_A_BURST, Some(&call), got.as_ref().err(), RuleKind::Exact);
            got.ok()
        };
        let answers: Vec<Got> =
            join_all(numbers.clone().map(send)).await.into_iter().collect::<Option<_>>()?;
        for (number, got) in numbers.clone().zip(&answers) {
            is_its_own(p, number, got, numbers.end);
        }
        if round == 0 {
            let alone = p.size(
                "requests alone",
                ((time * 0.2 / can.cost(1, 60, 12).max(each)) as usize).clamp(1, SENT_ALONE),
            );
            for got in answers.iter().step_by(4).take(alone) {
                matches_alone(p, got).await;
            }
            memory = p.memory().await;
        }
        sent = numbers.end;
    }
    if let Some((before, after)) = memory.zip(p.memory().await) {
        let value = after.saturating_sub(before) as f64 / 1e6;
        p.note(
            &format!(
                "the MB of memory that {} more requests leave behind",
                (ROUNDS - 1) * (later + pictures)
            ),
            None,
            Reading::Cost { value, leeway: LEEWAY_IN_MEMORY + value },
        );
    }
    let is_empty = queue_empties(p, 2.0).await?;
    let broken = "requests stay in the engine after all were answered";
    p.note("the queue empties", None, Reading::of(RuleKind::Exact, is_empty, broken));
    Some(())
}

/// Every round has as many, because the first batch of a size takes memory for good.
fn pictures_in_a_round(p: &Prober) -> usize {
    let fitting = (0.8 * p.seconds_left() / p.can.seconds_a_picture) as usize / ROUNDS;
    let pictures = if fitting < MIN_PICTURES {
        0
    } else {
        (fitting / 2).clamp(MIN_PICTURES, 2 * MIN_PICTURES)
    };
    p.size("new pictures in each round", pictures)
}

/// Requests differ in length, and every fourth is plain, streamed, sampled or constrained.
fn request(p: &Prober, number: usize, has_picture: bool) -> Call {
    let (seed, can) = (number as u64 + 100, p.can);
    let prompt = format!("{} {}", prose(seed, number % 3), copy_task(&code(seed)));
    let mut fields = scored(match number % 4 {
        1 => json!({"stream": true}),
        2 => json!({"temperature": 0.7, "top_p": 0.9, "seed": seed}),
        3 => json!({"structured_outputs": {"regex": "[0-9]{6}"}}),
        _ => json!({}),
    });
    fields["max_tokens"] = (10 + number % 5).into();
    if has_picture {
        p.chat(about_pictures(&[&fresh_picture(seed)], &prompt), fields)
    } else if can.writes() {
        p.write(&prompt, fields)
    } else if can.transcribe {
        p.transcribe(
            &p.file("sample.wav", CLIP),
            if number % 4 == 1 { &[("stream", "true")] } else { &[] },
        )
    } else if can.embed {
        p.embed(prompt, json!({}))
    } else if can.rerank {
        p.rerank(&[&prompt])
    } else {
        p.classify(prompt)
    }
}

fn is_its_own(p: &Prober, number: usize, got: &Got, sent: usize) {
    let holds_code = |other: &usize| got.text.contains(&code(*other as u64 + 100));
    let foreign = (0..sent).filter(|other| *other != number).find(holds_code);
    p.exact(
        got,
        foreign.is_none(),
        &format!("in a burst, an answer holds another request's text: \"{got}\""),
    );
    let spelt = got.spelt();
    let letters = |text: &str| text.replace(|c: char| !c.is_ascii_alphanumeric(), "");
    let is_spelt = spelt.is_empty() || letters(&spelt).contains(&letters(&got.text));
    p.exact(
        got,
        is_spelt,
        &format!(
            "in a burst, an answer holds text that its own tokens do not spell: \"{}\"",
            **got
        ),
    );
}

async fn matches_alone(p: &Prober<'_>, in_burst: &Got) -> Option<()> {
    const BROKEN: &str = "a request gets another answer in a burst than alone";
    let alone = p.send("a request alone", in_burst.call.clone()).await?;
    if alone.is_generated() {
        p.same_answer(&alone, in_burst, BROKEN);
    } else if p.can.embed {
        vectors::same(
            p,
            in_burst,
            [vectors::vector(p, &alone, 0)?, vectors::vector(p, in_burst, 0)?],
            BROKEN,
        );
    } else {
        let score = |got: &Got| {
            got.reply["results"][0]["relevance_score"]
                .as_f64()
                .or(got.reply["data"][0]["probs"][0].as_f64())
        };
        let (usual, other) = (score(&alone)?, score(in_burst).unwrap_or(f64::NAN));
        p.rule(
            RuleKind::Numeric,
            in_burst,
            (usual - other).abs() <= 0.1 * usual.abs().max(1.0),
            &format!("{BROKEN}: {usual} -> {other}"),
        );
    }
    Some(())
}

/// Returns true if no request runs or waits within `seconds`, or `None` if /metrics does not tell.
pub async fn queue_empties(p: &Prober<'_>, seconds: f64) -> Option<bool> {
    let started = crate::support::clock::Stopwatch::start();
    while p.metric(RUNNING).await? + p.metric(WAITING).await.unwrap_or(0.0) > 0.0 {
        if started.seconds() > seconds {
            return Some(false);
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Some(true)
}

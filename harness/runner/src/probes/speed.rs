//! The server is as fast as OLD: alone, with many requests at once, and beside a long prompt. Each
//! step has several rounds, which show the noise within this boot.

use std::iter::successors;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use model::{LoadStep, Reading, RuleKind};
use serde_json::json;

use super::material::{CLIP, DOCUMENTS, STORY};
use super::prober::{Got, Prober};
use super::target::{CLASSIFY, RERANK};
use crate::checks::load::Rounds;
use crate::checks::load::plan::{ReplayRow, SyntheticPlan, TextApi, TrafficPlan};

const UNDER_LOAD: &str = "a request under load";
const MAX_AT_ONCE: usize = 64;
/// A round lasts about this long if the server is fast enough, so that one slow request does not decide it.
const SECONDS_A_ROUND: f64 = 0.6;
const OUTPUT_TOKENS: usize = 16;
/// A shorter prompt is read too soon for a stall to show.
const MIN_LONG_PROMPT: usize = 512;
/// A loss of less than these is nothing that a user would notice.
const FLOOR_A_REQUEST: f64 = 0.005;
const FLOOR_A_TOKEN: f64 = 0.001;
const FLOOR_A_PAUSE: f64 = 0.05;
const FLOOR_A_SHORT_REPLY: f64 = 0.15;

const ROUNDS: RangeInclusive<usize> = 3..=8;
/// Further rounds would tell nothing new once the slowest is within this factor of the fastest.
const STEADY: f64 = 1.05;

pub async fn run(p: &Prober<'_>) -> Option<()> {
    let can = p.can;
    let cost = |requests: usize| {
        if can.writes() {
            can.cost(requests, 48, OUTPUT_TOKENS)
        } else {
            can.seconds_a_clip.max(can.cost(1, 256, 0)) * requests as f64
        }
    };
    let turns =
        |name, requests| p.size(name, ((SECONDS_A_ROUND / cost(requests)) as usize).clamp(1, 50));
    let usual = if can.writes() { text(p, 48, OUTPUT_TOKENS, 0) } else { other_traffic(p) };
    let usual = start(p, usual).await?;

    let alone = measure(p, &usual, 1, turns("turns alone", 1), 0.25).await?;
    note(p, "the time of a request, alone", &alone, latency, FLOOR_A_REQUEST);
    note(
        p,
        "the time to the first token, alone",
        &alone,
        |it| it.ttft_seconds.p50,
        FLOOR_A_REQUEST,
    );
    note(p, "the time for each token, alone", &alone, |it| it.tpot_seconds.p50, FLOOR_A_TOKEN);

    let share = if can.writes() { 0.6 } else { 1.0 };
    let most = p.flag("--max-num-seqs", MAX_AT_ONCE).min(MAX_AT_ONCE);
    // Many a scheduler's fault shows only above eight requests, so text gets that many whatever it costs.
    let fits =
        |it: &usize| 5.0 * cost(*it) <= share * p.seconds_left() || can.writes() && *it <= 16;
    let fitting = successors(Some(most), |it| Some(it / 2)).take_while(|it| *it > 2).find(fits);
    let at_once = p.size("requests at once", fitting.unwrap_or(2));
    let many = measure(p, &usual, at_once, turns("turns at once", at_once), share).await?;
    let name = format!("the time that a round of {at_once} requests at once takes");
    note(p, &name, &many, |it| Some(at_once as f64 / it.requests_per_second), FLOOR_A_REQUEST);
    can.writes().then_some(())?;

    // The rounds above are streams of one route.
    for form in p.unstreamed_forms() {
        let call = p.write_as(form, STORY, json!({"max_tokens": 1}));
        let round = || p.send(UNDER_LOAD, call.clone());
        let rounds = repeat(p, p.seconds_left(), round, Got::seconds).await?;
        let name = format!("the time of a one-token reply that is not streamed{form}");
        note(p, &name, &rounds, |it| Some(it.seconds()), FLOOR_A_SHORT_REPLY);
    }

    beside_a_long_prompt(p, if can.see { 0.6 } else { 1.0 }).await?;

    if can.see && p.affords("requests with pictures", 4.0 * can.seconds_a_picture) {
        let pictures = start(p, text(p, 48, 1, 1)).await?;
        let rounds = measure(p, &pictures, 1, 1, 1.0).await?;
        note(p, "the time of a request with a picture", &rounds, latency, FLOOR_A_REQUEST);
    }
    Some(())
}

/// A prompt of several chunks arrives while an answer is being written, which should only slow that answer.
async fn beside_a_long_prompt(p: &Prober<'_>, share: f64) -> Option<()> {
    let fitting = (p.seconds_left() / 8.0 / p.can.seconds_a_prompt_token) as usize;
    let wanted = (3 * p.flag("--max-num-batched-tokens", 2048)).max(4096);
    let length = p.size(
        "tokens in a long prompt",
        fitting.clamp(MIN_LONG_PROMPT, wanted).min(p.can.context * 3 / 4),
    );
    let long = start(p, text(p, length, 1, 0)).await?;
    let fields = json!({"max_tokens": OUTPUT_TOKENS, "ignore_eos": true, "stream": true});
    let round = || async {
        let read = async {
            tokio::time::sleep(Duration::from_secs_f64(2.0 * p.can.seconds_a_token)).await;
            send(p, &long, 1, 1).await
        };
        let (answer, read) = tokio::join!(p.send(UNDER_LOAD, p.write(STORY, fields.clone())), read);
        read.and(answer)
    };
    let reserve = p.seconds_left() * (1.0 - share);
    round().await?;
    let rounds = repeat(p, reserve, round, Got::seconds).await?;
    let beside = format!("beside a prompt of {length} tokens");
    note(
        p,
        &format!("the time of a request {beside}"),
        &rounds,
        |it| Some(it.seconds()),
        FLOOR_A_REQUEST,
    );
    note(
        p,
        &format!("the longest pause in an answer {beside}"),
        &rounds,
        longest_pause,
        FLOOR_A_PAUSE,
    );
    Some(())
}

fn longest_pause(got: &Got) -> Option<f64> {
    let times = || got.received.reply.arrivals.iter().map(|(_, seconds)| *seconds);
    times().zip([0.0].into_iter().chain(times())).map(|(now, before)| now - before).reduce(f64::max)
}

fn latency(round: &LoadStep) -> Option<f64> {
    round.latency_seconds.p50
}

fn text(p: &Prober, input_tokens: usize, output_tokens: usize, images: usize) -> TrafficPlan {
    let api = if p.can.chat {
        TextApi::Chat
    } else if p.can.complete {
        TextApi::Completions
    } else {
        TextApi::Embeddings
    };
    let body = Default::default();
    TrafficPlan::Synthetic(SyntheticPlan {
        api,
        input_tokens,
        output_tokens,
        shared_prefix_tokens: 0,
        images,
        image_size: 448,
        body,
    })
}

fn other_traffic(p: &Prober) -> TrafficPlan {
    if p.can.transcribe {
        return crate::checks::load::clip_traffic(p.file("sample.wav", CLIP));
    }
    if p.can.embed {
        return text(p, 256.min(p.can.context / 2), 0, 0);
    }
    let (route, call) = if p.can.rerank {
        (RERANK, p.rerank(&DOCUMENTS))
    } else {
        (CLASSIFY, p.classify(DOCUMENTS.as_slice()))
    };
    let body = call.json_text().unwrap_or_default().to_owned();
    TrafficPlan::Replay(Arc::new([ReplayRow { line: 1, route: route.to_owned(), body }]))
}

async fn start(p: &Prober<'_>, traffic: TrafficPlan) -> Option<Rounds> {
    let started = Rounds::start(p.server, traffic).await;
    p.note_answered(UNDER_LOAD, None, started.as_ref().err(), RuleKind::Exact);
    started.ok()
}

async fn send(p: &Prober<'_>, traffic: &Rounds, at_once: usize, turns: usize) -> Option<LoadStep> {
    let round = traffic.send(at_once, at_once * turns).await;
    p.note_answered(UNDER_LOAD, None, round.as_ref().err(), RuleKind::Exact);
    round.ok()
}

/// Runs rounds of `turns` times `at_once` requests, within `share` of the time that is left.
async fn measure(
    p: &Prober<'_>,
    traffic: &Rounds,
    at_once: usize,
    turns: usize,
    share: f64,
) -> Option<Vec<LoadStep>> {
    let reserve = p.seconds_left() * (1.0 - share);
    // The first round warms up, and is not counted.
    send(p, traffic, at_once, 1).await?;
    let round = || send(p, traffic, at_once, turns);
    repeat(p, reserve, round, |it| it.requests_per_second).await
}

/// Runs rounds until they agree on `pace`, or only `reserve` seconds would be left.
async fn repeat<Round, Sent: Future<Output = Option<Round>>>(
    p: &Prober<'_>,
    reserve: f64,
    round: impl Fn() -> Sent,
    pace: fn(&Round) -> f64,
) -> Option<Vec<Round>> {
    let mut rounds = Vec::new();
    loop {
        let left_before = p.seconds_left();
        rounds.push(round().await?);
        let paces = || rounds.iter().map(pace);
        let is_steady =
            paces().fold(0.0, f64::max) < STEADY * paces().fold(f64::INFINITY, f64::min);
        let is_out_of_time = 2.0 * p.seconds_left() - left_before <= reserve;
        if rounds.len() >= *ROUNDS.start() && (is_steady || is_out_of_time)
            || rounds.len() == *ROUNDS.end()
        {
            return Some(rounds);
        }
    }
}

fn note<Round>(
    p: &Prober,
    name: &str,
    rounds: &[Round],
    figure: impl Fn(&Round) -> Option<f64>,
    floor: f64,
) {
    let rounds: Vec<f64> =
        rounds.iter().filter_map(figure).filter(|seconds| *seconds > 0.0).collect();
    if !rounds.is_empty() {
        p.note(name, None, Reading::Times { rounds, floor });
    }
}

//! The server is as fast as OLD: alone, with many requests at once, and beside a long prompt. Each
//! step has several rounds, which show the noise within this boot.

use std::sync::Arc;

use model::{LoadStep, Reading, RuleKind};

use super::material::{CLIP, DOCUMENTS};
use super::prober::Prober;
use super::target::{CLASSIFY, RERANK};
use crate::checks::load::Rounds;
use crate::checks::load::plan::{ReplayRow, SyntheticPlan, TextApi, TrafficPlan};

const MAX_AT_ONCE: usize = 64;
/// A round lasts about this long if the server is fast enough, so that one slow request does not decide it.
const SECONDS_A_ROUND: f64 = 0.6;
const OUTPUT_TOKENS: usize = 16;
/// A loss of less than these is nothing that a user would notice.
const FLOOR_A_REQUEST: f64 = 0.005;
const FLOOR_A_TOKEN: f64 = 0.001;

pub async fn run(p: &Prober<'_>) -> Option<()> {
    let can = p.can;
    let (usual, one) = if can.writes() {
        (text(p, 48, OUTPUT_TOKENS, 0), can.cost(1, 48, OUTPUT_TOKENS))
    } else {
        (other_traffic(p), can.seconds_a_clip.max(can.cost(1, 256, 0)))
    };
    let cost = |requests: usize| {
        if can.writes() { can.cost(requests, 48, OUTPUT_TOKENS) } else { one * requests as f64 }
    };
    let usual = start(p, usual).await?;
    let alone = measure(p, "alone", &usual, (1, one), p.seconds_left() / 4.0, None).await?;
    note(p, "the time of a request, alone", &alone, |it| it.latency_seconds.p50, FLOOR_A_REQUEST);
    note(
        p,
        "the time to the first token, alone",
        &alone,
        |it| it.ttft_seconds.p50,
        FLOOR_A_REQUEST,
    );
    note(p, "the time for each token, alone", &alone, |it| it.tpot_seconds.p50, FLOOR_A_TOKEN);

    let time = p.seconds_left() * if can.writes() { 0.55 } else { 1.0 };
    let halvings =
        std::iter::successors(Some(p.flag("--max-num-seqs", MAX_AT_ONCE).min(MAX_AT_ONCE)), |it| {
            Some(it / 2)
        });
    let fitting = halvings
        .take_while(|it| *it > 2)
        .find(|it| 4.0 * cost(*it) <= time || can.writes() && *it <= 16);
    let at_once = p.size("requests at once", fitting.unwrap_or(2));
    let many = measure(p, "at once", &usual, (at_once, cost(at_once)), time, None).await?;
    let name = format!("the time that a round of {at_once} requests at once takes");
    note(p, &name, &many, |it| Some(at_once as f64 / it.requests_per_second), FLOOR_A_REQUEST);
    can.writes().then_some(())?;

    let length = p.size(
        "tokens in a long prompt",
        ((p.seconds_left() / 8.0 / can.seconds_a_prompt_token) as usize)
            .clamp(256, 4096)
            .min(can.context * 3 / 4),
    );
    let long = start(p, text(p, length, 1, 0)).await?;
    let time = p.seconds_left() * if can.see { 0.6 } else { 1.0 };
    let beside = measure(
        p,
        "beside a long prompt",
        &usual,
        (2, cost(2) + can.cost(1, length, 0)),
        time,
        Some(&long),
    )
    .await?;
    note(
        p,
        &format!("the time of a request beside a prompt of {length} tokens"),
        &beside,
        |it| it.latency_seconds.p50,
        FLOOR_A_REQUEST,
    );

    if can.see && p.affords("requests with pictures", 4.0 * can.seconds_a_picture) {
        let pictures = start(p, text(p, 48, 1, 1)).await?;
        let rounds = measure(
            p,
            "with a picture",
            &pictures,
            (1, can.seconds_a_picture),
            p.seconds_left(),
            None,
        )
        .await?;
        note(
            p,
            "the time of a request with a picture",
            &rounds,
            |it| it.latency_seconds.p50,
            FLOOR_A_REQUEST,
        );
    }
    Some(())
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
    p.note_answered("a request under load", None, started.as_ref().err(), RuleKind::Exact);
    started.ok()
}

/// Runs the rounds of one step within about `time`. It keeps `at_once` requests in flight, which take `seconds`.
async fn measure(
    p: &Prober<'_>,
    step: &str,
    traffic: &Rounds,
    (at_once, seconds): (usize, f64),
    time: f64,
    beside: Option<&Rounds>,
) -> Option<Vec<LoadStep>> {
    let turns =
        if beside.is_some() { 1 } else { ((SECONDS_A_ROUND / seconds) as usize).clamp(1, 50) };
    let turns = p.size(&format!("turns in a round {step}"), turns);
    let count = p.size(
        &format!("rounds {step}"),
        ((time / (seconds * turns as f64)) as usize).clamp(4, 8) - 1,
    );
    let mut rounds = Vec::new();
    // The first round warms up, and is not counted.
    for _ in 0..=count {
        let long = async {
            tokio::time::sleep(std::time::Duration::from_secs_f64(2.0 * p.can.seconds_a_token))
                .await;
            beside?.send(1, 1).await.err()
        };
        let (round, problem) = tokio::join!(traffic.send(at_once, at_once * turns), long);
        p.note_answered(
            "a request under load",
            None,
            round.as_ref().err().or(problem.as_ref()),
            RuleKind::Exact,
        );
        rounds.push(round.ok()?);
    }
    Some(rounds.split_off(1))
}

fn note(
    p: &Prober,
    name: &str,
    rounds: &[LoadStep],
    figure: impl Fn(&LoadStep) -> Option<f64>,
    floor: f64,
) {
    let rounds: Vec<f64> =
        rounds.iter().filter_map(figure).filter(|seconds| *seconds > 0.0).collect();
    if !rounds.is_empty() {
        p.note(name, None, Reading::Times { rounds, floor });
    }
}

//! The server is as fast as OLD: alone, with many requests at once, and beside a long prompt. Each
//! step has several rounds, which show the noise within this boot.

use std::iter::successors;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use model::{LoadStep, Reading, RuleKind};

use super::material::{CLIP, DOCUMENTS};
use super::prober::Prober;
use super::target::{CLASSIFY, RERANK};
use crate::checks::load::Rounds;
use crate::checks::load::plan::{ReplayRow, SyntheticPlan, TextApi, TrafficPlan};

const UNDER_LOAD: &str = "a request under load";
const MAX_AT_ONCE: usize = 64;
/// A round lasts about this long if the server is fast enough, so that one slow request does not decide it.
const SECONDS_A_ROUND: f64 = 0.6;
const OUTPUT_TOKENS: usize = 16;
/// A loss of less than these is nothing that a user would notice.
const FLOOR_A_REQUEST: f64 = 0.005;
const FLOOR_A_TOKEN: f64 = 0.001;

const ROUNDS: RangeInclusive<usize> = 3..=8;
/// Further rounds would tell nothing new once the slowest is within this factor of the fastest.
const STEADY: f64 = 1.05;

#[derive(Clone, Copy)]
struct Step<'a> {
    traffic: &'a Rounds,
    at_once: usize,
    /// Each round has this many times `at_once` requests.
    turns: usize,
    /// One of these requests arrives during each round.
    beside: Option<&'a Rounds>,
}

pub async fn run(p: &Prober<'_>) -> Option<()> {
    let can = p.can;
    let cost = |requests: usize| match can.writes() {
        true => can.cost(requests, 48, OUTPUT_TOKENS),
        false => can.seconds_a_clip.max(can.cost(1, 256, 0)) * requests as f64,
    };
    let turns =
        |name, requests| p.size(name, ((SECONDS_A_ROUND / cost(requests)) as usize).clamp(1, 50));
    let usual = if can.writes() { text(p, 48, OUTPUT_TOKENS, 0) } else { other_traffic(p) };
    let usual = Step { traffic: &start(p, usual).await?, at_once: 1, turns: 1, beside: None };

    let alone = measure(p, Step { turns: turns("turns alone", 1), ..usual }, 0.25).await?;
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
    let many = measure(p, Step { at_once, turns: turns("turns at once", at_once), ..usual }, share)
        .await?;
    let name = format!("the time that a round of {at_once} requests at once takes");
    note(p, &name, &many, |it| Some(at_once as f64 / it.requests_per_second), FLOOR_A_REQUEST);
    can.writes().then_some(())?;

    let fitting = (p.seconds_left() / 8.0 / can.seconds_a_prompt_token) as usize;
    let length =
        p.size("tokens in a long prompt", fitting.clamp(256, 4096).min(can.context * 3 / 4));
    let long = start(p, text(p, length, 1, 0)).await?;
    let share = if can.see { 0.6 } else { 1.0 };
    let beside = measure(p, Step { at_once: 2, beside: Some(&long), ..usual }, share).await?;
    let name = format!("the time of a request beside a prompt of {length} tokens");
    note(p, &name, &beside, latency, FLOOR_A_REQUEST);

    if can.see && p.affords("requests with pictures", 4.0 * can.seconds_a_picture) {
        let pictures = start(p, text(p, 48, 1, 1)).await?;
        let rounds = measure(p, Step { traffic: &pictures, ..usual }, 1.0).await?;
        note(p, "the time of a request with a picture", &rounds, latency, FLOOR_A_REQUEST);
    }
    Some(())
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

/// Runs rounds until they agree, or have used `share` of the time that is left.
async fn measure(p: &Prober<'_>, step: Step<'_>, share: f64) -> Option<Vec<LoadStep>> {
    let reserve = p.seconds_left() * (1.0 - share);
    let round = async |turns: usize| {
        let long = async {
            let beside = step.beside?;
            tokio::time::sleep(Duration::from_secs_f64(2.0 * p.can.seconds_a_token)).await;
            beside.send(1, 1).await.err()
        };
        let (round, problem) =
            tokio::join!(step.traffic.send(step.at_once, step.at_once * turns), long);
        p.note_answered(
            UNDER_LOAD,
            None,
            round.as_ref().err().or(problem.as_ref()),
            RuleKind::Exact,
        );
        round.ok()
    };
    // The first round warms up, and is not counted.
    round(1).await?;
    let mut rounds = Vec::new();
    loop {
        let left_before = p.seconds_left();
        rounds.push(round(step.turns).await?);
        let rates = || rounds.iter().map(|it| it.requests_per_second);
        let is_steady =
            rates().fold(0.0, f64::max) < STEADY * rates().fold(f64::INFINITY, f64::min);
        let is_out_of_time = 2.0 * p.seconds_left() - left_before <= reserve;
        if rounds.len() >= *ROUNDS.start() && (is_steady || is_out_of_time)
            || rounds.len() == *ROUNDS.end()
        {
            return Some(rounds);
        }
    }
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

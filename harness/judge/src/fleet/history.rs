//! What a case did on earlier nights.

use model::{
    Build, CaseHistory, CheckResult, FailOn, Figure, KV_CACHE_TOKENS, PastFigure, PastResult,
    RedSince,
};

use super::series::RunCase;

pub fn history(
    entries: &[RunCase],
    fail_on: FailOn,
    describe_build: fn(&Build) -> String,
) -> Option<CaseHistory> {
    let last = entries.last()?;
    let results: Vec<PastResult> =
        entries.iter().map(|it| past_result(it, describe_build)).collect();
    // A night lost to the machine neither breaks a streak nor starts one.
    let judged: Vec<&PastResult> =
        results.iter().filter(|result| result.status.is_judged()).collect();
    let streak = judged.iter().rev().take_while(|result| fail_on.is_red(result.status)).count();
    let (before, red) = judged.split_at(judged.len() - streak);
    let red_since = red
        .first()
        .filter(|_| judged.len() > 1 && fail_on.is_red(last.case.status))
        .map(|&first| RedSince {
            first_red: first.clone(),
            last_green: before.last().map(|&green| green.clone()),
        });
    Some(CaseHistory {
        name: last.case.name.clone(),
        gpu: last.gpu.map(str::to_owned),
        stale: !last.run.is_last_night,
        red_since,
        results,
    })
}

fn past_result(entry: &RunCase, describe_build: fn(&Build) -> String) -> PastResult {
    let case = entry.case;
    let measurements = case.log.as_ref().map(|log| &log.measurements);
    let rates: Vec<f64> = case.checks.iter().filter_map(|check| check.wer).collect();
    PastResult {
        started: entry.run.report.started,
        status: case.status,
        build: case.engine.as_ref().map(describe_build),
        boot_seconds: case.timings.boot,
        kv_cache_tokens: measurements.and_then(|it| it.get(KV_CACHE_TOKENS).copied()),
        wer: (!rates.is_empty()).then(|| rates.iter().sum::<f64>() / rates.len() as f64),
        first_request_seconds: case.first_request_seconds(),
        load: case.checks.iter().flat_map(past_figures).collect(),
    }
}

fn past_figures(check: &CheckResult) -> Vec<PastFigure> {
    let Some(step) = check.load.last().filter(|it| it.complete && it.speed_not_judged.is_none())
    else {
        return Vec::new();
    };
    let past = |figure: Figure| {
        let value = figure.of(step)?;
        Some(PastFigure { check: check.name.clone(), step: step.label(), figure, value })
    };
    [step.throughput_figure(), Figure::LatencyP50].into_iter().filter_map(past).collect()
}

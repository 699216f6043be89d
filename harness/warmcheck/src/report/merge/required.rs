//! What `--require` holds the last night to.

use std::collections::{BTreeMap, BTreeSet};

use model::gpu::name_matches;
use model::missing_shards;
use model::support::text::listed;

use super::nights::DatedRun;
use super::repeats::LastNight;
use super::series::RunCase;
use crate::report::wording;

const CASES_LISTED: usize = 50;

/// Returns a line for each way in which the last night falls short. `latest` holds the latest
/// result of each case on each kind of hardware.
pub fn unmet<'a>(
    required: &[String],
    last_night: &LastNight<'a>,
    latest: &[RunCase],
) -> Vec<String> {
    if required.is_empty() {
        return Vec::new();
    }
    let runs = last_night.runs;
    let mut unmet = last_night.unfinished_runs();
    unmet.extend(required.iter().filter_map(|wanted| absent_runner(wanted, runs, latest)));
    unmet.extend(required.iter().filter_map(|wanted| missing_cases(wanted, runs, latest)));
    let shard =
        |run: &DatedRun<'a>| Some((run.gpus.first().copied().unwrap_or("cpu"), run.report.shard?));
    unmet.extend(missing_shards(runs.iter().filter_map(shard)));
    unmet.extend(differing_builds(runs));
    unmet
}

fn has_gpu(run: &DatedRun, wanted: &str) -> bool {
    run.gpus.iter().any(|gpu| name_matches(wanted, gpu))
}

fn absent_runner(wanted: &str, runs: &[DatedRun], latest: &[RunCase]) -> Option<String> {
    let ran_there = |entry: &&RunCase| {
        let is_wanted = match entry.case.gpu.as_deref() {
            Some(gpu) => name_matches(wanted, gpu),
            None => wanted.eq_ignore_ascii_case("cpu"),
        };
        is_wanted && entry.case.status.is_judged()
    };
    if latest.iter().filter(ran_there).any(|entry| entry.run.is_last_night) {
        return None;
    }
    if runs.iter().any(|run| has_gpu(run, wanted)) {
        return Some(format!("the {wanted} runner ran no case on its GPU"));
    }
    let last_seen = latest.iter().filter(ran_there).map(|entry| entry.run.report.started).max();
    Some(match last_seen {
        Some(time) => format!(
            "the {wanted} runner is absent; its last results are of {}",
            wording::moment(time)
        ),
        None => format!("the {wanted} runner is absent"),
    })
}

/// Lists the cases that name the GPU `wanted`, and were not judged on it last night.
fn missing_cases(wanted: &str, runs: &[DatedRun], latest: &[RunCase]) -> Option<String> {
    let all_gpus = runs.iter().flat_map(|run| run.gpus.iter().copied());
    let wanted_gpus: BTreeSet<&str> = all_gpus.filter(|gpu| name_matches(wanted, gpu)).collect();
    // `--require 5090` and `models = "RTX 5090"` are two names for one GPU.
    let is_wanted = |model: &String| {
        name_matches(wanted, model)
            || name_matches(model, wanted)
            || wanted_gpus.iter().any(|gpu| name_matches(model, gpu))
    };
    let mut missing = BTreeSet::new();
    for (case, models) in runs.iter().flat_map(|run| &run.report.named_gpus) {
        if !missing.contains(case) && models.iter().any(is_wanted) {
            missing.insert(case);
        }
    }
    for entry in
        latest.iter().filter(|entry| entry.run.is_last_night && entry.case.status.is_judged())
    {
        // A case whose server was running already records no GPU.
        if entry.gpu.map_or_else(|| has_gpu(entry.run, wanted), |gpu| name_matches(wanted, gpu)) {
            missing.remove(&entry.case.name);
        }
    }
    if missing.is_empty() {
        return None;
    }
    let cases = listed(missing.into_iter().cloned(), CASES_LISTED);
    Some(format!("the last night has no result on {wanted} for {cases}"))
}

/// Returns a line for each way in which the runners' builds differ, however many cases it touches.
fn differing_builds(runs: &[DatedRun]) -> Vec<String> {
    let mut builds: BTreeMap<&str, BTreeMap<&str, &str>> = BTreeMap::new();
    for DatedRun { report, gpus, .. } in runs {
        for case in report.cases.iter().filter(|case| case.status.is_judged()) {
            let runner = case.gpu.as_deref().or(gpus.first().copied()).unwrap_or("cpu");
            if let Some(build) = case.engine.as_ref().and_then(|build| build.resolved.as_deref()) {
                builds.entry(&case.name).or_default().insert(runner, build);
            }
        }
    }
    let mut cases_by_disagreement: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (name, by_runner) in builds {
        if by_runner.values().min() != by_runner.values().max() {
            let each: Vec<String> =
                by_runner.iter().map(|(runner, build)| format!("{build} on {runner}")).collect();
            cases_by_disagreement.entry(each.join(", ")).or_default().push(name.to_owned());
        }
    }
    let line = |(builds, cases)| {
        format!("the runners tested different builds in {}: {builds}", listed(cases, 3))
    };
    cases_by_disagreement.into_iter().map(line).collect()
}

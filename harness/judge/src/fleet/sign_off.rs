//! Merges the comparisons of several runners into one, with a cell for each case and GPU.

use std::collections::{BTreeMap, BTreeSet};

use model::{CaseComparison, CaseResult, Comparison, FailOn, SCHEMA, Verdict};

use super::completeness::{Part, PartCase, Shortfall, gpu_named, is_on, shortfalls};
use super::given::{Fleet, FleetVerdict, distinct_runners};
use crate::builds::BuildFact;

/// A case's result on one kind of hardware, and the index of the comparison that it is from.
type Cell = (CaseComparison, Option<usize>);

pub fn merge(fleet: &Fleet) -> FleetVerdict {
    let parts = &fleet.comparisons[..];
    // A runner whose folder was named and never arrived may have had the regression.
    let mut problems = [&fleet.damaged[..], &fleet.empty].concat();
    for part in parts {
        let runner = runner_name(part);
        problems.extend(part.problems.iter().map(|problem| format!("{runner}: {problem}")));
        if part.interrupted {
            problems.push(format!("the comparison on {runner} did not finish"));
        }
    }
    let mut cells = cells(parts);
    let of_fleet: Vec<Part> = parts.iter().map(|part| as_part(part)).collect();
    let mut runners_without_result = Vec::new();
    for shortfall in shortfalls(&of_fleet, fleet.required) {
        match shortfall {
            Shortfall::AbsentRunner { wanted } | Shortfall::IdleRunner { wanted } => {
                runners_without_result.push(wanted);
            }
            Shortfall::MissingCases { wanted, cases } => {
                for name in cases {
                    if !cells.iter().any(|(case, _)| case.name == name && ran_on(wanted, case)) {
                        cells.push((missing_case(name, wanted, parts), None));
                    }
                }
            }
            Shortfall::DifferentBuilds(conflict) => {
                problems.push(format!("the runners compared different builds: {conflict}"));
            }
            Shortfall::MissingShard { .. } => problems.push(shortfall.to_string()),
        }
    }
    for wanted in runners_without_result {
        // If that GPU has a cell, the cell says why it was not judged, and makes the result NOT PROVEN.
        if !cells.iter().any(|(case, _)| ran_on(wanted, case)) {
            problems.push(format!("no case was compared on {wanted}"));
        }
    }
    let ran: BTreeSet<String> =
        cells.iter().filter(|(it, _)| !it.is_skipped()).map(|(it, _)| it.name.clone()).collect();
    cells.retain(|(case, _)| !case.is_skipped() || !ran.contains(&case.name));
    cells.sort_by(|(a, _), (b, _)| (&a.name, &a.gpu).cmp(&(&b.name, &b.gpu)));
    let (cases, sources) = cells.into_iter().unzip();
    // The part that compared most has the fullest names for the sides.
    let fullest = parts
        .iter()
        .max_by_key(|part| part.cases.iter().filter(|it| it.verdict != Verdict::NotJudged).count());
    let is_strict = parts.iter().any(|part| part.fail_on == FailOn::Changed && !part.interrupted);
    let merged = Comparison {
        schema: SCHEMA,
        warmcheck: env!("CARGO_PKG_VERSION").to_owned(),
        started: parts.iter().map(|part| part.started).max().unwrap_or_default(),
        old: fullest.map(|part| part.old.clone()).unwrap_or_default(),
        new: fullest.map(|part| part.new.clone()).unwrap_or_default(),
        engines: fullest.map(|part| part.engines.clone()).unwrap_or_default(),
        tolerances: fullest.map(|part| part.tolerances).unwrap_or_default(),
        merged_from: Some(parts.len()),
        fail_on: if is_strict { FailOn::Changed } else { FailOn::Failed },
        runners: distinct_runners(parts.iter().flat_map(|part| &part.runners)),
        problems,
        cases,
        ..Comparison::default()
    };
    FleetVerdict::SignOff(Comparison { conclusion: merged.worst_conclusion(), ..merged }, sources)
}

fn first_gpu(part: &Comparison) -> Option<&String> {
    part.runners.last()?.gpus.first()
}

fn runner_name(part: &Comparison) -> &str {
    let host = part.runners.last().map(|runner| &runner.host);
    first_gpu(part).or(host).map_or("a runner", String::as_str)
}

/// Of several results for one cell, the worst that was judged counts, so that no pass hides a failure.
fn cells(parts: &[&Comparison]) -> Vec<Cell> {
    let mut cells: BTreeMap<(String, Option<String>), Cell> = BTreeMap::new();
    let rank = |case: &CaseComparison| {
        (case.is_skipped(), case.verdict == Verdict::NotJudged, case.conclusion, case.verdict)
    };
    for (index, part) in parts.iter().enumerate() {
        for case in &part.cases {
            let mut case = case.clone();
            // The ticket must show a runner's tolerances, even if the other runners had stricter ones.
            if let Some(new) = &mut case.new {
                new.tolerances.get_or_insert(part.tolerances);
            }
            // A case that ended before it had a GPU gets its runner's, so that no other runner's result hides it.
            if case.verdict == Verdict::NotJudged && !case.is_skipped() && case.gpu.is_none() {
                case.gpu = first_gpu(part).cloned();
            }
            let key = (case.name.clone(), case.gpu.clone());
            if cells.get(&key).is_none_or(|(earlier, _)| rank(&case) < rank(earlier)) {
                cells.insert(key, (case, Some(index)));
            }
        }
    }
    cells.into_values().collect()
}

fn ran_on(wanted: &str, case: &CaseComparison) -> bool {
    is_on(wanted, case.gpu.as_deref()) && !case.is_skipped()
}

/// Returns the cell, not judged, for a case that has no result on the GPU `wanted`.
fn missing_case(name: &str, wanted: &str, parts: &[&Comparison]) -> CaseComparison {
    let gpu_of = |part: &&Comparison| gpu_named(part.runners.last(), wanted).map(str::to_owned);
    let own_parts = parts.iter().filter(|part| gpu_of(part).is_some());
    let listed = own_parts.flat_map(|part| &part.cases).find(|case| case.name == name);
    let gpu = parts.iter().find_map(gpu_of);
    let why = match listed {
        Some(case) if case.is_skipped() => format!("it was skipped: {}", case.reason),
        _ if gpu.is_none() => "that runner is absent".to_owned(),
        _ => "that runner did not compare it".to_owned(),
    };
    CaseComparison {
        name: name.to_owned(),
        gpu: gpu.or(Some(wanted.to_owned())),
        reason: format!("{name} is missing on {wanted}: {why}"),
        ..CaseComparison::default()
    }
}

/// Comparisons of different changes do not add up, so their engines and models must agree too.
fn as_part(comparison: &Comparison) -> Part<'_> {
    let (runner, place) = (comparison.runners.last(), format!("on {}", runner_name(comparison)));
    let fact = |subject: String, value| BuildFact { subject, value, place: place.clone() };
    let [old, new] = comparison.engines.each_ref().map(Option::as_deref);
    // A stored run may stand for OLD on one runner only. Format 1 names no runner and no engine.
    let new = new.or(runner.map(|_| "the cases' own engine"));
    let mut facts = Vec::new();
    facts.extend(old.map(|typed| fact("OLD".to_owned(), typed)));
    facts.extend(new.map(|typed| fact("NEW".to_owned(), typed)));
    let mut cases = Vec::new();
    for case in &comparison.cases {
        let (is_judged, mut sides) = (case.verdict != Verdict::NotJudged, Vec::new());
        for (owner, result) in [("OLD's ", &case.old), ("NEW's ", &case.new)] {
            if is_judged && let Some(result) = result {
                sides.push((owner, result));
                let subject = format!("in {}, {owner}model", case.name);
                facts.extend(hub_model(result).map(|model| fact(subject, model)));
            }
        }
        cases.push(PartCase { name: &case.name, gpu: case.gpu.as_deref(), is_judged, sides });
    }
    Part { runner, shard: comparison.shard, named_gpus: &comparison.named_gpus, cases, facts }
}

/// Returns the model's name on the hub. A folder has none, and its path may differ from runner to runner.
fn hub_model(result: &CaseResult) -> Option<&str> {
    result.server.as_ref()?.model.as_deref().filter(|model| !model.starts_with(['/', '.']))
}

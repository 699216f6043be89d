//! Merges the comparisons of several runners into one, with a cell for each case and GPU.

use std::collections::{BTreeMap, BTreeSet};

use model::gpu::name_matches;
use model::{CaseComparison, CaseResult, Comparison, Conclusion, FailOn, SCHEMA, Verdict};

use super::verdict::compare_case;

/// A case's result on one kind of hardware, and the index of the comparison that it is from.
type Cell = (CaseComparison, Option<usize>);

/// Returns the merged comparison, and which of `parts` each of its cases came from. A case that is
/// missing on one of the `required` GPUs gets a cell that is not judged. `problems` are the parts
/// that could not be read.
pub fn merge_comparisons(
    parts: &[&Comparison],
    required: &[String],
    mut problems: Vec<String>,
) -> (Comparison, Vec<Option<usize>>) {
    let mut cells = cells(parts);
    let mut all_missing = Vec::new();
    for wanted in required {
        let missing = missing_cells(wanted, parts, &cells);
        if missing.is_empty()
            && !cells.iter().any(|(case, _)| is_on(wanted, case) && !case.is_skipped())
        {
            problems.push(format!("no case was compared on {wanted}"));
        }
        all_missing.extend(missing.into_iter().map(|case| (case, None)));
    }
    cells.extend(all_missing);
    let ran: BTreeSet<String> =
        cells.iter().filter(|(it, _)| !it.is_skipped()).map(|(it, _)| it.name.clone()).collect();
    cells.retain(|(case, _)| !case.is_skipped() || !ran.contains(&case.name));
    cells.sort_by(|(a, _), (b, _)| (&a.name, &a.gpu).cmp(&(&b.name, &b.gpu)));
    for part in parts {
        problems.extend(
            part.problems.iter().map(|problem| format!("{}: {problem}", runner_name(part))),
        );
        if part.interrupted {
            problems.push(format!("the comparison on {} did not finish", runner_name(part)));
        }
    }
    problems.extend(missing_shards(parts));
    problems.extend(other_builds(parts));
    let (cases, sources) = cells.into_iter().unzip();
    let mut runners = Vec::new();
    for runner in parts.iter().flat_map(|part| &part.runners) {
        if !runners.contains(runner) {
            runners.push(runner.clone());
        }
    }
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
        runners,
        problems,
        cases,
        ..Comparison::default()
    };
    (Comparison { conclusion: merged.worst_conclusion(), ..merged }, sources)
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
            let mut case =
                if part.runners.is_empty() { judged_again(case, part) } else { case.clone() };
            // It ended before it had a GPU, and another runner's result must not take its place.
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

/// A comparison of format 1 has no conclusions. Its regressions may rest on repeats that it does not hold.
fn judged_again(case: &CaseComparison, part: &Comparison) -> CaseComparison {
    match case.verdict {
        Verdict::Regressed => CaseComparison { conclusion: Conclusion::NotSafe, ..case.clone() },
        _ => compare_case(case.old.as_slice(), case.new.as_slice(), &part.tolerances),
    }
}

fn is_on(wanted: &str, case: &CaseComparison) -> bool {
    case.gpu.as_ref().map_or(wanted.eq_ignore_ascii_case("cpu"), |gpu| name_matches(wanted, gpu))
}

/// A case belongs on a GPU that it names. One that names none belongs on each that has not skipped it.
fn missing_cells(wanted: &str, parts: &[&Comparison], cells: &[Cell]) -> Vec<CaseComparison> {
    let has_gpu = |part: &&&Comparison| {
        part.runners.iter().flat_map(|it| &it.gpus).any(|gpu| name_matches(wanted, gpu))
    };
    let own_parts: Vec<&&Comparison> = parts.iter().filter(has_gpu).collect();
    let own_gpus = own_parts.iter().flat_map(|part| &part.runners).flat_map(|runner| &runner.gpus);
    let gpu =
        own_gpus.into_iter().find(|gpu| name_matches(wanted, gpu)).map_or(wanted, String::as_str);
    // `--require 5090` and `models = "RTX 5090"` are two names for one GPU.
    let is_wanted = |model: &String| name_matches(wanted, model) || name_matches(model, gpu);
    let mut missing = Vec::new();
    // A case that every runner left out has no cell, and is known only by the GPUs that it names.
    let named = parts.iter().flat_map(|part| part.named_gpus.keys());
    let mut cases: BTreeMap<&String, &[Cell]> = named.map(|name| (name, &[][..])).collect();
    for same_case in cells.chunk_by(|(a, _), (b, _)| a.name == b.name) {
        cases.insert(&same_case[0].0.name, same_case);
    }
    for (name, same_case) in cases {
        let own_results =
            own_parts.iter().flat_map(|part| &part.cases).filter(|case| case.name == *name);
        let own_results: Vec<&CaseComparison> = own_results.collect();
        let belongs = match parts.iter().find_map(|part| part.named_gpus.get(name)) {
            Some(models) => models.iter().any(is_wanted),
            None => {
                own_results.is_empty()
                    && !wanted.eq_ignore_ascii_case("cpu")
                    && same_case.iter().any(|(case, _)| case.gpu.is_some())
            }
        };
        let is_there = same_case.iter().any(|(case, _)| is_on(wanted, case) && !case.is_skipped())
            || own_results.iter().any(|case| case.gpu.is_none() && !case.is_skipped());
        if belongs && !is_there {
            let why = match (own_results.first(), own_parts.is_empty()) {
                (Some(skipped), _) => format!("it was skipped: {}", skipped.reason),
                (None, true) => "that runner is absent".to_owned(),
                (None, false) => "that runner did not compare it".to_owned(),
            };
            let reason = format!("{name} is missing on {wanted}: {why}");
            missing.push(CaseComparison {
                name: name.clone(),
                gpu: Some(gpu.to_owned()),
                reason,
                ..CaseComparison::default()
            });
        }
    }
    missing
}

fn missing_shards(parts: &[&Comparison]) -> Vec<String> {
    let shards = parts
        .iter()
        .filter_map(|part| Some((first_gpu(part).map_or("cpu", String::as_str), part.shard?)));
    model::missing_shards(shards)
}

/// Comparisons of different changes do not add up to one sign-off.
fn other_builds(parts: &[&Comparison]) -> Option<String> {
    let mut seen: BTreeMap<(&str, &str), (String, &str)> = BTreeMap::new();
    for part in parts {
        let [old, new] = part.engines.clone();
        // A stored run may stand for OLD on one runner only. Format 1 names no runner and no engine.
        let new = new.or((!part.runners.is_empty()).then(|| "the cases' own engine".to_owned()));
        let mut facts = Vec::new();
        facts.extend(old.map(|typed| ("OLD", "", typed)));
        facts.extend(new.map(|typed| ("NEW", "", typed)));
        for case in part.cases.iter().filter(|case| case.verdict != Verdict::NotJudged) {
            let (old, new) = (case.old.as_ref(), case.new.as_ref());
            for (side, value) in [
                ("OLD", old.and_then(build)),
                ("NEW", new.and_then(build)),
                ("OLD's model", old.and_then(model)),
                ("NEW's model", new.and_then(model)),
            ] {
                facts.extend(value.map(|value| (side, case.name.as_str(), value)));
            }
        }
        for (side, case, build) in facts {
            let (first, runner) =
                seen.entry((side, case)).or_insert((build.clone(), runner_name(part)));
            if *first != build {
                let other = runner_name(part);
                return Some(format!(
                    "the runners compared different builds: {side} is {first} on {runner}, and {build} on {other}"
                ));
            }
        }
    }
    None
}

fn build(result: &CaseResult) -> Option<String> {
    result.engine.as_ref()?.resolved.clone()
}

/// Returns the model's name on the hub. A folder has none, and its path may differ from runner to runner.
fn model(result: &CaseResult) -> Option<String> {
    result.server.as_ref()?.model.clone().filter(|model| !model.starts_with(['/', '.']))
}

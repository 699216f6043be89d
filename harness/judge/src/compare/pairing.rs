//! Two whole runs, case by case.

use std::collections::{BTreeMap, BTreeSet};

use model::{
    CaseComparison, CaseResult, Claim, Comparison, Conclusion, FailOn, Outcome, RunReport, SCHEMA,
    Subject, Tolerances, Verdict,
};

use super::setup::{is_one_setup, short_model_name};
use super::verdict::{compare_case, with_claim};
use crate::builds::mixed_builds;

#[derive(Default)]
struct Attempts {
    old: Vec<CaseResult>,
    new: Vec<CaseResult>,
}

/// Compares two runs. Cases pair by name and hardware; further results for one pair are its repeats.
pub fn compare_runs(
    old: &RunReport,
    new: &RunReport,
    tolerances: &Tolerances,
    fail_on: FailOn,
) -> Comparison {
    let mut cases: BTreeMap<&str, BTreeMap<Option<&str>, Attempts>> = BTreeMap::new();
    // The sides of one command pair by name alone, since a variant may run one of them without a GPU.
    let ran_together = old.id.is_some() && old.id == new.id;
    for (report, is_new) in [(old, false), (new, true)] {
        for result in &report.cases {
            let gpu = result.gpu.as_deref().filter(|_| !ran_together);
            let pair = cases.entry(&result.name).or_default().entry(gpu).or_default();
            let side = if is_new { &mut pair.new } else { &mut pair.old };
            side.push(result.clone());
        }
    }
    let problems = |side: &str, report: &RunReport| -> Vec<String> {
        let problems = report.problems.iter().cloned().chain(mixed_builds(&report.cases));
        problems.map(|problem| format!("{side}: {problem}")).collect()
    };
    let problems = [problems("OLD", old), problems("NEW", new)].concat();
    let interrupted = old.interrupted || new.interrupted;
    let pairs = cases.into_values().flat_map(pairs);
    let cases: Vec<_> = pairs.map(|pair| compare_case(&pair.old, &pair.new, tolerances)).collect();
    let (old_name, new_name) = names(old, new, &cases);
    let mut runners = vec![old.runner.clone(), new.runner.clone()];
    runners.dedup();
    let comparison = Comparison {
        schema: SCHEMA,
        warmcheck: env!("CARGO_PKG_VERSION").to_owned(),
        started: new.started,
        old: old_name,
        new: new_name,
        tolerances: *tolerances,
        engines: [old.engine.clone(), new.engine.clone()],
        runners,
        shard: new.shard.or(old.shard),
        named_gpus: old.named_gpus.clone().into_iter().chain(new.named_gpus.clone()).collect(),
        fail_on,
        interrupted,
        problems,
        cases,
        ..Comparison::default()
    };
    Comparison { conclusion: comparison.worst_conclusion(), ..comparison }
}

/// Gives a stored comparison of format 1, which names no runner, the conclusions that it lacks.
pub fn with_conclusions(mut stored: Comparison) -> Comparison {
    if stored.runners.is_empty() {
        for case in &mut stored.cases {
            if case.verdict == Verdict::Regressed {
                // It may rest on repeats that the comparison does not hold.
                case.conclusion = Conclusion::NotSafe;
            } else {
                *case = compare_case(case.old.as_slice(), case.new.as_slice(), &stored.tolerances);
            }
        }
    }
    stored
}

/// Pairs the results of one case by GPU. A result that ended before it got a GPU fills in for a side
/// that has no result, and is otherwise dropped.
fn pairs(mut by_gpu: BTreeMap<Option<&str>, Attempts>) -> Vec<Attempts> {
    let never_ran =
        |pair: &Attempts| pair.old.iter().chain(&pair.new).all(|result| !result.status.is_judged());
    if by_gpu.len() > 1
        && by_gpu.get(&None).is_some_and(never_ran)
        && let Some(without_gpu) = by_gpu.remove(&None)
    {
        for pair in by_gpu.values_mut() {
            for (side, stand_in) in
                [(&mut pair.old, &without_gpu.old), (&mut pair.new, &without_gpu.new)]
            {
                if side.is_empty() {
                    side.clone_from(stand_in);
                }
            }
        }
    }
    by_gpu.into_values().collect()
}

/// Asks for a review of a comparison whose sides have different names and are the same server. It
/// would be SAFE whatever the upgrade does.
pub fn doubt_one_setup(mut comparison: Comparison) -> Comparison {
    let is_judged = |case: &CaseComparison| case.verdict != Verdict::NotJudged;
    let has_one_driver =
        comparison.runners.iter().all(|it| it.driver == comparison.runners[0].driver);
    if has_one_driver && comparison.cases.iter().filter(|case| is_judged(case)).all(is_one_setup) {
        let why = "OLD and NEW are two names for one setup, so this proves nothing about a change";
        let claim = Claim::new(Subject::Setup, "setup", Outcome::Changed, why);
        let doubted = |case| if is_judged(&case) { with_claim(case, claim.clone()) } else { case };
        comparison.cases = comparison.cases.into_iter().map(doubted).collect();
        comparison.conclusion = comparison.worst_conclusion();
    }
    comparison
}

type Naming = fn(&CaseResult) -> Option<String>;

/// Returns the shortest names that tell the two sides apart.
fn names(old: &RunReport, new: &RunReport, cases: &[CaseComparison]) -> (String, String) {
    let version: Naming = |case| Some(format!("vLLM {}", case.engine.as_ref()?.version.as_ref()?));
    let model: Naming = |case| Some(short_model_name(case.server.as_ref()?.model.as_ref()?).into());
    let requested: Naming = |case| Some(case.engine.as_ref()?.requested.clone());
    let resolved: Naming = |case| case.engine.as_ref()?.resolved.clone();
    let both = |way| name(old, way).zip(name(new, way));
    let differing = |way| both(way).filter(|(old, new)| old != new);
    let changes = || cases.iter().flat_map(|case| &case.setup);
    let models = differing(model).filter(|_| changes().any(|change| change.what == "model"));
    let by_build = match (models, differing(version)) {
        (Some(models), Some((old, new))) => {
            Some((format!("{} on {old}", models.0), format!("{} on {new}", models.1)))
        }
        (models, versions) => models.or(versions).or(differing(requested)).or(differing(resolved)),
    };
    let by_variant = changes().next().map(|_| {
        let typed =
            |report: &RunReport, side: &str| report.engine.clone().unwrap_or(side.to_owned());
        let names = (typed(old, "OLD"), typed(new, "NEW"));
        if names.0 == names.1 { ("OLD".to_owned(), "NEW".to_owned()) } else { names }
    });
    by_build.or(by_variant).or(both(version)).or(both(requested)).unwrap_or_else(|| {
        let either = |report, side: &str| {
            name(report, version).or(name(report, requested)).unwrap_or(side.to_owned())
        };
        (either(old, "OLD"), either(new, "NEW"))
    })
}

fn name(report: &RunReport, way: Naming) -> Option<String> {
    let ran = report.cases.iter().filter(|case| case.engine.is_some());
    let names: BTreeSet<String> = ran.filter_map(way).filter(|name| !name.is_empty()).collect();
    let first = names.first()?;
    Some(if names.len() == 1 {
        first.clone()
    } else {
        format!("{first} and {} more", names.len() - 1)
    })
}

//! Whether the fleet is complete: every runner, case and shard is there, and all tested one build.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use model::gpu::name_matches;
use model::support::text::listed;
use model::{CaseResult, Runner};

use crate::builds::{BuildFact, engine_fact, first_conflict};

const MAX_CASES_LISTED: usize = 50;

/// What one run or one comparison adds to the fleet.
pub struct Part<'a> {
    /// The runner, unless the part is too old to name one.
    pub runner: Option<&'a Runner>,
    pub shard: Option<(usize, usize)>,
    pub named_gpus: &'a BTreeMap<String, Vec<String>>,
    pub cases: Vec<PartCase<'a>>,
    /// What else must be the same in all parts, such as the engines that they were given.
    pub facts: Vec<BuildFact<'a>>,
}

pub struct PartCase<'a> {
    pub name: &'a str,
    pub gpu: Option<&'a str>,
    pub is_judged: bool,
    /// The case's result on each side, after that side's name: `OLD's `, `NEW's ` or nothing.
    pub sides: Vec<(&'static str, &'a CaseResult)>,
}

/// One way in which the fleet is incomplete. `wanted` is a GPU as `--require` names it.
pub enum Shortfall<'a> {
    AbsentRunner { wanted: &'a str },
    IdleRunner { wanted: &'a str },
    MissingCases { wanted: &'a str, cases: BTreeSet<&'a str> },
    MissingShard { runner: &'a str, shard: usize, total: usize },
    DifferentBuilds(String),
}

pub fn shortfalls<'a>(parts: &[Part<'a>], required: &'a [String]) -> Vec<Shortfall<'a>> {
    let mut found = Vec::new();
    found.extend(required.iter().filter_map(|wanted| absent_runner(parts, wanted)));
    found.extend(required.iter().filter_map(|wanted| missing_cases(parts, wanted)));
    found.extend(missing_shards(parts));
    found.extend(different_builds(parts));
    found
}

/// Returns true if `wanted` names `gpu`. The name `cpu` stands for no GPU.
pub fn is_on(wanted: &str, gpu: Option<&str>) -> bool {
    gpu.map_or(wanted.eq_ignore_ascii_case("cpu"), |gpu| name_matches(wanted, gpu))
}

/// Returns the runner's own name for the GPU `wanted`, if it has one.
pub fn gpu_named<'a>(runner: Option<&'a Runner>, wanted: &str) -> Option<&'a str> {
    runner?.gpus.iter().map(String::as_str).find(|gpu| name_matches(wanted, gpu))
}

/// Returns the runner's kind of hardware.
pub fn kind_of(runner: Option<&Runner>) -> &str {
    runner.and_then(|runner| runner.gpus.first()).map_or("cpu", String::as_str)
}

fn absent_runner<'a>(parts: &[Part], wanted: &'a str) -> Option<Shortfall<'a>> {
    let mut cases = parts.iter().flat_map(|part| &part.cases);
    if cases.any(|case| case.is_judged && is_on(wanted, case.gpu)) {
        None
    } else if parts.iter().any(|part| gpu_named(part.runner, wanted).is_some()) {
        Some(Shortfall::IdleRunner { wanted })
    } else {
        Some(Shortfall::AbsentRunner { wanted })
    }
}

/// A case belongs on each GPU that it names. One that takes any GPU belongs on all, but a runner
/// may skip it, as for too little memory.
fn missing_cases<'a>(parts: &[Part<'a>], wanted: &'a str) -> Option<Shortfall<'a>> {
    let gpus: BTreeSet<&str> = parts.iter().filter_map(|it| gpu_named(it.runner, wanted)).collect();
    // `--require 5090` and `models = "RTX 5090"` are two names for one GPU.
    let is_wanted = |model: &String| {
        name_matches(wanted, model)
            || name_matches(model, wanted)
            || gpus.iter().any(|gpu| name_matches(model, gpu))
    };
    let named: BTreeMap<&str, &Vec<String>> =
        parts.iter().flat_map(|part| part.named_gpus).map(|(case, it)| (&case[..], it)).collect();
    let own_parts = parts.iter().filter(|part| gpu_named(part.runner, wanted).is_some());
    let listed_there: BTreeSet<&str> =
        own_parts.flat_map(|it| &it.cases).map(|it| it.name).collect();
    let mut missing: BTreeSet<&str> = named.keys().copied().collect();
    missing.retain(|case| named[case].iter().any(is_wanted));
    for case in parts.iter().flat_map(|part| &part.cases) {
        let takes_any_gpu = case.gpu.is_some() && !named.contains_key(case.name);
        if takes_any_gpu && !listed_there.contains(case.name) && !is_on(wanted, None) {
            missing.insert(case.name);
        }
    }
    for part in parts {
        // A case whose server was running already records no GPU.
        let has_gpu = gpu_named(part.runner, wanted).is_some();
        for case in part.cases.iter().filter(|case| case.is_judged) {
            if case.gpu.map_or(has_gpu, |gpu| name_matches(wanted, gpu)) {
                missing.remove(case.name);
            }
        }
    }
    (!missing.is_empty()).then_some(Shortfall::MissingCases { wanted, cases: missing })
}

/// Finds each kind of runner that sent some of its shards and not all.
fn missing_shards<'a>(parts: &[Part<'a>]) -> impl Iterator<Item = Shortfall<'a>> {
    let mut arrived: BTreeMap<(&str, usize), BTreeSet<usize>> = BTreeMap::new();
    for part in parts {
        if let Some((shard, total)) = part.shard {
            arrived.entry((kind_of(part.runner), total)).or_default().insert(shard);
        }
    }
    arrived.into_iter().filter_map(|((runner, total), shards)| {
        let shard = (1..=total).find(|shard| !shards.contains(shard))?;
        Some(Shortfall::MissingShard { runner, shard, total })
    })
}

/// A case must have one build on all runners, and an engine one build in all cases.
fn different_builds<'a>(parts: &[Part<'a>]) -> Option<Shortfall<'a>> {
    let mut facts = Vec::new();
    for part in parts {
        facts.extend(part.facts.iter().cloned());
        for case in part.cases.iter().filter(|case| case.is_judged) {
            for (owner, result) in &case.sides {
                let Some(of_engine) = engine_fact(owner, result) else { continue };
                let of_case = BuildFact {
                    subject: format!("{owner}build for {}", case.name),
                    value: of_engine.value,
                    place: format!("on {}", case.gpu.unwrap_or(kind_of(part.runner))),
                };
                facts.extend([of_engine, of_case]);
            }
        }
    }
    first_conflict(facts).map(Shortfall::DifferentBuilds)
}

impl fmt::Display for Shortfall<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AbsentRunner { wanted } => write!(out, "the {wanted} runner is absent"),
            Self::IdleRunner { wanted } => {
                write!(out, "the {wanted} runner ran no case on its GPU")
            }
            Self::MissingCases { wanted, cases } => {
                let cases = listed(cases.iter().map(|&case| case.to_owned()), MAX_CASES_LISTED);
                write!(out, "there is no result on {wanted} for {cases}")
            }
            Self::MissingShard { runner, shard, total } => {
                write!(out, "shard {shard}/{total} of the {runner} runner is absent")
            }
            Self::DifferentBuilds(conflict) => {
                write!(out, "the runners tested different builds: {conflict}")
            }
        }
    }
}

//! The ways in which NEW differs from OLD, one line each, and how much each matters.

use std::collections::BTreeSet;

use log::snapshot::{self, Snapshot};
use model::support::text::one_line;
use model::{
    CaseResult, ChangeKind, Difference, Effect, Facts, Fault, MAX_MODEL_LEN, TASKS, Tolerances,
};

use super::faults::Novelty;

pub const TEXT_LIMIT: usize = 400;
/// Tasks that vLLM renamed, which are not lost while a successor is there.
const RENAMED_TASKS: [(&str, &[&str]); 3] = [
    ("encode", &["token_embed", "token_classify"]),
    ("reward", &["encode", "token_embed", "token_classify"]),
    ("score", &["classify"]),
];

/// Returns one line of at most [`TEXT_LIMIT`] characters that names the check or the load, if there is one.
pub fn fault_text(fault: &Fault) -> String {
    let under_load = fault.under_load.as_ref().map(|step| format!("under load, at {step}"));
    let when = under_load.as_ref().or(fault.check.as_ref());
    let check = when.map(|when| format!(" ({})", one_line(when, 80))).unwrap_or_default();
    one_line(&fault.text(), TEXT_LIMIT - check.chars().count()) + &check
}

pub fn fault_difference((novelty, fault): &(Novelty, Fault)) -> Option<Difference> {
    let effect = match novelty {
        Novelty::Worse => Effect::Worse,
        Novelty::Different | Novelty::Untried => Effect::Changed,
        Novelty::Same => return None,
    };
    Some(Difference { effect, text: fault_text(fault) })
}

/// With `errors_listed`, NEW's warm-up errors stand among its faults already. Any other new error
/// is one that the case allows.
pub fn warmup_differences(
    old: &Snapshot,
    new: &Snapshot,
    tolerances: &Tolerances,
    errors_listed: bool,
) -> Vec<Difference> {
    let worse = |text| Difference { effect: Effect::Worse, text };
    let (before, after) = (&old.digest_beside(new).facts, &new.digest_beside(old).facts);
    let mut differences = Vec::new();
    for task in lost_tasks(before, after) {
        differences.push(worse(format!("lost the task {task}")));
    }
    if let (Some(was), Some(is)) = (context_length(before), context_length(after))
        && is < was
        && !snapshot::is_same_fitted_length(old, new, tolerances.kv_cache)
    {
        differences.push(worse(format!("a shorter context: {MAX_MODEL_LEN} {was} -> {is}")));
    }
    for change in snapshot::diff(old, new, tolerances.kv_cache) {
        let effect = match change.kind {
            ChangeKind::KvCacheShrank => Effect::Worse,
            ChangeKind::NewError if errors_listed => continue,
            ChangeKind::FindingVanished => Effect::Note,
            _ => Effect::Changed,
        };
        differences.push(Difference { effect, text: change.text });
    }
    differences
}

fn lost_tasks<'a>(old: &'a Facts, new: &Facts) -> Vec<&'a String> {
    let (Some(old), Some(new)) = (old.get(TASKS), new.get(TASKS)) else { return Vec::new() };
    let has_successor = |task: &str| {
        let renamed = RENAMED_TASKS.iter().find(|(was, _)| *was == task);
        renamed.is_some_and(|(_, successors)| successors.iter().any(|it| new.contains(*it)))
    };
    old.iter().filter(|task| !new.contains(*task) && !has_successor(task)).collect()
}

/// Returns the shortest length that the log states, since a request must fit into each.
fn context_length(facts: &Facts) -> Option<u64> {
    facts.get(MAX_MODEL_LEN)?.iter().filter_map(|length| length.parse().ok()).min()
}

/// Returns what the case, its clients or its monitoring rely on and NEW no longer has.
pub fn lost_support(old: &CaseResult, new: &CaseResult) -> Vec<Difference> {
    let unknown = |case: &CaseResult| -> BTreeSet<String> {
        case.engine.iter().flat_map(|build| &build.unknown_options).cloned().collect()
    };
    // An empty list could not be read, which `gaps` reports.
    let vanished = |old: &BTreeSet<String>, new: &BTreeSet<String>| {
        if new.is_empty() { BTreeSet::new() } else { old - new }
    };
    // Some of vLLM's metrics appear only once a request has succeeded.
    let none = BTreeSet::new();
    let answered = new.checks.iter().all(|check| !check.server_error && !check.unanswered);
    let new_metrics = if answered { &new.surface.metrics } else { &none };
    [
        ("NEW no longer knows", &unknown(new) - &unknown(old)),
        ("routes that vanished:", vanished(&old.surface.routes, &new.surface.routes)),
        ("metrics that vanished:", vanished(&old.surface.metrics, new_metrics)),
    ]
    .into_iter()
    .filter(|(_, names)| !names.is_empty())
    .map(|(what, names)| Difference {
        effect: Effect::Changed,
        text: format!("{what} {}", Vec::from_iter(names).join(", ")),
    })
    .collect()
}

/// Returns the failure that a stored run of NEW hid with a retry, unless OLD needed one too.
pub fn needed_retry(old: &CaseResult, new: &CaseResult) -> Option<Difference> {
    let failure = new.earlier_attempts.first().filter(|_| new.flaky && !old.flaky)?;
    Some(Difference {
        effect: Effect::Changed,
        text: format!("NEW passed only on a retry, after: {failure}"),
    })
}

//! What NEW does otherwise than OLD, one line each, and how much each matters.

use std::collections::BTreeSet;

use super::answers::where_they_part;
use super::faults::Novelty;
use crate::outcome::{
    AnswerChange, CaseResult, ChangeKind, Difference, Divergence, Effect, Fault, KV_CACHE_TOKENS,
    LogReport, TASKS, Tolerances,
};
use crate::snapshot::{self, Snapshot};
use crate::support::text::one_line;

pub const TEXT_LIMIT: usize = 400;
/// Tasks that vLLM renamed, which are not lost while a successor is there.
const RENAMED_TASKS: [(&str, &[&str]); 3] = [
    ("encode", &["token_embed", "token_classify"]),
    ("reward", &["encode", "token_embed", "token_classify"]),
    ("score", &["classify"]),
];

/// One line of at most [`TEXT_LIMIT`] characters that names the check, if there is one.
pub fn fault_text(fault: &Fault) -> String {
    let check =
        fault.check.as_ref().map(|check| format!(" ({})", one_line(check, 80))).unwrap_or_default();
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

pub fn answer_difference(answer: &AnswerChange) -> Difference {
    let (effect, how) = match answer.divergence {
        Divergence::Noise => (Effect::Note, " (numeric noise)"),
        Divergence::Real => (Effect::Changed, " (not numeric noise)"),
        Divergence::Unknown => (Effect::Changed, ""),
    };
    let (old, new) = where_they_part(&answer.old, &answer.new);
    Difference {
        effect,
        text: format!("another answer{how} to {}: \"{old}\" -> \"{new}\"", answer.check),
    }
}

/// With `errors_listed`, NEW's warm-up errors stand among its faults already. Any other new error
/// is one that the case allows.
pub fn warmup_differences(
    old: &LogReport,
    new: &LogReport,
    tolerances: &Tolerances,
    errors_listed: bool,
) -> Vec<Difference> {
    let tasks = old.facts.get(TASKS).zip(new.facts.get(TASKS));
    let lost = tasks.into_iter().flat_map(|(old, new)| {
        old.difference(new).filter(|task| {
            let mut successors =
                RENAMED_TASKS.iter().filter(|(was, _)| was == task).flat_map(|(_, now)| *now);
            !successors.any(|successor| new.contains(*successor))
        })
    });
    let lost = lost
        .map(|task| Difference { effect: Effect::Worse, text: format!("lost the task {task}") });
    let changes = snapshot::diff(&Snapshot::of(old), &Snapshot::of(new), tolerances.kv_cache);
    let changes = changes.into_iter().filter_map(|change| {
        let effect = match change.kind {
            ChangeKind::KvCacheShrank => Effect::Worse,
            ChangeKind::NewError if errors_listed => return None,
            ChangeKind::NewFact | ChangeKind::FindingVanished => Effect::Note,
            _ => Effect::Changed,
        };
        Some(Difference { effect, text: change.text })
    });
    let unlike = (old.compile_cache != new.compile_cache
        && old.measurements.contains_key(KV_CACHE_TOKENS))
    .then(|| Difference {
        effect: Effect::Note,
        text: "KV capacity was not judged: the compile caches were in different states".to_owned(),
    });
    lost.chain(changes).chain(unlike).collect()
}

/// What the case, its clients or its monitoring rely on and NEW no longer has.
pub fn lost_support(old: &CaseResult, new: &CaseResult) -> Vec<Difference> {
    let unknown = |case: &CaseResult| -> BTreeSet<String> {
        case.engine.iter().flat_map(|build| &build.unknown_options).cloned().collect()
    };
    // An empty list means that the server was not asked.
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

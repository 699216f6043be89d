//! The claims on what a server logged. `run` and `compare` both make them here.

use std::collections::BTreeSet;

use log::fingerprint;
use log::snapshot::{self, Snapshot};
use model::{
    Claim, Facts, Finding, KV_CAPACITY, LogReport, MAX_MODEL_LEN, Outcome, Phase, Severity,
    Subject, TASKS,
};

pub const WARM_UP: &str = "warm-up";
pub const SERVING_WARNINGS: &str = "warnings while serving";

/// Tasks that vLLM renamed, which are not lost while a successor is there.
const RENAMED_TASKS: [(&str, &[&str]); 3] = [
    ("encode", &["token_embed", "token_classify"]),
    ("reward", &["encode", "token_embed", "token_classify"]),
    ("score", &["classify"]),
];

/// Compares the warm-up in `log` with `old`. `kv_tolerance` is the share of the KV cache that may be lost.
pub fn warmup_claims(old: &Snapshot, log: &LogReport, kv_tolerance: f64) -> Vec<Claim> {
    let new = &Snapshot::of(log);
    let (before, after) = (&old.digest_beside(new).facts, &new.digest_beside(old).facts);
    let counted = warnings(log, |it| !it.tolerated);
    let mut claims = snapshot::diff(old, new, kv_tolerance);
    for claim in &mut claims {
        match claim.subject {
            Subject::Warning => claim.owed &= counted.contains(&claim.name),
            Subject::Setting => {
                if let Some(loss) = loss_in(&claim.name, before, after) {
                    claim.outcome = Outcome::Worse;
                    claim.why = format!("{loss}: {}", claim.why);
                }
            }
            _ => {}
        }
    }
    let mut add_same = |subject, name: &str, why: String| {
        if claims.iter().all(|claim| claim.subject != subject || !claim.owed) {
            claims.push(Claim::new(subject, name, Outcome::Same, why));
        }
    };
    add_same(Subject::Setting, "settings", "those that both logs state are the same".to_owned());
    add_same(Subject::WarmUp, WARM_UP, "its errors and warnings were compared".to_owned());
    if let Some((unit, before, after)) = snapshot::kv_capacities(old, new) {
        add_same(Subject::KvCapacity, KV_CAPACITY, format!("{unit}: {before} -> {after}"));
    }
    claims
}

/// Returns the fingerprints of the warnings that `is_wanted` picks.
pub fn warnings(log: &LogReport, is_wanted: impl Fn(&Finding) -> bool) -> BTreeSet<String> {
    let all = log.findings.iter().filter(|it| it.severity == Severity::Warning && !it.host_noise);
    let texts = all.filter(|it| is_wanted(it)).map(|it| fingerprint(&it.text()));
    texts.filter(|text| !text.is_empty()).collect()
}

/// Returns a claim for each warning that `log` has while serving, and that is not `known`.
pub fn serving_claims(known: &BTreeSet<String>, log: &LogReport) -> Vec<Claim> {
    let logged = warnings(log, |it| it.phase == Phase::Serving && !it.tolerated);
    let mut claims =
        snapshot::finding_changes(Subject::Warning, "warning while serving", known, &logged);
    claims.retain(|claim| claim.new.is_some());
    if claims.is_empty() {
        claims.push(Claim::new(Subject::Warning, SERVING_WARNINGS, Outcome::Same, "none is new"));
    }
    claims
}

/// Says what clients have lost, if the change in `setting` takes anything from them.
fn loss_in(setting: &str, old: &Facts, new: &Facts) -> Option<String> {
    match setting {
        TASKS => lost_tasks(old, new).first().map(|task| format!("lost the task {task}")),
        MAX_MODEL_LEN if context_length(new)? < context_length(old)? => {
            Some("a shorter context".to_owned())
        }
        _ => None,
    }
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

//! Holds a warm-up against its snapshot.

use std::path::PathBuf;

use log::snapshot::{self, KV_TOLERANCE, KvGap, Snapshot};
use log::{fingerprint, unread_facts};
use model::{
    CaseAnswers, Change, ChangeKind, ExpectedError, KV_CAPACITY, LogReport, NotChecked,
    SnapshotResult,
};

use super::expected::is_allowed;

/// The subjects of [`NotChecked`] that depend on a snapshot. A comparison has no use for them.
pub const WARM_UP_CHANGES: &str = "warm-up changes";

/// What a run holds a case against.
#[derive(Debug, Clone, Default)]
pub struct Baseline {
    /// The snapshot's path in the suite.
    pub path: PathBuf,
    pub stored: Option<Snapshot>,
    /// True if a missing snapshot is a change.
    pub locked: bool,
    /// The path of the answers' baseline in the suite.
    pub answers_path: PathBuf,
    /// This is empty if there is no such baseline yet.
    pub answers: CaseAnswers,
    /// The share of words in which transcripts may differ from the stored ones.
    pub wer: f64,
}

pub struct WarmupComparison {
    pub result: SnapshotResult,
    pub not_checked: Vec<NotChecked>,
    /// The snapshot that this warm-up would leave.
    pub candidate: Snapshot,
}

/// `log` is judged, and `masked` is the same log with its secrets masked, from which all texts come.
pub fn compare(
    baseline: &Baseline,
    log: &LogReport,
    masked: &LogReport,
    allow: &[ExpectedError],
) -> WarmupComparison {
    let mut candidate = Snapshot::of(masked);
    let mut result = SnapshotResult { path: baseline.path.clone(), ..SnapshotResult::default() };
    let Some(stored) = &baseline.stored else {
        let not_checked =
            vec![NotChecked::new(WARM_UP_CHANGES, "there is no snapshot for this hardware yet")];
        return WarmupComparison { result, not_checked, candidate };
    };
    result.baseline = Some(stored.body());
    result.changes = changes(stored, log, masked, allow);

    let mut not_checked = Vec::new();
    let state = snapshot::cache_state(candidate.compile_cache);
    match snapshot::kv_gap(stored, &candidate) {
        Some(KvGap::NoBaseline) => {
            let why = format!(
                "the snapshot has no baseline for boots whose compile cache is {state}; `accept` adds it"
            );
            not_checked.push(NotChecked::new(KV_CAPACITY, why));
            let text = format!("KV capacity: first seen in a boot whose compile cache is {state}");
            result.changes.push(Change { kind: ChangeKind::NewFact, text });
        }
        // An unknown release has a reason of its own, which the case gives already.
        Some(KvGap::NotLogged) if unread_facts(log).iter().any(|it| it.what == KV_CAPACITY) => {}
        Some(KvGap::NotLogged) => {
            not_checked.push(NotChecked::new(
                KV_CAPACITY,
                "the log does not state it as the snapshot does",
            ));
        }
        None => {}
    }
    let unknown = candidate.unknown_to(stored);
    if !unknown.is_empty() {
        let why = format!(
            "the snapshot is from a warmcheck that did not read {}; `accept --from` this run adds them",
            unknown.join(", ")
        );
        not_checked.push(NotChecked::new(WARM_UP_CHANGES, why));
    }
    // `cargo insta review` replaces the whole file, so the candidate carries the other baselines.
    candidate.other_boots = snapshot::updated(stored, &candidate)
        .kv_boots()
        .filter(|(other, _)| *other != state)
        .map(|(other, boot)| (other.to_owned(), boot.clone()))
        .collect();
    WarmupComparison { result, not_checked, candidate }
}

fn changes(
    stored: &Snapshot,
    log: &LogReport,
    masked: &LogReport,
    allow: &[ExpectedError],
) -> Vec<Change> {
    let (mut shown, mut judged) = (masked.clone(), masked.clone());
    judged.findings.clear();
    for (finding, shown) in log.findings.iter().zip(&mut shown.findings) {
        let text = finding.text();
        // A finding that the snapshot holds is no change, whatever this machine masks in it.
        let known = fingerprint(&text);
        if stored.digest.warnings.contains(&known) || stored.digest.errors.contains(&known) {
            shown.clone_from(finding);
        }
        if !is_allowed(allow, &text) {
            judged.findings.push(shown.clone());
        }
    }
    let not_allowed = snapshot::diff(stored, &Snapshot::of(&judged), KV_TOLERANCE);
    let mut changes = snapshot::diff(stored, &Snapshot::of(&shown), KV_TOLERANCE);
    changes.retain(|change| change.kind != ChangeKind::NewWarning || not_allowed.contains(change));
    changes
}

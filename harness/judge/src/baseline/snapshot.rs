//! Compares a warm-up with its snapshot.

use log::snapshot::{self, KvGap, Snapshot};
use log::{fingerprint, unread_facts};
use model::{BaselineFile, Claim, KV_CAPACITY, LogReport, Outcome, Subject};

use super::Baseline;
use crate::warmup::warmup_claims;

const WARM_UP_CHANGES: &str = "warm-up changes";

/// Returns the claims, and the snapshot that this warm-up would leave. `log` is judged, and `masked` is
/// the same log with its secrets masked, from which all texts come.
pub fn compare(baseline: &Baseline, log: &LogReport, masked: &LogReport) -> (Vec<Claim>, Snapshot) {
    let mut candidate = Snapshot::of(masked);
    let mut claims = Vec::new();
    if let Some(stored) = &baseline.stored {
        let kv_tolerance = baseline.tolerances.kv_cache;
        claims = warmup_claims(stored, &with_known_unmasked(stored, log, masked), kv_tolerance);
        claims.extend(unanswered(stored, &candidate, log));
        // `cargo insta review` replaces the whole file, so the candidate carries the other baselines.
        let state = snapshot::cache_state(candidate.compile_cache);
        candidate.other_boots = snapshot::updated(stored, &candidate, kv_tolerance)
            .kv_boots()
            .filter(|(other, _)| *other != state)
            .map(|(other, boot)| (other.to_owned(), boot.clone()))
            .collect();
    } else {
        let why = "there is no snapshot for this hardware yet";
        claims.push(Claim::not_checked(Subject::WarmUp, WARM_UP_CHANGES, why));
    }
    for claim in &mut claims {
        // An error is a failure whatever the snapshot holds, and a newly logged fact breaks nothing.
        let is_new_fact =
            claim.subject == Subject::Setting && claim.old.is_none() && claim.new.is_some();
        claim.owed &= claim.subject != Subject::Error && !is_new_fact;
        claim.baseline = Some(BaselineFile::Snapshot);
    }
    (claims, candidate)
}

/// A finding that the snapshot holds is no change, whatever this machine masks in it.
fn with_known_unmasked(stored: &Snapshot, log: &LogReport, masked: &LogReport) -> LogReport {
    let mut shown = masked.clone();
    for (finding, shown) in log.findings.iter().zip(&mut shown.findings) {
        let known = fingerprint(&finding.text());
        if stored.digest.warnings.contains(&known) || stored.digest.errors.contains(&known) {
            shown.message.clone_from(&finding.message);
        }
    }
    shown
}

/// Returns the claims that the `stored` snapshot cannot answer.
fn unanswered(stored: &Snapshot, candidate: &Snapshot, log: &LogReport) -> Vec<Claim> {
    let mut claims = Vec::new();
    let of_capacity = |why: &str| Claim::not_checked(Subject::KvCapacity, KV_CAPACITY, why);
    match snapshot::kv_gap(stored, candidate) {
        Some(KvGap::NoBaseline) => {
            let state = snapshot::cache_state(candidate.compile_cache);
            claims.push(of_capacity(&format!(
                "the snapshot has no baseline for boots whose compile cache is {state}; `accept` adds it"
            )));
            let why = format!("KV capacity: first seen in a boot whose compile cache is {state}");
            let first_seen = Claim::new(Subject::Setting, KV_CAPACITY, Outcome::Changed, why);
            claims.push(Claim { new: Some(state.to_owned()), ..first_seen });
        }
        // An unknown release has a reason of its own, which the case gives already.
        Some(KvGap::NotLogged)
            if unread_facts(log).iter().all(|it| it.subject != Subject::KvCapacity) =>
        {
            claims.push(of_capacity("the log does not state it as the snapshot does"));
        }
        _ => {}
    }
    let unknown = candidate.unknown_to(stored);
    if !unknown.is_empty() {
        let why = format!(
            "the snapshot is from a warmcheck that did not read {}; `accept --from` this run adds them",
            unknown.join(", ")
        );
        claims.push(Claim::not_checked(Subject::WarmUp, WARM_UP_CHANGES, why));
    }
    claims
}

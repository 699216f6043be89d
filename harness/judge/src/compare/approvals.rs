//! Which claims an approval covers: exactly its case, its claim, its value and its two builds.

use std::collections::HashSet;

use model::support::hash;
use model::support::text::one_line;
use model::{
    Approval, ApprovalScope, ApprovedClaim, CaseComparison, CaseResult, Claim, Comparison,
    Conclusion, Outcome, Signature, Subject,
};

use super::verdict::concluded;

/// A measurement is never the same twice, so an approval covers up to this many times its cost.
const LEEWAY: f64 = 1.25;
const LEEWAY_IN_CAPACITY: f64 = 1.02;
const MAX_VALUE_CHARS: usize = 200;

/// Returns approvals for the open claims that hold one of the texts in `only`. Without any text, that is
/// every open claim but those that are worse.
pub fn propose(comparison: &Comparison, only: &[String], signature: &Signature) -> Vec<Approval> {
    let mut approvals = Vec::new();
    // Nothing makes NOT PROVEN green.
    for case in comparison
        .cases
        .iter()
        .filter(|case| case.new.as_ref().is_some_and(CaseResult::model_answered))
    {
        let is_picked = |claim: &&Claim| match only {
            [] => claim.outcome != Outcome::Worse,
            texts => texts.iter().any(|text| is_named(case, claim, text)),
        };
        let claims: Vec<_> =
            case.claims.iter().filter(|it| it.is_open()).filter(is_picked).map(recorded).collect();
        if !claims.is_empty() {
            approvals.push(Approval { signature: signature.clone(), scope: scope(case), claims });
        }
    }
    approvals
}

/// Returns true if `text` is part of the claim's line in a report, in any letter case.
pub fn is_named(case: &CaseComparison, claim: &Claim, text: &str) -> bool {
    let lines = [format!("{}: {}", case.name, claim.text()), claim.name.clone()];
    lines.iter().any(|line| line.to_lowercase().contains(&text.trim().to_lowercase()))
}

/// Returns `comparison` with just these `approvals`, whichever it had before.
pub fn apply(mut comparison: Comparison, approvals: &[Approval]) -> Comparison {
    let mut used = HashSet::new();
    for case in &mut comparison.cases {
        let own_scope = scope(case);
        let in_scope =
            approvals.iter().enumerate().filter(|(_, approval)| approval.scope == own_scope);
        let approved: Vec<_> = in_scope
            .flat_map(|(at, it)| {
                it.claims.iter().enumerate().map(move |(item, claim)| (at, item, claim))
            })
            .collect();
        let mut has_changed = false;
        for claim in case.claims.iter_mut().filter(|claim| claim.needs_review()) {
            let found = recorded(claim);
            let covering: Vec<_> =
                approved.iter().filter(|it| covers(it.2, &found)).map(|it| (it.0, it.1)).collect();
            let signature = covering.last().map(|(at, _)| approvals[*at].signature.clone());
            has_changed |= std::mem::replace(&mut claim.approval, signature) != claim.approval;
            used.extend(covering);
        }
        if has_changed {
            *case = reconsidered(std::mem::take(case));
        }
    }
    let unused = approvals.iter().enumerate().flat_map(|(at, approval)| {
        let ApprovalScope { case, old, new, .. } = &approval.scope;
        let used = &used;
        let claims = approval
            .claims
            .iter()
            .enumerate()
            .filter(move |(item, _)| !used.contains(&(at, *item)));
        claims.map(move |(_, claim)| format!("{case}, from {old} to {new}: {}", claim.says))
    });
    comparison.unused_approvals = unused.collect();
    if comparison.cases.iter().any(|case| case.conclusion != Conclusion::NotProven) {
        comparison.conclusion = comparison.worst_conclusion();
    }
    comparison
}

/// Leads with what is still open, or else with what was approved.
fn reconsidered(case: CaseComparison) -> CaseComparison {
    let mut case = concluded(case);
    let first = case
        .claims
        .iter()
        .find(|it| it.is_open())
        .or(case.claims.iter().find(|it| it.needs_review()));
    if let Some(reason) = first
        .map(Claim::text)
        .filter(|it| *it != case.reason && case.conclusion != Conclusion::NotProven)
    {
        (case.reason, case.cause) = (reason, None);
    }
    case
}

fn scope(case: &CaseComparison) -> ApprovalScope {
    let side = |result: &Option<CaseResult>| {
        let (build, setup) =
            result.as_ref().map(|it| (it.engine.as_ref(), it.server.as_ref())).unwrap_or_default();
        let build = build.map_or("", |it| it.resolved.as_ref().unwrap_or(&it.requested));
        // The path of a folder differs from runner to runner.
        match setup.and_then(|it| it.model.as_deref()) {
            Some(path) if path.starts_with('/') => format!(
                "{} on {build}",
                path.trim_end_matches('/').rsplit('/').next().unwrap_or(path)
            ),
            Some(model) => format!("{model} on {build}"),
            None => build.to_owned(),
        }
    };
    let launch = case
        .setup
        .iter()
        .filter(|it| !["vLLM", "engine", "build", "model"].contains(&it.what.as_str()));
    let shown = |value: &Option<String>| value.as_deref().map_or("not set".to_owned(), shortened);
    let differs =
        launch.map(|it| format!("{}: {} -> {}", it.what, shown(&it.old), shown(&it.new))).collect();
    ApprovalScope { case: case.name.clone(), old: side(&case.old), new: side(&case.new), differs }
}

fn recorded(claim: &Claim) -> ApprovedClaim {
    let has_value = claim.old.is_some() || claim.new.is_some();
    ApprovedClaim {
        says: one_line(&claim.text(), 400),
        subject: claim.subject,
        name: shortened(&claim.name),
        outcome: claim.outcome,
        old: claim.old.as_deref().map(shortened),
        new: claim.new.as_deref().map(shortened),
        cost: claim.cost.and_then(|cost| format!("{cost:.3e}").parse().ok()),
        digest: claim.digest.clone().or_else(|| (!has_value).then(|| hash::key([&claim.why]))),
    }
}

/// The hash still tells two long values apart.
fn shortened(value: &str) -> String {
    match value.char_indices().nth(MAX_VALUE_CHARS) {
        Some((end, _)) => format!("{}... ({})", &value[..end], hash::key([value])),
        None => value.to_owned(),
    }
}

fn covers(approved: &ApprovedClaim, found: &ApprovedClaim) -> bool {
    let leeway = if found.subject == Subject::KvCapacity { LEEWAY_IN_CAPACITY } else { LEEWAY };
    let has_its_value = match approved.cost.zip(found.cost) {
        Some((most, cost)) => cost <= most * leeway && found.outcome >= approved.outcome,
        None => {
            (approved.outcome, &approved.old, &approved.new, &approved.digest)
                == (found.outcome, &found.old, &found.new, &found.digest)
        }
    };
    (approved.subject, &approved.name) == (found.subject, &found.name) && has_its_value
}

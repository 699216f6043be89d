//! Which claims an approval covers: exactly its case, its claim, its value and its two builds.

use std::collections::HashMap;

use model::support::groups::grouped;
use model::support::hash;
use model::support::text::one_line;
use model::{
    Approval, ApprovalScope, ApprovedClaim, Build, CaseComparison, CaseResult, Claim, Comparison,
    Conclusion, Outcome, Signature, Subject, Verdict,
};

use super::setup::short_model_name;
use super::verdict::concluded;

/// A measurement is never the same twice, so an approval covers up to this many times its cost.
const LEEWAY: f64 = 1.25;
const LEEWAY_IN_CAPACITY: f64 = 1.02;
const MAX_VALUE_CHARS: usize = 200;

/// Returns the claims of `case` that wait for a person. Nothing makes NOT PROVEN green, so a case
/// that would end so has none.
pub fn open_claims(case: &CaseComparison) -> impl Iterator<Item = &Claim> {
    let is_proven = case.verdict != Verdict::NotJudged
        && case.new.as_ref().is_some_and(CaseResult::model_answered);
    case.claims.iter().filter(move |claim| is_proven && claim.is_open())
}

/// Returns an approval for the open claims of `case` that `is_picked` accepts, if there are any.
pub fn propose(
    case: &CaseComparison,
    is_picked: impl Fn(&Claim) -> bool,
    signature: &Signature,
) -> Option<Approval> {
    let claims: Vec<_> =
        open_claims(case).filter(|it| is_picked(it)).map(|it| recorded(case, it)).collect();
    (!claims.is_empty()).then(|| Approval {
        signature: signature.clone(),
        scope: scope(case),
        claims,
    })
}

/// Returns `comparison` with just these `approvals`, whichever it had before.
pub fn apply(mut comparison: Comparison, approvals: &[Approval]) -> Comparison {
    let by_scope: HashMap<_, _> =
        grouped(approvals.iter().map(|it| (&it.scope, it))).into_iter().collect();
    for case in &mut comparison.cases {
        let own_scope = scope(case);
        let in_scope = by_scope.get(&own_scope).map_or(&[][..], Vec::as_slice);
        let signature_of = |claim: &Claim| {
            let found = claim.needs_review().then(|| recorded(case, claim))?;
            let approval =
                in_scope.iter().rfind(|it| it.claims.iter().any(|it| covers(it, &found)));
            approval.map(|it| it.signature.clone())
        };
        let signatures: Vec<_> = case.claims.iter().map(signature_of).collect();
        if case.claims.iter().map(|claim| &claim.approval).ne(&signatures) {
            case.claims.iter_mut().zip(signatures).for_each(|(claim, it)| claim.approval = it);
            *case = reconsidered(std::mem::take(case));
        }
    }
    Comparison {
        conclusion: comparison.worst_conclusion(),
        unused_approvals: unused(&comparison.cases, approvals),
        ..comparison
    }
}

/// Returns a line for each approved claim that none of `cases` has, with the reason.
pub fn unused<'a>(
    cases: impl IntoIterator<Item = &'a CaseComparison>,
    approvals: &[Approval],
) -> Vec<String> {
    let judged = cases.into_iter().filter(|it| it.verdict != Verdict::NotJudged);
    let judged = HashMap::<_, _>::from_iter(grouped(judged.map(|it| (it.name.as_str(), it))));
    let mut lines = Vec::new();
    for Approval { scope: approved_scope, claims, .. } in approvals {
        let ApprovalScope { case: name, old, new, .. } = approved_scope;
        let named = judged.get(name.as_str()).map_or(&[][..], Vec::as_slice);
        let in_scope: Vec<_> = named.iter().filter(|case| scope(case) == *approved_scope).collect();
        let mut found = Vec::new();
        for case in &in_scope {
            let approved = case.claims.iter().filter(|it| it.approval.is_some());
            found.extend(approved.map(|claim| recorded(case, claim)));
        }
        for claim in claims.iter().filter(|claim| !found.iter().any(|it| covers(claim, it))) {
            let why = if !named.iter().any(|case| claim.gpu.is_none() || claim.gpu == case.gpu) {
                "that case was not compared here".to_owned()
            } else if in_scope.is_empty() {
                format!("it is for another change, from {old} to {new}")
            } else {
                "that has gone, or has another value now".to_owned()
            };
            let gpu = claim.gpu.as_ref().map(|gpu| format!(" on {gpu}")).unwrap_or_default();
            lines.push(format!("{name}{gpu}: {} ({why})", one_line(&claim.says, 160)));
        }
    }
    lines
}

/// Concludes `case` again. Its reason becomes the first open claim, or else the first approved one.
fn reconsidered(case: CaseComparison) -> CaseComparison {
    let mut case = concluded(case);
    let first = |is_wanted: fn(&Claim) -> bool| case.claims.iter().find(|it| is_wanted(it));
    if let Some(reason) = first(Claim::is_open).or(first(Claim::needs_review)).map(Claim::text)
        && reason != case.reason
        && case.conclusion != Conclusion::NotProven
    {
        (case.reason, case.cause) = (reason, None);
    }
    case
}

fn scope(case: &CaseComparison) -> ApprovalScope {
    let side = |result: &Option<CaseResult>| {
        let (build, setup) =
            result.as_ref().map(|it| (it.engine.as_ref(), it.server.as_ref())).unwrap_or_default();
        let build = build.map(identity).unwrap_or_default();
        match setup.and_then(|it| it.model.as_deref()).map(short_model_name) {
            Some(model) => format!("{model} on {build}"),
            None => build,
        }
    };
    let in_sides = ["vLLM", "engine", "build", "model"];
    let launch = case.setup.iter().filter(|it| !in_sides.contains(&it.what.as_str()));
    let shown = |value: &Option<String>| value.as_deref().map_or("not set".to_owned(), shortened);
    let differs =
        launch.map(|it| format!("{}: {} -> {}", it.what, shown(&it.old), shown(&it.new))).collect();
    ApprovalScope { case: case.name.clone(), old: side(&case.old), new: side(&case.new), differs }
}

/// A digest tells two builds apart, and the version tells a reader which they are.
fn identity(build: &Build) -> String {
    let exact = build.resolved.as_ref().unwrap_or(&build.requested);
    match &build.version {
        Some(version) if !exact.contains(version) => format!("{version} ({exact})"),
        _ => exact.clone(),
    }
}

fn recorded(case: &CaseComparison, claim: &Claim) -> ApprovedClaim {
    let has_value = claim.old.is_some() || claim.new.is_some();
    // The message of a test that fails on both sides often holds an id, and says nothing about NEW.
    let is_known_by_name = (claim.subject, claim.outcome) == (Subject::Check, Outcome::Same);
    let value =
        |text: &Option<String>| text.as_deref().filter(|_| !is_known_by_name).map(shortened);
    ApprovedClaim {
        says: one_line(&claim.text(), 400),
        subject: claim.subject,
        name: shortened(&claim.name),
        outcome: claim.outcome,
        old: value(&claim.old),
        new: value(&claim.new),
        cost: claim.cost.and_then(|cost| format!("{cost:.3e}").parse().ok()),
        gpu: claim.cost.and(case.gpu.clone()),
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
        // The outcome that needs most attention is the lowest.
        Some((most, cost)) => {
            (&approved.gpu, &approved.digest) == (&found.gpu, &found.digest)
                && cost <= most + most.abs() * (leeway - 1.0)
                && found.outcome >= approved.outcome
        }
        None => {
            (approved.outcome, &approved.old, &approved.new, &approved.digest)
                == (found.outcome, &found.old, &found.new, &found.digest)
        }
    };
    (approved.subject, &approved.name) == (found.subject, &found.name) && has_its_value
}

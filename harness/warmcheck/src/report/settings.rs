//! Answers "which defaults changed under me?" for a whole comparison.

use model::support::groups::grouped;
use model::support::text::listed;
use model::{CaseComparison, Claim, Subject};

use super::wording;

/// Returns a line for each fact or setting whose value differs.
pub fn changed(cases: &[CaseComparison]) -> Vec<String> {
    lines(cases, |claim| claim.owed)
}

/// Returns a line for each setting that only one side has.
pub fn one_sided(cases: &[CaseComparison]) -> Vec<String> {
    lines(cases, |claim| !claim.owed)
}

/// Returns true for a difference that is shown with its case. The many settings that only one side
/// has are listed once, for all cases.
pub fn is_shown_with_case(claim: &Claim) -> bool {
    claim.is_a_difference() && (claim.owed || claim.subject != Subject::Setting)
}

/// A line names its cases unless it holds for all.
fn lines(cases: &[CaseComparison], is_wanted: fn(&Claim) -> bool) -> Vec<String> {
    let ran: Vec<_> = cases.iter().filter(|case| !case.is_skipped()).collect();
    let mut changes = Vec::new();
    for case in &ran {
        let settings = case.claims.iter().filter(|claim| claim.subject == Subject::Setting);
        for claim in settings.filter(|claim| claim.is_a_difference() && is_wanted(claim)) {
            changes.push((&claim.why, wording::title(&case.name, case.gpu.as_deref())));
        }
    }
    let line = |(text, titles): (&String, Vec<String>)| {
        if titles.len() < ran.len() {
            format!("{text} (in {})", listed(titles, 3))
        } else {
            text.clone()
        }
    };
    grouped(changes).into_iter().map(line).collect()
}

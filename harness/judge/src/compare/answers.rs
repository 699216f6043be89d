//! Compares the answers of two sides, over all of their boots.

use std::collections::HashMap;

use model::support::text::short_excerpts;
use model::{
    AnswerChange, CaseComparison, CaseResult, CheckAnswers, CheckFailure, CheckResult, Claim,
    Divergence, Outcome, Subject,
};

use crate::answers::{self, merge_attempts, shape};

/// Returns the claims, and adds examples and summaries to `case`. `wer` is the share of words in which
/// transcripts may differ.
pub fn answer_claims(
    old: &[&CaseResult],
    new: &[&CaseResult],
    wer: f64,
    case: &mut CaseComparison,
) -> Vec<Claim> {
    let (old_records, new_records, mut claims) = (records(old), records(new), Vec::new());
    for after in &new[0].checks {
        let record = new_records.iter().find(|it| it.name == after.name);
        let pair =
            record.and_then(|new| Some((answers::counterpart(old_records.iter(), new)?, new)));
        let before = old[0].check(pair.map_or(&after.name, |(old, _)| &old.name));
        if let Some((old, new)) = pair {
            let diff = answers::diff(old, new, wer);
            claims.extend(diff.claims);
            case.answers.extend(diff.examples);
            case.answer_summaries.extend(diff.summaries);
        }
        let Some(before) = before else { continue };
        let example = shown_texts(before, after);
        // Where OLD gave no answer at all, NEW's has been compared with nothing.
        if after.passed && before.failure().is_some_and(|it| it < CheckFailure::Error) {
            let why = format!("only NEW passes {}", after.name);
            claims.push(Claim::new(Subject::Answer, &after.name, Outcome::Better, why));
        }
        if before.passed != after.passed {
            case.answers.extend(example);
        } else if pair.is_none() && after.passed && after.load.is_empty() {
            claims.push(by_shown_text(after, example.as_ref()));
            case.answers.extend(example);
        }
    }
    claims
}

/// Returns a record for each check, with the attempts of all `boots`.
fn records(boots: &[&CaseResult]) -> Vec<CheckAnswers> {
    let mut merged = Vec::new();
    for main in boots[0].checks.iter().filter_map(|check| check.recorded.as_deref()) {
        let mut record = main.clone();
        for later in
            boots[1..].iter().filter_map(|boot| boot.check(&main.name)?.recorded.as_deref())
        {
            let more: HashMap<_, _> = later.by_request().map(|it| (&it[0].id, it)).collect();
            let mut answers = Vec::new();
            for known in record.by_request() {
                let mut attempts = known.to_vec();
                for attempt in more.get(&known[0].id).copied().unwrap_or_default() {
                    merge_attempts(&mut attempts, attempt.clone());
                }
                answers.extend(attempts);
            }
            record.answers = answers;
            record.is_sampled |= later.is_sampled;
            record.scored_texts.extend(later.scored_texts.clone());
            shape::merge(&mut record.shape, later.shape.clone());
        }
        merged.push(record);
    }
    merged
}

/// Returns the texts in the results themselves, if they differ.
fn shown_texts(before: &CheckResult, after: &CheckResult) -> Option<AnswerChange> {
    let [old, new] = [before, after].map(|it| Some(it.actual.as_ref()?.trim().to_owned()));
    let (old, new) = old.zip(new).filter(|(old, new)| old != new)?;
    Some(AnswerChange { check: after.name.clone(), old, new, divergence: Divergence::Unknown })
}

/// A run of format 1 has no record of its answers but the text that it shows.
fn by_shown_text(check: &CheckResult, change: Option<&AnswerChange>) -> Claim {
    let name = &check.name;
    match change {
        Some(AnswerChange { old, new, .. }) => {
            let (before, after) = short_excerpts(old, new);
            let why = format!("another answer to {name}: \"{before}\" -> \"{after}\"");
            Claim::new(Subject::Answer, name, Outcome::Changed, why).between(old, new)
        }
        None if check.actual.is_some() => {
            Claim::new(Subject::Answer, name, Outcome::Same, "the same text")
        }
        None => Claim::not_checked(Subject::Answer, name, "its answers were not recorded"),
    }
    .of_check(name)
}

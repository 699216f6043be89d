//! Holds a run's answers against the suite's baseline, and makes the candidate for the next one.

use std::collections::HashMap;
use std::sync::Arc;

use model::support::text::count;
use model::{
    ANSWER_CHANGES, AnswerBaselineResult, AnswerContent, CaseAnswers, CheckAnswers, NotChecked,
    ServerRun,
};

use super::warmup::Baseline;
use crate::answers::{self, CheckDiff, shape};

pub struct AnswerComparison {
    pub result: AnswerBaselineResult,
    pub not_checked: Vec<NotChecked>,
    /// These say how far answers moved that did not make the case `changed`.
    pub notes: Vec<String>,
    pub candidate: CaseAnswers,
}

/// Returns `None` if the case has no answers, now or stored. `all_checks_ran` is false if the server
/// failed before some.
pub fn compare(
    baseline: &Baseline,
    run: &ServerRun,
    all_checks_ran: bool,
) -> Option<AnswerComparison> {
    let stored = &baseline.answers;
    let mut compared = AnswerComparison {
        result: AnswerBaselineResult { path: baseline.answers_path.clone(), ..Default::default() },
        not_checked: Vec::new(),
        notes: Vec::new(),
        candidate: Vec::new(),
    };
    let mut gap = |why: String| compared.not_checked.push(NotChecked::new(ANSWER_CHANGES, why));
    for check in run.checks.iter().map(|check| &check.result) {
        let name = check.recorded.as_ref().map_or(&check.name, |new| &new.name);
        let mut records = stored.iter().map(Arc::as_ref);
        let old = match &check.recorded {
            Some(new) => answers::counterpart(records, new),
            None => records.find(|old| old.name == *name),
        };
        match (old, &check.recorded) {
            (Some(old), Some(new)) => {
                let diff = answers::diff(old, new, baseline.wer);
                if diff.unmatched > 0 {
                    gap(format!(
                        "the baseline lacks {} of {name}; `accept` adds them",
                        count(diff.unmatched, "answer")
                    ));
                } else if old.request != new.request {
                    gap(format!(
                        "the request of {name} has changed since the baseline; `accept` replaces it"
                    ));
                }
                if let Some(why) = &diff.unclear {
                    gap(format!("{name}: {why}"));
                }
                if diff.changes.is_empty() && (!diff.examples.is_empty() || new.unrepeated > 0) {
                    compared
                        .notes
                        .extend(diff.summaries.iter().map(|it| format!("{name}: {}", it.text)));
                }
                compared
                    .result
                    .changes
                    .extend(diff.changes.iter().map(|change| change.text.clone()));
                compared.candidate.push(Arc::new(updated(old, new, &diff)));
            }
            (None, Some(new)) => {
                gap(match stored.is_empty() {
                    true => {
                        "there is no baseline for this hardware yet; `accept` adds it".to_owned()
                    }
                    false => format!("the baseline lacks {name}; `accept` adds it"),
                });
                compared.candidate.push(Arc::clone(new));
            }
            (Some(old), None) if check.passed && !old.shape.is_empty() && check.load.is_empty() => {
                compared.result.changes.push(format!("the reply to {name} is no longer JSON"));
            }
            // A check that fails keeps its baseline for the night on which it passes again.
            (Some(old), None) if !check.passed => compared.candidate.push(Arc::new(old.clone())),
            (_, None) => {}
        }
    }
    let was_asked =
        |old: &&Arc<CheckAnswers>| run.checks.iter().any(|it| it.result.name == old.name);
    compared
        .candidate
        .extend(stored.iter().filter(|old| !all_checks_ran && !was_asked(old)).cloned());
    compared.not_checked.dedup();
    compared.result.candidate_differs = compared.candidate.iter().any(|it| !stored.contains(it));
    (!compared.candidate.is_empty() || !stored.is_empty()).then_some(compared)
}

/// Keeps each stored answer that has not changed, so that noise neither shows in a diff nor adds up.
fn updated(old: &CheckAnswers, new: &CheckAnswers, diff: &CheckDiff) -> CheckAnswers {
    let stored: HashMap<&str, &AnswerContent> =
        old.answers.iter().map(|it| (it.id.as_str(), &it.content)).collect();
    let mut updated = CheckAnswers { unrepeated: 0, ..new.clone() };
    for answer in &mut updated.answers {
        let kept =
            stored.get(answer.id.as_str()).filter(|_| !diff.changed_answers.contains(&answer.id));
        match (kept, &mut answer.content) {
            (Some(kept), content) if is_as_complete(kept, content) => content.clone_from(kept),
            (_, AnswerContent::Text(text)) => text.rescored = None,
            _ => {}
        }
    }
    if old.request == new.request && !diff.has_lost_fields {
        shape::merge(&mut updated.shape, old.shape.clone());
    }
    updated
}

/// Returns false if the check has been made private or public since, or has gained logprobs.
fn is_as_complete(old: &AnswerContent, new: &AnswerContent) -> bool {
    match (old, new) {
        (AnswerContent::Text(old), AnswerContent::Text(new)) => {
            old.text.is_some() == new.text.is_some()
                && (!old.tokens.is_empty() || new.tokens.is_empty())
        }
        (AnswerContent::Transcript(old), AnswerContent::Transcript(new)) => {
            old.words.is_some() == new.words.is_some()
        }
        _ => true,
    }
}

//! Answers that differ, and whether rounding alone can explain it.

use model::support::text::{count, short_excerpts};
use model::{
    ANSWER_CHANGES, AnswerChange, AnswerSummary, CaseResult, CheckResult, Difference, Divergence,
    Effect, TokenChoice,
};

use super::gaps::Gap;
use crate::answers;

#[derive(Default)]
pub struct ComparedAnswers {
    pub differences: Vec<Difference>,
    pub gaps: Vec<Gap>,
    pub examples: Vec<AnswerChange>,
    pub summaries: Vec<AnswerSummary>,
}

/// `wer` is the share of words in which transcripts may differ.
pub fn compare_answers(old: &CaseResult, new: &CaseResult, wer: f64) -> ComparedAnswers {
    let mut compared = ComparedAnswers::default();
    let has_format_1 = old.server.is_none() || new.server.is_none();
    for after in &new.checks {
        let records = old.checks.iter().filter_map(|check| check.recorded.as_deref());
        let record = after.recorded.as_ref().and_then(|new| answers::counterpart(records, new));
        let name = record.map_or(&after.name, |record| &record.name);
        let Some(before) = old.checks.iter().find(|check| check.name == *name) else {
            continue;
        };
        let what = format!("{ANSWER_CHANGES} of {}", after.name);
        let (Some(old), Some(new)) = (&before.recorded, &after.recorded) else {
            let side = if before.recorded.is_some() { "OLD" } else { "NEW" };
            if before.recorded.is_some() != after.recorded.is_some()
                && before.passed
                && after.passed
            {
                let gap = Gap::for_review(&what, format!("only {side} has a record of the reply"));
                compared.gaps.push(Gap { needs_review: !has_format_1, ..gap });
            }
            compared.add_shown_text(before, after);
            continue;
        };
        let diff = answers::diff(old, new, wer);
        if diff.unmatched > 0 {
            let why = format!("OLD was not asked for {}", count(diff.unmatched, "answer"));
            compared.gaps.push(Gap::for_review(&what, why));
        } else if old.request != new.request {
            compared.gaps.push(Gap::for_review(&what, "OLD was sent another request"));
        }
        compared.gaps.extend(diff.unclear.map(|why| Gap::for_review(&what, why)));
        compared.differences.extend(diff.changes);
        let noise = diff
            .examples
            .iter()
            .filter(|it| it.divergence == Divergence::Noise && new.answers.len() == 1);
        compared.differences.extend(noise.map(difference));
        compared.examples.extend(diff.examples);
        compared.summaries.extend(diff.summaries);
        // Only the text that a `[[request]]` shows can tell whether it was answered alike.
        if new.answers.is_empty() && !new.is_sampled {
            compared.add_shown_text(before, after);
        }
    }
    compared
}

impl ComparedAnswers {
    /// Compares the texts in the results themselves, which is all that a run of format 1 has.
    fn add_shown_text(&mut self, before: &CheckResult, after: &CheckResult) {
        let (Some(old), Some(new)) = (&before.actual, &after.actual) else { return };
        // Two error bodies differ in their ids alone.
        if old.trim() == new.trim() || !before.passed && !after.passed {
            return;
        }
        let change = AnswerChange {
            check: after.name.clone(),
            old: old.trim().to_owned(),
            new: new.trim().to_owned(),
            divergence: divergence(&before.tokens, &after.tokens),
        };
        // A check that one side fails is reported as a fault.
        if before.passed && after.passed {
            self.differences.push(difference(&change));
        }
        self.examples.push(change);
    }
}

fn difference(answer: &AnswerChange) -> Difference {
    let (effect, how) = match answer.divergence {
        Divergence::Noise => (Effect::Note, " (numeric noise)"),
        Divergence::Real => (Effect::Changed, " (not numeric noise)"),
        Divergence::Unknown => (Effect::Changed, ""),
    };
    let (old, new) = short_excerpts(&answer.old, &answer.new);
    Difference {
        effect,
        text: format!("another answer{how} to {}: \"{old}\" -> \"{new}\"", answer.check),
    }
}

/// Only the first differing token counts: after it the two builds continue different texts.
fn divergence(old: &[TokenChoice], new: &[TokenChoice]) -> Divergence {
    match old.iter().zip(new).find(|(before, after)| before.token != after.token) {
        Some((before, after)) if !before.top.is_empty() && !after.top.is_empty() => {
            if after.top.contains(&before.token) && before.top.contains(&after.token) {
                Divergence::Noise
            } else {
                Divergence::Real
            }
        }
        _ => Divergence::Unknown,
    }
}

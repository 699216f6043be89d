//! Compares what a server did once it was ready with the suite's baseline of answers.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use model::support::text::duration;
use model::{
    AnswerContent, BaselineFile, CaseAnswers, CheckAnswers, CheckResult, Claim, LogReport, Outcome,
    RecordedAnswer, Subject, add_distinct,
};

use super::Baseline;
use crate::answers::{self, CheckDiff, shape};
use crate::compare::is_slower;
use crate::speculation::{ACCEPTANCE, acceptance_claim, are_enough};
use crate::warmup::{SERVING_WARNINGS, serving_claims};

const ANSWER_CHANGES: &str = "answer changes";
const FIRST_REQUEST: &str = "first request";

#[derive(Default)]
pub struct AnswerComparison {
    pub claims: Vec<Claim>,
    /// These say how far answers moved that did not make the case `changed`.
    pub notes: Vec<String>,
    pub candidate: CaseAnswers,
    /// Names a time that was too long, which counts only if it is so on a second boot too.
    pub slow_figure: Option<String>,
}

/// `tonight` holds the records of `checks`. `all_checks_ran` is false if the server failed before some.
pub fn compare(
    baseline: &Baseline,
    tonight: &CaseAnswers,
    checks: &[CheckResult],
    log: Option<&LogReport>,
    all_checks_ran: bool,
) -> AnswerComparison {
    let (stored, mut compared) = (&baseline.answers, AnswerComparison::default());
    let mut kept = Vec::new();
    for check in checks {
        let new = check.recorded.as_deref();
        let mut earlier = stored.checks.iter().map(Arc::as_ref);
        let old = match new {
            Some(new) => answers::counterpart(earlier, new),
            None => earlier.find(|old| old.name == check.name),
        };
        match new {
            // A check that fails keeps its baseline for the night on which it passes again.
            _ if !check.passed => kept.extend(old.cloned()),
            Some(new) => kept.push(compared.add_check(baseline, old, new, check)),
            None => {}
        }
    }
    compared.candidate.checks = kept.into_iter().map(Arc::new).collect();
    if !all_checks_ran {
        let was_not_sent = |old: &&Arc<CheckAnswers>| {
            tonight.checks.iter().all(|it| it.name != old.name)
                && checks.iter().all(|it| it.name != old.name)
        };
        compared.candidate.checks.extend(stored.checks.iter().filter(was_not_sent).cloned());
    }

    compared.candidate.drafts = stored.drafts;
    if all_checks_ran && checks.iter().all(|check| check.passed) {
        compared.add_drafts(baseline, tonight);
    }
    match (&stored.warnings, log) {
        (Some(known), Some(log)) => {
            let at_boot = baseline.stored.iter().flat_map(|it| &it.digest.warnings);
            compared
                .claims
                .extend(serving_claims(&known.iter().chain(at_boot).cloned().collect(), log));
        }
        (None, Some(_)) if !stored.checks.is_empty() => {
            compared.add_missing(Subject::Warning, SERVING_WARNINGS)
        }
        _ => {}
    }
    // Some warnings come only now and then, so one that was accepted stays.
    let both = stored.warnings.iter().chain(&tonight.warnings).cloned();
    compared.candidate.warnings = both.reduce(|all, more| &all | &more);
    compared.add_probes(baseline, &tonight.probes);
    for claim in &mut compared.claims {
        claim.baseline = Some(BaselineFile::Answers);
    }
    compared
}

impl AnswerComparison {
    /// Returns the record that the baseline is to have for this check.
    fn add_check(
        &mut self,
        baseline: &Baseline,
        old: Option<&CheckAnswers>,
        new: &CheckAnswers,
        check: &CheckResult,
    ) -> CheckAnswers {
        let first_request_seconds =
            check.latency.first_request_seconds.map(|it| (it * 1e3).round() / 1e3);
        let mut next =
            CheckAnswers { scored_texts: Default::default(), first_request_seconds, ..new.clone() };
        let Some(old) = old else {
            let why = if baseline.answers.checks.is_empty() {
                "there is no baseline for this hardware yet; `accept` adds it".to_owned()
            } else {
                format!("the baseline lacks {}; `accept` adds it", new.name)
            };
            add_distinct(
                &mut self.claims,
                [Claim::not_checked(Subject::Answer, ANSWER_CHANGES, why)],
            );
            return next;
        };
        let diff = answers::diff(old, new, baseline.tolerances.wer);
        if !diff.examples.is_empty() && !diff.claims.iter().any(Claim::is_a_change) {
            self.notes.extend(diff.summaries.iter().map(|it| format!("{}: {}", it.check, it.text)));
        }
        keep_unchanged(old, &mut next, &diff);
        let is_lacking = diff.unmatched > 0
            || old.request != new.request
            || old.answers.iter().all(|it| it.reply.is_none());
        for mut claim in diff.claims {
            if is_lacking && claim.outcome == Outcome::NotChecked {
                claim.why += "; `accept` brings the baseline up to date";
            }
            self.claims.push(claim);
        }
        // Another request may rightly take longer.
        let is_same_request = old.request == new.request
            && old.answers.first().zip(new.answers.first()).is_none_or(|(a, b)| a.id == b.id);
        match (old.first_request_seconds.filter(|_| is_same_request), first_request_seconds) {
            (Some(before), Some(after)) => {
                next.first_request_seconds = Some(self.add_time(baseline, before, after))
            }
            (None, Some(_)) => self.add_missing(Subject::Figure, FIRST_REQUEST),
            (before, None) => next.first_request_seconds = before,
        }
        next
    }

    /// Judges the first request's time, and returns the one that the baseline is to have.
    pub(super) fn add_time(&mut self, baseline: &Baseline, before: f64, after: f64) -> f64 {
        let (old, new) = (duration(before), duration(after));
        let times = format!("{old} -> {new}");
        let (outcome, why, kept) = if is_slower(after, before, &baseline.tolerances) {
            (Outcome::Better, format!("{FIRST_REQUEST}: {times}"), after)
        } else if !is_slower(before, after, &baseline.tolerances) {
            (Outcome::Same, format!("{FIRST_REQUEST}: {times}"), before)
        } else if baseline.is_second_boot {
            (Outcome::Changed, format!("{FIRST_REQUEST}: {times}, on two boots in a row"), after)
        } else {
            self.slow_figure = Some(format!("the {FIRST_REQUEST}"));
            (Outcome::NotChecked, format!("{times}, measured too few times to judge"), before)
        };
        self.claims
            .push(Claim::new(Subject::Figure, FIRST_REQUEST, outcome, why).between(old, new));
        kept
    }

    /// Judges the acceptance rate. The baseline keeps its own unless that has really moved.
    fn add_drafts(&mut self, baseline: &Baseline, tonight: &CaseAnswers) {
        let stored = &baseline.answers;
        // Other prompts may rightly have another rate.
        let can_answer = stored.drafts.is_some() && requests_of(stored) == requests_of(tonight);
        if !can_answer {
            self.candidate.drafts = tonight.drafts;
            if are_enough(tonight.drafts) {
                self.add_missing(Subject::Figure, ACCEPTANCE);
            }
        } else if let Some(claim) =
            acceptance_claim(stored.drafts, tonight.drafts, &baseline.tolerances)
        {
            if claim.is_a_difference() || !are_enough(stored.drafts) && are_enough(tonight.drafts) {
                self.candidate.drafts = tonight.drafts;
            }
            self.claims.push(claim);
        }
    }

    fn add_missing(&mut self, subject: Subject, name: &str) {
        self.claims.push(Claim::not_checked(
            subject,
            name,
            "the baseline lacks this; `accept` adds it",
        ));
    }
}

fn requests_of(record: &CaseAnswers) -> HashSet<(&String, &String)> {
    let checks = record.checks.iter();
    checks.flat_map(|check| check.answers.iter().map(|it| (&check.request, &it.id))).collect()
}

/// Puts back each stored answer that has not changed, so that noise neither shows in Git nor adds up.
fn keep_unchanged(old: &CheckAnswers, next: &mut CheckAnswers, diff: &CheckDiff) {
    let changed: HashSet<&String> = diff.changed.iter().collect();
    let stored: HashMap<_, _> =
        old.by_request().map(|attempts| (&attempts[0].id, attempts)).collect();
    let mut answers = Vec::new();
    for new in next.by_request() {
        let kept = stored.get(&new[0].id).filter(|old| {
            !changed.contains(&new[0].id)
                && !diff.has_lost_fields
                && parts_held(old) == parts_held(new)
        });
        let attempts = kept.copied().unwrap_or(new).iter();
        answers.extend(attempts.map(|it| RecordedAnswer { to: new[0].to.clone(), ..it.clone() }));
    }
    next.answers = answers;
    if diff.claims.iter().all(|claim| claim.outcome == Outcome::Same) {
        next.scores = old.scores.clone().or(next.scores.take());
    }
    if old.request == next.request && !diff.has_lost_fields {
        next.is_sampled |= old.is_sampled;
        shape::merge(&mut next.shape, old.shape.clone());
    }
}

/// Says whether some attempts hold a whole reply, logprobs, a stream, and readable words. That changes
/// when a check is edited, as to be private, and when warmcheck records more.
fn parts_held(attempts: &[RecordedAnswer]) -> [bool; 4] {
    let is_readable = |it: &RecordedAnswer| match &it.content {
        AnswerContent::Text(answer) => answer.text.is_some(),
        AnswerContent::Transcript(transcript) => transcript.words.is_some(),
        _ => !it.is_private,
    };
    let any = |holds: &dyn Fn(&RecordedAnswer) -> bool| attempts.iter().any(holds);
    [
        any(&|it| it.reply.is_some()),
        any(&|it| it.tokens.is_some()),
        any(&|it| it.streamed),
        any(&is_readable),
    ]
}

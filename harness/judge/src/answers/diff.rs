//! What differs between two records of one check.

use std::collections::{HashMap, HashSet};

use model::support::text::{count, listed, short_excerpts};
use model::{
    AnswerChange, AnswerContent, AnswerSummary, CheckAnswers, Difference, Divergence, Effect,
    TextAnswer,
};

use super::text::{self, Likeness, Shift};
use super::{shape, transcripts, vectors};

const EXAMPLES_KEPT: usize = 10;
const FIELDS_LISTED: usize = 8;

#[derive(Debug, Default)]
pub struct CheckDiff {
    pub check: String,
    /// The differences that are beyond noise and beyond the check's limit.
    pub changes: Vec<Difference>,
    /// The ids of the answers that `changes` are about.
    pub changed_answers: HashSet<String>,
    pub has_lost_fields: bool,
    /// Why some answers that differ cannot be judged, if some cannot.
    pub unclear: Option<String>,
    /// How many of the new answers are to requests that the old record lacks.
    pub unmatched: usize,
    pub examples: Vec<AnswerChange>,
    pub summaries: Vec<AnswerSummary>,
}

/// Two answers to one request.
pub(super) struct Pair<'a, T> {
    pub id: &'a str,
    pub to: &'a str,
    pub old: &'a T,
    pub new: &'a T,
}

/// Returns true if `new` needs no second look. `limit` is the check's.
pub fn is_within_noise(old: &AnswerContent, new: &AnswerContent, limit: Option<f64>) -> bool {
    use AnswerContent::{Ranking, Text, Transcript, Vector};
    let limit = limit.unwrap_or(1.0);
    match (old, new) {
        (Text(old), Text(new)) => {
            matches!(text::likeness(old, new), Likeness::Same | Likeness::Noise)
        }
        (Transcript(old), Transcript(new)) => old.hash == new.hash,
        (Vector { values: old }, Vector { values: new }) => !vectors::has_moved(old, new, limit),
        (Ranking { scores: old, .. }, Ranking { scores: new, .. }) => {
            vectors::ranking_change(old, new, limit as usize).is_none()
        }
        _ => true,
    }
}

/// Returns the earlier record that answers most of the same requests, or else the one of the same
/// name. A check's name can come from its first input or its position, so an edit may change it.
pub fn counterpart<'a>(
    earlier: impl Iterator<Item = &'a CheckAnswers>,
    new: &CheckAnswers,
) -> Option<&'a CheckAnswers> {
    let ids: HashSet<&str> = new.answers.iter().map(|answer| answer.id.as_str()).collect();
    let fit = |old: &CheckAnswers| {
        let shared = old.answers.iter().filter(|it| ids.contains(it.id.as_str())).count();
        (shared, old.name == new.name)
    };
    let (best, old) = earlier.map(|old| (fit(old), old)).max_by_key(|(fit, _)| *fit)?;
    (best > (0, false)).then_some(old)
}

/// `wer` is the share of words in which transcripts may differ.
pub fn diff(old: &CheckAnswers, new: &CheckAnswers, wer: f64) -> CheckDiff {
    use AnswerContent::{Ranking, Text, Transcript, Vector};
    let mut diff = CheckDiff { check: new.name.clone(), ..CheckDiff::default() };
    let earlier: HashMap<&str, &AnswerContent> =
        old.answers.iter().map(|answer| (answer.id.as_str(), &answer.content)).collect();
    let (mut texts, mut transcripts, mut vectors) = (Vec::new(), Vec::new(), Vec::new());
    let limit = new.limit.unwrap_or(1.0);
    for answer in &new.answers {
        let (id, to) = (answer.id.as_str(), answer.to.as_str());
        match (earlier.get(id), &answer.content) {
            (Some(Text(old)), Text(new)) => texts.push(Pair { id, to, old, new }),
            (Some(Transcript(old)), Transcript(new)) => transcripts.push(Pair { id, to, old, new }),
            (Some(Vector { values: old }), Vector { values: new }) => {
                vectors.push(Pair { id, to, old, new });
            }
            (Some(Ranking { scores: old, .. }), Ranking { scores: new, .. }) => {
                vectors::judge_ranking(&Pair { id, to, old, new }, limit as usize, &mut diff);
            }
            _ => diff.unmatched += 1,
        }
    }
    if !texts.is_empty() {
        judge_texts(&texts, limit, &mut diff);
    }
    if !transcripts.is_empty() {
        transcripts::judge(&transcripts, wer, &mut diff);
    }
    vectors::judge(&vectors, limit, &mut diff);
    judge_unrepeated(new, &mut diff);
    if old.request == new.request {
        let the_same_answers = !new.is_sampled
            && !new.has_other_text
            && diff.unmatched == 0
            && old.answers.len() == new.answers.len()
            && texts.iter().all(|pair| pair.old.hash == pair.new.hash)
            && transcripts.iter().all(|pair| pair.old.hash == pair.new.hash);
        judge_shape(old, new, the_same_answers, &mut diff);
    }
    diff
}

/// A few such answers are chance. Many suggest a fault that shows only beside other requests.
fn judge_unrepeated(new: &CheckAnswers, diff: &mut CheckDiff) {
    if new.unrepeated == 0 {
        return;
    }
    let all = count(new.answers.len(), "answer");
    let text = format!("{} of {all} differed at first, and not when asked again", new.unrepeated);
    if new.unrepeated >= 3 && new.unrepeated * 4 > new.answers.len() {
        diff.unclear = Some(format!("{text}; the server may answer otherwise in a batch"));
    }
    diff.summarise(text, true);
}

fn judge_shape(
    old: &CheckAnswers,
    new: &CheckAnswers,
    the_same_answers: bool,
    diff: &mut CheckDiff,
) {
    let losses = shape::losses(&old.shape, &new.shape, the_same_answers);
    let added = shape::additions(&old.shape, &new.shape);
    let added = listed(added.into_iter().map(str::to_owned), FIELDS_LISTED);
    if !losses.is_empty() {
        diff.has_lost_fields = true;
        let losses = listed(losses, FIELDS_LISTED);
        let text = format!("the reply to {} has another shape: {losses}", diff.check);
        diff.add_change(Effect::Changed, text, []);
    }
    if !added.is_empty() {
        diff.summarise(format!("the reply gained {added}"), true);
    }
}

fn judge_texts(pairs: &[Pair<TextAnswer>], min_same: f64, diff: &mut CheckDiff) {
    let mut judged: Vec<_> = pairs.iter().map(|it| (text::likeness(it.old, it.new), it)).collect();
    judged.sort_by_key(|(likeness, _)| !likeness.is_a_change());
    let tally = |wanted: Likeness| judged.iter().filter(|(it, _)| *it == wanted).count();
    let mut shift = Shift::default();
    for (likeness, pair) in &judged {
        let own = text::shift(pair.old, pair.new);
        shift.tokens += own.tokens;
        shift.sum += own.sum;
        let divergence = match likeness {
            Likeness::Same => continue,
            Likeness::Noise => Divergence::Noise,
            Likeness::Unclear | Likeness::Repeated => Divergence::Unknown,
            Likeness::BeyondNoise => Divergence::Real,
        };
        if let (Some(old), Some(new)) = (pair.old.text.clone(), pair.new.text.clone())
            && pair.old.hash != pair.new.hash
        {
            diff.add_example(
                pair.to,
                pairs.len(),
                AnswerChange { check: String::new(), old, new, divergence },
            );
        }
    }
    let changed = &judged[..judged.partition_point(|(likeness, _)| likeness.is_a_change())];
    let unclear = tally(Likeness::Unclear);
    let is_too_many = |differing: usize| {
        ((pairs.len() - differing) as f64) < min_same * pairs.len() as f64 - 1e-9
    };
    if let Some((likeness, pair)) = changed.first().filter(|_| is_too_many(changed.len())) {
        let how = if *likeness == Likeness::BeyondNoise { " (not numeric noise)" } else { "" };
        let (check, what) = (&diff.check, describe(pair));
        let text = match pairs.len() {
            1 => format!("another answer{how} to {check}{what}"),
            all => format!(
                "other answers{how} to {} of {all} prompts of {check}, such as \"{}\"{what}",
                changed.len(),
                pair.to
            ),
        };
        diff.add_change(Effect::Changed, text, changed.iter().map(|(_, pair)| pair.id));
    } else if unclear > 0 && is_too_many(changed.len() + unclear) {
        let answers = count(unclear, "different answer");
        diff.unclear = Some(format!("a tipped token may or may not explain {answers}"));
    }
    let mut parts =
        vec![format!("{} of {} the same", tally(Likeness::Same), count(pairs.len(), "answer"))];
    for (number, what) in [
        (tally(Likeness::Noise), "tipped by numeric noise"),
        (tally(Likeness::BeyondNoise), "different beyond noise"),
        (tally(Likeness::Repeated) + unclear, "different for an unknown reason"),
    ] {
        parts.extend((number > 0).then(|| format!("{number} {what}")));
    }
    let moved = parts.len() > 1 || shift.mean() >= 0.0005;
    if moved && shift.tokens > 0 {
        let tokens = count(shift.tokens, "token");
        let verdict =
            if changed.is_empty() && unclear == 0 { ", which is numeric noise" } else { "" };
        parts.push(format!(
            "logprobs moved by {:.3} on average over {tokens}{verdict}",
            shift.mean()
        ));
    }
    diff.summarise(parts.join(", "), moved);
}

/// Says how two answers differ, in words that follow the name of their check.
fn describe(Pair { old, new, .. }: &Pair<TextAnswer>) -> String {
    match (&old.text, &new.text, &old.finish_reason, &new.finish_reason) {
        (_, _, Some(was), Some(is)) if old.hash == new.hash && was != is => {
            format!(": finish_reason {was} -> {is}")
        }
        _ if old.hash == new.hash => {
            format!(": the same text, but logprobs moved by {:.2}", text::shift(old, new).mean())
        }
        (Some(old), Some(new), ..) if old.split_whitespace().eq(new.split_whitespace()) => {
            ": the same words, with other spaces or line breaks".to_owned()
        }
        (Some(old), Some(new), ..) => quote_both(old, new),
        _ => String::new(),
    }
}

fn quote_both(old: &str, new: &str) -> String {
    let (old, new) = short_excerpts(old, new);
    format!(": \"{old}\" -> \"{new}\"")
}

impl CheckDiff {
    pub(super) fn add_change<'a>(
        &mut self,
        effect: Effect,
        text: String,
        ids: impl IntoIterator<Item = &'a str>,
    ) {
        self.changes.push(Difference { effect, text });
        self.changed_answers.extend(ids.into_iter().map(str::to_owned));
    }

    /// Names the example after the check, and after what it answers if the check has several `answers`.
    pub(super) fn add_example(&mut self, to: &str, answers: usize, example: AnswerChange) {
        if self.examples.len() < EXAMPLES_KEPT {
            let check =
                if answers == 1 { self.check.clone() } else { format!("{}: {to}", self.check) };
            self.examples.push(AnswerChange { check, ..example });
        }
    }

    pub(super) fn first_example(&self) -> String {
        self.examples.first().map(|it| quote_both(&it.old, &it.new)).unwrap_or_default()
    }

    pub(super) fn summarise(&mut self, text: String, moved: bool) {
        self.summaries.push(AnswerSummary { check: self.check.clone(), text, moved });
    }
}

//! The claims on one check's answers: every attempt of NEW's is compared with the nearest of OLD's.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use model::support::hash;
use model::support::text::{count, listed, short_excerpts};
use model::{
    AnswerChange, AnswerContent, AnswerSummary, CheckAnswers, Claim, Divergence, Outcome,
    RecordedAnswer, Subject, TextAnswer, Transcript,
};

use super::fields::{self, FieldChange, follows_the_text};
use super::likeness::{Attempt, Evidence, Likeness, describe, telling};
use super::noise::{Noise, Shifts, TIMES_OWN_NOISE};
use super::{shape, transcripts, vectors};
use crate::ignored::is_named;
use crate::rules::is_far;

const MAX_EXAMPLES: usize = 10;
const MAX_FIELDS_LISTED: usize = 8;

#[derive(Debug, Default)]
pub struct CheckDiff {
    pub check: String,
    pub claims: Vec<Claim>,
    /// The ids of the requests whose answers have changed.
    pub changed: Vec<String>,
    /// The ids of those whose text differs with no logprobs to tell why. Asking again may.
    pub unexplained: Vec<String>,
    /// The texts that must be scored to judge what follows a near tie, each with its request's id.
    pub to_score: BTreeSet<(String, String)>,
    pub has_lost_fields: bool,
    /// How many of the new answers are to requests that the old record lacks.
    pub unmatched: usize,
    pub examples: Vec<AnswerChange>,
    pub summaries: Vec<AnswerSummary>,
}

/// The attempts of both sides for one request.
struct Pair<'a> {
    old: &'a [RecordedAnswer],
    new: &'a [RecordedAnswer],
}

/// Returns the earlier record that answers most of the same requests, or else the one of the same
/// name. A check's name can come from its first input or its position, so an edit may change it.
pub fn counterpart<'a>(
    earlier: impl Iterator<Item = &'a CheckAnswers>,
    new: &CheckAnswers,
) -> Option<&'a CheckAnswers> {
    let ids: HashSet<&str> = new.answers.iter().map(|answer| answer.id.as_str()).collect();
    let fit = |old: &CheckAnswers| {
        let shared = old.by_request().filter(|it| ids.contains(it[0].id.as_str())).count();
        (shared, old.request == new.request && shared > 0, old.name == new.name)
    };
    let (best, old) = earlier.map(|old| (fit(old), old)).max_by_key(|(fit, _)| *fit)?;
    (best > (0, false, false)).then_some(old)
}

/// `wer` is the share of words in which transcripts may differ.
pub fn diff(old: &CheckAnswers, new: &CheckAnswers, wer: f64) -> CheckDiff {
    let mut diff = CheckDiff { check: new.name.clone(), ..CheckDiff::default() };
    if let (Some(before), Some(after)) = (&old.scores, &new.scores) {
        if old.request == new.request || after.is_empty() {
            diff.claims = super::scores::claims(&new.name, before, after);
        } else {
            diff.add_doubt("the earlier command was another".to_owned());
        }
        return diff;
    }
    let earlier: HashMap<&str, _> = old.by_request().map(|it| (it[0].id.as_str(), it)).collect();
    let mut pairs = Vec::new();
    for new in new.by_request() {
        match earlier.get(new[0].id.as_str()) {
            // A wrong answer is a failure of its check, and is judged as that.
            Some(old) if old.iter().chain(new).any(|it| it.is_wrong) => {}
            Some(old) => pairs.push(Pair { old, new }),
            None => diff.unmatched += 1,
        }
    }
    let of_kind = |is_kind: fn(&AnswerContent) -> bool| -> Vec<&Pair> {
        pairs
            .iter()
            .filter(|it| is_kind(&it.old[0].content) && is_kind(&it.new[0].content))
            .collect()
    };
    let limit = new.limit.unwrap_or(1.0);
    if !old.is_sampled && !new.is_sampled {
        diff.add_texts(&of_kind(|it| matches!(it, AnswerContent::Text(_))), [old, new], limit);
    }
    diff.add_transcripts(&of_kind(|it| matches!(it, AnswerContent::Transcript(_))), wer);
    diff.add_vectors(&of_kind(|it| matches!(it, AnswerContent::Vector { .. })), limit);
    for pair in of_kind(|it| matches!(it, AnswerContent::Ranking { .. })) {
        diff.add_ranking(pair, limit as usize);
    }
    diff.add_fields(&pairs, old, new);
    if new.unrepeated > 0 {
        diff.add_doubt(format!(
            "{} differed at first, and were not kept",
            count(new.unrepeated, "answer")
        ));
    }
    if old.request != new.request {
        diff.add_doubt("the earlier request was another".to_owned());
    } else if [old, new].iter().any(|it| it.answers.iter().all(|it| it.reply.is_none())) {
        diff.add_doubt("an earlier warmcheck recorded only a part of each reply".to_owned());
    } else if diff.unmatched > 0 {
        diff.add_doubt(format!("the earlier record lacks {}", count(diff.unmatched, "answer")));
    }
    if diff.claims.is_empty() && !pairs.is_empty() {
        let why = diff.summaries.first().map_or("the same reply", |it| &it.text);
        let claim = diff.claim(Outcome::Same, format!("{}: {why}", diff.check));
        diff.claims.push(claim);
    }
    diff
}

impl CheckDiff {
    fn add_texts(&mut self, pairs: &[&Pair], records: [&CheckAnswers; 2], min_same: f64) {
        let (mut own, mut between) = (Shifts::default(), Shifts::default());
        let differing: Vec<_> = pairs.iter().filter(|pair| pair.old != pair.new).collect();
        // The noise is measured on every answer, and only if there is a difference for it to explain.
        for pair in pairs.iter().filter(|_| !differing.is_empty()) {
            own.add_own(pair.old);
            between.add(pair.old, pair.new);
        }
        let evidence = Evidence { noise: Noise::measure(&own, &between), records };
        let mut judged = Vec::new();
        for pair in differing {
            judged.push((self.text_likeness(pair, &evidence), &pair.new[0]));
        }
        judged.sort_by_key(|((likeness, _), _)| !matches!(likeness, Likeness::Different(_)));
        let (mut changed, mut noisy, mut unclear) = (Vec::new(), 0, 0);
        for ((likeness, example), answer) in judged {
            match likeness {
                Likeness::Same => continue,
                Likeness::Noise => noisy += 1,
                Likeness::Unscored(_) | Likeness::Unexplained => unclear += 1,
                Likeness::Different(how) => changed.push((answer, how, example.divergence)),
            }
            self.add_example(&answer.to, pairs.len(), example);
        }

        let all = pairs.len();
        let is_too_many =
            |differing: usize| ((all - differing) as f64) < min_same * all as f64 - 1e-9;
        if is_too_many(changed.len()) {
            let ((first, how, divergence), check) = (&changed[0], &self.check);
            let why = if *divergence == Divergence::Real { " (not numeric noise)" } else { "" };
            let text = match all {
                1 => format!("another answer{why} to {check}: {how}"),
                _ => format!(
                    "other answers{why} to {} of {all} prompts of {check}, such as \"{}\": {how}",
                    changed.len(),
                    first.to
                ),
            };
            self.add_change(Outcome::Changed, text, changed.iter().map(|it| it.0));
        } else if is_too_many(changed.len() + unclear) {
            let answers = count(unclear, "different answer");
            self.add_doubt(format!(
                "a near tie may or may not explain {answers}, which could not be scored"
            ));
        }
        let same = all - changed.len() - noisy - unclear;
        let mut parts = vec![format!("{same} of {} the same", count(all, "answer"))];
        for (number, what) in [
            (noisy, "flipped at a near tie"),
            (changed.len(), "different beyond noise"),
            (unclear, "different for an unknown reason"),
        ] {
            parts.extend((number > 0).then(|| format!("{number} {what}")));
        }
        let moved = same < all || between.mean() >= 0.0005;
        if moved && between.tokens() > 0 {
            let verdict = if same + noisy == all { ", which is numeric noise" } else { "" };
            let tokens = count(between.tokens(), "token");
            parts.push(format!(
                "logprobs moved by {:.3} on average over {tokens}{verdict}",
                between.mean()
            ));
        }
        if all > 0 {
            self.summarise(parts.join(", "), moved);
        }
    }

    /// Returns the likeness of NEW's worst attempt, and the two texts if they can be shown.
    fn text_likeness(&mut self, pair: &Pair, evidence: &Evidence) -> (Likeness, AnswerChange) {
        let (old, new, id) = (Attempt::all(pair.old), Attempt::all(pair.new), &pair.new[0].id);
        let holds_still = |all: &[Attempt]| {
            all.iter().all(|it| {
                it.says_the_same_as(&all[0]) && it.text_answer().is_some_and(|it| !it.varies)
            })
        };
        let mut judged = Vec::new();
        for attempt in telling(&new) {
            let (mut likeness, nearest) = evidence.nearest(&old, attempt);
            let divergence = match &likeness {
                Likeness::Same | Likeness::Noise => Divergence::Noise,
                Likeness::Different(_) => Divergence::Real,
                Likeness::Unscored(texts) => {
                    self.to_score.extend(texts.iter().map(|text| (id.clone(), text.clone())));
                    Divergence::Unknown
                }
                Likeness::Unexplained => {
                    self.unexplained.push(id.clone());
                    // Without logprobs, a text that differs counts if it holds still on both sides.
                    if holds_still(&old) && holds_still(&new) {
                        likeness = Likeness::Different(describe(nearest, attempt));
                    }
                    Divergence::Unknown
                }
            };
            let [old, new] = [nearest, attempt]
                .map(|it| it.text_answer()?.text.clone())
                .map(Option::unwrap_or_default);
            judged.push((likeness, AnswerChange { check: String::new(), old, new, divergence }));
        }
        let severity = |it: &(Likeness, _)| (matches!(it.0, Likeness::Different(_)), it.0.clone());
        judged.into_iter().max_by_key(severity).expect("a request has an attempt")
    }

    fn add_transcripts(&mut self, pairs: &[&Pair], tolerance: f64) {
        // The words that differ in every attempt of NEW's, in its worst, and between those of OLD.
        let (mut steady, mut worst, mut own, mut length) = (0, 0, 0, 0);
        let (mut moved, mut has_far_clip, mut unmeasured) = (Vec::new(), false, 0);
        for pair in pairs {
            let (old, new) = (Attempt::all(pair.old), Attempt::all(pair.new));
            let nearest = |new| {
                old.iter()
                    .map(|old| (transcripts::distance(old, new), old, new))
                    .min_by_key(|it| it.0)
            };
            let mut apart: Vec<_> = new.iter().filter_map(nearest).collect();
            apart.sort_by_key(|it| it.0);
            let (furthest, before, after) = apart[apart.len() - 1];
            let words = transcripts::transcript(before).map_or(0, |it| it.length);
            length += words;
            steady += apart[0].0.written;
            worst += furthest.written;
            own +=
                old.iter().map(|it| transcripts::distance(&old[0], it).written).max().unwrap_or(0);
            has_far_clip |= is_far(furthest.spoken, words);
            unmeasured += usize::from(furthest.is_unmeasured);
            if furthest.written > 0 {
                moved.push((furthest, &pair.new[0], transcripts::shown(before, after)));
                self.unexplained.push(pair.new[0].id.clone());
            }
        }
        if moved.is_empty() {
            if !pairs.is_empty() {
                self.summarise(format!("the same words in {}", count(pairs.len(), "clip")), false);
            }
            return;
        }
        moved.sort_by_key(|it| std::cmp::Reverse(it.0));
        let allowed = (tolerance * length as f64).max(TIMES_OWN_NOISE * own as f64);
        let is_changed = has_far_clip || steady as f64 > allowed;
        let divergence = if is_changed { Divergence::Real } else { Divergence::Unknown };
        for (_, answer, shown) in &moved {
            let (old, new) = shown.clone().unwrap_or_default();
            self.add_example(
                &answer.to,
                pairs.len(),
                AnswerChange { check: String::new(), old, new, divergence },
            );
        }
        let share = 100.0 * worst as f64 / length.max(1) as f64;
        let mut summary = format!(
            "{share:.1}% of the words differ, in {} of {}",
            moved.len(),
            count(pairs.len(), "clip")
        );
        summary += if is_changed { ", beyond the tolerance" } else { ", within the tolerance" };
        if let Some((old, new)) = &moved[0].2 {
            let (old, new) = short_excerpts(old, new);
            summary += &format!(": \"{old}\" -> \"{new}\"");
        }
        let text = format!("other words in {}: {summary}", self.check);
        if is_changed {
            self.add_change(Outcome::Changed, text, moved.iter().map(|it| it.1));
        } else if unmeasured > 0 {
            let clips = count(unmeasured, "private clip");
            self.add_doubt(format!("the words of {clips} differ, and no reference says how far"));
        } else if worst as f64 > allowed {
            self.add_doubt(format!(
                "only some attempts differ, and no logprobs say why: {summary}"
            ));
        } else {
            self.add_change(Outcome::Same, text, []);
        }
        self.summarise(summary, true);
    }

    fn add_vectors(&mut self, pairs: &[&Pair], min_cosine: f64) {
        fn values(attempts: &[RecordedAnswer]) -> impl Iterator<Item = &[f32]> {
            attempts.iter().filter_map(|it| match &it.content {
                AnswerContent::Vector { values } => Some(&values[..]),
                _ => None,
            })
        }
        let own = pairs.iter().flat_map(|it| values(it.old).zip(values(it.old).skip(1)));
        let own_distance = own.map(|(a, b)| 1.0 - vectors::cosine(a, b)).fold(0.0, f64::max);
        let min_cosine = min_cosine.min(1.0 - TIMES_OWN_NOISE * own_distance);
        let (mut moved, mut lowest) = (Vec::new(), 1.0_f64);
        for pair in pairs {
            let Some(old) = values(pair.old).next() else { continue };
            let cosine = values(pair.new).map(|new| vectors::cosine(old, new)).fold(1.0, f64::min);
            lowest = lowest.min(cosine);
            let change =
                values(pair.new).find_map(|new| vectors::vector_change(old, new, min_cosine));
            moved.extend(change.map(|how| (cosine, how, &pair.new[0])));
        }
        moved.sort_by(|a, b| a.0.total_cmp(&b.0));
        let all = count(pairs.len(), "vector");
        if let Some((_, how, first)) = moved.first() {
            let text = format!(
                "{} of {all} moved in {}: {how}, for \"{}\"",
                moved.len(),
                self.check,
                first.to
            );
            self.add_change(Outcome::Worse, text, moved.iter().map(|it| it.2));
            self.summarise(format!("{how}, which is not numeric noise"), true);
        } else if lowest < 1.0 {
            let cosine = vectors::show_cosine(lowest);
            self.summarise(
                format!("the lowest cosine of {all} is {cosine}, which is numeric noise"),
                true,
            );
        } else if !pairs.is_empty() {
            self.summarise(format!("the same {all}"), false);
        }
    }

    fn add_ranking(&mut self, pair: &Pair, same_top: usize) {
        fn scores(attempts: &[RecordedAnswer]) -> impl Iterator<Item = &[f64]> {
            attempts.iter().filter_map(|it| match &it.content {
                AnswerContent::Ranking { scores, .. } => Some(&scores[..]),
                _ => None,
            })
        }
        let Some(old) = scores(pair.old).next() else { return };
        let largest_move =
            |all| scores(all).map(|it| vectors::largest_move(old, it)).fold(0.0, f64::max);
        let (noise, moved) = (TIMES_OWN_NOISE * largest_move(pair.old), largest_move(pair.new));
        let top = same_top.min(old.len());
        match scores(pair.new).find_map(|new| vectors::ranking_change(old, new, same_top, noise)) {
            Some(change) => {
                let text = format!("another ranking in {}: {change}", self.check);
                self.add_change(Outcome::Changed, text, [&pair.new[0]]);
                self.summarise(change, true);
            }
            None if moved == 0.0 => self.summarise(format!("the same top {top} and scores"), false),
            None => {
                let text = format!(
                    "the same top {top}; scores moved by at most {moved:.4}, which is numeric noise"
                );
                self.summarise(text, true);
            }
        }
    }

    /// Compares the shape of the replies, and every field that no rule above has judged.
    fn add_fields(&mut self, pairs: &[Pair], old: &CheckAnswers, new: &CheckAnswers) {
        let is_sampled = old.is_sampled || new.is_sampled;
        let (mut changes, mut changed) = (BTreeMap::new(), Vec::new());
        let mut has_same_texts =
            !is_sampled && self.unmatched == 0 && pairs.len() == old.by_request().count();
        for pair in pairs.iter().filter(|pair| pair.old != pair.new) {
            let (found, is_same_text) = field_changes(pair, is_sampled);
            has_same_texts &= is_same_text;
            for change in found.into_iter().filter(|it| !is_named(&it.path, new.ignored.iter())) {
                changed.push(&pair.new[0]);
                changes.entry(change.path.clone()).or_insert(change);
            }
        }
        if old.request == new.request
            && !old.shape.is_empty()
            && !pairs.is_empty() | old.answers.is_empty()
        {
            let losses = shape::losses(&old.shape, &new.shape, has_same_texts && !pairs.is_empty());
            let losses: Vec<_> = losses
                .into_iter()
                .filter(|it| !is_named(&it.0.replace("[]", ""), new.ignored.iter()))
                .collect();
            self.has_lost_fields = !losses.is_empty();
            if self.has_lost_fields {
                changes.retain(|path, _| losses.iter().all(|it| it.0.replace("[]", "") != *path));
                let losses = listed(losses.into_iter().map(|it| it.1), MAX_FIELDS_LISTED);
                let text = format!("the reply to {} has another shape: {losses}", self.check);
                self.claims.push(self.claim(Outcome::Changed, text));
                self.changed.extend(changed.iter().map(|it| it.id.clone()));
            }
            let added = shape::additions(&old.shape, &new.shape).into_iter().map(str::to_owned);
            let added = listed(added, MAX_FIELDS_LISTED);
            if !added.is_empty() {
                self.summarise(format!("the reply gained {added}"), true);
            }
        }
        if let Some(first) = changes.values().next() {
            let line = |it: &FieldChange| {
                format!("{} {} -> {}", it.path, it.old, it.new).trim().to_owned()
            };
            let lines = listed(changes.values().map(line), MAX_FIELDS_LISTED);
            let claim = self.claim(
                Outcome::Changed,
                format!("the reply to {} has other values: {lines}", self.check),
            );
            let digest = Some(hash::key(changes.values().map(line)));
            self.claims.push(Claim { digest, ..claim.between(&first.old, &first.new) });
            self.changed.extend(changed.iter().map(|it| it.id.clone()));
        }
    }

    fn claim(&self, outcome: Outcome, why: String) -> Claim {
        Claim::new(Subject::Answer, &self.check, outcome, why).of_check(&self.check)
    }

    fn add_change<'a>(
        &mut self,
        outcome: Outcome,
        why: String,
        answers: impl IntoIterator<Item = &'a RecordedAnswer>,
    ) {
        let (old, new) = self.examples.first().map(|it| (it.old.clone(), it.new.clone())).unzip();
        let answers = Vec::from_iter(answers);
        // A vector has no words, so how far it moved stands for them.
        let words = |answer: &&RecordedAnswer| match &answer.content {
            AnswerContent::Text(TextAnswer { hash, .. })
            | AnswerContent::Transcript(Transcript { hash, .. }) => format!("{} {hash}", answer.id),
            _ => format!("{} {why}", answer.id),
        };
        let digest = Some(hash::key(answers.iter().map(words)));
        self.claims.push(Claim { old, new, digest, ..self.claim(outcome, why) });
        self.changed.extend(answers.into_iter().map(|answer| answer.id.clone()));
    }

    fn add_doubt(&mut self, why: String) {
        let name = format!("answer changes of {}", self.check);
        self.claims.push(Claim { name, ..self.claim(Outcome::NotChecked, why) });
    }

    /// Names the example after the check, and after what it answers if the check has several `answers`.
    fn add_example(&mut self, to: &str, answers: usize, example: AnswerChange) {
        if self.examples.len() < MAX_EXAMPLES && example.old != example.new {
            let check =
                if answers == 1 { self.check.clone() } else { format!("{}: {to}", self.check) };
            self.examples.push(AnswerChange { check, ..example });
        }
    }

    fn summarise(&mut self, text: String, moved: bool) {
        self.summaries.push(AnswerSummary { check: self.check.clone(), text, moved });
    }
}

/// Returns the fields in which some attempt of NEW's is like none of OLD's, and whether all attempts
/// generated the same.
fn field_changes(pair: &Pair, is_sampled: bool) -> (Vec<FieldChange>, bool) {
    let (old, new) = (Attempt::all(pair.old), Attempt::all(pair.new));
    let between = |old: &Attempt, new: &Attempt| {
        let is_like = old.recorded.streamed == new.recorded.streamed && old.has_a_reply_like(new);
        let mut changes =
            fields::changes(old.reply.as_ref().filter(|_| is_like)?, new.reply.as_ref()?);
        // Another text has been judged as that, and brings other counts and times with it.
        if is_sampled || has_other_text(old, new) {
            changes.retain(|change| !follows_the_text(&change.path));
        }
        Some(changes)
    };
    // A field that varies on OLD by itself, such as a clock time under a name of its own, says nothing.
    let own = old.iter().flat_map(|a| old.iter().filter_map(|b| between(a, b)));
    let varying: HashSet<String> = own.flatten().map(|change| change.path).collect();
    let mut found = Vec::new();
    for attempt in &new {
        let candidates =
            old.iter().filter_map(|it| Some((has_other_text(it, attempt), between(it, attempt)?)));
        found.extend(
            candidates
                .min_by_key(|(differs, changes)| (*differs, changes.len()))
                .into_iter()
                .flat_map(|it| it.1),
        );
    }
    found.retain(|change| !varying.contains(&change.path));
    (found, old.iter().chain(&new).all(|it| !has_other_text(&old[0], it)))
}

fn has_other_text(old: &Attempt, new: &Attempt) -> bool {
    let is_text = old.text_answer().is_some();
    is_text && !old.says_the_same_as(new) || transcripts::distance(old, new).written > 0
}

//! Sends the requests of a case's checks as a load, and judges each answer by its check's rules.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use judge::rules::{Pooling, Problem, Transcripts, WordLimits};

use super::plan::MixEntry;
use super::tally::Served;
use crate::checks::kind::Ask;
use crate::checks::wire::Connection;
use crate::checks::wire::call::Uniqueness;

pub struct Mix {
    entries: Vec<MixEntry>,
    /// For each entry: how many items it has, whether they are streamed, and its limits on word errors.
    outlines: Vec<(usize, bool, Option<WordLimits>)>,
    /// There is one for each entry.
    turns: Mutex<Vec<EntryState>>,
}

#[derive(Default)]
struct EntryState {
    taken: usize,
    transcripts: Transcripts,
}

impl Mix {
    pub fn new(entries: Vec<MixEntry>) -> Self {
        let turns = Mutex::new(entries.iter().map(|_| EntryState::default()).collect());
        let outlines = entries.iter().map(|it| it.kind.outline());
        let outlines = outlines.map(|it| (it.items, it.streams, it.word_limits)).collect();
        Self { entries, outlines, turns }
    }

    fn turns(&self) -> MutexGuard<'_, Vec<EntryState>> {
        self.turns.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Starts from the first request again, so that a step sends the same on every boot.
    pub fn rewind(&self) {
        for turns in self.turns().iter_mut() {
            turns.taken = 0;
        }
    }

    /// Returns the entry that is furthest behind its share, and how often it was sent before.
    fn next_entry(&self) -> (usize, usize) {
        let mut turns = self.turns();
        let due = |at: &usize| turns[*at].taken as f64 / self.entries[*at].weight;
        let at = (0..turns.len()).min_by(|a, b| due(a).total_cmp(&due(b))).unwrap_or_default();
        turns[at].taken += 1;
        (at, turns[at].taken - 1)
    }

    pub async fn send(&self, server: &Connection, unique: Uniqueness) -> Result<Served, Problem> {
        let (at, turn) = self.next_entry();
        let (entry, (items, streamed, word_limits)) = (&self.entries[at], self.outlines[at]);
        let (MixEntry { kind, rules, .. }, item) = (entry, turn % items);
        let ask = Ask { streamed, under_load: Some(unique), ..Ask::item(item) };
        let sent = kind.send(server, rules, &ask).await;
        let received = sent
            .and_then(|it| kind.judge(server, rules, &ask, &it).map(|()| it))
            .map_err(|problem| {
                entry.label_problem(if word_limits.is_some() {
                    problem.about(kind.subject(item))
                } else {
                    problem
                })
            })?;
        let (heard, timing) = (received.answer.text.trim(), received.reply.timing);
        if let Some(errors) = kind.word_errors(item, heard) {
            self.turns()[at].transcripts.add(item, kind.subject(item), errors, heard);
        }
        let latency = Duration::from_secs_f64(timing.last_token_seconds.unwrap_or(timing.seconds));
        Ok(Served {
            latency,
            closing: Duration::from_secs_f64(timing.seconds).saturating_sub(latency),
            ttft: timing.first_token_seconds.map(Duration::from_secs_f64),
            output_tokens: received.answer.completion_tokens(),
            audio_seconds: timing.audio_seconds,
            request: Some(item * self.entries.len() + at),
            ..Served::default()
        })
    }

    /// Judges the transcripts since the last call, and returns their highest word error rate.
    pub fn take_word_errors(&self) -> (Option<f64>, Result<(), Problem>) {
        let (mut highest, mut verdict) = (None::<f64>, Ok(()));
        for (at, state) in self.turns().iter_mut().enumerate() {
            let transcripts = std::mem::take(&mut state.transcripts);
            if let (.., Some(limits)) = self.outlines[at] {
                highest =
                    highest.into_iter().chain(transcripts.rate(Pooling::Mean)).reduce(f64::max);
                let judged = transcripts.judge(limits, Pooling::Mean);
                verdict = verdict.and(judged.map_err(|it| self.entries[at].label_problem(it)));
            }
        }
        (highest, verdict)
    }
}

impl MixEntry {
    /// Names the check in its problem, and keeps out what that check holds private.
    fn label_problem(&self, problem: Problem) -> Problem {
        let quote = problem.quote.clone().filter(|_| !self.rules.private);
        let problem = Problem { quote, ..problem };
        match &self.name {
            Some(name) => problem.about(name),
            None => problem,
        }
    }
}

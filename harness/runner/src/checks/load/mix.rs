//! Sends the requests of a case's checks as a load, and judges each answer by its check's rules.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use judge::rules::{Problem, Timing};
use serde_json::Value;

use super::bodies::{self, Fields};
use super::plan::{MixEntry, TextApi};
use super::tally::Served;
use super::transcripts::Transcripts;
use crate::checks::plan::{ChatPlan, CheckPlan};
use crate::checks::run::{Connection, chat, pooling, request, speech};
use crate::checks::wire::Answer;

pub struct Mix {
    entries: Vec<MixEntry>,
    /// There is one for each entry.
    turns: Mutex<Vec<EntryState>>,
}

#[derive(Default)]
struct EntryState {
    taken: usize,
    transcripts: Transcripts,
}

/// How a request is changed so that no cache can serve it.
#[derive(Clone, Copy)]
pub struct Uniqueness {
    pub media: bool,
    pub salt: bool,
}

impl Uniqueness {
    pub fn apply(self, body: &mut Fields) {
        if self.media {
            bodies::make_unique(body, self.salt);
        }
    }
}

impl Mix {
    pub fn new(entries: Vec<MixEntry>) -> Self {
        let turns = Mutex::new(entries.iter().map(|_| EntryState::default()).collect());
        Self { entries, turns }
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
        let entry = &self.entries[at];
        let (answer, timing) =
            self.ask(server, at, turn, unique).await.map_err(|it| entry.label_problem(it))?;
        let latency = Duration::from_secs_f64(timing.last_token_seconds.unwrap_or(timing.seconds));
        Ok(Served {
            latency,
            closing: Duration::from_secs_f64(timing.seconds).saturating_sub(latency),
            ttft: timing.first_token_seconds.map(Duration::from_secs_f64),
            output_tokens: answer.completion_tokens,
            audio_seconds: timing.audio_seconds,
            ..Served::default()
        })
    }

    async fn ask(
        &self,
        server: &Connection,
        at: usize,
        turn: usize,
        unique: Uniqueness,
    ) -> Result<(Answer, Timing), Problem> {
        let MixEntry { plan, rules, .. } = &self.entries[at];
        let under_load = |mut plan: ChatPlan| {
            unique.apply(&mut plan.body);
            if plan.stream {
                bodies::ask_for_stream(&mut plan.body);
            }
            plan
        };
        match &**plan {
            CheckPlan::Chat(plan) => {
                chat::ask_once(server, &under_load(plan.clone()), rules, None).await
            }
            CheckPlan::Prompts(plan) => {
                let prompt = &plan.prompts[turn % plan.prompts.len()];
                chat::ask_once(server, &under_load(plan.chat(prompt)), rules, Some(&prompt.phrases))
                    .await
            }
            CheckPlan::Embed(plan) => {
                let (_, timing) =
                    pooling::embed_one(server, plan, turn % plan.inputs.len()).await?;
                Ok((Answer::default(), timing))
            }
            CheckPlan::Rerank(plan) => {
                let (_, timing) = pooling::rerank_once(server, plan).await?;
                Ok((Answer::default(), timing))
            }
            CheckPlan::Request(plan) => {
                let mut plan = plan.clone();
                let body = plan.body.as_deref().and_then(|text| serde_json::from_str(text).ok());
                if let (Some(mut body), Some(_)) = (body, TextApi::of_route(plan.route())) {
                    unique.apply(&mut body);
                    plan.body = Some(Value::Object(body).to_string());
                }
                request::ask_once(server, &plan, rules).await
            }
            CheckPlan::Speech(plan) => {
                let clip = turn % plan.clips.len();
                let (answer, timing, errors) =
                    speech::ask_once(server, plan, rules, clip, unique.media).await?;
                if let Some(errors) = errors {
                    self.turns()[at].transcripts.add(clip, errors, answer.text.trim());
                }
                Ok((answer, timing))
            }
            CheckPlan::Load(_) => Err(Problem::machine_fault("a load cannot be part of a mix")),
        }
    }

    /// Judges the transcripts since the last call, and returns their highest word error rate.
    pub fn judge_transcripts(&self) -> (Option<f64>, Result<(), Problem>) {
        let (mut highest, mut verdict) = (None::<f64>, Ok(()));
        for (entry, turns) in self.entries.iter().zip(self.turns().iter_mut()) {
            let transcripts = std::mem::take(&mut turns.transcripts);
            if let CheckPlan::Speech(plan) = &*entry.plan {
                highest = highest.into_iter().chain(transcripts.rate()).reduce(f64::max);
                verdict =
                    verdict.and(transcripts.judge(plan).map_err(|it| entry.label_problem(it)));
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

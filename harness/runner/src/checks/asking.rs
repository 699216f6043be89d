//! Decides which requests a check sends, and sends them through one queue.
//!
//! Every item is sent as it is written, as a stream if the check has one, and once more, with logprobs
//! where there are any. A few are also sent alone. Later attempts never replace earlier ones.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use judge::answers::{self, CheckDiff, inconsistencies, scoring_key, text_varies};
use judge::rules::{Problem, Timing};
use model::support::json::Packed;
use model::support::text::one_line;
use model::{CaseAnswers, CheckResult, Claim, Subject};

use super::attempts::Attempts;
use super::kind::{Ask, CheckKind, Effect, Sampling};
use super::prepared::PreparedCheck;
use super::wire::{Connection, KeptConnections, Received, scoring};
use crate::support::clock::Stopwatch;

/// Without logprobs to fetch, only this many items are sent a second time.
const MAX_ITEMS_REPEATED: usize = 32;
/// This many items are also sent alone, which shows how far a batch moves an answer.
const ITEMS_SENT_ALONE: usize = 4;
/// At most this many answers that differ for an unknown reason are asked for again, each this often.
const MAX_DOUBTS: usize = 20;
const TIMES_ASKED_AGAIN: usize = 2;
/// A check with more items than this reuses its connections, since opening each would take a fifth of its CPU time.
const MAX_ITEMS_ON_NEW_CONNECTIONS: usize = 32;

pub struct Asking<'a> {
    attempts: Attempts<'a>,
    earlier: &'a CaseAnswers,
    wer: f64,
    started: Stopwatch,
    timings: Vec<Timing>,
    /// True once a request got no answer. A server that fails or hangs would do so for thousands more.
    has_stopped: bool,
    /// The message with which the server refused logprobs. They are not asked for again.
    logprobs_refusal: Option<String>,
    /// The message with which it refused anything else, as it was meant or allowed to.
    other_refusal: Option<String>,
    doubts: Doubts,
    _connections: Option<KeptConnections>,
}

/// What the judge makes of the attempts so far.
#[derive(Default)]
struct Doubts {
    own: Vec<answers::Inconsistency>,
    against_earlier: CheckDiff,
}

impl<'a> Asking<'a> {
    pub(super) fn new(
        server: &'a Connection,
        check: &'a PreparedCheck,
        kind: &'a dyn CheckKind,
        earlier: &'a CaseAnswers,
        wer: f64,
    ) -> Self {
        let (attempts, started) = (Attempts::new(server, check, kind), Stopwatch::start());
        let (timings, has_stopped, logprobs_refusal, other_refusal, doubts) = Default::default();
        let is_long = attempts.outline.items > MAX_ITEMS_ON_NEW_CONNECTIONS;
        Self {
            _connections: is_long.then(|| server.client.keep_connections()).flatten(),
            attempts,
            earlier,
            wer,
            started,
            timings,
            has_stopped,
            logprobs_refusal,
            other_refusal,
            doubts,
        }
    }

    /// Sends the requests that every server gets, and returns true if the answers call for [`Self::follow_up`].
    pub async fn ask(&mut self) -> bool {
        let outline = self.attempts.kind.outline();
        let (items, size, concurrency) =
            (outline.items, outline.items_per_request, outline.concurrency);
        let logprobs = outline.has_logprobs && outline.sampling == Sampling::Greedy;
        let all = |streamed, logprobs| {
            let batches = (0..items).step_by(size).map(move |first| first..items.min(first + size));
            batches.map(move |items| Ask { items, streamed, logprobs, under_load: None })
        };
        self.send(all(false, false), concurrency).await;
        if outline.streams {
            self.send(all(true, false), concurrency).await;
        }
        if outline.effect != Effect::Unknown && !outline.expects_refusal {
            let repeated = if logprobs { items } else { items.min(MAX_ITEMS_REPEATED) };
            let times =
                if outline.sampling == Sampling::Unknown { 1 + TIMES_ASKED_AGAIN } else { 1 };
            // A short check goes round until it fills its `concurrency`.
            let requests = (times * repeated.div_ceil(size)).max(concurrency);
            self.send(all(false, logprobs).cycle().take(requests), concurrency).await;
        }
        let timed = self.timings.len();
        if items > 1 && concurrency.max(size) > 1 && outline.sampling == Sampling::Greedy {
            let alone =
                (0..items.min(ITEMS_SENT_ALONE)).map(|item| Ask { logprobs, ..Ask::item(item) });
            self.send(alone, 1).await;
        }
        self.timings.truncate(timed);
        if outline.sampling == Sampling::Unknown {
            self.attempts.header.is_sampled = text_varies(&self.attempts.record());
        }
        self.consult_judge();
        let CheckDiff { unexplained, to_score, .. } = &self.doubts.against_earlier;
        !(self.doubts.own.is_empty() && unexplained.is_empty() && to_score.is_empty())
    }

    /// Gathers what can tell a near tie from a fault: more attempts, and the scores of whole answers.
    pub async fn follow_up(&mut self) {
        let outline = self.attempts.kind.outline();
        let own = self.doubts.own.iter().map(|it| &it.id);
        let mut items: Vec<usize> = own
            .chain(&self.doubts.against_earlier.unexplained)
            .map(|id| self.attempts.item_of(id))
            .collect();
        items.dedup();
        items.truncate(if outline.effect == Effect::Unknown { 0 } else { MAX_DOUBTS });
        let timed = self.timings.len();
        // The few items that went alone show too little of the noise to blame a server for a rare flip.
        if outline.has_logprobs && !self.doubts.own.is_empty() && outline.items > 1 {
            let again = (0..outline.items).map(|item| Ask { logprobs: true, ..Ask::item(item) });
            self.send(again, outline.concurrency).await;
        }
        for streamed in [false, true].into_iter().take(1 + usize::from(outline.streams)) {
            let logprobs = outline.has_logprobs && !streamed;
            let again = items.iter().flat_map(|item| [*item; TIMES_ASKED_AGAIN]);
            self.send(again.map(|item| Ask { streamed, logprobs, ..Ask::item(item) }), 1).await;
        }
        self.timings.truncate(timed);
        if !items.is_empty() {
            self.consult_judge();
        }
        // Beside an answer that has clearly changed, scoring the others would only cost GPU time.
        let CheckDiff { claims, to_score, .. } = &mut self.doubts.against_earlier;
        if to_score.is_empty() || claims.iter().any(Claim::is_a_change) {
            return;
        }
        for (id, text) in std::mem::take(to_score) {
            let item = self.attempts.item_of(&id);
            if let Err(problem) = self.score(item, scoring_key(&id, &text), &text).await {
                self.other_refusal = problem.server_message();
                if self.other_refusal.is_none() {
                    self.attempts.add_failure(
                        &Ask::item(item),
                        problem.about("scoring its answer"),
                        None,
                    );
                }
                break;
            }
        }
        self.consult_judge();
    }

    async fn score(&mut self, item: usize, key: String, text: &str) -> Result<(), Problem> {
        let Some(body) = self.attempts.kind.chat_body(item) else { return Ok(()) };
        let scored = scoring::score(self.attempts.server, body, text).await?;
        self.attempts.header.scored_texts.extend(scored.map(|tokens| (key, Packed::new(&tokens))));
        Ok(())
    }

    fn consult_judge(&mut self) {
        self.doubts = Doubts::default();
        if self.attempts.has_failures() {
            return;
        }
        let record = self.attempts.record();
        if !record.is_sampled {
            self.doubts.own = inconsistencies(&record);
        }
        if let Some(earlier) =
            answers::counterpart(self.earlier.checks.iter().map(Arc::as_ref), &record)
        {
            self.doubts.against_earlier = answers::diff(earlier, &record, self.wer);
        }
    }

    async fn send(&mut self, mut queue: impl Iterator<Item = Ask>, concurrency: usize) {
        let Attempts { server, kind, check, .. } = self.attempts;
        let mut in_flight = FuturesUnordered::new();
        loop {
            // The first request after boot is timed by itself.
            let room = if server.client.first_request().is_none() { 1 } else { concurrency };
            let free = if self.has_stopped { 0 } else { room.saturating_sub(in_flight.len()) };
            for mut ask in queue.by_ref().take(free) {
                ask.logprobs &= self.logprobs_refusal.is_none();
                in_flight.push(send_one(server, check, kind, ask));
            }
            let Some((ask, refusal, sent)) = in_flight.next().await else { return };
            self.logprobs_refusal = self.logprobs_refusal.take().or(refusal);
            let added = sent.and_then(|received| {
                self.timings.push(received.reply.timing);
                if self.attempts.outline.expects_refusal {
                    self.other_refusal = Some(received.reply.message());
                }
                self.attempts.add(&ask, received)
            });
            if let Err(problem) = added {
                self.has_stopped = true;
                self.attempts.add_failure(&ask, problem, None);
            }
        }
    }

    pub async fn finish(mut self) -> CheckResult {
        let Attempts { server, check, .. } = self.attempts;
        for answers::Inconsistency { id, problem, streamed } in self.doubts.own {
            let ask = Ask { streamed, ..Ask::item(self.attempts.item_of(&id)) };
            problem.into_iter().for_each(|it| self.attempts.add_failure(&ask, it, None));
        }
        let mut not_checked = Vec::new();
        if !self.attempts.has_every_item() {
            let noun = self.attempts.outline.noun;
            let why = format!("an earlier {noun} got no answer");
            not_checked.push(Claim::not_checked(
                Subject::Check,
                format!("the remaining {noun}s"),
                why,
            ));
        }
        if self.attempts.header.is_sampled {
            let why = "a check has a temperature, so only the rest of its reply is compared";
            not_checked.push(Claim::left_out(Subject::Setup, "changes to sampled answers", why));
        }
        if let Some(message) = &self.logprobs_refusal {
            let shown = if check.rules.private { "" } else { message };
            let why =
                format!("the server refused them: {}", one_line(&server.secrets.mask(shown), 200));
            not_checked.push(Claim::left_out(Subject::Answer, "logprobs", why));
        }
        let mut changed: Vec<_> = self
            .doubts
            .against_earlier
            .changed
            .iter()
            .map(|id| self.attempts.item_of(id))
            .collect();
        changed.dedup();

        let (mut output, took) = (self.attempts.into_output(changed), self.started.elapsed());
        (output.not_checked, output.timings) = (not_checked, self.timings);
        output.refusal = self.logprobs_refusal.or(self.other_refusal);
        output.check_fields(server, check).await;
        output.apply_time_limits(check.rules.limits, server.client.first_request());
        output.into_result(check, took, &server.secrets)
    }
}

/// A server that refuses the logprobs which warmcheck added is asked without them, and its message is returned.
async fn send_one(
    server: &Connection,
    check: &PreparedCheck,
    kind: &dyn CheckKind,
    mut ask: Ask,
) -> (Ask, Option<String>, Result<Received, Problem>) {
    let sent = kind.send(server, &check.rules, &ask).await;
    let is_refusal = |problem: &Problem| {
        problem.refused
            || problem.server_message().is_some_and(|it| it.to_lowercase().contains("logprob"))
    };
    match sent {
        Err(problem) if ask.logprobs && is_refusal(&problem) => {
            ask.logprobs = false;
            let sent = kind.send(server, &check.rules, &ask).await;
            (ask, problem.server_message(), sent)
        }
        sent => (ask, None, sent),
    }
}

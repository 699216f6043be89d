//! Sends the next request of a load, whatever its kind.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Instant;

use judge::rules::Problem;
use judge::rules::sanity::{self, Spoken};
use model::{Claim, Subject};

use super::bodies::{self, Fields};
use super::direct::DirectClient;
use super::mix::Mix;
use super::plan::{LoadPlan, ReplayRow, SyntheticPlan, TextApi, TrafficPlan};
use super::prompts::Prompts;
use super::receiver::ReplyReceiver;
use super::tally::Served;
use crate::checks::wire::call::{CACHE_SALT, Uniqueness, ask_for_stream};
use crate::checks::wire::{Connection, no_answer};

const PROMPT_LENGTHS: &str = "exact prompt lengths";
/// Searching an answer for loops costs more than receiving it. So of a synthetic load, only the first
/// answers are searched, and then one in this many.
const ANSWERS_READ: usize = 64;

pub struct Traffic {
    server: Connection,
    direct: Option<DirectClient>,
    source: RequestSource,
    use_caches: bool,
    answers_received: AtomicUsize,
    /// The first request shows whether the server takes `cache_salt`.
    takes_salt: OnceLock<bool>,
    /// True if every synthetic answer so far had a frame for each token. It is unset before the first.
    has_frame_for_each_token: Mutex<Option<bool>>,
    not_checked: Mutex<BTreeSet<(&'static str, &'static str)>>,
}

enum RequestSource {
    Synthetic(SyntheticPlan, Prompts),
    Replay { rows: Arc<[ReplayRow]>, sent: AtomicUsize },
    Mix(Mix),
}

impl Traffic {
    /// `server` must keep its connections open between requests.
    pub async fn new(server: Connection, plan: LoadPlan) -> Self {
        let mut not_checked = BTreeSet::new();
        let source = match plan.traffic {
            TrafficPlan::Synthetic(plan) => {
                let prompts = Prompts::measure(&server.client, &server.model, &plan).await;
                not_checked.extend(prompts.inexact.map(|why| (PROMPT_LENGTHS, why)));
                RequestSource::Synthetic(plan, prompts)
            }
            TrafficPlan::Replay(rows) => RequestSource::Replay { rows, sent: AtomicUsize::new(0) },
            TrafficPlan::Mix(entries) => RequestSource::Mix(Mix::new(entries)),
        };
        Self {
            direct: DirectClient::new(server.client.base_url(), server.client.api_key())
                .filter(|_| server.client.headers.is_empty()),
            server,
            source,
            use_caches: plan.use_caches,
            answers_received: AtomicUsize::new(0),
            takes_salt: OnceLock::new(),
            has_frame_for_each_token: Mutex::default(),
            not_checked: Mutex::new(not_checked),
        }
    }

    /// Returns how many requests it takes to send each kind once.
    pub fn kinds(&self) -> usize {
        if let RequestSource::Mix(mix) = &self.source { mix.len() } else { 1 }
    }

    /// Starts from the first request again, so that a step sends the same on every boot.
    pub fn rewind(&self) {
        match &self.source {
            RequestSource::Synthetic(..) => self.answers_received.store(0, Ordering::Relaxed),
            RequestSource::Replay { sent, .. } => sent.store(0, Ordering::Relaxed),
            RequestSource::Mix(mix) => mix.rewind(),
        }
    }

    /// Judges the transcripts since the last call, and returns their highest word error rate.
    pub fn take_word_errors(&self) -> (Option<f64>, Result<(), Problem>) {
        if let RequestSource::Mix(mix) = &self.source {
            mix.take_word_errors()
        } else {
            (None, Ok(()))
        }
    }

    pub fn not_checked(&self) -> Vec<Claim> {
        let noted = self.not_checked.lock().unwrap_or_else(PoisonError::into_inner);
        noted.iter().map(|(what, why)| Claim::left_out(Subject::Figure, *what, *why)).collect()
    }

    fn leave_out(&self, what: &'static str, why: &'static str) {
        self.not_checked.lock().unwrap_or_else(PoisonError::into_inner).insert((what, why));
    }

    pub async fn send(&self) -> Result<Served, Problem> {
        let unique = |salt| Uniqueness { media: !self.use_caches, salt };
        if let Some(&salt) = self.takes_salt.get() {
            return self.send_next(unique(salt)).await;
        }
        // The first request is sent alone, so it can be sent again.
        let salted = self.send_next(unique(true)).await;
        let is_refused = salted
            .as_ref()
            .is_err_and(|it| it.server_message().is_some_and(|it| it.contains(CACHE_SALT)));
        if *self.takes_salt.get_or_init(|| !is_refused) {
            return salted;
        }
        self.rewind();
        let served = self.send_next(unique(false)).await?;
        self.leave_out("speed without the prefix cache", "the server refuses `cache_salt`");
        Ok(served)
    }

    async fn send_next(&self, unique: Uniqueness) -> Result<Served, Problem> {
        match &self.source {
            RequestSource::Synthetic(plan, prompts) => self.send_synthetic(plan, prompts).await,
            RequestSource::Replay { rows, sent } => {
                let request = sent.fetch_add(1, Ordering::Relaxed) % rows.len();
                let about_row =
                    |it: Problem| it.about(&format!("the request on line {}", rows[request].line));
                let served = self.replay(&rows[request], unique).await.map_err(about_row)?;
                Ok(Served { request: Some(request), ..served })
            }
            // Boxed, so that thousands of plain streams do not each have room for a WebSocket.
            RequestSource::Mix(mix) => Box::pin(mix.send(&self.server, unique)).await,
        }
    }

    async fn send_synthetic(
        &self,
        plan: &SyntheticPlan,
        prompts: &Prompts,
    ) -> Result<Served, Problem> {
        let body = bodies::synthetic(plan, &self.server.model, prompts.next())
            .map_err(|error| Problem::machine_fault(format!("cannot make a picture: {error}")))?;
        let regularity =
            || self.has_frame_for_each_token.lock().unwrap_or_else(PoisonError::into_inner);
        let tokens = plan.output_tokens as u64;
        let token_frames = (*regularity() == Some(true)).then_some(tokens);
        let (mut served, receiver) = self.post(plan.api.route(), body, token_frames).await?;
        let was_regular = receiver.stream.had_a_frame_for_each(tokens);
        *regularity().get_or_insert(true) &= was_regular;
        served.may_be_read_late = token_frames.is_some() && !was_regular;
        let differs =
            |found: Option<u64>, wanted: usize| found.is_some_and(|it| it != wanted as u64);
        if plan.images == 0
            && prompts.inexact.is_none()
            && differs(served.input_tokens, plan.input_tokens)
        {
            self.leave_out(
                PROMPT_LENGTHS,
                "the server's count of prompt tokens differs from that of /tokenize",
            );
        }
        if differs(served.output_tokens, plan.output_tokens) {
            self.leave_out(
                "exact answer lengths",
                "the server did not always send `output_tokens` tokens",
            );
        }
        Ok(served)
    }

    async fn replay(&self, row: &ReplayRow, unique: Uniqueness) -> Result<Served, Problem> {
        let mut body: Fields = serde_json::from_str(&row.body)
            .map_err(|error| Problem::machine_fault(format!("cannot read it again: {error}")))?;
        body.insert("model".into(), self.server.model.as_str().into());
        if let Some(api) = TextApi::of_route(&row.route) {
            unique.apply(&mut body);
            if api.generates() {
                ask_for_stream(&mut body);
            }
        }
        Ok(self.post(&row.route, body, None).await?.0)
    }

    async fn post(
        &self,
        route: &str,
        body: Fields,
        token_frames: Option<u64>,
    ) -> Result<(Served, ReplyReceiver), Problem> {
        let json = serde_json::Value::Object(body).to_string().into_bytes();
        let mut receiver = ReplyReceiver::new(TextApi::of_route(route), token_frames);
        let client = &self.server.client;
        match &self.direct {
            Some(direct) => client.in_time(direct.post(route, &json, &mut receiver)).await?,
            None => {
                client.in_time(Box::pin(self.post_with_reqwest(route, json, &mut receiver))).await?
            }
        }
        let mut served = receiver.finish()?;
        if let Some(text) = receiver.stream.text().filter(|_| !self.server.has_dummy_weights) {
            sanity::judge_stuck(&text)?;
            let number = self.answers_received.fetch_add(1, Ordering::Relaxed);
            let is_replayed = matches!(self.source, RequestSource::Replay { .. });
            if is_replayed || number < ANSWERS_READ || number.is_multiple_of(ANSWERS_READ) {
                served.is_defective = Some(
                    sanity::judge(text.trim_end_matches('\u{fffd}'), Spoken::default(), &[])
                        .is_err(),
                );
            } else {
                self.leave_out(
                    "loops and garbage in every answer",
                    "a sample of a synthetic load's answers is read",
                );
            }
        } else if receiver.stream.events.has_frames && served.ttft.is_none() {
            self.leave_out("the times of tokens", "a parser held back every token of some answers");
        }
        if receiver.is_uncounted() {
            self.leave_out("token counts", "the server sends no usage, so frames were counted");
        }
        Ok((served, receiver))
    }

    async fn post_with_reqwest(
        &self,
        route: &str,
        json: Vec<u8>,
        receiver: &mut ReplyReceiver,
    ) -> Result<(), Problem> {
        let mut response = self.server.client.post_json(route, json).await?;
        receiver.status = Some(response.status());
        while let Some(piece) = response.chunk().await.map_err(no_answer)? {
            receiver.feed(&piece, Instant::now())?;
        }
        Ok(())
    }
}

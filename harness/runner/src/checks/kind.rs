//! What a kind of check must say about itself, so that `asking` and a load's `mix` can send it.

use std::ops::Range;
use std::path::PathBuf;

use async_trait::async_trait;
use judge::answers::Recorder;
use judge::rules::{Answer, AnswerRules, Problem, WordErrors, WordLimits};
use model::support::hash;
use model::{Alignment, RecordedAnswer};
use serde_json::{Map, Value};

use super::wire::call::{Call, Uniqueness};
use super::wire::shell::Address;
use super::wire::{Connection, Received, machine_fault};

/// A check has one or more items, such as prompts, clips or inputs, which are known by their indexes.
#[async_trait]
pub trait CheckKind: std::fmt::Debug + Send + Sync {
    fn outline(&self) -> Outline<'_>;

    /// Returns the text or the name by which a reader knows the item.
    fn subject(&self, item: usize) -> &str;

    /// Returns the hash of all that is asked for this item. Answers are compared only if it is equal.
    fn id(&self, item: usize) -> Result<String, Problem>;

    fn call(&self, model: &str, ask: &Ask) -> Call;

    /// Sends one request, and reads its reply. It fails if that holds no answer.
    async fn send(
        &self,
        server: &Connection,
        _rules: &AnswerRules,
        ask: &Ask,
    ) -> Result<Received, Problem> {
        let reply = server.client.send(&self.call(&server.model, ask)).await?;
        if ask.streamed { reply.read_stream(true) } else { reply.read_json() }
    }

    /// Applies the rules that need no baseline, which live in `judge::rules`.
    fn judge(
        &self,
        server: &Connection,
        rules: &AnswerRules,
        ask: &Ask,
        received: &Received,
    ) -> Result<(), Problem>;

    /// Returns a record for each item that was asked, and may add one for what they share. By default
    /// the whole reply is compared, field by field.
    fn record(&self, recorder: Recorder, _ask: &Ask, answer: &Answer) -> Vec<RecordedAnswer> {
        vec![recorder.of_content(model::AnswerContent::Fields, answer.reply.clone())]
    }

    /// Returns what a report shows as expected of the item, beside the shared rules.
    fn expected(&self, item: usize, model: &str) -> Vec<String>;

    /// Returns what a report shows as the answer.
    fn actual(&self, _server: &Connection, received: &Received) -> String {
        received.answer.to_string()
    }

    /// Returns a shell command that sends the request, unless that would show something private.
    fn command(
        &self,
        address: Address,
        model: &str,
        ask: &Ask,
        is_private: bool,
    ) -> Option<String> {
        (!is_private).then(|| address.curl(&self.call(model, ask)))
    }

    /// Returns the pictures and clips that are sent with the item.
    fn media(&self, _item: usize) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Returns the item's chat request, if a server can score an answer to it.
    fn chat_body(&self, _item: usize) -> Option<Map<String, Value>> {
        None
    }

    /// Returns the errors in a transcript of the item, if it has a reference.
    fn word_errors(&self, _item: usize, _heard: &str) -> Option<WordErrors> {
        None
    }

    fn alignment(&self, _server: &Connection, _item: usize, _heard: &str) -> Option<Alignment> {
        None
    }
}

/// How a check is sent and compared. Start from [`Outline::new`], and set what differs.
pub struct Outline<'a> {
    pub route: &'a str,
    /// The hash of what all of the check's requests have in common.
    pub request: String,
    /// There is always at least one item.
    pub items: usize,
    /// What a report calls an item.
    pub noun: &'static str,
    pub items_per_request: usize,
    pub concurrency: usize,
    /// True if each request is sent as a stream too.
    pub streams: bool,
    /// True if the server can be asked to add logprobs.
    pub has_logprobs: bool,
    /// True if an answer's first token can be timed.
    pub has_first_token: bool,
    pub sampling: Sampling,
    pub effect: Effect,
    pub expects_refusal: bool,
    /// How far answers may move: `min_same`, `min_cosine` or `same_top`.
    pub limit: Option<f64>,
    pub word_limits: Option<WordLimits>,
    /// The fields of the reply that are not compared.
    pub ignored: &'a [String],
}

impl<'a> Outline<'a> {
    /// Describes one plain request that the model must answer. `settings` is hashed into `request`.
    pub fn new(route: &'a str, settings: &[&str]) -> Self {
        Self {
            route,
            request: hash::key(settings),
            items: 1,
            noun: "request",
            items_per_request: 1,
            concurrency: 1,
            streams: false,
            has_logprobs: false,
            has_first_token: false,
            sampling: Sampling::Greedy,
            effect: Effect::RunsTheModel,
            expects_refusal: false,
            limit: None,
            word_limits: None,
            ignored: &[],
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sampling {
    Greedy,
    /// The same request may rightly get another text.
    Sampled,
    /// The server's defaults decide, so only asking several times tells.
    Unknown,
}

/// What a request does to the server.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    OnlyReads,
    RunsTheModel,
    /// It may change the server, as loading an adapter does, so it is sent only once.
    Unknown,
}

/// One request of a check.
#[derive(Debug, Clone, Default)]
pub struct Ask {
    pub items: Range<usize>,
    pub streamed: bool,
    /// True if warmcheck adds a request for logprobs.
    pub logprobs: bool,
    pub under_load: Option<Uniqueness>,
}

impl Ask {
    /// Asks for one item, as it is written.
    pub fn item(item: usize) -> Self {
        Self { items: item..item + 1, ..Self::default() }
    }
}

/// A file is known by its content, since its path differs from runner to runner.
pub fn file_hash(path: &std::path::Path) -> Result<String, Problem> {
    hash::of_file(path).map_err(machine_fault)
}

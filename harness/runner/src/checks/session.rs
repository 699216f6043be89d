//! Runs prepared checks against one server.

use std::time::Duration;

use anyhow::{Result, anyhow};
use model::CaseAnswers;
use model::support::secrets::Secrets;
use model::support::text::one_line;
use suite::Headers;

use super::asking::Asking;
use super::command::CommandRun;
use super::load::LoadRun;
use super::prepared::{Plan, PreparedCheck};
use super::wire::{Client, Connection, served_model};

/// This says which server to check, and how.
#[derive(Clone)]
pub struct SessionConfig {
    pub base_url: String,
    pub api_key: Option<String>,
    pub headers: Headers,
    /// Requests name this model, if the server lists it.
    pub model: Option<String>,
    /// If set, the server must serve `model`, under its own name or one of these.
    pub required_aliases: Option<Vec<String>>,
    pub request_timeout: Duration,
    pub has_dummy_weights: bool,
    /// What the answers will be compared with. A difference from these is looked into at once.
    pub earlier_answers: CaseAnswers,
    /// The share of words in which transcripts may differ from those.
    pub wer: f64,
    pub secrets: Secrets,
}

/// A session spans one case, and times that case's first request apart from the rest.
pub struct Session {
    server: Connection,
    earlier_answers: CaseAnswers,
    wer: f64,
}

pub enum Begun<'a> {
    Asking(Box<Asking<'a>>),
    Load(Box<LoadRun<'a>>),
    Command(CommandRun<'a>),
}

impl Session {
    pub async fn open(config: SessionConfig) -> Result<Self> {
        let secrets = config.secrets.with(config.api_key.clone());
        let client =
            Client::new(&config.base_url, config.api_key, config.headers, config.request_timeout)?;
        let model = served_model(&client, config.model, config.required_aliases)
            .await
            .map_err(|problem| anyhow!(one_line(&secrets.mask(&problem.describe(false)), 400)))?;
        Ok(Self {
            server: Connection {
                client,
                model,
                has_dummy_weights: config.has_dummy_weights,
                secrets,
                api: Default::default(),
            },
            earlier_answers: config.earlier_answers,
            wer: config.wer,
        })
    }

    /// Runs `watch` while the engine has the work that it left unanswered. Returns `None` if it answers now.
    ///
    /// vLLM drops a request whose client has left, so an engine that is merely slow would stand still.
    pub async fn with_unanswered_work<T>(&self, watch: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            output = watch => Some(output),
            true = self.server.client.repeat_unanswered() => None,
        }
    }

    /// Returns the name that the server gives its model.
    pub fn model(&self) -> &str {
        &self.server.model
    }

    pub(crate) fn into_connection(self) -> Connection {
        self.server
    }

    /// Begins a check, which the caller then runs step by step. Dropping it closes its connections.
    pub fn begin<'a>(&'a self, check: &'a PreparedCheck) -> Begun<'a> {
        match &check.plan {
            Plan::Ask(kind) => Begun::Asking(Box::new(Asking::new(
                &self.server,
                check,
                &**kind,
                &self.earlier_answers,
                self.wer,
            ))),
            Plan::Load(plan) => Begun::Load(Box::new(LoadRun::new(&self.server, check, plan))),
            Plan::Command(plan) => Begun::Command(CommandRun::new(&self.server, check, plan)),
        }
    }
}

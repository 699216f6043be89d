//! Runs prepared checks against one server.

pub(super) mod chat;
mod connection;
mod exchange;
mod output;
pub(super) mod pooling;
mod prompts;
mod record;
pub(super) mod request;
mod rescore;
pub(super) mod speech;
#[cfg(test)]
mod tests;
mod text_record;

use std::time::Duration;

use anyhow::{Result, anyhow};
pub(super) use connection::Connection;
use model::support::secrets::Secrets;
use model::support::text::one_line;
use model::{CaseAnswers, CheckResult};
pub(super) use output::CheckOutput;
use record::EarlierAnswers;

use super::load::LoadRun;
use super::plan::{CheckPlan, PreparedCheck};
use super::wire::Client;
use crate::support::clock::Stopwatch;

/// This says which server to check, and how.
pub struct SessionConfig {
    pub base_url: String,
    pub api_key: Option<String>,
    /// Requests name this model, if the server lists it.
    pub model: Option<String>,
    /// If set, the server must serve `model`, under its own name or one of these.
    pub required_aliases: Option<Vec<String>>,
    pub request_timeout: Duration,
    /// If true, a single prompt's own request asks for logprobs. If not, a second one does.
    pub logprobs: bool,
    /// An answer that differs from these is asked for again.
    pub earlier_answers: CaseAnswers,
    pub secrets: Secrets,
}

/// A session spans one case, and times that case's first request apart from the rest.
pub struct Session {
    server: Connection,
    earlier_answers: CaseAnswers,
}

impl Session {
    pub async fn open(config: SessionConfig) -> Result<Self> {
        let secrets = config.secrets.with(config.api_key.clone());
        let client = Client::new(&config.base_url, config.api_key, config.request_timeout)?;
        let model = connection::served_model(&client, config.model, config.required_aliases)
            .await
            .map_err(|problem| anyhow!(one_line(&secrets.mask(&problem.describe(false)), 400)))?;
        Ok(Self {
            server: Connection {
                client,
                model,
                logprobs: config.logprobs,
                secrets,
                api: Default::default(),
            },
            earlier_answers: config.earlier_answers,
        })
    }

    /// Returns the name that the server gives its model.
    pub fn model(&self) -> &str {
        &self.server.model
    }

    /// Begins a check that is a load, which the caller then runs step by step.
    pub fn begin_load<'a>(&'a self, check: &'a PreparedCheck) -> Option<LoadRun<'a>> {
        let CheckPlan::Load(plan) = &*check.plan else { return None };
        Some(LoadRun::new(&self.server, check, plan))
    }

    /// Runs one check that is not a load. Dropping the future closes its connections.
    pub async fn run(&self, check: &PreparedCheck) -> CheckResult {
        let (server, rules, started) = (&self.server, &*check.rules, Stopwatch::start());
        let earlier = &EarlierAnswers::of(&self.earlier_answers, &check.name);
        let mut output = match &*check.plan {
            CheckPlan::Speech(plan) => speech::run(server, plan, rules, earlier).await,
            CheckPlan::Chat(plan) => chat::run(server, plan, rules, earlier).await,
            CheckPlan::Prompts(plan) => prompts::run(server, plan, rules, earlier).await,
            CheckPlan::Embed(plan) => pooling::embed(server, plan, rules, earlier).await,
            CheckPlan::Rerank(plan) => pooling::rerank(server, plan, rules, earlier).await,
            CheckPlan::Request(plan) => request::run(server, plan, rules).await,
            CheckPlan::Load(_) => unreachable!("a load is run through `begin_load`"),
        };
        let took = started.elapsed();
        server.judge_fields_of(check, &mut output).await;
        output.judge_latency(rules.limits, server.client.first_request());
        output.into_result(check, took, &server.secrets)
    }
}

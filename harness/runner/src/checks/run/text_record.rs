//! Records the answers of a chat check, with their logprobs where the server gives any.

use std::sync::{Mutex, OnceLock, PoisonError};

use judge::answers::{shape, text};
use judge::rules::Problem;
use model::support::hash;
use model::support::text::one_line;
use model::{AnswerContent, CheckAnswers, NotChecked, RecordedAnswer, ReplyShape, TextAnswer};
use serde_json::Value;

use super::connection::Connection;
use super::exchange::{Exchange, Question};
use super::output::CheckOutput;
use super::record::{self, ENOUGH_DIFFERENCES, EarlierAnswers};
use super::rescore::rescore;
use crate::checks::plan::{AnswerRules, ChatPlan};
use crate::checks::wire::Answer;

pub struct TextRecorder<'a> {
    server: &'a Connection,
    rules: &'a AnswerRules,
    earlier: &'a EarlierAnswers<'a>,
    /// The message with which the server refused logprobs. They are not asked for again.
    logprobs_refusal: OnceLock<String>,
    rescore_refusal: OnceLock<String>,
    shape: Mutex<ReplyShape>,
}

impl<'a> TextRecorder<'a> {
    pub fn new(
        server: &'a Connection,
        rules: &'a AnswerRules,
        earlier: &'a EarlierAnswers<'a>,
    ) -> Self {
        let (logprobs_refusal, rescore_refusal) = (OnceLock::new(), OnceLock::new());
        Self { server, rules, earlier, logprobs_refusal, rescore_refusal, shape: Mutex::default() }
    }

    /// Sends the request of `plan` and judges the answer. A server that refuses the logprobs which
    /// warmcheck added is asked without them.
    pub async fn exchange(
        &self,
        plan: &ChatPlan,
        wants_logprobs: bool,
        stream: bool,
        judge: &(impl Fn(&Answer) -> Result<(), Problem> + Sync),
    ) -> Exchange {
        let Connection { client, model, .. } = self.server;
        let question = |logprobs| Question {
            plain: plan.call(model, false, logprobs),
            streamed: stream.then(|| plan.call(model, true, false)),
            is_sampled: plan.is_sampled(),
        };
        let logprobs = wants_logprobs && self.may_ask_for_logprobs(plan);
        let mut exchange = Exchange::run(client, &question(logprobs), judge).await;
        let refusal = exchange.problem.as_ref().filter(|_| logprobs && exchange.answers.is_empty());
        if let Some(message) = refusal
            .and_then(Problem::server_message)
            .filter(|it| it.to_lowercase().contains("logprob"))
        {
            self.logprobs_refusal.get_or_init(|| message);
            exchange = Exchange::run(client, &question(false), judge).await;
        }
        if let (Some(seen), None) = (exchange.shape.take(), &exchange.problem) {
            shape::merge(&mut self.shape.lock().unwrap_or_else(PoisonError::into_inner), seen);
        }
        exchange
    }

    /// Returns the message with which the server refused something that warmcheck added. It may log that.
    pub fn refusal(&self) -> Option<String> {
        self.logprobs_refusal.get().or(self.rescore_refusal.get()).cloned()
    }

    fn may_ask_for_logprobs(&self, plan: &ChatPlan) -> bool {
        self.logprobs_refusal.get().is_none()
            && !plan.body.contains_key("logprobs")
            && !plan.is_sampled()
    }

    async fn ask(&self, plan: &ChatPlan) -> Result<TextAnswer, Problem> {
        let mut exchange = self.exchange(plan, true, false, &|_| Ok(())).await;
        match exchange.problem {
            Some(problem) => Err(problem),
            None => Ok(self.text_of(exchange.answers.swap_remove(0))),
        }
    }

    /// Returns the record of an answer. One that lacks logprobs is asked for once more, which either
    /// brings them or shows whether the answer holds still.
    pub async fn complete(&self, plan: &ChatPlan, answer: Answer) -> Result<TextAnswer, Problem> {
        let first = self.text_of(answer);
        if !first.tokens.is_empty() || plan.is_sampled() {
            return Ok(first);
        }
        let adds_logprobs = self.may_ask_for_logprobs(plan);
        match self.ask(plan).await {
            Ok(second) if second.tokens.is_empty() => {
                Ok(TextAnswer { varies: first.hash != second.hash, ..first })
            }
            Ok(second) => Ok(second),
            // The case's own request has passed, and must not fail for a field that warmcheck added.
            Err(problem) => match problem.server_message().filter(|_| adds_logprobs) {
                Some(message) => {
                    self.logprobs_refusal.get_or_init(|| message);
                    Ok(first)
                }
                None => Err(problem.about("asked again")),
            },
        }
    }

    fn text_of(&self, answer: Answer) -> TextAnswer {
        let (said, secrets) = (answer.to_string(), &self.server.secrets);
        let hash = hash_of(&answer);
        let mut tokens = answer.tokens;
        let spelt: String = tokens.iter().map(|token| token.0.as_str()).collect();
        let hides_tokens = self.rules.private || secrets.mask(&spelt) != spelt;
        for token in tokens.iter_mut().filter(|_| hides_tokens) {
            token.0.clear();
            token.2.truncate(2);
            for (choice, _) in &mut token.2 {
                choice.clear();
            }
        }
        TextAnswer {
            text: (!self.rules.private).then(|| secrets.mask(&said)),
            finish_reason: answer.finish_reason,
            hash,
            hides_tokens,
            tokens,
            ..TextAnswer::default()
        }
    }

    /// Has this server score the earlier answer, if `answer` differs from it.
    async fn rescore(
        &self,
        plan: &ChatPlan,
        id: &str,
        answer: &mut TextAnswer,
    ) -> Result<(), Problem> {
        let Some(AnswerContent::Text(earlier)) = self.earlier.get(id) else { return Ok(()) };
        if earlier.hash == answer.hash || self.rescore_refusal.get().is_some() {
            return Ok(());
        }
        match rescore(self.server, plan, earlier).await {
            Ok(rescored) => answer.rescored = rescored,
            Err(problem) => match problem.server_message() {
                Some(message) => drop(self.rescore_refusal.set(message)),
                None => return Err(problem.about("scoring the earlier answer")),
            },
        }
        Ok(())
    }

    /// Puts the record of a check that has passed into `output`. Each answer comes with its
    /// prompt's text, and `plan_of` gives the request for its index.
    pub async fn finish(
        self,
        answers: Vec<(&str, TextAnswer)>,
        plan_of: &(impl Fn(usize) -> ChatPlan + Sync),
        min_same: Option<f64>,
        output: &mut CheckOutput,
    ) {
        let first = plan_of(0);
        let mut shared = first.body.clone();
        shared.retain(|name, _| {
            !["messages", "max_tokens", "max_completion_tokens"].contains(&name.as_str())
        });
        let mut record = CheckAnswers {
            request: hash::key([Value::from(shared).to_string(), first.stream.to_string()]),
            is_sampled: first.is_sampled(),
            limit: min_same,
            ..CheckAnswers::default()
        };
        if record.is_sampled {
            output.not_checked.push(record::sampled());
        } else if let Err(problem) = self.add_and_confirm(answers, plan_of, &mut record).await {
            output.problem = Some(problem);
        }
        if let Some(message) = self.logprobs_refusal.get() {
            let why = format!(
                "the server refused them: {}",
                one_line(&self.server.secrets.mask(message), 200)
            );
            output.not_checked.push(NotChecked::new("logprobs", why));
        }
        output.refusal = self.refusal();
        record.shape = self.shape.into_inner().unwrap_or_else(PoisonError::into_inner);
        output.recorded = Some(record);
    }

    async fn add_and_confirm(
        &self,
        answers: Vec<(&str, TextAnswer)>,
        plan_of: &(impl Fn(usize) -> ChatPlan + Sync),
        record: &mut CheckAnswers,
    ) -> Result<(), Problem> {
        let mut media = Vec::new();
        for file in &plan_of(0).media {
            media.push(record::file_hash(file)?);
        }
        let (mut ids, mut changed) = (Vec::new(), 0);
        for (index, (prompt, mut answer)) in answers.into_iter().enumerate() {
            let plan = plan_of(index);
            let id = hash::key([Value::from(plan.body.clone()).to_string(), media.concat()]);
            if let Some(AnswerContent::Text(earlier)) = self.earlier.get(&id) {
                let is_changed = text::likeness(earlier, &answer).is_a_change();
                changed += usize::from(is_changed);
                if !is_changed || changed <= ENOUGH_DIFFERENCES {
                    self.rescore(&plan, &id, &mut answer).await?;
                }
            }
            let to = record::label(prompt, index, self.rules.private, &self.server.secrets);
            record.answers.push(RecordedAnswer {
                to,
                id: id.clone(),
                content: AnswerContent::Text(answer),
            });
            ids.push(id);
        }
        let ids = &ids;
        let ask = |index: usize| async move {
            let plan = plan_of(index);
            let mut answer = self.ask(&plan).await?;
            self.rescore(&plan, &ids[index], &mut answer).await?;
            Ok(AnswerContent::Text(answer))
        };
        self.earlier.confirm(record, ask).await
    }
}

/// Spaces count in a text, which may be code. In a call's arguments they are the tool parser's choice.
fn hash_of(answer: &Answer) -> String {
    let mut parts = vec![answer.text.trim().to_owned()];
    for call in answer.calls.values() {
        let json = serde_json::from_str::<Value>(&call.arguments);
        parts.push(call.name.clone());
        parts.push(json.map_or(call.arguments.clone(), |json| json.to_string()));
    }
    hash::key(parts)
}

//! Sends one probe's requests within its share of the budget, and notes what they show.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use judge::answers::{Recorder, inconsistencies, merge_attempts, shape};
use judge::rules::{Answer, Problem, TextStyle};
use model::support::hash;
use model::support::json::{items, text};
use model::support::text::one_line;
use model::{
    AnswerContent, CheckAnswers, MachineFault, ProbeResult, ProbeRule, ProbeRun, Reading,
    RecordedAnswer, RuleKind,
};
use serde_json::Value;
use tokio::sync::Semaphore;

use super::form::with_chat_logprobs;
use super::target::{Target, with_fewer_logprobs};
use crate::backend::MemoryGauge;
use crate::checks::wire::call::{Body, Call, JsonPart};
use crate::checks::wire::{Received, Reply};
use crate::support::clock::Stopwatch;

const MAX_IN_FLIGHT: usize = 16;
/// A `curl` with a longer body names a file instead.
const MAX_INLINE_BYTES: usize = 2000;
/// A rule that chance can break is tried this often.
const TRIES: usize = 3;

pub struct Prober<'a> {
    target: &'a Target<'a>,
    /// The same probe's result on OLD, whose sizes this side takes.
    earlier: Option<&'a ProbeResult>,
    /// The probe's share of the budget, in seconds.
    share: f64,
    started: Stopwatch,
    in_flight: Semaphore,
    memory: tokio::sync::Mutex<Option<Box<dyn MemoryGauge>>>,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    result: ProbeResult,
    answers: BTreeMap<String, Vec<RecordedAnswer>>,
    record: CheckAnswers,
    /// True if a request was refused or failed, so that the server may rightly log an error.
    has_errors: bool,
    machine_fault: Option<String>,
    /// The requests that have had no answer yet, or an error that is no refusal, in their order.
    suspects: BTreeMap<usize, (String, Call)>,
    sent: usize,
}

/// A request, and its answer.
pub struct Got {
    pub name: String,
    pub call: Call,
    pub received: Received,
}

impl Deref for Got {
    type Target = Answer;

    fn deref(&self) -> &Answer {
        &self.received.answer
    }
}

impl std::fmt::Display for Got {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.received.answer.fmt(out)
    }
}

impl Got {
    pub fn seconds(&self) -> f64 {
        self.received.reply.timing.seconds
    }

    /// Returns the tokens in a chat's logprobs, joined.
    pub fn spelt(&self) -> String {
        let entries = items(&self.reply["choices"][0]["logprobs"]["content"]);
        entries.map(|it| text(&it["token"])).collect()
    }

    /// Returns how many logprobs the request asked for at each token.
    pub fn top_logprobs(&self) -> Option<u64> {
        let body: Value =
            self.call.json_text().filter(|it| it.contains("logprobs"))?.parse().ok()?;
        ["top_logprobs", "logprobs", "prompt_logprobs"].iter().find_map(|name| body[name].as_u64())
    }

    pub fn prompt_tokens(&self) -> u64 {
        self.reply["usage"]["prompt_tokens"].as_u64().unwrap_or(0)
    }
}

impl<'a> Deref for Prober<'a> {
    type Target = Target<'a>;

    fn deref(&self) -> &Target<'a> {
        self.target
    }
}

impl<'a> Prober<'a> {
    pub fn new(
        target: &'a Target<'a>,
        name: &str,
        earlier: Option<&'a ProbeResult>,
        share: f64,
        memory: Option<Box<dyn MemoryGauge>>,
    ) -> Self {
        let result = ProbeResult { name: name.to_owned(), ..ProbeResult::default() };
        let record = CheckAnswers { name: format!("the {name} probe"), ..CheckAnswers::default() };
        Self {
            target,
            earlier,
            share,
            started: Stopwatch::start(),
            in_flight: Semaphore::new(if target.is_gentle { 1 } else { MAX_IN_FLIGHT }),
            memory: memory.into(),
            notes: Mutex::new(Notes { result, record, ..Notes::default() }),
        }
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn seconds_left(&self) -> f64 {
        (self.share - self.started.seconds()).max(0.0)
    }

    /// Returns the size that OLD chose for `what`, so that both sides get the same bytes. OLD gets `fitting`.
    pub fn size(&self, what: &str, fitting: usize) -> usize {
        let size = self.earlier.and_then(|old| old.sizes.get(what).copied()).unwrap_or(fitting);
        self.notes().result.sizes.insert(what.to_owned(), size);
        size
    }

    /// Returns true if the budget has room for `what`, which takes about `seconds`. If not, the report names it.
    pub fn affords(&self, what: &str, seconds: f64) -> bool {
        self.size(what, usize::from(seconds <= self.seconds_left())) > 0
    }

    /// Returns the bytes of RAM that the server uses.
    pub async fn memory(&self) -> Option<u64> {
        self.memory.lock().await.as_mut()?.bytes().await
    }

    /// Sends `call` at once, however many are in flight. The only rule that it notes is on logprobs: a
    /// server that refuses those is asked for fewer, so that the probe can go on.
    pub async fn try_send(&self, name: &str, call: &Call) -> Result<Got, Problem> {
        const SCORED: &str = "a request for logprobs";
        let sent = self.try_send_and_see(name, call, |_| ()).await;
        if let Err(refusal @ Problem { refused: true, .. }) = &sent {
            for fewer in with_fewer_logprobs(call) {
                if let Ok(got) = self.try_send_and_see(name, &fewer, |_| ()).await {
                    self.note_answered(SCORED, Some(call), Some(refusal), RuleKind::Exact);
                    return Ok(got);
                }
            }
        } else if sent.as_ref().is_ok_and(|got| got.top_logprobs().is_some()) {
            self.note(SCORED, None, Reading::Holds);
        }
        sent
    }

    /// Sends `call` as it is, and shows the reply to `see`, even if it is an error.
    pub async fn try_send_and_see(
        &self,
        name: &str,
        call: &Call,
        see: impl FnOnce(&Reply),
    ) -> Result<Got, Problem> {
        let number = {
            let notes = &mut *self.notes();
            notes.sent += 1;
            notes.suspects.insert(notes.sent, (name.to_owned(), call.clone()));
            notes.sent
        };
        let sent = self.server.client.send(call).await.inspect(see).and_then(|reply| {
            let ends_with_done = call.path.ends_with("completions") || call.path.contains("audio");
            if reply.is_stream() { reply.read_stream(ends_with_done) } else { reply.read_json() }
        });
        if let Err(problem) = &sent {
            self.note_problem(problem);
        }
        if sent.as_ref().err().is_none_or(|problem| problem.refused) {
            self.notes().suspects.remove(&number);
        }
        Ok(Got { name: name.to_owned(), call: call.clone(), received: sent? })
    }

    fn note_problem(&self, problem: &Problem) {
        let mut notes = self.notes();
        notes.has_errors = true;
        if problem.machine_fault {
            notes.machine_fault = Some(problem.describe(false));
        }
    }

    /// Sends `call`, and notes the rule that it is answered. `name` says what is sent, as in "an empty prompt".
    pub async fn send(&self, name: &str, call: Call) -> Option<Got> {
        let _turn = self.in_flight.acquire().await;
        let sent = self.try_send(name, &call).await;
        self.note_answered(name, Some(&call), sent.as_ref().err(), RuleKind::Exact);
        sent.ok()
    }

    /// Notes the rule that `name` is answered. `kind` is that of an error which is no refusal.
    pub fn note_answered(
        &self,
        name: &str,
        call: Option<&Call>,
        problem: Option<&Problem>,
        kind: RuleKind,
    ) {
        let Some(problem) = problem else { return self.note(name, None, Reading::Holds) };
        self.note_problem(problem);
        let error = self.brief(&problem.describe(false));
        let (kind, verb) =
            if problem.refused { (RuleKind::Accepted, "is refused") } else { (kind, "fails") };
        self.note(
            name,
            call,
            Reading::Breaks { kind, what: format!("{name} {verb}: {error}"), cause: Some(error) },
        );
    }

    /// Masks before it shortens, or half of a secret would get out.
    pub fn brief(&self, text: &str) -> String {
        one_line(&self.server.secrets.mask(text), 300)
    }

    pub fn note(&self, name: &str, call: Option<&Call>, reading: Reading) {
        self.keep(ProbeRule::new(name, reading), call);
    }

    /// Of several readings for one rule and request, the first that breaks is kept.
    fn keep(&self, rule: ProbeRule, call: Option<&Call>) {
        let is_same = |it: &ProbeRule| it.asks_the_same(&rule);
        let rules = &mut self.notes().result.rules;
        if rules
            .iter()
            .any(|it| is_same(it) && (it.reading.is_broken() || !rule.reading.is_broken()))
        {
            return;
        }
        let curl = call.filter(|_| rule.reading != Reading::Holds).map(|call| self.curl(call));
        rules.retain(|it| !is_same(it));
        rules.push(ProbeRule { curl, ..rule });
    }

    fn curl(&self, call: &Call) -> String {
        let address = self.server.client.address();
        let command = match call.json_text().filter(|json| json.len() > MAX_INLINE_BYTES) {
            Some(json) => {
                let file = self.file(&format!("{}.json", hash::key([json])), json.as_bytes());
                let body = Body::Json(vec![JsonPart::Text(format!("@{}", file.display()))]);
                address.curl(&Call { body, ..call.clone() }).replace("--data-raw", "--data-binary")
            }
            _ => address.curl(call),
        };
        self.server.secrets.mask(&command)
    }

    /// Notes a rule about `got`. `broken` says in one sentence what is wrong if it does not hold. That
    /// sentence names the rule too, up to its first colon.
    pub fn rule(&self, kind: RuleKind, got: &Got, holds: bool, broken: &str) -> bool {
        let name = broken.split(':').next().unwrap_or(broken);
        let reading =
            if holds { Reading::Holds } else { Reading::broken(kind, self.brief(broken)) };
        let rule = ProbeRule::new(name, reading);
        self.keep(ProbeRule { request: Some(got.name.clone()), ..rule }, Some(&got.call));
        holds
    }

    pub fn exact(&self, got: &Got, holds: bool, broken: &str) -> bool {
        self.rule(RuleKind::Exact, got, holds, broken)
    }

    /// Returns the tokens that the server says it wrote, and notes the rule that it says so.
    pub fn tokens_written(&self, got: &Got) -> Option<u64> {
        let broken = format!("a reply does not count its tokens: the one to {}", got.name);
        self.exact(got, got.completion_tokens().is_some(), &broken);
        got.completion_tokens()
    }

    /// Sends `call` until `holds` is true of its answer, a few times at most, and notes that as a rule.
    pub async fn eventually(
        &self,
        kind: RuleKind,
        name: &str,
        call: Call,
        holds: impl Fn(&Got) -> bool,
        broken: &str,
    ) -> Option<Got> {
        let mut got = self.send(name, call.clone()).await?;
        // What OLD could not do is not worth a second try.
        let is_hopeless = kind == RuleKind::Ability && !self.holds_on_old(broken);
        for _ in 1..TRIES {
            if !holds(&got) && !is_hopeless {
                got = self.send(name, call.clone()).await?;
            }
        }
        self.rule(kind, &got, holds(&got), &format!("{broken}: \"{got}\""));
        Some(got)
    }

    pub fn holds_on_old(&self, rule: &str) -> bool {
        self.earlier.and_then(|old| old.rule(rule)).is_some_and(|it| it.reading == Reading::Holds)
    }

    /// Notes a value that must equal OLD's.
    pub fn value(&self, got: &Got, name: &str, value: impl ToString) {
        self.note(&self.dated(name), Some(&got.call), Reading::Value(value.to_string()));
    }

    /// Notes names of which none may go missing.
    pub fn members(&self, got: &Got, name: &str, members: impl IntoIterator<Item = String>) {
        self.note(name, Some(&got.call), Reading::Members(members.into_iter().collect()));
    }

    fn dated(&self, name: &str) -> String {
        self.can.date.as_ref().map_or(name.to_owned(), |date| format!("{name}, on {date}"))
    }

    pub fn recorder(&self) -> Recorder<'_> {
        Recorder {
            secrets: &self.server.secrets,
            model: &self.server.model,
            is_private: false,
            is_sampled: false,
        }
    }

    fn recorded(&self, got: &Got) -> RecordedAnswer {
        let answer = if got.call.path.contains("audio") {
            self.recorder().of_transcript(got, TextStyle::of(Some("en"), ""), None)
        } else {
            self.recorder().of_text(&with_chat_logprobs(got))
        };
        RecordedAnswer { streamed: got.received.reply.is_stream(), ..answer }
    }

    /// Keeps the whole reply, which must be like OLD's apart from numeric noise.
    pub fn record(&self, got: &Got) {
        self.record_attempts(&[got]);
    }

    /// Keeps replies that should say the same, so that the logprobs of one can explain a near tie in another.
    pub fn record_attempts(&self, attempts: &[&Got]) {
        for got in attempts {
            shape::merge(&mut self.notes().record.shape, got.received.shape.clone());
            self.record_as(&attempts[0].name, got, self.recorded(got));
        }
    }

    pub fn record_content(&self, name: &str, got: &Got, content: AnswerContent) {
        self.record_as(name, got, self.recorder().of_content(content, Value::Null));
    }

    pub fn record_as(&self, name: &str, got: &Got, answer: RecordedAnswer) {
        let id = self.dated(&format!("the answer to {name}"));
        self.note(&id, Some(&got.call), Reading::Recorded);
        let answer = RecordedAnswer { to: name.to_owned(), id: id.clone(), ..answer };
        merge_attempts(self.notes().answers.entry(id).or_default(), answer);
    }

    /// Notes the rule that two paths through the model give one answer, numeric noise aside.
    pub fn same_answer(&self, usual: &Got, other: &Got, broken: &str) -> bool {
        // Each has its own counts and its own form, so only what was generated is compared.
        let generated = |got: &Got| RecordedAnswer { streamed: false, ..self.recorded(got) };
        self.same(other, [generated(usual), generated(other)], broken)
    }

    pub fn same(&self, got: &Got, answers: [RecordedAnswer; 2], broken: &str) -> bool {
        let record = CheckAnswers { answers: answers.into(), ..CheckAnswers::default() };
        match inconsistencies(&record).pop().map(|it| it.problem) {
            None => self.rule(RuleKind::Numeric, got, true, broken),
            Some(Some(problem)) => self.rule(
                RuleKind::Numeric,
                got,
                false,
                &format!("{broken}: {}", problem.quote.unwrap_or_default()),
            ),
            // Without logprobs, a near tie may explain it.
            Some(None) => self.rule(RuleKind::Ability, got, false, &format!("{broken}: \"{got}\"")),
        }
    }

    /// Notes whether the model gave a good answer. `seconds` is given if that was its first after boot.
    pub fn note_first_answer(&self, is_good: bool, seconds: Option<f64>) {
        let result = &mut self.notes().result;
        (result.model_answered, result.first_request_seconds) = (is_good, seconds);
    }

    /// Returns true if a request got an error that is no refusal.
    pub fn has_failures(&self) -> bool {
        !self.notes().suspects.is_empty()
    }

    /// Returns what was found. It fails if this machine was at fault.
    pub fn finish(self) -> Result<ProbeRun, MachineFault> {
        let Notes { mut result, answers, mut record, has_errors, machine_fault, suspects, .. } =
            std::mem::take(&mut *self.notes());
        if let Some(why) = machine_fault {
            return Err(MachineFault(why));
        }
        record.answers = answers.into_values().flatten().collect();
        record.limit = record
            .answers
            .iter()
            .any(|it| matches!(it.content, AnswerContent::Vector { .. }))
            .then_some(judge::answers::DEFAULT_MIN_COSINE);
        result.recorded = (!record.answers.is_empty()).then(|| Arc::new(record));
        result.seconds = self.started.seconds();
        let suspect = suspects.into_values().next().map(|(name, call)| (name, self.curl(&call)));
        Ok(ProbeRun { result, has_errors, suspect, ..ProbeRun::default() })
    }
}

//! One load, from its first warm-up request to its result.

use std::sync::{Arc, OnceLock};

use anyhow::Result;
use judge::rules::{Problem, limits};
use model::{CheckResult, Claim, LoadStep, SPEED, Subject};
use suite::LoadLimits;
use tokio::sync::OnceCell;

use super::driver::{MAX_IN_FLIGHT, drive};
use super::plan::{LoadPlan, Pace, StepLength, TrafficPlan};
use super::sender::{SenderThread, allow_connections, watch_own_pace};
use super::tally::{SharedTally, Tally};
use super::traffic::Traffic;
use crate::checks::output::CheckOutput;
use crate::checks::prepared::PreparedCheck;
use crate::checks::wire::{Connection, machine_fault};
use crate::support::clock::Stopwatch;

/// It keeps what it has measured when its futures are dropped, as they are when the server dies.
pub struct LoadRun<'a> {
    server: &'a Connection,
    check: &'a PreparedCheck,
    plan: &'a LoadPlan,
    started: Stopwatch,
    sender: OnceCell<(SenderThread, Arc<Traffic>)>,
    output: CheckOutput,
}

/// One step, while it runs.
pub struct StepRun {
    pace: Pace,
    warm_up: SharedTally,
    measured: SharedTally,
    /// Why the step's speed cannot be judged. Set when the step ends.
    ending: OnceLock<Option<&'static str>>,
}

impl StepRun {
    pub fn label(&self) -> String {
        self.pace.label()
    }

    pub fn progress(&self) -> String {
        let measured = self.measured.lock();
        if measured.sent == 0 { "warming up".to_owned() } else { measured.progress() }
    }

    /// Returns the figures of the requests, to which the executor adds those of the server.
    pub fn figures(&self) -> LoadStep {
        LoadStep {
            concurrency: self.pace.concurrency(),
            rate: self.pace.rate(),
            complete: self.ending.get().is_some() && self.problem().is_none(),
            speed_not_judged: self.ending.get().copied().flatten().map(str::to_owned),
            ..self.measured.lock().figures()
        }
    }

    pub fn is_over(&self) -> bool {
        self.ending.get().is_some() || self.problem().is_some()
    }

    fn problem(&self) -> Option<Problem> {
        [&self.warm_up, &self.measured].into_iter().find_map(|tally| {
            let tally = tally.lock();
            Some(Problem { unanswered: tally.any_unanswered, ..tally.problem.clone()? })
        })
    }

    fn note_fault(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.warm_up.lock().note_problem(machine_fault(error));
        }
    }
}

impl<'a> LoadRun<'a> {
    pub(in crate::checks) fn new(
        server: &'a Connection,
        check: &'a PreparedCheck,
        plan: &'a LoadPlan,
    ) -> Self {
        let (sender, output) = (OnceCell::new(), CheckOutput::default());
        Self { server, check, plan, started: Stopwatch::start(), sender, output }
    }

    pub fn name(&self) -> &str {
        self.check.name()
    }

    /// Returns the next step, or `None` after the last and after one that failed.
    pub fn next_step(&self) -> Option<StepRun> {
        let pace = self
            .plan
            .paces
            .get(self.output.load.len())
            .filter(|_| self.output.problem.is_none())?;
        let (warm_up, measured) = Default::default();
        Some(StepRun { pace: *pace, warm_up, measured, ending: OnceLock::new() })
    }

    /// Sends one round at the step's pace, unmeasured, so that no lazy start counts as slowness.
    pub async fn warm_up(&self, step: &StepRun) {
        step.note_fault(self.try_warm_up(step).await);
    }

    async fn try_warm_up(&self, step: &StepRun) -> Result<()> {
        let round = step.pace.concurrency().unwrap_or(1);
        allow_connections(round, step.pace.concurrency().unwrap_or(MAX_IN_FLIGHT))?;
        let is_first = !self.sender.initialized();
        let (thread, traffic) = self.sender.get_or_try_init(|| self.start_sender()).await?;
        let send = |concurrency, requests| {
            let length = StepLength::Requests(step.warm_up.lock().sent + requests);
            thread.run(drive(
                Arc::clone(traffic),
                step.warm_up.clone(),
                Pace::Concurrency(concurrency),
                length,
            ))
        };
        if is_first {
            send(1, 1).await?;
            if let Some(latency) = step.warm_up.lock().median_latency() {
                self.server.client.note_first_request(latency);
            }
        }
        send(round, round.max(traffic.kinds())).await
    }

    async fn start_sender(&self) -> Result<(SenderThread, Arc<Traffic>)> {
        let thread = SenderThread::start()?;
        let traffic = thread.run(Traffic::new(self.server.for_load()?, self.plan.clone())).await?;
        Ok((thread, Arc::new(traffic)))
    }

    /// Runs the step itself, after its warm-up has passed. If the server changed how it frames tokens
    /// meanwhile, the step is not over, and must be measured once more.
    pub async fn measure(&self, step: &StepRun) {
        let Some((thread, traffic)) = self.sender.get() else { return };
        let tally = step.measured.clone();
        *tally.lock() = Tally::default();
        let requests = drive(Arc::clone(traffic), tally.clone(), step.pace, self.plan.length);
        let ran = thread.run(async move { watch_own_pace(requests, &tally).await }).await;
        step.note_fault(ran.map(|speed_not_judged| {
            let was_read_late = step.measured.lock().was_read_late();
            if !was_read_late || step.problem().is_some() {
                step.ending.get_or_init(|| speed_not_judged);
            }
        }));
    }

    /// Records a step that has ended, in whatever way. `figures` has those of the server too.
    pub fn record(&mut self, step: &StepRun, mut figures: LoadStep) {
        let mut problem = step.problem();
        if let Some((_, traffic)) = self.sender.get() {
            let (wer, verdict) = traffic.take_word_errors();
            self.output.wer = self.output.wer.into_iter().chain(wer).reduce(f64::max);
            problem = problem.or(verdict.err());
        }
        if step.ending.get().is_none() {
            problem.get_or_insert(Problem::broken_connection(
                "the server failed before the step ended",
            ));
        }
        figures.complete &= problem.is_none();
        if let TrafficPlan::Synthetic(plan) = &self.plan.traffic {
            figures.asked_output_tokens = plan.api.generates().then_some(plan.output_tokens);
        }
        if let Some(why) = &figures.speed_not_judged {
            self.output.not_checked.push(Claim::not_checked(Subject::Figure, SPEED, why));
        }
        if figures.complete
            && figures.concurrency.is_some_and(|wanted| figures.most_in_flight < wanted)
        {
            self.output.not_checked.push(Claim::left_out(
                Subject::Figure,
                step.label(),
                "the step has too few requests to fill it",
            ));
        }
        if matches!(&self.plan.traffic, TrafficPlan::Replay(rows) if figures.complete && figures.requests < rows.len() as u64)
        {
            self.output.not_checked.push(Claim::left_out(
                Subject::Figure,
                "the rest of the replay",
                "a step ended before the file did",
            ));
        }
        self.output.problem = problem.map(|problem| problem.about(&format!("at {}", step.label())));
        self.output.load.push(figures);
    }

    /// `not_checked` is what could not be read from the server meanwhile.
    pub async fn finish(mut self, limits: &LoadLimits, not_checked: Vec<Claim>) -> CheckResult {
        let mut output = self.output;
        if let Some((_thread, traffic)) = self.sender.take() {
            output.not_checked.extend(traffic.not_checked());
        }
        if output.problem.is_none() {
            let (broken, unjudged) = limits::judge(limits, &output.load);
            let mut broken = broken.into_iter();
            output.problem = broken.next().map(Problem::too_slow);
            output.further_problems = broken.collect();
            output.not_checked.extend(unjudged.into_iter().chain(not_checked));
        }
        let took = self.started.elapsed();
        output.check_fields(self.server, self.check).await;
        output.runs_the_model = self.plan.runs_the_model();
        output.traffic = Some(self.plan.traffic_hash());
        output.into_result(self.check, took, &self.server.secrets)
    }
}

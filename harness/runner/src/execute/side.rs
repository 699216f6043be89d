//! Runs the cases of one side of a job, sharing boots wherever that cannot change a status.

mod keep;
mod observe;
mod start;

use std::collections::BTreeSet;

use model::gpu::Gpu;
use model::{Activity, CheckRun, MachineFault, NotRun, Observation, ServerExit, ServerFailure};
use suite::Case;

use super::case_checks::{CaseChecks, CaseToCheck, run_checks};
use super::executor::{Executor, PreparedServer};
use super::observer::{Observer, Purpose};
use super::probing::Probing;
use super::server::Server;
use super::shared_boot::SharedBoot;
use crate::backend::Discovered;
use crate::checks::Session;
use crate::engine::weights;
use crate::gpu::Allocation;
use crate::plan::{self, PlannedCase};
use crate::support::clock::Stopwatch;

pub struct SideRunner<'a> {
    executor: &'a Executor,
    prepared: &'a PreparedServer,
    side: usize,
    purpose: Purpose,
    waited: f64,
    /// The cases that have not ended yet. The first of them is the current one.
    remaining: &'a [PlannedCase],
    /// The `match` texts of all errors that any of the cases expects.
    expected_errors: Vec<String>,
    /// Why the current case gets a second boot, if it does.
    repeat_note: Option<String>,
    /// The current case's probes, once they have begun. They may outlive a boot.
    probing: Option<Probing>,
}

/// What all cases of one boot have in common.
#[derive(Default)]
struct BootContext {
    gpus: Vec<Gpu>,
    first_case: String,
    is_ours: bool,
    is_forwarded: bool,
    discovered: Option<Discovered>,
    /// The time from launch to ready, once the server is ready.
    seconds: Option<f64>,
    launch_script: Vec<String>,
    notes: Vec<String>,
    shared: SharedBoot,
}

/// Why a server is to be stopped.
enum StopReason {
    BootFailed(ServerFailure),
    /// The current case is the last, or the server failed under it.
    CaseEnded(Box<CaseChecks>),
    /// The current case has ended, and the next must not run on this server.
    NeedsNewBoot(Box<Observation>),
    /// The probes have ended, or the server has failed under one.
    Probed(Option<ServerFailure>),
}

impl<'a> SideRunner<'a> {
    pub fn new(
        executor: &'a Executor,
        prepared: &'a PreparedServer,
        cases: &'a [PlannedCase],
        side: usize,
        purpose: Purpose,
        waited: f64,
    ) -> Self {
        let mut patterns = BTreeSet::new();
        for PlannedCase { case, .. } in cases {
            let conditional = case.when.iter().filter_map(|when| when.known_failure.as_ref());
            for expected in case.allow.iter().chain(&case.known_failure).chain(conditional) {
                patterns.insert(expected.pattern.0.clone());
            }
        }
        let expected_errors = patterns.into_iter().collect();
        Self {
            executor,
            prepared,
            side,
            purpose,
            waited,
            remaining: cases,
            expected_errors,
            repeat_note: None,
            probing: None,
        }
    }

    pub fn is_done(&self) -> bool {
        self.remaining.is_empty()
    }

    /// Boots one server and runs the remaining cases in order, for as long as they may share it.
    /// At least one case ends.
    pub async fn run_server(&mut self, allocation: &mut Allocation, observer: &mut dyn Observer) {
        let first_case = self.remaining[0].name().to_owned();
        let mut boot =
            BootContext { gpus: allocation.gpus().to_vec(), first_case, ..BootContext::default() };
        // The other side of a comparison may need more GPUs than this one.
        boot.gpus.truncate(self.current_case(&boot).gpu_count() as usize);
        if let Err(why) = self.start_serve_stop(&mut boot, allocation, observer).await {
            // A probe that killed the server is reported, even if no new server can be started.
            if let Some(probing) = self.probing.take().filter(|it| it.needs_boot_after().is_some())
            {
                self.end_case(probing.finish(), observer);
            }
            while !self.is_done() {
                let observation = self.observation(&boot, Err(why.clone()));
                self.end_case(observation, observer);
            }
        }
    }

    async fn start_serve_stop(
        &mut self,
        boot: &mut BootContext,
        allocation: &mut Allocation,
        observer: &mut dyn Observer,
    ) -> Result<(), NotRun> {
        let (executor, launched) = (self.executor, Stopwatch::start());
        let mut server = self.start(boot, allocation, observer).await?;
        let served = self.serve(&mut server, boot, observer).await;
        let before_launch = boot.discovered.as_ref().map_or(0.0, |it| it.waited + it.preparation);
        let life = launched.seconds() - before_launch;

        let served = match served {
            Ok(reason)
                if executor.settings.keeps_failed
                    && server.is_ours()
                    && reason.leaves_a_server() =>
            {
                let ended = self.end_and_keep(server, reason, boot, observer).await;
                let _ = executor.unless_interrupted(allocation.wait_for_memory()).await;
                return ended;
            }
            other => other,
        };
        let stopping = Stopwatch::start();
        if server.is_ours() {
            executor.progress(self.remaining[0].name())(Activity::Stopping);
        }
        let (failure, idle) = match &served {
            Ok(StopReason::BootFailed(failure)) => (Some(failure), false),
            Ok(StopReason::CaseEnded(seen)) => {
                (seen.failure.as_ref(), is_idle(&seen.checks) && !seen.was_interrupted)
            }
            Ok(StopReason::NeedsNewBoot(observation)) => {
                (None, observation.run.as_ref().is_ok_and(|run| is_idle(&run.checks)))
            }
            Ok(StopReason::Probed(failure)) => (failure.as_ref(), true),
            Err(_) => (None, false),
        };
        let log = server.stop(failure, idle).await;
        let stop = stopping.seconds();
        let leak = executor.unless_interrupted(allocation.wait_for_memory()).await.unwrap_or(None);
        let (reason, log) = (served?, log.map_err(MachineFault::of)?);

        let mut observation = match (reason, self.probing.take()) {
            (StopReason::Probed(failure), Some(mut probing)) => {
                probing.end_boot(log, failure);
                if let Some(probe) = probing.needs_boot_after() {
                    executor.notice(&format!(
                        "{} boots again, since the {probe} probe killed its server",
                        boot.first_case
                    ));
                    self.probing = Some(probing);
                    return Ok(());
                }
                probing.finish()
            }
            (_, Some(probing)) => probing.finish(),
            (StopReason::BootFailed(ServerFailure::Exited(ServerExit::SetupFailed)), _) => {
                let said = log.and_then(|log| log.last_line).unwrap_or_default();
                return Err(MachineFault(format!("a setup command failed: {said}")).into());
            }
            (StopReason::BootFailed(failure), _) => {
                boot.notes.extend(self.prepared.fetch_error.clone());
                boot.notes.extend(leak);
                while !self.is_done() {
                    let seen =
                        CaseChecks { failure: Some(failure.clone()), ..CaseChecks::default() };
                    let mut observation = self.observe_case(boot, seen, log.clone());
                    observation.seconds += life + stop;
                    observation.timings.stop = stop;
                    self.end_case(observation, observer);
                }
                return Ok(());
            }
            (StopReason::CaseEnded(seen), _) => self.observe_case(boot, *seen, log),
            (StopReason::NeedsNewBoot(observation), _) => *observation,
            (StopReason::Probed(_), None) => unreachable!("only probes end so"),
        };
        if boot.shared.is_used() && observer.finds_failures(&observation) {
            self.repeat_note = Some(format!(
                "it first failed on the boot of {}, whose server.log has that attempt, and then got a boot of its own",
                boot.first_case
            ));
            return Ok(());
        }
        observation.seconds += stop;
        observation.timings.stop = stop;
        observation.notes.extend(leak);
        self.end_case(observation, observer);
        Ok(())
    }

    /// Waits for the server to be ready, and runs cases on it. Each but the last ends here.
    async fn serve(
        &mut self,
        server: &mut Server,
        boot: &mut BootContext,
        observer: &mut dyn Observer,
    ) -> Result<StopReason, NotRun> {
        let (first, booting) = (self.current_case(boot), Stopwatch::start());
        let repository = weights::repository_folder(&first);
        let downloaded = || weights::downloaded_bytes(&repository);
        let progress = self.executor.progress(&first.name);
        let ready = server.until_ready(first.timeouts, downloaded, &progress);
        if let Err(failure) = self.executor.unless_interrupted(ready).await? {
            return Ok(StopReason::BootFailed(failure));
        }
        boot.seconds = Some(booting.seconds());
        server.verify_port().map_err(MachineFault::of)?;
        loop {
            let (planned, case) = (&self.remaining[0], self.current_case(boot));
            let gpu = boot.gpus.first().map(|gpu| gpu.name.as_str());
            let to_check = CaseToCheck {
                executor: self.executor,
                case: &case,
                checks: &planned.checks,
                gpus: &boot.gpus,
                wer: case.tolerances.unwrap_or(observer.tolerances()).wer,
                log: observer.log_path(self.side, &case.name),
                earlier_answers: observer.earlier_answers(self.side, &case.name, gpu),
            };
            if let Some(probing) = &mut self.probing {
                let session =
                    Session::open(to_check.config(server)).await.map_err(MachineFault::of)?;
                return Ok(StopReason::Probed(probing.run(&to_check, server, session).await));
            }
            let mut seen = run_checks(&to_check, server).await;
            let may_go_on = seen.failure.is_none() && !seen.was_interrupted;
            if let Some(session) = seen.session.take().filter(|_| may_go_on && case.is_probed()) {
                let log = server.log_so_far().await.map_err(MachineFault::of)?;
                let probing =
                    Probing::new(&case, self.observe_case(boot, seen, log), &to_check.log);
                let failure = self.probing.insert(probing).run(&to_check, server, session).await;
                return Ok(StopReason::Probed(failure));
            }
            let (Some(next), true) = (self.remaining.get(1), may_go_on) else {
                return Ok(StopReason::CaseEnded(Box::new(seen)));
            };
            let log = server.log_so_far().await.map_err(MachineFault::of)?;
            let observation = self.observe_case(boot, seen, log);
            let has_failures = observer.finds_failures(&observation);
            let accepts = |run| boot.shared.accepts(planned, run, has_failures, next);
            if !observation.run.as_ref().is_ok_and(accepts) {
                return Ok(StopReason::NeedsNewBoot(Box::new(observation)));
            }
            self.end_case(observation, observer);
        }
    }

    fn current_case(&self, boot: &BootContext) -> Case {
        let gpu_name = boot.gpus.first().map(|gpu| gpu.name.as_str());
        plan::on_gpu(&self.remaining[0].case, self.prepared.version.as_ref(), gpu_name)
    }

    /// Returns true if the case is red.
    fn end_case(&mut self, mut observation: Observation, observer: &mut dyn Observer) -> bool {
        observation.notes.extend(self.repeat_note.take());
        self.remaining = &self.remaining[1..];
        observer.observe(self.side, observation)
    }
}

/// Returns true if no request can still be running on the server.
fn is_idle(checks: &[CheckRun]) -> bool {
    checks.iter().all(|check| !check.result.unanswered)
}

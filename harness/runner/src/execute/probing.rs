//! Runs a case's probes one after another, on as many boots as they need to survive.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::Duration;

use model::{
    Activity, BASICS, CapturedLog, MachineFault, NotRun, Observation, PROBES, ProbeEnd, ProbeInfo,
    ProbeResult, ProbeRun, ServerFailure, case_files,
};
use suite::Case;

use super::case_checks::{AFTER_AN_ERROR, CaseToCheck};
use super::server::Server;
use super::stop::{Stop, unless_stopped};
use crate::checks::Session;
use crate::probes::{self, Abilities, Prober, Target};
use crate::support::clock;

/// A server that probes have killed is booted again this often.
pub const MAX_NEW_BOOTS: usize = 2;
/// Only this much of the budget is shared out, since a probe can only estimate its time.
const PLANNED_SHARE: f64 = 0.92;
/// A probe is stopped after this many times its share, or its time on OLD, and a while more.
const OVERRUN: (f64, f64) = (3.0, 60.0);

pub struct Probing {
    /// What the case saw before its first probe.
    observation: Observation,
    folder: PathBuf,
    waiting: VecDeque<&'static ProbeInfo>,
    /// Each has its section in the log of the current boot, if it ran on that.
    ended: Vec<(ProbeRun, Option<usize>)>,
    can: Abilities,
    deaths: usize,
    /// Why the probes ended early, other than by a death.
    failure: Option<NotRun>,
}

impl Probing {
    /// `log` is the path of the case's log.
    pub fn new(case: &Case, observation: Observation, log: &Path) -> Self {
        let is_chosen = |probe: &&ProbeInfo| {
            probe.name == BASICS || case.probes.iter().any(|it| it.0.contains(probe.name))
        };
        Self {
            observation,
            folder: model::support::places::absolute(
                &log.with_file_name(case_files::PROBE_REQUESTS),
            ),
            waiting: PROBES.iter().filter(is_chosen).collect(),
            ended: Vec::new(),
            can: Abilities::default(),
            deaths: 0,
            failure: None,
        }
    }

    /// Runs probes until none is left, or the server has failed.
    pub async fn run(
        &mut self,
        to_check: &CaseToCheck<'_>,
        server: &mut Server,
        session: Session,
    ) -> Option<ServerFailure> {
        let CaseToCheck { executor, case, .. } = *to_check;
        let (connection, flags, budget) =
            (session.into_connection(), case.all_flags(), case.timeouts.probes.as_secs());
        let routes =
            self.observation.run.as_ref().map(|run| run.surface.routes.clone()).unwrap_or_default();
        let is_gentle = !server.is_ours() && executor.settings.probes.is_none();
        while let Some(probe) = self.waiting.pop_front() {
            let can = self.can.clone();
            let left_out = |it: &ProbeInfo| match it.name {
                BASICS => None,
                name if !probes::applies(name, &can) => Some(ProbeEnd::DoesNotApply),
                _ => (is_gentle && !it.is_gentle).then_some(ProbeEnd::NotAllowed),
            };
            if let Some(end) = left_out(probe) {
                self.leave_out(probe, end);
                continue;
            }
            executor.progress(&case.name)(Activity::Checking(format!("the {} probe", probe.name)));
            let later: u32 =
                self.waiting.iter().filter(|it| left_out(it).is_none()).map(|it| it.weight).sum();
            let share = (PLANNED_SHARE * budget as f64 - self.seconds()).max(0.0)
                * f64::from(probe.weight)
                / f64::from(probe.weight + later).max(1.0);
            let earlier = to_check
                .earlier_answers
                .probes
                .iter()
                .find(|it| it.name == probe.name && it.budget == budget);
            let limit = earlier.map_or(share, |it| it.seconds.max(share)) * OVERRUN.0
                + OVERRUN.1.max(case.timeouts.request.as_secs_f64() * 1.5);

            let target = Target {
                server: &connection,
                flags: &flags,
                routes: &routes,
                is_gentle,
                folder: self.folder.clone(),
                can: &can,
            };
            let section = server.begin_section().await;
            let prober =
                Prober::new(&target, probe.name, earlier, share, server.memory_gauge().ok());
            let work = clock::timeout(
                Duration::from_secs_f64(limit),
                Box::pin(probes::run(probe.name, &prober)),
            );
            let (end, stop) = match unless_stopped(executor, server, work).await {
                Ok(found) => {
                    let end =
                        if found.is_some() { ProbeEnd::Finished } else { ProbeEnd::OutOfTime };
                    self.can = found.flatten().unwrap_or(can.clone());
                    (end, verify_working(to_check, server, &prober).await.err())
                }
                Err(stop) => (ProbeEnd::Finished, Some(stop)),
            };
            let mut run = prober.finish().unwrap_or_else(|fault: MachineFault| {
                self.failure = Some(fault.into());
                ProbeRun::default()
            });
            (run.result.end, run.result.budget) = (end, budget);
            self.ended.push((run, Some(section)));
            match stop {
                Some(Stop::Failed(failure)) => return Some(failure),
                Some(Stop::Interrupted) => self.failure = Some(NotRun::Interrupted),
                None => {}
            }
            if self.failure.is_some() {
                break;
            }
        }
        None
    }

    fn leave_out(&mut self, probe: &ProbeInfo, end: ProbeEnd) {
        let result = ProbeResult { name: probe.name.to_owned(), end, ..ProbeResult::default() };
        self.ended.push((ProbeRun { result, ..ProbeRun::default() }, None));
    }

    fn seconds(&self) -> f64 {
        self.ended.iter().map(|(run, _)| run.result.seconds).sum()
    }

    /// Gives each probe of a boot its part of that boot's log, and the last one the server's failure.
    pub fn end_boot(&mut self, log: Option<CapturedLog>, failure: Option<ServerFailure>) {
        let report = log.map(|log| log.report).unwrap_or_default();
        for (run, section) in &mut self.ended {
            if let Some(section) = section.take() {
                run.findings = report
                    .findings
                    .iter()
                    .filter(|it| it.section == Some(section))
                    .cloned()
                    .collect();
            }
        }
        if let (Some(failure), Some((run, _))) = (failure, self.ended.last_mut()) {
            let logged = run
                .findings
                .iter()
                .find(|it| it.severity == model::Severity::Error && !run.has_errors);
            let cause = report.root_cause.map(|cause| cause.text()).filter(|_| !failure.is_hang());
            run.death = cause
                .or(logged.filter(|_| !failure.is_hang()).map(|it| it.text()))
                .or(Some(failure.to_string()));
            run.result.end = ProbeEnd::KilledTheServer;
            self.deaths += 1;
        }
    }

    /// Returns the name of the probe that killed the server, if others wait for a new boot.
    pub fn needs_boot_after(&self) -> Option<&str> {
        let is_ours = self.observation.run.as_ref().is_ok_and(|run| run.is_ours);
        let any_applies = self.waiting.iter().any(|it| probes::applies(it.name, &self.can));
        let (last, _) =
            self.ended.last().filter(|_| is_ours && any_applies && self.failure.is_none())?;
        (self.deaths <= MAX_NEW_BOOTS).then_some(&last.result.name)
    }

    /// Returns the case's observation, with its probes.
    pub fn finish(mut self) -> Observation {
        while let Some(probe) = self.waiting.pop_front() {
            let is_moot = self.can.first_call.is_some() && !probes::applies(probe.name, &self.can);
            self.leave_out(
                probe,
                if is_moot { ProbeEnd::DoesNotApply } else { ProbeEnd::Prevented },
            );
        }
        self.observation.timings.probes = self.seconds();
        self.observation.seconds += self.seconds();
        self.remove_unused_files();
        match (&mut self.observation.run, self.failure) {
            (Ok(run), None) => run.probes = self.ended.into_iter().map(|(run, _)| run).collect(),
            (Ok(run), Some(NotRun::Interrupted)) => run.was_interrupted = true,
            (run, failure) => *run = failure.map_or(run.clone(), Err),
        }
        self.observation
    }

    fn remove_unused_files(&self) {
        let runs = || self.ended.iter().map(|(run, _)| run);
        let of_rules =
            runs().flat_map(|run| &run.result.rules).filter_map(|rule| rule.curl.as_ref());
        let curls: Vec<&String> =
            of_rules.chain(runs().filter_map(|run| Some(&run.suspect.as_ref()?.1))).collect();
        for file in std::fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            if !curls.iter().any(|curl| curl.contains(&*file.file_name().to_string_lossy())) {
                let _ = std::fs::remove_file(file.path());
            }
        }
        // This fails, rightly, unless the folder is empty.
        let _ = std::fs::remove_dir(&self.folder);
    }
}

/// Sends the first request again, so that a server which a probe has broken is blamed on that probe.
async fn verify_working(
    to_check: &CaseToCheck<'_>,
    server: &mut Server,
    prober: &Prober<'_>,
) -> Result<(), Stop> {
    let executor = to_check.executor;
    let again = async {
        let call = prober.can.first_call.as_ref()?;
        prober.try_send("the first request, sent again", call).await.err()
    };
    let problem = unless_stopped(executor, server, Box::pin(again)).await?;
    if problem.is_some() || prober.has_failures() {
        server.has_failed_request = true;
        server.read_log_until_quiet(AFTER_AN_ERROR).await;
        let is_unanswered = problem.as_ref().is_some_and(|it| it.unanswered);
        executor
            .interrupt
            .run_until_cancelled(server.verify_alive(is_unanswered))
            .await
            .ok_or(Stop::Interrupted)??;
    }
    let broken = |it: judge::rules::Problem| {
        ServerFailure::Unhealthy(format!(
            "a request that it answered before now gets {}",
            it.describe(false)
        ))
    };
    problem.map_or(Ok(()), |it| Err(broken(it).into()))
}

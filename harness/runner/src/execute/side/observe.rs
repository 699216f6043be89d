//! Makes the observation of a side's current case.

use model::{Build, CapturedLog, Finding, NotRun, Observation, ServerRun, Severity, Timings};

use super::{BootContext, SideRunner};
use crate::engine::weights;
use crate::execute::case_checks::{CaseChecks, served_names};
use crate::execute::observer::observation_of;
use crate::execute::reproduce;

impl SideRunner<'_> {
    /// Puts together what the current case saw of its server.
    pub(super) fn observe_case(
        &self,
        boot: &BootContext,
        seen: CaseChecks,
        mut log: Option<CapturedLog>,
    ) -> Observation {
        let planned = &self.remaining[0];
        let (mut earlier_warnings, mut logged) = (Vec::new(), String::new());
        if let Some(CapturedLog { report, .. }) = &mut log {
            let is_earlier =
                |it: &mut Finding| it.section.is_some_and(|at| at < seen.first_section);
            let earlier = report.findings.extract_if(.., is_earlier);
            earlier_warnings
                .extend(earlier.filter(|it| it.severity == Severity::Warning).map(|it| it.text()));
            logged.extend(report.findings.iter().map(Finding::text));
            logged.extend(report.root_cause.iter().map(|it| it.text()));
        }
        let case = self.current_case(boot);
        let model =
            seen.model.clone().or(served_names(&case).into_iter().next()).or(case.model.clone());
        let script = reproduce::script(
            &case,
            &planned.checks,
            &seen.checks,
            &boot.launch_script,
            &model.unwrap_or_default(),
            &self.executor.secrets,
        );
        let run = ServerRun {
            is_ours: boot.is_ours,
            is_forwarded: boot.is_forwarded,
            became_ready: boot.seconds.is_some(),
            failure: seen.failure,
            log,
            session_error: seen.session_error,
            checks: seen.checks,
            probes: Vec::new(),
            served_version: seen.version,
            surface: seen.surface,
            earlier_warnings,
            was_suspended: seen.was_suspended,
            was_interrupted: seen.was_interrupted,
            shared_with: (case.name != boot.first_case).then(|| boot.first_case.clone()),
            script,
        };
        let mut observation = self.observation(boot, Ok(run));
        observation.expectations.has_private_checks =
            planned.checks.iter().any(|it| it.is_private());
        observation.private_texts =
            planned.checks.iter().flat_map(|it| it.private_texts_in(&logged)).collect();
        observation.setup.model = case.model.or(seen.model);
        observation.timings.checks = seen.seconds;
        observation.seconds += seen.seconds;
        observation
    }

    pub(super) fn observation(
        &self,
        boot: &BootContext,
        run: Result<ServerRun, NotRun>,
    ) -> Observation {
        let (case, discovered) = (self.current_case(boot), boot.discovered.as_ref());
        let engine = discovered.map_or(self.prepared.backend.engine(), |it| &it.engine);
        let unknown_options = engine.installed.unknown_options(&case.args, case.env.keys());
        let prepare = self.prepared.seconds + discovered.map_or(0.0, |it| it.preparation);
        let mut base = observation_of(&case, run);
        base.setup.revision = weights::commit(&case, engine).or(base.setup.revision);
        Observation {
            gpus: boot.gpus.clone(),
            build: Some(Build { unknown_options, ..engine.build.clone() }),
            seconds: prepare + boot.seconds.unwrap_or_default(),
            timings: Timings {
                prepare,
                wait: self.waited + discovered.map_or(0.0, |it| it.waited),
                boot: boot.seconds,
                ..Timings::default()
            },
            notes: boot.notes.clone(),
            ..base
        }
    }
}

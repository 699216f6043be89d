//! What is known of one launch of the server.

use model::{BootPhase, Finding, LogOutcome, LogReport, Phase, SCHEMA, Severity};

use super::cause::{ExitKind, LoggedErrors};
use super::digest::Digest;
use super::facts::Statements;
use super::failure::{self, Fatality, LoggedError};
use super::findings::FindingSet;
use super::harmless::{self, Processors};
use super::noise;
use super::prefix::{Level, Line};
use super::record::{Record, Stamp};
use super::routes::Routes;
use super::timeline::Timeline;
use super::wording::digest_1::DIGEST_1_NOISE;
use super::wording::events::{LogEvent, tracing_seconds};
use super::wording::failures::cuda_fault;
use super::wording::noise::Noise;

const MAX_LATE_WARNINGS: usize = 64;

#[derive(Clone, Default)]
pub struct Boot {
    pub failures: LoggedErrors,
    pub timeline: Timeline,
    pub routes: Routes,
    pub findings: FindingSet,
    statements: Statements,
    processors: Processors,
    is_launched: bool,
    has_routes: bool,
    has_served: bool,
    /// True once the log itself shows the HTTP server starting.
    pub shows_start: bool,
    /// These warnings came after the server began to stop, so they belong to the next boot, if any.
    late_warnings: Vec<Finding>,
}

impl Boot {
    pub fn stamp(&self, line: u64, section: Option<usize>) -> Stamp {
        let phase = if self.failures.is_dying() || self.failures.is_stopping() {
            Phase::Shutdown
        } else if self.failures.is_ready() {
            Phase::Serving
        } else {
            Phase::Boot
        };
        let boot_phase = Some(self.timeline.phase()).filter(|phase| *phase > BootPhase::Starting);
        Stamp { line, phase, boot_phase, section, since_digest: 1 }
    }

    pub fn is_launched(&self) -> bool {
        self.is_launched
    }

    /// Returns true if a launch line now would be another boot's.
    pub fn is_under_way(&self) -> bool {
        self.failures.is_ready()
            || self.failures.is_dying()
            || self.is_launched && self.failures.has_probably_ended()
            || self.timeline.phase() > BootPhase::StartingWorkers
    }

    /// Starts the boot after this one.
    pub fn next(&mut self) -> Self {
        let mut next = Self { findings: self.findings.emptied(), ..Self::default() };
        for warning in self.late_warnings.drain(..) {
            next.findings.add(Finding { phase: Phase::Boot, ..warning });
        }
        next
    }

    pub fn note_line(&mut self, line: &Line, number: u64, event: Option<LogEvent>) {
        let is_booting = !self.failures.is_ready() && !self.failures.is_dying();
        if is_booting && let Some(second) = line.header.and_then(|header| header.second_of_day) {
            self.timeline.tick(second);
        }
        // With its start cut off, a log may still give the version when the engine dies.
        if !self.failures.is_ready() || !self.is_launched && event.is_none() {
            self.statements.note(line.text, line.header);
        }
        let is_ordinary = line.header.is_some_and(|header| header.level <= Level::Info);
        if is_ordinary && !matches!(event, Some(LogEvent::Stop | LogEvent::Teardown)) {
            self.failures.went_on(line.writer, &mut self.findings);
        }
        if is_booting && let Some(event) = event {
            self.processors.note(line.text, number, event);
        }
        self.shows_start |=
            matches!(event, Some(LogEvent::ServerStart | LogEvent::Routes | LogEvent::Ready));
        match event {
            Some(LogEvent::Launch) => {
                self.is_launched = true;
                self.enter(BootPhase::Configuring, number);
            }
            Some(LogEvent::Enter(phase)) if is_booting => {
                self.enter(phase, number);
                if let Some(seconds) = tracing_seconds(line.text) {
                    self.timeline.count_as_compiling(seconds);
                }
            }
            Some(LogEvent::Routes) => self.has_routes = true,
            None if self.has_routes && is_booting => self.routes.note(line.text),
            Some(LogEvent::Ready) => self.failures.became_ready(number),
            Some(LogEvent::Answered) => {
                self.failures.became_ready(number);
                self.failures.answered(number);
            }
            Some(LogEvent::AnsweredBadly) => self.has_served = true,
            Some(LogEvent::Statistics) => {
                // An old engine reports statistics while the API server is still starting.
                if self.has_routes || !self.is_launched {
                    self.failures.became_ready(number);
                }
                self.failures.ticked(number, &mut self.findings);
            }
            Some(LogEvent::Stop) => self.failures.asked_to_stop(number),
            _ => {}
        }
        if matches!(event, Some(LogEvent::Stop | LogEvent::Teardown)) {
            self.late_warnings.clear();
            self.failures.signals.note(line.text, number);
        }
    }

    fn enter(&mut self, phase: BootPhase, number: u64) {
        if self.timeline.enter(phase, number) {
            self.failures.ticked(number, &mut self.findings);
        }
    }

    pub fn note_record(&mut self, record: Record) {
        if failure::is_error(&record) {
            self.note_error(record);
        } else if record.level == Some(Level::Warning) && !record.text.is_empty() {
            self.note_warning(record);
        }
    }

    fn note_error(&mut self, record: Record) {
        self.late_warnings.clear();
        let noise = noise::classify(&record, true);
        let mut failure = LoggedError::of(record);
        if failure.while_serving && !self.is_launched && failure.finding.phase == Phase::Boot {
            failure.finding.phase = Phase::Serving;
        }
        match noise {
            Some(Noise::Harmless | Noise::StaleCache) => {
                let severity = Severity::Warning;
                self.findings.add(Finding { severity, host_noise: true, ..failure.finding });
            }
            Some(_) if failure.fatality <= Fatality::Perhaps => {
                self.findings.add(Finding { host_noise: true, ..failure.finding });
            }
            _ => self.failures.add(failure, &mut self.findings),
        }
    }

    fn note_warning(&mut self, record: Record) {
        let host_noise = noise::classify(&record, false).is_some();
        let is_optional_module = failure::is_optional_module(&record);
        let Record { stamp, text: mut message, origin, .. } = record;
        message.truncate(message.trim_end().len());
        let is_stored = !host_noise && stamp.phase == Phase::Boot;
        let absent_from_digest_1 = is_stored
            && (stamp.since_digest > 1
                || DIGEST_1_NOISE.is_match(&format!("{origin} {message}"))
                    && cuda_fault(&message).is_none());
        let warning = Finding {
            severity: Severity::Warning,
            phase: stamp.phase,
            message,
            count: 1,
            line: stamp.line,
            host_noise,
            absent_from_digest_1,
            absent_from_digest_2: is_stored && stamp.since_digest > 2,
            is_optional_module,
            section: stamp.section,
            ..Finding::default()
        };
        if stamp.phase == Phase::Shutdown && self.late_warnings.len() < MAX_LATE_WARNINGS {
            self.late_warnings.push(warning.clone());
        }
        self.findings.add(warning);
    }

    pub fn finish(mut self, exit_kind: ExitKind) -> LogReport {
        let is_ready = self.failures.is_ready();
        let death = self.failures.finish(exit_kind, &mut self.findings);
        let has_served = is_ready
            || exit_kind == ExitKind::Unknown
                && (self.has_served || death.as_ref().is_some_and(|death| death.while_serving));
        let outcome = match &death {
            Some(_) if has_served => LogOutcome::DiedServing,
            Some(_) => LogOutcome::BootFailed,
            None if is_ready => LogOutcome::Ready,
            None => LogOutcome::Unknown,
        };
        let mut root_cause = death.and_then(|death| death.cause);
        if has_served && let Some(cause) = &mut root_cause {
            cause.boot_phase = None;
        }
        let (mut findings, omitted) = self.findings.finish();
        harmless::demote(&mut findings, &self.processors, outcome == LogOutcome::BootFailed);
        let stated = self.statements.finish();
        let mut report = LogReport {
            schema: SCHEMA,
            version: stated.version,
            outcome,
            root_cause,
            findings,
            findings_omitted: omitted.count,
            omitted_warnings: omitted.warnings,
            facts: stated.facts,
            settings: Some(stated.settings.finish()),
            measurements: stated.measurements,
            compile_cache: stated.compile_cache,
            timeline: self.timeline.finish(),
            snapshot: String::new(),
            digest_1_facts: Some(stated.digest_1_facts),
            earlier_failures: None,
        };
        report.snapshot = Digest::of(&report).body();
        report
    }
}

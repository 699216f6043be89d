//! Tells the errors that a server survived from those that it died of, and picks the root cause.
//!
//! An error waits here until the log shows the server going on. What still waits when the server
//! is dead is part of that death, and the failure of the best rank, then the earliest, is its cause.

use model::{RootCause, Severity};

use super::failure::{CauseRank, Fatality, LoggedError, quotes};
use super::findings::FindingSet;
use super::fingerprint::fingerprint;
use super::prefix::Writer;
use super::signals::Signals;
use super::wording::causes::{Advice, Blame, FAILED_LISTING, advice, advice_by_place};
use super::wording::failures::Role;
use super::wording::noise::is_failed_listing;

const MAX_WAITING_ERRORS: usize = 32;

/// Says how a watched process ended, if the harness knows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ExitKind {
    #[default]
    Unknown,
    /// It ran until the harness stopped it.
    Stopped,
    Died,
}

pub struct Death {
    pub cause: Option<RootCause>,
    pub while_serving: bool,
}

#[derive(Clone, Default)]
pub struct LoggedErrors {
    waiting: Vec<LoggedError>,
    /// The first line that shows for certain that the engine is dead.
    death: Option<u64>,
    /// At this line the engine began to dump its state, which it never survives.
    dump: Option<u64>,
    pub signals: Signals,
    ready: Option<u64>,
    /// At this line a running server was asked to stop.
    stop: Option<u64>,
    /// The two latest lines at which the engine was seen at work, the latest first.
    ticks: [u64; 2],
    /// The latest line at which a request was answered well.
    answer: u64,
}

impl LoggedErrors {
    pub fn is_dying(&self) -> bool {
        self.death.is_some()
    }

    pub fn is_ready(&self) -> bool {
        self.ready.is_some()
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.is_some()
    }

    pub fn has_probably_ended(&self) -> bool {
        self.waiting.iter().any(|failure| failure.fatality >= Fatality::InBoot)
    }

    /// Returns true if the boot failed or the server died, as far as the log has shown.
    pub fn has_failed(&self) -> bool {
        self.is_dead() || !self.is_ready() && self.has_probably_ended()
    }

    pub fn died(&mut self, line: u64) {
        self.death = Some(self.death.map_or(line, |known| known.min(line)));
    }

    pub fn asked_to_stop(&mut self, line: u64) {
        if self.is_ready() {
            self.stop = Some(self.stop.map_or(line, |known| known.min(line)));
        }
    }

    pub fn became_ready(&mut self, line: u64) {
        self.ready.get_or_insert(line);
    }

    pub fn answered(&mut self, line: u64) {
        if !self.is_dying() {
            self.answer = line;
        }
    }

    pub fn ticked(&mut self, line: u64, findings: &mut FindingSet) {
        if !self.is_dying() {
            self.ticks = [line, self.ticks[0]];
            self.release_survived(findings, None);
        }
    }

    /// A process that goes on with its ordinary messages has survived its own lesser errors.
    pub fn went_on(&mut self, writer: Writer, findings: &mut FindingSet) {
        if !self.waiting.is_empty() && !self.is_dying() {
            self.release_survived(findings, Some(writer));
        }
    }

    pub fn add(&mut self, failure: LoggedError, findings: &mut FindingSet) {
        let line = failure.finding.line;
        match failure.role {
            Some(Role::Interrupt) => self.asked_to_stop(line),
            // uvicorn reports its start-up as complete before it opens the port.
            Some(Role::BindFailure) => self.ready = None,
            Some(Role::Dump) => self.dump = self.dump.or(Some(line)),
            _ => {}
        }
        if failure.fatality == Fatality::Certainly {
            self.died(line);
        }
        if self.is_survived(&failure) {
            return add_survived(failure, findings);
        }
        self.waiting.push(failure);
        if self.waiting.len() > MAX_WAITING_ERRORS
            && let Some(at) = (0..self.waiting.len()).max_by_key(|at| self.rank(&self.waiting[*at]))
        {
            let least = self.waiting.remove(at);
            if !self.is_dead() {
                add_survived(least, findings);
            }
        }
    }

    /// Returns `None` if the server lived, in which case every error is among the findings.
    pub fn finish(mut self, exit_kind: ExitKind, findings: &mut FindingSet) -> Option<Death> {
        self.release_survived(findings, None);
        // The log is not read after warmcheck stops the server, so an engine seen dying died by itself.
        let is_dead = exit_kind == ExitKind::Died
            || exit_kind == ExitKind::Stopped && self.is_dying()
            || self.is_dead()
            || self.waiting.iter().any(|failure| self.ends_the_log(failure, exit_kind));
        if !is_dead {
            self.waiting.into_iter().for_each(|failure| add_survived(failure, findings));
            return None;
        }
        let while_serving = self.waiting.iter().any(|failure| failure.while_serving);
        let best = self.waiting.iter().min_by_key(|failure| self.rank(failure));
        if let Some(signal) = self.signals.cause_in_place_of(best, self.is_ready()) {
            return Some(Death { cause: Some(signal), while_serving: self.is_ready() });
        }
        let cause = best.map(|failure| {
            let advice = advice_for(failure, findings);
            RootCause {
                hint: advice.map(|advice| advice.hint.to_owned()),
                machine_fault: advice.is_some_and(|advice| advice.blame == Blame::Machine),
                other_errors: self.errors_beside(failure),
                ..failure.cause.clone()
            }
        });
        Some(Death { cause, while_serving })
    }

    /// Returns the exceptions of a death that do not repeat, wrap or follow from its `cause`.
    fn errors_beside(&self, cause: &LoggedError) -> Vec<String> {
        let mut errors = cause.cause.other_errors.clone();
        for other in &self.waiting {
            let (message, cause_message) = (&other.cause.message, &cause.cause.message);
            let is_own =
                other.cause.exception.is_some() && self.rank(other).0 <= CauseRank::OtherException;
            let is_repeat = quotes(message, cause_message)
                || quotes(cause_message, message)
                // Each rank reports one fault with amounts of its own.
                || other.writer != cause.writer && fingerprint(message) == fingerprint(cause_message);
            if is_own && !is_repeat && !errors.contains(&other.cause.text()) {
                errors.push(other.cause.text());
            }
        }
        errors
    }

    /// Returns true if the server is surely dead, and not because it was asked to stop.
    fn is_dead(&self) -> bool {
        self.end().is_some_and(|end| self.stop.is_none_or(|stop| end < stop))
    }

    /// Returns the first line from which the engine was beyond saving.
    fn end(&self) -> Option<u64> {
        self.death.into_iter().chain(self.dump).min()
    }

    /// Returns true if the log's silence after this failure means that the server is dead.
    fn ends_the_log(&self, failure: &LoggedError, exit_kind: ExitKind) -> bool {
        let is_unwatched = exit_kind == ExitKind::Unknown;
        if self.is_ready() {
            let before_stop = self.stop.is_none_or(|stop| failure.finding.line < stop);
            return failure.fatality == Fatality::Probably && is_unwatched && before_stop;
        }
        failure.fatality >= Fatality::InBoot
            || is_unwatched && failure.cause.exception.is_some() && !failure.while_serving
    }

    fn is_survived(&self, failure: &LoggedError) -> bool {
        let passed = |line: u64| line > failure.last_line;
        let booted = self.ready.is_some_and(passed);
        match failure.fatality {
            Fatality::Never => self.end().is_none_or(|end| failure.finding.line < end),
            Fatality::Certainly => false,
            _ if failure.cause_rank > CauseRank::Abort && failure.fatality != Fatality::InBoot => {
                booted || passed(self.ticks[0]) || passed(self.answer)
            }
            // Other ranks may get one step further, and /health may go on answering.
            Fatality::InBoot => booted || passed(self.ticks[1]),
            _ => booted || passed(self.ticks[1]) || passed(self.answer),
        }
    }

    fn release_survived(&mut self, findings: &mut FindingSet, going_on: Option<Writer>) {
        let is_over = |this: &Self, failure: &LoggedError| {
            failure.fatality == Fatality::Perhaps && going_on == Some(failure.writer)
                || this.is_survived(failure)
        };
        while let Some(at) = self.waiting.iter().position(|failure| is_over(self, failure)) {
            add_survived(self.waiting.remove(at), findings);
        }
    }

    fn rank(&self, failure: &LoggedError) -> (CauseRank, u64) {
        let line = failure.finding.line;
        let is_late = self.death.is_some_and(|death| line > death);
        let is_surely_fatal =
            failure.fatality == Fatality::Certainly || failure.cause_rank <= CauseRank::Abort;
        let only_saw_an_exit = failure.cause.exception.as_deref() == Some("CalledProcessError");
        let cause_rank = match failure.cause_rank {
            _ if failure.is_from_other_program && (is_late || only_saw_an_exit) => {
                CauseRank::Wrapper
            }
            CauseRank::OtherException if is_late && failure.fatality != Fatality::Probably => {
                CauseRank::Consequence
            }
            CauseRank::Consequence => CauseRank::Consequence,
            _ if is_late && !is_surely_fatal => CauseRank::Cleanup,
            cause_rank => cause_rank,
        };
        (cause_rank, line)
    }
}

/// A file may be missing only because a download failed earlier, which is then the better hint.
fn advice_for(failure: &LoggedError, findings: &FindingSet) -> Option<Advice> {
    let own = advice(&failure.cause.text())
        .or_else(|| advice(&failure.context))
        .or_else(|| advice_by_place(&failure.cause.frames))?;
    if !matches!(own.blame, Blame::MissingFile | Blame::MissingWeights) {
        return Some(own);
    }
    for error in findings.host_noise().filter(|finding| finding.severity == Severity::Error) {
        if let Some(download) = advice(&error.text()).filter(|it| it.blame == Blame::Machine) {
            return Some(download);
        }
    }
    let listing_failed = findings
        .host_noise()
        .any(|finding| is_failed_listing(finding.headline.as_ref().unwrap_or(&finding.message)));
    Some(if own.blame == Blame::MissingWeights && listing_failed { FAILED_LISTING } else { own })
}

fn add_survived(mut failure: LoggedError, findings: &mut FindingSet) {
    // What a shell or a launcher said is no error of a server that went on.
    if failure.fatality == Fatality::Probably && failure.cause.frames.is_empty() {
        failure.finding.severity = Severity::Warning;
    }
    findings.add(failure.finding);
}

//! The reader itself, for a finished log and for one that a watched server is still writing.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Read};

use model::{BootPhase, EarlierFailures, LogOutcome, LogReport, Phase};

use super::assembler::Assembler;
use super::boot::Boot;
use super::cause::ExitKind;
use super::failure::{self, Fatality};
use super::findings::FindingSet;
use super::json::{self, JsonExport};
use super::lines::{LineReader, without_colour};
use super::prefix::{Line, PrefixParser};
use super::progress::ProgressTracker;
use super::record::Stamp;
use super::wording::events::{EVENTS, LogEvent};

/// An unfinished line that is longer than this is not a progress bar.
const MAX_BAR_BYTES: usize = 1024;

/// Tells the reader what the harness knows and the log may not say. It applies at the point fed so far.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    /// `/health` answered: the boot ends here at the latest.
    Ready,
    /// Records that begin from here on belong to this section.
    Section(usize),
    /// The harness is stopping the server, so what follows is ignored.
    Stop,
    /// The process exited by itself.
    Died,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LiveStatus {
    pub phase: BootPhase,
    pub ready: bool,
    /// True once the log itself shows the HTTP server starting, whatever [`Mark::Ready`] says.
    pub shows_start: bool,
    /// True if the log shows that someone asked the server to stop.
    pub stopping: bool,
    /// True if the engine is dead or the boot has surely failed, though the API process may live on.
    pub dying: bool,
    /// True if the latest news is that a kernel is being built, which takes minutes and logs nothing.
    pub is_building_kernel: bool,
    /// This grows with each line unlike those before, and with each step of a progress bar.
    pub novelty: u64,
}

#[derive(Default)]
pub struct LogReader {
    lines: LineReader,
    state: ReaderState,
}

#[derive(Default)]
struct ReaderState {
    prefixes: PrefixParser,
    assembler: Assembler,
    progress: ProgressTracker,
    boot: Boot,
    /// What came before the first launch line. In a log with stderr before stdout, that is the boot's end.
    unlaunched: Option<Boot>,
    /// The latest of the earlier boots that failed.
    failed_boot: Option<Boot>,
    failed_boots: u64,
    /// Set while the lines are those of an indented JSON document.
    export: Option<JsonExport>,
    line: u64,
    section: Option<usize>,
    /// This section starts once the unfinished line has ended.
    next_section: Option<usize>,
    /// A watched server has one boot: a restart must not hide its death.
    is_watched: bool,
    exit_kind: ExitKind,
    is_stopped: bool,
    is_building_kernel: bool,
}

/// Reads a whole log.
pub fn read(mut source: impl Read) -> std::io::Result<LogReport> {
    let mut reader = LogReader::new();
    let mut buffer = vec![0; 1 << 16];
    loop {
        match source.read(&mut buffer) {
            Ok(0) => return Ok(reader.finish()),
            Ok(length) => reader.feed(&buffer[..length]),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

impl LogReader {
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes a reader for a server whose cases expect errors that contain the `expected` texts.
    pub fn expecting(expected: Vec<String>) -> Self {
        let mut reader = Self::new();
        reader.state.boot.findings = FindingSet::expecting(expected.into());
        reader
    }

    /// Reports on the log as if the server were stopped now, and goes on reading. Later reports
    /// leave out the findings of the sections that this one holds.
    pub fn report_so_far(&mut self) -> LogReport {
        let (mut assembler, mut boot) = (self.state.assembler.clone(), self.state.boot.clone());
        assembler.close_all();
        for record in assembler.take_closed() {
            boot.note_record(record);
        }
        self.state.boot.findings.forget_sections();
        boot.finish(ExitKind::Stopped)
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        if self.state.is_stopped {
            return;
        }
        self.lines.feed(bytes, &mut |number, text| self.state.take(number, text));
        let unfinished = self.lines.unfinished();
        if unfinished.len() < MAX_BAR_BYTES && unfinished.contains(&b']') {
            let mut cleaned = Vec::new();
            let text = String::from_utf8_lossy(without_colour(unfinished, &mut cleaned));
            self.state.progress.note_bar(PrefixParser::default().parse(&text).text);
        }
    }

    pub fn mark(&mut self, mark: Mark) {
        let state = &mut self.state;
        if state.is_stopped {
            return;
        }
        state.is_watched = true;
        match mark {
            Mark::Ready => state.boot.failures.became_ready(state.line + 1),
            Mark::Section(section) if self.lines.unfinished().is_empty() => {
                state.section = Some(section);
            }
            Mark::Section(section) => state.next_section = Some(section),
            Mark::Died => state.exit_kind = ExitKind::Died,
            Mark::Stop => {
                self.lines.flush(&mut |number, text| state.take(number, text));
                state.is_stopped = true;
                if state.exit_kind == ExitKind::Unknown {
                    state.exit_kind = ExitKind::Stopped;
                }
            }
        }
    }

    pub fn status(&self) -> LiveStatus {
        let ReaderState { boot, progress, .. } = &self.state;
        LiveStatus {
            phase: boot.timeline.phase(),
            ready: boot.failures.is_ready(),
            shows_start: boot.shows_start,
            stopping: boot.failures.is_stopping(),
            dying: boot.failures.is_dying(),
            is_building_kernel: self.state.is_building_kernel,
            novelty: progress.novelty(),
        }
    }

    /// Returns the server's routes, if its log has listed them all.
    pub fn routes(&self) -> Option<&BTreeSet<String>> {
        self.state.boot.routes.whole()
    }

    pub fn finish(mut self) -> LogReport {
        self.lines.flush(&mut |number, text| self.state.take(number, text));
        self.state.end_export();
        self.state.assembler.close_all();
        self.state.note_closed();
        let ReaderState {
            boot, unlaunched, failed_boot, failed_boots, exit_kind, is_watched, ..
        } = self.state;
        let mut report = boot.finish(exit_kind);
        if let Some(root_cause) = failed_boot.and_then(|it| it.finish(ExitKind::Unknown).root_cause)
        {
            report.earlier_failures = Some(EarlierFailures { count: failed_boots, root_cause });
        }
        match unlaunched {
            Some(end) if report.outcome == LogOutcome::Unknown && !is_watched => {
                let LogReport { outcome, root_cause, .. } = end.finish(exit_kind);
                LogReport { outcome, root_cause, ..report }
            }
            _ => report,
        }
    }
}

impl ReaderState {
    fn take(&mut self, number: u64, text: &str) {
        if let Some(export) = &mut self.export {
            let is_inside = export.push(number, text);
            if is_inside && !export.is_full() {
                return;
            }
            self.end_export();
            if is_inside {
                self.export = Some(JsonExport::default());
                return;
            }
        } else if self.line == 0 && !self.is_watched {
            self.export = JsonExport::opened_by(text);
        }
        self.line = number;
        match json::unwrap(text) {
            Some(lines) => self.take_entry(&lines),
            None => self.take_plain(text),
        }
        if let Some(section) = self.next_section.take() {
            self.section = Some(section);
        }
    }

    fn end_export(&mut self) {
        let Some(export) = self.export.take() else { return };
        for (number, text) in export.into_entries() {
            self.line = number;
            self.take_entry(&text);
        }
    }

    fn take_entry(&mut self, lines: &str) {
        for line in lines.split(['\n', '\r']) {
            self.take_plain(line);
        }
    }

    fn take_plain(&mut self, text: &str) {
        let outer = self.prefixes.parse(text);
        // vLLM puts its process tag before the lines of a JSON formatter too.
        let entry = if outer.header.is_none() { json::unwrap(outer.text) } else { None };
        let Some(entry) = entry else { return self.take_line(&outer) };
        for text in entry.split(['\n', '\r']) {
            let mut line = self.prefixes.parse(text).written_by(&outer);
            line.since_digest = line.since_digest.max(2);
            self.take_line(&line);
        }
    }

    fn take_line(&mut self, line: &Line) {
        let is_bar = line.header.is_none() && self.progress.note_bar(line.text);
        let mut is_in_traceback = false;
        if !is_bar {
            let since_digest = line.since_digest;
            let stamp = Stamp { since_digest, ..self.boot.stamp(self.line, self.section) };
            let is_dying = self.boot.failures.is_dying();
            let mut death = None;
            if let Some(record) = self.assembler.push(line, stamp) {
                let last = record.trace.links.last();
                is_in_traceback =
                    last.is_some() && (line.header.is_some() || line.text.starts_with(' '));
                // A record stays open until its writer speaks again, which a dead one never does.
                let has_news = record.lines <= 1
                    || record.crash.is_some()
                    || last.is_some_and(|link| link.class.is_some() && link.line == self.line);
                if has_news && !is_dying && failure::fatality(record) == Fatality::Certainly {
                    death = Some(record.stamp.line);
                }
            }
            self.note_closed();
            if let Some(line) = death {
                self.boot.failures.died(line);
            }
        }
        if is_in_traceback || line.text.is_empty() {
            return;
        }
        let event = EVENTS.first(line.text).map(|found| *found.meaning);
        if event == Some(LogEvent::Launch) && !self.is_watched && self.boot.is_under_way() {
            self.assembler.close_all();
            self.note_closed();
            self.unlaunched = self.start_next_boot();
        }
        if !is_bar && !event.is_some_and(LogEvent::is_routine) {
            self.progress.note(line.text);
            self.is_building_kernel = event == Some(LogEvent::BuildsKernel);
        }
        self.boot.note_line(line, self.line, event);
    }

    /// Returns the boot that ended if it had no launch line, and remembers it if it failed.
    fn start_next_boot(&mut self) -> Option<Boot> {
        let next = self.boot.next();
        let ended = std::mem::replace(&mut self.boot, next);
        if !ended.is_launched() {
            return Some(ended);
        }
        if ended.failures.has_failed() {
            self.failed_boots += 1;
            self.failed_boot = Some(ended);
        }
        None
    }

    fn note_closed(&mut self) {
        for record in self.assembler.take_closed() {
            let is_after_the_end = record.stamp.phase == Phase::Shutdown && !self.is_watched;
            if is_after_the_end && failure::precedes_launch(&record) {
                self.start_next_boot();
            }
            self.boot.note_record(record);
        }
    }
}

//! Lines to records, for processes that write at once.
//!
//! vLLM repeats its header on each line of a record, so such a line goes to the open record with
//! the same writer and origin. A line with no header goes to the record that holds its writer's
//! bare output.

use model::Phase;

use super::prefix::{Header, Level, Line, Writer};
use super::record::{Record, Stamp};
use super::traceback::{MAX_PATH_BYTES, before_header, cut, is_frame, is_stray_exception};
use super::wording::failures::{OPENINGS, Opening, says_warm_up_failed, unlabelled_warning};

const MAX_OPEN_RECORDS: usize = 48;
/// A bare record is over when this many lines of others have passed.
const BARE_LINE_GAP: u64 = 64;

#[derive(Clone)]
struct Open {
    record: Record,
    /// The record takes this writer's lines that have no header.
    bare: Option<Writer>,
}

#[derive(Clone, Default)]
pub struct Assembler {
    /// The least recently written record comes first.
    open: Vec<Open>,
    closed: Vec<Record>,
    /// True if the last line that was not blank went to the last open record.
    last_is_current: bool,
}

impl Assembler {
    /// Returns the record that took the line, if one did.
    pub fn push(&mut self, line: &Line, stamp: Stamp) -> Option<&Record> {
        let taken = match line.header {
            Some(header) => self.push_logged(line, header, stamp),
            None => self.push_bare(line, stamp),
        };
        if !line.text.is_empty() || line.header.is_some() {
            self.last_is_current = taken;
        }
        if taken { self.open.last().map(|open| &open.record) } else { None }
    }

    pub fn close_all(&mut self) {
        self.close_where(|_| true);
    }

    pub fn take_closed(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.closed)
    }

    fn push_logged(&mut self, line: &Line, header: Header, stamp: Stamp) -> bool {
        let is_same_call = |Open { record, bare }: &Open| {
            let is_mid_trace =
                record.trace.awaits_exception() && record.level == Some(header.level);
            bare.is_none()
                && record.origin == header.origin
                && (is_mid_trace || !header.origin.is_empty())
        };
        let is_own = |open: &Open| open.record.writer == line.writer && is_same_call(open);
        // When two processes write at once, one line may get both tags and the next none.
        let lost_its_tag = |open: &Open| {
            line.writer.may_be(open.record.writer)
                && open.record.trace.awaits_exception()
                && is_same_call(open)
                && (line.text.starts_with(' ') || is_stray_exception(line.text))
        };
        let latest = |fits: &dyn Fn(&Open) -> bool| self.open.iter().rposition(fits);
        if let Some(at) = latest(&is_own).or_else(|| latest(&lost_its_tag))
            && self.open[at].record.goes_on_with(line.text)
        {
            self.move_to_end(at).push(stamp.line, line.text);
            return true;
        }
        // Processes without a tag share a writer, so one's line may interrupt another's traceback.
        self.close_where(|open| {
            (open.record.writer == line.writer || open.bare == Some(line.writer))
                && !open.record.trace.awaits_exception()
        });
        let is_notable = header.level > Level::Info
            || before_header(line.text).is_some()
            || stamp.phase == Phase::Boot && says_warm_up_failed(line.text);
        if is_notable {
            self.begin(line, stamp, None).push(stamp.line, line.text);
        }
        is_notable
    }

    fn push_bare(&mut self, line: &Line, stamp: Stamp) -> bool {
        let text = line.text;
        let mut holder = self.open.iter().rposition(|open| open.bare == Some(line.writer));
        let is_header = before_header(text).is_some();
        if let Some(at) = holder {
            let record = &self.open[at].record;
            let is_stale = stamp.line > record.last_line + BARE_LINE_GAP;
            if is_header && (record.crash.is_some() || !record.trace.takes_header()) || is_stale {
                self.close(at);
                holder = None;
            }
        }
        let cannot_open_record = is_header || text.is_empty() || text.starts_with("   ");
        if !cannot_open_record && let Some(found) = OPENINGS.first(text) {
            let said = found.group("said").unwrap_or(text);
            return self.open_with(*found.meaning, said, holder, line, stamp);
        }
        let is_trace = is_header || is_frame(text);
        if let Some(at) = holder {
            let record = &self.open[at].record;
            if record.level != Some(Level::Warning) || !record.trace.links.is_empty() {
                if record.crash.is_none() || !is_stray_exception(text) {
                    self.move_to_end(at).push(stamp.line, text);
                    return true;
                }
            } else if !is_trace && !record.text.contains('\n') {
                // A Python warning whose text starts on the next line.
                self.move_to_end(at).push(stamp.line, text);
                return true;
            }
            self.close(at);
        }
        if is_trace && self.adopt(line, is_header) {
            self.move_to_end(self.open.len() - 1).push(stamp.line, text);
            return true;
        }
        let is_notable = is_trace
            || is_stray_exception(text)
            || stamp.phase == Phase::Boot && !cannot_open_record && says_warm_up_failed(text);
        if is_notable {
            self.begin(line, stamp, Some(line.writer)).push(stamp.line, text);
        } else if stamp.phase != Phase::Serving
            && !cannot_open_record
            && let Some(since_digest) = unlabelled_warning(text, stamp.boot_phase.is_none())
        {
            let stamp = Stamp { since_digest: stamp.since_digest.max(since_digest), ..stamp };
            return self.open_with(Opening::Warning, text, None, line, stamp);
        }
        is_notable
    }

    fn open_with(
        &mut self,
        opening: Opening,
        said: &str,
        holder: Option<usize>,
        line: &Line,
        stamp: Stamp,
    ) -> bool {
        let held = holder.map(|at| (at, &self.open[at].record));
        let is_mid_trace = held.is_some_and(|(_, record)| record.trace.awaits_exception());
        match (opening, held) {
            (Opening::Preamble, _) if is_mid_trace => return false,
            (Opening::Crash(crash), Some((at, record)))
                if crash.is_native() && record.crash.is_some_and(|crash| crash.is_native()) =>
            {
                self.move_to_end(at).push_crash(stamp.line, said, crash);
                return true;
            }
            (Opening::Warning, _) if is_mid_trace => {}
            (_, Some((at, _))) => self.close(at),
            (_, None) => {}
        }
        let goes_on = opening != Opening::Warning || said.ends_with(':') && !is_mid_trace;
        let record = self.begin(line, stamp, goes_on.then_some(line.writer));
        match opening {
            Opening::Crash(crash) => record.push_crash(stamp.line, said, crash),
            Opening::Preamble => record.push(stamp.line, said),
            Opening::Warning => {
                record.level = Some(Level::Warning);
                record.origin =
                    cut(line.text.strip_suffix(said).unwrap_or(""), MAX_PATH_BYTES).to_owned();
                record.push(stamp.line, said);
            }
        }
        if !goes_on {
            self.close(self.open.len() - 1);
        }
        goes_on
    }

    /// Gives a bare traceback to the record just logged: not every logger repeats its header.
    fn adopt(&mut self, line: &Line, is_header: bool) -> bool {
        let Some(open) = self.open.last_mut() else { return false };
        let record = &open.record;
        // A traceback at DEBUG is ignored, so only one that repeats vLLM's header may count as such.
        let fits = self.last_is_current
            && open.bare.is_none()
            && (record.level != Some(Level::Debug) || record.origin.is_empty())
            && line.writer.may_be(record.writer)
            && if is_header {
                record.lines == 1 && record.frames().next().is_none()
            } else {
                record.trace.awaits_exception() && record.frames().next().is_none()
            };
        if fits {
            open.bare = Some(line.writer);
        }
        fits
    }

    fn begin(&mut self, line: &Line, stamp: Stamp, bare: Option<Writer>) -> &mut Record {
        if self.open.len() == MAX_OPEN_RECORDS {
            self.close(0);
        }
        self.open.push(Open { record: Record::new(line, stamp), bare });
        self.move_to_end(self.open.len() - 1)
    }

    /// Makes the record at `at` the most recently written.
    fn move_to_end(&mut self, at: usize) -> &mut Record {
        let last = self.open.len() - 1;
        if at < last {
            self.open[at..].rotate_left(1);
        }
        &mut self.open[last].record
    }

    fn close_where(&mut self, is_over: impl Fn(&Open) -> bool) {
        while let Some(at) = self.open.iter().position(&is_over) {
            self.close(at);
        }
    }

    fn close(&mut self, at: usize) {
        let Open { mut record, bare } = self.open.remove(at);
        self.last_is_current &= at < self.open.len();
        // A traceback that starts at the program's entry was uncaught, so it is split from the logged text.
        let has_entry = record.trace.link_from_entry().is_some();
        if bare.is_some() && record.level.is_some() && has_entry && !record.text.is_empty() {
            self.closed.push(Record {
                stamp: record.stamp,
                last_line: record.stamp.line,
                writer: record.writer,
                level: record.level.take(),
                origin: std::mem::take(&mut record.origin),
                text: std::mem::take(&mut record.text),
                ..Record::default()
            });
        }
        self.closed.push(record);
    }
}

//! One thing that a process said, with all its lines.

use model::{BootPhase, Frame, Phase};

use super::prefix::{Level, Line, Writer};
use super::traceback::{self, Traceback, append_line};
use super::wording::failures::CrashKind;
use super::wording::noise::quotes_any_reason;

const MAX_DUMP_FRAMES: usize = 64;
/// Two messages of one logging call share this many bytes at one end.
const SHARED_BYTES: usize = 12;

/// Records where the log stood when a record began.
#[derive(Debug, Clone, Copy, Default)]
pub struct Stamp {
    pub line: u64,
    pub phase: Phase,
    /// `None` until the log shows a step of the boot.
    pub boot_phase: Option<BootPhase>,
    pub section: Option<usize>,
    /// Digests before this version could not read a line of this form.
    pub since_digest: u32,
}

#[derive(Debug, Clone, Default)]
pub struct Record {
    pub stamp: Stamp,
    pub last_line: u64,
    pub writer: Writer,
    pub process: Option<String>,
    pub rank: Option<u32>,
    /// `None` for text that was printed with no logger.
    pub level: Option<Level>,
    /// This names the file and line that logged it.
    pub origin: String,
    /// The text before any traceback.
    pub text: String,
    pub trace: Traceback,
    pub crash: Option<CrashKind>,
    /// A native crash's stack, newest frame first.
    pub dump: Vec<Frame>,
    pub lines: usize,
}

impl Record {
    pub fn new(line: &Line, stamp: Stamp) -> Self {
        Self {
            stamp,
            last_line: stamp.line,
            writer: line.writer,
            process: line.process().map(str::to_owned),
            rank: line.rank(),
            level: line.header.map(|header| header.level),
            origin: line.header.map(|header| header.origin.to_owned()).unwrap_or_default(),
            ..Self::default()
        }
    }

    /// Returns true if a line under the same header continues this record. Times cannot tell, as two
    /// records may share a second.
    pub fn goes_on_with(&self, text: &str) -> bool {
        if traceback::before_header(text).is_some() {
            return self.trace.takes_header();
        }
        if self.trace.awaits_exception() {
            return true;
        }
        if quotes_any_reason(&self.origin, &self.text) {
            return !self.is_repeated_by(text);
        }
        let is_continuation = || {
            self.lines > 1
                || self.text.is_empty()
                || self.text.ends_with([':', ','])
                || !text.starts_with(|c: char| c.is_alphanumeric() || matches!(c, '`' | '['))
        };
        !self.is_repeated_by(text) && (self.level == Some(Level::Error) || is_continuation())
    }

    fn is_repeated_by(&self, text: &str) -> bool {
        let first = self.text.lines().next().unwrap_or("").as_bytes();
        let (text, shared) = (text.as_bytes(), SHARED_BYTES.min(first.len()));
        let ends_alike =
            self.trace.links.is_empty() && text.ends_with(&first[first.len() - shared..]);
        shared > 0 && (text.starts_with(&first[..shared]) || ends_alike)
    }

    pub fn push(&mut self, number: u64, text: &str) {
        self.last_line = number;
        self.lines += 1;
        if self.crash.is_some() {
            let frame = traceback::frame(text.trim_ascii_start());
            let is_wanted = |frame: &Frame| frame.line > 0 && self.dump.len() < MAX_DUMP_FRAMES;
            self.dump.extend(frame.filter(is_wanted));
            return;
        }
        if self.trace.links.is_empty()
            && let Some(before) = traceback::before_header(text)
        {
            append_line(&mut self.text, before);
        }
        let stray = matches!(self.level, None | Some(Level::Error));
        if !self.trace.push(number, text, stray) {
            append_line(&mut self.text, text);
        }
    }

    /// Adds a line of a native crash; C++ says what went wrong after saying that it terminates.
    pub fn push_crash(&mut self, number: u64, text: &str, crash: CrashKind) {
        self.last_line = number;
        self.crash = self.crash.max(Some(crash));
        match text.trim_ascii_start().strip_prefix("what():") {
            Some(what) => {
                let earlier = std::mem::take(&mut self.text);
                append_line(&mut self.text, what.trim_ascii());
                append_line(&mut self.text, &earlier);
            }
            None if self.text.contains(text) => {}
            None => append_line(&mut self.text, text),
        }
    }

    /// Returns true if the record holds an exception, or at least the start of a traceback.
    pub fn has_traceback(&self) -> bool {
        let is_real = |link: &traceback::Link| {
            link.class.is_some() || link.is_announced && !link.frames.is_empty()
        };
        self.trace.links.iter().any(is_real)
    }

    pub fn frames(&self) -> impl DoubleEndedIterator<Item = &Frame> {
        self.trace.links.iter().flat_map(|link| &link.frames)
    }
}

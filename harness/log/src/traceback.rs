//! Python's tracebacks: frames, chains and nesting, with or without their indentation.

use model::{Frame, cause_text};

use super::wording::failures::{Role, cuda_fault, role_of};
use super::wording::frames::is_entry;

const HEADER: &str = "Traceback (most recent call last):";
const MAX_LINKS: usize = 10;
const MAX_FRAMES: usize = 128;
/// A message or a record's text is cut at this many bytes.
const MAX_TEXT_BYTES: usize = 16 << 10;
const MAX_SOURCE_BYTES: usize = 400;
pub const MAX_PATH_BYTES: usize = 400;

/// Holds one exception of a chain.
#[derive(Debug, Clone, Default)]
pub struct Link {
    /// The class has no module in it. It is `None` while the frames are still coming.
    pub class: Option<String>,
    pub message: String,
    pub frames: Vec<Frame>,
    pub line: u64,
    /// True if it began with "Traceback", so that it is not just a stack dump or a stray line.
    pub is_announced: bool,
    /// True if it was raised while the link before was handled, rather than because of it.
    pub is_incidental: bool,
    /// True if it was printed within the message of the link before.
    pub is_nested: bool,
    /// True if its class had no colon after it, so that no later line is its message.
    has_no_message: bool,
}

impl Link {
    /// Returns the message, or the raising source line when there is none.
    pub fn message_or_source(&self) -> &str {
        let source = || self.frames.last()?.source.as_deref();
        Some(self.message.trim()).filter(|text| !text.is_empty()).or_else(source).unwrap_or("")
    }

    pub fn role(&self) -> Option<Role> {
        role_of(&cause_text(self.class.as_deref(), self.message.trim_start()))
    }

    /// Returns true if the message goes on with another exception's traceback.
    fn wraps_another(&self) -> bool {
        self.message.trim_end().ends_with(':') || self.role() == Some(Role::Wrapper)
    }
}

/// Holds the links in the order printed: a cause before its effect, a wrapper before what it quotes.
#[derive(Debug, Clone, Default)]
pub struct Traceback {
    pub links: Vec<Link>,
    frame_indent: usize,
}

impl Traceback {
    pub fn awaits_exception(&self) -> bool {
        self.links.last().is_some_and(|link| link.class.is_none())
    }

    pub fn has_cuda_fault(&self) -> bool {
        self.links.iter().any(|link| cuda_fault(&link.message).is_some())
    }

    /// Returns the first link whose frames start at the program's entry, as an uncaught one's do.
    pub fn link_from_entry(&self) -> Option<&Link> {
        self.links.iter().find(|link| link.frames.first().is_some_and(is_entry))
    }

    /// Returns true if a "Traceback" line belongs here, rather than to a new failure.
    pub fn takes_header(&self) -> bool {
        self.links.last().is_none_or(|link| {
            link.frames.is_empty() || link.class.is_some() && link.wraps_another()
        })
    }

    /// Takes a record's line, and returns false if it is not part of a traceback. If `stray` is set, an
    /// exception counts even with no frame before it.
    pub fn push(&mut self, number: u64, line: &str, stray: bool) -> bool {
        let line = without_group_margin(line);
        let text = line.trim_ascii_start();
        let indent = line.len() - text.len();
        if let Some(before) = before_header(text) {
            if let Some(link) = self.links.last_mut().filter(|link| link.class.is_some()) {
                append_line(&mut link.message, before);
            }
            self.announce(number);
        } else if let Some(is_incidental) = chain_mark(text).filter(|_| !self.links.is_empty()) {
            self.begin(Link { is_incidental, line: number, ..Link::default() });
        } else if text.starts_with("+-") && !self.links.is_empty() {
            // A rule between the members of an exception group.
        } else if self.awaits_exception() || self.links.is_empty() {
            return self.push_before_exception(number, text, indent, stray);
        } else if is_frame(text) && self.links.last().is_some_and(is_remote) {
            self.begin(Link { line: number, ..Link::default() });
            self.push_before_exception(number, text, indent, stray);
        } else if let Some(link) = self.links.last_mut().filter(|link| !link.has_no_message) {
            // A message that quotes a long stack gives its reason last, so keep room for that.
            if link.message.len() + line.len() >= MAX_TEXT_BYTES && is_stray_exception(line) {
                link.message = cut(&link.message, MAX_TEXT_BYTES / 2).to_owned();
            }
            append_line(&mut link.message, line);
        }
        true
    }

    fn push_before_exception(
        &mut self,
        number: u64,
        text: &str,
        indent: usize,
        stray: bool,
    ) -> bool {
        if let Some(frame) = frame(text) {
            if self.links.is_empty() {
                self.begin(Link { line: number, ..Link::default() });
            }
            self.frame_indent = indent;
            if let Some(Link { frames, .. }) = self.links.last_mut() {
                if frames.len() == MAX_FRAMES {
                    frames.drain(MAX_FRAMES / 4..MAX_FRAMES / 2);
                }
                frames.push(frame);
            }
            return true;
        }
        if self.links.is_empty() {
            let exception =
                if stray && is_stray_exception(text) { exception_line(text) } else { None };
            return exception.map(|exception| self.raise(number, exception)).is_some();
        }
        let is_deeper = self.has_frames() && indent > self.frame_indent;
        if !is_deeper && let Some(exception) = exception_line(text) {
            self.raise(number, exception);
        } else if let Some(frame) = self.links.last_mut().and_then(|link| link.frames.last_mut())
            && indent >= self.frame_indent
            && !text.bytes().all(|byte| matches!(byte, b'^' | b'~' | b' '))
        {
            let text = cut(text, MAX_SOURCE_BYTES);
            match &mut frame.source {
                None => frame.source = Some(text.to_owned()),
                Some(source) if is_deeper && source.len() < MAX_SOURCE_BYTES => {
                    source.extend([" ", text]);
                }
                Some(_) => {}
            }
        }
        true
    }

    fn has_frames(&self) -> bool {
        self.links.last().is_some_and(|link| !link.frames.is_empty())
    }

    fn announce(&mut self, number: u64) {
        // A link with no frames was only begun by a chain's mark, or was a headline.
        let dropped = self.links.pop_if(|link| link.frames.is_empty());
        let is_nested = dropped.is_none() && !self.links.is_empty();
        let is_incidental = dropped.is_some_and(|link| link.is_incidental);
        self.begin(Link {
            is_announced: true,
            is_incidental,
            is_nested,
            line: number,
            ..Link::default()
        });
    }

    fn begin(&mut self, link: Link) {
        if self.links.len() == MAX_LINKS {
            self.links.remove(MAX_LINKS / 2);
        }
        self.links.push(link);
    }

    fn raise(&mut self, number: u64, (class, message): (&str, Option<&str>)) {
        if !self.awaits_exception() {
            self.begin(Link::default());
        }
        if let Some(link) = self.links.last_mut() {
            link.class = Some(class.to_owned());
            link.line = number;
            link.has_no_message = message.is_none();
            append_line(&mut link.message, message.unwrap_or(""));
        }
    }
}

/// Adds a line to a text of bounded size, with no two blank lines in a row.
pub fn append_line(text: &mut String, line: &str) {
    if text.len() >= MAX_TEXT_BYTES || line.is_empty() && (text.is_empty() || text.ends_with('\n'))
    {
        return;
    }
    if !text.is_empty() {
        text.push('\n');
    }
    text.push_str(cut(line, MAX_TEXT_BYTES.saturating_sub(text.len())));
}

/// Returns at most `limit` bytes of `text`.
pub fn cut(text: &str, limit: usize) -> &str {
    (0..=limit.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or("")
}

/// Returns what stands before the "Traceback" that ends this line.
pub fn before_header(text: &str) -> Option<&str> {
    let before = text.strip_suffix(HEADER)?.trim_ascii();
    Some(if before.ends_with("Exception Group") || before == "|" { "" } else { before })
}

pub fn is_frame(text: &str) -> bool {
    frame_parts(text.trim_ascii_start()).is_some()
}

/// Parses `File "a.py", line 3, in main`. Fault dumps have no second comma.
fn frame_parts(text: &str) -> Option<(&str, u32, &str)> {
    // A forum curls the quotes.
    let (file, rest) = match text.strip_prefix("File ")?.strip_prefix('"') {
        Some(rest) => rest.split_once('"')?,
        None => text.strip_prefix("File “")?.split_once('”')?,
    };
    let rest = rest.strip_prefix(", line ")?;
    let (digits, rest) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
    let function = rest.strip_prefix(',').unwrap_or(rest).strip_prefix(" in ").unwrap_or("");
    Some((file, digits.parse().ok()?, function))
}

pub fn frame(text: &str) -> Option<Frame> {
    let (file, line, function) = frame_parts(text)?;
    let bounded = |text: &str| cut(text, MAX_PATH_BYTES).to_owned();
    Some(Frame { file: bounded(file), line, function: bounded(function), source: None })
}

/// Returns true if a line on its own is surely an exception.
pub fn is_stray_exception(text: &str) -> bool {
    let Some((class, _)) = exception_line(text) else { return false };
    let mut modules = text.split(':').next().unwrap_or("").split('.');
    is_error_name(class) || modules.any(|name| matches!(name, "exc" | "errors" | "exceptions"))
}

/// Returns the class, without its module, and the message.
fn exception_line(text: &str) -> Option<(&str, Option<&str>)> {
    let is_name = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.');
    let (path, mut rest) = text.split_at(text.bytes().take_while(is_name).count());
    let mut class = path.rsplit('.').next()?.trim_start_matches('_');
    if class == "RayTaskError"
        && let Some((inner, after)) = rest.strip_prefix('(').and_then(|rest| rest.split_once(')'))
    {
        (class, rest) = (inner, after);
    }
    let message = match rest {
        "" => None,
        ":" => Some(""),
        _ => Some(rest.strip_prefix(": ")?),
    };
    let is_dotted = path.contains('.') && !path.starts_with("self.");
    let humps = class.bytes().filter(u8::is_ascii_uppercase).count();
    let is_class = if class.starts_with(|c: char| c.is_ascii_uppercase()) {
        is_error_name(class)
            || class.bytes().any(|b| b.is_ascii_lowercase()) && (is_dotted || humps > 1)
    } else {
        is_dotted && (class.ends_with("error") || class == "timeout")
    };
    (is_class && class.len() < MAX_PATH_BYTES).then_some((class, message))
}

fn is_error_name(class: &str) -> bool {
    class.ends_with("Exception") || class.ends_with("Error") && class != "Error"
}

/// If this line joins two links, returns whether the next one is incidental.
fn chain_mark(text: &str) -> Option<bool> {
    let is_incidental = text.starts_with("During handling of the above exception");
    (is_incidental || text.starts_with("The above exception was the direct cause"))
        .then_some(is_incidental)
}

/// Ray prints a worker's frames below the driver's exception, with no "Traceback".
fn is_remote(link: &Link) -> bool {
    link.message.lines().any(|line| line.starts_with("ray::") || line.contains(" ray::"))
}

fn without_group_margin(line: &str) -> &str {
    match line.trim_ascii_start().strip_prefix('|') {
        Some(rest)
            if line.starts_with(' ') || rest.contains("Error") || rest.contains("File \"") =>
        {
            rest.strip_prefix(' ').unwrap_or(rest)
        }
        _ => line,
    }
}

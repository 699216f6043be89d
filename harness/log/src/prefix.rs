//! Removes a line's prefixes: a collector's, the process tags, then the logger's header.

use super::traceback::{before_header, is_frame};
use super::wording::prefixes::{ANCHORS, COLLECTORS, Collector, HEADERS, OWN_TIMES};

const MAX_LEARNED_PREFIXES: usize = 4;
const MAX_LAYERS: usize = 12;
const MAX_PREFIX_BYTES: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Debug,
    Info,
    Warning,
    Error,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Header<'a> {
    pub level: Level,
    /// The logging call's place, such as `file.py:12`. It may be empty.
    pub origin: &'a str,
    pub second_of_day: Option<u32>,
}

/// Tells interleaved writers apart.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Writer {
    /// This identifies the container, pod or Slurm task.
    source: u64,
    process: u64,
}

impl Writer {
    /// Returns true if this may be `other` with its process tag missing.
    pub fn may_be(self, other: Self) -> bool {
        self.source == other.source && (self.process == 0 || self.process == other.process)
    }
}

#[derive(Debug, Default)]
pub struct Line<'a> {
    pub writer: Writer,
    /// The text in the brackets of the last process tag.
    tag: &'a str,
    torch_rank: Option<u32>,
    /// Digests before this version could not read a line of this form.
    pub since_digest: u32,
    pub header: Option<Header<'a>>,
    /// The text keeps its indentation.
    pub text: &'a str,
}

impl<'a> Line<'a> {
    /// Gives this line the process of the `outer` line that carried it.
    pub fn written_by(self, outer: &Line<'a>) -> Self {
        Self { writer: outer.writer, tag: outer.tag, torch_rank: outer.torch_rank, ..self }
    }

    pub fn process(&self) -> Option<&str> {
        self.tag.split([' ', ',']).next().filter(|name| !name.is_empty() && !name.contains('='))
    }

    pub fn rank(&self) -> Option<u32> {
        let after = |mark: &str| leading_number(&self.tag[find(self.tag, mark)? + mark.len()..]);
        self.torch_rank.or_else(|| after("rank=")).or_else(|| after("_TP"))
    }
}

/// Knows the usual collectors, and learns others from what stands before vLLM's own prefixes.
#[derive(Default)]
pub struct PrefixParser {
    learned: Vec<String>,
    /// True while lines begin with a Compose prefix that has lost its service name.
    has_bare_bar: bool,
}

impl PrefixParser {
    pub fn parse<'a>(&mut self, text: &'a str) -> Line<'a> {
        let mut line = Line { text: self.without_bare_bar(text), ..Line::default() };
        for _ in 0..MAX_LAYERS {
            if strip_process(&mut line) {
                continue;
            }
            let unindented = line.text.trim_ascii_start();
            let is_indented = line.text.starts_with("  ")
                && !unindented.starts_with(|c: char| c.is_ascii_digit());
            if is_indented && starts_a_record(unindented) {
                line.text = unindented;
                continue;
            }
            if is_indented || line.text.is_empty() || strip_vllm_header(&mut line) {
                break;
            }
            if self.strip_learned(&mut line) {
                continue;
            }
            // A JSON entry may quote a frame or a header, which is no place to cut it.
            if line.text.starts_with("{\"") && line.text.ends_with('}') {
                break;
            }
            let is_tagged = line.writer.process != 0;
            let whole = line.text;
            let goes_on = if strip_other_header(&mut line) {
                self.strip_launcher(&mut line, whole)
            } else {
                !is_tagged && strip_collector(&mut line)
                    || self.skip_to_anchor(&mut line)
                    || skip_to_timed_header(&mut line)
            };
            if !goes_on {
                break;
            }
        }
        line.text = without_ray_count(line.text.trim_ascii_end());
        line
    }

    /// An exception group has the same margin, so only a record behind the bar shows a prefix.
    fn without_bare_bar<'a>(&mut self, text: &'a str) -> &'a str {
        let Some(rest) = text.trim_ascii_start().strip_prefix('|') else {
            self.has_bare_bar &= text.is_empty();
            return text;
        };
        let rest = rest.strip_prefix(' ').unwrap_or(rest);
        self.has_bare_bar = self.has_bare_bar || starts_a_record(rest);
        if self.has_bare_bar { rest } else { text }
    }

    /// A launcher may log each of vLLM's lines again, under a header of its own.
    fn strip_launcher(&mut self, line: &mut Line, whole: &str) -> bool {
        let is_info = line.header.is_some_and(|header| header.level <= Level::Info);
        let is_passed_on = starts_a_record(line.text)
            || is_info && (is_frame(line.text) || before_header(line.text) == Some(""));
        if is_passed_on {
            line.header = None;
            // Lines behind a learned prefix would count as readable by every digest.
            if is_info && line.since_digest < 3 {
                self.learn(&whole[..whole.len() - line.text.len()]);
            }
        }
        is_passed_on
    }

    fn learn(&mut self, prefix: &str) {
        if (3..MAX_PREFIX_BYTES).contains(&prefix.len())
            && prefix.ends_with([' ', '\t', '|', ':', '>'])
        {
            self.learned.insert(0, prefix.to_owned());
            self.learned.truncate(MAX_LEARNED_PREFIXES);
        }
    }

    fn strip_learned(&self, line: &mut Line) -> bool {
        let rest = self.learned.iter().find_map(|prefix| strip_alike(line.text, prefix));
        rest.map(|rest| line.text = rest).is_some()
    }

    /// Finds a record that begins mid-line: after an unknown prefix, or a progress bar.
    fn skip_to_anchor(&mut self, line: &mut Line) -> bool {
        let ends_as_a_bar = line.text.ends_with("/s]") || line.text.ends_with("/it]");
        let Some(at) = (!ends_as_a_bar).then(|| ANCHORS.earliest(line.text)).flatten() else {
            return false;
        };
        let (before, rest) = line.text.split_at(at);
        if quotes_a_line(before)
            || before.trim_matches([' ', '|']).is_empty() && rest.starts_with("  F")
        {
            return false;
        }
        self.learn(before);
        line.text = rest;
        at > 0
    }
}

/// Finds a header that begins with its own time, behind a process tag or a progress bar.
fn skip_to_timed_header(line: &mut Line) -> bool {
    let Some(time) = OWN_TIMES.first(line.text) else { return false };
    let (before, rest) = line.text.split_at(time.end());
    if quotes_a_line(before) || HEADERS.first(rest).is_none() {
        return false;
    }
    (line.text, line.since_digest) = (rest, 3);
    true
}

/// Returns true if what follows `before` is a part of an exception's or a warning's message.
fn quotes_a_line(before: &str) -> bool {
    before.contains("Error: ") || before.contains("Warning: ")
}

fn starts_a_record(text: &str) -> bool {
    process_tag(text).is_some() || torch_rank(text).is_some() || vllm_header(text).is_some()
}

fn strip_process(line: &mut Line) -> bool {
    let rest = if let Some((tag, rest)) = process_tag(line.text) {
        line.tag = tag;
        // One process may go by two names, so only its id counts.
        line.writer.process = hash(id_of(tag));
        rest
    } else if let Some((rank, rest)) = torch_rank(line.text) {
        line.torch_rank = Some(rank);
        if line.tag.is_empty() {
            line.writer.process = u64::from(rank) + 1;
        }
        rest
    } else {
        return false;
    };
    line.text = rest.strip_prefix(' ').unwrap_or(rest);
    true
}

fn id_of(tag: &str) -> &str {
    find(tag, "pid=").map_or(tag, |at| &tag[at..])
}

/// Finds `wanted` in a text so short that preparing a proper search would cost more.
#[inline(always)]
fn find(text: &str, wanted: &str) -> Option<usize> {
    text.as_bytes().windows(wanted.len()).position(|window| window == wanted.as_bytes())
}

/// Splits off a tag such as `(Worker_TP0 pid=12)`, `(Ray pid=12, ip=10.0.0.1)` or `(raylet)`.
fn process_tag(text: &str) -> Option<(&str, &str)> {
    let inner = text.strip_prefix('(')?;
    let end = memchr::memchr(b')', inner.as_bytes()).filter(|end| *end < MAX_PREFIX_BYTES)?;
    let tag = &inner[..end];
    (id_of(tag).starts_with("pid=") || tag.starts_with("raylet")).then(|| (tag, &inner[end + 1..]))
}

fn torch_rank(text: &str) -> Option<(u32, &str)> {
    let digits = text.strip_prefix("[rank")?;
    let rest = digits.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix("]:")?;
    Some((leading_number(digits)?, rest))
}

fn strip_collector(line: &mut Line) -> bool {
    let Some(found) = COLLECTORS.first(line.text) else { return false };
    let (prefix, rest) = line.text.split_at(found.end());
    if *found.meaning == Collector::Source {
        line.writer.source = hash(prefix.trim_ascii_end());
    }
    line.text = rest;
    !prefix.is_empty()
}

fn strip_vllm_header(line: &mut Line) -> bool {
    let Some((header, rest)) = vllm_header(line.text) else { return false };
    (line.header, line.text) = (Some(header), rest);
    true
}

/// Parses `INFO 01-19 22:25:49 [core.py:93] ` and uvicorn's `INFO:     `. Most lines have one,
/// so they are read by hand.
fn vllm_header(text: &str) -> Option<(Header<'_>, &str)> {
    let (word, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_uppercase).count());
    let level = level_named(word).filter(|_| word.len() > 1)?;
    if rest.starts_with(":  ") {
        let header = Header { level, origin: "", second_of_day: None };
        return Some((header, rest[1..].trim_ascii_start()));
    }
    let [b' ', _, _, b'-', _, _, b' ', h, hh, b':', m, mm, b':', s, ss, ..] = *rest.as_bytes()
    else {
        return None;
    };
    let second_of_day = [(h, hh), (m, mm), (s, ss)].iter().try_fold(0, |sum, (tens, ones)| {
        Some(sum * 60 + char::from(*tens).to_digit(10)? * 10 + char::from(*ones).to_digit(10)?)
    });
    let rest = rest.get(15..)?.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let rest = rest.strip_prefix(' ').unwrap_or(rest);
    let (origin, rest) = match memchr::memchr2(b']', b' ', rest.as_bytes()) {
        Some(end) if rest.as_bytes()[end] == b']' && end < MAX_PREFIX_BYTES => {
            (&rest[..end], &rest[end + 1..])
        }
        _ => ("", rest),
    };
    let origin = origin.strip_prefix('[').unwrap_or(origin);
    Some((Header { level, origin, second_of_day }, rest.strip_prefix(' ').unwrap_or(rest)))
}

fn strip_other_header(line: &mut Line) -> bool {
    let Some(found) = HEADERS.first(line.text) else { return false };
    let word = found.group("level").unwrap_or_default().to_ascii_uppercase();
    let Some(level) = level_named(&word) else { return false };
    let origin = found.group("origin").unwrap_or_default();
    line.header = Some(Header { level, origin, second_of_day: None });
    line.text = &line.text[found.end()..];
    line.since_digest = line.since_digest.max(*found.meaning);
    true
}

fn level_named(word: &str) -> Option<Level> {
    match word {
        "DEBUG" => Some(Level::Debug),
        "INFO" | "I" => Some(Level::Info),
        "WARNING" | "WARN" | "W" => Some(Level::Warning),
        "ERROR" | "CRITICAL" | "E" => Some(Level::Error),
        _ => None,
    }
}

/// Strips `prefix`, letting each of its numbers stand for any other, and its last spaces be absent
/// from an otherwise empty line.
fn strip_alike<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let digits = |bytes: &[u8]| bytes.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let (mut rest, mut prefix) = (text.as_bytes(), prefix.as_bytes());
    while let Some(expected) = prefix.first() {
        let (skipped, wanted) = match rest.first() {
            None => return prefix.trim_ascii().is_empty().then_some(""),
            Some(b'0'..=b'9') if expected.is_ascii_digit() => (digits(rest), digits(prefix)),
            Some(byte) if byte == expected => (1, 1),
            Some(_) => return None,
        };
        (rest, prefix) = (&rest[skipped..], &prefix[wanted..]);
    }
    text.get(text.len() - rest.len()..)
}

fn without_ray_count(text: &str) -> &str {
    if !text.ends_with("x across cluster]") && !text.ends_with("for more options.)") {
        return text;
    }
    text.rfind(" [repeated ").map_or(text, |at| &text[..at])
}

fn leading_number(text: &str) -> Option<u32> {
    text[..text.bytes().take_while(u8::is_ascii_digit).count()].parse().ok()
}

fn hash(text: &str) -> u64 {
    text.bytes().fold(1, |sum: u64, byte| sum.wrapping_mul(257).wrapping_add(byte.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stacked_prefixes_come_off_and_indentation_stays() {
        let text = "api-1  | 2026-01-02T03:04:05.6Z (Worker pid=7) (Worker_TP1_EP1 pid=7) \
                    ERROR 01-02 00:01:05 [core.py:9]   File \"x\"";
        let line = PrefixParser::default().parse(text);
        let header = Header { level: Level::Error, origin: "core.py:9", second_of_day: Some(65) };
        assert_eq!((line.header, line.text), (Some(header), "  File \"x\""));
        assert_eq!((line.process(), line.rank()), (Some("Worker_TP1_EP1"), Some(1)));
    }

    #[test]
    fn an_unknown_prefix_is_learned() {
        let mut prefixes = PrefixParser::default();
        assert_eq!(prefixes.parse("<job 9> INFO 01-02 03:04:05 a.py:1] hello").text, "hello");
        assert_eq!(prefixes.parse("<job 10> KeyError: 'a'").text, "KeyError: 'a'");
    }

    #[test]
    fn a_record_is_found_behind_a_progress_bar() {
        let text = "Capturing: 55%|##| 4/8 [00:13<00:11,  3.09it/s](W pid=4) WARNING 01-02 \
                    03:04:05 [a.py:1] slow [repeated 3x across cluster]";
        assert_eq!(PrefixParser::default().parse(text).text, "slow");
    }
}

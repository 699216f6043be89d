//! Bytes to lines, whatever the encoding, the line ends and the chunk boundaries.

use encoding_rs::{Decoder, UTF_8};

/// The rest of a longer line is dropped.
pub const MAX_LINE_BYTES: usize = 1 << 20;
/// Copying a log may turn the escape byte into any of these.
const ESCAPE_SPELLINGS: [&str; 7] = ["\x1b", "^[", "\\x1b", "\\033", "#033", "␛", "\u{fffd}"];

/// Calls back with each line's number and its text, free of colour codes and NULs.
pub struct LineReader {
    /// Reads UTF-8, unless the log begins with the byte order mark of UTF-16.
    decoder: Decoder,
    splitter: Splitter,
}

impl Default for LineReader {
    fn default() -> Self {
        Self { decoder: UTF_8.new_decoder(), splitter: Splitter::default() }
    }
}

impl LineReader {
    pub fn feed(&mut self, bytes: &[u8], each: &mut impl FnMut(u64, &str)) {
        for chunk in bytes.chunks(1 << 16) {
            // Each invalid byte becomes the three bytes of U+FFFD.
            let mut text = String::with_capacity(3 * chunk.len() + 16);
            let _ = self.decoder.decode_to_string(chunk, &mut text, false);
            self.splitter.feed(text.as_bytes(), each);
        }
    }

    /// Delivers a last line that has no end.
    pub fn flush(&mut self, each: &mut impl FnMut(u64, &str)) {
        if !self.splitter.unfinished.is_empty() {
            self.splitter.feed(b"\n", each);
        }
    }

    /// Returns the line that has begun and not ended, such as a progress bar's latest state.
    pub fn unfinished(&self) -> &[u8] {
        &self.splitter.unfinished
    }
}

#[derive(Default)]
struct Splitter {
    unfinished: Vec<u8>,
    cleaned: Vec<u8>,
    line_feeds: u64,
    returns: u64,
    after_return: bool,
}

impl Splitter {
    fn feed(&mut self, mut bytes: &[u8], each: &mut impl FnMut(u64, &str)) {
        while let Some(end) = memchr::memchr3(b'\n', b'\r', 0, bytes) {
            // NULs do not count towards the limit: a log truncated under its writer begins with a long run.
            if bytes[end] == 0 {
                self.keep(&bytes[..end]);
                bytes = &bytes[end + bytes[end..].iter().take_while(|byte| **byte == 0).count()..];
                continue;
            }
            // A file without any line feed ends its lines with carriage returns.
            let number = 1 + if self.line_feeds == 0 { self.returns } else { self.line_feeds };
            let mut line = &bytes[..end];
            if !self.unfinished.is_empty() || end > MAX_LINE_BYTES {
                self.keep(line);
                line = &self.unfinished;
            }
            let only_returns = self.line_feeds == 0 && bytes[end] == b'\r';
            if !line.is_empty() || !self.after_return || only_returns {
                let line = without_colour(line, &mut self.cleaned);
                let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
                match std::str::from_utf8(line) {
                    // Copying from a web page turns spaces into no-break spaces.
                    Ok(text) if memchr::memchr(0xc2, line).is_some() => {
                        each(number, &text.replace('\u{a0}', " "))
                    }
                    Ok(text) => each(number, text),
                    Err(_) => each(number, &String::from_utf8_lossy(line)),
                }
            }
            self.unfinished.clear();
            self.after_return = bytes[end] == b'\r';
            if self.after_return {
                self.returns += 1;
            } else {
                self.line_feeds += 1;
            }
            bytes = &bytes[end + 1..];
        }
        self.keep(bytes);
    }

    fn keep(&mut self, bytes: &[u8]) {
        let room = MAX_LINE_BYTES - self.unfinished.len();
        self.unfinished.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }
}

/// Drops terminal codes, also colour codes that have lost their escape byte.
pub fn without_colour<'a>(line: &'a [u8], cleaned: &'a mut Vec<u8>) -> &'a [u8] {
    cleaned.clear();
    let mut copied = 0;
    for at in memchr::memchr_iter(b'[', line) {
        let Some(length) = code_length(line, at) else { continue };
        let before = &line[copied..at];
        let escape =
            ESCAPE_SPELLINGS.into_iter().find(|escape| before.ends_with(escape.as_bytes()));
        cleaned.extend_from_slice(&before[..before.len() - escape.map_or(0, |text| text.len())]);
        copied = at + length;
    }
    if copied == 0 {
        return line;
    }
    cleaned.extend_from_slice(&line[copied..]);
    cleaned
}

fn code_length(line: &[u8], at: usize) -> Option<usize> {
    let rest = &line[at + 1..];
    let digits = rest.iter().take_while(|byte| matches!(byte, b'0'..=b'9' | b';' | b'?')).count();
    let last = *rest.get(digits)?;
    let is_code = if line[..at].ends_with(b"\x1b") {
        last.is_ascii_alphabetic()
    } else {
        last == b'm' && digits > 0 && rest.get(digits + 1) != Some(&b']')
    };
    is_code.then_some(digits + 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines_of(bytes: &[u8]) -> Vec<(u64, String)> {
        let mut all = Vec::new();
        let mut each = |number, text: &str| all.push((number, text.to_owned()));
        let mut lines = LineReader::default();
        lines.feed(bytes, &mut each);
        lines.flush(&mut each);
        all
    }

    #[test]
    fn lines_are_numbered_as_an_editor_does() {
        let expected = [(1, "a"), (2, "10%"), (2, "20%"), (3, ""), (4, "b")];
        assert_eq!(lines_of(b"a\r\n10%\r20%\r\r\n\nb"), expected.map(|(n, text)| (n, text.into())));
    }

    #[test]
    fn colour_nuls_and_bad_bytes_are_dropped_or_replaced() {
        let line = b"\x1b\0[1;\x0036m(A)\x1b[0;0m \0\0[32mx^[[0m [1, 2] \xff";
        assert_eq!(lines_of(line), [(1, "(A) x [1, 2] \u{fffd}".into())]);
    }

    #[test]
    fn ascii_survives_utf16_with_no_mark_because_nuls_are_dropped() {
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes: Vec<u8> = "a b\r\nc".encode_utf16().flat_map(to_bytes).collect();
            assert_eq!(lines_of(&bytes), [(1, "a b".into()), (2, "c".into())]);
        }
    }

    #[test]
    fn a_long_line_is_cut_and_nuls_do_not_count() {
        let bytes = [vec![0; 2 * MAX_LINE_BYTES], vec![b'x'; 2 * MAX_LINE_BYTES], b"\nnext".into()]
            .concat();
        let lengths: Vec<_> = lines_of(&bytes).iter().map(|(_, text)| text.len()).collect();
        assert_eq!(lengths, [MAX_LINE_BYTES, 4]);
    }
}

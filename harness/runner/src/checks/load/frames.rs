//! Reads a token stream as it arrives, and keeps its times, its counts and the start of its text. This is the code that
//! runs for every token.

use std::time::{Duration, Instant};

use judge::rules::Problem;
use memchr::{memchr2, memchr3, memmem};

use super::batching::StreamPosition;
use super::tally::Served;
use crate::checks::wire::events::{EventReader, has_content, holds_a_token, parse_frame, text_of};

/// A loop or garbage shows within this much of an answer.
const MAX_TEXT_BYTES: usize = 1024;

#[derive(Default)]
pub struct TokenStream {
    pub events: EventReader,
    /// True if the decoder holds no part of a frame, so that a known frame can skip the decoder.
    is_between_frames: bool,
    text: Vec<u8>,
    has_calls: bool,
    /// When the frame with a `finish_reason` came. A parser may hold back the tokens before it.
    finished: Option<Instant>,
    first_token: Option<Instant>,
    last_token: Option<Instant>,
    token_frames: u64,
    /// The frames among those whose token has no text.
    empty_frames: u64,
    last_choice: u64,
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    known_frame: Option<KnownFrame>,
}

/// A frame that held a token, apart from that token's text. vLLM's next frames mostly differ in
/// nothing else, so they need not be parsed.
struct KnownFrame {
    before: Vec<u8>,
    after: Vec<u8>,
}

impl KnownFrame {
    fn of(frame: &[u8]) -> Option<Self> {
        let keys: [&[u8]; 4] =
            [br#""content":""#, br#""text":""#, br#""reasoning":""#, br#""reasoning_content":""#];
        let start = keys.iter().find_map(|key| Some(memmem::find(frame, key)? + key.len()))?;
        let end = start + memchr2(b'"', b'\\', &frame[start..])?;
        (frame[end] == b'"')
            .then(|| Self { before: frame[..start].to_vec(), after: frame[end..].to_vec() })
    }

    /// Returns the text in `frame`, if it differs from this one in nothing else.
    fn text_in<'a>(&self, frame: &'a [u8]) -> Option<&'a [u8]> {
        let text = frame.strip_prefix(&self.before[..])?.strip_suffix(&self.after[..])?;
        (!text.is_empty() && memchr3(b'"', b'\\', b'\n', text).is_none()).then_some(text)
    }
}

impl TokenStream {
    pub fn feed(&mut self, mut bytes: &[u8], now: Instant) -> Result<(), Problem> {
        let whole_frame = bytes.strip_prefix(b"data: ").and_then(|it| it.strip_suffix(b"\n\n"));
        if self.is_between_frames && whole_frame.is_some_and(|frame| self.take_if_known(frame, now))
        {
            return Ok(());
        }
        self.is_between_frames = bytes.ends_with(b"\n\n");
        while let Some(data) = self.events.next(&mut bytes)? {
            self.take(&data, now)?;
        }
        Ok(())
    }

    fn take_if_known(&mut self, frame: &[u8], now: Instant) -> bool {
        let Some(text) = self.known_frame.as_ref().and_then(|it| it.text_in(frame)) else {
            return false;
        };
        self.add_text(text);
        self.token_frames += 1;
        self.last_token = Some(now);
        true
    }

    fn add_text(&mut self, text: &[u8]) {
        if self.text.len() < MAX_TEXT_BYTES {
            self.text.extend_from_slice(text);
        }
    }

    /// Returns the start of what the model generated, unless it called a tool or a parser held all back.
    pub fn text(&self) -> Option<std::borrow::Cow<'_, str>> {
        (!self.has_calls && self.first_token.is_some()).then(|| String::from_utf8_lossy(&self.text))
    }

    fn take(&mut self, data: &str, now: Instant) -> Result<(), Problem> {
        if self.take_if_known(data.as_bytes(), now) {
            return Ok(());
        }
        let frame = parse_frame(data)?;
        self.input_tokens = frame["usage"]["prompt_tokens"].as_u64().or(self.input_tokens);
        self.output_tokens = frame["usage"]["completion_tokens"].as_u64().or(self.output_tokens);
        let choice = &frame["choices"][0];
        self.last_choice =
            self.last_choice.max(choice["index"].as_u64().unwrap_or(0).min(u32::MAX.into()));
        if choice["finish_reason"].is_string() {
            self.finished = Some(now);
        }
        if holds_a_token(choice) {
            self.has_calls |= choice["delta"]["tool_calls"].get(0).is_some();
            self.add_text(text_of(choice).unwrap_or_default().as_bytes());
            self.first_token.get_or_insert(now);
            self.last_token = Some(now);
            self.token_frames += 1;
            self.empty_frames += u64::from(!has_content(choice));
            if choice["finish_reason"].is_null() {
                self.known_frame = KnownFrame::of(data.as_bytes()).or(self.known_frame.take());
            }
        }
        Ok(())
    }

    /// Returns true if the server said how many tokens it sent. If not, frames are counted.
    pub fn has_usage(&self) -> bool {
        self.output_tokens.is_some()
    }

    /// Returns true if the stream had `tokens` tokens, each in a frame of its own.
    pub fn had_a_frame_for_each(&self, tokens: u64) -> bool {
        self.output_tokens == Some(tokens) && self.token_frames >= tokens
    }

    /// Returns how far an answer of `tokens` has come, once its pace is known.
    pub fn position(&self, tokens: u64) -> Option<StreamPosition> {
        let frame = self.known_frame.as_ref()?;
        let gaps = self.token_frames.checked_sub(1).filter(|gaps| *gaps > 0)?;
        Some(StreamPosition {
            tokens_left: tokens.saturating_sub(self.token_frames),
            frame_bytes: "data: \n\n".len() + frame.before.len() + frame.after.len(),
            token_time: (self.last_token? - self.first_token?).div_f64(gaps as f64),
        })
    }

    pub fn finish(&mut self, sent: Instant, now: Instant) -> Result<Served, Problem> {
        // The last frame counts even without its closing blank line.
        self.feed(b"\n\n", now)?;
        if !self.events.is_done {
            return Err(Problem::garbage("the stream ended without [DONE]"));
        }
        let since_sent = |moment: Option<Instant>| -> Option<Duration> { Some(moment? - sent) };
        let output_tokens = self.output_tokens.unwrap_or(self.token_frames - self.empty_frames);
        let ended = if output_tokens > 0 { self.last_token.max(self.finished) } else { None };
        Ok(Served {
            latency: since_sent(ended)
                .ok_or_else(|| Problem::garbage("the stream holds no token"))?,
            closing: ended.map_or(Duration::ZERO, |ended| now - ended),
            ttft: since_sent(self.first_token),
            input_tokens: self.input_tokens,
            output_tokens: Some(output_tokens),
            further_choices: self.last_choice,
            ..Served::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROLE: &str = r#"{"choices":[{"delta":{"role":"assistant","content":""}}]}"#;
    const USAGE: &str = r#"{"choices":[],"usage":{"prompt_tokens":7,"completion_tokens":5}}"#;

    fn token(text: &str, finish_reason: &str) -> String {
        format!(
            r#"{{"choices":[{{"delta":{{"content":"{text}"}},"finish_reason":{finish_reason}}}]}}"#
        )
    }

    /// Each frame comes a second after the one before, in pieces of `piece` bytes.
    fn read(frames: &[&str], piece: usize) -> Result<Served, String> {
        let (mut stream, sent) = (TokenStream::default(), Instant::now());
        for (second, frame) in (1..).zip(frames) {
            let end = if piece == 7 { "\r\n\r\n" } else { "\n\n" };
            for bytes in format!("data: {frame}{end}").as_bytes().chunks(piece) {
                stream.feed(bytes, sent + Duration::from_secs(second)).map_err(|it| it.summary)?;
            }
        }
        stream.finish(sent, sent).map_err(|problem| problem.summary)
    }

    #[test]
    fn times_run_from_the_first_token_to_the_last_and_usage_gives_the_count() {
        let (word, quote) = (token(" wörd", "null"), token(r#"\""#, "null"));
        let last = token("", r#""length""#);
        for piece in [1, 7, 1000] {
            let served =
                read(&[ROLE, &word, &word, &quote, &last, USAGE, "[DONE]"], piece).unwrap();
            assert_eq!(
                (served.ttft, served.latency),
                (Some(Duration::from_secs(2)), Duration::from_secs(5))
            );
            assert_eq!((served.input_tokens, served.output_tokens), (Some(7), Some(5)));
        }
        let uncounted = read(&[ROLE, &word, &word, &quote, &last, "[DONE]"], 1000).unwrap();
        assert_eq!(uncounted.output_tokens, Some(3));
    }

    #[test]
    fn a_request_lasts_until_its_finish_reason_though_a_parser_holds_its_tokens_back() {
        let (word, end) =
            (token("a", "null"), r#"{"choices":[{"delta":{},"finish_reason":"length"}]}"#);
        let some_hidden = read(&[ROLE, &word, ROLE, end, USAGE, "[DONE]"], 1000).unwrap();
        assert_eq!(some_hidden.latency, Duration::from_secs(4));
        let all_hidden = read(&[ROLE, end, USAGE, "[DONE]"], 1000).unwrap();
        assert_eq!((all_hidden.ttft, all_hidden.latency), (None, Duration::from_secs(2)));
    }

    #[test]
    fn a_broken_frame_fails_even_after_frames_that_were_not_parsed() {
        let word = token("a", "null");
        let hidden = token(r#"a"},"finish_reason":"abort","x":{"y":""#, "null")
            .replace(r#","finish_reason":null"#, "");
        for (ending, problem) in [
            (&[&token("a", r#""abort""#)[..], "[DONE]"][..], "gave up"),
            (&[&hidden, "[DONE]"], "gave up"),
            (&[&token(r#"a"b"#, "null"), "[DONE]"], "not JSON"),
            (&[r#"{"error":{"message":"dead"}}"#, "[DONE]"], "error frame"),
            (&[USAGE], "without [DONE]"),
        ] {
            let found = read(&[&[ROLE, &word, &word], ending].concat(), 1000).unwrap_err();
            assert!(found.contains(problem), "{found}");
        }
        assert!(read(&[ROLE, USAGE, "[DONE]"], 1000).unwrap_err().contains("no token"));
    }
}

//! Takes in the reply to one request of synthetic or replayed traffic, and times it.

use std::time::Instant;

use judge::rules::Problem;
use reqwest::StatusCode;
use serde_json::Value;

use super::batching::{ReadBatch, next_batch};
use super::frames::TokenStream;
use super::plan::TextApi;
use super::tally::Served;
use crate::checks::wire::{LARGEST_REPLY, Reply, too_large};

pub struct ReplyReceiver {
    api: Option<TextApi>,
    sent: Instant,
    pub status: Option<StatusCode>,
    /// The body, for as long as it has not turned out to be a stream.
    body: Vec<u8>,
    pub stream: TokenStream,
    /// The number of frames with a token that the answer is sure to have, if that is known.
    token_frames: Option<u64>,
}

impl ReplyReceiver {
    /// Starts the request's clock. `api` is `None` for any other route.
    pub fn new(api: Option<TextApi>, token_frames: Option<u64>) -> Self {
        let stream = TokenStream::default();
        Self { api, sent: Instant::now(), status: None, body: Vec::new(), stream, token_frames }
    }

    fn expects_stream(&self) -> bool {
        self.api.is_some_and(TextApi::generates) && self.status.is_some_and(|it| it.is_success())
    }

    pub fn feed(&mut self, bytes: &[u8], now: Instant) -> Result<(), Problem> {
        if self.expects_stream() {
            self.stream.feed(bytes, now)?;
        }
        if !self.stream.has_frames {
            if self.body.len() + bytes.len() > LARGEST_REPLY {
                return Err(too_large());
            }
            self.body.extend_from_slice(bytes);
        }
        Ok(())
    }

    pub fn next_batch(&self) -> Option<ReadBatch> {
        next_batch(&self.stream.position(self.token_frames?)?)
    }

    /// Returns true if the count of output tokens is only that of the frames.
    pub fn is_uncounted(&self) -> bool {
        self.stream.has_frames && !self.stream.has_usage()
    }

    pub fn finish(&mut self) -> Result<Served, Problem> {
        let now = Instant::now();
        if self.stream.has_frames {
            return self.stream.finish(self.sent, now);
        }
        let body = String::from_utf8_lossy(&self.body).into_owned();
        let mut reply = Reply { status: self.status.unwrap_or_default(), body, ..Reply::default() };
        reply.check_success()?;
        reply.check_finished()?;
        if self.expects_stream() {
            return Err(Problem::garbage("the reply is not a stream").quoting(reply.body));
        }
        if reply.is_stream() {
            reply.streamed_answer(false)?;
        }
        let json: Value = serde_json::from_str(&reply.body).unwrap_or_default();
        if self.api == Some(TextApi::Embeddings) && !holds_vectors(&json) {
            return Err(Problem::garbage("the reply holds no usable vector").quoting(reply.body));
        }
        let input_tokens = json["usage"]["prompt_tokens"].as_u64();
        Ok(Served { latency: now - self.sent, input_tokens, ..Served::default() })
    }
}

/// JSON has no NaN, so a vector that overflowed comes with nulls in it.
fn holds_vectors(reply: &Value) -> bool {
    let is_vector = |item: &Value| match &item["embedding"] {
        Value::Array(numbers) => {
            numbers.iter().all(Value::is_number)
                && numbers.iter().any(|it| it.as_f64() != Some(0.0))
        }
        Value::String(base64) => !base64.is_empty(),
        _ => false,
    };
    reply["data"].as_array().is_some_and(|items| !items.is_empty() && items.iter().all(is_vector))
}

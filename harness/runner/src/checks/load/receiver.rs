//! Takes in the reply to one request of synthetic or replayed traffic, and times it.

use std::time::Instant;

use judge::rules::{Problem, pooling};
use model::support::json::items;
use reqwest::StatusCode;

use super::batching::{ReadBatch, next_batch};
use super::frames::TokenStream;
use super::plan::TextApi;
use super::tally::Served;
use crate::checks::wire::{MAX_REPLY_BYTES, Reply, too_large};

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
        if !self.stream.events.has_frames {
            if self.body.len() + bytes.len() > MAX_REPLY_BYTES {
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
        self.stream.events.has_frames && !self.stream.has_usage()
    }

    pub fn finish(&mut self) -> Result<Served, Problem> {
        let now = Instant::now();
        if self.stream.events.has_frames {
            return self.stream.finish(self.sent, now);
        }
        let body = String::from_utf8_lossy(&self.body).into_owned();
        let reply = Reply { status: self.status.unwrap_or_default(), body, ..Reply::default() };
        let received =
            if reply.is_stream() { reply.read_stream(false)? } else { reply.read_success()? };
        if self.expects_stream() {
            return Err(Problem::garbage("the reply is not a stream").quoting(received.reply.body));
        }
        let json = received.answer.reply;
        if self.api == Some(TextApi::Embeddings) {
            // A reply with no item at all has no first vector.
            for item in [&json["data"][0]].into_iter().chain(items(&json["data"]).skip(1)) {
                pooling::vector(item)?;
            }
        }
        let input_tokens = json["usage"]["prompt_tokens"].as_u64();
        Ok(Served { latency: now - self.sent, input_tokens, ..Served::default() })
    }
}

//! Decides how much of a stream may pile up in its socket before it is read. Pure.
//!
//! Being woken for a token costs ten times as much as reading it, and only the times of the first
//! and the last token count. So the middle of an answer of known length is read in batches, each
//! short enough to end before the answer does.

use std::time::Duration;

/// A batch holds at most this share of the tokens that are still to come.
const MAX_BATCH_SHARE: f64 = 0.875;
const MIN_TOKENS: f64 = 2.0;
/// A socket holds this much without making the server wait.
const MAX_BYTES: usize = 48 << 10;
/// If a server begins to put several tokens into a frame, an answer's end is seen at most this late.
const MAX_WAIT: Duration = Duration::from_millis(100);

/// How far a stream has come.
pub struct StreamPosition {
    pub tokens_left: u64,
    /// No frame of a token is shorter than this.
    pub frame_bytes: usize,
    /// The mean time between tokens so far.
    pub token_time: Duration,
}

/// A socket is read when it holds `bytes`, or else after `longest_wait`.
#[derive(Debug, PartialEq)]
pub struct ReadBatch {
    pub bytes: usize,
    pub longest_wait: Duration,
}

/// Returns `None` if the next token must be read as it comes.
pub fn next_batch(position: &StreamPosition) -> Option<ReadBatch> {
    let tokens = (position.tokens_left as f64 * MAX_BATCH_SHARE).floor();
    let longest_wait = position.token_time.mul_f64(position.tokens_left as f64).min(MAX_WAIT);
    let bytes = (tokens as usize).saturating_mul(position.frame_bytes).min(MAX_BYTES);
    let is_worth_it =
        tokens >= MIN_TOKENS && longest_wait > position.token_time.mul_f64(MIN_TOKENS);
    is_worth_it.then_some(ReadBatch { bytes, longest_wait })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_full_before_the_last_token_comes() {
        for tokens_left in 0..1000 {
            let position = StreamPosition {
                tokens_left,
                frame_bytes: 200,
                token_time: Duration::from_millis(1),
            };
            match next_batch(&position) {
                Some(batch) => assert!(batch.bytes < 200 * tokens_left as usize),
                None => assert!(tokens_left < 3),
            }
        }
        let slow = StreamPosition {
            tokens_left: 100,
            frame_bytes: 200,
            token_time: Duration::from_millis(50),
        };
        assert_eq!(next_batch(&slow), None);
    }
}

//! Reads a vLLM log in one streaming pass: bytes, lines, records, then facts, findings and a cause.
//!
//! The structure of a log is read by code; what is known of its wording is data, in `wording`.

mod assembler;
mod boot;
mod cause;
mod describe;
mod digest;
mod facts;
mod failure;
mod findings;
mod fingerprint;
mod harmless;
mod json;
mod lines;
mod noise;
mod prefix;
mod progress;
mod reader;
mod record;
mod release;
mod routes;
mod settings;
mod signals;
pub mod snapshot;
#[cfg(test)]
mod tests;
mod timeline;
mod traceback;
mod warmup_lines;
mod wording;

pub use describe::{describe, headline};
pub use digest::{DIGEST_VERSION, Digest};
pub use findings::ignored_fields;
pub use fingerprint::fingerprint;
pub use reader::{LiveStatus, LogReader, Mark, read};
pub use release::{count_tokens_differently, counts_whole_requests, unread_facts};
pub use warmup_lines::WarmupLines;
pub use wording::causes::says_no_gpu;
pub use wording::failures::{cuda_fault, heads_failed_request, is_deprecation};

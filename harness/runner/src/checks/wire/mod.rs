//! Talks to the server, and reads its replies.

mod answer;
mod client;
mod realtime;
mod reply;

pub use answer::Answer;
pub use client::{Client, LARGEST_REPLY, connection_problem, no_answer, too_large};
pub use reply::{Reply, check_finish_reasons, error_in};

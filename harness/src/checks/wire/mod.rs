//! Talks to the server, and reads its replies.

mod answer;
mod client;
mod realtime;
mod reply;

pub use answer::Answer;
pub use client::Client;
pub use reply::Reply;

//! Talks to the server, and reads its replies.

pub mod audio;
pub mod call;
mod client;
mod connection;
pub mod events;
mod realtime;
mod reply;
pub mod scoring;
pub mod shell;

pub use client::{
    Client, KeptConnections, MAX_REPLY_BYTES, connection_problem, machine_fault, no_answer,
    too_large,
};
pub use connection::{Connection, served_model};
pub use reply::{Received, Reply};

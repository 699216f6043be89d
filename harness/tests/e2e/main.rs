//! The binary, end to end, against the stand-in server.

#[path = "../support/mod.rs"]
mod support;

mod checks;

//! The binary, end to end, against the stand-in server.

#[path = "../support/mod.rs"]
mod support;

mod answers;
mod approvals;
mod checks;
mod cleaning;
mod commands;
mod evidence;
mod fleet;
mod formats;
mod gpus;
mod import;
mod kubernetes;
mod load;
mod manual;
mod probes;
mod reports;
mod running_servers;
mod runs;
mod servers;
mod sharing;
mod sign_off;
mod snapshots;
mod suite;
mod terminal;
mod ticket;
#[cfg(not(feature = "gpu"))]
mod trials;
mod upgrades;
mod variants;
mod without_suite;
mod workflows;

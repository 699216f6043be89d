//! Observations, results and events as plain data, and the formats in which they are stored.
//!
//! What is serialised here is a stored format: fields and values may be added, never renamed or
//! removed, and every added field has a default so that older run folders still open.

mod answers;
pub mod answers_file;
mod approval;
mod case;
mod check;
mod claim;
mod command;
mod comparison;
mod event;
mod expectations;
pub mod gpu;
mod history;
mod load;
mod log;
mod observation;
mod probe;
mod result_json;
mod run;
mod server_failure;
mod setup;
pub mod support;

pub use answers::*;
pub use approval::*;
pub use case::*;
pub use check::*;
pub use claim::*;
pub use command::*;
pub use comparison::*;
pub use event::*;
pub use expectations::*;
pub use history::*;
pub use load::*;
pub use log::*;
pub use observation::*;
pub use probe::*;
pub use run::*;
pub use server_failure::*;
pub use setup::*;

/// The version of every JSON document that warmcheck writes.
pub const SCHEMA: u32 = 1;

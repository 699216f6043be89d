//! What is known of the wording of vLLM and its neighbours, as tables. Each row has a line that
//! it must match; a test runs them all.

pub mod causes;
pub mod digest_1;
pub mod events;
pub mod facts;
pub mod failures;
pub mod frames;
pub mod noise;
pub mod prefixes;
pub mod settings;
mod table;
pub mod variables;

pub use table::Table;

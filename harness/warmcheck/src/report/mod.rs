//! Results as people and tools read them. Every format renders one [`overview::Overview`], so
//! they cannot disagree; only `attachments`, `write` and `terminal` touch the machine.

mod alike;
mod attachments;
mod case_text;
mod comparison_overview;
mod forecast;
mod github;
mod grid;
mod html;
mod issue;
mod junit;
mod load_text;
mod local_paths;
mod markdown;
mod overview;
mod run_overview;
mod settings;
mod side_by_side;
mod sign_off;
mod terminal;
mod tested;
#[cfg(test)]
mod tests;
mod text;
mod wording;
mod write;

pub use case_text::case_text;
pub use comparison_overview::package_diff_text;
pub use issue::{BugReport, bug_report};
pub use sign_off::approve_command;
pub use terminal::{Terminal, print_comparison, print_merged};
pub use wording::build as describe_build;
pub use write::{write_comparison, write_merged, write_run, write_sign_off};

//! Text, secrets and files: small tools that every crate uses, and that know nothing of vLLM.

pub mod files;
pub mod groups;
pub mod hash;
pub mod json;
pub mod litter;
mod pattern;
pub mod places;
pub mod secrets;
pub mod text;

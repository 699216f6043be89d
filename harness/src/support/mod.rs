//! Small tools that know nothing of vLLM.

pub mod files;
pub mod http;
pub mod output;
pub mod places;
pub mod secrets;
pub mod text;

//! Small tools that know nothing of vLLM.

pub mod files;
pub mod http;
pub mod text;

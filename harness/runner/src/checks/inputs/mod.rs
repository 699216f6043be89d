//! Reads the keys and the files that several kinds of check share, before anything boots.

pub mod files;
pub mod media;
pub mod rows;
pub mod texts;
pub mod validator;

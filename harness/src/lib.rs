//! Integration tests for vLLM.

mod log;

mod outcome;

mod snapshot;

mod support;

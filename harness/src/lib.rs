//! Integration tests for vLLM.

mod checks;

mod compare;

mod log;

mod outcome;

mod snapshot;

mod suite;

mod support;

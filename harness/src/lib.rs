//! Integration tests for vLLM.

mod compare;

mod engine;

mod log;

mod outcome;

mod snapshot;

mod suite;

mod support;

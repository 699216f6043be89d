//! Integration tests for vLLM.

mod compare;

mod engine;

mod gpu;

mod log;

mod outcome;

mod report;

mod snapshot;

mod suite;

mod support;

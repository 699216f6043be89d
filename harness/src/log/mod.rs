//! Reads a vLLM log.

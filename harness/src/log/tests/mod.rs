//! Whole logs through the reader.

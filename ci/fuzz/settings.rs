//! Fuzzes the reader of the engine's settings.

#![no_main]

use log::Digest;
use log::snapshot::{Snapshot, diff};

const START: &[u8] = b"INFO 01-02 03:04:05 [core.py:1] Initializing a V1 LLM engine (v0.36.0) with config: ";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let read = |config: &[u8]| log::read(&[START, config].concat()[..]).unwrap();
    let (whole, half) = (read(bytes), read(&bytes[..bytes.len() / 2]));
    assert_eq!(Digest::parse(&whole.snapshot), Ok(Digest::of(&whole)));

    let (whole, half) = (Snapshot::of(&whole), Snapshot::of(&half));
    assert_eq!(diff(&whole, &whole, 0.1), []);
    let [forwards, backwards] = [diff(&half, &whole, 0.1), diff(&whole, &half, 0.1)];
    assert_eq!(forwards.is_empty(), backwards.is_empty(), "the order of the sides matters");
});

//! Fuzzes the log reader.

#![no_main]

use log::{Digest, LogReader, Mark};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let report = log::read(bytes).unwrap();

    let mut chunked = LogReader::new();
    bytes.chunks(1 + bytes.len() % 97).for_each(|chunk| chunked.feed(chunk));
    assert_eq!(chunked.finish(), report, "chunk boundaries matter");

    assert_eq!(Digest::parse(&report.snapshot), Ok(Digest::of(&report)));
    let shown = log::describe(&report, "log");
    assert!(!console::strip_ansi_codes(&shown).contains(|c: char| c.is_control() && c != '\n'));

    let marks = [Mark::Ready, Mark::Section(0), Mark::Died, Mark::Stop];
    let mut watched = LogReader::new();
    for (at, part) in bytes.chunks(1 + bytes.len() / 3).enumerate() {
        watched.feed(part);
        watched.mark(marks[(at + bytes.len()) % marks.len()]);
    }
    watched.finish();
});

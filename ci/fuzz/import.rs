//! Fuzzes `import`. Whatever it accepts must become a case that reads again and has not drifted.

#![no_main]

use import::{Destination, Input, SharedEngines, StoredCase};
use suite::SourceTable;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(text) = model::support::text::read_limited(bytes, import::MAX_FILE_BYTES) else { return };
    let input = Input { text, path: "/nonexistent/input".into(), services: Vec::new() };
    let Ok(found) = import::read(input) else { return };
    let place = || Destination { folder: "/nonexistent/cases".into(), project: None, home: None };
    let source = SourceTable { file: "../input".to_owned(), ..SourceTable::default() };
    for draft in found.cases {
        let written = draft.render(&source, &place());
        let stored = StoredCase::parse(&written, place()).expect(&written);
        let drift = stored.drift(&draft, &SharedEngines::parse("").unwrap());
        assert!(drift.changes.is_empty(), "{written}");
    }
});

//! Fuzzes the reader of answers. Whatever it accepts must be judged, and written again without loss.

#![no_main]

use judge::answers::{diff, inconsistencies};
use model::answers_file::{parse, render};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(answers) = parse(text) else { return };
    let written = render(&answers).unwrap();
    let again = parse(std::str::from_utf8(&written).unwrap()).unwrap();
    assert_eq!(render(&again).unwrap(), written);
    for old in &answers.checks {
        inconsistencies(old);
        for new in &answers.checks {
            diff(old, new, 0.05);
        }
    }
});

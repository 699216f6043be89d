//! What must not matter to the result. The seed is fixed, so a failure can be run again.

use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use regex::Regex;

use super::*;
use crate::{Digest, LogReader, describe, fingerprint};

static LOGS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let failed = engine_failed(&traceback(&["vllm/a.py load_model"], "ValueError: one\n\n  two"));
    let crashed =
        "free(): invalid pointer\nFatal Python error: Aborted\n\n  File \"a.py\", line 1 in f\n";
    let mut logs =
        vec![WHISPER.into(), KILLED.into(), failed, uncaught("AssertionError"), crashed.into()];
    // These tests stand on the logs above. Other people's logs only widen them.
    if std::env::var_os("WARMCHECK_TEST_DATA").is_some() {
        logs.extend(corpus::logs());
    }
    logs
});

/// `#` stands for a digit that changes from line to line.
const COLLECTORS: [&str; 9] = [
    "vllm-1  | ",
    "2026-01-02T03:04:0#.12345678#Z ",
    "2026-01-02T03:04:0#.1#Z stdout F ",
    "2026-01-02 03:04:0#.12# | ",
    "[2026-01-02T03:04:0#Z] ",
    "[pod/vllm-7d9f/server] ",
    "Jan 02 03:04:0# gpu1 vllm[77]: ",
    " 0: ",
    "\x1b[36mapi_1  |\x1b[0m 2026-01-02T03:04:0#Z ",
];

/// These pieces steer the reader, and make logs that are nearly real.
const PIECES: [&str; 24] = [
    "\n",
    "\r",
    "  ",
    "\0",
    "\x1b[",
    "é",
    "{",
    "}",
    "'a', ",
    "/a/b",
    ":12",
    "1.5 s",
    "rank 1",
    "| ",
    "(W pid=1) ",
    "[rank1]:",
    "ERROR 01-02 03:04:05 [a.py:1] ",
    "WARNING:  ",
    "KeyError: ",
    "Traceback (most recent call last):",
    "  File \"a\", line 1, in <module>",
    "Killed",
    READY,
    LAUNCH,
];

fn logs() -> impl Strategy<Value = &'static str> {
    any::<Index>().prop_map(|index| index.get(&LOGS).as_str())
}

fn random_log() -> impl Strategy<Value = String> {
    let piece = prop_oneof![4 => select(&PIECES[..]).prop_map(str::to_owned), 1 => ".{0,8}"];
    prop::collection::vec(piece, 0..60).prop_map(|pieces| pieces.concat())
}

/// Returns what a verdict is made from.
fn verdict_inputs(log: &str) -> impl PartialEq + std::fmt::Debug + use<> {
    let report = read(log);
    let said = |text: String| fingerprint(&text);
    let findings: Vec<_> =
        report.findings.iter().map(|f| (f.phase, f.count, said(f.text()))).collect();
    let cause = report.root_cause.map(|cause| (said(cause.text()), cause.frames, cause.boot_phase));
    (report.outcome, cause, findings, report.snapshot)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn chunks_and_encodings_do_not_matter(log in logs(), size in 1..200_usize, encoding in 0..4) {
        let marked = format!("\u{feff}{log}");
        let bytes: Vec<u8> = match encoding {
            0 => log.into(),
            1 => marked.into(),
            2 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            _ => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        };
        let mut reader = LogReader::new();
        bytes.chunks(size).for_each(|chunk| reader.feed(chunk));
        prop_assert_eq!(reader.finish(), read(log));
    }

    #[test]
    fn line_ends_do_not_matter(log in logs(), end in select(&["\r\n", "\r\r\n", "\r", " \n"][..])) {
        prop_assert_eq!(verdict_inputs(&log.replace("\r\n", "\n").replace('\n', end)), verdict_inputs(log));
    }

    #[test]
    fn pids_and_times_do_not_matter(log in logs(), digits in 1..999_u32, second in 0..60_u32) {
        let pids = Regex::new("pid=([0-9]+)").unwrap();
        let times = Regex::new(r"[0-9]{2}-[0-9]{2} [0-9]{2}:[0-9]{2}:[0-9]{2} ").unwrap();
        let moved = pids.replace_all(log, format!("pid={digits}$1"));
        let moved = times.replace_all(&moved, format!("12-31 23:59:{second:02} "));
        prop_assert_eq!(verdict_inputs(&moved), verdict_inputs(log));
    }

    #[test]
    fn a_collectors_prefix_does_not_matter(log in logs(), prefix in select(&COLLECTORS[..])) {
        let line = |(at, line): (usize, &str)| prefix.replace('#', &(at % 10).to_string()) + line;
        let collected: String = log.split_inclusive('\n').enumerate().map(line).collect();
        prop_assert_eq!(verdict_inputs(&collected), verdict_inputs(log));
    }

    #[test]
    fn no_input_panics_and_every_digest_reads_back(
        texts in prop::collection::vec(random_log(), 8),
        bytes in prop::collection::vec(any::<u8>(), 0..400),
    ) {
        for bytes in texts.iter().map(String::as_bytes).chain([bytes.as_slice()]) {
            let report = crate::read(bytes).unwrap();
            prop_assert!(!describe(&report, "log").is_empty());
            prop_assert_eq!(Digest::parse(&report.snapshot), Ok(Digest::of(&report)));
        }
    }

    #[test]
    fn a_fingerprint_is_its_own_fingerprint(texts in prop::collection::vec(random_log(), 8)) {
        for once in texts.iter().map(|text| fingerprint(text)) {
            prop_assert_eq!(fingerprint(&once), once);
        }
    }
}

//! This project's own suite under `cargo test`. Its cases boot a real vLLM, so they take a feature.

use std::process::ExitCode;

fn main() -> ExitCode {
    match std::env::var_os("WARMCHECK_SUITE") {
        Some(suite) => warmcheck::test_main(suite),
        None if cfg!(any(feature = "cpu", feature = "gpu")) => warmcheck::test_main("cases"),
        None => libtest_mimic::run(&libtest_mimic::Arguments::from_args(), Vec::new()).exit_code(),
    }
}

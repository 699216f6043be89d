//! Printing that survives a closed pipe, where `println!` would panic.

use std::io::{ErrorKind, Write};
use std::sync::atomic::{AtomicBool, Ordering};

static LOST: AtomicBool = AtomicBool::new(false);

/// Prints a line to standard output.
pub fn out(line: impl std::fmt::Display) {
    let mut stdout = std::io::stdout().lock();
    let Err(error) = writeln!(stdout, "{line}").and_then(|()| stdout.flush()) else { return };
    // A reader that has seen enough, such as `head`, is no fault.
    if error.kind() != ErrorKind::BrokenPipe && !LOST.swap(true, Ordering::Relaxed) {
        err(format_args!("error: cannot write to standard output: {error}"));
    }
}

/// Prints a line to standard error.
pub fn err(line: impl std::fmt::Display) {
    // With standard error gone there is nowhere left to complain.
    let _ = writeln!(std::io::stderr().lock(), "{line}");
}

/// Returns true if something could not be written to standard output, as on a full disk.
pub fn was_lost() -> bool {
    LOST.load(Ordering::Relaxed)
}

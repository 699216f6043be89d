//! The async runtime, and the signals that end a run in good order.

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

pub fn runtime() -> Result<tokio::runtime::Runtime> {
    // The work is waiting; a thread per core of a GPU server would only cost memory.
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(4).enable_all().build().context("cannot start threads")
}

/// Cancelled by SIGINT, SIGTERM or SIGHUP, which from now on do not end the process.
pub fn interrupt_signal() -> Result<CancellationToken> {
    let token = CancellationToken::new();
    let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate()];
    kinds.extend((!ignores_hangup()).then(SignalKind::hangup));
    for kind in kinds {
        let (mut arrivals, token) = (signal(kind)?, token.clone());
        tokio::spawn(async move {
            arrivals.recv().await;
            token.cancel();
        });
    }
    Ok(token)
}

/// Under `nohup`, closing the terminal must not end the night's run.
fn ignores_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    ignored
        .and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok())
        .is_some_and(|mask| mask & 1 == 1)
}

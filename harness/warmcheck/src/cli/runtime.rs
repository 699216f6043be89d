//! The async runtime, and the signals that end a run in good order.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use model::Events;
use runner::execute::{Executor, ExecutorSettings};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::report::Terminal;
use crate::workflow::Workspace;

/// Does `work` with an executor whose events `terminal` shows.
pub fn with_executor<T>(
    workspace: &Workspace,
    settings: ExecutorSettings,
    terminal: &Arc<Terminal>,
    work: impl AsyncFnOnce(Arc<Executor>) -> Result<T>,
) -> Result<T> {
    let terminal = Arc::clone(terminal);
    let events = Arc::new(move |event| terminal.handle(&event));
    let runtime = runtime()?;
    let done = runtime.block_on(async {
        let executor = executor(workspace, settings, events)?;
        let done = work(Arc::clone(&executor)).await;
        executor.limit_cache();
        done
    });
    // Hashing or unpacking that an interrupt abandoned must not hold up the exit.
    runtime.shutdown_timeout(Duration::from_secs(1));
    done
}

/// Makes an executor that a signal can interrupt. It must be called inside a runtime.
pub fn executor(
    workspace: &Workspace,
    settings: ExecutorSettings,
    events: Events,
) -> Result<Arc<Executor>> {
    let inventory = workspace.inventory.clone();
    Executor::new(settings, inventory, workspace.secrets.clone(), events, interrupt_signal()?)
}

pub fn runtime() -> Result<tokio::runtime::Runtime> {
    // Most of the work is waiting, so a thread per core of a GPU server would only cost memory.
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(4).enable_all().build().context("cannot start threads")
}

/// Returns a token that SIGINT, SIGTERM and SIGHUP cancel. From now on they do not end the process.
fn interrupt_signal() -> Result<CancellationToken> {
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
    let mask = ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask & 1 == 1)
}

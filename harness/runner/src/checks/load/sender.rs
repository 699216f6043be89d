//! The thread that sends a load, and whether it kept up.
//!
//! It has a runtime of its own, so that logs and other cases never delay the reading of a token.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::time::ClockId;
use tokio::runtime::{Builder, Handle};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::tally::{SharedTally, Times};
use crate::support::clock::Stopwatch;

const BOTTLENECK: &str =
    "warmcheck itself was the bottleneck; lower the load, or give it a free core";
/// A thread that is busier than this makes requests wait for it.
const MAX_BUSY_SHARE: f64 = 0.85;
/// warmcheck's own work on a request may take this share of the server's time for it.
const MAX_OWN_TIME_SHARE: f64 = 0.2;
/// The thread is too slow if it often wakes later than this, and later than a share of a request's time.
const MAX_LAG: Duration = Duration::from_millis(10);
const LAG_SHARE: f64 = 0.05;
const LAG_PROBE: Duration = Duration::from_millis(20);
/// Logs, probes and other cases need descriptors too.
const SPARE_DESCRIPTORS: u64 = 512;

/// Dropping it ends the thread, and closes every connection that was opened on it.
pub struct SenderThread {
    runtime: Handle,
    _stop: DropGuard,
}

impl SenderThread {
    pub fn start() -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().max_blocking_threads(8).build()?;
        let stop = CancellationToken::new();
        let thread = Self { runtime: runtime.handle().clone(), _stop: stop.clone().drop_guard() };
        std::thread::Builder::new()
            .name("load".into())
            .spawn(move || runtime.block_on(stop.cancelled()))?;
        Ok(thread)
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T> {
        self.runtime.spawn(work).await.context("warmcheck failed while sending")
    }
}

/// Raises this process's limit on open files, which is often 1,024, as far as `wanted` connections
/// need. It fails if that leaves no room for `needed`.
pub fn allow_connections(needed: usize, wanted: usize) -> Result<()> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    ensure!(
        (needed as u64) < hard,
        "{needed} connections need more open files than the limit of {hard}; raise it with `ulimit -n`"
    );
    if soft < wanted as u64 + SPARE_DESCRIPTORS {
        // Other cases of this run may have loads of their own.
        let raised = hard.min(soft + wanted as u64 + SPARE_DESCRIPTORS);
        setrlimit(Resource::RLIMIT_NOFILE, raised, hard)?;
    }
    Ok(())
}

/// Runs `step` on this thread, and returns why its times do not show the server's speed, if they do not.
pub async fn watch_own_pace(
    step: impl Future<Output = ()>,
    tally: &SharedTally,
) -> Option<&'static str> {
    let (stopwatch, cpu_before, mut lags) = (Stopwatch::start(), cpu_time(), Times::default());
    let probe_lag = async {
        loop {
            let due = Instant::now() + LAG_PROBE;
            tokio::time::sleep_until(due.into()).await;
            lags.add(due.elapsed());
        }
    };
    tokio::select! {
        () = step => {}
        () = probe_lag => {}
    }
    if stopwatch.was_suspended() {
        return Some("warmcheck was suspended during the load");
    }
    let tally = tally.lock();
    let allowed_lag = MAX_LAG.max(tally.median_latency()?.mul_f64(LAG_SHARE));
    let is_bottleneck = cpu_time() - cpu_before > stopwatch.elapsed().mul_f64(MAX_BUSY_SHARE)
        || tally.own_time > tally.server_time.mul_f64(MAX_OWN_TIME_SHARE)
        || lags.quantile(0.75).is_some_and(|lag| lag > allowed_lag.as_secs_f64());
    is_bottleneck.then_some(BOTTLENECK)
}

fn cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from).unwrap_or_default()
}

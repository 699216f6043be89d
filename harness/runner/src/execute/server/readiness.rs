//! Waits for a booting server to become healthy, or to run out of time.

use std::time::Duration;

use model::{Activity, Progress, ServerFailure};
use reqwest::StatusCode;
use suite::Timeouts;
use tokio::time::sleep;

use super::capture::LogCapture;
use super::monitor::Monitor;
use crate::backend::CompileGauge;
use crate::support::clock::{self, Stopwatch};

/// A server that has started and answers /health with 500 for this long will not recover.
const MAX_UNHEALTHY_TIME: Duration = Duration::from_secs(5);
/// A server that is said to be running already gets this long, unless `timeouts.boot` is stated.
const RUNNING_SERVER_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_millis(250);
/// A compile cache on a network's disk may take this long to search.
const TIME_TO_SEARCH_CACHE: Duration = Duration::from_secs(60);

/// Waits for a server that warmcheck did not start.
pub async fn until_reachable(monitor: &Monitor, timeouts: Timeouts) -> Result<(), ServerFailure> {
    let is_stated = timeouts.boot != Timeouts::default().boot;
    let patience = if is_stated { timeouts.boot } else { RUNNING_SERVER_TIMEOUT };
    let waiting = Stopwatch::start();
    while let Err(error) = monitor.health().await {
        // Waiting does not help if the key is wrong.
        if error.is_refusal() || waiting.elapsed() > patience {
            return Err(monitor.with_fix(error).into());
        }
        sleep(MAX_PAUSE).await;
    }
    Ok(())
}

/// Only /health decides that a server is ready, but the log says when to ask often again.
pub async fn until_healthy(monitor: &Monitor, log: &LogCapture) -> Result<(), ServerFailure> {
    tokio::select! {
        healthy = poll_health(monitor, false) => healthy,
        _ = log.until(|status| status.ready) => poll_health(monitor, true).await,
    }
}

/// Asks often at first, and then four times a second.
async fn poll_health(monitor: &Monitor, has_started: bool) -> Result<(), ServerFailure> {
    let polling = Stopwatch::start();
    let mut broken_since = None;
    while let Err(error) = monitor.health().await {
        // A proxy in front of a booting server answers 502 or 503 until the server is up.
        if has_started && error.status == Some(StatusCode::INTERNAL_SERVER_ERROR) {
            if broken_since.get_or_insert_with(Stopwatch::start).elapsed() > MAX_UNHEALTHY_TIME {
                return Err(error.into());
            }
        } else {
            broken_since = None;
        }
        sleep((polling.elapsed() / 4).clamp(Duration::from_millis(1), MAX_PAUSE)).await;
    }
    Ok(())
}

/// Returns when the boot has taken too long or stands still, and reports its phases on the way.
/// vLLM downloads and builds kernels in silence, so `downloaded` and `compiling` show progress too.
pub async fn until_overdue(
    log: &LogCapture,
    timeouts: Timeouts,
    downloaded: impl Fn() -> u64,
    compiling: Option<Box<dyn CompileGauge>>,
    progress: &Progress,
) -> ServerFailure {
    let booting = Stopwatch::start();
    let (mut seen, mut bytes) = (log.status(), downloaded());
    progress(Activity::Booting(seen.phase));
    loop {
        let (phase, novelty) = (seen.phase, seen.novelty);
        tokio::select! {
            biased;
            () = booting.wait_until(timeouts.boot) => return ServerFailure::TimedOut { limit: timeouts.boot, phase },
            status = log.until(|status| status.novelty != novelty || status.phase != phase) => seen = status,
            () = clock::sleep(timeouts.stall) => {
                let bytes_before = std::mem::replace(&mut bytes, downloaded());
                if bytes == bytes_before && !has_compiled(compiling.as_deref(), timeouts.stall).await {
                    let is_building_kernel = log.status().is_building_kernel;
                    return ServerFailure::Stalled { limit: timeouts.stall, phase, is_building_kernel };
                }
            }
        }
        if seen.phase != phase {
            progress(Activity::Booting(seen.phase));
        }
    }
}

async fn has_compiled(gauge: Option<&dyn CompileGauge>, period: Duration) -> bool {
    let Some(gauge) = gauge else { return false };
    clock::timeout(TIME_TO_SEARCH_CACHE, gauge.has_written_within(period)).await.unwrap_or(false)
}

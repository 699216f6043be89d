//! A clock that stands still while warmcheck is suspended, as after Ctrl-Z.
//!
//! By the system's clock every time limit would be over when warmcheck wakes, though the server
//! did nothing wrong.

use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(100);
/// A longer gap between two readings means that no thread of this process ran.
const MAX_GAP: Duration = Duration::from_secs(1);

struct Readings {
    latest: Instant,
    suspended: Duration,
}

static READINGS: LazyLock<Mutex<Readings>> = LazyLock::new(|| {
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(TICK);
            read();
        }
    });
    Mutex::new(Readings { latest: Instant::now(), suspended: Duration::ZERO })
});

/// Returns the system's time, and how long this process has been suspended in all.
fn read() -> (Instant, Duration) {
    let mut readings = READINGS.lock().unwrap_or_else(PoisonError::into_inner);
    let now = Instant::now();
    let gap = now - readings.latest;
    if gap > MAX_GAP {
        readings.suspended += gap;
    }
    readings.latest = now;
    (now, readings.suspended)
}

/// Measures the time for which warmcheck has been running.
#[derive(Debug, Clone, Copy)]
pub struct Stopwatch {
    started: Instant,
    suspended_before: Duration,
}

impl Stopwatch {
    pub fn start() -> Self {
        let (started, suspended_before) = read();
        Self { started, suspended_before }
    }

    pub fn elapsed(&self) -> Duration {
        let (now, suspended) = read();
        (now - self.started).saturating_sub(suspended - self.suspended_before)
    }

    pub fn seconds(&self) -> f64 {
        self.elapsed().as_secs_f64()
    }

    /// Returns true if warmcheck was suspended since the start, so that the time is too short.
    pub fn was_suspended(&self) -> bool {
        read().1 > self.suspended_before
    }

    /// Waits until `period` has elapsed.
    pub async fn wait_until(&self, period: Duration) {
        while let Some(left) = period.checked_sub(self.elapsed()).filter(|left| !left.is_zero()) {
            tokio::time::sleep(left).await;
        }
    }
}

pub async fn sleep(period: Duration) {
    Stopwatch::start().wait_until(period).await;
}

/// Returns the output of `work`, or `None` if it takes longer than `limit`.
pub async fn timeout<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        output = work => Some(output),
        () = sleep(limit) => None,
    }
}

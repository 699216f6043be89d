//! Decides when each request of a step is sent: in a closed loop, or at a rate.

use std::sync::Arc;
use std::time::{Duration, Instant};

use judge::rules::Problem;
use model::CheckFailure;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::plan::{Pace, StepLength};
use super::tally::SharedTally;
use super::traffic::Traffic;
use crate::support::clock::Stopwatch;

/// The most requests that warmcheck keeps in flight.
pub const MAX_IN_FLIGHT: usize = 16_384;
/// OLD and NEW get their requests at the same moments.
const ARRIVALS_SEED: u64 = 1;
/// Further streams start [`STREAM_GAP`] apart. Hundreds that move in step would wait for each other in
/// warmcheck, and that would be measured as the server's time.
const STREAMS_AT_ONCE: usize = 32;
const STREAM_GAP: Duration = Duration::from_millis(1);
const MAX_RAMP: Duration = Duration::from_millis(250);

struct StepDriver {
    traffic: Arc<Traffic>,
    tally: SharedTally,
    length: StepLength,
    began: Stopwatch,
    /// A request has timed out, and waiting for the others would take as long again.
    gave_up: CancellationToken,
}

/// Sends one step, and waits for its last answers. No request is sent after one has failed.
pub async fn drive(traffic: Arc<Traffic>, tally: SharedTally, pace: Pace, length: StepLength) {
    traffic.rewind();
    tally.lock().begin(Instant::now());
    let gave_up = CancellationToken::new();
    let driver =
        Arc::new(StepDriver { traffic, tally, length, began: Stopwatch::start(), gave_up });
    let mut requests = JoinSet::new();
    let send_all = async {
        match pace {
            Pace::Concurrency(concurrency) => {
                let gap = STREAM_GAP.min(MAX_RAMP / concurrency.max(1) as u32);
                for stream in 0..concurrency {
                    let delay = gap * stream.saturating_sub(STREAMS_AT_ONCE) as u32;
                    requests.spawn(Arc::clone(&driver).send_one_after_another(delay));
                }
            }
            Pace::Rate(rate) => driver.send_at_rate(rate, &mut requests).await,
        }
        while let Some(ended) = requests.join_next().await {
            driver.note_panic(ended);
        }
    };
    driver.gave_up.run_until_cancelled(send_all).await;
}

impl StepDriver {
    /// Counts a request that is due at `elapsed` as sent, unless the step is over.
    fn take_turn(&self, elapsed: Duration) -> bool {
        let mut tally = self.tally.lock();
        let is_over = match self.length {
            StepLength::Duration(duration) => elapsed >= duration && tally.sent > 0,
            StepLength::Requests(requests) => tally.sent >= requests,
        };
        if is_over || tally.problem.is_some() {
            return false;
        }
        if tally.in_flight() >= MAX_IN_FLIGHT {
            let summary =
                format!("the server cannot keep up: {MAX_IN_FLIGHT} requests are waiting");
            tally.note_problem(Problem { unanswered: true, ..Problem::too_slow(summary) });
            self.gave_up.cancel();
            return false;
        }
        tally.count_sent();
        true
    }

    async fn send_one_after_another(self: Arc<Self>, mut delay: Duration) {
        while self.take_turn(self.began.elapsed()) {
            if !delay.is_zero() {
                tokio::time::sleep(std::mem::take(&mut delay)).await;
            }
            self.send(Duration::ZERO).await;
        }
    }

    /// The gaps are exponential, as between requests of many users who do not know of each other.
    async fn send_at_rate(self: &Arc<Self>, rate: f64, requests: &mut JoinSet<()>) {
        let mut random = fastrand::Rng::with_seed(ARRIVALS_SEED);
        let mut due = Duration::ZERO;
        while self.take_turn(due) {
            let driver = Arc::clone(self);
            requests.spawn(
                async move { driver.send(driver.began.elapsed().saturating_sub(due)).await },
            );
            due += Duration::from_secs_f64(-(1.0 - random.f64()).ln() / rate);
            let until = match self.length {
                StepLength::Duration(duration) => due.min(duration),
                StepLength::Requests(all) if self.tally.lock().sent >= all => return,
                StepLength::Requests(_) => due,
            };
            self.began.wait_until(until).await;
            // A loop that is behind its schedule never waits, and must still let the requests run.
            tokio::task::consume_budget().await;
            while let Some(ended) = requests.try_join_next() {
                self.note_panic(ended);
            }
        }
        self.tally.lock().extend_to(Instant::now());
    }

    /// `late` is how long ago the request was due.
    async fn send(&self, late: Duration) {
        let started = Instant::now();
        let sent = self.traffic.send().await;
        let (now, mut tally) = (Instant::now(), self.tally.lock());
        match sent {
            Ok(served) => {
                tally.server_time += served.latency;
                tally.own_time += (now - started).saturating_sub(served.latency + served.closing);
                tally.add(served, late, now);
            }
            Err(problem) => {
                if problem.kind == CheckFailure::TimedOut {
                    self.gave_up.cancel();
                }
                tally.add_failure(problem, now);
            }
        }
    }

    fn note_panic(&self, ended: Result<(), tokio::task::JoinError>) {
        if let Err(panic) = ended {
            let summary = format!("warmcheck failed while sending: {panic}");
            self.tally.lock().note_problem(Problem::machine_fault(summary));
        }
    }
}

//! Adds up the requests of one step, in memory that does not grow with their number.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use judge::rules::Problem;
use model::{Figure, LoadStep, Percentiles, TimeSlice};

const MAX_SLICES: usize = 48;
const MAX_LENGTHS_KEPT: usize = 256;
const FIRST_SLICE: Duration = Duration::from_millis(10);

/// The times and the counts of one answered request.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Served {
    pub latency: Duration,
    /// The time from the last token to the end of the stream, which `latency` leaves out.
    pub closing: Duration,
    pub ttft: Option<Duration>,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub audio_seconds: Option<f64>,
    /// The answers beside the first, which a request asks for with `n`. They are generated side by side.
    pub further_choices: u64,
    /// True if the answer was read in batches and ended early, so its end may have been seen late.
    pub may_be_read_late: bool,
    /// Whether the answer is empty, a loop or garbage, if it was read.
    pub is_defective: Option<bool>,
    /// The number of the request, in a replay or a mix.
    pub request: Option<usize>,
}

#[derive(Clone, Default)]
pub struct SharedTally(Arc<Mutex<Tally>>);

impl SharedTally {
    pub fn lock(&self) -> MutexGuard<'_, Tally> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
pub struct Tally {
    began: Option<Instant>,
    /// The time from the step's beginning until a request last ended, or until its duration was over.
    elapsed: Duration,
    pub sent: usize,
    answered: u64,
    failed: u64,
    most_in_flight: usize,
    /// The worst problem, and the first among equals.
    pub problem: Option<Problem>,
    pub any_unanswered: bool,
    latency: Times,
    whole_requests: Total,
    read_late: u64,
    defects: Total,
    lengths: BTreeMap<String, u64>,
    ttft: Times,
    tpot: Times,
    input_tokens: Total,
    output_tokens: Total,
    audio_seconds: Total,
    timeline: Timeline,
    /// The time that warmcheck took to build requests and to judge answers, and the server's time.
    pub own_time: Duration,
    pub server_time: Duration,
}

impl Tally {
    pub fn begin(&mut self, now: Instant) {
        self.began = Some(now);
    }

    pub fn in_flight(&self) -> usize {
        self.sent - (self.answered + self.failed) as usize
    }

    pub fn count_sent(&mut self) {
        self.sent += 1;
        self.most_in_flight = self.most_in_flight.max(self.in_flight());
    }

    /// `late` is how long after it was due the request was sent.
    pub fn add(&mut self, served: Served, late: Duration, now: Instant) {
        self.answered += 1;
        self.extend_to(now);
        self.latency.add(served.latency + late);
        self.whole_requests.add(Some((served.latency + served.closing + late).as_secs_f64()));
        self.read_late += u64::from(served.may_be_read_late);
        self.defects.add(served.is_defective.map(f64::from));
        if let (Some(request @ ..MAX_LENGTHS_KEPT), Some(tokens)) =
            (served.request, served.output_tokens)
        {
            self.lengths.entry(request.to_string()).or_insert(tokens);
        }
        if let Some(ttft) = served.ttft {
            self.ttft.add(ttft + late);
            if let Some(tokens @ 2..) =
                served.output_tokens.map(|all| all / (served.further_choices + 1))
            {
                self.tpot.add(served.latency.saturating_sub(ttft).div_f64((tokens - 1) as f64));
            }
        }
        self.input_tokens.add(served.input_tokens.map(|tokens| tokens as f64));
        self.output_tokens.add(served.output_tokens.map(|tokens| tokens as f64));
        self.audio_seconds.add(served.audio_seconds);
        self.timeline.add(self.elapsed, served.latency + late);
    }

    pub fn add_failure(&mut self, problem: Problem, now: Instant) {
        self.failed += 1;
        self.extend_to(now);
        self.note_problem(problem);
    }

    pub fn note_problem(&mut self, problem: Problem) {
        self.any_unanswered |= problem.unanswered;
        if self.problem.as_ref().is_none_or(|known| problem.severity() > known.severity()) {
            self.problem = Some(problem);
        }
    }

    /// Makes the step last at least until `now`, even if no request is in flight.
    pub fn extend_to(&mut self, now: Instant) {
        self.elapsed = now - self.began.unwrap_or(now);
    }

    /// Returns true if so many answers may have been read late that the figures could show it.
    pub fn was_read_late(&self) -> bool {
        self.read_late * 100 > self.answered
    }

    pub fn median_latency(&self) -> Option<Duration> {
        self.latency.quantile(0.5).map(Duration::from_secs_f64)
    }

    /// Returns the figures that the requests alone give.
    pub fn figures(&self) -> LoadStep {
        let seconds = self.elapsed.as_secs_f64();
        let per_second = |total: f64| if seconds > 0.0 { total / seconds } else { 0.0 };
        LoadStep {
            requests: self.answered + self.failed,
            failed: self.failed,
            seconds,
            requests_per_second: per_second(self.answered as f64),
            output_tokens_per_second: self.output_tokens.sum().map(per_second),
            audio_seconds_per_second: self.audio_seconds.sum().map(per_second),
            ttft_seconds: self.ttft.percentiles(),
            tpot_seconds: self.tpot.percentiles(),
            latency_seconds: self.latency.percentiles(),
            mean_request_seconds: self.whole_requests.mean(),
            input_tokens: self.input_tokens.mean(),
            output_tokens: self.output_tokens.mean(),
            answers_read: self.defects.count,
            defective_answers: self.defects.sum as u64,
            output_tokens_by_request: self.lengths.clone(),
            most_in_flight: self.most_in_flight,
            timeline: self.timeline.slices(seconds),
            ..LoadStep::default()
        }
    }

    /// Returns a line such as `412 done, 16 in flight, 875 output tokens a second, median latency 2.30 s`.
    pub fn progress(&self) -> String {
        let step = self.figures();
        let mut line = format!("{} done, {} in flight", step.requests, self.in_flight());
        let throughput = step.throughput_figure();
        if let (Some(rate), Some(latency)) = (throughput.of(&step), step.latency_seconds.p50) {
            let (rate, latency) = (throughput.show(rate), Figure::LatencyP50.show(latency));
            line += &format!(", {rate} {}, median latency {latency}", throughput.label());
        }
        line
    }
}

#[derive(Default)]
struct Total {
    sum: f64,
    count: u64,
}

impl Total {
    fn add(&mut self, value: Option<f64>) {
        if let Some(value) = value {
            self.sum += value;
            self.count += 1;
        }
    }

    fn sum(&self) -> Option<f64> {
        (self.count > 0).then_some(self.sum)
    }

    fn mean(&self) -> Option<f64> {
        Some(self.sum()? / self.count as f64)
    }
}

/// A histogram of nanoseconds that is exact to three digits.
pub struct Times(Histogram<u64>);

impl Default for Times {
    fn default() -> Self {
        Self(Histogram::new(3).expect("three digits are allowed"))
    }
}

impl Times {
    pub fn add(&mut self, time: Duration) {
        // The histogram grows as needed, and no request lasts for the centuries that it cannot hold.
        let _ = self.0.record(time.as_nanos() as u64);
    }

    /// Interpolates between the two nearest times, as numpy does for `vllm bench serve`.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        let position = self.0.len().checked_sub(1)? as f64 * share;
        let seconds_at = |rank: f64| {
            let highest = self.0.value_at_quantile((rank + 0.5) / self.0.len() as f64);
            self.0.median_equivalent(highest) as f64 / 1e9
        };
        let (below, above) = (seconds_at(position.floor()), seconds_at(position.ceil()));
        Some(below + (above - below) * position.fract())
    }

    fn percentiles(&self) -> Percentiles {
        Percentiles { p50: self.quantile(0.5), p95: self.quantile(0.95), p99: self.quantile(0.99) }
    }
}

/// Latency over time. When the slices run out, each two become one.
#[derive(Default)]
struct Timeline {
    doublings: u32,
    latencies: Vec<Total>,
}

impl Timeline {
    fn slice_seconds(&self) -> f64 {
        FIRST_SLICE.as_secs_f64() * 2f64.powi(self.doublings as i32)
    }

    fn add(&mut self, at: Duration, latency: Duration) {
        while at.as_secs_f64() >= self.slice_seconds() * MAX_SLICES as f64 {
            let joined = |pair: &[Total]| Total {
                sum: pair.iter().map(|it| it.sum).sum(),
                count: pair.iter().map(|it| it.count).sum(),
            };
            self.latencies = self.latencies.chunks(2).map(joined).collect();
            self.doublings += 1;
        }
        let index = (at.as_secs_f64() / self.slice_seconds()) as usize;
        if self.latencies.len() <= index {
            self.latencies.resize_with(index + 1, Total::default);
        }
        self.latencies[index].add(Some(latency.as_secs_f64()));
    }

    /// Returns the slices in which a request ended. The step lasted `seconds`.
    fn slices(&self, seconds: f64) -> Vec<TimeSlice> {
        let mut slices = Vec::new();
        for (number, latencies) in (1..).zip(&self.latencies) {
            if let Some(mean_latency_seconds) = latencies.mean() {
                slices.push(TimeSlice {
                    seconds: seconds.min(f64::from(number) * self.slice_seconds()),
                    requests: latencies.count,
                    mean_latency_seconds,
                    memory_bytes: None,
                });
            }
        }
        slices
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_near(found: Option<f64>, wanted: f64) -> bool {
        found.is_some_and(|found| (found / wanted - 1.0).abs() < 0.001)
    }

    #[test]
    fn figures_follow_the_definitions_of_vllm_bench_serve() {
        let (mut tally, began, millis) = (Tally::default(), Instant::now(), Duration::from_millis);
        tally.begin(began);
        for (latency, late) in [(1100, 0), (2100, 0), (3100, 0), (4100, 900)] {
            let served = Served {
                latency: millis(latency),
                ttft: Some(millis(100)),
                output_tokens: Some(11),
                ..Served::default()
            };
            tally.count_sent();
            tally.add(served, millis(late), began + millis(latency + late));
        }
        let step = tally.figures();
        assert_eq!((step.seconds, step.requests_per_second), (5.0, 0.8));
        assert_eq!(
            (step.output_tokens_per_second, step.audio_seconds_per_second),
            (Some(8.8), None)
        );
        assert!(is_near(step.latency_seconds.p50, 2.6) && is_near(step.tpot_seconds.p50, 0.25));
        // numpy.percentile([0.1, 0.1, 0.1, 1.0], 95)
        assert!(is_near(step.ttft_seconds.p95, 0.865), "{step:?}");
    }

    #[test]
    fn a_soak_keeps_every_request_in_a_bounded_timeline() {
        let (mut tally, began) = (Tally::default(), Instant::now());
        tally.begin(began);
        for second in 1..=100_000 {
            let served = Served { latency: Duration::from_secs(2), ..Served::default() };
            tally.count_sent();
            tally.add(served, Duration::ZERO, began + Duration::from_secs(second));
        }
        let timeline = tally.figures().timeline;
        assert!((MAX_SLICES / 2..=MAX_SLICES).contains(&timeline.len()));
        assert_eq!(timeline.iter().map(|slice| slice.requests).sum::<u64>(), 100_000);
        assert!(timeline.iter().all(|slice| slice.mean_latency_seconds == 2.0));
    }
}

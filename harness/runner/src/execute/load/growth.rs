//! Tells memory that grows with requests from memory that settles. Pure.

use std::time::Duration;

/// Samples of one amount of memory over one step.
#[derive(Default)]
pub struct MemorySeries {
    /// Each is the seconds since the step began, and the bytes then.
    samples: Vec<(f64, u64)>,
}

/// Returns the time until the next sample. It grows with the step, so that even a year of load takes
/// about a thousand samples.
pub fn sampling_pause(elapsed: Duration) -> Duration {
    (elapsed / 50).max(Duration::from_millis(10))
}

impl MemorySeries {
    pub fn add(&mut self, seconds: f64, bytes: Option<u64>) {
        self.samples.extend(bytes.map(|bytes| (seconds, bytes)));
    }

    pub fn peak(&self) -> Option<u64> {
        self.samples.iter().map(|(_, bytes)| *bytes).max()
    }

    /// Returns how far the peak is above the first sample.
    pub fn rise(&self) -> Option<u64> {
        Some(self.peak()? - self.samples.first()?.1)
    }

    /// Returns the last sample that was taken by `seconds`.
    pub fn at(&self, seconds: f64) -> Option<u64> {
        let taken = self.samples.partition_point(|(time, _)| *time <= seconds);
        Some(self.samples.get(taken.checked_sub(1)?)?.1)
    }

    /// Returns the lasting growth over a step of `seconds`, or `None` if a quarter of it has no sample.
    ///
    /// A cache that fills grows early, and an allocator jumps once. Only a leak grows both into the
    /// third quarter and into the fourth, so the slower of those two rates counts.
    pub fn growth(&self, seconds: f64) -> Option<u64> {
        let [second, third, fourth] =
            [1.0, 2.0, 3.0].map(|quarters| self.medians(seconds * quarters / 4.0, seconds / 4.0));
        let rate = |from: (f64, f64), to: (f64, f64)| (to.1 - from.1) / (to.0 - from.0);
        let lasting = rate(second?, third?).min(rate(third?, fourth?));
        Some(((lasting * seconds).max(0.0) as u64).min(self.rise()?))
    }

    /// Returns how far the last samples are above the second quarter of a step of `seconds`.
    pub fn late_rise(&self, seconds: f64) -> Option<u64> {
        let (_, before) = self.medians(seconds / 4.0, seconds / 4.0)?;
        let at_the_end = self.samples.iter().rev().take(2).map(|(_, bytes)| *bytes).min()?;
        Some(at_the_end.saturating_sub(before as u64))
    }

    /// Returns the median time and the median bytes of a span, which a short peak does not move.
    fn medians(&self, from: f64, length: f64) -> Option<(f64, f64)> {
        let span = self.samples.iter().filter(|(time, _)| (from..from + length).contains(time));
        let (times, mut bytes): (Vec<f64>, Vec<u64>) = span.copied().unzip();
        bytes.sort_unstable();
        Some((*times.get(times.len() / 2)?, bytes[bytes.len() / 2] as f64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `megabytes` is given the share of the step that has passed.
    fn series(step: Duration, megabytes: impl Fn(f64) -> f64) -> MemorySeries {
        let (mut series, mut elapsed) = (MemorySeries::default(), Duration::ZERO);
        while elapsed < step {
            series.add(
                elapsed.as_secs_f64(),
                Some((1e9 + 1e6 * megabytes(elapsed.div_duration_f64(step))) as u64),
            );
            elapsed += sampling_pause(elapsed);
        }
        series
    }

    #[test]
    fn only_memory_that_keeps_growing_counts() {
        type Shape = (&'static str, fn(f64) -> f64, std::ops::Range<u64>);
        let shapes: [Shape; 8] = [
            ("a leak", |done| 200.0 * done, 190..205),
            ("a leak in steps", |done| 20.0 * (done * 10.0).floor(), 150..250),
            (
                "a leak after a cache filled",
                |done| 500.0 * (done * 10.0).min(1.0) + 200.0 * done,
                190..205,
            ),
            ("a cache that fills", |done| 500.0 * (done * 2.0).min(1.0), 0..1),
            (
                "a cache that fills ever more slowly",
                |done| 500.0 * (1.0 - (-10.0 * done).exp()),
                0..10,
            ),
            ("one late jump", |done| if done > 0.8 { 500.0 } else { 0.0 }, 0..1),
            ("garbage that is collected", |done| 100.0 * (done * 16.0).fract(), 0..30),
            ("memory that is given back", |done| -200.0 * done, 0..1),
        ];
        for step in [Duration::from_secs(2), Duration::from_secs(36_000)] {
            for (name, shape, wanted) in &shapes {
                let growth = series(step, shape).growth(step.as_secs_f64()).unwrap() / 1_000_000;
                assert!(wanted.contains(&growth), "{name}: {growth} MB");
            }
        }
    }

    #[test]
    fn memory_that_rises_in_a_few_steps_shows_no_growth_but_a_late_rise() {
        let jumps = |done| 60.0 * (f64::from(done > 0.45) + f64::from(done > 0.92));
        let stepwise = series(Duration::from_secs(12), jumps);
        assert_eq!((stepwise.growth(12.0), stepwise.late_rise(12.0)), (Some(0), Some(120_000_000)));
    }

    #[test]
    fn a_short_step_gives_no_figure_and_a_year_few_samples() {
        assert_eq!(series(Duration::from_millis(15), |_| 0.0).growth(0.015), None);
        assert!(series(Duration::from_secs(365 * 86_400), |_| 0.0).samples.len() < 1100);
    }
}

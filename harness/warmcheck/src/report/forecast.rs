//! Estimates how long a batch will still take. Times are in seconds since it began.

use std::collections::HashMap;

#[derive(Default)]
pub struct Forecast {
    /// The cases that have not ended, and how long each took last time.
    pending: HashMap<String, Option<f64>>,
    /// When each of those that are at work began it.
    working: HashMap<String, f64>,
    max_at_once: usize,
    /// How long the cases took that have ended.
    took: Vec<f64>,
}

impl Forecast {
    pub fn new(expected: HashMap<String, Option<f64>>) -> Self {
        Self { pending: expected, ..Self::default() }
    }

    pub fn note_work(&mut self, case: &str, now: f64) {
        if self.pending.contains_key(case) {
            self.working.entry(case.to_owned()).or_insert(now);
            self.max_at_once = self.max_at_once.max(self.working.len());
        }
    }

    /// Returns false if the case never got to work.
    pub fn note_end(&mut self, case: &str, now: f64) -> bool {
        self.pending.remove(case);
        let began = self.working.remove(case);
        self.took.extend(began.map(|began| now - began));
        began.is_some()
    }

    /// A case that has never run is taken to be like those that have ended.
    pub fn seconds_left(&self, now: f64) -> Option<f64> {
        let mean =
            (!self.took.is_empty()).then(|| self.took.iter().sum::<f64>() / self.took.len() as f64);
        let (mut sum, mut longest) = (0.0, 0.0_f64);
        for (case, expected) in &self.pending {
            let spent = self.working.get(case).map_or(0.0, |began| now - began);
            let left = (expected.or(mean)? - spent).max(0.0);
            (sum, longest) = (sum + left, longest.max(left));
        }
        (sum > 0.0 && self.max_at_once > 0).then(|| longest.max(sum / self.max_at_once as f64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn forecast(seconds: [Option<f64>; 4]) -> Forecast {
        Forecast::new(["a", "b", "c", "d"].map(String::from).into_iter().zip(seconds).collect())
    }

    #[test]
    fn cases_that_run_side_by_side_share_the_time() {
        let mut forecast = forecast([Some(100.0); 4]);
        forecast.note_work("a", 0.0);
        assert_eq!(forecast.seconds_left(10.0), Some(390.0));
        forecast.note_work("b", 10.0);
        assert_eq!(forecast.seconds_left(10.0), Some(195.0));
    }

    #[test]
    fn a_first_run_is_estimated_once_a_case_has_ended() {
        let mut forecast = forecast([None, None, None, Some(0.0)]);
        forecast.note_work("a", 5.0);
        assert!(!forecast.note_end("d", 5.0));
        assert_eq!(forecast.seconds_left(10.0), None);
        assert!(forecast.note_end("a", 65.0));
        assert_eq!(forecast.seconds_left(65.0), Some(120.0));
    }
}

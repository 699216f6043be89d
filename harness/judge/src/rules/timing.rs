//! Latency figures and their limits.

use model::Latency;

use super::Problem;

/// This is how long one answered request took.
#[derive(Debug, Clone, Copy, Default)]
pub struct Timing {
    pub seconds: f64,
    pub first_after_boot: bool,
    /// True if warmcheck was suspended meanwhile, so that the request took at least `seconds`.
    pub suspended: bool,
    pub first_token_seconds: Option<f64>,
    pub last_token_seconds: Option<f64>,
    pub audio_seconds: Option<f64>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct LatencyLimits {
    pub seconds: Option<f64>,
    pub first_request_seconds: Option<f64>,
}

impl LatencyLimits {
    /// `first_request` is the time of the first request after boot, whichever check sent it.
    pub fn judge(self, timings: &[Timing], first_request: Option<f64>) -> Result<(), Problem> {
        let steady = timings.iter().filter(|timing| !timing.first_after_boot);
        let mut slowest = steady.map(|timing| timing.seconds).reduce(f64::max);
        if self.first_request_seconds.is_none() {
            // A limit is never left unjudged because the only request was the first.
            slowest = slowest.or(timings.first().map(|timing| timing.seconds));
        }
        let first_request = first_request.or(timings.first().map(|timing| timing.seconds));
        let over = |what, taken: Option<f64>, key, limit: Option<f64>| match taken.zip(limit) {
            Some((taken, limit)) if taken > limit => {
                Err(Problem::too_slow(format!("{what} took {taken:.2}s, over {key} = {limit}")))
            }
            _ => Ok(()),
        };
        let first = "the first request after boot";
        over(first, first_request, "max_first_request_seconds", self.first_request_seconds)?;
        over("a request", slowest, "max_seconds", self.seconds)
    }
}

pub fn latency(timings: &[Timing]) -> Latency {
    let (first, steady): (Vec<Timing>, Vec<Timing>) = timings
        .iter()
        .filter(|timing| !timing.suspended)
        .partition(|timing| timing.first_after_boot);
    let typical = if steady.is_empty() { &first } else { &steady };
    let (waited, audio) = typical
        .iter()
        .filter_map(|timing| Some((timing.seconds, timing.audio_seconds?)))
        .fold((0.0, 0.0), |sums, clip| (sums.0 + clip.0, sums.1 + clip.1));
    Latency {
        first_request_seconds: first.first().map(|timing| timing.seconds),
        steady_seconds: median(steady.iter().map(|timing| timing.seconds)),
        first_token_seconds: median(typical.iter().filter_map(|timing| timing.first_token_seconds)),
        real_time_factor: (audio > 0.0).then(|| waited / audio),
    }
}

pub fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timings() -> [Timing; 3] {
        [(20.0, true), (1.0, false), (3.0, false)].map(|(seconds, first_after_boot)| Timing {
            seconds,
            first_after_boot,
            audio_seconds: Some(8.0),
            ..Timing::default()
        })
    }

    #[test]
    fn the_first_request_stays_out_of_the_steady_figures() {
        let latency = latency(&timings());
        assert_eq!(latency.first_request_seconds, Some(20.0));
        assert_eq!((latency.steady_seconds, latency.real_time_factor), (Some(2.0), Some(0.25)));
    }

    #[test]
    fn a_request_during_which_warmcheck_was_suspended_gives_no_figure() {
        let latency = latency(&timings().map(|timing| Timing { suspended: true, ..timing }));
        assert_eq!(latency, Latency::default());
    }

    #[test]
    fn each_limit_judges_its_own_requests() {
        let judge = |seconds, first_request_seconds, timings: &[Timing]| {
            let verdict =
                LatencyLimits { seconds, first_request_seconds }.judge(timings, Some(20.0));
            verdict.err().map(|problem| problem.summary).unwrap_or_default()
        };
        assert_eq!(judge(Some(5.0), Some(30.0), &timings()), "");
        assert_eq!(
            judge(Some(2.0), None, &timings()),
            "a request took 3.00s, over max_seconds = 2"
        );
        assert!(judge(None, Some(10.0), &timings()[1..]).contains("after boot took 20.00s"));
        assert!(judge(Some(5.0), None, &timings()[..1]).contains("max_seconds"));
    }
}

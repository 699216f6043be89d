//! The search for the first bad build in a list whose first is good and whose last is bad.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use model::{CaseComparison, CaseResult, Tolerances, Trend, Verdict};

use super::compare::{compare_case, same_cause};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BuildState {
    Good,
    Bad,
    /// It could not be installed, or it fails in another way that may hide the one we follow.
    Skipped,
}

/// Decides whether `build` is good or bad, given the good end and how the bad end compares with it.
/// Each slice holds a build's attempts, and at least one.
pub fn build_state(
    good: &[CaseResult],
    sought: &CaseComparison,
    build: &[CaseResult],
    tolerances: &Tolerances,
) -> BuildState {
    let compared = compare_case(good, build, tolerances);
    let (good, build) = (&good[0], &build[0]);
    let is_lost_in = |case: &CaseComparison, figure| {
        case.load.iter().any(|it| it.figure == figure && it.trend == Trend::Worse)
    };
    let is_in_doubt =
        compared.load.iter().any(|it| it.trend == Trend::Unclear && is_lost_in(sought, it.figure));
    // A speed that could not be judged on this build may be the very one that was lost.
    let lacks_figure = sought.load.iter().any(|lost| {
        lost.trend == Trend::Worse
            && !compared.load.iter().any(|it| {
                (it.figure, &it.step, &it.check) == (lost.figure, &lost.step, &lost.check)
            })
    });
    let has_the_cause = match &sought.cause {
        Some(cause) => build.faults.iter().any(|fault| same_cause(fault, cause)),
        None => compared.cause.is_none(),
    };
    // Only what strikes no later than the cause could have kept it from showing.
    let may_hide_it =
        sought.cause.as_ref().zip(compared.cause.as_ref()).is_none_or(|(cause, other)| {
            other.stage <= cause.stage || build.checks.len() < good.checks.len()
        });
    // A case without checks proves no build safe, but still shows whether it boots well.
    let is_sound = !compared.claims.is_empty() && compared.claims.iter().all(|it| !it.fails);
    match compared.verdict {
        Verdict::Regressed if has_the_cause => BuildState::Bad,
        Verdict::Regressed if may_hide_it => BuildState::Skipped,
        Verdict::NotJudged if !is_sound => BuildState::Skipped,
        _ if sought.cause.is_none() && (is_in_doubt || lacks_figure) => BuildState::Skipped,
        _ => BuildState::Good,
    }
}

#[derive(Debug)]
pub struct Bisection {
    /// The last build known to be good.
    pub good: usize,
    /// The first build known to be bad.
    pub bad: usize,
    skipped: BTreeSet<usize>,
}

impl Bisection {
    /// Starts a search over at least two builds.
    pub fn new(builds: usize) -> Self {
        Self { good: 0, bad: builds - 1, skipped: BTreeSet::new() }
    }

    /// Returns the untried build nearest to the middle.
    pub fn next(&self) -> Option<usize> {
        let untried = (self.good + 1..self.bad).filter(|build| !self.skipped.contains(build));
        untried.min_by_key(|build| (2 * build).abs_diff(self.good + self.bad))
    }

    pub fn record(&mut self, build: usize, state: BuildState) {
        match state {
            BuildState::Good => self.good = build,
            BuildState::Bad => self.bad = build,
            BuildState::Skipped => {
                self.skipped.insert(build);
            }
        }
    }

    /// Returns the builds that may be the first bad one.
    pub fn suspects(&self) -> RangeInclusive<usize> {
        self.good + 1..=self.bad
    }
}

#[cfg(test)]
mod tests {
    use model::FaultStage::{self, Boot, Serving, Warmup};
    use model::{CheckResult, Fault, Status};

    use super::*;

    fn build(fault: Option<(FaultStage, &str)>, wer: f64) -> CaseResult {
        let check = CheckResult {
            passed: true,
            model_answered: true,
            wer: Some(wer),
            ..Default::default()
        };
        let fault = fault.map(|(stage, message)| Fault {
            stage,
            message: message.to_owned(),
            ..Default::default()
        });
        CaseResult {
            status: if fault.is_some() { Status::Failed } else { Status::Passed },
            checks: if fault.as_ref().is_some_and(|it| it.stage == Boot) {
                vec![]
            } else {
                vec![check]
            },
            faults: Vec::from_iter(fault),
            ..Default::default()
        }
    }

    #[test]
    fn a_build_is_bad_only_with_the_cause_that_is_sought() {
        use BuildState::*;
        let (good, garbled) = (build(None, 0.0), build(None, 0.5));
        let fails = |stage, message| build(Some((stage, message)), 0.0);
        let table = [
            ("the same error", fails(Warmup, "x"), fails(Warmup, "x"), Bad),
            ("healthy", fails(Warmup, "x"), good.clone(), Good),
            (
                "healthy, and asked nothing",
                fails(Boot, "x"),
                CaseResult { checks: vec![], ..good.clone() },
                Good,
            ),
            ("no boot", fails(Warmup, "x"), fails(Boot, "y"), Skipped),
            ("another error at warm-up", fails(Warmup, "x"), fails(Warmup, "y"), Skipped),
            ("another error later", fails(Warmup, "x"), fails(Serving, "y"), Good),
            (
                "no check ran",
                fails(Warmup, "x"),
                CaseResult { checks: vec![], ..fails(Serving, "y") },
                Skipped,
            ),
            ("not judged", fails(Warmup, "x"), CaseResult::default(), Skipped),
            ("the same word errors", garbled.clone(), garbled.clone(), Bad),
            ("word errors and no boot", garbled, fails(Boot, "y"), Skipped),
        ];
        for (name, bad, tried, expected) in table {
            let tolerances = Tolerances::default();
            let sought = compare_case(std::slice::from_ref(&good), &[bad], &tolerances);
            assert_eq!(
                build_state(std::slice::from_ref(&good), &sought, &[tried], &tolerances),
                expected,
                "{name}"
            );
        }
    }

    #[test]
    fn the_first_bad_build_is_always_among_the_suspects_and_alone_unless_hidden() {
        for (first_bad, broken) in
            (1..8).flat_map(|bad| (0..1 << 6).map(move |set| (bad, set << 1)))
        {
            let is_broken = |build: usize| broken >> build & 1 == 1;
            let mut search = Bisection::new(8);
            while let Some(build) = search.next() {
                let sound = if build < first_bad { BuildState::Good } else { BuildState::Bad };
                search.record(build, if is_broken(build) { BuildState::Skipped } else { sound });
            }
            assert!(search.suspects().contains(&first_bad));
            assert!((search.good + 1..search.bad).all(is_broken));
        }
    }
}

//! The search for the first bad build in a list whose first is good and whose last is bad.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::{judge, same_cause};
use crate::outcome::{CaseComparison, CaseResult, Tolerances, Verdict};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Good,
    Bad,
    /// It could not be installed, or it fails in another way that may hide the one we follow.
    Skipped,
}

/// Where `build` stands, given the good end and how the bad end compares with it.
pub fn standing(
    good: &CaseResult,
    sought: &CaseComparison,
    build: &CaseResult,
    tolerances: &Tolerances,
) -> Standing {
    let compared = judge(std::slice::from_ref(good), std::slice::from_ref(build), tolerances);
    let has_the_cause = match &sought.cause {
        Some(cause) => build.faults.iter().any(|fault| same_cause(fault, cause)),
        None => compared.cause.is_none(),
    };
    // Only what strikes no later than the cause could have kept it from showing.
    let may_hide_it =
        sought.cause.as_ref().zip(compared.cause.as_ref()).is_none_or(|(cause, other)| {
            other.stage <= cause.stage || build.checks.len() < good.checks.len()
        });
    match compared.verdict {
        Verdict::Regressed if has_the_cause => Standing::Bad,
        Verdict::Regressed if may_hide_it => Standing::Skipped,
        Verdict::NotJudged => Standing::Skipped,
        _ => Standing::Good,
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
    /// Over at least two builds.
    pub fn new(builds: usize) -> Self {
        Self { good: 0, bad: builds - 1, skipped: BTreeSet::new() }
    }

    /// The untried build nearest to the middle.
    pub fn next(&self) -> Option<usize> {
        let untried = (self.good + 1..self.bad).filter(|build| !self.skipped.contains(build));
        untried.min_by_key(|build| (2 * build).abs_diff(self.good + self.bad))
    }

    pub fn record(&mut self, build: usize, standing: Standing) {
        match standing {
            Standing::Good => self.good = build,
            Standing::Bad => self.bad = build,
            Standing::Skipped => self.skipped.extend([build]),
        }
    }

    /// Each build that may be the first bad one.
    pub fn suspects(&self) -> RangeInclusive<usize> {
        self.good + 1..=self.bad
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_bad_build_is_always_among_the_suspects_and_alone_unless_hidden() {
        for (first_bad, broken) in
            (1..8).flat_map(|bad| (0..1 << 6).map(move |set| (bad, set << 1)))
        {
            let is_broken = |build: usize| broken >> build & 1 == 1;
            let mut search = Bisection::new(8);
            while let Some(build) = search.next() {
                let sound = if build < first_bad { Standing::Good } else { Standing::Bad };
                search.record(build, if is_broken(build) { Standing::Skipped } else { sound });
            }
            assert!(search.suspects().contains(&first_bad));
            assert!((search.good + 1..search.bad).all(is_broken));
        }
    }
}

//! One verdict for the results of many runners, shards and nights.
//!
//! Runs add up to a nightly, and comparisons to a sign-off. `completeness` says for both what is missing.

mod completeness;
mod given;
mod history;
mod last_night;
mod nightly;
mod nights;
mod series;
mod sign_off;
#[cfg(test)]
mod tests;

pub use given::{Fleet, FleetVerdict};
use model::{CaseResult, Exit, RunReport};
pub use nights::FleetRun;

impl Fleet<'_> {
    /// Given both runs and comparisons, it returns the worse verdict, so that neither hides the other.
    pub fn judge(&self) -> FleetVerdict {
        if self.comparisons.is_empty() {
            return nightly::merge(self, self.required);
        }
        let sign_off = sign_off::merge(self);
        if self.runs.is_empty() {
            return sign_off;
        }
        // A run that served as a side of a comparison may be old and from one runner, so `--require` skips it.
        let are_sides = self.runs.iter().all(|run| self.is_side_of_a_comparison(run.report));
        let nightly = nightly::merge(self, if are_sides { &[] } else { self.required });
        let (of_sign_off, of_nightly) = (severity(sign_off.exit()), severity(nightly.exit()));
        if of_sign_off > of_nightly || (of_sign_off == of_nightly && are_sides) {
            sign_off
        } else {
            nightly
        }
    }

    /// A comparison does not record the ids of its runs, but it holds copies of their results.
    fn is_side_of_a_comparison(&self, run: &RunReport) -> bool {
        let is_in_run = |copy: &CaseResult| {
            let mut results = run.cases.iter().filter(|result| result.status.is_judged());
            results.any(|it| it.name == copy.name && (it.seconds - copy.seconds).abs() < 1e-9)
        };
        let cases = self.comparisons.iter().flat_map(|comparison| &comparison.cases);
        cases.flat_map(|case| case.old.iter().chain(&case.new)).any(is_in_run)
    }
}

fn severity(exit: Exit) -> u8 {
    match exit {
        Exit::Green => 0,
        Exit::Red => 2,
        _ => 1,
    }
}

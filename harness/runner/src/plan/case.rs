//! A case that is ready to be scheduled.

use std::time::Duration;

use suite::{Case, CheckSpec};

use crate::checks::PreparedCheck;

#[derive(Clone)]
pub struct PlannedCase {
    pub case: Case,
    pub checks: Vec<PreparedCheck>,
    /// Why this machine cannot run the case, if it cannot.
    pub skip_reason: Option<String>,
    /// True if the server's flags or variables name a file in the case's folder.
    pub names_local_file: bool,
}

impl PlannedCase {
    pub fn name(&self) -> &str {
        &self.case.name
    }

    pub fn runs_here(&self) -> bool {
        self.skip_reason.is_none()
    }

    /// Returns the case with only what a further boot is to measure again.
    pub fn for_further_boot(&self, with_checks: bool, with_speed: bool) -> Self {
        let mut narrow = self.clone();
        narrow.case.probes = self.case.probes.as_ref().map(|it| it.for_further_boot(with_speed));
        if !with_checks {
            narrow.checks.clear();
            narrow.case.checks.clear();
        }
        narrow
    }

    pub fn without_commands(mut self) -> Self {
        self.checks.retain(|check| !check.is_command());
        self.case.checks.retain(|check| !matches!(check.spec, CheckSpec::Command(_)));
        self
    }

    /// Returns how long the checks and the probes can take before one of their own time-outs ends them.
    pub fn longest_checks(&self) -> Duration {
        let timeouts = self.case.timeouts;
        let requests: usize = self.checks.iter().map(PreparedCheck::max_requests).sum();
        let answers = timeouts.request.saturating_mul(requests.try_into().unwrap_or(u32::MAX));
        // A large manifest would otherwise ask for weeks, which no cluster grants.
        let answers = answers.min(timeouts.request.max(Duration::from_secs(4 * 3600)));
        // A slow server may overrun the probes' budget several times.
        let probes =
            self.case.is_probed().then(|| (timeouts.probes + timeouts.request).saturating_mul(5));
        let loads = self.checks.iter().map(PreparedCheck::sending_time).chain(probes);
        loads.fold(
            answers.saturating_add(Duration::from_secs(timeouts.settle.as_secs())),
            Duration::saturating_add,
        )
    }

    /// Returns true if the case sends nothing but GET requests, which leave a server as it was.
    pub fn only_reads(&self) -> bool {
        self.checks.iter().all(PreparedCheck::only_reads)
    }
}

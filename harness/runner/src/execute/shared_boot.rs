//! Keeps a shared boot from changing a status: each case must end as it would on a boot of its own.
//!
//! A request can break a server for later cases, and vLLM logs many errors only once. So a failure
//! counts only on a server that no other case has used, and no case follows one that saw an error.

use log::ignored_fields;
use model::{Finding, Phase, ServerRun, Severity};

use crate::checks::PreparedCheck;
use crate::plan::PlannedCase;

/// What the earlier cases of a boot have done to its server.
#[derive(Default)]
pub struct SharedBoot {
    /// True once a case has sent anything but GET requests.
    is_used: bool,
    /// True once a case has failed or seen an error.
    is_suspect: bool,
}

impl SharedBoot {
    /// Returns true if a failure of the current case may be due to an earlier case.
    pub fn is_used(&self) -> bool {
        self.is_used
    }

    /// Records how the current case went, and returns true if `next` may run on the same server.
    pub fn accepts(
        &mut self,
        current: &PlannedCase,
        run: &ServerRun,
        has_failures: bool,
        next: &PlannedCase,
    ) -> bool {
        let trouble: Vec<&Finding> =
            run.findings().iter().filter(|it| is_trouble(it, run)).collect();
        let saw_trouble = has_failures || !trouble.is_empty();
        // An unanswered request may still be running, and would be taken for one of the next case's.
        let is_busy = run.checks.iter().any(|check| check.result.unanswered);
        // A case that only sends GET requests cannot run into an error that a model request caused.
        let came_of_requests =
            !current.only_reads() && trouble.iter().all(|it| run.check_during(it).is_some());
        let spares_next = !self.is_used && came_of_requests && next.only_reads();
        // What this case has changed could make the next one pass.
        let is_changed = current.checks.iter().any(PreparedCheck::may_change_the_server);
        if is_busy
            || is_changed
            || saw_trouble && !spares_next
            || self.is_suspect && !next.only_reads()
        {
            return false;
        }
        self.is_used |= !current.only_reads();
        self.is_suspect |= saw_trouble;
        true
    }
}

/// Returns true if `finding` was logged while serving, and could fail another case.
fn is_trouble(finding: &Finding, run: &ServerRun) -> bool {
    let is_error = finding.severity == Severity::Error && !finding.host_noise;
    // The error with which a server refuses a request is logged again for each such request.
    let refusal = run.check_during(finding).and_then(|check| check.result.refusal.as_ref());
    let is_refusal = refusal.is_some_and(|refusal| refusal.contains(&finding.message));
    finding.phase != Phase::Boot && (is_error && !is_refusal || ignored_fields(finding).is_some())
}

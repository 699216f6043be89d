//! The rules that turn a case's failures and claims into a status.

use log::{cuda_fault, fingerprint, headline};
use model::support::secrets::Secrets;
use model::support::text::{count, one_line};
use model::{
    BaselineFile, Claim, Expectations, Fault, FaultStage, NotRun, Outcome, ServerRun, Status,
    Subject,
};

use super::expected;
use super::failures::Failure;
use super::fault_claims::MAX_REASON_CHARS;
use super::probes::what_was_sent;

/// A status with its explanation.
pub struct Ruling {
    pub status: Status,
    pub reason: String,
    pub hint: Option<String>,
    /// The index of the failure that `reason` describes.
    pub cause: usize,
}

/// Everything that a status depends on.
pub struct StatusInput<'a> {
    pub run: &'a ServerRun,
    pub expectations: &'a Expectations,
    pub failures: &'a [Failure],
    /// The claims that compare the run with its baseline.
    pub claims: &'a [Claim],
    /// It is `None` in a comparison, and for a server whose warm-up is unknown.
    pub has_snapshot: Option<bool>,
    /// True if a missing snapshot is a change.
    pub locked: bool,
    pub secrets: &'a Secrets,
}

impl StatusInput<'_> {
    /// Applies the rules in order. The first that holds decides.
    pub fn ruling(&self) -> Ruling {
        let ruled = |status, reason, hint| Ruling { status, reason, hint, cause: 0 };
        if let Some((cause, fault)) = self.unexpected_failure() {
            let status = if self.is_machine_fault(fault) { Status::Error } else { Status::Failed };
            return Ruling { cause, ..ruled(status, self.describe(fault), fault.hint.clone()) };
        }
        if self.run.was_interrupted {
            return ruled(Status::Error, NotRun::Interrupted.to_string(), None);
        }
        let known_failure = self.expectations.known_failure.as_ref();
        if let Some(known) = known_failure
            && self.failures.is_empty()
        {
            let reason = self.brief(&format!("the known failure is gone: {}", known.pattern.0));
            let hint = "Remove [known_failure] from the case.".to_owned();
            return ruled(Status::Fixed, reason, Some(hint));
        }
        let red: Vec<&Claim> = self.claims.iter().filter(|claim| claim.is_a_change()).collect();
        if let Some((first, more)) = red.split_first() {
            let mut reason = self.brief(&first.why);
            if !more.is_empty() {
                reason += &format!(" (and {})", count(more.len(), "more change"));
            }
            let mut findings = self.run.findings().iter();
            let warning =
                findings.find(|it| it.hint.is_some() && fingerprint(&it.text()) == first.name);
            return ruled(Status::Changed, reason, warning.and_then(|it| it.hint.clone()));
        }
        if let Some(failure) = self.failures.first() {
            let why = known_failure.map(|known| known.reason.0.clone());
            return ruled(Status::KnownFailure, self.describe(&failure.fault), why);
        }
        if self.locked && self.has_snapshot == Some(false) {
            let reason = "there is no snapshot for this case on this hardware";
            return ruled(Status::Changed, reason.to_owned(), None);
        }
        let mut checks =
            what_was_sent(self.run.checks.len(), self.run.probes.iter().map(|it| &it.result));
        let mut steps = self.run.checks.iter().flat_map(|check| &check.result.load);
        if steps.any(|step| !step.shows_speed()) {
            checks += ", speed not judged";
        }
        ruled(Status::Passed, format!("{checks}, {}", self.warmup_summary()), None)
    }

    /// Returns true if this warm-up may become a baseline. No snapshot can make an error acceptable.
    pub fn trusts_warmup(&self) -> bool {
        let faults = self.failures.iter().map(|failure| &failure.fault);
        let mut at_warmup = faults.filter(|fault| fault.stage == FaultStage::Warmup);
        // A running server that could not be used may be another model's.
        let is_the_right_server = self.run.is_ours || self.run.session_error.is_none();
        is_the_right_server
            && !self.run.was_interrupted
            && at_warmup.all(|fault| self.is_known(fault))
    }

    /// Returns true if these answers may become a baseline. An error can spoil those that look right.
    pub fn trusts_answers(&self) -> bool {
        let is_suspect = |fault: &Fault| {
            fault.stage == FaultStage::Serving || cuda_fault(&fault.message).is_some()
        };
        self.trusts_warmup()
            && self.causes().all(|(_, fault)| !is_suspect(fault) || self.is_known(fault))
    }

    pub fn is_known(&self, fault: &Fault) -> bool {
        let Some(known) = &self.expectations.known_failure else { return false };
        let text = fault.text();
        // A check's problem is masked already, so the pattern must be masked alike to match it.
        let masked_pattern = self.secrets.mask(&known.pattern.0);
        expected::matches(known, &text)
            || masked_pattern != known.pattern.0 && text.contains(&masked_pattern)
    }

    /// Returns the first failure that `known_failure` does not account for, the build's before the machine's.
    fn unexpected_failure(&self) -> Option<(usize, &Fault)> {
        let unexpected = self.causes().filter(|(_, fault)| !self.is_known(fault));
        unexpected.min_by_key(|(_, fault)| self.is_machine_fault(fault))
    }

    /// Returns the faults that follow from no other, each with its index.
    fn causes(&self) -> impl Iterator<Item = (usize, &Fault)> {
        let failures = self.failures.iter().enumerate();
        failures.filter(|(_, it)| !it.is_consequence).map(|(index, it)| (index, &it.fault))
    }

    /// Returns true if the machine is to blame: it lacked the network at boot, say, or lost a clip.
    fn is_machine_fault(&self, fault: &Fault) -> bool {
        let cause = self.run.log.as_ref().and_then(|log| log.report.root_cause.as_ref());
        let mut results = self.run.checks.iter().map(|check| &check.result);
        match fault.stage {
            FaultStage::Boot => cause.is_some_and(|cause| cause.machine_fault),
            FaultStage::Check => {
                results.any(|it| it.machine_fault && fault.check.as_ref() == Some(&it.name))
            }
            FaultStage::Warmup | FaultStage::Serving => false,
        }
    }

    fn warmup_summary(&self) -> &'static str {
        let lacks_capacity =
            |it: &Claim| it.subject == Subject::KvCapacity && it.outcome == Outcome::NotChecked;
        let differs =
            |it: &Claim| it.baseline == Some(BaselineFile::Snapshot) && it.is_a_difference();
        match self.has_snapshot {
            _ if self.run.log.is_none() => "warm-up not checked",
            None => "clean warm-up",
            Some(false) => "new snapshot",
            Some(true) if self.claims.iter().any(lacks_capacity) => {
                "KV capacity not checked, no other change at warm-up"
            }
            Some(true) if self.claims.iter().any(differs) => "a new snapshot to accept",
            Some(true) => "warm-up matches its snapshot",
        }
    }

    /// Gives the cause, and then when it struck.
    fn describe(&self, fault: &Fault) -> String {
        let when = match (fault.stage, &fault.check) {
            _ if fault.under_load.is_some() => {
                format!("under load, at {}", fault.under_load.as_deref().unwrap_or_default())
            }
            (FaultStage::Boot, _) if !self.run.is_ours => "before the checks".to_owned(),
            (FaultStage::Boot, _) => "at boot".to_owned(),
            (FaultStage::Warmup, _) if fault.log_line.is_some() => {
                "at warm-up; the server came up anyway".to_owned()
            }
            (FaultStage::Warmup, _) => "at warm-up".to_owned(),
            (FaultStage::Check, Some(check)) => check.clone(),
            (_, Some(check)) => format!("logged during {check}"),
            (_, None) => "while serving".to_owned(),
        };
        format!("{} ({})", self.brief(&fault.text()), one_line(&self.secrets.mask(&when), 100))
    }

    /// Masks before it shortens, or half of a secret would get out.
    fn brief(&self, text: &str) -> String {
        headline(&self.secrets.mask(text), MAX_REASON_CHARS)
    }
}

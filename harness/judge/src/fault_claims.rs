//! Faults, and their absence, as claims.

use model::support::text::one_line;
use model::{CaseResult, Claim, Fault, FaultStage, Outcome, Subject};

use crate::warmup::WARM_UP;

pub const MAX_REASON_CHARS: usize = 400;
pub const BOOT: &str = "boot";
const SERVING: &str = "serving";

/// Returns the claim that NEW has `fault`.
pub fn fault_claim(fault: &Fault, outcome: Outcome) -> Claim {
    let (subject, name) = match fault.stage {
        FaultStage::Boot => (Subject::Boot, BOOT),
        FaultStage::Warmup => (Subject::WarmUp, WARM_UP),
        FaultStage::Serving => (Subject::Serving, SERVING),
        FaultStage::Check => {
            (Subject::Check, fault.test.as_deref().or(fault.check.as_deref()).unwrap_or("a check"))
        }
    };
    let claim = Claim::new(subject, name, outcome, fault_text(fault));
    Claim {
        new: Some(one_line(&fault.text(), MAX_REASON_CHARS)),
        fails: true,
        check: fault.check.clone(),
        ..claim
    }
}

/// Returns a claim for the boot, the serving and each check of `result` that went well.
pub fn passing_claims(result: &CaseResult, faults: &[Fault]) -> Vec<Claim> {
    let is_clean = |stage| faults.iter().all(|fault| fault.stage != stage);
    let mut claims = Vec::new();
    if is_clean(FaultStage::Boot) {
        claims.push(Claim::new(Subject::Boot, BOOT, Outcome::Same, "the server came up"));
        if is_clean(FaultStage::Serving) {
            claims.push(Claim::new(Subject::Serving, SERVING, Outcome::Same, "it stayed healthy"));
        }
    }
    for check in &result.checks {
        let tests = check.tests.iter().filter(|test| test.failure.is_none()).map(|test| &test.name);
        let passed = check.passed.then_some(&check.name).into_iter().chain(tests);
        claims.extend(passed.map(|name| {
            Claim::new(Subject::Check, name, Outcome::Same, "it passed").of_check(&check.name)
        }));
    }
    claims
}

/// Returns one line of at most [`MAX_REASON_CHARS`] characters that names the check or the load, if there is one.
pub fn fault_text(fault: &Fault) -> String {
    let under_load = fault.under_load.as_ref().map(|step| format!("under load, at {step}"));
    let when = under_load.as_ref().or(fault.check.as_ref());
    let check = when.map(|when| format!(" ({})", one_line(when, 80))).unwrap_or_default();
    one_line(&fault.text(), MAX_REASON_CHARS - check.chars().count()) + &check
}

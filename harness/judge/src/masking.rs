//! Masks secrets in what is stored. Everything is judged before it is masked.

use log::Digest;
use model::support::secrets::Secrets;
use model::{CaseResult, LogReport, Status};

/// Returns `log` with its findings and settings masked, and its digest made anew from those. A digest
/// rewrites ids and paths, so masking it afterwards could miss a part of a secret.
pub fn masked_log(log: &LogReport, secrets: &Secrets) -> LogReport {
    let mut masked = log.clone();
    for finding in &mut masked.findings {
        finding.message = secrets.mask(&finding.message);
    }
    for value in masked.settings.iter_mut().flat_map(|settings| settings.values_mut()) {
        *value = secrets.mask(value);
    }
    masked.snapshot = Digest::of(&masked).body();
    masked
}

/// Returns `result` with every text masked, except the names that later verdicts rest on.
pub fn masked_result(result: CaseResult, secrets: &Secrets) -> CaseResult {
    let mut masked = secrets.mask_all(&result).unwrap_or_else(|error| CaseResult {
        status: Status::Error,
        reason: format!("cannot store the result: {error}"),
        ..CaseResult::default()
    });
    if let (Some(masked), Some(log)) = (&mut masked.log, result.log) {
        masked.version = log.version;
        masked.facts = log.facts;
        masked.digest_1_facts = log.digest_1_facts;
    }
    CaseResult { name: result.name, file: result.file, gpu: result.gpu, ..masked }
}

//! Which of the errors that a server survived count against a case.

use std::collections::BTreeMap;

use log::cuda_fault;
use model::{ExpectedError, Finding, Phase, ServerRun, Severity};

use super::expected::{is_allowed, logged_refusal, repeats_refusal};

/// An error in the log that nothing excuses.
pub struct CountedError<'a> {
    pub finding: &'a Finding,
    /// The text of an exception chained to the finding, or of its headline, if the error is that one.
    pub chained: Option<&'a str>,
    /// True if it only wraps or follows another error that is counted, or the server's death.
    pub is_consequence: bool,
}

/// Returns the errors that count, in the log's order within each section.
pub fn counted_errors<'a>(run: &'a ServerRun, allow: &[ExpectedError]) -> Vec<CountedError<'a>> {
    let mut sections: BTreeMap<_, Vec<&Finding>> = BTreeMap::new();
    for finding in run.findings() {
        // A server that someone else started has served others before this case.
        let is_this_cases =
            run.is_ours || finding.phase == Phase::Boot || finding.section.is_some();
        if finding.severity == Severity::Error && is_this_cases {
            let section = (finding.phase != Phase::Boot, finding.section);
            sections.entry(section).or_default().push(finding);
        }
    }
    let mut counted = Vec::new();
    for errors in sections.values() {
        count_section(run, errors, allow, &mut counted);
    }
    counted
}

fn count_section<'a>(
    run: &ServerRun,
    errors: &[&'a Finding],
    allow: &[ExpectedError],
    counted: &mut Vec<CountedError<'a>>,
) {
    let refusal = run.check_during(errors[0]).and_then(|check| check.result.refusal.as_deref());
    let refusing = refusal.and_then(|refusal| logged_refusal(errors, refusal));
    let is_excused =
        |text: &str| is_allowed(allow, text) || refusal.is_some_and(|it| repeats_refusal(text, it));
    let has_died = run.log.as_ref().is_some_and(|log| log.report.root_cause.is_some());
    // This is the latest error that stands by itself, and whether it is excused.
    let mut cause: Option<(&Finding, bool)> = None;
    for &finding in errors {
        let text = finding.text();
        let is_wrapper = finding.is_consequence && cuda_fault(&text).is_none();
        let wrapped = cause.filter(|(cause, _)| is_wrapper && may_wrap(finding, cause));
        let excused = finding.host_noise
            || is_excused(&text)
            || refusing.is_some_and(|refusing| refusing.line == finding.line)
            || wrapped.is_some_and(|(_, is_excused)| is_excused);
        if !excused {
            let follows_death = has_died && (is_wrapper || finding.phase == Phase::Shutdown);
            let is_consequence = follows_death || wrapped.is_some();
            counted.push(CountedError { finding, chained: None, is_consequence });
        }
        // A headline counts as an error only if it reports a CUDA fault and the exception does not.
        let headline = finding
            .headline
            .as_deref()
            .filter(|it| cuda_fault(it).is_some() && cuda_fault(&text).is_none());
        for chained in finding.other_errors.iter().map(String::as_str).chain(headline) {
            // A failed download raises a long chain of network errors, which all say the same.
            let is_noise = finding.host_noise && cuda_fault(chained).is_none();
            if !is_noise && !is_excused(chained) {
                let chained = Some(chained);
                counted.push(CountedError { finding, chained, is_consequence: false });
            }
        }
        if !is_wrapper && !finding.host_noise {
            cause = Some((finding, excused));
        }
    }
}

/// Returns true if `wrapper` can be about `cause`, as it is when it quotes the cause. A wrapper that quotes
/// nothing counts only after the boot, since a boot is long enough to log unrelated errors.
fn may_wrap(wrapper: &Finding, cause: &Finding) -> bool {
    let quotes_cause =
        cause.message.lines().next().is_some_and(|line| wrapper.message.contains(line));
    quotes_cause || wrapper.phase != Phase::Boot && !wrapper.message.contains('\'')
}

//! Turns an error into a warning once the whole boot shows that the server lost nothing by it.

use model::{BootPhase, Finding, Severity};

use super::wording::events::{LogEvent, resolved_architecture};
use super::wording::failures::{OPTIONAL_MODULE_HINT, says_model_is_text_only};

/// What a boot shows of its models' processors for pictures and sound.
#[derive(Clone, Default)]
pub struct Processors {
    served_architecture: Option<String>,
    /// The line at which a second architecture was resolved, which is a draft model's.
    draft_line: Option<u64>,
    /// The line at which the engine started.
    engine_line: Option<u64>,
    served_model_has_one: bool,
}

impl Processors {
    pub fn note(&mut self, text: &str, number: u64, event: LogEvent) {
        if event == LogEvent::HasProcessor {
            self.served_model_has_one = true;
        } else if event == LogEvent::Enter(BootPhase::StartingWorkers) {
            self.engine_line.get_or_insert(number);
        } else if let Some(name) = resolved_architecture(text)
            && self.served_architecture.get_or_insert_with(|| name.to_owned()) != name
        {
            self.draft_line.get_or_insert(number);
        }
    }

    /// Returns true if `finding` says that a draft model has no processor, which it never needs.
    fn is_about_the_draft(&self, finding: &Finding) -> bool {
        let follows_the_draft = self.draft_line.is_some_and(|draft| draft < finding.line)
            && self.engine_line.is_none_or(|engine| finding.line < engine);
        says_model_is_text_only(&finding.message)
            && (follows_the_draft || self.served_model_has_one)
    }
}

/// In a boot that failed, a module that could not be imported stays an error, since it may be why.
pub fn demote(findings: &mut [Finding], processors: &Processors, has_boot_failed: bool) {
    for finding in findings {
        if processors.is_about_the_draft(finding) {
            (finding.severity, finding.hint) = (Severity::Warning, None);
        } else if finding.is_optional_module && !has_boot_failed {
            // A snapshot holds only a warning's text, which must then name the module too.
            let headline = finding.headline.take().map(|headline| headline + ": ");
            finding.message = headline.unwrap_or_default() + &finding.text();
            finding.exception = None;
            finding.severity = Severity::Warning;
            finding.hint = Some(OPTIONAL_MODULE_HINT.to_owned());
        }
    }
}

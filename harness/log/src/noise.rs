//! Decides whether a finding is host noise. A rule for noise excuses only the exceptions that it names.

use model::cause_text;

use super::prefix::Level;
use super::record::Record;
use super::wording::failures::{cuda_fault, says_warm_up_failed};
use super::wording::frames::is_resource_tracker;
use super::wording::noise::{Noise, is_of_kind, noise_of};

/// Returns the kind of noise that `record` is, or `None` if it must be judged.
pub fn classify(record: &Record, is_error: bool) -> Option<Noise> {
    let raised = record.trace.links.iter().filter(|link| link.class.is_some());
    let exceptions: Vec<_> =
        raised.map(|link| cause_text(link.class.as_deref(), &link.message)).collect();
    let noise = if record.text.is_empty() && is_resource_tracker(record.frames()) {
        Noise::Harmless
    } else {
        let noise = noise_of(&record.origin, &record.text)?;
        let covers_the_record = match noise {
            Noise::Warning => !is_error,
            Noise::Recovered(kind) => exceptions.iter().all(|text| is_of_kind(text, kind)),
            Noise::StaleCache => record.level == Some(Level::Warning),
            Noise::Harmless => exceptions.is_empty(),
        };
        covers_the_record.then_some(noise)?
    };
    let has_cuda_fault =
        exceptions.iter().chain([&record.text]).any(|text| cuda_fault(text).is_some());
    // TensorFlow quotes CUDA's error when it finds no GPU, which is no fault.
    let is_serious =
        has_cuda_fault && noise != Noise::Harmless || is_error && says_warm_up_failed(&record.text);
    (!is_serious).then_some(noise)
}

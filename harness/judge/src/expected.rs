//! What an `allow`, a `known_failure` and an expected refusal cover: exactly what they name.

use log::{cuda_fault, heads_failed_request};
use model::{ExpectedError, Finding};

/// The endings of the exception classes with which vLLM refuses a bad request.
const REFUSAL_CLASSES: [&str; 6] = [
    "ValueError",
    "ValidationError",
    "HTTPException",
    "BadRequestError",
    "TemplateError",
    "JSONDecodeError",
];

/// Returns true if `expected` names the error `text`. A CUDA fault leaves the GPU in doubt, so a
/// pattern such as `RuntimeError` does not cover one: it must name the fault itself.
pub fn matches(expected: &ExpectedError, text: &str) -> bool {
    let pattern = &expected.pattern.0;
    if !expected.matches(text) {
        return false;
    }
    let Some(fault) = cuda_fault(text) else { return true };
    cuda_fault(pattern).is_some() || pattern.trim().contains(' ') && fault.contains(pattern)
}

pub fn is_allowed(allow: &[ExpectedError], text: &str) -> bool {
    allow.iter().any(|expected| matches(expected, text))
}

/// Returns true if a logged `text` and the server's `refusal` of a request say the same.
pub fn repeats_refusal(text: &str, refusal: &str) -> bool {
    let message = text.split_once(": ").map_or(text, |(_, message)| message);
    // One word may be in both by chance, unless it is all that the reply says.
    let quotes = |outer: &str, inner: &str| {
        let line = inner.lines().next().unwrap_or_default().trim();
        line.contains(' ') && outer.contains(line)
    };
    let is_same =
        message.trim() == refusal.trim() || quotes(refusal, message) || quotes(text, refusal);
    is_same && cuda_fault(text).is_none()
}

/// Returns the one among `errors` with which the server refused a request, as it was meant to. That is
/// the error that its reply repeats, or else the first that vLLM logs as a bad request.
pub fn logged_refusal<'a>(errors: &[&'a Finding], refusal: &str) -> Option<&'a Finding> {
    let is_repeated = |error: &Finding| {
        repeats_refusal(&error.text(), refusal)
            || error.other_errors.iter().any(|text| repeats_refusal(text, refusal))
    };
    let is_bad_request = |error: &Finding| {
        let class = error.exception.as_deref().unwrap_or_default();
        REFUSAL_CLASSES.iter().any(|ending| class.ends_with(ending))
            && error.headline.as_deref().is_some_and(heads_failed_request)
    };
    let candidates = || errors.iter().copied().filter(|error| cuda_fault(&error.text()).is_none());
    candidates()
        .find(|error| is_repeated(error))
        .or_else(|| candidates().find(|error| is_bad_request(error)))
}

//! Results of different builds do not add up to one verdict.

use std::collections::HashMap;

use model::CaseResult;

/// What one name stood for in one place. All places must agree on a `subject`.
#[derive(Clone)]
pub struct BuildFact<'a> {
    /// What the fact is about, such as `NEW's vllm/vllm-openai:nightly`.
    pub subject: String,
    pub value: &'a str,
    /// Where it was seen, such as `on NVIDIA H200`.
    pub place: String,
}

/// Says which engine stood for two builds among `results`, if one did.
pub fn mixed_builds<'a>(results: impl IntoIterator<Item = &'a CaseResult>) -> Option<String> {
    let facts = results.into_iter().filter_map(|result| engine_fact("", result));
    first_conflict(facts).map(|conflict| format!("the cases ran on different builds: {conflict}"))
}

/// Returns what the engine that `result` asked for resolved to. `owner` is `OLD's `, `NEW's ` or empty.
pub fn engine_fact<'a>(owner: &str, result: &'a CaseResult) -> Option<BuildFact<'a>> {
    let build = result.engine.as_ref().filter(|_| result.status.is_judged())?;
    let gpu = result.gpu.as_ref().map(|gpu| format!(" on {gpu}")).unwrap_or_default();
    Some(BuildFact {
        subject: format!("{owner}{}", build.requested),
        value: build.resolved.as_deref()?,
        place: format!("in {}{gpu}", result.name),
    })
}

/// Describes the first two facts that give one subject different values.
pub fn first_conflict<'a>(facts: impl IntoIterator<Item = BuildFact<'a>>) -> Option<String> {
    let mut seen = HashMap::new();
    for BuildFact { subject, value, place } in facts {
        let (first, first_place) = seen.entry(subject.clone()).or_insert((value, place.clone()));
        if !without_registry(first).eq(without_registry(value)) {
            return Some(format!("{subject} is {first} {first_place}, and {value} {place}"));
        }
    }
    None
}

/// Returns the words of `build`, each image by its digest alone. Docker and Kubernetes spell the
/// name before the digest differently.
fn without_registry(build: &str) -> impl Iterator<Item = &str> {
    build.split(' ').map(|word| word.split_once("@sha256:").map_or(word, |(_, digest)| digest))
}

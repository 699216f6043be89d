//! Finds what is wrong with a case's checks and their files, before anything boots.

mod chat;
mod clips;
mod load;
mod manifest;
mod media;
mod pooling;
mod prompts;
mod replay;
mod request;
mod rows;
mod speech;
mod texts;
mod validator;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use model::support::text::one_line;
use suite::{Check, CheckSpec, Diagnostic};
use validator::Validator;

use super::plan::{AnswerRules, CheckPlan, PreparedCheck, SpeechTask};

/// This is a check that has been validated, and has no unique name yet.
struct CheckDraft {
    given_name: Option<String>,
    default_name: String,
    plan: CheckPlan,
    rules: AnswerRules,
}

pub fn prepare(checks: &[Check]) -> Result<Vec<PreparedCheck>, Vec<Diagnostic>> {
    let (mut prepared, mut diagnostics, mut names) = (BTreeMap::new(), Vec::new(), HashSet::new());
    // Loads come last here, since a `mix` may name a check that is written after it.
    let mut loads_last: Vec<(usize, &Check)> = checks.iter().enumerate().collect();
    loads_last.sort_by_key(|(_, check)| matches!(check.spec, CheckSpec::Load(_)));
    for (position, Check { spec, span }) in loads_last {
        let validator = &mut Validator::new(span, &mut diagnostics);
        let draft = match spec {
            CheckSpec::Transcribe(spec) => speech::draft(validator, spec, SpeechTask::Transcribe),
            CheckSpec::Translate(spec) => speech::draft(validator, spec, SpeechTask::Translate),
            CheckSpec::Realtime(spec) => speech::draft(validator, spec, SpeechTask::Realtime),
            CheckSpec::Chat(spec) => chat::draft(validator, spec),
            CheckSpec::Embed(spec) => pooling::embed(validator, spec),
            CheckSpec::Rerank(spec) => pooling::rerank(validator, spec),
            CheckSpec::Request(spec) => request::draft(validator, spec),
            CheckSpec::Load(spec) => {
                let others: Vec<_> =
                    prepared.values().filter(|it: &&PreparedCheck| !it.is_load()).collect();
                load::draft(validator, spec, &others)
            }
        };
        let stem = one_line(draft.given_name.as_ref().unwrap_or(&draft.default_name), 200);
        if draft.given_name.is_some() && (stem.is_empty() || names.contains(&stem)) {
            validator.reject(
                "name",
                "this name is empty, or another check has it",
                "give each check its own name",
            );
        }
        let (mut name, mut number) = (stem.clone(), 1);
        while !names.insert(name.clone()) {
            number += 1;
            name = format!("{stem} #{number}");
        }
        let (rules, plan) = (Arc::new(draft.rules), Arc::new(draft.plan));
        prepared.insert(position, PreparedCheck { name, line: span.line(), rules, plan });
    }
    if diagnostics.is_empty() { Ok(prepared.into_values().collect()) } else { Err(diagnostics) }
}

/// Returns the last part of a path, for a check's name.
fn last_part(path: &std::path::Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

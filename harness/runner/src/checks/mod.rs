//! Sends a case's checks to a running server.
//!
//! Each kind of check has a folder, which prepares it before anything boots and implements
//! [`kind::CheckKind`]. `asking` sends any such check and records every attempt, and the judge's rules
//! decide. A `load` is run step by step instead, and a `command` is the user's own program.

mod asking;
mod attempts;
mod chat;
mod command;
mod embed;
mod inputs;
mod kind;
pub(crate) mod load;
mod output;
mod prepared;
mod request;
mod rerank;
mod session;
mod speech;
#[cfg(test)]
mod tests;
pub(crate) mod wire;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use inputs::validator::Validator;
pub use load::{LoadRun, Replays, StepRun};
use model::support::text::one_line;
pub use prepared::PreparedCheck;
pub use session::{Begun, Session, SessionConfig};
use speech::SpeechTask;
use suite::{Check, CheckSpec, Diagnostic};

/// Finds what is wrong with a case's checks and their files.
pub fn prepare(
    checks: &[Check],
    replays: &mut Replays,
) -> Result<Vec<PreparedCheck>, Vec<Diagnostic>> {
    let (mut prepared, mut diagnostics, mut names) = (BTreeMap::new(), Vec::new(), HashSet::new());
    // Loads come last here, since a `mix` may name a check that is written after it.
    let mut loads_last: Vec<(usize, &Check)> = checks.iter().enumerate().collect();
    loads_last.sort_by_key(|(_, check)| matches!(check.spec, CheckSpec::Load(_)));
    for (position, Check { spec, span }) in loads_last {
        let validator = &mut Validator::new(span, &mut diagnostics);
        let draft = match spec {
            CheckSpec::Transcribe(spec) => speech::prepare(validator, spec, SpeechTask::Transcribe),
            CheckSpec::Translate(spec) => speech::prepare(validator, spec, SpeechTask::Translate),
            CheckSpec::Realtime(spec) => speech::prepare(validator, spec, SpeechTask::Realtime),
            CheckSpec::Chat(spec) => chat::prepare(validator, spec),
            CheckSpec::Embed(spec) => embed::prepare(validator, spec),
            CheckSpec::Rerank(spec) => rerank::prepare(validator, spec),
            CheckSpec::Request(spec) => request::prepare(validator, spec),
            CheckSpec::Command(spec) => command::prepare(validator, spec),
            CheckSpec::Load(spec) => {
                load::prepare(validator, spec, &Vec::from_iter(prepared.values()), replays)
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
        let (rules, plan) = (Arc::new(draft.rules), draft.plan);
        prepared.insert(position, PreparedCheck { name, line: span.line(), rules, plan });
    }
    if diagnostics.is_empty() { Ok(prepared.into_values().collect()) } else { Err(diagnostics) }
}

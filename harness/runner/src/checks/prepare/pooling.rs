//! Prepares an `[[embed]]` or a `[[rerank]]` check.

use judge::rules::LatencyLimits;
use model::support::text::one_line;
use serde_json::{Map, Value};
use suite::TextOr;
use suite::checks::{Embed, Rerank};

use super::CheckDraft;
use super::texts::{self, only_text};
use super::validator::Validator;
use crate::checks::plan::{AnswerRules, CheckPlan, EmbedPlan, RerankPlan};

const DEFAULT_MIN_COSINE: f64 = 0.999;
const DEFAULT_SAME_TOP: usize = 3;

pub fn embed(validator: &mut Validator, spec: &Embed) -> CheckDraft {
    forbid(validator, &spec.body, &["input", "messages"]);
    let inputs = texts::read(validator, "inputs", &spec.inputs, only_text);
    let subject = match &spec.inputs {
        TextOr::Text(file) => super::last_part(file.as_ref()),
        TextOr::Other(_) => inputs.first().filter(|_| !spec.private).cloned().unwrap_or_default(),
    };
    let min_cosine = validator.share("min_cosine", spec.min_cosine).unwrap_or(DEFAULT_MIN_COSINE);
    let limits = validator.limits(spec.max_seconds, spec.max_first_request_seconds);
    CheckDraft {
        given_name: spec.name.clone(),
        default_name: format!("embed {}", one_line(&subject, 40)),
        plan: CheckPlan::Embed(EmbedPlan { inputs, min_cosine, body: spec.body.clone() }),
        rules: rules(validator, limits, spec.private, &spec.body),
    }
}

pub fn rerank(validator: &mut Validator, spec: &Rerank) -> CheckDraft {
    forbid(validator, &spec.body, &["query", "documents", "top_n"]);
    if spec.query.trim().is_empty() {
        validator.reject("query", "the query is empty", "write what the documents are ranked by");
    }
    let documents = texts::read(validator, "documents", &spec.documents, only_text);
    let same_top = match spec.same_top {
        Some(_) if !documents.is_empty() => {
            validator.count("same_top", spec.same_top, documents.len())
        }
        _ => DEFAULT_SAME_TOP,
    };
    let subject = if spec.private { String::new() } else { one_line(&spec.query, 40) };
    let limits = validator.limits(spec.max_seconds, spec.max_first_request_seconds);
    let (query, body) = (spec.query.clone(), spec.body.clone());
    CheckDraft {
        given_name: spec.name.clone(),
        default_name: format!("rerank {subject}"),
        plan: CheckPlan::Rerank(RerankPlan { query, documents, same_top, body }),
        rules: rules(validator, limits, spec.private, &spec.body),
    }
}

fn forbid(validator: &mut Validator, body: &Map<String, Value>, fields: &[&str]) {
    for field in fields.iter().filter(|field| body.contains_key(**field)) {
        validator.reject(
            "body",
            format!("the check decides `{field}` itself"),
            "remove it from `body`",
        );
    }
}

fn rules(
    validator: &mut Validator,
    limits: LatencyLimits,
    private: bool,
    body: &Map<String, Value>,
) -> AnswerRules {
    AnswerRules {
        phrases: validator.phrases(&[], &[], &[]),
        schema: None,
        allowed: Vec::new(),
        limits,
        private,
        written_fields: body.keys().cloned().collect(),
    }
}

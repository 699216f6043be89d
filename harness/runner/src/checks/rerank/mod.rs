//! `[[rerank]]`.

use std::sync::Arc;

use judge::answers::{Recorder, ranked};
use judge::rules::{Answer, AnswerRules, Problem, pooling};
use model::support::hash;
use model::support::json::without;
use model::support::text::one_line;
use model::{AnswerContent, RecordedAnswer};
use serde_json::{Map, Value, json};
use suite::checks::Rerank;

use super::inputs::texts::{self, only_text};
use super::inputs::validator::Validator;
use super::kind::{Ask, CheckKind, Outline};
use super::prepared::{CheckDraft, Plan};
use super::wire::call::Call;
use super::wire::{Connection, Received};

const ROUTE: &str = "/v1/rerank";
const DEFAULT_SAME_TOP: usize = 3;

#[derive(Debug)]
struct RerankCheck {
    query: String,
    documents: Vec<String>,
    same_top: usize,
    body: Map<String, Value>,
}

pub fn prepare(validator: &mut Validator, spec: &Rerank) -> CheckDraft {
    validator.forbid_in(&spec.body, &["query", "documents", "top_n"]);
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
    let (query, body) = (spec.query.clone(), spec.body.clone());
    CheckDraft {
        given_name: spec.name.clone(),
        default_name: format!("rerank {subject}"),
        plan: Plan::Ask(Arc::new(RerankCheck { query, documents, same_top, body })),
        rules: AnswerRules {
            limits: validator.limits(spec.max_seconds, spec.max_first_request_seconds),
            private: spec.private,
            written_fields: spec.body.keys().cloned().collect(),
            ..AnswerRules::default()
        },
    }
}

impl RerankCheck {
    fn scores(&self, answer: &Answer) -> Result<Vec<f64>, Problem> {
        pooling::scores(&answer.reply, self.documents.len())
    }

    fn best(&self, scores: &[f64]) -> impl Iterator<Item = usize> {
        ranked(scores).into_iter().take(self.same_top)
    }
}

impl CheckKind for RerankCheck {
    fn outline(&self) -> Outline<'_> {
        Outline {
            limit: Some(self.same_top as f64),
            ..Outline::new(ROUTE, &[&json!(self.body).to_string()])
        }
    }

    fn subject(&self, _: usize) -> &str {
        &self.query
    }

    fn id(&self, _: usize) -> Result<String, Problem> {
        Ok(hash::key([&self.outline().request, &self.query].into_iter().chain(&self.documents)))
    }

    fn call(&self, model: &str, _: &Ask) -> Call {
        let ours = json!({"model": model, "query": self.query, "documents": self.documents});
        Call::post_json(ROUTE, ours, &self.body)
    }

    fn judge(
        &self,
        server: &Connection,
        _: &AnswerRules,
        _: &Ask,
        received: &Received,
    ) -> Result<(), Problem> {
        let scores = self.scores(&received.answer)?;
        // Equal scores are normal for only two documents, or for documents that all score about 1.
        let may_tie =
            server.has_dummy_weights || scores.len() < 3 || scores[0] > 0.99 && scores[0] <= 1.0;
        if may_tie { Ok(()) } else { pooling::judge_distinct(&scores, &self.documents, "score") }
    }

    fn record(&self, recorder: Recorder, _: &Ask, answer: &Answer) -> Vec<RecordedAnswer> {
        let scores = self.scores(answer).unwrap_or_default();
        let best = self.best(&scores).map(|index| index + 1).collect();
        // The results are kept in the order of the documents, which noise does not change.
        let results = pooling::by_index(&answer.reply, "results", scores.len()).unwrap_or_default();
        let mut reply = without(&answer.reply, &["results"]);
        reply["results"] =
            results.into_iter().map(|it| without(it, &["relevance_score"])).collect();
        vec![recorder.of_content(AnswerContent::Ranking { best, scores }, reply)]
    }

    fn expected(&self, _: usize, _: &str) -> Vec<String> {
        vec!["a score for each document, the best first".to_owned()]
    }

    fn actual(&self, server: &Connection, received: &Received) -> String {
        let Ok(scores) = self.scores(&received.answer) else { return received.reply.body.clone() };
        let line = |index: usize| {
            format!("{}: {}", index + 1, one_line(&server.secrets.mask(&self.documents[index]), 60))
        };
        self.best(&scores).map(line).collect::<Vec<_>>().join("\n")
    }
}

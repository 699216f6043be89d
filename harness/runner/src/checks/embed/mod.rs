//! `[[embed]]`.

use std::sync::Arc;

use judge::answers::{DEFAULT_MIN_COSINE, Recorder};
use judge::rules::{Answer, AnswerRules, Problem, pooling};
use model::support::hash;
use model::support::json::{items, without};
use model::support::text::{count, one_line};
use model::{AnswerContent, RecordedAnswer};
use serde_json::{Map, Value, json};
use suite::TextOr;
use suite::checks::Embed;

use super::inputs::files::last_part;
use super::inputs::texts::{self, only_text};
use super::inputs::validator::Validator;
use super::kind::{Ask, CheckKind, Outline};
use super::prepared::{CheckDraft, Plan};
use super::wire::call::Call;
use super::wire::{Connection, Received};

const ROUTE: &str = "/v1/embeddings";
const INPUTS_PER_REQUEST: usize = 32;

#[derive(Debug)]
struct EmbedCheck {
    inputs: Vec<String>,
    min_cosine: f64,
    body: Map<String, Value>,
}

pub fn prepare(validator: &mut Validator, spec: &Embed) -> CheckDraft {
    validator.forbid_in(&spec.body, &["input", "messages"]);
    let inputs = texts::read(validator, "inputs", &spec.inputs, only_text);
    let subject = match &spec.inputs {
        TextOr::Text(file) => last_part(file.as_ref()),
        TextOr::Other(_) if spec.private => String::new(),
        TextOr::Other(_) => inputs.first().cloned().unwrap_or_default(),
    };
    let min_cosine = validator.share("min_cosine", spec.min_cosine).unwrap_or(DEFAULT_MIN_COSINE);
    CheckDraft {
        given_name: spec.name.clone(),
        default_name: format!("embed {}", one_line(&subject, 40)),
        plan: Plan::Ask(Arc::new(EmbedCheck { inputs, min_cosine, body: spec.body.clone() })),
        rules: AnswerRules {
            limits: validator.limits(spec.max_seconds, spec.max_first_request_seconds),
            private: spec.private,
            written_fields: spec.body.keys().cloned().collect(),
            ..AnswerRules::default()
        },
    }
}

impl CheckKind for EmbedCheck {
    fn outline(&self) -> Outline<'_> {
        Outline {
            items: self.inputs.len(),
            noun: "input",
            items_per_request: INPUTS_PER_REQUEST,
            limit: Some(self.min_cosine),
            ..Outline::new(ROUTE, &[&json!(self.body).to_string()])
        }
    }

    fn subject(&self, item: usize) -> &str {
        &self.inputs[item]
    }

    fn id(&self, item: usize) -> Result<String, Problem> {
        Ok(hash::key([&self.outline().request, &self.inputs[item]]))
    }

    fn call(&self, model: &str, ask: &Ask) -> Call {
        Call::post_json(
            ROUTE,
            json!({"model": model, "input": self.inputs[ask.items.clone()]}),
            &self.body,
        )
    }

    fn judge(
        &self,
        server: &Connection,
        _: &AnswerRules,
        ask: &Ask,
        received: &Received,
    ) -> Result<(), Problem> {
        let inputs = &self.inputs[ask.items.clone()];
        let vectors = pooling::vectors(&received.answer.reply, inputs)?;
        if server.has_dummy_weights {
            Ok(())
        } else {
            pooling::judge_distinct(&vectors, inputs, "vector")
        }
    }

    fn record(&self, recorder: Recorder, ask: &Ask, answer: &Answer) -> Vec<RecordedAnswer> {
        let Ok(items) = pooling::by_index(&answer.reply, "data", ask.items.len()) else {
            return Vec::new();
        };
        let of_item = |item: &Value| {
            let values = pooling::floats(&item["embedding"]).unwrap_or_default().into();
            // An input's index depends on the batch that it is sent in.
            recorder.of_content(
                AnswerContent::Vector { values },
                without(item, &["embedding", "index"]),
            )
        };
        let shared = recorder.of_content(AnswerContent::Fields, without(&answer.reply, &["data"]));
        items.into_iter().map(of_item).chain([shared]).collect()
    }

    fn expected(&self, _: usize, _: &str) -> Vec<String> {
        vec!["a vector for each input".to_owned()]
    }

    fn actual(&self, _: &Connection, received: &Received) -> String {
        let data = &received.answer.reply["data"];
        let dimensions = pooling::floats(&data[0]["embedding"]).map_or(0, |it| it.len());
        format!("{} of {dimensions} dimensions", count(items(data).count(), "vector"))
    }
}

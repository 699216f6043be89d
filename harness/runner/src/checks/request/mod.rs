//! `[[request]]`: any other route.

mod prepare;

use async_trait::async_trait;
use judge::answers::Recorder;
use judge::ignored::IGNORED_ROUTES;
use judge::rules::request::RequestRules;
use judge::rules::{Answer, AnswerRules, Problem};
use model::{AnswerContent, RecordedAnswer};
pub use prepare::prepare;
use reqwest::Method;
use serde_json::{Map, Value};

use super::kind::{Ask, CheckKind, Effect, Outline, Sampling};
use super::load::plan::TextApi;
use super::wire::call::{Body, Call, JsonPart};
use super::wire::{Connection, Received};

const GENERATING_ROUTES: [&str; 5] =
    ["completions", "responses", "messages", "invocations", "generate"];

#[derive(Debug)]
struct RequestCheck {
    method: Method,
    path: String,
    body: Option<String>,
    /// The body as JSON, or null if it is none.
    fields: Value,
    sends_api_key: bool,
    status: Option<u16>,
    json: Map<String, Value>,
    ignore: Vec<String>,
}

impl RequestCheck {
    fn route(&self) -> &str {
        self.path.split('?').next().unwrap_or_default()
    }

    fn is_completion(&self) -> bool {
        self.route().ends_with("/completions")
    }

    fn expected_json(&self, model: &str) -> Map<String, Value> {
        let text = with_model(&Value::from(self.json.clone()).to_string(), model);
        serde_json::from_str(&text).unwrap_or_else(|_| self.json.clone())
    }

    fn rules<'a>(&'a self, shared: &'a AnswerRules, model: &str) -> RequestRules<'a> {
        RequestRules {
            shared,
            status: self.status,
            values: self.expected_json(model),
            tools: &self.fields["tools"],
        }
    }
}

#[async_trait]
impl CheckKind for RequestCheck {
    fn outline(&self) -> Outline<'_> {
        let may_generate = GENERATING_ROUTES.iter().any(|route| self.route().contains(route));
        let sampling = match self.fields["temperature"].as_f64() {
            Some(temperature) if may_generate && temperature > 0.0 => Sampling::Sampled,
            None if may_generate => Sampling::Unknown,
            _ => Sampling::Greedy,
        };
        let effect = if self.method == Method::GET {
            Effect::OnlyReads
        } else if self.call("", &Ask::default()).runs_the_model() {
            Effect::RunsTheModel
        } else {
            Effect::Unknown
        };
        let settings = [self.method.as_str(), &self.path, self.body.as_deref().unwrap_or_default()];
        Outline {
            has_first_token: true,
            sampling,
            effect,
            expects_refusal: self.status.is_some_and(|status| status >= 400),
            ignored: &self.ignore,
            ..Outline::new(self.route(), &settings)
        }
    }

    fn subject(&self, _: usize) -> &str {
        &self.path
    }

    fn id(&self, _: usize) -> Result<String, Problem> {
        Ok(self.outline().request)
    }

    fn call(&self, model: &str, ask: &Ask) -> Call {
        let mut body = self.body.clone();
        // Under load, the request is changed so that no cache can serve it.
        if let (Some(unique), Value::Object(mut fields)) = (ask.under_load, self.fields.clone())
            && TextApi::of_route(self.route()).is_some()
        {
            unique.apply(&mut fields);
            body = Some(Value::Object(fields).to_string());
        }
        Call {
            method: self.method.clone(),
            path: self.path.replace("{model}", model),
            body: body
                .map_or(Body::None, |it| Body::Json(vec![JsonPart::Text(with_model(&it, model))])),
            sends_api_key: self.sends_api_key,
        }
    }

    async fn send(
        &self,
        server: &Connection,
        rules: &AnswerRules,
        ask: &Ask,
    ) -> Result<Received, Problem> {
        let reply = server.client.send(&self.call(&server.model, ask)).await?;
        let rules = self.rules(rules, &server.model);
        rules.judge_status(reply.status.as_u16(), reply.message())?;
        if rules.expects_error() {
            Ok(reply.read_any())
        } else if reply.is_stream() {
            // Other streams, such as that of /v1/responses, have other frames and no [DONE].
            reply.read_stream(self.is_completion())
        } else if self.is_completion() {
            reply.read_generated(false)
        } else {
            reply.read_success()
        }
    }

    fn judge(
        &self,
        server: &Connection,
        rules: &AnswerRules,
        _: &Ask,
        received: &Received,
    ) -> Result<(), Problem> {
        let rules = self.rules(rules, &server.model);
        let has_completion = self.is_completion() && !rules.expects_error();
        rules.judge_body(&received.reply.body, has_completion.then_some(&received.answer))
    }

    fn record(&self, recorder: Recorder, _: &Ask, answer: &Answer) -> Vec<RecordedAnswer> {
        if self.is_completion() && answer.is_generated() {
            return vec![recorder.of_text(answer)];
        }
        let is_ignored = IGNORED_ROUTES.iter().any(|(route, _)| *route == self.route());
        let reply = if is_ignored { Value::Null } else { answer.reply.clone() };
        vec![recorder.of_content(AnswerContent::Fields, reply)]
    }

    fn expected(&self, _: usize, model: &str) -> Vec<String> {
        let status = self.status.map_or("HTTP 2xx".to_owned(), |status| format!("HTTP {status}"));
        let values =
            self.expected_json(model).into_iter().map(|(path, value)| format!("{path} is {value}"));
        [status].into_iter().chain(values).collect()
    }

    fn actual(&self, _: &Connection, Received { answer, reply, .. }: &Received) -> String {
        let said = if self.is_completion() { answer.to_string() } else { String::new() };
        format!("HTTP {} {said}", reply.status.as_u16()).trim_end().to_owned()
    }
}

fn with_model(json: &str, model: &str) -> String {
    let quoted = Value::from(model).to_string();
    json.replace("{model}", &quoted[1..quoted.len() - 1])
}

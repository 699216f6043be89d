//! A check that is ready to run: its values are valid and its files exist. It holds no media.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use judge::rules::json::AnswerSchema;
use judge::rules::{LatencyLimits, Phrases};
use reqwest::Method;
use serde_json::{Map, Value, json};
use suite::checks::{AnswerDefect, ToolCall};

use super::call::{Body, Call, JsonPart};
use super::load::bench_command;
use super::load::plan::LoadPlan;
use super::shell::Address;

/// The reproducing script sends this many of a check's clips, prompts or inputs.
const ITEMS_REPRODUCED: usize = 5;
const CHAT_ROUTE: &str = "/v1/chat/completions";
const EMBED_ROUTE: &str = "/v1/embeddings";
const RERANK_ROUTE: &str = "/v1/rerank";
/// An answer that differs from the earlier one is asked for this many times more.
pub const TIMES_ASKED_AGAIN: usize = 2;
/// A request for vectors has this many inputs.
pub const INPUTS_AT_ONCE: usize = 32;
const TOP_LOGPROBS: u32 = 5;

#[derive(Debug, Clone)]
pub struct PreparedCheck {
    pub(super) name: String,
    pub(super) line: usize,
    pub(super) rules: Arc<AnswerRules>,
    pub(super) plan: Arc<CheckPlan>,
}

/// Every kind of check holds its answers to these rules.
#[derive(Debug)]
pub struct AnswerRules {
    pub phrases: Phrases,
    pub schema: Option<AnswerSchema>,
    pub allowed: Vec<AnswerDefect>,
    pub limits: LatencyLimits,
    pub private: bool,
    /// These are the keys of the check's `body`, which the server must know.
    pub written_fields: Vec<String>,
}

#[derive(Debug)]
pub enum CheckPlan {
    Speech(SpeechPlan),
    Chat(ChatPlan),
    Prompts(PromptsPlan),
    Embed(EmbedPlan),
    Rerank(RerankPlan),
    Request(RequestPlan),
    Load(LoadPlan),
}

impl CheckPlan {
    pub fn route(&self) -> &str {
        match self {
            Self::Speech(speech) => speech.task.route(),
            Self::Chat(_) | Self::Prompts(_) => CHAT_ROUTE,
            Self::Embed(_) => EMBED_ROUTE,
            Self::Rerank(_) => RERANK_ROUTE,
            Self::Request(request) => request.route(),
            Self::Load(load) => load.route(),
        }
    }
}

impl PreparedCheck {
    /// Returns the name, which is unique within its case.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the most requests that the check sends one after another.
    pub fn most_requests(&self) -> usize {
        let for_each_answer = |stream: bool| 2 + TIMES_ASKED_AGAIN + usize::from(stream);
        match &*self.plan {
            CheckPlan::Speech(speech) => speech.clips.len() * for_each_answer(speech.stream),
            CheckPlan::Chat(chat) => for_each_answer(chat.stream),
            CheckPlan::Prompts(plan) => plan.prompts.len() * for_each_answer(plan.shared.stream),
            CheckPlan::Embed(plan) => {
                plan.inputs.len().div_ceil(INPUTS_AT_ONCE) * for_each_answer(false)
            }
            CheckPlan::Rerank(_) => for_each_answer(false),
            CheckPlan::Request(_) => 1,
            CheckPlan::Load(load) => load.most_requests(),
        }
    }

    /// Returns how long the check keeps sending, however fast the server is.
    pub fn sending_time(&self) -> Duration {
        if let CheckPlan::Load(load) = &*self.plan { load.sending_time() } else { Duration::ZERO }
    }

    pub fn is_load(&self) -> bool {
        matches!(&*self.plan, CheckPlan::Load(_))
    }

    /// Returns true if the server is meant to refuse this request. It may log an error as it does.
    pub fn expects_refusal(&self) -> bool {
        matches!(&*self.plan, CheckPlan::Request(request) if request.expects_refusal())
    }

    /// Returns true if the check fails when the server ignores one of the request's fields.
    pub fn rejects_ignored_fields(&self) -> bool {
        // A load adds `cache_salt` to replayed and mixed requests, which older versions ignore.
        let has_only_our_fields = self.is_load() && self.rules.written_fields.is_empty();
        !has_only_our_fields && !self.rules.allowed.contains(&AnswerDefect::IgnoredFields)
    }

    /// Returns true if the check's times are judged, which depend on what the server did before.
    pub fn is_timed(&self) -> bool {
        let LatencyLimits { seconds, first_request_seconds } = self.rules.limits;
        self.is_load() || first_request_seconds.is_some() || seconds.is_some()
    }

    /// Returns true if the check only sends a GET request, which leaves the server as it was.
    pub fn only_reads(&self) -> bool {
        matches!(&*self.plan, CheckPlan::Request(request) if request.method == Method::GET)
    }

    /// Returns shell commands that send this check's requests to `$BASE_URL`, with `$API_KEY`.
    /// `model` is the name that the server gives it, and `weights` its id or folder.
    pub fn reproduce(&self, model: &str, weights: &str, has_api_key: bool) -> Vec<String> {
        let address = Address { base_url: None, has_api_key };
        let modes = |stream: bool| [false, true].into_iter().take(1 + usize::from(stream));
        match &*self.plan {
            CheckPlan::Speech(speech) => {
                let clips = speech.clips.iter().take(ITEMS_REPRODUCED);
                let requests =
                    clips.flat_map(|clip| modes(speech.stream).map(move |mode| (clip, mode)));
                requests
                    .map(|(clip, stream)| speech.command(address, model, clip, stream, &self.rules))
                    .collect()
            }
            _ if self.rules.private && !self.is_load() => Vec::new(),
            CheckPlan::Prompts(plan) => {
                let prompts = plan.prompts.iter().take(ITEMS_REPRODUCED);
                prompts.map(|it| address.curl(&plan.chat(it).call(model, false, false))).collect()
            }
            CheckPlan::Embed(plan) => {
                let first = &plan.inputs[..plan.inputs.len().min(ITEMS_REPRODUCED)];
                vec![address.curl(&plan.call(model, first))]
            }
            CheckPlan::Rerank(plan) => vec![address.curl(&plan.call(model))],
            CheckPlan::Chat(chat) => modes(chat.stream)
                .map(|stream| address.curl(&chat.call(model, stream, false)))
                .collect(),
            CheckPlan::Request(request) => vec![address.curl(&request.call(model))],
            CheckPlan::Load(load) => bench_command::commands(load, model, weights, has_api_key),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SpeechTask {
    Transcribe,
    Translate,
    Realtime,
}

impl SpeechTask {
    pub fn route(self) -> &'static str {
        match self {
            Self::Transcribe => "/v1/audio/transcriptions",
            Self::Translate => "/v1/audio/translations",
            Self::Realtime => "/v1/realtime",
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Clip {
    /// This is the clip's name in the case or the manifest.
    pub name: String,
    pub path: PathBuf,
    pub reference: Option<String>,
    /// This is the code of the spoken language.
    pub language: Option<String>,
}

#[derive(Debug)]
pub struct SpeechPlan {
    pub task: SpeechTask,
    /// There is always at least one clip.
    pub clips: Vec<Clip>,
    pub to_language: Option<String>,
    /// These form fields replace the ones that warmcheck would send.
    pub fields: Vec<(String, String)>,
    pub max_wer: f64,
    pub max_clip_wer: Option<f64>,
    pub repeat: usize,
    pub concurrency: usize,
    pub stream: bool,
}

impl SpeechPlan {
    pub fn call(&self, model: &str, clip: &Clip, stream: bool) -> Call {
        let ours = [
            ("model", Some(model)),
            ("language", clip.language.as_deref()),
            ("to_language", self.to_language.as_deref()),
            ("temperature", Some("0")),
            ("stream", stream.then_some("true")),
        ];
        let fields = ours
            .into_iter()
            .filter(|(name, _)| self.fields.iter().all(|(theirs, _)| theirs != name))
            .filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())))
            .chain(self.fields.iter().cloned())
            .collect();
        Call::post(
            self.task.route(),
            Body::Form { fields, clip: clip.path.clone(), repeat: self.repeat, is_varied: false },
        )
    }

    pub fn command(
        &self,
        address: Address,
        model: &str,
        clip: &Clip,
        stream: bool,
        rules: &AnswerRules,
    ) -> String {
        if self.task == SpeechTask::Realtime {
            return address.realtime(self.task.route(), model, &clip.path, self.repeat);
        }
        let mut call = self.call(model, clip, stream);
        if let Body::Form { fields, .. } = &mut call.body {
            fields.retain(|(name, _)| !(rules.private && name == "prompt"));
        }
        address.curl(&call)
    }

    /// Returns true if the same request may rightly get another answer.
    pub fn is_sampled(&self) -> bool {
        self.fields.iter().any(|(name, value)| name == "temperature" && value.parse() != Ok(0.0))
    }
}

#[derive(Debug, Clone)]
pub struct ChatPlan {
    pub body: Map<String, Value>,
    /// These files fill the body's attachment marks, in order.
    pub media: Vec<PathBuf>,
    pub tool_call: Option<ToolCall>,
    pub stream: bool,
}

impl ChatPlan {
    pub fn call(&self, model: &str, stream: bool, logprobs: bool) -> Call {
        let mut body = Map::from_iter([("model".to_owned(), json!(model))]);
        if logprobs && !self.body.contains_key("logprobs") {
            body.extend([
                ("logprobs".into(), json!(true)),
                ("top_logprobs".into(), json!(TOP_LOGPROBS)),
            ]);
        }
        body.extend(self.body.clone());
        if stream {
            body.insert("stream".into(), json!(true));
        } else {
            // vLLM refuses these on a plain request.
            body.shift_remove("stream_options");
        }
        Call::post(CHAT_ROUTE, Body::json(&body.into(), &self.media))
    }

    pub fn max_tokens(&self) -> Option<u64> {
        self.body.get("max_completion_tokens").or(self.body.get("max_tokens"))?.as_u64()
    }

    /// Returns true if the same request may rightly get another answer.
    pub fn is_sampled(&self) -> bool {
        self.body.get("temperature").and_then(Value::as_f64) != Some(0.0)
    }
}

#[derive(Debug)]
pub struct PromptsPlan {
    /// This is the request without a prompt.
    pub shared: ChatPlan,
    /// There is always at least one prompt.
    pub prompts: Vec<Prompt>,
    pub concurrency: usize,
    pub min_same: f64,
}

#[derive(Debug)]
pub struct Prompt {
    /// This is the last message, by which reports name the prompt.
    pub text: String,
    pub messages: Value,
    /// These are laid over the check's own `body`.
    pub fields: Map<String, Value>,
    pub max_tokens: Option<u64>,
    /// The answer is held to these, and to the check's own.
    pub phrases: Phrases,
}

impl PromptsPlan {
    /// Returns the request for one of the prompts.
    pub fn chat(&self, prompt: &Prompt) -> ChatPlan {
        let mut chat = self.shared.clone();
        chat.body.insert("messages".into(), prompt.messages.clone());
        chat.body.extend(prompt.fields.clone());
        if let Some(tokens) = prompt.max_tokens {
            chat.body.shift_remove("max_completion_tokens");
            chat.body.insert("max_tokens".into(), tokens.into());
        }
        chat
    }
}

#[derive(Debug)]
pub struct EmbedPlan {
    /// There is always at least one input.
    pub inputs: Vec<String>,
    pub min_cosine: f64,
    pub body: Map<String, Value>,
}

impl EmbedPlan {
    pub fn call(&self, model: &str, inputs: &[String]) -> Call {
        post_with(EMBED_ROUTE, json!({"model": model, "input": inputs}), &self.body)
    }
}

#[derive(Debug)]
pub struct RerankPlan {
    pub query: String,
    pub documents: Vec<String>,
    pub same_top: usize,
    pub body: Map<String, Value>,
}

impl RerankPlan {
    pub fn call(&self, model: &str) -> Call {
        let ours = json!({"model": model, "query": self.query, "documents": self.documents});
        post_with(RERANK_ROUTE, ours, &self.body)
    }
}

fn post_with(route: &str, mut ours: Value, written: &Map<String, Value>) -> Call {
    for (name, value) in written {
        ours[name] = value.clone();
    }
    Call::post(route, Body::Json(vec![JsonPart::Text(ours.to_string())]))
}

#[derive(Debug, Clone)]
pub struct RequestPlan {
    pub method: Method,
    pub path: String,
    pub body: Option<String>,
    pub sends_api_key: bool,
    pub status: Option<u16>,
    pub json: Map<String, Value>,
}

impl RequestPlan {
    pub fn route(&self) -> &str {
        self.path.split('?').next().unwrap_or_default()
    }

    /// Returns true if the route may answer with generated text.
    pub fn may_generate(&self) -> bool {
        let routes = ["completions", "responses", "messages", "invocations", "generate"];
        routes.iter().any(|route| self.route().contains(route))
    }

    pub fn expects_refusal(&self) -> bool {
        self.status.is_some_and(|status| status >= 400)
    }

    pub fn call(&self, model: &str) -> Call {
        let body = self.body.as_ref().map(|text| vec![JsonPart::Text(with_model(text, model))]);
        Call {
            method: self.method.clone(),
            path: self.path.replace("{model}", model),
            body: body.map_or(Body::None, Body::Json),
            sends_api_key: self.sends_api_key,
        }
    }

    pub fn expected_json(&self, model: &str) -> Map<String, Value> {
        let text = with_model(&Value::from(self.json.clone()).to_string(), model);
        serde_json::from_str(&text).unwrap_or_else(|_| self.json.clone())
    }
}

fn with_model(json: &str, model: &str) -> String {
    let quoted = Value::from(model).to_string();
    json.replace("{model}", &quoted[1..quoted.len() - 1])
}

//! One HTTP request as data, so that what is sent and the curl command that repeats it cannot differ.

use std::path::PathBuf;

use reqwest::Method;
use serde_json::{Map, Value, json};

/// This marks where an attachment's base64 goes in a JSON string.
pub const ATTACHMENT: &str = "\0attachment\0";

/// vLLM shares cached prompts only among requests in which this field is equal.
pub const CACHE_SALT: &str = "cache_salt";

#[derive(Debug, Clone)]
pub struct Call {
    pub method: Method,
    pub path: String,
    pub body: Body,
    pub sends_api_key: bool,
}

#[derive(Debug, Clone)]
pub enum Body {
    None,
    /// The JSON is kept in parts, so that files are read only when it is sent.
    Json(Vec<JsonPart>),
    Form {
        fields: Vec<(String, String)>,
        clip: PathBuf,
        repeat: usize,
        /// True if the clip is changed, inaudibly, so that no cache knows it.
        is_varied: bool,
    },
}

#[derive(Debug, Clone)]
pub enum JsonPart {
    Text(String),
    Base64(PathBuf),
}

impl Call {
    pub fn get(path: &str) -> Self {
        Self { method: Method::GET, ..Self::post(path, Body::None) }
    }

    pub fn post(path: &str, body: Body) -> Self {
        Self { method: Method::POST, path: path.to_owned(), body, sends_api_key: true }
    }

    /// Posts the fields of `ours`, overridden by those that the case has `written`.
    pub fn post_json(path: &str, mut ours: Value, written: &Map<String, Value>) -> Self {
        for (name, value) in written {
            ours[name] = value.clone();
        }
        Self::post(path, Body::Json(vec![JsonPart::Text(ours.to_string())]))
    }

    /// Returns the body, if that is JSON with no file in it.
    pub fn json_text(&self) -> Option<&str> {
        let Body::Json(parts) = &self.body else { return None };
        if let [JsonPart::Text(json)] = &parts[..] { Some(json) } else { None }
    }

    /// Returns a copy whose body is changed by `edit`, if that is a JSON object with no file in it.
    pub fn with_json(&self, edit: impl FnOnce(&mut Value)) -> Self {
        let body = self.json_text().and_then(|text| text.parse().ok()).filter(Value::is_object);
        let Some(mut body) = body else { return self.clone() };
        edit(&mut body);
        Self { body: Body::Json(vec![JsonPart::Text(body.to_string())]), ..self.clone() }
    }

    /// Returns true if the request makes the model work, which `/version` and `/tokenize` do not.
    pub fn runs_the_model(&self) -> bool {
        const ROUTES: [&str; 11] = [
            "completions",
            "audio/",
            "embed",
            "responses",
            "messages",
            "pooling",
            "classify",
            "score",
            "rerank",
            "invocations",
            "generate",
        ];
        self.method == Method::POST && ROUTES.iter().any(|route| self.path.contains(route))
    }
}

/// How a request is changed so that no cache can serve it.
#[derive(Debug, Clone, Copy)]
pub struct Uniqueness {
    pub media: bool,
    pub salt: bool,
}

impl Uniqueness {
    pub fn apply(self, body: &mut Map<String, Value>) {
        if self.media {
            make_unique(body, self.salt);
        }
    }
}

/// Only a stream shows when the first token came, and only its usage says how many there were.
pub fn ask_for_stream(body: &mut Map<String, Value>) {
    body.insert("stream".into(), true.into());
    body.insert("stream_options".into(), json!({"include_usage": true}));
}

/// Makes a request that was sent before look new to vLLM's caches, without changing its answer.
fn make_unique(body: &mut Map<String, Value>, with_salt: bool) {
    let unique = || Value::from(format!("{:032x}", fastrand::u128(..)));
    if with_salt {
        body.insert(CACHE_SALT.into(), unique());
    }
    let messages = body.get_mut("messages").and_then(Value::as_array_mut).into_iter().flatten();
    let contents = messages.filter_map(|message| message.get_mut("content")?.as_array_mut());
    for part in contents.flatten().filter_map(Value::as_object_mut) {
        // vLLM knows a picture or a clip by its `uuid`, if it has one, and not by its content.
        if ["image_url", "audio_url", "video_url", "input_audio"]
            .iter()
            .any(|it| part.contains_key(*it))
        {
            part.insert("uuid".into(), unique());
        }
    }
}

impl Body {
    pub fn has_files(&self) -> bool {
        match self {
            Self::None => false,
            Self::Json(parts) => parts.iter().any(|part| matches!(part, JsonPart::Base64(_))),
            Self::Form { .. } => true,
        }
    }

    /// Each [`ATTACHMENT`] in `json` is filled from the next of `attachments`.
    pub fn json(json: &Value, attachments: &[PathBuf]) -> Self {
        let marker = Value::from(ATTACHMENT).to_string();
        let mut attachments = attachments.iter().cloned().map(JsonPart::Base64);
        let mut pieces = Vec::new();
        for text in json.to_string().split(marker.trim_matches('"')) {
            if !pieces.is_empty() {
                pieces.extend(attachments.next());
            }
            pieces.push(JsonPart::Text(text.to_owned()));
        }
        Self::Json(pieces)
    }
}

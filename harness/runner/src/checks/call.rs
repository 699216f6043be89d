//! One HTTP request as data, so that what is sent and the curl command that repeats it cannot differ.

use std::path::PathBuf;

use reqwest::Method;
use serde_json::Value;

/// This marks where an attachment's base64 goes in a JSON string.
pub const ATTACHMENT: &str = "\0attachment\0";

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

impl Body {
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

//! The checks of a case, as written. The runner checks their values and their files.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::load_table::Load;
use super::values::{OneOrMany, Period, TextOr};

#[derive(Debug, Clone)]
pub enum CheckSpec {
    Transcribe(Speech),
    Translate(Speech),
    Realtime(Speech),
    Chat(Box<Chat>),
    Embed(Embed),
    Rerank(Rerank),
    Request(Request),
    Load(Load),
    Command(Command),
}

/// Sends speech and scores the text that comes back.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Speech {
    /// Names the check in reports. Default: its kind and its audio.
    pub name: Option<String>,
    /// Names a clip, a folder of clips, or a list of them.
    pub audio: OneOrMany<PathBuf>,
    /// Names a file that lists clips and their transcripts, as JSON Lines, CSV or TSV, in place of
    /// `audio`.
    pub manifest: Option<PathBuf>,
    /// Gives what is said in the clip, or its expected translation. Default: the .txt beside it.
    pub text: Option<String>,
    /// Names the spoken language, such as "en". A manifest's `language` column overrides it.
    pub language: Option<String>,
    /// Names the language that `[[translate]]` answers in. Default: English.
    pub to_language: Option<String>,
    /// This text guides the model's spelling and style.
    pub prompt: Option<String>,
    /// The word error rate, pooled over the clips, may be at most this. Default: 0.15.
    #[schemars(range(min = 0, max = 1))]
    pub max_wer: Option<f64>,
    /// No single clip may have a higher word error rate than this.
    #[schemars(range(min = 0, max = 1))]
    pub max_clip_wer: Option<f64>,
    /// Every answer must hold these whole words or phrases, in any letter case.
    pub contains: OneOrMany<String>,
    /// No answer may hold these whole words or phrases.
    pub not_contains: OneOrMany<String>,
    /// Every answer must match these regular expressions.
    pub matches: OneOrMany<String>,
    /// Joins each clip to itself this many times, to make long audio.
    #[schemars(range(min = 1))]
    pub repeat: Option<usize>,
    /// This many clips are sent at once. Default: 1.
    #[schemars(range(min = 1))]
    pub concurrency: Option<usize>,
    /// Also asks for a streamed answer, which must agree with the plain one.
    pub stream: bool,
    /// Keeps references, transcripts and clips out of every report.
    pub private: bool,
    /// Adds form fields to the request, such as `response_format`.
    pub body: Map<String, Value>,
    /// These defects do not fail this check.
    pub allow: OneOrMany<AnswerDefect>,
    /// Each request but the first after boot may take this many seconds.
    pub max_seconds: Option<f64>,
    /// The first request after boot may take this many seconds, whichever check sent it.
    pub max_first_request_seconds: Option<f64>,
}

/// Asks a question at /v1/chat/completions and judges the answer.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Chat {
    /// Names the check in reports. Default: its first picture or clip, or its prompt.
    pub name: Option<String>,
    /// Sets the system prompt.
    pub system: Option<String>,
    /// Sets the user's message.
    pub prompt: Option<String>,
    /// Gives a whole conversation, such as `[{ role = "user", content = "Hi" }]`, in place of `prompt`.
    pub messages: Option<Vec<Map<String, Value>>>,
    /// Names a file of prompts, or lists them, in place of `prompt`. The file is JSON Lines, CSV or
    /// one prompt a line.
    pub prompts: Option<TextOr<Vec<String>>>,
    /// This share of the answers to `prompts` must stay the same, numeric noise aside. Default: 1.
    #[schemars(range(min = 0, max = 1))]
    pub min_same: Option<f64>,
    /// This many of the `prompts` are sent at once. Default: 8.
    #[schemars(range(min = 1))]
    pub concurrency: Option<usize>,
    /// These pictures are sent before the prompt, in this order.
    pub images: OneOrMany<PathBuf>,
    /// These clips are sent before the prompt, in this order.
    pub audio: OneOrMany<PathBuf>,
    /// The answer must hold these whole words or phrases, in any letter case.
    pub contains: OneOrMany<String>,
    /// The answer must not hold these whole words or phrases.
    pub not_contains: OneOrMany<String>,
    /// The answer must match these regular expressions.
    pub matches: OneOrMany<String>,
    /// The server is given this JSON Schema, and the answer must obey it. Write a table, JSON text,
    /// or a file's name.
    pub json_schema: Option<Value>,
    /// The model may call these tools, given in OpenAI's form. Write a list, JSON text, or a file's
    /// name.
    pub tools: Option<Value>,
    /// The model must make this call.
    pub tool_call: Option<ToolCall>,
    /// The answer may have this many tokens. Default: 256.
    #[schemars(range(min = 1))]
    pub max_tokens: Option<u32>,
    /// Also asks for a streamed answer, which must agree with the plain one.
    pub stream: bool,
    /// Keeps the prompt, the answer and the media out of every report.
    pub private: bool,
    /// Adds fields to the request. They replace warmcheck's own.
    pub body: Map<String, Value>,
    /// These defects do not fail this check.
    pub allow: OneOrMany<AnswerDefect>,
    /// Each request but the first after boot may take this many seconds.
    pub max_seconds: Option<f64>,
    /// The first request after boot may take this many seconds, whichever check sent it.
    pub max_first_request_seconds: Option<f64>,
}

/// Sends texts to /v1/embeddings, and holds their vectors against the baseline or OLD.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Embed {
    /// Names the check in reports. Default: its file, or its first input.
    pub name: Option<String>,
    /// Lists the texts, or names a file that has one a line.
    pub inputs: TextOr<Vec<String>>,
    /// Each vector's cosine with the earlier one must be at least this. Default: 0.999.
    #[schemars(range(min = 0, max = 1))]
    pub min_cosine: Option<f64>,
    /// Keeps the texts out of every report and baseline.
    #[serde(default)]
    pub private: bool,
    /// Adds fields to the request, such as `dimensions`.
    #[serde(default)]
    pub body: Map<String, Value>,
    /// Each request but the first after boot may take this many seconds.
    pub max_seconds: Option<f64>,
    /// The first request after boot may take this many seconds, whichever check sent it.
    pub max_first_request_seconds: Option<f64>,
}

/// Ranks documents at /v1/rerank, and holds the ranking against the baseline or OLD.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rerank {
    /// Names the check in reports. Default: its query.
    pub name: Option<String>,
    /// The documents are ranked by how well they answer this.
    pub query: String,
    /// Lists the documents, or names a file that has one a line.
    pub documents: TextOr<Vec<String>>,
    /// This many of the best documents must keep their places. Default: 3.
    #[schemars(range(min = 1))]
    pub same_top: Option<usize>,
    /// Keeps the query and the documents out of every report and baseline.
    #[serde(default)]
    pub private: bool,
    /// Adds fields to the request.
    #[serde(default)]
    pub body: Map<String, Value>,
    /// Each request but the first after boot may take this many seconds.
    pub max_seconds: Option<f64>,
    /// The first request after boot may take this many seconds, whichever check sent it.
    pub max_first_request_seconds: Option<f64>,
}

/// Describes a call of one of the `tools`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ToolCall {
    /// Names the function.
    pub name: String,
    /// The call must have these arguments, and may have others.
    #[serde(default)]
    pub arguments: Map<String, Value>,
}

/// Sends one request to any route.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Request {
    /// Names the check in reports. Default: its method and path.
    pub name: Option<String>,
    /// Names the HTTP method. Default: POST with a `body`, GET without.
    pub method: Option<String>,
    /// Names the route, such as "/v1/embeddings".
    pub path: String,
    /// Gives the JSON to send, as a table or as text that is sent as it is. "{model}" stands for
    /// the served model's name.
    pub body: Option<Value>,
    /// Leaves out the case's `api_key`, to see that the server then refuses.
    #[serde(default)]
    pub without_api_key: bool,
    /// The reply must have this HTTP status. Default: any 2xx. From 400 up, the server may log the
    /// error that it replies with.
    #[schemars(range(min = 100, max = 599))]
    pub status: Option<u16>,
    /// The answer must hold these values, each named by a key, a dotted path ("data.0.id") or a
    /// JSON Pointer.
    #[serde(default)]
    pub json: Map<String, Value>,
    /// These fields of the reply may change, such as `"uptime"` or `"data.loaded_at"`.
    #[serde(default)]
    pub ignore: OneOrMany<String>,
    /// The answer must obey this JSON Schema. Write a table, JSON text, or a file's name.
    pub json_schema: Option<Value>,
    /// The answer must hold these whole words or phrases, in any letter case.
    #[serde(default)]
    pub contains: OneOrMany<String>,
    /// The answer must not hold these whole words or phrases.
    #[serde(default)]
    pub not_contains: OneOrMany<String>,
    /// The answer must match these regular expressions.
    #[serde(default)]
    pub matches: OneOrMany<String>,
    /// These defects do not fail this check.
    #[serde(default)]
    pub allow: OneOrMany<AnswerDefect>,
    /// The request may take this many seconds.
    pub max_seconds: Option<f64>,
    /// The first request after boot may take this many seconds, whichever check sent it.
    pub max_first_request_seconds: Option<f64>,
}

/// Runs your own tests against the server. They get `OPENAI_BASE_URL`, `OPENAI_API_KEY` and `WARMCHECK_MODEL`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Command {
    /// Names the check in reports. Default: the start of the command.
    pub name: Option<String>,
    /// The shell runs this in the case's folder. `{out}` stands for a new folder, whose JUnit files
    /// and lm-eval results are read.
    pub run: String,
    /// The command is ended after this long. Default: 30m.
    pub timeout: Option<Period>,
}

/// Each of these defects fails a check, unless `allow` names it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AnswerDefect {
    /// The answer has nothing in it.
    Empty,
    /// The answer repeats itself over and over.
    Loop,
    /// The answer has replacement or control characters, or a tokenizer's own marks.
    Garbage,
    /// The server ignores one of the request's fields.
    IgnoredFields,
}

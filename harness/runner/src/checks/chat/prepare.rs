//! Prepares a `[[chat]]` check.

use std::path::PathBuf;
use std::sync::Arc;

use judge::rules::AnswerRules;
use model::support::text::{closest, one_line};
use serde_json::{Map, Value, json};
use suite::TextOr;
use suite::checks::Chat;

use super::{ChatCheck, prompts};
use crate::checks::inputs::files::{extension, last_part};
use crate::checks::inputs::media;
use crate::checks::inputs::validator::Validator;
use crate::checks::prepared::{CheckDraft, Plan};
use crate::checks::wire::call::ATTACHMENT;

/// Without a limit, a model in a loop runs to the end of its context.
const DEFAULT_MAX_TOKENS: u32 = 256;
const DEFAULT_CONCURRENCY: usize = 8;
const MAX_CONCURRENCY: usize = 512;

pub fn prepare(validator: &mut Validator, spec: &Chat) -> CheckDraft {
    let mut spec = spec.clone();
    if let Some(messages) = &spec.messages {
        if messages.is_empty()
            || messages.iter().any(|it| !it.get("role").is_some_and(Value::is_string))
        {
            validator.reject(
                "messages",
                "every message needs a `role`",
                r#"write [{ role = "user", content = "Hi" }]"#,
            );
        }
        if spec.body.insert("messages".into(), json!(messages)).is_some() {
            validator.reject(
                "messages",
                "`body` gives the messages already",
                "keep one or the other",
            );
        }
    }
    let spec = &spec;
    let rules = AnswerRules {
        phrases: validator.phrases(&spec.contains, &spec.not_contains, &spec.matches),
        schema: validator.schema(spec.json_schema.as_ref()),
        allowed: spec.allow.to_vec(),
        limits: validator.limits(spec.max_seconds, spec.max_first_request_seconds),
        private: spec.private,
        written_fields: spec.body.keys().cloned().collect(),
    };
    validator.forbid_stream_in(&spec.body);
    validator.count("max_tokens", spec.max_tokens.map(|tokens| tokens as usize), i32::MAX as usize);

    let has = |key: &str| spec.body.contains_key(key);
    let mut media = Vec::new();
    let mut body = Map::new();
    body.insert("messages".into(), messages(validator, spec, &mut media));
    body.insert("temperature".into(), json!(0));
    if !has("max_completion_tokens") {
        body.insert("max_tokens".into(), json!(spec.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS)));
    }
    if let Some(schema) =
        rules.schema.as_ref().filter(|_| !has("structured_outputs") && !has("guided_json"))
    {
        let format = json!({"type": "json_schema", "json_schema": {"name": "answer", "schema": schema.source}});
        body.insert("response_format".into(), format);
    }
    body.extend(tools(validator, spec).map(|tools| ("tools".to_owned(), tools)));
    body.extend(spec.body.clone());
    reject_impossible_call(validator, spec, &body);

    let prompt = spec.prompt.as_ref().filter(|_| !spec.private).map(|prompt| one_line(prompt, 40));
    let subject = match &spec.prompts {
        Some(TextOr::Text(file)) => Some(last_part(file.as_ref())),
        Some(TextOr::Other(_)) => Some("prompts".to_owned()),
        None => media.first().map(|file| last_part(file)).or(prompt),
    };
    for (key, is_written) in
        [("min_same", spec.min_same.is_some()), ("concurrency", spec.concurrency.is_some())]
    {
        if is_written && spec.prompts.is_none() {
            validator.reject(
                key,
                format!("`{key}` is about `prompts`"),
                "add `prompts`, or remove it",
            );
        }
    }
    let has_many = spec.prompts.is_some();
    let concurrency = spec.concurrency.or(has_many.then_some(DEFAULT_CONCURRENCY));
    let check = ChatCheck {
        prompts: prompts::read(validator, spec, &body["messages"]),
        body,
        media,
        media_hash: Default::default(),
        tool_call: spec.tool_call.clone(),
        stream: spec.stream,
        concurrency: validator.count("concurrency", concurrency, MAX_CONCURRENCY),
        min_same: validator.share("min_same", spec.min_same).or(has_many.then_some(1.0)),
    };
    CheckDraft {
        given_name: spec.name.clone(),
        default_name: format!("chat {}", subject.unwrap_or_default()),
        plan: Plan::Ask(Arc::new(check)),
        rules,
    }
}

/// Builds the request's messages, and adds each attached file to `files`.
fn messages(validator: &mut Validator, spec: &Chat, files: &mut Vec<PathBuf>) -> Value {
    let says_something = spec.prompt.is_some() || !spec.images.is_empty() || !spec.audio.is_empty();
    match (spec.body.contains_key("messages"), says_something) {
        _ if spec.prompts.is_some() => {}
        (false, false) => validator.reject("prompt", "[[chat]] asks nothing", "write a `prompt`"),
        (true, _) if says_something || spec.system.is_some() => {
            validator.reject(
                "body",
                "`messages` would replace `system`, `prompt`, `images` and `audio`",
                "keep one or the other",
            );
        }
        _ => {}
    }
    let mut parts = Vec::new();
    for (key, part, sources) in
        [("images", "image_url", &spec.images), ("audio", "audio_url", &spec.audio)]
    {
        for source in sources.iter() {
            let written = source.to_string_lossy();
            let url = if ["http://", "https://", "data:"]
                .iter()
                .any(|scheme| written.starts_with(scheme))
            {
                written.into_owned()
            } else {
                let path = validator.path(source);
                let kind = match key {
                    "images" => media::check_image(&path).map(str::to_owned),
                    _ => media::check_clip(&path).map(|()| format!("audio/{}", extension(&path))),
                };
                files.push(path);
                format!(
                    "data:{};base64,{ATTACHMENT}",
                    validator.accept(key, kind).unwrap_or_default()
                )
            };
            parts.push(json!({"type": part, part: {"url": url}}));
        }
    }
    let content = if parts.is_empty() {
        json!(spec.prompt)
    } else {
        parts
            .into_iter()
            .chain(spec.prompt.iter().map(|text| json!({"type": "text", "text": text})))
            .collect()
    };
    let system = spec.system.iter().map(|text| json!({"role": "system", "content": text}));
    system.chain([json!({"role": "user", "content": content})]).collect()
}

/// Returns the tools in OpenAI's form. A case may leave out the `function` wrapper.
fn tools(validator: &mut Validator, spec: &Chat) -> Option<Value> {
    let tools = match validator.json("tools", spec.tools.as_ref())? {
        Value::Array(tools) => tools,
        tool => vec![tool],
    };
    let wrap = |tool: Value| {
        if tool.get("function").is_some() {
            tool
        } else {
            json!({"type": "function", "function": tool})
        }
    };
    let tools: Vec<Value> = tools.into_iter().map(wrap).collect();
    if tools.is_empty() || tools.iter().any(|tool| !tool["function"]["name"].is_string()) {
        validator.reject(
            "tools",
            "every tool needs a name",
            "write [{ name = \"get_weather\", parameters = { ... } }]",
        );
    }
    Some(tools.into())
}

fn reject_impossible_call(validator: &mut Validator, spec: &Chat, body: &Map<String, Value>) {
    let Some(call) = &spec.tool_call else { return };
    let tools = body.get("tools").and_then(Value::as_array).into_iter().flatten();
    let names: Vec<&str> = tools.filter_map(|tool| tool["function"]["name"].as_str()).collect();
    if !names.contains(&call.name.as_str()) {
        let fix = closest(&call.name, names)
            .map_or("add it to `tools`".to_owned(), |name| format!("did you mean `{name}`?"));
        validator.reject("tool_call", format!("`{}` is not among the `tools`", call.name), fix);
    }
}

//! Reads server-sent events, and joins their frames into the form of a plain reply.

use judge::rules::Problem;
use model::support::json::items;
use serde_json::{Map, Value, json};
use sse_core::{SseDecoder, SseEvent};

/// A stream sends these fields in pieces.
const SENT_IN_PIECES: [&str; 9] = [
    "content",
    "reasoning",
    "reasoning_content",
    "refusal",
    "arguments",
    "text",
    "delta",
    "thinking",
    "partial_json",
];

#[derive(Default)]
pub struct EventReader {
    decoder: SseDecoder,
    pub has_frames: bool,
    /// True once `[DONE]` has come. Long audio has a `finish_reason` for each window, so only that ends it.
    pub is_done: bool,
}

impl EventReader {
    /// Returns the data of the next event that `bytes` complete, and moves past it.
    pub fn next(&mut self, bytes: &mut &[u8]) -> Result<Option<String>, Problem> {
        while let Some(event) = self.decoder.next(bytes) {
            let event = event.map_err(|_| Problem::garbage("a frame is too large"))?;
            let SseEvent::Message(message) = event else { continue };
            self.has_frames = true;
            self.is_done |= message.data.trim() == "[DONE]";
            if !self.is_done && !message.data.trim().is_empty() {
                return Ok(Some(message.data));
            }
        }
        Ok(None)
    }
}

/// Fails unless `data` is JSON that reports no error.
pub fn parse_frame(data: &str) -> Result<Value, Problem> {
    let frame = serde_json::from_str(data)
        .map_err(|_| Problem::garbage("a frame is not JSON").quoting(data))?;
    if let Some(error) = error_in(&frame) {
        return Err(Problem::server_error("the server sent an error frame").quoting(error));
    }
    check_finish_reasons(&frame)?;
    Ok(frame)
}

/// Adds `frame` to the `reply` so far. The events of other dialects are joined by their `type`.
pub fn assemble(reply: &mut Value, mut frame: Value) {
    for choice in frame.get_mut("choices").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(choice) = choice.as_object_mut()
            && let Some(delta) = choice.shift_remove("delta")
        {
            choice.insert("message".to_owned(), delta);
        }
    }
    if let Some(kind) = frame["type"].as_str() {
        frame = json!({kind.replace('.', "_"): frame});
    }
    merge("", reply, frame);
}

fn merge(key: &str, known: &mut Value, more: Value) {
    match (known, more) {
        (_, Value::Null) => {}
        // A running count of tokens replaces the one before.
        (known, more) if key == "usage" => *known = more,
        (Value::Object(known), Value::Object(more)) => merge_fields(known, more),
        (Value::Array(known), Value::Array(more)) if ["choices", "tool_calls"].contains(&key) => {
            for (position, item) in (0..).zip(more) {
                let index = |item: &Value, position| item["index"].as_u64().unwrap_or(position);
                match (0..)
                    .zip(known.iter_mut())
                    .find(|(at, it)| index(it, *at) == index(&item, position))
                {
                    Some((_, same)) => merge("", same, item),
                    None => known.push(item),
                }
            }
            known.sort_by_key(|item| item["index"].as_u64());
        }
        (Value::Array(known), Value::Array(more)) => known.extend(more),
        // Some versions name the function again in every frame.
        (Value::String(known), Value::String(more))
            if SENT_IN_PIECES.contains(&key) || key == "name" && *known != more =>
        {
            known.push_str(&more);
        }
        (known, more) if known.is_null() => *known = more,
        // Any other field should be the same in every frame, so each value that it takes is kept.
        (Value::Array(values), more) => values.extend((!values.contains(&more)).then_some(more)),
        (known, more) if *known != more => *known = json!([known, more]),
        _ => {}
    }
}

fn merge_fields(known: &mut Map<String, Value>, more: Map<String, Value>) {
    for (key, value) in more {
        merge(&key.clone(), known.entry(key).or_insert(Value::Null), value);
    }
}

/// A token may have no text, as when it is half a character. The frame that opens a chat has none.
pub fn holds_a_token(choice: &Value) -> bool {
    let delta = &choice["delta"];
    has_content(choice) || choice["text"] == "" || delta["content"] == "" && delta["role"].is_null()
}

pub fn has_content(choice: &Value) -> bool {
    text_of(choice).is_some() || choice["delta"]["tool_calls"].get(0).is_some()
}

/// Returns the text or the reasoning in a frame's `choice`, unless that is empty.
pub fn text_of(choice: &Value) -> Option<&str> {
    let delta = &choice["delta"];
    let texts =
        [&choice["text"], &delta["content"], &delta["reasoning"], &delta["reasoning_content"]];
    texts.into_iter().find_map(|text| text.as_str().filter(|text| !text.is_empty()))
}

/// vLLM sends what it has under HTTP 200 when the engine fails or aborts a request.
pub fn check_finish_reasons(json: &Value) -> Result<(), Problem> {
    for choice in items(&json["choices"]).chain([json]) {
        if let Some(reason @ ("error" | "abort")) = choice["finish_reason"].as_str() {
            let summary =
                format!("the server gave up on the answer, with finish_reason \"{reason}\"");
            return Err(Problem { server_error: true, ..Problem::garbage(summary) });
        }
    }
    Ok(())
}

/// Errors are `{"error": {"message": ..}}`, `{"error": ".."}`, or, before vLLM 0.10,
/// `{"object": "error", "message": ..}`.
pub fn error_in(json: &Value) -> Option<String> {
    let error = match json.get("error") {
        Some(error) if !error.is_null() => error,
        _ if json["object"] == "error" || json["type"] == "error" => json,
        _ if json["type"] == "response.failed" => json.pointer("/response/error").unwrap_or(json),
        _ => return None,
    };
    let message = error.get("message").unwrap_or(error);
    Some(message.as_str().map_or_else(|| message.to_string(), str::to_owned))
}

//! Reads the keys that several kinds of check share, and reports what is wrong with them.

use std::path::{Path, PathBuf};

use judge::rules::json::AnswerSchema;
use judge::rules::{LatencyLimits, Pattern, Phrases};
use model::support::text::one_line;
use regex::Regex;
use serde_json::{Map, Value};
use suite::{Diagnostic, Span};

use super::files::{InputError, locate, read_input};

const MAX_JSON_BYTES: u64 = 16 << 20;

pub struct Validator<'a> {
    span: &'a Span,
    diagnostics: &'a mut Vec<Diagnostic>,
}

impl<'a> Validator<'a> {
    pub fn new(span: &'a Span, diagnostics: &'a mut Vec<Diagnostic>) -> Self {
        Self { span, diagnostics }
    }

    pub fn reject(&mut self, key: &str, message: impl AsRef<str>, fix: impl AsRef<str>) {
        let diagnostic = Diagnostic::new(self.span.key(key), one_line(message.as_ref(), 1000));
        self.diagnostics.push(diagnostic.help(one_line(fix.as_ref(), 1000)));
    }

    /// Returns the value, or reports its error at `key`.
    pub fn accept<T>(&mut self, key: &str, value: Result<T, InputError>) -> Option<T> {
        value.map_err(|error| self.reject(key, &error.message, error.fix())).ok()
    }

    pub fn path(&self, written: &Path) -> PathBuf {
        locate(self.span.folder(), &written.to_string_lossy())
    }

    pub fn phrases(
        &mut self,
        contains: &[String],
        not_contains: &[String],
        matches: &[String],
    ) -> Phrases {
        for (key, phrases) in
            [("contains", contains), ("not_contains", not_contains), ("matches", matches)]
        {
            if phrases.iter().any(|phrase| phrase.trim().is_empty()) {
                self.reject(
                    key,
                    format!("`{key}` has an empty entry, which checks nothing"),
                    "fill it in or remove it",
                );
            }
        }
        let compile = |source: &String| {
            Regex::new(source)
                .map(|regex| Pattern::Compiled(regex.into()))
                .map_err(|error| {
                    let error = error.to_string();
                    let cause = error.rsplit("error: ").next().unwrap_or_default();
                    let fix =
                        "write it in 'single quotes', and put \\ before a literal ( [ { * + or ?";
                    self.reject(
                        "matches",
                        format!("`{source}` is not a regular expression: {cause}"),
                        fix,
                    );
                })
                .ok()
        };
        let matches = matches.iter().filter_map(compile).collect();
        Phrases { contains: contains.to_vec(), not_contains: not_contains.to_vec(), matches }
    }

    pub fn limits(
        &mut self,
        seconds: Option<f64>,
        first_request_seconds: Option<f64>,
    ) -> LatencyLimits {
        for (key, limit) in
            [("max_seconds", seconds), ("max_first_request_seconds", first_request_seconds)]
        {
            if limit.is_some_and(|limit| limit.is_nan() || limit <= 0.0) {
                self.reject(
                    key,
                    format!("`{key}` must be above zero"),
                    "write seconds, such as 2.5",
                );
            }
        }
        LatencyLimits { seconds, first_request_seconds }
    }

    /// Returns `written`, and reports a number that is not from 0 to 1.
    pub fn share(&mut self, key: &str, written: Option<f64>) -> Option<f64> {
        if written.is_some_and(|share| !(0.0..=1.0).contains(&share)) {
            self.reject(key, format!("`{key}` must be from 0 to 1"), "write 15% as 0.15");
        }
        written
    }

    /// Returns `written`, or 1 by default, and reports a number that is out of range.
    pub fn count(&mut self, key: &str, written: Option<usize>, max: usize) -> usize {
        let count = written.unwrap_or(1);
        if !(1..=max).contains(&count) {
            self.reject(
                key,
                format!("`{key}` cannot be {count}"),
                format!("write a number from 1 to {max}"),
            );
        }
        count
    }

    /// Reports each of `fields` that `body` sets.
    pub fn forbid_in(&mut self, body: &Map<String, Value>, fields: &[&str]) {
        for field in fields.iter().filter(|field| body.contains_key(**field)) {
            self.reject(
                "body",
                format!("the check decides `{field}` itself"),
                "remove it from `body`",
            );
        }
    }

    /// `stream` changes how the reply is read, so it is a key of the check.
    pub fn forbid_stream_in(&mut self, body: &Map<String, Value>) {
        if body.contains_key("stream") {
            self.reject(
                "body",
                "`stream` does not go in `body`",
                "write `stream = true` beside `body`",
            );
        }
    }

    /// Returns a table or a list as it is. Text is read as JSON, or as the name of a JSON file.
    pub fn json(&mut self, key: &str, written: Option<&Value>) -> Option<Value> {
        let Value::String(written) = written? else { return written.cloned() };
        let (source, text) = if written.trim_start().starts_with(['{', '[']) {
            (format!("`{key}`"), written.clone())
        } else {
            let path = self.path(Path::new(written));
            let text = read_input(&path, MAX_JSON_BYTES);
            (path.display().to_string(), self.accept(key, text)?)
        };
        let parsed = serde_json::from_str(&text);
        parsed
            .map_err(|error| {
                self.reject(key, format!("{source} is not JSON: {error}"), "correct it there")
            })
            .ok()
    }

    pub fn schema(&mut self, written: Option<&Value>) -> Option<AnswerSchema> {
        let fix = "give the schema itself, such as { type = \"object\", required = [\"color\"] }";
        let source = self.json("json_schema", written)?;
        // OpenAI's wrapper is a valid schema too, but one that every answer obeys.
        if source["schema"].is_object() && source.get("type").is_none() {
            self.reject("json_schema", "the schema is wrapped in a `schema` key", fix);
        }
        let schema = AnswerSchema::new(source);
        schema
            .map_err(|error| {
                self.reject("json_schema", format!("this is not a JSON Schema: {error}"), fix)
            })
            .ok()
    }
}

//! Turns a reply into its record, which holds no secret and nothing private.

use model::support::hash;
use model::support::json::{Packed, items, text};
use model::support::secrets::Secrets;
use model::support::text::one_line;
use model::{AnswerContent, RecordedAnswer, ScoredToken, TextAnswer, Transcript};
use serde_json::Value;

use super::fields::{follows_the_text, joined};
use super::ties::spelt;
use crate::ignored::is_ignored_field;
use crate::rules::{Answer, TextStyle, WordErrors};

/// The values of these fields come from a fixed list, so they show nothing private.
const PUBLIC_FIELDS: [&str; 5] = ["finish_reason", "object", "role", "type", "language"];
/// No real logprob comes near this, and rounding one far beyond it would overflow.
const MAX_LOGPROB: f64 = 1e12;

#[derive(Clone, Copy)]
pub struct Recorder<'a> {
    pub secrets: &'a Secrets,
    /// The model's served name, which may differ between two sides that serve the same.
    pub model: &'a str,
    pub is_private: bool,
    /// True if the same request may rightly get another text.
    pub is_sampled: bool,
}

impl Recorder<'_> {
    /// Names a prompt or an input by its start. A private one has only its number.
    pub fn label(&self, text: &str, index: usize) -> String {
        if self.is_private || text.is_empty() {
            format!("#{}", index + 1)
        } else {
            one_line(&self.secrets.mask(text), 60)
        }
    }

    /// Records `content`, and the other fields of its `reply`. The caller adds what was asked.
    pub fn of_content(&self, content: AnswerContent, mut reply: Value) -> RecordedAnswer {
        self.clean("", &mut reply);
        RecordedAnswer {
            to: String::new(),
            id: String::new(),
            content: if self.is_sampled { AnswerContent::Fields } else { content },
            streamed: false,
            repeated: false,
            is_wrong: false,
            is_private: self.is_private,
            reply: Some(Packed::new(&reply)),
            tokens: None,
        }
    }

    pub fn of_text(&self, answer: &Answer) -> RecordedAnswer {
        let logprobs = Some(&answer.reply["choices"][0]["logprobs"]);
        let logprobs = logprobs.filter(|it| it["content"].is_array()).unwrap_or(&Value::Null);
        let (mut tokens, reply) = (tokens_of(logprobs), copy_without(&answer.reply, logprobs));
        let hides_tokens = self.hides(&spelt(&tokens));
        if hides_tokens {
            for ScoredToken(token, _, top) in &mut tokens {
                token.clear();
                top.truncate(2);
                top.iter_mut().for_each(|(choice, _)| choice.clear());
            }
        }
        let calls = answer.calls.iter().flat_map(|it| [it.name.clone(), compact(&it.arguments)]);
        let content = TextAnswer {
            text: (!self.is_private).then(|| self.secrets.mask(&answer.to_string())),
            finish_reason: answer.finish_reason.clone(),
            hash: hash::key([answer.text.trim().to_owned()].into_iter().chain(calls)),
            hides_tokens: hides_tokens && !tokens.is_empty(),
            varies: false,
        };
        let tokens = (!tokens.is_empty() && !self.is_sampled).then(|| Packed::new(&tokens));
        RecordedAnswer { tokens, ..self.of_content(AnswerContent::Text(content), reply) }
    }

    pub fn of_transcript(
        &self,
        answer: &Answer,
        style: TextStyle,
        errors: Option<WordErrors>,
    ) -> RecordedAnswer {
        let words = style.units(&answer.text);
        let transcript = Transcript {
            // Normalising would take a secret apart, so a transcript that has one is hidden whole.
            words: (!self.hides(&answer.text)).then(|| words.join(" ")),
            hash: hash::key(&words),
            length: words.len(),
            errors: errors.map(|errors| errors.wrong),
        };
        self.of_content(AnswerContent::Transcript(transcript), answer.reply.clone())
    }

    fn hides(&self, text: &str) -> bool {
        self.is_private || self.secrets.mask(text) != text
    }

    fn clean(&self, path: &str, json: &mut Value) {
        let key = path.rsplit('.').next().unwrap_or_default();
        match json {
            Value::Object(fields) => {
                fields.retain(|key, field| {
                    let path = joined(path, key);
                    self.clean(&path, field);
                    let is_random = self.is_sampled && follows_the_text(&path);
                    // Some replies have tokens as their keys.
                    let shows_text = path.contains("logprob") && self.is_private;
                    !(is_ignored_field(&path)
                        || is_random
                        || shows_text
                        || self.secrets.mask(key) != *key)
                });
            }
            Value::Array(ids) if self.is_private && key.ends_with("token_ids") => {
                *json = hash::key(ids.iter().map(Value::to_string)).into();
            }
            Value::Array(list) => list.iter_mut().for_each(|item| self.clean(path, item)),
            Value::String(name) if name == self.model && ["model", "id"].contains(&key) => {
                "{model}".clone_into(name);
            }
            Value::String(text) => {
                if key == "arguments" {
                    *text = compact(text);
                }
                // The hash still shows whether two texts are the same.
                if !text.trim().is_empty() && !PUBLIC_FIELDS.contains(&key) && self.hides(text) {
                    *text = format!("#{}", hash::key([text.trim()]));
                } else {
                    *text = self.secrets.mask(text);
                }
            }
            _ => {}
        }
    }
}

/// Copies `json` with null in place of its `part`, which may be nearly all of it.
fn copy_without(json: &Value, part: &Value) -> Value {
    match json {
        _ if std::ptr::eq(json, part) => Value::Null,
        Value::Array(list) => list.iter().map(|item| copy_without(item, part)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| (key.clone(), copy_without(field, part))).collect()
        }
        _ => json.clone(),
    }
}

/// The spaces in a call's arguments are the tool parser's choice.
fn compact(arguments: &str) -> String {
    serde_json::from_str::<Value>(arguments).map_or(arguments.to_owned(), |json| json.to_string())
}

fn tokens_of(logprobs: &Value) -> Vec<ScoredToken> {
    // More digits would only lengthen a baseline. JSON has no NaN, so one comes as null.
    let logprob = |entry: &Value| {
        let given = entry["logprob"].as_f64().unwrap_or(-9999.0);
        (given.clamp(-MAX_LOGPROB, MAX_LOGPROB) * 1e3).round() / 1e3
    };
    let choice = |entry: &Value| (text(&entry["token"]).to_owned(), logprob(entry));
    let token = |entry: &Value| {
        let (token, logprob) = choice(entry);
        ScoredToken(token, logprob, items(&entry["top_logprobs"]).map(choice).collect())
    };
    items(&logprobs["content"]).map(token).collect()
}

/// Adds `attempt` to the earlier `attempts` for the same request. Equal replies are kept once.
pub fn merge_attempts(attempts: &mut Vec<RecordedAnswer>, attempt: RecordedAnswer) {
    let is_equal = |known: &&mut RecordedAnswer| {
        let is_same_content = match (&known.content, &attempt.content) {
            (AnswerContent::Text(known), AnswerContent::Text(new)) => known.hash == new.hash,
            (known, new) => known == new,
        };
        is_same_content
            && (known.streamed, &known.reply) == (attempt.streamed, &attempt.reply)
            && known.tokens.as_ref().zip(attempt.tokens.as_ref()).is_none_or(|(a, b)| a == b)
    };
    match attempts.iter_mut().find(is_equal) {
        Some(known) if known.tokens.is_none() => {
            *known = RecordedAnswer { repeated: true, ..attempt }
        }
        Some(known) => known.repeated = true,
        None => attempts.push(attempt),
    }
}

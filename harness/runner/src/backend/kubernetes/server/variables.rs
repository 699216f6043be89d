//! Writes a container's variables and arguments so that no secret shows in the Pod's manifest.

use std::collections::BTreeMap;

use model::support::secrets::{Secrets, is_secret_name};
use serde_json::{Value, json};

use crate::backend::kubernetes::json::text;
use crate::backend::kubernetes::settings::Template;
use crate::backend::launch::Launch;

/// Keeps Kubernetes from reading `$(NAME)` as a variable.
pub fn escaped(text: &str) -> String {
    text.replace('$', "$$")
}

/// The container's variables. The value of each that holds a secret goes into the Secret.
pub struct Variables<'a> {
    pub entries: Vec<Value>,
    pub secrets: BTreeMap<String, String>,
    secret_name: &'a str,
    masker: &'a Secrets,
    /// The masker leaves a short secret alone unless it stands beside its name.
    known: Vec<String>,
}

impl<'a> Variables<'a> {
    pub fn new(launch: &Launch<'a>, template: &Template, secret_name: &'a str) -> Self {
        let mut known = [launch.case.secrets(), template.secrets()].concat();
        known.retain(|secret| !secret.is_empty());
        let (entries, secrets) = Default::default();
        Self { entries, secrets, secret_name, masker: launch.secrets, known }
    }

    pub fn is_secret(&self, name: &str, value: &str) -> bool {
        is_secret_name(name)
            || self.masker.mask(value) != value
            || self.known.iter().any(|secret| value.contains(secret))
    }

    pub fn holds_secret(&self, json: &Value) -> bool {
        match json {
            Value::String(text) => self.is_secret("", text),
            Value::Array(items) => items.iter().any(|item| self.holds_secret(item)),
            Value::Object(fields) => fields.values().any(|field| self.holds_secret(field)),
            _ => false,
        }
    }

    /// Takes the template's `entries`. A variable of `overriding` takes the place of the entry that
    /// has its name, since a later entry may refer to it.
    pub fn inherit(&mut self, entries: &[Value], overriding: &mut BTreeMap<String, String>) {
        let replaced: Vec<String> = overriding.keys().cloned().collect();
        for entry in entries {
            let name = text(&entry["name"]);
            if let Some(value) = overriding.remove(name) {
                self.set(name, &value, self.is_secret(name, &value));
            }
            if replaced.iter().any(|it| it == name) {
                continue;
            }
            match entry["value"].as_str() {
                // Kubernetes fills in `$(OTHER)` only in the Pod's own spec.
                Some(value) if self.is_secret(name, value) && !value.contains("$(") => {
                    self.set(name, &value.replace("$$", "$"), true)
                }
                _ => self.entries.push(entry.clone()),
            }
        }
    }

    pub fn set(&mut self, name: &str, value: &str, is_secret: bool) {
        if is_secret {
            self.secrets.insert(name.to_owned(), value.to_owned());
            let source = json!({ "secretKeyRef": { "name": self.secret_name, "key": name } });
            self.entries.push(json!({ "name": name, "valueFrom": source }));
        } else {
            self.entries.push(json!({ "name": name, "value": escaped(value) }));
        }
    }

    /// Returns the words as the container's `args`. The node fills in those that hold a secret.
    pub fn words(&mut self, words: &[String]) -> Vec<String> {
        let mut written = Vec::new();
        for (at, word) in words.iter().enumerate() {
            if self.is_secret("", word) {
                let name = format!("WARMCHECK_SECRET_WORD_{at}");
                self.set(&name, word, true);
                written.push(format!("$({name})"));
            } else {
                written.push(escaped(word));
            }
        }
        written
    }
}

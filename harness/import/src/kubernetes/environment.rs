//! A container's variables, and the `$(NAME)` that Kubernetes expands with them.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use model::support::secrets::is_secret_name;
use serde_json::Value;

use super::Objects;
use crate::container::ContainerConfig;
use crate::placeholders::{NOT_IN_INPUT, deferred, unknown};
use crate::shell::MOST_BYTES;
use crate::yaml::{entries, is_true, items, text};

pub const ADD_IT: &str = "it is not in the input; add it, after a line with `---`";

/// Returns the placeholder for whatever comes from a ConfigMap that the input lacks.
pub fn missing_map(name: &str) -> String {
    unknown(&format!("the ConfigMap {name} {NOT_IN_INPUT}"))
}

/// Gives `config` the variables of `container`.
pub(super) fn read(
    config: &mut ContainerConfig,
    container: &Value,
    objects: Objects,
) -> Result<()> {
    let (env, dropped) = (&mut config.draft.env, &mut config.draft.dropped);
    for source in items(&container["envFrom"]) {
        let (kind, reference) = match source.get("secretRef") {
            Some(reference) => ("Secret", reference),
            None => ("ConfigMap", &source["configMapRef"]),
        };
        let Some(object) = objects.find(kind, text(&reference["name"])) else {
            dropped.add(format!("the variables of {kind} {}", text(&reference["name"])), ADD_IT);
            if kind == "ConfigMap" && !is_true(&reference["optional"]) {
                config.other_variables = Some(missing_map(text(&reference["name"])));
            }
            continue;
        };
        for (key, value) in entries(&object["data"]).chain(entries(&object["stringData"])) {
            let name = format!("{}{key}", text(&source["prefix"]));
            let value = if kind == "Secret" { deferred(&name) } else { text(value).to_owned() };
            env.insert(name, value);
        }
    }
    let mut spent = 0;
    for variable in items(&container["env"]) {
        let (name, from) = (text(&variable["name"]), &variable["valueFrom"]);
        let value = if let Some(reference) = from.get("configMapKeyRef") {
            let (map, key) = (text(&reference["name"]), text(&reference["key"]));
            match objects.find("ConfigMap", map).map(|object| object["data"].get(key)) {
                Some(Some(value)) => text(value).to_owned(),
                Some(None) if is_true(&reference["optional"]) => continue,
                Some(None) => unknown(&format!("the key {key} that the ConfigMap {map} lacks")),
                None => missing_map(map),
            }
        } else if from.get("secretKeyRef").is_some() {
            deferred(name)
        } else if from.is_object() {
            unknown("the running Pod")
        } else {
            let otherwise =
                |name: &str| config.other_variables.clone().filter(|_| !name.is_empty());
            expand(text(&variable["value"]), env, &otherwise, &mut spent)?
        };
        env.insert(name.to_owned(), value);
    }
    Ok(())
}

/// Expands `$(NAME)` and `$$`. A name that neither `env` nor `otherwise` knows stays as it is.
pub fn expand(
    mut rest: &str,
    env: &BTreeMap<String, String>,
    otherwise: &dyn Fn(&str) -> Option<String>,
    spent: &mut usize,
) -> Result<String> {
    let mut expanded = String::new();
    while let Some((before, after)) = rest.split_once('$') {
        expanded += before;
        let inside = after.strip_prefix('(').unwrap_or_default();
        let length = inside.find(|c: char| !"_-.".contains(c) && !c.is_ascii_alphanumeric());
        let (name, tail) = inside.split_at(length.unwrap_or(0));
        let value = match env.get(name) {
            Some(_) if is_secret_name(name) => Some(deferred(name)),
            Some(value) => Some(value.clone()),
            None => otherwise(name),
        };
        match value.zip(tail.strip_prefix(')')) {
            Some((value, tail)) => {
                *spent += value.len();
                expanded += &value;
                rest = tail;
            }
            None => {
                expanded.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
            }
        }
        ensure!(
            *spent <= MOST_BYTES,
            "it expands to more than the limit of {} MB",
            MOST_BYTES >> 20
        );
    }
    Ok(expanded + rest)
}

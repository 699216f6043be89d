//! A container's variables, and the `$(NAME)` that Kubernetes expands with them.

use std::collections::BTreeMap;

use anyhow::Result;
use model::support::secrets::is_secret_name;
use serde_json::Value;

use super::objects::Objects;
use crate::container::ContainerConfig;
use crate::placeholders::{deferred, missing, unknown};
use crate::variables::{ExpandedBytes, substitute};
use crate::yaml::{entries, is_true, items, text};

pub const ADD_IT: &str = "it is not in the input; add it, after a line with `---`";

/// Returns the placeholder for whatever comes from a ConfigMap that the input lacks.
pub fn missing_map(name: &str) -> String {
    missing(&format!("the ConfigMap {name}"))
}

/// Gives `config` the variables of `container`.
pub fn read(config: &mut ContainerConfig, container: &Value, objects: Objects) -> Result<()> {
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
    let mut total = ExpandedBytes::default();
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
            let otherwise = |_: &str| config.other_variables.clone();
            expand(text(&variable["value"]), env, &otherwise, &mut total)?
        };
        env.insert(name.to_owned(), value);
    }
    Ok(())
}

/// Expands `$(NAME)` and `$$`. A name that neither `env` nor `otherwise` knows stays as it is.
pub fn expand(
    text: &str,
    env: &BTreeMap<String, String>,
    otherwise: &dyn Fn(&str) -> Option<String>,
    total: &mut ExpandedBytes,
) -> Result<String> {
    substitute(text, ['(', ')'], total, |name| match env.get(name) {
        Some(_) if is_secret_name(name) => Some(deferred(name)),
        Some(value) => Some(value.clone()),
        None => otherwise(name),
    })
}

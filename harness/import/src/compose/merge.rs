//! Compose's rules for laying a service over the one that it extends, or over an earlier file's.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use model::support::files::folder_of;
use serde_json::{Value, json};
use suite::Mount;

use super::files::ComposeFile;
use crate::input::HostEnv;
use crate::placeholders::resolve;
use crate::variables::Scope;
use crate::yaml::{self, items, text};

const MAX_EXTENDS: usize = 8;

/// Returns the settings that a service has after all `files`, with variables expanded and paths
/// absolute. Returns null if a later file removes the service.
pub fn service(
    files: &[ComposeFile],
    name: &str,
    scope: &mut Scope,
    host_env: &dyn HostEnv,
) -> Result<Value> {
    let mut merged = Value::Null;
    for file in files {
        forget_replaced(&mut merged, file, name);
        if !file.root["services"][name].is_null() {
            merge(&mut merged, extended(file, name, 1, scope, host_env)?);
        }
    }
    Ok(merged)
}

/// Returns a service of one file, laid over the one that it extends.
fn extended(
    file: &ComposeFile,
    name: &str,
    depth: usize,
    scope: &mut Scope,
    host_env: &dyn HostEnv,
) -> Result<Value> {
    ensure!(
        depth <= MAX_EXTENDS,
        "`extends` goes in a circle, or through more than {MAX_EXTENDS} services"
    );
    let own = file.root["services"][name].as_object().cloned();
    let mut own = own.with_context(|| {
        format!("`{name}` is not a service with settings in {}", file.path.display())
    })?;
    for (key, value) in &mut own {
        for text in yaml::texts_in(value) {
            *text = scope.interpolate(text).with_context(|| format!("in `{key}`"))?;
        }
        resolve_paths(key, value, &file.folder);
    }
    let Some(parent) = own.shift_remove("extends") else { return Ok(own.into()) };
    let parent_file = parent["file"].as_str().map(|written| {
        let path = resolve(&file.folder, written);
        ComposeFile::read(&path, folder_of(&path), host_env)
    });
    let parent_file = parent_file.transpose()?;
    let parent_name = text(parent.get("service").unwrap_or(&parent));
    let mut merged =
        extended(parent_file.as_ref().unwrap_or(file), parent_name, depth + 1, scope, host_env)?;
    forget_replaced(&mut merged, file, name);
    merge(&mut merged, own.into());
    Ok(merged)
}

/// Removes from `earlier` what `file` tags with `!reset` or `!override` in the service `name`.
fn forget_replaced(earlier: &mut Value, file: &ComposeFile, name: &str) {
    for key in &file.replaced {
        match &key[..] {
            [services] if services == "services" => *earlier = Value::Null,
            [services, own, within @ ..] if services == "services" && own == name => {
                yaml::remove(earlier, within);
            }
            _ => {}
        }
    }
}

/// Writes a setting that holds paths in one form, which no longer depends on its file's folder.
fn resolve_paths(key: &str, value: &mut Value, folder: &Path) {
    let absolute = |path: &Value| resolve(folder, text(path)).display().to_string();
    match key {
        "env_file" => {
            let files = items(value).iter();
            *value = files.map(|file| absolute(file.get("path").unwrap_or(file))).collect();
        }
        "volumes" => *value = items(value).iter().map(|it| short_mount(it, folder)).collect(),
        "build" if value.is_string() => *value = json!({ "context": absolute(value) }),
        "build" if value["context"].is_string() => {
            value["context"] = absolute(&value["context"]).into();
        }
        _ => {}
    }
}

/// Returns a volume as `HOST:CONTAINER:OPTIONS`.
fn short_mount(volume: &Value, folder: &Path) -> String {
    let written = volume.as_str().map(str::to_owned).unwrap_or_else(|| {
        let (source, target) = (text(&volume["source"]), text(&volume["target"]));
        let is_relative = volume["type"] == "bind" && !source.starts_with(['/', '~']);
        let mode = if volume["read_only"] == "true" { "ro" } else { "rw" };
        format!("{}{source}:{target}:{mode}", if is_relative { "./" } else { "" })
    });
    match Mount::split(&written) {
        Some((mount, _)) if !mount.is_volume() => {
            Mount { host: resolve(folder, &mount.host).display().to_string(), ..mount }.to_string()
        }
        _ => written,
    }
}

/// Maps merge key by key, lists add up, and anything else is replaced.
fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (_, Value::Null) => {}
        (Value::Object(base), Value::Object(over)) => {
            for (key, value) in over {
                if let Some(own) = base.get_mut(&key) {
                    merge_key(&key, own, value);
                } else {
                    base.insert(key, value);
                }
            }
        }
        (Value::Array(base), Value::Array(mut over)) => {
            over.retain(|item| !base.contains(item));
            base.extend(over);
        }
        (base, over) => *base = over,
    }
}

fn merge_key(key: &str, base: &mut Value, over: Value) {
    match key {
        "command" | "entrypoint" => *base = over,
        // Either side may be a list or a map. Of two entries for one name, the reader takes the last.
        "environment" | "args" => *base = [assignments(base), assignments(&over)].concat().into(),
        "volumes" => yaml::merge_items(base, &over, |a, b| target_of(a) == target_of(b)),
        _ => merge(base, over),
    }
}

fn target_of(volume: &Value) -> &Path {
    Path::new(text(volume).split(':').nth(1).unwrap_or(text(volume)))
}

/// Reads a list of `NAME=value` or `NAME`, or a map that means the same.
pub fn assignments(value: &Value) -> Vec<String> {
    let entry = |(name, value): (&String, &Value)| {
        value.as_str().map_or(name.clone(), |it| format!("{name}={it}"))
    };
    let of_item = |item: &Value| {
        item.as_object().map_or(vec![text(item).to_owned()], |map| map.iter().map(entry).collect())
    };
    items(value).iter().flat_map(of_item).collect()
}

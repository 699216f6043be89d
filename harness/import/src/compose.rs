//! Compose files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use model::support::files::folder_of;
use serde_json::{Map, Value};

use super::container::ContainerConfig;
use super::dockerfile::Dockerfile;
use super::draft::{CaseDraft, Import};
use super::dropped::{OWN_CONTAINER, OWN_PORT, UNSUPPORTED};
use super::gpus::count_listed;
use super::input::{HostEnv, Input};
use super::placeholders::resolve;
use super::variables::Scope;
use super::yaml::{self, items, text};

const MAX_EXTENDS: usize = 8;

/// Makes one case for each service that runs vLLM.
pub fn read(root: &Value, input: &Input, host_env: &dyn HostEnv) -> Result<Import> {
    let services = root["services"].as_object().context("`services` must map names to services")?;
    let folder = input.folder();
    let mut scope = Scope::on(host_env);
    scope.set("PWD", folder.display().to_string());
    if let Ok(text) = host_env.read(&folder.join(".env")) {
        for (name, value) in scope.read_env_file(&text).context("in the .env beside it")? {
            scope.set(&name, host_env.variable(&name).unwrap_or(value));
        }
    }
    let mut import = Import::default();
    if root.get("include").is_some() {
        import.dropped.add("include", "import each included file by itself");
    }
    for name in services.keys() {
        import.add_service(name, &format!("service {name}"), input, || {
            service(root, name, folder, &mut scope, host_env)
        });
    }
    Ok(import)
}

fn service(
    root: &Value,
    name: &str,
    folder: &Path,
    scope: &mut Scope,
    host_env: &dyn HostEnv,
) -> Result<Option<CaseDraft>> {
    let mut container = ContainerConfig::default();
    container.draft.name = Some(name.to_owned());
    let mut build = None;
    for (mut layer, folder) in layers(root, name, folder, host_env)?.into_iter().rev() {
        for (key, value) in &mut layer {
            for text in yaml::texts_in(value) {
                *text = scope.interpolate(text).with_context(|| format!("in `{key}`"))?;
            }
        }
        // `environment` wins over files, wherever it is written.
        for file in layer.get("env_file").map(items).unwrap_or_default() {
            let path = resolve(&folder, text(file.get("path").unwrap_or(file)));
            container.read_env_file(&path, scope, host_env);
        }
        for (key, value) in layer.iter().filter(|(_, value)| !value.is_null()) {
            apply(&mut container, key, value, &folder, scope)
                .with_context(|| format!("in `{key}`"))?;
        }
        build = layer.remove("build").map(|value| (value, folder)).or(build);
    }
    if let Some((build, folder)) = build {
        read_build(&mut container, &build, &folder, scope, host_env)
            .context("in its Dockerfile")?;
    }
    container.into_draft(host_env)
}

type Layer = (Map<String, Value>, PathBuf);

/// Returns the service and then each one that it extends, with the folders of their files.
fn layers(root: &Value, name: &str, folder: &Path, host_env: &dyn HostEnv) -> Result<Vec<Layer>> {
    let (mut other_root, mut name, mut folder) = (None, name.to_owned(), folder.to_owned());
    let mut layers = Vec::new();
    while layers.len() < MAX_EXTENDS {
        let service = other_root.as_ref().unwrap_or(root)["services"][&name].as_object().cloned();
        let mut service =
            service.with_context(|| format!("`{name}` is not a service with settings"))?;
        let parent = service.shift_remove("extends");
        layers.push((service, folder.clone()));
        let Some(parent) = parent else { return Ok(layers) };
        name = text(parent.get("service").unwrap_or(&parent)).to_owned();
        if let Some(file) = parent["file"].as_str() {
            let path = resolve(&folder, file);
            other_root =
                Some(yaml::as_written(&host_env.read(&path)?).with_context(|| file.to_owned())?);
            folder = folder_of(&path).to_owned();
        }
    }
    bail!("`extends` goes in a circle, or through more than {MAX_EXTENDS} services")
}

/// Reads a list of `NAME=value` or `NAME`, or a map that means the same.
fn entries(value: &Value) -> Vec<String> {
    let entry = |(name, value): (&String, &Value)| {
        value.as_str().map_or(name.clone(), |it| format!("{name}={it}"))
    };
    let of_item = |item: &Value| {
        item.as_object().map_or(vec![text(item).to_owned()], |map| map.iter().map(entry).collect())
    };
    items(value).iter().flat_map(of_item).collect()
}

fn words(value: &Value) -> Result<Vec<String>> {
    let Value::String(line) = value else { return yaml::words(value) };
    let words = shell_words::split(line).context("a quote is never closed")?;
    // Folding leaves the `\` of a pasted command before a space.
    let words = words.iter().map(|word| word.trim_start()).filter(|word| !word.is_empty());
    Ok(words.map(str::to_owned).collect())
}

fn apply(
    container: &mut ContainerConfig,
    key: &str,
    value: &Value,
    folder: &Path,
    scope: &Scope,
) -> Result<()> {
    let draft = &mut container.draft;
    match key {
        "image" => draft.engine.image = Some(text(value).to_owned()),
        "working_dir" => draft.engine.workdir = Some(text(value).to_owned()),
        "entrypoint" => container.entrypoint = Some(words(value)?),
        "command" => container.command = words(value)?,
        "environment" => {
            for entry in entries(value) {
                container.set_variable(&entry, |name| scope.get(name));
            }
        }
        "volumes" => {
            items(value).iter().for_each(|volume| container.mount(&short_mount(volume), folder))
        }
        "devices" => items(value)
            .iter()
            .for_each(|it| container.add_device(text(it.get("source").unwrap_or(it)))),
        "runtime" if value == "nvidia" => draft.gpus = draft.gpus.or(Some(0)),
        "gpus" => draft.gpus = Some(gpu_count(value)),
        "deploy" => {
            let devices = value.pointer("/resources/reservations/devices");
            draft.gpus = devices.map(gpu_count).or(draft.gpus);
            for level in [value, &value["resources"], &value["resources"]["reservations"]] {
                for (key, _) in yaml::entries(level) {
                    if !["resources", "reservations", "devices"].contains(&key.as_str()) {
                        draft.dropped.add(format!("deploy's {key}"), UNSUPPORTED);
                    }
                }
            }
        }
        "build" | "env_file" => {}
        "ports" | "expose" | "networks" | "network_mode" => draft.dropped.add(key, OWN_PORT),
        "container_name" | "restart" | "ipc" | "shm_size" | "healthcheck" | "profiles" | "tty"
        | "stdin_open" | "init" | "logging" | "labels" | "pull_policy" => {
            draft.dropped.add(key, OWN_CONTAINER)
        }
        _ => draft.dropped.add(key, UNSUPPORTED),
    }
    Ok(())
}

fn short_mount(volume: &Value) -> String {
    if let Some(short) = volume.as_str() {
        return short.to_owned();
    }
    let (source, target) = (text(&volume["source"]), text(&volume["target"]));
    let is_relative = volume["type"] == "bind" && !source.starts_with(['/', '~']);
    let mode = if volume["read_only"] == "true" { "ro" } else { "rw" };
    format!("{}{source}:{target}:{mode}", if is_relative { "./" } else { "" })
}

/// Returns how many GPUs the device requests name. `all` gives no count.
fn gpu_count(requests: &Value) -> u32 {
    let count = |request: &Value| match items(&request["device_ids"]) {
        [] => text(&request["count"]).parse().unwrap_or(1),
        ids => ids.iter().map(|id| count_listed(text(id))).sum(),
    };
    items(requests).iter().map(count).fold(0, u32::saturating_add)
}

fn read_build(
    container: &mut ContainerConfig,
    build: &Value,
    folder: &Path,
    scope: &Scope,
    host_env: &dyn HostEnv,
) -> Result<()> {
    let context = resolve(folder, build.as_str().or(build["context"].as_str()).unwrap_or("."));
    let path = resolve(&context, build["dockerfile"].as_str().unwrap_or("Dockerfile"));
    let (text, location) = match build["dockerfile_inline"].as_str() {
        Some(inline) => (Ok(inline.to_owned()), None),
        None => (host_env.read(&path), Some((path, context.clone()))),
    };
    let dropped = &mut container.draft.dropped;
    let argument = |entry: String| match entry.split_once('=') {
        Some((name, value)) => Some((name.to_owned(), value.to_owned())),
        None => scope.get(&entry).map(|value| (entry, value)),
    };
    let arguments: BTreeMap<_, _> =
        entries(&build["args"]).into_iter().filter_map(argument).collect();
    let names_vllm = text.as_ref().is_ok_and(|text| text.to_lowercase().contains("vllm"));
    let file = match text.and_then(|text| Dockerfile::read(&text, &arguments, &context, host_env)) {
        // Another service's Dockerfile need not be there, or be understood.
        Err(error) if !names_vllm => {
            dropped.add("build", format!("{error:#}"));
            return Ok(());
        }
        file => file?,
    };
    let honoured = |key: &str| {
        key.starts_with("dockerfile") || key == "context" || (key == "args" && file.is_simple)
    };
    for (key, _) in yaml::entries(build).filter(|(key, _)| !honoured(key)) {
        dropped.add(format!("build's {key}"), UNSUPPORTED);
    }
    container.build_from(file, location);
    Ok(())
}

//! Compose files.

mod files;
mod merge;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use merge::assignments;
use serde_json::Value;

use super::container::ContainerConfig;
use super::dockerfile::Dockerfile;
use super::draft::{CaseDraft, Import};
use super::dropped::{OWN_CONTAINER, OWN_PORT, UNSUPPORTED};
use super::input::{HostEnv, Input};
use super::placeholders::resolve;
use super::variables::Scope;
use super::yaml::{self, items, text};

/// Makes one case for each service that runs vLLM.
pub fn read(input: &Input, host_env: &dyn HostEnv) -> Result<Import> {
    let mut scope = Scope::on(host_env);
    scope.set("PWD", input.folder().display().to_string());
    if let Ok(text) = host_env.read(&input.folder().join(".env")) {
        for (name, value) in scope.read_env_file(&text).context("in the .env beside it")? {
            scope.set(&name, host_env.variable(&name).unwrap_or(value));
        }
    }
    let files = files::read_all(input, &scope, host_env)?;
    let mut import = Import::default();
    if files.iter().any(|file| file.root.get("include").is_some()) {
        import.dropped.add("include", "import each included file by itself");
    }
    let mut seen = BTreeSet::new();
    let services = files.iter().flat_map(|file| yaml::entries(&file.root["services"]));
    for (name, _) in services.filter(|(name, _)| seen.insert(*name)) {
        import.add_service(name, &format!("service {name}"), input, || {
            let settings = merge::service(&files, name, &mut scope, host_env)?;
            service(&settings, name, &files[0].folder, &scope, host_env)
        });
    }
    if files.len() > 1 {
        let names = files.iter().filter_map(|file| file.path.file_name()?.to_str());
        let note = format!(
            "It is merged from {}, as by `docker compose up`. If production names other files \
             with -f, list those in COMPOSE_FILE.",
            names.collect::<Vec<_>>().join(" and ")
        );
        import.cases.iter_mut().for_each(|case| case.notes.push(note.clone()));
    }
    Ok(import)
}

fn service(
    settings: &Value,
    name: &str,
    folder: &Path,
    scope: &Scope,
    host_env: &dyn HostEnv,
) -> Result<Option<CaseDraft>> {
    let mut container = ContainerConfig::default();
    container.draft.name = Some(name.to_owned());
    // `environment` wins over files, wherever it is written.
    for file in items(&settings["env_file"]) {
        container.read_env_file(Path::new(text(file)), scope, host_env);
    }
    for (key, value) in yaml::entries(settings).filter(|(_, value)| !value.is_null()) {
        apply(&mut container, key, value, folder, scope).with_context(|| format!("in `{key}`"))?;
    }
    if !settings["build"].is_null() {
        read_build(&mut container, &settings["build"], folder, scope, host_env)
            .context("in its Dockerfile")?;
    }
    container.into_draft(host_env)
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
            for entry in assignments(value) {
                container.set_variable(&entry, |name| scope.get(name));
            }
        }
        "volumes" => items(value).iter().for_each(|volume| container.mount(text(volume), folder)),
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

/// Returns how many GPUs the device requests name. Requests for a number overlap, since each takes
/// the first GPUs. `all` counts as one.
fn gpu_count(requests: &Value) -> u32 {
    let lists = items(requests).iter().flat_map(|request| items(&request["device_ids"]));
    let ids: BTreeSet<&str> = lists.flat_map(|list| text(list).split(',')).map(str::trim).collect();
    let counts = items(requests).iter().map(|it| text(&it["count"]).parse().unwrap_or(1));
    counts.fold(ids.iter().filter(|id| !id.is_empty()).count() as u32, u32::max)
}

fn read_build(
    container: &mut ContainerConfig,
    build: &Value,
    folder: &Path,
    scope: &Scope,
    host_env: &dyn HostEnv,
) -> Result<()> {
    let context = resolve(folder, build["context"].as_str().unwrap_or("."));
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
        assignments(&build["args"]).into_iter().filter_map(argument).collect();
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

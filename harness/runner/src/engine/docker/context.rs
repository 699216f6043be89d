//! Reads Docker's current context, which testcontainers does not.

use std::path::{Path, PathBuf};

use model::support::text::read_text;
use model::support::{hash, places};
use serde_json::Value;

/// This repeats a DOCKER_HOST that warmcheck set, so that a Slurm job chooses again on its own node.
const CHOSEN: &str = "WARMCHECK_CHOSEN_DOCKER_HOST";

struct DockerContext {
    name: String,
    host: Option<String>,
}

/// Sets DOCKER_HOST to the current context's socket. Only that variable steers testcontainers.
/// It does nothing once the process has a second thread.
pub fn use_current_context() {
    let is_inherited = is_host_chosen();
    let socket = current().and_then(|it| local_socket(&it).map(str::to_owned));
    if (socket.is_none() && !is_inherited) || !is_only_thread() {
        return;
    }
    // SAFETY: there is no other thread that could be reading the environment.
    unsafe {
        match socket {
            Some(host) => {
                std::env::set_var("DOCKER_HOST", &host);
                std::env::set_var(CHOSEN, host);
            }
            None => {
                std::env::remove_var("DOCKER_HOST");
                std::env::remove_var(CHOSEN);
            }
        }
    }
}

/// Says which context is in use, or why the current one is not.
pub fn describe_context() -> Option<String> {
    let context = current()?;
    let name = &context.name;
    Some(match &context.host {
        _ if is_host_chosen() => format!("context `{name}`"),
        Some(host) => {
            format!("context `{name}` is not used: {host} is not a socket on this machine")
        }
        None => format!("context `{name}` is not used: `docker context ls` does not have it"),
    })
}

fn is_host_chosen() -> bool {
    std::env::var_os(CHOSEN).is_some_and(|host| Some(host) == std::env::var_os("DOCKER_HOST"))
}

/// Chooses as the `docker` command does. Returns `None` for the default context.
fn current() -> Option<DockerContext> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    if variable("DOCKER_HOST").is_some() && !is_host_chosen() {
        return None;
    }
    let home = || Some(std::env::home_dir()?.join(".docker"));
    let settings: PathBuf = places::from_env("DOCKER_CONFIG").or_else(home)?;
    let name = variable("DOCKER_CONTEXT")
        .or_else(|| text_in(&settings.join("config.json"), "/currentContext"))
        .filter(|name| !name.is_empty() && name != "default")?;
    let file = settings.join("contexts/meta").join(hash::of_text(&name)).join("meta.json");
    Some(DockerContext { host: text_in(&file, "/Endpoints/docker/Host"), name })
}

/// Another machine's engine has other GPUs, files and ports, so this machine's own is used instead.
fn local_socket(context: &DockerContext) -> Option<&str> {
    let host = context.host.as_deref().filter(|host| !host.contains('\0'))?;
    Path::new(host.strip_prefix("unix://")?).exists().then_some(host)
}

fn text_in(file: &Path, pointer: &str) -> Option<String> {
    let json: Value = serde_json::from_str(&read_text(file, 1 << 20).ok()?).ok()?;
    Some(json.pointer(pointer)?.as_str()?.to_owned())
}

fn is_only_thread() -> bool {
    std::fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1)
}

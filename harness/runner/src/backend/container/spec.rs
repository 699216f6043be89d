//! The exact words, variables, mounts and GPUs with which a server's container starts.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use suite::{Case, Image};

use super::model_mounts::model_mounts;
use crate::backend::launch::{Launch, command_line};
use crate::backend::script::{ShellQuoter, WAIT_UNTIL_READY};
use crate::engine::docker::{self, LocalImage, Spec};
use crate::engine::weights;

/// The container exits with this status if a setup command fails.
pub const SETUP_FAILED: i64 = 97;

/// Returns true if one of the engine's own mounts provides `path` in the container.
pub fn is_mounted(image: &Image, path: &Path) -> bool {
    image.mounts.iter().any(|mount| path.starts_with(&mount.container))
}

/// Returns a container with the case's mounts, variables and network, and this machine's way to the
/// hub. `variables` are set unless the case sets them too.
pub fn with_hub_access(
    case: &Case,
    image: &Image,
    local: &LocalImage,
    variables: BTreeMap<String, String>,
) -> Result<Spec> {
    let mut env = weights::hub_variables();
    env.extend(variables);
    env.extend(case.env.clone());
    let mut spec = Spec {
        env,
        mounts: image.mounts.clone(),
        network: image.network.clone(),
        ..Spec::of(&local.id)
    };
    docker::add_hub_cache(&mut spec, local)?;
    docker::add_network_settings(&mut spec);
    Ok(spec)
}

pub fn for_server(launch: &Launch, image: &Image, local: &LocalImage, port: u16) -> Result<Spec> {
    let case = launch.case;
    let mut spec = Spec {
        workdir: case.engine.workdir.clone(),
        port: Some(port),
        gpu_uuids: launch.gpus.iter().map(|gpu| gpu.uuid.clone()).collect(),
        ..with_hub_access(case, image, local, launch.variables())?
    };
    let host = if spec.shares_host_network() { "127.0.0.1" } else { "0.0.0.0" };
    spec.argv = after_setup(&case.engine.setup, command_line(case, host, port));
    if let Some(model) = case.local_model().filter(|it| !is_mounted(image, it) && it.exists()) {
        let mounts = model_mounts(model).into_iter();
        spec.mounts.extend(mounts.filter(|it| !is_mounted(image, Path::new(&it.container))));
    }
    Ok(spec)
}

/// Puts `argv` behind a shell that runs `setup` first. Its output is shown only if it fails, so that it
/// stays out of the snapshot.
fn after_setup(setup: &[String], argv: Vec<String>) -> Vec<String> {
    if setup.is_empty() {
        return argv;
    }
    let step = |line: &String| {
        let line = shell_words::quote(line);
        format!(
            "said=$(sh -ec {line} 2>&1) || {{ printf '%s\\n' \"$said\"; exit {SETUP_FAILED}; }}\n"
        )
    };
    let script = setup.iter().map(step).collect::<String>() + "exec \"$@\"";
    [vec!["sh".to_owned(), "-c".to_owned(), script, "sh".to_owned()], argv].concat()
}

/// Returns the shell lines that start the same container. `image_name` is the image as people know it.
pub fn script(spec: &Spec, image_name: &str, launch: &Launch, port: u16) -> Vec<String> {
    let shell = ShellQuoter::new(launch);
    let mut options: Vec<String> =
        docker_options(spec).iter().map(|option| shell.words(option)).collect();
    for assignment in shell.assignments(&spec.env) {
        options.push(format!("--env {assignment}"));
    }
    let image = shell.word(image_name);
    options.push(format!("--entrypoint {} {image}", shell.word(&spec.argv[0])));
    options.push(shell.words(&spec.argv[1..]));
    let mut lines = Vec::new();
    if let Some(opener) = docker::volume_opener(spec) {
        let options = shell.words(&docker_options(&opener).concat());
        let command = format!("{} {image} {}", opener.argv[0], shell.words(&opener.argv[1..]));
        lines.push(format!("docker run --rm --user 0 {options} --entrypoint {command}"));
    }
    lines.extend([
        format!("BASE_URL=http://127.0.0.1:{port}"),
        format!("docker run --rm --name \"reproduce-$$\" \\\n  {} &", options.join(" \\\n  ")),
        "server=$!".to_owned(),
        r#"trap 'docker rm --force "reproduce-$$"' EXIT"#.to_owned(),
        WAIT_UNTIL_READY.to_owned(),
    ]);
    lines
}

fn docker_options(spec: &Spec) -> Vec<[String; 2]> {
    let mut options = vec![("--ipc", "host".to_owned())];
    let published = spec.published_port();
    options.extend(published.map(|port| ("--publish", format!("127.0.0.1:{port}:{port}"))));
    options.extend(spec.network.clone().map(|network| ("--network", network)));
    options.extend(spec.workdir.clone().map(|folder| ("--workdir", folder)));
    options.extend(spec.mounts.iter().map(|mount| ("--volume", mount.to_string())));
    if spec.by_cdi {
        options.extend(spec.cdi_devices().map(|device| ("--device", device)));
    } else if !spec.gpu_uuids.is_empty() {
        options.push(("--gpus", format!("\"device={}\"", spec.gpu_uuids.join(","))));
    }
    options.into_iter().map(|(flag, value)| [flag.to_owned(), value]).collect()
}

//! Looks inside an image, without a GPU.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use model::support::{files, hash};
use serde::{Deserialize, Serialize};
use suite::Mount;

use super::container::{Spec, StartError, run_to_end};
use crate::engine::cache::Cache;
use crate::engine::installed::{Installed, OPTION_SOURCES};

const SCRIPT: &str = include_str!("probe.py");

/// The default describes an image without Python.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ImageContents {
    pub python: Option<String>,
    pub has_uv: bool,
    pub installed: Installed,
}

#[derive(Deserialize)]
struct ProbeOutput {
    python: String,
    has_uv: bool,
    names: Vec<String>,
    sources: BTreeMap<String, String>,
}

/// Returns the command that prints what an image's Python holds. A `launcher` with an environment of
/// its own has that environment's Python asked instead.
pub fn command(launcher: Option<&[String]>) -> Vec<String> {
    let program = launcher.and_then(<[String]>::first).map(Path::new);
    let is_in_environment = |program: &&Path| {
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        program.is_absolute() && (name == "vllm" || name.starts_with("python"))
    };
    let python = program
        .filter(is_in_environment)
        .map_or("python3".into(), |it| it.with_file_name("python3"));
    let python = python.display().to_string();
    [&python, "-c", SCRIPT].into_iter().chain(OPTION_SOURCES).map(str::to_owned).collect()
}

/// Returns what the image's Python holds.
pub async fn contents(
    cache: &Cache,
    image_id: &str,
    launcher: Option<&[String]>,
    mounts: &[Mount],
) -> Result<ImageContents> {
    let argv = command(launcher);
    let is_mounted = mounts.iter().any(|mount| Path::new(&argv[0]).starts_with(&mount.container));
    let key = hash::key([image_id, &argv[0], SCRIPT].into_iter().chain(OPTION_SOURCES));
    let stored = cache.root.join("images").join(key);
    let known = std::fs::read(&stored).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
    if !is_mounted && let Some(contents) = known {
        return Ok(contents);
    }
    let spec = Spec {
        argv,
        mounts: if is_mounted { mounts.to_vec() } else { Vec::new() },
        network: Some("none".to_owned()),
        ..Spec::of(image_id)
    };
    let ran = tokio::time::timeout(Duration::from_secs(120), run_to_end(spec)).await;
    let output = match ran.context("the image's Python did not answer within 2 minutes")? {
        Ok((_, output)) => output,
        // An image with no Python cannot run the script, but may still hold a server.
        Err(error) if matches!(error.downcast_ref(), Some(StartError::NoProgram(_))) => {
            String::new()
        }
        Err(error) => return Err(error.context("cannot look inside the image")),
    };
    let answer = output.lines().find_map(|line| serde_json::from_str::<ProbeOutput>(line).ok());
    let Some(answer) = answer else { return Ok(ImageContents::default()) };
    let installed = Installed::parse(answer.names, &answer.sources);
    let contents = ImageContents { python: Some(answer.python), has_uv: answer.has_uv, installed };
    files::write_atomically(&stored, serde_json::to_vec(&contents)?)?;
    Ok(contents)
}

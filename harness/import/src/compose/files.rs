//! Finds and parses the files that `docker compose up` reads together.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::input::{HostEnv, Input};
use crate::placeholders::resolve;
use crate::variables::Scope;
use crate::yaml::{self, KeyPath};

/// Compose takes the first of these that exists, and then the first override file that exists.
const MAIN_NAMES: [&str; 4] =
    ["compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml"];
const OVERRIDE_NAMES: [&str; 4] = [
    "compose.override.yml",
    "compose.override.yaml",
    "docker-compose.override.yml",
    "docker-compose.override.yaml",
];

pub struct ComposeFile {
    pub path: PathBuf,
    /// Relative paths in the file start from this folder.
    pub folder: PathBuf,
    /// It lacks the keys that are tagged `!reset`.
    pub root: Value,
    /// These keys are tagged `!reset` or `!override`, so their earlier values do not count.
    pub replaced: Vec<KeyPath>,
}

impl ComposeFile {
    pub fn read(path: &Path, folder: &Path, host_env: &dyn HostEnv) -> Result<Self> {
        Self::parse(&host_env.read(path)?, path, folder)
    }

    fn parse(text: &str, path: &Path, folder: &Path) -> Result<Self> {
        let place = || format!("in {}", path.display());
        let (mut root, tags) = yaml::with_tags(text).with_context(place)?;
        let mut replaced = Vec::new();
        for (key, tag) in tags {
            if tag == "!reset" {
                yaml::remove(&mut root, &key);
            }
            if tag == "!reset" || tag == "!override" {
                replaced.push(key);
            }
        }
        anyhow::ensure!(
            root.get("services").is_none_or(Value::is_object),
            "{}: `services` must map names to services",
            place()
        );
        Ok(Self { path: path.to_owned(), folder: folder.to_owned(), root, replaced })
    }
}

/// Returns the input and the files that belong with it, in the order in which they are merged.
pub fn read_all(input: &Input, scope: &Scope, host_env: &dyn HostEnv) -> Result<Vec<ComposeFile>> {
    let mut paths = default_paths(input.folder(), scope, host_env);
    // Any other file has to be named with `-f`, and then Compose adds none by itself.
    if !paths.contains(&input.path) {
        paths = vec![input.path.clone()];
    }
    let folder = model::support::files::folder_of(&paths[0]);
    let read = |path: &PathBuf| {
        if *path == input.path {
            ComposeFile::parse(&input.text, path, folder)
        } else {
            ComposeFile::read(path, folder, host_env)
        }
    };
    paths.iter().map(read).collect()
}

/// Returns the files that Compose reads in `folder` when it is given no `-f`.
fn default_paths(folder: &Path, scope: &Scope, host_env: &dyn HostEnv) -> Vec<PathBuf> {
    if let Some(list) = scope.get("COMPOSE_FILE").filter(|list| !list.is_empty()) {
        let separator = scope.get("COMPOSE_PATH_SEPARATOR").filter(|it| !it.is_empty());
        let names = list.split(separator.as_deref().unwrap_or(":"));
        return names.map(|name| resolve(folder, name)).collect();
    }
    let first = |names: [&str; 4]| {
        names.into_iter().map(|name| folder.join(name)).find(|path| host_env.exists(path))
    };
    let Some(main) = first(MAIN_NAMES) else { return Vec::new() };
    [main].into_iter().chain(first(OVERRIDE_NAMES)).collect()
}

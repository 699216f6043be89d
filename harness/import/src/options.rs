//! What `--engine` and `--no-gpu` change in a draft.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use suite::{Mount, SourceTable};

use super::draft::{CaseDraft, EngineDraft};
use super::engines::SharedEngines;
use super::flags::group;
use super::paths::{paths_in, replace_paths};
use super::placeholders::resolve;
use super::render::Destination;

/// The values of these flags may look like paths, and are not.
const NOT_PATHS: [&str; 2] = ["--served-model-name", "--root-path"];

/// The input's own engine, after `--engine` has put another in its place.
#[derive(Debug, Clone)]
pub struct ReplacedEngine {
    own: EngineDraft,
    /// Production runs this image or wheel.
    pub image: Option<String>,
    /// The new engine has these mounts, so a path within one stays as it is.
    new_mounts: Vec<Mount>,
}

impl ReplacedEngine {
    /// Returns where a path of the server's lies on the host, if the new engine needs it written so.
    fn moved(&self, written: &str) -> Option<PathBuf> {
        let path = match &self.own.workdir {
            _ if written.starts_with('/') => PathBuf::from(written),
            Some(folder) => resolve(Path::new(folder), written),
            None => return None,
        };
        if self.new_mounts.iter().any(|mount| path.starts_with(&mount.container)) {
            return None;
        }
        self.own.on_host(&path).filter(|moved| moved != Path::new(written))
    }

    /// Returns a value with each path within a volume replaced by the host's.
    pub fn value_on_host(&self, value: &str, to: &Destination) -> String {
        // vLLM does not expand `~`.
        let to = Destination { home: None, ..to.clone() };
        replace_paths(value, |path| self.moved(path).map(|moved| to.path(moved)))
    }

    pub fn args_on_host(&self, args: &[String], to: &Destination) -> Vec<String> {
        let mut flags = group(args.to_vec());
        for (_, words) in flags.iter_mut().filter(|(name, _)| !NOT_PATHS.contains(&name.as_str())) {
            words.iter_mut().for_each(|word| *word = self.value_on_host(word, to));
        }
        flags.into_iter().flat_map(|(_, words)| words).collect()
    }
}

impl CaseDraft {
    /// Applies `--no-gpu` and `--engine`, as `source` remembers them.
    pub fn apply_options(&mut self, source: &SourceTable, suite: &SharedEngines) -> Result<()> {
        if source.no_gpu {
            self.gpus = None;
        }
        let Some(name) = &source.engine else { return Ok(()) };
        let named = EngineDraft { named: Some(name.to_owned()), ..EngineDraft::default() };
        let own = std::mem::replace(&mut self.engine, named);
        let image = match (&own.wheel, own.image.as_ref().or(self.base_image.as_ref())) {
            (Some(wheel), Some(image)) => Some(format!("{wheel} over {image}")),
            (wheel, image) => image.or(wheel.as_ref()).cloned(),
        };
        let replaced = ReplacedEngine { own, image, new_mounts: suite.mounts_of(name) };
        self.dropped.add(
            "its own image or command, packages and mounts",
            "the engine that you named replaces them",
        );
        self.drop_model_cache();
        self.note_lost_paths(&replaced);
        let model =
            self.model.as_mut().context("its model is unknown, so it needs its own engine")?;
        if let Some(path) = replaced.own.on_host(Path::new(model)) {
            *model = path.display().to_string();
        }
        self.replaced = Some(replaced);
        Ok(())
    }

    /// Names the paths that were in a Docker volume, or that the replaced engine's `setup` wrote.
    fn note_lost_paths(&mut self, replaced: &ReplacedEngine) {
        let is_in = |mounts: &[Mount], path: &str| {
            mounts.iter().any(|mount| Path::new(path).starts_with(&mount.container))
        };
        let texts = self.model.iter().chain(&self.args).chain(self.env.values());
        for path in texts.flat_map(|text| paths_in(text)) {
            let was_supplied = is_in(&replaced.own.mounts, path)
                || replaced.own.setup.iter().any(|line| line.contains(path));
            let is_on_host = replaced.own.on_host(Path::new(path)).is_some();
            if was_supplied && !is_on_host && !is_in(&replaced.new_mounts, path) {
                self.notes.push(format!(
                    "Only production's container has {path}. Name a copy of it, and list that flag \
                     or key in `keep` of [source]."
                ));
            }
        }
    }
}

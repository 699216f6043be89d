//! What floating images and requirements stood for at one moment, so that many machines agree.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use model::SCHEMA;
use model::support::files::write_durably;
use model::support::hash;
use model::support::text::read_text;
use serde::{Deserialize, Serialize};
use suite::Install;

use super::exact_version::ExactVersion;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Pins {
    schema: u32,
    /// Maps each reference, as the case writes it, to `name@sha256:...`.
    #[serde(default)]
    images: BTreeMap<String, String>,
    /// Maps each [`requirement_key`] to `vllm==VERSION`.
    #[serde(default)]
    requirements: BTreeMap<String, String>,
    /// Maps the key of each nightly among the requirements to the commit whose index keeps it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    commits: BTreeMap<String, String>,
}

impl Pins {
    pub fn load(path: &Path) -> Result<Self> {
        let file = path.display();
        let fault =
            || format!("{file} holds no pins; `warmcheck list --write-pins FILE` makes them");
        let text = read_text(path, 16 << 20).with_context(fault)?;
        let pins: Self = serde_json::from_str(&text).with_context(fault)?;
        ensure!(pins.schema <= SCHEMA, "{file} is from a newer warmcheck; upgrade");
        Ok(pins)
    }

    pub fn save(self, path: &Path) -> Result<()> {
        write_durably(path, serde_json::to_string_pretty(&Self { schema: SCHEMA, ..self })? + "\n")
    }

    pub fn image(&self, reference: &str) -> Option<&str> {
        self.images.get(reference).map(String::as_str)
    }

    pub fn requirement(&self, install: &Install, requirement: &str) -> Option<ExactVersion> {
        let key = requirement_key(install, requirement);
        let requirement = self.requirements.get(&key)?.clone();
        Some(ExactVersion { requirement, commit: self.commits.get(&key).cloned() })
    }

    pub fn set_image(&mut self, reference: &str, digest: String) {
        self.images.insert(reference.to_owned(), digest);
    }

    pub fn set_requirement(&mut self, install: &Install, requirement: &str, exact: ExactVersion) {
        let key = requirement_key(install, requirement);
        match exact.commit {
            Some(commit) => self.commits.insert(key.clone(), commit),
            None => self.commits.remove(&key),
        };
        self.requirements.insert(key, exact.requirement);
    }
}

fn requirement_key(install: &Install, requirement: &str) -> String {
    format!("{requirement} {}", source_key(install))
}

/// Returns a hash of what decides a requirement's version, since an index's URL may hold a secret.
pub fn source_key(install: &Install) -> String {
    // Only a folder's name counts, since its path differs from machine to machine.
    let indexes = install.indexes.iter().map(|index| match index.rsplit_once('/') {
        Some((_, name)) if !index.contains("://") => name,
        _ => index,
    });
    let limits = format!("{:?}", (&install.as_of, &install.python));
    hash::key(indexes.chain([limits.as_str()]))
}

//! The one version that a floating requirement stands for, and where a nightly stays available.

use std::sync::LazyLock;

use model::pattern;
use regex::Regex;
use serde::{Deserialize, Serialize};
use suite::{Install, Package};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ExactVersion {
    /// A requirement of the form `vllm==VERSION`.
    pub requirement: String,
    /// The whole hash of a nightly's commit, if the nightly index gave it.
    pub commit: Option<String>,
}

impl ExactVersion {
    /// Makes `install` ask for this version, from an index that will still have it tomorrow.
    pub fn apply_to(&self, install: &mut Install) {
        install.wheel = Some(Package::Requirement(self.requirement.clone()));
        if let Some(commit) = &self.commit
            && let Some(index) = install.indexes.iter_mut().find(|index| is_nightly_index(index))
        {
            *index = commit_index(index, commit);
        }
    }

    /// Returns true if this is a nightly that its index will drop at vLLM's next commit.
    pub fn will_vanish(&self, install: &Install) -> bool {
        self.commit.is_none()
            && short_commit(&self.requirement).is_some()
            && install.indexes.iter().any(|index| is_nightly_index(index))
    }
}

static NIGHTLY_INDEX: LazyLock<Regex> = pattern!(r"^(https?://.+)/nightly(/[\w.]*/?)?$");

/// Returns true for an index like vLLM's `nightly`, which holds only the newest commit's wheels.
pub fn is_nightly_index(index: &str) -> bool {
    NIGHTLY_INDEX.is_match(index)
}

/// Returns the lasting index of `commit`, for the same variant as the `nightly` index.
pub fn commit_index(nightly: &str, commit: &str) -> String {
    NIGHTLY_INDEX.replace(nightly, format!("${{1}}/{commit}${{2}}")).into_owned()
}

/// Returns the start of the commit's hash in a version such as `0.35.1rc1.dev9+g2f3f441f8.cu132`.
pub fn short_commit(requirement: &str) -> Option<&str> {
    let (_, local) = requirement.split_once("+g")?;
    local.split('.').next().filter(|hash| hash.chars().all(|c| c.is_ascii_hexdigit()))
}

//! The mounts that make a local model readable in a container, at the same path.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use suite::Mount;
use walkdir::WalkDir;

/// Linux gives up on a chain of more links than this.
const MAX_LINKS: usize = 40;

/// Returns read-only mounts for the model, and for each file outside it that its links lead to.
pub fn model_mounts(model: &Path) -> Vec<Mount> {
    // A snapshot in the hub's cache is all links into its repository's folder. With the hub's
    // library 2.x those are links again, into a folder that all repositories share.
    let repository =
        model.ancestors().find(|folder| folder.ends_with("snapshots")).and_then(Path::parent);
    let root = repository.unwrap_or(model);
    let mut sources = BTreeMap::from([(root.to_owned(), root.to_owned())]);
    // What cannot be read here is left for vLLM to report, if it needs that file.
    for entry in WalkDir::new(model).min_depth(1).into_iter().flatten() {
        if let Some(outside) = first_target_outside(entry.path(), root)
            && let Ok(source) = entry.path().canonicalize()
        {
            sources.insert(outside, source);
        }
    }
    let mount = |(container, host): (PathBuf, PathBuf)| Mount {
        host: host.display().to_string(),
        container: container.display().to_string(),
        read_only: true,
    };
    sources.into_iter().map(mount).collect()
}

/// Follows `link` as the container will, and returns where it first leaves `root`.
fn first_target_outside(link: &Path, root: &Path) -> Option<PathBuf> {
    let mut path = link.to_owned();
    for _ in 0..MAX_LINKS {
        let target = path.read_link().ok()?;
        path.pop();
        for part in target.components() {
            match part {
                Component::ParentDir => {
                    path.pop();
                }
                Component::CurDir => {}
                other => path.push(other),
            }
        }
        if !path.starts_with(root) {
            return Some(path);
        }
    }
    None
}

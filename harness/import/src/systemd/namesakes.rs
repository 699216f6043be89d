//! A unit names its files where production has installed them, and a repository keeps them beside it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::dropped::Dropped;
use crate::input::HostEnv;

/// This machine, where a file that it lacks is looked for in the unit's folder.
pub struct Namesakes<'a> {
    host_env: &'a dyn HostEnv,
    folder: &'a Path,
    /// Each namesake that was read, with the one installed path that it stands for.
    used: RefCell<BTreeMap<PathBuf, PathBuf>>,
}

impl<'a> Namesakes<'a> {
    pub fn new(host_env: &'a dyn HostEnv, folder: &'a Path) -> Self {
        Self { host_env, folder, used: RefCell::default() }
    }

    pub fn list_in(&self, dropped: &mut Dropped) {
        for installed in self.used.borrow().values() {
            let why = "it is not on this machine; its namesake beside the unit was read";
            dropped.add(installed.to_string_lossy(), why);
        }
    }

    /// For `/srv/bin/run.sh` it tries `srv/bin/run.sh`, `bin/run.sh` and then `run.sh`.
    fn read_namesake(&self, path: &Path) -> Option<String> {
        let parts: Vec<_> = path.iter().collect();
        let mut used = self.used.borrow_mut();
        (1..parts.len()).find_map(|first| {
            let namesake = self.folder.join(PathBuf::from_iter(&parts[first..]));
            let text = self.host_env.read(&namesake).ok()?;
            // The settings in /etc/default/vllm must not be taken for the program /usr/bin/vllm.
            (used.entry(namesake).or_insert(path.to_owned()) == path).then_some(text)
        })
    }
}

impl HostEnv for Namesakes<'_> {
    fn variable(&self, name: &str) -> Option<String> {
        self.host_env.variable(name)
    }

    fn read(&self, path: &Path) -> Result<String> {
        let namesake = if self.host_env.exists(path) { None } else { self.read_namesake(path) };
        namesake.map_or_else(|| self.host_env.read(path), Ok)
    }

    fn exists(&self, path: &Path) -> bool {
        self.host_env.exists(path)
    }

    /// The folder of a file that had a namesake holds what the namesake's folder holds.
    fn list(&self, folder: &Path) -> Vec<PathBuf> {
        let used = self.used.borrow();
        let found = used.iter().find(|(_, installed)| installed.parent() == Some(folder));
        self.host_env.list(found.and_then(|(namesake, _)| namesake.parent()).unwrap_or(folder))
    }
}

//! Where things live on this machine.

use std::path::{Component, Path, PathBuf};

/// Returns a variable's value as a path, unless it is unset or empty.
pub fn from_env(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(|value| absolute(Path::new(&value)))
}

fn user_cache() -> PathBuf {
    from_env("XDG_CACHE_HOME")
        .or_else(|| std::env::home_dir().map(|home| home.join(".cache")))
        .unwrap_or_else(std::env::temp_dir)
}

/// Returns the folder in which warmcheck keeps environments, built wheels and compile caches.
pub fn cache() -> PathBuf {
    from_env("WARMCHECK_CACHE").unwrap_or_else(|| user_cache().join("warmcheck"))
}

/// Returns the folder in which Hugging Face's libraries keep models and the token.
pub fn hugging_face_home() -> PathBuf {
    from_env("HF_HOME").unwrap_or_else(|| user_cache().join("huggingface"))
}

/// Makes `path` absolute and removes `.` and `..`. Links are not resolved.
pub fn absolute(path: &Path) -> PathBuf {
    let mut clean = PathBuf::new();
    for part in std::path::absolute(path).unwrap_or_else(|_| path.to_owned()).components() {
        match part {
            Component::ParentDir if !clean.is_symlink() => {
                clean.pop();
            }
            other => clean.push(other),
        }
    }
    clean
}

/// Resolves a path that a user wrote in a file in `folder`. `~/` is the home folder.
pub fn resolve(folder: &Path, written: &str) -> PathBuf {
    match (written.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => absolute(&folder.join(written)),
    }
}

/// Returns the first program of this name on PATH.
pub fn find_program(name: &str) -> Option<PathBuf> {
    use nix::unistd::{AccessFlags, access};
    let is_program = |path: &PathBuf| path.is_file() && access(path, AccessFlags::X_OK).is_ok();
    if name.contains('/') {
        return Some(PathBuf::from(name)).filter(is_program);
    }
    let folders = std::env::var_os("PATH")?;
    std::env::split_paths(&folders).map(|folder| absolute(&folder.join(name))).find(is_program)
}

/// Returns PATH with `folder` in front.
pub fn path_with(folder: &Path) -> String {
    let path = std::env::var("PATH").unwrap_or_else(|_| "/usr/bin:/bin".into());
    format!("{}:{path}", folder.display())
}

/// Returns this process's variables. `std::env::vars` would panic on one that is not UTF-8.
pub fn variables() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
}

pub fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().display().to_string()
}

//! Content hashes, the same on every machine and in every release.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

fn hex(hasher: Sha256) -> String {
    hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Returns a short hash of a list of texts.
pub fn key<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.as_ref().len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hex(hasher)[..16].to_owned()
}

/// Returns the SHA-256 of a text.
pub fn of_text(text: &str) -> String {
    hex(Sha256::new_with_prefix(text))
}

/// Returns the SHA-256 of a file.
pub fn of_file(path: &Path) -> Result<String> {
    let cannot_read = || format!("cannot read {}", path.display());
    let mut file = std::fs::File::open(path).with_context(cannot_read)?;
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
    loop {
        match file.read(&mut buffer).with_context(cannot_read)? {
            0 => return Ok(hex(hasher)),
            length => hasher.update(&buffer[..length]),
        }
    }
}

/// Returns the hash of a file, or of a project folder's [`source_files`].
pub fn of_path(path: &Path) -> Result<String> {
    if !path.is_dir() {
        return of_file(path);
    }
    let mut parts = Vec::new();
    for file in source_files(path)? {
        parts.extend([file.display().to_string(), of_file(&path.join(file))?]);
    }
    Ok(key(parts))
}

/// Lists a Python project's files, sorted and relative, without what builds and editors leave
/// behind.
pub fn source_files(project: &Path) -> Result<Vec<PathBuf>> {
    let is_source = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_output = entry.depth() == 1 && ["build", "dist"].contains(&&*name);
        let is_litter = super::litter::is_litter(entry.file_name()) || name.ends_with(".egg-info");
        entry.depth() == 0 || !(is_output || is_litter)
    };
    let mut files = Vec::new();
    for entry in WalkDir::new(project).sort_by_file_name().into_iter().filter_entry(is_source) {
        let path = entry?.into_path();
        if path.is_file() {
            files.push(path.strip_prefix(project)?.to_owned());
        }
    }
    Ok(files)
}

//! Recognises the files that editors and other tools leave in a user's folders.

use std::ffi::OsStr;
use std::path::Path;

use walkdir::{DirEntry, WalkDir};

const FOLDERS: [&str; 7] = [
    "__MACOSX",
    "__pycache__",
    "node_modules",
    "@eaDir",
    "$RECYCLE.BIN",
    "lost+found",
    "System Volume Information",
];
const PREFIXES: [&str; 3] = [".", "~$", "flycheck_"];
const SUFFIXES: [&str; 6] = ["~", ".orig", ".rej", ".bak", ".swp", ":Zone.Identifier"];
const PARTS: [&str; 3] = [".sync-conflict-", "conflicted copy", "_flymake."];
/// `git mergetool` names its copies like `a_BASE_1234.toml`.
const MERGE_COPIES: [&str; 4] = ["_BACKUP_", "_BASE_", "_LOCAL_", "_REMOTE_"];

/// Returns true for a hidden file, or for a lock, a backup or a cache that some tool made.
pub fn is_litter(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    FOLDERS.contains(&name.as_ref())
        || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
        || PARTS.iter().any(|part| name.contains(part))
        || (name.starts_with('#') && name.ends_with('#'))
}

/// Returns true if `path` is a merge tool's copy of a file that lies beside it.
fn is_merge_copy(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    MERGE_COPIES.iter().filter_map(|mark| name.rsplit_once(mark)).any(|(stem, rest)| {
        let extension = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        extension.len() < rest.len() && path.with_file_name(format!("{stem}{extension}")).is_file()
    })
}

/// Walks `root` in order of name, follows links, and leaves out litter.
pub fn walk(root: &Path) -> impl Iterator<Item = Result<DirEntry, walkdir::Error>> {
    let is_wanted = |path: &Path, depth: usize| {
        depth == 0 || !(path.file_name().is_some_and(is_litter) || is_merge_copy(path))
    };
    WalkDir::new(root)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(move |entry| is_wanted(entry.path(), entry.depth()))
        // A dangling link, such as Emacs's lock, is an error before the filter above sees it.
        .filter(move |entry| match entry {
            Ok(_) => true,
            Err(error) => error.path().is_none_or(|path| is_wanted(path, error.depth())),
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_walk_leaves_out_litter_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let kept = ["#1.wav", "a copy.toml", "a.toml", "b_BASE_2.toml"];
        let litter = [
            "#a.toml#",
            "._a.wav",
            "a.toml~",
            "~$a.toml",
            "a_BASE_123.toml",
            "a.sync-conflict-1.toml",
            "__MACOSX/a.wav",
            "node_modules/x/a.toml",
        ];
        for name in kept.iter().chain(&litter) {
            crate::support::files::write_new(&folder.path().join(name), "").unwrap();
        }
        std::os::unix::fs::symlink("me@host.123", folder.path().join(".#a.toml")).unwrap();
        let found = walk(folder.path()).skip(1).map(|entry| entry.unwrap().file_name().to_owned());
        assert_eq!(found.collect::<Vec<_>>(), kept);
    }
}

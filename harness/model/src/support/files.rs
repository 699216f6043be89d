//! Writing files so that a crash leaves the old content or the new, never half of it.

use std::collections::BTreeSet;
use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use super::text;

/// While a file is being written, it has a name such as `.warmcheck-a1B2c3.tmp`, and is locked.
const PREFIX: &str = ".warmcheck-";
const SUFFIX: &str = ".tmp";
/// Linux follows no more links than this either.
const MAX_LINKS: usize = 40;

pub type Output = BufWriter<NamedTempFile>;

/// A command sweeps each folder once, or writing many files there would take quadratic time.
static SWEPT: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// Replaces `path` in one step, making its folder if needed.
pub fn write_atomically(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    stream_atomically(path, bytes(content))
}

/// Replaces `path` in one step with what `fill` writes, which need not fit in memory.
pub fn stream_atomically(
    path: &Path,
    fill: impl FnOnce(&mut Output) -> io::Result<()>,
) -> Result<()> {
    write(path, fill, 0o666, |file| replace(file, path))
}

fn bytes(content: impl AsRef<[u8]>) -> impl FnOnce(&mut Output) -> io::Result<()> {
    move |out| out.write_all(content.as_ref())
}

/// Replaces a text file that the user keeps, in one step, and syncs it to the disk. Its mode, owner,
/// line ends and byte order mark stay. If it is a link, the file that it leads to is replaced.
pub fn write_durably(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = path.read_link() else { break };
        path = folder_of(&path).join(target);
    }
    let (old, mut old_start) = (path.metadata().ok(), Vec::new());
    // A file that is missing or unreadable has no style to keep.
    let _ = File::open(&path).and_then(|file| file.take(1 << 16).read_to_end(&mut old_start));
    let content = text::saved_like(&old_start, content.as_ref());
    write(&path, bytes(content), old.as_ref().map_or(0o666, |old| old.mode() & 0o777), |file| {
        if let Some(old) = &old {
            // Only root may give a file away, and some file systems have no owners or modes.
            let _ = std::os::unix::fs::fchown(&file, Some(old.uid()), Some(old.gid()))
                .or_else(|_| std::os::unix::fs::fchown(&file, None, Some(old.gid())));
            let _ = file.as_file().set_permissions(old.permissions());
        }
        file.as_file().sync_data()?;
        replace(file, &path)
    })
}

/// Replaces `path` in one step with an executable file.
pub fn write_executable(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    write(path, bytes(content), 0o777, |file| replace(file, path))
}

/// Writes `path` unless it exists, and says whether it did.
pub fn write_new(path: &Path, content: impl AsRef<[u8]>) -> Result<bool> {
    if path.symlink_metadata().is_ok() {
        return Ok(false);
    }
    write(path, bytes(content), 0o666, |file| match file.persist_noclobber(path) {
        Ok(_) => Ok(true),
        Err(failure) if failure.error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(failure) => Err(failure.error),
    })
}

/// Writes a file beside `path`, which `put_in_place` then moves there.
fn write<T>(
    path: &Path,
    fill: impl FnOnce(&mut Output) -> io::Result<()>,
    mode: u32,
    put_in_place: impl FnOnce(NamedTempFile) -> io::Result<T>,
) -> Result<T> {
    let attempt = || {
        let folder = folder_of(path);
        std::fs::create_dir_all(folder)?;
        if SWEPT.lock().is_ok_and(|mut swept| swept.insert(folder.to_owned())) {
            remove_abandoned_writes(folder);
        }
        let mut builder = tempfile::Builder::new();
        builder.prefix(PREFIX).suffix(SUFFIX).permissions(Permissions::from_mode(mode));
        loop {
            let file = builder.tempfile_in(folder)?;
            // Where files cannot be locked, none is ever taken for abandoned.
            let _ = file.as_file().lock();
            // Another writer may have removed it in the moment before it was locked.
            if file.path().try_exists()? {
                let mut out = BufWriter::with_capacity(1 << 16, file);
                fill(&mut out)?;
                return put_in_place(out.into_inner()?);
            }
        }
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

fn replace(file: NamedTempFile, path: &Path) -> io::Result<()> {
    Ok(file.persist(path).map(drop)?)
}

/// Removes the half-written files that killed processes left in `folder`, and returns their paths.
pub fn remove_abandoned_writes(folder: &Path) -> Vec<PathBuf> {
    // Version 0.1 used no suffix. Elsewhere, a name such as `.warmcheck-config` may be the user's.
    let is_snapshot_folder = folder.iter().any(|part| part == "snapshots");
    let mut removed = Vec::new();
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name();
        let Some(rest) = name.to_str().and_then(|name| name.strip_prefix(PREFIX)) else { continue };
        if (rest.ends_with(SUFFIX) || is_snapshot_folder && rest.len() == 6)
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && let Ok(file) = File::open(entry.path())
            && file.try_lock_shared().is_ok()
            && std::fs::remove_file(entry.path()).is_ok()
        {
            removed.push(entry.path());
        }
    }
    removed
}

/// Returns true if `path` is relative and leads to no parent.
pub fn stays_inside(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// Returns the folder that holds `path`, which is `.` for a bare file name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_file_keeps_its_mode_its_link_and_how_it_was_saved() {
        type Saver = fn(&str) -> Vec<u8>;
        fn utf16(text: &str) -> Vec<u16> {
            format!("\u{feff}{text}").replace('\n', "\r\n").encode_utf16().collect()
        }
        let styles: [(&str, u32, Saver); 6] = [
            ("LF", 0o600, |text| text.into()),
            ("CRLF", 0o666, |text| text.replace('\n', "\r\n").into()),
            ("CR", 0o444, |text| text.replace('\n', "\r").into()),
            ("UTF-8 with a mark", 0o755, |text| format!("\u{feff}{text}").into()),
            ("UTF-16 LE", 0o640, |text| {
                utf16(text).into_iter().flat_map(u16::to_le_bytes).collect()
            }),
            ("UTF-16 BE", 0o640, |text| {
                utf16(text).into_iter().flat_map(u16::to_be_bytes).collect()
            }),
        ];
        for (style, mode, save) in styles {
            let folder = tempfile::tempdir().unwrap();
            let (file, link) = (folder.path().join("file"), folder.path().join("link"));
            std::fs::write(&file, save("old\n")).unwrap();
            std::fs::set_permissions(&file, Permissions::from_mode(mode)).unwrap();
            std::os::unix::fs::symlink("file", &link).unwrap();
            write_durably(&link, "né\nw\n").unwrap();
            assert!(link.is_symlink(), "{style}");
            assert_eq!(std::fs::read(&file).unwrap(), save("né\nw\n"), "{style}");
            assert_eq!(file.metadata().unwrap().mode() & 0o777, mode, "{style}");
        }
    }

    #[test]
    fn a_write_removes_what_killed_writers_left_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        let [abandoned, in_use, users] =
            [".warmcheck-a1B2c3.tmp", ".warmcheck-d4E5f6.tmp", ".warmcheck-config"];
        let files = [abandoned, in_use, users].map(|name| File::create(path(name)).unwrap());
        files[1].lock().unwrap();
        write_atomically(&path("report.json"), "").unwrap();
        assert_eq!([abandoned, in_use, users].map(|name| path(name).exists()), [false, true, true]);
    }

    #[test]
    fn writers_in_one_folder_never_remove_each_others_files() {
        let folder = tempfile::tempdir().unwrap();
        std::thread::scope(|scope| {
            for name in ["a", "b", "c", "d"] {
                let path = folder.path().join(name);
                scope.spawn(move || (0..500).for_each(|_| write_atomically(&path, name).unwrap()));
            }
        });
        assert_eq!(folder.path().read_dir().unwrap().count(), 4);
    }
}

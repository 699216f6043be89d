//! The folder of lock files that every user of the machine shares.
//!
//! The kernel drops a lock when its process ends, however it ends, and no child inherits one.
//! Anybody can write here, so no link is followed and no existing file is ever written to.

use std::fs::{File, OpenOptions, Permissions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use model::gpu::{Gpu, slug};
use model::support::files::folder_of;
use nix::fcntl::OFlag;

#[derive(Debug, Clone)]
pub struct LockFolder(PathBuf);

/// An exclusive lock, held until it is dropped.
#[derive(Debug)]
pub struct LockedFile(pub File);

impl Drop for LockedFile {
    fn drop(&mut self) {
        // Closing is not enough while a child that is being spawned still shares the file.
        let _ = self.0.unlock();
    }
}

impl LockFolder {
    /// Makes the folder if it is missing, open to everybody like /tmp.
    pub fn open(path: &Path) -> io::Result<Self> {
        if !path.is_dir() {
            // It appears with its mode already set: another user may be arriving too.
            std::fs::create_dir_all(folder_of(path))?;
            let staged =
                tempfile::Builder::new().prefix(".warmcheck-").tempdir_in(folder_of(path))?;
            std::fs::set_permissions(staged.path(), Permissions::from_mode(0o1777))?;
            // Renaming replaces only an empty folder, which this one then never is.
            File::create(staged.path().join(".keep"))?;
            std::fs::rename(staged.path(), path)
                .or_else(|error| path.is_dir().then_some(()).ok_or(error))?;
        }
        Ok(Self(path.to_owned()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Returns when a file last came or went.
    pub fn changed_at(&self) -> io::Result<SystemTime> {
        self.0.metadata()?.modified()
    }

    /// Adds a file that is complete, locked and readable by all from the moment that it appears.
    pub fn add_locked(&self, name: &str, content: &[u8]) -> io::Result<LockedFile> {
        let mut staged = tempfile::Builder::new().prefix(".new-").tempfile_in(&self.0)?;
        staged.as_file().set_permissions(Permissions::from_mode(0o644))?;
        staged.as_file().try_lock()?;
        staged.write_all(content)?;
        Ok(LockedFile(staged.persist_noclobber(self.0.join(name))?))
    }

    /// Opens it without O_CREAT, which `fs.protected_regular` refuses on another user's file.
    pub fn open_existing(&self, name: &str) -> io::Result<File> {
        let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
        OpenOptions::new().read(true).custom_flags(flags.bits()).open(self.0.join(name))
    }

    /// Takes the GPU's lock, unless somebody holds it. The file stays for ever: removing it would let
    /// two processes lock two files of one name.
    pub fn try_lock(&self, gpu: &Gpu) -> io::Result<Option<LockedFile>> {
        let name = format!("{}.lock", slug(&gpu.uuid));
        let file = match self.open_existing(&name) {
            Ok(file) => file,
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return match self.add_locked(&name, b"") {
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(None),
                    added => added.map(Some),
                };
            }
            Err(error) => return Err(io::Error::new(error.kind(), format!("{name}: {error}"))),
        };
        match file.try_lock() {
            Ok(()) => Ok(Some(LockedFile(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_users_can_use_what_we_make() {
        let temporary = tempfile::tempdir().unwrap();
        let folder = LockFolder::open(&temporary.path().join("a/locks")).unwrap();
        let lock = folder.try_lock(&Gpu::sample(0, "L4")).unwrap().unwrap();
        assert_eq!(folder.path().metadata().unwrap().permissions().mode() & 0o7777, 0o1777);
        assert_eq!(lock.0.metadata().unwrap().permissions().mode() & 0o777, 0o644);
    }

    #[test]
    fn a_link_in_place_of_a_lock_is_not_followed() {
        let temporary = tempfile::tempdir().unwrap();
        let target = temporary.path().join("elsewhere");
        std::os::unix::fs::symlink(&target, temporary.path().join("gpu-0abc.lock")).unwrap();
        let error = LockFolder::open(temporary.path()).unwrap().try_lock(&Gpu::sample(0, "L4"));
        assert!(error.unwrap_err().to_string().contains("gpu-0abc.lock"));
        assert!(!target.exists());
    }
}

//! The order among processes: one file for each case that holds GPUs, and for each process that waits.
//!
//! A ticket never changes. Its owner posts a new one with the same place and then removes the old,
//! so readers need no lock of their own, and a stopped process blocks nobody's view.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use model::support::text::one_line;
use serde::{Deserialize, Serialize};

use super::folder::{LockFolder, LockedFile};
use crate::gpu::nvml::user_name;

/// A waiter that is silent for this long, as after Ctrl-Z, is passed over until it wakes.
const MAX_SILENCE: Duration = Duration::from_secs(10);
const SUFFIX: &str = ".ticket";

/// Other versions of warmcheck read this: fields may be added, never changed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ticket {
    /// The place is unique, and sorts lower for whoever came first.
    pub place: String,
    pub run: String,
    pub case: String,
    pub pid: u32,
    /// True if the case holds `gpus`, and false if it waits to choose among them.
    pub holds: bool,
    /// The UUIDs of the GPUs.
    #[serde(rename = "cards")]
    pub gpus: Vec<String>,
    /// The owner of its file.
    #[serde(skip)]
    pub uid: u32,
}

impl Ticket {
    /// Makes a ticket whose place is after all that were given out before.
    pub fn new(run: &str, case: &str, holds: bool, gpus: Vec<String>) -> Self {
        static GIVEN: AtomicU64 = AtomicU64::new(0);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let pid = std::process::id();
        let place = format!("{now:020}-{pid}-{}", GIVEN.fetch_add(1, Ordering::Relaxed));
        let uid = nix::unistd::geteuid().as_raw();
        Self { place, run: run.to_owned(), case: case.to_owned(), pid, holds, gpus, uid }
    }

    pub fn owner(&self) -> String {
        let case = one_line(&self.case, 80);
        format!("case {case} (warmcheck pid {}, user {})", self.pid, user_name(self.uid))
    }
}

/// Our own ticket, which counts for as long as this value lives.
#[derive(Debug)]
pub struct PostedTicket {
    pub ticket: Ticket,
    revision: u64,
    path: PathBuf,
    lock: LockedFile,
}

impl PostedTicket {
    pub fn new(folder: &LockFolder, ticket: Ticket) -> io::Result<Self> {
        Self::post(folder, ticket, 0)
    }

    fn post(folder: &LockFolder, ticket: Ticket, revision: u64) -> io::Result<Self> {
        let name = format!("{}.{revision}{SUFFIX}", ticket.place);
        let lock = folder.add_locked(&name, &serde_json::to_vec(&ticket)?)?;
        Ok(Self { ticket, revision, path: folder.path().join(name), lock })
    }

    /// Says which GPUs we now claim, and that we are awake.
    pub fn update(&mut self, folder: &LockFolder, gpus: Vec<String>) -> io::Result<()> {
        let ticket = Ticket { gpus, ..self.ticket.clone() };
        if ticket == self.ticket {
            return self.lock.0.set_modified(SystemTime::now());
        }
        *self = Self::post(folder, ticket, self.revision + 1)?;
        Ok(())
    }
}

impl Drop for PostedTicket {
    fn drop(&mut self) {
        // Left behind, it is unlocked, and so counts for nothing.
        let _ = std::fs::remove_file(&self.path);
    }
}

/// Returns the tickets that count, in the order of their places. Those of dead processes are removed.
pub fn read_all(folder: &LockFolder) -> io::Result<Vec<Ticket>> {
    'listing: loop {
        let names = folder.path().read_dir()?.map(|entry| Ok(entry?.file_name()));
        let names = names.collect::<io::Result<Vec<_>>>()?;
        let mut tickets = Vec::new();
        for name in names.iter().filter_map(|name| name.to_str()).filter(|it| it.ends_with(SUFFIX))
        {
            match folder.open_existing(name) {
                Ok(file) if is_locked(&file) => tickets.extend(read(file)),
                // Only its own user may remove it, and does on the next run.
                Ok(_) if std::fs::remove_file(folder.path().join(name)).is_err() => {}
                // It has gone, and a successor may have come since the listing.
                Ok(_) => continue 'listing,
                Err(error) if error.kind() == ErrorKind::NotFound => continue 'listing,
                Err(_) => {}
            }
        }
        tickets.sort_by(|a, b| a.place.cmp(&b.place));
        return Ok(tickets);
    }
}

fn is_locked(file: &File) -> bool {
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
}

fn read(file: File) -> Option<Ticket> {
    let metadata = file.metadata().ok()?;
    let mut content = Vec::new();
    file.take(1 << 20).read_to_end(&mut content).ok()?;
    let ticket: Ticket = serde_json::from_slice(&content).ok()?;
    let asleep = metadata.modified().ok()?.elapsed().is_ok_and(|silence| silence > MAX_SILENCE);
    (ticket.holds || !asleep).then_some(Ticket { uid: metadata.uid(), ..ticket })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dead_and_sleeping_waiters_do_not_count_but_a_sleeping_holder_does() {
        let temporary = tempfile::tempdir().unwrap();
        let folder = LockFolder::open(temporary.path()).unwrap();
        let post = |place: &str, holds, silence| {
            let ticket = Ticket { place: place.to_owned(), holds, ..Ticket::default() };
            let posted = PostedTicket::new(&folder, ticket).unwrap();
            posted.lock.0.set_modified(SystemTime::now() - silence).unwrap();
            posted
        };
        let long = MAX_SILENCE * 2;
        let _posted =
            [post("3", false, Duration::ZERO), post("2", false, long), post("1", true, long)];
        let dead = temporary.path().join("0.0.ticket");
        std::fs::write(&dead, r#"{"place": "0", "holds": true}"#).unwrap();
        let places: Vec<_> = read_all(&folder).unwrap().into_iter().map(|it| it.place).collect();
        assert_eq!(places, ["1", "3"]);
        assert!(!dead.exists());
    }
}

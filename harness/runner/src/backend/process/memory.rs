//! The memory of a server's processes.

use std::time::{Duration, Instant};

use async_trait::async_trait;

use super::listeners::is_listened_on_by;
use crate::backend::interface::MemoryGauge;
use crate::support::process::group_and_descendants;

/// Listing the machine's processes costs far more than reading a few of them.
const LIST_LIFETIME: Duration = Duration::from_secs(2);
/// Each of these lines of /proc/PID/status gives kibibytes that no file on disk backs.
const OWN_MEMORY: [&str; 3] = ["RssAnon:", "RssShmem:", "VmSwap:"];

pub struct ProcessMemory {
    group: i32,
    pids: Vec<u32>,
    listed: Instant,
}

impl ProcessMemory {
    /// Fails if the server runs elsewhere, as it does when the launcher is `docker run` or `ssh`.
    pub fn of_server(group: i32, port: u16) -> Result<Self, &'static str> {
        let pids = group_and_descendants(group);
        if !is_listened_on_by(port, &pids) {
            return Err("the server is not among the processes of the engine's `command`");
        }
        Ok(Self { group, pids, listed: Instant::now() })
    }
}

#[async_trait]
impl MemoryGauge for ProcessMemory {
    async fn bytes(&mut self) -> Option<u64> {
        if self.listed.elapsed() > LIST_LIFETIME {
            self.pids = group_and_descendants(self.group);
            self.listed = Instant::now();
        }
        let mut kibibytes = 0;
        for pid in &self.pids {
            // A process that has just ended holds nothing.
            let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
            for line in status.lines() {
                if let Some(amount) = OWN_MEMORY.iter().find_map(|name| line.strip_prefix(name)) {
                    kibibytes += amount.trim_end_matches("kB").trim().parse::<u64>().ok()?;
                }
            }
        }
        (kibibytes > 0).then_some(kibibytes << 10)
    }
}

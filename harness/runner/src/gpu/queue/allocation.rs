//! The GPUs or the CPU slot that a job holds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use model::gpu::{Gpu, size};
use tokio::sync::{Notify, OwnedSemaphorePermit};

use super::folder::LockedFile;
use super::ticket::PostedTicket;
use crate::gpu::nvml::Library;
use crate::support::lock::FileLock;

/// How long a driver may take to reclaim the memory of processes that have ended.
const MAX_RECLAIM_TIME: Duration = Duration::from_secs(5);
/// A smaller loss is no leak: any CUDA context takes more, and a desktop's use varies by less.
const MIN_LEAK_BYTES: u64 = 256 << 20;

/// Dropping it releases the hardware. The default holds none, as for a server on another machine.
#[derive(Debug, Default)]
pub struct Allocation {
    gpus: Vec<Gpu>,
    readings: Vec<MemoryReading>,
    library: Option<Arc<Library>>,
    // Fields are dropped in this order, so whoever is woken finds the hardware free.
    _locks: Vec<LockedFile>,
    _ticket: Option<PostedTicket>,
    _cpu_slot: Option<(Option<FileLock>, OwnedSemaphorePermit)>,
    _wake_queue: Option<WakeOnDrop>,
}

#[derive(Debug)]
pub struct WakeOnDrop(pub Arc<Notify>);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.notify_one();
    }
}

/// The state of a GPU before a server starts on it.
#[derive(Debug)]
struct MemoryReading {
    gpu: Gpu,
    free: u64,
    pids: Vec<u32>,
}

impl Allocation {
    pub(super) fn of_gpus(
        mut gpus: Vec<Gpu>,
        locks: Vec<LockedFile>,
        ticket: PostedTicket,
        library: Option<Arc<Library>>,
    ) -> Self {
        gpus.sort_by_key(|gpu| gpu.pci_index);
        let mut allocation =
            Self { gpus, library, _locks: locks, _ticket: Some(ticket), ..Self::default() };
        allocation.read_memory();
        allocation
    }

    /// Names GPUs that a cluster's scheduler hands out. Nothing is held on this machine.
    pub fn in_cluster(gpus: Vec<Gpu>) -> Self {
        Self { gpus, ..Self::default() }
    }

    pub(super) fn of_cpu_slot(lock: Option<FileLock>, permit: OwnedSemaphorePermit) -> Self {
        Self { _cpu_slot: Some((lock, permit)), ..Self::default() }
    }

    pub(super) fn waking(self, queue: Arc<Notify>) -> Self {
        Self { _wake_queue: Some(WakeOnDrop(queue)), ..self }
    }

    /// Returns the GPUs in PCI order.
    pub fn gpus(&self) -> &[Gpu] {
        &self.gpus
    }

    /// Waits for the memory of a stopped server to return, and describes the leak if it does not.
    pub async fn wait_for_memory(&mut self) -> Option<String> {
        let library = self.library.clone()?;
        let deadline = Instant::now() + MAX_RECLAIM_TIME;
        loop {
            let leaks: Vec<_> = self.readings.iter().filter_map(|it| it.leak(&library)).collect();
            if leaks.is_empty() {
                return None;
            }
            if Instant::now() >= deadline {
                // The next server on these GPUs must not be blamed for this leak.
                self.read_memory();
                return Some(format!("GPU memory leaked: {}", leaks.join("; ")));
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    fn read_memory(&mut self) {
        let Some(library) = &self.library else { return };
        self.readings.clear();
        for gpu in &self.gpus {
            // A GPU that shares the system's memory reports none, so no leak can be seen on it.
            if let Ok(Some(usage)) = library.usage(gpu) {
                let pids = library.processes(gpu).into_iter().map(|(pid, _)| pid).collect();
                self.readings.push(MemoryReading { gpu: gpu.clone(), free: usage.free, pids });
            }
        }
    }
}

impl MemoryReading {
    fn leak(&self, library: &Library) -> Option<String> {
        let missing = self.free.saturating_sub(library.usage(&self.gpu).ok()??.free);
        if missing <= MIN_LEAK_BYTES {
            return None;
        }
        let mut leak = format!("{} has {} less free than before the case", self.gpu, size(missing));
        for (pid, process) in library.processes(&self.gpu) {
            if !self.pids.contains(&pid) {
                leak += &format!(", held by {process}");
            }
        }
        Some(leak)
    }
}

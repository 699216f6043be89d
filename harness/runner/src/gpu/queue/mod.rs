//! The queue for GPUs and CPU slots. GPUs are shared with the machine's other processes and users.
//!
//! A lock file for each GPU keeps two cases apart. Tickets only decide the order among processes,
//! and name who holds what.

mod allocation;
mod availability;
mod dispatcher;
mod folder;
mod hardware;
mod request;
mod ticket;

pub use allocation::Allocation;
use anyhow::{Context, Result};
use dispatcher::{Dispatcher, Waiter};
use hardware::Hardware;
use model::Progress;
pub use request::{Demand, GpuOption, QueueSettings};
use tokio::sync::{mpsc, oneshot};

use crate::gpu::inventory::Inventory;

pub struct Queue {
    waiters: mpsc::UnboundedSender<Waiter>,
}

impl Queue {
    pub fn start(settings: QueueSettings, inventory: &Inventory) -> Self {
        let (waiters, arriving) = mpsc::unbounded_channel();
        let hardware = Hardware::new(settings, inventory.library.clone());
        tokio::spawn(Dispatcher::new(hardware).run(arriving));
        Self { waiters }
    }

    /// Waits for hardware. The lowest `rank` goes first, and dropping the future leaves the queue.
    pub async fn allocate(
        &self,
        rank: usize,
        case: &str,
        demand: Demand,
        progress: Progress,
    ) -> Result<Allocation> {
        let (reply, answer) = oneshot::channel();
        // If the dispatcher is gone, so is `reply`, and the next line reports that.
        let _ = self.waiters.send(Waiter { rank, case: case.to_owned(), demand, progress, reply });
        answer.await.context("the queue for GPUs has stopped")?
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;
    use std::path::Path;
    use std::sync::Arc;
    use std::time::Duration;

    use futures_util::FutureExt;
    use futures_util::future::BoxFuture;
    use model::gpu::Gpu;

    use super::*;

    fn queue(folder: &Path, run: &str) -> Queue {
        let settings = QueueSettings {
            lock_folder: folder.to_owned(),
            run: run.to_owned(),
            patience: Duration::ZERO,
            cpu_slots: 1,
            cpu_lock_folder: None,
        };
        Queue::start(settings, &Inventory::default())
    }

    fn ask(
        queue: &Queue,
        rank: usize,
        gpus: Range<u32>,
        count: usize,
    ) -> BoxFuture<'_, Result<Allocation>> {
        let gpus = gpus.map(|index| Gpu::sample(index, "NVIDIA H200")).collect();
        let demand = Demand::Gpus(vec![GpuOption { gpus, count, utilization: 0.9 }]);
        queue.allocate(rank, "whisper", demand, Arc::new(drop)).boxed()
    }

    /// Joins the queue without waiting for the answer.
    fn join(mut request: BoxFuture<'_, Result<Allocation>>) -> BoxFuture<'_, Result<Allocation>> {
        assert!((&mut request).now_or_never().is_none());
        request
    }

    fn indices(allocation: &Allocation) -> Vec<u32> {
        allocation.gpus().iter().map(|gpu| gpu.index).collect()
    }

    #[tokio::test]
    async fn a_large_case_is_not_overtaken_while_other_gpus_still_serve() {
        let folder = tempfile::tempdir().unwrap();
        let (ours, theirs) = (queue(folder.path(), "a"), queue(folder.path(), "b"));
        let first = ask(&ours, 0, 0..2, 1).await.unwrap();
        let mut small = join(ask(&ours, 2, 0..2, 1));
        let large = join(ask(&ours, 1, 0..2, 2));
        assert_eq!(indices(&ask(&ours, 3, 0..3, 1).await.unwrap()), [2]);
        assert_eq!(indices(&ask(&theirs, 0, 0..3, 1).await.unwrap()), [2]);
        drop(first);
        let large = tokio::select! {
            _ = &mut small => panic!("the small case overtook"),
            large = large => large.unwrap(),
        };
        assert_eq!(indices(&large), [0, 1]);
        drop(large);
        assert_eq!(indices(&small.await.unwrap()), [0]);
    }

    #[tokio::test]
    async fn a_cancelled_waiter_leaves_the_queue() {
        let folder = tempfile::tempdir().unwrap();
        let ours = queue(folder.path(), "a");
        let _first = ask(&ours, 0, 0..2, 1).await.unwrap();
        drop(join(ask(&ours, 1, 0..2, 2)));
        assert_eq!(indices(&ask(&ours, 2, 0..2, 1).await.unwrap()), [1]);
    }

    #[tokio::test]
    async fn another_run_times_out_naming_the_holder_but_the_same_run_waits_on() {
        let folder = tempfile::tempdir().unwrap();
        let (ours, theirs) = (queue(folder.path(), "a"), queue(folder.path(), "b"));
        let first = ask(&ours, 0, 0..1, 1).await.unwrap();
        let mut same_run = join(ask(&ours, 1, 0..1, 1));
        let error = tokio::select! {
            _ = &mut same_run => panic!("it gave up, or shared the GPU"),
            other_run = ask(&theirs, 0, 0..1, 1) => other_run.unwrap_err().to_string(),
        };
        let holder = "GPU 0 (NVIDIA H200) is held by case whisper (warmcheck pid";
        assert!(error.contains(holder), "{error}");
        drop(first);
        assert_eq!(indices(&same_run.await.unwrap()), [0]);
    }

    #[tokio::test]
    async fn the_lock_alone_keeps_cases_apart() {
        let temporary = tempfile::tempdir().unwrap();
        let folder = folder::LockFolder::open(temporary.path()).unwrap();
        let _unannounced = folder.try_lock(&Gpu::sample(0, "NVIDIA H200")).unwrap().unwrap();
        assert_eq!(indices(&ask(&queue(temporary.path(), "a"), 0, 0..3, 2).await.unwrap()), [1, 2]);
    }

    #[tokio::test]
    async fn cpu_slots_go_by_rank_and_do_not_wait_for_gpus() {
        let folder = tempfile::tempdir().unwrap();
        let ours = queue(folder.path(), "a");
        let _holder = ask(&ours, 0, 0..1, 1).await.unwrap();
        let _blocked = join(ask(&ours, 1, 0..1, 1));
        let slot = |rank| ours.allocate(rank, "cpu", Demand::CpuSlot, Arc::new(drop)).boxed();
        let mut later = join(slot(3));
        let earlier = tokio::select! {
            _ = &mut later => panic!("the higher rank went first"),
            earlier = slot(2) => earlier.unwrap(),
        };
        drop(earlier);
        assert!(later.await.unwrap().gpus().is_empty());
    }
}

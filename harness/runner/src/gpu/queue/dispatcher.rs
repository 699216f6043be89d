//! The task that hands hardware to this process's waiting cases, the lowest rank first.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};
use model::support::text::{count, duration};
use model::{Activity, Progress};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::sleep;

use super::allocation::Allocation;
use super::hardware::{Busy, Hardware, Offer};
use super::request::Demand;
use crate::support::clock::Stopwatch;

/// How often the lock folder's time is read. This is the delay of a hand-over between processes.
const FOLDER_POLL: Duration = Duration::from_millis(10);
/// How often to look for what leaves no trace in that folder: a crash, or memory coming free.
const FULL_POLL: Duration = Duration::from_millis(200);
/// Even with `--gpu-wait 0`, a case waits long enough for another's hand-over.
const MIN_PATIENCE: Duration = Duration::from_millis(500);

pub struct Waiter {
    pub rank: usize,
    pub case: String,
    pub demand: Demand,
    pub progress: Progress,
    pub reply: oneshot::Sender<Result<Allocation>>,
}

/// The waiters that have the same demand. What blocks one blocks all, so only the first is looked
/// at, and a long queue costs no more than a short one.
struct WaitList {
    demand: Demand,
    /// The key is the rank and the order of arrival. Each waiter has the `blocked_for` of its arrival.
    waiters: BTreeMap<(usize, u64), (Waiter, Duration)>,
    /// How long other runs and programs have blocked this demand in all.
    blocked_for: Duration,
    blocked_since: Option<Stopwatch>,
    /// `blocked_for` as it stood when a waiter was last served. No wait counts from before that.
    served_at: Duration,
    last_message: String,
}

pub struct Dispatcher {
    hardware: Hardware,
    lists: Vec<WaitList>,
    arrivals: u64,
    released: Arc<Notify>,
}

impl Dispatcher {
    pub fn new(hardware: Hardware) -> Self {
        Self { hardware, lists: Vec::new(), arrivals: 0, released: Arc::default() }
    }

    /// Serves waiters until the queue is dropped.
    pub async fn run(mut self, mut arriving: mpsc::UnboundedReceiver<Waiter>) {
        loop {
            while self.serve_one() {}
            tokio::select! {
                waiter = arriving.recv() => {
                    let Some(waiter) = waiter else { return };
                    self.add(waiter);
                    // Cases that start together, or waited for one engine, arrive in any order.
                    sleep(Duration::from_millis(2)).await;
                    while let Ok(waiter) = arriving.try_recv() {
                        self.add(waiter);
                    }
                }
                () = self.released.notified() => {}
                () = until_change(&self.hardware), if !self.lists.is_empty() => {}
            }
        }
    }

    fn add(&mut self, waiter: Waiter) {
        let known = self.lists.iter().position(|list| list.demand == waiter.demand);
        let at = known.unwrap_or_else(|| {
            self.lists.push(WaitList::new(waiter.demand.clone()));
            self.lists.len() - 1
        });
        self.arrivals += 1;
        let list = &mut self.lists[at];
        list.waiters.insert((waiter.rank, self.arrivals), (waiter, list.blocked_for));
    }

    /// Answers the first waiter that can be answered, and returns false if there is none.
    fn serve_one(&mut self) -> bool {
        self.lists.retain_mut(WaitList::drop_cancelled);
        self.lists.sort_by_key(|list| list.waiters.keys().next().copied());
        let mut claimed = Vec::new();
        let mut first_for_gpus = None;
        for (at, list) in self.lists.iter_mut().enumerate() {
            let Some((first, _)) = list.waiters.values().next() else { continue };
            let offer = match &list.demand {
                Demand::CpuSlot => self.hardware.take_cpu_slot(),
                Demand::Gpus(options) => {
                    first_for_gpus.get_or_insert(at);
                    self.hardware.take_gpus(&first.case, options, &claimed)
                }
            };
            let answer = match offer {
                Ok(Offer::Granted(allocation)) => Ok(allocation.waking(Arc::clone(&self.released))),
                Ok(Offer::Busy(busy)) => match list.wait(&busy, self.hardware.settings.patience) {
                    Ok(()) => {
                        claimed.extend(busy.claim);
                        continue;
                    }
                    Err(error) => Err(error),
                },
                Err(error) => Err(error),
            };
            list.answer(answer);
            if first_for_gpus == Some(at) {
                self.hardware.leave_queue();
            }
            return true;
        }
        let Some(at) = first_for_gpus else {
            self.hardware.leave_queue();
            return false;
        };
        let Err(error) = self.hardware.publish_claims(claimed) else { return false };
        self.lists[at].answer(Err(error));
        true
    }
}

impl WaitList {
    fn new(demand: Demand) -> Self {
        Self {
            demand,
            waiters: BTreeMap::new(),
            blocked_for: Duration::ZERO,
            blocked_since: None,
            served_at: Duration::ZERO,
            last_message: String::new(),
        }
    }

    /// Drops the first waiters if they no longer wait, and returns true if any is left.
    fn drop_cancelled(&mut self) -> bool {
        while self.waiters.values().next().is_some_and(|(waiter, _)| waiter.reply.is_closed()) {
            self.waiters.pop_first();
        }
        !self.waiters.is_empty()
    }

    fn answer(&mut self, answer: Result<Allocation>) {
        if answer.is_ok() {
            self.served_at = self.blocked_for;
            self.blocked_since = None;
        }
        self.last_message.clear();
        if let Some((_, (waiter, _))) = self.waiters.pop_first() {
            // If it has just stopped waiting, the allocation is dropped and so released.
            let _ = waiter.reply.send(answer);
        }
    }

    /// Counts the time that others have kept the first waiter, and fails once it is over `patience`.
    fn wait(&mut self, busy: &Busy, patience: Duration) -> Result<()> {
        let (Demand::Gpus(options), Some((waiter, arrived_at))) =
            (&self.demand, self.waiters.values().next())
        else {
            return Ok(());
        };
        if let Some(since) = self.blocked_since.take() {
            self.blocked_for += since.elapsed();
        }
        let needed = options.first().map_or(1, |option| option.count);
        let mut message = count(needed, "GPU");
        if let Some(obstacle) = busy.obstacles.first() {
            self.blocked_since = Some(Stopwatch::start());
            let waited = self.blocked_for - self.served_at.max(*arrived_at);
            if waited >= patience.max(MIN_PATIENCE) {
                return Err(anyhow!(
                    "{message} did not come free in {}: {}; free {}, or wait longer with --gpu-wait",
                    duration(patience.as_secs_f64()),
                    busy.obstacles.join("; "),
                    if needed == 1 { "one" } else { "them" },
                ));
            }
            message += &format!(": {obstacle}");
        }
        if message != self.last_message {
            (waiter.progress)(Activity::Waiting(message.clone()));
            self.last_message = message;
        }
        Ok(())
    }
}

/// Returns when another process may have changed what is free.
async fn until_change(hardware: &Hardware) {
    let known = hardware.changed_at();
    // A file system's clock is coarse, so a second change soon after may carry the same time.
    let is_recent = |time: SystemTime| time.elapsed().is_ok_and(|age| age < FOLDER_POLL * 2);
    let limit = if known.is_some_and(is_recent) { FOLDER_POLL } else { FULL_POLL };
    let waiting = Stopwatch::start();
    loop {
        sleep(FOLDER_POLL).await;
        if hardware.changed_at() != known || waiting.elapsed() >= limit {
            return;
        }
    }
}

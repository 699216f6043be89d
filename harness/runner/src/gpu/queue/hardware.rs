//! Takes GPUs and CPU slots, in agreement with the other warmcheck processes on the machine.

use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result};

use super::allocation::Allocation;
use super::availability::{Availability, GpuState};
use super::folder::LockFolder;
use super::request::{GpuOption, QueueSettings};
use super::ticket::{self, PostedTicket, Ticket};
use crate::gpu::nvml::Library;
use crate::support::lock::FileLock;

pub struct Hardware {
    pub settings: QueueSettings,
    library: Option<Arc<Library>>,
    cpu_slots: Arc<tokio::sync::Semaphore>,
    /// This process's place in the machine's queue, while any of its cases waits for GPUs.
    waiting: Option<(LockFolder, PostedTicket)>,
}

pub enum Offer {
    Granted(Box<Allocation>),
    Busy(Busy),
}

/// Why a case has to wait.
#[derive(Default)]
pub struct Busy {
    /// The UUIDs that later cases must leave to this one.
    pub claim: Vec<String>,
    /// What others do with the GPUs. It is empty if the case only waits for its own run.
    pub obstacles: Vec<String>,
}

impl Hardware {
    pub fn new(settings: QueueSettings, library: Option<Arc<Library>>) -> Self {
        let slots = settings.cpu_slots.min(tokio::sync::Semaphore::MAX_PERMITS);
        let cpu_slots = Arc::new(tokio::sync::Semaphore::new(slots));
        Self { settings, library, cpu_slots, waiting: None }
    }

    pub fn take_cpu_slot(&self) -> Result<Offer> {
        let Ok(permit) = Arc::clone(&self.cpu_slots).try_acquire_owned() else {
            return Ok(Offer::Busy(Busy::default()));
        };
        let Some(folder) = &self.settings.cpu_lock_folder else {
            return Ok(Offer::Granted(Box::new(Allocation::of_cpu_slot(None, permit))));
        };
        for slot in 0..self.settings.cpu_slots {
            let path = folder.join(format!("job-{}-{slot}", self.settings.run));
            if let Some(lock) = FileLock::try_take(&path)? {
                return Ok(Offer::Granted(Box::new(Allocation::of_cpu_slot(Some(lock), permit))));
            }
        }
        Ok(Offer::Busy(Busy::default()))
    }

    /// Takes GPUs for `case`, leaving alone those that this process's earlier cases have `claimed`.
    pub fn take_gpus(
        &mut self,
        case: &str,
        options: &[GpuOption],
        claimed: &[String],
    ) -> Result<Offer> {
        self.try_take_gpus(case, options, claimed).with_context(|| self.unusable_folder())
    }

    fn try_take_gpus(
        &mut self,
        case: &str,
        options: &[GpuOption],
        claimed: &[String],
    ) -> io::Result<Offer> {
        let run = &self.settings.run;
        let (folder, ours) = match &mut self.waiting {
            Some(waiting) => waiting,
            none => {
                let folder = LockFolder::open(&self.settings.lock_folder)?;
                let wanted = options.iter().flat_map(|option| &option.gpus);
                let ticket =
                    Ticket::new(run, case, false, wanted.map(|gpu| gpu.uuid.clone()).collect());
                let posted = PostedTicket::new(&folder, ticket)?;
                none.insert((folder, posted))
            }
        };
        let mut ahead = ticket::read_all(folder)?;
        ahead.retain(|other| other.holds || other.place < ours.ticket.place);
        ahead.push(Ticket { gpus: claimed.to_vec(), ..ours.ticket.clone() });

        let library = self.library.as_deref();
        let (mut busy, mut is_behind_own_run) = (Busy::default(), false);
        let mut blocked = Vec::new();
        for option in options {
            let mut availability = Availability::read(option, &ahead, run, library);
            let mut taken = Vec::new();
            let free = availability.statuses.iter().filter(|it| it.state == GpuState::Free).count();
            for status in &mut availability.statuses {
                if status.state == GpuState::Free
                    && free >= option.count
                    && taken.len() < option.count
                {
                    match folder.try_lock(status.gpu)? {
                        Some(lock) => taken.push((status.gpu.clone(), lock)),
                        None => status.state = GpuState::Locked,
                    }
                }
            }
            if taken.len() == option.count {
                let uuids = taken.iter().map(|(gpu, _)| gpu.uuid.clone()).collect();
                let ticket = PostedTicket::new(folder, Ticket::new(run, case, true, uuids))?;
                let (gpus, locks) = taken.into_iter().unzip();
                let allocation = Allocation::of_gpus(gpus, locks, ticket, self.library.clone());
                return Ok(Offer::Granted(Box::new(allocation)));
            }
            busy.claim.extend(availability.claim());
            is_behind_own_run |= availability.is_behind_own_run();
            blocked.extend(availability.statuses);
        }
        if !is_behind_own_run {
            // GPUs that others hold are listed first, since they explain the wait.
            blocked.sort_by_key(|status| status.can_come_free() && !status.contested);
            busy.obstacles = blocked.iter().filter_map(|status| status.obstacle(library)).collect();
        }
        Ok(Offer::Busy(busy))
    }

    /// Tells other processes which GPUs our waiting cases claim, and that we are awake.
    pub fn publish_claims(&mut self, claimed: Vec<String>) -> Result<()> {
        let Some((folder, ticket)) = &mut self.waiting else { return Ok(()) };
        ticket.update(folder, claimed).with_context(|| self.unusable_folder())
    }

    /// Gives up this process's place. Its next case starts at the back of the machine's queue.
    pub fn leave_queue(&mut self) {
        self.waiting = None;
    }

    /// Returns when a ticket last came or went, if any of our cases waits for GPUs.
    pub fn changed_at(&self) -> Option<SystemTime> {
        self.waiting.as_ref()?.0.changed_at().ok()
    }

    fn unusable_folder(&self) -> String {
        format!(
            "cannot use the GPU lock folder {}; make it writable by all (chmod 1777), or point \
             WARMCHECK_LOCK_DIR at another for every user",
            self.settings.lock_folder.display()
        )
    }
}

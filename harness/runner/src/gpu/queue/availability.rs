//! Whether a case can have its GPUs now, and what keeps it from them.
//!
//! A waiting case claims every GPU that it could use, and later cases keep off those. So GPUs
//! collect for a case that needs four, and no case holds some while it waits for more.

use model::gpu::{Gpu, size};

use super::request::GpuOption;
use super::ticket::Ticket;
use crate::gpu::nvml::Library;

#[derive(Debug, Clone, PartialEq)]
pub enum GpuState {
    Free,
    /// The GPU is free, but a case that came earlier has claimed it.
    Claimed(Ticket),
    Held(Ticket),
    /// A process that has no ticket holds the GPU's lock.
    Locked,
    /// A program other than warmcheck leaves too little memory.
    Full {
        free: u64,
        needed: u64,
    },
    Broken(String),
}

#[derive(Debug)]
pub struct GpuStatus<'a> {
    pub gpu: &'a Gpu,
    pub state: GpuState,
    /// True if a case of another run holds the GPU, or is ahead of us for it.
    pub contested: bool,
}

/// The state of each GPU of one option.
pub struct Availability<'a> {
    pub statuses: Vec<GpuStatus<'a>>,
    pub count: usize,
}

impl GpuStatus<'_> {
    /// Returns true if this GPU is free, or only held or claimed by other cases.
    pub fn can_come_free(&self) -> bool {
        matches!(self.state, GpuState::Free | GpuState::Claimed(_) | GpuState::Held(_))
    }

    /// Says what keeps us from this GPU, unless it is free.
    pub fn obstacle(&self, library: Option<&Library>) -> Option<String> {
        let gpu = self.gpu;
        Some(match &self.state {
            GpuState::Free => return None,
            GpuState::Claimed(next) => format!("{gpu} is kept for {}", next.owner()),
            GpuState::Held(holder) => format!("{gpu} is held by {}", holder.owner()),
            GpuState::Locked => format!("{gpu} is locked by another process"),
            GpuState::Broken(error) => format!("{gpu} does not answer ({error})"),
            GpuState::Full { free, needed } => {
                let processes = library.map(|library| library.processes(gpu)).unwrap_or_default();
                let mut holders: Vec<_> = processes.into_iter().map(|(_, name)| name).collect();
                if holders.is_empty() {
                    holders.push("a process that the driver does not name".to_owned());
                }
                let (holders, free, needed) = (holders.join(" and "), size(*free), size(*needed));
                format!("{gpu} is held by {holders}, leaving {free} of the {needed} needed")
            }
        })
    }
}

impl<'a> Availability<'a> {
    /// `ahead` holds the tickets of all cases that hold GPUs or come before ours.
    pub fn read(
        option: &'a GpuOption,
        ahead: &[Ticket],
        run: &str,
        library: Option<&Library>,
    ) -> Self {
        // A share above 1 is for vLLM to refuse at once, and not for us to wait for.
        let share = if option.utilization <= 1.0 { option.utilization } else { 0.0 };
        let status = |gpu: &'a Gpu| {
            let rivals: Vec<_> = ahead.iter().filter(|it| it.gpus.contains(&gpu.uuid)).collect();
            let usage = || library.map_or(Ok(None), |library| library.usage(gpu));
            let state = match rivals.iter().find(|rival| rival.holds) {
                Some(&holder) => GpuState::Held(holder.clone()),
                None => match usage()
                    .map(|usage| usage.map(|it| (it.free, (it.total as f64 * share) as u64)))
                {
                    Err(error) => GpuState::Broken(error),
                    Ok(Some((free, needed))) if free < needed => GpuState::Full { free, needed },
                    Ok(_) => {
                        rivals.first().map_or(GpuState::Free, |&it| GpuState::Claimed(it.clone()))
                    }
                },
            };
            GpuStatus { gpu, state, contested: rivals.iter().any(|rival| rival.run != run) }
        };
        Self { statuses: option.gpus.iter().map(status).collect(), count: option.count }
    }

    /// Returns the UUIDs that later cases must leave to us. It claims nothing if too few GPUs can
    /// come free, so that those serve other cases.
    pub fn claim(&self) -> Vec<String> {
        let coming = self.statuses.iter().filter(|status| status.can_come_free());
        let uuids: Vec<String> = coming.map(|status| status.gpu.uuid.clone()).collect();
        if uuids.len() >= self.count { uuids } else { Vec::new() }
    }

    /// Returns true if only other cases of this run keep us waiting.
    pub fn is_behind_own_run(&self) -> bool {
        self.statuses.iter().filter(|it| it.can_come_free() && !it.contested).count() >= self.count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a GPU: free, held by our run or by another, or full of someone's memory.
    fn decide(letters: &str, count: usize) -> (usize, bool) {
        let gpu = Gpu::sample(0, "L40S");
        let status = |letter| {
            let state = match letter {
                'f' => GpuState::Free,
                'm' => GpuState::Full { free: 0, needed: 1 },
                _ => GpuState::Held(Ticket::default()),
            };
            GpuStatus { gpu: &gpu, state, contested: letter == 'a' }
        };
        let availability = Availability { statuses: letters.chars().map(status).collect(), count };
        (availability.claim().len(), availability.is_behind_own_run())
    }

    #[test]
    fn a_case_claims_only_what_it_could_use() {
        for (letters, claimed) in [("ffoa", 4), ("ffoam", 4), ("fffm", 0)] {
            assert_eq!(decide(letters, 4).0, claimed, "{letters}");
        }
    }

    #[test]
    fn only_waiting_for_others_uses_up_patience() {
        for (letters, count, own) in [("oa", 1, true), ("am", 1, false), ("oofa", 4, false)] {
            assert_eq!(decide(letters, count).1, own, "{letters}");
        }
    }
}

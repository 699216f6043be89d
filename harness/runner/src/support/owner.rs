//! The process that made a container or a Pod, and whether it still runs.

use super::process::running;

#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Owner {
    host: String,
    user: u32,
    boot: String,
    /// A process id means something only within its namespace.
    namespace: String,
    pid: u32,
    started: u64,
}

impl Owner {
    pub fn this_process() -> Self {
        let pid = std::process::id();
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let namespace = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
        Self {
            host: model::support::places::host_name(),
            user: nix::unistd::getuid().as_raw(),
            boot: boot.trim().to_owned(),
            namespace: namespace.display().to_string(),
            pid,
            started: running(pid).map_or(0, |process| process.started),
        }
    }

    /// Cloned machines share a name, so only this shows that two owners are on one machine.
    pub fn shares_boot_with(&self, other: &Self) -> bool {
        self.boot == other.boot
    }

    /// Returns true only if this owner is the same user as `us`, and has surely ended.
    pub fn is_gone(&self, us: &Self) -> bool {
        let has_ended = || running(self.pid).is_none_or(|process| process.started != self.started);
        (self.host == us.host && self.user == us.user)
            && (self.boot != us.boot || (self.namespace == us.namespace && has_ended()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_dead_runs_are_gone() {
        let us = Owner::this_process();
        let dead = Owner { started: us.started + 1, ..us.clone() };
        assert!(!us.is_gone(&us));
        assert!(dead.is_gone(&us), "its id was reused");
        assert!(Owner { boot: "earlier".into(), ..us.clone() }.is_gone(&us));
        assert!(!Owner { user: us.user + 1, ..dead.clone() }.is_gone(&us));
        assert!(!Owner { host: "elsewhere".into(), ..dead.clone() }.is_gone(&us));
        assert!(!Owner { namespace: "pid:[1]".into(), ..dead }.is_gone(&us));
    }
}

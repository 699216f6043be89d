//! The ways in which a server fails as a whole.

use std::time::Duration;

use nix::sys::signal::Signal;

use crate::BootPhase;
use crate::support::text::duration;

#[derive(Debug, Clone, PartialEq)]
pub enum ServerFailure {
    Exited(ServerExit),
    /// The log says that the engine is dead, though the API server lives on.
    EngineDead,
    TimedOut {
        limit: Duration,
        phase: BootPhase,
    },
    Stalled {
        limit: Duration,
        phase: BootPhase,
        /// True if the log's last news was that a kernel is being built.
        is_building_kernel: bool,
    },
    /// /health answers 200 while the engine does nothing.
    Frozen,
    /// /health answers with an error, which the text gives.
    Unhealthy(String),
    /// /health does not answer at all. The text says what happened instead.
    Unreachable(String),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ServerExit {
    /// Even status 0 is a crash: vLLM exits with it after its engine dies.
    Status(i64),
    Signal(i32),
    /// The kernel killed the server because the machine's RAM ran out.
    OutOfMemory,
    /// A setup command failed, so vLLM never started.
    SetupFailed,
}

impl ServerFailure {
    /// Returns true if the log should be searched for a cause of death.
    pub fn is_death(&self) -> bool {
        matches!(self, Self::Exited(_) | Self::EngineDead)
    }

    pub fn is_hang(&self) -> bool {
        matches!(
            self,
            Self::TimedOut { .. } | Self::Stalled { .. } | Self::Frozen | Self::Unreachable(_)
        )
    }

    pub fn hint(&self) -> Option<&'static str> {
        match self {
            Self::Exited(ServerExit::OutOfMemory) => Some(
                "This is RAM, not the GPU's memory. In a Pod, the template's memory limit bounds it.",
            ),
            Self::Exited(ServerExit::Signal(9)) => {
                Some("The kernel does this when RAM runs out; see `dmesg`.")
            }
            Self::TimedOut { .. } => Some("If this boot is slow but sound, raise `timeouts.boot`."),
            Self::Stalled { is_building_kernel: true, .. } => Some(
                "FlashInfer was building a kernel. Set the engine's `download_kernels = true`, or raise `timeouts.stall`.",
            ),
            Self::Stalled { .. } => {
                Some("If this step is silent but sound, raise `timeouts.stall`.")
            }
            Self::Frozen => Some(
                "Run reproduce.sh, and `py-spy dump` on the engine core to see where it is stuck.",
            ),
            _ => None,
        }
    }
}

impl std::fmt::Display for ServerFailure {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let time = |limit: &Duration| duration(limit.as_secs_f64());
        match self {
            Self::Exited(ServerExit::Status(status)) => write!(out, "the server exited with status {status}"),
            Self::Exited(ServerExit::Signal(number)) => match Signal::try_from(*number) {
                Ok(signal) => write!(out, "the server was killed by {signal}"),
                Err(_) => write!(out, "the server was killed by signal {number}"),
            },
            Self::Exited(ServerExit::OutOfMemory) => out.write_str("the container ran out of memory and was killed"),
            Self::Exited(ServerExit::SetupFailed) => out.write_str("the server exited as if its setup had failed"),
            Self::EngineDead => out.write_str("the engine died"),
            Self::TimedOut { limit, phase } => {
                write!(out, "the boot timed out after {}, while {}", time(limit), phase.label())
            }
            Self::Stalled { limit, phase, .. } => {
                write!(out, "the boot stalled while {}: no progress for {}", phase.label(), time(limit))
            }
            Self::Frozen => out.write_str(
                "the engine is frozen: /health answers 200, but a request timed out and no token moves",
            ),
            Self::Unhealthy(why) | Self::Unreachable(why) => write!(out, "the server is not healthy: {why}"),
        }
    }
}

//! The ways in which a server fails by itself.

use std::time::Duration;

use nix::sys::signal::Signal;

use crate::outcome::BootPhase;
use crate::support::text::duration;

#[derive(Debug, Clone, PartialEq)]
pub enum Ending {
    /// Even status 0 is a crash: vLLM exits so after its engine dies.
    Exited(i64),
    Signalled(i32),
    OutOfHostMemory,
    /// The log says so, though the API server lives on.
    EngineDead,
    TimedOut {
        limit: Duration,
        phase: BootPhase,
    },
    Stalled {
        limit: Duration,
        phase: BootPhase,
    },
    /// /health answers 200 while the engine does nothing.
    Frozen,
    /// What /health did instead of answering 200.
    Unhealthy(String),
}

impl Ending {
    /// Whether the log should be searched for a cause of death.
    pub fn is_death(&self) -> bool {
        matches!(
            self,
            Self::Exited(_) | Self::Signalled(_) | Self::OutOfHostMemory | Self::EngineDead
        )
    }

    pub fn hint(&self) -> Option<&'static str> {
        match self {
            Self::OutOfHostMemory => Some("This is the machine's RAM, not the GPU's memory."),
            Self::Signalled(9) => Some("The kernel does this when RAM runs out; see `dmesg`."),
            Self::TimedOut { .. } => Some("If this boot is slow but sound, raise `timeouts.boot`."),
            Self::Stalled { .. } => {
                Some("If this step is silent but sound, raise `timeouts.stall`.")
            }
            Self::Frozen => Some("If the request is slow but sound, raise `timeouts.request`."),
            _ => None,
        }
    }
}

impl std::fmt::Display for Ending {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let time = |limit: &Duration| duration(limit.as_secs_f64());
        match self {
            Self::Exited(status) => write!(out, "the server exited with status {status}"),
            Self::Signalled(number) => match Signal::try_from(*number) {
                Ok(signal) => write!(out, "the server was killed by {signal}"),
                Err(_) => write!(out, "the server was killed by signal {number}"),
            },
            Self::OutOfHostMemory => out.write_str("the container ran out of memory and was killed"),
            Self::EngineDead => out.write_str("the engine died"),
            Self::TimedOut { limit, phase } => {
                write!(out, "the boot timed out after {}, while {}", time(limit), phase.label())
            }
            Self::Stalled { limit, phase } => {
                write!(out, "the boot stalled while {}: no progress for {}", phase.label(), time(limit))
            }
            Self::Frozen => out.write_str(
                "the engine is frozen: /health answers 200, but a request timed out and no token moves",
            ),
            Self::Unhealthy(why) => write!(out, "the server is not healthy: {why}"),
        }
    }
}

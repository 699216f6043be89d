//! Names a signal from outside as the cause of a death, where the errors only follow from it.

use model::RootCause;
use model::support::text::one_line;

use super::failure::{CauseRank, LoggedError};
use super::wording::events::{engine_signal, says_server_is_signalled};
use super::wording::failures::Role;

const BOOT_HINT: &str = "The boot was stopped from outside. Give it longer: look at the start-up probe, \
                         or the job's time limit.";
const ENGINE_HINT: &str = "Something stopped the engine's process and not its API server. Look for a \
                           `kill` or `pkill`, a supervisor, or a guard on memory such as earlyoom.";

#[derive(Clone, Default)]
pub struct Signals {
    /// The line at which the API server got a signal.
    server: Option<u64>,
    /// The line at which the engine got one, and its name.
    engine: Option<(u64, String)>,
}

impl Signals {
    pub fn note(&mut self, text: &str, number: u64) {
        if says_server_is_signalled(text) {
            self.server.get_or_insert(number);
        } else if let Some(name) = engine_signal(text) {
            self.engine.get_or_insert_with(|| (number, one_line(name, 20)));
        }
    }

    /// Returns the signal as the cause, unless `best`, the best of the logged errors, says more.
    pub fn cause_in_place_of(
        &self,
        best: Option<&LoggedError>,
        is_ready: bool,
    ) -> Option<RootCause> {
        let (line, message, hint) = match (self.server, &self.engine) {
            (Some(line), engine) if !is_ready => {
                let name = engine.as_ref().map_or("SIGTERM or SIGINT", |(_, name)| name);
                (line, format!("The server received {name} before it was ready."), BOOT_HINT)
            }
            // An API server that fails stops its engine before it prints its own exception.
            (None, Some((line, name))) if is_ready && best.is_none_or(only_saw_a_death) => {
                (*line, format!("The engine core received {name}."), ENGINE_HINT)
            }
            _ => return None,
        };
        let came_first = best.is_none_or(|error| line < error.finding.line);
        came_first.then(|| RootCause {
            message,
            line,
            hint: Some(hint.to_owned()),
            ..RootCause::default()
        })
    }
}

fn only_saw_a_death(error: &LoggedError) -> bool {
    error.cause_rank >= CauseRank::ProcessGone && error.role != Some(Role::Timeout)
}

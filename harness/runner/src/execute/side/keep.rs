//! `--keep`: leaves the server of a red case up, for a person to look at.

use model::{MachineFault, NotRun, ServerFailure};

use super::{BootContext, SideRunner, StopReason};
use crate::execute::observer::Observer;
use crate::execute::server::Server;

impl StopReason {
    /// Returns true if the case is over, and there is still a server to look at.
    pub(super) fn leaves_a_server(&self) -> bool {
        match self {
            Self::CaseEnded(seen) => {
                !seen.was_interrupted && !seen.failure.as_ref().is_some_and(ServerFailure::is_death)
            }
            other => matches!(other, Self::Probed(None)),
        }
    }
}

impl SideRunner<'_> {
    /// Ends the current case while its server runs. If the case is red, the server stays until Ctrl-C.
    pub(super) async fn end_and_keep(
        &mut self,
        mut server: Server,
        reason: StopReason,
        boot: &BootContext,
        observer: &mut dyn Observer,
    ) -> Result<(), NotRun> {
        let log = server.log_so_far().await.map_err(MachineFault::of);
        let observation = log.map(|log| match (reason, self.probing.take()) {
            (StopReason::CaseEnded(seen), _) => self.observe_case(boot, *seen, log),
            (_, probing) => {
                let mut probing = probing.expect("no boot is shared, so the probes have ended");
                probing.end_boot(log, None);
                probing.finish()
            }
        });
        let is_red = observation.map(|it| self.end_case(it, observer));
        if is_red == Ok(true) {
            let (name, url) = (&boot.first_case, server.base_url());
            self.executor
                .notice(&format!("the server of {name} stays up at {url}; Ctrl-C stops it"));
            let life = server.while_alive(std::future::pending::<()>());
            if self.executor.unless_interrupted(life).await.is_ok() {
                self.executor.notice(&format!("the server of {name} has died"));
            }
        }
        // The case has been judged, so nothing that happens now can bear on it.
        let _ = server.stop(None, false).await;
        Ok(is_red.map(drop)?)
    }
}

//! Launches the server of a side's current case.

use std::time::Duration;

use model::{MachineFault, NotRun};

use super::{BootContext, SideRunner};
use crate::backend::{Launch, NoSuchHardware};
use crate::execute::observer::{Observer, Purpose};
use crate::execute::probing::Probing;
use crate::execute::server::Server;
use crate::gpu::Allocation;
use crate::plan::PlannedCase;

impl SideRunner<'_> {
    pub(super) async fn start(
        &self,
        boot: &mut BootContext,
        allocation: &Allocation,
        observer: &mut dyn Observer,
    ) -> Result<Server, NotRun> {
        let executor = self.executor;
        if executor.interrupt.is_cancelled() {
            return Err(NotRun::Interrupted);
        }
        let (case, backend) = (&self.current_case(boot), &*self.prepared.backend);
        if let Some(side) = observer.side_name(self.side) {
            let engine = &backend.engine().build.requested;
            executor.notice(&format!("{} on {engine}, as {side}", case.name));
        }
        let checks = self.remaining.iter().map(PlannedCase::longest_checks);
        let launch = Launch {
            case,
            gpus: &boot.gpus,
            job_gpu: allocation.gpus().first(),
            is_compared: self.purpose == Purpose::Compare,
            longest_life: checks.fold(case.timeouts.boot, Duration::saturating_add),
            empty_compile_cache: match self.purpose {
                Purpose::Run => false,
                Purpose::Retry => executor.settings.cold,
                Purpose::Compare => true,
            },
            offline: executor.settings.offline,
            secrets: &executor.secrets,
            progress: &executor.progress(&case.name),
            interrupt: &executor.interrupt,
        };
        let started = if backend.can_abandon_start() {
            executor.unless_interrupted(backend.start(&launch)).await?
        } else {
            backend.start(&launch).await
        };
        let mut started = match started {
            Ok(started) => started,
            Err(_) if executor.interrupt.is_cancelled() => return Err(NotRun::Interrupted),
            Err(error) if error.is::<NoSuchHardware>() => {
                boot.gpus.clear();
                return Err(NotRun::Skipped(error.to_string()));
            }
            Err(error) => return Err(MachineFault::of(error).into()),
        };
        boot.discovered = started.discovered.take();
        if let Some(discovered) = &boot.discovered {
            boot.gpus = discovered.gpus.clone();
        }
        boot.is_forwarded = started.instance.is_forwarded();
        boot.is_ours = started.instance.is_ours();
        boot.launch_script = std::mem::take(&mut started.script);
        boot.notes = std::mem::take(&mut started.notes);
        let mut log_path = observer.log_path(self.side, &case.name);
        if let Some(probe) = self.probing.as_ref().and_then(Probing::needs_boot_after) {
            log_path.set_extension(format!("after-{probe}.log"));
        }
        let expected = self.expected_errors.clone();
        let server = Server::watch(started, case, &log_path, expected, &executor.secrets);
        Ok(server.await.map_err(MachineFault::of)?)
    }
}

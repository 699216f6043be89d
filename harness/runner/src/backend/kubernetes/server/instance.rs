//! A server's running Pod.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, bail};
use async_trait::async_trait;
use model::ServerExit;

use super::control::Control;
use super::log::PodLog;
use super::tunnel::Tunnel;
use crate::backend::interface::{CompileGauge, Instance, MemoryGauge};
use crate::backend::kubernetes::pod::Pod;
use crate::backend::kubernetes::state::PodState;
use crate::support::clock;

/// A node reports the end of a container within seconds, or of an evicted one after its grace period.
const TIME_TO_REPORT_END: Duration = Duration::from_secs(45);
const STOPPED: &str = "something other than warmcheck stopped the Pod; run the case again";
const GAP_FIX: &str =
    "run the case again; if the server logs very much, raise kubelet's containerLogMaxSize";
const NO_RUNTIME: &str = "nvidia-smi saw none in the Pod either; where NVIDIA's runtime is not the \
                          default, set `runtimeClassName: nvidia` in the template";

pub struct PodInstance {
    pod: Pod,
    log: PodLog,
    control: Arc<Control>,
    tunnel: Tunnel,
    /// True if the Pod asked for GPUs, and nvidia-smi listed none.
    may_lack_gpus: bool,
    is_stopped: bool,
    /// Why the log once could not be read up to the present, if it could not.
    lag: OnceLock<String>,
}

impl PodInstance {
    pub fn new(
        pod: Pod,
        log: PodLog,
        control: Arc<Control>,
        tunnel: Tunnel,
        may_lack_gpus: bool,
    ) -> Self {
        Self { pod, log, control, tunnel, may_lack_gpus, is_stopped: false, lag: OnceLock::new() }
    }

    /// Waits for all that the server has written. Returns true if the Pod is running and undisturbed.
    async fn read_up_to_now(&self) -> bool {
        let asked = tokio::select! {
            biased;
            _ = self.log.until(|state| state.is_complete()) => return false,
            asked = self.control.status() => asked,
        };
        match asked {
            Ok(status) => {
                if !self.log.reach(status.lines).await {
                    self.lag.get_or_init(|| "Kubernetes stopped delivering the log".to_owned());
                }
                !status.is_terminated
            }
            Err(error) => {
                self.lag.get_or_init(|| format!("{error:#}"));
                false
            }
        }
    }

    /// Fails unless the server ended by itself, and its log runs to that end.
    async fn verify_end(&self) -> Result<()> {
        let code = match clock::timeout(TIME_TO_REPORT_END, self.pod.ended()).await {
            Some(PodState::Exited { code, .. }) => code,
            Some(PodState::Removed(why)) => bail!(why),
            _ => {
                let why =
                    self.lag.get().map_or("Kubernetes does not say why it stopped", String::as_str);
                bail!("lost touch with the Pod: {why}; run the case again")
            }
        };
        let log =
            clock::timeout(TIME_TO_REPORT_END, self.log.until(|state| state.is_complete())).await;
        let why = match log.and_then(|log| log.exit) {
            // The kernel kills without warning, and the log is not what shows this failure.
            _ if self.server_exit() == ServerExit::OutOfMemory => return Ok(()),
            Some(exit) if exit.is_terminated => STOPPED.to_owned(),
            Some(_) => return self.verify_no_gap(),
            None => format!(
                "the Pod exited with status {code}, and the end of its log is missing; {GAP_FIX}"
            ),
        };
        bail!(self.pod.ended_by_node().await.unwrap_or(why))
    }

    fn verify_no_gap(&self) -> Result<()> {
        match self.log.state().lost {
            0 => Ok(()),
            lost => bail!(
                "the log has a gap, so errors may be missing: Kubernetes lost {lost} of its lines; {GAP_FIX}"
            ),
        }
    }

    fn server_exit(&self) -> ServerExit {
        match (&self.pod.status.borrow().state, self.log.state().exit) {
            (PodState::Exited { reason, .. }, _) if reason == "OOMKilled" => {
                ServerExit::OutOfMemory
            }
            (_, Some(exit)) if exit.is_out_of_memory => ServerExit::OutOfMemory,
            (_, Some(exit)) if exit.status < 0 => ServerExit::Signal(-exit.status),
            (_, Some(exit)) => ServerExit::Status(exit.status.into()),
            // `verify_undisturbed` says what happened instead.
            (_, None) => ServerExit::Status(-1),
        }
    }
}

#[async_trait]
impl Instance for PodInstance {
    async fn exited(&mut self) -> ServerExit {
        tokio::select! {
            _ = self.log.until(|state| state.is_complete()) => {}
            state = self.pod.ended() => {
                if !matches!(state, PodState::Removed(_)) {
                    self.log.until(|state| state.is_complete()).await;
                }
            }
        }
        self.server_exit()
    }

    async fn stop(&mut self, grace: Duration) {
        self.is_stopped = true;
        // `remove` tries again, and after it the watchdog.
        let _ = self.pod.delete(grace).await;
    }

    async fn remove(self: Box<Self>) {
        self.pod.remove().await;
    }

    async fn flush_log(&self) {
        if !self.is_stopped {
            self.read_up_to_now().await;
        }
    }

    fn log_delay(&self) -> Duration {
        Duration::from_millis(1)
    }

    async fn verify_undisturbed(&self, has_failed_request: bool) -> Result<()> {
        let is_running = !self.pod.status.borrow().state.has_ended() && self.read_up_to_now().await;
        if !is_running {
            return self.verify_end().await;
        }
        self.verify_no_gap()?;
        if let Some(why) = self.lag.get() {
            bail!(
                "the log could not be read in time, so errors may be missing: {why}; run the case again"
            );
        }
        if let Some(why) = self.tunnel.failure(has_failed_request) {
            bail!("the port-forward to the Pod failed: {why}; run the case again");
        }
        Ok(())
    }

    fn is_forwarded(&self) -> bool {
        true
    }

    fn download_gauge(&self) -> Option<Box<dyn Fn() -> u64 + Send + Sync>> {
        let control = Arc::clone(&self.control);
        Some(Box::new(move || control.downloaded_bytes()))
    }

    fn compile_gauge(&self) -> Option<Box<dyn CompileGauge>> {
        Some(Box::new(Arc::clone(&self.control)))
    }

    fn why_no_gpu(&self) -> Option<&'static str> {
        self.may_lack_gpus.then_some(NO_RUNTIME)
    }

    fn memory_gauge(&self) -> Result<Box<dyn MemoryGauge>, &'static str> {
        Ok(Box::new(Arc::clone(&self.control)))
    }
}

#[async_trait]
impl MemoryGauge for Arc<Control> {
    async fn bytes(&mut self) -> Option<u64> {
        self.status().await.ok()?.memory_bytes
    }
}

#[async_trait]
impl CompileGauge for Arc<Control> {
    async fn has_written_within(&self, period: Duration) -> bool {
        self.seconds_since_compiling().await.is_some_and(|seconds| seconds < period.as_secs_f64())
    }
}

//! Watches one running server, on any back end: its log, its health and its end.

mod capture;
mod drafts;
mod monitor;
mod readiness;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use capture::LogCapture;
use drafts::DraftCounter;
use futures_util::future::OptionFuture;
use log::Mark;
use model::support::secrets::Secrets;
use model::{ApiSurface, CapturedLog, Progress, ServerFailure};
pub use monitor::{Monitor, heartbeat};
use suite::{Case, Timeouts};
use tokio::sync::OnceCell;

use crate::backend::{Instance, MemoryGauge, Started};
use crate::support::clock;

/// How long a server may take to exit once it is asked to.
const GRACE: Duration = Duration::from_secs(5);
/// How long a server whose engine is dead may go on logging why.
const TIME_TO_LOG_CAUSE: Duration = Duration::from_secs(3);
/// The log of a stopped server ends by itself, but a busy Docker can take seconds to deliver it.
const TIME_TO_END_LOG: Duration = Duration::from_secs(15);
/// A log that has been quiet for this long holds all that the server has written.
const QUIET: Duration = Duration::from_millis(10);

pub struct Server {
    instance: Box<dyn Instance>,
    /// `None` for a running server whose log warmcheck cannot see.
    log: Option<LogCapture>,
    monitor: Monitor,
    section: usize,
    /// True once anything has gone wrong that a broken connection could explain.
    pub has_failed_request: bool,
    /// The version and the routes, which are the same for every case.
    identity: Arc<OnceCell<(Option<String>, BTreeSet<String>)>>,
    drafts: Arc<DraftCounter>,
}

impl Server {
    /// Begins to watch a started server, and writes its log to `log_path`. If that cannot be done,
    /// the server is stopped again.
    pub async fn watch(
        started: Started,
        case: &Case,
        log_path: &Path,
        expected_errors: Vec<String>,
        secrets: &Secrets,
    ) -> Result<Self> {
        let Started { mut instance, base_url, output, .. } = started;
        let log =
            output.map(|output| LogCapture::start(output, log_path, expected_errors, secrets));
        match (log.transpose(), Monitor::new(base_url, case)) {
            (Ok(log), Ok(monitor)) => Ok(Self {
                instance,
                log,
                monitor,
                section: 0,
                has_failed_request: false,
                identity: Arc::default(),
                drafts: Arc::default(),
            }),
            (Err(error), _) | (_, Err(error)) => {
                instance.stop(Duration::ZERO).await;
                instance.remove().await;
                Err(error)
            }
        }
    }

    pub fn base_url(&self) -> &str {
        &self.monitor.base_url
    }

    pub fn is_ours(&self) -> bool {
        self.instance.is_ours()
    }

    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    pub fn memory_gauge(&self) -> Result<Box<dyn MemoryGauge>, &'static str> {
        self.instance.memory_gauge()
    }

    pub fn verify_port(&self) -> Result<()> {
        self.instance.verify_port()
    }

    /// Waits until /health answers. `downloaded` counts the bytes of the model that have arrived.
    pub async fn until_ready(
        &mut self,
        timeouts: Timeouts,
        downloaded: impl Fn() -> u64,
        progress: &Progress,
    ) -> Result<(), ServerFailure> {
        let Self { instance, log, monitor, .. } = self;
        let gauge = instance.download_gauge();
        let downloaded = move || gauge.as_ref().map_or_else(&downloaded, |gauge| gauge());
        let compiling = instance.compile_gauge();
        match log {
            Some(log) if instance.is_ours() => tokio::select! {
                biased;
                failure = until_dead(&mut **instance, Some(log)) => return Err(failure),
                healthy = readiness::until_healthy(monitor, log) => healthy?,
                overdue = readiness::until_overdue(log, timeouts, downloaded, compiling, progress) => {
                    // A server whose log says that it is up has not stalled; its /health is at fault.
                    if log.status().ready && let Err(error) = monitor.health().await {
                        return Err(error.into());
                    }
                    return Err(overdue);
                }
            },
            _ => {
                readiness::until_reachable(monitor, timeouts).await?;
                // Tokens that a running server drafted for earlier clients must not count for this case.
                self.drafts.rise(&monitor.metrics().await.unwrap_or_default());
            }
        }
        self.read_log(Duration::ZERO, Some(Mark::Ready)).await;
        Ok(())
    }

    /// Returns the output of `work`, unless the server dies first.
    pub async fn while_alive<T>(
        &mut self,
        work: impl Future<Output = T>,
    ) -> Result<T, ServerFailure> {
        tokio::select! {
            output = work => Ok(output),
            failure = until_dead(&mut *self.instance, self.log.as_ref()) => Err(failure),
        }
    }

    /// Fails unless the server is alive. After an `unanswered` request, its engine must be moving too.
    pub async fn verify_alive(&mut self, unanswered: bool) -> Result<(), ServerFailure> {
        let Self { instance, log, monitor, .. } = self;
        let healthy = async {
            if let Err(error) = monitor.health().await {
                // Its exit, or its log, will say more than a refused connection does.
                clock::sleep(TIME_TO_LOG_CAUSE).await;
                monitor.health().await.map_err(|_| error)?;
            }
            if log.as_ref().is_some_and(|log| log.status().dying) {
                std::future::pending::<()>().await;
            }
            if unanswered && monitor.is_frozen().await {
                return Err(ServerFailure::Frozen);
            }
            Ok(())
        };
        tokio::select! {
            biased;
            failure = until_dead(&mut **instance, log.as_ref()) => Err(failure),
            healthy = healthy => healthy,
        }
    }

    /// Asks the server for its version, routes and metrics.
    pub fn describe(&self) -> impl Future<Output = (Option<String>, ApiSurface)> + use<> {
        let (monitor, identity) = (self.monitor.clone(), Arc::clone(&self.identity));
        let counter = Arc::clone(&self.drafts);
        let logged_routes = self.log.as_ref().and_then(LogCapture::routes);
        async move {
            let ask = async || match logged_routes {
                // vLLM takes over a second to make its /openapi.json, and holds the GPU meanwhile.
                Some(routes) => (monitor.version().await, routes),
                None => (monitor.version().await, monitor.routes().await),
            };
            let (version, routes) = identity.get_or_init(ask).await.clone();
            let exposition = monitor.metrics().await.unwrap_or_default();
            let (metrics, drafts) = (monitor::metric_names(&exposition), counter.rise(&exposition));
            (version, ApiSurface { routes, metrics, drafts })
        }
    }

    /// Starts a new section of the log, and returns its number.
    pub async fn begin_section(&mut self) -> usize {
        self.section += 1;
        self.read_log(Duration::ZERO, Some(Mark::Section(self.section))).await;
        self.section
    }

    pub async fn read_log_until_quiet(&self, quiet: Duration) {
        self.read_log(quiet, None).await;
    }

    async fn read_log(&self, quiet: Duration, mark: Option<Mark>) {
        if let Some(log) = &self.log {
            self.instance.flush_log().await;
            log.read_until_quiet(quiet.max(self.instance.log_delay()), mark).await;
        }
    }

    /// Reports on the log up to now, while the server goes on.
    pub async fn log_so_far(&self) -> Result<Option<CapturedLog>> {
        self.instance.verify_undisturbed(self.has_failed_request).await?;
        let Some(log) = &self.log else { return Ok(None) };
        log.so_far(QUIET.max(self.instance.log_delay())).await.map(Some)
    }

    /// Ends everything that the server started, and reports on its log up to now. Only a server that
    /// is `idle` gets time to exit, since one that is booting or stuck ignores SIGTERM.
    pub async fn stop(
        mut self,
        failure: Option<&ServerFailure>,
        idle: bool,
    ) -> Result<Option<CapturedLog>> {
        let mark =
            if failure.is_some_and(ServerFailure::is_death) { Mark::Died } else { Mark::Stop };
        let undisturbed = self.instance.verify_undisturbed(self.has_failed_request).await;
        if let Some(log) = &self.log {
            log.read_until_quiet(QUIET.max(self.instance.log_delay()), Some(mark)).await;
        }
        let grace = if idle && failure.is_none() { GRACE } else { Duration::ZERO };
        self.instance.stop(grace).await;
        if self.is_ours() {
            self.read_log(TIME_TO_END_LOG, None).await;
        }
        let captured = OptionFuture::from(self.log.map(LogCapture::finish)).await.transpose();
        let why_no_gpu = self.instance.why_no_gpu();
        self.instance.remove().await;
        let captured = undisturbed.and(captured)?;
        if let Some(why) = why_no_gpu
            && let Some(cause) = captured.as_ref().and_then(|log| log.report.root_cause.as_ref())
            && log::says_no_gpu(&cause.text())
        {
            bail!("vLLM found no GPU: {why}");
        }
        Ok(captured)
    }
}

/// Returns when the server has exited, or its log says that its engine is dead.
async fn until_dead(instance: &mut dyn Instance, log: Option<&LogCapture>) -> ServerFailure {
    let engine_dead = async {
        let Some(log) = log else { return std::future::pending().await };
        log.until(|status| status.dying).await;
        clock::sleep(TIME_TO_LOG_CAUSE).await;
    };
    tokio::select! {
        biased;
        exit = instance.exited() => ServerFailure::Exited(exit),
        () = engine_dead => ServerFailure::EngineDead,
    }
}

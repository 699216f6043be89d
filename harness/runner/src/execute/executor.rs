//! What all jobs of one command share, and the two steps before a boot: prepare and allocate.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use model::support::secrets::Secrets;
use model::{Activity, Event, Events, MachineFault, NotRun, ProbeChoice, Progress};
use pep440_rs::Version;
use serde::{Deserialize, Serialize};
use suite::{Case, Engine};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use crate::backend::{Backend, Preparation, Site, ThisMachine};
use crate::engine::weights::{self, Fetch};
use crate::engine::{self, COMPILE, Cache, Eviction, Pins};
use crate::gpu::{Allocation, Demand, GpuOption, Inventory, Queue, QueueSettings};
use crate::plan::{self, PlannedCase};
use crate::support::clock::{self, Stopwatch};
use crate::support::semaphore::Semaphore;

/// This many keep a large machine's GPUs busy without thrashing its disk.
const CONCURRENT_INSTALLS: usize = 8;
const CONCURRENT_DOWNLOADS: usize = 4;

/// A failure is remembered too, so that twenty cases do not try one broken download twenty times.
type PreparedOnce = Arc<OnceCell<Result<Arc<dyn Backend>, MachineFault>>>;

/// How a command uses the machine.
#[derive(Clone, Serialize, Deserialize)]
pub struct ExecutorSettings {
    pub gpu_wait: Duration,
    pub gpu_lock_folder: PathBuf,
    /// How many servers without a GPU run at once.
    pub cpu_slots: usize,
    /// True if other processes run cases of the same run, as under nextest.
    pub shares_cpu_slots: bool,
    pub offline: bool,
    /// True if each engine's compile cache is dropped before its first boot.
    pub cold: bool,
    pub pins: Option<PathBuf>,
    /// True if the server of a case that is red stays up until the command is interrupted.
    #[serde(skip)]
    pub keeps_failed: bool,
    /// The value of `--probes`, which overrides every case's.
    pub probes: Option<ProbeChoice>,
    /// The cache is shrunk to this many bytes when the command ends. A Slurm job is not told, since
    /// it could remove what a later job needs.
    #[serde(skip)]
    pub cache_limit: Option<u64>,
    #[serde(skip, default = "ThisMachine::site")]
    pub site: Arc<dyn Site>,
}

pub struct Executor {
    pub settings: ExecutorSettings,
    pub inventory: Inventory,
    pub secrets: Secrets,
    pub cache: Cache,
    pub interrupt: CancellationToken,
    events: Events,
    backends: Mutex<HashMap<Engine, PreparedOnce>>,
    installs: Semaphore,
    queue: Queue,
    downloads: Semaphore,
    swept: OnceCell<()>,
}

/// A server whose engine and weights are on this machine.
pub struct PreparedServer {
    pub backend: Arc<dyn Backend>,
    pub version: Option<Version>,
    /// Why the weights could not be fetched ahead, if they could not.
    pub fetch_error: Option<String>,
    pub seconds: f64,
}

impl Executor {
    pub fn new(
        settings: ExecutorSettings,
        inventory: Inventory,
        secrets: Secrets,
        events: Events,
        interrupt: CancellationToken,
    ) -> Result<Arc<Self>> {
        let secrets = secrets.with(settings.site.secrets());
        let inventory = settings.site.usable_gpus(inventory);
        let pins = settings.pins.as_deref().map(Pins::load).transpose()?.unwrap_or_default();
        let cache = Cache { pins: Arc::new(pins), ..Cache::open(settings.offline) };
        let queue_settings = QueueSettings {
            lock_folder: settings.gpu_lock_folder.clone(),
            run: cache.run.clone(),
            patience: settings.gpu_wait,
            cpu_slots: settings.cpu_slots,
            cpu_lock_folder: settings.shares_cpu_slots.then(|| cache.root.join("locks")),
        };
        Ok(Arc::new(Self {
            backends: Mutex::default(),
            installs: Semaphore::new(CONCURRENT_INSTALLS),
            queue: Queue::start(queue_settings, &inventory),
            downloads: Semaphore::new(CONCURRENT_DOWNLOADS),
            swept: OnceCell::new(),
            settings,
            inventory,
            secrets,
            cache,
            interrupt,
            events,
        }))
    }

    pub fn emit(&self, event: Event) {
        (self.events)(event);
    }

    pub fn notice(&self, text: &str) {
        self.emit(Event::Notice(self.secrets.mask(text)));
    }

    /// Returns a function that reports what `case` is doing.
    pub fn progress(&self, case: &str) -> Progress {
        let (events, secrets, case) =
            (Arc::clone(&self.events), self.secrets.clone(), case.to_owned());
        Arc::new(move |activity: Activity| {
            let activity = activity.map_text(|text| secrets.mask(text));
            events(Event::Progress { case: case.clone(), activity });
        })
    }

    /// Returns the output of `work`, unless the command is interrupted first.
    pub async fn unless_interrupted<T>(&self, work: impl Future<Output = T>) -> Result<T, NotRun> {
        self.interrupt.run_until_cancelled(work).await.ok_or(NotRun::Interrupted)
    }

    /// Returns where the case's server runs. A `url` server is always checked from this machine.
    fn site_of(&self, case: &Case) -> &dyn Site {
        if plan::is_remote(case) { &ThisMachine } else { &*self.settings.site }
    }

    pub async fn gpu_options(
        &self,
        case: &Case,
        version: Option<&Version>,
    ) -> Result<Vec<GpuOption>, NotRun> {
        let options = self.site_of(case).gpu_options(case, version, &self.inventory);
        self.unless_interrupted(options).await?
    }

    /// Removes what killed runs left, which may still hold a GPU. It does so once.
    pub async fn sweep(&self) {
        let removal = self.settings.site.sweep();
        let sweep = async || {
            // Most machines without Docker have nothing to sweep, so a failure is no fault.
            let Some(Ok((kind, removed))) = clock::timeout(Duration::from_secs(60), removal).await
            else {
                return;
            };
            for name in removed {
                self.notice(&format!("removed {name}, the {kind} of a run that was killed"));
            }
        };
        self.interrupt.run_until_cancelled(self.swept.get_or_init(sweep)).await;
    }

    /// Shrinks the cache to its limit, if it has one. What this command has used stays.
    pub fn limit_cache(&self) {
        if self.interrupt.is_cancelled() {
            return;
        }
        let eviction = Eviction { limit_bytes: self.settings.cache_limit, ..Eviction::default() };
        match engine::evict(&self.cache, &eviction) {
            Ok(cleanup) => {
                for name in cleanup.removed {
                    self.notice(&format!("removed {name}, to keep the cache within its limit"));
                }
            }
            // The cases have been judged, and this is no reason to turn them red.
            Err(error) => self.notice(&format!("the cache may be over its limit: {error:#}")),
        }
    }

    /// Does all that needs no GPU for `cases`, which launch the same server. The lowest `rank` goes
    /// first.
    pub async fn prepare(
        &self,
        cases: &[PlannedCase],
        rank: usize,
    ) -> Result<PreparedServer, NotRun> {
        let prepared = self.unless_interrupted(self.install_and_fetch(cases, rank)).await?;
        Ok(prepared.map_err(MachineFault::of)?)
    }

    /// Returns the back end of the case's engine. Each engine is prepared once in a run.
    async fn backend(
        &self,
        case: &Case,
        rank: usize,
        progress: &Progress,
    ) -> Result<Arc<dyn Backend>> {
        let Self { cache, secrets, installs, .. } = self;
        let site = self.site_of(case);
        site.verify_files(case)?;
        let prepare = async {
            let with = Preparation { cache, secrets, progress, installs, rank };
            let backend = site.prepare(&case.engine, with).await?;
            if self.settings.cold {
                backend.drop_compile_cache().await?;
            }
            cache.usage.hold(COMPILE, &backend.engine().key).await;
            Ok(backend)
        };
        let once = {
            let mut all = self.backends.lock().unwrap_or_else(PoisonError::into_inner);
            Arc::clone(all.entry(case.engine.clone()).or_default())
        };
        Ok(once.get_or_init(async || prepare.await.map_err(MachineFault::of)).await.clone()?)
    }

    async fn install_and_fetch(
        &self,
        cases: &[PlannedCase],
        rank: usize,
    ) -> Result<PreparedServer> {
        let (case, stopwatch) = (&cases[0].case, Stopwatch::start());
        let progress = self.progress(&case.name);
        let early_fetch = async {
            let permit = self.downloads.acquire(rank);
            Ok(weights::fetch_during_build(&self.cache, case, permit, &progress).await)
        };
        let (backend, _) = tokio::try_join!(self.backend(case, rank, &progress), early_fetch)?;
        let mut version = backend.engine().version();
        if version.is_none() && case.depends_on_version() {
            version =
                Some(ask_version(&*backend, case).await.context("[[when]] needs vLLM's version")?);
        }
        // A case can be prepared on a machine that lacks its GPUs, such as a cluster's login node.
        let gpu_options =
            plan::gpu_options(case, version.as_ref(), &self.inventory).unwrap_or_default();
        let first_gpu = gpu_options.first().map(|option| option.gpus[0].name.as_str());
        let case = &plan::on_gpu(case, version.as_ref(), first_gpu);
        backend.verify_gpus(case, &gpu_options, &self.inventory).await?;

        let run_python = |arguments| backend.run_python(case, arguments);
        let permit = self.downloads.acquire(rank);
        let fetch =
            weights::fetch(&self.cache, case, backend.engine(), run_python, permit, &progress);
        let fetch_error = match fetch.await? {
            Fetch::Done => None,
            Fetch::Failed(why) => Some(why),
            // A case may exist to reproduce that very refusal.
            Fetch::Refused(why) if cases.iter().any(|it| it.case.known_failure.is_some()) => {
                Some(why)
            }
            Fetch::Refused(why) => bail!(why),
        };
        Ok(PreparedServer { backend, version, fetch_error, seconds: stopwatch.seconds() })
    }

    /// Waits for hardware. Among this command's jobs, the lowest `rank` goes first.
    pub async fn allocate(
        &self,
        case: &str,
        demand: Demand,
        rank: usize,
    ) -> Result<Allocation, NotRun> {
        if let Demand::Gpus(options) = &demand {
            self.sweep().await;
            if let Some(assigned) = self.settings.site.assign_gpus(options) {
                return Ok(assigned);
            }
        }
        let waiting = self.queue.allocate(rank, case, demand, self.progress(case));
        Ok(self.unless_interrupted(waiting).await?.map_err(MachineFault::of)?)
    }
}

async fn ask_version(backend: &dyn Backend, case: &Case) -> Result<Version> {
    let answer = backend.ask_version(case).await?;
    let last_word = answer.split_whitespace().last().unwrap_or_default();
    last_word.parse().ok().context("the engine does not tell its version")
}

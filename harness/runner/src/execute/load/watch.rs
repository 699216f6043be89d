//! Reads a server's memory and its /metrics while a step of a load runs.

use std::time::{Duration, Instant};

use model::gpu::Gpu;
use model::{Claim, EngineFigures, Figure, LoadStep, Subject};

use super::growth::{MemorySeries, sampling_pause};
use super::metrics::MetricsSeries;
use crate::backend::MemoryGauge;
use crate::execute::server::{Monitor, heartbeat};
use crate::gpu::Inventory;

const METRICS_PAUSE: Duration = Duration::from_secs(1);
/// An engine whose counters moved within this time is slow, not frozen.
const MAX_STILLNESS: Duration = Duration::from_secs(10);
/// With fewer rounds, the memory of requests in flight would look like a leak.
const MIN_ROUNDS: u64 = 4;

pub struct LoadWatch<'a> {
    memory: MemoryWatch<'a>,
    engine: EngineWatch,
    pub not_checked: Vec<Claim>,
}

struct MemoryWatch<'a> {
    gauge: Result<Box<dyn MemoryGauge>, &'static str>,
    inventory: &'a Inventory,
    gpus: &'a [Gpu],
    of_server: MemorySeries,
    of_gpus: MemorySeries,
}

struct EngineWatch {
    monitor: Monitor,
    request_timeout: Duration,
    metrics: MetricsSeries,
    heartbeat: Option<Vec<String>>,
    last_moved: Option<Instant>,
}

impl<'a> LoadWatch<'a> {
    pub fn new(
        monitor: Monitor,
        gauge: Result<Box<dyn MemoryGauge>, &'static str>,
        inventory: &'a Inventory,
        gpus: &'a [Gpu],
        request_timeout: Duration,
    ) -> Self {
        let (of_server, of_gpus, metrics) = Default::default();
        Self {
            memory: MemoryWatch { gauge, inventory, gpus, of_server, of_gpus },
            engine: EngineWatch {
                monitor,
                request_timeout,
                metrics,
                heartbeat: None,
                last_moved: None,
            },
            not_checked: Vec::new(),
        }
    }

    /// Runs `work`, and takes readings in place of any earlier ones. `show_progress` is called each second.
    pub async fn during(&mut self, work: impl Future<Output = ()>, show_progress: impl Fn()) {
        let Self { memory, engine, .. } = self;
        memory.of_server = MemorySeries::default();
        memory.of_gpus = MemorySeries::default();
        engine.metrics = MetricsSeries::default();
        show_progress();
        engine.read().await;
        let poll_metrics = async {
            loop {
                tokio::time::sleep(METRICS_PAUSE.min(engine.request_timeout / 8)).await;
                show_progress();
                engine.read().await;
            }
        };
        tokio::select! {
            biased;
            () = work => {}
            () = memory.sample() => {}
            () = poll_metrics => {}
        }
        engine.read().await;
    }

    /// Returns true if the engine was working just now, so that a request timed out in its queue.
    pub fn is_engine_moving(&self) -> bool {
        let stillness = MAX_STILLNESS.min(self.engine.request_timeout / 2);
        self.engine.last_moved.is_some_and(|moved| moved.elapsed() < stillness)
    }

    /// Adds the readings to the figures of the step's requests.
    pub fn with_readings(&mut self, mut step: LoadStep) -> LoadStep {
        if step.requests == 0 {
            return step;
        }
        let MemoryWatch { gauge, gpus, of_server, of_gpus, .. } = &self.memory;
        let is_long_enough = step.requests >= MIN_ROUNDS * step.concurrency.unwrap_or(1) as u64;
        let growth = |series: &MemorySeries| series.growth(step.seconds).filter(|_| is_long_enough);
        step.memory_growth_bytes = growth(of_server);
        step.gpu_memory_growth_bytes = growth(of_gpus);
        step.memory_rise_bytes = of_server.rise();
        step.late_rise_bytes = of_server.late_rise(step.seconds);
        step.late_gpu_rise_bytes = of_gpus.late_rise(step.seconds);
        step.peak_memory_bytes = of_server.peak();
        step.peak_gpu_memory_bytes = of_gpus.peak();
        step.engine = self.engine.metrics.figures();
        for slice in &mut step.timeline {
            slice.memory_bytes = of_server.at(slice.seconds);
        }

        for (figure, series, is_expected) in [
            (Figure::MemoryGrowth, of_server, true),
            (Figure::GpuMemoryGrowth, of_gpus, !gpus.is_empty()),
        ] {
            let why = match (figure, gauge) {
                _ if !is_expected || figure.of(&step).is_some() => continue,
                (Figure::MemoryGrowth, Err(why)) => why,
                _ if series.peak().is_none() && step.seconds > 1.0 => {
                    "the memory could not be read"
                }
                _ if is_long_enough && step.seconds > 1.0 => {
                    "its readings came too seldom; make the step longer"
                }
                _ => "a step is too short to tell growth from settling",
            };
            self.not_checked.push(Claim::left_out(Subject::Figure, figure.label(), why));
        }
        if step.engine == EngineFigures::default() {
            self.not_checked.push(Claim::left_out(
                Subject::Figure,
                "preemptions, queueing and cache hits",
                "/metrics does not give them",
            ));
        }
        step
    }
}

impl MemoryWatch<'_> {
    /// It never ends.
    async fn sample(&mut self) {
        let began = Instant::now();
        loop {
            let seconds = began.elapsed().as_secs_f64();
            if let Ok(gauge) = &mut self.gauge {
                self.of_server.add(seconds, gauge.bytes().await);
            }
            self.of_gpus.add(seconds, self.inventory.used_memory(self.gpus));
            tokio::time::sleep(sampling_pause(began.elapsed())).await;
        }
    }
}

impl EngineWatch {
    async fn read(&mut self) {
        let Some(exposition) = self.monitor.metrics().await else { return };
        let now = heartbeat(&exposition);
        if self.heartbeat.as_ref().is_some_and(|before| *before != now) {
            self.last_moved = Some(Instant::now());
        }
        self.heartbeat = Some(now);
        self.metrics.add(exposition);
    }
}

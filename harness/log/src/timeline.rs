//! Where a boot's time went, by the clock in the log's own headers.

use model::{BootPhase, PhaseSpan};

const DAY: u32 = 24 * 60 * 60;

/// Keeps one span for each phase, in the order first entered. A phase entered again adds to its span.
#[derive(Clone, Default)]
pub struct Timeline {
    spans: Vec<PhaseSpan>,
    current: BootPhase,
    clock: Option<u32>,
    /// Memory profiling was given these seconds since compiling last claimed some of them.
    unclaimed: f64,
}

impl Timeline {
    pub fn phase(&self) -> BootPhase {
        self.current
    }

    /// Gives the time since the last header to the current phase.
    pub fn tick(&mut self, second_of_day: u32) {
        let passed = self.clock.map_or(0, |clock| (second_of_day + DAY - clock % DAY) % DAY);
        // A line from the past was only delivered late.
        if passed < DAY / 2 {
            self.clock = Some(second_of_day);
            self.add(self.current, f64::from(passed));
            if self.current == BootPhase::ProfilingMemory {
                self.unclaimed += f64::from(passed);
            }
        }
    }

    /// Moves time from memory profiling to compiling, which is logged only once it is under way.
    pub fn count_as_compiling(&mut self, seconds: f64) {
        // Each rank reports the same stretch of time, so it is moved only once.
        let moved = seconds.round().min(std::mem::take(&mut self.unclaimed));
        if moved > 0.0 && self.current == BootPhase::Compiling {
            self.add(BootPhase::ProfilingMemory, -moved);
            self.add(BootPhase::Compiling, moved);
        }
    }

    fn add(&mut self, phase: BootPhase, seconds: f64) {
        if let Some(span) = self.spans.iter_mut().find(|span| span.phase == phase) {
            *span.seconds.get_or_insert(0.0) += seconds;
        }
    }

    /// Returns whether the boot moved on. A slow rank's lines do not take it back.
    pub fn enter(&mut self, phase: BootPhase, line: u64) -> bool {
        let is_new = self.spans.iter().all(|span| span.phase != phase);
        // The API server fetches a model's small files before any worker starts.
        let ends_early_download = self.current == BootPhase::DownloadingWeights
            && self.spans.iter().all(|span| span.phase != BootPhase::StartingWorkers);
        if stage(phase) < stage(self.current) && !ends_early_download {
            return false;
        }
        if is_new {
            self.spans.push(PhaseSpan { phase, line, seconds: None });
        }
        self.current = phase;
        is_new
    }

    pub fn finish(self) -> Vec<PhaseSpan> {
        self.spans
    }
}

/// Phases of one stage alternate: compiling, for one, happens within memory profiling.
fn stage(phase: BootPhase) -> BootPhase {
    match phase {
        BootPhase::DownloadingWeights => BootPhase::LoadingWeights,
        BootPhase::Compiling => BootPhase::ProfilingMemory,
        BootPhase::CapturingGraphs => BootPhase::WarmingUp,
        other => other,
    }
}

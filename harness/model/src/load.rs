//! What a `[[load]]` measured, and how two builds compare in it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The name of a claim which says that no speed was judged.
pub const SPEED: &str = "speed";

/// One step of a load, in the names of `vllm bench serve`. Warm-up requests are no part of it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadStep {
    /// A step has either a concurrency or a rate, which is in requests a second.
    pub concurrency: Option<usize>,
    pub rate: Option<f64>,
    /// The requests that ended, with those that failed.
    pub requests: u64,
    pub failed: u64,
    pub seconds: f64,
    pub requests_per_second: f64,
    pub output_tokens_per_second: Option<f64>,
    pub audio_seconds_per_second: Option<f64>,
    /// The growth that was still going on at the step's end, taken over the whole step.
    pub memory_growth_bytes: Option<u64>,
    pub gpu_memory_growth_bytes: Option<u64>,
    pub ttft_seconds: Percentiles,
    pub tpot_seconds: Percentiles,
    pub latency_seconds: Percentiles,
    /// This runs to the end of the reply, where latency ends at its last token.
    pub mean_request_seconds: Option<f64>,
    /// The mean lengths of a prompt and of an answer.
    pub input_tokens: Option<f64>,
    pub output_tokens: Option<f64>,
    /// The length that each synthetic answer was to have.
    pub asked_output_tokens: Option<usize>,
    /// How many answers were read, and how many of those were empty, a loop or garbage.
    pub answers_read: u64,
    pub defective_answers: u64,
    /// The length of the answer to each of the first requests of a replay or a mix, by its number.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub output_tokens_by_request: BTreeMap<String, u64>,
    pub most_in_flight: usize,
    /// How far the server's memory got above where it began, whether or not it then settled.
    pub memory_rise_bytes: Option<u64>,
    /// How far memory, and GPU memory, rose in the second half of the step and stayed up.
    pub late_rise_bytes: Option<u64>,
    pub late_gpu_rise_bytes: Option<u64>,
    pub peak_memory_bytes: Option<u64>,
    pub peak_gpu_memory_bytes: Option<u64>,
    pub engine: EngineFigures,
    /// True if the step ran to its end and no request failed.
    pub complete: bool,
    /// Why the times do not show the server's speed, if they do not.
    pub speed_not_judged: Option<String>,
    pub timeline: Vec<TimeSlice>,
}

impl LoadStep {
    /// Returns a text such as `concurrency 16` or `rate 5/s`, which is unique within a load.
    pub fn label(&self) -> String {
        pace_label(self.concurrency, self.rate)
    }

    /// Returns true if the times are the server's own, for the work that was asked of it.
    pub fn shows_speed(&self) -> bool {
        let lengths = self.output_tokens.zip(self.asked_output_tokens);
        self.speed_not_judged.is_none()
            && lengths.is_none_or(|(sent, asked)| is_same_length(asked as f64, sent))
    }

    /// Returns the figure that says best how much work the server did.
    pub fn throughput_figure(&self) -> Figure {
        match (self.output_tokens_per_second, self.audio_seconds_per_second) {
            (Some(_), None) => Figure::OutputTokensPerSecond,
            (None, Some(_)) => Figure::AudioSecondsPerSecond,
            _ => Figure::RequestsPerSecond,
        }
    }
}

/// Returns false if two lengths in tokens are too far apart to be the same work.
pub fn is_same_length(expected: f64, found: f64) -> bool {
    (found - expected).abs() <= 0.05 * expected
}

pub fn pace_label(concurrency: Option<usize>, rate: Option<f64>) -> String {
    match concurrency {
        Some(concurrency) => format!("concurrency {concurrency}"),
        None => format!("rate {}/s", (rate.unwrap_or_default() * 1e6).round() / 1e6),
    }
}

/// The percentiles of one kind of time. All are `None` if no request gave such a time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Percentiles {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p50: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p95: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p99: Option<f64>,
}

/// What /metrics said during a step. A figure is `None` if the server does not give it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EngineFigures {
    pub preemptions: Option<f64>,
    pub most_waiting: Option<f64>,
    /// This and the hit rates are shares, from 0 to 1.
    pub peak_kv_cache_usage: Option<f64>,
    pub prefix_cache_hit_rate: Option<f64>,
    pub media_cache_hit_rate: Option<f64>,
}

/// The requests that ended in one part of a step.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TimeSlice {
    /// When the slice ends, in seconds since the step began.
    pub seconds: f64,
    pub requests: u64,
    pub mean_latency_seconds: f64,
    pub memory_bytes: Option<u64>,
}

/// A figure of a step that can have a limit, or be compared.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Figure {
    OutputTokensPerSecond,
    AudioSecondsPerSecond,
    RequestsPerSecond,
    LatencyP50,
    LatencyP95,
    LatencyP99,
    MeanRequest,
    TtftP50,
    TtftP95,
    TtftP99,
    TpotP50,
    TpotP95,
    TpotP99,
    MemoryGrowth,
    GpuMemoryGrowth,
    PeakMemory,
    PeakGpuMemory,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FigureUnit {
    /// This is the only unit of which more is better.
    PerSecond,
    Seconds,
    Bytes,
}

impl Figure {
    pub fn of(self, step: &LoadStep) -> Option<f64> {
        match self {
            Self::OutputTokensPerSecond => step.output_tokens_per_second,
            Self::AudioSecondsPerSecond => step.audio_seconds_per_second,
            Self::RequestsPerSecond => Some(step.requests_per_second),
            Self::LatencyP50 => step.latency_seconds.p50,
            Self::LatencyP95 => step.latency_seconds.p95,
            Self::LatencyP99 => step.latency_seconds.p99,
            Self::MeanRequest => step.mean_request_seconds,
            Self::TtftP50 => step.ttft_seconds.p50,
            Self::TtftP95 => step.ttft_seconds.p95,
            Self::TtftP99 => step.ttft_seconds.p99,
            Self::TpotP50 => step.tpot_seconds.p50,
            Self::TpotP95 => step.tpot_seconds.p95,
            Self::TpotP99 => step.tpot_seconds.p99,
            Self::MemoryGrowth => step.memory_growth_bytes.map(|bytes| bytes as f64),
            Self::PeakMemory => step.peak_memory_bytes.map(|bytes| bytes as f64),
            Self::PeakGpuMemory => step.peak_gpu_memory_bytes.map(|bytes| bytes as f64),
            Self::GpuMemoryGrowth => step.gpu_memory_growth_bytes.map(|bytes| bytes as f64),
        }
    }

    pub fn unit(self) -> FigureUnit {
        match self {
            Self::OutputTokensPerSecond | Self::AudioSecondsPerSecond | Self::RequestsPerSecond => {
                FigureUnit::PerSecond
            }
            Self::MemoryGrowth | Self::GpuMemoryGrowth | Self::PeakMemory | Self::PeakGpuMemory => {
                FigureUnit::Bytes
            }
            _ => FigureUnit::Seconds,
        }
    }

    /// Returns the figure's key in `limits`.
    pub fn key(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().to_owned()
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::OutputTokensPerSecond => "output tokens a second",
            Self::AudioSecondsPerSecond => "seconds of audio a second",
            Self::RequestsPerSecond => "requests a second",
            Self::LatencyP50 => "median latency",
            Self::LatencyP95 => "p95 latency",
            Self::LatencyP99 => "p99 latency",
            Self::MeanRequest => "mean time a request",
            Self::TtftP50 => "median time to first token",
            Self::TtftP95 => "p95 time to first token",
            Self::TtftP99 => "p99 time to first token",
            Self::TpotP50 => "median time per token",
            Self::TpotP95 => "p95 time per token",
            Self::TpotP99 => "p99 time per token",
            Self::MemoryGrowth => "memory growth",
            Self::GpuMemoryGrowth => "GPU memory growth",
            Self::PeakMemory => "memory at its peak",
            Self::PeakGpuMemory => "GPU memory at its peak",
        }
    }

    /// Formats a value of this figure, such as `875`, `90.0 ms` or `200 MB`.
    pub fn show(self, value: f64) -> String {
        let three_digits = |value: f64| match value {
            ..9.995 => format!("{value:.2}"),
            ..99.95 => format!("{value:.1}"),
            _ => format!("{value:.0}"),
        };
        match self.unit() {
            FigureUnit::PerSecond => three_digits(value),
            FigureUnit::Seconds if value < 1.0 => format!("{} ms", three_digits(value * 1e3)),
            FigureUnit::Seconds => format!("{} s", three_digits(value)),
            FigureUnit::Bytes => format!("{:.0} MB", value / 1e6),
        }
    }
}

/// One figure of one step, on OLD and on NEW.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FigureChange {
    pub check: String,
    /// The step's label.
    pub step: String,
    pub figure: Figure,
    /// The means over each side's boots.
    pub old: f64,
    pub new: f64,
    /// The standard deviation between boots, as a share. One boot a side gives none.
    pub noise: Option<f64>,
    /// The boots on the side that has fewer.
    pub boots: usize,
    pub trend: Trend,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trend {
    /// The loss is over the tolerance and beyond the noise.
    Worse,
    /// The noise leaves open whether the loss is over the tolerance.
    Unclear,
    Better,
    NoWorse,
}

impl FigureChange {
    /// Returns a line such as `output tokens a second fell 83%: 120 -> 20.4 (load at concurrency 16; ...)`.
    pub fn text(&self) -> String {
        let Self { check, step, figure, old, new, boots, .. } = self;
        let direction = if new < old { "fell" } else { "rose" };
        let by = match figure.unit() {
            FigureUnit::Bytes => String::new(),
            _ => format!(" {:.0}%", (new / old - 1.0).abs() * 100.0),
        };
        let noise = match self.noise {
            Some(noise) => format!("noise {:.1}% over {boots} boots a side", noise * 100.0),
            None => "one boot a side, so the noise is unknown".to_owned(),
        };
        let (label, old, new) = (figure.label(), figure.show(*old), figure.show(*new));
        if old == new {
            return format!("{label} stayed at {new} ({check} at {step}; {noise})");
        }
        format!("{label} {direction}{by}: {old} -> {new} ({check} at {step}; {noise})")
    }
}

//! A `[[load]]` that is ready to run.

use std::sync::Arc;
use std::time::Duration;

use judge::rules::AnswerRules;
use model::pace_label;
use model::support::hash;
use serde_json::{Map, Value};

use crate::checks::kind::{CheckKind, Effect};
use crate::checks::wire::call::{Body, Call};

#[derive(Debug, Clone)]
pub struct LoadPlan {
    /// There is a step for each, and always at least one.
    pub paces: Vec<Pace>,
    pub length: StepLength,
    pub traffic: TrafficPlan,
    /// True if requests are sent unchanged, so that vLLM's caches can serve the repeats.
    pub use_caches: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Pace {
    /// A request is sent whenever fewer than this many are in flight.
    Concurrency(usize),
    /// This many requests are due each second, on average, however many are in flight.
    Rate(f64),
}

impl Pace {
    pub fn concurrency(self) -> Option<usize> {
        if let Self::Concurrency(concurrency) = self { Some(concurrency) } else { None }
    }

    pub fn rate(self) -> Option<f64> {
        if let Self::Rate(rate) = self { Some(rate) } else { None }
    }

    pub fn label(self) -> String {
        pace_label(self.concurrency(), self.rate())
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum StepLength {
    Duration(Duration),
    Requests(usize),
}

#[derive(Debug, Clone)]
pub enum TrafficPlan {
    Synthetic(SyntheticPlan),
    Replay(Arc<[ReplayRow]>),
    /// `audio` is a mix of one speech check.
    Mix(Vec<MixEntry>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TextApi {
    Chat,
    Completions,
    Embeddings,
}

impl TextApi {
    pub const ALL: [Self; 3] = [Self::Chat, Self::Completions, Self::Embeddings];

    pub fn route(self) -> &'static str {
        match self {
            Self::Chat => "/v1/chat/completions",
            Self::Completions => "/v1/completions",
            Self::Embeddings => "/v1/embeddings",
        }
    }

    /// Returns the field of a request that holds its text.
    pub fn text_field(self) -> &'static str {
        match self {
            Self::Chat => "messages",
            Self::Completions => "prompt",
            Self::Embeddings => "input",
        }
    }

    pub fn of_route(route: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|api| api.route() == route)
    }

    pub fn generates(self) -> bool {
        self != Self::Embeddings
    }
}

#[derive(Debug, Clone)]
pub struct SyntheticPlan {
    pub api: TextApi,
    pub input_tokens: usize,
    pub output_tokens: usize,
    pub shared_prefix_tokens: usize,
    pub images: usize,
    pub image_size: usize,
    pub body: Map<String, Value>,
}

#[derive(Debug)]
pub struct ReplayRow {
    /// The row's line in its file.
    pub line: usize,
    pub route: String,
    /// A JSON object, kept as text, which takes a fraction of the memory.
    pub body: String,
}

#[derive(Debug, Clone)]
pub struct MixEntry {
    /// The name of the check, or `None` for the load's own `audio`.
    pub name: Option<String>,
    pub weight: f64,
    pub kind: Arc<dyn CheckKind>,
    pub rules: Arc<AnswerRules>,
}

impl LoadPlan {
    /// Returns the route of every request, or an empty text if they have several.
    pub fn route(&self) -> &str {
        match &self.traffic {
            TrafficPlan::Synthetic(synthetic) => synthetic.api.route(),
            TrafficPlan::Mix(entries) if entries.len() == 1 => entries[0].kind.outline().route,
            TrafficPlan::Mix(_) | TrafficPlan::Replay(_) => "",
        }
    }

    pub fn runs_the_model(&self) -> bool {
        match &self.traffic {
            TrafficPlan::Synthetic(_) => true,
            TrafficPlan::Replay(rows) => {
                rows.iter().any(|row| Call::post(&row.route, Body::None).runs_the_model())
            }
            TrafficPlan::Mix(entries) => {
                entries.iter().any(|it| it.kind.outline().effect == Effect::RunsTheModel)
            }
        }
    }

    /// Returns a hash that is equal for two loads which send the same.
    pub fn traffic_hash(&self) -> String {
        let mut parts = vec![self.use_caches.to_string()];
        match &self.traffic {
            TrafficPlan::Synthetic(it) => {
                let sizes = [
                    it.input_tokens,
                    it.output_tokens,
                    it.shared_prefix_tokens,
                    it.images,
                    it.image_size,
                ];
                parts.push(serde_json::json!((it.api.route(), sizes, &it.body)).to_string());
            }
            TrafficPlan::Replay(rows) => {
                parts.push(hash::key(rows.iter().flat_map(|it| [&it.route, &it.body])))
            }
            TrafficPlan::Mix(entries) => {
                for MixEntry { weight, kind, .. } in entries {
                    parts.push(weight.to_string());
                    parts.extend((0..kind.outline().items).flat_map(|item| kind.id(item)));
                }
            }
        }
        hash::key(parts)
    }

    /// Returns how long the steps send requests for, as far as the case fixes that.
    pub fn sending_time(&self) -> Duration {
        let of_step = |pace: &Pace| match (self.length, pace) {
            (StepLength::Duration(duration), _) => duration,
            (StepLength::Requests(requests), Pace::Rate(rate)) => {
                Duration::try_from_secs_f64(requests as f64 / rate).unwrap_or(Duration::MAX)
            }
            (StepLength::Requests(_), Pace::Concurrency(_)) => Duration::ZERO,
        };
        self.paces.iter().map(of_step).fold(Duration::ZERO, Duration::saturating_add)
    }

    /// Returns the most requests that follow one another outside [`Self::sending_time`].
    pub fn max_requests(&self) -> usize {
        let of_step = |pace: &Pace| match (self.length, pace) {
            (StepLength::Requests(requests), Pace::Concurrency(concurrency)) => {
                requests.div_ceil(*concurrency)
            }
            _ => 1,
        };
        // One request warms the server up, and one round each step.
        1 + self.paces.iter().map(|pace| 1 + of_step(pace)).sum::<usize>()
    }
}

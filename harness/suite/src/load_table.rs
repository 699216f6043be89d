//! A `[[load]]` table, as written. The runner checks its values and its files.

use std::collections::BTreeMap;
use std::path::PathBuf;

use model::{Figure, FigureUnit};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::gpu::Memory;
use super::values::{OneOrMany, Period, Scalar, Scalars, parse_period};

/// Sends traffic in steps, and measures speed and memory.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Load {
    /// Names the check in reports. Default: "load".
    pub name: Option<String>,
    /// Keeps this many requests in flight. A list makes a step of each. Default: 16.
    pub concurrency: Option<Scalars>,
    /// Sends requests at random moments, such as "5/s" or "30/m", in place of `concurrency`. A list
    /// makes a step of each.
    pub rate: Option<Scalars>,
    /// Each step sends requests for this long. Default: 30s.
    pub duration: Option<Period>,
    /// Each step sends this many requests, in place of `duration`.
    #[schemars(range(min = 1))]
    pub requests: Option<usize>,
    /// Names the API. Default: "chat", or "transcriptions" with `audio`.
    pub api: Option<LoadApi>,
    /// Each synthetic prompt has this many tokens, with the chat template and without pictures.
    /// Default: 128.
    #[schemars(range(min = 1))]
    pub input_tokens: Option<usize>,
    /// Each synthetic answer has this many tokens. Default: 128.
    #[schemars(range(min = 1))]
    pub output_tokens: Option<usize>,
    /// All synthetic prompts begin with the same text of this many tokens.
    pub shared_prefix_tokens: Option<usize>,
    /// Each synthetic prompt has this many pictures.
    pub images: Option<usize>,
    /// Each picture is a square of this many pixels a side. Default: 512.
    #[schemars(range(min = 1))]
    pub image_size: Option<usize>,
    /// Sends these clips in turn, and scores their transcripts. Write a clip, a folder or a list.
    pub audio: OneOrMany<PathBuf>,
    /// Names the language that is spoken in `audio`.
    pub language: Option<String>,
    /// The word error rate of `audio`, pooled over a step, may be at most this. Default: 0.15.
    #[schemars(range(min = 0, max = 1))]
    pub max_wer: Option<f64>,
    /// Sends the requests of this JSON Lines file in turn.
    pub replay: Option<PathBuf>,
    /// Sends the requests of other checks of the case, by name, each as often as its weight says.
    pub mix: Option<BTreeMap<String, f64>>,
    /// Sends `audio`, `replay` or `mix` unchanged, so that vLLM's caches can serve the repeats.
    pub use_caches: bool,
    /// Adds fields to each request of synthetic traffic or of `audio`.
    pub body: Map<String, Value>,
    /// Keeps requests and answers out of every report.
    pub private: bool,
    pub limits: LoadLimits,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LoadApi {
    Chat,
    Completions,
    Embeddings,
    Transcriptions,
    Realtime,
}

/// A time or a memory growth must hold at every step, and a throughput must be reached at one.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "BTreeMap<Figure, Scalar>")]
pub struct LoadLimits(pub BTreeMap<Figure, f64>);

impl TryFrom<BTreeMap<Figure, Scalar>> for LoadLimits {
    type Error = String;

    fn try_from(written: BTreeMap<Figure, Scalar>) -> Result<Self, String> {
        const TIME_EXAMPLE: &str = r#"a time with its unit, such as "500ms" or "2s""#;
        let mut limits = BTreeMap::new();
        for (figure, Scalar(text)) in written {
            let number = text.trim().parse::<f64>().ok();
            let (limit, example) = match figure.unit() {
                FigureUnit::PerSecond => (number, "a number above zero, such as 900"),
                // A bare 500 is probably meant as milliseconds, and as seconds it would never fail.
                FigureUnit::Seconds if number.is_some() => (None, TIME_EXAMPLE),
                FigureUnit::Seconds => {
                    (parse_period(&text).ok().map(|it| it.as_secs_f64()), TIME_EXAMPLE)
                }
                FigureUnit::Bytes => (
                    Memory::parse(&text).map(|memory| memory.bytes as f64),
                    r#"memory with its unit, such as "200 MB""#,
                ),
            };
            let Some(limit) = limit.filter(|limit| limit.is_finite() && *limit > 0.0) else {
                return Err(format!("`{}` cannot be `{text}`; write {example}", figure.key()));
            };
            limits.insert(figure, limit);
        }
        Ok(Self(limits))
    }
}

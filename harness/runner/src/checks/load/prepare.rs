//! Prepares a `[[load]]` check.

use std::sync::Arc;
use std::time::Duration;

use judge::rules::AnswerRules;
use model::Figure;
use model::support::text::{closest, count};
use suite::checks::Speech;
use suite::{Load, LoadApi, Scalars, parse_period};

use super::driver::MAX_IN_FLIGHT;
use super::plan::{LoadPlan, MixEntry, Pace, StepLength, SyntheticPlan, TextApi, TrafficPlan};
use super::replay::Replays;
use crate::checks::inputs::validator::Validator;
use crate::checks::prepared::{CheckDraft, Plan, PreparedCheck};
use crate::checks::speech::{self, SpeechTask};

const DEFAULT_CONCURRENCY: usize = 16;
const DEFAULT_DURATION: Duration = Duration::from_secs(30);
const DEFAULT_TOKENS: usize = 128;
const DEFAULT_IMAGE_SIZE: usize = 512;
const MAX_STEPS: usize = 64;
const MAX_TOKENS: usize = 10_000_000;
const MAX_IMAGES: usize = 64;
const MAX_IMAGE_SIZE: usize = 4096;
/// Rates run from about one request a day to more than any server takes.
const RATES: std::ops::RangeInclusive<f64> = 1e-5..=1e5;
/// All the requests in flight may hold this many bytes together.
const MAX_BYTES_IN_FLIGHT: usize = 8 << 30;

/// `others` are the case's checks that have been prepared.
pub fn prepare(
    validator: &mut Validator,
    spec: &Load,
    others: &[&PreparedCheck],
    replays: &mut Replays,
) -> CheckDraft {
    reject_conflicts(validator, spec);
    validator.forbid_stream_in(&spec.body);
    let paces = paces(validator, spec);
    let traffic = if !spec.audio.is_empty() {
        TrafficPlan::Mix(audio(validator, spec))
    } else if let Some(file) = &spec.replay {
        TrafficPlan::Replay(replays.read(validator, file))
    } else if let Some(weights) = &spec.mix {
        TrafficPlan::Mix(mix(validator, weights, others))
    } else {
        TrafficPlan::Synthetic(synthetic(validator, spec, &paces))
    };
    reject_unmeasurable_limits(validator, spec, &traffic);
    let length = match spec.requests {
        Some(_) => {
            StepLength::Requests(validator.count("requests", spec.requests, u32::MAX as usize))
        }
        None => StepLength::Duration(spec.duration.map_or(DEFAULT_DURATION, |period| period.0)),
    };
    CheckDraft {
        given_name: spec.name.clone(),
        default_name: "load".to_owned(),
        plan: Plan::Load(Arc::new(LoadPlan {
            paces,
            length,
            traffic,
            use_caches: spec.use_caches,
        })),
        rules: AnswerRules {
            private: spec.private,
            written_fields: spec.body.keys().cloned().collect(),
            ..AnswerRules::default()
        },
    }
}

fn reject_conflicts(validator: &mut Validator, spec: &Load) {
    let (has_audio, has_replay, has_mix) =
        (!spec.audio.is_empty(), spec.replay.is_some(), spec.mix.is_some());
    for (one, other, has_both) in [
        ("concurrency", "rate", spec.concurrency.is_some() && spec.rate.is_some()),
        ("duration", "requests", spec.duration.is_some() && spec.requests.is_some()),
        ("audio", "replay", has_audio && has_replay),
        ("audio", "mix", has_audio && has_mix),
        ("replay", "mix", has_replay && has_mix),
    ] {
        if has_both {
            validator.reject(
                other,
                format!("[[load]] has both `{one}` and `{other}`"),
                "keep one of them",
            );
        }
    }
    let is_synthetic = !(has_audio || has_replay || has_mix);
    let is_chat = is_synthetic && spec.api.is_none_or(|api| api == LoadApi::Chat);
    let generates = is_synthetic && spec.api != Some(LoadApi::Embeddings);
    let is_speech_api = matches!(spec.api, Some(LoadApi::Transcriptions | LoadApi::Realtime));
    for (key, is_misplaced, owner) in [
        ("input_tokens", spec.input_tokens.is_some() && !is_synthetic, "synthetic traffic"),
        (
            "shared_prefix_tokens",
            spec.shared_prefix_tokens.is_some() && !is_synthetic,
            "synthetic traffic",
        ),
        (
            "output_tokens",
            spec.output_tokens.is_some() && !generates,
            "synthetic chat and completions",
        ),
        ("images", spec.images.is_some_and(|images| images > 0) && !is_chat, "synthetic chat"),
        ("image_size", spec.image_size.is_some() && spec.images.is_none(), "a load with `images`"),
        ("language", spec.language.is_some() && !has_audio, "a load with `audio`"),
        ("max_wer", spec.max_wer.is_some() && !has_audio, "a load with `audio`"),
        ("api", is_speech_api && !has_audio, "a load with `audio`"),
        ("api", spec.api.is_some() && !is_speech_api && !is_synthetic, "synthetic traffic"),
        ("use_caches", spec.use_caches && is_synthetic, "`audio`, `replay` and `mix`"),
        ("body", !spec.body.is_empty() && (has_replay || has_mix), "synthetic traffic and `audio`"),
    ] {
        if is_misplaced {
            validator.reject(key, format!("this `{key}` is only for {owner}"), "remove it");
        }
    }
}

fn paces(validator: &mut Validator, spec: &Load) -> Vec<Pace> {
    let (key, Scalars(written), fix) = match (&spec.rate, &spec.concurrency) {
        (Some(rates), _) => ("rate", rates, r#"write it like "5/s" or "30/m""#.to_owned()),
        (None, Some(counts)) => {
            ("concurrency", counts, format!("write a whole number from 1 to {MAX_IN_FLIGHT}"))
        }
        (None, None) => return vec![Pace::Concurrency(DEFAULT_CONCURRENCY)],
    };
    if !(1..=MAX_STEPS).contains(&written.len()) {
        validator.reject(
            key,
            format!("`{key}` has {}", count(written.len(), "step")),
            format!("write from 1 to {MAX_STEPS}"),
        );
        return Vec::new();
    }
    let mut paces: Vec<Pace> = Vec::new();
    for text in written.iter().map(|scalar| scalar.0.trim()) {
        let pace = match spec.rate {
            Some(_) => parse_rate(text).map(Pace::Rate),
            None => text
                .parse()
                .ok()
                .filter(|it| (1..=MAX_IN_FLIGHT).contains(it))
                .map(Pace::Concurrency),
        };
        match pace {
            None => validator.reject(key, format!("`{key}` cannot be `{text}`"), &fix),
            Some(pace) if paces.iter().any(|known| known.label() == pace.label()) => {
                validator.reject(key, format!("`{key}` has the step `{text}` twice"), "remove one");
            }
            Some(pace) => paces.push(pace),
        }
    }
    paces
}

/// Reads `5/s`, `30/min`, `1/10s` or a bare number as requests a second.
fn parse_rate(text: &str) -> Option<f64> {
    let (requests, period) = text.split_once('/').unwrap_or((text, "s"));
    let period =
        parse_period(period).or_else(|_| parse_period(&format!("1{}", period.trim()))).ok()?;
    Some(requests.trim().parse::<f64>().ok()? / period.as_secs_f64())
        .filter(|rate| RATES.contains(rate))
}

fn synthetic(validator: &mut Validator, spec: &Load, paces: &[Pace]) -> SyntheticPlan {
    let mut size = |key, written: Option<usize>, default, max| {
        validator.count(key, written.or(Some(default)), max)
    };
    let plan = SyntheticPlan {
        api: match spec.api {
            Some(LoadApi::Completions) => TextApi::Completions,
            Some(LoadApi::Embeddings) => TextApi::Embeddings,
            _ => TextApi::Chat,
        },
        input_tokens: size("input_tokens", spec.input_tokens, DEFAULT_TOKENS, MAX_TOKENS),
        output_tokens: size("output_tokens", spec.output_tokens, DEFAULT_TOKENS, MAX_TOKENS),
        shared_prefix_tokens: spec.shared_prefix_tokens.unwrap_or(0),
        images: match spec.images {
            None | Some(0) => 0,
            images => size("images", images, 0, MAX_IMAGES),
        },
        image_size: size("image_size", spec.image_size, DEFAULT_IMAGE_SIZE, MAX_IMAGE_SIZE),
        body: spec.body.clone(),
    };
    if plan.shared_prefix_tokens >= plan.input_tokens.max(1) {
        validator.reject(
            "shared_prefix_tokens",
            "the shared prefix leaves no room for the rest of the prompt",
            "make it shorter than `input_tokens`",
        );
    }
    for (field, key) in [
        ("max_tokens", "output_tokens"),
        ("max_completion_tokens", "output_tokens"),
        ("n", "concurrency"),
        (plan.api.text_field(), "replay"),
    ] {
        if spec.body.contains_key(field) {
            validator.reject(
                "body",
                format!("`{field}` does not go in a load's `body`"),
                format!("write `{key}` beside `body`"),
            );
        }
    }
    let in_flight = paces.iter().filter_map(|pace| pace.concurrency()).max().unwrap_or(1);
    let bytes = 6.0 * plan.input_tokens as f64
        + 4.0 * plan.images as f64 * (plan.image_size as f64).powi(2);
    if bytes * in_flight as f64 > MAX_BYTES_IN_FLIGHT as f64 {
        let message =
            format!("the requests in flight would hold over {} GB", MAX_BYTES_IN_FLIGHT >> 30);
        validator.reject("concurrency", message, "lower it, or make the requests smaller");
    }
    plan
}

fn audio(validator: &mut Validator, spec: &Load) -> Vec<MixEntry> {
    let task = if spec.api == Some(LoadApi::Realtime) {
        SpeechTask::Realtime
    } else {
        SpeechTask::Transcribe
    };
    let as_check = Speech {
        audio: spec.audio.clone(),
        language: spec.language.clone(),
        max_wer: spec.max_wer,
        body: spec.body.clone(),
        private: spec.private,
        ..Speech::default()
    };
    let CheckDraft { plan, rules, .. } = speech::prepare(validator, &as_check, task);
    let Plan::Ask(kind) = plan else { return Vec::new() };
    vec![MixEntry { name: None, weight: 1.0, kind, rules: Arc::new(rules) }]
}

fn mix(
    validator: &mut Validator,
    weights: &std::collections::BTreeMap<String, f64>,
    others: &[&PreparedCheck],
) -> Vec<MixEntry> {
    if weights.is_empty() {
        validator.reject(
            "mix",
            "`mix` names no check",
            r#"write it like { "a check's name" = 3, other = 1 }"#,
        );
    }
    let mut entries = Vec::new();
    for (name, &weight) in weights {
        if !(weight.is_finite() && weight > 0.0) {
            validator.reject(
                "mix",
                format!("the weight of `{name}` cannot be {weight}"),
                "write a number above zero",
            );
        }
        let Some(check @ PreparedCheck { plan: Plan::Ask(kind), .. }) =
            others.iter().find(|it| it.name == *name)
        else {
            let names: Vec<&str> =
                others.iter().filter(|it| !it.is_load()).map(|it| it.name()).collect();
            let fix = match closest(name, names.iter().copied()) {
                Some(nearest) => format!("did you mean `{nearest}`?"),
                None if names.is_empty() => "add a check with that `name`".to_owned(),
                None => format!("it has: {}", names.join(", ")),
            };
            validator.reject(
                "mix",
                format!("the case has no check `{name}` that a load can send"),
                fix,
            );
            continue;
        };
        if check.expects_refusal() {
            validator.reject(
                "mix",
                format!("`{name}` is meant to be refused, and a load fails on that"),
                "remove it from `mix`",
            );
        }
        let (kind, rules) = (Arc::clone(kind), Arc::clone(&check.rules));
        entries.push(MixEntry { name: Some(name.clone()), weight, kind, rules });
    }
    entries
}

/// Rejects a limit on a figure that this traffic can never give.
fn reject_unmeasurable_limits(validator: &mut Validator, spec: &Load, traffic: &TrafficPlan) {
    let is_speech = |entry: &MixEntry| entry.kind.outline().word_limits.is_some();
    let may_stream = |entry: &MixEntry| entry.kind.outline().has_first_token;
    let (has_tokens, has_first_token, has_audio) = match traffic {
        TrafficPlan::Synthetic(plan) => (plan.api.generates(), plan.api.generates(), false),
        TrafficPlan::Replay(_) => (true, true, false),
        TrafficPlan::Mix(_) if !spec.audio.is_empty() => {
            (false, spec.api == Some(LoadApi::Realtime), true)
        }
        TrafficPlan::Mix(entries) => {
            (true, entries.iter().any(may_stream), entries.iter().any(is_speech))
        }
    };
    for figure in spec.limits.0.keys() {
        let is_given = match figure {
            Figure::OutputTokensPerSecond => has_tokens,
            Figure::TpotP50 | Figure::TpotP95 | Figure::TpotP99 => {
                has_tokens && has_first_token && spec.output_tokens != Some(1)
            }
            Figure::TtftP50 | Figure::TtftP95 | Figure::TtftP99 => has_first_token,
            Figure::AudioSecondsPerSecond => has_audio,
            _ => true,
        };
        if !is_given {
            let message = format!("this traffic gives no `{}`", figure.key());
            validator.reject(
                "limits",
                message,
                "limit `latency_p95` or `requests_per_second` in its place",
            );
        }
    }
}

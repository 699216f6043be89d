//! Prepares a `[[transcribe]]`, `[[translate]]` or `[[realtime]]` check.

use std::sync::Arc;

use judge::rules::AnswerRules;
use serde_json::Value;
use suite::checks::Speech;

use super::{SpeechCheck, SpeechTask, clips};
use crate::checks::inputs::files::last_part;
use crate::checks::inputs::validator::Validator;
use crate::checks::prepared::{CheckDraft, Plan};

const DEFAULT_MAX_WER: f64 = 0.15;
const MAX_REPEATS: usize = 10_000;
/// Each request takes a file descriptor, and the usual limit is 1,024.
const MAX_CONCURRENCY: usize = 512;

pub fn prepare(validator: &mut Validator, spec: &Speech, task: SpeechTask) -> CheckDraft {
    let kind = match task {
        SpeechTask::Transcribe => "transcribe",
        SpeechTask::Translate => "translate",
        SpeechTask::Realtime => "realtime",
    };
    reject_conflicts(validator, spec, task, kind);
    let plan = SpeechCheck {
        task,
        clips: clips::gather(validator, spec, task),
        to_language: spec.to_language.as_deref().and_then(clips::language_code),
        fields: form_fields(spec),
        max_wer: spec.max_wer.or(spec.max_clip_wer).unwrap_or(DEFAULT_MAX_WER),
        max_clip_wer: spec.max_clip_wer,
        repeat: validator.count("repeat", spec.repeat, MAX_REPEATS),
        concurrency: validator.count("concurrency", spec.concurrency, MAX_CONCURRENCY),
        stream: spec.stream,
    };
    let source =
        spec.manifest.as_ref().or(spec.audio.first()).map(|path| last_part(&validator.path(path)));
    let name = [
        Some(kind.to_owned()),
        source,
        (plan.repeat > 1).then(|| format!("x{}", plan.repeat)),
        plan.stream.then(|| "streamed".to_owned()),
    ];
    CheckDraft {
        given_name: spec.name.clone(),
        default_name: name.into_iter().flatten().collect::<Vec<_>>().join(" "),
        plan: Plan::Ask(Arc::new(plan)),
        rules: AnswerRules {
            phrases: validator.phrases(&spec.contains, &spec.not_contains, &spec.matches),
            schema: None,
            allowed: spec.allow.to_vec(),
            limits: validator.limits(spec.max_seconds, spec.max_first_request_seconds),
            private: spec.private,
            written_fields: spec.body.keys().cloned().collect(),
        },
    }
}

fn reject_conflicts(validator: &mut Validator, spec: &Speech, task: SpeechTask, kind: &str) {
    if spec.audio.is_empty() == spec.manifest.is_none() {
        let fix = "write `audio` for a clip or a folder, or `manifest` for a list of clips";
        validator.reject("audio", format!("[[{kind}]] needs either `audio` or `manifest`"), fix);
    }
    if spec.manifest.is_some() && spec.text.is_some() {
        validator.reject("text", "a manifest brings its own texts", "remove `text`");
    }
    validator.share("max_wer", spec.max_wer);
    validator.share("max_clip_wer", spec.max_clip_wer);
    let is_live = task == SpeechTask::Realtime;
    for (key, is_misplaced) in [
        ("to_language", spec.to_language.is_some() && task != SpeechTask::Translate),
        ("prompt", spec.prompt.is_some() && is_live),
        ("stream", spec.stream && is_live),
        ("body", !spec.body.is_empty() && is_live),
    ] {
        if is_misplaced {
            validator.reject(key, format!("[[{kind}]] has no `{key}`"), "remove it");
        }
    }
    validator.forbid_stream_in(&spec.body);
}

/// Returns the extra form fields. A list repeats its field, as `"timestamp_granularities[]"` needs.
fn form_fields(spec: &Speech) -> Vec<(String, String)> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let fields = spec.body.iter().flat_map(|(name, value)| {
        let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        values.iter().map(move |value| (name.clone(), text(value)))
    });
    spec.prompt.iter().map(|prompt| ("prompt".to_owned(), prompt.clone())).chain(fields).collect()
}

//! Finds the keys of a finished case that contradict each other, or what warmcheck sets itself.

use super::api_key;
use super::case::Case;
use super::checks::CheckSpec;
use super::diagnostic::{Diagnostic, MAX_DIAGNOSTICS};
use super::engine::Kind;
use super::expand::is_variable_name;

pub(super) fn contradictions(case: &Case) -> Vec<Diagnostic> {
    let mut found: Vec<Diagnostic> = Vec::new();
    for new in case.launches().flat_map(|launch| in_launch(&launch)) {
        // A mistake of the case itself is met again under each [[when]].
        if found.len() < MAX_DIAGNOSTICS && found.iter().all(|old| old.message != new.message) {
            found.push(new);
        }
    }
    let has_load_named = |name: &String| {
        case.checks.iter().any(|check| {
            matches!(&check.spec, CheckSpec::Load(load) if load.name.as_ref() == Some(name))
        })
    };
    for when in &case.when {
        let span = when.span.as_ref().unwrap_or(&case.span);
        if when.vllm.is_none() && when.gpu.is_empty() {
            let fix = "add `vllm` or `gpu` to it";
            found.push(span.mistake("", "a [[when]] has no condition", fix));
        }
        if let Some(name) = when.limits_for.iter().find(|name| !has_load_named(name)) {
            let message = format!("the case has no [[load]] named `{name}`");
            let fix = "give a [[load]] that `name`, or correct `limits_for`";
            found.push(span.mistake("limits_for", message, fix));
        }
    }
    found
}

/// Applies every rule on `args` and `env`.
fn in_launch(case: &Case) -> Vec<Diagnostic> {
    let (span, env) = (&case.span, case.span.key("env"));
    let mut found = Vec::new();
    found.extend(case.request_key().and_then(|key| api_key::validate(&key, span)));
    let is_remote = matches!(case.engine.kind, Kind::Remote { .. });
    if !is_remote && !case.engine.places_port() {
        if case.model.is_none() && case.args.value(&["--config"]).is_none() {
            let fix = "add `model = \"...\"` above the first table";
            found.push(span.mistake("model", "`model` is missing", fix));
        }
        for (flag, _) in case.args.flags() {
            if ["--host", "--port", "--uds"].contains(&flag.as_str()) {
                let message = format!("warmcheck chooses {flag} itself");
                found.push(span.mistake("args", message, "remove that flag"));
            }
        }
    }
    for name in case.env.keys().filter(|name| !is_variable_name(name)) {
        let message = format!("`{name}` is not a variable's name");
        found.push(env.mistake(name, message, "use letters, digits and underscores"));
    }
    if case.gpu.is_some() && case.env.contains_key("CUDA_VISIBLE_DEVICES") {
        let message = "warmcheck sets CUDA_VISIBLE_DEVICES to the GPUs that it allocates";
        let fix = "remove it, and choose with --gpus";
        found.push(env.mistake("CUDA_VISIBLE_DEVICES", message, fix));
    }
    let device_ids = case.args.value(&["--device-ids"]).into_iter().flat_map(|ids| ids.split(','));
    let last_device = device_ids.filter_map(|id| id.trim().parse::<u32>().ok()).max();
    if case.gpu.is_some() && !is_remote && last_device >= Some(case.gpu_count()) {
        let message = "--device-ids counts among the case's own GPUs, and names one beyond them";
        found.push(span.mistake("args", message, "remove that flag, and choose with --gpus"));
    }
    let needed = case.all_flags().gpu_count();
    if case.gpu.is_some() && case.gpu_count() < needed && !is_remote {
        let message = format!("the parallelism flags need {needed} GPUs");
        let fix = "raise `count` of [gpu], or remove it";
        found.push(span.key("gpu").mistake("count", message, fix));
    }
    found
}

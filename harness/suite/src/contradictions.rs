//! Finds the keys of a finished case that contradict each other, or what warmcheck sets itself.

use super::case::Case;
use super::checks::CheckSpec;
use super::diagnostic::{Diagnostic, Span};
use super::engine::Kind;
use super::expand::is_variable_name;

pub(super) fn contradictions(case: &Case) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    let mut refuse = |span: Span, message: String, fix: &str| {
        found.push(Diagnostic::new(span, message).help(fix));
    };
    let at = |key: &str| case.span.key(key);
    let is_remote = matches!(case.engine.kind, Kind::Remote { .. });
    let has_config = case.args.value(&["--config"]).is_some();
    if case.model.is_none() && !is_remote && !case.engine.places_port() && !has_config {
        refuse(
            at("model"),
            "`model` is missing".into(),
            "add `model = \"...\"` above the first table",
        );
    }
    for (flag, _) in case.args.flags().iter().filter(|_| !case.engine.places_port() && !is_remote) {
        if ["--host", "--port", "--uds"].contains(&flag.as_str()) {
            refuse(at("args"), format!("warmcheck chooses {flag} itself"), "remove it from `args`");
        }
    }
    for name in case.env.keys().filter(|name| !is_variable_name(name)) {
        let fix = "use letters, digits and underscores";
        refuse(at("env").key(name), format!("`{name}` is not a variable's name"), fix);
    }
    if case.gpu.is_some() && case.env.contains_key("CUDA_VISIBLE_DEVICES") {
        let message = "warmcheck sets CUDA_VISIBLE_DEVICES to the GPUs that it allocates".into();
        refuse(at("env").key("CUDA_VISIBLE_DEVICES"), message, "remove it, and choose with --gpus");
    }
    let needed = case.all_flags().gpu_count();
    if case.gpu.is_some() && case.gpu_count() < needed && !is_remote {
        let message = format!("the parallelism flags need {needed} GPUs");
        refuse(at("gpu").key("count"), message, "raise `count`, or remove it");
    }
    if case.when.iter().any(|when| when.vllm.is_none() && when.gpu.is_empty()) {
        refuse(at("when"), "a [[when]] has no condition".into(), "add `vllm` or `gpu` to it");
    }
    let mut load_names = Vec::new();
    for check in &case.checks {
        if let CheckSpec::Load(load) = &check.spec {
            load_names.push(load.name.as_ref());
        }
    }
    for when in &case.when {
        if let Some(name) = when.limits_for.iter().find(|name| !load_names.contains(&Some(name))) {
            let fix = "give a [[load]] that `name`, or correct `limits_for`";
            refuse(at("when"), format!("the case has no [[load]] named `{name}`"), fix);
        }
    }
    found
}

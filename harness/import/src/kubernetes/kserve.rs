//! KServe's services, as the Pods that it makes of them.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use suite::ServeArgs;

use super::objects::{Objects, name_of};
use super::pod::Pod;
use crate::draft::{CaseDraft, EngineDraft, contains_secret};
use crate::gpus::SEVERAL_NODES;
use crate::yaml::{entries, is_true, items, merge_items, text, texts_in};

/// KServe puts the model's files here.
const MODEL_FOLDER: &str = "/mnt/models";
/// These keys of `model.lora` become flags.
const LORA_LIMITS: [(&str, &str); 3] = [
    ("maxRank", "--max-lora-rank"),
    ("maxAdapters", "--max-loras"),
    ("maxCpuAdapters", "--max-cpu-loras"),
];

pub fn inference_service(service: &Value, objects: Objects) -> Result<Option<CaseDraft>> {
    let predictor = &service["spec"]["predictor"];
    let model = &predictor["model"];
    let (mut spec, mut container) = (json!({}), json!({}));
    if model.is_object() {
        let Some(runtime) = runtime(model, objects)? else { return Ok(None) };
        overlay(&mut spec, &runtime["spec"]);
        overlay(&mut container, main_container(&runtime["spec"]));
        overlay(&mut container, model);
        if let Some(version) = model["runtimeVersion"].as_str() {
            let (repository, _) = suite::split_reference(text(&container["image"]));
            container["image"] = format!("{repository}:{version}").into();
        }
    } else {
        overlay(&mut container, main_container(predictor));
    }
    overlay(&mut spec, predictor);
    let is_storage = |variable: &&Value| variable["name"] == "STORAGE_URI";
    let by_variable = items(&container["env"]).iter().find(is_storage).map(|it| &it["value"]);
    let uri = model.get("storageUri").or(by_variable).map(|uri| text(uri).to_owned());
    let uri = uri.or(model["storage"]["path"].as_str().map(str::to_owned));
    if let Some(variables) = container["env"].as_array_mut() {
        variables.retain(|variable| variable["name"] != "STORAGE_URI");
    }
    fill_in_metadata(&mut container, service);
    let pod = Pod { spec: &spec, objects, is_job: false };
    let Some(mut draft) = pod.case(&container)? else {
        let is_vllm = text(&model["modelFormat"]["name"]).eq_ignore_ascii_case("vllm");
        ensure!(!is_vllm, "its runtime does not show how it starts vLLM; import that command");
        return Ok(None);
    };
    if predictor.get("workerSpec").is_some() {
        draft.notes.push(SEVERAL_NODES.to_owned());
    }
    place_model(&mut draft, uri.as_deref())?;
    Ok(Some(draft))
}

/// Returns `None` for a model that vLLM does not serve.
fn runtime<'a>(model: &Value, objects: Objects<'a>) -> Result<Option<&'a Value>> {
    let format = text(&model["modelFormat"]["name"]).to_lowercase();
    // This gives `None` for a runtime that cannot be chosen.
    let priority = |runtime: &Value| match model["runtime"].as_str() {
        Some(name) => (name_of(runtime) == name).then_some(0),
        None if is_true(&runtime["spec"]["disabled"]) => None,
        None => items(&runtime["spec"]["supportedModelFormats"])
            .iter()
            .find(|it| is_true(&it["autoSelect"]) && text(&it["name"]).to_lowercase() == format)
            .map(|it| text(&it["priority"]).parse::<u32>().unwrap_or(0)),
    };
    // KServe looks in the namespace first, and there takes the highest priority.
    let found = ["ServingRuntime", "ClusterServingRuntime"].into_iter().find_map(|kind| {
        let fitting = objects.of_kind(kind).filter(|it| priority(it).is_some());
        fitting.rev().max_by_key(|it| priority(it))
    });
    let name = model["runtime"].as_str().unwrap_or("NAME");
    match found {
        None if format == "huggingface" && !name.contains("vllm") => bail!(
            "KServe's huggingface runtime is a server of its own, with other flags than vLLM's; \
             write the `vllm serve` line that you want to test, and import that"
        ),
        None if format.contains("vllm") || name.contains("vllm") => bail!(
            "its runtime has the image and the flags, and is not in the input; add what \
             `kubectl get servingruntime {name} -o yaml` prints, after a line with `---`"
        ),
        found => Ok(found),
    }
}

pub fn llm_inference_service(service: &Value, objects: Objects) -> Result<Option<CaseDraft>> {
    let mut layers = Vec::new();
    for reference in items(&service["spec"]["baseRefs"]) {
        let name = text(&reference["name"]);
        let base = objects.find("LLMInferenceServiceConfig", name).with_context(|| {
            format!("its LLMInferenceServiceConfig {name} is not in the input; add it after `---`")
        })?;
        layers.push(&base["spec"]);
    }
    layers.push(&service["spec"]);
    let (mut model, mut spec, mut container) = (json!({}), json!({}), json!({}));
    for layer in &layers {
        overlay(&mut model, &layer["model"]);
        overlay(&mut spec, &layer["template"]);
        // Here a later list of arguments replaces an earlier one.
        if main_container(&layer["template"]).get("args").is_some() {
            container["args"] = Value::Null;
        }
        overlay(&mut container, main_container(&layer["template"]));
    }
    let has_image = container["image"].is_string();
    let has_command = container.get("command").is_some();
    if !has_image {
        container["image"] = "vllm/vllm-openai".into();
    }
    if !has_command {
        let name = model["name"].as_str().unwrap_or(name_of(service));
        let mut command =
            ["vllm", "serve", MODEL_FOLDER, "--served-model-name", name].map(String::from).to_vec();
        let more = items(&container["env"]).iter().find(|it| it["name"] == "VLLM_ADDITIONAL_ARGS");
        if let Some(more) = more {
            let line = more["value"].as_str().context("VLLM_ADDITIONAL_ARGS has no plain value")?;
            command.extend(shell_words::split(line).context("in VLLM_ADDITIONAL_ARGS")?);
        }
        container["command"] = command.into();
    }
    fill_in_metadata(&mut container, service);
    let pod = Pod { spec: &spec, objects, is_job: false };
    let Some(mut draft) = pod.case(&container)? else { return Ok(None) };
    if !has_command {
        draft.env.remove("VLLM_ADDITIONAL_ARGS");
        draft.notes.push(
            "The cluster's preset may add flags. Import the running Pod to have them.".into(),
        );
    }
    if !has_image {
        draft.engine =
            EngineDraft { command: vec!["vllm".into(), "serve".into()], ..EngineDraft::default() };
        draft.notes.push("The image comes from the cluster's preset. Name it in [engine].".into());
    }
    for key in ["parallelism", "worker", "prefill"] {
        if layers.iter().any(|layer| layer.get(key).is_some()) {
            draft.dropped.add(key, "the cluster's preset turns it into flags; add those to `args`");
        }
    }
    add_adapters(&mut draft, &model["lora"])?;
    place_model(&mut draft, model["uri"].as_str())?;
    Ok(Some(draft))
}

/// Adds the flags that KServe's controller makes of `model.lora`. The container's own flags win.
fn add_adapters(draft: &mut CaseDraft, lora: &Value) -> Result<()> {
    let own = ServeArgs(draft.args.clone());
    let mut adapters = items(&lora["adapters"]).to_vec();
    if adapters.is_empty() || own.has(&["--lora-modules"]) {
        return Ok(());
    }
    adapters.sort_by(|a, b| text(&a["name"]).cmp(text(&b["name"])));
    let mut flags = vec!["--enable-lora".to_owned()];
    for (key, flag) in LORA_LIMITS {
        flags.extend(lora[key].as_str().map(|number| format!("{flag}={number}")));
    }
    flags.push("--lora-modules".to_owned());
    for adapter in &adapters {
        let (name, uri) = (text(&adapter["name"]), text(&adapter["uri"]));
        let uri = uri.split('?').next().unwrap_or(uri);
        let id = uri.strip_prefix("hf://").filter(|id| !id.contains(':'));
        if id.is_none() {
            draft.notes.push(format!(
                "vLLM cannot fetch the adapter {name} as KServe does. Name a folder for it in \
                 `args`, and list \"--lora-modules\" in `keep` of [source]."
            ));
        }
        flags.push(format!("{name}={}", id.unwrap_or(uri)));
    }
    ensure!(!contains_secret(&flags.join(" ")), "an adapter's URI holds a secret; take it out");
    draft.args = ServeArgs(flags).with(&own).0;
    Ok(())
}

fn main_container(spec: &Value) -> &Value {
    let containers = items(&spec["containers"]);
    let named =
        containers.iter().find(|it| it["name"] == "kserve-container" || it["name"] == "main");
    named.or(containers.first()).unwrap_or(&Value::Null)
}

/// Lays `over` on `base` as KServe does: maps merge, and arguments, variables and volumes add up.
fn overlay(base: &mut Value, over: &Value) {
    for (key, value) in entries(over) {
        let own = &mut base[key];
        match key.as_str() {
            "args" => *own = [items(own), items(value)].concat().into(),
            "env" | "envFrom" | "volumes" | "volumeMounts" => {
                let id = if key == "volumeMounts" { "mountPath" } else { "name" };
                merge_items(own, value, |a, b| a[id].is_string() && a[id] == b[id]);
            }
            _ if own.is_object() && value.is_object() => overlay(own, value),
            _ => *own = value.clone(),
        }
    }
}

/// Fills in `{{.Name}}` and its kind from the service's metadata.
fn fill_in_metadata(container: &mut Value, service: &Value) {
    let metadata = &service["metadata"];
    let mut fields = vec![("Name".to_owned(), &metadata["name"])];
    fields.push(("Namespace".to_owned(), &metadata["namespace"]));
    for (key, prefix) in [("labels", "Labels"), ("annotations", "Annotations")] {
        fields.extend(entries(&metadata[key]).map(|(name, it)| (format!("{prefix}.{name}"), it)));
    }
    for text in texts_in(container).into_iter().filter(|text| text.contains("{{")) {
        for (field, value) in &fields {
            // Kubernetes allows at most 253 characters in a name.
            if let Some(value) = value.as_str().filter(|it| it.len() <= 253 && !it.contains("{{")) {
                for mark in [format!("{{{{.{field}}}}}"), format!("{{{{ .{field} }}}}")] {
                    *text = text.replace(&mark, value);
                }
            }
        }
    }
}

/// Puts the model that `uri` names in place of KServe's folder.
fn place_model(draft: &mut CaseDraft, uri: Option<&str>) -> Result<()> {
    let inside = draft.model.as_deref().and_then(|model| model.strip_prefix(MODEL_FOLDER));
    if inside.is_some() && uri.is_none() {
        draft.notes.push(format!(
            "The input does not say what KServe puts in {MODEL_FOLDER}. Set `model`."
        ));
    }
    let Some((inside, uri)) = inside.map(|it| it.trim_matches('/').to_owned()).zip(uri) else {
        return Ok(());
    };
    ensure!(!contains_secret(uri), "its storage URI holds a secret; take it out");
    match uri.strip_prefix("hf://") {
        Some(id) if inside.is_empty() => {
            let (id, revision) = id.split_once(':').unwrap_or((id, ""));
            draft.model = Some(id.trim_end_matches('/').to_owned());
            if !revision.is_empty() {
                draft.args.extend(["--revision".to_owned(), revision.to_owned()]);
            }
        }
        _ => {
            let path =
                format!("{}/{inside}", uri.split('?').next().unwrap_or(uri).trim_end_matches('/'));
            draft.model = Some(path.trim_end_matches('/').to_owned());
            draft.notes.push(
                "warmcheck cannot fetch the model from where KServe does. Set `model` to its Hugging \
                 Face id or to a folder, and list \"model\" in `keep` of [source]."
                    .to_owned(),
            );
        }
    }
    if draft.args.iter().any(|word| word.contains(MODEL_FOLDER)) {
        let note = format!("`args` names {MODEL_FOLDER}, which only KServe fills. Correct it.");
        draft.notes.push(note);
    }
    Ok(())
}

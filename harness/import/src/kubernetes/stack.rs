//! The values of vLLM's production-stack chart, as the containers that it makes of them.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::objects::Objects;
use super::pod::Pod;
use crate::draft::{CaseDraft, Import};
use crate::dropped::{FORWARDED_TOKEN, OWN_CONTAINER};
use crate::gpus::SEVERAL_NODES;
use crate::input::{HostEnv, Input};
use crate::yaml::{entries, is_true, items, text, words};

/// These keys of `vllmConfig` become flags, in the chart's order and spelling.
const FLAGS: [(&str, &str); 8] = [
    ("maxModelLen", "--max-model-len"),
    ("dtype", "--dtype"),
    ("tensorParallelSize", "--tensor-parallel-size"),
    ("maxNumSeqs", "--max-num-seqs"),
    ("gpuMemoryUtilization", "--gpu_memory_utilization"),
    ("maxLoras", "--max_loras"),
    ("runner", "--runner"),
    ("convert", "--convert"),
];
const OTHER_CONFIG_KEYS: [&str; 4] =
    ["enableChunkedPrefill", "enablePrefixCaching", "extraArgs", "v0"];
const ASK_THE_CHART: &str = "import does not know it; pipe in `helm template` to have it";

/// `values` is the chart's `servingEngineSpec`.
pub fn read(values: &Value, input: &Input, host_env: &dyn HostEnv) -> Import {
    let mut import = Import::default();
    let is_off = |switch: &Value| switch.is_string() && !is_true(switch);
    for model in items(&values["modelSpec"]) {
        let name = text(&model["name"]);
        let place = format!("model {name}");
        if is_off(&values["enableEngine"]) || is_off(&model["enabled"]) {
            import.dropped.add(place, "it is switched off");
        } else {
            import.add_service(name, &place, input, || case(values, model, host_env));
        }
    }
    import
}

fn case(values: &Value, model: &Value, host_env: &dyn HostEnv) -> Result<Option<CaseDraft>> {
    let required = |key: &str| {
        model[key].as_str().with_context(|| format!("it has no `{key}`, which the chart needs"))
    };
    let config = &model["vllmConfig"];
    let mut env = Vec::new();
    for (name, value) in entries(&values["configs"]) {
        env.push(json!({ "name": name, "value": value }));
    }
    if config["v0"] == "1" {
        env.push(json!({ "name": "VLLM_USE_V1", "value": "0" }));
    }
    if values.get("vllmApiKey").is_some_and(|key| !key.is_null() && key != "") {
        env.push(json!({ "name": "VLLM_API_KEY", "value": "" }));
    }
    env.extend([items(&values["env"]), items(&model["env"])].concat());
    env.extend(cache_variables(&model["lmcacheConfig"]));
    let mut mounts = items(&model["extraVolumeMounts"]).to_vec();
    let mut volumes = items(&model["extraVolumes"]).to_vec();
    if model.get("pvcStorage").is_some() {
        mounts.push(json!({ "name": "pvcStorage", "mountPath": "/data" }));
    }
    let templates = json!({
        "kind": "ConfigMap",
        "metadata": { "name": "templates" },
        "data": { text(&model["chatTemplate"]): model["chatTemplateConfigMap"] },
    });
    if model["chatTemplate"].is_string() {
        mounts.push(json!({ "name": "templates", "mountPath": "/templates" }));
    }
    if model["chatTemplateConfigMap"].is_string() {
        volumes.push(json!({ "name": "templates", "configMap": { "name": "templates" } }));
    }
    let kind = model["requestGPUType"].as_str().unwrap_or("nvidia.com/gpu");
    let asked = json!({ "limits": { kind: model["requestGPU"].as_str().unwrap_or("0") } });
    // The chart takes an empty map as absent.
    let filled = |key: &str| model.get(key).filter(|it| entries(it).next().is_some());
    let repository = required("repository")?;
    let program = if repository == "lmcache/vllm-openai" { "/opt/venv/bin/vllm" } else { "vllm" };
    let container = json!({
        "image": format!("{repository}:{}", required("tag")?),
        "command": [program, "serve", required("modelURL")?],
        "args": flags(model)?,
        "env": env,
        "resources": filled("resources").unwrap_or(&asked),
        "volumeMounts": mounts,
    });
    let nodes = json!({ "nodeSelectorTerms": model["nodeSelectorTerms"] });
    let required_nodes =
        json!({ "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": nodes } });
    let spec = json!({
        "volumes": volumes,
        "initContainers": model["initContainer"],
        "affinity": filled("affinity").unwrap_or(&required_nodes),
    });
    let objects = Objects { all: &[&templates], namespace: None, host_env };
    let found = Pod { spec: &spec, objects, is_job: false }.case(&container)?;
    Ok(found.map(|draft| with_dropped_keys(draft, model)))
}

/// Returns the variables with which the chart sizes LMCache.
fn cache_variables(cache: &Value) -> Vec<Value> {
    let mut variables = Vec::new();
    if let Some(size) = cache["cpuOffloadingBufferSize"].as_str().filter(|size| *size != "0") {
        variables.extend([("LMCACHE_LOCAL_CPU", "True"), ("LMCACHE_MAX_LOCAL_CPU_SIZE", size)]);
    }
    if let Some(size) = cache["diskOffloadingBufferSize"].as_str() {
        variables.push(("LMCACHE_MAX_LOCAL_DISK_SIZE", size));
    }
    variables.into_iter().map(|(name, value)| json!({ "name": name, "value": value })).collect()
}

fn flags(model: &Value) -> Result<Vec<String>> {
    let mut flags: Vec<String> = Vec::new();
    let mut add = |words: &[&str]| flags.extend(words.iter().map(|word| word.to_string()));
    if is_true(&model["enableLoRA"]) {
        add(&["--enable-lora"]);
    }
    if is_true(&model["enableTool"]) {
        add(&["--enable-auto-tool-choice"]);
    }
    if let Some(parser) = model["toolCallParser"].as_str().filter(|it| !it.is_empty()) {
        add(&["--tool-call-parser", parser]);
    }
    let config = &model["vllmConfig"];
    let switch = |key: &str, name: &str| {
        format!("--{}{name}", if is_true(&config[key]) { "" } else { "no-" })
    };
    if config.get("enableChunkedPrefill").is_some() {
        add(&[&switch("enableChunkedPrefill", "enable-chunked-prefill")]);
    }
    // With any `vllmConfig`, the chart turns prefix caching off unless it is asked for.
    if entries(config).next().is_some() {
        add(&[&switch("enablePrefixCaching", "enable-prefix-caching")]);
    }
    for (key, flag) in FLAGS {
        if let Some(value) = config[key].as_str() {
            // Helm reads 0.90 as a number, and writes 0.9.
            match value.parse::<f64>() {
                Ok(number) if value.contains('.') => add(&[flag, &number.to_string()]),
                _ => add(&[flag, value]),
            }
        }
    }
    for word in words(&config["extraArgs"]).context("in `extraArgs`")? {
        add(&[&word]);
    }
    if let Some(revision) = model["modelRevision"].as_str().filter(|it| !it.is_empty()) {
        add(&["--revision", revision]);
    }
    let cache = &model["lmcacheConfig"];
    if is_true(&cache["enabled"]) {
        ensure!(
            cache.get("enablePD").is_none(),
            "it splits prefill from decoding; import what `helm template` makes of it"
        );
        let connector = if config["v0"] == "1" { "LMCacheConnector" } else { "LMCacheConnectorV1" };
        let role = cache["kvRole"].as_str().unwrap_or("kv_both");
        let transfer = json!({ "kv_connector": connector, "kv_role": role });
        add(&["--kv-transfer-config", &transfer.to_string()]);
    }
    if let Some(template) = model["chatTemplate"].as_str().filter(|it| !it.is_empty()) {
        add(&["--chat-template", &format!("/templates/{template}")]);
    }
    Ok(flags)
}

fn with_dropped_keys(mut draft: CaseDraft, model: &Value) -> CaseDraft {
    for (key, _) in entries(&model["vllmConfig"]) {
        if !FLAGS.iter().any(|(known, _)| known == key) && !OTHER_CONFIG_KEYS.contains(&&**key) {
            draft.dropped.add(format!("vllmConfig.{key}"), ASK_THE_CHART);
        }
    }
    for (key, value) in entries(model) {
        match key.as_str() {
            "hf_token" => draft.dropped.add(key, FORWARDED_TOKEN),
            "shmSize" => draft.dropped.add(format!("shmSize of {}", text(value)), OWN_CONTAINER),
            "envFromSecret" => draft.dropped.add(key, "the names of its variables are not known"),
            "lmcacheConfig" if is_true(&value["enabled"]) => {
                draft.dropped.add("the other variables of lmcacheConfig", ASK_THE_CHART);
            }
            "revision" | "nodeSelector" => draft.dropped.add(key, "the chart does not read it"),
            "raySpec" => draft.notes.push(SEVERAL_NODES.to_owned()),
            _ => {}
        }
    }
    draft
}

//! From one container of a Pod to a case.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use model::pattern;
use regex::Regex;
use serde_json::Value;

use super::environment::{self, ADD_IT, missing_map};
use super::objects::Objects;
use crate::container::ContainerConfig;
use crate::dockerfile::may_start_vllm;
use crate::draft::CaseDraft;
use crate::dropped::OWN_CONTAINER;
use crate::paths::paths_in;
use crate::placeholders::{unknown, unset};
use crate::shell::{SHELLS, base_name};
use crate::variables::ExpandedBytes;
use crate::yaml::{entries, is_true, items, text, words};

/// These labels of a node name its GPU.
const GPU_LABELS: [&str; 5] = [
    "nvidia.com/gpu.product",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "gpu.nvidia.com/class",
    "gpu.nvidia.com/model",
];
const FILE_ENDINGS: [&str; 9] =
    [".json", ".yaml", ".yml", ".toml", ".xml", ".conf", ".pem", ".crt", ".so"];
const REQUIRED_NODES: &str =
    "/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";

/// Kubernetes leaves these as they are, so they are for a tool such as envsubst or Jinja.
static UNFILLED: LazyLock<Regex> =
    pattern!(r"\$\{(\w+)\}|^\$(\w+)$|^(?:--[\w-]+=)?\{\{[ .\w]+\}\}$");

pub(super) struct Pod<'a> {
    pub spec: &'a Value,
    pub objects: Objects<'a>,
    pub is_job: bool,
}

impl Pod<'_> {
    /// Returns `None` for a container that does not serve with vLLM.
    pub fn case(&self, container: &Value) -> Result<Option<CaseDraft>> {
        let mut config = ContainerConfig::default();
        config.draft.engine.image = container["image"].as_str().map(str::to_owned);
        config.draft.engine.workdir = container["workingDir"].as_str().map(str::to_owned);
        config.is_batch_job = self.is_job && container.get("ports").is_none();
        environment::read(&mut config, container, self.objects)?;
        read_command(&mut config, container)?;
        self.read_gpus(&mut config.draft, container);
        let mut elsewhere = Vec::new();
        for mount in items(&container["volumeMounts"]) {
            elsewhere.extend(self.mount(&mut config, mount));
        }
        for init in items(&self.spec["initContainers"]) {
            let what = format!("init container {}", text(&init["name"]));
            config.draft.dropped.add(what, "a case runs only the server");
        }
        let Some(mut draft) = config.into_draft(self.objects.host_env)? else { return Ok(None) };
        for (folder, volume) in elsewhere {
            let lies_there =
                |path: &&str| !folder.is_empty() && Path::new(path).starts_with(folder);
            // A variable that names a folder there can go. One that names a file stays, since the server needs it.
            draft.drop_variables(
                "it points into a volume that only the cluster has",
                |_, value| {
                    let is_file = FILE_ENDINGS.iter().any(|ending| value.ends_with(ending));
                    lies_there(&value) && !is_file && !value.contains(':')
                },
            );
            let words = draft.model.iter().chain(&draft.args).chain(&draft.engine.command);
            let words = words.chain(draft.env.values());
            let paths: Vec<&str> =
                words.flat_map(|word| paths_in(word)).filter(lies_there).collect();
            if paths.is_empty() {
                draft.dropped.add(format!("the volume at {folder}"), "only the cluster has it")
            } else {
                draft.notes.push(format!(
                    "{} is on {volume}, which only the cluster has. Add a copy to `mounts`, or \
                     change the path, and list that key in `keep` of [source].",
                    paths.join(", ")
                ))
            }
        }
        Ok(Some(draft))
    }

    fn read_gpus(&self, draft: &mut CaseDraft, container: &Value) {
        let resources = &container["resources"];
        if self.spec["runtimeClassName"] == "nvidia" || !items(&resources["claims"]).is_empty() {
            draft.gpus = Some(0);
        }
        // The limit is what a container gets, so it is read last.
        for (name, amount) in entries(&resources["requests"]).chain(entries(&resources["limits"])) {
            let is_gpu =
                ["gpu", "/mig-", "/tpu", "gaudi", "neuron"].iter().any(|it| name.contains(it));
            let is_share = ["mem", "core"].iter().any(|it| name.contains(it));
            if !is_gpu || is_share || amount == "0" {
                continue;
            }
            let count = text(amount).parse().ok();
            if count.is_none() {
                draft.notes.push(format!("The amount of {name} is not a number. Check [gpu]."));
            }
            draft.gpus = count.or(Some(1));
            if name != "nvidia.com/gpu" {
                draft.dropped.add(name, "the case takes whole NVIDIA GPUs in its place");
            }
        }
        for label in GPU_LABELS {
            let mut values: Vec<&Value> =
                self.spec["nodeSelector"].get(label).into_iter().collect();
            for term in self.spec.pointer(REQUIRED_NODES).map(items).unwrap_or_default() {
                for rule in items(&term["matchExpressions"]) {
                    if rule["key"] == label && rule["operator"] == "In" {
                        values.extend(items(&rule["values"]));
                    }
                }
            }
            for value in values {
                draft.add_gpu_model(text(value));
            }
        }
    }

    /// Carries one mount over. Returns its folder and its volume if only the cluster has them.
    fn mount<'m>(
        &self,
        config: &mut ContainerConfig,
        mount: &'m Value,
    ) -> Option<(&'m str, String)> {
        let (folder, part) = (text(&mount["mountPath"]), text(&mount["subPath"]));
        let volume = items(&self.spec["volumes"]).iter().find(|it| it["name"] == mount["name"]);
        let volume = volume.unwrap_or(&Value::Null);
        if folder == "/dev/shm" {
            let size = volume["emptyDir"]["sizeLimit"].as_str().map(|size| format!(" of {size}"));
            let what = format!("shared memory{}", size.unwrap_or_default());
            config.draft.dropped.add(what, OWN_CONTAINER);
        } else if let Some(host) = volume["hostPath"]["path"].as_str() {
            let mode = if is_true(&mount["readOnly"]) { "ro" } else { "rw" };
            config.mount(&format!("{host}/{part}:{folder}:{mode}"), Path::new("/"));
        } else if let Some(source) = volume.get("configMap") {
            let name = text(&source["name"]);
            let Some(map) = self.objects.find("ConfigMap", name) else {
                config.draft.dropped.add(format!("ConfigMap {name}"), ADD_IT);
                // A script or a --config from there decides what the server is.
                let command = config.entrypoint.iter().flatten().chain(&config.command);
                for word in command.flat_map(|word| word.split([' ', '=', '\n'])) {
                    if may_start_vllm(word) && Path::new(word).starts_with(folder) {
                        config.draft.files.insert(word.into(), missing_map(name).into());
                    }
                }
                return Some((folder, format!("the ConfigMap {name}")));
            };
            for (key, content) in entries(&map["data"]) {
                let listed = items(&source["items"]);
                let item = listed.iter().find(|item| item["key"] == **key);
                let path = match item.map_or(key.as_str(), |item| text(&item["path"])) {
                    _ if item.is_none() && !listed.is_empty() => continue,
                    file if part.is_empty() => Path::new(folder).join(file),
                    file if file == part => folder.into(),
                    _ => continue,
                };
                config.draft.files.insert(path, text(content).into());
            }
        } else {
            let claim = volume["persistentVolumeClaim"]["claimName"].as_str();
            let other = format!("the volume {}", text(&mount["name"]));
            return Some((folder, claim.map_or(other, |name| format!("the claim {name}"))));
        }
        None
    }
}

fn read_command(config: &mut ContainerConfig, container: &Value) -> Result<()> {
    let mut command = words(&container["command"]).context("in `command`")?;
    let mut args = words(&container["args"]).context("in `args`")?;
    let has_shell = command.iter().chain(&args).take(3).any(|it| SHELLS.contains(&base_name(it)));
    // In a script, any other `$(...)` is a command.
    let otherwise = |name: &str| match &config.other_variables {
        Some(placeholder) if !name.contains(char::is_lowercase) => Some(placeholder.clone()),
        _ => (!has_shell).then(|| unknown(&format!("the variable {name} that its env lacks"))),
    };
    let mut total = ExpandedBytes::default();
    for word in command.iter_mut().chain(&mut args) {
        *word = environment::expand(word, &config.draft.env, &otherwise, &mut total)?;
        if !has_shell {
            let mark =
                |found: &regex::Captures| match found.get(1).or(found.get(2)).map(|it| it.as_str())
                {
                    Some(name) if !config.draft.env.contains_key(name) => unset(name),
                    Some(name) => {
                        unknown(&format!("the variable {name} that only a shell would expand"))
                    }
                    None => unknown("a template that is not filled in"),
                };
            *word = UNFILLED.replace_all(word, mark).into_owned();
        }
    }
    config.entrypoint = (!command.is_empty()).then_some(command);
    config.command = args;
    Ok(())
}

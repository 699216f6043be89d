//! The exact Pod and Secret with which a server starts.

use std::collections::BTreeMap;
use std::path::Path;

use model::support::secrets::is_secret_name;
use serde_json::{Value, json};

use super::image::PodImage;
use super::variables::{Variables, escaped};
use super::waiting::MAX_START_TIME;
use crate::backend::kubernetes::json::items;
use crate::backend::kubernetes::offers::{GPU_RESOURCE, NodeChoice};
use crate::backend::kubernetes::settings::Template;
use crate::backend::launch::{COMPILE_CACHES, Launch, USUAL_COMPILE_CACHES, command_line};
use crate::engine::{DOWNLOAD_KERNELS, weights};

const SUPERVISOR: &str = include_str!("supervisor.py");
pub const PLAN_VARIABLE: &str = "WARMCHECK_PLAN";
const COMPILE_FOLDER: &str = "/warmcheck-compile";

pub struct PodSpec {
    pub manifest: Value,
    /// The content of the Pod's Secret.
    pub secrets: BTreeMap<String, String>,
}

/// Where a Pod may run, and what it is called there.
pub struct Placement<'a> {
    pub name: &'a str,
    pub nodes: Option<NodeChoice<'a>>,
    pub node: Option<&'a str>,
    pub port: u16,
}

impl PodSpec {
    pub fn new(
        launch: &Launch,
        image: &PodImage,
        template: &Template,
        placement: &Placement,
    ) -> Self {
        let mut pod = template.pod.clone();
        let mut container = template.container().clone();
        let mut variables = Variables::new(launch, template, placement.name);
        // What `envFrom` sets cannot be seen, and a personal token must not replace the site's.
        let has_unseen = !items(&container["envFrom"]).is_empty();
        let is_unset = |name: &String| {
            let is_set = items(&container["env"]).iter().any(|it| it["name"] == **name);
            !(is_set || has_unseen && is_secret_name(name))
        };
        let mut values = weights::hub_variables();
        values.retain(|name, _| is_unset(name));
        values.extend(launch.variables());
        if launch.gpus.is_empty() {
            // CUDA images ask for every GPU, and NVIDIA's runtime would grant them.
            values.insert("NVIDIA_VISIBLE_DEVICES".to_owned(), "void".to_owned());
        }
        let mut mount_empty_folder = |name: &str, path: &str, settings: Value| {
            push(&mut pod["spec"]["volumes"], json!({ "name": name, "emptyDir": settings }));
            push(&mut container["volumeMounts"], json!({ "name": name, "mountPath": path }));
        };
        if launch.empty_compile_cache {
            mount_empty_folder("warmcheck-compile", COMPILE_FOLDER, json!({}));
            for (name, folder) in COMPILE_CACHES {
                values.insert(name.to_owned(), format!("{COMPILE_FOLDER}/{folder}"));
            }
        }
        if !template.mounts(Path::new("/dev/shm")) {
            // A container's own 64 MiB are too few for vLLM's processes.
            mount_empty_folder("warmcheck-shm", "/dev/shm", json!({ "medium": "Memory" }));
        }
        values.extend(launch.case.env.clone());
        variables.inherit(items(&container["env"]), &mut values);
        for (name, value) in &values {
            variables.set(name, value, variables.is_secret(name, value));
        }
        let plan = supervisor_plan(launch, image, placement.port);
        variables.set(PLAN_VARIABLE, &plan.to_string(), variables.holds_secret(&plan));

        container["image"] = image.reference.clone().into();
        container["command"] = json!(["python3", "-I", "-c", escaped(SUPERVISOR)]);
        container["args"] =
            variables.words(&command_line(launch.case, "127.0.0.1", placement.port)).into();
        container["env"] = variables.entries.into();
        if let Some(folder) = &launch.case.engine.workdir {
            container["workingDir"] = folder.clone().into();
        }
        if image.moves_daily() {
            set_default(&mut container["imagePullPolicy"], "Always".into());
        }
        // warmcheck watches the server itself, on a port that no probe of the template knows.
        for probe in ["livenessProbe", "readinessProbe", "startupProbe"] {
            remove(&mut container, probe);
        }
        set_gpus(&mut container, launch.gpus.len());
        pod["spec"]["containers"][template.position] = container;
        set_pod_fields(&mut pod, launch, placement);
        Self { manifest: pod, secrets: variables.secrets }
    }
}

/// Returns what `supervisor.py` does before it starts the server.
fn supervisor_plan(launch: &Launch, image: &PodImage, port: u16) -> Value {
    let case = launch.case;
    let folder = weights::repository_folder(case);
    let repository = folder.file_name().unwrap_or_default().to_string_lossy();
    let flags = case.all_flags();
    let download_folder = Path::new(flags.value(&["--download-dir"]).unwrap_or_default());
    json!({
        "apt": image.apt_command,
        "probe": image.probe_command,
        "install": image.install_arguments,
        "download_kernels": image.pinned.install.download_kernels.then_some(DOWNLOAD_KERNELS),
        "setup": case.engine.setup,
        "model_folder": case.local_model().map(Path::to_string_lossy),
        "repository": download_folder.join(&*repository).to_string_lossy(),
        "compile_variables": COMPILE_CACHES.map(|(name, _)| name),
        "compile_folders": USUAL_COMPILE_CACHES,
        "has_gpus": !launch.gpus.is_empty(),
        "port": port,
    })
}

fn set_pod_fields(pod: &mut Value, launch: &Launch, placement: &Placement) {
    pod["apiVersion"] = "v1".into();
    pod["kind"] = "Pod".into();
    remove(pod, "status");
    let (labels, annotations) =
        (pod["metadata"]["labels"].take(), pod["metadata"]["annotations"].take());
    pod["metadata"] =
        json!({ "name": placement.name, "labels": labels, "annotations": annotations });
    // In a Pod that was exported from a cluster, this repeats all of its variables.
    remove(&mut pod["metadata"]["annotations"], "kubectl.kubernetes.io/last-applied-configuration");
    pod["metadata"]["annotations"]["warmcheck.case"] = launch.case.name.clone().into();

    let spec = &mut pod["spec"];
    spec["restartPolicy"] = "Never".into();
    // warmcheck's own time-outs come first, since they name a cause. `timeouts.boot` limits the install too.
    let life = launch
        .longest_life
        .saturating_add(launch.case.timeouts.boot)
        .saturating_add(MAX_START_TIME);
    set_default(&mut spec["activeDeadlineSeconds"], life.as_secs().min(365 * 86400).into());
    // A Service named vllm would set VLLM_PORT to a URL, of which vLLM dies.
    set_default(&mut spec["enableServiceLinks"], false.into());
    if spec["serviceAccountName"].is_null() {
        set_default(&mut spec["automountServiceAccountToken"], false.into());
    }
    if let Some(NodeChoice { label, product, shared }) = &placement.nodes {
        require_of_node(spec, "matchExpressions", label, "In", product);
        for node in shared {
            require_of_node(spec, "matchFields", "metadata.name", "NotIn", node);
        }
    }
    if let Some(node) = placement.node {
        // `nodeName` would bypass the scheduler, and the Pod would fail where it should wait.
        require_of_node(spec, "matchFields", "metadata.name", "In", node);
    }
}

fn require_of_node(spec: &mut Value, kind: &str, key: &str, operator: &str, value: &str) {
    let required =
        &mut spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let mut terms = items(&required["nodeSelectorTerms"]).to_vec();
    if terms.is_empty() {
        terms.push(json!({}));
    }
    // A node needs to match only one term, so each of them needs the condition.
    for term in &mut terms {
        push(&mut term[kind], json!({ "key": key, "operator": operator, "values": [value] }));
    }
    required["nodeSelectorTerms"] = terms.into();
}

fn set_gpus(container: &mut Value, count: usize) {
    for kind in ["requests", "limits"] {
        if let Some(amounts) = container.pointer_mut(&format!("/resources/{kind}")) {
            remove(amounts, GPU_RESOURCE);
        }
    }
    if count > 0 {
        container["resources"]["limits"][GPU_RESOURCE] = count.to_string().into();
    }
}

fn push(list: &mut Value, item: Value) {
    *list = items(list).iter().cloned().chain([item]).collect();
}

fn remove(object: &mut Value, field: &str) {
    if let Some(fields) = object.as_object_mut() {
        fields.shift_remove(field);
    }
}

fn set_default(field: &mut Value, value: Value) {
    if field.is_null() {
        *field = value;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_the_templates_choices_of_nodes_is_narrowed() {
        let zone = |name: &str| json!({ "matchExpressions": [{ "key": "zone", "operator": "In", "values": [name] }] });
        let terms = json!({ "nodeSelectorTerms": [zone("a"), zone("b")] });
        let mut spec = json!({ "affinity": { "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": terms } } });
        require_of_node(&mut spec, "matchExpressions", "product", "In", "NVIDIA-H200");
        assert_eq!(spec.to_string().matches("NVIDIA-H200").count(), 2);
        assert_eq!(spec.to_string().matches("zone").count(), 2);
    }

    #[test]
    fn the_case_alone_decides_the_number_of_gpus() {
        let template = json!({ "resources": { "requests": { GPU_RESOURCE: 8 }, "limits": { GPU_RESOURCE: 8, "memory": "1Gi" } } });
        for (count, limits) in
            [(0, json!({ "memory": "1Gi" })), (2, json!({ "memory": "1Gi", GPU_RESOURCE: "2" }))]
        {
            let mut container = template.clone();
            set_gpus(&mut container, count);
            assert_eq!(container["resources"], json!({ "requests": {}, "limits": limits }));
        }
    }
}

//! Kubernetes manifests. This file finds the Pods that a set of objects describes.

mod environment;
mod kserve;
mod objects;
mod pod;
mod stack;

use objects::{Objects, name_of};
use pod::Pod;
use serde_json::Value;
pub use stack::read as read_stack;

use super::draft::Import;
use super::gpus::SEVERAL_NODES;
use super::input::{HostEnv, Input};
use super::yaml::{items, text};

/// A workload keeps its Pod's spec in the first of these places that it has.
const POD_SPECS: [&str; 5] = [
    "/spec/template/spec",
    "/spec/jobTemplate/spec/template/spec",
    "/spec/leaderWorkerTemplate/leaderTemplate/spec",
    "/spec/leaderWorkerTemplate/workerTemplate/spec",
    "/spec",
];
/// An operator makes Pods from an object whose kind begins with one of these.
const OPERATOR_KINDS: [&str; 4] = ["Ray", "Helm", "VLLM", "Dynamo"];

pub fn read(documents: &[Value], input: &Input, host_env: &dyn HostEnv) -> Import {
    let mut all = Vec::new();
    for document in documents {
        if text(&document["kind"]).ends_with("List") {
            all.extend(items(&document["items"]))
        } else {
            all.push(document)
        }
    }
    let mut import = Import::default();
    for object in &all {
        if import.is_over_limit() {
            break;
        }
        let namespace = object["metadata"]["namespace"].as_str();
        let objects = Objects { all: &all, namespace, host_env };
        let (kind, name) = (text(&object["kind"]), name_of(object));
        let place = format!("{kind} {name}");
        // `kubectl get all` lists a Deployment, its ReplicaSet and its Pods.
        let owners = items(&object["metadata"]["ownerReferences"]);
        if owners.iter().any(|it| objects.find(text(&it["kind"]), text(&it["name"])).is_some()) {
            continue;
        }
        match kind {
            "InferenceService" => import
                .add_service(name, &place, input, || kserve::inference_service(object, objects)),
            "LLMInferenceService" => import.add_service(name, &place, input, || {
                kserve::llm_inference_service(object, objects)
            }),
            "ServingRuntime" | "ClusterServingRuntime" => {
                if objects.of_kind("InferenceService").next().is_none() {
                    import.dropped.add(place, "it names no model; add its InferenceService");
                }
            }
            "Kustomization" => import.dropped.add(place, "pipe in `kubectl kustomize FOLDER`"),
            "ConfigMap" | "Secret" | "Service" | "PersistentVolumeClaim" => {}
            _ => {
                let mut specs = POD_SPECS.iter().filter_map(|path| object.pointer(path));
                match specs.find(|spec| spec["containers"].is_array()) {
                    Some(spec) => {
                        let pod = Pod { spec, objects, is_job: kind.ends_with("Job") };
                        add_workload(&mut import, object, &pod, input);
                    }
                    None if OPERATOR_KINDS.iter().any(|prefix| kind.starts_with(prefix)) => {
                        import.dropped.add(place, "import the Pods that its operator makes");
                    }
                    None => {}
                }
            }
        }
    }
    import
}

fn add_workload(import: &mut Import, object: &Value, pod: &Pod, input: &Input) {
    let (kind, name) = (text(&object["kind"]), name_of(object));
    let mut servers = Vec::new();
    for container in items(&pod.spec["containers"]) {
        let place = format!("{kind} {name}, container {}", text(&container["name"]));
        match pod.case(container).transpose() {
            Some(read) => servers.push((text(&container["name"]), place, read)),
            None if input.wants(name) => import.add(&place, Ok(None)),
            None => {}
        }
    }
    let is_alone = servers.len() == 1;
    for (container, place, mut read) in servers {
        if let Ok(case) = &mut read
            && kind == "LeaderWorkerSet"
            && object["spec"]["leaderWorkerTemplate"]["size"] != "1"
        {
            case.notes.push(SEVERAL_NODES.to_owned());
        }
        let name = if is_alone { name.to_owned() } else { format!("{name}-{container}") };
        import.add_service(&name, &place, input, || read.map(Some));
    }
}

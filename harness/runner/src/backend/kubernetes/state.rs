//! What a Pod's status means for its server. Pure.

use serde_json::Value;

use super::json::{items, text};
use super::offers::GPU_RESOURCE;
use super::settings::CONTAINER;

#[derive(Debug, Clone, PartialEq)]
pub enum PodState {
    /// No node has room. The text is the scheduler's, and is empty before its first try.
    Unscheduled(String),
    /// The node is mounting volumes, pulling images or running init containers.
    Starting,
    /// The node cannot start a container, and tries again.
    Blocked {
        reason: String,
        message: String,
    },
    Running,
    /// The server's container ended by itself, or could not be started.
    Exited {
        code: i64,
        reason: String,
        message: String,
    },
    /// Kubernetes or a person ended the Pod. The text says why, with the fix.
    Removed(String),
}

impl PodState {
    pub fn of(pod: &Value) -> Self {
        if let Some(why) = why_removed(pod) {
            return Self::Removed(why);
        }
        let status = &pod["status"];
        let state = &server_status(pod)["state"];
        let init_containers = items(&status["initContainerStatuses"]);
        let has_ended = ["Failed", "Succeeded"].contains(&text(&status["phase"]));
        // An eviction shows only once the Pod has ended, which a second container prevents.
        let is_final = has_ended || items(&pod["spec"]["containers"]).len() > 1;
        if is_final && let Some(code) = state["terminated"]["exitCode"].as_i64() {
            let (reason, message) = explanation(&state["terminated"]);
            return Self::Exited { code, reason, message };
        }
        if has_ended {
            let has_failed = |it: &&Value| {
                it["state"]["terminated"]["exitCode"].as_i64().is_some_and(|code| code != 0)
            };
            return Self::Removed(
                match init_containers.iter().find(has_failed).map(|it| text(&it["name"])) {
                    Some(name) => format!("the init container {name} failed; correct the template"),
                    None => "the Pod ended before its server started".to_owned(),
                },
            );
        }
        if state["running"].is_object() || state["terminated"].is_object() {
            return Self::Running;
        }
        for container in init_containers.iter().chain([server_status(pod)]) {
            let (reason, message) = explanation(&container["state"]["waiting"]);
            if !["", "ContainerCreating", "PodInitializing"].contains(&reason.as_str()) {
                return Self::Blocked { reason, message };
            }
        }
        if pod["spec"]["nodeName"].is_string() {
            return Self::Starting;
        }
        Self::Unscheduled(text(&condition(pod, "PodScheduled")["message"]).to_owned())
    }

    pub fn has_ended(&self) -> bool {
        matches!(self, Self::Exited { .. } | Self::Removed(_))
    }
}

pub fn server_status(pod: &Value) -> &Value {
    let mut containers = items(&pod["status"]["containerStatuses"]).iter();
    containers.find(|container| container["name"] == CONTAINER).unwrap_or(&Value::Null)
}

fn condition<'a>(pod: &'a Value, kind: &str) -> &'a Value {
    items(&pod["status"]["conditions"]).iter().find(|it| it["type"] == kind).unwrap_or(&Value::Null)
}

fn explanation(object: &Value) -> (String, String) {
    let message = text(&object["message"]).trim().trim_end_matches('.');
    (text(&object["reason"]).to_owned(), message.to_owned())
}

fn why_removed(pod: &Value) -> Option<String> {
    let (reason, message) = explanation(&pod["status"]);
    if !reason.is_empty() {
        let unknown =
            || format!("the node gave up the Pod: {message} ({reason}); run the case again");
        return Some(ended_by_node(&pod["status"]).unwrap_or_else(unknown));
    }
    let disruption = condition(pod, "DisruptionTarget");
    if disruption["status"] == "True" {
        let (reason, message) = explanation(disruption);
        return Some(format!("the Pod was evicted: {message} ({reason}); run the case again"));
    }
    pod["metadata"]["deletionTimestamp"].is_string().then(|| DELETED.to_owned())
}

/// Returns why the node ended a Pod, if its status or one of its events, given as `report`, says so.
pub fn ended_by_node(report: &Value) -> Option<String> {
    let (reason, message) = explanation(report);
    match reason.as_str() {
        "Evicted" => Some(format!(
            "the Pod was evicted: {message}; give it more under `resources` in the template, or run the case again"
        )),
        "DeadlineExceeded" => Some(
            "the Pod reached its deadline; raise `activeDeadlineSeconds` in the template"
                .to_owned(),
        ),
        _ => None,
    }
}

pub const DELETED: &str = "something other than warmcheck deleted the Pod; run the case again";

/// Why the scheduler finds no node for a Pod.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Shortage {
    /// No node has the labels that the Pod asks for.
    NoSuchNode,
    /// Each node that has the labels would have too few GPUs even if it were empty.
    TooFewGpus,
    /// A node may become free, or the message does not tell.
    MayPass,
}

/// Reads a message such as `0/3 nodes are available: 1 Insufficient cpu, 2 node(s) didn't match ...`.
pub fn shortage(message: &str) -> Shortage {
    let (filters, preemption) = message.split_once("preemption: ").unwrap_or((message, ""));
    let Some((_, reasons)) = filters.split_once("available: ") else { return Shortage::MayPass };
    let reasons = reasons.split(". ").next().unwrap_or(reasons).trim_end_matches('.');
    let mut shortage = Shortage::MayPass;
    for reason in reasons.split(", ") {
        if reason.ends_with(&format!("Insufficient {GPU_RESOURCE}")) {
            let would_be_too_small = preemption.split(", ").all(|it| it.contains("not helpful"));
            if !would_be_too_small {
                return Shortage::MayPass;
            }
            shortage = Shortage::TooFewGpus;
        } else if reason.contains("didn't match Pod's node affinity") {
            if shortage == Shortage::MayPass {
                shortage = Shortage::NoSuchNode;
            }
        } else if !reason.contains("node-role.kubernetes.io/control-plane") {
            return Shortage::MayPass;
        }
    }
    shortage
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn state(status: Value) -> String {
        format!("{:?}", PodState::of(&json!({ "spec": { "nodeName": "a" }, "status": status })))
    }

    #[test]
    fn an_exit_counts_only_once_an_eviction_would_have_shown() {
        let killed = json!([{ "name": "vllm", "state": { "terminated": { "exitCode": 137, "reason": "Error" } } }]);
        assert_eq!(state(json!({ "phase": "Running", "containerStatuses": killed })), "Running");
        assert!(
            state(json!({ "phase": "Failed", "containerStatuses": killed }))
                .starts_with("Exited { code: 137")
        );
        for (reason, part) in [
            ("Evicted", "evicted: Low on memory;"),
            ("DeadlineExceeded", "deadline"),
            ("OutOfcpu", "gave up"),
        ] {
            let status = json!({ "phase": "Failed", "reason": reason, "message": "Low on memory. ", "containerStatuses": killed });
            assert!(state(status.clone()).contains(part), "{}", state(status));
        }
    }

    #[test]
    fn an_init_container_can_block_or_end_a_pod() {
        let with = |phase: &str, state: Value| json!({ "phase": phase, "initContainerStatuses": [{ "name": "fetch", "state": state }] });
        assert_eq!(state(with("Pending", json!({ "running": {} }))), "Starting");
        assert!(
            state(with("Pending", json!({ "waiting": { "reason": "ErrImagePull" } })))
                .starts_with("Blocked")
        );
        assert!(
            state(with("Failed", json!({ "terminated": { "exitCode": 1 } })))
                .contains("init container fetch failed")
        );
    }

    #[test]
    fn a_busy_node_is_never_taken_for_a_missing_one() {
        let (other, small) = (
            "2 node(s) didn't match Pod's node affinity/selector",
            "1 Insufficient nvidia.com/gpu",
        );
        let (useless, busy) = (
            "Preemption is not helpful for scheduling",
            "No preemption victims found for incoming pod",
        );
        let table = [
            (other.to_owned(), format!("2 {useless}"), Shortage::NoSuchNode),
            (format!("{small}, {other}"), format!("3 {useless}"), Shortage::TooFewGpus),
            (format!("{small}, {other}"), format!("1 {busy}, 2 {useless}"), Shortage::MayPass),
            (
                format!("1 node(s) were unschedulable, {other}"),
                format!("3 {useless}"),
                Shortage::MayPass,
            ),
            (
                format!("1 node(s) had untolerated taint(s), {other}"),
                format!("3 {useless}"),
                Shortage::MayPass,
            ),
            (format!("{small}, {other}"), format!("{small}, 2 {useless}"), Shortage::MayPass),
            ("1 Insufficient memory".to_owned(), format!("1 {useless}"), Shortage::MayPass),
        ];
        for (filters, preemption, expected) in table {
            let message = format!(
                "0/3 nodes are available: {filters}. preemption: 0/3 nodes are available: {preemption}."
            );
            assert_eq!(shortage(&message), expected, "{message}");
        }
        assert_eq!(shortage(""), Shortage::MayPass);
    }
}

//! Waits for a Pod's container to start, says what it waits for, and gives up where waiting is in vain.

use std::time::Duration;

use anyhow::{Result, bail};
use model::support::text::duration;
use model::{Activity, Progress};
use serde_json::Value;

use crate::backend::interface::NoSuchHardware;
use crate::backend::kubernetes::json::text;
use crate::backend::kubernetes::pod::Pod;
use crate::backend::kubernetes::state::{PodState, Shortage, shortage};
use crate::backend::launch::Launch;
use crate::support::clock::Stopwatch;

/// The time for a node to try a pull or a mount again, and for an autoscaler to announce a node.
const RETRY_TIME: Duration = Duration::from_secs(20);
/// The pull of a large image and the template's init containers may take this long together.
pub const MAX_START_TIME: Duration = Duration::from_secs(3600);

/// Returns once the Pod has a node. `product` is the label of the GPU that it asks for. If such a
/// node has been seen, `has_node` is true, and the case is never skipped.
pub async fn until_scheduled(
    pod: &Pod,
    launch: &Launch<'_>,
    product: Option<&str>,
    has_node: bool,
) -> Result<()> {
    let (cluster, gpu_count, progress) = (&pod.cluster, launch.gpus.len(), launch.progress);
    let may_skip = gpu_count > 0 && !has_node && !cluster.settings.template.chooses_nodes();
    let (mut status, mut behind_others) = (pod.status.clone(), Stopwatch::start());
    let created = Stopwatch::start();
    let (mut absent_since, mut is_node_coming, mut was_behind_own_pod) = (None, false, false);
    loop {
        let PodState::Unscheduled(message) = status.borrow_and_update().state.clone() else {
            return Ok(());
        };
        // The part on preemption is long, and says nothing that a reader could act on.
        let why = message.split(". ").next().unwrap_or_default();
        if !why.is_empty() {
            progress(Activity::Waiting(format!("a node: {why}")));
        }
        let lacks_claim = why.contains("persistentvolumeclaim") && why.contains("not found");
        if lacks_claim && created.elapsed() >= RETRY_TIME.min(cluster.patience) {
            bail!("{why}; create it, or correct the template");
        }
        let is_absent = match shortage(&message) {
            Shortage::NoSuchNode => true,
            // A node that has the label and not even one GPU is broken, and not absent.
            Shortage::TooFewGpus => gpu_count > 1 || product.is_none(),
            Shortage::MayPass => false,
        };
        if may_skip && is_absent && !is_node_coming {
            let waited = absent_since.get_or_insert_with(Stopwatch::start).elapsed();
            let announces_node =
                |event: &Value| ["TriggeredScaleUp", "Nominated"].contains(&text(&event["reason"]));
            is_node_coming = pod.api().events(&pod.name).await.iter().any(announces_node);
            if !is_node_coming && waited >= RETRY_TIME.min(cluster.patience) {
                let wanted = format!("{gpu_count} x {}", product.unwrap_or("any GPU"));
                let doubt = |need| cluster.offers.why_not_to_skip(need, product);
                if let Some(doubt) = launch.case.gpu.as_ref().and_then(doubt) {
                    bail!("no node has {wanted}, but {doubt}");
                }
                bail!(NoSuchHardware(format!("needs {wanted}, which no node has: {why}")));
            }
        } else {
            absent_since = None;
            if cluster.has_pod_on_a_node() {
                behind_others = Stopwatch::start();
                was_behind_own_pod = true;
            }
            // However short --gpu-wait is, the scheduler gets time to see the Pod, or the room we gave back.
            let is_up_to_scheduler = why.is_empty() || was_behind_own_pod;
            let least = if is_up_to_scheduler { RETRY_TIME } else { Duration::ZERO };
            let patience = cluster.patience.max(least);
            if behind_others.elapsed() > patience {
                let why = if why.is_empty() { "the scheduler has not looked at it" } else { why };
                bail!(
                    "no node took the Pod within {}: {why}; raise --gpu-wait, or check the template's tolerations and resources",
                    duration(patience.as_secs_f64())
                );
            }
        }
        // The time limits are checked every second, even if the status does not change.
        let _ = tokio::time::timeout(Duration::from_secs(1), status.changed()).await;
    }
}

/// Returns once the server's container has started. It may have ended again.
pub async fn until_started(pod: &Pod, image: &str, progress: &Progress) -> Result<()> {
    let gpu_wait = pod.cluster.patience.max(RETRY_TIME);
    let (mut status, starting) = (pod.status.clone(), Stopwatch::start());
    let mut obstacle: Option<(Obstacle, Stopwatch)> = None;
    loop {
        let state = status.borrow_and_update().state.clone();
        let event = match state {
            PodState::Running | PodState::Exited { .. } => return Ok(()),
            PodState::Removed(why) => bail!(why),
            _ => pod.api().events(&pod.name).await.pop().unwrap_or_default(),
        };
        let (reason, message) = (text(&event["reason"]), text(&event["message"]));
        let found = match &state {
            // A second try is under way, and the Pod's status is still that of the first.
            _ if ["Pulling", "Pulled", "Created", "Started"].contains(&reason) => None,
            PodState::Blocked { reason, message } => Some(Obstacle::of(reason, message, image)),
            // The Pod's status explains the first two better, and scheduling is over by now.
            _ if ["Failed", "BackOff", "FailedScheduling"].contains(&reason) => None,
            // Other warnings, such as those about DNS, do not keep a container from starting.
            _ if reason.starts_with("Failed") || reason == "NetworkNotReady" => {
                Some(Obstacle::of(reason, message, image))
            }
            _ => None,
        };
        match found {
            Some(found) => {
                let is_another = obstacle.as_ref().is_none_or(|(first, _)| first.fix != found.fix);
                if is_another {
                    obstacle = None;
                }
                let (first, since) = obstacle.get_or_insert_with(|| (found, Stopwatch::start()));
                progress(Activity::Waiting(format!("the node: {}", first.cause)));
                if since.elapsed() >= first.patience.unwrap_or(gpu_wait) {
                    bail!("{}; {}", first.cause, first.fix);
                }
            }
            None if reason == "Pulling" => {
                progress(Activity::Pulling { image: image.to_owned(), percent: None })
            }
            None => progress(Activity::Waiting("the Pod's container to start".to_owned())),
        }
        if starting.elapsed() > MAX_START_TIME {
            bail!(
                "the Pod's container did not start within an hour; its last event was: {message}"
            );
        }
        let _ = tokio::time::timeout(Duration::from_secs(1), status.changed()).await;
    }
}

/// Something that keeps a node from starting a container.
struct Obstacle {
    cause: String,
    fix: &'static str,
    /// How long the node may go on trying. `None` stands for `--gpu-wait`.
    patience: Option<Duration>,
}

impl Obstacle {
    fn of(reason: &str, message: &str, image: &str) -> Self {
        const IMAGE_FIX: &str =
            "correct the engine's `image`, or the template's imagePullSecrets and imagePullPolicy";
        let is_missing =
            ["not found", "hostPath type check failed"].iter().any(|it| message.contains(it));
        let is_unusable = ["ErrImageNeverPull", "InvalidImageName"].contains(&reason);
        if is_unusable || reason.contains("ImagePull") {
            let is_final = is_missing || is_unusable;
            let patience = Some(if is_final { Duration::ZERO } else { RETRY_TIME });
            // The last parts of a runtime's message are the cause, and the first repeat the image's name.
            let cause = message.rsplit("\": ").next().unwrap_or(message);
            let what = if message.contains(image) { image } else { "an image of the template" };
            let cause = format!("cannot pull {what}: {cause}");
            return Self { cause, fix: IMAGE_FIX, patience };
        }
        let cause = format!("{reason}: {message}");
        if is_missing || reason.starts_with("CreateContainer") {
            return Self { cause, fix: "correct the template", patience: Some(RETRY_TIME) };
        }
        let fix = "check the node and the template's volumes, or raise --gpu-wait";
        Self { cause, fix, patience: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_may_pass_is_waited_for() {
        let pull = |cause: &str| {
            format!(
                "failed to pull and unpack image \"a:1\": failed to resolve reference \"a:1\": {cause}"
            )
        };
        let table = [
            (
                "ErrImagePull",
                pull("a:1: not found"),
                "cannot pull a:1: a:1: not found",
                Some(Duration::ZERO),
            ),
            (
                "ErrImagePull",
                pull("429 Too Many Requests"),
                "cannot pull a:1: 429",
                Some(RETRY_TIME),
            ),
            (
                "InvalidImageName",
                "couldn't parse \"B\": invalid".into(),
                "cannot pull an image of the template",
                Some(Duration::ZERO),
            ),
            (
                "FailedMount",
                "hostPath type check failed: /m".into(),
                "FailedMount: hostPath",
                Some(RETRY_TIME),
            ),
            ("FailedAttachVolume", "Multi-Attach error".into(), "FailedAttachVolume", None),
        ];
        for (reason, message, cause, patience) in table {
            let obstacle = Obstacle::of(reason, &message, "a:1");
            assert!(obstacle.cause.starts_with(cause), "{}", obstacle.cause);
            assert_eq!(obstacle.patience, patience, "{message}");
        }
    }
}

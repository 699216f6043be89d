//! Marks warmcheck's objects, and removes those that no run will come back for.

use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use kube::api::ListParams;
use serde_json::Value;

use super::api::Api;
use super::json::text;
use super::state::server_status;
use crate::support::owner::Owner;

const LABEL: &str = "app.kubernetes.io/managed-by";
const OWNER_ANNOTATION: &str = "warmcheck.owner";
/// A live run deletes its Pod within seconds of the Pod's end.
const ABANDONED_AFTER: SignedDuration = SignedDuration::from_mins(10);

pub fn mark_as_ours(object: &mut Value) -> Result<()> {
    let metadata = &mut object["metadata"];
    metadata["labels"][LABEL] = "warmcheck".into();
    metadata["annotations"][OWNER_ANNOTATION] =
        serde_json::to_string(&Owner::this_process())?.into();
    Ok(())
}

/// Deletes the Pods that killed runs left, and returns their names. Their Secrets go with them.
pub async fn sweep(api: &Api) -> Result<Vec<String>> {
    let ours = ListParams::default().labels(&format!("{LABEL}=warmcheck"));
    let (us, mut removed) = (Owner::this_process(), Vec::new());
    for pod in api.list("pods", &ours).await? {
        if is_abandoned(&pod, &us, Timestamp::now()) {
            let name = text(&pod["metadata"]["name"]);
            api.delete("pods", name, Duration::ZERO).await?;
            removed.push(name.to_owned());
        }
    }
    Ok(removed)
}

fn is_abandoned(pod: &Value, us: &Owner, now: Timestamp) -> bool {
    let metadata = &pod["metadata"];
    let Ok(owner) = serde_json::from_str::<Owner>(text(&metadata["annotations"][OWNER_ANNOTATION]))
    else {
        return false;
    };
    // A run on another machine may still be alive, so its Pod is deleted only once it has ended.
    let ended = text(&server_status(pod)["state"]["terminated"]["finishedAt"]).parse::<Timestamp>();
    let ended_long_ago = ended.is_ok_and(|ended| now.duration_since(ended) > ABANDONED_AFTER);
    let is_over = ended_long_ago || pod["status"]["reason"] == "DeadlineExceeded";
    let has_lost_its_run = owner.shares_boot_with(us) && owner.is_gone(us);
    metadata["deletionTimestamp"].is_null() && (is_over || has_lost_its_run)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_of_a_run_that_may_live_is_abandoned_only_long_after_its_end() {
        let (us, ended) = (Owner::this_process(), Timestamp::now());
        let server = json!({ "name": "vllm", "state": { "terminated": { "finishedAt": ended } } });
        let mut pod = json!({ "status": { "containerStatuses": [server] } });
        let later = ended + SignedDuration::from_hours(1);
        assert!(!is_abandoned(&pod, &us, later), "it is not warmcheck's");
        mark_as_ours(&mut pod).unwrap();
        assert!(!is_abandoned(&pod, &us, ended));
        assert!(is_abandoned(&pod, &us, later));
    }
}

//! The shell lines that start the same Pod with kubectl. Pure.

use serde_json::json;

use super::spec::{PLAN_VARIABLE, PodSpec};
use crate::backend::kubernetes::cluster::Cluster;
use crate::backend::kubernetes::json::text;
use crate::backend::kubernetes::settings::CONTAINER;
use crate::backend::launch::Launch;
use crate::backend::script::ShellQuoter;

/// A connection that comes before the server listens ends `kubectl port-forward`, so that is started again.
const WAIT_UNTIL_READY: &str = r#"until curl -sf --noproxy '*' -o /dev/null "$BASE_URL/health"; do
  phase=$(k get pod "$pod" --output 'jsonpath={.status.phase}') || exit
  case $phase in Failed | Succeeded) k logs "$pod" --container "$container"; echo "the server died before it was ready" >&2; exit 1 ;; esac
  kill -0 "$forward" 2>/dev/null || { kubectl --namespace "$namespace" port-forward "$pod" "${BASE_URL##*:}" >/dev/null 2>&1 & forward=$!; }
  sleep 1
done
kubectl --namespace "$namespace" logs "$pod" --container "$container" --follow &"#;

pub fn script(spec: &PodSpec, cluster: &Cluster, launch: &Launch, port: u16) -> Vec<String> {
    let shell = ShellQuoter::new(launch);
    let mut manifest = spec.manifest.clone();
    let container = &mut manifest["spec"]["containers"][cluster.settings.template.position];
    if let Some(variables) = container["env"].as_array_mut() {
        variables.push(json!({ "name": "WARMCHECK_START_AT_ONCE", "value": "1" }));
    }
    let mut lines = vec![
        format!("BASE_URL=http://127.0.0.1:{port}"),
        format!("namespace={} container={CONTAINER} forward=", shell.word(&cluster.api.namespace)),
        format!("pod={}", text(&manifest["metadata"]["name"])),
        r#"k() { kubectl --namespace "$namespace" "$@"; }"#.to_owned(),
        r#"trap 'kill "$forward" 2>/dev/null; k delete pod "$pod" --grace-period 1; [ -z "${secret:-}" ] || k delete secret "$pod" --wait=false' EXIT"#.to_owned(),
    ];
    if !spec.secrets.is_empty() {
        let mut literals = Vec::new();
        for (name, value) in &spec.secrets {
            // These hold other text around the secret, so only the secret itself is masked.
            if name == PLAN_VARIABLE || name.starts_with("WARMCHECK_SECRET_WORD") {
                literals.push(format!("{name}={}", shell.word(value)));
            } else {
                literals.extend(shell.assignments(&[(name.clone(), value.clone())].into()));
            }
        }
        let literals = literals.join(" --from-literal ");
        lines.push(format!(
            r#"k create secret generic "$pod" --from-literal {literals} && secret=made || exit"#
        ));
    }
    // Only the template's other containers can still hold a secret. Any JSON can be read back as JSON.
    let manifest = launch.secrets.mask_all(&manifest).unwrap_or_default();
    lines.push(format!("k create --filename - <<'POD' || exit\n{manifest:#}\nPOD"));
    lines.push(WAIT_UNTIL_READY.to_owned());
    lines
}

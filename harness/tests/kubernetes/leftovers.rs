//! What stays in the cluster after a run has ended badly.

use serde_json::{Value, json};

use crate::HANGS;
use crate::cluster::Site;
use crate::support::{Signal, eventually, signal};

#[test]
fn sigint_leaves_nothing_whether_a_pod_runs_or_waits() {
    let site = Site::new();
    site.case("runs", format!("api_key = 'k3y-of-the-test'\n{HANGS}"));
    site.case("waits", "api_key = 'k3y-of-the-test'\nengine = { from = 'stand-in', image = 'localhost/missing:v0.14.1' }");
    let run = site.start("run --kubernetes --jobs 2 --out out");
    site.until_booting();
    assert_eq!(site.objects().lines().count(), 4);
    signal(run.pid(), Signal::SIGINT);
    run.wait().exits(130);
    assert_eq!(site.objects(), "");
    site.expect("waits", "error", "interrupted");
}

#[test]
fn clean_removes_the_pods_of_dead_runs_and_no_other() {
    let site = Site::new();
    site.case("a", HANGS);
    let run = site.start("run --kubernetes --out out");
    site.until_booting();
    let live = site.pods().remove(0)["metadata"].clone();
    let owner: Value =
        serde_json::from_str(live["annotations"]["warmcheck.owner"].as_str().unwrap()).unwrap();
    let mut dead = owner.clone();
    dead["started"] = 1.into();
    let mut elsewhere = dead.clone();
    elsewhere["host"] = "another-machine".into();
    let mut cloned = dead.clone();
    cloned["boot"] = "another".into();
    for (name, labels, owner) in [
        ("cloned", &live["labels"], &cloned),
        ("dead", &live["labels"], &dead),
        ("elsewhere", &live["labels"], &elsewhere),
        ("foreign", &json!({}), &dead),
    ] {
        let metadata = json!({ "name": name, "labels": labels, "annotations": { "warmcheck.owner": owner.to_string() } });
        let spec = json!({ "nodeSelector": { "no": "node" }, "containers": [{ "name": "vllm", "image": "none" }] });
        site.kubectl_with(
            "create --filename -",
            &json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec }),
        );
    }

    site.warmcheck("clean").exits(0).says("removed dead\n");
    let kept =
        format!("pod/cloned\npod/elsewhere\npod/foreign\npod/{}\n", live["name"].as_str().unwrap());
    eventually("only the dead run's Pod to go", || (site.objects() == kept).then_some(()));
    signal(run.pid(), Signal::SIGINT);
    run.wait().exits(130);
}

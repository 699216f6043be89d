//! The node's one GPU, for which the tests take turns.

use crate::HANGS;
use crate::cluster::{H100, Site};
use crate::support::{Signal, TRANSCRIBE, signal, take_turn};

pub fn turn() -> std::fs::File {
    take_turn("kubernetes-gpu")
}

#[test]
fn two_cases_queue_for_one_gpu_and_waiting_is_no_stall() {
    let site = Site::new();
    let case = "env = { STAND_IN_FAULT = 'slow-progress', STAND_IN_BOOT_SECONDS = 6 }\n\
                timeouts.stall = '5s'\n[gpu]\nmodels = ['L4', 'H100']\n\
                [[when]]\ngpu = 'H100'\nargs = '--max-num-seqs 7'\n";
    site.case("a", format!("{case}{TRANSCRIBE}")).case("b", format!("{case}{TRANSCRIBE}"));
    let _turn = turn();
    site.run("--kubernetes --isolate --require-gpu --gpu-wait 1s")
        .exits(0)
        .says("waiting for a node: 0/1 nodes are available: 1 Insufficient nvidia.com/gpu");

    let results = ["a", "b"].map(|name| site.expect(name, "passed", "1 check"));
    assert_eq!(results[0]["gpu"], "NVIDIA H100 80GB HBM3");
    assert!(results.iter().any(|result| result["timings"]["wait"].as_f64() > Some(6.0)));
    assert!(site.has("cases/snapshots/a@nvidia-h100-80gb-hbm3.snap.new"));
    let events = site.events();
    let order: Vec<_> = events.iter().map(|event| &event["event"]).collect();
    assert_eq!(order, ["start", "exit", "start", "exit"]);
    assert!(events[0]["argv"].to_string().contains(r#""--max-num-seqs","7""#));
    assert_eq!(site.objects(), "");
}

#[test]
fn a_gpu_that_no_node_has_is_skipped_only_where_that_is_known() {
    let site = Site::new();
    site.settings(&H100.replace(" }", ", H200 = 'NVIDIA-H200' }"));
    site.case("absent", "[gpu]\nmodels = 'H200'").case("unmapped", "[gpu]\nmodels = 'L4'");
    site.case("large", "[gpu]\nmodels = 'H100'\ncount = 2");
    let _turn = turn();
    site.run("--kubernetes --gpu-wait 1s").exits(3);
    assert!(site.expect("absent", "skipped", "NVIDIA-H200, which no node has")["gpu"].is_null());
    site.expect("large", "skipped", "needs 2 x NVIDIA-H100");
    site.expect("unmapped", "error", "[kubernetes] products");

    site.case("either", "[gpu]\nmodels = ['H200', 'H100']");
    site.run("either --kubernetes --gpu-wait 1s").exits(3);
    site.expect("either", "error", "could also run on NVIDIA H100");
    std::fs::remove_file(site.path("cases/either.toml")).unwrap();

    site.show_nodes();
    site.settings("");
    site.case("small", "[gpu]\nmemory = '140 GB'");
    site.run("--kubernetes").exits(4);
    for case in ["absent", "large", "small", "unmapped"] {
        site.expect(case, "skipped", "the cluster has 1 x NVIDIA H100 80GB HBM3 (80 GiB)");
    }
    assert_eq!(site.objects(), "");
}

#[test]
fn the_pod_tells_its_gpu_where_the_cluster_does_not() {
    let site = Site::new();
    site.settings("");
    let setup = "printf '#!/bin/sh\\\\nfor n in 1 2; do echo NVIDIA L4, GPU-$n, 23034, 8.9, 570.86; done\\\\n' > /tmp/nvidia-smi; chmod +x /tmp/nvidia-smi";
    let engine = format!(
        "engine = {{ from = 'stand-in', setup = [\"{setup}\"] }}\nenv.PATH = '/usr/bin:/tmp'\n"
    );
    site.case("told", format!("{engine}[gpu]"))
        .case("small", format!("{engine}[gpu]\nmemory = '48 GB'"));
    let _turn = turn();
    site.run("--kubernetes").exits(3);
    let told = site.expect("told", "passed", "");
    assert_eq!((&told["gpu"], &told["gpu_uuids"][0]), (&"NVIDIA L4".into(), &"GPU-1".into()));
    site.expect("small", "error", "but the Pod got NVIDIA L4");
}

#[test]
fn a_quota_is_an_error_unless_the_run_itself_fills_it() {
    let site = Site::new();
    site.kubectl("create quota gpus --hard requests.nvidia.com/gpu=1");
    site.kubectl("wait quota/gpus --for jsonpath={.status.used}");
    site.case("a", "[gpu]").case("b", "[gpu]").case("large", "[gpu]\ncount = 2");
    let _turn = turn();
    site.run("--kubernetes --isolate").exits(3).says("waiting for room in the namespace's quota");
    site.expect("a", "passed", "");
    site.expect("b", "passed", "");
    let refused = site.expect("large", "error", "exceeded quota");
    assert!(refused["reason"].to_string().contains("raise the namespace's quota"));
}

#[test]
fn another_run_gives_up_on_a_busy_gpu_and_gets_it_after_sigkill() {
    let site = Site::new();
    site.case("hangs", format!("api_key = 'k3y-of-the-test'\n{HANGS}[gpu]")).case("next", "[gpu]");
    let _turn = turn();
    let holder = site.start("run hangs --kubernetes --out held");
    site.until_booting();
    site.run("next --kubernetes --gpu-wait 1s").exits(3);
    site.expect("next", "error", "Insufficient nvidia.com/gpu; raise --gpu-wait");

    signal(holder.pid(), Signal::SIGKILL);
    holder.wait();
    // No other warmcheck runs, so only the watchdog can have done this.
    crate::support::eventually("an empty namespace", || site.objects().is_empty().then_some(()));
    site.run("next --kubernetes --gpu-wait 1s").exits(0);
}

#[test]
fn a_pod_that_got_no_device_is_the_clusters_fault() {
    let site = Site::new();
    site.case("gpu", "env.STAND_IN_FAULT = 'no-gpu'\n[gpu]")
        .case("cpu", "env.STAND_IN_FAULT = 'no-gpu'");
    let _turn = turn();
    site.run("--kubernetes").exits(1);
    site.expect("gpu", "error", "runtimeClassName");
    site.expect("cpu", "failed", "Failed to infer device type");
}

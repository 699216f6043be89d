//! The variables and mounts that belong to production's host.

use super::{imported, texts};

#[test]
fn a_container_loses_production_s_caches_and_network() {
    // Each row has the options of `docker run`, and what is left of them.
    let table = [
        ("-v /h:/root/.cache/vllm/torch_compile_cache -v t:/root/.triton", ""),
        ("-v /h:/root/.cache", ""),
        ("-v /h:/home/vllm/.cache/huggingface -e HF_HOME=/home/vllm/.cache/huggingface", ""),
        ("-v h:/c -e HF_HUB_CACHE=/c/hub -e VLLM_CACHE_ROOT=/c/vllm", ""),
        ("-e HF_HOME=/tmp/hf", ""),
        (
            "--network host -e NCCL_SOCKET_IFNAME=ib0 -e VLLM_HOST_IP=10.0.0.2 -e NCCL_IB_HCA=mlx5",
            "",
        ),
        (
            "-e GLOO_SOCKET_IFNAME=lo -e NCCL_IB_DISABLE=1",
            "env: GLOO_SOCKET_IFNAME=lo|NCCL_IB_DISABLE=1, ",
        ),
        ("-e HF_HOME=/baked -e HF_HUB_OFFLINE=1", "env: HF_HOME=/baked|HF_HUB_OFFLINE=1, "),
        ("-v /h:/root/.cache/tiktoken", "mounts: /h:/root/.cache/tiktoken, "),
        (
            "-v /h:/d -e HF_HOME=/d/hf -e TRITON_CACHE_DIR=/d/t -e PYTHONPATH=/x:/d/p",
            "env: HF_HOME=/d/hf|PYTHONPATH=/x:/d/p, mounts: /h:/d, ",
        ),
    ];
    for (options, left) in table {
        let case = imported(&format!("docker run {options} vllm/vllm-openai o/m"), &[]).concat();
        let case = case.replace("image: vllm/vllm-openai, ", "");
        assert_eq!(case, format!("model: o/m, {left}gpus: 1"), "{options}");
    }
}

#[test]
fn a_cache_that_holds_the_model_stays() {
    let line =
        "docker run -v /h:/root/.cache/huggingface vllm/vllm-openai /root/.cache/huggingface/m";
    assert!(imported(line, &[])[0].contains("mounts: /h:/root/.cache/huggingface"));
}

#[test]
fn a_process_keeps_only_its_model_cache() {
    let line =
        "HF_HOME=/h VLLM_CACHE_ROOT=/c NCCL_SOCKET_IFNAME=ib0 vllm serve o/m --device-ids=2,3";
    assert_eq!(imported(line, &[]), ["model: o/m, env: HF_HOME=/h, command: vllm serve, gpus: 2"]);
}

#[test]
fn a_variable_that_points_into_a_cluster_s_volume_is_dropped_or_noted() {
    let pod = "apiVersion: v1\nkind: Pod\nspec:\n  volumes: [{name: v, emptyDir: {}}]\n  containers:\n  \
        - {image: vllm/vllm-openai, args: [o/m], volumeMounts: [{name: v, mountPath: /v}], \
           env: [{name: HOME, value: /v}, {name: A, value: /v2}, {name: B, value: /v/b.json}]}";
    assert!(imported(pod, &[])[0].contains("env: A=/v2|B=/v/b.json, "));
    assert!(texts(pod, &[]).unwrap()[0].contains("/v/b.json is on the volume v"));
}

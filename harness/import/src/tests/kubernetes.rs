//! Kubernetes workloads, KServe and Helm charts.

use super::{imported, texts};

#[test]
fn kserve_takes_the_runtime_with_the_highest_priority() {
    let runtime = |priority: u32, is_disabled: bool| {
        format!(
            "apiVersion: v1\nkind: ServingRuntime\nspec:\n  disabled: {is_disabled}\n  \
             supportedModelFormats: [{{name: vllm, autoSelect: true, priority: {priority}}}]\n  \
             containers: [{{image: 'vllm/vllm-openai:v{priority}', args: [o/m]}}]\n---\n"
        )
    };
    let service = "apiVersion: v1\nkind: InferenceService\nmetadata: {name: s}\n\
                   spec: {predictor: {model: {modelFormat: {name: vllm}}}}";
    let input = [runtime(1, false), runtime(2, false), runtime(3, true)].concat() + service;
    assert_eq!(imported(&input, &[]), ["model: o/m, image: vllm/vllm-openai:v2, gpus: 1"]);
}

#[test]
fn kserve_s_adapters_become_flags_that_the_container_s_own_override() {
    let service = "apiVersion: v1\nkind: LLMInferenceService\nmetadata: {name: s}\nspec:\n  \
        template: {containers: [{image: 'i:1', args: [--max-loras, 3]}]}\n  model:\n    uri: hf://o/m\n    \
        lora: {maxRank: 8, maxAdapters: 2, adapters: [{name: b, uri: 's3://b/x'}, {name: a, uri: 'hf://o/a'}]}";
    let flags = "--enable-lora|--max-lora-rank=8|--lora-modules|a=o/a|b=s3://b/x|--served-model-name|s|--max-loras|3";
    assert_eq!(imported(service, &[]), [format!("model: o/m, args: {flags}, image: i:1, gpus: 0")]);
    assert!(texts(service, &[]).unwrap()[0].contains("cannot fetch the adapter b"));
}

#[test]
fn the_chart_sizes_lmcache() {
    let values = "servingEngineSpec:\n  modelSpec:\n  - {name: a, repository: r, tag: t, modelURL: o/m, \
                  lmcacheConfig: {enabled: true, cpuOffloadingBufferSize: '7'}}";
    assert!(imported(values, &[])[0].contains("LMCACHE_MAX_LOCAL_CPU_SIZE=7"));
}

#[test]
fn kubernetes_workloads() {
    let input = r#"
apiVersion: v1
kind: List
items:
  - { apiVersion: v1, kind: ConfigMap, metadata: { name: vars }, data: { LEN: "4096" } }
  - apiVersion: v1
    kind: ConfigMap
    metadata: { name: files }
    data:
      start.sh: "exec vllm serve --config /f/c.yaml --max-model-len $LEN --chat-template /f/t"
      c.yaml: "model: o/m"
      t: "it's"
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: a }
spec:
  template:
    spec:
      nodeSelector: { nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3 }
      containers:
        - { name: proxy, image: envoy }
        - image: own/server:1
          command: [bash, /f/start.sh]
          envFrom: [{ configMapRef: { name: vars } }]
          resources: { limits: { nvidia.com/gpu: 2 } }
          volumeMounts: [{ name: f, mountPath: /f }, { name: h, mountPath: /h, readOnly: true }]
      volumes: [{ name: f, configMap: { name: files } }, { name: h, hostPath: { path: /srv/h } }]
---
apiVersion: batch/v1
kind: Job
metadata: { name: download }
spec: { template: { spec: { containers: [{ image: vllm/vllm-openai, command: [python3, get.py] }] } } }
---
apiVersion: v1
kind: Pod
metadata: { name: b }
spec:
  containers:
    - image: own/vllm:1
      env: [{ name: O, value: o }, { name: M, value: $(O)/small }]
      args: [--model, $(M), --x, $$(M)]
"#;
    let expected = [
        r"model: o/m, args: --max-model-len|4096|--chat-template|/f/t, env: LEN=4096, image: own/server:1, setup: mkdir -p /f && printf %s 'it'\''s' > /f/t, mounts: /srv/h:/h:ro, gpus: 2, on: H100",
        "model: o/small, args: --x|$(M), env: M=o/small|O=o, image: own/vllm:1, gpus: 0",
    ];
    assert_eq!(imported(input, &[]), expected);
}

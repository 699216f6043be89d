//! Compose files. Each expectation on merging them was checked against `docker compose config` 5.5.1.

use super::{imported, texts};

const MAIN: &str = "
services:
  a:
    image: vllm/vllm-openai:v1
    command: o/m --seed 1
    environment: {A: 1, B: 2}
    volumes: [./x:/x, ./y:/y:ro]
    deploy: {resources: {reservations: {devices: [{device_ids: ['0'], capabilities: [gpu]}]}}}
";
const UNCHANGED: &str = "model: o/m, args: --seed|1, env: A=1|B=2, image: vllm/vllm-openai:v1, \
                         mounts: /in/x:/x /in/y:/y:ro, gpus: 1";

#[test]
fn an_override_file_is_merged_by_compose_s_rules() {
    // Each row has the service in the override file, and what that changes in the case.
    let table = [
        ("{image: 'vllm/vllm-openai:v2'}", ":v1", ":v2"),
        ("{command: [o/m, --x]}", "--seed|1", "--x"),
        ("{environment: [B=3, C=4]}", "B=2", "B=3|C=4"),
        ("{environment: {B: !reset null}}", "|B=2", ""),
        ("{environment: !override {C: 4}}", "A=1|B=2", "C=4"),
        ("{environment: !reset {}}", "env: A=1|B=2, ", ""),
        ("{env_file: more.env}", "B=2", "B=2|C=file"),
        ("{volumes: [{type: bind, source: ./z, target: /y}]}", "/in/y:/y:ro", "/in/z:/y"),
        ("{volumes: [./z:/z]}", ":ro", ":ro /in/z:/z"),
        ("{volumes: !override [./z:/z]}", "/in/x:/x /in/y:/y:ro", "/in/z:/z"),
        ("{<<: *no-volumes}", "mounts: /in/x:/x /in/y:/y:ro, ", ""),
        ("{extends: {file: base/b.yaml, service: b}}", ":ro", ":ro /in/base/z:/z"),
        (
            "{deploy: {resources: {reservations: {devices: [{device_ids: ['0', '1'], capabilities: [gpu]}]}}}}",
            "gpus: 1",
            "gpus: 2",
        ),
        ("{image: null, environment: null}", "", ""),
        (
            "!override {image: own/vllm, command: o/n}",
            UNCHANGED,
            "model: o/n, image: own/vllm, gpus: 0",
        ),
    ];
    for (service, old, new) in table {
        let text = format!("x-a: &no-volumes {{volumes: !reset []}}\nservices:\n  a: {service}");
        let given = [
            ("/in/compose.yaml", MAIN),
            ("/in/docker-compose.override.yml", &text),
            ("/in/more.env", "A=file\nC=file"),
            ("/in/base/b.yaml", "services: {b: {volumes: [./z:/z]}}"),
        ];
        for (input, _) in &given[..2] {
            assert_eq!(imported(input, &given), [UNCHANGED.replace(old, new)], "{service}");
        }
    }
}

#[test]
fn an_override_file_adds_and_removes_services_and_changes_no_child_of_one() {
    let main = format!("{MAIN}  child: {{extends: a}}\n  gone: {{extends: a}}");
    let changes =
        "services: {a: {command: o/a}, gone: !reset null, new: {image: own/vllm, command: o/n}}";
    let given = [("/in/compose.yaml", &*main), ("/in/compose.override.yaml", changes)];
    let changed = UNCHANGED.replace("o/m, args: --seed|1", "o/a");
    let expected = [&changed, UNCHANGED, "model: o/n, image: own/vllm, gpus: 0"];
    assert_eq!(imported("/in/compose.yaml", &given), expected);
}

#[test]
fn only_the_files_that_compose_would_read_are_merged() {
    let files = [
        ("/in/compose.yaml", MAIN),
        ("/in/other.yaml", MAIN),
        ("/in/compose.override.yaml", "services: {a: {image: 'vllm/vllm-openai:dev'}}"),
        ("/in/sub/live.yaml", "services: {a: {volumes: [./z:/z]}}"),
    ];
    assert_eq!(imported("/in/other.yaml", &files), [UNCHANGED]);
    let listed = [&files[..], &[("/in/.env", "COMPOSE_FILE=compose.yaml:sub/live.yaml")]].concat();
    assert_eq!(imported("/in/compose.yaml", &listed), [UNCHANGED.replace(":ro", ":ro /in/z:/z")]);
}

#[test]
fn an_override_file_may_be_empty_but_not_broken() {
    let with = |text| [("/in/compose.yaml", MAIN), ("/in/compose.override.yaml", text)];
    assert_eq!(imported("/in/compose.yaml", &with("# nothing yet\n")), [UNCHANGED]);
    let error =
        format!("{:#}", texts("/in/compose.yaml", &with("services:\n  a: [\n")).unwrap_err());
    assert!(error.contains("compose.override.yaml") && error.contains("line 2"), "{error}");
}

#[test]
fn compose_services() {
    let input = r#"
version: "3.8"
services:
  web: { image: "ui:${NEVER_SET}", command: "--url http://vllm:8000", build: nowhere }
  unused: { image: vllm/vllm-openai }
  router: { image: lmcache/vllm-router, command: --port 1 }
  folded:
    image: vllm/vllm-openai:${TAG}
    runtime: nvidia
    env_file: [{ path: more.env }]
    environment: { A: 0.50, B: null, NVIDIA_VISIBLE_DEVICES: "0,1" }
    command: >
      --model ${MODEL} \
      --template '$${x} y'
  child:
    extends: { file: base/base.yaml, service: base }
    gpus: [{ count: 2 }]
    command: [--model, o/m, --gpu-memory-utilization, 0.90]
  shell:
    build: { context: app, args: [V=2] }
    environment: [M=o/s]
    entrypoint: [/bin/bash, -c]
    command:
      - |
        cd /app
        python3 -m vllm.entrypoints.openai.api_server \
          --model $$M
"#;
    let given = [
        ("MODEL", "o/from-shell"),
        ("/in/.env", "TAG=v1\nMODEL=o/from-file\nB=b"),
        ("/in/more.env", "A=1\nC=c"),
        (
            "/in/base/base.yaml",
            "services: {base: {image: private/llm, volumes: [{type: bind, source: w, target: /w, read_only: true}, 'v:/v', /tmp]}}",
        ),
        (
            "/in/app/Dockerfile",
            "ARG V=1\nFROM vllm/vllm-openai:v${V}\nENV E=e\nRUN apt-get update \\\n # why\n && apt-get install -y sox && rm -rf /var/lib/apt/lists/*",
        ),
    ];
    let expected = [
        "model: o/from-shell, args: --template|${x} y, env: A=0.50|B=b|C=c, image: vllm/vllm-openai:v1, gpus: 2",
        "model: o/m, args: --gpu-memory-utilization|0.90, image: private/llm, mounts: /in/base/w:/w:ro v:/v, gpus: 2",
        "model: o/s, env: E=e|M=o/s, image: vllm/vllm-openai:v2, apt: sox, workdir: /app, gpus: 1",
    ];
    assert_eq!(imported(input, &given), expected);
}

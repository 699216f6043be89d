//! Fetching weights ahead, through vLLM's own `huggingface_hub`, from a hub of the test's own.

use serde_json::json;

use crate::support::nvml::{L40S, Machine};
use crate::support::{Project, ROOT, http};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const FILES: [&str; 4] = ["config.json", "model.safetensors", "pytorch_model.bin", "model.onnx"];

/// Every model has [`FILES`]. As on the real hub, anyone may list those of `test/gated`.
fn answer(request: &str) -> String {
    let path = request.split([' ', '?']).nth(1).unwrap_or_default();
    let name = path.rsplit('/').next().unwrap_or_default();
    let (status, header, body) = if path.contains("/tree/") {
        let files = FILES.map(|it| json!({ "type": "file", "path": it, "size": 1, "oid": COMMIT }));
        ("200 OK", String::new(), json!(files).to_string())
    } else if path.starts_with("/api/") {
        let siblings = FILES.map(|name| json!({ "rfilename": name }));
        let model = json!({ "id": "test/model", "sha": COMMIT, "siblings": siblings });
        ("200 OK", String::new(), model.to_string())
    } else if path.starts_with("/test/gated/") {
        ("401 Unauthorized", "X-Error-Code: GatedRepo\r\n".to_owned(), String::new())
    } else {
        let hash = format!("{:040x}", FILES.iter().position(|it| *it == name).unwrap_or_default());
        ("200 OK", format!("ETag: \"{hash}\"\r\nX-Repo-Commit: {COMMIT}\r\n"), name.to_owned())
    };
    let sent = if request.starts_with("HEAD") { "" } else { &body };
    let length = body.len();
    format!(
        "HTTP/1.1 {status}\r\n{header}Content-Length: {length}\r\nConnection: close\r\n\r\n{sent}"
    )
}

/// `server` is the rest of a case that boots the stand-in from vLLM's environment.
fn assert_fetched_before_the_boot(project: &mut Project, server: &str) {
    let hub = http::serve(|request| answer(request).into_bytes());
    project
        .env("HF_ENDPOINT", format!("http://{hub}"))
        .unset("HF_HUB_OFFLINE")
        .unset("HF_HUB_CACHE");
    project.unset("HF_TOKEN").write("cases/warmcheck.toml", "");
    project.case("gated", format!("model = 'test/gated'\n{server}"));
    project.run("gated").exits(3).leads_with("test/gated is gated").says("set HF_TOKEN");
    assert!(!project.has("out/cases/gated/server.log"));
    assert!(project.result("gated")["gpu"].is_null());

    project.case("open", format!("model = 'test/model'\n{server}"));
    project.run("open").exits(0).says("fetching test/model");
    let fetched =
        |file| project.has(&format!("hub/hub/models--test--model/snapshots/{COMMIT}/{file}"));
    assert_eq!(FILES.map(fetched), [true, true, false, false]);
    project.run("open").exits(0).never_says("fetching");
}

#[test]
fn a_process_fetches_one_set_of_weights_and_a_gated_model_takes_no_gpu() {
    let python = crate::environment().join("bin/python3");
    let machine = Machine::with(&[L40S]);
    let server = format!("engine.command = [{python:?}, '{ROOT}/harness/tests/stand_in']\n[gpu]");
    assert_fetched_before_the_boot(Project::new().use_gpus(&machine), &server);
}

#[cfg(feature = "docker")]
#[test]
fn a_container_fetches_into_this_machines_cache() {
    let environment = crate::environment();
    let mut mounts = crate::container::mounts_of(&environment);
    mounts.push(format!("{ROOT}/harness/tests/stand_in:/stand_in:ro"));
    let (image, python) = (crate::support::docker::BASE, environment.join("bin/python3"));
    let server = format!(
        "[engine]\nimage = '{image}'\ncommand = [{python:?}, '/stand_in']\nmounts = {mounts:?}\nnetwork = 'host'"
    );
    assert_fetched_before_the_boot(Project::new().use_docker(), &server);
}

//! Pulling, from a registry of the test's own on loopback.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::project;
use crate::support::docker::docker;
use crate::support::http;

const MANIFEST: &str = "application/vnd.docker.distribution.manifest.v2+json";

/// Serves one image under every tag.
#[derive(Default)]
struct Registry {
    by_digest: HashMap<String, Vec<u8>>,
    current: String,
    tag_lookups: usize,
}

impl Registry {
    fn store(&mut self, kind: &str, content: Vec<u8>) -> serde_json::Value {
        let hex: String =
            Sha256::digest(&content).iter().map(|byte| format!("{byte:02x}")).collect();
        let descriptor =
            json!({ "mediaType": kind, "size": content.len(), "digest": format!("sha256:{hex}") });
        self.by_digest.insert(format!("sha256:{hex}"), content);
        descriptor
    }

    /// Moves the tags to a new, empty image, and gives its digest.
    fn publish(&mut self, edition: &str) -> String {
        let layer = self.store("application/vnd.docker.image.rootfs.diff.tar.gzip", vec![0; 1024]);
        let rootfs = json!({ "type": "layers", "diff_ids": [layer["digest"]] });
        let config = json!({ "os": "linux", "architecture": "amd64", "rootfs": rootfs, "author": edition, "config": {} });
        let config =
            self.store("application/vnd.docker.container.image.v1+json", config.to_string().into());
        let manifest = json!({ "schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": [layer] });
        self.current = self.store(MANIFEST, manifest.to_string().into())["digest"]
            .as_str()
            .unwrap()
            .to_owned();
        self.current.clone()
    }

    fn answer(&mut self, request: &str) -> Vec<u8> {
        let name =
            request.split(' ').nth(1).unwrap_or_default().rsplit('/').next().unwrap_or_default();
        let is_tag = request.contains("/manifests/") && !name.starts_with("sha256:");
        self.tag_lookups += usize::from(is_tag);
        let digest = if is_tag { &self.current } else { name };
        let body = self.by_digest.get(digest).cloned().unwrap_or_default();
        let head = format!(
            "HTTP/1.1 200 OK\r\nContent-Type: {MANIFEST}\r\nDocker-Content-Digest: {digest}\r\n\
             Content-Length: {}\r\nConnection: close\r\n\r\n",
            body.len()
        );
        [head.as_bytes(), if request.starts_with("HEAD") { &[] } else { &body }].concat()
    }
}

fn serve(registry: Arc<Mutex<Registry>>) -> SocketAddr {
    http::serve(move |request| registry.lock().unwrap().answer(request))
}

#[test]
fn a_floating_tag_is_pulled_once_per_run_and_a_release_once_for_good() {
    let (project, registry) = (project(), Arc::new(Mutex::new(Registry::default())));
    let image = format!("{}/vllm", serve(Arc::clone(&registry)));
    let lookups = || std::mem::take(&mut registry.lock().unwrap().tag_lookups);
    let monday = registry.lock().unwrap().publish("monday");
    project.case("pinned", format!("engine.image = '{image}:v1.2.3'"));
    project.case("nightly-1", format!("engine.image = '{image}:nightly'"));
    project.case("nightly-2", format!("engine = {{ image = '{image}:nightly', workdir = '/' }}"));
    project.warmcheck("prepare --offline").exits(3).says("warmcheck prepare");
    project.warmcheck("prepare pinned").exits(0).says("pulling").says(&monday);
    let one_pull = lookups();
    project.warmcheck("prepare").exits(0);
    assert_eq!(lookups(), one_pull);

    let tuesday = registry.lock().unwrap().publish("tuesday");
    project.warmcheck("prepare --offline").exits(0).never_says(&tuesday);
    let ran = project.warmcheck("prepare").exits(0);
    ran.says(&format!("nightly-2: {image}@{tuesday}")).says(&format!("pinned: {image}@{monday}"));
    project
        .warmcheck(&format!("prepare pinned --engine image:{image}@{tuesday}"))
        .exits(0)
        .says(&tuesday);
    docker(&format!("image rm {image}:v1.2.3 {image}:nightly"));
}

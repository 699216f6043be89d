//! The variables and mounts that belong to production's host, and would be wrong on any other.

use model::support::text;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use model::pattern;
use regex::Regex;
use suite::Mount;

use super::container::USUAL_WORKDIR;
use super::draft::CaseDraft;
use super::paths::paths_in;

/// These variables say where models are downloaded to.
const MODEL_CACHES: [&str; 8] = [
    "HF_HOME",
    "HF_HUB_CACHE",
    "HUGGINGFACE_HUB_CACHE",
    "TRANSFORMERS_CACHE",
    "HF_XET_CACHE",
    "HF_ASSETS_CACHE",
    "HF_MODULES_CACHE",
    "XDG_CACHE_HOME",
];
/// These variables say where compiled graphs and kernels are kept.
const COMPILE_CACHES: [&str; 7] = [
    "VLLM_CACHE_ROOT",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "FLASHINFER_WORKSPACE_BASE",
    "DG_JIT_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "CUDA_CACHE_PATH",
];
/// This matches the folders in which those caches lie if no variable moves them.
static USUAL_CACHE: LazyLock<Regex> = pattern!(
    r"/(\.cache/(huggingface|vllm|flashinfer|torch\w*)|\.triton|\.nv|\.deep_gemm|torchinductor_\w+)(/|$)"
);
/// This matches the variables that name a network interface, an adapter or an address of a node.
static NETWORK: LazyLock<Regex> = pattern!(
    r"(_IFNAME|_HCA|_HCA_LIST|_NET_DEVICES|_GID_INDEX|_if_include|HOST_IP|MASTER_IP|MASTER_ADDR|SIDE_CHANNEL_HOST)$"
);
/// These values of a network variable mean the same on every machine.
const ON_EVERY_HOST: [&str; 5] = ["lo", "127.0.0.1", "localhost", "0.0.0.0", "all"];

const OWN_MODEL_CACHE: &str =
    "this machine's Hugging Face cache is used; set HF_HOME to use another";
const OWN_CACHES: &str = "a cache of production's host; warmcheck brings its own";
const OTHER_NETWORK: &str = "it names a part of the network of production's host";

/// What was left out of a case because it belongs to production's host. A case may have its own
/// value for any of these, so they never count as drift.
#[derive(Debug, Clone, Default)]
pub struct HostBound {
    pub env: BTreeMap<String, String>,
    pub mounts: Vec<Mount>,
}

impl CaseDraft {
    /// Leaves out production's caches and the names of its network.
    pub(super) fn drop_host_bound(&mut self) {
        self.drop_variables(OTHER_NETWORK, |name, value| {
            NETWORK.is_match(name) && !ON_EVERY_HOST.contains(&value)
        });
        // Tests must not write to production's compile cache, and `compare` needs an empty one.
        self.drop_variables(OWN_CACHES, |name, _| COMPILE_CACHES.contains(&name));
        // A process keeps its model cache, since it runs where its other paths are right too.
        if !self.engine.is_container() {
            return;
        }
        let mut caches = self.engine.mounts.clone();
        caches.retain(|mount| self.is_only_cache(mount));
        for mount in caches {
            self.dropped.add(format!("mount {mount}"), OWN_CACHES);
            self.engine.mounts.retain(|it| *it != mount);
            self.host_bound.mounts.push(mount);
        }
        let is_offline = self.is_offline();
        let (kept, gone) = (self.engine.mounts.clone(), self.host_bound.mounts.clone());
        self.drop_variables(OWN_MODEL_CACHE, |name, folder| {
            let is_in = |mounts: &[Mount]| mounts.iter().any(|it| holds(&it.container, folder));
            // Offline and with no mount, the models must be in the image.
            MODEL_CACHES.contains(&name) && !is_in(&kept) && (is_in(&gone) || !is_offline)
        });
    }

    pub(super) fn is_offline(&self) -> bool {
        self.env.get("HF_HUB_OFFLINE").is_some_and(|value| text::is_switched_on(value))
    }

    /// Leaves out the model cache, for a case that no longer runs as production does.
    pub(super) fn drop_model_cache(&mut self) {
        self.drop_variables(OWN_MODEL_CACHE, |name, _| MODEL_CACHES.contains(&name));
    }

    /// Leaves out each variable that `is_bound` picks by its name and value.
    pub(super) fn drop_variables(&mut self, why: &str, is_bound: impl Fn(&str, &str) -> bool) {
        for (name, value) in std::mem::take(&mut self.env) {
            if is_bound(&name, &value) {
                self.dropped.add(&name, why);
                self.host_bound.env.insert(name, value);
            } else {
                self.env.insert(name, value);
            }
        }
    }

    /// Returns true if `mount` holds a cache, and nothing else that the server is pointed to.
    fn is_only_cache(&self, mount: &Mount) -> bool {
        let folder = mount.container.trim_end_matches('/');
        let names_it =
            |text: &String| holds(folder, text) || paths_in(text).any(|path| holds(folder, path));
        if self.model.iter().chain(&self.args).chain(&self.engine.command).any(names_it) {
            return false;
        }
        let is_cache = |name: &str| MODEL_CACHES.contains(&name) || COMPILE_CACHES.contains(&name);
        let (caches, others): (Vec<_>, Vec<_>) =
            self.env.iter().chain(&self.host_bound.env).partition(|(name, _)| is_cache(name));
        let workdir = self.engine.workdir.clone().unwrap_or(USUAL_WORKDIR.to_owned());
        let mut other_uses =
            others.iter().map(|it| it.1).chain(&self.engine.setup).chain([&workdir]);
        let holds_a_cache = folder.ends_with("/.cache")
            || caches.iter().any(|(_, cache)| holds(folder, cache) || holds(cache, folder));
        // A launcher may read anything that is mounted.
        USUAL_CACHE.is_match(folder)
            || (holds_a_cache && self.model.is_some() && !other_uses.any(names_it))
    }
}

fn holds(folder: &str, path: &str) -> bool {
    folder.starts_with('/') && Path::new(path).starts_with(folder)
}

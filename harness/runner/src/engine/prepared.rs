//! An engine that is installed or pulled.

use model::Build;
use pep440_rs::Version;
use suite::Engine;

use super::installed::Installed;

/// What is known of an engine once it can be launched.
#[derive(Debug)]
pub struct PreparedEngine {
    pub installed: Installed,
    pub build: Build,
    /// This names its compile cache.
    pub key: String,
    /// This is false if its models are kept somewhere other than this machine's Hugging Face cache.
    pub uses_our_hub_cache: bool,
}

impl PreparedEngine {
    pub fn new(engine: &Engine, installed: Installed, key: String) -> Self {
        let version = installed.vllm().map(str::to_owned);
        let build = Build {
            requested: engine.describe(),
            resolved: version.clone(),
            version,
            packages: installed.packages.clone(),
            unknown_options: Vec::new(),
        };
        Self { installed, build, key, uses_our_hub_cache: true }
    }

    pub fn version(&self) -> Option<Version> {
        self.build.version.as_ref()?.parse().ok()
    }
}

//! An engine that is installed or pulled.

use model::Build;
use model::support::hash;
use pep440_rs::Version;
use suite::{Engine, Install, Package};

use super::installed::Installed;
use super::pins::source_key;

/// What is known of an engine once it can be launched.
#[derive(Debug)]
pub struct PreparedEngine {
    pub installed: Installed,
    pub build: Build,
    /// Names its compile cache.
    pub key: String,
    /// False if its models are kept somewhere other than this machine's Hugging Face cache.
    pub uses_our_hub_cache: bool,
}

impl PreparedEngine {
    pub fn new(engine: &Engine, installed: Installed, key: String) -> Self {
        let version = installed.vllm().map(str::to_owned);
        let build = Build {
            requested: engine.describe() + &source_mark(&engine.install).unwrap_or_default(),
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

/// Tells apart wheels of one name that come from different places, since results that asked for
/// the same are expected to have one build. It is a hash because a URL may hold a secret.
fn source_mark(install: &Install) -> Option<String> {
    let wheel = install.wheel.as_ref()?;
    let is_limited = install.as_of.is_some() || install.python.is_some();
    let may_differ = !install.indexes.is_empty() || is_limited && wheel.pinned_version().is_none();
    let key = match wheel {
        Package::Requirement(_) => may_differ.then(|| source_key(install))?,
        Package::Url(url) => hash::key(url.split('?').take(1)),
        // The rest of the path differs from machine to machine.
        Package::Local(path) => hash::key([path.parent()?.file_name()?.as_encoded_bytes()]),
    };
    Some(format!(" (source {})", &key[..6]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn requested(wheel: &str, indexes: &[&str]) -> String {
        let indexes = indexes.iter().map(|&index| index.to_owned()).collect();
        let mut install = Install { indexes, ..Install::default() };
        install.set_wheel(wheel, "/".as_ref());
        let (kind, setup) = (suite::Kind::Environment, Vec::new());
        let engine = Engine {
            kind,
            install,
            command: None,
            setup,
            workdir: None,
            api_key: None,
            headers: Default::default(),
        };
        PreparedEngine::new(&engine, Installed::default(), String::new()).build.requested
    }

    #[test]
    fn engines_that_differ_on_purpose_are_asked_for_by_different_names() {
        assert_eq!(requested("vllm", &[]), "vllm");
        let from_nightly = requested("vllm", &["https://me:hunter2@wheels.example/nightly"]);
        assert!(from_nightly.starts_with("vllm (source ") && !from_nightly.contains("hunter2"));
        assert_ne!(requested("https://a/1/v.whl", &[]), requested("https://a/2/v.whl", &[]));
        assert_ne!(requested("/a/old/v.whl", &[]), requested("/a/new/v.whl", &[]));
        assert_eq!(requested("/a/new/v.whl", &[]), requested("/b/new/v.whl", &[]));
    }
}

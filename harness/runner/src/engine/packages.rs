//! Pins what a case asks to install, so that equal content gives an equal key.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use model::support::hash;
use model::{Activity, Progress};
use pep440_rs::Version;
use suite::{AsOf, Install, Package};

use super::cache::{Cache, CacheEntry};
use super::cpu_build::Recipe;
use super::installed::Installed;
use super::pypi;
use super::resolve::{floating, resolve};
use super::uv::index_flags;
use crate::support::http;

/// This Python program does the work of `download_kernels = true`.
pub const DOWNLOAD_KERNELS: &str = include_str!("download_kernels.py");

/// An [`Install`] whose vLLM is one version or one file, and whose URLs are files in the cache.
#[derive(Debug, Clone)]
pub struct Pinned {
    pub install: Install,
    /// Installs with equal content have equal keys, wherever their files lie.
    pub key: String,
    /// This is the SHA-256 of vLLM's wheel, if the wheel is a file.
    pub wheel_hash: Option<String>,
}

/// Only resolves a floating requirement, for an install on another machine. The result has no key.
pub async fn pin_without_fetching(
    cache: &Cache,
    install: &Install,
    progress: &Progress,
) -> Result<Pinned> {
    let mut install = install.clone();
    if let Some(requirement) = floating(&install) {
        let exact = resolve(cache, &install, requirement, progress).await?;
        exact.apply_to(&mut install);
    }
    Ok(Pinned { install, key: String::new(), wheel_hash: None })
}

/// Resolves a floating requirement, downloads URLs, and computes the key.
pub async fn pin(cache: &Cache, install: &Install, progress: &Progress) -> Result<Pinned> {
    let mut install = pin_without_fetching(cache, install, progress).await?.install;
    let mut contents = Vec::new();
    for package in install.wheel.iter_mut().chain(&mut install.packages) {
        if matches!(package, Package::Url(url) if url.starts_with("http")) {
            *package = Package::Local(fetch(cache, package, progress).await?);
        }
        contents.push(match package.clone() {
            Package::Local(path) => {
                tokio::task::spawn_blocking(move || hash::of_path(&path)).await??
            }
            other => other.to_string(),
        });
    }
    let is_file = matches!(install.wheel, Some(Package::Local(_)));
    let wheel_hash = contents.first().filter(|_| is_file).cloned();
    let Install { cpu_build, extras, indexes, python, torch_backend, as_of, .. } = &install;
    contents.push(format!("{:?}", (cpu_build, extras, indexes, python, torch_backend, as_of)));
    if install.download_kernels {
        contents.push("download_kernels".to_owned());
    }
    let version = install.wheel.as_ref().and_then(Package::pinned_version);
    if let Some(version) = version.filter(|_| install.cpu_build) {
        contents.extend(Recipe::for_release(&version).key_parts().into_iter().map(str::to_owned));
    }
    Ok(Pinned { key: hash::key(contents), install, wheel_hash })
}

/// Downloads a package unless the server says that it is still the one in the cache.
async fn fetch(cache: &Cache, package: &Package, progress: &Progress) -> Result<PathBuf> {
    let (url, name) = (package.to_string(), package.short_name());
    let edition = async {
        let response = http::download_client()?.head(&url).send().await?;
        let header = |name| response.headers().get(name).map(|value| value.as_bytes().to_vec());
        Ok(match response.status().is_success() {
            true => hash::key(
                ["etag", "last-modified", "content-length"].into_iter().filter_map(header),
            ),
            // A server that refuses HEAD cannot vouch for the copy that we have.
            false => cache.run.clone(),
        })
    };
    let edition = cache.resolve(&name, &url, edition).await;
    let key = hash::key([&url, &edition.with_context(|| format!("cannot download {name}"))?]);
    let folder = match cache.entry(("downloads", &key), &name, |_| true, progress).await? {
        CacheEntry::Ready(folder) => folder,
        CacheEntry::Vacant(empty) => {
            cache.require_network(&name)?;
            progress(Activity::Fetching(name.clone()));
            pypi::download(&url, &empty.folder.join(&name)).await?;
            empty.complete()?
        }
    };
    Ok(folder.join(name))
}

impl Pinned {
    pub fn version(&self) -> Option<Version> {
        self.install.wheel.as_ref()?.pinned_version()
    }

    /// Returns the words that follow `uv pip install`. `vllm` is the package that takes the extras,
    /// and `locate` returns the path at which uv finds a local package.
    pub async fn uv_arguments(
        &self,
        vllm: Option<&Package>,
        locate: impl Fn(&Path) -> PathBuf,
    ) -> Result<Vec<String>> {
        let install = &self.install;
        let written = |package: &Package| match package {
            Package::Local(path) => locate(path).display().to_string(),
            other => other.to_string(),
        };
        let mut words = index_flags(&install.indexes);
        // PYTHONDONTWRITEBYTECODE or a read-only environment would make every boot compile again.
        words.push("--compile-bytecode".to_owned());
        words.extend(install.torch_backend.iter().map(|name| format!("--torch-backend={name}")));
        let limit = match &install.as_of {
            Some(AsOf::Date(date)) => Some(format!("{date}T23:59:59Z")),
            Some(AsOf::Release) => {
                let version = vllm.and_then(Package::pinned_version);
                let version =
                    version.context("`as_of = \"release\"` needs a known vLLM version")?;
                let files = pypi::release(&version).await.context(
                    "`as_of = \"release\"` needs a release on PyPI; for a nightly, give a date",
                )?;
                Some(pypi::day_after_release(&files)?.to_string())
            }
            None => None,
        };
        if let Some(limit) = limit {
            words.push(format!("--exclude-newer={limit}"));
            if install.has_remote_index() && matches!(vllm, Some(Package::Requirement(_))) {
                // vLLM's own indexes give no upload times, and uv hides every file without one.
                // vLLM's version is exact by now, so the date is needed only for the rest.
                words.push("--exclude-newer-package=vllm=false".to_owned());
            }
        }
        words.extend(vllm.map(|vllm| with_extras(vllm, written(vllm), &install.extras)));
        words.extend(install.packages.iter().map(written));
        Ok(words)
    }

    /// Fails unless the vLLM that ended up installed is `expected`.
    pub fn verify(expected: Option<Version>, installed: &Installed) -> Result<()> {
        let found = installed.vllm().and_then(|version| version.parse::<Version>().ok());
        match (expected, found) {
            (Some(expected), Some(found))
                if expected != found && expected != found.clone().without_local() =>
            {
                bail!(
                    "vLLM {found} was installed instead of {expected}; check what `install` requires"
                )
            }
            _ => Ok(()),
        }
    }
}

fn with_extras(package: &Package, mut written: String, extras: &[String]) -> String {
    let name_ends = |c: char| !c.is_alphanumeric() && !"._-".contains(c);
    let at = match package {
        Package::Requirement(_) => written.find(name_ends).unwrap_or(written.len()),
        _ => written.len(),
    };
    if !extras.is_empty() {
        written.insert_str(at, &format!("[{}]", extras.join(",")));
    }
    written
}

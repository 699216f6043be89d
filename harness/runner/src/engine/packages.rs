//! Pins what a case asks to install, so that equal content gives an equal key.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use model::support::hash;
use model::{Activity, Progress};
use pep440_rs::Version;
use suite::{AsOf, Install, Package};

use super::cache::Cache;
use super::cpu_build::Recipe;
use super::installed::Installed;
use super::pypi;
use super::resolve::{floating, resolve};
use super::uv::index_flags;
use crate::support::http;

/// The Python program that does the work of `download_kernels = true`.
pub const DOWNLOAD_KERNELS: &str = include_str!("download_kernels.py");

/// An [`Install`] whose vLLM is one version or one file, and whose URLs are files in the cache.
#[derive(Debug, Clone)]
pub struct Pinned {
    pub install: Install,
    /// Installs with equal content have equal keys, wherever their files lie.
    pub key: String,
    /// The SHA-256 of vLLM's wheel, if the wheel is a file.
    pub wheel_hash: Option<String>,
}

/// Only resolves a floating requirement, for an install on another machine. The result has no key.
pub async fn pin_version(cache: &Cache, install: &Install, progress: &Progress) -> Result<Pinned> {
    let mut install = install.clone();
    if let Some(requirement) = floating(&install) {
        resolve(cache, &install, requirement, progress).await?.apply_to(&mut install);
    }
    Ok(Pinned { install, key: String::new(), wheel_hash: None })
}

/// Resolves a floating requirement, downloads URLs, and computes the key.
pub async fn pin(cache: &Cache, install: &Install, progress: &Progress) -> Result<Pinned> {
    let mut install = pin_version(cache, install, progress).await?.install;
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
    let wheel_hash = is_file.then(|| contents[0].clone());
    let Install { cpu_build, extras, indexes, python, torch_backend, as_of, .. } = &install;
    contents.push(format!("{:?}", (cpu_build, extras, indexes, python, torch_backend, as_of)));
    if install.download_kernels {
        contents.push("download_kernels".to_owned());
    }
    let version = install.wheel.as_ref().and_then(Package::pinned_version);
    if install.cpu_build
        && let Some(version) = version
    {
        contents.extend(Recipe::for_release(&version).key_parts().into_iter().map(str::to_owned));
    }
    Ok(Pinned { key: hash::key(contents), install, wheel_hash })
}

/// Downloads a package unless the server says that it is still the one in the cache.
async fn fetch(cache: &Cache, package: &Package, progress: &Progress) -> Result<PathBuf> {
    let (url, name) = (package.to_string(), package.short_name());
    let ask_edition = async {
        let response = http::download_client()?.head(&url).send().await?;
        if !response.status().is_success() {
            // A server that refuses HEAD cannot tell whether our copy is current.
            return Ok(cache.run.clone());
        }
        let headers = ["etag", "last-modified", "content-length"].into_iter();
        Ok(hash::key(headers.filter_map(|name| response.headers().get(name))))
    };
    let edition = cache.resolve(&name, &url, ask_edition).await;
    let key = hash::key([&url, &edition.with_context(|| format!("cannot download {name}"))?]);
    let download = async |folder: PathBuf| {
        cache.require_network(&name)?;
        progress(Activity::Fetching(name.clone()));
        pypi::download(&url, &folder.join(&name)).await
    };
    Ok(cache.get_or_build(("downloads", &key), &name, None, progress, download).await?.join(&name))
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

    /// Like [`Self::uv_arguments`], to install over an image. `own` is the image's version of vLLM.
    pub async fn uv_arguments_over_image(
        &self,
        own: Option<&str>,
        locate: impl Fn(&Path) -> PathBuf,
    ) -> Result<Vec<String>> {
        let mut vllm = self.install.wheel.clone();
        // The image's vLLM may have the very version of the wheel, and other content.
        let reinstall = vllm.is_some().then(|| "--reinstall-package=vllm".to_owned());
        if vllm.is_none() && !self.install.extras.is_empty() {
            // Extras are those of the image's own version, or uv might install another vLLM.
            let own = own.context("the image has no vLLM to add extras to; name one in `wheel`")?;
            vllm = Some(Package::Requirement(format!("vllm=={own}")));
        }
        Ok(reinstall.into_iter().chain(self.uv_arguments(vllm.as_ref(), locate).await?).collect())
    }

    /// Fails unless the vLLM that is installed `after` is the wheel's, or else the one from `before`.
    pub fn verify(&self, before: &Installed, after: &Installed) -> Result<()> {
        let version = |installed: &Installed| installed.vllm()?.parse::<Version>().ok();
        let expected = if self.install.wheel.is_some() { self.version() } else { version(before) };
        if let (Some(expected), Some(found)) = (expected, version(after))
            && expected != found
            && expected != found.clone().without_local()
        {
            bail!("vLLM {found} was installed instead of {expected}; check what `install` requires")
        }
        Ok(())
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

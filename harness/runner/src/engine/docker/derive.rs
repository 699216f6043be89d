//! Builds an image from another, with what a case installs over it.

use std::collections::HashMap;
use std::io::Seek;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use futures_util::StreamExt;
use model::support::{hash, places};
use model::{Activity, Progress};
use suite::{Engine, Image, Package};
use testcontainers::bollard::query_parameters::BuildImageOptionsBuilder;
use testcontainers::bollard::{Docker, body_try_stream};

use super::owner::REPOSITORY;
use super::probe::{self, ImageContents};
use super::pull::{LocalImage, inspect};
use crate::engine::cache::{Cache, IMAGE};
use crate::engine::packages::{DOWNLOAD_KERNELS, Pinned, pin};
use crate::engine::uv::Uv;
use crate::support::process::failure_lines;

/// The build copies this machine's files into this folder of the image.
const COPIED_FILES: &str = "/opt/warmcheck/files";
const OWN_ENVIRONMENT: &str = "/opt/warmcheck/venv";

/// Returns the derived image, and what identifies the vLLM installed over it, if one was.
pub async fn obtain(
    docker: &Docker,
    cache: &Cache,
    base: &LocalImage,
    engine: &Engine,
    image: &Image,
    progress: &Progress,
) -> Result<(LocalImage, Option<String>)> {
    let pinned = pin(cache, &engine.install, progress).await?;
    let key = hash::key([&base.id, &pinned.key].into_iter().chain(&image.apt));
    let tag = format!("{REPOSITORY}:{key}");
    cache.usage.hold(IMAGE, &key).await;
    let _lock = cache.lock(&format!("{IMAGE}-{key}"), &engine.describe(), progress).await?;
    let before = probe::contents(cache, &base.id, None, &[]).await?;
    let derived = match inspect(docker, &tag).await? {
        Some(derived) => derived,
        None => {
            cache.require_network("the derived image")?;
            let needs_uv = !before.has_uv && !pinned.install.is_empty();
            let uv = if needs_uv { Some(Uv::obtain(cache, progress).await?.program) } else { None };
            progress(Activity::Building(format!("an image from {}", base.name)));
            let context = BuildContext::new(base, &before, &pinned, &image.apt, uv).await?;
            build(docker, context, &tag, image.network.as_deref()).await?;
            inspect(docker, &tag).await?.context("the build left no image")?
        }
    };
    let after = probe::contents(cache, &derived.id, None, &[]).await?;
    pinned.verify(&before.installed, &after.installed)?;
    let wheel = pinned.install.wheel.as_ref().map(Package::short_name);
    Ok((derived, pinned.wheel_hash.map(|hash| format!("sha256:{hash}")).or(wheel)))
}

/// A Dockerfile and the files beside it.
struct BuildContext {
    steps: Vec<String>,
    /// Each of these files or folders is copied to its [`path_in_image`].
    files: Vec<PathBuf>,
}

/// The file keeps its name, since uv reads a wheel's version and tags from that.
fn path_in_image(path: &Path) -> PathBuf {
    let folder = hash::key([path.as_os_str().as_encoded_bytes()]);
    Path::new(COPIED_FILES).join(folder).join(path.file_name().unwrap_or_default())
}

/// Returns a `RUN` step in the JSON form, so that no shell reads the words.
fn run_step<T: serde::Serialize>(words: &[T]) -> String {
    format!("RUN {}", serde_json::json!(words))
}

/// Returns the command that installs Debian `packages` in an image.
pub fn apt_command(packages: &[String]) -> Vec<String> {
    let script = "apt-get update && DEBIAN_FRONTEND=noninteractive \
                  apt-get install -y --no-install-recommends -- \"$@\"";
    [&["sh", "-c", script, "sh"].map(String::from)[..], packages].concat()
}

impl BuildContext {
    /// `uv` is this machine's, for an image that has none.
    async fn new(
        base: &LocalImage,
        before: &ImageContents,
        pinned: &Pinned,
        apt: &[String],
        uv: Option<PathBuf>,
    ) -> Result<Self> {
        let install = &pinned.install;
        let mut context = Self { steps: vec![format!("FROM {}", base.id)], files: vec![] };
        context.steps.extend(base.user.iter().map(|_| "USER root".to_owned()));
        let mut apt = apt.to_vec();
        if !install.is_empty() && before.python.is_none() {
            // Triton compiles against Python's headers at boot.
            apt.extend(["ca-certificates", "python3", "python3-dev", "gcc"].map(String::from));
        }
        if !apt.is_empty() {
            context.steps.push(run_step(&apt_command(&apt)));
        }
        if !install.is_empty() {
            context.add_packages(before, pinned, uv).await?;
        }
        context.steps.extend(base.user.iter().map(|user| format!("USER {user}")));
        Ok(context)
    }

    async fn add_packages(
        &mut self,
        before: &ImageContents,
        pinned: &Pinned,
        uv: Option<PathBuf>,
    ) -> Result<()> {
        let mut pinned = pinned.clone();
        let own = before.installed.vllm();
        for index in pinned.install.indexes.iter_mut().filter(|index| !index.contains("://")) {
            self.files.push(PathBuf::from(&index));
            *index = path_in_image(Path::new(index)).display().to_string();
        }
        let install = &pinned.install;
        let local = install.wheel.iter().chain(&install.packages).filter_map(Package::local_path);
        let authority = places::from_env("SSL_CERT_FILE").filter(|file| file.is_file());
        self.files.extend(local.map(Path::to_owned).chain(uv.clone()).chain(authority.clone()));
        if !self.files.is_empty() {
            self.steps.push(format!("COPY {} {COPIED_FILES}", &COPIED_FILES[1..]));
        }
        let mut launcher =
            vec!["env".to_owned(), "UV_NO_CACHE=1".into(), "UV_HTTP_TIMEOUT=300".into()];
        launcher.extend(
            authority.map(|file| format!("SSL_CERT_FILE={}", path_in_image(&file).display())),
        );
        let uv = uv.map_or("uv".into(), |uv| path_in_image(&uv));
        let uv_step = |words: &[&str], more: Vec<String>| {
            let words = words.iter().map(|&word| word.to_owned());
            let program = launcher.iter().cloned().chain([uv.display().to_string()]);
            run_step(&program.chain(words).chain(more).collect::<Vec<_>>())
        };

        let in_place = install.python.is_none() && (own.is_some() || install.wheel.is_none());
        let python = match &before.python {
            Some(python) if in_place => python.clone(),
            _ => {
                let wanted = format!("--python={}", install.python.as_deref().unwrap_or("python3"));
                self.steps.push(uv_step(&["venv", &wanted, OWN_ENVIRONMENT], Vec::new()));
                self.steps.push(format!("ENV PATH={OWN_ENVIRONMENT}/bin:$PATH"));
                format!("{OWN_ENVIRONMENT}/bin/python")
            }
        };
        let pip_install = ["pip", "install", "--break-system-packages", "--python", &python];
        let packages = pinned.uv_arguments_over_image(own, path_in_image).await?;
        self.steps.push(uv_step(&pip_install, packages));
        if install.download_kernels {
            // FlashInfer looks for uv on PATH.
            let with_uv = r#"PATH="$PATH:$(dirname "$0")" exec "$@""#;
            let words =
                ["sh", "-c", with_uv, &uv.to_string_lossy(), &python, "-c", DOWNLOAD_KERNELS];
            self.steps.push(run_step(&[launcher, words.map(String::from).to_vec()].concat()));
        }
        Ok(())
    }

    /// Writes the context as a tar archive. It is a file, since a wheel may be gigabytes.
    fn pack(self) -> Result<std::fs::File> {
        let mut archive = tar::Builder::new(tempfile::tempfile()?);
        let dockerfile = self.steps.join("\n");
        let mut header = tar::Header::new_gnu();
        header.set_size(dockerfile.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, "Dockerfile", dockerfile.as_bytes())?;
        for path in &self.files {
            let name = path_in_image(path).strip_prefix("/")?.to_owned();
            if !path.is_dir() {
                archive.append_path_with_name(path, name)?;
                continue;
            }
            for file in hash::source_files(path)? {
                archive.append_path_with_name(path.join(&file), name.join(&file))?;
            }
        }
        let mut file = archive.into_inner()?;
        file.rewind()?;
        Ok(file)
    }
}

/// Builds with the classic builder, which needs no second connection and tells what each step printed.
async fn build(
    docker: &Docker,
    context: BuildContext,
    tag: &str,
    network: Option<&str>,
) -> Result<()> {
    let context = tokio::task::spawn_blocking(|| context.pack()).await??;
    let context =
        body_try_stream(tokio_util::io::ReaderStream::new(tokio::fs::File::from_std(context)));
    let is_proxy =
        |name: &str| ["http_proxy", "https_proxy", "no_proxy"].contains(&&*name.to_lowercase());
    let proxies: HashMap<String, String> =
        places::variables().filter(|(name, _)| is_proxy(name)).collect();
    let options = BuildImageOptionsBuilder::new().t(tag).rm(true).forcerm(true).buildargs(&proxies);
    let options = options.networkmode(network.unwrap_or("default")).build();
    let mut updates = docker.build_image(options, None, Some(context));
    let mut output = String::new();
    while let Some(update) = updates.next().await {
        match update {
            Ok(update) => output.extend(update.stream),
            Err(error) => bail!(failure_lines(&output).unwrap_or_else(|| error.to_string())),
        }
    }
    Ok(())
}

//! A `wheel` engine: vLLM in a cached uv environment.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use model::support::{files, hash};
use model::{Activity, Progress};
use suite::{AsOf, Engine, Package};

use super::cache::Cache;
use super::installed::Installed;
use super::packages::{DOWNLOAD_KERNELS, Pinned, pin};
use super::prepared::PreparedEngine;
use super::uv::Uv;
use super::{cpu_build, pypi};
use crate::support::scratch::Scratch;

/// Installs the engine, and returns it with its `bin` folder.
/// `ahead` counts the installs that began just before this one.
pub async fn prepare(
    cache: &Cache,
    engine: &Engine,
    ahead: usize,
    progress: &Progress,
) -> Result<(PreparedEngine, PathBuf)> {
    let mut install = engine.install.clone();
    if install.cpu_build {
        // An old source release seldom runs with today's dependencies.
        install.as_of.get_or_insert(AsOf::Release);
    }
    let pinned = pin(cache, &install, progress).await?;
    let what = engine.describe();
    let advice = if cache.offline { " offline; run `warmcheck prepare` first" } else { "" };
    let build = async |folder: PathBuf| {
        let installed = install_into(&folder, cache, &pinned, &what, ahead, progress).await;
        installed.with_context(|| format!("cannot install {what}{advice}"))
    };
    // This link breaks when the system's Python is upgraded.
    let (entry, python) = (("environments", &pinned.key[..]), Some("bin/python"));
    let folder = cache.get_or_build(entry, &what, python, progress, build).await?;
    let mut prepared = PreparedEngine::new(engine, Installed::in_prefix(&folder), pinned.key);
    if let Some(hash) = pinned.wheel_hash {
        prepared.build.resolved = Some(format!("sha256:{hash}"));
    }
    Ok((prepared, folder.join("bin")))
}

async fn install_into(
    folder: &Path,
    cache: &Cache,
    pinned: &Pinned,
    what: &str,
    ahead: usize,
    progress: &Progress,
) -> Result<()> {
    let install = &pinned.install;
    if install.cpu_build {
        cpu_build::check_machine()?;
    }
    let uv = Uv::obtain(cache, progress).await?.with_priority_behind(ahead);
    let python = match &install.python {
        Some(python) => Some(python.clone()),
        None => supported_pythons(cache, pinned).await,
    };
    make_environment(cache, &uv, folder, python.as_deref()).await?;
    let mut command = uv.pip_install(folder);
    let mut vllm = install.wheel.clone();
    if install.cpu_build
        && let Some(version) = pinned.version()
    {
        let wheel = cpu_build::wheel(cache, &uv, &version, folder, progress).await?;
        command.args(cpu_build::uv_arguments(&wheel, &version, folder)?);
        vllm = Some(Package::Local(wheel));
    }
    progress(Activity::Installing(what.to_owned()));
    // Building a project leaves files in its folder, which may be read-only or under git.
    let copies = Scratch::new()?;
    for project in install.local_projects() {
        copy_project(project, &copies.path().join(project.strip_prefix("/")?))?;
    }
    let locate = |path: &Path| match path.strip_prefix("/") {
        Ok(relative) if install.local_projects().any(|project| project == path) => {
            copies.path().join(relative)
        }
        _ => path.to_owned(),
    };
    command.args(pinned.uv_arguments(vllm.as_ref(), locate).await?);
    uv.run(command).await?;
    if install.download_kernels && !install.cpu_build {
        let mut command = uv.python(folder);
        command.args(["-c", DOWNLOAD_KERNELS]);
        uv.run(command).await.context("`vllm download-kernels` failed")?;
    }
    pinned.verify(&Installed::default(), &Installed::in_prefix(folder))
}

/// Searching for a Python is most of the work, so a run does it once for each `wanted` version.
async fn make_environment(
    cache: &Cache,
    uv: &Uv,
    folder: &Path,
    wanted: Option<&str>,
) -> Result<()> {
    let link = folder.join("bin/python");
    let search = async {
        uv.make_environment(folder, wanted).await?;
        let found = link.read_link().ok().filter(|python| python.is_absolute());
        Ok(found.and_then(|python| python.to_str().map(str::to_owned)))
    };
    let found: Option<String> =
        cache.once_per_machine(&format!("python {wanted:?}"), search).await?;
    if link.exists() {
        Ok(())
    } else {
        uv.make_environment(folder, found.as_deref().or(wanted)).await
    }
}

fn copy_project(project: &Path, copy: &Path) -> Result<()> {
    for file in hash::source_files(project)? {
        std::fs::create_dir_all(files::folder_of(&copy.join(&file)))?;
        std::fs::copy(project.join(&file), copy.join(&file))?;
    }
    Ok(())
}

/// Returns the Pythons that a published release supports, since the machine's default may not be one.
/// If the index cannot be read, the default is tried, and uv says so if it does not fit.
async fn supported_pythons(cache: &Cache, pinned: &Pinned) -> Option<String> {
    let install = &pinned.install;
    let is_published =
        matches!(install.wheel, Some(Package::Requirement(_))) && install.indexes.is_empty();
    if cache.offline || !is_published {
        return None;
    }
    let files = pypi::release(&pinned.version()?).await.ok()?;
    files.into_iter().find_map(|file| file.requires_python)
}

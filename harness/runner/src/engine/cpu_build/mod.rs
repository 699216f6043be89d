//! `build = "cpu"`: compiles vLLM's own source release, since PyPI's wheel has no CPU kernels.

mod recipe;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use model::support::{files, hash, places};
use model::{Activity, Progress};
use pep440_rs::Version;
pub use recipe::Recipe;
use tokio::process::Command;

use super::cache::Cache;
use super::pypi;
use super::uv::Uv;
use crate::support::process::run_tool;

const OVERRIDES: &str = "overrides.txt";

/// Installed beside the build tools that the release names. Newer versions of the first three break the build.
const BUILD_TOOLS: [&str; 5] =
    ["cmake<4", "setuptools==77.0.3", "setuptools-scm<9", "numpy", "regex"];

/// AVX-512 kernels would need oneDNN from GitHub, and would not run on every x86-64 machine.
const BUILD_VARIABLES: [(&str, &str); 3] = [
    ("VLLM_TARGET_DEVICE", "cpu"),
    ("VLLM_CPU_DISABLE_AVX512", "true"),
    ("CMAKE_BUILD_TYPE", "Release"),
];

/// Fails if this machine cannot compile vLLM, before anything is downloaded.
pub fn check_machine() -> Result<()> {
    let cpu = std::fs::read_to_string("/proc/cpuinfo")
        .context("the CPU build needs Linux, and cannot read /proc/cpuinfo")?;
    if std::env::consts::ARCH != "x86_64" || !cpu.contains(" avx2") {
        bail!("the CPU build needs x86-64 Linux with AVX2; elsewhere use one of vLLM's CPU images");
    }
    let named = std::env::var("CXX").ok();
    let named = named.as_deref().and_then(|command| command.split_whitespace().next());
    let compilers = named.map_or(vec!["c++", "g++", "clang++"], |name| vec![name]);
    if !compilers.into_iter().any(|name| places::find_program(name).is_some()) {
        bail!("the CPU build needs a C++ compiler; install one (Debian: g++)");
    }
    Ok(())
}

/// Returns the wheel of `version` for the Python of `environment`, and builds it if it is missing.
pub async fn wheel(
    cache: &Cache,
    uv: &Uv,
    version: &Version,
    environment: &Path,
    progress: &Progress,
) -> Result<PathBuf> {
    let python = environment.join("bin/python");
    let abi = python_abi(&python).await?;
    let torch_config = Recipe::for_release(version).torch_config();
    let recipe = format!("{abi} {BUILD_TOOLS:?} {BUILD_VARIABLES:?} {torch_config}");
    let key = format!("{version}-{}", hash::key([recipe]));
    let what = format!("vLLM {version} for the CPU");
    let build = async |folder: PathBuf| {
        cache.require_network(&what)?;
        // Each build takes every core and gigabytes of memory.
        let _lock = cache.lock("cpu-build", "another build", progress).await?;
        progress(Activity::Building(what.clone()));
        compile(uv, version, &python, &folder).await
    };
    let built = cache.get_or_build(("wheels", &key), &what, None, progress, build).await?;
    let mut files = std::fs::read_dir(built)?.flatten().map(|entry| entry.path());
    files.find(|path| path.extension() == Some("whl".as_ref())).context("the build left no wheel")
}

/// Writes what installing `wheel` needs into `environment`. Returns the words for `uv pip install`,
/// which must run in that folder, since uv would split an absolute path with a space in it.
pub fn uv_arguments(wheel: &Path, version: &Version, environment: &Path) -> Result<Vec<String>> {
    // The wheel asks for a `torch+cpu` that PyPI does not have.
    std::fs::copy(wheel.with_file_name(OVERRIDES), environment.join(OVERRIDES))?;
    let mut arguments = vec![format!("--override={OVERRIDES}")];
    let plugin = Recipe::for_release(version).plugin();
    for (name, text) in plugin {
        files::write_atomically(&environment.join("plugin").join(name), text)?;
    }
    arguments.extend((!plugin.is_empty()).then(|| "./plugin".to_owned()));
    Ok(arguments)
}

async fn python_abi(python: &Path) -> Result<String> {
    let ask =
        "import sysconfig; print(sysconfig.get_config_var('SOABI'), sysconfig.get_path('include'))";
    let mut command = Command::new(python);
    command.args(["-I", "-c", ask]);
    let answer = run_tool(command).await?;
    let (abi, include) = answer.trim().split_once(' ').context("Python did not describe itself")?;
    if !Path::new(include).join("Python.h").exists() {
        bail!(
            "the CPU build needs Python's headers in {include}; install them (Debian: python3-dev)"
        );
    }
    Ok(abi.to_owned())
}

async fn compile(uv: &Uv, version: &Version, python: &Path, folder: &Path) -> Result<()> {
    let recipe = Recipe::for_release(version);
    let files = pypi::release(version).await?;
    let release = files.iter().find(|file| file.filename.ends_with(".tar.gz"));
    let release = release.with_context(|| {
        format!("vLLM {version} has no source release; use another version, or vLLM's CPU image")
    })?;
    // Inside the entry, uv can make hard links, and `clean` removes the folder after a crash.
    let scratch = tempfile::tempdir_in(folder)?;
    let archive = scratch.path().join(&release.filename);
    release.download(&archive).await?;
    let unpacked = scratch.path().to_owned();
    let unpack = move || {
        tar::Archive::new(flate2::read::GzDecoder::new(std::fs::File::open(archive)?))
            .unpack(unpacked)
    };
    tokio::task::spawn_blocking(unpack).await?.context("cannot unpack the source release")?;
    let source = scratch.path().join(release.filename.trim_end_matches(".tar.gz"));
    let requirements =
        recipe::build_requirements(&std::fs::read_to_string(source.join("pyproject.toml"))?)?;
    // Old releases keep this file elsewhere, and their overrides do not need it.
    let for_cuda =
        std::fs::read_to_string(source.join("requirements/cuda.txt")).unwrap_or_default();
    std::fs::write(folder.join(OVERRIDES), recipe.overrides(&requirements, &for_cuda)?)?;

    let tools = scratch.path().join("tools");
    uv.make_environment(&tools, python.to_str()).await?;
    let mut install = uv.pip_install(&tools);
    for requirement in &requirements {
        let name = requirement.split(['<', '>', '=', '~', '!']).next();
        if !matches!(name, Some("setuptools" | "setuptools-scm" | "setuptools_scm")) {
            install.arg(requirement);
        }
    }
    install.args(BUILD_TOOLS);
    install.arg(format!("--exclude-newer={}", pypi::day_after_release(&files)?));
    uv.run(install).await.context("cannot install the build tools")?;

    // vLLM compiles its optional Rust front end, from crates.io, unless `rustc` fails.
    std::os::unix::fs::symlink("/bin/false", tools.join("bin/rustc"))?;
    std::fs::write(scratch.path().join("TorchConfig.cmake"), recipe.torch_config())?;
    let mut command = uv.command(&source);
    command
        .args(["build", "--wheel", "--no-build-isolation", "--python"])
        .arg(tools.join("bin/python"));
    command.arg("--out-dir").arg(folder).envs(BUILD_VARIABLES).env("Torch_ROOT", scratch.path());
    command.env("PATH", places::path_with(&tools.join("bin")));
    // Under a git checkout, setuptools-scm would take that project's version.
    command.env("GIT_CEILING_DIRECTORIES", scratch.path());
    if std::env::var_os("MAX_JOBS").is_none() {
        command.env("MAX_JOBS", std::thread::available_parallelism()?.get().min(16).to_string());
    }
    uv.run(command).await.context("the source release does not compile")
}

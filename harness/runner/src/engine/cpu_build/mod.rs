//! `build = "cpu"`: compiles vLLM's own source release, since PyPI's wheel has no CPU kernels.

mod recipe;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use model::support::{hash, places};
use model::{Activity, Progress};
use pep440_rs::Version;
pub use recipe::Recipe;
use tokio::process::Command;

use super::cache::{Cache, CacheEntry};
use super::pypi;
use super::uv::Uv;
use crate::support::process::run_tool;

const OVERRIDES: &str = "overrides.txt";

/// These join the tools that the release names. Newer versions of the first three break the build.
const BUILD_TOOLS: [&str; 5] =
    ["cmake<4", "setuptools==77.0.3", "setuptools-scm<9", "numpy", "regex"];

/// AVX-512 kernels would need oneDNN from GitHub, and would not run on every x86-64 machine.
const BUILD_VARIABLES: [(&str, &str); 3] = [
    ("VLLM_TARGET_DEVICE", "cpu"),
    ("VLLM_CPU_DISABLE_AVX512", "true"),
    ("CMAKE_BUILD_TYPE", "Release"),
];

/// What to install for a CPU build.
pub struct CpuPackages {
    pub wheel: PathBuf,
    /// These follow `uv pip install`, which must run in the environment's folder.
    pub uv_arguments: Vec<String>,
}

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

/// Builds `version` for the Python of the empty `environment`, and writes there what uv needs too.
pub async fn packages(
    cache: &Cache,
    uv: &Uv,
    version: &Version,
    environment: &Path,
    progress: &Progress,
) -> Result<CpuPackages> {
    let built = build_once(cache, uv, version, &environment.join("bin/python"), progress).await?;
    let mut files = std::fs::read_dir(&built)?.flatten().map(|entry| entry.path());
    let wheel = files.find(|path| path.extension().is_some_and(|extension| extension == "whl"));
    // The wheel asks for a `torch+cpu` that PyPI does not have. uv would split a path with a space
    // in it, so the names are relative to the environment.
    std::fs::copy(built.join(OVERRIDES), environment.join(OVERRIDES))?;
    let mut uv_arguments = vec![format!("--override={OVERRIDES}")];
    let plugin = Recipe::for_release(version).plugin();
    if !plugin.is_empty() {
        std::fs::create_dir_all(environment.join("plugin"))?;
        for (name, text) in plugin {
            std::fs::write(environment.join("plugin").join(name), text)?;
        }
        uv_arguments.push("./plugin".to_owned());
    }
    Ok(CpuPackages { wheel: wheel.context("the build left no wheel")?, uv_arguments })
}

/// Returns the cache entry that holds the wheel and its overrides, and builds it if it is missing.
async fn build_once(
    cache: &Cache,
    uv: &Uv,
    version: &Version,
    python: &Path,
    progress: &Progress,
) -> Result<PathBuf> {
    let abi = python_abi(python).await?;
    let torch_config = Recipe::for_release(version).torch_config();
    let recipe = format!("{abi} {BUILD_TOOLS:?} {BUILD_VARIABLES:?} {torch_config}");
    let key = format!("{version}-{}", hash::key([recipe]));
    let what = format!("vLLM {version} for the CPU");
    match cache.entry(("wheels", &key), &what, |_| true, progress).await? {
        CacheEntry::Ready(folder) => Ok(folder),
        CacheEntry::Vacant(empty) => {
            cache.require_network(&what)?;
            // Each build takes every core and gigabytes of memory.
            let _lock = cache.lock("cpu-build", "another build", progress).await?;
            progress(Activity::Building(what));
            build(uv, version, python, &empty.folder).await?;
            empty.complete()
        }
    }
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

async fn build(uv: &Uv, version: &Version, python: &Path, folder: &Path) -> Result<()> {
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
    let mut compile = uv.command(&source);
    compile
        .args(["build", "--wheel", "--no-build-isolation", "--python"])
        .arg(tools.join("bin/python"));
    compile.arg("--out-dir").arg(folder).envs(BUILD_VARIABLES).env("Torch_ROOT", scratch.path());
    compile.env("PATH", places::path_with(&tools.join("bin")));
    // Under a git checkout, setuptools-scm would take that project's version.
    compile.env("GIT_CEILING_DIRECTORIES", scratch.path());
    if std::env::var_os("MAX_JOBS").is_none() {
        compile.env("MAX_JOBS", std::thread::available_parallelism()?.get().min(16).to_string());
    }
    uv.run(compile).await.context("the source release does not compile")
}

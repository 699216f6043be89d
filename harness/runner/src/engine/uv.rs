//! Finds or installs uv, which does all of the Python packaging.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use model::support::files::folder_of;
use model::support::places::{find_program, from_env, path_with};
use model::{Activity, Progress};
use tokio::process::Command;

use super::cache::Cache;
use super::pypi;
use crate::support::process::{run_in_background, run_tool};

/// warmcheck installs this release on a machine that has no uv.
const VERSION: &str = "0.13.15";

#[derive(Debug, Clone)]
pub struct Uv {
    pub program: PathBuf,
    offline: bool,
    /// How far the niceness of a long command exceeds ours.
    niceness: i32,
}

impl Uv {
    fn at(program: PathBuf, cache: &Cache) -> Self {
        Self { program, offline: cache.offline, niceness: 0 }
    }

    /// Lowers the priority of an install that began after `ahead` others. If they shared the cores
    /// evenly, all would end late and the GPUs would idle until then. Servers come before them all.
    pub fn with_priority_behind(self, ahead: usize) -> Self {
        Self { niceness: 3 + 2 * ahead.min(8) as i32, ..self }
    }

    /// Runs a long command at this install's priority.
    pub async fn run(&self, command: Command) -> Result<()> {
        run_in_background(command, self.niceness).await.map(drop)
    }

    /// Returns the uv that WARMCHECK_UV names, or the one on PATH, or the one in the cache.
    pub fn find(cache: &Cache) -> Option<Self> {
        let ours = cache.root.join("tools").join(format!("uv-{VERSION}"));
        let ours = || Cache::is_complete(&ours).then(|| ours.join("uv"));
        let program = from_env("WARMCHECK_UV").or_else(|| find_program("uv")).or_else(ours)?;
        Some(Self::at(program, cache))
    }

    pub async fn obtain(cache: &Cache, progress: &Progress) -> Result<Self> {
        let key = format!("uv-{VERSION}");
        cache.usage.hold("tools", &key).await;
        if let Some(found) = Self::find(cache) {
            return Ok(found);
        }
        let download = async |folder: PathBuf| {
            cache.require_network("uv")?;
            progress(Activity::Installing("uv".to_owned()));
            install(&folder).await.context("cannot install uv; put one on PATH")
        };
        let folder = cache.get_or_build(("tools", &key), "uv", None, progress, download).await?;
        Ok(Self::at(folder.join("uv"), cache))
    }

    /// Returns a uv command that runs in `folder` and ignores the user's active Python environment.
    pub fn command(&self, folder: &Path) -> Command {
        let mut command = Self::command_without_venv(&self.program, folder);
        command.args(["--no-progress", "--color", "never"]);
        command.args(self.offline.then_some("--offline"));
        command
    }

    /// Returns a command for the Python of the environment at `folder`, which can call this uv.
    pub fn python(&self, folder: &Path) -> Command {
        let mut command = Self::command_without_venv(&folder.join("bin/python"), folder);
        command.env("PATH", path_with(folder_of(&self.program)));
        if self.offline {
            command.env("UV_OFFLINE", "1");
        }
        command
    }

    fn command_without_venv(program: &Path, folder: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(folder);
        for name in ["VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "UV_SYSTEM_PYTHON"] {
            command.env_remove(name);
        }
        // A private certificate authority is in the system's store, not in uv's own.
        command.env("UV_SYSTEM_CERTS", "1").env("UV_NATIVE_TLS", "1");
        if std::env::var_os("UV_HTTP_TIMEOUT").is_none() {
            command.env("UV_HTTP_TIMEOUT", "300");
        }
        command
    }

    /// Makes an empty environment. `python` is a path, a version or a range of versions.
    pub async fn make_environment(&self, folder: &Path, python: Option<&str>) -> Result<()> {
        let mut command = self.command(Path::new("/"));
        command.args(["venv", "--no-project", "--allow-existing"]).arg(folder);
        command.args(python.map(|python| format!("--python={python}")));
        run_tool(command).await.map(drop).with_context(|| {
            let wanted = python.map(|python| format!(" {python}")).unwrap_or_default();
            format!("no usable Python{wanted}; install one (Debian: python3 and python3-dev)")
        })
    }

    /// Returns the command `uv pip install` for the environment at `folder`.
    pub fn pip_install(&self, folder: &Path) -> Command {
        let mut command = self.command(folder);
        command.args(["pip", "install", "--python"]).arg(folder.join("bin/python"));
        command
    }
}

/// Returns the flags that make uv search `indexes` before PyPI.
pub fn index_flags(indexes: &[String]) -> Vec<String> {
    let flag = |index: &String| {
        let flag = if index.contains("://") { "--extra-index-url" } else { "--find-links" };
        format!("{flag}={index}")
    };
    // vLLM's images set a strategy under which a release would win over the nightly asked for.
    indexes.iter().map(flag).chain(["--index-strategy=first-index".to_owned()]).collect()
}

/// Takes the program out of its makers' wheel, which needs neither pip nor ensurepip.
async fn install(folder: &Path) -> Result<()> {
    const EXTRACT: &str = "import sys, zipfile, os
with zipfile.ZipFile(sys.argv[1]) as wheel, open(sys.argv[2], 'wb') as program:
    program.write(wheel.read(next(n for n in wheel.namelist() if n.endswith('/scripts/uv'))))
os.chmod(sys.argv[2], 0o755)";
    let python = find_program("python3")
        .context("Python is missing; install it (Debian: python3 and python3-dev)")?;
    let fits = |file: &&pypi::File| {
        let name = &file.filename;
        name.starts_with(&format!("uv-{VERSION}-"))
            && name.contains("manylinux")
            && name.ends_with(&format!("_{}.whl", std::env::consts::ARCH))
    };
    let files = pypi::files("uv").await?;
    let file = files.iter().find(fits).context("the index has no uv for this machine")?;
    let wheel = folder.join(&file.filename);
    file.download(&wheel).await?;
    let mut command = Command::new(python);
    command.args(["-I", "-c", EXTRACT]).arg(&wheel).arg(folder.join("uv"));
    run_tool(command).await?;
    Ok(std::fs::remove_file(wheel)?)
}

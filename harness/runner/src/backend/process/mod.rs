//! A server that is a process on this machine, from a `wheel` or a `command` engine.

mod instance;
mod listeners;
mod memory;
mod spec;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use instance::ProcessInstance;
use model::support::{files, hash, places};
use nix::unistd::{AccessFlags, access};
use spec::ProcessSpec;
use suite::{Case, Engine};
use tokio::process::Command;

use super::interface::{Backend, Started};
use super::launch::Launch;
use super::port::Port;
use super::site::Preparation;
use crate::engine::{COMPILE, Cache, Installed, PreparedEngine, environment, remove_from_cache};
use crate::support::clock;
use crate::support::process::{run_to_end, run_tool};
use crate::support::scratch::Scratch;

pub struct ProcessBackend {
    prepared: PreparedEngine,
    /// The folder that holds the environment's `vllm` and `python`, if the engine has one.
    bin: Option<PathBuf>,
    cache: Cache,
    /// The compile cache for `--cold`, if another run is using the engine's usual one.
    own_compile_cache: OnceLock<Scratch>,
}

impl ProcessBackend {
    fn new(prepared: PreparedEngine, bin: Option<PathBuf>, cache: &Cache) -> Self {
        Self { prepared, bin, cache: cache.clone(), own_compile_cache: OnceLock::new() }
    }

    /// Installs a `wheel` engine.
    pub async fn install(engine: &Engine, with: Preparation<'_>) -> Result<Self> {
        let permit = with.installs.acquire(with.rank).await;
        let (prepared, bin) =
            environment::prepare(with.cache, engine, permit.ahead, with.progress).await?;
        Ok(Self::new(prepared, Some(bin), with.cache))
    }

    /// Finds the program of a `command` engine.
    pub fn find(cache: &Cache, engine: &Engine) -> Result<Self> {
        let words = engine.command.as_deref().unwrap_or_default();
        let name = words.first().context("the engine has no command")?;
        // A setup command may be what makes the program.
        let program =
            places::find_program(name).or((!engine.setup.is_empty()).then(|| name.into()));
        let program = program.with_context(|| {
            format!(
                "there is no program `{name}` here; install it, or correct the engine's `command`"
            )
        })?;
        let bin = files::folder_of(&program);
        let installed = Installed::in_prefix(files::folder_of(bin));
        let key = hash::key(words.iter().map(String::as_str).chain(installed.vllm()));
        let bin = installed.vllm().map(|_| bin.to_owned());
        Ok(Self::new(PreparedEngine::new(engine, installed, key), bin, cache))
    }
}

fn is_writable(folder: &Path) -> bool {
    std::fs::create_dir_all(folder).is_ok() && access(folder, AccessFlags::W_OK).is_ok()
}

#[async_trait]
impl Backend for ProcessBackend {
    fn engine(&self) -> &PreparedEngine {
        &self.prepared
    }

    async fn start(&self, launch: &Launch<'_>) -> Result<Started> {
        let mut notes = launch.notes();
        let kept = match self.own_compile_cache.get() {
            Some(own) => own.path().to_owned(),
            None => self.cache.compile_folder(&self.prepared.key),
        };
        let mut scratch = None;
        if launch.empty_compile_cache {
            scratch = Some(Scratch::new()?);
        } else if !is_writable(&kept) {
            // vLLM would die of it, and the build would be blamed.
            scratch = Some(Scratch::new()?);
            notes.push(format!(
                "cannot write to {}, so compiled graphs are not kept; set WARMCHECK_CACHE",
                kept.display()
            ));
        }
        let port = Port::reserve()?;
        let compile_folder = scratch.as_ref().map_or(kept.as_path(), Scratch::path);
        let spec = ProcessSpec::new(launch, self.bin.as_deref(), port.number, compile_folder);
        let base_url = format!("http://127.0.0.1:{}", port.number);
        let script = spec.script(launch, &base_url);
        let (instance, output) = ProcessInstance::start(&spec, port, scratch).await?;
        Ok(Started { script, notes, ..Started::new(instance, base_url, Some(output)) })
    }

    async fn ask_version(&self, case: &Case) -> Result<String> {
        let words = case.engine.command.as_deref().unwrap_or_default();
        ensure!(
            !words.is_empty() && !case.engine.places_port(),
            "the engine does not tell its version"
        );
        let mut command = Command::new(&words[0]);
        command.args(words[1..].iter().take_while(|word| *word != "serve")).arg("--version");
        // A launcher that does not know the flag may start its server, and never end.
        let answer = clock::timeout(case.timeouts.stall, run_tool(command)).await;
        answer.context("the engine's `command` does not end when it is given --version")?
    }

    async fn run_python(
        &self,
        case: &Case,
        arguments: Vec<String>,
    ) -> Result<Option<(i64, String)>> {
        let python = self.bin.as_ref().map(|bin| bin.join("python3"));
        let Some(python) = python.filter(|python| python.exists()) else { return Ok(None) };
        let mut command = Command::new(python);
        command.args(arguments).envs(&case.env);
        let (status, output) = run_to_end(command).await?;
        Ok(Some((status.code().map_or(-1, i64::from), output)))
    }

    async fn drop_compile_cache(&self) -> Result<()> {
        let key = &self.prepared.key;
        let drop_unless_in_use = async {
            // A cache that cannot be written has no locks.
            let unused = self.cache.usage.lock_unused(COMPILE, key);
            if matches!(unused, Ok(None)) {
                return Ok(false);
            }
            remove_from_cache(&self.cache.compile_folder(key)).map(|()| true)
        };
        if !self.cache.once_per_run(&format!("cold-{key}"), drop_unless_in_use).await? {
            let own = Scratch::new()?;
            self.own_compile_cache.get_or_init(|| own);
        }
        Ok(())
    }
}

//! A running server and all the processes that it starts.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use futures_util::StreamExt;
use model::ServerExit;
use tokio::process::Command;
use tokio_util::io::ReaderStream;
use walkdir::WalkDir;

use super::listeners;
use super::memory::ProcessMemory;
use super::spec::ProcessSpec;
use crate::backend::interface::{CompileGauge, Instance, MemoryGauge, Output};
use crate::backend::launch::COMPILE_CACHES;
use crate::backend::port::Port;
use crate::support::process::{ProcessGroup, run_tool};
use crate::support::scratch::Scratch;

pub struct ProcessInstance {
    processes: ProcessGroup,
    port: Port,
    compile_folders: CompileFolders,
    _compile_cache: Option<Scratch>,
}

#[derive(Clone)]
struct CompileFolders(Vec<PathBuf>);

impl ProcessInstance {
    /// Runs the setup commands, then starts the server.
    pub async fn start(
        spec: &ProcessSpec,
        port: Port,
        compile_cache: Option<Scratch>,
    ) -> Result<(Self, Output)> {
        let ProcessSpec { argv, env, workdir, setup } = spec;
        ensure!(workdir.is_dir(), "the working folder {} does not exist", workdir.display());
        let command = |program: &str, arguments: &[String]| {
            let mut command = Command::new(program);
            command.args(arguments).envs(env).current_dir(workdir);
            command
        };
        for line in setup {
            let ran = run_tool(command("/bin/sh", &["-ec".to_owned(), line.clone()])).await;
            ran.with_context(|| format!("the setup command `{line}` failed"))?;
        }
        let (program, arguments) = argv.split_first().context("the engine has no command")?;
        let (processes, pipe) = ProcessGroup::spawn(command(program, arguments))?;
        // An error ends the stream, and a log that ends before its server is never a pass.
        let pieces = ReaderStream::with_capacity(pipe, 1 << 16);
        let output = pieces.filter_map(async |piece| Some((false, piece.ok()?))).boxed();
        let folders = COMPILE_CACHES.iter().filter_map(|(name, _)| env.get(*name));
        let compile_folders = CompileFolders(folders.map(|folder| workdir.join(folder)).collect());
        Ok((Self { processes, port, compile_folders, _compile_cache: compile_cache }, output))
    }
}

#[async_trait]
impl Instance for ProcessInstance {
    async fn exited(&mut self) -> ServerExit {
        let Ok(status) = self.processes.exited().await else { return ServerExit::Status(-1) };
        match status.signal() {
            Some(signal) => ServerExit::Signal(signal),
            None => ServerExit::Status(status.code().map_or(-1, i64::from)),
        }
    }

    async fn stop(&mut self, grace: Duration) {
        self.processes.end(grace).await;
    }

    fn log_delay(&self) -> Duration {
        Duration::from_millis(1)
    }

    fn compile_gauge(&self) -> Option<Box<dyn CompileGauge>> {
        Some(Box::new(self.compile_folders.clone()))
    }

    fn memory_gauge(&self) -> Result<Box<dyn MemoryGauge>, &'static str> {
        Ok(Box::new(ProcessMemory::of_server(self.processes.id(), self.port.number)?))
    }

    fn verify_port(&self) -> Result<()> {
        listeners::verify_unshared(self.port.number, || self.processes.members())
    }
}

#[async_trait]
impl CompileGauge for CompileFolders {
    async fn has_written_within(&self, period: Duration) -> bool {
        let Self(folders) = self.clone();
        let search = move || {
            let entries = folders.iter().flat_map(WalkDir::new).flatten();
            let files = entries.filter(|entry| entry.file_type().is_file());
            let mut ages =
                files.filter_map(|file| file.metadata().ok()?.modified().ok()?.elapsed().ok());
            ages.any(|age| age < period)
        };
        tokio::task::spawn_blocking(search).await.unwrap_or(false)
    }
}

//! A running server and all the processes that it starts.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use futures_util::StreamExt;
use model::ServerExit;
use tokio::process::Command;
use tokio_util::io::ReaderStream;

use super::listeners;
use super::memory::ProcessMemory;
use super::spec::ProcessSpec;
use crate::backend::interface::{Instance, MemoryGauge, Output};
use crate::backend::port::Port;
use crate::support::process::{ProcessGroup, run_tool};
use crate::support::scratch::Scratch;

pub struct ProcessInstance {
    processes: ProcessGroup,
    port: Port,
    _compile_cache: Option<Scratch>,
}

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
        Ok((Self { processes, port, _compile_cache: compile_cache }, output))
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

    fn memory_gauge(&self) -> Result<Box<dyn MemoryGauge>, &'static str> {
        Ok(Box::new(ProcessMemory::of_server(self.processes.id(), self.port.number)?))
    }

    fn verify_port(&self) -> Result<()> {
        listeners::verify_unshared(self.port.number, || self.processes.members())
    }
}

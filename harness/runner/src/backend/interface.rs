//! What the executor needs from every back end.

use std::time::Duration;

use anyhow::{Result, bail};
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use model::ServerExit;
use model::gpu::Gpu;
use suite::Case;

use super::launch::Launch;
use crate::engine::PreparedEngine;
use crate::gpu::{GpuOption, Inventory};

/// A prepared engine, and the way to start servers from it. An error is the machine's fault.
#[async_trait]
pub trait Backend: Send + Sync {
    fn engine(&self) -> &PreparedEngine;

    /// Starts a server, without waiting for it to be ready.
    async fn start(&self, launch: &Launch<'_>) -> Result<Started>;

    /// Returns true if an interrupt may abandon [`Self::start`] without leaving anything behind.
    fn can_abandon_start(&self) -> bool {
        true
    }

    /// Fails if the case could not use any of the GPUs in `options`. It runs before one is taken.
    async fn verify_gpus(
        &self,
        _case: &Case,
        _options: &[GpuOption],
        _inventory: &Inventory,
    ) -> Result<()> {
        Ok(())
    }

    /// Asks vLLM for its version. That is slow, so it is done only if the installation does not say.
    async fn ask_version(&self, _case: &Case) -> Result<String> {
        bail!("the engine does not tell its version")
    }

    /// Runs the engine's own Python, and returns its exit status and output. Returns `None` if the
    /// engine has no Python that warmcheck can reach.
    async fn run_python(
        &self,
        _case: &Case,
        _arguments: Vec<String>,
    ) -> Result<Option<(i64, String)>> {
        Ok(None)
    }

    /// Removes the compiled graphs that earlier boots left.
    async fn drop_compile_cache(&self) -> Result<()> {
        Ok(())
    }
}

/// A server that has just been started.
pub struct Started {
    pub instance: Box<dyn Instance>,
    pub base_url: String,
    /// The server's log, unless warmcheck cannot see it.
    pub output: Option<Output>,
    /// Lines of a shell script that start the same server and set `BASE_URL`.
    pub script: Vec<String>,
    /// Remarks on the launch for the user.
    pub notes: Vec<String>,
    pub discovered: Option<Discovered>,
}

impl Started {
    /// Describes a server that runs on this machine.
    pub fn new(
        instance: impl Instance + 'static,
        base_url: String,
        output: Option<Output>,
    ) -> Self {
        let (script, notes) = (Vec::new(), Vec::new());
        Self { instance: Box::new(instance), base_url, output, script, notes, discovered: None }
    }
}

/// What a back end on another machine learns only as it starts a server.
pub struct Discovered {
    pub engine: PreparedEngine,
    pub gpus: Vec<Gpu>,
    /// The seconds for which the server waited for hardware.
    pub waited: f64,
    /// The seconds that pulls and installs took after that.
    pub preparation: f64,
}

/// [`Backend::start`] fails with this if it turns out that no machine has what the case needs.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoSuchHardware(pub String);

/// Pieces of a server's output. Those marked `true` come from a second stream with lines of its own.
pub type Output = BoxStream<'static, (bool, Bytes)>;

/// A running server.
#[async_trait]
pub trait Instance: Send + Sync {
    /// Waits for the server to exit by itself.
    async fn exited(&mut self) -> ServerExit;

    /// Asks the server to exit, and kills it after `grace`. Its output can still be read afterwards.
    async fn stop(&mut self, grace: Duration);

    /// Removes whatever is left of a stopped server.
    async fn remove(self: Box<Self>) {}

    /// Returns true if warmcheck started the server. If not, it is neither waited for nor stopped.
    fn is_ours(&self) -> bool {
        true
    }

    /// Waits until all that the server has written is in its [`Output`], where that can be known.
    async fn flush_log(&self) {}

    /// Fails if something other than the build ended the server, or lost a part of its log or of
    /// its answers. It flushes the log too.
    async fn verify_undisturbed(&self, _has_failed_request: bool) -> Result<()> {
        Ok(())
    }

    /// Returns true if requests reach the server through a port-forward, which adds to their times.
    fn is_forwarded(&self) -> bool {
        false
    }

    /// Returns a way to count the model's downloaded bytes, if they are not on this machine.
    fn download_gauge(&self) -> Option<Box<dyn Fn() -> u64 + Send + Sync>> {
        None
    }

    /// Returns a way to see whether the server's compilers are at work, if there is one.
    fn compile_gauge(&self) -> Option<Box<dyn CompileGauge>> {
        None
    }

    /// Says what is wrong with the machine if vLLM should find no GPU, where the back end doubts that it has one.
    fn why_no_gpu(&self) -> Option<&'static str> {
        None
    }

    /// Returns how long a line may take from the server to its [`Output`].
    fn log_delay(&self) -> Duration {
        Duration::from_millis(120)
    }

    /// Returns a way to read the server's memory, or why there is none.
    fn memory_gauge(&self) -> Result<Box<dyn MemoryGauge>, &'static str> {
        Err("warmcheck did not start the server")
    }

    /// Fails if another program listens on the server's port too, and so takes some of the requests.
    fn verify_port(&self) -> Result<()> {
        Ok(())
    }
}

/// Looks into a server's compile caches, since its compilers may log nothing for many minutes.
#[async_trait]
pub trait CompileGauge: Send + Sync {
    /// Returns true if a file there was written in the last `period`.
    async fn has_written_within(&self, period: Duration) -> bool;
}

/// Reads how much memory a running server holds, without the files that the kernel caches for it.
#[async_trait]
pub trait MemoryGauge: Send {
    async fn bytes(&mut self) -> Option<u64>;
}

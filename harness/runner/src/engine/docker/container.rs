//! One container, from its start by testcontainers to its removal.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use suite::Mount;
use testcontainers::bollard::Docker;
use testcontainers::bollard::container::LogOutput;
use testcontainers::bollard::exec::{CreateExecOptions, StartExecResults};
use testcontainers::bollard::models::{self, DeviceRequest, HostConfig, MountType, PortBinding};
use testcontainers::bollard::query_parameters::{
    KillContainerOptionsBuilder, LogsOptionsBuilder, StatsOptionsBuilder, WaitContainerOptions,
};
use testcontainers::runners::AsyncRunner;
use testcontainers::{ContainerAsync, GenericImage, ImageExt};

use super::{client, owner};
use crate::support::owner::Owner;
use crate::support::process;

/// Each pair is what Docker says when it cannot hand over a GPU, and what to do about it.
const GPU_FIXES: [(&str, &str); 4] = [
    ("could not select device driver", NO_TOOLKIT),
    ("failed to discover GPU vendor from CDI", NO_TOOLKIT),
    (
        "CDI device injection failed",
        "the CDI spec is missing or stale; run `nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`",
    ),
    (
        "unsatisfied condition: cuda",
        "the driver is too old for the image's CUDA; upgrade it, or use an older image",
    ),
];
const NO_TOOLKIT: &str =
    "Docker cannot hand out GPUs; install the NVIDIA Container Toolkit and restart Docker";

/// Why Docker did not start a container. Each holds Docker's own words.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{fix} ({said})")]
    NoGpu { fix: &'static str, said: String },
    #[error("cannot start the container: {0}")]
    NoProgram(String),
    #[error("cannot start the container: {0}")]
    Other(String),
}

impl StartError {
    fn of(said: String) -> Self {
        if let Some((_, fix)) = GPU_FIXES.iter().find(|(sign, _)| said.contains(sign)) {
            Self::NoGpu { fix, said }
        } else if ["not found", "no such file"].iter().any(|it| said.to_lowercase().contains(it)) {
            Self::NoProgram(said)
        } else {
            Self::Other(said)
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Spec {
    /// An id, `sha256:...`, so that nothing is pulled and a moving tag changes nothing.
    pub image: String,
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub mounts: Vec<Mount>,
    pub workdir: Option<String>,
    pub network: Option<String>,
    /// The port is published on this machine's loopback, unless the network is the host's.
    pub port: Option<u16>,
    pub gpu_uuids: Vec<String>,
    pub by_cdi: bool,
    /// True if the image's `USER` is ignored.
    pub as_root: bool,
}

impl Spec {
    pub fn of(image_id: &str) -> Self {
        Self { image: image_id.to_owned(), ..Self::default() }
    }

    pub fn shares_host_network(&self) -> bool {
        self.network.as_deref() == Some("host")
    }

    pub fn published_port(&self) -> Option<u16> {
        if self.shares_host_network() { None } else { self.port }
    }

    /// Returns the request that `docker run` sends for `--gpus`, or for `--device` with CDI names.
    fn device_request(&self) -> DeviceRequest {
        let mut request = DeviceRequest { count: Some(0), ..Default::default() };
        if self.by_cdi {
            request.driver = Some("cdi".into());
            request.device_ids = Some(self.cdi_devices().collect());
        } else {
            request.driver = Some(String::new());
            request.device_ids = Some(self.gpu_uuids.clone());
            request.capabilities = Some(vec![vec!["gpu".into()]]);
            request.options = Some(HashMap::new());
        }
        request
    }

    pub fn cdi_devices(&self) -> impl Iterator<Item = String> {
        self.gpu_uuids.iter().map(|uuid| format!("nvidia.com/gpu={uuid}"))
    }

    fn configure(&self, host: &mut HostConfig) {
        // Docker's own 64 MiB of shared memory is too little for NCCL and for vLLM's queues.
        host.ipc_mode = Some("host".into());
        host.network_mode.clone_from(&self.network);
        // Whatever the engine's default driver is, the log must be readable and whole.
        host.log_config =
            Some(models::HostConfigLogConfig { typ: Some("json-file".into()), config: None });
        host.publish_all_ports = Some(false);
        let loopback =
            PortBinding { host_ip: Some("127.0.0.1".into()), host_port: Some(String::new()) };
        let binding =
            self.published_port().map(|port| (format!("{port}/tcp"), Some(vec![loopback])));
        host.port_bindings = Some(binding.into_iter().collect());
        let mount = |mount: &Mount| models::Mount {
            typ: Some(if mount.is_volume() { MountType::VOLUME } else { MountType::BIND }),
            source: Some(mount.host.clone()),
            target: Some(mount.container.clone()),
            read_only: Some(mount.read_only),
            ..Default::default()
        };
        host.mounts = Some(self.mounts.iter().map(mount).collect());
        host.device_requests = (!self.gpu_uuids.is_empty()).then(|| vec![self.device_request()]);
    }
}

pub struct Container {
    docker: Docker,
    name: String,
    /// Removes the container when dropped, if nothing else has.
    guard: ContainerAsync<GenericImage>,
}

impl Container {
    /// Starts it with no wait condition: a failed wait would remove it along with its log.
    pub async fn start(spec: Spec) -> Result<Self> {
        // It gets a task of its own, since abandoning it halfway would leave a container behind.
        tokio::spawn(Self::create_and_start(spec)).await?
    }

    async fn create_and_start(mut spec: Spec) -> Result<Self> {
        let docker = client::connect().await?;
        let name = format!("warmcheck-{}", process::unique_name());
        if spec.gpu_uuids.is_empty() {
            // A CUDA image sees every GPU where `nvidia` is the default runtime.
            spec.env.insert("NVIDIA_VISIBLE_DEVICES".into(), "void".into());
        }
        let (algorithm, hash) = spec.image.split_once(':').unwrap_or(("sha256", &spec.image));
        let (program, arguments) =
            spec.argv.split_first().context("the container has no command")?;
        let mut image = GenericImage::new(algorithm, hash).with_entrypoint(program);
        if let Some(port) = spec.published_port() {
            image = image.with_exposed_port(port.into());
        }
        let mut request = image
            .with_cmd(arguments)
            .with_container_name(&name)
            .with_label(owner::LABEL, serde_json::to_string(&Owner::this_process())?)
            .with_startup_timeout(Duration::from_secs(300));
        for (name, value) in &spec.env {
            request = request.with_env_var(name, value);
        }
        if let Some(folder) = &spec.workdir {
            request = request.with_working_dir(folder);
        }
        if spec.as_root {
            request = request.with_user("0");
        }
        match request.with_host_config_modifier(move |host| spec.configure(host)).start().await {
            Ok(guard) => Ok(Self { docker, name, guard }),
            Err(error) => {
                // One that was created but did not start has no guard yet.
                let _ = owner::remove(&docker, &name).await;
                Err(StartError::of(error.to_string()).into())
            }
        }
    }

    /// Returns where `port` is published, or `None` if the container has already exited.
    pub async fn host_port(&self, port: u16) -> Result<Option<u16>> {
        match self.guard.get_host_port_ipv4(port).await {
            Ok(published) => Ok(Some(published)),
            Err(_) if !self.guard.is_running().await? => Ok(None),
            Err(_) => {
                bail!("the container's network publishes no port; use `host` or a bridge network")
            }
        }
    }

    /// Streams all of its output until it exits. A piece from standard error is marked `true`.
    pub fn output(&self) -> impl Stream<Item = (bool, Bytes)> + Send + use<> {
        // Docker can end a log too soon, as when the container exits just as it is first asked for.
        without_gaps(self.read_log(), self.read_log())
    }

    /// Streams the log from its beginning. Docker is asked only when the stream is first read.
    fn read_log(&self) -> impl Stream<Item = (bool, Bytes)> + Send + use<> {
        let options = LogsOptionsBuilder::new().follow(true).stdout(true).stderr(true).build();
        let frames = self.docker.logs(self.guard.id(), Some(options));
        let frames = frames.take_while(|frame| std::future::ready(frame.is_ok()));
        frames.filter_map(async |frame| {
            frame.ok().map(|frame| (matches!(frame, LogOutput::StdErr { .. }), frame.into_bytes()))
        })
    }

    pub fn gauges(&self) -> ContainerGauges {
        ContainerGauges { docker: self.docker.clone(), id: self.guard.id().to_owned() }
    }

    /// Waits for it to exit, and returns its status and whether the kernel killed it for memory.
    /// It fails if Docker cannot tell, which says nothing about the server.
    pub async fn exited(&self) -> Result<(i64, bool)> {
        loop {
            self.docker.wait_container(self.guard.id(), None::<WaitContainerOptions>).next().await;
            let inspected = self.docker.inspect_container(self.guard.id(), None).await;
            let state = inspected.context("Docker lost the container")?.state.unwrap_or_default();
            if state.running != Some(true) {
                return Ok((state.exit_code.unwrap_or(-1), state.oom_killed == Some(true)));
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// Sends SIGTERM, and SIGKILL after `grace`. Its log can still be read.
    pub async fn stop(&self, grace: Duration) {
        for (signal, patience) in [("SIGTERM", grace), ("SIGKILL", Duration::from_secs(3))] {
            let options = KillContainerOptionsBuilder::new().signal(signal).build();
            let signal_and_wait = async {
                // Docker refuses this only when it has exited already.
                let _ = self.docker.kill_container(self.guard.id(), Some(options)).await;
                self.exited().await
            };
            if !patience.is_zero() && tokio::time::timeout(patience, signal_and_wait).await.is_ok()
            {
                return;
            }
        }
    }

    /// Removes the container. If that fails, the next run or `warmcheck clean` removes it.
    pub async fn remove(self) {
        let _ = owner::remove(&self.docker, &self.name).await;
        let _ = self.guard.rm().await;
    }
}

/// Reads what a running container is doing.
pub struct ContainerGauges {
    docker: Docker,
    id: String,
}

impl ContainerGauges {
    /// Runs a shell command in the container, and returns true if it succeeds.
    pub async fn succeeds(&self, command: &str) -> bool {
        let cmd = Some(vec!["sh", "-c", command]);
        let options = CreateExecOptions { cmd, attach_stdout: Some(true), ..Default::default() };
        let Ok(exec) = self.docker.create_exec(&self.id, options).await else { return false };
        if let Ok(StartExecResults::Attached { output, .. }) =
            self.docker.start_exec(&exec.id, None).await
        {
            // The output ends when the command does.
            output.count().await;
        }
        self.docker.inspect_exec(&exec.id).await.is_ok_and(|ended| ended.exit_code == Some(0))
    }

    /// Returns the bytes that no file on disk backs, or `None` if Docker does not count them.
    pub async fn memory(&self) -> Option<u64> {
        let options = StatsOptionsBuilder::new().stream(false).one_shot(true).build();
        let stats = self.docker.stats(&self.id, Some(options)).next().await?.ok()?;
        let kinds = stats.memory_stats?.stats?;
        // Version 1 of cgroups has other names for them.
        let anonymous = kinds.get("anon").or(kinds.get("total_rss"))?;
        Some(anonymous + kinds.get("shmem").or(kinds.get("total_shmem")).unwrap_or(&0))
    }
}

/// Passes on `first`, and then what it missed of `second`. Both read one log from its beginning.
fn without_gaps(
    first: impl Stream<Item = (bool, Bytes)>,
    second: impl Stream<Item = (bool, Bytes)>,
) -> impl Stream<Item = (bool, Bytes)> {
    let pieces = first.map(|piece| (false, piece)).chain(second.map(|piece| (true, piece)));
    let mut to_skip = [0, 0];
    pieces.filter_map(move |(is_second, (is_stderr, mut piece))| {
        let to_skip = &mut to_skip[usize::from(is_stderr)];
        if is_second {
            *to_skip -= piece.split_to(piece.len().min(*to_skip)).len();
        } else {
            *to_skip += piece.len();
        }
        std::future::ready((!piece.is_empty()).then_some((is_stderr, piece)))
    })
}

/// Fails if Docker cannot give these GPUs to a container, which it reveals only by trying.
pub async fn verify_gpu_access(spec: Spec) -> Result<()> {
    match run_to_end(Spec { argv: vec!["true".to_owned()], ..spec }).await {
        Err(error) if matches!(error.downcast_ref(), Some(StartError::NoGpu { .. })) => Err(error),
        _ => Ok(()),
    }
}

/// Runs a container to its end, and returns its exit status and output.
pub async fn run_to_end(spec: Spec) -> Result<(i64, String)> {
    let container = Container::start(spec).await?;
    let output: Vec<u8> = container.output().map(|(_, piece)| piece.to_vec()).concat().await;
    let exited = container.exited().await;
    container.remove().await;
    Ok((exited?.0, String::from_utf8_lossy(&output).into_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_log_that_ends_too_soon_is_completed_and_nothing_comes_twice() {
        let log = [(false, "one\n"), (true, "warning\n"), (false, "two\n"), (false, "farewell")];
        let read = |pieces: usize| {
            futures_util::stream::iter(log).take(pieces).map(|(it, text)| (it, Bytes::from(text)))
        };
        let whole: Vec<_> = read(log.len()).collect().await;
        for pieces in 0..=log.len() {
            assert_eq!(
                without_gaps(read(pieces), read(log.len())).collect::<Vec<_>>().await,
                whole
            );
        }
    }
}

//! The connection to the Docker engine.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use suite::gpu::dotted;
use testcontainers::bollard::Docker;
use testcontainers::bollard::errors::Error;
use testcontainers::core::client::docker_client_instance;

use super::context::describe_context;
use crate::support::{http, tls};

#[derive(Debug, Clone, Default)]
pub struct Daemon {
    pub version: String,
    /// Podman starts a container without its GPUs, silently, unless they are asked for by CDI.
    is_podman: bool,
    has_cdi_gpus: bool,
    has_nvidia_runtime: bool,
}

impl Daemon {
    /// Fails if this engine would start a container without the GPUs that it was asked for.
    pub fn verify_gpu_requests(&self) -> Result<()> {
        let version = dotted(self.version.split('-').next().unwrap_or_default());
        if self.is_podman && version.is_some_and(|version| version[..] < [5, 4][..]) {
            bail!(
                "Podman {} ignores requests for GPUs; upgrade it to 5.4 or newer, or use Docker or a \
                 `wheel` engine",
                self.version
            );
        }
        Ok(())
    }

    /// Returns true if GPUs must be asked for by CDI name rather than as `docker run --gpus` does.
    pub fn needs_cdi(&self) -> bool {
        match std::env::var("WARMCHECK_GPU_REQUEST").as_deref() {
            Ok("cdi") => true,
            Ok("gpus") => false,
            _ => self.is_podman || (self.offers_gpus_by_cdi() && !self.has_toolkit_hook()),
        }
    }

    pub fn offers_gpus_by_cdi(&self) -> bool {
        self.has_cdi_gpus
    }

    /// The absence of an `nvidia` runtime proves nothing: the hook works without one.
    pub fn has_toolkit_hook(&self) -> bool {
        self.has_nvidia_runtime
            || model::support::places::find_program("nvidia-container-runtime-hook").is_some()
    }
}

pub async fn connect() -> Result<Docker> {
    let host = std::env::var("DOCKER_HOST").unwrap_or_default();
    if !host.is_empty() && !host.starts_with("unix:") && !http::leads_to_this_machine(&host) {
        bail!(
            "DOCKER_HOST names another machine, whose GPUs, files and ports are not these; run warmcheck there"
        );
    }
    // testcontainers would panic.
    let wants_tls =
        host.starts_with("https:") || std::env::var("DOCKER_TLS_VERIFY").is_ok_and(|it| it == "1");
    if wants_tls && std::env::var_os("DOCKER_CERT_PATH").is_none() {
        bail!("Docker is set to use TLS, but DOCKER_CERT_PATH is not set");
    }
    tls::install();
    let reach = async {
        let docker = docker_client_instance().await?;
        tokio::time::timeout(Duration::from_secs(20), docker.ping()).await??;
        anyhow::Ok(docker)
    };
    reach.await.map_err(|error| {
        let context = describe_context().map(|text| format!("; {text}")).unwrap_or_default();
        anyhow::anyhow!(
            "Docker does not answer ({}{context}); start it, join the `docker` group, or set DOCKER_HOST to \
             its socket (rootless Docker and Podman have their own)",
            error.root_cause()
        )
    })
}

/// Returns what Docker says of this machine, or why Docker cannot be used.
pub async fn examine() -> Result<Daemon> {
    let docker = connect().await?;
    let (version, info) = tokio::join!(docker.version(), docker.info());
    let version = version.context("Docker does not tell its version")?;
    // An old engine's answer may not fit today's types, and only CDI needs it.
    let info = info.unwrap_or_default();
    let mut devices = info.discovered_devices.into_iter().flatten().filter_map(|device| device.id);
    Ok(Daemon {
        version: version.version.unwrap_or_default(),
        is_podman: version.components.iter().flatten().any(|part| part.name.contains("Podman")),
        has_cdi_gpus: devices.any(|device| device.starts_with("nvidia.com/gpu=")),
        has_nvidia_runtime: info.runtimes.is_some_and(|runtimes| runtimes.contains_key("nvidia")),
    })
}

pub fn is_not_found(error: &Error) -> bool {
    matches!(error, Error::DockerResponseServerError { status_code: 404, .. })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_podman_that_ignores_gpu_requests_is_refused() {
        let table = [
            (true, "4.9.3", false),
            (true, "5.3.2-dev", false),
            (true, "5.4.0", true),
            (false, "4.9.3", true),
        ];
        for (is_podman, version, works) in table {
            let daemon = Daemon { is_podman, version: version.to_owned(), ..Daemon::default() };
            assert_eq!(daemon.verify_gpu_requests().is_ok(), works, "{version}");
        }
    }
}

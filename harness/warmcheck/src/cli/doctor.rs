//! `warmcheck doctor`.

use std::path::Path;

use anyhow::Result;
use console::style;
use model::Exit;
use model::support::places;
use model::support::secrets::Secrets;
use model::support::text::one_line;
use nix::unistd::{AccessFlags, access};
use runner::backend::kubernetes;
use runner::engine::docker::{self, Daemon};
use runner::engine::{self, Cache, Uv};
use runner::gpu::Inventory;
use runner::support::process::run_tool;

use super::runtime::runtime;
use crate::output::out;

/// What was found, or what is missing and its fix.
type Diagnosis = Result<String, String>;

/// This is enough for one environment and a small model.
const MIN_FREE_BYTES: u64 = 10_000_000_000;

/// Exits 0 whatever it finds, since no machine needs all of it.
pub fn run(suite: &Path) -> Result<Exit> {
    let (inventory, cache) = (Inventory::discover(None)?, Cache::open(false));
    let examine = async { tokio::join!(docker::examine(), uv(&cache), kubernetes::examine(suite)) };
    let (daemon, uv, of_cluster) = runtime()?.block_on(examine);
    let gpus =
        inventory.absence().map_or_else(|| Ok(inventory.describe()), |why| Err(why.to_owned()));
    let cuda = inventory.cuda().map(|(major, minor)| format!(", for CUDA up to {major}.{minor}"));
    let driver = inventory.driver().map(|version| format!("{version}{}", cuda.unwrap_or_default()));
    let context = docker::describe_context().map(|text| format!(", {text}")).unwrap_or_default();
    let findings = [
        ("GPUs", gpus),
        ("driver", driver.ok_or_else(|| "no NVIDIA driver".to_owned())),
        (
            "Docker",
            daemon
                .as_ref()
                .map(|daemon| format!("{}{context}", daemon.version))
                .map_err(|error| format!("{error:#}")),
        ),
        ("toolkit", toolkit(daemon.as_ref().ok())),
        ("uv", uv),
        (
            "CPU build",
            engine::check_cpu_build()
                .map(|()| "AVX2 and a C++ compiler".to_owned())
                .map_err(|it| it.to_string()),
        ),
        ("disk", disk(&cache.root)),
    ];
    for (subject, finding) in findings.into_iter().chain(of_cluster) {
        let mark = if finding.is_ok() { style("ok").green() } else { style("no").yellow() };
        out(format_args!(
            "{mark}  {subject:10} {}",
            one_line(&Secrets::from_env().mask(&finding.unwrap_or_else(|text| text)), 500)
        ));
    }
    Ok(Exit::Green)
}

fn toolkit(daemon: Option<&Daemon>) -> Diagnosis {
    match daemon {
        Some(daemon) if daemon.offers_gpus_by_cdi() => Ok("Docker offers the GPUs through CDI".into()),
        Some(daemon) if daemon.has_toolkit_hook() => Ok("the NVIDIA Container Toolkit is installed".into()),
        _ => Err("the NVIDIA Container Toolkit was not found; for GPU containers, install it and restart Docker".into()),
    }
}

async fn uv(cache: &Cache) -> Diagnosis {
    let Some(uv) = Uv::find(cache) else {
        return match places::find_program("python3") {
            Some(_) => Ok("none yet; it is installed into the cache when first needed".into()),
            None => Err("neither uv nor python3 is on PATH; `wheel` engines need one".into()),
        };
    };
    let mut command = uv.command(Path::new("/"));
    command.arg("--version");
    let version = run_tool(command).await.map_err(|error| format!("{error:#}"))?;
    Ok(format!("{} at {}", version.trim(), uv.program.display()))
}

fn disk(cache: &Path) -> Diagnosis {
    let volume = cache.ancestors().find_map(|folder| nix::sys::statvfs::statvfs(folder).ok());
    let free = volume.map_or(0, |volume| volume.blocks_available() * volume.fragment_size());
    let text = format!("{} GB free for {}", free / 1_000_000_000, cache.display());
    let existing = cache.ancestors().find(|folder| folder.exists()).unwrap_or(cache);
    if access(existing, AccessFlags::W_OK).is_err() {
        Err(format!("cannot write to {}; set WARMCHECK_CACHE to another folder", cache.display()))
    } else if free < MIN_FREE_BYTES {
        Err(text + "; an environment takes 8 GB, so free some or set WARMCHECK_CACHE")
    } else {
        Ok(text)
    }
}

//! Cases from what people deploy: manifests, chart values, compose files, Dockerfiles, systemd
//! units, scripts and vLLM's own files.
//!
//! Text goes in and drafts come out. Nothing is run or written here, and all that is read besides
//! the input comes through `HostEnv`.

mod apptainer;
mod compose;
mod config;
mod container;
mod docker_run;
mod dockerfile;
mod draft;
mod drift;
mod dropped;
mod engines;
mod flags;
mod format;
mod gpus;
mod host_bound;
mod input;
mod keep;
mod kubernetes;
mod options;
mod packages;
mod paths;
mod placeholders;
mod recipe;
mod render;
mod script;
mod serve;
mod setup;
mod shell;
mod slurm;
mod systemd;
mod templates;
#[cfg(test)]
mod tests;
mod update;
mod variables;
mod yaml;

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
pub use draft::{CaseDraft, Import};
pub use drift::{Drift, StoredCase, pair_up};
pub use dropped::Dropped;
pub use engines::SharedEngines;
use format::Format;
use input::{HostEnv, ThisMachine};
pub use input::{Input, MAX_FILE_BYTES};
pub use render::Destination;

/// The shell parser recurses. This is enough for the most blocks that a script may have.
const STACK_BYTES: usize = 512 << 20;
const MAX_READING_TIME: Duration = Duration::from_secs(10);

/// The input was read, and has no server. The text lists what it has instead.
#[derive(Debug, thiserror::Error)]
#[error(
    "it starts no vLLM server; give a file that runs `vllm serve`, \
     `python -m vllm.entrypoints.openai.api_server` or a vLLM image{0}"
)]
pub struct NoServer(String);

/// Reads the cases of `input` with this machine's variables and files.
pub fn read(input: Input) -> Result<Import> {
    let (sender, receiver) = std::sync::mpsc::channel();
    let reader = move || drop(sender.send(read_with(input, &ThisMachine)));
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(reader)?;
    // The shell parser backtracks, and some nestings of brackets would take it hours.
    receiver.recv_timeout(MAX_READING_TIME).map_err(|error| {
        if error == std::sync::mpsc::RecvTimeoutError::Disconnected {
            return anyhow!("warmcheck crashed while reading it; please report this");
        }
        let limit = MAX_READING_TIME.as_secs();
        anyhow!("it could not be read within the limit of {limit} seconds; import a part of it")
    })?
}

fn read_with(mut input: Input, host_env: &dyn HostEnv) -> Result<Import> {
    ensure!(!input.text.contains(placeholders::is_reserved), "it is not a text file");
    // A block that is copied from Markdown comes with its fences.
    let lines = input.text.lines().map(|line| if line.starts_with("```") { "" } else { line });
    input.text = lines.flat_map(|line| [line, "\n"]).collect();
    let mut import = match Format::of(&input)? {
        Format::Compose => compose::read(&input, host_env)?,
        Format::Kubernetes(documents) => kubernetes::read(&documents, &input, host_env),
        Format::ProductionStack(values) => kubernetes::read_stack(&values, &input, host_env),
        Format::Recipe(root) => recipe::read(&root, &input, host_env),
        Format::Config => serve::read_config(&input, host_env)?,
        Format::Dockerfile => container::read_dockerfile(&input, host_env)?,
        Format::Unit => systemd::read(&input, host_env)?,
        Format::Script => script::read(&input, host_env)?,
    };
    import.require_nothing_refused()?;
    import.narrow_to(&input.services)?;
    if import.cases.is_empty() {
        let seen: String =
            import.dropped.lines().iter().map(|line| format!("\n  {line}")).collect();
        bail!(NoServer(seen));
    }
    Ok(import)
}

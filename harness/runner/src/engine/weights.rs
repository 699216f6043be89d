//! Fetches a model from the Hugging Face hub before any GPU is taken.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use model::support::{files, hash, places, text};
use model::{Activity, Progress};
use pep440_rs::Version;
use suite::Case;

use super::cache::Cache;
use super::prepared::PreparedEngine;
use super::uv::Uv;
use crate::support::process::{failure_lines, run_to_end};
use crate::support::semaphore::Permit;

const SCRIPT: &str = include_str!("fetch_weights.py");
/// The script exits with this status for a gated model.
const NO_ACCESS: i64 = 77;

#[derive(Debug, PartialEq)]
pub enum Fetch {
    /// The weights are here, or are not ours to fetch.
    Done,
    /// vLLM would fail as well; the text says how to get access.
    Refused(String),
    /// vLLM may still manage, from a cache or a source of its own.
    Failed(String),
}

/// Returns the folder on this machine that the case's model is downloaded to.
pub fn repository_folder(case: &Case) -> PathBuf {
    let own = |name: &str| case.env.get(name).map(PathBuf::from);
    let name = format!("models--{}", case.model.as_deref().unwrap_or_default().replace('/', "--"));
    (case.all_flags().value(&["--download-dir"]).map(PathBuf::from))
        .or_else(|| own("HF_HUB_CACHE"))
        .or_else(|| Some(own("HF_HOME")?.join("hub")))
        .or_else(|| places::from_env("HF_HUB_CACHE"))
        .unwrap_or_else(|| places::hugging_face_home().join("hub"))
        .join(name)
}

/// Returns the commit of the case's model on the hub, if the hub's cache on this machine tells it.
pub fn commit(case: &Case, engine: &PreparedEngine) -> Option<String> {
    let commit = match case.local_model() {
        Some(folder) => {
            let folder = folder.canonicalize().ok()?;
            let snapshot = folder.file_name()?.to_str()?.to_owned();
            files::folder_of(&folder).ends_with("snapshots").then_some(snapshot)?
        }
        None if engine.uses_our_hub_cache => {
            let flags = case.all_flags();
            let revision = flags.value(&["--revision"]).unwrap_or("main");
            text::read_text(&repository_folder(case).join("refs").join(revision), 100).ok()?
        }
        None => return None,
    };
    let commit = commit.trim();
    (commit.len() == 40 && commit.chars().all(|c| c.is_ascii_hexdigit())).then(|| commit.to_owned())
}

/// Counts the bytes that have arrived in a [`repository_folder`], unfinished files included.
pub fn downloaded_bytes(repository: &Path) -> u64 {
    let blobs = std::fs::read_dir(repository.join("blobs")).into_iter().flatten().flatten();
    // The hub's library 2.x replaces a finished file with a link, which this follows.
    blobs.filter_map(|blob| blob.path().metadata().ok()).map(|file| file.len()).sum()
}

/// Returns the model, and the arguments of a Python that fetches it, unless it is not ours to fetch.
fn fetch_command<'a>(
    cache: &Cache,
    case: &'a Case,
    vllm: Option<Version>,
) -> Option<(&'a str, [String; 5])> {
    let flags = case.all_flags();
    let load_format = flags.value(&["--load-format"]).unwrap_or("auto");
    let offline =
        case.env.get("HF_HUB_OFFLINE").cloned().or_else(|| std::env::var("HF_HUB_OFFLINE").ok());
    let should_fetch = !cache.offline
        && !offline.is_some_and(|value| text::is_switched_on(&value))
        && !case.env.contains_key("VLLM_USE_MODELSCOPE")
        && flags.value(&["--download-dir"]).is_none()
        && ["auto", "mistral", "safetensors", "hf"].contains(&load_format);
    let on_hub = |model: &&str| !model.starts_with('/') && !model.contains(':');
    let model = case.model.as_deref().filter(|model| should_fetch && on_hub(model))?;
    // From 0.12 on, vLLM prefers Mistral's own files where a model has both kinds.
    let prefers_mistral = vllm.is_some_and(|version| version.release()[..] >= [0, 12][..]);
    let is_mistral = load_format == "mistral" || (load_format == "auto" && prefers_mistral);
    let revision = flags.value(&["--revision"]).unwrap_or("main");
    let arguments = ["-c", SCRIPT, model, revision, if is_mistral { "mistral" } else { "hf" }];
    Some((model, arguments.map(str::to_owned)))
}

/// Downloads a model that is new to this machine, for a vLLM that may take minutes to compile.
/// If that fails, [`fetch`] tries again and reports the fault.
pub async fn fetch_during_build(
    cache: &Cache,
    case: &Case,
    permit: impl Future<Output = Permit>,
    progress: &Progress,
) -> Option<()> {
    let install = Some(&case.engine.install).filter(|install| install.cpu_build)?;
    let version = install.wheel.as_ref()?.pinned_version();
    let (_, arguments) =
        fetch_command(cache, case, version).filter(|_| !repository_folder(case).exists())?;
    let _permit = permit.await;
    let mut command = Uv::obtain(cache, progress).await.ok()?.command(Path::new("/"));
    command.args(["run", "--no-project", "--with=huggingface-hub", "python"]);
    command.args(arguments).envs(&case.env);
    run_to_end(command).await.ok().map(drop)
}

/// Fetches the case's model with the engine's own Python, which `run_python` runs. `permit` is
/// waited for only if there is something to download.
pub async fn fetch<Run: Future<Output = Result<Option<(i64, String)>>>>(
    cache: &Cache,
    case: &Case,
    prepared: &PreparedEngine,
    run_python: impl FnOnce(Vec<String>) -> Run,
    permit: impl Future<Output = Permit>,
    progress: &Progress,
) -> Result<Fetch> {
    let has_hub_library = prepared.installed.packages.contains_key("huggingface-hub");
    let command = fetch_command(cache, case, prepared.version()).filter(|_| has_hub_library);
    let Some((model, arguments)) = command else { return Ok(Fetch::Done) };

    // The mark lies in the model's own folder, so that it goes when the model is deleted.
    let key = hash::key(&arguments[2..]);
    let repository = repository_folder(case);
    let marks =
        [repository.join(format!(".warmcheck-{key}")), cache.root.join("fetched").join(&key)];
    let can_mark = || prepared.uses_our_hub_cache && repository.is_dir();
    let is_fetched = || can_mark() && marks.iter().any(|mark| mark.exists());
    if is_fetched() {
        return Ok(Fetch::Done);
    }
    let _lock = cache.lock(&format!("weights-{key}"), model, progress).await?;
    if is_fetched() {
        return Ok(Fetch::Done);
    }
    let _permit = permit.await;
    progress(Activity::Fetching(model.to_owned()));
    let Some((status, output)) = run_python(arguments.into()).await? else {
        return Ok(Fetch::Done);
    };
    Ok(match status {
        0 => {
            // The second mark is for a model's folder that belongs to another user. If neither
            // can be written, the next run only asks the hub again.
            for mark in &marks {
                if !can_mark() || files::write_atomically(mark, "").is_ok() {
                    break;
                }
            }
            Fetch::Done
        }
        NO_ACCESS => Fetch::Refused(format!(
            "{model} is gated, and no token here has access; accept its terms at \
             https://huggingface.co/{model} and set HF_TOKEN"
        )),
        _ => {
            let why =
                failure_lines(&output).unwrap_or(format!("Python exited with status {status}"));
            let fix = "; make the Hugging Face cache yours with chown, or set HF_HOME to another";
            let fix = if why.contains("Permission denied") { fix } else { "" };
            Fetch::Failed(format!("cannot fetch {model}: {why}{fix}"))
        }
    })
}

/// Returns the hub's settings in our environment, which a container would not inherit.
pub fn hub_variables() -> BTreeMap<String, String> {
    let is_forwarded = |name: &str| {
        ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_ENDPOINT"].contains(&name)
            || (name.starts_with("HF_HUB_") && name != "HF_HUB_CACHE")
    };
    places::variables().filter(|(name, value)| is_forwarded(name) && !value.is_empty()).collect()
}

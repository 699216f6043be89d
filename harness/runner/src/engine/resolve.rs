//! Finds the one version that a floating requirement such as `vllm` stands for in this run.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use model::{Progress, pattern};
use pep440_rs::Version;
use regex::Regex;
use suite::{AsOf, Install, Package};

use super::cache::Cache;
use super::exact_version::{ExactVersion, commit_index, is_nightly_index, short_commit};
use super::uv::{Uv, index_flags};
use crate::support::http;
use crate::support::process::run_tool;
use crate::support::scratch::Scratch;

/// No release needs a newer Python, so asking for this one finds every release.
const FUTURE_PYTHON: &str = "3.99";

/// Returns vLLM's requirement if it allows more than one version.
pub fn floating(install: &Install) -> Option<&str> {
    match install.wheel.as_ref()? {
        wheel @ Package::Requirement(text) if wheel.pinned_version().is_none() => {
            Some(text.as_str()).filter(|text| !text.contains('@'))
        }
        _ => None,
    }
}

/// Returns what `requirement` stands for. Every process of one run gets the same answer.
pub async fn resolve(
    cache: &Cache,
    install: &Install,
    requirement: &str,
    progress: &Progress,
) -> Result<ExactVersion> {
    if let Some(pinned) = cache.pins.requirement(install, requirement) {
        return Ok(pinned);
    }
    let limits = (&install.indexes, &install.as_of, &install.python);
    let question = format!("{requirement} {limits:?}");
    let ask = async {
        let uv = Uv::obtain(cache, progress).await?;
        let requirement = newest(&uv, install, requirement).await?;
        let commit = nightly_commit(install, &requirement).await;
        Ok(serde_json::to_string(&ExactVersion { requirement, commit })?)
    };
    // Unboxed, these futures overflow a thread's stack in a debug build.
    let answer = cache.resolve(requirement, &question, Box::pin(ask)).await?;
    // The first release of warmcheck stored the requirement alone, and --offline may still find it.
    Ok(serde_json::from_str(&answer).unwrap_or(ExactVersion { requirement: answer, commit: None }))
}

/// Returns `vllm==VERSION` for the newest version that `requirement` allows today.
async fn newest(uv: &Uv, install: &Install, requirement: &str) -> Result<String> {
    let for_this_python = newest_for(uv, install, requirement, install.python.as_deref());
    if install.python.is_some() {
        return for_this_python.await;
    }
    // uv silently passes over releases that need a newer Python than this machine's default. The
    // first question is still needed for a wheel that was built for one Python alone.
    let for_any_python = newest_for(uv, install, requirement, Some(FUTURE_PYTHON));
    match tokio::join!(Box::pin(for_this_python), Box::pin(for_any_python)) {
        (Ok(first), Ok(second)) => Ok(std::cmp::max_by_key(first, second, |it| version_in(it))),
        (Ok(found), Err(_)) | (Err(_), Ok(found)) => Ok(found),
        (Err(error), Err(_)) => Err(error),
    }
}

async fn newest_for(
    uv: &Uv,
    install: &Install,
    requirement: &str,
    python: Option<&str>,
) -> Result<String> {
    let scratch = Scratch::new()?;
    std::fs::write(scratch.path().join("wanted.txt"), requirement)?;
    let mut command = uv.command(scratch.path());
    command.args(["pip", "compile", "--no-deps", "--no-header", "--refresh", "-q", "wanted.txt"]);
    command.args(["--no-python-downloads", "--output-file", "pinned.txt"]);
    command.args(index_flags(&install.indexes));
    command.args(python.map(|python| format!("--python-version={python}")));
    let mut advice = "";
    if let Some(AsOf::Date(date)) = &install.as_of {
        command.arg(format!("--exclude-newer={date}T23:59:59Z"));
        if install.has_remote_index() {
            advice = " as of a date (vLLM's own indexes give no dates: name a commit's index and \
                      its exact version instead)";
        }
    }
    run_tool(command).await.with_context(|| format!("cannot resolve {requirement}{advice}"))?;
    let pinned = std::fs::read_to_string(scratch.path().join("pinned.txt"))?;
    let line = pinned.lines().find(|line| line.contains("==") && !line.starts_with(['#', ' ']));
    line.map(str::to_owned).with_context(|| format!("{requirement} resolves to nothing"))
}

fn version_in(requirement: &str) -> Option<Version> {
    Package::Requirement(requirement.to_owned()).pinned_version()
}

/// Finds the whole hash in the nightly index, whose links lead into the commit's folder.
///
/// Without it the nightly index is used as it is, and [`ExactVersion::will_vanish`] is true.
async fn nightly_commit(install: &Install, requirement: &str) -> Option<String> {
    static COMMIT: LazyLock<Regex> = pattern!(r"/([0-9a-f]{40})/");
    let short = short_commit(requirement)?;
    let index = install.indexes.iter().find(|index| is_nightly_index(index))?;
    let index = index.trim_end_matches('/');
    let page = read_page(&format!("{index}/vllm/")).await.ok()?;
    let mut commits = COMMIT.captures_iter(&page).map(|found| found[1].to_owned());
    let commit = commits.find(|commit| commit.starts_with(short))?;
    // A mirror may link to the commit's files without having the commit's index.
    read_page(&format!("{}/vllm/", commit_index(index, &commit))).await.ok()?;
    Some(commit)
}

async fn read_page(url: &str) -> Result<String> {
    Ok(http::download_client()?.get(url).send().await?.error_for_status()?.text().await?)
}

//! Reads the package index, and downloads from it.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use futures_util::StreamExt;
use jiff::{SignedDuration, Timestamp};
use model::support::hash;
use pep440_rs::Version;
use reqwest::Url;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;

use crate::support::http;

/// A wheel or a source release.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct File {
    pub filename: String,
    pub url: String,
    #[serde(default)]
    hashes: BTreeMap<String, String>,
    pub requires_python: Option<String>,
    upload_time: Option<Timestamp>,
    /// Holds `true` or a reason if the file was withdrawn.
    #[serde(default)]
    yanked: serde_json::Value,
}

impl File {
    pub fn version(&self) -> Option<Version> {
        self.filename.trim_end_matches(".tar.gz").split('-').nth(1)?.parse().ok()
    }

    fn is_yanked(&self) -> bool {
        self.yanked == true || self.yanked.is_string()
    }

    /// Saves it at `path`, and checks it against the index's hash.
    pub async fn download(&self, path: &Path) -> Result<()> {
        download(&self.url, path).await?;
        if let Some(expected) = self.hashes.get("sha256")
            && *expected != hash::of_file(path)?
        {
            bail!("{} arrived damaged: its hash is not the index's; try again", self.filename)
        }
        Ok(())
    }
}

/// Returns PyPI's URL, or that of the mirror that uv or pip is told to use.
fn index_url() -> String {
    let named = ["UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"].into_iter();
    let mirror = named.filter_map(|name| std::env::var(name).ok()).find(|url| !url.is_empty());
    mirror.unwrap_or_else(|| "https://pypi.org/simple".to_owned())
}

/// Lists every file that `project` has published.
pub async fn files(project: &str) -> Result<Vec<File>> {
    #[derive(Deserialize)]
    struct ProjectListing {
        files: Vec<File>,
    }
    let page = format!("{}/{project}/", index_url().trim_end_matches('/'));
    let read = async {
        let request = http::download_client()?.get(&page);
        let response =
            request.header("Accept", "application/vnd.pypi.simple.v1+json").send().await?;
        let mut files = response.error_for_status()?.json::<ProjectListing>().await?.files;
        let page = Url::parse(&page)?;
        for file in &mut files {
            file.url = page.join(&file.url)?.into();
        }
        anyhow::Ok(files)
    };
    read.await.with_context(|| format!("cannot list the releases of {project}"))
}

/// Lists the files of one vLLM release, and fails if there are none.
pub async fn release(version: &Version) -> Result<Vec<File>> {
    let public = version.clone().without_local();
    let mut files = files("vllm").await?;
    files.retain(|file| file.version().as_ref() == Some(&public));
    if files.is_empty() {
        bail!("vLLM {version} was never published on the package index");
    }
    Ok(files)
}

/// Returns the time up to which a release may take dependencies. Some come out hours after it.
pub fn day_after_release(files: &[File]) -> Result<Timestamp> {
    let first = files.iter().filter_map(|file| file.upload_time).min();
    let first = first.context("the index gives no release dates; set `as_of` to a date")?;
    Ok(first.checked_add(SignedDuration::from_hours(24))?)
}

/// Returns vLLM's final releases that were not withdrawn, oldest first.
pub async fn releases() -> Result<Vec<Version>> {
    let files = files("vllm").await?;
    let published = files.iter().filter(|file| !file.is_yanked()).filter_map(File::version);
    let mut versions: Vec<Version> = published.filter(|it| !it.any_prerelease()).collect();
    versions.sort();
    versions.dedup();
    Ok(versions)
}

pub async fn download(url: &str, path: &Path) -> Result<()> {
    let save = async {
        let response = http::download_client()?.get(url).send().await?.error_for_status()?;
        let mut file = tokio::fs::File::create(path).await?;
        let mut body = response.bytes_stream();
        while let Some(piece) = body.next().await {
            file.write_all(&piece?).await?;
        }
        anyhow::Ok(file.flush().await?)
    };
    let name = path.file_name().unwrap_or_default();
    save.await.with_context(|| format!("cannot download {}", name.display()))
}

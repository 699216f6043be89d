//! How a case's vLLM is obtained and launched.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use model::pattern;
use model::support::places::resolve;
use pep440_rs::Version;
use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::headers::Headers;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Engine {
    pub kind: Kind,
    pub install: Install,
    pub command: Option<Vec<String>>,
    pub setup: Vec<String>,
    pub workdir: Option<String>,
    pub api_key: Option<String>,
    #[serde(skip)]
    pub headers: Headers,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub enum Kind {
    Container(Image),
    /// A process from an environment that warmcheck installs.
    Environment,
    /// A process that the user installed.
    Command,
    Remote {
        url: String,
        log: Option<PathBuf>,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Image {
    pub source: ImageSource,
    pub apt: Vec<String>,
    pub mounts: Vec<Mount>,
    pub network: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub enum ImageSource {
    Reference(String),
    Dockerfile { file: PathBuf, context: PathBuf },
}

/// What is installed into an environment, or over an image.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Install {
    /// This is vLLM itself, without its extras.
    pub wheel: Option<Package>,
    pub cpu_build: bool,
    pub extras: Vec<String>,
    pub packages: Vec<Package>,
    pub indexes: Vec<String>,
    pub python: Option<String>,
    pub torch_backend: Option<String>,
    pub as_of: Option<AsOf>,
    pub download_kernels: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub enum Package {
    Requirement(String),
    Url(String),
    /// An absolute path to a wheel or a project folder.
    Local(PathBuf),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline, with = "String")]
pub enum AsOf {
    Release,
    Date(jiff::civil::Date),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline, with = "String")]
pub struct Mount {
    /// A path, or the name of a Docker volume.
    pub host: String,
    pub container: String,
    pub read_only: bool,
}

impl Engine {
    /// Says in a few words what the case asked for.
    pub fn describe(&self) -> String {
        let wheel = self.install.wheel.as_ref().map(Package::short_name);
        match (&self.kind, wheel) {
            (Kind::Container(image), None) => image.source.to_string(),
            (Kind::Container(image), Some(wheel)) => format!("{wheel} over {}", image.source),
            (Kind::Remote { url, .. }, _) => url.clone(),
            (_, Some(wheel)) if self.install.cpu_build => format!("{wheel} (CPU build)"),
            (_, Some(wheel)) => wheel,
            (_, None) => shell_words::join(self.command.iter().flatten()),
        }
    }

    /// Returns true if the launcher is complete as written, so that nothing is appended to it.
    pub fn places_port(&self) -> bool {
        self.places("{port}")
    }

    pub fn places(&self, placeholder: &str) -> bool {
        self.command.iter().flatten().any(|word| word.contains(placeholder))
    }

    /// Returns the key, the message and the fix for each mistake in the engine.
    pub(super) fn mistakes(&self) -> Vec<(&'static str, String, &'static str)> {
        let mut mistakes = Vec::new();
        if self.command.as_ref().is_some_and(Vec::is_empty) {
            mistakes.push(("command", "the command is empty".into(), "name the program to launch"));
        }
        let mut paths: Vec<(&str, &PathBuf)> = Vec::new();
        match &self.kind {
            Kind::Remote { url, .. } if !is_http_url(url) => {
                let fix = "write it like http://host:8000";
                mistakes.push(("url", format!("`{url}` is not a URL"), fix));
            }
            Kind::Container(Image { source: ImageSource::Reference(name), .. })
                if name.is_empty() || name.contains(char::is_whitespace) =>
            {
                let fix = "write it like vllm/vllm-openai:v0.36.0";
                mistakes.push(("image", format!("`{name}` is not an image's name"), fix));
            }
            Kind::Container(Image {
                source: ImageSource::Dockerfile { file, context }, ..
            }) => {
                paths.extend([("dockerfile", file), ("context", context)]);
            }
            _ => {}
        }
        let wheel = self.install.wheel.iter().map(|package| ("wheel", package));
        for (key, package) in wheel.chain(self.install.packages.iter().map(|p| ("install", p))) {
            match package {
                Package::Local(path) => paths.push((key, path)),
                Package::Requirement(text) if !text.starts_with(char::is_alphanumeric) => {
                    let fix = "give a requirement, a file or a URL; an index goes in `index`";
                    mistakes.push((key, format!("`{text}` is not a package"), fix));
                }
                _ => {}
            }
        }
        for (key, path) in paths.into_iter().filter(|(_, path)| !path.exists()) {
            let fix = "paths are relative to this file";
            mistakes.push((key, format!("{} does not exist", path.display()), fix));
        }
        let is_release = matches!(self.install.wheel, Some(Package::Requirement(_)));
        if self.install.cpu_build && !is_release {
            let fix = "write `wheel` as a requirement, such as \"vllm==0.14.1\"";
            mistakes.push(("build", "only a published release can be built".into(), fix));
        }
        mistakes
    }
}

fn is_http_url(text: &str) -> bool {
    url::Url::parse(text).is_ok_and(|url| ["http", "https"].contains(&url.scheme()))
}

impl std::fmt::Display for ImageSource {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Reference(reference) => out.write_str(reference),
            Self::Dockerfile { file, .. } => file.display().fmt(out),
        }
    }
}

impl Install {
    /// Takes vLLM from `written`; extras in its brackets join the others.
    pub fn set_wheel(&mut self, written: &str, folder: &Path) {
        static EXTRAS: LazyLock<Regex> = pattern!(r"^([\w.-]+|.*\.whl)\[([\w, -]*)\](.*)$");
        let mut written = written.trim().to_owned();
        if let Some(parts) = EXTRAS.captures(&written) {
            self.extras.extend(parts[2].split(',').map(|extra| extra.trim().to_owned()));
            written = format!("{}{}", &parts[1], &parts[3]);
        }
        self.extras.retain(|extra| !extra.is_empty());
        self.extras.sort();
        self.extras.dedup();
        self.wheel = Some(match written.parse::<Version>() {
            Ok(version) => Package::Requirement(format!("vllm=={version}")),
            Err(_) => Package::parse(&written, folder),
        });
    }

    /// Returns the folders among `packages`.
    pub fn local_projects(&self) -> impl Iterator<Item = &Path> {
        self.packages.iter().filter_map(Package::local_path).filter(|path| path.is_dir())
    }

    /// Returns true if one of the indexes is a URL rather than a folder.
    pub fn has_remote_index(&self) -> bool {
        self.indexes.iter().any(|index| index.contains("://"))
    }

    /// Returns true if there is nothing to install.
    pub fn is_empty(&self) -> bool {
        self.wheel.is_none() && self.extras.is_empty() && self.packages.is_empty()
    }
}

impl Package {
    pub fn parse(written: &str, folder: &Path) -> Self {
        let written = written.trim();
        let is_archive = written.ends_with(".whl") || written.ends_with(".tar.gz");
        match written.split_once("://") {
            Some(("file", path)) => Self::Local(resolve(folder, path)),
            Some((scheme, _)) if !scheme.contains('@') => Self::Url(written.to_owned()),
            None if is_archive || written.starts_with(['.', '~']) || written.contains('/') => {
                Self::Local(resolve(folder, written))
            }
            _ => Self::Requirement(written.to_owned()),
        }
    }

    pub fn local_path(&self) -> Option<&Path> {
        match self {
            Self::Local(path) => Some(path),
            _ => None,
        }
    }

    /// Returns the one version that a requirement allows, or that a wheel's file name gives.
    pub fn pinned_version(&self) -> Option<Version> {
        match self {
            Self::Requirement(text) => {
                text.split_once("==")?.1.trim_start_matches('=').parse().ok()
            }
            _ => {
                let name = self.short_name();
                name.strip_suffix(".whl")?.split('-').nth(1)?.parse().ok()
            }
        }
    }

    /// Returns a whole requirement, or a file's name without its folder or query.
    pub fn short_name(&self) -> String {
        match self {
            Self::Requirement(text) => text.clone(),
            Self::Url(url) => {
                let path = url.split(['?', '#']).next().unwrap_or(url);
                path.rsplit('/').next().unwrap_or(path).replace("%2B", "+").replace("%2b", "+")
            }
            Self::Local(path) => path.file_name().unwrap_or_default().display().to_string(),
        }
    }
}

impl std::fmt::Display for Package {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Requirement(text) | Self::Url(text) => out.write_str(text),
            Self::Local(path) => path.display().fmt(out),
        }
    }
}

impl TryFrom<String> for AsOf {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("release") {
            return Ok(Self::Release);
        }
        let message =
            |_| format!("`{text}` is not a date; write it like 2026-01-25, or \"release\"");
        text.parse().map(Self::Date).map_err(message)
    }
}

impl Mount {
    pub fn is_volume(&self) -> bool {
        !self.host.contains('/') && !self.host.starts_with(['.', '~'])
    }

    /// Reads `HOST:/CONTAINER:OPTIONS`. Returns the mount, and its options whatever they are.
    pub fn split(text: &str) -> Option<(Self, Vec<&str>)> {
        let (host, container, options) = match text.split(':').collect::<Vec<_>>()[..] {
            [host, container] => (host, container, Vec::new()),
            [host, container, options] => (host, container, options.split(',').collect()),
            _ => return None,
        };
        let read_only = options.contains(&"ro");
        let mount = Self { host: host.to_owned(), container: container.to_owned(), read_only };
        (!host.is_empty() && container.starts_with('/')).then_some((mount, options))
    }
}

impl TryFrom<String> for Mount {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_known = |option| ["ro", "rw", "z", "Z", "cached", "delegated"].contains(option);
        match Self::split(&text) {
            Some((mount, options)) if options.iter().all(is_known) => Ok(mount),
            _ => Err(format!("`{text}` is not a mount; write HOST:/CONTAINER, with :ro if wanted")),
        }
    }
}

impl std::fmt::Display for Mount {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}:{}{}", self.host, self.container, if self.read_only { ":ro" } else { "" })
    }
}

//! The `[engine]` table as it is written, and how it becomes an [`Engine`].

use std::path::{Path, PathBuf};

use model::support::places::resolve;
use schemars::JsonSchema;
use serde::Deserialize;

use super::api_key;
use super::diagnostic::{Diagnostic, Span};
use super::engine::{AsOf, Engine, Image, ImageSource, Install, Kind, Mount, Package};
use super::headers::Headers;
use super::values::{OneOrMany, Words};

/// How vLLM runs: in a container (`image`, `dockerfile`), from a cached environment (`wheel`), as a
/// program of your own (`command`), or elsewhere (`url`).
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct EngineTable {
    /// An engine in warmcheck.toml to start from; the keys here replace its own.
    pub from: Option<String>,
    /// A container image, by tag or digest.
    pub image: Option<String>,
    /// A Dockerfile to build the image from.
    pub dockerfile: Option<String>,
    /// The folder that the Dockerfile copies from. Default: its own.
    pub context: Option<String>,
    /// A requirement such as `vllm==0.14.1`, a wheel file, or its URL. Beside `image`, it is
    /// installed over the image.
    pub wheel: Option<String>,
    /// `"cpu"` builds vLLM's own source release for the CPU.
    pub build: Option<BuildTarget>,
    /// The launcher. `MODEL --host H --port P ARGS` is appended, unless it places `{port}` itself.
    pub command: Option<Words>,
    /// A server that is running already.
    pub url: Option<String>,
    /// The log of the server at `url`.
    pub log: Option<String>,
    /// Sent with every request.
    pub api_key: Option<String>,
    /// These HTTP headers are sent with every request too.
    pub headers: Headers,
    /// vLLM's optional dependencies, such as `audio`.
    pub extras: Option<OneOrMany<String>>,
    /// More Python packages: requirements, wheels or project folders.
    pub install: Option<OneOrMany<String>>,
    /// Package indexes to search before PyPI, or folders of wheels.
    pub index: Option<OneOrMany<String>>,
    /// The Python version, such as `"3.12"`.
    pub python: Option<String>,
    /// uv's `--torch-backend`: `auto`, `cpu`, `cu130`...
    pub torch_backend: Option<String>,
    /// Resolve dependencies as of a date, or of the day of vLLM's `"release"`.
    pub as_of: Option<AsOf>,
    /// Runs `vllm download-kernels` after installing `wheel`, if that release has the command.
    pub download_kernels: Option<bool>,
    /// Debian packages to add to the image.
    pub apt: Option<OneOrMany<String>>,
    /// Shell commands run before each boot, where the server runs.
    pub setup: Option<OneOrMany<String>>,
    /// `HOST:CONTAINER` or `HOST:CONTAINER:ro`.
    pub mounts: Option<OneOrMany<Mount>>,
    /// The server's working folder.
    pub workdir: Option<String>,
    /// The container's network: `host`, or the name of a Docker network.
    pub network: Option<String>,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BuildTarget {
    Cpu,
}

impl EngineTable {
    /// Returns true if it says where vLLM comes from, and so needs no other engine to start from.
    pub fn stands_alone(&self) -> bool {
        [&self.image, &self.dockerfile, &self.wheel, &self.url].iter().any(|key| key.is_some())
            || self.command.is_some()
    }

    /// Makes paths absolute, so that they stay right in a case in another folder.
    pub fn anchored(mut self, folder: &Path) -> Self {
        let anchor = |path: &mut String| *path = resolve(folder, path).display().to_string();
        let paths = [&mut self.dockerfile, &mut self.context, &mut self.log];
        paths.into_iter().flatten().for_each(anchor);
        let installed = self.install.iter_mut().flat_map(|list| &mut list.0);
        for package in installed.chain(&mut self.wheel) {
            *package = Package::parse(package, folder).to_string();
        }
        let indexes = self.index.iter_mut().flat_map(|list| &mut list.0);
        indexes.filter(|index| !index.contains("://")).for_each(anchor);
        for mount in self.mounts.iter_mut().flat_map(|list| &mut list.0) {
            if !mount.is_volume() || folder.join(&mount.host).exists() {
                anchor(&mut mount.host);
            }
        }
        self
    }

    /// Makes a process's `command` and `workdir` absolute. A container's paths are left as they are.
    pub fn launched_from(&self, folder: &Path) -> Self {
        let mut table = self.clone();
        if self.image.is_none() && self.dockerfile.is_none() {
            table.workdir =
                self.workdir.as_ref().map(|dir| resolve(folder, dir).display().to_string());
            for (index, word) in table.command.iter_mut().flat_map(|w| &mut w.0).enumerate() {
                let path = resolve(folder, word);
                let is_path = word.contains('/') || (index > 0 && word.contains('.'));
                if is_path && (index == 0 || path.exists()) {
                    *word = path.display().to_string();
                }
            }
        }
        table
    }

    /// Fills the keys that this table lacks from `base`.
    pub fn over(self, base: &Self) -> Self {
        let base = base.clone();
        let own_image = self.image.is_some() || self.dockerfile.is_some();
        let inherited_context = if self.image.is_none() { base.context } else { None };
        Self {
            from: None,
            image: if own_image { self.image } else { base.image },
            dockerfile: if own_image { self.dockerfile } else { base.dockerfile },
            context: self.context.or(inherited_context),
            wheel: self.wheel.or(base.wheel),
            build: self.build.or(base.build),
            command: self.command.or(base.command),
            url: self.url.or(base.url),
            log: self.log.or(base.log),
            api_key: self.api_key.or(base.api_key),
            headers: base.headers.with(&self.headers),
            extras: self.extras.or(base.extras),
            install: self.install.or(base.install),
            index: self.index.or(base.index),
            python: self.python.or(base.python),
            torch_backend: self.torch_backend.or(base.torch_backend),
            as_of: self.as_of.or(base.as_of),
            download_kernels: self.download_kernels.or(base.download_kernels),
            apt: self.apt.or(base.apt),
            setup: self.setup.or(base.setup),
            mounts: self.mounts.or(base.mounts),
            workdir: self.workdir.or(base.workdir),
            network: self.network.or(base.network),
        }
    }

    /// Returns the engine that an anchored table describes, or reports its mistakes at `span`.
    pub fn resolve(&self, span: &Span, diagnostics: &mut Vec<Diagnostic>) -> Option<Engine> {
        if !self.stands_alone() {
            let fix = "add one of `image`, `dockerfile`, `wheel`, `command` or `url`";
            let message = "the engine does not say where vLLM comes from";
            diagnostics.push(span.mistake("", message, fix));
            return None;
        }
        let before = diagnostics.len();
        for (key, needs) in self.misplaced_keys() {
            diagnostics.push(span.mistake(key, format!("`{key}` has no effect here"), needs));
        }
        let mut engine = self.launched_from(span.folder()).into_engine(span.folder());
        for (key, message, fix) in engine.mistakes() {
            diagnostics.push(span.mistake(key, message, fix));
        }
        engine.api_key.iter_mut().for_each(api_key::trim);
        api_key::trim_flags(engine.command.as_deref_mut().unwrap_or_default());
        (diagnostics.len() == before).then_some(engine)
    }

    /// Returns each key that this kind of engine would ignore, and what it needs.
    fn misplaced_keys(&self) -> Vec<(&'static str, &'static str)> {
        let built = self.dockerfile.is_some();
        let container = built || self.image.is_some();
        let installs = container || self.wheel.is_some();
        let remote = self.url.is_some();
        let needs_container = "it needs `image` or `dockerfile`";
        let needs_install = "it needs `wheel`, `image` or `dockerfile`";
        let needs_launch = "a server at `url` is not launched by warmcheck; remove one of the two";
        let rules = [
            ("url", remote && (installs || self.command.is_some()), needs_launch),
            ("setup", remote && self.setup.is_some(), needs_launch),
            ("workdir", remote && self.workdir.is_some(), needs_launch),
            ("log", !remote && self.log.is_some(), "it needs `url`; other logs are captured"),
            ("image", self.image.is_some() && built, "keep it or `dockerfile`"),
            ("context", self.context.is_some() && !built, "it needs `dockerfile`"),
            ("build", self.build.is_some() && (container || !installs), "it needs `wheel` alone"),
            (
                "download_kernels",
                self.download_kernels == Some(true) && self.wheel.is_none(),
                "it needs `wheel`; vLLM's images have the kernels already",
            ),
            ("apt", !container && self.apt.is_some(), needs_container),
            ("mounts", !container && self.mounts.is_some(), needs_container),
            ("network", !container && self.network.is_some(), needs_container),
            ("extras", !installs && self.extras.is_some(), needs_install),
            ("install", !installs && self.install.is_some(), needs_install),
            ("index", !installs && self.index.is_some(), needs_install),
            ("python", !installs && self.python.is_some(), needs_install),
            ("torch_backend", !installs && self.torch_backend.is_some(), needs_install),
            ("as_of", !installs && self.as_of.is_some(), needs_install),
        ];
        rules.into_iter().filter(|rule| rule.1).map(|(key, _, needs)| (key, needs)).collect()
    }

    fn into_engine(self, folder: &Path) -> Engine {
        let list = |list: Option<OneOrMany<String>>| list.unwrap_or_default().0;
        let source = match (self.image, self.dockerfile) {
            (Some(reference), _) => Some(ImageSource::Reference(reference.trim().to_owned())),
            (None, Some(file)) => {
                let file = PathBuf::from(file);
                let own_folder = || model::support::files::folder_of(&file).to_owned();
                let context = self.context.map_or_else(own_folder, PathBuf::from);
                Some(ImageSource::Dockerfile { file, context })
            }
            (None, None) => None,
        };
        let mut install = Install {
            wheel: None,
            cpu_build: self.build.is_some(),
            extras: list(self.extras),
            packages: list(self.install).iter().map(|text| Package::parse(text, folder)).collect(),
            indexes: list(self.index),
            python: self.python,
            torch_backend: self.torch_backend,
            as_of: self.as_of,
            download_kernels: self.download_kernels.unwrap_or(false),
        };
        if let Some(wheel) = &self.wheel {
            install.set_wheel(wheel, folder);
        }
        let kind = match (source, self.url) {
            (_, Some(url)) => Kind::Remote { url, log: self.log.map(PathBuf::from) },
            (Some(source), None) => Kind::Container(Image {
                source,
                apt: list(self.apt),
                mounts: self.mounts.unwrap_or_default().0,
                network: self.network,
            }),
            (None, None) if install.wheel.is_some() => Kind::Environment,
            (None, None) => Kind::Command,
        };
        Engine {
            kind,
            install,
            command: self.command.map(|words| words.0),
            setup: list(self.setup),
            workdir: self.workdir,
            api_key: self.api_key,
            headers: self.headers,
        }
    }
}

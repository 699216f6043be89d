//! Which image an engine runs in a Pod, and what is installed over it as the Pod starts.

use std::path::Path;

use anyhow::{Context, Result, bail};
use model::Progress;
use pep440_rs::Version;
use suite::{Engine, Image, ImageSource, Kind, Package, split_reference};

use crate::backend::kubernetes::settings::Template;
use crate::engine::{Cache, Pinned, docker, pin_version};

pub struct PodImage {
    pub reference: String,
    /// The version of vLLM that will run, if the engine or the image's tag tells it.
    pub version: Option<Version>,
    pub pinned: Pinned,
    pub apt_command: Vec<String>,
    pub probe_command: Vec<String>,
    /// The words that follow `uv pip install`. `{installed}` stands for the image's version of vLLM.
    pub install_arguments: Vec<String>,
}

impl PodImage {
    /// Fails if the engine needs something of this machine, which a Pod cannot reach.
    pub async fn new(
        cache: &Cache,
        engine: &Engine,
        template: &Template,
        progress: &Progress,
    ) -> Result<Self> {
        let written = image_reference(engine, template)?;
        verify_reachable(engine, template)?;
        let pinned = pin_version(cache, &engine.install, progress).await?;
        let in_tag = split_reference(written).1.and_then(docker::release_in_tag);
        let in_tag = in_tag.and_then(|version| version.parse().ok());
        let version = if pinned.install.wheel.is_some() { pinned.version() } else { in_tag };
        let mut install_arguments = Vec::new();
        if !pinned.install.is_empty() {
            let own = match (&version, &pinned.install.as_of) {
                (Some(version), Some(_)) => version.to_string(),
                _ => "{installed}".to_owned(),
            };
            install_arguments = pinned.uv_arguments_over_image(Some(&own), Path::to_owned).await?;
        }
        let apt_command = match &engine.kind {
            Kind::Container(image) if !image.apt.is_empty() => docker::apt_command(&image.apt),
            _ => Vec::new(),
        };
        Ok(Self {
            reference: cache.pins.image(written).unwrap_or(written).to_owned(),
            version,
            pinned,
            apt_command,
            probe_command: docker::probe_command(engine.command.as_deref()),
            install_arguments,
        })
    }

    /// Returns true if a node's own copy of the image is likely to be stale.
    pub fn moves_daily(&self) -> bool {
        let tag = split_reference(&self.reference).1.unwrap_or_default();
        docker::is_floating(&self.reference)
            && tag.split('-').any(|word| ["latest", "nightly"].contains(&word))
    }
}

fn image_reference<'a>(engine: &'a Engine, template: &'a Template) -> Result<&'a str> {
    match &engine.kind {
        Kind::Container(Image { source: ImageSource::Reference(reference), .. }) => Ok(reference),
        Kind::Container(_) => bail!(
            "a Pod cannot build a `dockerfile`; push that image to a registry, and name it in `image`"
        ),
        _ if engine.install.cpu_build => bail!(
            "a Pod cannot run `build = \"cpu\"`, which is built on this machine; give the engine an `image`"
        ),
        _ => template.container()["image"].as_str().context(
            "a Pod needs an image, and this engine has none; set `image` in the engine or in the Pod template",
        ),
    }
}

fn verify_reachable(engine: &Engine, template: &Template) -> Result<()> {
    let install = &engine.install;
    if install.python.is_some() {
        bail!("a Pod installs into the image's own Python; remove the engine's `python`");
    }
    if let Kind::Container(image) = &engine.kind
        && let Some(mount) =
            image.mounts.iter().find(|mount| !template.mounts(Path::new(&mount.container)))
    {
        bail!(
            "a Pod cannot mount {} of this machine; give the template a volume at {}, or remove it from `mounts`",
            mount.host,
            mount.container
        );
    }
    let packages = install.wheel.iter().chain(&install.packages).filter_map(Package::local_path);
    let folders = install.indexes.iter().filter(|index| !index.contains("://")).map(Path::new);
    if let Some(path) = packages.chain(folders).find(|path| !template.mounts(path)) {
        bail!(
            "a Pod cannot install from {} on this machine; give a URL, or mount it at that path in the template",
            path.display()
        );
    }
    Ok(())
}

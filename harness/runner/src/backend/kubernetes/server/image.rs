//! Which image an engine runs in a Pod, and what is installed over it as the Pod starts.

use std::path::Path;

use anyhow::{Result, bail};
use model::Progress;
use pep440_rs::Version;
use suite::{Engine, Image, ImageSource, Kind, Package, split_reference};

use crate::backend::kubernetes::settings::Template;
use crate::engine::{Cache, DOWNLOAD_KERNELS, docker, pin_without_fetching};

pub struct PodImage {
    pub reference: String,
    /// The version of vLLM that will run, if the engine or the image's tag tells it.
    pub version: Option<Version>,
    /// The vLLM that is installed over the image, if one is.
    pub wheel: Option<Package>,
    pub apt_command: Vec<String>,
    pub probe_command: Vec<String>,
    /// The words that follow `uv pip install`. `{installed}` stands for the image's version of vLLM.
    pub install_arguments: Vec<String>,
    pub kernels_program: Option<&'static str>,
}

impl PodImage {
    /// Fails if the engine needs something of this machine, which a Pod cannot reach.
    pub async fn new(
        cache: &Cache,
        engine: &Engine,
        template: &Template,
        progress: &Progress,
    ) -> Result<Self> {
        let written = reference(engine, template)?;
        verify_reachable(engine, template)?;
        let pinned = pin_without_fetching(cache, &engine.install, progress).await?;
        let (install, wheel) = (&pinned.install, pinned.install.wheel.clone());
        let in_tag = split_reference(written)
            .1
            .and_then(docker::release_in_tag)
            .and_then(|it| it.parse().ok());
        let version = if wheel.is_some() { pinned.version() } else { in_tag };
        let mut install_arguments = Vec::new();
        if !install.is_empty() {
            // Extras are those of the image's own version, or another vLLM might be installed.
            let own = match (&version, &install.as_of) {
                (Some(version), Some(_)) => format!("vllm=={version}"),
                _ => "vllm=={installed}".to_owned(),
            };
            let vllm =
                wheel.clone().or((!install.extras.is_empty()).then_some(Package::Requirement(own)));
            // The image's vLLM may have the very version of the wheel, and other content.
            install_arguments.extend(wheel.as_ref().map(|_| "--reinstall-package=vllm".to_owned()));
            install_arguments.extend(pinned.uv_arguments(vllm.as_ref(), Path::to_owned).await?);
        }
        let apt_command = match &engine.kind {
            Kind::Container(image) if !image.apt.is_empty() => docker::apt_command(&image.apt),
            _ => Vec::new(),
        };
        Ok(Self {
            reference: cache.pins.image(written).unwrap_or(written).to_owned(),
            version,
            wheel,
            apt_command,
            probe_command: docker::probe_command(engine.command.as_deref()),
            install_arguments,
            kernels_program: install.download_kernels.then_some(DOWNLOAD_KERNELS),
        })
    }

    /// Returns true if a node's own copy of the image is likely to be stale.
    pub fn moves_daily(&self) -> bool {
        let tag = split_reference(&self.reference).1.unwrap_or_default();
        docker::is_floating(&self.reference)
            && tag.split('-').any(|word| ["latest", "nightly"].contains(&word))
    }
}

fn reference<'a>(engine: &'a Engine, template: &'a Template) -> Result<&'a str> {
    match (&engine.kind, template.container()["image"].as_str()) {
        (Kind::Container(Image { source: ImageSource::Reference(reference), .. }), _) => {
            Ok(reference)
        }
        (Kind::Container(_), _) => {
            bail!(
                "a Pod cannot build a `dockerfile`; push that image to a registry, and name it in `image`"
            )
        }
        _ if engine.install.cpu_build => {
            bail!(
                "a Pod cannot run `build = \"cpu\"`, which is built on this machine; give the engine an `image`"
            )
        }
        (_, Some(reference)) => Ok(reference),
        (_, None) => bail!(
            "a Pod needs an image, and this engine has none; set `image` in the engine or in the Pod template"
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

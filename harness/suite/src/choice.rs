//! An engine named on the command line, and what it makes of a case's own.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Result, bail};
use model::pattern;
use model::support::text::{closest, is_url};
use pep440_rs::Version;
use regex::Regex;

use super::cuda;
use super::engine::{AsOf, Engine, Image, ImageSource, Install, Kind, Package};

#[derive(Debug, Clone)]
pub enum EngineChoice {
    Named(Box<Engine>),
    Image(String),
    Wheel(String),
    Url(String),
    /// A bare version changes only the version, and the CUDA variant if that release lacks it.
    Version(Version),
}

impl EngineChoice {
    /// `variants` are the other names that a typo may have meant.
    pub fn parse(text: &str, named: &BTreeMap<String, Engine>, variants: &[&str]) -> Result<Self> {
        let text = text.trim();
        if let Some(engine) = named.get(text) {
            return Ok(Self::Named(Box::new(engine.clone())));
        }
        match (text.split_once(':'), text.parse()) {
            (Some(("image", name)), _) if !name.is_empty() => return Ok(Self::Image(name.into())),
            (Some(("wheel", spec)), _) if !spec.is_empty() => return Ok(Self::Wheel(spec.into())),
            _ if is_url(text) => {
                let Ok(url) = url::Url::parse(text) else {
                    bail!("`{text}` is not a URL; write it like http://host:8000");
                };
                // One server must have one name, or it could be compared with itself unnoticed.
                let root = url.as_str().trim_end_matches('/');
                return Ok(Self::Url(root.strip_suffix("/v1").unwrap_or(root).into()));
            }
            (_, Ok(version)) => return Ok(Self::Version(version)),
            _ => {}
        }
        match closest(text, named.keys().map(String::as_str).chain(variants.iter().copied())) {
            Some(name) => bail!("there is no engine `{text}`; did you mean `{name}`?"),
            None if !variants.is_empty() => bail!(
                "there is no engine `{text}`, and no such variant; warmcheck.toml has the variants {}",
                variants.join(", ")
            ),
            None => bail!(
                "there is no engine `{text}`; give a name from warmcheck.toml, a version, a URL, \
                 image:REFERENCE or wheel:REQUIREMENT"
            ),
        }
    }

    /// Returns the engine that a case runs on in place of its `own`.
    pub fn applied_to(&self, own: &Engine) -> Result<Engine> {
        let mut engine = own.clone();
        match self {
            Self::Named(named) => {
                let api_key = named.api_key.clone().or(engine.api_key);
                return Ok(Engine { api_key, ..*named.clone() });
            }
            Self::Url(url) => {
                engine.kind = Kind::Remote { url: url.clone(), log: None };
                return Ok(Engine {
                    install: Install::default(),
                    command: None,
                    setup: Vec::new(),
                    workdir: None,
                    ..engine
                });
            }
            Self::Image(reference) => use_image(&mut engine, reference),
            Self::Wheel(spec) => use_wheel(&mut engine, spec)?,
            Self::Version(version) => use_version(&mut engine, version)?,
        }
        // A date that suited one release would hide every later one.
        let same_vllm = engine.install.wheel == own.install.wheel && engine.kind == own.kind;
        if !same_vllm && matches!(engine.install.as_of, Some(AsOf::Date(_))) {
            engine.install.as_of = matches!(self, Self::Version(_)).then_some(AsOf::Release);
        }
        Ok(engine)
    }
}

fn use_image(engine: &mut Engine, reference: &str) {
    let source = ImageSource::Reference(reference.to_owned());
    if let Kind::Container(image) = &mut engine.kind {
        image.source = source;
    } else {
        engine.kind = Kind::Container(Image { source, apt: vec![], mounts: vec![], network: None });
        (engine.command, engine.workdir) = (None, None);
    }
    let Install { extras, packages, .. } = std::mem::take(&mut engine.install);
    engine.install = Install { extras, packages, ..Install::default() };
}

fn use_wheel(engine: &mut Engine, spec: &str) -> Result<()> {
    if matches!(engine.kind, Kind::Command | Kind::Remote { .. }) {
        (engine.kind, engine.command) = (Kind::Environment, None);
    }
    engine.install.set_wheel(spec, Path::new("."));
    match &engine.install.wheel {
        Some(Package::Local(path)) if !path.exists() => bail!("{} does not exist", path.display()),
        Some(Package::Requirement(_)) => {}
        _ => engine.install.cpu_build = false,
    }
    Ok(())
}

fn use_version(engine: &mut Engine, version: &Version) -> Result<()> {
    let described = engine.describe();
    match (&mut engine.kind, &mut engine.install.wheel) {
        (_, Some(wheel)) => {
            let old = wheel.pinned_version();
            *wheel = Package::Requirement(format!("vllm=={version}"));
            if old.as_ref() != Some(version) {
                follow_release(&mut engine.install, old.as_ref(), version);
            }
        }
        (Kind::Container(Image { source: ImageSource::Reference(reference), .. }), None) => {
            *reference = retagged(reference, version);
        }
        _ => bail!(
            "`{described}` has no version to change; name the engine as image:REFERENCE, \
             wheel:REQUIREMENT or a name from warmcheck.toml"
        ),
    }
    Ok(())
}

/// Moves the indexes and the torch backend that suited the `old` version to the `new` one.
fn follow_release(install: &mut Install, old: Option<&Version>, new: &Version) {
    static NIGHTLY: LazyLock<Regex> =
        pattern!(r"^(https://wheels\.vllm\.ai)/(?:nightly|[0-9a-f]{40})\b");
    let variant =
        |index: &str| index.trim_end_matches('/').rsplit('/').next().unwrap_or("").to_owned();
    // vLLM's own indexes have a folder for each release.
    install.indexes.retain_mut(|index| {
        let before = index.clone();
        if let Some(old) = old {
            *index = index.replace(&format!("/{}", old.only_release()), &format!("/{new}"));
        }
        if !new.is_dev() {
            *index = NIGHTLY.replace(index, format!("${{1}}/{new}")).into();
        }
        *index == before || !cuda::is_retired(&variant(index), new)
    });
    // A wheel cannot load beside a torch for another CUDA major. PyPI's torch suits PyPI's wheel.
    let from_index = install.indexes.iter().find_map(|index| cuda::major(&variant(index)));
    let wheel_major = from_index.unwrap_or(cuda::default_major(new));
    let torch_major = install.torch_backend.as_deref().and_then(cuda::major);
    if torch_major.is_some_and(|major| major != wheel_major) {
        install.torch_backend = None;
    }
}

/// Returns an image's name, and its tag if it has one. A digest is dropped.
pub fn split_reference(reference: &str) -> (&str, Option<&str>) {
    let tagged = reference.split('@').next().unwrap_or(reference);
    match tagged.rsplit_once(':') {
        // A colon before the last slash belongs to a registry's port.
        Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
        _ => (tagged, None),
    }
}

/// Returns the same image at another version. Its registry, its `v` and its variant stay, except a
/// CUDA variant for which vLLM's images have no tag at that release.
fn retagged(reference: &str, version: &Version) -> String {
    const VERSION: &str = r"\d+(?:\.\d+)+(?:rc\d+|\.post\d+)?";
    // A nightly's tag has its variant in front.
    const FLOATING: &str = r"latest|(?:(cu\d+(?:-[a-z]+)?)-)?nightly(?:-[0-9a-f]{7,})?";
    static TAG: LazyLock<Regex> = pattern!(&format!(r"^(?:(v?){VERSION}|{FLOATING})(?:-(.*))?$"));
    let (name, tag) = split_reference(reference);
    let parts = tag.and_then(|tag| TAG.captures(tag));
    let part = |index| parts.as_ref().and_then(|parts| parts.get(index)).map(|part| part.as_str());
    let is_vllms = name.rsplit('/').next().is_some_and(|last| last == "vllm-openai")
        || name.ends_with("vllm/vllm");
    let mut new_tag = format!("{}{version}", part(1).unwrap_or("v"));
    // In a release's tag the processor comes first, as in `v0.19.1-x86_64-cu130`.
    for word in [part(3), part(2)].into_iter().flatten().flat_map(|words| words.split('-')) {
        if !(is_vllms && (cuda::is_default(word, version) || cuda::is_retired(word, version))) {
            new_tag = format!("{new_tag}-{word}");
        }
    }
    format!("{name}:{new_tag}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_keeps_the_registry_and_the_variant() {
        let table = [
            ("vllm/vllm-openai:v0.9.1", "vllm/vllm-openai:v0.9.2"),
            ("vllm/vllm-openai", "vllm/vllm-openai:v0.9.2"),
            ("hub.example:5000/vllm", "hub.example:5000/vllm:v0.9.2"),
            ("hub.example:5000/vllm:0.8.5.post1@sha256:ab", "hub.example:5000/vllm:0.9.2"),
            ("vllm/vllm-openai-cpu:latest-x86_64", "vllm/vllm-openai-cpu:v0.9.2-x86_64"),
            ("vllm/vllm-openai:nightly-0123abcd", "vllm/vllm-openai:v0.9.2"),
        ];
        for (reference, expected) in table {
            assert_eq!(retagged(reference, &"0.9.2".parse().unwrap()), expected);
        }
    }

    #[test]
    fn a_tag_keeps_a_cuda_variant_only_where_the_release_has_it() {
        let table = [
            ("v0.19.1-cu130", "0.20.0", "v0.20.0"),
            ("v0.18.0-cu130", "0.19.1", "v0.19.1-cu130"),
            ("v0.20.0-cu129", "0.19.1", "v0.19.1"),
            ("v0.20.0-cu129", "0.32.0", "v0.32.0-cu129"),
            ("v0.32.0-x86_64-cu129", "0.35.0", "v0.35.0-x86_64"),
            ("cu134-nightly", "0.35.0", "v0.35.0-cu134"),
            ("cu134-nightly-aarch64", "0.35.0", "v0.35.0-aarch64-cu134"),
        ];
        for (tag, version, expected) in table {
            let new = retagged(&format!("vllm/vllm-openai:{tag}"), &version.parse().unwrap());
            assert_eq!(split_reference(&new).1, Some(expected));
        }
        let private = retagged("acme/llm:0.30.0-cu130", &"0.35.0".parse().unwrap());
        assert_eq!(private, "acme/llm:0.35.0-cu130");
    }

    #[test]
    fn a_wheel_never_gets_a_torch_for_another_cuda_major() {
        // The old version, folder and backend, then the new ones. An empty folder is PyPI.
        let table = [
            (("0.17.0", "", "cu128"), ("0.19.1", "", Some("cu128"))),
            (("0.17.0", "", "cu128"), ("0.20.0", "", None)),
            (("0.35.0", "", "cu130"), ("0.19.1", "", None)),
            (("0.17.0", "", "auto"), ("0.35.0", "", Some("auto"))),
            (("0.19.1", "0.19.1/cu129", "cu129"), ("0.32.0", "0.32.0/cu129", Some("cu129"))),
            (("0.32.0", "0.32.0/cu129", "cu129"), ("0.35.0", "", None)),
            (("0.35.1.dev1", "nightly/cpu", "cpu"), ("0.35.0", "0.35.0/cpu", Some("cpu"))),
        ];
        let indexes = |folder: &str| match folder {
            "" => vec![],
            _ => vec![format!("https://wheels.vllm.ai/{folder}")],
        };
        for ((old, folder, backend), (new, new_folder, new_backend)) in table {
            let torch_backend = Some(backend.to_owned());
            let mut install =
                Install { indexes: indexes(folder), torch_backend, ..Install::default() };
            follow_release(&mut install, Some(&old.parse().unwrap()), &new.parse().unwrap());
            assert_eq!(install.indexes, indexes(new_folder), "{old} to {new}");
            assert_eq!(install.torch_backend.as_deref(), new_backend, "{old} to {new}");
        }
    }
}

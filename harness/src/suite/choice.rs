//! An engine named on the command line, and what it makes of a case's own.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Result, bail};
use pep440_rs::Version;
use regex::Regex;

use super::engine::{AsOf, Engine, Image, ImageSource, Install, Kind, Package};
use crate::support::text::closest;

#[derive(Debug, Clone)]
pub enum EngineChoice {
    Named(Box<Engine>),
    Image(String),
    Wheel(String),
    /// Changes only the version.
    Version(Version),
}

impl EngineChoice {
    pub fn parse(text: &str, named: &BTreeMap<String, Engine>) -> Result<Self> {
        let text = text.trim();
        if let Some(engine) = named.get(text) {
            return Ok(Self::Named(Box::new(engine.clone())));
        }
        match text.split_once(':') {
            Some(("image", reference)) if !reference.is_empty() => {
                Ok(Self::Image(reference.into()))
            }
            Some(("wheel", spec)) if !spec.is_empty() => Ok(Self::Wheel(spec.into())),
            _ => match (text.parse(), closest(text, named.keys().map(String::as_str))) {
                (Ok(version), _) => Ok(Self::Version(version)),
                (_, Some(name)) => bail!("there is no engine `{text}`; did you mean `{name}`?"),
                _ => bail!(
                    "there is no engine `{text}`; give a name from warmcheck.toml, a version, \
                     image:REFERENCE or wheel:REQUIREMENT"
                ),
            },
        }
    }

    /// The engine that a case with `own` runs on instead.
    pub fn applied_to(&self, own: &Engine) -> Result<Engine> {
        let mut engine = own.clone();
        match self {
            Self::Named(named) => {
                return Ok(Engine {
                    api_key: named.api_key.clone().or(engine.api_key),
                    ..*named.clone()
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
            // vLLM's own indexes have a folder for each release.
            for (index, old) in engine.install.indexes.iter_mut().zip(old.iter().cycle()) {
                *index = index.replace(&format!("/{}", old.only_release()), &format!("/{version}"));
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

/// An image's name, and its tag if it has one. A digest is dropped.
pub fn split_reference(reference: &str) -> (&str, Option<&str>) {
    let tagged = reference.split('@').next().unwrap_or(reference);
    match tagged.rsplit_once(':') {
        // A colon before the last slash belongs to a registry's port.
        Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
        _ => (tagged, None),
    }
}

/// The same image at another version: its registry, its `v` and its variant stay.
fn retagged(reference: &str, version: &Version) -> String {
    static TAG: LazyLock<Regex> = LazyLock::new(|| {
        let version = r"\d+(?:\.\d+)+(?:rc\d+|\.post\d+)?";
        let floating = r"latest|nightly(?:-[0-9a-f]{7,})?";
        Regex::new(&format!(r"^(?:(v?){version}|{floating})(-.*)?$")).expect("valid")
    });
    let (name, tag) = split_reference(reference);
    let parts = tag.and_then(|tag| TAG.captures(tag));
    let part = |index| parts.as_ref().and_then(|parts| parts.get(index)).map(|part| part.as_str());
    format!("{name}:{}{version}{}", part(1).unwrap_or("v"), part(2).unwrap_or_default())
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
}

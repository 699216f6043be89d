//! Asks registries and indexes what an engine's floating names stand for now.

use model::Progress;
use suite::{Engine, Image, ImageSource, Kind};

use super::cache::Cache;
use super::pins::Pins;
use super::{docker, resolve};

impl Pins {
    /// Pins what floats in `engine`, without pulling or installing. Returns a note on each part that
    /// could not be pinned.
    pub async fn add(
        &mut self,
        cache: &Cache,
        engine: &Engine,
        progress: &Progress,
    ) -> Vec<String> {
        let mut notes = Vec::new();
        if let Kind::Container(Image { source: ImageSource::Reference(reference), .. }) =
            &engine.kind
            && docker::is_floating(reference)
        {
            match docker::in_registry(reference).await {
                Ok(digest) => self.set_image(reference, digest),
                Err(error) => notes.push(format!("cannot pin {reference}: {error:#}")),
            }
        }
        if let Some(floating) = resolve::floating(&engine.install) {
            match resolve::resolve(cache, &engine.install, floating, progress).await {
                Ok(exact) => {
                    if exact.will_vanish(&engine.install) {
                        notes.push(format!(
                            "cannot find the commit's own index for {}, so its pin lasts only while \
                             the nightly index has it",
                            exact.requirement
                        ));
                    }
                    self.set_requirement(&engine.install, floating, exact);
                }
                Err(error) => notes.push(format!("cannot pin {floating}: {error:#}")),
            }
        }
        notes
    }
}

//! Built-in checks that need no reference. Each file is one probe, and `model::PROBES` describes them.
//!
//! A probe sends its requests through a [`Prober`], and notes which of its rules hold. It judges
//! nothing, since a rule counts only if it holds on OLD.

mod accepted;
mod access;
mod adapters;
mod audio;
mod basics;
mod burst;
mod cancel;
mod defaults;
mod dialects;
mod fingerprint;
mod form;
mod logprobs;
mod long;
mod material;
mod pictures;
mod prober;
mod prompt;
mod reasoning;
mod refusals;
mod schema;
mod speed;
mod stream;
mod target;
mod tools;
mod vectors;

use model::BASICS;
pub use prober::Prober;
pub use target::{Abilities, Target};

/// Returns true if the probe has anything to ask of a server with these abilities.
pub fn applies(probe: &str, can: &Abilities) -> bool {
    match probe {
        "prompt" | "dialects" | "schema" | "tools" => can.chat,
        "stream" | "accepted" | "defaults" | "fingerprint" | "cancel" | "logprobs" => can.writes(),
        "reasoning" => can.chat && can.reason,
        "adapters" => can.writes() && !can.adapters.is_empty(),
        "vectors" => can.embed || can.rerank || can.classify,
        "long" => can.writes() || can.embed,
        "pictures" => can.see,
        "audio" => can.transcribe,
        _ => can.first_call.is_some(),
    }
}

/// Runs one probe. `basics` also returns what the server can do.
pub async fn run(probe: &str, p: &Prober<'_>) -> Option<Abilities> {
    match probe {
        BASICS => return Some(basics::run(p).await),
        "accepted" => accepted::run(p).await,
        "access" => access::run(p).await,
        "adapters" => adapters::run(p).await,
        "audio" => audio::run(p).await,
        "burst" => burst::run(p).await,
        "cancel" => cancel::run(p).await,
        "defaults" => defaults::run(p).await,
        "dialects" => dialects::run(p).await,
        "fingerprint" => fingerprint::run(p).await,
        "logprobs" => logprobs::run(p).await,
        "long" => long::run(p).await,
        "pictures" => pictures::run(p).await,
        "prompt" => prompt::run(p).await,
        "reasoning" => reasoning::run(p).await,
        "refusals" => refusals::run(p).await,
        "schema" => schema::run(p).await,
        "speed" => speed::run(p).await,
        "stream" => stream::run(p).await,
        "tools" => tools::run(p).await,
        "vectors" => vectors::run(p).await,
        _ => unreachable!("every probe of `PROBES` has an arm"),
    };
    None
}

//! What a snapshot holds.

use std::collections::BTreeMap;

use model::support::text::count;
use model::{CompileCache, KV_CACHE_BLOCKS, KV_CACHE_TOKENS, LogReport};

use crate::{DIGEST_VERSION, Digest};

/// The measurement that says how long the whole boot took.
pub const BOOT_SECONDS: &str = "boot_seconds";

pub type Measurements = BTreeMap<String, f64>;

#[derive(Debug, Clone, PartialEq)]
pub struct Snapshot {
    pub digest: Digest,
    pub digest_version: u32,
    /// The digest as each earlier version would have made it. These are known for a log, and never stored.
    pub earlier_digests: BTreeMap<u32, Digest>,
    pub vllm_version: Option<String>,
    pub measurements: Measurements,
    pub compile_cache: Option<CompileCache>,
    /// The measurements of boots in other states of the compile cache, by [`cache_state`].
    /// Compiling takes memory from the KV cache, so each state has a baseline of its own.
    pub other_boots: BTreeMap<String, Measurements>,
}

/// Returns the name of a state of the compile cache.
pub fn cache_state(state: Option<CompileCache>) -> &'static str {
    match state {
        Some(CompileCache::Cold) => "cold",
        Some(CompileCache::Warm) => "warm",
        None => "unused",
    }
}

pub fn states_kv_capacity(measurements: &Measurements) -> bool {
    measurements.contains_key(KV_CACHE_TOKENS) || measurements.contains_key(KV_CACHE_BLOCKS)
}

impl Snapshot {
    pub fn of(report: &LogReport) -> Self {
        let phase_times = report.timeline.iter().filter_map(|span| span.seconds);
        let mut measurements = report.measurements.clone();
        if let Some(seconds) = phase_times.reduce(|sum, seconds| sum + seconds) {
            measurements.insert(BOOT_SECONDS.to_owned(), seconds);
        }
        // A run that an earlier release stored lacks the fields that later digests need.
        let digest_version = match (&report.digest_1_facts, &report.settings) {
            (_, Some(_)) => DIGEST_VERSION,
            (Some(_), None) => 2,
            (None, None) => 1,
        };
        Self {
            digest: Digest::of(report),
            digest_version,
            earlier_digests: (1..digest_version)
                .map(|it| (it, Digest::in_version(report, it)))
                .collect(),
            vllm_version: report.version.clone(),
            measurements,
            compile_cache: report.compile_cache,
            other_boots: BTreeMap::new(),
        }
    }

    /// Returns the digest to compare with `other`'s, which may be of an older version.
    pub fn digest_beside(&self, other: &Self) -> &Digest {
        self.earlier_digests.get(&other.digest_version).unwrap_or(&self.digest)
    }

    /// Names what this warm-up holds and the older digest of `other` could not read.
    pub fn unknown_to(&self, other: &Self) -> Vec<String> {
        let compared = self.digest_beside(other);
        let mut unknown = Vec::new();
        for (fact, values) in &self.digest.facts {
            if compared.facts.get(fact) != Some(values) {
                unknown.push(fact.clone());
            }
        }
        let warnings = self.digest.warnings.difference(&compared.warnings).count();
        if warnings > 0 {
            unknown.push(count(warnings, "warning"));
        }
        if self.digest.settings != compared.settings {
            unknown.push(count(self.digest.settings.len(), "setting"));
        }
        unknown
    }

    /// Returns the part that insta compares.
    pub fn body(&self) -> String {
        self.digest.body()
    }

    /// Returns the measurements of each boot that states its KV capacity, with its cache state.
    pub fn kv_boots(&self) -> impl Iterator<Item = (&str, &Measurements)> {
        let own = (cache_state(self.compile_cache), &self.measurements);
        let others = self.other_boots.iter().map(|(state, boot)| (state.as_str(), boot));
        [own].into_iter().chain(others).filter(|(_, boot)| states_kv_capacity(boot))
    }

    /// Returns the measurements that a boot in this state of the compile cache is compared with.
    pub fn kv_boot(&self, state: Option<CompileCache>) -> Option<&Measurements> {
        self.kv_boots().find(|(name, _)| *name == cache_state(state)).map(|(_, boot)| boot)
    }

    /// Takes from `other` the KV baseline of each cache state that this snapshot has none for.
    pub fn add_missing_boots(&mut self, other: &Self) {
        for (state, boot) in other.kv_boots() {
            if self.kv_boots().all(|(own, _)| own != state) {
                self.other_boots.insert(state.to_owned(), boot.clone());
            }
        }
    }
}

//! Distinct findings with their counts, in bounded memory.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use super::fingerprint::fingerprint;
use super::wording::causes::advice;
use super::wording::failures::says_warm_up_failed;
use super::wording::noise::{NOISE, Noise};
use crate::outcome::{Finding, Severity};

/// For each severity, so that no flood of warnings hides an error.
pub const FINDING_LIMIT: usize = 500;
/// Beyond this many, every further finding over the cap counts as distinct.
const REMEMBERED_LIMIT: usize = 200_000;

#[derive(Default)]
pub struct Findings {
    kept: Vec<Finding>,
    by_fingerprint: HashMap<u64, usize>,
    /// Spares a finding that repeats word for word the cost of its fingerprint.
    by_text: HashMap<u64, usize>,
    errors: usize,
    omitted_keys: HashSet<u64>,
    omitted: u64,
}

impl Findings {
    /// `origin` is the file that said it, where that is known.
    pub fn add(&mut self, mut finding: Finding, origin: &str) {
        let text_key = key(&finding, |text| text);
        if let Some(at) = self.by_text.get(&text_key) {
            return count_again(&mut self.kept[*at], &finding);
        }
        let key = key(&finding, fingerprint);
        if let Some(at) = self.by_fingerprint.get(&key) {
            if self.by_text.len() < REMEMBERED_LIMIT {
                self.by_text.insert(text_key, *at);
            }
            return count_again(&mut self.kept[*at], &finding);
        }
        let is_error = finding.severity == Severity::Error;
        let alike = if is_error { self.errors } else { self.kept.len() - self.errors };
        if alike >= FINDING_LIMIT {
            self.omitted += u64::from(!self.omitted_keys.contains(&key));
            if self.omitted_keys.len() < REMEMBERED_LIMIT {
                self.omitted_keys.insert(key);
            }
            return;
        }
        match noise(&finding, origin) {
            Some(Noise::Harmless) => {
                (finding.severity, finding.host_noise) = (Severity::Warning, true);
            }
            Some(Noise::Host | Noise::Passing) => finding.host_noise = true,
            None if is_error => finding.hint = advice(&finding.text()).map(|a| a.hint.to_owned()),
            None => {}
        }
        self.errors += usize::from(finding.severity == Severity::Error);
        self.by_fingerprint.insert(key, self.kept.len());
        self.kept.push(finding);
    }

    pub fn host_errors(&self) -> impl Iterator<Item = &Finding> {
        self.kept.iter().filter(|finding| finding.host_noise && finding.severity == Severity::Error)
    }

    /// The findings in the log's order, and how many more there were.
    pub fn finish(mut self) -> (Vec<Finding>, u64) {
        self.kept.sort_by_key(|finding| finding.line);
        (self.kept, self.omitted)
    }
}

/// A finding with an exception is judged by its headline, so that no exception passes as noise
/// for the words in its message.
pub fn noise(finding: &Finding, origin: &str) -> Option<Noise> {
    let said = match &finding.exception {
        Some(_) => finding.headline.as_deref()?,
        None => &finding.message,
    };
    let is_error = finding.severity == Severity::Error;
    if is_error && says_warm_up_failed(said) {
        return None;
    }
    let said = format!("{origin} {said}");
    NOISE.all(&said).map(|found| *found.meaning).find(|noise| !is_error || *noise != Noise::Host)
}

fn count_again(known: &mut Finding, again: &Finding) {
    known.count += again.count;
    known.line = known.line.min(again.line);
}

fn key<'a, T: Hash>(finding: &'a Finding, normalise: impl Fn(&'a str) -> T) -> u64 {
    let mut hasher = DefaultHasher::new();
    (finding.severity, finding.phase, finding.section, &finding.exception).hash(&mut hasher);
    (normalise(&finding.message), finding.headline.as_deref().map(&normalise)).hash(&mut hasher);
    hasher.finish()
}

/// The request fields that a "present in the request but ignored" warning names, sorted.
pub fn ignored_fields(finding: &Finding) -> Option<Vec<String>> {
    let (_, fields) = finding.message.split_once("present in the request but ignored: ")?;
    let mut fields: Vec<_> = fields.split(['\'', '"']).skip(1).step_by(2).map(Into::into).collect();
    fields.sort();
    Some(fields)
}

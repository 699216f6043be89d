//! Distinct findings with their counts, in bounded memory.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use model::{Finding, Phase, Severity};

use super::facts::quoted_items;
use super::fingerprint::fingerprint;
use super::wording::causes::advice;
use super::wording::failures::cuda_fault;

/// This many findings of each severity are kept, so that no flood of warnings hides an error.
pub const MAX_FINDINGS: usize = 500;
/// This many warm-up warnings of a watched server are kept, as a snapshot needs all of them.
const MAX_WARMUP_WARNINGS: usize = 10_000;
/// Beyond this many, every further finding over the cap counts as distinct.
const MAX_REMEMBERED: usize = 200_000;

#[derive(Clone, Default)]
pub struct FindingSet {
    /// For a watched server, these are the `match` texts of the errors that its cases expect.
    expected: Option<Arc<[String]>>,
    kept: Vec<Finding>,
    by_fingerprint: HashMap<u64, usize>,
    /// A finding that repeats word for word is found here, without the cost of its fingerprint.
    by_text: HashMap<u64, usize>,
    group_sizes: HashMap<u64, usize>,
    omitted_keys: HashSet<u64>,
    omitted: Omitted,
}

/// Counts the findings that went over the cap.
#[derive(Clone, Default)]
pub struct Omitted {
    pub count: u64,
    /// One example from each group of warm-up warnings.
    pub warnings: Vec<String>,
}

impl FindingSet {
    pub fn expecting(expected: Arc<[String]>) -> Self {
        Self { expected: Some(expected), ..Self::default() }
    }

    /// Returns an empty set that expects the same errors.
    pub fn emptied(&self) -> Self {
        Self { expected: self.expected.clone(), ..Self::default() }
    }

    pub fn add(&mut self, mut finding: Finding) {
        let text_key = key(&finding, |text| text);
        if let Some(at) = self.by_text.get(&text_key) {
            return count_again(&mut self.kept[*at], &finding);
        }
        let group = self.group_of(&finding);
        let key = hash((group, key(&finding, fingerprint)));
        if let Some(at) = self.by_fingerprint.get(&key) {
            if self.by_text.len() < MAX_REMEMBERED {
                self.by_text.insert(text_key, *at);
            }
            return count_again(&mut self.kept[*at], &finding);
        }
        let is_error = finding.severity == Severity::Error;
        let is_for_snapshot = self.expected.is_some() && !is_error && finding.phase == Phase::Boot;
        let limit = if is_for_snapshot { MAX_WARMUP_WARNINGS } else { MAX_FINDINGS };
        let group_size = self.group_sizes.entry(group).or_default();
        *group_size += 1;
        if *group_size > limit {
            if is_for_snapshot && *group_size == limit + 1 && !finding.host_noise {
                self.omitted.warnings.push(finding.text());
            }
            self.omitted.count += u64::from(!self.omitted_keys.contains(&key));
            if self.omitted_keys.len() < MAX_REMEMBERED {
                self.omitted_keys.insert(key);
            }
            return;
        }
        if is_error && !finding.host_noise {
            finding.hint = advice(&finding.text()).map(|advice| advice.hint.to_owned());
        }
        self.by_fingerprint.insert(key, self.kept.len());
        self.kept.push(finding);
    }

    /// Findings are merged and capped only within a group. In a watched log, a group holds findings
    /// that a verdict treats alike, so that an expected error never stands for an unexpected one.
    fn group_of(&self, finding: &Finding) -> u64 {
        let Some(expected) = &self.expected else { return hash(finding.severity) };
        let mut matches = Vec::new();
        for text in [&finding.text()].into_iter().chain(&finding.other_errors) {
            matches.extend(expected.iter().map(|pattern| text.contains(pattern)));
            matches.push(cuda_fault(text).is_some());
        }
        let is_about_fields = ignored_fields(finding).is_some();
        let kind = (finding.severity, finding.is_consequence, finding.host_noise, is_about_fields);
        hash((kind, finding.phase, finding.section, matches))
    }

    /// Forgets the findings of every section, which have been reported already.
    pub fn forget_sections(&mut self) {
        let mut new_positions = Vec::new();
        let mut kept = Vec::new();
        for finding in std::mem::take(&mut self.kept) {
            new_positions.push(finding.section.is_none().then_some(kept.len()));
            if finding.section.is_none() {
                kept.push(finding);
            }
        }
        self.kept = kept;
        self.by_text.clear();
        self.by_fingerprint.retain(|_, at| new_positions[*at].map(|new| *at = new).is_some());
    }

    pub fn host_noise(&self) -> impl Iterator<Item = &Finding> {
        self.kept.iter().filter(|finding| finding.host_noise)
    }

    /// Returns the findings in the log's order, and what went over the cap.
    pub fn finish(mut self) -> (Vec<Finding>, Omitted) {
        self.kept.sort_by_key(|finding| finding.line);
        (self.kept, self.omitted)
    }
}

fn count_again(known: &mut Finding, again: &Finding) {
    known.count += again.count;
    known.absent_from_digest_1 &= again.absent_from_digest_1;
    known.absent_from_digest_2 &= again.absent_from_digest_2;
    known.line = known.line.min(again.line);
}

fn key<'a, T: Hash>(finding: &'a Finding, normalise: impl Fn(&'a str) -> T) -> u64 {
    let others: Vec<T> = finding.other_errors.iter().map(|text| normalise(text)).collect();
    let texts = (normalise(&finding.message), finding.headline.as_deref().map(&normalise), others);
    let kind = (finding.severity, finding.host_noise, &finding.exception);
    hash((kind, finding.phase, finding.section, texts))
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Returns the sorted fields that a "present in the request but ignored" warning names.
pub fn ignored_fields(finding: &Finding) -> Option<Vec<String>> {
    let (_, fields) = finding.message.split_once("present in the request but ignored: ")?;
    let mut fields: Vec<_> = quoted_items(fields).map(Into::into).collect();
    fields.sort();
    Some(fields)
}

//! What a boot says that should be the same on every run: the body of a warm-up snapshot.

use std::collections::BTreeSet;

use model::{Facts, Finding, LogReport, Phase, Severity};

use super::fingerprint::fingerprint;

/// This rises whenever a healthy boot's digest gains something. Older snapshots are then compared
/// with the digest as their version made it, as [`Digest::version_1_of`] does.
pub const DIGEST_VERSION: u32 = 2;

const SECTIONS: [&str; 3] = ["[facts]", "[errors]", "[warnings]"];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Digest {
    pub facts: Facts,
    pub errors: BTreeSet<String>,
    pub warnings: BTreeSet<String>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected {expected}")]
pub struct DigestError {
    /// Lines are counted from 1, in the body.
    pub line: usize,
    expected: &'static str,
}

impl Digest {
    pub fn of(report: &LogReport) -> Self {
        Self::new(&report.facts, report.findings.iter())
    }

    /// Returns the digest without what version 1 did not read.
    pub fn version_1_of(report: &LogReport) -> Self {
        let facts = report.digest_1_facts.as_ref().unwrap_or(&report.facts);
        Self::new(facts, report.findings.iter().filter(|finding| !finding.absent_from_digest_1))
    }

    fn new<'a>(facts: &Facts, findings: impl Iterator<Item = &'a Finding> + Clone) -> Self {
        let stored = |severity| {
            let findings = findings.clone().filter(|finding| {
                finding.severity == severity && finding.phase == Phase::Boot && !finding.host_noise
            });
            findings.map(|f| fingerprint(&f.text())).filter(|text| !text.is_empty()).collect()
        };
        Self {
            facts: facts.clone(),
            errors: stored(Severity::Error),
            warnings: stored(Severity::Warning),
        }
    }

    pub fn body(&self) -> String {
        let facts = self.facts.iter().map(|(name, values)| format!("{name}: {}\n", list(values)));
        let items = |set: &BTreeSet<String>| set.iter().map(|text| format!("- {text}\n")).collect();
        let parts: [String; 3] = [facts.collect(), items(&self.errors), items(&self.warnings)];
        let sections = SECTIONS.iter().zip(parts).map(|(title, part)| format!("{title}\n{part}"));
        sections.collect::<Vec<_>>().join("\n").trim_end().to_owned()
    }

    /// Findings are normalised again, since this version may know more of what varies.
    pub fn parse(body: &str) -> Result<Self, DigestError> {
        let mut digest = Self::default();
        let mut sections = Vec::new();
        for (at, line) in body.lines().map(str::trim).enumerate().filter(|(_, l)| !l.is_empty()) {
            let error = |expected| DigestError { line: at + 1, expected };
            if let Some(section) = SECTIONS.iter().position(|s| s.eq_ignore_ascii_case(line)) {
                sections.push(section);
                continue;
            }
            let findings = match sections.last() {
                None => return Err(error("`[facts]`")),
                Some(0) => {
                    let (name, values) = line.split_once(':').ok_or(error("`name: value`"))?;
                    let values = values.split(',').map(|value| value.trim().to_owned());
                    digest.facts.entry(name.trim().to_owned()).or_default().extend(values);
                    continue;
                }
                Some(1) => &mut digest.errors,
                Some(_) => &mut digest.warnings,
            };
            let text = line.strip_prefix("- ").ok_or(error("`- ` and a message"))?;
            findings.insert(fingerprint(text));
        }
        if (0..SECTIONS.len()).any(|section| !sections.contains(&section)) {
            let expected = "the sections `[facts]`, `[errors]` and `[warnings]`";
            return Err(DigestError { line: body.lines().count().max(1), expected });
        }
        Ok(digest)
    }

    /// Returns a fact's values as the digest writes them.
    pub fn values(&self, fact: &str) -> Option<String> {
        self.facts.get(fact).map(list)
    }
}

fn list(values: &BTreeSet<String>) -> String {
    values.iter().map(String::as_str).collect::<Vec<_>>().join(", ")
}

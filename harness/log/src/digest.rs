//! What a boot says that should be the same on every run: the body of a warm-up snapshot.

use std::collections::BTreeSet;

use model::{Facts, Finding, LogReport, Phase, Settings, Severity};

use super::fingerprint::fingerprint;
use super::wording::facts::DIGEST_3_FACTS;

/// This rises whenever a healthy boot's digest gains something. Older snapshots are then compared
/// with the digest as their version made it, as [`Digest::in_version`] does.
pub const DIGEST_VERSION: u32 = 3;

/// Every digest has the first three. Settings come last, since there are many.
const SECTIONS: [&str; 4] = ["[facts]", "[errors]", "[warnings]", "[settings]"];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Digest {
    pub facts: Facts,
    pub errors: BTreeSet<String>,
    pub warnings: BTreeSet<String>,
    pub settings: Settings,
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
        let settings = report.settings.clone().unwrap_or_default();
        Self { settings, ..Self::new(&report.facts, report.findings.iter()) }
    }

    /// Returns the digest without what an earlier `version` did not read.
    pub fn in_version(report: &LogReport, version: u32) -> Self {
        let findings = report.findings.iter();
        match version {
            ..=1 => {
                let facts = report.digest_1_facts.as_ref().unwrap_or(&report.facts);
                Self::new(facts, findings.filter(|finding| !finding.absent_from_digest_1))
            }
            2 => {
                let mut facts = report.facts.clone();
                facts.retain(|name, _| !DIGEST_3_FACTS.contains(&name.as_str()));
                Self::new(&facts, findings.filter(|finding| !finding.absent_from_digest_2))
            }
            _ => Self::of(report),
        }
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
            settings: Settings::new(),
        }
    }

    pub fn body(&self) -> String {
        let facts = self.facts.iter().map(|(name, values)| format!("{name}: {}\n", list(values)));
        let items = |set: &BTreeSet<String>| set.iter().map(|text| format!("- {text}\n")).collect();
        let mut parts: Vec<String> =
            vec![facts.collect(), items(&self.errors), items(&self.warnings)];
        if !self.settings.is_empty() {
            parts.push(
                self.settings.iter().map(|(name, value)| format!("{name}: {value}\n")).collect(),
            );
        }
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
                Some(2) => &mut digest.warnings,
                Some(_) => {
                    let (name, value) = line.split_once(':').ok_or(error("`name: value`"))?;
                    digest.settings.insert(name.trim().to_owned(), value.trim().to_owned());
                    continue;
                }
            };
            let text = line.strip_prefix("- ").ok_or(error("`- ` and a message"))?;
            findings.insert(fingerprint(text));
        }
        if (0..3).any(|section| !sections.contains(&section)) {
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

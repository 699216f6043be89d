//! What two builds did with the same cases.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::{CaseResult, Exit, FailOn, Fault, FigureChange, Runner, SetupChange, Status};
use crate::Claim;

/// How much worse NEW may measure before `compare` calls it a regression.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Tolerances {
    /// The rise in a check's word error rate: 0.05 lets 10% become 15%.
    #[serde(deserialize_with = "share")]
    #[schemars(range(min = 0, max = 1))]
    pub wer: f64,
    /// The share of the KV cache's capacity that may be lost: 0.10 is a tenth.
    #[serde(deserialize_with = "share")]
    #[schemars(range(min = 0, max = 1))]
    pub kv_cache: f64,
    /// The share of speculation's acceptance rate that may be lost: 0.10 lets 70% become 63%.
    #[serde(deserialize_with = "share")]
    #[schemars(range(min = 0, max = 1))]
    pub acceptance: f64,
    /// How many times longer the first request after boot, or a steady one, may take: 2.0 is twice as long.
    #[serde(deserialize_with = "ratio")]
    #[schemars(range(min = 1))]
    pub first_request: f64,
    /// The share of a load's throughput that may be lost, or by which its times and its memory growth may rise.
    #[serde(deserialize_with = "share")]
    #[schemars(range(min = 0, max = 1))]
    pub speed: f64,
}

impl Default for Tolerances {
    fn default() -> Self {
        Self { wer: 0.05, kv_cache: 0.10, acceptance: 0.10, first_request: 2.0, speed: 0.10 }
    }
}

fn share<'de, D: Deserializer<'de>>(source: D) -> Result<f64, D::Error> {
    Some(f64::deserialize(source)?)
        .filter(|value| (0.0..=1.0).contains(value))
        .ok_or_else(|| Error::custom("expected a share from 0 to 1, such as 0.05 for 5%"))
}

fn ratio<'de, D: Deserializer<'de>>(source: D) -> Result<f64, D::Error> {
    Some(f64::deserialize(source)?).filter(|value| (1.0..=f64::MAX).contains(value)).ok_or_else(
        || Error::custom("expected a ratio of 1 or more, such as 2.0 for twice as long"),
    )
}

/// How one case compares. The verdict that needs most attention comes first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Regressed,
    #[default]
    NotJudged,
    StillFailingDifferently,
    StillFailing,
    Changed,
    Fixed,
    Unchanged,
}

impl Verdict {
    pub fn label(self) -> &'static str {
        match self {
            Self::Regressed => "regressed",
            Self::NotJudged => "not judged",
            Self::StillFailingDifferently => "failing differently",
            Self::StillFailing => "still failing",
            Self::Changed => "changed",
            Self::Fixed => "fixed",
            Self::Unchanged => "unchanged",
        }
    }
}

/// The answer that an upgrade is signed off on. The worst comes first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Conclusion {
    /// Something is worse.
    NotSafe,
    /// Something was not put to the test.
    #[default]
    NotProven,
    /// Nothing is worse, but something changed, still fails or was owed and not checked.
    Review,
    /// It would be safe, but for claims that a person has approved.
    Approved,
    Safe,
}

impl Conclusion {
    pub fn label(self) -> &'static str {
        match self {
            Self::NotSafe => "NOT SAFE",
            Self::NotProven => "NOT PROVEN",
            Self::Review => "REVIEW",
            Self::Approved => "APPROVED",
            Self::Safe => "SAFE",
        }
    }
}

/// A comparison folder's `report.json`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Comparison {
    pub schema: u32,
    /// The version of warmcheck that wrote it.
    pub warmcheck: String,
    pub started: Timestamp,
    /// What people call each side, such as `vLLM 0.9.1`.
    pub old: String,
    pub new: String,
    /// The engines as the user named them, masked. It is `None` where the cases used their own engines.
    pub engines: [Option<String>; 2],
    /// The machines that compared them.
    pub runners: Vec<Runner>,
    /// K and N of `--shard K/N`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<(usize, usize)>,
    /// The GPU models that each case of the suite names.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub named_gpus: BTreeMap<String, Vec<String>>,
    /// How many comparisons `report` merged into this one, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merged_from: Option<usize>,
    /// The worst conclusion of any case that ran.
    pub conclusion: Conclusion,
    /// With `failed`, the conclusion `review` exits 0.
    pub fail_on: FailOn,
    pub tolerances: Tolerances,
    pub interrupted: bool,
    /// Faults of either side's machine that belong to no one case.
    pub problems: Vec<String>,
    /// Each names an approval in the suite that matches no claim here.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unused_approvals: Vec<String>,
    pub cases: Vec<CaseComparison>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, remote = "Self")]
pub struct CaseComparison {
    pub name: String,
    pub verdict: Verdict,
    pub conclusion: Conclusion,
    /// One line, the cause first.
    pub reason: String,
    /// The GPU's name; `None` for a case that used none.
    pub gpu: Option<String>,
    /// The fault of NEW's that the verdict rests on, if one does.
    pub cause: Option<Fault>,
    /// The worst claim comes first.
    pub claims: Vec<Claim>,
    /// How the two servers were set up differently.
    pub setup: Vec<SetupChange>,
    /// These are the first few answers of each check that differ.
    pub answers: Vec<AnswerChange>,
    pub answer_summaries: Vec<AnswerSummary>,
    /// Every figure of the case's loads that was compared.
    pub load: Vec<FigureChange>,
    /// The likely suspects come first.
    pub packages: Vec<PackageChange>,
    /// Each side's main attempt; `None` where that side lacks the case.
    pub old: Option<CaseResult>,
    pub new: Option<CaseResult>,
}

/// A check that the two builds answered in other words.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AnswerChange {
    pub check: String,
    pub old: String,
    pub new: String,
    pub divergence: Divergence,
}

/// How far all the answers of one check moved.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AnswerSummary {
    pub check: String,
    pub text: String,
    /// False if nothing moved at all.
    pub moved: bool,
}

/// What the logprobs say of the first token in which two answers differ.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Divergence {
    /// The two tokens were close to a tie on both sides.
    Noise,
    Real,
    /// There are no logprobs to tell by.
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PackageChange {
    pub name: String,
    /// `None` where that side lacks the package.
    pub old: Option<String>,
    pub new: Option<String>,
    pub role: PackageRole,
}

/// How likely a package is to have caused a regression. The likeliest comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PackageRole {
    InTraceback,
    /// torch, transformers and the kernels.
    Core,
    /// vLLM itself.
    Subject,
    Other,
}

impl PackageRole {
    pub fn is_suspect(self) -> bool {
        self < Self::Subject
    }
}

impl CaseComparison {
    /// Returns true if no side could run the case here. It then counts for nothing.
    pub fn is_skipped(&self) -> bool {
        let mut sides = self.old.iter().chain(&self.new).peekable();
        sides.peek().is_some() && sides.all(|side| side.status == Status::Skipped)
    }
}

impl Comparison {
    /// Returns the worst conclusion of any case that ran. An unfinished comparison proves nothing.
    pub fn worst_conclusion(&self) -> Conclusion {
        let ran = self.cases.iter().filter(|case| !case.is_skipped());
        let worst = ran.map(|case| case.conclusion).min().unwrap_or(Conclusion::NotProven);
        let is_unfinished = self.interrupted || !self.problems.is_empty();
        if is_unfinished { worst.min(Conclusion::NotProven) } else { worst }
    }

    pub fn exit(&self) -> Exit {
        let nothing_ran =
            self.problems.is_empty() && self.cases.iter().all(CaseComparison::is_skipped);
        match self.conclusion {
            _ if self.interrupted => Exit::Interrupted,
            Conclusion::NotSafe => Exit::Red,
            Conclusion::NotProven if nothing_ran => Exit::NothingRan,
            Conclusion::NotProven => Exit::MachineFault,
            Conclusion::Review if self.fail_on == FailOn::Changed => Exit::Red,
            Conclusion::Review | Conclusion::Approved | Conclusion::Safe => Exit::Green,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tolerance_that_would_blind_the_comparison_is_refused() {
        for diagnostic in
            ["wer = 5", "wer = nan", "kv_cache = -0.1", "first_request = 0.5", "kv = 1"]
        {
            assert!(toml::from_str::<Tolerances>(diagnostic).is_err(), "{diagnostic}");
        }
        let read: Tolerances = toml::from_str("first_request = 3").unwrap();
        assert_eq!(read, Tolerances { first_request: 3.0, ..Default::default() });
    }
}

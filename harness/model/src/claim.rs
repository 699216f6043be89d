//! A claim: one thing that a case owes, and how it turned out. Every verdict is a list of these.

use serde::{Deserialize, Serialize};

use crate::Signature;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub subject: Subject,
    /// Which one of its subject this is, such as a check's or a setting's name.
    pub name: String,
    pub outcome: Outcome,
    /// The value on OLD, or in the baseline.
    pub old: Option<String>,
    pub new: Option<String>,
    /// NEW's measurement as a number that rises as it gets worse. An approval of a noisy figure is
    /// matched by this, since `new` is never the same twice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    /// The smallest loss that the measurement could have shown, as a share of OLD's figure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub visible_loss: Option<f64>,
    /// The hash of all that changed, where `old` and `new` show only an example.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// One line for a reader. No code may decide anything by it.
    pub why: String,
    /// False if the claim is only shown, as when neither side has the thing or the user turned it off.
    pub owed: bool,
    /// True if NEW fails here, whether or not OLD did.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fails: bool,
    /// The check that the claim is about, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    /// This shell command shows a probe's failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub curl: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<Signature>,
    /// The file of the suite that a run was compared with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<BaselineFile>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    /// That the test is the one that the user meant: the right build, model and hardware.
    Setup,
    Boot,
    /// The log of the boot, as a whole.
    WarmUp,
    /// That the server logged no error and stayed alive once it was ready.
    Serving,
    Check,
    /// A built-in probe. The claim's name begins with the probe's.
    Probe,
    /// Routes, metrics and flags.
    Api,
    Setting,
    KvCapacity,
    Error,
    Warning,
    /// A time, a throughput, an amount of memory or an error rate.
    Figure,
    Answer,
}

/// The outcome that needs most attention comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Worse,
    Changed,
    NotChecked,
    Better,
    Same,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BaselineFile {
    Snapshot,
    Answers,
}

impl Claim {
    pub fn new(
        subject: Subject,
        name: impl Into<String>,
        outcome: Outcome,
        why: impl Into<String>,
    ) -> Self {
        Self {
            subject,
            name: name.into(),
            outcome,
            old: None,
            new: None,
            why: why.into(),
            owed: true,
            fails: false,
            check: None,
            curl: None,
            cost: None,
            visible_loss: None,
            digest: None,
            approval: None,
            baseline: None,
        }
    }

    /// Makes a claim that was owed, and could not be checked.
    pub fn not_checked(subject: Subject, name: impl Into<String>, why: impl Into<String>) -> Self {
        Self::new(subject, name, Outcome::NotChecked, why)
    }

    /// Says that something was left out which the case does not owe.
    pub fn left_out(subject: Subject, name: impl Into<String>, why: impl Into<String>) -> Self {
        Self::not_checked(subject, name, why).not_owed()
    }

    pub fn not_owed(self) -> Self {
        Self { owed: false, ..self }
    }

    pub fn between(self, old: impl ToString, new: impl ToString) -> Self {
        Self { old: Some(old.to_string()), new: Some(new.to_string()), ..self }
    }

    pub fn costing(self, cost: f64) -> Self {
        Self { cost: cost.is_finite().then_some(cost), ..self }
    }

    pub fn showing_a_loss_of(self, share: f64) -> Self {
        Self { visible_loss: share.is_finite().then_some(share), ..self }
    }

    pub fn of_check(self, check: &str) -> Self {
        Self { check: Some(check.to_owned()), ..self }
    }

    /// Returns true if the claim was compared, and stands in the way of a pass.
    pub fn is_a_change(&self) -> bool {
        self.owed && self.outcome <= Outcome::Changed
    }

    /// Returns true if a comparison with this claim cannot be SAFE.
    pub fn needs_review(&self) -> bool {
        self.fails || self.owed && self.outcome <= Outcome::NotChecked
    }

    /// Returns true if it needs a review, and has had none.
    pub fn is_open(&self) -> bool {
        self.needs_review() && self.approval.is_none()
    }

    /// Returns true if the two sides were compared and are not alike, for better or worse.
    pub fn is_a_difference(&self) -> bool {
        !matches!(self.outcome, Outcome::Same | Outcome::NotChecked)
    }

    /// Returns the claim as a line that stands by itself.
    pub fn text(&self) -> String {
        if self.outcome == Outcome::NotChecked {
            format!("not compared: {} ({})", self.name, self.why)
        } else {
            self.why.clone()
        }
    }
}

/// Returns the claims that were not checked, owed or not.
pub fn not_checked(claims: &[Claim]) -> impl Iterator<Item = &Claim> {
    claims.iter().filter(|claim| claim.outcome == Outcome::NotChecked)
}

/// Adds those of `more` that `claims` does not hold yet.
pub fn add_distinct(claims: &mut Vec<Claim>, more: impl IntoIterator<Item = Claim>) {
    let key = |claim: &Claim| (claim.outcome, claim.name.clone(), claim.why.clone());
    let mut known: std::collections::BTreeSet<_> = claims.iter().map(key).collect();
    claims.extend(more.into_iter().filter(|claim| known.insert(key(claim))));
}

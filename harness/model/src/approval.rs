//! A person's word that some claims of a comparison are acceptable. A suite stores these.

use serde::{Deserialize, Serialize};

use crate::{Outcome, Subject};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Signature {
    pub why: String,
    pub by: String,
    pub when: jiff::civil::Date,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    #[serde(flatten)]
    pub signature: Signature,
    #[serde(flatten)]
    pub scope: ApprovalScope,
    #[serde(rename = "claim")]
    pub claims: Vec<ApprovedClaim>,
}

/// An approval holds only for the comparison of this case between these builds.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ApprovalScope {
    pub case: String,
    pub old: String,
    pub new: String,
    /// The flags and variables in which the two sides differ.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub differs: Vec<String>,
}

/// These are the fields of the claim, with long values shortened.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApprovedClaim {
    /// It is only for the reader.
    pub says: String,
    pub subject: Subject,
    pub name: String,
    pub outcome: Outcome,
    pub old: Option<String>,
    pub new: Option<String>,
    pub cost: Option<f64>,
    /// A `cost` says nothing about other hardware, so it holds only on this GPU.
    pub gpu: Option<String>,
    pub digest: Option<String>,
}

//! How a case's server was started, and what differs between two servers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServerSetup {
    pub model: Option<String>,
    /// The model's commit on the hub, or else what `--revision` asks for.
    pub revision: Option<String>,
    /// Each flag with its values, such as `--dtype float32`.
    pub flags: Vec<String>,
    /// The variables that the case sets.
    pub variables: BTreeMap<String, String>,
    /// The hash of the engine's commands, mounts and packages, which no other field shows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launcher: Option<String>,
}

/// One way in which the two sides of a comparison were set up differently.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct SetupChange {
    /// This is `vLLM`, `engine`, `build`, `model` or `revision`, or the name of a flag or a variable.
    pub what: String,
    /// `None` where that side does not set it.
    pub old: Option<String>,
    pub new: Option<String>,
}

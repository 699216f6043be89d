//! What a run tells its reporters while it goes.

use std::path::PathBuf;
use std::sync::Arc;

use super::{BootPhase, CaseComparison, CaseResult};

#[derive(Debug, Clone)]
pub enum Event {
    /// A case moved on to something else.
    Progress { case: String, activity: Activity },
    /// `run_folder` is what the result's own `folder` is relative to.
    Finished { result: Box<CaseResult>, run_folder: PathBuf },
    /// A case has ended on both sides of a comparison.
    Compared(Box<CaseComparison>),
    /// A case has ended, and its result is reported later.
    Idle { case: String },
    /// Something that belongs to no case, such as leftovers that were swept.
    Notice(String),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Activity {
    Installing(String),
    Building(String),
    Pulling {
        image: String,
        percent: Option<u8>,
    },
    Fetching(String),
    Waiting(String),
    Booting(BootPhase),
    Checking(String),
    /// A step of a load is running. `figures` changes every second.
    UnderLoad {
        step: String,
        figures: String,
    },
    Stopping,
    /// What the case is doing on another machine, in that machine's words.
    Relayed(String),
}

impl Activity {
    /// Returns the activity with `change` applied to the text that it carries.
    pub fn map_text(mut self, change: impl FnOnce(&str) -> String) -> Self {
        match &mut self {
            Self::Installing(text)
            | Self::Building(text)
            | Self::Pulling { image: text, .. }
            | Self::Fetching(text)
            | Self::Waiting(text)
            | Self::Relayed(text)
            | Self::UnderLoad { step: text, .. }
            | Self::Checking(text) => *text = change(text),
            Self::Booting(_) | Self::Stopping => {}
        }
        self
    }
}

impl std::fmt::Display for Activity {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Installing(what) => write!(out, "installing {what}"),
            Self::Building(what) => write!(out, "building {what}"),
            Self::Pulling { image, percent: None } => write!(out, "pulling {image}"),
            Self::Pulling { image, percent: Some(done) } => write!(out, "pulling {image}: {done}%"),
            Self::Fetching(what) => write!(out, "fetching {what}"),
            Self::Waiting(what) => write!(out, "waiting for {what}"),
            Self::Booting(phase) => out.write_str(phase.label()),
            Self::Checking(name) => write!(out, "checking {name}"),
            Self::UnderLoad { step, figures } => write!(out, "{step}: {figures}"),
            Self::Stopping => out.write_str("stopping"),
            Self::Relayed(text) => out.write_str(text),
        }
    }
}

/// Receives a run's events.
pub type Events = Arc<dyn Fn(Event) + Send + Sync>;

/// Receives what one case is doing.
pub type Progress = Arc<dyn Fn(Activity) + Send + Sync>;

//! What a batch's results are compared with.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use judge::compare::{BOOTS_NEEDED, MAX_BOOTS};
use model::{ProbeChoice, Tolerances};
use runner::execute::{MAX_NEW_BOOTS, Purpose};
use serde::{Deserialize, Serialize};
use suite::Case;

use crate::store::snapshots::SuiteSnapshots;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Mode {
    /// Each case is compared with its snapshot, and reported as it ends.
    Run {
        snapshots: SuiteSnapshots,
        /// How often a case that fails is tried again.
        retries: usize,
        /// True if every case gets a boot of its own.
        isolate: bool,
    },
    /// The results are to be compared with each other, so no snapshot is read or written.
    Compare {
        tolerances: Tolerances,
        /// The file of each case's answers, if the other side has run already.
        other_answers: BTreeMap<String, PathBuf>,
        /// False if OLD has run already, so that the first side to boot is NEW.
        boots_old: bool,
        /// These cases get no probes, since the stored side has none to compare them with.
        unprobed: BTreeSet<String>,
    },
}

impl Mode {
    pub fn compare(tolerances: Tolerances) -> Self {
        Self::Compare {
            tolerances,
            other_answers: BTreeMap::new(),
            boots_old: true,
            unprobed: BTreeSet::new(),
        }
    }

    pub fn purpose(&self) -> Purpose {
        match self {
            Self::Run { .. } => Purpose::Run,
            Self::Compare { .. } => Purpose::Compare,
        }
    }

    /// Returns the probes that `case` gets unless `--probes` says otherwise.
    pub fn probes_of(&self, case: &Case) -> Option<ProbeChoice> {
        match self {
            Self::Run { .. } => case.probes.clone(),
            Self::Compare { unprobed, .. } if unprobed.contains(&case.name) => None,
            Self::Compare { .. } => case.probes.clone().or_else(|| Some(ProbeChoice::all())),
        }
    }

    pub fn shares_boots(&self) -> bool {
        matches!(self, Self::Run { isolate: false, .. })
    }

    /// Returns how often a case can boot at most, on all of its `sides` together.
    pub fn max_boots(&self, sides: usize, case: &Case) -> usize {
        let after_deaths = if case.is_probed() { sides * MAX_NEW_BOOTS } else { 0 };
        after_deaths
            + match self {
                // A slow first request gets one more boot.
                Self::Run { retries, .. } => retries.min(&1000) + 2,
                Self::Compare { .. } if sides == 1 => 1,
                Self::Compare { .. } if case.has_load() => sides * MAX_BOOTS,
                Self::Compare { .. } => sides * BOOTS_NEEDED,
            }
    }
}

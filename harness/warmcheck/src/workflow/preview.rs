//! Judges each case of a comparison as soon as it has ended, for the terminal.

use std::collections::HashMap;
use std::path::PathBuf;

use model::{CaseComparison, CaseResult};

use super::standards::Standards;

pub struct Preview {
    pub standards: Standards,
    /// The run folders of OLD and NEW.
    pub folders: [PathBuf; 2],
    /// The side that has run already, if one has: its index among the two, and its results by case.
    pub stored: Option<(usize, HashMap<String, Vec<CaseResult>>)>,
}

impl Preview {
    /// `booted` has one case's results on each side that boots. The final report may differ.
    pub fn compare(&self, booted: &[Vec<CaseResult>]) -> Option<CaseComparison> {
        let (main, mut sides) = (booted.first()?.first()?, booted.to_vec());
        if let Some((index, results)) = &self.stored {
            let same =
                results.get(&main.name).into_iter().flatten().filter(|it| it.gpu == main.gpu);
            sides.insert(*index, same.cloned().collect());
        }
        for (side, folder) in sides.iter_mut().zip(&self.folders) {
            for result in side {
                self.standards.prepare(result, folder).ok()?;
            }
        }
        self.standards.compare_case(&sides[0], &sides[1])
    }
}

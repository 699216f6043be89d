//! Cases by hardware.

use std::collections::BTreeSet;

use serde::Serialize;

use model::support::groups::grouped;

use super::overview::{Attention, Overview};

/// The grid has a line for each case and a column for each kind of hardware. Each cell holds
/// indexes into the overview's rows.
#[derive(Serialize)]
pub struct Grid<'a> {
    pub columns: Vec<&'a str>,
    pub lines: Vec<(&'a str, Vec<Vec<usize>>)>,
}

impl<'a> Grid<'a> {
    pub fn of(overview: &'a Overview, worst_first: &[usize]) -> Self {
        let rows = &overview.rows;
        let shown =
            || worst_first.iter().copied().filter(|&row| rows[row].attention != Attention::Skipped);
        let gpus: BTreeSet<Option<&str>> = shown().map(|row| rows[row].gpu.as_deref()).collect();
        let line = |(name, of_case): (&'a str, Vec<usize>)| {
            let on = |gpu: &Option<&str>| {
                of_case.iter().copied().filter(|&row| rows[row].gpu.as_deref() == *gpu).collect()
            };
            (name, gpus.iter().map(on).collect())
        };
        let by_case = grouped(shown().map(|row| (rows[row].name.as_str(), row)));
        let lines = by_case.into_iter().map(line).collect();
        Self { columns: gpus.into_iter().map(|gpu| gpu.unwrap_or("no GPU")).collect(), lines }
    }
}

//! Cases by hardware.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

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
        let mut lines = Vec::new();
        let mut line_of = BTreeMap::new();
        for index in shown() {
            let row = &rows[index];
            let line = *line_of.entry(&row.name).or_insert_with(|| {
                lines.push((row.name.as_str(), vec![Vec::new(); gpus.len()]));
                lines.len() - 1
            });
            lines[line].1[gpus.range(..row.gpu.as_deref()).count()].push(index);
        }
        Self { columns: gpus.into_iter().map(|gpu| gpu.unwrap_or("no GPU")).collect(), lines }
    }
}

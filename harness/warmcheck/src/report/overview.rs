//! What every format says of a run, a merge or a comparison.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

use judge::compare::cause_key;
use model::support::groups::grouped;
use model::support::text::listed;
use model::{CaseResult, Claim, Exit, FailOn, Fault, PackageChange, Status, Subject};
use serde::Serialize;

use super::side_by_side::NumberPair;
use super::sign_off::SignOff;
use super::tested::Tested;
use super::wording;

/// This ranks a result by how much attention it needs, the most first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Attention {
    /// The result makes the exit code 1.
    Red,
    /// The machine was at fault.
    Fault,
    /// The result is worth reading, but fails nothing.
    Notice,
    /// The case fails as it is known to.
    Expected,
    #[default]
    Green,
    Skipped,
}

impl From<Exit> for Attention {
    fn from(exit: Exit) -> Self {
        match exit {
            Exit::Green => Self::Green,
            Exit::Red => Self::Red,
            _ => Self::Fault,
        }
    }
}

pub fn attention(case: &CaseResult, fail_on: FailOn) -> Attention {
    match case.status {
        status if fail_on.is_red(status) => Attention::Red,
        Status::Error => Attention::Fault,
        Status::KnownFailure => Attention::Expected,
        Status::Passed if !case.flaky => Attention::Green,
        Status::Skipped => Attention::Skipped,
        _ => Attention::Notice,
    }
}

pub fn label(case: &CaseResult) -> &'static str {
    if case.flaky && case.status == Status::Passed { "flaky" } else { case.status.label() }
}

#[derive(Debug, Default, Serialize)]
pub struct Overview {
    pub attention: Attention,
    /// The verdict is a word or two, such as `FAILED` or `SAFE`.
    pub verdict: &'static str,
    /// The headline follows the verdict on the first line.
    pub headline: String,
    /// This is the cause of the worst problem, if there is one.
    pub cause: Option<String>,
    /// This suggests the command that the reader is likely to want next.
    pub next_step: Option<String>,
    /// These say where, when and on what it ran.
    pub context: Vec<String>,
    pub seconds: Option<f64>,
    pub tally: Vec<(&'static str, usize)>,
    pub problems: Vec<ProblemGroup>,
    /// Only a comparison has this.
    pub sign_off: Option<SignOff>,
    /// The terminal names only the models, so that the flags that differ stand out.
    #[serde(skip)]
    pub models: Vec<String>,
    /// Each line names a model and its flags.
    pub servers: Vec<String>,
    /// Each line names the probes that ran.
    pub probes: Vec<String>,
    /// Each line says how the two sides of a comparison were set up differently.
    pub differs: Vec<String>,
    /// Each line names a fact or a setting whose value differs between the two sides.
    pub changed_settings: Vec<String>,
    /// Each line names a setting that only one side has.
    pub one_sided_settings: Vec<String>,
    /// These lines on word errors and answers go into the terminal's summary of a comparison.
    #[serde(skip)]
    pub quality_summary: Vec<String>,
    /// These lines on speed go into the terminal's summary. A run has printed its own with each case.
    #[serde(skip)]
    pub speed_summary: Vec<String>,
    /// Each line says what was not checked, why, and in which cases.
    pub not_checked: Vec<String>,
    pub rows: Vec<CaseRow>,
    /// There is one diff for each distinct pair of environments.
    pub package_diffs: Vec<PackageDiff>,
}

/// A row is one case on one kind of hardware.
#[derive(Debug, Default, Serialize)]
pub struct CaseRow {
    pub name: String,
    pub gpu: Option<String>,
    /// The label is the status or the verdict.
    pub label: &'static str,
    pub attention: Attention,
    pub reason: String,
    pub seconds: f64,
    /// This is the fault that `reason` describes.
    pub fault: Option<Fault>,
    pub hint: Option<String>,
    /// This shell command shows the cause.
    pub curl: Option<String>,
    /// These short lines are shown beside the reason.
    pub remarks: Vec<String>,
    pub tested: Tested,
    /// These are NEW's measurements beside OLD's, or a run's beside its baseline's.
    pub numbers: Vec<NumberPair>,
    /// In a comparison, each line says how far the answers of one check moved.
    pub answers: Vec<String>,
    /// Each line gives the speed at one step of a load.
    #[serde(skip)]
    pub speed: Vec<String>,
    /// This is the full result as plain text.
    #[serde(skip)]
    pub text: String,
    #[serde(skip)]
    pub location: Option<(PathBuf, usize)>,
    #[serde(skip)]
    pub earlier_attempts: Vec<String>,
    #[serde(skip)]
    pub not_checked: Vec<Claim>,
}

/// A group is one cause, and every case that has it.
#[derive(Debug, Default, Serialize)]
pub struct ProblemGroup {
    pub label: &'static str,
    pub attention: Attention,
    pub cause: String,
    pub hint: Option<String>,
    pub curl: Option<String>,
    pub remarks: Vec<String>,
    /// These are indexes into the rows. A problem of the whole run has none.
    pub rows: Vec<usize>,
}

#[derive(Debug, Serialize)]
pub struct PackageDiff {
    pub cases: Vec<String>,
    pub changes: Vec<PackageChange>,
}

impl CaseRow {
    /// Returns the case's name, and its GPU if it used one.
    pub fn title(&self) -> String {
        wording::title(&self.name, self.gpu.as_deref())
    }
}

impl ProblemGroup {
    pub fn without_cases(label: &'static str, attention: Attention, cause: &str) -> Self {
        Self { label, attention, cause: cause.to_owned(), ..Default::default() }
    }

    /// Returns a group for each fault of the machine that belongs to no case.
    pub fn errors(causes: &[String]) -> Vec<Self> {
        causes.iter().map(|cause| Self::without_cases("error", Attention::Fault, cause)).collect()
    }
}

impl Overview {
    /// Groups and counts `rows`; `problems` are those that belong to no row.
    pub fn new(exit: Exit, rows: Vec<CaseRow>, mut problems: Vec<ProblemGroup>) -> Self {
        let mut by_cause = BTreeMap::new();
        let mut seen_remarks = HashSet::new();
        for (index, row) in rows.iter().enumerate() {
            if row.attention > Attention::Notice {
                continue;
            }
            let cause = row.fault.as_ref().map_or_else(|| (None, row.reason.clone()), cause_key);
            let position = *by_cause.entry((row.label, cause)).or_insert_with(|| {
                let problem = ProblemGroup::without_cases(row.label, row.attention, &row.reason);
                problems.push(ProblemGroup {
                    hint: row.hint.clone(),
                    curl: row.curl.clone(),
                    ..problem
                });
                problems.len() - 1
            });
            let problem = &mut problems[position];
            problem.rows.push(index);
            for remark in &row.remarks {
                if seen_remarks.insert((position, remark)) {
                    problem.remarks.push(remark.clone());
                }
            }
        }
        let rests_on_no_fault =
            |problem: &ProblemGroup| problem.rows.iter().any(|&row| rows[row].fault.is_none());
        problems.sort_by_cached_key(|problem| {
            (problem.attention, rests_on_no_fault(problem), std::cmp::Reverse(problem.rows.len()))
        });
        let worst = problems.first().filter(|problem| problem.attention <= Attention::Fault);
        let mut overview = Self {
            attention: exit.into(),
            cause: worst.map(|problem| problem.cause.clone()),
            problems,
            not_checked: not_checked_lines(&rows),
            models: shared_lines(&rows, |row| row.tested.model.as_ref()),
            servers: shared_lines(&rows, |row| row.tested.server.as_ref()),
            probes: shared_lines(&rows, |row| row.tested.probes.as_ref()),
            rows,
            ..Default::default()
        };
        let labels = overview.worst_first().into_iter().map(|row| (overview.rows[row].label, row));
        overview.tally =
            grouped(labels).into_iter().map(|(label, rows)| (label, rows.len())).collect();
        overview
    }

    /// Returns the indexes of the rows: those of each problem in turn, then the others.
    pub fn worst_first(&self) -> Vec<usize> {
        let mut others: Vec<usize> = (0..self.rows.len())
            .filter(|&row| self.rows[row].attention > Attention::Notice)
            .collect();
        others.sort_by_key(|&row| self.rows[row].attention);
        self.problems
            .iter()
            .flat_map(|problem| problem.rows.iter().copied())
            .chain(others)
            .collect()
    }

    /// Returns the speed of every step of every load, each after the title of its case.
    pub fn speed_lines(&self) -> Vec<String> {
        let of_row = |row: &CaseRow| {
            row.speed.iter().map(|line| format!("{}: {line}", row.title())).collect::<Vec<_>>()
        };
        self.rows.iter().flat_map(of_row).collect()
    }

    /// Returns the headings of the two sides of each row's numbers.
    pub fn sides(&self) -> [&'static str; 2] {
        if self.sign_off.is_some() { ["OLD", "NEW"] } else { ["Baseline", "This run"] }
    }

    /// Formats the counts, such as `2 failed, 5 passed`.
    pub fn tally_text(&self) -> String {
        let parts: Vec<String> =
            self.tally.iter().map(|(label, count)| format!("{count} {label}")).collect();
        if parts.is_empty() { "no cases".to_owned() } else { parts.join(", ") }
    }

    /// Lists the first few cases that have `problem`.
    pub fn cases_text(&self, problem: &ProblemGroup) -> String {
        listed(problem.rows.iter().map(|&row| self.rows[row].title()), 6)
    }
}

/// Returns each distinct text once. It begins with its cases, unless all that ran have it.
fn shared_lines(rows: &[CaseRow], text_of: fn(&CaseRow) -> Option<&String>) -> Vec<String> {
    let ran = || rows.iter().filter(|row| row.attention != Attention::Skipped);
    let mut cases: BTreeMap<Option<&String>, BTreeSet<String>> = BTreeMap::new();
    for row in ran() {
        cases.entry(text_of(row)).or_default().insert(row.name.clone());
    }
    let is_shared = cases.len() == 1;
    let line = |(text, names): (Option<&String>, BTreeSet<String>)| {
        Some(if is_shared { text?.clone() } else { format!("{}: {}", listed(names, 3), text?) })
    };
    let mut lines: Vec<String> = cases.into_iter().filter_map(line).collect();
    lines.sort();
    lines
}

/// Groups what the rows did not check by what and why, the most widespread first.
fn not_checked_lines(rows: &[CaseRow]) -> Vec<String> {
    let mut groups: BTreeMap<(bool, &str, &str), Vec<usize>> = BTreeMap::new();
    for (index, row) in rows.iter().enumerate() {
        for item in &row.not_checked {
            // One rule of one probe matters least, unless the case owes it.
            let is_minor = item.subject == Subject::Probe && !item.owed;
            let group = groups.entry((is_minor, &item.name, &item.why)).or_default();
            if group.last() != Some(&index) {
                group.push(index);
            }
        }
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|((is_minor, ..), group)| (*is_minor, std::cmp::Reverse(group.len())));
    let line = |((_, name, why), group): ((bool, &str, &str), Vec<usize>)| {
        let cases = listed(group.into_iter().map(|row| rows[row].title()), 3);
        format!("{name} ({cases}): {why}")
    };
    groups.into_iter().map(line).collect()
}

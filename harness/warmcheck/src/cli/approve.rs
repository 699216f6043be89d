//! `warmcheck approve`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use judge::compare::approvals::{apply, open_claims, propose};
use model::support::secrets::Secrets;
use model::support::text::{count, one_line, sanitize};
use model::{Approval, CaseComparison, Claim, Comparison, Conclusion, Exit, Outcome, Signature};
use suite::APPROVALS_FILE;

use super::report::{self, ReportArgs};
use crate::output::err;
use crate::store;

#[derive(Debug, clap::Args)]
pub struct ApproveArgs {
    /// The comparison's folder, or folders that hold comparisons, such as downloaded artifacts
    #[arg(value_name = "COMPARISON", required = true)]
    folders: Vec<PathBuf>,
    /// Why these changes are acceptable
    #[arg(long, value_name = "TEXT")]
    why: String,
    /// Only the claims with this name, or else with this text in their line. A claim that is worse needs it
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    only: Vec<String>,
    /// Who approves [default: Git's user]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
    /// Where the new ticket goes [default: a new folder under .warmcheck/runs]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

/// Exits 0 once the approvals are stored, whatever is still open.
pub fn run(args: ApproveArgs, suite: &Path) -> Result<Exit> {
    let signature = args.signature()?;
    let found = store::find_runs(&args.folders);
    ensure!(found.damaged.is_empty(), "{}", found.damaged[0]);
    ensure!(
        !found.comparisons.is_empty(),
        "{} holds no comparison; give the folder that `warmcheck compare` wrote",
        args.folders[0].display()
    );
    report::verify_out(args.out.as_deref())?;
    let mut comparisons: Vec<_> = found.comparisons.into_iter().map(|it| it.comparison).collect();
    let picks: Vec<_> =
        args.only.iter().map(|text| Pick::of(text, &comparisons)).collect::<Result<_>>()?;

    let mut approvals = store::approvals::load(suite)?.unwrap_or_default();
    let known = approvals.len();
    for comparison in &mut comparisons {
        // What was approved for one runner is not written again for the next.
        *comparison = apply(std::mem::take(comparison), &approvals);
        for case in &comparison.cases {
            let is_picked = |claim: &Claim| match &picks[..] {
                [] => claim.outcome != Outcome::Worse,
                picks => picks.iter().any(|pick| pick.fits(case, claim)),
            };
            approvals.extend(propose(case, is_picked, &signature));
        }
    }
    let added = &approvals[known..];
    if added.is_empty() {
        explain_nothing_added(&comparisons, !picks.is_empty())?;
    } else {
        store::approvals::add(suite, added.to_vec())?;
        print_added(added, suite);
    }
    let ticket =
        ReportArgs { folders: args.folders, require: Vec::new(), issue: None, out: args.out };
    report::run(ticket, suite).map(|_| Exit::Green)
}

impl ApproveArgs {
    fn signature(&self) -> Result<Signature> {
        // The ticket's command has dots here, for the reader to replace.
        ensure!(
            self.why.contains(char::is_alphanumeric),
            "--why gives no reason; say why these changes are acceptable"
        );
        let by = self.by.clone().filter(|name| !name.trim().is_empty()).or_else(git_user);
        Ok(Signature {
            why: Secrets::from_env().mask(self.why.trim()),
            by: by.context("Git knows no user here; say who approves with --by")?,
            when: jiff::Zoned::now().date(),
        })
    }
}

/// One value of `--only`. Letter case and runs of spaces do not count.
enum Pick {
    Name(String),
    PartOfLine(String),
}

impl Pick {
    /// A whole name picks nothing else, so that `test_a` does not approve `test_ab`.
    fn of(text: &str, comparisons: &[Comparison]) -> Result<Self> {
        ensure!(!text.trim().is_empty(), "--only is empty; give a part of the claim's line");
        let picks_any = |pick: &Self| {
            let mut cases = comparisons.iter().flat_map(|comparison| &comparison.cases);
            cases.any(|case| case.claims.iter().any(|it| it.needs_review() && pick.fits(case, it)))
        };
        let picks = [Self::Name(comparable(text)), Self::PartOfLine(comparable(text))];
        picks.into_iter().find(picks_any).with_context(|| {
            format!("no claim that needs a review holds `{text}`; copy a part of its line from the report")
        })
    }

    fn fits(&self, case: &CaseComparison, claim: &Claim) -> bool {
        match self {
            Self::Name(name) => comparable(&claim.name) == *name,
            Self::PartOfLine(part) => {
                let line = format!("{}: {}", case.name, claim.text());
                [&line, &claim.name].iter().any(|text| comparable(text).contains(part))
            }
        }
    }
}

fn comparable(text: &str) -> String {
    one_line(text, usize::MAX).to_lowercase()
}

/// Fails unless there was nothing to approve.
fn explain_nothing_added(comparisons: &[Comparison], has_picks: bool) -> Result<()> {
    let mut cases = comparisons.iter().flat_map(|comparison| &comparison.cases);
    let is_any_open = cases.any(|case| open_claims(case).next().is_some());
    if is_any_open && !has_picks {
        bail!(
            "all that is open is worse, and such a claim is approved only by name; add --only TEXT"
        );
    } else if !is_any_open && comparisons.iter().any(|it| it.conclusion < Conclusion::Review) {
        bail!(
            "a case was not judged, or NEW's model gave no good answer. That is NOT PROVEN at best, \
             which no approval makes green; mend the cause, and compare again"
        );
    }
    err("there is nothing new to approve\n");
    Ok(())
}

fn print_added(added: &[Approval], suite: &Path) {
    let claims = added.iter().flat_map(|it| it.claims.iter().map(|claim| (&it.scope.case, claim)));
    let lines: Vec<String> =
        claims.map(|(case, claim)| one_line(&format!("{case}: {}", claim.says), 200)).collect();
    let (number, file) = (count(lines.len(), "claim"), suite.join(APPROVALS_FILE));
    err(sanitize(&format!("approved {number} in {}:\n  {}\n", file.display(), lines.join("\n  "))));
}

fn git_user() -> Option<String> {
    let said = std::process::Command::new("git").args(["config", "user.name"]).output().ok()?;
    Some(String::from_utf8_lossy(&said.stdout).trim().to_owned()).filter(|name| !name.is_empty())
}

//! `warmcheck approve`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use judge::compare::approvals::{apply, is_named, propose};
use model::support::secrets::Secrets;
use model::support::text::{count, one_line};
use model::{Comparison, Conclusion, Exit, Signature};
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
    /// Only the claims whose line holds this text. A claim that is worse needs it
    #[arg(long, value_name = "TEXT")]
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
    ensure!(!args.why.trim().is_empty(), "--why is empty; say why these changes are acceptable");
    ensure!(
        args.only.iter().all(|text| !text.trim().is_empty()),
        "--only is empty; give a part of the claim's line"
    );
    let found = store::find_runs(&args.folders);
    ensure!(found.damaged.is_empty(), "{}", found.damaged[0]);
    ensure!(
        !found.comparisons.is_empty(),
        "{} holds no comparison; give the folder that `warmcheck compare` wrote",
        args.folders[0].display()
    );
    report::verify_out(args.out.as_deref())?;
    let by = args.by.filter(|name| !name.trim().is_empty()).or_else(git_user);
    let signature = Signature {
        why: Secrets::from_env().mask(args.why.trim()),
        by: by.context("Git knows no user here; say who approves with --by")?,
        when: jiff::Zoned::now().date(),
    };

    let mut approvals = store::approvals::load(suite)?.unwrap_or_default();
    let known = approvals.len();
    let comparisons: Vec<Comparison> =
        found.comparisons.into_iter().map(|stored| stored.comparison).collect();
    for text in &args.only {
        let mut cases = comparisons.iter().flat_map(|comparison| &comparison.cases);
        let fits = cases
            .any(|case| case.claims.iter().any(|it| it.needs_review() && is_named(case, it, text)));
        ensure!(
            fits,
            "no claim that needs a review holds `{text}`; copy a part of its line from the report"
        );
    }
    let mut worst = Conclusion::Safe;
    for comparison in comparisons {
        let comparison = apply(comparison, &approvals);
        worst = worst.min(comparison.conclusion);
        approvals.extend(propose(&comparison, &args.only, &signature));
    }
    let added = approvals.split_off(known);
    let claims: Vec<String> = added
        .iter()
        .flat_map(|it| it.claims.iter().map(|claim| format!("{}: {}", it.scope.case, claim.says)))
        .collect();
    match worst {
        _ if !added.is_empty() => store::approvals::add(suite, added)?,
        Conclusion::NotProven => bail!(
            "the comparison is NOT PROVEN, which no approval can make green; mend its cause, and compare again"
        ),
        Conclusion::NotSafe if args.only.is_empty() => bail!(
            "all that is open is worse, and such a claim is approved only by name; add --only TEXT"
        ),
        _ => {}
    }
    err(format_args!(
        "approved {} in {}",
        count(claims.len(), "claim"),
        suite.join(APPROVALS_FILE).display()
    ));
    claims.iter().for_each(|claim| err(format_args!("  {}", one_line(claim, 200))));
    err("");
    report::run(
        ReportArgs { folders: args.folders, require: Vec::new(), issue: None, out: args.out },
        suite,
    )?;
    Ok(Exit::Green)
}

fn git_user() -> Option<String> {
    let said = std::process::Command::new("git").args(["config", "user.name"]).output().ok()?;
    Some(String::from_utf8_lossy(&said.stdout).trim().to_owned()).filter(|name| !name.is_empty())
}

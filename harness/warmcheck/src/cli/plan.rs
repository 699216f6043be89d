//! Chooses a command's cases, and checks them before anything boots.

use std::collections::HashSet;

use anyhow::Result;
use model::support::text::{count, sanitize};
use runner::execute::reach;
use runner::plan::{PlannedCase, Shard, is_remote};
use suite::Selection;

use super::runtime::runtime;
use crate::output::err;
use crate::workflow::Workspace;

/// Fails, before anything boots, unless each server of `plan` that is running already answers.
pub fn verify_reachable(plan: &[PlannedCase]) -> Result<()> {
    let mut asked = HashSet::new();
    for PlannedCase { case, .. } in plan.iter().filter(|it| is_remote(&it.case)) {
        if asked.insert((&case.engine, case.request_key(), case.request_headers())) {
            runtime()?.block_on(reach(case))?;
        }
    }
    Ok(())
}

/// Plans the selected cases of a shard. A filter that fits nothing is an error. If no case is selected
/// at all, the error is printed and the plan is empty, so that the command exits as one in which no case ran.
pub fn select(
    workspace: &Workspace,
    selection: &Selection,
    shard: Option<Shard>,
) -> Result<Vec<PlannedCase>> {
    let mut plan = workspace.plan(|case| selection.admits(case));
    match selection.verify(&workspace.suite.cases) {
        Err(error) if plan.is_empty() => err(sanitize(&format!("error: {error}"))),
        other => other?,
    }
    let selected = plan.len();
    if let Some(shard) = shard {
        shard.narrow(&mut plan);
        if plan.is_empty() && selected > 0 {
            let (k, n) = shard.numbers();
            let cases = count(selected, "case");
            err(format_args!("shard {k}/{n} is empty, because the selection has only {cases}"));
        }
    }
    Ok(plan)
}

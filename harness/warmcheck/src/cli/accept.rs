//! `warmcheck accept`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use model::Exit;
use model::support::text::{count, sanitize};
use suite::Selection;

use crate::output::out;
use crate::store::snapshots;
use crate::workflow::{self, Accepted};

#[derive(Debug, clap::Args)]
pub struct AcceptArgs {
    /// Only cases whose name contains one of these
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// Take the candidates of these run folders, or of all the run folders inside them
    #[arg(long, value_name = "RUN_DIR", num_args = 1..)]
    from: Vec<PathBuf>,
}

pub fn run(args: AcceptArgs, suite: &Path) -> Result<Exit> {
    let selection = Selection { filters: args.filters, ..Selection::default() };
    let Accepted { paths, candidates } = workflow::accept(suite, &args.from, &selection)?;
    for path in &paths {
        out(sanitize(&format!("accepted {}", suite.join(path).display())));
    }
    let answers = paths.iter().filter(|path| snapshots::is_answers(path)).count();
    out(match (paths.len(), candidates) {
        (0, 0) => "no snapshot is pending. A run with --locked or --engine leaves its own for `accept --from \
                   RUN_DIR`; a warm-up that logged an error leaves none, until `allow` covers it"
            .to_owned(),
        (0, _) => "every candidate equals its snapshot already".to_owned(),
        (all, _) if answers == 0 => format!("{} accepted", count(all, "snapshot")),
        (all, _) if answers == all => format!("{} of answers accepted", count(answers, "baseline")),
        (all, _) => format!("{} accepted, and {} of answers", count(all - answers, "snapshot"), count(answers, "baseline")),
    });
    Ok(Exit::Green)
}

//! `warmcheck explain`.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use model::Exit;
use model::support::secrets::Secrets;

use crate::output::out;

#[derive(Debug, clap::Args)]
pub struct ExplainArgs {
    /// A file, or - for standard input
    #[arg(value_name = "LOG")]
    log: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: ExplainArgs) -> Result<Exit> {
    let is_piped = args.log.as_os_str() == "-";
    if is_piped && std::io::stdin().is_terminal() {
        bail!("nothing is piped in; try `docker logs CONTAINER 2>&1 | warmcheck explain -`");
    }
    let name = if is_piped { "standard input".to_owned() } else { args.log.display().to_string() };
    let report = if is_piped {
        log::read(std::io::stdin().lock())
    } else {
        std::fs::File::open(&args.log).and_then(log::read)
    };
    // The error becomes text, so that a log which cannot be read exits as bad usage whatever the reason.
    let report = report.map_err(|error| anyhow::anyhow!("cannot read {name}: {error}"))?;
    let report = Secrets::from_env().mask_all(&report).context("cannot mask the log's secrets")?;
    out(if args.json {
        serde_json::to_string_pretty(&report)?
    } else {
        log::describe(&report, &name).trim_end().to_owned()
    });
    Ok(Exit::Green)
}

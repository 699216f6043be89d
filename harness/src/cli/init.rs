//! `warmcheck init`.

use std::path::Path;

use anyhow::Result;

use crate::outcome::Exit;
use crate::starter;
use crate::support::output::out;

#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_: Args, suite: &Path) -> Result<Exit> {
    for (path, is_new) in starter::write_suite(suite)? {
        out(format_args!("{} {}", if is_new { "wrote" } else { "kept " }, path.display()));
    }
    let flag = match suite == Path::new("cases") {
        true => String::new(),
        false => format!(" --suite {}", shell_words::quote(&suite.to_string_lossy())),
    };
    out(format_args!(
        "\nNext: warmcheck run{flag}\nThe first run builds vLLM for the CPU, which takes minutes and about 10 GB of disk."
    ));
    Ok(Exit::Green)
}

//! The suite's file of approvals.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use model::Approval;
use model::support::files::write_durably;
use model::support::text::read_text;
use serde::{Deserialize, Serialize};
use suite::APPROVALS_FILE;

const FORMAT: u32 = 1;
const MAX_FILE_BYTES: u64 = 16 << 20;
const HEADING: &str = "\
# What people have looked at, and accepted. `warmcheck approve` adds to this file.
# An approval holds only for its case, its two builds and the values below. A claim with a `cost` is a
# measurement, which may be up to a quarter more on another day. Delete an approval to withdraw it.";

#[derive(Deserialize)]
struct Version {
    schema: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ApprovalsFile {
    #[serde(rename = "schema", skip_serializing)]
    _schema: u32,
    #[serde(default, rename = "approval")]
    approvals: Vec<Approval>,
}

fn text_of(file: &Path) -> Result<String> {
    let text = if file.symlink_metadata().is_ok() {
        read_text(file, MAX_FILE_BYTES)?
    } else {
        String::new()
    };
    Ok(if text.trim().is_empty() { format!("{HEADING}\nschema = {FORMAT}\n") } else { text })
}

/// Returns `None` if there is no suite, as on a machine that only merges reports.
pub fn load(suite: &Path) -> Result<Option<Vec<Approval>>> {
    let file = suite.join(APPROVALS_FILE);
    let approvals =
        parse(&text_of(&file)?).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(suite.is_dir().then_some(approvals))
}

fn parse(text: &str) -> Result<Vec<Approval>> {
    let damaged = |error: toml::de::Error| {
        let line = text[..error.span().map_or(0, |span| span.start)].split('\n').count();
        anyhow!(
            "line {line}: {}; restore the file from Git, or delete that approval",
            error.message().trim()
        )
    };
    let Version { schema } = toml::from_str(text).map_err(damaged)?;
    ensure!(
        schema <= FORMAT,
        "it has schema {schema}, and this warmcheck reads {FORMAT}; upgrade warmcheck"
    );
    let ApprovalsFile { approvals, .. } = toml::from_str(text).map_err(damaged)?;
    for Approval { signature, scope, .. } in &approvals {
        let is_signed = !signature.why.trim().is_empty() && !signature.by.trim().is_empty();
        ensure!(is_signed, "an approval of {} has an empty `why` or `by`; fill it in", scope.case);
    }
    Ok(approvals)
}

/// Adds to the end of the file, so that its comments stay and a diff shows only what is new.
pub fn add(suite: &Path, approvals: Vec<Approval>) -> Result<()> {
    let file = suite.join(APPROVALS_FILE);
    let added = toml::to_string(&ApprovalsFile { _schema: FORMAT, approvals })?;
    write_durably(&file, format!("{}\n\n{added}", text_of(&file)?.trim_end()))
}

//! The files that `init` writes into a project.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use model::support::files::write_durably;
use model::support::places::absolute;
use model::support::text::read_text;
use suite::SUITE_FILE;

use crate::starter::{Written, write};

pub const NEXTEST: &str = include_str!("../templates/nextest.toml");
const ROLE: &str = include_str!("../templates/kubernetes/role.yaml");
const POD: &str = include_str!("../templates/kubernetes/pod.yaml");
const WORKFLOWS: [(&str, &str); 2] = [
    ("warmcheck-nightly.yml", include_str!("../templates/github/nightly.yml")),
    ("warmcheck-pre-upgrade.yml", include_str!("../templates/github/pre-upgrade.yml")),
];

/// Writes the workflows for `suite`, taking this folder as the repository's root.
pub fn write_workflows(suite: &Path) -> Result<Vec<Written>> {
    let (whole, root) = (absolute(suite), absolute(Path::new(".")));
    let relative = whole.strip_prefix(&root).unwrap_or(&whole).to_string_lossy();
    ensure!(!relative.contains("${{"), "GitHub would evaluate the name {relative}; rename it");
    // A JSON string is a YAML one.
    let quoted = serde_json::to_string(if relative.is_empty() { "." } else { &relative })?;
    let fitted = |(name, text): &(&str, &str)| {
        let text =
            text.replace("WARMCHECK_SUITE: \"cases\"", &format!("WARMCHECK_SUITE: {quoted}"));
        write(Path::new(".github/workflows").join(name), &text)
    };
    WORKFLOWS.iter().map(fitted).collect()
}

pub fn write_nextest_profile() -> Result<Written> {
    write(".config/nextest.toml".into(), NEXTEST)
}

/// Writes the Role and the Pod template into `suite`.
pub fn write_kubernetes(suite: &Path) -> Result<[Written; 2]> {
    Ok([write(suite.join("role.yaml"), ROLE)?, write(suite.join("pod.yaml"), POD)?])
}

/// Adds `[kubernetes]` to the suite's settings unless they have it, and says whether it did.
pub fn name_pod_template(suite: &Path) -> Result<bool> {
    let path = suite.join(SUITE_FILE);
    let before = if path.exists() { read_text(&path, 1 << 20)? } else { String::new() };
    let Ok(settings) = before.parse::<toml::Table>() else {
        bail!("{} is not valid TOML; `warmcheck list` says where", path.display());
    };
    if settings.contains_key("kubernetes") {
        return Ok(false);
    }
    let gap = if before.is_empty() { "" } else { "\n" };
    write_durably(&path, format!("{before}{gap}[kubernetes]\ntemplate = \"pod.yaml\"\n"))?;
    Ok(true)
}

//! GitHub Actions' workflow commands: ours, and none that a server could slip in.

use std::path::Path;

use model::support::text::sanitize;

use super::overview::{Attention, Overview};

const MESSAGE_LIMIT: usize = 4000;

/// Breaks up what a runner would obey: `::name::` at a line's start, `##[name]` anywhere in it.
pub fn defuse(line: &str) -> String {
    let line = line.replace("##[", "## [");
    if line.trim_start().starts_with("::") { line.replacen("::", ": :", 1) } else { line }
}

/// Returns one annotation for each problem. `here` is the current folder relative to the
/// repository's root, where GitHub's paths start.
pub fn annotations(overview: &Overview, here: &Path) -> String {
    let mut commands = String::new();
    for problem in &overview.problems {
        let level = if problem.attention <= Attention::Fault { "error" } else { "warning" };
        let row = problem.rows.first().map(|&row| &overview.rows[row]);
        let location = row.and_then(|row| row.location.as_ref()).map(|(file, line)| {
            let file: std::path::PathBuf = here.join(file.strip_prefix(".").unwrap_or(file));
            format!("file={},line={line},", property(&file.to_string_lossy()))
        });
        let title =
            property(format!("{} {}", problem.label, overview.cases_text(problem)).trim_end());
        let message: String =
            row.map_or(&problem.cause, |row| &row.text).chars().take(MESSAGE_LIMIT).collect();
        commands += &format!(
            "::{level} {}title={title}::{}\n",
            location.unwrap_or_default(),
            data(message.trim_end())
        );
    }
    commands
}

fn data(text: &str) -> String {
    sanitize(text).replace("##[", "## [").replace('%', "%25").replace('\n', "%0A")
}

fn property(text: &str) -> String {
    data(text).replace(':', "%3A").replace(',', "%2C")
}

//! Lines for a terminal or a CI log, and the closing summary.

use console::Style;
use model::support::text::{count, listed, one_line, sanitize};
use model::{PackageChange, Signature};

use super::overview::{Attention, Overview};
use super::sign_off::SignedClaims;
use super::{github, wording};

/// Untrusted text is cut to this length. The rest is in the log and in `report.json`.
pub const LINE_LIMIT: usize = 400;
const PROBLEMS_SHOWN: usize = 12;
const REMARKS_SHOWN: usize = 5;
const NOT_CHECKED_SHOWN: usize = 8;
const DIFFERENCES_SHOWN: usize = 8;
const SUSPECTS_SHOWN: usize = 8;

/// Collects text that cannot steer a terminal or a CI runner, whatever is put in.
pub struct TextBuilder {
    text: String,
    colour: bool,
}

impl TextBuilder {
    pub fn plain() -> Self {
        Self { text: String::new(), colour: false }
    }

    pub fn for_stdout() -> Self {
        Self { colour: console::colors_enabled(), ..Self::plain() }
    }

    pub fn for_stderr() -> Self {
        Self { colour: console::colors_enabled_stderr(), ..Self::plain() }
    }

    pub fn push(&mut self, line: &str) {
        self.styled(&[(Style::new(), line)]);
    }

    pub fn dim(&mut self, line: &str) {
        self.styled(&[(Style::new().dim(), line)]);
    }

    /// Adds one line that has several styles.
    pub fn styled(&mut self, parts: &[(Style, &str)]) {
        let mut line = String::new();
        for (style, part) in parts {
            line += &style.apply_to(sanitize(part)).force_styling(self.colour).to_string();
        }
        for line in line.split('\n') {
            self.text += github::defuse(line).trim_end();
            self.text.push('\n');
        }
    }

    pub fn finish(self) -> String {
        self.text
    }
}

pub fn style(attention: Attention) -> Style {
    let bold = Style::new().bold();
    match attention {
        Attention::Red => bold.red(),
        Attention::Fault => bold.magenta(),
        Attention::Notice => bold.yellow(),
        Attention::Expected => bold.cyan(),
        Attention::Green => bold.green(),
        Attention::Skipped => Style::new().dim(),
    }
}

/// Writes the verdict and its cause, and then each problem once.
pub fn summary(overview: &Overview, mut lines: TextBuilder) -> String {
    let cause = overview.cause.as_ref().map(|cause| format!(": {}", one_line(cause, LINE_LIMIT)));
    let headline =
        format!(": {}{}", one_line(&overview.headline, LINE_LIMIT), cause.unwrap_or_default());
    lines.styled(&[(style(overview.attention), overview.verdict), (Style::new(), &headline)]);
    if let Some(sign_off) = &overview.sign_off {
        list(&mut lines, "  model: ", &overview.models, DIFFERENCES_SHOWN);
        list(&mut lines, "  differs: ", &overview.differs, DIFFERENCES_SHOWN);
        list(&mut lines, "  tolerance: ", &sign_off.tolerances, DIFFERENCES_SHOWN);
        list(&mut lines, "  ", &overview.quality_summary, DIFFERENCES_SHOWN);
    }

    for problem in overview.problems.iter().take(PROBLEMS_SHOWN) {
        let cause = one_line(&problem.cause, LINE_LIMIT);
        let cases = overview.cases_text(problem);
        let is_in_headline = overview.cause.as_ref() == Some(&problem.cause);
        if cases.is_empty() && is_in_headline {
            continue;
        }
        let subject = if cases.is_empty() { format!(": {cause}") } else { format!(" {cases}") };
        lines.push("");
        lines.styled(&[
            (style(problem.attention), &format!("  {}", problem.label)),
            (Style::new().bold(), &subject),
        ]);
        if !cases.is_empty() && !is_in_headline {
            lines.push(&format!("    {cause}"));
        }
        if let Some(hint) = &problem.hint {
            lines.push(&format!("    hint: {}", one_line(hint, 2 * LINE_LIMIT)));
        }
        if let Some(curl) = &problem.curl {
            lines.dim(&format!("    {curl}"));
        }
        for remark in problem.remarks.iter().take(REMARKS_SHOWN) {
            lines.push(&format!("    - {}", one_line(remark, LINE_LIMIT / 2)));
        }
        count_omitted(&mut lines, "    - ", problem.remarks.len(), REMARKS_SHOWN);
    }
    count_omitted(&mut lines, "\n  ", overview.problems.len(), PROBLEMS_SHOWN);

    let approvals = overview.sign_off.as_ref().map_or(&[][..], |it| &it.approvals);
    for SignedClaims { signature: Signature { why, by, when }, claims } in approvals {
        lines.push("");
        let signed = one_line(&format!("by {by} on {when}: {why}"), LINE_LIMIT);
        lines.styled(&[(style(Attention::Expected), "  approved "), (Style::new(), &signed)]);
        list(&mut lines, "    - ", claims, REMARKS_SHOWN);
    }
    if let Some(diff) = overview.package_diffs.first() {
        lines.push("");
        if overview.package_diffs.len() > 1 {
            lines.push(&format!("  under {}:", listed(diff.cases.clone(), 3)));
        }
        packages(&mut lines, &diff.changes, "  ");
    }
    if !overview.problems.is_empty() || !overview.package_diffs.is_empty() || !approvals.is_empty()
    {
        lines.push("");
    }
    list(&mut lines, "  ", &overview.speed_summary, REMARKS_SHOWN);
    list(&mut lines, "  not checked: ", &overview.not_checked, NOT_CHECKED_SHOWN);
    if let Some(sign_off) = &overview.sign_off {
        list(&mut lines, "  unused approval: ", &sign_off.unused_approvals, REMARKS_SHOWN);
        if let Some(command) = &sign_off.command {
            lines.push(&format!("  if this is acceptable: {command}"));
        }
    }
    if let Some(step) = &overview.next_step {
        lines.push(&format!("  {step}"));
    }
    if !overview.context.is_empty() {
        lines.dim(&format!("  {}", one_line(&overview.context.join(" | "), LINE_LIMIT)));
    }
    lines.finish()
}

/// Writes the first `shown` of `items`, each after `start`.
fn list(lines: &mut TextBuilder, start: &str, items: &[String], shown: usize) {
    for item in items.iter().take(shown) {
        lines.push(&format!("{start}{}", one_line(item, LINE_LIMIT)));
    }
    count_omitted(lines, &start[..start.len() - start.trim_start().len()], items.len(), shown);
}

/// Says how much was left out, if anything was.
pub fn count_omitted(lines: &mut TextBuilder, indent: &str, total: usize, shown: usize) {
    if total > shown {
        lines.dim(&format!("{indent}and {} more in {}", total - shown, crate::store::files::PAGE));
    }
}

pub fn packages(lines: &mut TextBuilder, changes: &[PackageChange], indent: &str) {
    if changes.is_empty() {
        return;
    }
    let suspects =
        changes.iter().take(SUSPECTS_SHOWN).take_while(|each| each.role.is_suspect()).count();
    let order = if suspects > 0 { ", the likely suspects first" } else { "" };
    lines.push(&format!("{indent}{} changed{order}:", count(changes.len(), "package")));
    let (suspects, others) = changes.split_at(suspects);
    for suspect in suspects {
        lines.push(&format!("{indent}  {}", wording::package(suspect)));
    }
    if !others.is_empty() {
        lines.dim(&format!("{indent}  {}", listed(others.iter().map(wording::package), 3)));
    }
}

//! `summary.md`, for a pull request or a job summary. A comparison's is the ticket.

mod escape;

use escape::{block, code, escape, long_code, long_text};
use model::Signature;
use model::support::text::{count, duration, listed, one_line};

use super::grid::Grid;
use super::overview::{Attention, CaseRow, Overview, PackageDiff, ProblemGroup};
use super::sign_off::{SignOff, SignedClaims};
use super::text::LINE_LIMIT;
use super::{tested, wording};
use crate::store::files;

/// GitHub refuses a comment of more than 65,536 characters.
const SIZE_LIMIT: usize = 60_000;
const REMARKS_SHOWN: usize = 10;
const DETAIL_LINES_SHOWN: usize = 30;
const LIST_LINES_SHOWN: usize = 20;
const TABLE_LINES_SHOWN: usize = 100;
const PACKAGES_SHOWN: usize = 15;

pub fn render(overview: &Overview) -> String {
    let cause =
        overview.cause.as_deref().map(|cause| format!(": {}", code(cause))).unwrap_or_default();
    let context: Vec<String> = overview.context.iter().map(|part| escape(part)).collect();
    let mut page = format!(
        "{} **{}**: {}{cause}\n\n{}\n",
        mark(overview.attention),
        overview.verdict,
        escape(&overview.headline),
        context.join(" · ")
    );
    let rows: Vec<&CaseRow> =
        overview.worst_first().into_iter().map(|row| &overview.rows[row]).collect();
    let table_head = "\n| Case | Hardware | Result | Time | Reason |\n|---|---|---|--:|---|\n";

    let mut opening = vec![
        section(
            "Model and flags",
            bullets(&overview.servers, LIST_LINES_SHOWN, |it| long_code(it)),
        ),
        list("What differs", &overview.differs),
    ];
    opening.extend(overview.sign_off.iter().flat_map(sign_off));
    opening.push(what_was_tested(overview, &rows));
    opening.extend(overview.sign_off.is_some().then(|| grid(overview)));
    let parts =
        opening.into_iter().chain(overview.problems.iter().map(|each| problem(overview, each)));
    let answers =
        rows.iter().flat_map(|row| row.answers.iter().map(|it| format!("{}: {it}", row.title())));
    let changed_settings = bullets(&overview.changed_settings, TABLE_LINES_SHOWN, |it| code(it));
    let parts = parts.chain([
        list("Not checked", &overview.not_checked),
        section("Settings that changed", changed_settings),
        list("Answers", &answers.collect::<Vec<_>>()),
        list("Speed", &overview.speed_lines()),
        numbers(overview, &rows),
    ]);
    let parts = parts.chain(overview.package_diffs.iter().map(packages));
    let parts = parts
        .chain(rows.first().map(|_| table_head.to_owned()))
        .chain(rows.iter().map(|row| table_row(row)))
        .chain([folded("Settings that only one side has", &overview.one_sided_settings)]);
    for part in parts {
        if page.len() + part.len() > SIZE_LIMIT {
            return page + &format!("\nThe rest is in {}.\n", files::PAGE);
        }
        page += &part;
    }
    page
}

/// This stands near the top, where no limit on the ticket's size can cut it off.
fn sign_off(sign_off: &SignOff) -> [String; 4] {
    let signed =
        |SignedClaims { signature: Signature { why, by, when }, claims }: &SignedClaims| {
            let claims = bullets(claims, LIST_LINES_SHOWN, |claim| code(claim));
            format!("By {} on {when}: {}\n\n{claims}", code(by), long_text(why))
        };
    let how = |command: &String| {
        format!(
            "If what this ticket shows is acceptable, put your reason in place of the dots:\n{}",
            block(command)
        )
    };
    [
        list("Tolerances that are not the default", &sign_off.tolerances),
        section("Approved", Vec::from_iter(sign_off.approvals.iter().map(signed)).join("\n")),
        list("Unused approvals", &sign_off.unused_approvals),
        section("To approve", sign_off.command.as_ref().map(how).unwrap_or_default()),
    ]
}

fn what_was_tested(overview: &Overview, rows: &[&CaseRow]) -> String {
    let head = ["Case", "Result"].into_iter().chain(tested::COLUMNS.map(|(title, _)| title));
    let line = |row: &&CaseRow| {
        let mut cells =
            vec![escape(&row.title()), format!("{} {}", mark(row.attention), row.label)];
        cells.extend(
            row.tested.cells.iter().map(|it| format!("{} {}", mark(it.attention), it.text)),
        );
        cells.resize(2 + tested::COLUMNS.len(), "–".to_owned());
        cells
    };
    let table =
        table("What was tested", head.map(escape).collect(), rows.iter().map(line).collect());
    if overview.probes.is_empty() {
        return table;
    }
    let probes = bullets(&overview.probes, LIST_LINES_SHOWN, |line| escape(line));
    format!("{table}\nThese probes ran:\n\n{probes}")
}

fn grid(overview: &Overview) -> String {
    let Grid { columns, lines } = Grid::of(overview, &overview.worst_first());
    if columns.len() < 2 {
        return String::new();
    }
    let cell = |rows: Vec<usize>| match rows.first().map(|&row| &overview.rows[row]) {
        Some(row) => format!("{} {}", mark(row.attention), row.label),
        None => "–".to_owned(),
    };
    let head = ["Case"].into_iter().chain(columns).map(escape).collect();
    let line = |(name, cells): (&str, Vec<Vec<usize>>)| {
        [escape(name)].into_iter().chain(cells.into_iter().map(cell)).collect()
    };
    table("Cases by hardware", head, lines.into_iter().map(line).collect())
}

fn numbers(overview: &Overview, rows: &[&CaseRow]) -> String {
    let mut head = [["Case", "Measure"], overview.sides()].concat();
    if rows.iter().flat_map(|row| &row.numbers).any(|pair| pair.visible_loss.is_some()) {
        head.push("Smallest loss that would show");
    }
    let mut lines = Vec::new();
    for row in rows {
        for pair in &row.numbers {
            let visible_loss = pair.visible_loss.clone().unwrap_or_default();
            let cells = [
                escape(&row.title()),
                code(&pair.what),
                escape(&pair.old),
                escape(&pair.new),
                visible_loss,
            ];
            lines.push(cells[..head.len()].to_vec());
        }
    }
    table("Numbers", head.into_iter().map(String::from).collect(), lines)
}

/// The cells are escaped already.
fn table(title: &str, head: Vec<String>, lines: Vec<Vec<String>>) -> String {
    if lines.is_empty() {
        return String::new();
    }
    let mut text =
        format!("\n### {title}\n\n| {} |\n|{}\n", head.join(" | "), "---|".repeat(head.len()));
    for cells in lines.iter().take(TABLE_LINES_SHOWN) {
        text += &format!("| {} |\n", cells.join(" | "));
    }
    if lines.len() > TABLE_LINES_SHOWN {
        text += &format!("\n{} more are in {}.\n", lines.len() - TABLE_LINES_SHOWN, files::PAGE);
    }
    text
}

fn problem(overview: &Overview, problem: &ProblemGroup) -> String {
    let cases = escape(&overview.cases_text(problem));
    let subject = if cases.is_empty() { cases } else { format!(": {cases}") };
    let mut text = format!(
        "\n### {} {}{subject}\n\n{}\n",
        mark(problem.attention),
        problem.label,
        code(&problem.cause)
    );
    if let Some(hint) = &problem.hint {
        text += &format!("\nHint: {}\n", escape(hint));
    }
    if let Some(curl) = &problem.curl {
        text += &block(curl);
    }
    let details =
        problem.rows.first().map(|&row| overview.rows[row].text.as_str()).unwrap_or_default();
    if !problem.remarks.is_empty() {
        text.push('\n');
    }
    text += &bullets(&problem.remarks, REMARKS_SHOWN, |remark| code(remark));
    let mut details: Vec<String> = details.lines().map(str::to_owned).collect();
    if details.len() > DETAIL_LINES_SHOWN {
        details.splice(DETAIL_LINES_SHOWN.., [format!("The rest is in {}.", files::PAGE)]);
    }
    if details.len() > 1 {
        let details = block(&details.join("\n"));
        text += &format!("\n<details><summary>Details</summary>\n{details}\n</details>\n");
    }
    text
}

fn section(title: &str, body: String) -> String {
    if body.is_empty() { body } else { format!("\n### {title}\n\n{body}") }
}

fn list(title: &str, lines: &[String]) -> String {
    section(title, bullets(lines, LIST_LINES_SHOWN, |line| code(line)))
}

fn folded(title: &str, lines: &[String]) -> String {
    if lines.is_empty() {
        return String::new();
    }
    let items = bullets(lines, TABLE_LINES_SHOWN, |line| code(line));
    format!("\n<details><summary>{title} ({})</summary>\n\n{items}\n</details>\n", lines.len())
}

/// Lists the first `shown` items, and counts the rest.
fn bullets<T>(items: &[T], shown: usize, markdown: impl Fn(&T) -> String) -> String {
    let mut text = String::new();
    for item in items.iter().take(shown) {
        text += &format!("- {}\n", markdown(item));
    }
    if items.len() > shown {
        text += &format!("- and {} more\n", items.len() - shown);
    }
    text
}

fn packages(diff: &PackageDiff) -> String {
    let cases = escape(&listed(diff.cases.clone(), 3));
    let changes = bullets(&diff.changes, PACKAGES_SHOWN, |change| {
        let emphasis = if change.role.is_suspect() { "**" } else { "" };
        format!("{emphasis}{}{emphasis}", escape(&wording::package(change)))
    });
    format!("\n### {} changed under {cases}\n\n{changes}", count(diff.changes.len(), "package"))
}

fn table_row(row: &CaseRow) -> String {
    let no_gpu =
        if matches!(row.attention, Attention::Skipped | Attention::Fault) { "" } else { "cpu" };
    let reason = one_line(&row.reason, LINE_LIMIT / 2);
    format!(
        "| {} | {} | {} {} | {} | {} |\n",
        escape(&row.name),
        escape(row.gpu.as_deref().unwrap_or(no_gpu)),
        mark(row.attention),
        row.label,
        if row.attention == Attention::Skipped { String::new() } else { duration(row.seconds) },
        if row.attention == Attention::Green { escape(&reason) } else { code(&reason) },
    )
}

fn mark(attention: Attention) -> &'static str {
    match attention {
        Attention::Red => "❌",
        Attention::Fault => "🚧",
        Attention::Notice => "⚠️",
        Attention::Expected => "☑️",
        Attention::Green => "✅",
        Attention::Skipped => "➖",
    }
}

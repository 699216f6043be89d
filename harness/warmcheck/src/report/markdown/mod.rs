//! `summary.md`, for a pull request or a job summary.

use model::support::text::{count, duration, listed, one_line};

use super::grid::Grid;
use super::overview::{Attention, CaseRow, Overview, PackageDiff, ProblemGroup};
use super::text::LINE_LIMIT;
use super::wording;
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
    let head = format!(
        "{} **{}**: {}{cause}\n\n{}\n",
        mark(overview.attention),
        overview.verdict,
        escape(&overview.headline),
        context.join(" · ")
    );
    let rows: Vec<&CaseRow> =
        overview.worst_first().into_iter().map(|row| &overview.rows[row]).collect();
    let table_head = "\n| Case | Hardware | Result | Time | Reason |\n|---|---|---|--:|---|\n";

    let mut page = head;
    let is_comparison = !overview.differs.is_empty();
    let opening = [
        list("What differs", &overview.differs),
        if is_comparison { grid(overview) } else { String::new() },
    ];
    let parts =
        opening.into_iter().chain(overview.problems.iter().map(|each| problem(overview, each)));
    let answers =
        rows.iter().flat_map(|row| row.answers.iter().map(|it| format!("{}: {it}", row.title())));
    let parts = parts.chain([
        long_list("Settings that changed", &overview.changed_settings),
        list("Not checked", &overview.not_checked),
        list("Answers", &answers.collect::<Vec<_>>()),
        list("Speed", &overview.speed_lines()),
        numbers(&rows),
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

fn grid(overview: &Overview) -> String {
    let Grid { columns, lines } = Grid::of(overview, &overview.worst_first());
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

fn numbers(rows: &[&CaseRow]) -> String {
    let mut lines = Vec::new();
    for row in rows {
        for pair in &row.numbers {
            lines.push(vec![
                escape(&row.title()),
                code(&pair.what),
                escape(&pair.old),
                escape(&pair.new),
            ]);
        }
    }
    table("Numbers", ["Case", "Measure", "OLD", "NEW"].map(String::from).into(), lines)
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
        text += &format!("\n<pre>\n{}\n</pre>\n", entities(curl));
    }
    let details =
        problem.rows.first().map(|&row| overview.rows[row].text.as_str()).unwrap_or_default();
    if !problem.remarks.is_empty() {
        text.push('\n');
    }
    text += &bullets(&problem.remarks, REMARKS_SHOWN, |remark| code(remark));
    let details = details.lines().collect::<Vec<_>>();
    let length = details.len();
    if length > 1 {
        let mut details: Vec<String> =
            details.iter().take(DETAIL_LINES_SHOWN).map(|line| entities(line)).collect();
        if length > DETAIL_LINES_SHOWN {
            details.push(format!("The rest is in {}.", files::PAGE));
        }
        // An HTML block that starts with `pre` runs to its closing tag, with no Markdown inside.
        text += &format!(
            "\n<details><summary>Details</summary>\n\n<pre>\n{}\n</pre>\n\n</details>\n",
            details.join("\n")
        );
    }
    text
}

fn list(title: &str, lines: &[String]) -> String {
    if lines.is_empty() {
        return String::new();
    }
    format!("\n### {title}\n\n{}", bullets(lines, LIST_LINES_SHOWN, |line| code(line)))
}

fn long_list(title: &str, lines: &[String]) -> String {
    if lines.is_empty() {
        return String::new();
    }
    format!("\n### {title}\n\n{}", bullets(lines, TABLE_LINES_SHOWN, |line| code(line)))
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
    let no_gpu = if row.attention == Attention::Skipped || row.attention == Attention::Fault {
        ""
    } else {
        "cpu"
    };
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

/// Wraps text in `code`, where GitHub makes no mention of `@name` and no link of `#123`.
fn code(text: &str) -> String {
    format!("<code>{}</code>", escape(text))
}

/// Returns one line that forms no tag, link, emphasis, formula or table cell.
fn escape(text: &str) -> String {
    let characters: Vec<char> = entities(&one_line(text, LINE_LIMIT)).chars().collect();
    let mut escaped = String::new();
    for (index, &character) in characters.iter().enumerate() {
        let (before, after) = (&characters[..index], &characters[index + 1..]);
        let in_a_word = before.last().is_some_and(|c| c.is_alphanumeric())
            && after.first().is_some_and(|c| c.is_alphanumeric());
        let special = match character {
            '\\' | '`' | '*' | '[' | ']' | '|' | '~' | '$' | '#' => true,
            '_' => !in_a_word,
            ':' => after.starts_with(&['/', '/']),
            '.' => before.ends_with(&['w', 'w', 'w']),
            _ => false,
        };
        if special {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

/// Escapes HTML. The `>` of an arrow stays, since alone it closes nothing.
fn entities(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace(" -&gt; ", " -> ")
}

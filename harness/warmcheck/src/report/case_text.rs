//! One case as text: the cause on line one, then what is needed to act on it.

use std::path::Path;

use console::{Alignment as Padding, Style, measure_text_width, pad_str};
use model::support::text::{duration, one_line};
use model::{
    Alignment, BaselineFile, CaseResult, CheckResult, Claim, FailOn, FaultStage, Status, case_files,
};

use super::overview::{Attention, attention, label};
use super::text::{LINE_LIMIT, TextBuilder, count_omitted, style};
use super::{load_text, wording};

const ITEMS_SHOWN: usize = 10;
const CLIPS_SHOWN: usize = 3;
const ALIGNMENT_WIDTH: usize = 84;
const ALIGNMENT_ROWS_SHOWN: usize = 4;
/// A longer command would bury the rest, and a cut one would not run.
const CURL_LIMIT: usize = 2000;

pub fn case_text(case: &CaseResult, run_folder: &Path) -> String {
    render(case, run_folder, TextBuilder::plain())
}

pub fn render(case: &CaseResult, run_folder: &Path, mut lines: TextBuilder) -> String {
    let attention = attention(case, FailOn::default());
    let title = one_line(&wording::title(&case.name, case.gpu.as_deref()), LINE_LIMIT);
    let reason = one_line(&case.reason, LINE_LIMIT);
    let reason = if reason.is_empty() { reason } else { format!(": {reason}") };
    let took = if attention == Attention::Skipped {
        String::new()
    } else {
        format!(" ({})", duration(case.seconds))
    };
    lines.styled(&[
        (style(attention), label(case)),
        (Style::new().bold(), &format!(" {title}")),
        (Style::new(), &reason),
        (Style::new().dim(), &took),
    ]);

    if attention <= Attention::Fault {
        cause(&mut lines, case, run_folder);
        let failed: Vec<&CheckResult> = case.checks.iter().filter(|check| !check.passed).collect();
        for check in failed.iter().take(ITEMS_SHOWN) {
            failed_check(&mut lines, case, check, run_folder);
        }
        count_omitted(&mut lines, "    ", failed.len(), ITEMS_SHOWN);
    }
    for line in load_text::of_result(case) {
        lines.push(&format!("    {}", one_line(&line, LINE_LIMIT)));
    }
    changes(&mut lines, case, run_folder);
    for (number, reason) in (1..).zip(&case.earlier_attempts) {
        lines.dim(&format!("    attempt {number} failed: {}", one_line(reason, LINE_LIMIT)));
    }
    for note in &case.notes {
        lines.dim(&format!("    note: {}", one_line(note, LINE_LIMIT)));
    }
    lines.finish()
}

fn cause(lines: &mut TextBuilder, case: &CaseResult, run_folder: &Path) {
    if let Some(hint) = &case.hint {
        lines.push(&format!("    hint: {}", one_line(hint, 2 * LINE_LIMIT)));
    }
    if let Some(log) =
        wording::case_file(case, case_files::SERVER_LOG).filter(|_| case.log.is_some())
    {
        let line = wording::cause_line(case).map(|line| format!(":{line}")).unwrap_or_default();
        lines.push(&format!("    log: {}{line}", run_folder.join(log).display()));
    }
    let others: Vec<_> = case
        .faults
        .iter()
        .filter(|fault| fault.stage != FaultStage::Check && Some(*fault) != wording::cause(case))
        .collect();
    for fault in others.iter().take(ITEMS_SHOWN) {
        let line = fault.log_line.map(|line| format!(" (log line {line})")).unwrap_or_default();
        lines.push(&format!("    also: {}{line}", one_line(&fault.text(), LINE_LIMIT)));
    }
    count_omitted(lines, "    ", others.len(), ITEMS_SHOWN);
}

fn failed_check(
    lines: &mut TextBuilder,
    case: &CaseResult,
    check: &CheckResult,
    run_folder: &Path,
) {
    let problem = check.problem.as_deref().unwrap_or("failed");
    lines.styled(&[
        (Style::new().red(), &format!("    {}", one_line(&check.name, LINE_LIMIT))),
        (Style::new(), &format!(": {}", one_line(problem, LINE_LIMIT))),
    ]);
    for problem in &check.further_problems {
        lines.push(&format!("      also: {}", one_line(problem, LINE_LIMIT)));
    }
    let failed_tests =
        Vec::from_iter(check.tests.iter().filter_map(|it| Some((&it.name, it.failure.as_ref()?))));
    for (test, failure) in failed_tests.iter().take(ITEMS_SHOWN) {
        lines.push(&format!("      {}", one_line(&format!("{test}: {failure}"), LINE_LIMIT)));
    }
    count_omitted(lines, "      ", failed_tests.len(), ITEMS_SHOWN);
    if let Some(file) = wording::output_file(check).and_then(|it| wording::case_file(case, it)) {
        lines.push(&format!("      output: {}", run_folder.join(file).display()));
    }
    lines.dim(&format!("      at {}:{}", case.file.display(), check.line.max(1)));
    for (what, text) in [("expected:", &check.expected), ("actual:  ", &check.actual)] {
        if let Some(text) = text {
            let text = one_line(text, LINE_LIMIT);
            lines.push(&format!(
                "      {what} {}",
                if text.is_empty() { "(nothing)" } else { &text }
            ));
        }
    }
    for alignment in check.alignments.iter().take(CLIPS_SHOWN) {
        aligned_words(lines, alignment);
    }
    match &check.curl {
        Some(curl) if curl.len() <= CURL_LIMIT => lines.dim(&format!("      {curl}")),
        Some(_) => lines.dim(&format!("      the request is in {}", case_files::REPRODUCE)),
        None => {}
    }
}

/// Writes the reference above the transcript, word over word, with carets under the errors.
fn aligned_words(lines: &mut TextBuilder, alignment: &Alignment) {
    let mut rows: Vec<[String; 3]> = Vec::new();
    for (expected, heard) in &alignment.words {
        let shown = |word: &Option<String>| one_line(word.as_deref().unwrap_or("*"), 40);
        let mark = if expected == heard { " " } else { "^" };
        let (expected, heard) = (shown(expected), shown(heard));
        let width = measure_text_width(&expected).max(measure_text_width(&heard));
        if rows.last().is_none_or(|row| measure_text_width(&row[0]) + width > ALIGNMENT_WIDTH) {
            rows.push(Default::default());
        }
        for (line, cell) in
            rows.last_mut().into_iter().flatten().zip([expected, heard, mark.repeat(width)])
        {
            *line += &pad_str(&cell, width + 1, Padding::Left, None);
        }
    }
    rows.retain(|[_, _, marks]| marks.contains('^'));
    lines.push(&format!("      {}:", one_line(&alignment.clip, LINE_LIMIT)));
    for [expected, heard, marks] in rows.iter().take(ALIGNMENT_ROWS_SHOWN) {
        lines.push(&format!("        said:  {expected}"));
        lines.push(&format!("        heard: {heard}"));
        lines.styled(&[(Style::new().red(), &format!("               {}", marks.trim_end()))]);
    }
    count_omitted(lines, "        ", rows.len(), ALIGNMENT_ROWS_SHOWN);
}

/// Lists how the warm-up and the answers differ from what the suite has stored.
fn changes(lines: &mut TextBuilder, case: &CaseResult, run_folder: &Path) {
    if case.status == Status::KnownFailure {
        return;
    }
    let mut list = |title: String, changes: Vec<&Claim>| {
        if !changes.is_empty() {
            lines.push(&format!("    {title}:"));
        }
        for change in changes.iter().take(ITEMS_SHOWN) {
            lines.styled(&[(
                Style::new().yellow(),
                &format!("      {}", one_line(&change.why, LINE_LIMIT)),
            )]);
            if let Some(curl) = &change.curl {
                lines.dim(&format!("        {curl}"));
            }
        }
        count_omitted(lines, "      ", changes.len(), ITEMS_SHOWN);
    };
    let changes = |file| case.differences_from(file).collect::<Vec<_>>();
    let mut can_accept = false;
    if let Some(snapshot) = &case.snapshot {
        let changes = changes(BaselineFile::Snapshot);
        can_accept |= snapshot.candidate && (case.status == Status::Changed || !changes.is_empty());
        list(format!("the warm-up differs from {}", snapshot.path.display()), changes);
    }
    if let Some(answers) = &case.answer_baseline {
        let changes = changes(BaselineFile::Answers);
        can_accept |= answers.candidate && !changes.is_empty();
        list(format!("the answers differ from {}", answers.path.display()), changes);
    }
    if can_accept {
        lines.push(&format!("    if that is right: {}", wording::accept_command(run_folder)));
    }
}

//! A log's report for people: the cause first, and all on one screen.

use console::style;
use model::support::text::{count, duration, one_line};
use model::{
    EarlierFailures, Finding, KV_CACHE_TOKENS, LogOutcome, LogReport, Phase, RootCause, Severity,
};

use super::traceback::is_stray_exception;
use super::wording::facts::LAYER_FACTS;
use super::wording::frames::short_path;

const WIDTH: usize = 100;
const HEIGHT: usize = 23;
const MAX_HEADLINE_CHARS: usize = 4 * WIDTH;
const LABEL_WIDTH: usize = 10;

/// Returns the text of `warmcheck explain`. `source_name` is what to call the log.
pub fn describe(report: &LogReport, source_name: &str) -> String {
    let source = one_line(source_name, WIDTH);
    let is_cleanup = |f: &&Finding| f.host_noise && f.phase == Phase::Shutdown;
    let mut findings: Vec<_> = report.findings.iter().filter(|f| !is_cleanup(f)).collect();
    findings.sort_by_key(|f| (f.severity, f.host_noise, f.phase == Phase::Shutdown, f.line));
    let mut summary = summary(report);
    let mut rows = match (&report.root_cause, &report.earlier_failures) {
        (None, Some(earlier)) if report.outcome == LogOutcome::Unknown => {
            describe_restart_loop(earlier, &source)
        }
        (cause, earlier) => {
            summary.extend(earlier.iter().flat_map(earlier_rows));
            match cause {
                Some(cause) => describe_cause(report, cause, &source),
                None => describe_outcome(report, findings.first().copied(), &source),
            }
        }
    };
    if !summary.is_empty() {
        rows.push(String::new());
        rows.extend(summary);
    }
    if !findings.is_empty() {
        rows.push(String::new());
        let used: usize = rows.iter().map(|row| height(row)).sum();
        // One finding is shown, however little room is left.
        let room = HEIGHT.saturating_sub(used + 1).max(1);
        rows.extend(findings.iter().take(room).map(|finding| finding_row(finding)));
        let rest = findings.len().saturating_sub(room) as u64 + report.findings_omitted;
        if rest > 0 {
            rows.push(style(format!("and {rest} more; see --json")).dim().to_string());
        }
    }
    rows.join("\n") + "\n"
}

/// Puts an error's text on one line of at most `limit` characters. If it is too long and a later
/// line is an exception, that line is the reason, and the lines between are left out.
pub fn headline(text: &str, limit: usize) -> String {
    let mut lines = text.lines();
    let first = lines.next().unwrap_or_default();
    match lines.rfind(|line| is_stray_exception(line.trim_start())) {
        Some(reason) if text.len() > limit => {
            one_line(&format!("{} ... {reason}", one_line(first, limit / 3)), limit)
        }
        _ => one_line(text, limit),
    }
}

fn describe_restart_loop(earlier: &EarlierFailures, source: &str) -> Vec<String> {
    let cause = &earlier.root_cause;
    let boots = count(earlier.count as usize, "earlier boot");
    let mut rows = vec![
        error_row(&cause.text()),
        format!(
            "{boots} died; this error ended the last of them ({source}:{}). The log ends during the next boot.",
            cause.line
        ),
    ];
    rows.extend(hint_rows(cause.hint.as_deref()));
    rows
}

fn earlier_rows(earlier: &EarlierFailures) -> Vec<String> {
    let boots = count(earlier.count as usize, "boot");
    let cause = headline(&earlier.root_cause.text(), WIDTH);
    let line = earlier.root_cause.line;
    labelled("Earlier", &format!("{boots} died, the latest at line {line}: {cause}"))
}

fn describe_cause(report: &LogReport, cause: &RootCause, source: &str) -> Vec<String> {
    let what = match (report.outcome, cause.boot_phase) {
        (LogOutcome::DiedServing, _) => "The server died while serving".to_owned(),
        (_, Some(phase)) => format!("The boot failed while {}", phase.label()),
        (_, None) => "The boot failed".to_owned(),
    };
    let process = cause.process.as_ref().map(|name| format!(", in {}", one_line(name, 40)));
    let rank = cause.rank.map(|rank| format!(", on rank {rank}"));
    let who = process.into_iter().chain(rank).collect::<String>();
    let mut rows =
        vec![error_row(&cause.text()), format!("{what}{who} ({source}:{}).", cause.line)];
    if !cause.frames.is_empty() {
        rows.push(String::new());
    }
    for frame in &cause.frames {
        let place = format!("{}:{} {}", short_path(&frame.file), frame.line, frame.function);
        rows.push(format!("  {}", style(one_line(&place, 2 * WIDTH)).dim()));
    }
    let raising = cause.frames.last().and_then(|frame| frame.source.as_ref());
    rows.extend(raising.map(|source| format!("    {}", one_line(source, WIDTH - 4))));
    rows.extend(hint_rows(cause.hint.as_deref()));
    rows
}

fn describe_outcome(report: &LogReport, worst: Option<&Finding>, source: &str) -> Vec<String> {
    let error = worst.filter(|finding| {
        finding.severity == Severity::Error
            && !finding.host_noise
            && finding.phase != Phase::Shutdown
    });
    let is_blank = report.version.is_none() && report.timeline.is_empty() && worst.is_none();
    let verdict = match (report.outcome, error) {
        (LogOutcome::Ready, None)
            if report.findings.iter().any(|f| f.severity == Severity::Error) =>
        {
            "The server came up; its only errors are the host's, or came as it stopped".to_owned()
        }
        (LogOutcome::Ready, None) => "The server came up and logged no error".to_owned(),
        (LogOutcome::Ready, Some(_)) => "The server came up and survived this".to_owned(),
        (LogOutcome::BootFailed, _) => "The boot failed, and the log does not say why".to_owned(),
        (LogOutcome::DiedServing, _) => "The server died, and the log does not say why".to_owned(),
        (LogOutcome::Unknown, _) if is_blank => {
            "Unknown: this does not look like a vLLM log".into()
        }
        (LogOutcome::Unknown, _) => match report.timeline.iter().map(|span| span.phase).max() {
            Some(phase) => format!("Unknown: the log ends while {}", phase.label()),
            None => "Unknown: the log shows neither a ready server nor a dead one".to_owned(),
        },
    };
    let Some(error) = error else {
        let verdict = style(format!("{verdict} ({source}).")).bold();
        let is_ready = report.outcome == LogOutcome::Ready;
        let verdict = if is_ready { verdict.green() } else { verdict.yellow() }.to_string();
        let mut warnings = report.findings.iter().filter(|f| f.severity == Severity::Warning);
        return [vec![verdict], hint_rows(warnings.find_map(|f| f.hint.as_deref()))].concat();
    };
    let mut rows = vec![error_row(&error.text()), format!("{verdict} ({source}:{}).", error.line)];
    rows.extend(error.headline.iter().flat_map(|text| labelled("Logged as", &one_line(text, 160))));
    rows.extend(hint_rows(error.hint.as_deref()));
    rows
}

fn error_row(text: &str) -> String {
    style(headline(text, MAX_HEADLINE_CHARS)).red().bold().to_string()
}

fn hint_rows(hint: Option<&str>) -> Vec<String> {
    hint.map(|hint| [vec![String::new()], labelled("Hint", hint)].concat()).unwrap_or_default()
}

fn summary(report: &LogReport) -> Vec<String> {
    // The counts of layers would crowd out the rest.
    let facts =
        report.facts.iter().filter(|(name, _)| LAYER_FACTS.iter().all(|(it, _)| it != name));
    let facts = facts.map(|(name, values)| {
        format!("{name}={}", values.iter().map(String::as_str).collect::<Vec<_>>().join(","))
    });
    let tokens = report.measurements.get(KV_CACHE_TOKENS).map(|n| format!("{KV_CACHE_TOKENS}={n}"));
    let setup: Vec<_> = report.version.iter().cloned().chain(facts).chain(tokens).collect();
    let phases = report.timeline.iter().filter_map(|span| {
        let seconds = span.seconds.filter(|seconds| *seconds > 0.0)?;
        Some(format!("{} {}", span.phase.label(), duration(seconds)))
    });
    let phases = phases.collect::<Vec<_>>().join(", ");
    [labelled("vLLM", &one_line(&setup.join(" "), 5 * WIDTH)), labelled("Boot", &phases)].concat()
}

fn finding_row(finding: &Finding) -> String {
    let label = match finding.severity {
        _ if finding.host_noise => style("host").dim(),
        Severity::Error => style("error").red(),
        Severity::Warning => style("warning").yellow(),
    };
    let phase = match finding.phase {
        Phase::Boot => "",
        Phase::Serving => ", serving",
        Phase::Shutdown => ", shutdown",
    };
    let times = (finding.count > 1).then(|| format!(", {}", count(finding.count as usize, "time")));
    let place = format!("(line {}{phase}{})", finding.line, times.unwrap_or_default());
    let text = one_line(&finding.text(), (WIDTH - LABEL_WIDTH - 1).saturating_sub(place.len()));
    format!("{label:LABEL_WIDTH$}{text} {}", style(place).dim())
}

/// Wraps `text` beside its label. An empty text gives no rows.
fn labelled(label: &str, text: &str) -> Vec<String> {
    let mut rows: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match rows.last_mut() {
            Some(row) if LABEL_WIDTH + row.len() + word.len() < WIDTH => row.extend([" ", word]),
            _ => rows.push(word.to_owned()),
        }
    }
    let labels = std::iter::once(label).chain(std::iter::repeat(""));
    labels
        .zip(rows)
        .map(|(label, row)| format!("{:LABEL_WIDTH$}{row}", style(label).bold()))
        .collect()
}

fn height(row: &str) -> usize {
    console::measure_text_width(row).div_ceil(WIDTH).max(1)
}

//! BuildKit takes a here-document anywhere in an instruction, and with a space after `<<`. The parser
//! takes only `RUN <<END` and `COPY <<END`, so the other forms are rewritten for it.

use std::sync::LazyLock;

use anyhow::{Result, bail};
use model::pattern;
use regex::Regex;

static INSTRUCTION: LazyLock<Regex> =
    pattern!(r"(?is)^\s*(RUN|COPY|ADD)((?:\s+(?:--\S+|\\))*)\s+(.*)");
static OPENING: LazyLock<Regex> = pattern!(r#"((?:^|\s)\d*<<-?)[ \t]*(\\?["']?([\w.-]+)["']?)"#);

/// Returns the same Dockerfile, with every instruction on the line that it was on.
pub fn in_plain_forms(text: &str) -> Result<String> {
    let lines: Vec<&str> = text.lines().collect();
    let (mut plain, mut rest) = (String::new(), &lines[..]);
    while !rest.is_empty() {
        let head = instruction_length(rest);
        if let Some((at, name)) = padded_end(rest, head) {
            let line = lines.len() - rest.len() + at + 1;
            bail!("line {line}: {name} ends a here-document only with no space around it");
        }
        let (text, length) = rewrite(rest, head).unwrap_or_else(|| (rest[..head].join("\n"), head));
        let missing_lines = length.saturating_sub(text.split('\n').count());
        plain += &(text + &"\n".repeat(missing_lines + 1));
        rest = &rest[length..];
    }
    Ok(plain)
}

/// Finds a line that would end the first instruction's here-document but for spaces, if none does.
fn padded_end(lines: &[&str], head: usize) -> Option<(usize, String)> {
    let instruction = lines[..head].join("\n");
    let name = OPENING.captures(INSTRUCTION.find(&instruction)?.as_str())?[3].to_owned();
    if lines[head..].iter().any(|line| line.trim_start_matches('\t') == name) {
        return None;
    }
    Some((head + lines[head..].iter().position(|line| line.trim() == name)?, name))
}

/// Returns how many lines the first instruction takes, without its here-documents.
fn instruction_length(lines: &[&str]) -> usize {
    if is_skipped(lines[0]) {
        return 1;
    }
    let is_last = |line: &&str| !is_skipped(line) && !line.trim_end().ends_with('\\');
    lines.iter().position(is_last).map_or(lines.len(), |last| last + 1)
}

fn is_skipped(line: &str) -> bool {
    line.trim().is_empty() || line.trim_start().starts_with('#')
}

/// Returns the first instruction's new text and the number of lines that it took, if it has
/// here-documents. They start after `head` lines.
fn rewrite(lines: &[&str], head: usize) -> Option<(String, usize)> {
    let own: Vec<&str> = lines[..head].iter().copied().filter(|it| !is_skipped(it)).collect();
    let own = own.join("\n");
    let parts = INSTRUCTION.captures(&own)?;
    let (keyword, options, command) = (&parts[1], parts[2].replace("\\\n", " "), &parts[3]);
    let mut end = head;
    for opening in OPENING.captures_iter(command) {
        end += 1 + lines[end..].iter().position(|it| it.trim_start_matches('\t') == &opening[3])?;
    }
    if end == head {
        return None;
    }
    let whole =
        format!("{}\n{}", OPENING.replace_all(command, "$1$2"), lines[head..end].join("\n"));
    // A here-document with no command before it is itself the script.
    if command.starts_with("<<") || !keyword.eq_ignore_ascii_case("RUN") {
        return Some((format!("{keyword}{options} {whole}"), end));
    }
    Some((format!("RUN{options} {}", serde_json::json!(["sh", "-c", whole + "\n"])), end))
}

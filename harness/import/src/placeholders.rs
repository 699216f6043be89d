//! Parts of a word whose value is not taken at import.
//!
//! A placeholder is text between control characters, which no input may hold, so it travels through
//! quoting, splitting and nested commands like any other text. Only one that reaches the case
//! matters: `--user $(id -u)` is dropped anyway.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use model::support::places;

const DEFERRED: char = '\u{1}';
const UNSET: char = '\u{2}';
const UNKNOWN: char = '\u{3}';
const MISSING: char = '\u{6}';
/// This marks where one expansion splits into several words.
pub const SPLIT: char = '\u{4}';
/// This marks a word that was quoted, and so stays even if it is empty.
pub const QUOTED: char = '\u{5}';

/// Returns a placeholder for a variable that the case reads when it runs, such as a secret.
pub fn deferred(name: &str) -> String {
    format!("{DEFERRED}{name}{DEFERRED}")
}

pub fn unset(name: &str) -> String {
    format!("{UNSET}{name}{UNSET}")
}

/// Returns a placeholder for text that import cannot know. `cause` completes "it depends on".
pub fn unknown(cause: &str) -> String {
    mark_cause(UNKNOWN, cause)
}

/// Returns a placeholder for text from an `object` that another YAML document would supply.
pub fn missing(object: &str) -> String {
    mark_cause(MISSING, object)
}

/// Stands for the folder in which PATH has a program.
const ON_PATH: &str = "\u{3}the+folder+in+which+PATH+has+a+program\u{3}/";

/// Returns what `which` prints for the program `name`.
pub fn on_path(name: &str) -> String {
    format!("{ON_PATH}{name}")
}

/// Returns the bare name for what `which` printed, which starts the same program. Any other word
/// stays as it is.
pub fn off_path(word: &str) -> &str {
    word.strip_prefix(ON_PATH).unwrap_or(word)
}

fn mark_cause(mark: char, cause: &str) -> String {
    // No shell may split the cause or find syntax in it.
    let words = cause.split(|c: char| !c.is_ascii_alphanumeric() && !"_-.".contains(c));
    let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
    format!("{mark}{}{mark}", words.join("+"))
}

pub fn is_reserved(character: char) -> bool {
    character <= MISSING
}

pub fn is_known(text: &str) -> bool {
    !text.contains([DEFERRED, UNSET, UNKNOWN, MISSING])
}

/// Returns true if `text` is known now or when the case runs.
pub fn is_writable(text: &str) -> bool {
    !text.contains([UNSET, UNKNOWN, MISSING])
}

/// Returns the variable's name if `word` is one unset variable and nothing else.
pub fn only_unset(word: &str) -> Option<&str> {
    word.strip_prefix(UNSET)?.strip_suffix(UNSET).filter(|name| !name.contains(UNSET))
}

/// Returns the variable's name if `word` is one deferred variable and nothing else.
pub fn only_deferred(word: &str) -> Option<&str> {
    word.strip_prefix(DEFERRED)?.strip_suffix(DEFERRED).filter(|name| !name.contains(DEFERRED))
}

/// Returns `text` with its unset variables taken as empty, and their names.
pub fn without_unset(text: &str) -> (String, Vec<&str>) {
    (text.split(UNSET).step_by(2).collect(), marked(text, UNSET).collect())
}

/// Returns the first placeholder of `text`, to stand for whatever is computed from it.
pub fn first_in(text: &str) -> Option<String> {
    [UNKNOWN, MISSING, UNSET, DEFERRED].into_iter().find_map(|mark| {
        let inside = marked(text, mark).next()?;
        Some(match mark {
            DEFERRED => unknown(&format!("a part of the secret {inside}")),
            _ => format!("{mark}{inside}{mark}"),
        })
    })
}

fn marked(text: &str, mark: char) -> impl Iterator<Item = &str> {
    text.split(mark).skip(1).step_by(2)
}

/// Resolves a path that was written in `folder`. A `..` does not cancel a placeholder before it.
pub fn resolve(folder: &Path, written: &str) -> PathBuf {
    let joined = folder.join(written);
    if joined.to_string_lossy().contains(is_reserved) && !written.starts_with('~') {
        joined
    } else {
        places::resolve(folder, if written == "~" { "~/" } else { written })
    }
}

/// Names each part of `text` that can be known neither now nor when the case runs, with its fix.
pub fn unwritable_parts(text: &str, what: &str) -> Vec<String> {
    let mut parts = Vec::new();
    for name in marked(text, UNSET) {
        parts.push(if name.starts_with(|c: char| c.is_ascii_digit()) {
            format!("{what} depends on the script's argument ${name}; write its value in")
        } else {
            format!(
                "{what} depends on ${name}, which is not set; set it in the input, or for a script \
                 or a compose file, run `{name}=... warmcheck import ...`"
            )
        });
    }
    for (mark, fix) in [
        (UNKNOWN, "; import runs nothing, so write it out"),
        (MISSING, " that is not in the input; add it, after a line with `---`"),
    ] {
        parts.extend(
            marked(text, mark).map(|it| format!("{what} depends on {}{fix}", it.replace('+', " "))),
        );
    }
    parts
}

/// Names each placeholder of `text`, with its fix.
pub fn unknown_parts(text: &str, what: &str) -> Vec<String> {
    let mut parts = unwritable_parts(text, what);
    for name in marked(text, DEFERRED) {
        parts.push(format!("{what} depends on ${name}, whose value is never copied; write it out"));
    }
    parts
}

/// Refuses text with any placeholder.
pub fn require_known(text: &str, what: &str) -> Result<()> {
    ensure!(is_known(text), "{}", unknown_parts(text, what).join("\n"));
    Ok(())
}

/// Spells text for a case file. A deferred variable is read at run time, and any other `${` is
/// literal.
pub fn for_case(text: &str) -> String {
    let parts = text.split(DEFERRED).enumerate().map(|(index, part)| match index % 2 {
        0 => part.replace("${", "$${"),
        _ => format!("${{{part}:-}}"),
    });
    parts.collect()
}

/// Spells text for a message.
pub fn for_message(text: &str) -> String {
    let text = text.split([UNKNOWN, MISSING]).step_by(2).collect::<Vec<_>>().join("$(...)");
    let parts = text.split([DEFERRED, UNSET]).enumerate();
    parts.map(|(index, part)| format!("{}{part}", if index % 2 == 1 { "$" } else { "" })).collect()
}

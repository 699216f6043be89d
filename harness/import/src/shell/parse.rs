//! Shell text to a syntax tree, within limits, and with the slips of pasted commands forgiven.

use std::sync::LazyLock;

use anyhow::{Result, anyhow, bail, ensure};
use brush_parser::ast::Program;
use brush_parser::{ParseError, Parser, ParserOptions, Token};
use model::pattern;
use regex::Regex;

use crate::placeholders::unknown;

const MAX_BRACKET_DEPTH: usize = 32;
/// The parser recurses at each of these, so their number bounds its stack.
const MAX_BLOCKS: usize = 10_000;

static BLOCK: LazyLock<Regex> = pattern!(r"[({\[`!]|\b(if|case|do|coproc)\b");
static PROMPT: LazyLock<Regex> = pattern!(r"(?m)^[ \t]*\$ ");
static SPACED_CONTINUATION: LazyLock<Regex> = pattern!(r"\\[ \t]+\n");
static WINDOWS_CONTINUATION: LazyLock<Regex> = pattern!(r"^[^#`]*[ \t][`^][ \t]*$");
static BLANK_TO_FILL: LazyLock<Regex> = pattern!(r"^<[A-Za-z][A-Za-z0-9_ /-]{0,80}[A-Za-z0-9]>");
/// The parser panics on a number that overflows in these places.
static LONG_NUMBER: LazyLock<Regex> =
    pattern!(r"(~[+-]?|\$\{[#!]?)[0-9]{10}|(^|[\s;&|(])[0-9]{10,}[<>]");

pub fn program(text: &str) -> Result<Program> {
    require_within_limits(text)?;
    let text = PROMPT.replace_all(text, "");
    if let Some(at) = text.lines().position(|line| WINDOWS_CONTINUATION.is_match(line)) {
        let line = at + 1;
        bail!(
            "line {line}: a line is continued as on Windows, with ^ or `; end it with \\ instead"
        );
    }
    let text = SPACED_CONTINUATION.replace_all(&text, "\\\n");
    let text = mark_blanks(&format!("{}\n\n", text.trim_end()));
    let mut parser = Parser::new(text.as_bytes(), &ParserOptions::default());
    // The parser's own messages could quote a secret.
    parser.parse_program().map_err(|error| match error {
        ParseError::ParsingNear(at) => anyhow!(
            "line {}: this is not valid shell near column {}; `bash -n` says why",
            at.line,
            at.column
        ),
        _ => anyhow!("a quote, a bracket or a block is never closed; `bash -n` says where"),
    })
}

fn require_within_limits(text: &str) -> Result<()> {
    let mut depth: usize = 0;
    for (line, number) in text.lines().zip(1..) {
        ensure!(!LONG_NUMBER.is_match(line), "line {number}: a number is too long; quote it");
        if line.trim_start().starts_with('#') {
            continue;
        }
        for character in line.chars() {
            match character {
                '(' | '{' => depth += 1,
                ')' | '}' => depth = depth.saturating_sub(1),
                _ => {}
            }
            ensure!(
                depth <= MAX_BRACKET_DEPTH,
                "line {number}: brackets are nested deeper than the limit of {MAX_BRACKET_DEPTH}"
            );
        }
    }
    ensure!(
        BLOCK.find_iter(text).count() <= MAX_BLOCKS,
        "it has more than the limit of {MAX_BLOCKS} brackets and blocks; import a part of it"
    );
    Ok(())
}

/// Replaces each unquoted `<your key>`, which a shell would read as two redirections.
fn mark_blanks(text: &str) -> String {
    if !text.contains('<') {
        return text.to_owned();
    }
    let offsets: Vec<usize> = text.char_indices().map(|(at, _)| at).collect();
    let (mut marked, mut done) = (String::new(), 0);
    for token in brush_parser::tokenize_str(text).unwrap_or_default() {
        if let Token::Operator(operator, span) = token
            && operator == "<"
            && let Some(&start) = offsets.get(span.start.index)
            && let Some(skipped) = text[start..].find('<')
            && let at = start + skipped
            && at >= done
            && let Some(blank) = BLANK_TO_FILL.find(&text[at..])
        {
            marked += &text[done..at];
            marked += &unknown("a blank in angle brackets");
            done = at + blank.len();
        }
    }
    marked + &text[done..]
}

//! Expands a word as a shell does: quotes, variables, `$(...)` and splitting.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use brush_parser::ParserOptions;
use brush_parser::word::{self, TildeExpr, WordPiece, WordPieceWithSource};
use model::pattern;
use regex::Regex;

use super::Shell;
use super::tools::{self, MAX_ROUNDS};
use super::wrappers::CONTAINER_PROGRAMS;
use crate::placeholders::{QUOTED, SPLIT, unknown};

static BRACES: LazyLock<Regex> =
    pattern!(r#"^([^{}'"$\\]*)\{(?:(\d{1,9})\.\.(\d{1,9})|([^{}'"\\]*,[^{}'"\\]*))\}([^{}]*)$"#);

/// What a word is expanded for.
#[derive(Clone, Copy, PartialEq)]
pub enum ExpandAs {
    /// The result is split into arguments.
    Fields,
    Text,
    /// Quoted parts of the result are escaped, since they match only themselves.
    Pattern,
}

/// What `$NAME` or `${...}` stands for.
pub enum Expansion<'w> {
    Text(String),
    /// Within quotes, each item is a word of its own.
    Items(Vec<String>),
    /// This default has yet to be expanded.
    Word(&'w str),
}

pub fn has_wildcard(word: &str) -> bool {
    let pieces = word::parse(word, &ParserOptions::default()).unwrap_or_default();
    pieces.iter().any(|it| matches!(&it.piece, WordPiece::Text(text) if text.contains('*')))
}

impl Shell<'_> {
    /// Returns the arguments that `word` expands to.
    pub(super) fn fields(&mut self, word: &str) -> Result<Vec<String>> {
        let mut fields = Vec::new();
        for word in expand_braces(word) {
            let expanded = self.expand(&word, ExpandAs::Fields, false)?;
            let kept = expanded.split(SPLIT).filter(|field| !field.is_empty());
            fields.extend(kept.map(|field| field.replace(QUOTED, "")));
        }
        self.expanded.add(fields.len() * 16)?;
        Ok(fields)
    }

    pub(super) fn text(&mut self, word: &str) -> Result<String> {
        self.expand(word, ExpandAs::Text, false)
    }

    pub(super) fn here_document(&mut self, text: &str) -> Result<String> {
        let text = text.replace("\\\n", "");
        let pieces = word::parse_heredoc(&text, &ParserOptions::default()).ok();
        self.pieces(&pieces.context("a here-document is not valid shell")?, ExpandAs::Text, true)
    }

    pub(super) fn expand(&mut self, word: &str, purpose: ExpandAs, quoted: bool) -> Result<String> {
        self.expanded.add(word.len())?;
        // The parser's own message could quote a secret.
        let pieces = word::parse(word, &ParserOptions::default()).ok();
        let pieces = pieces.context("a word is not valid shell; check its quotes and brackets")?;
        self.pieces(&pieces, purpose, quoted)
    }

    fn pieces(
        &mut self,
        pieces: &[WordPieceWithSource],
        purpose: ExpandAs,
        quoted: bool,
    ) -> Result<String> {
        let mut expanded = String::new();
        for piece in pieces {
            let text = self.piece(&piece.piece, purpose, quoted)?;
            self.expanded.add(text.len())?;
            expanded += &text;
        }
        Ok(expanded)
    }

    fn piece(&mut self, piece: &WordPiece, purpose: ExpandAs, quoted: bool) -> Result<String> {
        let literal = |text: &str| protect(text, purpose);
        let value = match piece {
            WordPiece::Text(text) if quoted => return Ok(literal(text)),
            WordPiece::Text(text) if purpose == ExpandAs::Fields => {
                return Ok(text.replace(char::is_whitespace, &SPLIT.to_string()));
            }
            WordPiece::Text(text) => return Ok(text.clone()),
            // This is the default of a variable within double quotes.
            WordPiece::SingleQuotedText(text) if quoted => {
                return Ok(literal(&format!("'{text}'")));
            }
            WordPiece::SingleQuotedText(text) => return Ok(literal(text)),
            WordPiece::AnsiCQuotedText(text) => return Ok(literal(&tools::unescape(text))),
            WordPiece::EscapeSequence(text) => return Ok(literal(text.get(1..).unwrap_or(""))),
            WordPiece::DoubleQuotedSequence(inner)
            | WordPiece::GettextDoubleQuotedSequence(inner) => {
                return if inner.is_empty() {
                    Ok(literal(""))
                } else {
                    self.pieces(inner, purpose, true)
                };
            }
            WordPiece::TildeExpansion(TildeExpr::Home) => {
                return Ok(literal(self.scalar("HOME").as_deref().unwrap_or("~")));
            }
            WordPiece::TildeExpansion(_) => unknown("the home folder of another user"),
            WordPiece::ArithmeticExpression(sum) => self.arithmetic_text(&sum.value)?,
            WordPiece::CommandSubstitution(text)
            | WordPiece::BackquotedCommandSubstitution(text) => self.substitute(text)?,
            WordPiece::ParameterExpansion(parameter) => match self.parameter(parameter)? {
                Expansion::Text(text) => text,
                Expansion::Word(word) => {
                    let text = self.deeper(|shell| shell.expand(word, purpose, quoted))?;
                    return Ok(if quoted && word.is_empty() { literal("") } else { text });
                }
                Expansion::Items(items) if quoted && purpose == ExpandAs::Fields => {
                    let items: Vec<String> = items.iter().map(|item| literal(item)).collect();
                    return Ok(items.join(&SPLIT.to_string()));
                }
                Expansion::Items(items) if purpose == ExpandAs::Fields => {
                    items.join(&SPLIT.to_string())
                }
                Expansion::Items(items) => items.join(" "),
            },
        };
        Ok(match purpose {
            _ if quoted => literal(&value),
            ExpandAs::Fields => {
                let separators = self.separators();
                value.replace(|c| separators.contains(c), &SPLIT.to_string())
            }
            ExpandAs::Text | ExpandAs::Pattern => value,
        })
    }

    /// Returns the characters at which an unquoted value is split.
    pub(super) fn separators(&self) -> String {
        let own = self.state.variables.get("IFS").and_then(|it| it.get("0").cloned());
        own.unwrap_or(" \t\n".to_owned())
    }

    fn substitute(&mut self, text: &str) -> Result<String> {
        let (first_step, line, was_assumed) = (self.trace.steps.len(), self.line, self.is_assumed);
        let (_, output) = self.capture(|it| it.subshell(|it| it.nested_text(text)))?;
        self.line = line;
        self.is_assumed = was_assumed;
        // Only `ID=$(docker run -d ...)` starts a server. The others just answer a question.
        let steps = self.trace.steps.split_off(first_step).into_iter();
        self.trace.steps.extend(steps.filter(|step| CONTAINER_PROGRAMS.contains(&step.program())));
        Ok(output.trim_end_matches('\n').to_owned())
    }
}

/// Marks quoted text, so that it is neither split nor read as a pattern.
fn protect(text: &str, purpose: ExpandAs) -> String {
    match purpose {
        ExpandAs::Fields => format!("{QUOTED}{text}"),
        ExpandAs::Text => text.to_owned(),
        ExpandAs::Pattern => regex::escape(text),
    }
}

/// Expands one `{a,b}` or `{1..4}`.
fn expand_braces(word: &str) -> Vec<String> {
    let Some(found) = BRACES.captures(word) else { return vec![word.to_owned()] };
    let number = |at| found.get(at).and_then(|it| it.as_str().parse::<usize>().ok());
    let items: Vec<String> = match number(2).zip(number(3)) {
        Some((from, to)) if from <= to && to - from < MAX_ROUNDS => {
            (from..=to).map(|number| number.to_string()).collect()
        }
        None if found[4].matches(',').count() < MAX_ROUNDS => {
            found[4].split(',').map(str::to_owned).collect()
        }
        _ => vec![unknown("a long list in braces")],
    };
    items.iter().map(|item| format!("{}{item}{}", &found[1], &found[5])).collect()
}

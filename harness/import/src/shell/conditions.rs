//! `[ ... ]`, `[[ ... ]]` and the patterns of `case`. Each is true, false, or `None` if undecided.

use anyhow::Result;
use brush_parser::ast::{
    BinaryPredicate as Binary, ExtendedTestExpr, TestExpr, UnaryPredicate as Unary, Word,
};
use regex::Regex;
use suite::is_variable_name;

use super::words::ExpandAs;
use super::{Shell, Start, base_name};
use crate::dropped::TAKEN_AS_ABSENT;
use crate::input::has_own_file;
use crate::placeholders::{is_known, is_reserved, is_writable, resolve, without_unset};

/// The parser of `[` recurses at each word.
const MAX_TEST_WORDS: usize = 32;

/// Turns a shell pattern into a regular expression between two anchors.
pub fn glob(before: &str, pattern: &str, after: &str) -> Option<Regex> {
    if !is_known(pattern) || pattern.len() > 256 {
        return None;
    }
    let pattern = brush_parser::pattern::pattern_to_regex_str(pattern, true).ok()?;
    Regex::new(&format!("(?s){before}(?:{pattern}){after}")).ok()
}

fn and(left: Option<bool>, right: Option<bool>) -> Option<bool> {
    match (left, right) {
        (Some(false), _) | (_, Some(false)) => Some(false),
        _ => left.and(right),
    }
}

fn or(left: Option<bool>, right: Option<bool>) -> Option<bool> {
    not(and(not(left), not(right)))
}

fn not(truth: Option<bool>) -> Option<bool> {
    truth.map(|truth| !truth)
}

impl Shell<'_> {
    /// Takes unset variables as empty, as a shell would, and remembers to say so.
    pub(super) fn assume_unset_is_empty(&mut self, text: &str) -> String {
        let (text, names) = without_unset(text);
        self.is_assumed |= !names.is_empty();
        self.assumed_empty.extend(names.into_iter().map(str::to_owned));
        text
    }

    pub(super) fn test(&mut self, words: &[&str]) -> Result<Option<bool>> {
        if words.len() > MAX_TEST_WORDS {
            return Ok(None);
        }
        let words: Vec<String> = words.iter().map(|it| self.assume_unset_is_empty(it)).collect();
        match brush_parser::test_command::parse(&words) {
            Ok(test) => self.bracket_test(&test),
            Err(_) => Ok(None),
        }
    }

    fn bracket_test(&mut self, test: &TestExpr) -> Result<Option<bool>> {
        Ok(match test {
            TestExpr::False => Some(false),
            TestExpr::Literal(text) => self.unary(&Unary::StringHasNonZeroLength, text),
            TestExpr::And(left, right) => and(self.bracket_test(left)?, self.bracket_test(right)?),
            TestExpr::Or(left, right) => or(self.bracket_test(left)?, self.bracket_test(right)?),
            TestExpr::Not(inner) => not(self.bracket_test(inner)?),
            TestExpr::Parenthesized(inner) => self.bracket_test(inner)?,
            TestExpr::UnaryTest(predicate, text) => self.unary(predicate, text),
            TestExpr::BinaryTest(predicate, left, right) => self.binary(predicate, left, right),
        })
    }

    pub(super) fn extended_test(&mut self, test: &ExtendedTestExpr) -> Result<Option<bool>> {
        let mut inner = |test| self.deeper(|shell| shell.extended_test(test));
        Ok(match test {
            ExtendedTestExpr::And(left, right) => and(inner(left)?, inner(right)?),
            ExtendedTestExpr::Or(left, right) => or(inner(left)?, inner(right)?),
            ExtendedTestExpr::Not(test) => not(inner(test)?),
            ExtendedTestExpr::Parenthesized(test) => inner(test)?,
            ExtendedTestExpr::UnaryTest(predicate, word) => {
                let text = self.operand(word, ExpandAs::Text)?;
                self.unary(predicate, &text)
            }
            ExtendedTestExpr::BinaryTest(predicate, left, right) => {
                let purpose = match predicate {
                    Binary::StringExactlyMatchesPattern
                    | Binary::StringDoesNotExactlyMatchPattern
                    | Binary::StringMatchesRegex => ExpandAs::Pattern,
                    _ => ExpandAs::Text,
                };
                let (left, right) =
                    (self.operand(left, ExpandAs::Text)?, self.operand(right, purpose)?);
                self.expanded.add(left.len() + 1000)?;
                self.binary(predicate, &left, &right)
            }
        })
    }

    fn operand(&mut self, word: &Word, purpose: ExpandAs) -> Result<String> {
        let text = self.expand(&word.value, purpose, false)?;
        Ok(self.assume_unset_is_empty(&text))
    }

    pub(super) fn matches_any(&mut self, value: &str, patterns: &[Word]) -> Result<Option<bool>> {
        let mut truth = Some(false);
        for pattern in patterns {
            let pattern = self.operand(pattern, ExpandAs::Pattern)?;
            self.expanded.add(value.len() + 1000)?;
            truth = or(truth, self.binary(&Binary::StringExactlyMatchesPattern, value, &pattern));
        }
        Ok(truth)
    }

    fn unary(&mut self, predicate: &Unary, text: &str) -> Option<bool> {
        match predicate {
            Unary::StringHasZeroLength => not(self.unary(&Unary::StringHasNonZeroLength, text)),
            Unary::StringHasNonZeroLength => {
                // A secret counts as set, since the case reads it when it runs.
                self.is_assumed |= !is_known(text);
                let has_known_part = text.split(is_reserved).step_by(2).any(|it| !it.is_empty());
                (is_writable(text) || has_known_part).then_some(!text.is_empty())
            }
            Unary::ShellVariableIsSetAndAssigned if is_variable_name(text) => {
                self.is_assumed = true;
                let variable = self.lookup(text).unwrap_or_default();
                is_writable(&variable.values().concat()).then_some(!variable.items.is_empty())
            }
            Unary::FileExists
            | Unary::FileExistsAndIsRegularFile
            | Unary::FileExistsAndIsReadable => self.has_file(text, 0),
            Unary::FileExistsAndIsNotZeroLength => self.has_file(text, 1),
            _ => None,
        }
    }

    /// Production may have other files than this machine, so only those of the input decide.
    fn has_file(&mut self, written: &str, min_bytes: usize) -> Option<bool> {
        let path = resolve(&self.state.folder, written);
        if let Some(text) = self.state.files.get(&path) {
            return is_known(text).then_some(text.len() >= min_bytes);
        }
        let Start { host_files, folder, .. } = &self.start;
        let exists = has_own_file((*host_files)?, folder, &self.state.name, &path)?;
        if !exists {
            self.is_assumed = true;
            self.trace.dropped.add(base_name(written), TAKEN_AS_ABSENT);
        }
        Some(exists && self.read_file(&path)?.len() >= min_bytes)
    }

    fn binary(&mut self, predicate: &Binary, left: &str, right: &str) -> Option<bool> {
        let matches = || match right {
            "*" => Some(true),
            _ if !is_known(left) => None,
            _ => Some(glob("^", right, "$")?.is_match(left)),
        };
        let order = || Some(left.trim().parse::<i64>().ok()?.cmp(&right.trim().parse().ok()?));
        match predicate {
            Binary::StringExactlyMatchesPattern => matches(),
            Binary::StringDoesNotExactlyMatchPattern => not(matches()),
            _ if !is_known(left) || !is_known(right) => None,
            Binary::StringExactlyMatchesString => Some(left == right),
            Binary::StringDoesNotExactlyMatchString => Some(left != right),
            Binary::StringContainsSubstring => Some(left.contains(right)),
            Binary::StringMatchesRegex => {
                let found = Regex::new(right).ok()?.captures(left);
                let groups = self.state.variable("BASH_REMATCH");
                groups.items.clear();
                for group in found.iter().flat_map(|found| found.iter()) {
                    groups.push(group.map_or("", |it| it.as_str()).to_owned());
                }
                Some(found.is_some())
            }
            Binary::ArithmeticEqualTo => order().map(|order| order.is_eq()),
            Binary::ArithmeticNotEqualTo => order().map(|order| order.is_ne()),
            Binary::ArithmeticLessThan => order().map(|order| order.is_lt()),
            Binary::ArithmeticLessThanOrEqualTo => order().map(|order| order.is_le()),
            Binary::ArithmeticGreaterThan => order().map(|order| order.is_gt()),
            Binary::ArithmeticGreaterThanOrEqualTo => order().map(|order| order.is_ge()),
            _ => None,
        }
    }
}

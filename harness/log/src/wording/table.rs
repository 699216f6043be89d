//! A list of patterns with their meanings, compiled when first asked.
//!
//! Patterns are ASCII: `\w`, `\d` and `\b` know no Unicode, which keeps them small and quick.

use std::sync::OnceLock;

use regex_automata::meta::{Config, Regex};
use regex_automata::nfa::thompson::WhichCaptures;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input, MatchKind, PatternID, PatternSet};

/// A table may use this many bytes for its states. Beyond that, a much slower matcher takes over.
const STATE_CACHE_LIMIT: usize = 8 << 20;

pub struct TableRow<T> {
    meaning: T,
    pattern: &'static str,
    #[cfg(test)]
    example: &'static str,
}

/// The example is a line to match; after ` => ` may follow what the row makes of it.
pub const fn row<T>(meaning: T, pattern: &'static str, _example: &'static str) -> TableRow<T> {
    TableRow {
        meaning,
        pattern,
        #[cfg(test)]
        example: _example,
    }
}

pub struct Table<T: 'static> {
    rows: &'static [TableRow<T>],
    is_anchored: bool,
    compiled: OnceLock<Compiled>,
}

struct Compiled {
    /// This one automaton matches all rows.
    whole: Regex,
    /// A row is compiled alone only when its groups are needed, which is rare.
    each: Vec<OnceLock<Regex>>,
}

/// Holds a row that matched, and the text that it matched.
pub struct RowMatch<'a, T: 'static> {
    pub meaning: &'static T,
    table: &'static Table<T>,
    index: usize,
    text: &'a str,
    end: Option<usize>,
}

impl<T> Table<T> {
    pub const fn new(rows: &'static [TableRow<T>]) -> Self {
        Self { rows, is_anchored: false, compiled: OnceLock::new() }
    }

    /// Makes a table whose rows all start with `^`. It finds only the topmost match, in
    /// one short pass.
    pub const fn of_starts(rows: &'static [TableRow<T>]) -> Self {
        Self { rows, is_anchored: true, compiled: OnceLock::new() }
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.compiled().whole.is_match(text)
    }

    /// Returns the topmost row that matches.
    pub fn first<'a>(&'static self, text: &'a str) -> Option<RowMatch<'a, T>> {
        if !self.is_anchored {
            return self.all(text).next();
        }
        let found = self.compiled().whole.search_half(&Input::new(text).anchored(Anchored::Yes))?;
        Some(self.found(found.pattern().as_usize(), text, Some(found.offset())))
    }

    /// Returns every row that matches. It does not work on a table made with [`Table::of_starts`].
    pub fn all<'a>(&'static self, text: &'a str) -> impl Iterator<Item = RowMatch<'a, T>> {
        let whole = &self.compiled().whole;
        let mut indices = Vec::new();
        if whole.is_match(text) {
            let mut matched = PatternSet::new(self.rows.len());
            whole.which_overlapping_matches(&Input::new(text), &mut matched);
            indices.extend(matched.iter().map(|pattern| pattern.as_usize()));
        }
        indices.into_iter().map(move |index| self.found(index, text, None))
    }

    /// Returns where the first match in `text` starts.
    pub fn earliest(&'static self, text: &str) -> Option<usize> {
        let starts = self.all(text).filter_map(|found| self.regex(found.index).find(text));
        starts.map(|found| found.start()).min().filter(|at| text.is_char_boundary(*at))
    }

    fn found<'a>(
        &'static self,
        index: usize,
        text: &'a str,
        end: Option<usize>,
    ) -> RowMatch<'a, T> {
        RowMatch { meaning: &self.rows[index].meaning, table: self, index, text, end }
    }

    fn compiled(&self) -> &Compiled {
        self.compiled.get_or_init(|| {
            let patterns: Vec<_> = self.rows.iter().map(|row| row.pattern).collect();
            let kind = if self.is_anchored { MatchKind::LeftmostFirst } else { MatchKind::All };
            let config = Config::new().match_kind(kind).which_captures(WhichCaptures::Implicit);
            let each = self.rows.iter().map(|_| OnceLock::new()).collect();
            Compiled { whole: compile(&patterns, config.auto_prefilter(false)), each }
        })
    }

    fn regex(&self, index: usize) -> &Regex {
        self.compiled().each[index]
            .get_or_init(|| compile(&[self.rows[index].pattern], Config::new()))
    }
}

fn compile(patterns: &[&str], config: Config) -> Regex {
    Regex::builder()
        .configure(config.utf8_empty(false).hybrid_cache_capacity(STATE_CACHE_LIMIT))
        .syntax(syntax::Config::new().unicode(false).utf8(false))
        .build_many(patterns)
        .expect("a test compiles every table")
}

impl Table<&'static str> {
    /// Puts each row's meaning in place of its matches, from the top row down.
    pub fn replace_all(&'static self, text: &str) -> String {
        let replaced = self.all(text).fold(text.as_bytes().to_vec(), |before, found| {
            let (mut after, mut copied) = (Vec::with_capacity(before.len()), 0);
            for groups in self.regex(found.index).captures_iter(&before) {
                let Some(whole) = groups.get_match() else { continue };
                after.extend_from_slice(&before[copied..whole.start()]);
                groups.interpolate_bytes_into(&before, found.meaning.as_bytes(), &mut after);
                copied = whole.end();
            }
            after.extend_from_slice(&before[copied..]);
            after
        });
        String::from_utf8(replaced)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
    }
}

impl<'a, T> RowMatch<'a, T> {
    pub fn group(&self, name: &str) -> Option<&'a str> {
        let groups = self.table.regex(self.index).group_info();
        self.numbered_group(groups.to_index(PatternID::ZERO, name)?)
    }

    /// Returns the first group, or an empty string if there is none.
    pub fn value(&self) -> &'a str {
        self.numbered_group(1).unwrap_or("")
    }

    pub fn end(&self) -> usize {
        let end = self.end.or_else(|| Some(self.table.regex(self.index).find(self.text)?.end()));
        end.filter(|end| self.text.is_char_boundary(*end)).unwrap_or(0)
    }

    fn numbered_group(&self, number: usize) -> Option<&'a str> {
        let regex = self.table.regex(self.index);
        let mut groups = regex.create_captures();
        regex.captures(self.text, &mut groups);
        self.text.get(groups.get_group(number)?.range())
    }
}

#[cfg(test)]
mod tests {
    use super::super::{
        causes, digest_1, events, facts, failures, noise, prefixes, settings, variables,
    };
    use super::*;
    use crate::fingerprint;

    fn examples<T>(table: &Table<T>) -> impl Iterator<Item = (usize, &str, Option<&str>)> {
        table.rows.iter().enumerate().map(|(index, row)| match row.example.split_once(" => ") {
            Some((line, result)) => (index, line, Some(result)),
            None => (index, row.example, None),
        })
    }

    fn assert_each_row_wins<T>(table: &'static Table<T>) {
        for (index, line, rest) in examples(table) {
            let found = table.first(line).unwrap_or_else(|| panic!("nothing matches {line}"));
            assert_eq!(table.rows[found.index].pattern, table.rows[index].pattern, "{line}");
            assert!(
                found.end() > 0 && rest.is_none_or(|rest| &line[found.end()..] == rest),
                "{line}"
            );
        }
    }

    #[test]
    fn each_example_is_matched_first_by_its_own_row() {
        assert_each_row_wins(&causes::CAUSES);
        assert_each_row_wins(&causes::PLACES);
        assert_each_row_wins(&events::BARS);
        assert_each_row_wins(&events::EVENTS);
        assert_each_row_wins(&failures::OPENINGS);
        assert_each_row_wins(&failures::OPTIONAL_MODULES);
        assert_each_row_wins(&failures::ROLES);
        assert_each_row_wins(&failures::WARM_UP_FAILURES);
        assert_each_row_wins(&failures::UNLABELLED_WARNINGS);
        assert_each_row_wins(&noise::NOISE);
        assert_each_row_wins(&noise::NOISY_FILES);
        assert_each_row_wins(&noise::EXCEPTION_KINDS);
        assert_each_row_wins(&digest_1::DIGEST_1_NOISE);
        assert_each_row_wins(&prefixes::ANCHORS);
        assert_each_row_wins(&prefixes::COLLECTORS);
        assert_each_row_wins(&prefixes::HEADERS);
        assert_each_row_wins(&prefixes::OWN_TIMES);
        assert_each_row_wins(&settings::IGNORED_SETTINGS);
        assert_each_row_wins(&settings::NATIVE_LINES);
        assert!(causes::CAUSES.rows.len() >= 25);
    }

    #[test]
    fn each_statement_yields_the_value_of_its_example() {
        for table in [&facts::STATEMENTS, &facts::SETTINGS] {
            for (index, line, value) in examples(table) {
                let found = table.all(line).find(|found| found.index == index);
                assert_eq!(found.map(|found| found.value()), Some(value.unwrap_or("")), "{line}");
            }
        }
    }

    #[test]
    fn each_variable_is_masked_as_in_its_example() {
        for (index, line, masked) in examples(&variables::VARIABLES) {
            assert!(variables::VARIABLES.all(line).any(|found| found.index == index), "{line}");
            assert_eq!(Some(fingerprint(line).as_str()), masked);
        }
    }
}

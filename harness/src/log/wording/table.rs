//! A list of patterns with their meanings, compiled when first asked.
//!
//! Patterns are ASCII: `\w`, `\d` and `\b` know no Unicode, which keeps them small and quick.

use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder, RegexSet, RegexSetBuilder};

pub struct Row<T> {
    meaning: T,
    pattern: &'static str,
    #[cfg(test)]
    example: &'static str,
}

/// The example is a line to match; after ` => ` may follow what the row makes of it.
pub const fn row<T>(meaning: T, pattern: &'static str, _example: &'static str) -> Row<T> {
    Row {
        meaning,
        pattern,
        #[cfg(test)]
        example: _example,
    }
}

pub struct Table<T: 'static> {
    rows: &'static [Row<T>],
    compiled: OnceLock<Compiled>,
}

struct Compiled {
    any: RegexSet,
    each: Vec<OnceLock<Regex>>,
}

/// A row that matched.
pub struct Found<'a, T: 'static> {
    pub meaning: &'static T,
    table: &'static Table<T>,
    index: usize,
    text: &'a str,
}

impl<T> Table<T> {
    pub const fn new(rows: &'static [Row<T>]) -> Self {
        Self { rows, compiled: OnceLock::new() }
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.compiled().any.is_match(text.as_bytes())
    }

    /// The topmost row that matches.
    pub fn first<'a>(&'static self, text: &'a str) -> Option<Found<'a, T>> {
        self.all(text).next()
    }

    pub fn all<'a>(&'static self, text: &'a str) -> impl Iterator<Item = Found<'a, T>> {
        let matches = self.is_match(text).then(|| self.compiled().any.matches(text.as_bytes()));
        matches.into_iter().flatten().map(move |index| Found {
            meaning: &self.rows[index].meaning,
            table: self,
            index,
            text,
        })
    }

    /// Where the first match in `text` starts.
    pub fn earliest(&'static self, text: &str) -> Option<usize> {
        let starts = self.all(text).filter_map(|found| found.regex().find(text.as_bytes()));
        starts.map(|found| found.start()).min().filter(|at| text.is_char_boundary(*at))
    }

    fn compiled(&self) -> &Compiled {
        self.compiled.get_or_init(|| Compiled {
            any: RegexSetBuilder::new(self.rows.iter().map(|row| row.pattern))
                .unicode(false)
                .build()
                .expect("a test compiles every table"),
            each: self.rows.iter().map(|_| OnceLock::new()).collect(),
        })
    }
}

impl Table<&'static str> {
    /// Puts each row's meaning in place of its matches, from the top row down.
    pub fn replace_all(&'static self, text: &str) -> String {
        let replaced = self.all(text).fold(text.as_bytes().to_vec(), |bytes, found| {
            found.regex().replace_all(&bytes, found.meaning.as_bytes()).into_owned()
        });
        String::from_utf8(replaced)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
    }
}

impl<'a, T> Found<'a, T> {
    pub fn group(&self, name: &str) -> Option<&'a str> {
        self.regex().capture_names().find(|known| *known == Some(name))?;
        self.text.get(self.regex().captures(self.text.as_bytes())?.name(name)?.range())
    }

    /// The first group, or nothing.
    pub fn value(&self) -> &'a str {
        let group = self.regex().captures(self.text.as_bytes()).and_then(|groups| groups.get(1));
        group.and_then(|group| self.text.get(group.range())).unwrap_or("")
    }

    pub fn end(&self) -> usize {
        let end = self.regex().find(self.text.as_bytes()).map(|found| found.end());
        end.filter(|end| self.text.is_char_boundary(*end)).unwrap_or(0)
    }

    fn regex(&self) -> &'static Regex {
        self.table.compiled().each[self.index].get_or_init(|| {
            let pattern = self.table.rows[self.index].pattern;
            RegexBuilder::new(pattern).unicode(false).build().expect("a test compiles every table")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::{causes, events, facts, failures, noise, prefixes, variables};
    use super::*;
    use crate::log::fingerprint;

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
        assert_each_row_wins(&events::BARS);
        assert_each_row_wins(&events::EVENTS);
        assert_each_row_wins(&failures::OPENINGS);
        assert_each_row_wins(&failures::ROLES);
        assert_each_row_wins(&failures::WARM_UP_FAILURES);
        assert_each_row_wins(&noise::NOISE);
        assert_each_row_wins(&prefixes::ANCHORS);
        assert_each_row_wins(&prefixes::COLLECTORS);
        assert_each_row_wins(&prefixes::HEADERS);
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

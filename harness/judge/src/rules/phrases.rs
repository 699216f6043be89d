//! `contains`, `not_contains` and `matches`.

use std::cell::LazyCell;
use std::sync::Arc;

use regex::Regex;
use unicode_normalization::UnicodeNormalization;

use super::Problem;
use super::units::{APOSTROPHES, is_unspaced};

#[derive(Debug, Clone, Default)]
pub struct Phrases {
    pub contains: Vec<String>,
    pub not_contains: Vec<String>,
    pub matches: Vec<Pattern>,
}

/// A regular expression. A compiled one can take a megabyte, so most of a file's rows keep only its source.
#[derive(Debug, Clone)]
pub enum Pattern {
    Compiled(Arc<Regex>),
    Source(String),
}

impl Pattern {
    fn source(&self) -> &str {
        match self {
            Self::Compiled(regex) => regex.as_str(),
            Self::Source(source) => source,
        }
    }

    fn is_in(&self, answer: &str) -> bool {
        // Models begin with a space and end with a line feed, which `^` and `$` should not mind.
        let is_match = |regex: &Regex| regex.is_match(answer) || regex.is_match(answer.trim());
        match self {
            Self::Compiled(regex) => is_match(regex),
            Self::Source(source) => {
                is_match(&Regex::new(source).expect("it was read as a pattern"))
            }
        }
    }
}

impl Phrases {
    pub fn judge(&self, answer: &str) -> Result<(), Problem> {
        let folded = LazyCell::new(|| fold(answer));
        let held = |phrase: &&String| holds(&folded, &fold(phrase));
        let problem = |summary: &str, subject: String| {
            Problem::wrong_answer(summary).quoting(format!("{subject} \"{}\"", answer.trim()))
        };
        if let Some(phrase) = self.contains.iter().find(|phrase| !held(phrase)) {
            let subject = format!("\"{phrase}\" is not in");
            return Err(problem("the answer lacks an expected word", subject).incomplete());
        }
        if let Some(phrase) = self.not_contains.iter().find(held) {
            return Err(problem("the answer has a forbidden word", format!("\"{phrase}\" is in")));
        }
        if let Some(pattern) = self.matches.iter().find(|pattern| !pattern.is_in(answer)) {
            let subject = format!("/{}/ is not in", pattern.source());
            return Err(problem("the answer does not match", subject).incomplete());
        }
        Ok(())
    }

    /// Returns one clause for each expectation.
    pub fn describe(&self) -> Vec<String> {
        let contains = self.contains.iter().map(|phrase| format!("contains \"{phrase}\""));
        let lacks = self.not_contains.iter().map(|phrase| format!("does not contain \"{phrase}\""));
        let matches = self.matches.iter().map(|pattern| format!("matches /{}/", pattern.source()));
        contains.chain(lacks).chain(matches).collect()
    }
}

fn fold(text: &str) -> String {
    let text = text.nfkc().collect::<String>().to_lowercase().replace(APOSTROPHES, "'");
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn holds(text: &str, phrase: &str) -> bool {
    text.char_indices().filter(|(at, _)| text[*at..].starts_with(phrase)).any(|(at, _)| {
        !runs_on(phrase.chars().next(), text[..at].chars().rev())
            && !runs_on(phrase.chars().next_back(), text[at + phrase.len()..].chars())
    })
}

/// Returns true if the word or number at a phrase's `edge` goes on in the text `beyond` it.
fn runs_on(edge: Option<char>, mut beyond: impl Iterator<Item = char>) -> bool {
    let in_word = |c: char| c.is_alphanumeric() && !is_unspaced(c);
    match (edge, beyond.next(), beyond.next()) {
        (Some('0'..='9'), Some('.'), Some('0'..='9')) => true,
        (Some(edge), Some(neighbour), _) => in_word(edge) && in_word(neighbour),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phrase_is_whole_words_in_any_case() {
        for (answer, phrase, found) in [
            (" Red.", "red", true),
            ("**RED**", "red", true),
            ("coloured, hundred", "red", false),
            ("reddish, then red", "red", true),
            ("New\n  York", "new york", true),
            ("It’s ÉTÉ", "it's été", true),
            ("It is 4.", "4", true),
            ("It is 4.5 or 14", "4", false),
            ("I like C++!", "c++", true),
            ("这是红色的圆", "红色", true),
            ("颜色是red的", "red", true),
        ] {
            let wanted = Phrases { contains: vec![phrase.into()], ..Phrases::default() };
            let unwanted = Phrases { not_contains: vec![phrase.into()], ..Phrases::default() };
            assert_eq!(wanted.judge(answer).is_ok(), found, "{phrase} in {answer}");
            assert_eq!(unwanted.judge(answer).is_err(), found, "{phrase} in {answer}");
        }
    }

    #[test]
    fn anchors_ignore_the_space_around_an_answer() {
        let phrases = Phrases {
            matches: vec![Pattern::Compiled(Regex::new(r"^\d+$").unwrap().into())],
            ..Phrases::default()
        };
        assert_eq!(phrases.judge(" 42\n"), Ok(()));
        assert!(phrases.judge("42 apples").is_err());
    }
}

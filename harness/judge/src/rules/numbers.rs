//! Spoken English numbers as digits: "nineteen oh five" is 1905, "two dollars" is $2.

use std::sync::LazyLock;

use model::pattern;
use regex::{Captures, Regex};

#[rustfmt::skip]
const CARDINALS: &[(&str, u128)] = &[
    ("zero", 0), ("one", 1), ("two", 2), ("three", 3), ("four", 4), ("five", 5), ("six", 6),
    ("seven", 7), ("eight", 8), ("nine", 9), ("ten", 10), ("eleven", 11), ("twelve", 12),
    ("thirteen", 13), ("fourteen", 14), ("fifteen", 15), ("sixteen", 16), ("seventeen", 17),
    ("eighteen", 18), ("nineteen", 19), ("twenty", 20), ("thirty", 30), ("forty", 40),
    ("fifty", 50), ("sixty", 60), ("seventy", 70), ("eighty", 80), ("ninety", 90),
    ("hundred", 100), ("thousand", 1000), ("million", 10u128.pow(6)), ("billion", 10u128.pow(9)),
    ("trillion", 10u128.pow(12)), ("quadrillion", 10u128.pow(15)),
];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Word<'a> {
    /// This is a numeral such as `12.5`, with its currency sign if it has one.
    Written(Option<char>, &'a str),
    /// This is a number word, with the ending of an ordinal or a plural.
    Spoken(u128, Option<&'static str>),
    Sign(char),
    Currency(char),
    Percent,
    Per,
    And,
    Times(usize),
    Point,
    Other,
}

impl<'a> Word<'a> {
    fn of(word: &'a str) -> Self {
        match word {
            "o" | "oh" => Self::Spoken(0, None),
            "minus" | "negative" => Self::Sign('-'),
            "plus" | "positive" => Self::Sign('+'),
            "dollar" | "dollars" => Self::Currency('$'),
            "cent" | "cents" => Self::Currency('¢'),
            "euro" | "euros" => Self::Currency('€'),
            "pound" | "pounds" => Self::Currency('£'),
            "percent" => Self::Percent,
            "per" => Self::Per,
            "and" => Self::And,
            "double" => Self::Times(2),
            "triple" => Self::Times(3),
            "point" => Self::Point,
            _ => Self::written(word).or_else(|| Self::spoken(word)).unwrap_or(Self::Other),
        }
    }

    fn written(word: &'a str) -> Option<Self> {
        let sign = word.chars().next().filter(|c| "$¢€£".contains(*c));
        let number = &word[sign.map_or(0, char::len_utf8)..];
        let digits = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit());
        number.splitn(2, '.').all(digits).then_some(Self::Written(sign, number))
    }

    fn spoken(word: &str) -> Option<Self> {
        let value =
            |name: &str| CARDINALS.iter().find(|(known, _)| *known == name).map(|row| row.1);
        let tens = |ending| value(&format!("{}y", word.strip_suffix(ending)?));
        let (number, ending) = match word {
            "first" => (1, "st"),
            "second" => (2, "nd"),
            "third" => (3, "rd"),
            "fifth" => (5, "th"),
            "eighth" => (8, "th"),
            "ninth" => (9, "th"),
            "twelfth" => (12, "th"),
            "sixes" => (6, "s"),
            "zeros" => return None,
            _ => match (word.strip_suffix("th"), word.strip_suffix('s')) {
                (Some(stem), _) => (value(stem).or_else(|| tens("ieth"))?, "th"),
                (_, Some(stem)) => (value(stem).or_else(|| tens("ies"))?, "s"),
                _ => return Some(Self::Spoken(value(word)?, None)),
            },
        };
        Some(Self::Spoken(number, Some(ending)))
    }

    fn is_numeric(self) -> bool {
        !matches!(self, Self::Other | Self::Written(Some(_), _))
    }
}

/// This holds the number that is being read.
#[derive(Debug, Default)]
enum Number {
    #[default]
    None,
    /// Later words may add to it or scale it: "two hundred".
    Amount(u128),
    /// Later words only extend it: "nineteen oh", "three point".
    Digits(String),
}

impl Number {
    fn text(&self) -> String {
        match self {
            Self::None => String::new(),
            Self::Amount(amount) => amount.to_string(),
            Self::Digits(digits) => digits.clone(),
        }
    }

    /// Returns `None` if the product is no whole number.
    fn times(&self, scale: u128) -> Option<u128> {
        match self {
            Self::None => Some(scale),
            Self::Amount(amount) => (amount % 1000 * scale).checked_add(amount - amount % 1000),
            Self::Digits(digits) => whole(digits, scale),
        }
    }
}

fn whole(decimal: &str, scale: u128) -> Option<u128> {
    let (integer, fraction) = decimal.split_once('.').unwrap_or((decimal, ""));
    let scaled = format!("{integer}{fraction}").parse::<u128>().ok()?.checked_mul(scale)?;
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    scaled.is_multiple_of(divisor).then(|| scaled / divisor)
}

#[derive(Default)]
struct NumberParser {
    words: Vec<String>,
    number: Number,
    sign: Option<char>,
}

impl NumberParser {
    fn is_reading(&self) -> bool {
        !matches!(self.number, Number::None)
    }

    fn write(&mut self, word: &str) {
        self.words.push(self.sign.take().into_iter().chain(word.chars()).collect());
    }

    fn finish(&mut self, ending: &str) {
        if self.is_reading() {
            let number = std::mem::take(&mut self.number).text();
            self.write(&(number + ending));
        }
    }

    fn extend(&mut self, digits: &str) {
        self.number = Number::Digits(self.number.text() + digits);
    }

    fn say(&mut self, value: u128, previous: Word) {
        let room = if value < 10 { 10 } else { 100 };
        match (&mut self.number, previous) {
            _ if value == 0 => self.extend("0"),
            (number, _) if value >= 100 => {
                let product = number.times(value);
                if product.is_none() {
                    self.finish("");
                }
                self.number = Number::Amount(product.unwrap_or(value));
            }
            (Number::None, _) => self.number = Number::Amount(value),
            (Number::Digits(digits), Word::Spoken(20..=90, None)) if value < 10 => {
                digits.pop();
                digits.push_str(&value.to_string());
            }
            (_, Word::Spoken(1..=19, None)) if value < 20 => self.extend(&value.to_string()),
            (Number::Amount(amount), _) if amount.is_multiple_of(room) => {
                *amount = amount.saturating_add(value);
            }
            _ => self.extend(&value.to_string()),
        }
    }

    /// Reads one word, and says whether that used up the next too.
    fn read(&mut self, text: &str, previous: Word, word: Word, next: Word) -> bool {
        match (word, next) {
            (Word::Written(..), _) if self.number.text().ends_with('.') => self.extend(text),
            (Word::Written(sign, digits), _) => {
                self.finish("");
                self.sign = sign.or(self.sign);
                self.number =
                    whole(digits, 1).map_or(Number::Digits(digits.into()), Number::Amount);
            }
            (Word::Spoken(value, ending), _) => {
                self.say(value, previous);
                ending.inspect(|ending| self.finish(ending));
            }
            (Word::Sign(sign), _) if next.is_numeric() => {
                self.finish("");
                self.sign = Some(sign);
            }
            (Word::Currency(sign), _) if self.is_reading() => {
                self.sign = Some(sign);
                self.finish("");
            }
            (Word::Percent, _) if self.is_reading() => self.finish("%"),
            (Word::Per, Word::Currency('¢')) if self.is_reading() => {
                self.finish("%");
                return true;
            }
            (Word::And, _)
                if next.is_numeric() && matches!(previous, Word::Spoken(100.., None)) => {}
            (Word::Times(times), Word::Spoken(digit @ 0..=19, None)) => {
                self.extend(&digit.to_string().repeat(times));
                return true;
            }
            (Word::Point, Word::Spoken(0..=90, None) | Word::Written(None, _)) => self.extend("."),
            (Word::Point, _) if next.is_numeric() => {}
            _ => {
                self.finish("");
                self.write(text);
            }
        }
        false
    }
}

pub fn to_digits(text: &str) -> String {
    static HALF: LazyLock<Regex> = pattern!(r"(\S+)\s+and\s+a\s+half\b");
    static BEFORE_DIGIT: LazyLock<Regex> = pattern!("([a-z])([0-9])");
    static AFTER_DIGIT: LazyLock<Regex> = pattern!("([0-9])([a-z])");
    static ENDING: LazyLock<Regex> = pattern!(r"([0-9])\s+(st|nd|rd|th|s)\b");

    let text = HALF.replace_all(text, |found: &Captures| match Word::of(&found[1]) {
        Word::Spoken(_, None) => format!("{} point five", &found[1]),
        _ => found[0].to_owned(),
    });
    let text = BEFORE_DIGIT.replace_all(&text, "$1 $2");
    let text = AFTER_DIGIT.replace_all(&text, "$1 $2");
    let text = ENDING.replace_all(&text, "$1$2");

    let mut reader = NumberParser::default();
    let mut previous = Word::Other;
    let mut words = text.split_whitespace().map(|text| (text, Word::of(text))).peekable();
    while let Some((text, word)) = words.next() {
        let next = words.peek().map_or(Word::Other, |(_, next)| *next);
        let used_next = reader.read(text, previous, word, next);
        previous = words.next_if(|_| used_next).map_or(word, |_| next);
    }
    reader.finish("");
    join_cents_and_spell_one(&reader.words.join(" "))
}

/// A lone 1 is spelt out because it is mostly no number, as in "no one".
fn join_cents_and_spell_one(text: &str) -> String {
    static WITH_CENTS: LazyLock<Regex> = pattern!(r"([$€£][0-9]+) (?:and )?¢([0-9]{1,2})\b");
    static ONLY_CENTS: LazyLock<Regex> = pattern!(r"[$€£]0\.0?([0-9]{1,2})\b");
    static ONE: LazyLock<Regex> = pattern!(r"\b1(s?)\b");
    let text =
        WITH_CENTS.replace_all(text, |sum: &Captures| format!("{}.{:0>2}", &sum[1], &sum[2]));
    let text = ONLY_CENTS.replace_all(&text, "¢$1");
    ONE.replace_all(&text, "one$1").into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spoken_numbers_become_digits() {
        for (spoken, written) in [
            ("nineteen oh five", "1905"),
            ("twenty twenty four", "2024"),
            ("two thousand and nine", "2009"),
            ("five five five", "555"),
            ("two point two five million", "2250000"),
            ("minus forty", "-40"),
            ("the hundred and ninth", "the 109th"),
            ("ninety nine cents", "¢99"),
            ("$0.99", "¢99"),
            ("ten and six", "10 and 6"),
            ("a pound per day", "a pound per day"),
            ("an hour and a half ago", "an hour and a half ago"),
        ] {
            assert_eq!(to_digits(spoken), written);
        }
    }
}

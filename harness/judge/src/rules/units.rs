//! Turns text into the words, or the characters, whose errors are counted.

use std::sync::LazyLock;

use model::pattern;
use regex::Regex;
use unicode_normalization::UnicodeNormalization;

use super::english;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TextStyle {
    English,
    /// The text is scored by words, without letter case or punctuation.
    Basic,
    /// The text is scored by characters, because its script puts no spaces between words.
    Characters,
}

impl TextStyle {
    /// The reference's script decides first, so that a missing `language` cannot skew the score.
    pub fn of(language: Option<&str>, reference: &str) -> Self {
        let letters = || reference.chars().filter(|c| c.is_alphabetic());
        let share = |of: fn(char) -> bool| {
            letters().filter(|&c| of(c)).count() as f64 / letters().count().max(1) as f64
        };
        match language {
            _ if share(is_unspaced) > 0.25 => Self::Characters,
            Some("en") => Self::English,
            None if share(|c| !c.is_ascii()) < 0.5 => Self::English,
            _ => Self::Basic,
        }
    }

    pub fn units(self, text: &str) -> Vec<String> {
        static ASIDE: LazyLock<Regex> = pattern!(r"[<\[][^>\]]*[>\]]|\([^)]+\)");
        let text = text.to_lowercase().replace(APOSTROPHES, "'").replace(INVISIBLE, "");
        let text = ASIDE.replace_all(&text, "");
        let words = |text: String| text.split_whitespace().map(str::to_owned).collect();
        match self {
            Self::English => words(english::normalise(&text)),
            Self::Basic => words(without_symbols(&text)),
            Self::Characters => without_symbols(&text)
                .chars()
                .filter(|c| !c.is_whitespace())
                .map(String::from)
                .collect(),
        }
    }
}

/// Word processors turn `'` into these characters.
pub const APOSTROPHES: [char; 2] = ['\u{2019}', '\u{2bc}'];
const INVISIBLE: [char; 4] = ['\0', '\u{ad}', '\u{200b}', '\u{feff}'];

/// Combining marks are kept, because in Hindi or Thai they are the vowels.
fn without_symbols(text: &str) -> String {
    static SYMBOL: LazyLock<Regex> = pattern!(r"[\p{S}\p{P}]");
    SYMBOL.replace_all(&text.nfkc().collect::<String>(), " ").to_lowercase()
}

/// Returns true for Thai, Lao, Tibetan, Burmese, Khmer, kana and Han.
pub fn is_unspaced(c: char) -> bool {
    matches!(
        c as u32,
        0xe00..=0x109f
            | 0x1780..=0x17ff
            | 0x3040..=0x30ff
            | 0x3400..=0x9fff
            | 0xf900..=0xfaff
            | 0xff66..=0xff9f
            | 0x20000..=0x323af
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn units(language: Option<&str>, text: &str) -> String {
        TextStyle::of(language, text).units(text).join("|")
    }

    #[test]
    fn other_languages_lose_only_case_and_punctuation() {
        assert_eq!(units(Some("es"), "¿Once AÑOS, sen\u{303}or?"), "once|años|señor");
        assert_eq!(units(Some("hi"), "नमस्ते, दुनिया।"), "नमस्ते|दुनिया");
        assert_eq!(units(None, "Всё хорошо!"), "всё|хорошо");
    }

    #[test]
    fn scripts_without_spaces_count_by_character_whatever_the_language_says() {
        for language in [Some("zh"), Some("en"), None] {
            assert_eq!(units(language, "广州市， 房地产。"), "广|州|市|房|地|产");
        }
        assert_eq!(units(Some("ko"), "안녕 하세요"), "안녕|하세요");
    }

    #[test]
    fn a_word_processors_apostrophe_is_an_apostrophe() {
        assert_eq!(units(None, "I don’t [noise] know"), "i|do|not|know");
    }

    proptest! {
        #![proptest_config(crate::rules::seeded())]

        #[test]
        fn any_text_gives_units_without_spaces(
            text in r"(\PC{0,4}|[0-9.,$]{1,45}|( (one|oh|twenty|point|decillion|hundred|double|cents|fifth)){1,9} ){0,8}",
        ) {
            for style in [TextStyle::English, TextStyle::Basic, TextStyle::Characters] {
                let units = style.units(&text);
                prop_assert!(units.iter().all(|unit| !unit.is_empty() && !unit.contains(' ')));
            }
        }
    }
}

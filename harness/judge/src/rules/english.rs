//! Brings English to one written form, so that "Mr. Smith's $20" is "mister smith's twenty dollars".
//!
//! The result agrees with Whisper's normaliser, oddities included, because published error rates
//! and vLLM's own accuracy test use that one. ci/oracle measures how closely.

use std::sync::LazyLock;

use model::pattern;
use regex::{Captures, Regex};
use unicode_normalization::UnicodeNormalization;

use super::{numbers, spelling};

/// Each entry is a whole word, and what it stands for.
#[rustfmt::skip]
const SHORT_FORMS: &[(&str, &str)] = &[
    ("ain't", "aint"), ("can't", "can not"), ("let's", "let us"), ("ma'am", "madam"),
    ("won't", "will not"), ("y'all", "you all"), ("i'ma", "i am going to"), ("imma", "i am going to"),
    ("gonna", "going to"), ("gotta", "got to"), ("wanna", "want to"),
    ("coulda", "could have"), ("shoulda", "should have"), ("woulda", "would have"),
    ("ald", "alderman "), ("assoc", "associate "), ("asst", "assistant "), ("capt", "captain "),
    ("col", "colonel "), ("dr", "doctor "), ("esq", "esquire "), ("gen", "general "),
    ("gov", "governor "), ("hon", "honorable "), ("jr", "junior "), ("lt", "lieutenant "),
    ("mr", "mister "), ("mrs", "missus "), ("pres", "president "), ("prof", "professor "),
    ("rep", "representative "), ("rev", "reverend "), ("sen", "senator "), ("sr", "senior "),
    ("st", "saint "),
];

/// Each entry is a word's ending and its replacement. Of two that overlap, the longer comes first.
#[rustfmt::skip]
const CONTRACTIONS: &[(&str, &str)] = &[
    ("'d been", " had been"), ("'d done", " had done"), ("'d gone", " had gone"),
    ("'s been", " has been"), ("'s gone", " has gone"), ("'s got", " has got"),
    ("n't", " not"), ("'d", " would"), ("'ll", " will"), ("'m", " am"), ("'re", " are"),
    ("'s", " is"), ("'t", " not"), ("'ve", " have"),
];

/// Normalises `text`, which must be in lower case.
pub fn normalise(text: &str) -> String {
    static FILLER: LazyLock<Regex> = pattern!(r"\b(?:uh|um|hmm|mhm|mmm?)\b");
    static LOOSE_APOSTROPHE: LazyLock<Regex> = pattern!(r"\s+'");
    static SHORT_FORM: LazyLock<Regex> = pattern!(&format!(r"\b{}\b", any_of(SHORT_FORMS)));
    static CONTRACTION: LazyLock<Regex> = pattern!(&format!(r"{}\b", any_of(CONTRACTIONS)));
    static THOUSANDS: LazyLock<Regex> = pattern!(r"(\d),(\d)");
    static FULL_STOP: LazyLock<Regex> = pattern!(r"\.([^0-9]|$)");
    static STRAY_SIGN: LazyLock<Regex> = pattern!(r"[.$¢€£]([^0-9])");
    static STRAY_PERCENT: LazyLock<Regex> = pattern!(r"([^0-9])%");

    let text = FILLER.replace_all(text, "");
    let text = LOOSE_APOSTROPHE.replace_all(&text, "'");
    let text = SHORT_FORM.replace_all(&text, |found: &Captures| meaning(SHORT_FORMS, &found[0]));
    let text = CONTRACTION.replace_all(&text, |found: &Captures| meaning(CONTRACTIONS, &found[0]));
    let text = THOUSANDS.replace_all(&text, "$1$2");
    let text = FULL_STOP.replace_all(&text, " $1");
    let text = numbers::to_digits(&without_accents_and_symbols(&text));
    let text = text.split_whitespace().map(spelling::american).collect::<Vec<_>>().join(" ");
    let text = STRAY_SIGN.replace_all(&text, " $1");
    STRAY_PERCENT.replace_all(&text, "$1 ").into_owned()
}

fn any_of(table: &[(&str, &str)]) -> String {
    format!("(?:{})", table.iter().map(|(short, _)| *short).collect::<Vec<_>>().join("|"))
}

fn meaning(table: &[(&str, &'static str)], found: &str) -> &'static str {
    table.iter().find(|(short, _)| *short == found).map_or("", |(_, long)| long)
}

/// Drops accents, and all punctuation but what belongs to numbers.
fn without_accents_and_symbols(text: &str) -> String {
    static ACCENT: LazyLock<Regex> = pattern!(r"\p{Mn}");
    static SYMBOL: LazyLock<Regex> = pattern!(r"[\p{M}\p{S}\p{P}--[.%$¢€£]]");
    let mut letters = String::with_capacity(text.len());
    for c in text.nfkd() {
        match c {
            'æ' => letters.push_str("ae"),
            'œ' => letters.push_str("oe"),
            'ß' => letters.push_str("ss"),
            'þ' => letters.push_str("th"),
            'đ' | 'ð' => letters.push('d'),
            'ł' => letters.push('l'),
            'ø' => letters.push('o'),
            _ => letters.push(c),
        }
    }
    SYMBOL.replace_all(&ACCENT.replace_all(&letters, ""), " ").into_owned()
}

#[cfg(test)]
mod tests {
    use crate::rules::TextStyle;

    #[test]
    fn two_ways_to_write_the_same_speech_agree() {
        for (one, other, both) in [
            (
                "Mr. Dashwood, ill-disposed!",
                "MISTER DASHWOOD ILL DISPOSED",
                "mister dashwood ill disposed",
            ),
            (
                "Um, I can't; she's been there",
                "i can not she has been there",
                "i can not she has been there",
            ),
            ("They'll say we're naïve", "they will say we are naive", "they will say we are naive"),
            ("forty-two lines in 1455", "42 lines in fourteen fifty-five", "42 lines in 1455"),
            ("1,250,000", "one million two hundred and fifty thousand", "1250000"),
            ("the twenty-first of May", "the 21st of May", "the 21st of may"),
            ("$2.07", "two dollars and seven cents", "$2.07"),
            ("£3.5 million", "three and a half million pounds", "£3500000"),
            ("12.5%", "twelve point five per cent", "12.5%"),
            ("the 1960s", "the nineteen sixties", "the 1960s"),
            ("room 1007", "room one double oh seven", "room 1007"),
            (
                "æther œuvre straße þorn ðe łódź ørn",
                "aether oeuvre strasse thorn de lodz orn",
                "aether oeuvre strasse thorn de lodz orn",
            ),
            ("1 of them", "one of them", "one of them"),
            ("my favourite grey theatre", "my favorite gray theater", "my favorite gray theater"),
        ] {
            assert_eq!(TextStyle::English.units(one).join(" "), both);
            assert_eq!(TextStyle::English.units(other).join(" "), both);
        }
    }
}

//! What is wrong with an answer whatever the question: nothing in it, a loop, or garbage.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use model::pattern;
use regex::Regex;
use serde_json::Value;
use suite::checks::AnswerDefect;

use super::Problem;

/// Repeated text is looked for up to this length, in bytes.
const MAX_PERIOD_BYTES: usize = 600;
/// A model in a loop stays there, so the end of a long answer is enough.
const SEARCHED_BYTES: usize = 16 << 10;

/// This is what the clip says, which may itself be empty or repetitive. The default is for a check
/// without speech.
#[derive(Debug, Clone, Copy, Default)]
pub struct Spoken<'a> {
    pub reference: Option<&'a str>,
    /// The clip was played this many times.
    pub times: usize,
}

pub fn judge(answer: &str, spoken: Spoken, allowed: &[AnswerDefect]) -> Result<(), Problem> {
    let judged = |defect| !allowed.contains(&defect);
    let silence = spoken.reference.is_some_and(|text| text.trim().is_empty());
    if judged(AnswerDefect::Empty) && answer.trim().is_empty() && !silence {
        return Err(Problem::garbage("the answer is empty").incomplete());
    }
    let quoting = |summary| Problem::garbage(summary).quoting(format!("\"{}\"", answer.trim()));
    if judged(AnswerDefect::Garbage)
        && let Some(what) = garbage(answer)
    {
        return Err(quoting(format!("the answer is garbage, with {what}")));
    }
    if judged(AnswerDefect::Loop)
        && let Some(times) = loops(answer, spoken)
    {
        return Err(quoting(format!("the answer is a loop: it repeats itself {times} times")));
    }
    Ok(())
}

/// Fails if `text` is nothing but the token that a model picks when its logits are NaN. Unlike a loop,
/// no healthy model gives this, whatever the prompt.
pub fn judge_stuck(text: &str) -> Result<(), Problem> {
    let text = text.trim();
    let is_only = |stuck: char| text.len() >= 8 && text.chars().all(|it| it == stuck);
    if ['!', '\u{fffd}', '\0'].into_iter().any(is_only) {
        let summary = "the answer is one character over and over, as when logits are NaN";
        return Err(Problem::garbage(summary).quoting(format!("\"{text}\"")));
    }
    Ok(())
}

fn garbage(answer: &str) -> Option<&'static str> {
    static SPECIAL_TOKEN: LazyLock<Regex> =
        pattern!(r"<\|[\w.]+\|>|<0x[0-9A-F]{2}>|<unk>|<pad>|\p{Ll}[Ġ▁]\w+[Ġ▁]");
    static MISREAD_UTF8: LazyLock<Regex> = pattern!("â€|\\p{Ll}Ã[\u{a0}-\u{bf}]");
    if answer.contains('\u{fffd}') {
        Some("replacement characters")
    } else if answer.chars().any(|c| c.is_control() && !c.is_ascii_whitespace()) {
        Some("control characters")
    } else if answer.is_ascii() && !answer.contains('<') {
        None
    } else if SPECIAL_TOKEN.is_match(answer) {
        Some("the tokenizer's own marks")
    } else if MISREAD_UTF8.is_match(answer) {
        Some("wrongly decoded UTF-8")
    } else {
        jumbles_scripts(answer).then_some("scripts jumbled within words")
    }
}

/// Broken weights pick tokens from all over the vocabulary. A list of translations also has many
/// scripts, and Japanese also mixes them within a word, but neither does both.
fn jumbles_scripts(answer: &str) -> bool {
    let script = |c: char| match c as u32 {
        0..=0x24f => Some("Latin"),
        0x400..=0x52f => Some("Cyrillic"),
        0x590..=0x5ff => Some("Hebrew"),
        0x600..=0x6ff => Some("Arabic"),
        0x900..=0xdff => Some("Indic"),
        0xe00..=0xe7f => Some("Thai"),
        0x3040..=0x9fff => Some("Han"),
        0xac00..=0xd7af => Some("Hangul"),
        _ => None,
    };
    let mixed: Vec<BTreeSet<_>> = answer
        .split(|c: char| !c.is_alphabetic())
        .map(|word| word.chars().filter_map(script).collect::<BTreeSet<_>>())
        .filter(|scripts| scripts.len() > 1)
        .collect();
    mixed.len() >= 3 && mixed.iter().flatten().collect::<BTreeSet<_>>().len() >= 4
}

/// Returns how many times the answer repeats itself, if that makes a loop.
fn loops(answer: &str, spoken: Spoken) -> Option<usize> {
    // Whole JSON may well list equal items; only its strings can have run away.
    if let Ok(json @ (Value::Array(_) | Value::Object(_))) = serde_json::from_str(answer) {
        return strings(&json).into_iter().find_map(|text| loops(text, spoken));
    }
    let answer = answer.trim().to_lowercase();
    let wordless = !answer.chars().any(char::is_alphanumeric);
    let times =
        repetitions(&answer).filter(|run| run.is_loop(wordless)).map(|run| run.times).max()?;
    let reference = spoken.reference.unwrap_or_default().to_lowercase();
    let times_said = repetitions(&reference).filter(|run| run.has_letters).map(|run| run.times);
    (times > 2 * times_said.fold(spoken.times, usize::max)).then_some(times)
}

fn strings(json: &Value) -> Vec<&str> {
    match json {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(fields) => fields.values().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}

/// The same `period` bytes stand `times` times in a row.
struct Repetition {
    period: usize,
    times: usize,
    has_letters: bool,
    ends_the_text: bool,
}

impl Repetition {
    fn is_loop(&self, wordless: bool) -> bool {
        let length = self.period * self.times;
        if wordless {
            self.times >= 4
        } else if self.has_letters {
            (self.times >= 8 && length >= 24) || (self.times >= 4 && self.period >= 16)
        } else {
            // Rules, table borders and zeros are repetitive too, but they stop.
            length >= if self.ends_the_text { 100 } else { 1000 }
        }
    }
}

/// Finds all text that stands at least three times in a row, by its shortest period.
fn repetitions(text: &str) -> impl Iterator<Item = Repetition> {
    let bytes = &text.as_bytes()[text.len().saturating_sub(SEARCHED_BYTES)..];
    (1..=MAX_PERIOD_BYTES.min(bytes.len() / 3)).flat_map(move |period| {
        let (end, mut searched) = (bytes.len() - period, 0);
        let differs = move |at: &usize| bytes[*at] != bytes[*at + period];
        // Three repeats are longer than a period, so a look at one byte in each period finds them.
        (0..end).step_by(period).filter_map(move |seen| {
            if seen < searched || differs(&seen) {
                return None;
            }
            let from = (0..seen).rfind(differs).map_or(0, |at| at + 1);
            let at = (seen..end).find(differs).unwrap_or(end);
            searched = at;
            // The last repeat may lack the space that follows each of the others.
            let times = (at - from + period + usize::from(period > 2)) / period;
            let unit = &bytes[from..from + period];
            let is_shortest = || {
                (1..period).all(|shorter| {
                    period % shorter != 0 || unit[shorter..] != unit[..period - shorter]
                })
            };
            (times >= 3 && is_shortest()).then(|| Repetition {
                period,
                times,
                has_letters: String::from_utf8_lossy(&unit.repeat(2))
                    .chars()
                    .any(char::is_alphabetic),
                ends_the_text: at == end,
            })
        })
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn verdict(answer: &str) -> String {
        judge(answer, Spoken::default(), &[])
            .err()
            .map(|problem| problem.summary)
            .unwrap_or_default()
    }

    #[test]
    fn broken_answers_fail_unless_their_fault_is_allowed() {
        for (answer, defect, word) in [
            (" \n".to_owned(), AnswerDefect::Empty, "empty"),
            ("!".repeat(6), AnswerDefect::Loop, "loop"),
            (format!("He was {}", "the ".repeat(10)), AnswerDefect::Loop, "loop"),
            ("Thanks for watching. ".repeat(4), AnswerDefect::Loop, "loop"),
            (format!("Red{}", "!".repeat(200)), AnswerDefect::Loop, "loop"),
            ("谢谢大家".repeat(9), AnswerDefect::Loop, "loop"),
            (format!(r#"{{"color": "{}"}}"#, "red ".repeat(30)), AnswerDefect::Loop, "loop"),
            ("re\u{fffd}d".into(), AnswerDefect::Garbage, "replacement"),
            ("red\0".into(), AnswerDefect::Garbage, "control"),
            ("TheĠcircleĠisĠred".into(), AnswerDefect::Garbage, "tokenizer"),
            ("Red<|im_end|>".into(), AnswerDefect::Garbage, "tokenizer"),
            ("cafÃ©".into(), AnswerDefect::Garbage, "UTF-8"),
            ("ingرة的 Dasист 했다onse volได้".into(), AnswerDefect::Garbage, "jumbled"),
        ] {
            assert!(verdict(&answer).contains(word), "{answer}");
            assert_eq!(judge(&answer, Spoken::default(), &[defect]), Ok(()));
        }
    }

    #[test]
    fn ordinary_answers_pass() {
        let table = format!("| a | b |\n|{0}|{0}|\n| 1 | 2 |", "-".repeat(90));
        let items = format!("[{}0]", r#"{"label": "circle", "score": 1}, "#.repeat(9));
        for answer in [
            "No, no, no, no!",
            "👍",
            "{}",
            "...",
            "1000000000000000000000000",
            "Ġorġ u Ġanni",
            "Hello, привет, 你好, مرحبا, 안녕",
            "GPUでvLLMを動かし、APIを呼び、JSONを読む",
            "fn main() {\r\n\t\t\t\t\t\t\t\t\tok()\r\n}",
            &table,
            &items,
        ] {
            assert_eq!(verdict(answer), "", "{answer}");
        }
    }

    #[test]
    fn what_was_really_said_is_no_fault() {
        let reference = "he was not an ill disposed young man ".repeat(10);
        let spoken = Spoken { reference: Some(&reference), times: 1 };
        let heard = |times| "He was not an ill-disposed young man. ".repeat(times);
        assert_eq!(judge(&heard(11), spoken, &[]), Ok(()));
        assert!(judge(&heard(40), spoken, &[]).is_err());
        assert_eq!(judge(&heard(10), Spoken { reference: None, times: 10 }, &[]), Ok(()));
        let passes =
            |times| judge(&heard(times), Spoken { reference: None, times: 10 }, &[]).is_ok();
        assert!(passes(20) && !passes(21), "a clip may be heard twice as often as it was played");
        assert_eq!(judge("", Spoken { reference: Some(""), times: 1 }, &[]), Ok(()));
    }

    proptest! {
        #![proptest_config(crate::rules::seeded())]

        #[test]
        fn any_phrase_that_goes_on_and_on_is_a_loop(
            start in r"\PC{0,20}",
            phrase in "[a-zé好]{2,8}( [a-z]{1,8}){0,6} ",
        ) {
            prop_assert!(loops(&(start + &phrase.repeat(12)), Spoken::default()).is_some());
        }
    }
}

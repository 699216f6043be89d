//! Transcripts, which have no logprobs.

use model::Outcome::{Changed, NotChecked, Same};

use super::*;
use crate::rules::{TextStyle, WordErrors};

/// Returns a text of `length` words, whose first `wrong` are misheard.
fn words(length: usize, wrong: usize) -> String {
    Vec::from_iter((0..length).map(|at| if at < wrong { "mud" } else { "man" })).join(" ")
}

fn heard_by(recorder: Recorder, text: &str, errors: Option<usize>) -> RecordedAnswer {
    let answer = Answer::of_reply(json!({"text": text, "segments": [{"text": text}]}));
    let errors = errors.map(|wrong| WordErrors { wrong, of: 40 });
    recorder.of_transcript(&answer, TextStyle::of(Some("en"), text), errors)
}

fn heard(text: &str) -> RecordedAnswer {
    heard_by(recorder(&Secrets::default()), text, None)
}

/// Each list has the misheard words in the attempts for one clip of 20 words.
fn clips(clips: &[&[usize]]) -> CheckAnswers {
    check_of(clips.iter().map(|all| all.iter().map(|wrong| heard(&words(20, *wrong))).collect()))
}

#[test]
fn words_may_differ_within_the_tolerance_or_within_olds_own_noise() {
    type Clips = &'static [&'static [usize]];
    let rows: [(&str, Clips, Clips, Outcome); 10] = [
        ("the same", &[&[0], &[0]], &[&[0], &[0]], Same),
        ("at the tolerance", &[&[0], &[0]], &[&[1], &[1]], Same),
        ("beyond it", &[&[0], &[0]], &[&[1], &[2]], Changed),
        ("beyond it in some attempts", &[&[0], &[0]], &[&[1], &[0, 2]], NotChecked),
        ("at it in some attempts", &[&[0], &[0]], &[&[0, 1], &[0, 1]], Same),
        ("like one of OLD's attempts", &[&[0, 9]], &[&[9]], Same),
        ("three times OLD's noise", &[&[0, 2], &[0]], &[&[0], &[6]], Same),
        ("more than that", &[&[0, 2], &[0]], &[&[0], &[7]], Changed),
        ("half of a clip in one attempt", &[&[0]], &[&[0, 10]], NotChecked),
        ("more of it", &[&[0]], &[&[0, 11]], Changed),
    ];
    for (name, old, new, expected) in rows {
        assert_eq!(worst(&clips(old), &clips(new)).outcome, expected, "{name}");
    }
}

#[test]
fn a_difference_within_the_tolerance_is_still_shown() {
    let claim = worst(&clips(&[&[0]]), &clips(&[&[1]]));
    assert_eq!(
        (claim.outcome, claim.old, claim.new),
        (Same, Some(words(20, 0)), Some(words(20, 1)))
    );
    assert_eq!(diff(&clips(&[&[0]]), &clips(&[&[1]]), WER).unexplained, ["0"]);
}

#[test]
fn letter_case_and_punctuation_count_as_other_words() {
    let one = |text| check_of([vec![heard(text)]]);
    for text in ["He was young", "he was young."] {
        assert_eq!(worst(&one("he was young"), &one(text)).outcome, Changed, "{text}");
    }
}

#[test]
fn private_transcripts_go_by_their_lengths_and_their_word_errors() {
    let secrets = Secrets::default();
    let private = Recorder { is_private: true, ..recorder(&secrets) };
    let one = |(length, wrong), errors| {
        check_of([vec![heard_by(private, &words(length, wrong), errors)]])
    };
    for (name, new, has_reference, expected) in [
        ("the same", (40, 0), false, Same),
        ("two more errors", (40, 2), true, Same),
        ("three more errors", (40, 3), true, Changed),
        ("other words, and no reference", (40, 3), false, NotChecked),
        ("three words fewer", (37, 0), false, Changed),
    ] {
        let (old, new) =
            (one((40, 0), has_reference.then_some(0)), one(new, has_reference.then_some(new.1)));
        assert_eq!(worst(&old, &new).outcome, expected, "{name}");
    }
    let stream = RecordedAnswer { streamed: true, ..heard_by(private, "man  man", None) };
    assert!(
        inconsistencies(&check_of([vec![heard_by(private, "man man", None), stream]])).is_empty()
    );
}

#[test]
fn one_server_may_hear_a_few_words_otherwise_but_not_most() {
    let is_proven =
        |wrong| inconsistencies(&clips(&[&[0, wrong]])).first().map(|it| it.problem.is_some());
    assert_eq!([0, 1, 10, 11].map(is_proven), [None, Some(false), Some(false), Some(true)]);
}

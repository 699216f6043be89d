//! Generated texts, and the near ties that may excuse a difference.

use model::Outcome::{Changed, NotChecked, Same};

use super::*;

/// A token, its logprob, its runner-up and how far that one is behind.
type Token = (&'static str, f64, &'static str, f64);

const A: Token = ("a", -0.1, "x", 5.0);
/// These two are the sides of a near tie.
const B: Token = ("b", -0.7, "c", 0.25);
const C: Token = ("c", -0.7, "b", 0.25);
const D: Token = ("d", -0.1, "e", 5.0);

fn scored(&(token, logprob, other, lag): &Token) -> ScoredToken {
    ScoredToken(token.into(), logprob, vec![(token.into(), logprob), (other.into(), logprob - lag)])
}

fn spelt(tokens: &[Token]) -> String {
    tokens.iter().map(|token| token.0).collect()
}

/// Returns a chat reply that has `tokens` as its logprobs, unless there are none.
pub fn reply(text: &str, tokens: &[ScoredToken]) -> Value {
    let entry = |token: &str, logprob: f64| json!({"token": token, "logprob": logprob});
    let entries = tokens.iter().map(|ScoredToken(token, logprob, top)| {
        let mut chosen = entry(token, *logprob);
        chosen["top_logprobs"] = top.iter().map(|(it, logprob)| entry(it, *logprob)).collect();
        chosen
    });
    let logprobs =
        if tokens.is_empty() { Value::Null } else { json!({"content": Value::from_iter(entries)}) };
    let message = json!({"content": text});
    json!({"choices": [{"message": message, "finish_reason": "stop", "logprobs": logprobs}]})
}

pub fn recorded(reply: Value) -> RecordedAnswer {
    recorder(&Secrets::default()).of_text(&Answer::of_reply(reply))
}

fn reply_of(tokens: &[Token]) -> Value {
    reply(&spelt(tokens), &Vec::from_iter(tokens.iter().map(scored)))
}

/// Records an answer whose reply is changed at `pointer`.
fn edited(tokens: &[Token], pointer: &str, value: Value) -> RecordedAnswer {
    let mut reply = reply_of(tokens);
    *reply["choices"][0].pointer_mut(pointer).unwrap() = value;
    recorded(reply)
}

pub fn said(tokens: &[Token]) -> RecordedAnswer {
    recorded(reply_of(tokens))
}

fn plain(text: &str) -> RecordedAnswer {
    recorded(reply(text, &[]))
}

fn private(tokens: &[Token]) -> RecordedAnswer {
    let secrets = Secrets::default();
    Recorder { is_private: true, ..recorder(&secrets) }.of_text(&Answer::of_reply(reply_of(tokens)))
}

fn one(attempt: RecordedAnswer) -> CheckAnswers {
    check_of([vec![attempt]])
}

/// Adds how the server scored each of `texts`.
fn scoring(mut check: CheckAnswers, texts: &[&[Token]]) -> CheckAnswers {
    for tokens in texts {
        let scores = Packed::new(&tokens.iter().map(scored).collect());
        check.scored_texts.insert(scoring_key("0", &spelt(tokens)), scores);
    }
    check
}

#[test]
fn only_a_near_tie_explains_another_text() {
    let cut = |tokens| edited(tokens, "/finish_reason", json!("length"));
    let rows = [
        ("the same", said(&[A, B]), Same),
        ("rounding", said(&[("a", -0.2, "x", 5.0), ("b", -0.6, "c", 0.5)]), Same),
        ("other logprobs", said(&[("a", -1.5, "x", 0.1), ("b", -1.6, "c", 0.1)]), Changed),
        ("another ending", cut(&[A, B]), Changed),
        ("a tie at the last token", said(&[A, C]), Same),
        ("a tie, and more that was not scored", said(&[A, C, D]), NotChecked),
        ("the same, cut off", cut(&[A, C, D]), NotChecked),
        ("a clear winner", said(&[A, ("c", -0.1, "b", 3.0)]), Changed),
        ("a token that was no candidate", said(&[A, ("z", -0.7, "b", 0.1)]), Changed),
        ("an early end", said(&[A]), Changed),
        (
            "a text that the tokens do not spell",
            edited(&[A, B], "/message/content", json!("z")),
            Changed,
        ),
        ("no logprobs, at a tie", plain("ac"), Same),
        ("no logprobs, and more after a tie", plain("acd"), NotChecked),
        ("no logprobs, far from a tie", plain("xb"), Changed),
        ("hidden tokens at a tie", private(&[A, C, D]), NotChecked),
        ("hidden tokens with other logprobs", private(&[("z", -2.0, "x", 5.0), B]), Changed),
    ];
    for (name, new, expected) in rows {
        let old = if new.is_private { private(&[A, B]) } else { said(&[A, B]) };
        let (old, new) = (one(old), one(new));
        assert_eq!(worst(&old, &new).outcome, expected, "{name}");
        assert_eq!(worst(&new, &old).outcome, expected, "{name}, reversed");
    }
}

#[test]
fn an_unreadable_tie_does_not_excuse_the_logprobs_of_an_equal_text() {
    let split = |logprob| [&[("", -0.7, "c", 0.25)][..], &[("z", logprob, "x", 5.0); 20]].concat();
    for record in [said, private] {
        let outcome = |now| worst(&one(record(&split(-0.1))), &one(record(&split(now)))).outcome;
        assert_eq!([-0.4, -2.4].map(outcome), [Same, Changed]);
    }
}

#[test]
fn half_a_character_at_a_tie_excuses_only_texts_that_part_there() {
    let side = |text: &str, last: Token| {
        let halves = [("\u{fffd}", -0.7, "c", 0.25), ("\u{fffd}", -0.1, "x", 5.0)];
        one(edited(&[&halves[..], &[A, last]].concat(), "/message/content", json!(text)))
    };
    let other = ("e", -0.1, "d", 5.0);
    assert_eq!(worst(&side("法ad", D), &side("法ae", other)).outcome, Changed);
    assert_eq!(worst(&side("法ad", D), &side("英ae", other)).outcome, NotChecked);
}

#[test]
fn the_lowest_number_is_a_logprob_like_any_other() {
    let side = |lag| one(said(&[("a", -0.1, "x", lag)]));
    assert_eq!(worst(&side(f64::MAX), &side(1e13)).outcome, Same);
}

#[test]
fn what_follows_a_tie_is_judged_by_its_scores() {
    let (before, after): (&[Token], &[Token]) = (&[A, B, A], &[A, C, D]);
    let unlikely = |(token, ..): Token| (token, -9.0, "y", -8.9);
    let rows: [(&str, &[&[Token]], Outcome); 5] = [
        ("both are sound", &[before, after], Same),
        ("NEW would not say what OLD said", &[&[A, B, unlikely(A)], after], Changed),
        ("NEW would not say what it said itself", &[before, &[A, C, unlikely(D)]], Changed),
        ("only OLD's text is scored", &[before], NotChecked),
        ("only NEW's text is scored", &[after], NotChecked),
    ];
    for (name, texts, expected) in rows {
        let (old, new) = (one(said(before)), scoring(one(said(after)), texts));
        assert_eq!(worst(&old, &new).outcome, expected, "{name}");
        assert_eq!(worst(&new, &old).outcome, expected, "{name}, reversed");
    }
    let wanted = diff(&one(said(before)), &one(said(after)), WER).to_score;
    assert_eq!(Vec::from_iter(wanted.iter().map(|it| it.1.as_str())), ["aba", "acd"]);
}

#[test]
fn without_a_runner_up_another_text_counts_only_if_it_holds_still() {
    let unranked =
        |text: &str| recorded(reply(text, &[ScoredToken(text.into(), -0.5, Vec::new())]));
    for attempt in [plain as fn(&str) -> RecordedAnswer, unranked] {
        let asked = |texts: &[&str]| check_of([texts.iter().map(|it| attempt(it)).collect()]);
        assert_eq!(worst(&asked(&["a", "a"]), &asked(&["b", "b"])).outcome, Changed);
        assert_eq!(worst(&asked(&["a", "a"]), &asked(&["b", "a"])).outcome, NotChecked);
        assert_eq!(worst(&asked(&["a", "c"]), &asked(&["b", "b"])).outcome, NotChecked);
        assert_eq!(worst(&asked(&["a", "b"]), &asked(&["b", "b"])).outcome, Same);
    }
}

#[test]
fn a_repetition_penalty_makes_no_tie_a_change() {
    // Logprobs are reported before the penalty, so the chosen token is behind its runner-up.
    let penalised: Token = ("p", -1.45, "q", -1.18);
    let (before, after): (&[Token], &[Token]) = (&[penalised, B, A], &[penalised, C, D]);
    let new = scoring(one(said(after)), &[before, after]);
    assert_eq!(worst(&one(said(before)), &new).outcome, Same);
    let without_logprobs = scoring(one(plain("pcd")), &[before, after]);
    assert_eq!(worst(&one(said(before)), &without_logprobs).outcome, Same);
}

#[test]
fn a_tie_excuses_neither_another_call_nor_word_salad() {
    let calling = |token, arguments: &str| {
        let call = json!({"function": {"name": "pay", "arguments": arguments}});
        one(edited(&[token], "/message", json!({"content": token.0, "tool_calls": [call]})))
    };
    assert_eq!(
        worst(&calling(B, r#"{"to": "Ann"}"#), &calling(C, r#"{"to": "Bob"}"#)).outcome,
        Changed
    );
    assert_eq!(
        worst(&calling(B, r#"{"to": "Ann"}"#), &calling(C, r#"{"to":"Ann"}"#)).outcome,
        NotChecked
    );
    let salad: Token = ("z", -7.0, "y", 2.0);
    assert_eq!(worst(&one(said(&[B, A, A])), &one(said(&[C, salad, salad]))).outcome, Changed);
}

#[test]
fn a_server_contradicts_itself_only_beyond_a_near_tie() {
    let stream = |text| RecordedAnswer { streamed: true, ..plain(text) };
    let rows = [
        ("a stream that flips at a tie", vec![said(&[A, B]), stream("ac")], None),
        ("a plain attempt that flips at a tie", vec![plain("acd"), said(&[A, B])], None),
        ("a stream that parts elsewhere", vec![said(&[A, B]), stream("xb")], Some(true)),
        ("a plain attempt that parts elsewhere", vec![plain("xb"), said(&[A, B])], Some(true)),
        ("no logprobs", vec![plain("a"), plain("a"), plain("b"), plain("b")], Some(false)),
        ("no logprobs, and one stream", vec![plain("a"), plain("a"), stream("b")], Some(false)),
        (
            "no logprobs, and both hold still",
            vec![plain("a"), plain("a"), stream("b"), stream("b")],
            Some(true),
        ),
    ];
    for (name, attempts, is_proven) in rows {
        let found = inconsistencies(&check_of([attempts]));
        assert_eq!(found.first().map(|it| it.problem.is_some()), is_proven, "{name}");
    }
}

#[test]
fn a_change_says_how_its_first_answer_differs_and_has_a_digest_of_all() {
    let saying = |texts: [&str; 2]| check_of(texts.map(|text| vec![plain(text)]));
    let change = |texts| worst(&saying(["a b", "c"]), &saying(texts));
    let (first, second) = (change(["x", "y"]), change(["x", "z"]));
    assert!(first.why.ends_with(r#""a b" -> "x""#), "{}", first.why);
    assert!(change(["a\nb", "c"]).why.ends_with("other spaces or line breaks"));
    // An approval of the one must not cover the other.
    assert_eq!((first.old, first.new), (second.old, second.new));
    assert_ne!(first.digest, second.digest);
}

//! Each limit on numeric noise, from both sides.

use model::Outcome::{Changed, NotChecked, Same};

use super::super::fields::Generated;
use super::super::noise::{Noise, Shifts};
use super::super::scoring::deviations;
use super::super::ties::{Tie, between_tokens, by_one_side};
use super::texts::{recorded, reply, said};
use super::*;

const QUIET: Noise = Noise { gap: 1.0, mean: 0.5, penalty: 0.0 };

/// The first of the `choices` is the one that was taken.
fn token(choices: &[(&str, f64)]) -> ScoredToken {
    let top: Vec<_> =
        choices.iter().map(|(token, logprob)| ((*token).to_owned(), *logprob)).collect();
    ScoredToken(top[0].0.clone(), top[0].1, top)
}

fn sure(text: &str) -> ScoredToken {
    token(&[(text, -0.01), ("?", -9.0)])
}

/// Each move is a number of tokens, and how far their logprob and their gap have moved.
fn shifts(moves: &[(usize, f64, f64)]) -> Shifts {
    let side = |share: f64| {
        let tokens = moves.iter().flat_map(|&(count, logprob, gap)| {
            vec![
                token(&[("a", -1.0 - share * logprob), ("b", -3.0 - share * (logprob + gap))]);
                count
            ]
        });
        [RecordedAnswer {
            tokens: Some(Packed::new(&tokens.collect())),
            ..recorded(reply("", &[]))
        }]
    };
    let mut shifts = Shifts::default();
    shifts.add(&side(0.0), &side(1.0));
    shifts
}

#[test]
fn noise_is_measured_and_the_fixed_limits_are_only_its_floor() {
    type Moves = &'static [(usize, f64, f64)];
    let rows: [(&str, Moves, Moves, [f64; 2]); 13] = [
        ("nothing moves", &[], &[(9, 0.0, 0.0)], [1.0, 0.5]),
        ("OLD moves by itself", &[(9, 0.1, 0.25)], &[(9, 0.0, 0.0)], [2.5, 0.5]),
        ("two exact builds differ", &[], &[(9, 0.1, 0.5)], [5.0, 1.0]),
        ("they differ at the floor", &[], &[(9, 0.5, 1.0)], [10.0, 2.0]),
        ("their logprobs differ too much", &[], &[(9, 0.6, 0.5)], [1.0, 0.5]),
        ("their gaps differ too much", &[], &[(9, 0.1, 1.1)], [1.0, 0.5]),
        ("many tokens differ too much", &[], &[(1000, 0.3, 0.5)], [1.0, 0.25]),
        ("three times OLD's noise", &[(9, 0.25, 0.5)], &[(9, 0.75, 1.5)], [15.0, 3.0]),
        ("more than that in logprobs", &[(9, 0.25, 0.5)], &[(9, 0.8, 1.5)], [5.0, 0.75]),
        ("more than that in gaps", &[(9, 0.25, 0.5)], &[(9, 0.75, 1.6)], [5.0, 0.75]),
        ("a tail of few tokens", &[(900, 0.0, 0.25), (20, 0.0, 1.0)], &[], [2.5, 0.5]),
        ("OLD's own tail", &[(1980, 0.0, 0.25), (20, 0.0, 2.0)], &[], [10.75, 0.5]),
        ("rare large moves of NEW's", &[], &[(1980, 0.0, 0.25), (20, 0.0, 2.0)], [4.0, 0.5]),
    ];
    for (name, own, between, expected) in rows {
        let Noise { gap, mean, .. } = Noise::measure(&shifts(own), &shifts(between));
        assert_eq!([gap, mean].map(|it| (it * 1e6).round() / 1e6), expected, "{name}");
    }
}

#[test]
fn an_answer_may_move_less_on_average_the_longer_it_is() {
    let noisy = Noise { gap: 3.0, ..QUIET };
    for (noise, moves, is_excess) in [
        (QUIET, &[0.5; 4][..], false),
        (QUIET, &[0.6; 4], true),
        (QUIET, &[1.0, 0.0, 0.0], false),
        (QUIET, &[1.1, 0.0, 0.0], true),
        (noisy, &[1.5; 4], false),
        (noisy, &[1.6; 4], true),
        (noisy, &[1.1; 16], true),
    ] {
        assert_eq!(noise.excess(moves).is_some(), is_excess, "{noise:?} {moves:?}");
    }
}

#[test]
fn a_runner_up_may_move_three_times_as_far_as_the_chosen_token() {
    let side = |lag| {
        check_of([vec![said(&[
            ("a", -0.1, "x", lag),
            ("b", -0.1, "x", 5.0),
            ("c", -0.1, "x", 5.0),
        ])]])
    };
    assert_eq!([4.9, 5.1].map(|lag| worst(&side(2.0), &side(lag)).outcome), [Same, Changed]);
}

#[test]
fn the_two_margins_of_a_tie_add_up_to_at_most_the_gap() {
    let penalised = Noise { penalty: 1.0, ..QUIET };
    let old = [token(&[("a", -0.5), ("b", -1.0), ("c", -3.0)]), sure("z")];
    for (name, new, noise, expected) in [
        ("at the gap", [token(&[("b", -0.5), ("a", -1.0)]), sure("z")], QUIET, Tie::OnlyDifference),
        ("beyond it", [token(&[("b", -0.5), ("a", -1.1)]), sure("z")], QUIET, Tie::RuledOut),
        ("another rest", [token(&[("b", -0.5), ("a", -1.0)]), sure("y")], QUIET, Tie::Possible),
        (
            "OLD's is not listed, but may be close",
            [token(&[("b", -2.0), ("d", -2.4)]), sure("z")],
            QUIET,
            Tie::Possible,
        ),
        (
            "the listed leave it too little",
            [token(&[("b", -0.7), ("d", -0.8)]), sure("z")],
            QUIET,
            Tie::RuledOut,
        ),
        (
            "a loser wins without a penalty",
            [token(&[("c", -2.0), ("a", -0.5)]), sure("z")],
            QUIET,
            Tie::RuledOut,
        ),
        (
            "a loser wins by too much",
            [token(&[("c", -2.0), ("a", -0.5)]), sure("z")],
            penalised,
            Tie::RuledOut,
        ),
        (
            "a loser wins by a penalty",
            [token(&[("c", -2.0), ("a", -0.5)]), sure("z")],
            Noise { penalty: 1.5, ..QUIET },
            Tie::OnlyDifference,
        ),
    ] {
        assert_eq!(between_tokens(&old, &new, &noise), expected, "{name}");
    }
}

#[test]
fn a_text_without_logprobs_may_part_only_where_the_other_has_a_tie() {
    let generated = |text: &str, ending: &str| {
        [("content", text), ("finish_reason", ending)]
            .map(|(key, text)| Generated { key, text: text.into() })
    };
    let tokens = [
        token(&[(" It", -0.5), (" That", -1.5), (" This", -1.6), ("?", -9.0)]),
        token(&[(" is", -0.7), (" isn't", -0.9), (" was", -4.0)]),
        sure(" red"),
        token(&[(".", -0.7), ("<end>", -0.8), ("?", -9.0)]),
    ];
    for (other, ending, expected) in [
        ("That is red.", "stop", Tie::OnlyDifference),
        ("That was red.", "stop", Tie::Possible),
        ("This is red.", "stop", Tie::RuledOut),
        ("It isn't red.", "stop", Tie::OnlyDifference),
        ("It was red.", "stop", Tie::RuledOut),
        ("It is blue.", "stop", Tie::RuledOut),
        ("It is", "stop", Tie::RuledOut),
        ("It is red", "stop", Tie::Possible),
        ("It is red!", "stop", Tie::RuledOut),
        ("It is red. Yes.", "stop", Tie::RuledOut),
        ("It is red.", "length", Tie::Possible),
    ] {
        let found = by_one_side(
            &tokens,
            &generated("It is red.", "stop"),
            &generated(other, ending),
            &QUIET,
        );
        assert_eq!(found, expected, "{other} {ending}");
    }
    let of_one = |token: ScoredToken, own: &str, other: &str, noise| {
        by_one_side(&[token], &generated(own, "stop"), &generated(other, "length"), &noise)
    };
    let (flat, close) = (token(&[("a", -2.0), ("b", -2.5)]), token(&[("a", -0.25), ("b", -1.75)]));
    assert_eq!(of_one(sure("a"), "a", "a", QUIET), Tie::RuledOut);
    assert_eq!(of_one(flat.clone(), "a", "c", QUIET), Tie::Possible);
    assert_eq!(of_one(close.clone(), "a", "b", QUIET), Tie::RuledOut);
    assert_eq!(of_one(close, "a", "b", Noise { penalty: 0.5, ..QUIET }), Tie::OnlyDifference);
    // A parser has rewritten these texts, so any tie may be the one.
    assert_eq!(
        [flat, sure("a")].map(|it| of_one(it, "x", "y", QUIET)),
        [Tie::Possible, Tie::RuledOut]
    );
}

#[test]
fn a_scored_token_is_compared_with_its_own_logprob_or_else_with_the_best() {
    let scored = [token(&[("ab", -1.0), ("x", -0.5)]), token(&[("c", -3.0), ("y", -1.0)])];
    let generated = [token(&[("ab", -0.75)]), token(&[("c", -2.0)])];
    assert_eq!(deviations("abc", &generated, &scored, &QUIET), (vec![0.25, 1.0], true));
    assert_eq!(deviations("abc", &[], &scored, &QUIET), (vec![0.5, 2.0], true));
    assert_eq!(
        deviations("abc", &[], &scored, &Noise { penalty: 1.0, ..QUIET }),
        (vec![0.0, 1.0], true)
    );
    assert_eq!(deviations("abcd", &[], &scored[..1], &QUIET), (vec![0.5], false));

    // The tokenizer has split "ab", which the model would have said as one.
    let split = [token(&[("a", -5.0), ("ab", -0.5)]), token(&[("b", -3.0), ("y", -1.0)])];
    assert_eq!(deviations("ab", &[], &split, &QUIET), (vec![0.0, 0.5], true));
    let unlike = [token(&[("a", -0.5)]), split[1].clone()];
    assert_eq!(deviations("ab", &generated, &unlike, &QUIET), (vec![0.0, 0.5], true));
}

#[test]
fn only_the_first_token_after_another_split_may_move_by_any_amount() {
    let tokens = |all: &[(&str, f64)]| Vec::from_iter(all.iter().map(|it| token(&[*it])));
    let generated = tokens(&[("\n\n", -0.1), ("1", 0.0), (".", 0.0)]);
    let scored = tokens(&[("\n", -2.6), ("\n", -0.3), ("1", -5.0), (".", -8.0)]);
    assert_eq!(deviations("\n\n1.", &generated, &scored, &QUIET), (vec![0.0, 0.0, 0.0, 2.0], true));
}

#[test]
fn min_same_lets_a_share_of_the_answers_differ() {
    let answering = |first: &[&'static str]| {
        let answer = |text| {
            vec![said(&[
                (
                    text,
                    -0.7,
                    if text == "a" { "tie" } else { "a" },
                    if text == "far" { 9.0 } else { 0.1 },
                ),
                (text, -0.1, "x", 9.0),
            ])]
        };
        let texts = first.iter().copied().chain(["a"; 10]).take(10);
        CheckAnswers { limit: Some(0.8), ..check_of(texts.map(answer)) }
    };
    for (new, expected) in [
        (&["far", "far"][..], Same),
        (&["far", "far", "far"], Changed),
        (&["far", "tie"], Same),
        (&["far", "far", "tie"], NotChecked),
        (&["far", "tie", "tie"], NotChecked),
    ] {
        assert_eq!(worst(&answering(&[]), &answering(new)).outcome, expected, "{new:?}");
    }
}

#[test]
fn a_benchmarks_score_may_move_by_two_standard_errors_or_else_by_a_hundredth() {
    use model::Outcome::{Better, Worse};
    let side = |name: &str, value, standard_error, higher_is_better| {
        let score = model::Score { value, standard_error, higher_is_better };
        CheckAnswers { scores: Some([(name.to_owned(), score)].into()), ..CheckAnswers::default() }
    };
    for (value, has_error, higher_is_better, expected) in [
        (0.4, true, true, Same),
        (0.39, true, true, Worse),
        (0.61, true, true, Better),
        (0.61, true, false, Worse),
        (0.495, false, true, Same),
        (0.494, false, true, Changed),
    ] {
        let old = side("a", 0.5, has_error.then_some(0.03), higher_is_better);
        let new = side("a", value, has_error.then_some(0.04), higher_is_better);
        assert_eq!(worst(&old, &new).outcome, expected, "{value}");
    }
    let old = side("a", 0.5, None, true);
    let none = CheckAnswers { scores: Some(Default::default()), ..CheckAnswers::default() };
    let of_another_command = CheckAnswers { request: "other".into(), ..old.clone() };
    for (old, new) in [(&old, &none), (&none, &old), (&old, &of_another_command)] {
        assert!(worst(old, new).needs_review());
    }
    assert_eq!(worst(&none, &none).outcome, Same);
}

#[test]
fn a_vector_may_change_its_norm_by_a_twentieth() {
    let has_changed =
        |norm: f32| vectors::vector_change(&[0.0, 2.0], &[0.0, norm], 0.999).is_some();
    assert_eq!([1.88, 1.92, 2.08, 2.12, 0.0].map(has_changed), [true, false, false, true, true]);
}

#[test]
fn scores_are_tied_and_may_move_in_proportion_to_their_size() {
    let rows: [(&str, &[f64], &[f64], bool); 12] = [
        ("large scores that are tied", &[10.0, 9.95], &[9.95, 10.0], false),
        ("large scores that are not", &[10.0, 9.85], &[9.85, 10.0], true),
        ("logits near zero that are tied", &[9.0, 0.02, -0.02], &[9.0, -0.02, 0.02], false),
        ("logits near zero that are not", &[9.0, 0.03, -0.03], &[9.0, -0.03, 0.03], true),
        ("probabilities near zero", &[0.5, 0.002, 0.001], &[0.5, 0.001, 0.002], true),
        ("tied on OLD alone", &[0.5, 0.499], &[0.45, 0.5], true),
        ("a logit that moves a little", &[-5.0, -8.0], &[-5.7, -8.0], false),
        ("a logit that moves too far", &[-5.0, -8.0], &[-5.9, -8.0], true),
        ("a probability that moves a little", &[0.5, 0.1], &[0.59, 0.1], false),
        ("a probability that moves too far", &[0.5, 0.1], &[0.61, 0.1], true),
        ("a small one that more than halves", &[0.1, 0.0], &[0.04, 0.0], true),
        ("another number of scores", &[0.5, 0.1], &[0.5], true),
    ];
    for (name, old, new, has_changed) in rows {
        assert_eq!(vectors::ranking_change(old, new, 3, 0.0).is_some(), has_changed, "{name}");
    }
    let ranking = |attempts: &[[f64; 2]]| {
        let attempt = |it: &[f64; 2]| {
            record(AnswerContent::Ranking { best: Vec::new(), scores: (*it).into() }, 2.0).answers
        };
        CheckAnswers { limit: Some(2.0), ..check_of([attempts.iter().flat_map(attempt).collect()]) }
    };
    let noisy = ranking(&[[0.5, 0.4], [0.55, 0.4]]);
    let outcomes =
        [[0.4, 0.5], [0.64, 0.4], [0.66, 0.4]].map(|new| worst(&noisy, &ranking(&[new])).outcome);
    assert_eq!(outcomes, [Same, Same, Changed]);
    assert!(inconsistencies(&noisy).is_empty());
    assert_eq!(inconsistencies(&ranking(&[[0.5, 0.4], [0.7, 0.4]])).len(), 1);
}

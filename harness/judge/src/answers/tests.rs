mod gpu_noise;
mod limits;
mod replies;
mod speech;
mod texts;

use std::sync::Arc;

use model::answers_file::{parse, render};
use model::support::json::Packed;
use model::support::secrets::Secrets;
use model::{
    AnswerContent, CaseAnswers, CheckAnswers, Claim, Outcome, RecordedAnswer, ReplyShape,
    ScoredToken,
};
use serde_json::{Value, json};

use super::*;
use crate::rules::Answer;

const WER: f64 = 0.05;

fn recorder(secrets: &Secrets) -> Recorder<'_> {
    Recorder { secrets, model: "m", is_private: false, is_sampled: false }
}

/// Returns the record of a check. Each item of `requests` holds the attempts for one request.
fn check_of(requests: impl IntoIterator<Item = Vec<RecordedAnswer>>) -> CheckAnswers {
    let mut answers = Vec::new();
    for (number, attempts) in requests.into_iter().enumerate() {
        let (id, mut merged) = (number.to_string(), Vec::new());
        for attempt in attempts {
            merge_attempts(
                &mut merged,
                RecordedAnswer { to: id.clone(), id: id.clone(), ..attempt },
            );
        }
        answers.extend(merged);
    }
    CheckAnswers { name: "c".into(), answers, ..CheckAnswers::default() }
}

fn record(content: AnswerContent, limit: f64) -> CheckAnswers {
    let attempt = recorder(&Secrets::default()).of_content(content, json!({}));
    CheckAnswers { limit: Some(limit), ..check_of([vec![attempt]]) }
}

/// Returns the claim that needs most attention.
fn worst(old: &CheckAnswers, new: &CheckAnswers) -> Claim {
    diff(old, new, WER).claims.into_iter().min_by_key(|claim| claim.outcome).unwrap()
}

#[test]
fn a_vector_that_turns_shrinks_or_is_rescaled_is_worse() {
    let vector = |values: &[f32]| record(AnswerContent::Vector { values: values.into() }, 0.999);
    let rows: [(&[f32], &str); 6] = [
        (&[0.6, 0.8], ""),
        (&[0.61, 0.79], ""),
        (&[0.8, 0.6], "cosine 0.96"),
        (&[-0.6, -0.8], "cosine -1.00"),
        (&[6.0, 8.0], "norm 1.00 -> 10.00"),
        (&[0.6, 0.8, 0.0], "2 -> 3 dimensions"),
    ];
    for (values, part) in rows {
        let claim = worst(&vector(&[0.6, 0.8]), &vector(values));
        let expected = if part.is_empty() { Outcome::Same } else { Outcome::Worse };
        assert!(claim.outcome == expected && claim.why.contains(part), "{values:?}: {claim:?}");
    }
}

#[test]
fn irrelevant_documents_may_swap_unless_all_scores_are_as_small() {
    let change = |top| vectors::ranking_change(&[top, 2e-4, 1e-4], &[top, 1e-4, 2e-4], 3, 0.0);
    assert_eq!(change(0.9), None);
    assert!(change(1e-3).is_some());
}

#[test]
fn a_ranking_may_swap_only_ties_and_what_is_below_its_top() {
    let ranking = |scores: &[f64]| {
        record(AnswerContent::Ranking { best: Vec::new(), scores: scores.into() }, 2.0)
    };
    let rows: [(&[f64], bool); 5] = [
        (&[0.9, 0.899, 0.2, 0.15], false),
        (&[0.899, 0.9, 0.15, 0.2], false),
        (&[0.85, 0.9, 0.2, 0.15], true),
        (&[0.9, 0.2, 0.899, 0.15], true),
        (&[9.0, 8.99, 2.0, 1.5], true),
    ];
    for (scores, is_changed) in rows {
        let expected = if is_changed { Outcome::Changed } else { Outcome::Same };
        assert_eq!(worst(&ranking(rows[0].0), &ranking(scores)).outcome, expected, "{scores:?}");
    }
}

#[test]
fn small_scores_that_collapse_are_no_noise() {
    let change = |new: &[f64]| vectors::ranking_change(&[0.09, 0.05, 0.02, 0.001], new, 3, 0.0);
    assert!(change(&[0.0; 4]).is_some());
    assert_eq!(change(&[0.091, 0.049, 0.02, 0.001]), None);
}

#[test]
fn one_bad_vector_among_good_attempts_counts() {
    let attempts = |all: &[[f32; 2]]| {
        let attempt =
            |it: &[f32; 2]| record(AnswerContent::Vector { values: (*it).into() }, 0.999).answers;
        CheckAnswers { limit: Some(0.999), ..check_of([all.iter().flat_map(attempt).collect()]) }
    };
    let (good, close, bad) = ([0.6, 0.8], [0.65, 0.76], [0.8, -0.6]);
    for new in [attempts(&[bad, good]), attempts(&[good, bad])] {
        assert_eq!(worst(&attempts(&[good]), &new).outcome, Outcome::Worse);
        assert!(inconsistencies(&new)[0].problem.is_some());
    }
    assert!(inconsistencies(&attempts(&[good, close])).is_empty());
    // What OLD does by itself is noise, whatever `min_cosine` says.
    assert_eq!(worst(&attempts(&[good]), &attempts(&[close])).outcome, Outcome::Worse);
    assert_eq!(worst(&attempts(&[good, close]), &attempts(&[close])).outcome, Outcome::Same);
}

#[test]
fn a_shape_loses_only_what_a_client_could_read() {
    let of = |json: &Value| {
        let mut known = ReplyShape::new();
        shape::add(&mut known, "", json);
        known
    };
    let old = json!({"id": "a", "usage": {"n": 1}, "data": [{"x": 1}], "stop_reason": 7, "later": null, "ids": {"17": 1}});
    let with = |key: &str, value: Option<Value>| {
        let mut new = old.clone();
        new.as_object_mut().unwrap().remove(key);
        new.as_object_mut().unwrap().extend(value.map(|value| (key.to_owned(), value)));
        new
    };
    // Each row has the loss among equal answers, and whether it counts among different ones too.
    let rows = [
        (with("more", Some(json!({"a": 1}))), "", true),
        (with("later", Some(json!("now"))), "", true),
        (with("ids", Some(json!({"99": 2.5}))), "", true),
        (with("usage", None), "usage is gone", true),
        (with("usage", Some(Value::Null)), "usage: object -> null", true),
        (with("id", Some(json!(1))), "id: string -> number", true),
        (with("data", Some(json!([{"y": 1}]))), "data[].x is gone", true),
        (with("data", Some(json!([]))), "data is empty", false),
        (with("stop_reason", Some(Value::Null)), "stop_reason: number -> null", false),
        (json!([1]), "the whole reply: object -> list", true),
    ];
    for (new, loss, always) in rows {
        let losses = |has_same_answers| -> String {
            shape::losses(&of(&old), &of(&new), has_same_answers)
                .into_iter()
                .map(|it| it.1)
                .collect()
        };
        assert_eq!(losses(true), loss);
        assert_eq!(losses(false), if always { loss } else { "" });
    }
}

#[test]
fn every_kind_of_answer_reads_back_as_it_was_written() {
    let mut text = check_of([vec![texts::said(&[("a\n\"é", -0.125, "\u{2028}", 1.0)])]]);
    text.scored_texts.insert("key".into(), Packed::new(&vec![ScoredToken::default()]));
    text.first_request_seconds = Some(0.25);
    shape::add(&mut text.shape, "", &json!({"a": [1, null]}));
    let checks = [
        text,
        record(AnswerContent::Vector { values: [0.1, -3e-9].into() }, 0.999),
        record(AnswerContent::Ranking { best: vec![2], scores: vec![0.25, 0.5] }, 1.0),
        record(AnswerContent::Transcript(Default::default()), 1.0),
    ];
    let warnings = Some(["Slow kernel".to_owned()].into());
    let answers =
        CaseAnswers { checks: checks.map(Arc::new).to_vec(), warnings, ..CaseAnswers::default() };
    assert_eq!(parse(&String::from_utf8(render(&answers).unwrap()).unwrap()).unwrap(), answers);
}

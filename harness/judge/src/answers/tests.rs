use std::sync::Arc;

use model::answers_file::{parse, render};
use model::{
    AnswerContent, CheckAnswers, Effect, RecordedAnswer, ReplyShape, Rescored, ScoredToken,
    TextAnswer,
};
use serde_json::{Value, json};

use super::text::{Likeness, likeness};
use super::*;

/// Each token is written as itself, its logprob, its runner-up and that one's lag.
fn said(tokens: &[(&str, f64, &str, f64)]) -> TextAnswer {
    let scored = |&(token, logprob, other, lag): &(&str, f64, &str, f64)| {
        ScoredToken(
            token.into(),
            logprob,
            vec![(token.into(), logprob), (other.into(), logprob - lag)],
        )
    };
    let text: String = tokens.iter().map(|token| token.0).collect();
    let finish_reason = Some("stop".to_owned());
    TextAnswer {
        hash: text.clone(),
        text: Some(text),
        finish_reason,
        tokens: tokens.iter().map(scored).collect(),
        ..TextAnswer::default()
    }
}

fn hidden(mut answer: TextAnswer) -> TextAnswer {
    answer.tokens.iter_mut().for_each(|token| token.0.clear());
    TextAnswer { hides_tokens: true, ..answer }
}

#[test]
fn only_a_near_tie_explains_another_text() {
    use Likeness::*;
    let old = said(&[("a", -0.1, "x", 5.0), ("b", -0.7, "c", 0.25)]);
    let tipped = said(&[("a", -0.1, "x", 5.0), ("c", -0.7, "b", 0.25), ("d", -3.0, "e", 1.0)]);
    let ending =
        |answer: &TextAnswer| TextAnswer { finish_reason: Some("length".into()), ..answer.clone() };
    let rescored = |largest_lead| TextAnswer {
        rescored: Some(Rescored { hash: "ab".into(), tokens: 2, mean_shift: 0.1, largest_lead }),
        ..tipped.clone()
    };
    let rows = [
        (old.clone(), Same),
        (said(&[("a", -0.2, "x", 5.0), ("b", -0.6, "c", 0.5)]), Same),
        (said(&[("a", -1.5, "x", 0.1), ("b", -1.6, "c", 0.1)]), BeyondNoise),
        (ending(&old), BeyondNoise),
        (tipped.clone(), Noise),
        (ending(&tipped), Noise),
        (rescored(0.3), Noise),
        (rescored(2.0), BeyondNoise),
        (said(&[("a", -0.1, "x", 5.0), ("c", -0.1, "b", 3.0)]), BeyondNoise),
        (said(&[("a", -0.1, "x", 5.0), ("z", -0.7, "b", 0.1)]), BeyondNoise),
        (said(&[("a", -0.1, "x", 5.0)]), BeyondNoise),
        (TextAnswer { text: None, hash: "other".into(), ..old.clone() }, BeyondNoise),
        (TextAnswer { tokens: Vec::new(), ..tipped.clone() }, Repeated),
        (TextAnswer { tokens: Vec::new(), varies: true, ..tipped.clone() }, Unclear),
        (hidden(tipped.clone()), Unclear),
        (hidden(said(&[("z", -2.0, "x", 5.0), ("b", -0.7, "c", 0.25)])), BeyondNoise),
    ];
    for (row, (new, expected)) in rows.into_iter().enumerate() {
        assert_eq!(likeness(&old, &new), expected, "row {row}");
        assert_eq!(likeness(&new, &old), expected, "row {row}, reversed");
    }
}

fn record(content: AnswerContent, limit: f64) -> CheckAnswers {
    let answers = vec![RecordedAnswer { to: "it".into(), id: "1".into(), content }];
    CheckAnswers { name: "c".into(), limit: Some(limit), answers, ..CheckAnswers::default() }
}

#[test]
fn a_vector_that_turns_shrinks_or_is_rescaled_is_worse() {
    let vector = |values: &[f32]| record(AnswerContent::Vector { values: values.into() }, 0.999);
    let rows: [(&[f32], &str); 6] = [
        (&[0.6, 0.8], ""),
        (&[0.61, 0.79], ""),
        (&[0.8, 0.6], "cosine 0.96"),
        (&[-0.6, -0.8], "cosine -1.00"),
        (&[6.0, 8.0], "changed norm: 1.00 -> 10.00"),
        (&[0.6, 0.8, 0.0], "2 -> 3 dimensions"),
    ];
    for (values, part) in rows {
        let changes = diff(&vector(&[0.6, 0.8]), &vector(values), 0.05).changes;
        assert_eq!(changes.len(), usize::from(!part.is_empty()), "{values:?}");
        assert!(
            changes.iter().all(|it| it.effect == Effect::Worse && it.text.contains(part)),
            "{changes:?}"
        );
    }
}

#[test]
fn irrelevant_documents_may_swap_unless_all_scores_are_as_small() {
    let change = |top| vectors::ranking_change(&[top, 2e-4, 1e-4], &[top, 1e-4, 2e-4], 3);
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
        let changes = diff(&ranking(rows[0].0), &ranking(scores), 0.05).changes;
        assert_eq!(changes.len(), usize::from(is_changed), "{scores:?}");
    }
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
        assert_eq!(shape::losses(&of(&old), &of(&new), true).concat(), loss);
        assert_eq!(
            shape::losses(&of(&old), &of(&new), false).concat(),
            if always { loss } else { "" }
        );
    }
}

#[test]
fn every_kind_of_answer_reads_back_as_it_was_written() {
    let mut text = record(AnswerContent::Text(said(&[("a\n\"é", -0.125, "\u{2028}", 1.0)])), 0.95);
    shape::add(&mut text.shape, "", &json!({"a": [1, null]}));
    let checks = [
        text,
        record(AnswerContent::Vector { values: vec![0.1, -3e-9] }, 0.999),
        record(AnswerContent::Ranking { best: vec![2], scores: vec![0.25, 0.5] }, 1.0),
        record(AnswerContent::Transcript(Default::default()), 1.0),
    ];
    let checks = checks.map(Arc::new).to_vec();
    assert_eq!(parse(&String::from_utf8(render(&checks).unwrap()).unwrap()).unwrap(), checks);
}

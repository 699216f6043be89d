//! The fields of a whole reply, and what is recorded of them.

use model::Outcome::{Changed, NotChecked, Same};

use super::texts::{recorded, reply, said};
use super::*;

fn fields_by(recorder: Recorder, replies: &[Value]) -> CheckAnswers {
    let attempts = replies.iter().map(|it| recorder.of_content(AnswerContent::Fields, it.clone()));
    let mut check =
        CheckAnswers { is_sampled: recorder.is_sampled, ..check_of([attempts.collect()]) };
    replies.iter().for_each(|reply| shape::add(&mut check.shape, "", reply));
    check
}

fn fields(replies: &[Value]) -> CheckAnswers {
    fields_by(recorder(&Secrets::default()), replies)
}

#[test]
fn every_field_counts_but_for_rounding() {
    let vector = |last: f64| json!([0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, last]);
    let turned = json!([0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, -0.5]);
    for (key, old, rounded, other) in [
        ("count", json!(100), json!(100), json!(101)),
        ("duration", json!(10.0), json!(10.4), json!(10.6)),
        ("duration", json!(-10), json!(-10.4), json!(-9.4)),
        ("avg_logprob", json!(-0.25), json!(-0.75), json!(-0.8)),
        ("logprobs", json!({"a": -0.25}), json!({"a": -0.75}), json!({"a": -0.8})),
        ("prompt_logprobs", json!({"7": -1.0, "8": -2.0}), json!({"7": -1.0}), json!({"7": -2.0})),
        ("start", json!(20.0), json!(20.25), json!(20.5)),
        ("score", json!(0.5), json!(0.54), json!(0.56)),
        ("score", json!(8.0), json!(8.3), json!(8.5)),
        ("probs", vector(0.5), vector(0.54), vector(0.56)),
        ("data", vector(0.01), vector(0.02), turned),
        ("data", json!([0.5, 0.01]), json!([0.5, 0.01]), json!([0.5, 0.02])),
        (
            "embedding",
            json!([9, 9, 9, 9, 9, 9, 9, 90]),
            json!([9, 9, 9, 9, 9, 9, 9, 91]),
            json!([1, 9, 9, 9, 9, 9, 9, 90]),
        ),
        (
            "tokens",
            json!([9, 9, 9, 9, 9, 9, 9, 90]),
            json!([9, 9, 9, 9, 9, 9, 9, 90]),
            json!([9, 9, 9, 9, 9, 9, 9, 91]),
        ),
        ("list", json!([1, 2]), json!([1, 2]), json!([1, 2, 3])),
        (
            "inner",
            json!({"a": "x", "id": 1}),
            json!({"a": "x", "id": 2, "b": 1}),
            json!({"a": "X", "id": 1}),
        ),
        (
            "data",
            json!([{"id": "a", "created": 1}]),
            json!([{"id": "a", "created": 2}]),
            json!([{"id": "b", "created": 1}]),
        ),
        ("refusal", json!(null), json!(null), json!("no")),
    ] {
        let outcome =
            |new| worst(&fields(&[json!({key: old})]), &fields(&[json!({key: new})])).outcome;
        assert_eq!([outcome(&rounded), outcome(&other)], [Same, Changed], "{key}: {old}");
    }
}

#[test]
fn every_attempt_of_new_counts_unless_the_field_varies_on_old_or_is_ignored() {
    let [a, b, c] = [1, 2, 3].map(|number| json!({"usage": {"tokens": number}}));
    let (steady, varying) = (fields(std::slice::from_ref(&a)), fields(&[a, b]));
    assert_eq!(worst(&steady, &varying).outcome, Changed);
    assert_eq!(diff(&steady, &varying, WER).changed, ["0"]);
    assert_eq!(worst(&varying, &fields(&[c])).outcome, Same);
    for new in [varying, fields(&[json!({"usage": {}})])] {
        let ignoring = |name: &str| CheckAnswers { ignored: vec![name.to_owned()], ..new.clone() };
        let outcomes =
            ["usage", "tokens", "sage", "token"].map(|it| worst(&steady, &ignoring(it)).outcome);
        assert_eq!(outcomes, [Same, Same, Changed, Changed]);
    }
}

#[test]
fn of_a_sampled_reply_only_what_does_not_follow_from_its_text_is_compared() {
    let secrets = Secrets::default();
    let sampled = |text: &str, prompt_tokens: u32| {
        let usage = json!({"prompt_tokens": prompt_tokens, "completion_tokens": text.len()});
        fields_by(
            Recorder { is_sampled: true, ..recorder(&secrets) },
            &[json!({"text": text, "usage": usage})],
        )
    };
    assert_eq!(sampled("a", 5).answers, sampled("bb", 5).answers);
    assert_eq!(worst(&sampled("a", 5), &sampled("bb", 6)).outcome, Changed);

    // A request that states no temperature is found to be sampled only afterwards.
    let greedy = check_of([vec![recorded(reply("a", &[]))]]);
    let found = CheckAnswers { is_sampled: true, ..check_of([vec![recorded(reply("b", &[]))]]) };
    assert_eq!([worst(&greedy, &found).outcome, worst(&found, &greedy).outcome], [Same; 2]);
    assert!(!text_varies(&check_of([vec![recorded(reply("a", &[])); 2]])));
    assert!(text_varies(&check_of([vec![recorded(reply("a", &[])), recorded(reply("b", &[]))]])));
}

#[test]
fn a_flipped_token_brings_its_own_count_but_excuses_no_other_field() {
    let side = |token, other, usage: [u32; 2]| {
        let mut whole = reply(token, &[]);
        whole["usage"] = json!({"prompt_tokens": usage[0], "completion_tokens": usage[1]});
        check_of([vec![RecordedAnswer {
            tokens: said(&[(token, -0.7, other, 0.1)]).tokens,
            ..recorded(whole)
        }]])
    };
    let old = side("a", "b", [5, 1]);
    assert_eq!(worst(&old, &side("b", "a", [5, 2])).outcome, Same);
    assert_eq!(worst(&old, &side("b", "a", [6, 1])).outcome, Changed);
    assert_eq!(worst(&old, &side("a", "b", [5, 2])).outcome, Changed);
}

#[test]
fn a_field_that_depends_on_the_answer_is_lost_only_if_all_answers_are_the_same() {
    let side = |texts: &[&str], shape: Value| {
        let mut check = check_of(texts.iter().map(|text| vec![recorded(reply(text, &[]))]));
        shape::add(&mut check.shape, "", &shape);
        check
    };
    let old = side(&["a", "b"], json!({"stop_reason": 1}));
    let is_lost = |texts: &[&str]| diff(&old, &side(texts, json!({})), WER).has_lost_fields;
    assert!(is_lost(&["a", "b"]));
    assert!(!is_lost(&["a", "c"]) && !is_lost(&["a"]) && !is_lost(&["a", "b", "c"]));
    let sampled = CheckAnswers { is_sampled: true, ..side(&["a", "b"], json!({})) };
    assert!(!diff(&old, &sampled, WER).has_lost_fields);
}

#[test]
fn a_stream_may_leave_fields_out_but_not_have_other_values() {
    let attempt = |streamed, more: Value| {
        let mut whole = reply("a", &[]);
        whole.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        RecordedAnswer { streamed, ..recorded(whole) }
    };
    let differs = |more| {
        let plain =
            attempt(false, json!({"object": "reply", "usage": {"tokens": 1}, "tier": null}));
        !inconsistencies(&check_of([vec![plain, attempt(true, more)]])).is_empty()
    };
    assert!(
        !differs(json!({"object": "chunk", "tier": "auto"})) && !differs(json!({"usage": null}))
    );
    assert!(differs(json!({"usage": {"tokens": 2}})));
}

#[test]
fn only_answers_to_the_same_requests_are_compared() {
    let old = fields(&[json!(1)]);
    let edited = |edit: fn(&mut CheckAnswers)| {
        let mut new = fields(&[json!(2)]);
        edit(&mut new);
        new
    };
    assert_eq!(worst(&old, &edited(|it| it.answers[0].id = "other".into())).outcome, NotChecked);
    assert_eq!(
        worst(&old, &CheckAnswers { request: "other".into(), ..old.clone() }).outcome,
        NotChecked
    );
    assert_eq!(worst(&old, &CheckAnswers { unrepeated: 1, ..old.clone() }).outcome, NotChecked);
    assert_eq!(diff(&old, &edited(|it| it.answers[0].is_wrong = true), WER).claims, []);

    let earlier = [
        edited(|it| it.answers[0].id = "other".into()),
        edited(|it| (it.name, it.request) = ("other settings".into(), "other".into())),
        edited(|it| it.name = "renamed".into()),
    ];
    let found = |count| counterpart(earlier[..count].iter(), &old).map(|it| it.name.as_str());
    assert_eq!([1, 2, 3].map(found), [Some("c"), Some("other settings"), Some("renamed")]);
    let unrelated = CheckAnswers { name: "another".into(), ..earlier[0].clone() };
    assert_eq!(counterpart([&unrelated].into_iter(), &old), None);
}

#[test]
fn a_record_holds_no_secret_and_nothing_private_and_still_shows_a_change() {
    let secrets = Secrets::default().with(["hunter2hunter2".to_owned()]);
    for (is_private, word) in [(true, "diagnosis"), (false, "hunter2hunter2")] {
        let recorder = Recorder { is_private, ..recorder(&secrets) };
        let record = |end: &str| {
            let text = format!("{word}{end}");
            let mut whole = reply(
                &text,
                &[ScoredToken(text.clone(), -0.1, vec![(text.clone(), -0.1), ("x".into(), -9.0)])],
            );
            whole["top_logprobs"] = json!({word: -0.1});
            whole["token_ids"] = json!([if is_private { 31337 } else { 1 }]);
            let answer = recorder.of_text(&Answer::of_reply(whole));
            check_of([vec![answer]])
        };
        let checks = vec![Arc::new(record("."))];
        let stored =
            String::from_utf8(render(&CaseAnswers { checks, ..Default::default() }).unwrap())
                .unwrap();
        assert!(
            !stored.contains(word) && !stored.contains("31337") && stored.contains("stop"),
            "{stored}"
        );
        assert!(!recorder.label(word, 0).contains(word));
        assert_eq!(
            [".", "!"].map(|end| worst(&record("."), &record(end)).outcome),
            [Same, Changed]
        );
    }
}

#[test]
fn each_side_may_have_its_own_name_for_the_model() {
    let secrets = Secrets::default();
    let side = |model, reply| fields_by(Recorder { model, ..recorder(&secrets) }, &[reply]);
    let old = side("a", json!({"model": "a", "text": "a"}));
    assert_eq!(worst(&old, &side("b", json!({"model": "b", "text": "a"}))).outcome, Same);
    assert_eq!(worst(&old, &side("b", json!({"model": "c", "text": "a"}))).outcome, Changed);
    assert_eq!(worst(&old, &side("b", json!({"model": "b", "text": "b"}))).outcome, Changed);
}

#[test]
fn equal_attempts_are_kept_once_and_all_others_stay() {
    let (plain, scored) = (recorded(reply("a", &[])), said(&[("a", -0.1, "b", 5.0)]));
    let kept = |attempts: &[&RecordedAnswer]| {
        let check = check_of([attempts.iter().copied().cloned().collect()]);
        Vec::from_iter(check.answers.iter().map(|it| (it.tokens.is_some(), it.repeated)))
    };
    assert_eq!(kept(&[&plain, &scored]), [(true, true)]);
    assert_eq!(kept(&[&scored, &plain]), [(true, true)]);
    assert_eq!(kept(&[&scored, &said(&[("a", -0.2, "b", 5.0)])]), [(true, false); 2]);
    assert_eq!(
        kept(&[&plain, &RecordedAnswer { streamed: true, ..plain.clone() }]),
        [(false, false); 2]
    );
}

//! A run against its baseline of answers, and the candidate that it leaves.

use std::sync::Arc;

use model::support::json::Packed;
use model::{CaseAnswers, CheckAnswers, RecordedAnswer, answers_file};
use serde_json::{Value, json};

use super::*;
use crate::answers::{Recorder, shape};

/// A check that sent `request` and got `reply`.
fn replied(request: &str, reply: Value) -> CheckResult {
    let secrets = Secrets::default();
    let recorder = Recorder { secrets: &secrets, model: "m", is_private: false, is_sampled: false };
    let mut record =
        CheckAnswers { name: request.into(), request: request.into(), ..Default::default() };
    shape::add(&mut record.shape, "", &reply);
    let answer = recorder.of_content(model::AnswerContent::Fields, reply);
    record.answers.push(RecordedAnswer { to: request.into(), id: request.into(), ..answer });
    CheckResult { recorded: Some(Arc::new(record)), ..passing() }
}

fn answers(reply: Value) -> Scene {
    boots("").check(replied("capital", reply), "")
}

fn paris() -> Scene {
    answers(json!({"city": "Paris"}))
}

fn candidate(scene: &Scene) -> CaseAnswers {
    scene.judge().answers_candidate.unwrap()
}

fn text_of(answers: &CaseAnswers) -> String {
    String::from_utf8(answers_file::render(answers).unwrap()).unwrap()
}

impl Scene {
    pub fn after_accepting(self, accepted: &Scene) -> Self {
        let mut scene = self.after(accepted.clone());
        scene.baseline.answers = answers_file::parse(&text_of(&candidate(accepted))).unwrap();
        scene
    }

    pub fn status(&self) -> Status {
        self.judge().result.status
    }
}

#[test]
fn another_reply_is_a_change_until_it_is_accepted() {
    for reply in [json!({"city": "Lyon"}), json!({"town": "Paris"}), json!("not JSON")] {
        let tonight = answers(reply.clone()).after_accepting(&paris());
        assert_eq!(tonight.status(), Changed, "{reply}");
        assert!(tonight.judge().result.has_new_answers(), "{reply}");
        let next = answers(reply.clone()).after_accepting(&tonight).judge().result;
        assert_eq!((next.status, next.has_new_answers()), (Passed, false), "{reply}");
    }
}

#[test]
fn answers_beside_an_error_of_the_server_leave_no_candidate() {
    let lyon = |log| boots("").check(replied("capital", json!({"city": "Lyon"})), log);
    for (name, scene, leaves_one) in [
        ("a CUDA fault", lyon(error(CUDA)), false),
        ("another error", lyon(error("KeyError: 1")), false),
        ("a known error", lyon(error("KeyError: 1")).known("KeyError"), true),
        ("an interrupt", lyon(String::new()).with(|run| run.was_interrupted = true), false),
        (
            "another check's failure",
            lyon(String::new()).check(failing(CheckFailure::WrongAnswer), ""),
            true,
        ),
    ] {
        let JudgedCase { result, answers_candidate, .. } = scene.after_accepting(&paris()).judge();
        assert_eq!(
            (answers_candidate.is_some(), result.has_new_answers()),
            (leaves_one, leaves_one),
            "{name}"
        );
    }
}

#[test]
fn a_removed_check_leaves_the_baseline_and_a_failing_one_stays() {
    let asks = |result| paris().check(result, "");
    let both = asks(replied("diagnosis", json!({})));
    let holds_it =
        |scene: Scene| text_of(&candidate(&scene.after_accepting(&both))).contains("diagnosis");
    assert!(!holds_it(paris()) && !holds_it(boots("")));
    assert!(holds_it(asks(CheckResult { passed: false, ..replied("diagnosis", json!(1)) })));
    assert!(paris().after_accepting(&both).judge().result.has_new_answers());
}

#[test]
fn a_new_warning_while_serving_is_a_change_until_it_is_accepted() {
    let slow = || line("WARNING", "Falling back to a slow sampler");
    let warns = || boots("").check(replied("capital", json!({"city": "Paris"})), slow());
    let tonight = warns().after_accepting(&paris());
    assert_rows([
        ("new", tonight.clone(), Changed, "new warning while serving: Falling back"),
        ("allowed", tonight.clone().allow("slow sampler"), Passed, ""),
        ("accepted", warns().after_accepting(&tonight), Passed, ""),
        (
            "back after a quiet night",
            warns().after_accepting(&paris().after_accepting(&tonight)),
            Passed,
            "",
        ),
        (
            "known from the boot",
            warns().after_accepting(&Scene { boot_log: slow(), ..paris() }),
            Passed,
            "",
        ),
    ]);
}

#[test]
fn a_slow_first_request_is_a_change_if_a_second_boot_shows_it_too() {
    let taking = |seconds| {
        let mut scene = paris();
        scene.checks[0].0.latency.first_request_seconds = Some(seconds);
        scene
    };
    let mut slow = taking(4.0).after_accepting(&taking(0.5));
    let first = slow.judge();
    assert_eq!((first.result.status, first.slow_figure.is_some()), (Passed, true));
    assert!(!first.result.has_new_answers());
    slow.baseline.is_second_boot = true;
    assert_eq!(slow.status(), Changed);
    assert_eq!(taking(4.0).after_accepting(&slow).judge().slow_figure, None);

    // A baseline that followed each small rise would never show a large one.
    let kept = |seconds| {
        candidate(&taking(seconds).after_accepting(&taking(2.0))).checks[0].first_request_seconds
    };
    assert_eq!([3.9, 0.5].map(kept), [Some(2.0), Some(0.5)]);
}

#[test]
fn a_baseline_of_format_1_stays_green_and_is_brought_up_to_date() {
    let mut tonight = paris().after_accepting(&paris());
    let stored = &mut tonight.baseline.answers;
    stored.warnings = None;
    Arc::make_mut(&mut stored.checks[0]).answers[0].reply = None;
    let result = tonight.judge().result;
    assert_eq!((result.status, result.has_new_answers()), (Passed, true));
    assert_eq!(
        not_checked(&tonight),
        ["speed", "answer changes of capital", "warnings while serving"]
    );
    assert_eq!(not_checked(&paris().after_accepting(&tonight)), ["speed"]);
}

#[test]
fn a_check_with_a_secret_in_its_name_is_compared_too() {
    let lyon = answers(json!({"city": "Lyon"})).secret("check 1");
    assert_eq!(lyon.after_accepting(&paris()).status(), Changed);
}

#[test]
fn a_run_obeys_the_tolerance_for_the_kv_cache() {
    let status = |tolerance, tokens| {
        let mut scene = boots(kv(tokens, "cold")).after(boots(kv(1000, "cold")));
        scene.baseline.tolerances.kv_cache = tolerance;
        scene.status()
    };
    assert_eq!([status(0.01, 950), status(0.5, 600)], [Changed, Passed]);
}

#[test]
fn an_answer_that_only_moved_by_noise_stays_as_it_is_stored() {
    let taking = |seconds: f64| answers(json!({"duration": seconds}));
    let tonight = taking(10.2).after_accepting(&taking(10.0));
    assert_eq!((tonight.status(), tonight.judge().result.has_new_answers()), (Passed, false));
}

#[test]
fn a_check_that_was_not_sent_keeps_its_baseline() {
    let both = paris().check(replied("diagnosis", json!({})), "");
    let mut cut_short = paris().then(ServerFailure::Frozen).known("frozen").after_accepting(&both);
    cut_short.expectations.check_count = 2;
    assert_eq!(text_of(&candidate(&cut_short)).matches("\"check\"").count(), 2);
}

#[test]
fn the_first_requests_time_is_compared_only_for_the_same_request() {
    let taking = |seconds, edit: fn(&mut CheckAnswers)| {
        let mut scene = paris();
        scene.checks[0].0.latency.first_request_seconds = Some(seconds);
        edit(Arc::make_mut(scene.checks[0].0.recorded.as_mut().unwrap()));
        scene
    };
    let edits: [fn(&mut CheckAnswers); 2] = [|it| it.request += "2", |it| it.answers[0].id += "2"];
    for edit in edits {
        assert_eq!(
            taking(9.0, edit).after_accepting(&taking(0.5, |_| ())).judge().slow_figure,
            None
        );
    }
}

#[test]
fn a_result_says_whether_it_has_answers_and_whether_its_log_may_be_quoted() {
    assert_eq!([paris(), healthy()].map(|scene| scene.judge().result.has_answers), [true, false]);
    let is_private = |(mut scene, has_private_checks): (Scene, bool)| {
        scene.expectations.has_private_checks = has_private_checks;
        scene.judge().result.log_is_private
    };
    let scenes = [(paris(), true), (paris(), false), (dies_at_boot(String::new()), true)];
    assert_eq!(scenes.map(is_private), [true, false, false]);
}

#[test]
fn a_check_that_becomes_private_or_streamed_gets_a_new_baseline() {
    let edits: [fn(&mut RecordedAnswer); 3] = [
        |it| it.is_private = true,
        |it| it.streamed = true,
        |it| it.tokens = Some(Packed::new(&Vec::new())),
    ];
    for edit in edits {
        let mut tonight = paris().after_accepting(&paris());
        edit(&mut Arc::make_mut(tonight.checks[0].0.recorded.as_mut().unwrap()).answers[0]);
        assert_eq!((tonight.status(), tonight.judge().result.has_new_answers()), (Passed, true));
    }
}

//! Baselines of answers, vectors and reply shapes, from night to night.

use crate::support::{Project, TRANSCRIBE};

const CHAT: &str = "[[chat]]\nname = 'capital'\nprompt = 'Capital?'\ncontains = 'Paris'\n";
const EMBED: &str = "[[embed]]\ninputs = ['first text', 'second text']\n";
const RERANK: &str = "[[rerank]]\nquery = 'a b c'\ndocuments = ['x', 'a b c', 'a', 'a b']\n";
const BASELINE: &str = "cases/snapshots/a@cpu.answers.jsonl";
const PARIS: &str = " The capital of France is Paris.";
const NOT_PARIS: &str = " Paris is not the capital of France.";

/// A project whose case `a` has been run and accepted, with the stand-in's `variables`.
fn accepted(case: &str, variables: &[(&str, &str)]) -> Project {
    let project = Project::new();
    project.case("a", case);
    night(&project, variables).exits(0).says("there is no baseline");
    project.warmcheck("accept").exits(0).says("1 baseline of answers");
    project
}

fn night(project: &Project, variables: &[(&str, &str)]) -> crate::support::Ran {
    let mut command = project.command("run --out out");
    command.envs(variables.iter().map(|(name, value)| (format!("STAND_IN_{name}"), value)));
    command.output().unwrap().into()
}

#[test]
fn an_answer_that_still_passes_its_check_is_changed_until_it_is_accepted() {
    let project = accepted(CHAT, &[]);
    night(&project, &[]).exits(0).never_says("to review").never_says("answer changes");
    night(&project, &[("ANSWER", NOT_PARIS)]).exits(1).leads_with("Paris is not the capital");
    project.expect("a", "changed", "another answer (not numeric noise) to capital");
    assert!(project.read(BASELINE).contains(PARIS.trim()));
    project.warmcheck("accept --from out").exits(0);
    night(&project, &[("ANSWER", NOT_PARIS)]).exits(0);
}

#[test]
fn a_baseline_that_is_replaced_during_the_boot_is_the_one_that_counts() {
    let project = accepted(CHAT, &[]);
    night(&project, &[("ANSWER", NOT_PARIS)]).exits(1);
    project.write("cases/other", project.read(format!("{BASELINE}.new")));
    let replace = "engine.setup = ['cp other snapshots/a@cpu.answers.jsonl']";
    project.case("a", format!("{replace}\n{CHAT}"));
    night(&project, &[]).exits(1).leads_with("Paris is not the capital");
}

#[test]
fn a_missing_baseline_is_never_red_and_a_damaged_one_stops_the_run() {
    let project = accepted(CHAT, &[]);
    let whole = project.read(BASELINE);
    project.write(BASELINE, format!("\u{feff}{}\r\n", whole.replace('\n', "\r\n")));
    project.run("--locked").exits(0).never_says("no baseline");
    let boots = project.boots().len();
    for (text, complaint) in [
        (whole.replace("{\"end\":true}\n", ""), "its end is missing"),
        (whole.replace("{\"answer\"", "<<<<<<< HEAD\n{\"answer\""), "is damaged"),
        (whole.replace("answers\":2", "answers\":3"), "upgrade warmcheck"),
    ] {
        project.write(BASELINE, text);
        project.run("").exits(2).says("a@cpu.answers.jsonl").says(complaint);
    }
    assert_eq!(project.boots().len(), boots);
    std::fs::remove_file(project.path(BASELINE)).unwrap();
    project.run("--locked").exits(0).says("not checked: answer changes");
    assert!(!project.has(&format!("{BASELINE}.new")));
}

#[test]
fn a_token_that_flips_at_a_near_tie_is_never_red() {
    let project = accepted(CHAT, &[("RUNNER_UP", "A=0.1")]);
    let flipped = ("ANSWER", " A capital of France is Paris.");
    night(&project, &[flipped, ("RUNNER_UP", "The=0.1")])
        .exits(0)
        .says("flipped at a near tie")
        .never_says("answer changes")
        .never_says("to review");
    night(&project, &[flipped, ("RUNNER_UP", "The=4")]).exits(1);
    // The stand-in cannot score what follows the tie.
    night(&project, &[("ANSWER", " A city named Paris."), ("RUNNER_UP", "The=0.1")])
        .exits(0)
        .says("not checked: answer changes of capital")
        .never_says("to review");
}

#[test]
fn a_wrong_answer_still_counts_after_a_right_one() {
    let project = accepted(CHAT, &[]);
    for answers in [[NOT_PARIS, PARIS], [PARIS, NOT_PARIS]] {
        night(&project, &[("ANSWERS", &answers.join("|"))]).exits(1);
        project.expect("a", "failed", "the same request got another answer");
    }
}

#[test]
fn without_logprobs_only_a_difference_that_holds_still_counts() {
    let project = accepted(CHAT, &[("FAULT", "refuses-logprobs")]);
    night(&project, &[("FAULT", "refuses-logprobs")]).exits(0).says("not checked: logprobs");
    night(&project, &[("FAULT", "no-logprobs"), ("ANSWER", NOT_PARIS)]).exits(1);
    night(&project, &[("FAULT", "no-logprobs"), ("ANSWERS", "Paris 1|Paris 2|Paris 3")])
        .exits(0)
        .says("may or may not explain");
}

#[test]
fn private_sampled_and_secret_texts_are_not_stored() {
    let sampled = "[[chat]]\nprompt = 'x'\nbody.temperature = 0.7\n";
    let case =
        format!("{CHAT}private = true\n{sampled}{TRANSCRIBE}private = true\n{EMBED}private = true");
    let project = accepted(&case, &[]);
    let stored = project.read(BASELINE) + &project.read("out/cases/a/answers.jsonl");
    for text in ["Paris", "Capital?", "young", "first text"] {
        assert!(!stored.contains(text), "{text} is in {stored}");
    }
    project.case("a", format!("{CHAT}private = true\n{sampled}"));
    night(&project, &[("ANSWER", NOT_PARIS)]).exits(1).never_says("not the capital of France.\" ");
    assert_eq!(project.result("a")["answer_baseline"]["changes"].as_array().unwrap().len(), 1);

    let mut project = Project::new();
    project.env("MY_API_KEY", "hunter2hunter2").case("a", CHAT);
    night(&project, &[("ANSWER", "Paris hunter2hunter2")]).exits(0);
    assert!(
        project
            .files_in("")
            .iter()
            .all(|(path, text)| path.ends_with("records.jsonl") || !text.contains("hunter2"))
    );
}

#[test]
fn a_renamed_field_is_a_change_and_an_added_one_is_not() {
    let project = accepted(&format!("{CHAT}[[request]]\npath = '/v1/models'"), &[]);
    night(&project, &[("RENAME", "\"root\"=>\"extra\": 1, \"root\"")]).exits(0);
    night(&project, &[("RENAME", "\"root\"=>\"source\"")])
        .exits(1)
        .leads_with("data[].root is gone");
    night(&project, &[("RENAME", "\"index\": 0=>\"index\": \"0\"")])
        .exits(1)
        .leads_with("choices[].index: number -> string");
    night(&project, &[("RENAME", "\"stop\"=>\"eos\"")])
        .exits(1)
        .leads_with("finish_reason stop -> eos");
}

#[test]
fn speech_is_compared_word_by_word_as_it_is_written() {
    let project = accepted(&format!("{TRANSCRIBE}max_wer = 0.5"), &[]);
    night(&project, &[("ANSWER", "HE WAS NOT AN ILL DISPOSED YOUNG MAN!")]).exits(1);
    assert_eq!(project.expect("a", "changed", "other words")["checks"][0]["wer"], 0.0);
    let (heard, misheard) =
        (" He was not an ill-disposed young man.", " He was not an ill-disposed young woman.");
    night(&project, &[("ANSWERS", &format!("{misheard}|{heard}"))])
        .exits(0)
        .says("only some attempts differ");
    night(&project, &[("ANSWER", misheard)]).exits(1).leads_with("12.5% of the words differ");
    project.settings("[compare]\nwer = 0.2");
    night(&project, &[("ANSWER", misheard)]).exits(0).says("young woman");
}

#[test]
fn vectors_and_rankings_may_move_only_by_noise() {
    let project = accepted(&format!("{EMBED}{RERANK}"), &[]);
    night(&project, &[("VECTOR_NOISE", "0.003")]).exits(0).never_says("to review");
    night(&project, &[("FAULT", "mixes-up-batch")]).exits(1);
    project.expect("a", "failed", "(and 1 other input): the same request got another answer");
    project.case("a", format!("args = '--pooler-config x'\n{EMBED}{RERANK}"));
    night(&project, &[])
        .exits(1)
        .leads_with("2 of 2 vectors moved")
        .says("the top documents were 2, 4, 3, and are 1, 2, 3");
    night(&project, &[("FAULT", "garbage")]).exits(1).leads_with("a vector is missing");
}

#[test]
fn a_changed_question_is_not_compared_with_the_old_answer() {
    let project = accepted(CHAT, &[]);
    project.case("a", CHAT.replace("Capital?", "Which is not the capital?"));
    night(&project, &[("ANSWER", NOT_PARIS)])
        .exits(0)
        .says("not checked: answer changes of capital")
        .says("lacks 1 answer; `accept`");
}

#[test]
fn an_edit_that_renames_a_check_keeps_its_earlier_answers() {
    let prompts = "[[chat]]\nprompts = ['a']\n";
    let project = accepted(&format!("{EMBED}{prompts}"), &[]);
    project.warmcheck("run --out monday").exits(0);
    let edited =
        EMBED.replace("['first", "['new', 'first") + "[[chat]]\nprompts = ['b']\n" + prompts;
    project.case("a", &edited);
    night(&project, &[]).exits(0).says("record lacks 1 answer");
    night(&project, &[("ANSWER", NOT_PARIS)]).exits(1).leads_with("to chat prompts #2");
    project.case("a", format!("args = '--pooler-config x'\n{edited}"));
    night(&project, &[]).exits(1).leads_with("2 of 2 vectors moved");
    project.warmcheck("compare monday out").exits(1).leads_with("2 of 2 vectors moved");
}

#[test]
fn code_that_lost_its_line_breaks_is_another_answer() {
    let project = accepted(CHAT, &[("ANSWER", "if Paris:\n    go()")]);
    night(&project, &[("ANSWER", "if Paris:\n    go()\n")]).exits(1).leads_with("go()\\n");
    night(&project, &[("ANSWER", "if Paris: go()")]).exits(1).leads_with("other spaces");
}

#[test]
fn answers_that_are_right_only_when_asked_again_fail() {
    let project = accepted("[[chat]]\nprompts = ['a', 'b', 'c']\nconcurrency = 1", &[]);
    let answers = [NOT_PARIS, NOT_PARIS, NOT_PARIS, PARIS].join("|");
    night(&project, &[("ANSWERS", &answers)]).exits(1).never_says("to review");
    project.expect("a", "failed", "(and 2 other prompts): the same request got another answer");
}

#[test]
fn a_row_of_a_batch_file_is_sent_with_its_question_whole() {
    let project = Project::new();
    let body =
        r#"{"messages": [{"role": "user", "content": "a"}], "stop": ["END"], "max_tokens": 64.0}"#;
    project.write("cases/batch.jsonl", format!(r#"{{"contains": "Rome", "body": {body}}}"#));
    project.case("a", "[[chat]]\nprompts = 'batch.jsonl'");
    night(&project, &[]).exits(1).leads_with("Rome");
    let curl = project.result("a")["checks"][0]["curl"].as_str().unwrap().to_owned();
    assert!(curl.contains(r#""stop":["END"]"#) && curl.contains(r#""max_tokens":64"#), "{curl}");
}

#[test]
fn a_long_check_keeps_its_connection_and_gets_new_ones_if_that_is_closed_without_notice() {
    let project = Project::new();
    let prompts = Vec::from_iter((0..40).map(|number| format!("Question {number}")));
    let check = format!("[[chat]]\nprompts = {prompts:?}\nconcurrency = 1");
    let fault =
        "env.STAND_IN_FAULT = 'drops-requests'\nenv.STAND_IN_REQUEST_LOG = 'a request came'";
    project.case("a", format!("{fault}\n{check}"));
    project.run("--no-locked").exits(0);
    // Each prompt is sent twice, and only the seventh request of the first connection a third time.
    assert_eq!(project.read("out/cases/a/server.log").matches("a request came").count(), 81);
}

#[test]
fn many_prompts_are_one_check_with_a_share_that_must_stay() {
    let project = Project::new();
    let rows: String = (1..=20)
        .map(|n| format!("{{\"prompt\": \"Question {n}\", \"contains\": \"Paris\"}}\r\n\r\n"))
        .collect();
    project.write("cases/golden.jsonl", format!("\u{feff}{rows}"));
    let case = |more: &str| format!("[[chat]]\nprompts = 'golden.jsonl'\nconcurrency = 1\n{more}");
    project.case("a", case("min_same = 0.95"));
    night(&project, &[]).exits(0);
    project.warmcheck("accept").exits(0);
    // The last prompt gets another answer, both times that it is asked.
    let last_differs = [vec![PARIS; 19], vec![NOT_PARIS]].concat().repeat(2).join("|");
    night(&project, &[("ANSWERS", &last_differs)]).exits(0).says("19 of 20 answers the same");
    project.case("a", case(""));
    night(&project, &[("ANSWERS", &last_differs)])
        .exits(1)
        .leads_with("1 of 20 prompts of chat golden.jsonl, such as \"Question 20\"");
    night(&project, &[("ANSWER", "Rome")])
        .exits(1)
        .leads_with("\"Question 1\" (and 19 other prompts)");
}

#[test]
fn mistakes_in_texts_are_named_before_anything_boots() {
    let project = Project::new();
    project
        .write("cases/bad.jsonl", "{\"prompt\": \"a\"}\n{\"prompt\": \"b\", \"contain\": \"c\"}\n")
        .write("cases/empty.txt", "\n\n");
    for (case, complaint) in [
        ("[[chat]]\nprompts = 'bad.jsonl'", "bad.jsonl:2"),
        ("[[chat]]\nprompts = ['a']\nprompt = 'b'", "gives the messages already"),
        ("[[chat]]\nprompt = 'b'\nmin_same = 0.9", "is about `prompts`"),
        ("[[chat]]\nprompts = ['a']\nmin_same = 95", "from 0 to 1"),
        ("[[embed]]\ninputs = 'some text'", "as a list"),
        ("[[embed]]\ninputs = 'empty.txt'", "has 0 texts"),
        ("[[embed]]\ninputs = ['a', ' ']", "item 2"),
        ("[[rerank]]\nquery = 'q'\ndocuments = ['a']\nsame_top = 2", "from 1 to 1"),
    ] {
        project.case("a", case).run("").exits(2).says(complaint);
    }
    assert!(project.boots().is_empty());
}

#[test]
fn accept_takes_no_older_candidate_in_place_of_one_that_could_not_be_written() {
    let inputs = Vec::from_iter((0..64).map(|number| number.to_string()));
    let case =
        |pooling| format!("args = '--pooler-config {pooling}'\n[[embed]]\ninputs = {inputs:?}");
    let project = accepted(&case("first"), &[]);
    let sound = project.read(BASELINE);
    project.case("a", case("second")).run("").exits(1);
    assert!(project.has(&format!("{BASELINE}.new")));
    // As on a disk that fills up, the log still fits, and the vectors do not.
    let script = "trap '' XFSZ; ulimit -f 100; exec \"$0\" run --out out";
    let mut run = project.case("a", case("third")).program("sh");
    run.args(["-c", script, env!("CARGO_BIN_EXE_warmcheck")]);
    crate::support::Ran::from(run.output().unwrap()).exits(1).says("File too large");
    for line in ["accept", "accept --from out"] {
        project.warmcheck(line).exits(0);
        assert!(project.read(BASELINE) == sound, "{line}");
    }
}

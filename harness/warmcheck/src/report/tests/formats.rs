use std::path::Path;

use model::support::files::write_atomically;

use super::*;
use crate::report::comparison_overview::of_comparison;
use crate::report::text::TextBuilder;
use crate::report::{case_text, github, run_overview, text, write_comparison, write_run};
use crate::store::files;

const HOSTILE: &str = "<script>x</script> ]]> \x1b[2J\x07\0 | [a](http://b) `\n::error::c ##[group]d\r\n  ::stop-commands::e";

fn misheard() -> CheckResult {
    let word = |word: &str| (!word.is_empty()).then(|| word.to_owned());
    let words = [("an", "an"), ("ill", "illness"), ("disposed", ""), ("man", "man")];
    CheckResult {
        name: "transcribe 1".to_owned(),
        line: 12,
        problem: Some("50% word errors".to_owned()),
        expected: Some("an ill disposed man".to_owned()),
        actual: Some("an illness man".to_owned()),
        alignments: vec![Alignment {
            clip: "a.wav".to_owned(),
            words: words.map(|(a, b)| (word(a), word(b))).into(),
        }],
        curl: Some("curl localhost".to_owned()),
        ..Default::default()
    }
}

fn written(report: &RunReport, file: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    write_run(report, folder.path()).unwrap();
    std::fs::read_to_string(folder.path().join(file)).unwrap()
}

fn comparison_overview(comparison: &Comparison) -> String {
    text::summary(&of_comparison(comparison, "warmcheck approve out"), TextBuilder::plain())
}

#[test]
fn a_failure_reads_cause_first() {
    let case = CaseResult {
        hint: Some("Pin transformers.".to_owned()),
        checks: vec![misheard()],
        notes: vec!["an allow is unused".to_owned()],
        ..failing("whisper", "bad processor")
    };
    insta::assert_snapshot!(case_text(&case, Path::new("out")), @r"
    failed whisper: TypeError: bad processor (42s)
        hint: Pin transformers.
        log: out/cases/whisper/server.log:2
        transcribe 1: 50% word errors
          at cases/whisper.toml:12
          expected: an ill disposed man
          actual:   an illness man
          a.wav:
            said:  an ill     disposed man
            heard: an illness *        man
                      ^^^^^^^ ^^^^^^^^
          curl localhost
        note: an allow is unused
    ");
}

#[test]
fn a_surprise_behind_a_known_failure_is_the_cause() {
    let mut case = failing("whisper", "a surprise");
    case.faults
        .insert(0, Fault { message: "known".to_owned(), log_line: Some(1), ..Default::default() });
    case.cause = 1;
    let text = case_text(&case, Path::new("out"));
    assert!(text.ends_with("server.log:2\n    also: known (log line 1)\n"), "{text}");
}

#[test]
fn what_was_not_checked_is_said_once_in_each_report() {
    let unchecked = |name| CaseResult {
        claims: vec![Claim::left_out(Subject::Setup, "speed", "nobody <b>timed")],
        ..case(name, Status::Passed)
    };
    let report = run(vec![unchecked("a"), unchecked("b"), case("c", Status::Passed)]);
    let terminal =
        text::summary(&run_overview::of_run(&report, Path::new("out")), TextBuilder::plain());
    assert_eq!(terminal.matches("not checked: speed (a, b): nobody").count(), 1);
    assert!(!case_text(&report.cases[0], Path::new("out")).contains("nobody"));
    for file in [files::SUMMARY, files::PAGE, files::JUNIT] {
        let text = written(&report, file);
        assert_eq!(text.matches("speed (a, b): nobody &lt;b&gt;timed").count(), 1, "{file}");
    }
}

#[test]
fn one_cause_in_many_cases_is_one_problem() {
    let cases = vec![
        case("a", Status::Passed),
        failing("b", "something else"),
        failing("c", "needs 1.25 GiB"),
        failing("d", "needs 3.50 GiB"),
    ];
    let overview = run_overview::of_run(&run(cases), Path::new("out"));
    insta::assert_snapshot!(text::summary(&overview, TextBuilder::plain()), @r"
    FAILED: 3 failed, 1 passed: TypeError: needs 1.25 GiB

      failed c, d

      failed b
        TypeError: something else

      0.0s
    ");
}

#[test]
fn junit_is_red_exactly_when_the_exit_code_is() {
    let one = |status| run(vec![case("a", status)]);
    let reports = [
        one(Status::Passed),
        one(Status::KnownFailure),
        one(Status::Changed),
        one(Status::Fixed),
        one(Status::Error),
        one(Status::Skipped),
        run(Vec::new()),
        RunReport { fail_on: FailOn::Failed, ..one(Status::Changed) },
        RunReport { interrupted: true, ..one(Status::Passed) },
        RunReport { problems: vec!["no GPU".to_owned()], ..one(Status::Passed) },
    ];
    for report in reports {
        let xml = written(&report, files::JUNIT);
        assert_eq!(xml.contains("<failure"), report.exit() == Exit::Red, "{xml}");
        assert_eq!(
            xml.contains("<failure") || xml.contains("<error"),
            report.exit() != Exit::Green,
            "{xml}"
        );
    }
}

#[test]
fn a_pass_on_a_retry_shows_as_flaky() {
    let flaky = CaseResult {
        flaky: true,
        earlier_attempts: vec!["died".to_owned()],
        ..case("a", Status::Passed)
    };
    let report = run(vec![flaky]);
    assert!(written(&report, files::JUNIT).contains(r#"<flakyFailure message="died""#));
    for file in [files::SUMMARY, files::PAGE] {
        assert!(written(&report, file).contains("1 flaky"), "{file}");
    }
}

#[test]
fn a_huge_run_still_fits_in_a_pull_request_comment() {
    let cases = (0..300).map(|number| CaseResult {
        reason: format!("{number} {}", "<".repeat(99)),
        ..case("a", Status::Failed)
    });
    let summary = written(&run(cases.collect()), files::SUMMARY);
    assert!(summary.len() < 65_536 && summary.ends_with("The rest is in report.html.\n"));
}

#[test]
fn an_annotation_points_at_the_failing_check() {
    let mut case = CaseResult { checks: vec![misheard()], ..failing("a,b", "100%") };
    case.faults[0].check = Some("transcribe 1".to_owned());
    let commands = github::annotations(
        &run_overview::of_run(&run(vec![case]), Path::new("out")),
        Path::new("sub"),
    );
    let start = "::error file=sub/cases/a%2Cb.toml,line=12,title=failed a%2Cb::failed a,b: TypeError: 100%25 (42s)%0A";
    assert!(commands.starts_with(start) && commands.lines().count() == 1, "{commands}");
}

#[test]
fn hostile_text_in_any_field_stays_text() {
    let text = || HOSTILE.to_owned();
    let check = CheckResult {
        name: text(),
        problem: Some(text()),
        actual: Some(text()),
        curl: Some(text()),
        alignments: vec![Alignment { clip: text(), words: vec![(None, Some(text()))] }],
        ..misheard()
    };
    let good = CaseResult {
        gpu: Some(text()),
        checks: vec![CheckResult { passed: true, actual: Some("fine".into()), ..check.clone() }],
        ..case(HOSTILE, Status::Passed)
    };
    let bad = CaseResult {
        gpu: Some(text()),
        hint: Some(text()),
        folder: Some("cases/a".into()),
        checks: vec![check],
        notes: vec![text()],
        earlier_attempts: vec![text()],
        engine: Some(Build { version: Some(text()), ..Default::default() }),
        ..failing(HOSTILE, HOSTILE)
    };
    let report = RunReport { problems: vec![text()], ..run(vec![bad.clone()]) };
    let comparison = judge::compare::compare_runs(
        &run(vec![good]),
        &report,
        &Tolerances::default(),
        FailOn::Failed,
    );
    let root = tempfile::tempdir().unwrap();
    let (both, new) = (root.path(), root.path().join("new"));
    write_atomically(&new.join("cases/a/server.log"), HOSTILE).unwrap();
    write_run(&report, &new).unwrap();
    write_comparison(&comparison, HOSTILE, both, &both.join("old"), &new).unwrap();

    let steers = |text: &str| text.contains(|c: char| c.is_control() && c != '\n');
    for folder in [both, &new] {
        for file in [files::JUNIT, files::SUMMARY, files::PAGE] {
            let content = std::fs::read_to_string(folder.join(file)).unwrap();
            assert!(content.contains("&lt;script&gt;x") && !content.contains("<script"), "{file}");
            assert!(!steers(&content), "{file}");
        }
    }
    let overview = run_overview::of_run(&report, &new);
    for printed in [
        case_text(&bad, &new),
        text::summary(&overview, TextBuilder::plain()),
        comparison_overview(&comparison),
    ] {
        assert!(!steers(&printed) && !printed.contains("##["), "{printed}");
        assert!(printed.lines().all(|line| !line.trim_start().starts_with("::")), "{printed}");
    }
    assert_eq!(
        github::annotations(&overview, Path::new("")).lines().count(),
        overview.problems.len()
    );
    let summary = std::fs::read_to_string(new.join(files::SUMMARY)).unwrap();
    let row = summary.lines().last().unwrap();
    assert_eq!(row.matches('|').count() - row.matches(r"\|").count(), 6, "{row}");
    assert!(row.contains(r"\[a\](http\://b)"), "{row}");
}

#[test]
fn a_comparison_answers_on_its_first_line() {
    let built = |case: CaseResult, vllm: &str, transformers: &str| {
        let packages = [("vllm", vllm), ("transformers", transformers), ("aiohttp", vllm)];
        let packages = packages.map(|(name, version)| (name.to_owned(), version.to_owned())).into();
        run(vec![CaseResult {
            engine: Some(Build { version: Some(vllm.to_owned()), packages, ..Default::default() }),
            ..case
        }])
    };
    let mut broken = failing("whisper", "bad processor");
    broken.faults[0].packages = vec!["transformers".to_owned()];
    let (old, new) =
        (built(case("whisper", Status::Passed), "1.0", "4.1"), built(broken, "1.1", "4.2"));
    let text = |old, new| {
        comparison_overview(&judge::compare::compare_runs(
            old,
            new,
            &Tolerances::default(),
            FailOn::Failed,
        ))
    };
    insta::assert_snapshot!(text(&old, &new), @r"
    NOT SAFE: vLLM 1.1 is worse than vLLM 1.0 in 1 of 1 case: TypeError: bad processor
      differs: vLLM: 1.0 -> 1.1
      differs: 3 packages
      differs: a side is from a warmcheck that did not record the model and the flags

      regressed whisper

      3 packages changed, the likely suspects first:
        transformers 4.1 -> 4.2 (in the traceback)
        vllm 1.0 -> 1.1, aiohttp 1.0 -> 1.1

      not checked: probes (whisper): they were turned off
      1 regressed
    ");
    assert!(
        text(&new, &new).starts_with("NOT PROVEN: vLLM 1.1 could not be compared with vLLM 1.1")
    );
}

#[test]
fn a_ticket_says_what_it_cut_and_when_two_counts_differ_in_kind() {
    let side = |version: &str| {
        let measurements = [KV_CACHE_TOKENS, MAX_CONCURRENCY].map(|it| (it.to_owned(), 9.0)).into();
        let log =
            LogReport { version: Some(version.to_owned()), measurements, ..Default::default() };
        Some(CaseResult { log: Some(log), ..case("whisper", Status::Passed) })
    };
    let changed =
        |subject, text: String| Claim::new(subject, &text, Outcome::Changed, &text).between(1, 2);
    let repeated =
        (0..115).map(|at| changed(Subject::Warning, format!("cast layers.{at} to bfloat16")));
    let facts = (0..40).map(|at| changed(Subject::Setting, format!("fact{at}: 1 -> 2")));
    let ticket = |old, new| {
        let case = CaseComparison {
            conclusion: Conclusion::Review,
            claims: repeated.clone().chain(facts.clone()).collect(),
            old: side(old),
            new: side(new),
            ..Default::default()
        };
        let comparison = Comparison { cases: vec![case], ..Default::default() };
        crate::report::markdown::render(&of_comparison(&comparison, "warmcheck approve out"))
    };
    let text = ticket("0.14.1", "0.35.0");
    for part in [
        "115 new warnings",
        "fact8",
        "- and 31 more",
        "The rest is in",
        "differently",
        "full length",
    ] {
        assert!(text.contains(part), "{part}: {text}");
    }
    assert!(!text.contains("layers.1 "), "{text}");
    assert!(!ticket("0.34.0", "0.35.0").contains("differently"));
}

#[test]
fn the_speed_probes_times_are_among_the_numbers_with_the_loss_that_would_show() {
    let timed = |seconds| {
        let reading = Reading::Times { rounds: vec![seconds; 5], floor: 0.0 };
        let rules = vec![ProbeRule::new("alone", reading)];
        let probe = ProbeResult { name: SPEED_PROBE.to_owned(), rules, ..Default::default() };
        run(vec![CaseResult { probes: vec![probe], ..case("a", Status::Passed) }])
    };
    let (old, new) = (timed(0.2), timed(0.21));
    let comparison =
        judge::compare::compare_runs(&old, &new, &Tolerances::default(), FailOn::Failed);
    let ticket = crate::report::markdown::render(&of_comparison(&comparison, ""));
    assert!(ticket.contains("speed: alone</code> | 200 ms | 210 ms | 10% |"), "{ticket}");
    assert!(written(&new, files::PAGE).contains("speed: alone</th><td>none</td><td>210 ms"));
}

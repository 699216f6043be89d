//! `[[command]]`: the user's own tests, and the files in which they report.

use crate::support::{Project, ROOT, Signal, TRANSCRIBE, eventually, is_running, python, signal};

/// This makes the model work, as a test with OpenAI's client would.
const ASK: &str = r#"curl -sf "${OPENAI_BASE_URL}/chat/completions" -H "Authorization: Bearer $OPENAI_API_KEY" \
    -d "{\"model\": \"$WARMCHECK_MODEL\", \"messages\": [{\"role\": \"user\", \"content\": \"Hi\"}]}""#;
/// The command leaves a child behind, and tells its id.
const START_CHILD: &str = "sleep 600 & echo $! > pid.new; mv pid.new pid";

fn command(line: &str) -> String {
    format!("[[command]]\nname = 'ours'\nrun = '''\n{line}\n'''\n")
}

fn fixture(project: &Project, name: &str) -> String {
    project.read(format!("{ROOT}/harness/tests/fixtures/commands/{name}"))
}

/// The case's command gives the files in `cases/MODEL` as its own. The variant `next` has another model.
fn with_reports() -> Project {
    let project = Project::new();
    project.settings("[variants.next]\nmodel = 'test/next'");
    let copy = "cp -r \"$WARMCHECK_MODEL\"/. {out}; ! grep -rqs '<failure\\|<error' {out}";
    project.case("a", command(&format!("{ASK}; {copy}")));
    project
}

fn expect_child_to_end(project: &Project) {
    let pid = project.read("cases/pid").trim().parse().unwrap();
    eventually("the child's end", || (!is_running(pid)).then_some(()));
    std::fs::remove_file(project.path("cases/pid")).unwrap();
}

#[test]
fn a_command_reaches_the_server_from_its_cases_folder() {
    let mut project = Project::new();
    project
        .env("OPENAI_API_KEY", "the-users-real-key")
        .env("OPENAI_BASE_URL", "http://127.0.0.1:1");
    project.env("http_proxy", "http://127.0.0.1:1");
    let server = "api_key = 'hunter2hunter2'\nargs = '--served-model-name alias'\n";
    let line =
        format!("{ASK} && test -f a.toml && echo \"as $WARMCHECK_MODEL with $OPENAI_API_KEY\"");
    project.case("team/a", server.to_owned() + &command(&line));
    project.case("open", command("test $OPENAI_API_KEY = EMPTY"));
    project.run("").exits(0);
    project.expect_in("out/cases/team/a/command-1.log", &["chat.completion", "as alias with ***"]);
    project.expect_in("out/report.html", &["href=\"cases/team/a/command-1.log\""]);
    project.expect_in("out/cases/team/a/reproduce.sh", &["WARMCHECK_MODEL=alias"]);
    project.expect_nowhere_in("out", "hunter2");
}

#[test]
fn each_way_in_which_a_command_ends_has_its_status() {
    let mut project = Project::new();
    project.env("STAND_IN_REQUEST_LOG", "ERROR 01-01 00:00:00 [x.py:1] Lost a frame");
    let table = [
        ("exits", "echo 'it went wrong'; exit 7", "failed", "it went wrong"),
        ("missing", "no-such-program", "error", "a program of the command is missing"),
        ("logged", ASK, "failed", "Lost a frame (logged during ours)"),
        ("damaged", "echo '<testsuite>' > {out}/junit.xml", "failed", "junit.xml cannot be read"),
        ("coverage", "echo '<!DOCTYPE a SYSTEM \"a.dtd\"><a/>' > {out}/coverage.xml", "passed", ""),
        (
            "lies",
            "echo '<testcase name=\"t\"><error/></testcase>' > {out}/a.xml",
            "failed",
            "t fails",
        ),
        ("loud", "seq 900000", "passed", ""),
    ];
    for (name, line, ..) in table {
        project.case(name, command(line));
    }
    project.run("--isolate").exits(1).says("output: out/cases/exits/command-1.log");
    for (name, _, status, reason) in table {
        project.expect(name, status, reason);
    }
    let output = project.read("out/cases/loud/command-1.log");
    assert!(output.len() < 1_100_000 && output.ends_with("\n900000\n"));
    assert!(output.starts_with("(the start is left out)"));
}

#[test]
fn a_commands_processes_end_with_its_case_at_its_time_out_and_on_an_interrupt() {
    let project = Project::new();
    project.case("a", command(START_CHILD)).run("").exits(0);
    expect_child_to_end(&project);

    let waits = command(&format!("echo begun; {START_CHILD}; wait"));
    project
        .case("a", format!("{waits}timeout = '2s'"))
        .run("")
        .exits(1)
        .leads_with("its `timeout`");
    expect_child_to_end(&project);

    let running = project.case("a", waits).start("run --out out");
    eventually("the child", || project.has("cases/pid").then_some(()));
    signal(running.pid(), Signal::SIGINT);
    running.wait().exits(130);
    expect_child_to_end(&project);
    project.expect("a", "error", "interrupted");
    project.expect_in("out/cases/a/command-1.log", &["begun"]);
}

#[test]
fn a_server_that_dies_ends_the_command_and_is_the_cause() {
    let project = Project::new();
    let case = command(&format!("{START_CHILD}; {ASK}; wait"));
    project.case("a", format!("env.STAND_IN_FAULT = 'die-on-request'\n{case}"));
    project.run("").exits(1).leads_with("died");
    expect_child_to_end(&project);
}

#[test]
fn a_test_that_fails_on_both_sides_hides_no_other() {
    let project = with_reports();
    let (old, new) = (fixture(&project, "pytest-old.xml"), fixture(&project, "pytest-new.xml"));
    let compare = |new: &str| {
        project.write("cases/test/model/junit.xml", &old).write("cases/test/next/junit.xml", new);
        project.warmcheck("compare stand-in next --out out").exits(1)
    };
    let ran = compare(&new).leads_with("NOT SAFE").leads_with("test_gives_logprobs[5] fails");
    ran.says("OLD fails too: tests.test_api::test_counts_letters");
    project.expect_in("out/report.html", &["href=\"new/cases/a/command-1.log\">its output"]);
    project.expect_in("out/summary.md", &["cases/a/command-1.log"]);

    compare(&old).leads_with("REVIEW").leads_with("test_counts_letters");
    project.warmcheck("approve out --why known --by Ada").exits(0).leads_with("APPROVED");
    project.write("cases/test/next/junit.xml", old.replace("sorry", "afraid"));
    project.warmcheck("compare stand-in next").exits(0).leads_with("APPROVED");
    compare(&new).leads_with("NOT SAFE");
    compare(&old.replace("test_knows_a_capital", "renamed")).leads_with("only OLD has a reading");
}

#[test]
fn a_command_that_fails_only_on_new_is_worse_whatever_its_tests_are_called() {
    let project = with_reports();
    project.write("cases/test/model/a.xml", "<testcase name='t'/>");
    project.write("cases/test/next/a.xml", "<testcase name='collection'><error/></testcase>");
    project.warmcheck("compare stand-in next").exits(1).leads_with("NOT SAFE");
}

#[test]
fn nothing_that_new_did_not_run_is_hidden_by_a_namesake_or_a_known_failure() {
    const PASSES: &str = "<testcase name='t'/>";
    const SKIPPED: &str = "<testcase name='t'><skipped/></testcase>";
    let project = with_reports();
    let compare = || project.warmcheck("compare stand-in next").exits(1);
    let write = |files: [&str; 4]| {
        for (name, xml) in ["model/a", "model/b", "next/a", "next/b"].into_iter().zip(files) {
            project.write(&format!("cases/test/{name}.xml"), xml);
        }
    };
    write([PASSES, PASSES, PASSES, SKIPPED]);
    compare().leads_with("only OLD has a reading");
    write([SKIPPED; 4]);
    compare().says("all of them were skipped");

    write([PASSES, "<a/>", "<a/>", "<a/>"]);
    let other = format!("[[command]]\nrun = \"echo \\\"{PASSES}\\\" > {{out}}/a.xml\"");
    project.case("a", project.read("cases/a.toml") + &other);
    compare().leads_with("only OLD has a reading");

    let known = "echo '<testcase name=\"t\"><failure/></testcase>' > {out}/a.xml";
    project.case(
        "a",
        command(&format!("{known}; test $WARMCHECK_MODEL != test/next || kill -SEGV $$")),
    );
    project.warmcheck("compare stand-in next").says("the command ended with signal");
}

#[test]
fn a_wrappers_last_line_does_not_make_two_failures_one() {
    let project = Project::new();
    project.case("a", command("echo FAILED test_auth; echo; echo 'make: *** Error 1'; exit 2"));
    project.run("").exits(1).leads_with("FAILED test_auth | make: *** Error 1");
}

#[test]
fn approving_a_test_by_its_name_approves_no_test_with_a_longer_one() {
    let project = with_reports();
    let tests = "<a><testcase name='t'><x/></testcase><testcase name='t2'><x/></testcase></a>";
    project
        .write("cases/test/model/a.xml", tests)
        .write("cases/test/next/b.xml", "<testcase name='ok'/>");
    project.write("cases/test/next/a.xml", tests.replace("<x/>", "<failure/>"));
    project.warmcheck("compare stand-in next --out out").exits(1).says("--only t --only t2 ");
    project.warmcheck("approve out --only t --why fine --by Ada").leads_with("t2 fails");
}

#[test]
fn a_command_that_asks_the_model_nothing_proves_nothing() {
    let project = Project::new();
    project.case("a", command(&format!("{} -V", python())));
    project.warmcheck("compare stand-in stand-in").exits(3).leads_with("NOT PROVEN");
}

fn write_score(project: &Project, model: &str, score: &str) {
    let mut results: serde_json::Value =
        serde_json::from_str(&fixture(project, "lm-eval.json")).unwrap();
    let task = &mut results["results"]["capitals"];
    (task["exact_match,first-word"], task["exact_match_stderr,first-word"]) =
        ("?".into(), 0.02.into());
    let text = results.to_string().replace("\"?\"", score);
    project.write(&format!("cases/test/{model}/smol/results_2027.json"), text);
}

#[test]
fn a_score_is_judged_by_its_standard_error() {
    let project = with_reports();
    write_score(&project, "model", "0.8");
    let table = [
        ("0.77", "SAFE", ""),
        ("0.95", "SAFE", ""),
        ("NaN", "NOT SAFE", "first-word fails: it is no number"),
        ("0.6", "NOT SAFE", "capitals exact_match,first-word: 0.8000 -> 0.6000"),
    ];
    for (score, verdict, reason) in table {
        write_score(&project, "next", score);
        let ran = project.warmcheck("compare stand-in next --out out").leads_with(reason);
        assert!(ran.stdout.starts_with(verdict), "{score}: {}", ran.stdout);
    }
    project.expect_in("out/summary.md", &["| 0.8000 | 0.6000 |"]);
    project.warmcheck("approve out --only capitals --why cheaper --by Ada").exits(0);
    for (score, code) in [("0.58", 0), ("0.5", 1)] {
        write_score(&project, "next", score);
        project.warmcheck("compare stand-in next").exits(code);
    }
}

#[test]
fn a_score_that_sinks_a_little_each_night_is_noticed() {
    let project = with_reports();
    for (score, code) in [("0.8", 0), ("0.76", 0), ("0.72", 1), ("0.72", 0)] {
        write_score(&project, "model", score);
        project.run("").exits(code);
        project.warmcheck("accept").exits(0);
    }
    project.expect_in("out/report.html", &["first-word: 0.7200"]);
}

#[test]
fn a_further_boot_repeats_a_command_only_where_it_replaces_the_first() {
    let project = Project::new();
    project.settings("[variants.slow]\nenv.STAND_IN_FIRST_REQUEST_SECONDS = '3'");
    project.case("a", format!("{TRANSCRIBE}{}", command("echo >> calls"))).run("").exits(0);
    project.warmcheck("accept").exits(0);
    project.run("--engine slow").exits(1).says("boots again");
    assert_eq!(project.result("a")["checks"][1]["name"], "ours");

    project.write("cases/calls", "").warmcheck("compare stand-in slow").leads_with("first request");
    assert_eq!(project.read("cases/calls").lines().count(), 2);
}

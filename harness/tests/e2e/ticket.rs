//! What the ticket and the page say was tested, and by which standards.

use crate::support::{Project, TRANSCRIBE};

#[test]
fn the_ticket_names_the_server_and_what_was_and_was_not_tested() {
    let project = Project::new();
    project.settings(
        "[variants.next]\nenv.STAND_IN_BOOT_LOG = 'WARNING 01-01 00:00:00 [x.py:1] Slow'",
    );
    project.case("a", format!("args = '--dtype float32 --api-key hunter2hunter2'\n{TRANSCRIBE}"));
    project.case("big", "[gpu]");
    let ran =
        project.warmcheck("compare stand-in next --out 'my results' --suite ./cases").exits(1);
    let command = "warmcheck approve 'my results' --suite ./cases --why '...'";
    ran.says("model: test/model").says(command);
    project.expect_in(
        "my results/summary.md",
        &[
            "test/model --dtype float32",
            "| Case | Result | Server | Warm-up | Settings | API | Checks | Answers | Probes | Figures |",
            "| a | ❌ changed | ✅ ok | ⚠️ 1 changed | ✅ ok | ✅ ok | ✅ 1 ok | ✅ ok | ➖ not tested | ✅ ok |",
            "| big | ➖ skipped | – |",
            command,
        ],
    );
    let page = project.read("my results/report.html");
    assert!(page.find("What was tested").unwrap() < page.find("<article").unwrap());
    project.expect_nowhere_in("my results", "hunter2");

    project.warmcheck("compare stand-in next --probes basics --out out").exits(1);
    project.expect_in("out/summary.md", &["These probes ran:\n\n- basics"]);
    project.expect_in("out/report.html", &["Probes that ran</dt><dd><span>basics"]);
}

#[test]
fn a_cases_own_tolerance_holds_for_it_alone_and_the_ticket_shows_each() {
    let project = Project::new();
    let smaller = "[variants.next]\nenv.STAND_IN_REPLACE = '43,648 tokens=>30,000 tokens'";
    project.settings(&format!("{smaller}\n[compare]\nspeed = 0.5"));
    project
        .case("loose", format!("compare.kv_cache = 0.4\n{TRANSCRIBE}"))
        .case("strict", TRANSCRIBE);
    let lines = ["speed = 0.5 in the suite (default 0.1)", "kv_cache = 0.4 in loose (default 0.1)"];
    project.warmcheck("compare stand-in next --out out").exits(1).says(lines[0]).says(lines[1]);
    assert_eq!(
        ["loose", "strict"].map(|it| project.result(it)["conclusion"].take()),
        ["safe", "not_safe"]
    );
    project.warmcheck("report out --out merged").exits(1).never_says("in strict (default");
    for file in ["out/summary.md", "out/report.html", "merged/summary.md"] {
        project.expect_in(file, &lines);
    }

    project.run("").exits(0);
    project.warmcheck("accept").exits(0);
    project.run("--engine next").exits(1);
    project.expect("loose", "passed", "");
    project.expect("strict", "changed", "kv_cache");
    project.case("loose", "compare.kv_cache = 4").run("").exits(2).says("a share from 0 to 1");
}

#[test]
fn one_runners_looser_tolerance_is_on_the_merged_ticket() {
    let project = Project::new();
    project.case("a", TRANSCRIBE).case("b", TRANSCRIBE);
    for (case, settings) in [("a", "[compare]\nwer = 0.9"), ("b", "")] {
        let line = format!("compare stand-in stand-in {case} --out artifacts/{case}");
        project.settings(settings).warmcheck(&line).exits(0);
    }
    project.warmcheck("report artifacts").exits(0).says("wer = 0.9");
}

#[test]
fn an_approvers_words_stay_text() {
    let project = Project::new();
    project.settings("[variants.next]\nenv.STAND_IN_REPLACE = '448=>224'");
    let hostile = "<script>x</script> [a](http://b) \u{1b}[2J\n::error::c";
    project.case("a", TRANSCRIBE).warmcheck("compare stand-in next --out out").exits(1);
    let line =
        format!("approve out --only context --why '{hostile}' --by '{hostile}' --out ticket");
    project
        .warmcheck(&line)
        .exits(0)
        .leads_with("APPROVED")
        .never_says("\u{1b}")
        .never_says("\n::error");
    for file in ["ticket/summary.md", "ticket/report.html"] {
        let text = project.read(file);
        assert!(text.contains("&lt;script&gt;x") && !text.contains("<script"), "{text}");
    }
    assert!(!project.read("ticket/summary.md").contains("[a](http"));
}

#[test]
fn a_loads_numbers_are_unfolded_with_no_empty_column_and_with_axes() {
    let project = Project::new();
    let load = "[[load]]\nconcurrency = [1, 2]\nrequests = 4\noutput_tokens = 4";
    project.case("a", load).case("b", TRANSCRIBE).run("").exits(0);
    let page = project.read("out/report.html");
    let load = page.split_once("Under load").unwrap().1.split_once("<h2>").unwrap().0;
    let table = load.split_once("<details").unwrap().0;
    assert!(table.contains("output tokens a second") && !table.contains("media cache"), "{table}");
    assert!(load.contains(">0</text>") && load.contains("<p>concurrency</p>"), "{load}");
}

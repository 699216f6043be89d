//! `compare` and `bisect`, over engines that are the stand-in with different faults.

use crate::support::{Project, Signal, TRANSCRIBE, eventually, signal};

/// A project with the case `a`, and an engine for each name that sets those variables.
fn with_engines(engines: &[(&str, &str)]) -> Project {
    let project = Project::new();
    project.engines(engines).case("a", TRANSCRIBE);
    project
}

#[test]
fn compare_leads_with_its_conclusion_and_exits_by_it() {
    let project = with_engines(&[
        ("good", "VERSION=1.0"),
        ("noisy", "BOOT_LOG=WARNING 01-01 00:00:00 [x.py:1] Slow kernel"),
        ("dead", "FAULT=crash-at-boot"),
        ("small", "REPLACE=43,648 tokens=>20,000 tokens"),
        ("short", "REPLACE=448=>224"),
        ("misheard", "ANSWER=he was not an old boy"),
        ("shouting", "ANSWER=HE WAS NOT AN ILL DISPOSED YOUNG MAN"),
        ("refusing", "FAULT=error-under-200"),
    ]);
    project.case(
        "a",
        format!("known_failure = {{ match = 'ValueError', reason = 'r' }}\n{TRANSCRIBE}"),
    );
    let table = [
        ("good good", 0, "SAFE", "unchanged"),
        ("good noisy", 1, "REVIEW", "changed"),
        ("good noisy --fail-on failed", 0, "REVIEW", "changed"),
        ("stand-in shouting", 1, "REVIEW", "changed"),
        ("good dead", 1, "NOT SAFE", "regressed"),
        ("good small", 1, "NOT SAFE", "regressed"),
        ("good short", 1, "NOT SAFE", "regressed"),
        ("misheard refusing", 1, "NOT SAFE", "regressed"),
        ("misheard stand-in", 0, "SAFE", "fixed"),
        ("dead good", 1, "REVIEW", "fixed"),
        ("dead dead", 3, "NOT PROVEN", "still_failing"),
        ("misheard misheard", 3, "NOT PROVEN", "still_failing"),
        ("good image:absent", 3, "NOT PROVEN", "not_judged"),
    ];
    for (sides, code, conclusion, verdict) in table {
        let ran = project.warmcheck(&format!("compare {sides} --out out")).exits(code);
        assert!(ran.stdout.starts_with(conclusion), "{sides}: {}", ran.stdout);
        assert_eq!(project.result("a")["verdict"], verdict, "{sides}");
        let junit = project.read("out/junit.xml");
        assert_eq!(junit.contains("<failure") || junit.contains("<error"), code != 0, "{sides}");
    }
    assert!(!project.has("cases/snapshots") && !project.has("out/new/snapshots"));
    project.warmcheck("compare good god").exits(2).says("did you mean `good`?");
    project.warmcheck("compare 0.9.1 0.9.2").exits(2).says("no version to change");
}

#[test]
fn a_slow_first_request_is_judged_only_after_repeats() {
    let project = with_engines(&[("quick", "VERSION=1.0"), ("slow", "FIRST_REQUEST_SECONDS=3")]);
    project.warmcheck("compare quick slow").exits(1).says("first request");
    let caches: std::collections::HashSet<String> =
        project.boots().iter().map(|it| it["env"]["VLLM_CACHE_ROOT"].to_string()).collect();
    assert_eq!(caches.len(), 6, "three boots a side, each with an empty compile cache");
}

#[test]
fn slower_steady_requests_are_a_regression_too() {
    let project = with_engines(&[("slow", "FIRST_REQUEST_SECONDS=0;REQUEST_SECONDS=2.5")]);
    project.case("a", "[[chat]]\nprompt = 'x'\nname = 'hello'");
    project.warmcheck("compare stand-in slow").exits(1).leads_with("requests of hello");
}

#[test]
fn compare_takes_a_shard_and_counts_skipped_cases_on_its_first_line() {
    let project = with_engines(&[]);
    project.case("b", TRANSCRIBE).case("big", "[gpu]");
    project.warmcheck("compare stand-in stand-in").exits(0).leads_with("in 2 cases (1 skipped)");
    project.warmcheck("compare stand-in stand-in big").exits(4).leads_with("NOT PROVEN");
    let mut names = Vec::new();
    for shard in ["1/2", "2/2"] {
        project.warmcheck(&format!("compare stand-in stand-in --shard {shard} --out out")).exits(0);
        let cases = project.json("out/report.json")["cases"].clone();
        names.extend(
            cases.as_array().unwrap().iter().map(|case| case["name"].as_str().unwrap().to_owned()),
        );
    }
    names.sort();
    assert_eq!(names, ["a", "b", "big"]);
}

#[test]
fn two_stored_runs_are_compared_without_booting() {
    let project = with_engines(&[("dead", "FAULT=crash-at-boot")]);
    project.warmcheck("run --out monday").exits(0);
    project.warmcheck("run --out tuesday --engine dead").exits(1);
    project.warmcheck("compare monday tuesday").exits(1).leads_with("No available memory");
    project
        .warmcheck("compare tuesday monday --suite nowhere")
        .exits(1)
        .leads_with("OLD did not boot");
    project.warmcheck("compare monday tuesday --out monday").exits(2);
    assert_eq!(project.boots().len(), 2);
}

const BAD: &str = "FAULT=die-on-request";

#[test]
fn bisect_follows_one_cause_and_skips_what_cannot_tell() {
    let project = with_engines(&[
        ("a", "X=1"),
        ("b", "FAULT=crash-at-boot"),
        ("c", "X=1"),
        ("d", BAD),
        ("e", BAD),
    ]);
    let ran = project.warmcheck("bisect a e a --engines a,image:absent,b,c,d,e").exits(0);
    ran.leads_with("first bad build: d").says("last good build: c").says("skipped  b");
    project.write("builds.txt", "\u{feff}# oldest first\r\na\r\n\r\nb\r\nd\r\n");
    project.warmcheck("bisect a d a --engines builds.txt").exits(3).leads_with("one of b, d");
    project.warmcheck("bisect a c a --engines b").exits(2).leads_with("c is not worse than a");
    project.warmcheck("bisect a e a").exits(2).says("--engines");
}

#[test]
fn bisect_resumes_after_an_interrupt() {
    let project = with_engines(&[("a", "X=1"), ("b", "BOOT_SECONDS=2"), ("c", BAD)]);
    let line = "bisect a c a --engines b";
    let searching = project.start(line);
    eventually("the third boot", || (project.boots().len() == 3).then_some(()));
    signal(searching.pid(), Signal::SIGINT);
    searching.wait().exits(130);
    project.warmcheck(line).exits(0).leads_with("first bad build: c");
    assert_eq!(project.boots().len(), 4, "only the interrupted build boots again");
}

#[test]
fn the_reports_list_the_settings_and_the_lines_that_differ() {
    let project = with_engines(&[
        ("flipped", "REPLACE=cudagraph_metrics=False=>cudagraph_metrics=True"),
        (
            "added",
            "REPLACE=seed=0,=>seed=0, unheard_of=7,;BOOT_LOG=INFO 01-01 00:00:00 [x.py:1] Using a new scheduler",
        ),
    ]);
    let change = "observability_config.cudagraph_metrics: false -> true";
    project
        .warmcheck("compare stand-in flipped --out out")
        .exits(1)
        .leads_with("REVIEW")
        .says(change);
    assert!(
        project
            .read("out/summary.md")
            .contains(&format!("Settings that changed\n\n- <code>{change}"))
    );

    project.warmcheck("compare stand-in added --out out").exits(0).leads_with("SAFE");
    let ticket = project.read("out/summary.md");
    assert!(ticket.contains("unheard_of: (not logged) -> 7"));
    assert!(ticket.contains("unchanged | ✅ ok | ✅ ok | ✅ ok |"), "the settings were tested");
    let page = project.read("out/report.html");
    assert!(page.contains("Only one side has these (1)"));
    assert!(
        page.contains(r#"only one side logged"#) && page.contains(r#""ins">Using a new scheduler"#)
    );
}

#[test]
fn a_drafter_that_is_no_longer_accepted_is_not_safe() {
    let project = with_engines(&[("good", "ACCEPTED_PERCENT=70"), ("dead", "ACCEPTED_PERCENT=0")]);
    project.warmcheck("compare good good --out out").exits(0);
    let ran = project.warmcheck("compare good dead --out out").exits(1);
    ran.leads_with("NOT SAFE").says("draft acceptance: 70.0% -> 0.0%");
    project.run("--engine good").exits(0);
    project.warmcheck("accept --from out").exits(0);
    project.run("--engine dead").exits(1);
    project.expect("a", "changed", "draft acceptance");
}

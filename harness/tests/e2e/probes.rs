//! The built-in probes, on cases that have no check of their own.

use crate::support::Project;

const CHAT: &str = "SERVES=/v1/chat/completions,/tokenize";

fn probing() -> Project {
    let mut project = Project::new();
    // A stream with no pause between its frames would arrive in pieces only by chance.
    project.env("STAND_IN_TOKEN_SECONDS", "0.005");
    project.unset("WARMCHECK_PROBES").case("a", "timeouts = { settle = 0, probes = '10s' }");
    project
}

#[test]
fn every_probe_runs_by_default_and_a_healthy_pair_is_not_red() {
    let project = probing();
    project.engines(&[("old", "VERSION=1.0"), ("new", "VERSION=1.1")]);
    // The times of a busy machine are left to the judge's own tests.
    let settings = project.read("cases/warmcheck.toml") + "[compare]\nspeed = 0.9";
    project.write("cases/warmcheck.toml", settings);
    project.warmcheck("compare old new --out out --fail-on failed").exits(0);
    let result = project.result("a");
    let claims = result["claims"].as_array().unwrap();
    for probe in ["basics", "stream", "vectors", "pictures", "audio", "speed", "burst", "refusals"]
    {
        let is_same = |claim: &serde_json::Value| {
            claim["subject"] == "probe" && claim["name"] == probe && claim["outcome"] == "same"
        };
        assert!(claims.iter().any(is_same), "{probe} is not the same in {claims:#?}");
    }
    assert!(claims.iter().all(|claim| claim["outcome"] != "changed"), "{claims:#?}");
}

#[test]
fn a_fault_is_named_on_the_first_line_and_only_if_old_lacks_it() {
    for (probe, fault, verdict, said) in [
        ("stream", "FAULT=stream-drops-word", "NOT SAFE", "a streamed answer differs"),
        ("vectors", "FAULT=mixes-up-batch", "NOT SAFE", "another vector in a batch"),
        ("tools", "FAULT=no-tool-call", "NOT SAFE", "gets no call"),
        ("logprobs", "FAULT=refuses-logprobs", "REVIEW", "is refused"),
    ] {
        let project = probing();
        project.engines(&[("good", "VERSION=1.0"), ("bad", fault)]);
        let ran = project.warmcheck(&format!("compare good bad --probes {probe} --out out"));
        ran.exits(1).leads_with(verdict).leads_with(said);
        project.expect_in("out/report.json", &["\"curl\": \"curl "]);
        project.warmcheck("compare out/new out/new --out again").exits(0);
    }
}

#[test]
fn a_fault_of_old_on_one_route_does_not_excuse_new_on_another() {
    let project = probing();
    let old = "FAULT=completion-drops-word";
    project.engines(&[("old", old), ("new", &format!("{old},stream-drops-word"))]);
    let ran = project.warmcheck("compare old new --probes stream --out out").exits(1);
    ran.leads_with("NOT SAFE").leads_with("a streamed answer differs");
    project.warmcheck("compare out/old out/old --out again").exits(0);
}

#[test]
fn a_server_that_refuses_logprobs_is_probed_without_them() {
    let project = probing();
    let old = "FAULT=refuses-logprobs";
    project.engines(&[("old", old), ("new", &format!("{old},stream-drops-word"))]);
    let ran = project.warmcheck("compare old new --probes stream,logprobs --out out").exits(1);
    ran.leads_with("a streamed answer differs");
    project.warmcheck("compare out/old out/old --out again").exits(0);
}

#[test]
fn a_probe_that_kills_the_server_is_named_and_the_rest_go_on() {
    let project = probing();
    let healthy = format!("{CHAT};REQUEST_SECONDS=0.02");
    let frail = format!("{healthy};FAULT=die-on-request;MOST_IN_FLIGHT=6");
    project.engines(&[("good", &healthy), ("frail", &frail)]);
    let ran = project.warmcheck("compare good frail --probes burst,logprobs --out out").exits(1);
    ran.leads_with("NOT SAFE").leads_with("the server stops working").leads_with("burst probe");
    assert_eq!(project.boots().len(), 3);
    let result = project.result("a");
    let last = result["claims"].as_array().unwrap().iter().find(|it| it["name"] == "logprobs");
    assert_eq!(last.unwrap()["outcome"], "same");
}

#[test]
fn a_night_is_red_for_a_fault_that_the_accepted_night_lacked() {
    let mut project = probing();
    project.case("a", "timeouts.settle = 0\nprobes = ['stream', 'vectors']");
    project.run("--no-locked").exits(0);
    project.warmcheck("accept --from out").exits(0);
    for _ in 0..3 {
        project.run("--locked").exits(0);
    }
    project.env("STAND_IN_FAULT", "mixes-up-batch");
    project.run("--locked").exits(1).leads_with("another vector in a batch");
}

#[test]
fn run_probes_only_where_the_case_says_so_and_then_needs_an_answer() {
    let mut project = probing();
    project.env("STAND_IN_REQUESTS", project.path("requests")).env("STAND_IN_ANSWER", "Thank you.");
    project.run("--no-locked").exits(0);
    assert!(!project.has("requests"));
    project.run("--no-locked --probes access").exits(1).leads_with("it heard \"Thank you.\"");
}

#[test]
fn an_unknown_probe_is_an_error_that_lists_the_known_ones() {
    let project = probing();
    project.run("--probes bursts").exits(2).says("did you mean `burst`").says("fingerprint");
    project.case("a", "probes = ['lung']");
    project.run("").exits(2).says("a.toml").says("did you mean `long`");
    assert!(project.boots().is_empty());
}

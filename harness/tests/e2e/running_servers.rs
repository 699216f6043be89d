//! URLs as engines, and the headers and keys that reach a gateway.

use std::net::TcpListener;

use crate::support::{Project, ROOT, Started, TRANSCRIBE, eventually, http, is_running, python};

const HEADER: &str = "X-Gateway: open-sesame-0123";

struct Running {
    process: Started,
    url: String,
}

fn unused_url() -> String {
    format!("http://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap())
}

/// Starts a stand-in with these variables. Its log is the file `name`.
fn start(project: &Project, name: &str, variables: &[(&str, &str)]) -> Running {
    let (url, log) = (unused_url(), std::fs::File::create(project.path(name)).unwrap());
    let mut command = project.program(python());
    command.args(["-S", &format!("{ROOT}/harness/tests/stand_in"), "test/model", "--port"]);
    command.arg(url.rsplit(':').next().unwrap()).envs(variables.iter().copied());
    let process = Started(Some(command.stdout(log).spawn().unwrap()));
    eventually("the boot", || project.read(name).contains("startup complete").then_some(()));
    Running { process, url }
}

fn without_suite() -> Project {
    let mut project = Project::new();
    std::fs::remove_dir_all(project.path("cases")).unwrap();
    project.env("WARMCHECK_PROBES", "basics");
    project
}

#[test]
fn two_running_servers_compare_with_no_files() {
    let project = without_suite();
    let production = start(&project, "old.log", &[]);
    let staging = start(&project, "new.log", &[("STAND_IN_VERSION", "0.14.2")]);
    let ran =
        project.warmcheck(&format!("compare {} {}/v1/ --out out", production.url, staging.url));
    let ran = ran.exits(0).leads_with("SAFE: vLLM 0.14.2 is no worse than vLLM 0.14.1");
    project.expect_in("out/summary.md", &["test/model (running already"]);
    ran.never_says("stopping").never_says("starting").never_says("boot");

    project.run(&format!("--engine {} --locked", staging.url)).exits(0).never_says("stopping");
    project.expect("model", "passed", "1 probe");
    assert!(!project.has("cases") && !project.has("out/snapshots"));
    assert!(is_running(production.process.pid()) && is_running(staging.process.pid()));

    let twice = format!("compare {0} {0}/v1", production.url);
    project.warmcheck(&twice).exits(1).leads_with("two names for one setup");
}

#[test]
fn a_running_server_stands_in_for_a_suites_engine() {
    let mut project = Project::new();
    let server = start(&project, "server.log", &[]);
    project.case("a", format!("gpu.models = ['H200']\n{TRANSCRIBE}")).case("b", TRANSCRIBE);
    project.run(&format!("--engine {}", server.url)).exits(0).says("2 passed");
    assert_eq!(project.boots().len(), 1);

    // A boot and a first request are not compared with those of a server that was up long before.
    project.env("STAND_IN_FIRST_REQUEST_SECONDS", "1.2");
    project.warmcheck(&format!("compare {} stand-in b --out out", server.url)).leads_with("REVIEW");
    let claims = project.result("b")["claims"].to_string();
    assert!(!claims.contains("boot time") && !claims.contains("first request"), "{claims}");
}

#[test]
fn a_url_that_does_not_answer_says_so_before_anything_boots() {
    let (project, url, fix) = (Project::new(), unused_url(), "check its host and port");
    project.settings(&format!("[engines.down]\nurl = '{url}'"));
    project.case("a", TRANSCRIBE).warmcheck("compare stand-in down").exits(3).says(fix);
    project.run("--engine down").exits(1).leads_with(fix).never_says("boot");
    project.case("a", format!("timeouts.boot = '1h'\n{TRANSCRIBE}"));
    project.warmcheck(&format!("compare stand-in {url}")).exits(3).says(&url).says(fix);
    without_suite().run(&format!("--engine {url}")).exits(3).says(fix);
    assert!(project.boots().is_empty());

    let page = http::serve(|_| b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n<html>".to_vec());
    project.run(&format!("--engine http://{page}")).exits(3).says("lists no model");
    project.run("--engine http://").exits(2).says("is not a URL");
}

#[test]
fn a_url_that_wants_a_key_says_where_to_give_it() {
    let mut project = without_suite();
    let server = start(&project, "server.log", &[("VLLM_API_KEY", "hunter2hunter2")]);
    let line = format!("--engine {}", server.url);
    project.run(&line).exits(2).says("wants a key").says("VLLM_API_KEY");
    project.env("VLLM_API_KEY", "wrong-key").run(&line).exits(2).says("refuses the key");
    project.env("VLLM_API_KEY", "hunter2hunter2\n").run(&line).exits(0).never_says("hunter2");
    project.expect_nowhere_in("out", "hunter2");

    let gateway = start(&project, "gateway.log", &[("STAND_IN_HEADER", HEADER)]);
    let patient = format!("engine.url = '{}'\ntimeouts.boot = '1h'", gateway.url);
    project.case("a", patient).run("").exits(1).leads_with("wants a key").says("--header");
}

#[test]
fn headers_reach_every_request_and_no_output() {
    let mut project = Project::new();
    project.env("WARMCHECK_PROBES", "basics").env("GATE", "open-sesame-0123");
    let echo = format!("INFO 01-01 00:00:00 [x.py:1] Got {HEADER}");
    let variables = [("STAND_IN_HEADER", HEADER), ("STAND_IN_REQUEST_LOG", &echo)];
    let server = start(&project, "cases/live.log", &variables);
    let checks = format!(
        "{TRANSCRIBE}{}[[load]]\nconcurrency = 2\nrequests = 4\noutput_tokens = 4\n\
         [[command]]\nrun = 'echo \"$OPENAI_CUSTOM_HEADERS\"'\n\
         [[chat]]\nname = 'fails'\nprompt = 'Hi'\ncontains = 'never'",
        TRANSCRIBE.replace("transcribe", "realtime").replace("language = 'en'\n", "")
    );
    let engine = format!("engine.url = '{}'\nengine.log = 'live.log'", server.url);
    let table = [
        (format!("headers.X-Gateway = '${{GATE}}'\n{engine}"), String::new()),
        (format!("{engine}\nengine.headers.X-Gateway = '${{GATE}}'"), String::new()),
        (String::new(), format!("--engine {} --header '{HEADER}'", server.url)),
    ];
    for (keys, flags) in table {
        let ran = project.case("a", format!("{keys}\n{checks}")).run(&flags).exits(1);
        ran.says("-H 'x-gateway: ***'").never_says("sesame");
        let result = project.result("a");
        let failed = result["checks"].as_array().unwrap().iter().filter(|it| it["passed"] == false);
        assert_eq!(Vec::from_iter(failed.map(|it| &it["name"])), ["fails"]);
        project.expect_in("out/cases/a/command-4.log", &["x-gateway: ***"]);
        project.expect_nowhere_in("out", "sesame");
    }
    project.expect_in("cases/live.log", &["GET /health", "GET /metrics", "GET /v1/realtime"]);
    assert!(!project.read("cases/live.log").contains("401 Unauthorized"));

    let short = "headers.X-Api-Key = 'sesame'\n[[chat]]\nprompt = 'Hi'\ncontains = 'never'";
    project.case("a", short).run("").exits(1).says("curl").never_says("sesame");
    project.run("--header open-sesame").exits(2).says("X-Team: search").never_says("sesame");
    project.case("a", "headers = { 'X Y' = 'open-sesame' }").run("").exits(2).never_says("sesame");
}

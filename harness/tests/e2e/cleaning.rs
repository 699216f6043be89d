//! `clean --older-than`, the cache's limit, old run folders, and Docker's context.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};

use crate::support::{Project, Ran, Signal, eventually, signal};

const REPORT: &str = r#"{"schema": 1, "cases": []}"#;

/// `clean` would otherwise find the scratch folder of any warmcheck that another test has killed.
fn apart_from_other_tests() -> Project {
    let mut project = Project::new();
    std::fs::create_dir(project.path("tmp")).unwrap();
    project.env("TMPDIR", project.path("tmp"));
    project
}

/// Makes a file, or a folder and all that is in it, look `days` old.
fn age(project: &Project, path: &str, days: u64) {
    let then = SystemTime::now() - Duration::from_secs(days * 24 * 3600);
    for entry in walkdir::WalkDir::new(project.path(path)) {
        File::open(entry.unwrap().path()).unwrap().set_modified(then).unwrap();
    }
}

/// Names an environment as warmcheck does, with sixteen hex digits.
fn key(digit: &str) -> String {
    digit.repeat(16)
}

/// Makes an environment of one megabyte, which was built long ago and last used `days` ago.
fn environment(project: &Project, digit: &str, days: u64) {
    let name = key(digit);
    let folder = format!("cache/environments/{name}");
    project.write(&format!("{folder}/.complete"), "");
    project.write(&format!("{folder}/torch.so"), random_bytes(1_000_000));
    age(project, &folder, 400);
    let record = format!("cache/used/environments-{name}");
    project.write(&record, "");
    age(project, &record, days);
}

/// A file system may store zeros in no room at all.
fn random_bytes(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

fn names_in(project: &Project, folder: &str) -> Vec<String> {
    let Ok(entries) = project.path(folder).read_dir() else { return Vec::new() };
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn age_counts_from_the_last_use_and_else_from_the_build() {
    let project = apart_from_other_tests();
    for (name, days) in [("a", 1), ("b", 380), ("c", 0)] {
        environment(&project, name, days);
    }
    std::fs::remove_file(project.path(format!("cache/used/environments-{}", key("c")))).unwrap();
    project.warmcheck("clean").exits(0).says("nothing to remove");
    project.warmcheck("clean --older-than 2years").exits(0).says("nothing to remove");
    project.warmcheck("clean --older-than 30").exits(2).says("with its unit");
    project.warmcheck("clean --older-than 6m").exits(2).says("6min or 6months");
    project.warmcheck("clean --cache --older-than 30D").exits(0).says("environments/bbbb");
    assert_eq!(names_in(&project, "cache/environments"), [key("a")]);
}

#[test]
fn a_limit_removes_what_was_used_longest_ago_and_counts_shared_files_once() {
    let project = apart_from_other_tests();
    for (name, days) in [("a", 3), ("b", 1), ("c", 4), ("d", 2)] {
        environment(&project, name, days);
    }
    let library = |name: &str| project.path(format!("cache/environments/{}/torch.so", key(name)));
    std::fs::remove_file(library("d")).unwrap();
    std::fs::hard_link(library("b"), library("d")).unwrap();
    project.warmcheck("clean --cache-limit 200").exits(2).says("MB, GB or TB");
    project.warmcheck("clean --cache-limit ''").exits(0).says("nothing to remove");
    project.warmcheck("clean --cache-limit 1TB").exits(0).says("nothing to remove");
    project.warmcheck("clean --cache-limit 2.5MB").exits(0);
    assert_eq!(names_in(&project, "cache/environments"), ["a", "b", "d"].map(key));

    project.case("a", "").run("--cache-limit 1.5MB").exits(0).says("within its limit");
    assert_eq!(names_in(&project, "cache/environments"), ["b", "d"].map(key));
    project.run("--cache-limit 0.001MB").exits(0);
    assert!(names_in(&project, "cache/environments").is_empty());
    assert_eq!(names_in(&project, "cache/compile").len(), 1, "the run had used it");
}

#[test]
fn what_warmcheck_did_not_make_is_never_removed() {
    let project = apart_from_other_tests();
    let others = ["cache/downloads/photos/a", "cache/compile/mine/a", "elsewhere/.complete"];
    for file in others {
        project.write(file, "");
    }
    std::fs::create_dir(project.path("cache/environments")).unwrap();
    let link = project.path("cache/environments").join(key("a"));
    std::os::unix::fs::symlink(project.path("elsewhere"), link).unwrap();
    project.warmcheck("clean --cache").exits(0).says("environments/aaaa");
    assert!(others.iter().all(|file| project.has(file)));
}

#[test]
fn a_run_renews_what_it_uses() {
    let project = apart_from_other_tests();
    project.case("a", "").run("").exits(0);
    age(&project, "cache", 60);
    project.run("").exits(0);
    project.warmcheck("clean --older-than 30d").exits(0).says("nothing to remove");
    age(&project, "cache", 60);
    project.warmcheck("clean --older-than 30d").exits(0).says("cache/compile/");
}

#[test]
fn nothing_that_a_run_is_using_is_removed() {
    let project = apart_from_other_tests();
    project.case("a", "env.STAND_IN_FAULT = 'hang-at-boot'");
    let run = project.start("run");
    eventually("the boot", || project.boots().pop());
    for line in ["clean --cache", "clean --cache-limit 0.001MB", "clean --older-than 0s --runs"] {
        project.warmcheck(line).exits(0).says("which is in use").never_says("removed");
    }
    let compiled = format!("cache/compile/{}/graph", names_in(&project, "cache/compile")[0]);
    project.write(&compiled, "").case("b", "").run("--exact b --cold").exits(0);
    assert!(project.has(&compiled));
    signal(run.pid(), Signal::SIGTERM);
    run.wait().exits(130);
    project.warmcheck("clean --older-than 0s --runs").exits(0).never_says("in use");
    assert!(names_in(&project, "cache/compile").is_empty());
    assert!(names_in(&project, ".warmcheck/runs").is_empty());
}

#[test]
fn run_folders_go_only_on_request_and_nothing_else_goes_with_them() {
    let project = apart_from_other_tests();
    let old = ["old/report.json", "killed/started.json", "nextest-1/a/report.json", "notes/a.txt"];
    for file in old.into_iter().chain(["touched/report.json"]) {
        project.write(&format!(".warmcheck/runs/{file}"), REPORT);
    }
    project.write("elsewhere/report.json", REPORT);
    std::os::unix::fs::symlink(project.path("elsewhere"), project.path(".warmcheck/runs/link"))
        .unwrap();
    project.write(".warmcheck/runs/notes/report.json", "{}");
    age(&project, ".warmcheck/runs", 100);
    project.write(".warmcheck/runs/touched/report.json", REPORT);
    project.write(".warmcheck/runs/new/report.json", REPORT);

    project.warmcheck("clean --runs").exits(2).says("--older-than");
    project.warmcheck("clean --older-than 90d").exits(0).says("nothing to remove");
    project.warmcheck("clean --older-than 90d --runs").exits(0);
    assert_eq!(names_in(&project, ".warmcheck/runs"), ["link", "new", "notes", "touched"]);
    assert!(project.has("elsewhere/report.json"));
}

#[test]
fn half_written_files_are_removed_wherever_warmcheck_writes() {
    let project = apart_from_other_tests();
    let folders =
        ["cases", "cases/snapshots/gpu", ".warmcheck/runs/a/cases/b", "cache/answers", "."];
    let mut files = folders.map(|folder| format!("{folder}/.warmcheck-a1B2c3.tmp")).to_vec();
    files.push("cases/snapshots/.warmcheck-a1B2c3".to_owned());
    for file in &files {
        project.write(file, "half");
    }
    project.write("cases/.warmcheck-config", "mine").warmcheck("clean").exits(0);
    files.retain(|file| project.has(file));
    assert!(files.is_empty() && project.has("cases/.warmcheck-config"), "{files:?}");
}

#[test]
fn what_cannot_be_read_is_named_and_never_passes_for_nothing_to_remove() {
    let old_run = ".warmcheck/runs/old";
    let table = [
        (".warmcheck/runs", ".warmcheck/runs"),
        (old_run, old_run),
        (".warmcheck/runs/old/cases", old_run),
        (".warmcheck/runs/old/report.json", old_run),
        ("cache/environments", "cache/environments"),
        ("cases/snapshots", "cases/snapshots"),
        ("tmp", "tmp"),
        ("tmp/warmcheck-scratch-a", "tmp/warmcheck-scratch-a"),
    ];
    for (closed, named) in table {
        let project = apart_from_other_tests();
        project.write(&format!("{old_run}/report.json"), REPORT);
        project.write(&format!("{old_run}/cases/a"), "");
        if !project.has(closed) {
            project.write(&format!("{closed}/a"), "");
        }
        age(&project, ".warmcheck", 100);
        let set_mode =
            |mode| std::fs::set_permissions(project.path(closed), PermissionsExt::from_mode(mode));
        set_mode(0).unwrap();
        let mut clean = project.program("env");
        if nix::unistd::geteuid().is_root() {
            // Root would read it anyway.
            clean.args(["setpriv", "--bounding-set=-dac_override,-dac_read_search"]);
        }
        clean.args([env!("CARGO_BIN_EXE_warmcheck"), "clean", "--runs", "--older-than", "30d"]);
        let ran = Ran::from(clean.output().unwrap());
        set_mode(0o755).unwrap();
        let ran = ran.exits(0).never_says("nothing to remove");
        let is_named = |line: &str| line.contains(named) && line.contains("cannot be read");
        assert!(ran.stdout.lines().any(is_named), "{closed}: {}", ran.text());
    }
}

#[test]
fn dockers_current_context_is_used_unless_docker_host_is_set() {
    let mut project = apart_from_other_tests();
    // No engine is behind this file, so the test reaches none.
    project.write("rootless.sock", "");
    let host = format!("unix://{}", project.path("rootless.sock").display());
    for name in ["rootless", "podman"] {
        let hash: String = Sha256::digest(name).iter().map(|byte| format!("{byte:02x}")).collect();
        let meta = serde_json::json!({"Name": name, "Endpoints": {"docker": {"Host": host}}});
        project.write(&format!("docker/contexts/meta/{hash}/meta.json"), meta.to_string());
    }
    project.write("docker/config.json", "\u{feff}{\"currentContext\": \"rootless\"}\r\n");
    project.env("DOCKER_CONFIG", project.path("docker")).unset("DOCKER_CONTEXT");
    project.warmcheck("doctor").never_says("context `");
    project.unset("DOCKER_HOST").warmcheck("doctor").says("; context `rootless`); start it");
    project.env("DOCKER_CONTEXT", "podman").warmcheck("doctor").says("context `podman`)");
}

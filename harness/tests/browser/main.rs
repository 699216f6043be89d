//! Opens `report.html` in headless Chromium. `CHROMIUM` names the program if it is not on PATH.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

const MARKUP: &str = "<script>console.error('ran')</script><img src=x onerror=alert(1)>\u{1b}[2J";

/// The page allows no script, so one outside it looks in through a frame.
const INSPECTOR: &str = include_str!("inspector.html");

fn write(path: &Path, content: impl AsRef<[u8]>) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}

/// A run folder with one case, which on a `broken` day has every kind of evidence.
fn stored_run(root: &Path, day: u32, broken: bool) -> PathBuf {
    let folder = root.join(format!("day-{day}"));
    let own = folder.join("cases/speech #1");
    write(&own.join("server.log"), format!("starting\nTypeError: {MARKUP}\n{}\n", "x".repeat(900)));
    write(&own.join("a.png"), include_bytes!("../../../cases/images/red-circle.png"));
    write(&own.join("a.wav"), include_bytes!("../../../audio-samples/austen-0880.wav"));
    let fault =
        json!({"stage": "warmup", "exception": "TypeError", "message": MARKUP, "log_line": 2});
    let case = json!({
        "name": "speech #1",
        "status": if broken { "failed" } else { "passed" },
        "reason": MARKUP,
        "folder": "cases/speech #1",
        "engine": {"version": day.to_string(), "packages": {"torch": day.to_string()}},
        "faults": if broken { vec![fault] } else { Vec::new() },
        "timings": {"boot": 30 + day},
        "log": {"snapshot": format!("day: {day}"), "timeline": [{"phase": "compiling", "seconds": 20}]},
        "checks": [{
            "name": "transcribe",
            "passed": !broken,
            "actual": if broken { MARKUP } else { "right" },
            "media": ["cases/speech #1/a.png", "cases/speech #1/a.wav"],
        }],
    });
    let report =
        json!({"schema": 1, "started": format!("2026-03-{day:02}T02:00:00Z"), "cases": [case]});
    write(&folder.join("report.json"), report.to_string());
    folder
}

/// Runs a command that reads `runs`, and returns the folder that it wrote.
fn warmcheck(command: &str, runs: &[PathBuf], exit: i32) -> PathBuf {
    let root = runs[0].parent().unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_warmcheck"))
        .current_dir(root)
        .arg(command)
        .args(runs)
        .args(["--out", "out"])
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(exit), "{output:?}");
    root.join("out")
}

/// What the inspector saw of the folder's page, and the lines of the console.
fn open(folder: &Path) -> (Value, Vec<String>) {
    write(&folder.join("inspector.html"), INSPECTOR);
    let output = Command::new(std::env::var_os("CHROMIUM").unwrap_or("chromium".into()))
        .args(["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"])
        .args(["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"])
        .args(["--allow-file-access-from-files", "--enable-logging=stderr", "--dump-dom"])
        .arg(format!("--user-data-dir={}", folder.join("profile").display()))
        .arg(folder.join("inspector.html"))
        .output()
        .expect("install Chromium, or name it in CHROMIUM");
    let (dom, log) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    let seen = dom.split_once("<output>").and_then(|(_, rest)| rest.split_once("</output>"));
    let seen = seen.and_then(|(json, _)| serde_json::from_str(json).ok());
    let console = log.lines().filter(|line| line.contains(":CONSOLE")).map(str::to_owned);
    (seen.unwrap_or_else(|| panic!("the page did not load:\n{dom}\n{log}")), console.collect())
}

/// Opens a page and holds it to what every page must be.
fn sound_page(folder: &Path, verdict: &str) -> Value {
    let (seen, console) = open(folder);
    assert_eq!(console, [""; 0]);
    assert_eq!(seen["verdict"], verdict);
    for fault in ["outside", "scripts", "deadAnchors", "overflow"] {
        assert_eq!(seen[fault], 0, "{fault} in {seen}");
    }
    seen
}

#[test]
fn a_green_run_opens_cleanly() {
    let root = tempfile::tempdir().unwrap();
    let seen = sound_page(&warmcheck("report", &[stored_run(root.path(), 1, false)], 0), "PASSED");
    assert_eq!(seen["pictures"], 0);
}

#[test]
fn a_red_week_shows_its_log_line_media_and_plots() {
    let root = tempfile::tempdir().unwrap();
    let week: Vec<PathBuf> = (1..=7).map(|day| stored_run(root.path(), day, day > 5)).collect();
    let seen = sound_page(&warmcheck("report", &week, 1), "FAILED");
    assert!(seen["causeLine"].as_str().unwrap().contains("TypeError: &lt;script&gt;"), "{seen}");
    assert_eq!([&seen["pictures"], &seen["clips"], &seen["points"]], [1, 1, 7]);
}

#[test]
fn a_comparison_shows_both_sides() {
    let root = tempfile::tempdir().unwrap();
    let runs = [stored_run(root.path(), 1, false), stored_run(root.path(), 2, true)];
    let seen = sound_page(&warmcheck("compare", &runs, 1), "NOT SAFE");
    assert_eq!([&seen["pictures"], &seen["timelines"]], [1, 2]);
}

/// Shows that a silent console in the other tests means something.
#[test]
fn markup_that_slipped_in_would_be_blocked_and_noticed() {
    let root = tempfile::tempdir().unwrap();
    let folder = warmcheck("report", &[stored_run(root.path(), 1, false)], 0);
    let page = std::fs::read_to_string(folder.join("report.html")).unwrap();
    write(&folder.join("report.html"), page.replace("<footer>", &format!("{MARKUP}<footer>")));

    let (seen, console) = open(&folder);
    assert_eq!([&seen["scripts"], &seen["outside"]], [1, 1]);
    assert!(
        !console.is_empty() && console.iter().all(|line| line.contains("Content Security Policy")),
        "{console:?}"
    );
}

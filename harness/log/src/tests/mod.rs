//! Whole logs through the reader: recorded ones, and short ones written to set one trap each.

mod causes;
mod corpus;
mod facts;
mod findings;
mod formats;
mod gpu;
mod live;
mod noise;
mod properties;
mod recorded;
mod settings;

use model::{LogReport, Severity};

const WHISPER: &str = include_str!("../../../tests/fixtures/logs/whisper-stopped.log");
const KILLED: &str = include_str!("../../../tests/fixtures/logs/smolvlm-engine-killed.log");
const RUST: &str = include_str!("../../../tests/fixtures/logs/rust-front-end.log");

const LAUNCH: &str = "INFO 01-02 03:04:05 [api_server.py:1] vLLM API server version 0.14.1\n";
const READY: &str = "INFO:     Application startup complete.\n";
const ANSWER: &str = "INFO:     127.0.0.1:40000 - \"GET /health HTTP/1.1\" 200 OK\n";

fn fixture(path: &str) -> String {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures");
    std::fs::read_to_string(format!("{folder}/{path}")).unwrap()
}

fn read(log: &str) -> LogReport {
    super::read(log.as_bytes()).unwrap()
}

fn booted_with(lines: &str) -> LogReport {
    read(&[LAUNCH, lines, READY].concat())
}

fn prefixed(prefix: &str, text: &str) -> String {
    text.lines().map(|line| format!("{prefix}{line}\n")).collect()
}

/// Returns `text` as vLLM logs it, with the header on each line.
fn logged(level: &str, origin: &str, text: &str) -> String {
    prefixed(&format!("{level} 01-02 03:04:05 [{origin}:10] "), text)
}

/// Returns a traceback through `functions`, each written `file function`, that ends in `exception`.
fn traceback(functions: &[&str], exception: &str) -> String {
    let frames = functions.iter().filter_map(|frame| frame.split_once(' ')).map(|(file, name)| {
        format!(
            "  File \"/venv/site-packages/{file}\", line 7, in {name}\n    step()\n    ^^^^^^\n"
        )
    });
    format!("Traceback (most recent call last):\n{}{exception}\n", frames.collect::<String>())
}

/// Returns the traceback with which the API server ends.
fn uncaught(exception: &str) -> String {
    traceback(&["bin/vllm <module>", "vllm/entrypoints/api_server.py run_server"], exception)
}

fn engine_failed(trace: &str) -> String {
    let record = logged("ERROR", "core.py", &format!("EngineCore failed to start.\n{trace}"));
    let wrapper =
        uncaught("RuntimeError: Engine core initialization failed. See root cause above.");
    prefixed("(EngineCore pid=20) ", &record) + &prefixed("(APIServer pid=10) ", &wrapper)
}

fn cause(log: &str) -> String {
    read(log).root_cause.map(|cause| cause.text()).unwrap_or_default()
}

/// Returns the errors that would fail a case.
fn errors(report: &LogReport) -> Vec<String> {
    let errors = report.findings.iter().filter(|f| f.severity == Severity::Error && !f.host_noise);
    errors.map(|finding| finding.text()).collect()
}

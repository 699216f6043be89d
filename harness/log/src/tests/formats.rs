use serde_json::json;

use super::*;
use crate::Digest;

fn failed_boot() -> String {
    LAUNCH.to_owned() + &engine_failed(&traceback(&["vllm/a.py f"], "ValueError: no kernel"))
}

#[test]
fn a_warning_from_before_logging_is_configured_is_stored() {
    let before = "Starting the server\nFailed to import from vllm._C: ImportError('x')\n";
    let report = read(&[before, LAUNCH, "Could not load my notes\n", READY].concat());
    let warnings = Vec::from_iter(Digest::of(&report).warnings);
    assert_eq!(warnings, ["Failed to import from vllm._C: ImportError('x')"]);
    assert!(Digest::in_version(&report, 1).warnings.is_empty());
}

#[test]
fn an_indented_export_is_read_in_either_order() {
    let log = failed_boot();
    let entry = |(at, line)| json!({"textPayload": line, "timestamp": format!("03:04:{at:02}Z")});
    let mut entries: Vec<_> = log.lines().enumerate().map(entry).collect();
    for _ in 0..2 {
        let export = serde_json::to_string_pretty(&entries).unwrap();
        assert_eq!(cause(&export), "ValueError: no kernel");
        entries.reverse();
    }
}

#[test]
fn a_compose_prefix_without_its_name_is_removed() {
    assert_eq!(read(&prefixed("  | ", &failed_boot())), read(&failed_boot()));
}

#[test]
fn json_behind_a_process_tag_is_read() {
    let trace = traceback(&["vllm/core.py run_engine_core"], "ValueError: no memory");
    let entry =
        json!({"levelname": "ERROR", "message": "EngineCore failed to start.", "exc_info": trace});
    let cause = read(&format!("(EngineCore pid=20) {entry}\n")).root_cause.unwrap();
    assert_eq!(
        (cause.message.as_str(), cause.process.as_deref()),
        ("no memory", Some("EngineCore"))
    );
}

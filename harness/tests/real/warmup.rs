//! The warm-up of a real vLLM.

use crate::support::{ROOT, TRANSCRIBE};
use crate::{Real, server_of};

#[test]
fn one_cold_and_two_warm_boots_give_the_committed_snapshot() {
    let real = Real::new();
    let snapshot = "cases/snapshots/cpu/whisper-tiny@cpu.snap";
    real.write(snapshot, real.read(format!("{ROOT}/{snapshot}")));
    real.case("cpu/whisper-tiny", server_of("cpu/whisper-tiny") + TRANSCRIBE);
    real.warmcheck("prepare").exits(0);
    let digests = ["--cold", "", "--offline"].map(|more| {
        let ran = real.run(&format!("--locked {more}")).exits(0);
        ["installing", "building", "fetching"].iter().fold(ran, |ran, work| ran.never_says(work));
        real.result("cpu/whisper-tiny")["log"]["snapshot"].clone()
    });
    assert!(digests.iter().all(|digest| *digest == digests[0]), "{digests:#?}");
}

#[test]
fn a_healthy_server_that_logged_an_error_fails_and_names_it_first() {
    let real = Real::new();
    let shipped = real.read(format!("{ROOT}/cases/incidents/processor-mixin.toml"));
    let (server, _) = shipped.split_once("[known_failure]").unwrap();
    real.case("mixin", server.replace("\"./", &format!("\"{ROOT}/cases/incidents/")) + TRANSCRIBE);
    real.run("").exits(1).leads_with("TypeError: Invalid type of HuggingFace processor");
    let result = real.expect("mixin", "failed", "TypeError");
    assert_eq!(
        (&result["log"]["outcome"], &result["checks"][0]["passed"]),
        (&"ready".into(), &true.into())
    );
}

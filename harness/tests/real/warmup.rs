//! The warm-up of a real vLLM.

use crate::support::{ROOT, Ran, TRANSCRIBE};
use crate::{Real, server_of};

/// The second boot is of an imported command line, and the third on one core with a low limit on
/// open files, as another machine might have.
#[test]
fn one_cold_and_two_warm_boots_give_the_committed_snapshot() {
    let real = Real::new();
    let committed = real.read(format!("{ROOT}/cases/snapshots/cpu/whisper-tiny@cpu.snap"));
    real.case("shipped", server_of("cpu/whisper-tiny") + TRANSCRIBE);
    real.write(
        "serve.sh",
        "VLLM_CPU_KVCACHE_SPACE=1 VLLM_HOST_IP=127.0.0.1 \\\n\
         vllm serve openai/whisper-tiny --enforce-eager --dtype float32 --port 8000",
    );
    real.warmcheck("import serve.sh --engine cpu").exits(0);
    real.warmcheck("prepare").exits(0);
    let small_machine = "ulimit -n 1024; exec taskset -c $(taskset -pc $$ | grep -o '[0-9]*$')";
    let boots = [
        ("shipped", "--cold", "exec", "1 check"),
        ("whisper-tiny", "--probes access", "exec", "2 probes"),
        ("shipped", "--offline", small_machine, "1 check"),
    ];
    let digests = boots.map(|(case, flag, launcher, sent)| {
        real.write(&format!("cases/snapshots/{case}@cpu.snap"), &committed);
        let script = format!("{launcher} \"$0\" run --out out --locked --exact {case} {flag}");
        let ran =
            real.program("sh").args(["-c", &script, env!("CARGO_BIN_EXE_warmcheck")]).output();
        let ran = Ran::from(ran.unwrap()).exits(0);
        ["installing", "building", "fetching"].iter().fold(ran, |ran, work| ran.never_says(work));
        let result = real.expect(case, "passed", sent);
        assert!(result["surface"]["routes"].to_string().contains("/v1/audio/transcriptions"));
        assert!(!real.read(format!("out/cases/{case}/server.log")).contains("GET /openapi.json"));
        result["log"]["snapshot"].clone()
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

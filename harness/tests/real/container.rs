//! A real vLLM in a container. No registry is needed: the image is plain Debian, with this
//! machine's environment and model cache mounted into it.

use std::path::Path;

use crate::support::docker::{BASE, ensure_base};
use crate::support::{ROOT, TRANSCRIBE};
use crate::{Real, server_of};

/// What [`BASE`] needs to run the programs of `environment`.
pub fn mounts_of(environment: &Path) -> Vec<String> {
    let interpreter = environment.join("bin/python").canonicalize().unwrap();
    // Debian's own Python is in the image already.
    let python_home = interpreter.ancestors().nth(2).filter(|home| *home != Path::new("/usr"));
    let folders = python_home.into_iter().chain([environment]);
    folders.map(|it| format!("{0}:{0}:ro", it.display())).collect()
}

#[test]
fn whisper_passes_in_a_container_with_the_snapshot_that_it_has_as_a_process() {
    ensure_base();
    let environment = crate::environment();
    let (vllm, mounts) = (environment.join("bin/vllm"), mounts_of(&environment));
    let real = Real::new();
    let engine = format!(
        "engine = {{ image = '{BASE}', command = [{vllm:?}, 'serve'], mounts = {mounts:?} }}"
    );
    // The image has no compiler.
    let server = server_of("cpu/whisper-tiny")
        .replace("engine = \"cpu\"", &engine)
        .replace("env = {", "env = { TORCHDYNAMO_DISABLE = 1,");
    real.case("boxed", server + "timeouts.stall = '3m'\n" + TRANSCRIBE);
    real.write(
        "cases/snapshots/boxed@cpu.snap",
        real.read(format!("{ROOT}/cases/snapshots/cpu/whisper-tiny@cpu.snap")),
    );
    real.run("boxed --offline --locked").exits(0);
    assert_eq!(
        real.expect("boxed", "passed", "1 check")["engine"]["packages"]["vllm"],
        "0.36.0+cpu"
    );
}

//! Test targets as programs, to run them the way `cargo test` and nextest do.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

/// The libtest-mimic target `cases`. Cargo tells a test nothing of its siblings, so it is asked,
/// with this build's own features and profile.
pub fn cases_target() -> &'static Path {
    static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
        let features = [
            ("browser", cfg!(feature = "browser")),
            ("cpu", cfg!(feature = "cpu")),
            ("docker", cfg!(feature = "docker")),
            ("gpu", cfg!(feature = "gpu")),
            ("slurm", cfg!(feature = "slurm")),
        ];
        let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(super::ROOT).env("CARGO_TARGET_DIR", target);
        cargo.args(["test", "--test=cases", "--no-run", "--offline", "--message-format=json"]);
        cargo.args(
            features.iter().filter(|(_, on)| *on).map(|(name, _)| format!("--features={name}")),
        );
        let is_release = env!("CARGO_BIN_EXE_warmcheck").ends_with("release/warmcheck");
        cargo.args(is_release.then_some("--release"));
        // Build scripts watch these, and would run again.
        for (name, _) in std::env::vars_os() {
            if ["CARGO_PKG_", "CARGO_MANIFEST_"]
                .iter()
                .any(|it| name.to_string_lossy().starts_with(it))
            {
                cargo.env_remove(name);
            }
        }
        let built = super::Ran::from(cargo.output().unwrap()).exits(0);
        let mut messages =
            built.stdout.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let artifact =
            messages.find(|it| it["target"]["name"] == "cases" && it["executable"].is_string());
        artifact.unwrap()["executable"].as_str().unwrap().into()
    });
    &BUILT
}

//! The real Docker engine, and an image made without a registry.

use std::process::Command;

use super::Ran;

/// Debian with Python, and the libraries that vLLM's wheels expect. Raise the tag with the recipe.
pub const BASE: &str = "warmcheck-test/base:2";

pub fn docker(line: &str) -> Ran {
    let output = Command::new("docker").args(shell_words::split(line).unwrap()).output();
    output.expect("these tests need the docker command").into()
}

/// Makes [`BASE`] unless the engine has it. That needs root, debootstrap and Debian's archive.
pub fn ensure_base() {
    let _turn = super::take_turn("base-image");
    docker("version").exits(0);
    if docker(&format!("image inspect {BASE}")).code == Some(0) {
        return;
    }
    let root = tempfile::tempdir().unwrap();
    let script = r#"debootstrap --variant=minbase --include=python3,libxcb1,libgomp1 bookworm "$1" &&
        rm -r "$1/var/cache/apt/archives" && tar -C "$1" -c . | docker import - "$2""#;
    let made = Command::new("sh").args(["-c", script, "sh"]).arg(root.path()).arg(BASE).output();
    Ran::from(made.unwrap()).exits(0);
}

/// The ids of the containers, running or not, that a warmcheck process started.
pub fn containers_of(pid: u32) -> Vec<String> {
    let listed = docker(
        r#"ps --all --filter label=warmcheck.owner --format '{{.ID}} {{.Label "warmcheck.owner"}}'"#,
    );
    let owned = |line: &&str| line.contains(&format!("\"pid\":{pid},"));
    listed.exits(0).stdout.lines().filter(owned).map(|line| line[..12].to_owned()).collect()
}

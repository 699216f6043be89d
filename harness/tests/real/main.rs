//! The binary against a real vLLM on the CPU. The first run builds it.

#[path = "../support/mod.rs"]
mod support;

mod checks;
#[cfg(feature = "docker")]
mod container;
mod faults;
mod warmup;
mod wheels;

use support::{Project, ROOT};

/// A project whose suite has the engine `cpu`, and the right to boot it.
struct Real {
    project: Project,
    _turn: std::fs::File,
}

impl Real {
    /// Waits for its turn: a vLLM takes every core, under `cargo test` and nextest alike.
    fn new() -> Self {
        let turn = support::take_turn("real-vllm");
        let project = Project::on_this_machine();
        project.write("cases/warmcheck.toml", project.read(format!("{ROOT}/cases/warmcheck.toml")));
        Self { project, _turn: turn }
    }
}

impl std::ops::Deref for Real {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

/// A shipped case's text up to its first check: the server alone.
fn server_of(case: &str) -> String {
    let text = std::fs::read_to_string(format!("{ROOT}/cases/{case}.toml")).unwrap();
    text.split("\n[[").next().unwrap().to_owned() + "\n"
}

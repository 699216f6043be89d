//! A temporary project with a suite in it, and the `warmcheck` binary run there.

// Each test target uses its own part of this.
#![allow(dead_code)]

pub mod docker;
pub mod http;
pub mod nvml;
pub mod targets;
pub mod wheel;

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A check that the stand-in and whisper-tiny both pass.
pub const TRANSCRIBE: &str = concat!(
    "[[transcribe]]\nlanguage = 'en'\naudio = '",
    env!("CARGO_MANIFEST_DIR"),
    "/audio-samples/austen-0880.wav'\n"
);

/// The interpreter itself, since a version manager's shim is slow to start.
pub fn python() -> &'static str {
    static FOUND: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
        let asked =
            Command::new("python3").args(["-c", "import sys; print(sys.executable)"]).output();
        String::from_utf8(asked.expect("the tests need python3").stdout).unwrap().trim().to_owned()
    });
    &FOUND
}

/// The `command` of an engine that is the stand-in.
pub fn stand_in_command() -> String {
    format!("command = ['{}', '-S', '{ROOT}/harness/tests/stand_in']", python())
}

pub struct Project {
    folder: tempfile::TempDir,
    variables: Vec<(OsString, Option<OsString>)>,
}

impl Project {
    /// Cut off from this machine's cache, Docker and GPUs. Its cases run on the stand-in with the
    /// model `test/model` unless they say otherwise, and each boot adds to [`Self::records`].
    pub fn new() -> Self {
        let mut project = Self::on_this_machine();
        project.env("WARMCHECK_CACHE", project.path("cache"));
        project.env("WARMCHECK_LOCK_DIR", project.path("locks"));
        project.env("HF_HOME", project.path("hub"));
        project.env("DOCKER_HOST", format!("unix://{}", project.path("no-docker.sock").display()));
        project.env("CUDA_VISIBLE_DEVICES", "");
        // Most tests are about something else, and the probes would take most of their time.
        project.env("WARMCHECK_PROBES", "none");
        project.env("STAND_IN_RECORD", project.path("records.jsonl"));
        // The stand-in starts a thousand times, and compiling it would be a third of each start.
        project.unset("PYTHONDONTWRITEBYTECODE");
        project.settings("");
        project
    }

    /// With this machine's own cache and Docker, and no files yet.
    pub fn on_this_machine() -> Self {
        let folder = tempfile::Builder::new().prefix("warmcheck tést ").tempdir().unwrap();
        let is_ambient = |name: &str| {
            ["CI", "NO_COLOR", "CLICOLOR_FORCE", "WARMCHECK_SUITE", "WARMCHECK_OUT"].contains(&name)
                || ["NEXTEST", "GITHUB_", "SLURM_"].iter().any(|prefix| name.starts_with(prefix))
        };
        let names = std::env::vars_os().map(|(name, _)| name);
        let variables =
            names.filter(|name| is_ambient(&name.to_string_lossy())).map(|name| (name, None));
        let mut project = Self { folder, variables: variables.collect() };
        // `doctor` and `clean` would otherwise look into the developer's own cluster.
        project.env("KUBECONFIG", project.path("no-kubeconfig")).unset("KUBERNETES_SERVICE_HOST");
        project
    }

    pub fn env(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.variables.push((name.into(), Some(value.as_ref().to_owned())));
        self
    }

    pub fn unset(&mut self, name: &str) -> &mut Self {
        self.variables.push((name.into(), None));
        self
    }

    /// Gives it the GPUs of a stub NVML.
    pub fn use_gpus(&mut self, machine: &nvml::Machine) -> &mut Self {
        for (name, value) in machine.variables() {
            self.env(name, value);
        }
        self.unset("CUDA_VISIBLE_DEVICES")
    }

    /// Gives it this machine's Docker, with [`docker::BASE`] in it.
    pub fn use_docker(&mut self) -> &mut Self {
        docker::ensure_base();
        match std::env::var_os("DOCKER_HOST") {
            Some(host) => self.env("DOCKER_HOST", host),
            None => self.unset("DOCKER_HOST"),
        }
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(relative)
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(relative);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
        self
    }

    pub fn write_program(&self, relative: &str, content: impl AsRef<[u8]>) -> &Self {
        self.write(relative, content);
        std::fs::set_permissions(self.path(relative), PermissionsExt::from_mode(0o755)).unwrap();
        self
    }

    pub fn read(&self, relative: impl AsRef<Path>) -> String {
        let path = self.path(relative);
        let bytes =
            std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn has(&self, relative: &str) -> bool {
        self.path(relative).exists()
    }

    /// Writes warmcheck.toml: the stand-in as the default engine, and `more`.
    pub fn settings(&self, more: &str) -> &Self {
        let defaults = "[defaults]\nmodel = 'test/model'\nengine = 'stand-in'";
        self.write(
            "cases/warmcheck.toml",
            format!("{defaults}\n[engines.stand-in]\n{}\n{more}", stand_in_command()),
        )
    }

    /// Adds a stand-in engine for each name, which sets those `STAND_IN_` variables, parted by `;`.
    pub fn engines(&self, engines: &[(&str, &str)]) -> &Self {
        let table = |(name, variables): &(&str, &str)| {
            let words: String =
                variables.split(';').map(|it| format!("'STAND_IN_{it}', ")).collect();
            let command = stand_in_command().replacen('[', &format!("['env', {words}"), 1);
            format!("[engines.{name}]\n{command}\n")
        };
        self.settings(&engines.iter().map(table).collect::<String>())
    }

    pub fn case(&self, name: &str, text: impl AsRef<str>) -> &Self {
        self.write(&format!("cases/{name}.toml"), text.as_ref())
    }

    /// Any program, in this project's folder and environment.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).stdin(Stdio::null());
        for (name, value) in &self.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }

    /// `warmcheck` with a `line` of arguments, split as a shell would.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_warmcheck"));
        command.args(shell_words::split(line).unwrap());
        command
    }

    pub fn warmcheck(&self, line: &str) -> Ran {
        self.command(line).output().unwrap().into()
    }

    /// `warmcheck run --out out`, and `more`.
    pub fn run(&self, more: &str) -> Ran {
        self.warmcheck(&format!("run --out out {more}"))
    }

    pub fn start(&self, line: &str) -> Started {
        let mut command = self.command(line);
        Started(Some(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()))
    }

    /// Asserts that a file holds each of `parts`.
    #[track_caller]
    pub fn expect_in(&self, relative: &str, parts: &[&str]) {
        let text = self.read(relative);
        for part in parts {
            assert!(text.contains(part), "`{part}` is not in {relative}:\n{text}");
        }
    }

    /// Asserts that no file under a folder holds `secret`.
    #[track_caller]
    pub fn expect_nowhere_in(&self, relative: &str, secret: &str) {
        for (path, text) in self.files_in(relative) {
            assert!(!text.contains(secret), "`{secret}` is in {}", path.display());
        }
    }

    pub fn json(&self, relative: &str) -> Value {
        serde_json::from_str(&self.read(relative)).unwrap()
    }

    /// A case's entry in out/report.json.
    pub fn result(&self, name: &str) -> Value {
        let report = self.json("out/report.json");
        let found = report["cases"].as_array().unwrap().iter().find(|case| case["name"] == name);
        found.unwrap_or_else(|| panic!("no case {name} in {report:#}")).clone()
    }

    /// Asserts a case's status, and that its reason holds `part`.
    #[track_caller]
    pub fn expect(&self, name: &str, status: &str, part: &str) -> Value {
        let result = self.result(name);
        let (found, reason) = (&result["status"], result["reason"].as_str().unwrap());
        assert!(found == status && reason.contains(part), "{name} is {found}: {reason}");
        result
    }

    /// What the stand-ins recorded as they started and exited.
    pub fn records(&self) -> Vec<Value> {
        let text = std::fs::read_to_string(self.path("records.jsonl")).unwrap_or_default();
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// The records of stand-ins that started.
    pub fn boots(&self) -> Vec<Value> {
        self.records().into_iter().filter(|record| record["event"] == "start").collect()
    }

    /// Every file under a folder, with its text.
    pub fn files_in(&self, relative: &str) -> Vec<(PathBuf, String)> {
        let entries = walkdir::WalkDir::new(self.path(relative)).into_iter().map(Result::unwrap);
        let files =
            entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path());
        files.map(|path| (path.clone(), self.read(path))).collect()
    }
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Ran {
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}", self.text());
        self
    }

    #[track_caller]
    pub fn says(self, part: &str) -> Self {
        assert!(self.text().contains(part), "`{part}` is not in:\n{}", self.text());
        self
    }

    #[track_caller]
    pub fn never_says(self, part: &str) -> Self {
        assert!(!self.text().contains(part), "`{part}` is in:\n{}", self.text());
        self
    }

    #[track_caller]
    pub fn leads_with(self, part: &str) -> Self {
        let first = self.stdout.lines().next().unwrap_or_default();
        assert!(first.contains(part), "`{part}` is not on the first line of:\n{}", self.text());
        self
    }
}

/// A running process, killed if the test ends first.
pub struct Started(pub Option<Child>);

impl Started {
    pub fn pid(&self) -> u32 {
        self.0.as_ref().unwrap().id()
    }

    pub fn wait(mut self) -> Ran {
        self.0.take().unwrap().wait_with_output().unwrap().into()
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

pub use nix::sys::signal::Signal;

pub fn signal(pid: u32, signal: Signal) {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid as i32), signal).unwrap();
}

pub fn is_running(pid: u32) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, rest)| !rest.starts_with(['Z', 'X']))
}

/// Waits for `found` to give something. The limit only keeps a broken test from hanging.
#[track_caller]
pub fn eventually<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let deadline =
        Instant::now() + Duration::from_secs(if cfg!(feature = "cpu") { 900 } else { 120 });
    loop {
        if let Some(found) = found() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Waits until no other test holds the turn of this name, under `cargo test` and nextest alike.
pub fn take_turn(name: &str) -> std::fs::File {
    let turn =
        std::fs::File::create(format!("{}/{name}.lock", env!("CARGO_TARGET_TMPDIR"))).unwrap();
    turn.lock().unwrap();
    turn
}

//! Phrases that several formats share.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use model::support::files::stays_inside;
use model::{Build, CaseResult, CheckResult, Fault, PackageChange, PackageRole, Runner};

/// Formats a case and its GPU, such as `whisper on NVIDIA L40S`.
pub fn title(name: &str, gpu: Option<&str>) -> String {
    gpu.map_or_else(|| name.to_owned(), |gpu| format!("{name} on {gpu}"))
}

pub fn moment(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M UTC").to_string()
}

pub fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

/// Describes a build, such as `vLLM 0.14.1 (sha256:0123456789ab)`.
pub fn build(build: &Build) -> String {
    let name = build
        .version
        .as_ref()
        .map_or_else(|| build.requested.clone(), |version| format!("vLLM {version}"));
    match build.resolved.as_deref().map(short_digest) {
        Some(resolved) if !name.contains(resolved) && resolved != build.requested => {
            format!("{name} ({resolved})")
        }
        _ => name,
    }
}

fn short_digest(resolved: &str) -> &str {
    const PREFIX: &str = "sha256:";
    let digest =
        resolved.find(PREFIX).and_then(|start| resolved.get(start..start + PREFIX.len() + 12));
    digest.unwrap_or(resolved)
}

/// Describes a runner, such as `node-3: 8 x NVIDIA H200, driver 570.86`.
pub fn runner(runner: &Runner) -> String {
    let gpus = runner.gpus.chunk_by(|a, b| a == b).map(|same| match same.len() {
        1 => same[0].clone(),
        many => format!("{many} x {}", same[0]),
    });
    let parts: Vec<String> =
        gpus.chain(runner.driver.iter().map(|driver| format!("driver {driver}"))).collect();
    if parts.is_empty() {
        runner.host.clone()
    } else {
        format!("{}: {}", runner.host, parts.join(", "))
    }
}

/// Describes a package's change, such as `transformers 4.52.4 -> 4.53.1`.
pub fn package(change: &PackageChange) -> String {
    let name = &change.name;
    let moved = match (&change.old, &change.new) {
        (Some(old), Some(new)) => format!("{name} {old} -> {new}"),
        (Some(old), None) => format!("{name} {old} removed"),
        (None, new) => format!("{name} {} added", new.as_deref().unwrap_or_default()),
    };
    if change.role == PackageRole::InTraceback {
        format!("{moved} (in the traceback)")
    } else {
        moved
    }
}

pub fn accept_command(run_folder: &Path) -> String {
    format!("warmcheck accept --from {}", shell_words::quote(&run_folder.to_string_lossy()))
}

/// Returns the path of a case's `file` in its run folder. A stored result may come from anywhere,
/// so a folder that leads outside counts as none.
pub fn case_file(case: &CaseResult, file: &str) -> Option<PathBuf> {
    case.folder.as_deref().filter(|folder| stays_inside(folder)).map(|folder| folder.join(file))
}

/// Returns the path, in its run folder, of the output of each command that failed.
pub fn failed_outputs(case: &CaseResult) -> impl Iterator<Item = PathBuf> {
    let failed = case.checks.iter().filter(|check| !check.passed);
    failed.filter_map(|check| case_file(case, output_file(check)?))
}

/// Returns the name of the file that holds a command's output. A stored path may lead anywhere.
pub fn output_file(check: &CheckResult) -> Option<&str> {
    check.output_file.as_deref()?.file_name()?.to_str()
}

/// Returns the fault that the reason describes.
pub fn cause(case: &CaseResult) -> Option<&Fault> {
    case.faults.get(case.cause)
}

/// Returns the line of `server.log` that holds the cause.
pub fn cause_line(case: &CaseResult) -> Option<u64> {
    let root_cause = || Some(case.log.as_ref()?.root_cause.as_ref()?.line);
    cause(case).map_or_else(root_cause, |fault| fault.log_line).filter(|&line| line > 0)
}

/// Returns the case's file, and the line of the check behind `cause` or else line 1.
pub fn location(case: &CaseResult, cause: Option<&Fault>) -> Option<(PathBuf, usize)> {
    let check = cause.and_then(|fault| case.check(fault.check.as_ref()?));
    let line = check.map_or(1, |check| check.line.max(1));
    (!case.file.as_os_str().is_empty()).then(|| (case.file.clone(), line))
}

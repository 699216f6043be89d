//! Child processes that never outlive warmcheck, however it ends.

use std::io::Write;
use std::process::{ExitStatus, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::libc;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::process::{Child, Command};

/// Every descendant inherits this variable, which finds those that left the process group.
const MARK_VARIABLE: &str = "WARMCHECK_FAMILY";

/// Reads a process group's id, then waits for its input to close. Only warmcheck holds the other
/// end, so that happens even after SIGKILL. It then kills the group, and every process that has the
/// mark `$1` in its environment or writes to the pipe `$2`.
const WATCHDOG: &str = r#"
trap '' HUP INT TERM
read -r group
read -r _
[ -z "$group" ] || kill -s KILL -- "-$group"
marked=$(grep -lsxzF "$1" /proc/[0-9]*/environ)
writing=$(find /proc/[0-9]*/fd/[12] -maxdepth 0 -lname "$2")
for found in $marked $writing; do
    pid=${found#/proc/}
    kill -s KILL "${pid%%/*}"
done
"#;

/// A process and all that it starts. Dropping this kills them.
#[derive(Debug)]
pub struct ProcessGroup {
    leader: Child,
    group: Pid,
    watchdog: Child,
    watchdog_pipe: Option<std::io::PipeWriter>,
}

impl ProcessGroup {
    /// Starts `command`; its two output streams arrive in one pipe, in the order written.
    pub fn spawn(mut command: Command) -> Result<(Self, Receiver)> {
        let name = unique_name();
        let (watched, mut watchdog_pipe) = std::io::pipe()?;
        let (output, input) = std::io::pipe()?;
        let pipe_name = format!(r"pipe:\[{}\]", nix::sys::stat::fstat(&input)?.st_ino);
        let mark = format!("{MARK_VARIABLE}={name}");
        let watchdog = Command::new("/bin/sh")
            .args(["-c", WATCHDOG, "warmcheck-watchdog", &mark, &pipe_name])
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .stdin(watched)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .context("cannot start /bin/sh")?;
        command.stdin(Stdio::null()).stdout(input.try_clone()?).stderr(input);
        // vLLM renames its processes, and without this setproctitle would overwrite the mark.
        command.env("SPT_NOENV", "1");
        let program = command.as_std().get_program().to_owned();
        let leader = (command.env(MARK_VARIABLE, name).process_group(0).spawn())
            .with_context(|| format!("cannot start {}", program.display()))?;
        let group = Pid::from_raw(leader.id().context("the process has no id")?.try_into()?);
        writeln!(watchdog_pipe, "{group}")?;
        let process_group = Self { leader, group, watchdog, watchdog_pipe: Some(watchdog_pipe) };
        Ok((process_group, Receiver::from_owned_fd(output.into())?))
    }

    /// Waits for the first process to exit, whatever its children do.
    pub async fn exited(&mut self) -> std::io::Result<ExitStatus> {
        self.leader.wait().await
    }

    /// Returns the ids of the group's processes that still run.
    pub fn members(&self) -> Vec<u32> {
        if killpg(self.group, None).is_err() {
            return Vec::new();
        }
        all_running().filter(|(_, it)| it.group == self.id()).map(|(pid, _)| pid).collect()
    }

    pub fn id(&self) -> i32 {
        self.group.as_raw()
    }

    /// Asks the group to end, and kills it after `grace`.
    pub async fn end(&mut self, grace: Duration) {
        if !grace.is_zero() {
            // A stopped process acts on SIGTERM only once it is continued.
            for signal in [Signal::SIGTERM, Signal::SIGCONT] {
                let _ = killpg(self.group, signal);
            }
            let _ = tokio::time::timeout(grace, self.leader.wait()).await;
        }
        self.watchdog_pipe = None;
        let _ = killpg(self.group, Signal::SIGKILL);
        // One stuck in a driver call cannot be killed, and must not hold up the report.
        let deadline = Instant::now() + Duration::from_secs(3);
        let both = async { tokio::join!(self.leader.wait(), self.watchdog.wait()) };
        let _ = tokio::time::timeout_at(deadline.into(), both).await;
        while !self.members().is_empty() && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

/// Runs a tool to its end and returns its output. The error holds the lines that say why it failed.
pub async fn run_tool(command: Command) -> Result<String> {
    output_if_successful(run_to_end(command).await?)
}

/// Like [`run_tool`], for heavy work that must not slow a server. Its niceness is ours plus `niceness`.
pub async fn run_in_background(command: Command, niceness: i32) -> Result<String> {
    let (processes, pipe) = ProcessGroup::spawn(command)?;
    // SAFETY: the call takes only numbers. It fails only for a group that has ended already.
    unsafe { libc::setpriority(libc::PRIO_PGRP, processes.id() as u32, own_niceness() + niceness) };
    output_if_successful(finish(processes, pipe).await?)
}

fn output_if_successful((status, output): (ExitStatus, String)) -> Result<String> {
    ensure!(status.success(), failure_lines(&output).unwrap_or_else(|| status.to_string()));
    Ok(output)
}

/// Runs a tool to its end, whatever its exit status.
pub async fn run_to_end(command: Command) -> Result<(ExitStatus, String)> {
    let (processes, pipe) = ProcessGroup::spawn(command)?;
    finish(processes, pipe).await
}

async fn finish(mut processes: ProcessGroup, mut pipe: Receiver) -> Result<(ExitStatus, String)> {
    // What it left running would hold the pipe open.
    let end = async {
        let status = processes.exited().await;
        processes.end(Duration::ZERO).await;
        status
    };
    let mut output = Vec::new();
    let (status, _) = tokio::join!(end, pipe.read_to_end(&mut output));
    Ok((status?, String::from_utf8_lossy(&output).into_owned()))
}

/// Returns the end of a failed tool's output, from its first error message on.
pub fn failure_lines(output: &str) -> Option<String> {
    let lines: Vec<&str> = output.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let complains = |line: &&str| {
        ["error:", "Error:", "CMake Error", "ERROR", "×", "E: "].iter().any(|it| line.contains(it))
    };
    let tail = &lines[lines.len().saturating_sub(200)..];
    let start = tail.iter().position(complains).unwrap_or(tail.len().saturating_sub(3));
    let shown: Vec<&str> = tail[start..].iter().take(12).copied().collect();
    (!shown.is_empty()).then(|| shown.join("\n"))
}

/// A process that has not ended.
pub struct RunningProcess {
    pub parent: u32,
    pub group: i32,
    /// The start time in clock ticks since boot. Together with the id, it identifies the process.
    pub started: u64,
}

pub fn running(pid: u32) -> Option<RunningProcess> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The name before these fields may hold spaces and brackets.
    let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let found = RunningProcess {
        parent: fields.get(1)?.parse().ok()?,
        group: fields.get(2)?.parse().ok()?,
        started: fields.get(19)?.parse().ok()?,
    };
    (!["Z", "X"].contains(&fields[0])).then_some(found)
}

fn all_running() -> impl Iterator<Item = (u32, RunningProcess)> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter_map(|pid| Some((pid, running(pid)?)))
}

/// Returns the processes of a group, and all that they started, even in a group of its own.
pub fn group_and_descendants(group: i32) -> Vec<u32> {
    let (members, mut others): (Vec<_>, Vec<_>) =
        all_running().partition(|(_, it)| it.group == group);
    let mut found: Vec<u32> = members.into_iter().map(|(pid, _)| pid).collect();
    while let Some(at) = others.iter().position(|(_, it)| found.contains(&it.parent)) {
        found.push(others.swap_remove(at).0);
    }
    found
}

/// Returns a name that no other call has had, in this process or another.
pub fn unique_name() -> String {
    // Two threads can read the same time from the clock.
    static GIVEN: AtomicU64 = AtomicU64::new(0);
    let number = GIVEN.fetch_add(1, Ordering::Relaxed);
    format!("{:x}-{:x}-{number}", jiff::Timestamp::now().as_nanosecond(), std::process::id())
}

fn own_niceness() -> i32 {
    // SAFETY: the call takes only numbers, and cannot fail for this process.
    unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_ask_at_once_get_different_names() {
        let ask = || (0..50_000).map(|_| unique_name()).collect::<Vec<_>>();
        let names = [(); 4].map(|()| std::thread::spawn(ask)).map(|it| it.join().unwrap()).concat();
        assert_eq!(std::collections::HashSet::<_>::from_iter(&names).len(), names.len());
    }

    #[tokio::test]
    async fn what_a_background_tool_starts_has_a_lower_priority() {
        let wanted = (own_niceness() + 10).min(19);
        let mut command = Command::new("sh");
        let wait = format!(
            "for _ in $(seq 500); do [ $(nice) = {wanted} ] && break; sleep 0.01; done; nice"
        );
        command.args(["-c", &wait]);
        assert_eq!(run_in_background(command, 10).await.unwrap().trim(), wanted.to_string());
    }
}

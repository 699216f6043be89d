//! Slurm's own commands. None of them needs the accounting database.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};
use model::MachineFault;
use model::support::places;
use runner::support::clock;
use runner::support::process::run_tool;
use tokio::process::Command;

use super::offers::SINFO_FORMAT;

pub type JobId = u64;

#[derive(Debug, Clone, PartialEq)]
pub struct JobState {
    pub state: String,
    pub node: String,
    /// Why it is pending.
    pub reason: String,
}

impl JobState {
    pub fn has_ended(&self) -> bool {
        let ends = "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED \
                    REVOKED SPECIAL_EXIT TIMEOUT";
        ends.split(' ').any(|end| end == self.state)
    }

    pub fn is_pending(&self) -> bool {
        self.state == "PENDING" || self.state.ends_with("_HOLD")
    }

    /// Returns true if it waits for something that the end of other jobs will not bring.
    pub fn is_stuck(&self) -> bool {
        let reason = self.reason.to_lowercase();
        let signs = "partition reqnodenotavail badconstraints neversatisfied held invalid perjob \
                     notallowed";
        // Slurm gives one reason for nodes that are down and nodes that a higher priority fills.
        let may_be_busy = reason.contains("higher priority");
        self.is_pending()
            && !may_be_busy
            && (self.state != "PENDING" || signs.split(' ').any(|sign| reason.contains(sign)))
    }
}

/// Makes a command that variables such as SQUEUE_PARTITION cannot filter.
fn unfiltered(program: &str) -> Command {
    let mut command = Command::new(program);
    let prefix = format!("{}_", program.to_uppercase());
    for (name, _) in places::variables().filter(|(name, _)| name.starts_with(&prefix)) {
        command.env_remove(name);
    }
    command
}

async fn ask(command: Command) -> Result<String> {
    let answer = clock::timeout(Duration::from_secs(120), run_tool(command)).await;
    answer.ok_or_else(|| MachineFault("Slurm does not answer".to_owned()))?
}

/// Returns the text that [`super::offers::SlurmOffers`] reads.
pub async fn nodes() -> Result<String> {
    let mut sinfo = unfiltered("sinfo");
    sinfo.args(["--noheader", "--all", "--exact", SINFO_FORMAT]);
    ask(sinfo).await.context("--slurm needs a working sinfo, as on a cluster's login node")
}

pub async fn submit(sbatch: Command) -> Result<JobId> {
    let said = ask(sbatch).await?;
    // A site's submit filter may print lines of its own.
    let id = said.lines().rev().find_map(|line| line.trim().split(';').next()?.parse().ok());
    id.with_context(|| format!("it gave no job id: {said}"))
}

pub async fn cancel(job: JobId) -> Result<()> {
    let mut scancel = unfiltered("scancel");
    scancel.arg(job.to_string());
    ask(scancel).await.map(drop)
}

/// Returns this user's jobs. Asking by id would fail once Slurm has forgotten a job.
pub async fn jobs() -> Result<HashMap<JobId, JobState>> {
    let mut squeue = unfiltered("squeue");
    squeue.args(["--noheader", "--all", "--states=all", "--format=%i|%T|%N|%r"]);
    squeue.arg(format!("--user={}", nix::unistd::getuid()));
    Ok(ask(squeue).await?.lines().filter_map(job_in).collect())
}

fn job_in(line: &str) -> Option<(JobId, JobState)> {
    let mut fields = line.trim().splitn(4, '|').map(str::to_owned);
    let id = fields.next()?.parse().ok()?;
    Some((id, JobState { state: fields.next()?, node: fields.next()?, reason: fields.next()? }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_behind_others_is_not_stuck() {
        let table = [
            ("7|PENDING||Resources", false),
            ("7|PENDING||QOSMaxGRESPerUser", false),
            ("7|PENDING||Nodes are DOWN or reserved for jobs in higher priority partitions", false),
            ("7|PENDING||PartitionTimeLimit", true),
            ("7|PENDING||QOSMaxWallDurationPerJobLimit", true),
            ("7|PENDING||ReqNodeNotAvail, UnavailableNodes:h200", true),
            ("7|REQUEUE_HOLD||None", true),
            ("7|COMPLETING|h200|None", false),
        ];
        for (line, is_stuck) in table {
            let (id, job) = job_in(line).unwrap();
            assert_eq!((id, job.is_stuck(), job.has_ended()), (7, is_stuck, false), "{line}");
        }
    }
}

//! A second process that deletes warmcheck's Pods if warmcheck cannot, as after SIGKILL.
//!
//! It reads `+NAME` and `-NAME` lines from a pipe that only warmcheck holds, and acts when that closes.

use std::collections::BTreeSet;
use std::io::{PipeWriter, Write};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use tokio::process::Command;

use super::api::Api;

pub struct Watchdog(PipeWriter);

impl Watchdog {
    pub(super) fn start(namespace: &str) -> Result<Self> {
        let (watched, pipe) = std::io::pipe()?;
        Command::new("/bin/sh")
            .args(["-c", r#"trap '' HUP INT TERM; exec "$@""#, "sh"])
            .arg(std::env::current_exe()?)
            .args(["pod-watchdog", namespace])
            .stdin(watched)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .context("cannot start /bin/sh")?;
        Ok(Self(pipe))
    }

    pub(super) fn guard(&self, pod: &str) -> Result<()> {
        self.tell('+', pod)
            .context("the watchdog that deletes Pods has died; run the command again")
    }

    pub(super) fn release(&self, pod: &str) {
        // A watchdog that has died deletes nothing anyway.
        let _ = self.tell('-', pod);
    }

    fn tell(&self, sign: char, pod: &str) -> std::io::Result<()> {
        // One write keeps the lines of several threads apart.
        (&self.0).write_all(format!("{sign}{pod}\n").as_bytes())
    }
}

/// Does the watchdog's work, in its own process.
pub async fn run(namespace: &str) -> Result<()> {
    // The kubeconfig is read now, since its context may be another by the time that the pipe closes.
    let api = Api::open(Some(namespace)).await?;
    let pods = tokio::task::spawn_blocking(guarded_at_the_end).await?;
    join_all(pods.iter().map(|pod| delete(&api, pod))).await;
    Ok(())
}

fn guarded_at_the_end() -> BTreeSet<String> {
    let mut pods = BTreeSet::new();
    for line in std::io::stdin().lines().map_while(Result::ok) {
        if let Some(pod) = line.strip_prefix('+') {
            pods.insert(pod.to_owned());
        } else if let Some(pod) = line.strip_prefix('-') {
            pods.remove(pod);
        }
    }
    pods
}

async fn delete(api: &Api, pod: &str) {
    for attempt in 0..30 {
        let is_deleted = api.delete("pods", pod, Duration::ZERO).await.is_ok();
        // The Pod's creation may still have been on its way at the first attempt.
        if is_deleted && attempt > 0 {
            return;
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

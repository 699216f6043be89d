//! Tells from /proc which processes listen on a port.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};

use anyhow::{Result, bail};

/// Fails if the processes of `ours` share `port` with a listener of someone else's.
pub fn verify_unshared(port: u16, ours: impl FnOnce() -> Vec<u32>) -> Result<()> {
    let listeners = listeners(port);
    if listeners.len() < 2 {
        return Ok(());
    }
    let own = descriptors(&ours());
    if !listeners.is_subset(&own) && !listeners.is_disjoint(&own) {
        bail!("another program listens on port {port} beside the server; run the case again");
    }
    Ok(())
}

/// Returns true if one of the processes `pids` listens on `port`.
pub fn is_listened_on_by(port: u16, pids: &[u32]) -> bool {
    !listeners(port).is_disjoint(&descriptors(pids))
}

fn descriptors(pids: &[u32]) -> BTreeSet<String> {
    let folders = pids.iter().flat_map(|pid| std::fs::read_dir(format!("/proc/{pid}/fd")));
    let links = folders.flatten().flatten().flat_map(|entry| entry.path().read_link());
    links.map(|link| link.display().to_string()).collect()
}

/// Returns the sockets that get the requests for `port`, named as they are among a process's
/// descriptors. An IPv6 socket gets them only if there is none for IPv4.
fn listeners(port: u16) -> BTreeSet<String> {
    let over_ipv4 = listeners_in("/proc/net/tcp", port);
    if over_ipv4.is_empty() { listeners_in("/proc/net/tcp6", port) } else { over_ipv4 }
}

fn listeners_in(table: &str, port: u16) -> BTreeSet<String> {
    const LISTENING: &str = "0A";
    let (mut found, suffix) = (BTreeSet::new(), format!(":{port:04X}"));
    let Ok(table) = std::fs::File::open(table) else { return found };
    // Listeners come first. Thousands of closed connections may follow, and the kernel writes only
    // as many rows as are asked for.
    for row in BufReader::with_capacity(256, table).lines().map_while(Result::ok).skip(1) {
        let fields: Vec<&str> = row.split_whitespace().collect();
        let [_, local, _, LISTENING, _, _, _, _, _, inode, ..] = fields[..] else { break };
        if local.ends_with(&suffix) {
            found.insert(format!("socket:[{inode}]"));
        }
    }
    found
}

//! A port that is ours alone. vLLM sets SO_REUSEPORT, so a second server on the same port would
//! boot without complaint and take half of the requests.

use std::net::Ipv4Addr;
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use anyhow::{Context, Result};

/// These are below the range that the kernel hands out by itself, and below Kubernetes' node ports.
const CANDIDATES: Range<u16> = 20000..29400;

/// A port that no other warmcheck will take until this value is dropped.
#[derive(Debug)]
pub struct Port {
    pub number: u16,
    _claim: UnixDatagram,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let first = fastrand::usize(..CANDIDATES.len());
        let mut numbers = CANDIDATES.cycle().skip(first).take(CANDIDATES.len());
        numbers.find_map(Self::try_reserve).context("no port is free on this machine")
    }

    fn try_reserve(number: u16) -> Option<Self> {
        // An abstract socket is a lock with the same scope as the port, and leaves no file.
        let name = SocketAddr::from_abstract_name(format!("warmcheck-port-{number}")).ok()?;
        let claim = UnixDatagram::bind_addr(&name).ok()?;
        // Without any reuse option, this fails even beside a socket that does not listen yet.
        let probe = tokio::net::TcpSocket::new_v4().ok()?;
        probe.bind((Ipv4Addr::LOCALHOST, number).into()).ok()?;
        // A child that another thread is starting may hold a copy for a moment, which must not keep
        // the server from binding.
        probe.set_reuseaddr(true).ok()?;
        Some(Self { number, _claim: claim })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_port_that_is_claimed_or_open_to_sharing_is_not_taken() {
        let port = Port::reserve().unwrap();
        let number = port.number;
        assert!(Port::try_reserve(number).is_none());

        let sharer = tokio::net::TcpSocket::new_v4().unwrap();
        sharer.set_reuseport(true).unwrap();
        sharer.set_reuseaddr(true).unwrap();
        sharer.bind((Ipv4Addr::LOCALHOST, number).into()).unwrap();
        drop(port);
        assert!(Port::try_reserve(number).is_none());
    }
}

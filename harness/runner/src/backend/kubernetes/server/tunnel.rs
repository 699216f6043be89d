//! A port on this machine that leads to the server's port in the Pod. Each connection gets a
//! port-forward of its own.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use kube::api::Portforwarder;
use tokio::io::{AsyncWriteExt, copy};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::control::Control;
use crate::backend::kubernetes::api::Api;
use crate::backend::kubernetes::pod::Pod;
use crate::backend::port::Port;

const MAX_TRIES: u32 = 3;

pub struct Tunnel {
    route: Arc<Route>,
    _listener: AbortOnDropHandle<()>,
}

struct Route {
    api: Api,
    pod: String,
    /// The server has the same port in the Pod.
    port: Port,
    control: Arc<Control>,
    has_listened: AtomicBool,
    /// Why a connection could not be opened, if one could not.
    refusal: OnceLock<String>,
    /// Why an open connection broke, if one did.
    breakage: OnceLock<String>,
}

impl Tunnel {
    pub async fn open(pod: &Pod, port: Port, control: Arc<Control>) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.number)).await;
        let listener =
            listener.with_context(|| format!("cannot listen on port {}", port.number))?;
        let route = Arc::new(Route {
            api: pod.api().clone(),
            pod: pod.name.clone(),
            port,
            control,
            has_listened: AtomicBool::new(false),
            refusal: OnceLock::new(),
            breakage: OnceLock::new(),
        });
        let accepting = tokio::spawn(accept(listener, Arc::clone(&route)));
        Ok(Self { route, _listener: AbortOnDropHandle::new(accepting) })
    }

    /// Returns how the tunnel itself failed, if it did. Some proxies end even a finished connection
    /// abruptly, so one that broke counts only if a request failed too.
    pub fn failure(&self, has_failed_request: bool) -> Option<&String> {
        let breakage = if has_failed_request { self.route.breakage.get() } else { None };
        self.route.refusal.get().or(breakage)
    }
}

async fn accept(listener: TcpListener, route: Arc<Route>) {
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((client, _)) => {
                let route = Arc::clone(&route);
                connections.spawn(async move { route.carry(client).await });
            }
            Err(error) => {
                route.refusal.get_or_init(|| error.to_string());
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
        while connections.try_join_next().is_some() {}
    }
}

impl Route {
    async fn carry(&self, mut client: TcpStream) {
        // A booting server's health is polled often, which must not cost a port-forward each time.
        if !self.has_listened.load(Ordering::Relaxed) {
            if !self.control.status().await.is_ok_and(|status| status.has_listened) {
                return;
            }
            self.has_listened.store(true, Ordering::Relaxed);
        }
        let mut forwarder = match self.forward().await {
            Ok(forwarder) => forwarder,
            Err(error) => {
                self.refusal.get_or_init(|| format!("{error:#}"));
                return;
            }
        };
        let Some(server) = forwarder.take_stream(self.port.number) else { return };
        // Without this, a token could be held back until the next one. That is no reason to fail.
        let _ = client.set_nodelay(true);
        let (mut from_server, mut to_server) = tokio::io::split(server);
        let (mut from_client, mut to_client) = client.split();
        // Either side may hang up at any time, and the request's own result says what that meant.
        let has_server_ended = tokio::select! {
            copied = copy(&mut from_server, &mut to_client) => copied.is_ok(),
            () = async {
                // A server may answer before it has read the whole request.
                if copy(&mut from_client, &mut to_server).await.is_err() {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            } => false,
        };
        drop((from_server, to_server));
        let _ = to_client.shutdown().await;
        let closed = tokio::time::timeout(Duration::from_secs(10), forwarder.join()).await;
        if has_server_ended && let Ok(Err(error)) = closed {
            let error = error.to_string();
            // kube does not export this error's type. Its other kinds mean an orderly close.
            if error.starts_with("failed to receive") || error.contains("message: IO error") {
                self.breakage.get_or_init(|| error);
            }
        }
    }

    async fn forward(&self) -> Result<Portforwarder> {
        for _ in 1..MAX_TRIES {
            if let Ok(forwarder) = self.api.forward(&self.pod, self.port.number).await {
                return Ok(forwarder);
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        self.api.forward(&self.pod, self.port.number).await
    }
}

//! Carries a server's output, masked, to its log file and to the log reader.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{BoxStream, Fuse};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

use super::Watched;
use crate::log::{LiveStatus, LogReader, Mark};
use crate::support::files::folder_of;
use crate::support::secrets::{LineMasker, Secrets};
use crate::support::text::one_line;

/// Pieces of output. Those marked `true` come from a second stream, with lines of its own.
pub type Output = BoxStream<'static, (bool, Bytes)>;

/// How long a server that never falls quiet can put off a mark, in pauses between its writes.
const LONGEST_SETTLING: Duration = Duration::from_millis(500);

pub struct Tap {
    requests: mpsc::UnboundedSender<Request>,
    status: watch::Receiver<LiveStatus>,
    routes: Arc<OnceLock<BTreeSet<String>>>,
    pump: JoinHandle<std::io::Result<Watched>>,
}

struct Request {
    quiet: Duration,
    mark: Option<Mark>,
    done: oneshot::Sender<()>,
}

pub fn create(path: &Path) -> Result<File> {
    // An earlier file of this name may be a hard link that other cases share.
    let _ = std::fs::remove_file(path);
    std::fs::create_dir_all(folder_of(path))
        .and_then(|()| File::create(path))
        .with_context(|| format!("cannot write {}", path.display()))
}

impl Tap {
    pub fn start(output: Output, file: File, secrets: &Secrets) -> Self {
        let reader = LogReader::new();
        let (status_sender, status) = watch::channel(reader.status());
        let (requests, request_receiver) = mpsc::unbounded_channel();
        let maskers = [(); 2].map(|()| LineMasker::new(secrets.clone()));
        let routes = Arc::default();
        let pump = Pump {
            output: output.fuse(),
            maskers,
            file: Ok(file),
            reader,
            status: status_sender,
            routes: Arc::clone(&routes),
            last_line: Vec::new(),
        };
        Self { requests, status, routes, pump: tokio::spawn(pump.run(request_receiver)) }
    }

    pub fn status(&self) -> LiveStatus {
        *self.status.borrow()
    }

    /// The routes that the log had listed when the server became ready, if it had listed all.
    pub fn routes(&self) -> Option<BTreeSet<String>> {
        self.routes.get().cloned()
    }

    pub async fn until(&self, holds: impl Fn(&LiveStatus) -> bool) -> LiveStatus {
        let reached = self.status.clone().wait_for(holds).await.map(|status| *status);
        match reached {
            Ok(status) => status,
            Err(_) => std::future::pending().await,
        }
    }

    /// Reads until nothing has come for `quiet`, then marks that place.
    pub async fn mark(&self, mark: Mark, quiet: Duration) {
        self.settle(quiet, Some(mark)).await;
    }

    async fn settle(&self, quiet: Duration, mark: Option<Mark>) {
        let (done, finished) = oneshot::channel();
        // Both fail only if the pump has panicked, which `finish` reports.
        let _ = self.requests.send(Request { quiet, mark, done });
        let _ = finished.await;
    }

    /// With `to_the_end`, first reads on until the output closes.
    pub async fn finish(self, to_the_end: bool) -> Result<Watched> {
        if to_the_end {
            self.settle(Duration::from_secs(2), None).await;
        }
        drop(self.requests);
        self.pump.await?.context("cannot write server.log")
    }
}

struct Pump {
    output: Fuse<Output>,
    maskers: [LineMasker; 2],
    /// After a failed write the output is still read, or the server would block on it.
    file: std::io::Result<File>,
    reader: LogReader,
    status: watch::Sender<LiveStatus>,
    routes: Arc<OnceLock<BTreeSet<String>>>,
    last_line: Vec<u8>,
}

impl Pump {
    async fn run(
        mut self,
        mut requests: mpsc::UnboundedReceiver<Request>,
    ) -> std::io::Result<Watched> {
        loop {
            tokio::select! {
                request = requests.recv() => match request {
                    Some(request) => self.answer(request).await,
                    None => break,
                },
                Some(piece) = self.output.next() => self.take(piece),
            }
        }
        self.flush();
        let last_line = Some(one_line(&String::from_utf8_lossy(&self.last_line), 200));
        self.file.map(|_| Watched {
            report: self.reader.finish(),
            last_line: last_line.filter(|line| !line.is_empty()),
        })
    }

    async fn answer(&mut self, request: Request) {
        // Only waiting counts, so that a backlog is read whole however long that takes.
        let mut waited = Duration::ZERO;
        let deadline = Instant::now() + Duration::from_secs(20);
        while waited < LONGEST_SETTLING.max(request.quiet) && Instant::now() < deadline {
            let began = Instant::now();
            let Ok(Some(piece)) = timeout(request.quiet, self.output.next()).await else { break };
            waited += began.elapsed();
            self.take(piece);
        }
        match (request.mark, self.reader.routes()) {
            (Some(Mark::Died), _) => self.flush(),
            (Some(Mark::Ready), Some(routes)) => drop(self.routes.set(routes.clone())),
            _ => {}
        }
        request.mark.into_iter().for_each(|mark| self.reader.mark(mark));
        let _ = request.done.send(());
    }

    fn take(&mut self, (second_stream, piece): (bool, Bytes)) {
        let lines = self.maskers[usize::from(second_stream)].push(&piece);
        self.pass_on(&lines);
    }

    fn flush(&mut self) {
        for stream in 0..self.maskers.len() {
            let rest = self.maskers[stream].finish();
            if !rest.is_empty() {
                self.pass_on(&[&rest[..], b"\n"].concat());
            }
        }
    }

    fn pass_on(&mut self, lines: &[u8]) {
        if let Ok(Err(error)) = self.file.as_mut().map(|file| file.write_all(lines)) {
            self.file = Err(error);
        }
        if let Some(last) =
            lines.rsplit(|byte| b"\r\n".contains(byte)).find(|line| !line.is_empty())
        {
            self.last_line = last[..last.len().min(1000)].to_vec();
        }
        self.reader.feed(lines);
        self.status.send_replace(self.reader.status());
    }
}

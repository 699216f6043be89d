//! Carries a server's output to the log reader as it is, and to `server.log` with secrets masked.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::Fuse;
use log::{LiveStatus, LogReader, Mark};
use model::CapturedLog;
use model::support::files::folder_of;
use model::support::secrets::{LineMasker, Secrets};
use model::support::text::one_line;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

use crate::backend::Output;

/// The wait for a quiet log ends once the gaps between writes add up to this.
const MAX_TOTAL_PAUSES: Duration = Duration::from_millis(500);
/// The wait for a quiet log ends after this long, even if the server writes without a gap.
const MAX_WAIT_FOR_QUIET: Duration = Duration::from_secs(20);

pub struct LogCapture {
    commands: mpsc::UnboundedSender<CaptureCommand>,
    status: watch::Receiver<LiveStatus>,
    routes: Arc<OnceLock<BTreeSet<String>>>,
    task: JoinHandle<Result<CapturedLog>>,
}

/// Each command first reads on until nothing has come for its duration.
enum CaptureCommand {
    Mark(Duration, Option<Mark>, oneshot::Sender<()>),
    Report(Duration, oneshot::Sender<Result<CapturedLog>>),
}

impl LogCapture {
    /// `expected_errors` are the `match` texts of the cases, which the reader keeps apart.
    pub fn start(
        output: Output,
        path: &Path,
        expected_errors: Vec<String>,
        secrets: &Secrets,
    ) -> Result<Self> {
        // An earlier file of this name may be a hard link that other cases share.
        let _ = std::fs::remove_file(path);
        let file = std::fs::create_dir_all(folder_of(path))
            .and_then(|()| File::create(path))
            .with_context(|| format!("cannot write {}", path.display()))?;
        let reader = LogReader::expecting(expected_errors);
        let (status_sender, status) = watch::channel(reader.status());
        let (commands, command_receiver) = mpsc::unbounded_channel();
        let routes = Arc::default();
        let task = CaptureTask {
            output: output.fuse(),
            maskers: [(); 2].map(|()| LineMasker::new(secrets.clone())),
            file: Ok(file),
            reader,
            status: status_sender,
            routes: Arc::clone(&routes),
            is_ready: false,
            is_stopped: false,
            seen: CapturedLog::default(),
            last_line: Vec::new(),
        };
        Ok(Self { commands, status, routes, task: tokio::spawn(task.run(command_receiver)) })
    }

    pub fn status(&self) -> LiveStatus {
        *self.status.borrow()
    }

    /// Returns the routes that the log had listed when the server became ready, if it had listed all.
    pub fn routes(&self) -> Option<BTreeSet<String>> {
        self.routes.get().cloned()
    }

    pub async fn until(&self, holds: impl Fn(&LiveStatus) -> bool) -> LiveStatus {
        let reached = self.status.clone().wait_for(holds).await.map(|status| *status);
        let Ok(status) = reached else { return std::future::pending().await };
        status
    }

    /// Reads until nothing has come for `quiet`, then puts `mark` at that place.
    pub async fn read_until_quiet(&self, quiet: Duration, mark: Option<Mark>) {
        let (done, finished) = oneshot::channel();
        // Both fail only if the task has panicked, which `finish` reports.
        let _ = self.commands.send(CaptureCommand::Mark(quiet, mark, done));
        let _ = finished.await;
    }

    /// Reports on the log up to the next pause of `quiet`, while the server goes on.
    pub async fn so_far(&self, quiet: Duration) -> Result<CapturedLog> {
        let (reply, report) = oneshot::channel();
        let _ = self.commands.send(CaptureCommand::Report(quiet, reply));
        report.await.context("the log's reader has stopped")?
    }

    pub async fn finish(self) -> Result<CapturedLog> {
        drop(self.commands);
        self.task.await?
    }
}

struct CaptureTask {
    output: Fuse<Output>,
    maskers: [LineMasker; 2],
    /// After a failed write the output is still read, or the server would block on it.
    file: std::io::Result<File>,
    reader: LogReader,
    status: watch::Sender<LiveStatus>,
    routes: Arc<OnceLock<BTreeSet<String>>>,
    is_ready: bool,
    is_stopped: bool,
    /// What is known of the log so far, apart from its report.
    seen: CapturedLog,
    last_line: Vec<u8>,
}

impl CaptureTask {
    async fn run(
        mut self,
        mut commands: mpsc::UnboundedReceiver<CaptureCommand>,
    ) -> Result<CapturedLog> {
        loop {
            tokio::select! {
                command = commands.recv() => match command {
                    Some(command) => self.handle(command).await,
                    None => break,
                },
                Some(piece) = self.output.next() => self.read_piece(piece),
            }
        }
        for stream in 0..self.maskers.len() {
            let rest = self.maskers[stream].finish();
            if !rest.is_empty() {
                self.write(&[&rest[..], b"\n"].concat());
            }
        }
        let summary = self.summary()?;
        Ok(CapturedLog { report: self.reader.finish(), ..summary })
    }

    async fn handle(&mut self, command: CaptureCommand) {
        let (CaptureCommand::Mark(quiet, ..) | CaptureCommand::Report(quiet, _)) = &command;
        self.read_until_quiet(*quiet).await;
        self.seen.closed_early |= self.output.is_done() && !self.is_stopped;
        // A reply fails only if its case was interrupted meanwhile.
        match command {
            CaptureCommand::Mark(_, mark, done) => {
                if let Some(mark) = mark {
                    self.mark(mark);
                }
                let _ = done.send(());
            }
            CaptureCommand::Report(_, reply) => {
                let report = self.reader.report_so_far();
                let _ = reply.send(self.summary().map(|summary| CapturedLog { report, ..summary }));
            }
        }
    }

    async fn read_until_quiet(&mut self, quiet: Duration) {
        // Only pauses count, so that a backlog is read whole.
        let mut paused = Duration::ZERO;
        let deadline = Instant::now() + MAX_WAIT_FOR_QUIET;
        while paused < MAX_TOTAL_PAUSES.max(quiet) && Instant::now() < deadline {
            let began = Instant::now();
            let Ok(Some(piece)) = timeout(quiet, self.output.next()).await else { break };
            paused += began.elapsed();
            self.read_piece(piece);
        }
    }

    fn mark(&mut self, mark: Mark) {
        if mark == Mark::Ready {
            self.is_ready = true;
            if let Some(routes) = self.reader.routes() {
                self.routes.get_or_init(|| routes.clone());
            }
        }
        self.is_stopped |= matches!(mark, Mark::Stop | Mark::Died);
        self.reader.mark(mark);
    }

    fn read_piece(&mut self, (is_second_stream, piece): (bool, Bytes)) {
        self.seen.grew_while_serving |= self.is_ready;
        let lines = self.maskers[usize::from(is_second_stream)].push(&piece);
        self.write(&lines);
        self.reader.feed(&piece);
        self.status.send_replace(self.reader.status());
    }

    fn write(&mut self, masked_lines: &[u8]) {
        if let Ok(file) = &mut self.file
            && let Err(error) = file.write_all(masked_lines)
        {
            self.file = Err(error);
        }
        let mut lines = masked_lines.rsplit(|byte| b"\r\n".contains(byte));
        if let Some(last) = lines.find(|line| !line.is_empty()) {
            self.last_line = last[..last.len().min(1000)].to_vec();
        }
    }

    /// Returns all of the result but its report. It fails if `server.log` could not be written.
    fn summary(&self) -> Result<CapturedLog> {
        if let Err(error) = &self.file {
            bail!("cannot write server.log: {error}");
        }
        let last_line = one_line(&String::from_utf8_lossy(&self.last_line), 200);
        let status = self.reader.status();
        Ok(CapturedLog {
            last_line: (!last_line.is_empty()).then_some(last_line),
            shows_start: status.shows_start,
            shows_stop: status.stopping,
            ..self.seen.clone()
        })
    }
}

//! Follows a Pod's log, and connects again whenever the connection ends or falls silent.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{AsyncReadExt, StreamExt, stream};
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::numbered_lines::{LogState, NumberedLineReader};
use crate::backend::interface::Output;
use crate::backend::kubernetes::api::Api;
use crate::backend::kubernetes::pod::{Pod, PodStatus};
use crate::support::clock;

/// A connection that has died looks like a silent server, so it is replaced after this long.
const MAX_SILENCE: Duration = Duration::from_secs(30);
/// A line that is known to exist may take this long before the connection is replaced.
const MAX_DELAY: Duration = Duration::from_secs(3);
const MAX_TRIES_WITHOUT_PROGRESS: u32 = 10;

pub struct PodLog {
    state: watch::Receiver<LogState>,
    reconnect: Arc<Notify>,
    _follower: AbortOnDropHandle<()>,
}

impl PodLog {
    /// The Pod's container must have started.
    pub fn follow(pod: &Pod) -> (Self, Output) {
        // The node's rotation does not wait for a slow reader, so reading never waits for the judge.
        let (pieces, mut arriving) = mpsc::unbounded_channel();
        let (sender, state) = watch::channel(LogState::default());
        let reconnect = Arc::new(Notify::new());
        let follower = Follower {
            api: pod.api().clone(),
            pod: pod.name.clone(),
            status: pod.status.clone(),
            state: sender,
            pieces,
            reconnect: Arc::clone(&reconnect),
        };
        let output = stream::poll_fn(move |context| arriving.poll_recv(context));
        let _follower = AbortOnDropHandle::new(tokio::spawn(follower.run()));
        (Self { state, reconnect, _follower }, output.map(|piece| (false, piece)).boxed())
    }

    pub fn state(&self) -> LogState {
        self.state.borrow().clone()
    }

    /// Waits until `holds` is true or the log is closed.
    pub async fn until(&self, holds: impl Fn(&LogState) -> bool) -> LogState {
        // It fails only if the follower has ended, and then the state is final too.
        let _ = self.state.clone().wait_for(|state| state.is_closed || holds(state)).await;
        self.state()
    }

    /// Waits until line `number` is in the output. Returns false if it does not come.
    pub async fn reach(&self, number: u64) -> bool {
        let mut tries = 0;
        while tries < MAX_TRIES_WITHOUT_PROGRESS {
            let before = self.state().latest;
            let reached = self.until(|state| state.latest >= number);
            if let Some(state) = clock::timeout(MAX_DELAY, reached).await {
                return state.latest >= number;
            }
            if self.state().latest == before {
                tries += 1;
                self.reconnect.notify_waiters();
            }
        }
        false
    }
}

struct Follower {
    api: Api,
    pod: String,
    status: watch::Receiver<PodStatus>,
    state: watch::Sender<LogState>,
    pieces: mpsc::UnboundedSender<Bytes>,
    reconnect: Arc<Notify>,
}

impl Follower {
    async fn run(self) {
        let mut tries_after_the_end = 0;
        while tries_after_the_end < 2 {
            tries_after_the_end += u32::from(self.status.borrow().state.has_ended());
            self.read_one_connection().await;
            if self.state.borrow().is_complete() {
                break;
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        self.state.send_modify(|state| state.is_closed = true);
    }

    /// An error only ends this connection. Any lost lines show as a gap in the line numbers.
    async fn read_one_connection(&self) {
        let Ok(log) = self.api.follow_log(&self.pod).await else { return };
        let (mut log, mut reader, mut buffer) =
            (pin!(log), NumberedLineReader::default(), vec![0; 1 << 16]);
        while !self.state.borrow().is_complete() {
            let read = tokio::select! {
                read = timeout(MAX_SILENCE, log.read(&mut buffer)) => read,
                () = self.reconnect.notified() => return,
            };
            let Ok(Ok(length @ 1..)) = read else { return };
            self.state.send_modify(|state| {
                let output = reader.feed(&buffer[..length], state);
                if !output.is_empty() {
                    // It fails only if nobody reads the output any more.
                    let _ = self.pieces.send(output.into());
                }
            });
        }
    }
}

//! HTTP over plain sockets, for a server on this machine. A general client wakes two tasks for each
//! token and keeps large buffers for each connection, which is most of what a token would cost.

use std::io::ErrorKind;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Instant;

use judge::rules::Problem;
use nix::libc;
use nix::sys::socket::{setsockopt, sockopt};
use reqwest::Url;
use reqwest::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use ureq_proto::client::state::{RecvBody, RecvResponse};
use ureq_proto::client::{Call, RecvBodyResult, RecvResponseResult, SendRequestResult};
use ureq_proto::http::Request;

use super::batching::ReadBatch;
use super::receiver::ReplyReceiver;
use crate::checks::wire::connection_problem;
use crate::support::http::{MAX_IDLE_TIME, is_this_machine};

const READ_BYTES: usize = 24 << 10;
const MAX_HEAD_BYTES: usize = 64 << 10;

/// The kernel wakes a socket's reader only once this many bytes have come.
#[derive(Clone)]
struct LowWaterMark;
nix::setsockopt_impl!(LowWaterMark, libc::SOL_SOCKET, libc::SO_RCVLOWAT, usize, sockopt::SetUsize);

pub struct DirectClient {
    base_url: String,
    address: String,
    api_key: Option<String>,
    /// The connection that was used last comes last.
    idle: Mutex<Vec<(Socket, Instant)>>,
    /// This is known once a second request has been sent on a connection.
    keeps_connections: OnceLock<bool>,
}

struct Socket {
    stream: TcpStream,
    /// What has been read and not yet taken.
    input: Vec<u8>,
    low_water_mark: usize,
}

impl DirectClient {
    /// Returns `None` for a server that may need TLS or a proxy.
    pub fn new(base_url: &str, api_key: Option<String>) -> Option<Self> {
        let url = Url::parse(base_url).ok().filter(|url| url.scheme() == "http")?;
        let host = url.host_str().filter(|host| is_this_machine(host))?;
        let address = format!("{host}:{}", url.port_or_known_default()?);
        Some(Self {
            base_url: base_url.to_owned(),
            address,
            api_key,
            idle: Mutex::default(),
            keeps_connections: OnceLock::new(),
        })
    }

    pub async fn post(
        &self,
        route: &str,
        json: &[u8],
        receiver: &mut ReplyReceiver,
    ) -> Result<(), Problem> {
        if let Some(socket) = self.take_idle() {
            let sent = self.exchange(socket, route, json, receiver).await;
            // If the very first reuse gets no reply, the server silently closes every connection, so
            // the request is sent again. Later, a missing reply is the server's failure.
            if *self.keeps_connections.get_or_init(|| receiver.status.is_some())
                || receiver.status.is_some()
            {
                return sent;
            }
        }
        let stream =
            TcpStream::connect(&self.address).await.map_err(|it| connection_problem(&it))?;
        stream.set_nodelay(true).map_err(|error| connection_problem(&error))?;
        let socket = Socket { stream, input: Vec::with_capacity(READ_BYTES), low_water_mark: 1 };
        self.exchange(socket, route, json, receiver).await
    }

    fn take_idle(&self) -> Option<Socket> {
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        while let Some((socket, since)) = idle.pop() {
            let is_open = socket
                .stream
                .try_read(&mut [0])
                .is_err_and(|it| it.kind() == ErrorKind::WouldBlock);
            if is_open
                && since.elapsed() < MAX_IDLE_TIME
                && self.keeps_connections.get() != Some(&false)
            {
                return Some(socket);
            }
        }
        None
    }

    async fn exchange(
        &self,
        mut socket: Socket,
        route: &str,
        json: &[u8],
        receiver: &mut ReplyReceiver,
    ) -> Result<(), Problem> {
        let (bytes, mut call) = self.encode(route, json).map_err(|error| {
            Problem::machine_fault(format!("warmcheck cannot write the request: {error}"))
        })?;
        socket.stream.write_all(&bytes).await.map_err(|error| connection_problem(&error))?;
        drop(bytes);
        while receiver.status.is_none() {
            let (used, head) = call.try_response(&socket.input, false).map_err(not_http)?;
            socket.input.drain(..used);
            receiver.status = head.map(|head| head.status());
            if used == 0 && !socket.read_batch(None).await? {
                return Err(connection_problem(&ErrorKind::UnexpectedEof.into()));
            }
        }
        let Some(RecvResponseResult::RecvBody(mut call)) = call.proceed() else { return Ok(()) };
        // vLLM sends each frame as a chunk, and a whole frame is the quickest to take in.
        call.stop_on_chunk_boundary(true);
        while !socket.pass_body_on(&mut call, receiver)? {
            if !socket.read_batch(receiver.next_batch()).await? {
                let is_whole = call.can_proceed();
                return if is_whole {
                    Ok(())
                } else {
                    Err(connection_problem(&ErrorKind::UnexpectedEof.into()))
                };
            }
        }
        if matches!(call.proceed(), Some(RecvBodyResult::Cleanup(call)) if !call.must_close_connection())
            && socket.input.is_empty()
        {
            self.idle.lock().unwrap_or_else(PoisonError::into_inner).push((socket, Instant::now()));
        }
        Ok(())
    }

    /// Returns the request's bytes, and the state in which to read its reply.
    fn encode(&self, route: &str, json: &[u8]) -> anyhow::Result<(Vec<u8>, Call<RecvResponse>)> {
        let mut request = Request::post(format!("{}{route}", self.base_url))
            .header(CONTENT_TYPE, "application/json")
            .header(CONTENT_LENGTH, json.len());
        if let Some(key) = &self.api_key {
            request = request.header(AUTHORIZATION, format!("Bearer {key}"));
        }
        let mut call = Call::new(request.body(())?)?.proceed();
        let key_length = self.api_key.as_ref().map_or(0, String::len);
        let mut bytes = vec![0; 256 + 2 * self.base_url.len() + route.len() + key_length];
        let head_length = call.write(&mut bytes)?;
        bytes.truncate(head_length);
        bytes.extend_from_slice(json);
        let Some(SendRequestResult::SendBody(mut call)) = call.proceed()? else {
            anyhow::bail!("its head is too long");
        };
        call.consume_direct_write(json.len())?;
        Ok((bytes, call.proceed().ok_or_else(|| anyhow::anyhow!("its body is incomplete"))?))
    }
}

impl Socket {
    /// Waits for a batch of input, or else for any. Returns false if the server has closed the connection.
    async fn read_batch(&mut self, batch: Option<ReadBatch>) -> Result<bool, Problem> {
        if let Some(ReadBatch { bytes, longest_wait }) = batch {
            self.set_low_water_mark(bytes)?;
            if let Ok(read) = tokio::time::timeout(longest_wait, self.read()).await {
                return read;
            }
        }
        self.set_low_water_mark(1)?;
        self.read().await
    }

    fn set_low_water_mark(&mut self, bytes: usize) -> Result<(), Problem> {
        if std::mem::replace(&mut self.low_water_mark, bytes) == bytes {
            return Ok(());
        }
        setsockopt(&self.stream, LowWaterMark, &bytes)
            .map_err(|error| connection_problem(&error.into()))
    }

    async fn read(&mut self) -> Result<bool, Problem> {
        if self.input.len() > MAX_HEAD_BYTES {
            return Err(Problem::garbage("the reply is not HTTP"));
        }
        let read = self.stream.read_buf(&mut self.input).await;
        Ok(read.map_err(|error| connection_problem(&error))? > 0)
    }

    /// Gives `receiver` as much of the body as has come. Returns true at its end.
    fn pass_body_on(
        &mut self,
        call: &mut Call<RecvBody>,
        receiver: &mut ReplyReceiver,
    ) -> Result<bool, Problem> {
        let (now, mut piece, mut taken) = (Instant::now(), [0; 1024], 0);
        while taken < self.input.len() {
            let mut rest = &self.input[taken..];
            // Given more than a chunk's first line, the decoder would search the frame too, byte by byte.
            if call.is_on_chunk_boundary()
                && let Some(line_end) = memchr::memchr(b'\n', rest)
            {
                rest = &rest[..=line_end];
            }
            let (used, length) = call.read(rest, &mut piece).map_err(not_http)?;
            if used == 0 {
                break;
            }
            taken += used;
            if length > 0 {
                receiver.feed(&piece[..length], now)?;
            }
        }
        self.input.drain(..taken);
        Ok(call.can_proceed() && call.body_mode() != ureq_proto::BodyMode::CloseDelimited)
    }
}

fn not_http(error: ureq_proto::Error) -> Problem {
    Problem::garbage(format!("the reply is not HTTP: {error}"))
}

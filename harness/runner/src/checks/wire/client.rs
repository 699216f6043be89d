//! Sends calls, within limits of time and size, and times them.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use judge::rules::{Problem, Timing};
use model::support::text;
use nix::errno::Errno;
use reqwest::RequestBuilder;
use reqwest::header::{ACCESS_CONTROL_ALLOW_ORIGIN, CONTENT_TYPE, ORIGIN};
use reqwest::multipart::{Form, Part};
use suite::Headers;

use super::Reply;
use crate::checks::wire::audio::{self, MonoAudio};
use crate::checks::wire::call::{Body, Call, JsonPart};
use crate::checks::wire::shell::Address;
use crate::support::clock::{self, Stopwatch};
use crate::support::http;

pub const MAX_REPLY_BYTES: usize = 32 << 20;
/// vLLM refuses a clip of over 25 MB, which a compressed one may become as a WAV.
const MAX_VARIED_CLIP_BYTES: usize = 20 << 20;

pub struct Client {
    http: reqwest::Client,
    /// It is used in place of `http` while a [`KeptConnections`] lives.
    kept: Mutex<Weak<reqwest::Client>>,
    pub(super) base_url: String,
    pub(super) api_key: Option<String>,
    pub headers: Headers,
    timeout: Duration,
    first_request: OnceLock<Timing>,
    /// The first request for the model that got no answer.
    unanswered: OnceLock<Call>,
}

/// Dropping this closes the connections.
pub struct KeptConnections {
    _http: Arc<reqwest::Client>,
}

impl Client {
    pub fn new(
        base_url: &str,
        api_key: Option<String>,
        headers: Headers,
        timeout: Duration,
    ) -> Result<Self> {
        let base_url = http::root_url(base_url).to_owned();
        let http =
            http::server_client(&base_url, &headers).context("cannot make an HTTP client")?;
        let (kept, first_request, unanswered) = Default::default();
        Ok(Self { http, kept, base_url, api_key, headers, timeout, first_request, unanswered })
    }

    /// Returns a client for the same server that keeps its connections until it is dropped.
    pub fn for_load(&self) -> Result<Self> {
        let http = http::load_client(&self.base_url, &self.headers)
            .context("cannot make an HTTP client")?;
        let (base_url, api_key) = (self.base_url.clone(), self.api_key());
        Ok(Self {
            http,
            kept: Mutex::default(),
            base_url,
            api_key,
            headers: self.headers.clone(),
            timeout: self.timeout,
            first_request: OnceLock::new(),
            unanswered: OnceLock::new(),
        })
    }

    /// Makes this client reuse its connections for as long as the result lives.
    pub fn keep_connections(&self) -> Option<KeptConnections> {
        let http = Arc::new(http::load_client(&self.base_url, &self.headers).ok()?);
        *self.kept() = Arc::downgrade(&http);
        Some(KeptConnections { _http: http })
    }

    fn kept(&self) -> MutexGuard<'_, Weak<reqwest::Client>> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn base_url(&self) -> &str {
        &self.base_url
    }

    pub fn api_key(&self) -> Option<String> {
        self.api_key.clone()
    }

    pub fn address(&self) -> Address<'_> {
        Address {
            base_url: Some(&self.base_url),
            has_api_key: self.api_key.is_some(),
            headers: &self.headers,
        }
    }

    /// Returns the timing of the first request that the model answered, if there has been one.
    pub fn first_request(&self) -> Option<Timing> {
        self.first_request.get().copied()
    }

    /// Records that the model has answered a request of another client's, unless one came before.
    pub fn note_first_request(&self, took: Duration) {
        self.first_request
            .get_or_init(|| Timing { seconds: took.as_secs_f64(), ..Timing::default() });
    }

    fn request(&self, http: &reqwest::Client, call: &Call) -> RequestBuilder {
        let request = http.request(call.method.clone(), format!("{}{}", self.base_url, call.path));
        match self.api_key.as_ref().filter(|_| call.sends_api_key) {
            Some(key) => request.bearer_auth(key),
            None => request,
        }
    }

    /// Sends `json`, and leaves it to the caller to read the reply and to limit the time.
    pub async fn post_json(
        &self,
        route: &str,
        json: Vec<u8>,
    ) -> Result<reqwest::Response, Problem> {
        let request = self.request(&self.http, &Call::post(route, Body::None));
        request.header(CONTENT_TYPE, "application/json").body(json).send().await.map_err(no_answer)
    }

    pub async fn send(&self, call: &Call) -> Result<Reply, Problem> {
        let (kept, mut is_dropped) = (self.kept().upgrade(), false);
        let mut sent =
            self.send_on(kept.as_deref().unwrap_or(&self.http), call, &mut is_dropped).await;
        if kept.is_some() && is_dropped {
            // A gateway may close a connection without notice. From now on each request gets a new one.
            *self.kept() = Weak::new();
            sent = self.send_on(&self.http, call, &mut is_dropped).await;
        }
        sent.inspect_err(|problem| {
            if problem.unanswered && call.runs_the_model() {
                self.unanswered.get_or_init(|| call.clone());
            }
        })
    }

    /// Sets `is_dropped` if the connection fails before a reply begins.
    async fn send_on(
        &self,
        http: &reqwest::Client,
        call: &Call,
        is_dropped: &mut bool,
    ) -> Result<Reply, Problem> {
        let (request, body) = (self.request(http, call), call.body.clone());
        let (request, audio_seconds) = if body.has_files() {
            off_thread(move || attach(request, body)).await?
        } else {
            attach(request, body).map_err(machine_fault)?
        };
        let started = Stopwatch::start();
        let exchange = async {
            let response = request.send().await.inspect_err(|_| *is_dropped = true);
            receive(response.map_err(no_answer)?, started).await
        };
        let mut reply = self.in_time(exchange).await?;
        let worked = call.runs_the_model() && reply.status.is_success();
        reply.timing = Timing { audio_seconds, ..self.timing(started, worked) };
        Ok(reply)
    }

    /// Returns whether a page from another origin may read the server's replies.
    pub async fn allows_browsers(&self) -> Result<bool, Problem> {
        let request = self.request(&self.http, &Call::get("/v1/models"));
        let request = request.header(ORIGIN, "https://example.com").timeout(self.timeout);
        let response = request.send().await.map_err(no_answer)?;
        let is_allowed = response.headers().contains_key(ACCESS_CONTROL_ALLOW_ORIGIN);
        receive(response, Stopwatch::start()).await?.check_success().map(|_| is_allowed)
    }

    /// Sends a request that got no answer once more. Returns true if it is answered now.
    pub async fn repeat_unanswered(&self) -> bool {
        let Some(call) = self.unanswered.get() else { return false };
        self.send(call).await.is_ok_and(|reply| reply.check_success().is_ok())
    }

    pub async fn in_time<T>(
        &self,
        request: impl Future<Output = Result<T, Problem>>,
    ) -> Result<T, Problem> {
        clock::timeout(self.timeout, request).await.unwrap_or_else(|| {
            let limit = text::duration(self.timeout.as_secs_f64());
            Err(Problem::timed_out(format!(
                "the request timed out after {limit} (timeouts.request)"
            )))
        })
    }

    pub(super) fn timing(&self, started: Stopwatch, model_worked: bool) -> Timing {
        let mut timing = Timing {
            seconds: started.seconds(),
            suspended: started.was_suspended(),
            ..Timing::default()
        };
        timing.first_after_boot = model_worked && self.first_request.set(timing).is_ok();
        timing
    }
}

/// Reads and converts files away from the threads that time requests.
pub(super) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T, Problem> {
    let loaded = tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(error.into()));
    loaded.map_err(machine_fault)
}

/// Adds the body to the request. Also returns the length of its audio in seconds.
fn attach(request: RequestBuilder, body: Body) -> Result<(RequestBuilder, Option<f64>)> {
    let read = |path: &Path| {
        std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
    };
    match body {
        Body::None => Ok((request, None)),
        Body::Json(pieces) => {
            let mut json = String::new();
            for piece in pieces {
                match piece {
                    JsonPart::Text(text) => json.push_str(&text),
                    JsonPart::Base64(path) => {
                        BASE64_STANDARD.encode_string(read(&path)?, &mut json)
                    }
                }
            }
            Ok((request.header(CONTENT_TYPE, "application/json").body(json), None))
        }
        Body::Form { fields, clip, repeat, is_varied } => {
            let (file, seconds) = if repeat > 1 {
                let sound = MonoAudio::read(&clip, repeat)?;
                let sound = if is_varied { sound.varied() } else { sound };
                (Part::bytes(sound.wav()?).file_name(audio::REPEATED_NAME), Some(sound.seconds()))
            } else if is_varied && let Some((wav, seconds)) = varied_wav(&clip) {
                (Part::bytes(wav).file_name("varied.wav"), Some(seconds))
            } else {
                let name = clip.file_name().unwrap_or_default().to_string_lossy().into_owned();
                (Part::bytes(read(&clip)?).file_name(name), audio::seconds(&clip))
            };
            let mut form = Form::new();
            for (name, value) in fields {
                form = form.text(name, value);
            }
            Ok((request.multipart(form.part("file", file)), seconds))
        }
    }
}

/// Returns `None` for a clip that only the server can decode, or that would become too large.
fn varied_wav(clip: &Path) -> Option<(Vec<u8>, f64)> {
    let sound = MonoAudio::read(clip, 1).ok()?.varied();
    let wav = sound.wav().ok().filter(|wav| wav.len() <= MAX_VARIED_CLIP_BYTES)?;
    Some((wav, sound.seconds()))
}

async fn receive(mut response: reqwest::Response, started: Stopwatch) -> Result<Reply, Problem> {
    let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    let content_type = kind.unwrap_or_default().to_owned();
    let (mut body, mut arrivals) = (Vec::new(), Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(no_answer)? {
        if body.len() + chunk.len() > MAX_REPLY_BYTES {
            return Err(too_large());
        }
        body.extend_from_slice(&chunk);
        arrivals.push((body.len(), started.seconds()));
    }
    let body = String::from_utf8_lossy(&body).into_owned();
    Ok(Reply { status: response.status(), content_type, body, arrivals, timing: Timing::default() })
}

pub fn machine_fault(error: anyhow::Error) -> Problem {
    Problem::machine_fault(format!("{error:#}"))
}

pub fn no_answer(error: reqwest::Error) -> Problem {
    let timed_out = error.is_timeout();
    let error = anyhow::Error::new(error.without_url());
    let cause = error.root_cause();
    if let Some(error) = cause.downcast_ref().filter(|error| is_out_of_sockets(error)) {
        connection_problem(error)
    } else if timed_out {
        Problem::timed_out("the request timed out: the server did not take the connection")
    } else {
        Problem::broken_connection(format!("the request got no answer: {cause}"))
    }
}

pub fn connection_problem(error: &std::io::Error) -> Problem {
    if is_out_of_sockets(error) {
        Problem::machine_fault(format!("warmcheck cannot open a connection: {error}"))
    } else {
        Problem::broken_connection(format!("the request got no answer: {error}"))
    }
}

/// Returns true if this machine has run out of file descriptors or of ports.
pub(super) fn is_out_of_sockets(error: &std::io::Error) -> bool {
    matches!(
        error.raw_os_error().map(Errno::from_raw),
        Some(Errno::EMFILE | Errno::ENFILE | Errno::EADDRNOTAVAIL)
    )
}

pub fn too_large() -> Problem {
    Problem::garbage(format!("the reply is over {} MB", MAX_REPLY_BYTES >> 20))
}

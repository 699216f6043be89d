//! One transcription over vLLM's /v1/realtime WebSocket.

use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{SinkExt, Stream, StreamExt};
use judge::rules::{Answer, Problem, Timing};
use model::support::text::excerpts_from_word;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error, Message};

use super::Client;
use super::client::{
    MAX_REPLY_BYTES, connection_problem, is_out_of_sockets, off_thread, too_large,
};
use super::events::error_in;
use crate::checks::wire::audio::MonoAudio;
use crate::support::clock::{self, Stopwatch};

/// Each message carries 128 ms of audio, as in vLLM's example client.
const CHUNK_BYTES: usize = 4096;
const CLOSE_TIME: Duration = Duration::from_secs(1);
/// Each message counts for at least this much, so that a flood of empty ones ends too.
const MIN_MESSAGE_BYTES: usize = 16;

impl Client {
    pub async fn transcribe_live(
        &self,
        route: &str,
        model: &str,
        clip: &Path,
        repeat: usize,
    ) -> Result<(Answer, Timing), Problem> {
        let clip = clip.to_owned();
        let (pcm, seconds) = off_thread(move || {
            MonoAudio::read(&clip, repeat).map(|sound| (sound.realtime_pcm(), sound.seconds()))
        })
        .await?;
        let started = Stopwatch::start();
        let (answer, first_token_seconds) =
            self.in_time(self.run_session(route, model, &pcm, started)).await?;
        let timing = self.timing(started, true);
        Ok((answer, Timing { first_token_seconds, audio_seconds: Some(seconds), ..timing }))
    }

    async fn run_session(
        &self,
        route: &str,
        model: &str,
        pcm: &[u8],
        started: Stopwatch,
    ) -> Result<(Answer, Option<f64>), Problem> {
        let url = format!("{}{route}", self.base_url.replacen("http", "ws", 1));
        let mut request = url.into_client_request().map_err(broken)?;
        request.headers_mut().extend(self.headers.for_request());
        if let Some(key) = &self.api_key {
            let value = format!("Bearer {key}")
                .parse()
                .map_err(|_| Problem::machine_fault("the API key cannot stand in a header"))?;
            request.headers_mut().insert("Authorization", value);
        }
        let (socket, _) = tokio_tungstenite::connect_async(request).await.map_err(broken)?;
        let (mut outgoing, mut incoming) = socket.split();

        // The first commit starts generation; the final one says that the audio has ended.
        let opening = [
            json!({"type": "session.update", "model": model}),
            json!({"type": "input_audio_buffer.commit"}),
        ];
        let append = |chunk: &[u8]| json!({"type": "input_audio_buffer.append", "audio": BASE64_STANDARD.encode(chunk)});
        let closing = json!({"type": "input_audio_buffer.commit", "final": true});
        let speak = async {
            for event in
                opening.into_iter().chain(pcm.chunks(CHUNK_BYTES).map(append)).chain([closing])
            {
                if outgoing.send(Message::text(event.to_string())).await.is_err() {
                    break;
                }
            }
            // If sending failed, the listener learns why.
            std::future::pending().await
        };
        let heard = tokio::select! {
            heard = listen(&mut incoming, started) => heard,
            never = speak => never,
        };
        if heard.is_ok() {
            // The transcript is whole, so a server that has hung up already has done no wrong.
            clock::timeout(CLOSE_TIME, outgoing.close()).await;
        }
        heard
    }
}

/// Returns the transcript, and the seconds until its first word came.
async fn listen(
    incoming: &mut (impl Stream<Item = Result<Message, Error>> + Unpin),
    started: Stopwatch,
) -> Result<(Answer, Option<f64>), Problem> {
    let (mut deltas, mut first_token) = (Answer::default(), None);
    let mut received = 0;
    while let Some(message) = incoming.next().await {
        let message = message.map_err(broken)?;
        received += message.len().max(MIN_MESSAGE_BYTES);
        if received > MAX_REPLY_BYTES {
            return Err(too_large());
        }
        let Message::Text(text) = message else { continue };
        let event: Value = serde_json::from_str(&text)
            .map_err(|_| Problem::garbage("an event is not JSON").quoting(text.as_str()))?;
        if let Some(error) = error_in(&event) {
            return Err(Problem::server_error("the server sent an error event").quoting(error));
        }
        if event["type"] == "transcription.done" {
            let whole = Answer::of_reply(event);
            if whole.text.split_whitespace().ne(deltas.text.split_whitespace()) {
                let (deltas, whole) = excerpts_from_word(&deltas.to_string(), &whole.to_string());
                let quote = format!("\"{deltas}\", then \"{whole}\"");
                return Err(Problem::wrong_answer("the deltas do not add up to the final text")
                    .quoting(quote));
            }
            return Ok((whole, first_token));
        }
        if event["type"] == "transcription.delta" {
            deltas.text.push_str(event["delta"].as_str().unwrap_or_default());
            first_token = first_token.or((!deltas.text.is_empty()).then(|| started.seconds()));
        }
    }
    Err(Problem::broken_connection("the server closed the WebSocket before transcription.done"))
}

fn broken(error: Error) -> Problem {
    match error {
        Error::Capacity(_) => too_large(),
        Error::Io(error) if is_out_of_sockets(&error) => connection_problem(&error),
        Error::Http(response) => Problem::server_error(format!(
            "the WebSocket was refused with HTTP {}; /v1/realtime needs a realtime model and a vLLM that has the route",
            response.status().as_u16()
        )),
        other => Problem::broken_connection(format!("the WebSocket broke: {other}")),
    }
}

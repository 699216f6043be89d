//! Shell commands that repeat a request without warmcheck.

use std::path::Path;

use reqwest::Method;
use shell_words::quote;

use super::audio;
use super::call::{Body, Call, Piece};

const REPEAT_WAV: &str = "import sys, wave; clip, n = wave.open(sys.argv[1]), int(sys.argv[2]); \
    out = wave.open(sys.stdout.buffer, \"wb\"); out.setparams(clip.getparams()._replace(nframes=0)); \
    out.writeframes(clip.readframes(clip.getnframes()) * n); out.close()";

/// curl cannot speak WebSocket. The `websockets` package can, and comes with vLLM.
const REALTIME_CLIENT: &str = r#"import base64, json, sys
from websockets.sync.client import connect
url, model, *key = sys.argv[1:]
with connect("ws" + url[4:], additional_headers=[("Authorization", "Bearer " + k) for k in key]) as ws:
    ws.send(json.dumps({"type": "session.update", "model": model}))
    ws.send(json.dumps({"type": "input_audio_buffer.commit"}))
    while pcm := sys.stdin.buffer.read(4096):
        ws.send(json.dumps({"type": "input_audio_buffer.append", "audio": base64.b64encode(pcm).decode()}))
    ws.send(json.dumps({"type": "input_audio_buffer.commit", "final": True}))
    for event in ws:
        print(event)
        if json.loads(event)["type"] in ("transcription.done", "error"):
            break"#;

/// Where the commands are sent.
#[derive(Debug, Clone, Copy)]
pub struct Address<'a> {
    /// `None` leaves it to `$BASE_URL`.
    pub base_url: Option<&'a str>,
    pub has_api_key: bool,
}

impl Address<'_> {
    fn url(self, path: &str) -> String {
        match self.base_url {
            Some(base_url) => quote(&format!("{base_url}{path}")).into_owned(),
            None => format!("\"$BASE_URL\"{}", quote(path)),
        }
    }

    pub fn curl(self, call: &Call) -> String {
        let url = self.url(&call.path);
        let mut words = vec!["curl -sS".to_owned()];
        if url.contains(['[', '{']) {
            words.push("--globoff".into());
        }
        let implied = if matches!(call.body, Body::None) { Method::GET } else { Method::POST };
        if call.method == Method::HEAD {
            words.push("--head".into());
        } else if call.method != implied {
            words.push(format!("-X {}", call.method));
        }
        words.push(url);
        if self.has_api_key && call.sends_api_key {
            words.push("-H \"Authorization: Bearer $API_KEY\"".into());
        }
        let input = match &call.body {
            Body::None => None,
            Body::Json(pieces) => json(pieces, &mut words),
            Body::Form { fields, clip, repeat } => form(fields, clip, *repeat, &mut words),
        };
        input.into_iter().chain([words.join(" ")]).collect::<Vec<_>>().join(" | ")
    }

    pub fn realtime(self, route: &str, model: &str, clip: &Path, repeat: usize) -> String {
        let audio = ffmpeg(clip, repeat, &format!("-ar {} -f s16le", audio::REALTIME_RATE));
        let key = if self.has_api_key { " \"$API_KEY\"" } else { "" };
        format!(
            "{audio} | python3 -c {} {} {}{key}",
            quote(REALTIME_CLIENT),
            self.url(route),
            quote(model)
        )
    }
}

/// Adds curl's arguments, and returns the command that feeds it, if any. A picture goes through a
/// pipe because one argument may hold only 128 kB.
fn json(pieces: &[Piece], words: &mut Vec<String>) -> Option<String> {
    words.push("-H 'Content-Type: application/json'".into());
    match pieces {
        [Piece::Text(text)] if text.len() < 100_000 => {
            words.push(format!("--data-raw {}", quote(text)));
            None
        }
        _ => {
            words.push("--data-binary @-".into());
            let commands = pieces.iter().map(|piece| match piece {
                Piece::Text(text) => format!("printf %s {}; ", quote(text)),
                Piece::Base64(file) => format!("base64 < {} | tr -d '\\n'; ", quoted(file)),
            });
            Some(format!("{{ {}}}", commands.collect::<String>()))
        }
    }
}

fn form(
    fields: &[(String, String)],
    clip: &Path,
    repeat: usize,
    words: &mut Vec<String>,
) -> Option<String> {
    let path = clip.to_string_lossy();
    let file = if repeat > 1 {
        format!("-;filename={}", audio::REPEATED_NAME)
    } else if path.contains([';', ',', '"', '\\']) {
        format!("\"{}\"", path.replace('\\', "\\\\").replace('"', "\\\""))
    } else {
        path.into_owned()
    };
    words.push(format!("-F {}", quote(&format!("file=@{file}"))));
    words.extend(
        fields
            .iter()
            .map(|(name, value)| format!("--form-string {}", quote(&format!("{name}={value}")))),
    );
    (repeat > 1).then(|| {
        if audio::is_plain_wav(clip) {
            format!("python3 -c {} {} {repeat}", quote(REPEAT_WAV), quoted(clip))
        } else {
            ffmpeg(clip, repeat, "-f wav")
        }
    })
}

fn ffmpeg(clip: &Path, repeat: usize, format: &str) -> String {
    format!(
        "ffmpeg -nostdin -v error -stream_loop {} -i {} -ac 1 {format} -",
        repeat - 1,
        quoted(clip)
    )
}

fn quoted(path: &Path) -> String {
    quote(&path.to_string_lossy()).into_owned()
}

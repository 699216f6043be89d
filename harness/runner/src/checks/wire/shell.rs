//! Shell commands that repeat a request without warmcheck.

use std::path::Path;

use reqwest::Method;
use shell_words::quote;
use suite::Headers;

use super::audio;
use super::call::{Body, Call, JsonPart};
use crate::support::http::leads_to_this_machine;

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

/// The printed commands send their requests to this address.
#[derive(Debug, Clone, Copy)]
pub struct Address<'a> {
    /// If this is `None`, the commands read `$BASE_URL`.
    pub base_url: Option<&'a str>,
    pub has_api_key: bool,
    pub headers: &'a Headers,
}

impl Address<'_> {
    /// Returns true if the server is on this machine, where a proxy could not reach it. A script
    /// that sets `$BASE_URL` exports `no_proxy` itself.
    fn is_loopback(self) -> bool {
        self.base_url.is_some_and(leads_to_this_machine)
    }

    fn url(self, path: &str) -> String {
        match self.base_url {
            Some(base_url) => quote(&format!("{base_url}{path}")).into_owned(),
            None => format!("\"$BASE_URL\"{}", quote(path)),
        }
    }

    pub fn curl(self, call: &Call) -> String {
        let url = self.url(&call.path);
        let mut words = vec!["curl -sS".to_owned()];
        if self.is_loopback() {
            words.push("--noproxy '*'".into());
        }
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
        words.extend(self.headers.masked_lines().map(|header| format!("-H {}", quote(&header))));
        let input = match &call.body {
            Body::None => None,
            Body::Json(pieces) => json(pieces, &mut words),
            Body::Form { fields, clip, repeat, .. } => form(fields, clip, *repeat, &mut words),
        };
        match input {
            Some(input) => format!("{input} | {}", words.join(" ")),
            None => words.join(" "),
        }
    }

    pub fn realtime(self, route: &str, model: &str, clip: &Path, repeat: usize) -> String {
        let audio = ffmpeg(clip, repeat, &format!("-ar {} -f s16le", audio::REALTIME_RATE));
        let key = if self.has_api_key { " \"$API_KEY\"" } else { "" };
        let no_proxy = if self.is_loopback() { "no_proxy='*' " } else { "" };
        format!(
            "{audio} | {no_proxy}python3 -c {} {} {}{key}",
            quote(REALTIME_CLIENT),
            self.url(route),
            quote(model)
        )
    }
}

/// Adds curl's arguments, and returns the command that feeds it, if any. A picture goes through a
/// pipe because one argument may hold only 128 kB.
fn json(pieces: &[JsonPart], words: &mut Vec<String>) -> Option<String> {
    words.push("-H 'Content-Type: application/json'".into());
    match pieces {
        [JsonPart::Text(text)] if text.len() < 100_000 => {
            words.push(format!("--data-raw {}", quote(text)));
            None
        }
        _ => {
            words.push("--data-binary @-".into());
            let commands = pieces.iter().map(|piece| match piece {
                JsonPart::Text(text) => format!("printf %s {}; ", quote(text)),
                JsonPart::Base64(file) => format!("base64 < {} | tr -d '\\n'; ", quoted(file)),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_request_to_this_machine_bypasses_the_proxy() {
        for (url, bypasses) in [
            ("http://127.0.0.1:8000", true),
            ("http://localhost:8000", true),
            ("http://[::1]:8000", true),
            ("https://vllm.example", false),
        ] {
            let address =
                Address { base_url: Some(url), has_api_key: false, headers: &Headers::default() };
            assert_eq!(address.curl(&Call::get("/version")).contains("--noproxy"), bypasses);
            let live = address.realtime("/v1/realtime", "m", Path::new("a.wav"), 1);
            assert_eq!(live.contains("no_proxy="), bypasses);
        }
    }
}

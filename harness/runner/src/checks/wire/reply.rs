//! An HTTP reply, and the answer or the error in it.

use judge::answers::shape;
use judge::rules::{Problem, Timing};
use model::ReplyShape;
use reqwest::StatusCode;
use serde_json::Value;

use super::Answer;

#[derive(Debug, Default)]
pub struct Reply {
    pub status: StatusCode,
    pub is_json: bool,
    pub body: String,
    /// Each entry is the body's length so far, and the seconds since the request was sent.
    pub arrivals: Vec<(usize, f64)>,
    pub timing: Timing,
}

impl Reply {
    /// Returns the server's message if the body is an error, or else the whole body.
    pub fn message(&self) -> String {
        self.error().unwrap_or_else(|| self.body.clone())
    }

    fn error(&self) -> Option<String> {
        error_in(&serde_json::from_str(&self.body).ok()?)
    }

    /// Fails if the reply is an error. vLLM also sends errors under HTTP 200, such as for a route
    /// that the model does not serve.
    pub fn check_success(&self) -> Result<(), Problem> {
        let status = self.status.as_u16();
        match self.error() {
            // Only a refusal quotes the request back, so this one is shown in private checks too.
            Some(error) if self.status.is_server_error() => {
                Err(Problem::server_error(format!("HTTP {status}: {error}")))
            }
            _ if !self.status.is_success() => {
                Err(Problem::server_error(format!("HTTP {status}")).quoting(self.message()))
            }
            Some(error) => {
                Err(Problem::server_error(format!("an error under HTTP {status}")).quoting(error))
            }
            None => Ok(()),
        }
    }

    /// Fails if the server gave up on one of the reply's choices.
    pub fn check_finished(&self) -> Result<(), Problem> {
        match serde_json::from_str(&self.body) {
            Ok(json) => check_finish_reasons(&json),
            Err(_) => Ok(()),
        }
    }

    /// Reads the answer. `may_be_text` is for `response_format = "text"`, which only some versions
    /// obey.
    pub fn answer(&self, may_be_text: bool) -> Result<Answer, Problem> {
        self.check_success()?;
        let mut answer = Answer::default();
        match serde_json::from_str::<Value>(&self.body) {
            Ok(json) if answer.add(&json) => check_finish_reasons(&json).map(|()| answer),
            Ok(Value::String(text)) if may_be_text => Ok(Answer::of_text(text)),
            _ if may_be_text && !self.is_json => Ok(Answer::of_text(&self.body)),
            _ => Err(Problem::garbage("the reply holds no answer").quoting(&self.body)),
        }
    }

    /// Returns the body of a reply that is no error.
    pub fn json(&self) -> Result<Value, Problem> {
        self.check_success()?;
        serde_json::from_str(&self.body)
            .map_err(|_| Problem::garbage("the reply is not JSON").quoting(self.body.trim()))
    }

    /// Adds the keys and types of the body, or of each frame. A body that is not JSON has none.
    pub fn add_shape_to(&self, known: &mut ReplyShape) {
        if let Ok(json) = serde_json::from_str(&self.body) {
            return shape::add(known, "", &json);
        }
        for frame in self.frames().filter_map(|(data, _)| serde_json::from_str(data).ok()) {
            shape::add(known, shape::STREAM, &frame);
        }
    }

    pub fn is_stream(&self) -> bool {
        self.frames().next().is_some()
    }

    /// Returns the data of each server-sent event, and where in the body it ends.
    fn frames(&self) -> impl Iterator<Item = (&str, usize)> {
        let mut end = 0;
        self.body.split_inclusive('\n').filter_map(move |line| {
            end += line.len();
            Some((line.strip_prefix("data:")?.trim(), end))
        })
    }

    /// Joins the frames, and notes when its tokens came. Long audio has a `finish_reason` for
    /// each window, so only `[DONE]` ends a stream.
    pub fn streamed_answer(&mut self, needs_done: bool) -> Result<Answer, Problem> {
        self.check_success()?;
        if !self.is_stream() {
            return Err(Problem::garbage("the reply is not a stream").quoting(&self.body));
        }
        let (mut answer, mut first_token_end, mut done) = (Answer::default(), None, false);
        let mut last_token_end = None;
        for (data, end) in self.frames().filter(|(data, _)| !data.is_empty()) {
            done = data == "[DONE]";
            if done {
                break;
            }
            let frame = serde_json::from_str(data)
                .map_err(|_| Problem::garbage("a frame is not JSON").quoting(data))?;
            if let Some(error) = error_in(&frame) {
                return Err(Problem::server_error("the server sent an error frame").quoting(error));
            }
            answer.add(&frame);
            check_finish_reasons(&frame).map_err(|problem| problem.quoting(answer.to_string()))?;
            last_token_end = frame["choices"].get(0).map(|_| end).or(last_token_end);
            first_token_end = first_token_end.or(answer.has_begun().then_some(end));
        }
        if needs_done && !done {
            return Err(
                Problem::garbage("the stream ended without [DONE]").quoting(answer.to_string())
            );
        }
        let arrival = |end: Option<usize>| {
            end.and_then(|end| self.arrivals.iter().find(|(length, _)| *length >= end))
                .map(|(_, seconds)| *seconds)
        };
        self.timing.first_token_seconds = arrival(first_token_end);
        self.timing.last_token_seconds = arrival(last_token_end);
        Ok(answer)
    }
}

/// vLLM sends what it has under HTTP 200 when the engine fails or aborts a request.
pub fn check_finish_reasons(json: &Value) -> Result<(), Problem> {
    let choices = json["choices"].as_array().map_or(&[][..], Vec::as_slice);
    for choice in choices.iter().chain([json]) {
        if let Some(reason @ ("error" | "abort")) = choice["finish_reason"].as_str() {
            let summary =
                format!("the server gave up on the answer, with finish_reason \"{reason}\"");
            return Err(Problem { server_error: true, ..Problem::garbage(summary) });
        }
    }
    Ok(())
}

/// Errors are `{"error": {"message": ..}}`, `{"error": ".."}`, or, before vLLM 0.10,
/// `{"object": "error", "message": ..}`.
pub fn error_in(json: &Value) -> Option<String> {
    let error = match json.get("error") {
        Some(error) if !error.is_null() => error,
        _ if json["object"] == "error" || json["type"] == "error" => json,
        _ if json["type"] == "response.failed" => json.pointer("/response/error").unwrap_or(json),
        _ => return None,
    };
    let message = error.get("message").unwrap_or(error);
    Some(message.as_str().map_or_else(|| message.to_string(), str::to_owned))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(status: u16, body: &str) -> Reply {
        let status = StatusCode::from_u16(status).unwrap();
        Reply { status, is_json: true, body: body.to_owned(), ..Reply::default() }
    }

    #[test]
    fn every_shape_of_error_gives_the_servers_own_words() {
        for (status, body, expected) in [
            (
                500,
                r#"{"error":{"message":"Format not recognised.","code":500}}"#,
                "HTTP 500: Format not recognised.",
            ),
            (400, r#"{"object":"error","message":"too long"}"#, "HTTP 400: too long"),
            (401, r#"{"error":"Unauthorized"}"#, "HTTP 401: Unauthorized"),
            (500, "Internal Server Error", "HTTP 500: Internal Server Error"),
            (
                200,
                r#"{"error":{"message":"no Chat API","code":400}}"#,
                "an error under HTTP 200: no Chat API",
            ),
            (200, "<html>", "the reply holds no answer: <html>"),
            (200, r#"{"choices":[]}"#, r#"the reply holds no answer: {"choices":[]}"#),
        ] {
            assert_eq!(reply(status, body).answer(false).unwrap_err().describe(false), expected);
        }
    }

    #[test]
    fn a_stream_runs_past_finish_reasons_and_times_its_first_real_token() {
        let opening =
            "data: {\"choices\":[{\"delta\":{\"role\":\"assistant\",\"content\":\"\"}}]}\r\n\r\n";
        let word =
            "data:{\"choices\":[{\"delta\":{\"content\":\" He\"},\"finish_reason\":\"stop\"}]}\n\n";
        let body = format!(
            "{opening}: ping\n\n{word}{word}data: {{\"choices\":[],\"usage\":{{}}}}\n\ndata: [DONE]\n\n"
        );
        let mut reply =
            Reply { arrivals: vec![(opening.len(), 0.1), (body.len(), 0.7)], ..reply(200, &body) };
        assert_eq!(reply.streamed_answer(true).unwrap().text, " He He");
        assert_eq!(reply.timing.first_token_seconds, Some(0.7));
    }

    #[test]
    fn an_answer_that_the_server_gave_up_on_fails_however_right_it_is() {
        for (reason, fails) in
            [("error", true), ("abort", true), ("stop", false), ("length", false)]
        {
            let json = serde_json::json!({"choices": [
                {"index": 0, "text": "Paris", "finish_reason": "stop"},
                {"index": 1, "text": "Paris", "finish_reason": reason},
            ]});
            assert_eq!(reply(200, &json.to_string()).answer(false).is_err(), fails, "{reason}");
            let stream = format!("data: {json}\n\ndata: [DONE]\n\n");
            assert_eq!(reply(200, &stream).streamed_answer(true).is_err(), fails, "{reason}");
        }
    }

    #[test]
    fn a_stream_that_breaks_is_no_answer() {
        for (body, expected) in [
            ("data: {\"error\":{\"message\":\"dead\"}}\n\ndata: [DONE]\n\n", "error frame: dead"),
            ("data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\n", "without [DONE]"),
            ("data: {\"choi", "not JSON"),
            ("{\"text\":\"a\"}", "not a stream"),
        ] {
            assert!(
                reply(200, body)
                    .streamed_answer(true)
                    .unwrap_err()
                    .describe(false)
                    .contains(expected)
            );
        }
    }
}

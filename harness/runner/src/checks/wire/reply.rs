//! An HTTP reply, and the answer or the error in it.

use judge::answers::shape;
use judge::rules::{Answer, Problem, Timing};
use model::ReplyShape;
use reqwest::StatusCode;
use serde_json::Value;

use super::events::{
    EventReader, assemble, check_finish_reasons, error_in, has_content, parse_frame,
};

/// A reply that holds an answer.
#[derive(Debug, Default)]
pub struct Received {
    pub answer: Answer,
    /// The keys and types of the body, or of its frames.
    pub shape: ReplyShape,
    pub reply: Reply,
}

#[derive(Debug, Default)]
pub struct Reply {
    pub status: StatusCode,
    pub content_type: String,
    pub body: String,
    /// Each entry is the body's length so far, and the seconds since the request was sent.
    pub arrivals: Vec<(usize, f64)>,
    pub timing: Timing,
}

impl Reply {
    /// Returns the body as JSON if it is that, and else as one text.
    fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| self.body.as_str().into())
    }

    /// Returns the server's message if the body is an error, or else the whole body.
    pub fn message(&self) -> String {
        error_in(&self.json()).unwrap_or_else(|| self.body.clone())
    }

    /// Returns the body, and fails if the reply is an error. vLLM also sends errors under HTTP 200,
    /// such as for a route that the model does not serve.
    pub fn check_success(&self) -> Result<Value, Problem> {
        let status = self.status.as_u16();
        if !self.status.is_success() {
            let problem = Problem::server_error(format!("HTTP {status}")).quoting(self.message());
            return Err(Problem { refused: self.status.is_client_error(), ..problem });
        }
        let body = self.json();
        let Some(error) = error_in(&body) else { return Ok(body) };
        let problem = Problem::server_error(format!("an error under HTTP {status}"));
        let code = body["error"]["code"].as_u64().or(body["code"].as_u64());
        Err(Problem { refused: code.is_some_and(|it| it / 100 == 4), ..problem.quoting(error) })
    }

    pub fn is_stream(&self) -> bool {
        self.body.lines().any(|line| line.starts_with("data:"))
    }

    pub fn frames(&self) -> Vec<Value> {
        let (mut events, mut rest) = (EventReader::default(), self.body.as_bytes());
        std::iter::from_fn(|| events.next(&mut rest).ok()??.parse().ok()).collect()
    }

    pub fn read_any(self) -> Received {
        let json = self.json();
        self.with_body(json)
    }

    fn with_body(self, json: Value) -> Received {
        let mut shape = ReplyShape::new();
        shape::add(&mut shape, "", &json);
        Received { answer: Answer::of_reply(json), shape, reply: self }
    }

    /// Fails if the reply is an error, or if the server gave up on one of its choices.
    pub fn read_success(self) -> Result<Received, Problem> {
        let json = self.check_success()?;
        let received = self.with_body(json);
        check_finish_reasons(&received.answer.reply)?;
        Ok(received)
    }

    pub fn read_json(self) -> Result<Received, Problem> {
        let received = self.read_success()?;
        if received.answer.reply.is_string() {
            return Err(
                Problem::garbage("the reply is not JSON").quoting(received.reply.body.trim())
            );
        }
        Ok(received)
    }

    /// Reads a chat, a completion or a transcript. `may_be_text` is for `response_format = "text"`, which
    /// only some versions obey.
    pub fn read_generated(self, may_be_text: bool) -> Result<Received, Problem> {
        let mut received = self.read_success()?;
        let Received { answer, reply, .. } = &mut received;
        if may_be_text
            && !answer.is_generated()
            && (answer.reply.is_string() || !reply.content_type.contains("json"))
        {
            *answer = Answer::of_text(answer.reply.as_str().unwrap_or(&reply.body));
        }
        if !answer.is_generated() {
            return Err(Problem::garbage("the reply holds no answer").quoting(&reply.body));
        }
        Ok(received)
    }

    /// Joins the frames, and notes when its tokens came.
    pub fn read_stream(mut self, needs_done: bool) -> Result<Received, Problem> {
        self.check_success()?;
        let (mut events, mut whole, mut shape) =
            (EventReader::default(), Value::Null, ReplyShape::new());
        // The last frame counts even without its closing blank line.
        let body = format!("{}\n\n", self.body);
        let mut rest = body.as_bytes();
        while let Some(data) = events.next(&mut rest)? {
            let frame = parse_frame(&data)?;
            let end = (body.len() - rest.len()).min(self.body.len());
            let arrival =
                self.arrivals.get(self.arrivals.partition_point(|(length, _)| *length < end));
            if let Some(choice) = frame["choices"].get(0) {
                self.timing.last_token_seconds = arrival.map(|(_, seconds)| *seconds);
                if has_content(choice) && self.timing.first_token_seconds.is_none() {
                    self.timing.first_token_seconds = self.timing.last_token_seconds;
                }
            }
            shape::add(&mut shape, shape::STREAM, &frame);
            assemble(&mut whole, frame);
        }
        let answer = Answer::of_reply(whole);
        if !events.has_frames {
            return Err(Problem::garbage("the reply is not a stream").quoting(&self.body));
        }
        if needs_done && !events.is_done {
            return Err(
                Problem::garbage("the stream ended without [DONE]").quoting(answer.to_string())
            );
        }
        Ok(Received { answer, shape, reply: self })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(status: u16, body: &str) -> Reply {
        let status = StatusCode::from_u16(status).unwrap();
        Reply {
            status,
            content_type: "application/json".to_owned(),
            body: body.to_owned(),
            ..Reply::default()
        }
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
            assert_eq!(
                reply(status, body).read_generated(false).unwrap_err().describe(false),
                expected
            );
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
        let reply =
            Reply { arrivals: vec![(opening.len(), 0.1), (body.len(), 0.7)], ..reply(200, &body) };
        let Received { answer, reply, .. } = reply.read_stream(true).unwrap();
        assert_eq!(answer.text, " He He");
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
            assert_eq!(
                reply(200, &json.to_string()).read_generated(false).is_err(),
                fails,
                "{reason}"
            );
            let stream = format!("data: {json}\n\ndata: [DONE]\n\n");
            assert_eq!(reply(200, &stream).read_stream(true).is_err(), fails, "{reason}");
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
                reply(200, body).read_stream(true).unwrap_err().describe(false).contains(expected)
            );
        }
    }
}

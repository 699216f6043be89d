//! A server in this process, and a session against it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use judge::{JudgedCase, judge_case};
use model::support::secrets::Secrets;
use model::{
    CapturedLog, CaseAnswers, CheckResult, CheckRun, Expectations, Latency, LoadStep, Observation,
    ServerRun, Tolerances,
};
use suite::{Check, CheckSpec};

use crate::checks::{Begun, PreparedCheck, Session, SessionConfig};

pub const PATIENT: Duration = Duration::from_secs(120);

/// The status and the body, or `None` to never reply.
pub type Response = Option<(u16, String)>;

pub struct Server {
    address: SocketAddr,
    has_ended: Arc<AtomicBool>,
}

impl Server {
    /// `handler` gets the path and the body of each request of a check.
    pub fn start(handler: impl Fn(&str, &str) -> Response + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { address: listener.local_addr().unwrap(), has_ended: Arc::default() };
        let (handler, has_ended) = (Arc::new(handler), server.has_ended.clone());
        std::thread::spawn(move || {
            let sockets = listener.incoming().flatten();
            for socket in sockets.take_while(|_| !has_ended.load(Ordering::SeqCst)) {
                let handler = handler.clone();
                std::thread::spawn(move || respond(socket, &*handler));
            }
        });
        server
    }

    /// `earlier_answers` are OLD's, or the baseline's.
    pub async fn session(
        &self,
        earlier_answers: CaseAnswers,
        request_timeout: Duration,
    ) -> Session {
        let config = SessionConfig {
            base_url: format!("http://{}", self.address),
            headers: Default::default(),
            api_key: None,
            model: None,
            required_aliases: None,
            request_timeout,
            has_dummy_weights: false,
            earlier_answers,
            wer: Tolerances::default().wer,
            secrets: Secrets::default(),
        };
        // A short time limit is meant for the check, and a busy machine may miss it here too.
        for _ in 0..100 {
            if let Ok(session) = Session::open(config.clone()).await {
                return session;
            }
        }
        panic!("the server lists no model");
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.has_ended.store(true, Ordering::SeqCst);
        // The listener notices only when it has a connection.
        let _ = TcpStream::connect(self.address);
    }
}

fn respond(mut socket: TcpStream, handler: &dyn Fn(&str, &str) -> Response) -> std::io::Result<()> {
    let mut reader = BufReader::new(socket.try_clone()?);
    let mut head = String::new();
    while reader.read_line(&mut head)? > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let response = match head.split(' ').nth(1).unwrap_or_default() {
        "/v1/models" => Some((200, r#"{"data": [{"id": "m"}]}"#.to_owned())),
        "/openapi.json" => Some((404, String::new())),
        path => handler(path, &String::from_utf8_lossy(&body)),
    };
    let Some((status, text)) = response else { return reader.read_to_end(&mut body).map(drop) };
    let head =
        format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}", text.len());
    socket.write_all(format!("{head}\r\n\r\n{text}").as_bytes())
}

/// The checks of a case, and the folder that their files are in.
pub struct Prepared {
    pub checks: Vec<PreparedCheck>,
    specs: Vec<Check>,
    pub folder: tempfile::TempDir,
}

/// Prepares the checks in `tables`. Each of the `clips` lies beside them, with a sound of its own.
pub fn prepared(tables: &str, clips: &[&str]) -> Prepared {
    let folder = tempfile::tempdir().unwrap();
    let format = hound::WavSpec {
        channels: 1,
        sample_rate: 16_000,
        bits_per_sample: 16,
        sample_format: hound::SampleFormat::Int,
    };
    for (sample, name) in (1_i16..).zip(clips) {
        let mut clip = hound::WavWriter::create(folder.path().join(name), format).unwrap();
        (0..160).for_each(|_| clip.write_sample(sample).unwrap());
    }
    let case = format!("engine.url = 'http://127.0.0.1:1'\n{tables}");
    std::fs::write(folder.path().join("a.toml"), case).unwrap();
    let (mut suite, diagnostics) = suite::load(folder.path()).unwrap();
    assert!(diagnostics.is_empty(), "{diagnostics:?}");
    let specs = suite.cases.remove(0).checks;
    Prepared {
        checks: crate::checks::prepare(&specs, &mut Default::default()).unwrap(),
        specs,
        folder,
    }
}

impl Prepared {
    /// Runs the checks as the executor does.
    pub async fn run(&self, session: &Session) -> Vec<CheckResult> {
        let mut results = Vec::new();
        for (check, written) in self.checks.iter().zip(&self.specs) {
            results.push(match (session.begin(check), &written.spec) {
                (Begun::Asking(mut asking), _) => {
                    if asking.ask().await {
                        asking.follow_up().await;
                    }
                    asking.finish().await
                }
                (Begun::Load(mut load), CheckSpec::Load(spec)) => {
                    while let Some(step) = load.next_step() {
                        load.warm_up(&step).await;
                        while !step.is_over() {
                            load.measure(&step).await;
                        }
                        // How busy this machine is must decide no test.
                        load.record(&step, LoadStep { speed_not_judged: None, ..step.figures() });
                    }
                    load.finish(&spec.limits, Vec::new()).await
                }
                _ => unreachable!(),
            });
        }
        results
    }

    /// Runs the checks on `server`, which is NEW if there is an `old`, and judges them without their times.
    pub async fn judged_on(&self, server: &Server, old: Option<&JudgedCase>) -> JudgedCase {
        let earlier_answers = old.map(|old| old.answers.clone()).unwrap_or_default();
        let mut results = self.run(&server.session(earlier_answers, PATIENT).await).await;
        results.iter_mut().for_each(|result| result.latency = Latency::default());
        judged(results, None)
    }
}

/// Judges one side of a comparison.
pub fn judged(results: Vec<CheckResult>, log: Option<CapturedLog>) -> JudgedCase {
    let mut judged = judge_case(&observed(results.clone(), log), None, &[], &Secrets::default());
    // The store reads these from their own file.
    for (check, result) in judged.result.checks.iter_mut().zip(results) {
        check.recorded = result.recorded;
    }
    judged
}

fn observed(results: Vec<CheckResult>, log: Option<CapturedLog>) -> Observation {
    let expectations = Expectations { check_count: results.len(), ..Expectations::default() };
    let checks =
        results.into_iter().map(|result| CheckRun { result, ..CheckRun::default() }).collect();
    Observation {
        name: "a".to_owned(),
        file: "a.toml".into(),
        expectations,
        gpus: Vec::new(),
        build: None,
        setup: Default::default(),
        seconds: 0.0,
        timings: Default::default(),
        notes: Vec::new(),
        private_texts: Vec::new(),
        run: Ok(ServerRun {
            is_ours: true,
            became_ready: true,
            log,
            checks,
            ..ServerRun::default()
        }),
    }
}

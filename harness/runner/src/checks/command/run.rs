//! One run of a `[[command]]`, from its start to its result.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use judge::rules::Problem;
use model::support::files::write_atomically;
use model::support::hash;
use model::support::text::{count, duration, one_line};
use model::{CheckAnswers, CheckResult, Claim, Subject, TestResult, pattern};
use regex::Regex;
use tokio::io::AsyncReadExt;

use super::CommandPlan;
use super::results::{self, CommandResults};
use crate::checks::output::CheckOutput;
use crate::checks::prepared::PreparedCheck;
use crate::checks::wire::call::Call;
use crate::checks::wire::{Connection, machine_fault};
use crate::support::clock::{self, Stopwatch};
use crate::support::metrics::{self, PROMPT_TOKENS};
use crate::support::process::ProcessGroup;
use crate::support::scratch::Scratch;

/// This much of the end of a command's output is kept.
const OUTPUT_BYTES: usize = 1 << 20;
/// A shell exits with these if it cannot run a program, or cannot find it.
const NOT_RUNNABLE: [i32; 2] = [126, 127];
/// A shell adds the signal's number to this.
const KILLED_BY_A_SIGNAL: i32 = 128;

/// Returns the end of a command's output. A wrapper such as `make` always prints the same last
/// line, so up to two earlier lines that mention a failure are added.
fn last_words(output: &str) -> String {
    static FAILURE: LazyLock<Regex> = pattern!(r"(?i)fail|error");
    let mut lines = output.lines().rev().filter(|line| !line.trim().is_empty());
    let last = lines.next();
    let picked = last.into_iter().chain(lines.filter(|line| FAILURE.is_match(line)).take(2));
    let mut picked: Vec<_> = picked.map(|line| one_line(line, 120)).collect();
    picked.reverse();
    picked.join(" | ")
}

/// It keeps its output when its future is dropped, as it is when the server dies.
pub struct CommandRun<'a> {
    server: &'a Connection,
    check: &'a PreparedCheck,
    plan: &'a CommandPlan,
    started: Stopwatch,
    output: Vec<u8>,
    results: CommandResults,
    model_worked: bool,
    problem: Option<Problem>,
}

impl<'a> CommandRun<'a> {
    pub(in crate::checks) fn new(
        server: &'a Connection,
        check: &'a PreparedCheck,
        plan: &'a CommandPlan,
    ) -> Self {
        let problem = Some(Problem::broken_connection("the command was ended early"));
        let (output, results) = Default::default();
        Self {
            server,
            check,
            plan,
            started: Stopwatch::start(),
            output,
            results,
            model_worked: false,
            problem,
        }
    }

    pub async fn run(&mut self) {
        let tokens_before = self.prompt_tokens().await;
        self.problem = self.run_to_end().await.unwrap_or_else(|error| Some(machine_fault(error)));
        // A gateway may hide the counters, and then only the command's own results show that it asked anything.
        self.model_worked = match tokens_before.zip(self.prompt_tokens().await) {
            Some((before, after)) => after > before,
            None => !self.results.tests.is_empty() || !self.results.scores.is_empty(),
        };
    }

    async fn prompt_tokens(&self) -> Option<f64> {
        let reply = self.server.client.send(&Call::get("/metrics")).await.ok()?;
        metrics::total(&reply.body, PROMPT_TOKENS)
    }

    async fn run_to_end(&mut self) -> Result<Option<Problem>> {
        let out = Scratch::new()?;
        let (mut processes, mut pipe) =
            ProcessGroup::spawn(self.plan.shell(self.server, out.path()))?;
        let timeout = self.plan.timeout;
        let end = async {
            let status = clock::timeout(timeout, processes.exited()).await;
            // What it left running would hold the pipe open.
            processes.end(Duration::ZERO).await;
            status
        };
        let read = async {
            while pipe.read_buf(&mut self.output).await.is_ok_and(|length| length > 0) {
                if self.output.len() > 3 * OUTPUT_BYTES {
                    self.output.drain(..self.output.len() - 2 * OUTPUT_BYTES);
                }
            }
        };
        let Some(status) = tokio::join!(end, read).0.transpose()? else {
            let limit = duration(timeout.as_secs_f64());
            return Ok(Some(Problem::timed_out(format!(
                "the command did not end within {limit} (its `timeout`)"
            ))));
        };
        self.results = match results::read(out.path()) {
            Ok(results) => results,
            Err(error) => return Ok(Some(Problem::garbage(format!("{error:#}")))),
        };
        let failed = self.results.tests.iter().filter(|test| test.failure.is_some()).count();
        let said = last_words(&self.masked_output());
        Ok(match status.code() {
            Some(code) if NOT_RUNNABLE.contains(&code) => Some(
                Problem::machine_fault(
                    "a program of the command is missing; install it, or correct `run`",
                )
                .quoting(said),
            ),
            // A test that is known to fail must not hide that the command crashed.
            Some(..KILLED_BY_A_SIGNAL) if failed > 0 => Some(Problem::wrong_answer(format!(
                "{failed} of {} failed",
                count(self.results.tests.len(), "test")
            ))),
            Some(0) => None,
            _ => Some(Problem::garbage(format!("the command ended with {status}")).quoting(said)),
        })
    }

    /// Masks before it cuts, or half of a secret could get out.
    fn masked_output(&self) -> String {
        let masked = self.server.secrets.mask(&String::from_utf8_lossy(&self.output));
        let start = masked.len().saturating_sub(OUTPUT_BYTES);
        match (start..).find(|&at| masked.is_char_boundary(at)) {
            Some(start @ 1..) => format!("(the start is left out)\n{}", &masked[start..]),
            _ => masked,
        }
    }

    /// Writes the command's output to `log`.
    pub fn finish(self, log: &Path) -> CheckResult {
        let (output, secrets) = (self.masked_output(), &self.server.secrets);
        let unsaved = write_atomically(log, &output).err().map(machine_fault);
        let problem = self.problem.or(unsaved);
        let lines: Vec<&str> = output.lines().collect();
        let actual = match &problem {
            Some(_) => lines[lines.len().saturating_sub(3)..].join("\n"),
            None => self.results.summary(),
        };
        let (client, mut not_checked) = (&self.server.client, Vec::new());
        if self.model_worked && client.first_request().is_none() {
            client.note_first_request(Duration::ZERO);
            let why = "a command sent it; put another check before that, to have it timed";
            not_checked.push(Claim::left_out(Subject::Figure, "first request", why));
        }
        if self.results.has_skipped_tests && self.results.tests.is_empty() {
            let name = format!("the tests of {}", self.check.name());
            not_checked.push(Claim::not_checked(Subject::Check, name, "all of them were skipped"));
        }
        let scores =
            self.results.scores.into_iter().map(|(name, score)| (secrets.mask(&name), score));
        let found = CheckOutput {
            actual: Some(actual),
            not_checked,
            recorded: Some(CheckAnswers {
                name: self.check.name().to_owned(),
                request: hash::key([secrets.mask(&self.plan.line)]),
                scores: Some(scores.collect()),
                ..CheckAnswers::default()
            }),
            problem,
            ..CheckOutput::default()
        };
        let brief = |text: &String| one_line(&secrets.mask(text), 300);
        let tests: Vec<_> = self
            .results
            .tests
            .iter()
            .map(|it| TestResult {
                name: secrets.mask(&it.name),
                failure: it.failure.as_ref().map(brief),
            })
            .collect();
        let result = found.into_result(self.check, self.started.elapsed(), secrets);
        let model_answered =
            self.model_worked && (result.passed || tests.iter().any(|it| it.failure.is_none()));
        CheckResult {
            tests,
            model_answered,
            output_file: log.file_name().map(PathBuf::from),
            ..result
        }
    }
}

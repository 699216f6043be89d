//! `[[command]]`: runs the user's own tests against the server.

mod results;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use judge::rules::{AnswerRules, Problem};
use model::support::files::write_atomically;
use model::support::hash;
use model::support::text::{count, duration, one_line};
use model::{CheckAnswers, CheckResult, TestResult};
use results::CommandResults;
use shell_words::quote;
use suite::TextOr;
use suite::checks::Command;
use tokio::io::AsyncReadExt;

use super::inputs::validator::Validator;
use super::output::CheckOutput;
use super::prepared::{CheckDraft, Plan, PreparedCheck};
use super::wire::Connection;
use super::wire::call::Call;
use crate::support::clock::{self, Stopwatch};
use crate::support::http::leads_to_this_machine;
use crate::support::metrics::{self, PROMPT_TOKENS};
use crate::support::process::ProcessGroup;
use crate::support::scratch::Scratch;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// This much of the end of a command's output is kept.
const OUTPUT_BYTES: usize = 1 << 20;
/// A shell exits with these if it cannot run a program, or cannot find it.
const NOT_RUNNABLE: [i32; 2] = [126, 127];
/// OpenAI's clients insist on a key, and the user's real one must not reach the server.
const NO_KEY: &str = "EMPTY";

#[derive(Debug)]
pub struct CommandPlan {
    line: String,
    folder: PathBuf,
    pub timeout: Duration,
}

pub fn prepare(validator: &mut Validator, spec: &Command) -> CheckDraft {
    let line = match &spec.run {
        TextOr::Text(line) => line.trim().to_owned(),
        TextOr::Other(words) => shell_words::join(words),
    };
    if line.is_empty() || line.contains('\0') {
        validator.reject("run", "`run` is no command", "write one such as \"pytest tests\"");
    }
    let program = line.split_whitespace().find(|word| !word.contains('=')).unwrap_or_default();
    let default_name =
        format!("command {}", one_line(program.rsplit('/').next().unwrap_or(program), 40));
    let plan = CommandPlan {
        line,
        folder: validator.path(Path::new(".")),
        timeout: spec.timeout.map_or(DEFAULT_TIMEOUT, |it| it.0),
    };
    CheckDraft {
        given_name: spec.name.clone(),
        default_name,
        plan: Plan::Command(Arc::new(plan)),
        rules: AnswerRules::default(),
    }
}

impl CommandPlan {
    /// Returns a shell command that runs it against `$BASE_URL`.
    pub fn reproduce(&self, model: &str) -> String {
        let variables = format!(
            r#"OPENAI_BASE_URL="$BASE_URL/v1" OPENAI_API_KEY="${{API_KEY:-{NO_KEY}}}" WARMCHECK_MODEL={}"#,
            quote(model)
        );
        let (folder, line) = (self.folder.to_string_lossy(), self.line.replace("{out}", "/tmp"));
        format!("(cd {} && {variables} sh -c {})", quote(&folder), quote(&line))
    }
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
    pub(super) fn new(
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
        self.problem = self
            .run_to_end()
            .await
            .unwrap_or_else(|error| Some(Problem::machine_fault(format!("{error:#}"))));
        // A gateway may hide the counters, and then only the command's own results show that it asked anything.
        self.model_worked = match tokens_before.zip(self.prompt_tokens().await) {
            Some((before, after)) => after > before,
            None => !self.results.tests.is_empty() || !self.results.scores.is_empty(),
        };
        if self.model_worked {
            // No later request is the first after boot.
            self.server.client.note_first_request(Duration::ZERO);
        }
    }

    async fn prompt_tokens(&self) -> Option<f64> {
        metrics::total(
            &self.server.client.send(&Call::get("/metrics")).await.ok()?.body,
            PROMPT_TOKENS,
        )
    }

    async fn run_to_end(&mut self) -> Result<Option<Problem>> {
        let out = Scratch::new()?;
        let (mut processes, mut pipe) = ProcessGroup::spawn(self.command(out.path()))?;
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
        let output = self.masked_output();
        let last_line =
            one_line(output.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default(), 200);
        Ok(match status.code() {
            Some(code) if NOT_RUNNABLE.contains(&code) => Some(
                Problem::machine_fault(
                    "a program of the command is missing; install it, or correct `run`",
                )
                .quoting(last_line),
            ),
            _ if failed > 0 => Some(Problem::wrong_answer(format!(
                "{failed} of {} failed",
                count(self.results.tests.len(), "test")
            ))),
            Some(0) => None,
            _ => Some(
                Problem::garbage(format!("the command ended with {status}")).quoting(last_line),
            ),
        })
    }

    fn command(&self, out: &Path) -> tokio::process::Command {
        let client = &self.server.client;
        let mut command = tokio::process::Command::new("/bin/sh");
        command.arg("-c").arg(self.plan.line.replace("{out}", &quote(&out.to_string_lossy())));
        command.current_dir(&self.plan.folder).env("WARMCHECK_MODEL", &self.server.model);
        command.env("OPENAI_BASE_URL", format!("{}/v1", client.base_url()));
        command.env("OPENAI_API_KEY", client.api_key().as_deref().unwrap_or(NO_KEY));
        if !client.headers.is_empty() {
            command.env("OPENAI_CUSTOM_HEADERS", Vec::from_iter(client.headers.lines()).join("\n"));
        }
        if leads_to_this_machine(client.base_url()) {
            let others =
                std::env::var("no_proxy").or(std::env::var("NO_PROXY")).unwrap_or_default();
            command.envs(
                ["no_proxy", "NO_PROXY"]
                    .map(|name| (name, format!("127.0.0.1,localhost,{others}"))),
            );
        }
        command
    }

    /// Masks before it cuts, or half of a secret could get out.
    fn masked_output(&self) -> String {
        let masked = self.server.secrets.mask(&String::from_utf8_lossy(&self.output));
        match masked.len().checked_sub(OUTPUT_BYTES) {
            Some(start) => {
                format!("(the start is left out)\n{}", &masked[masked.ceil_char_boundary(start)..])
            }
            None => masked,
        }
    }

    /// Writes the command's output to `log`.
    pub fn finish(self, log: &Path) -> CheckResult {
        let (output, secrets) = (self.masked_output(), &self.server.secrets);
        let unsaved = write_atomically(log, &output)
            .err()
            .map(|error| Problem::machine_fault(format!("{error:#}")));
        let problem = self.problem.or(unsaved);
        let last_lines: Vec<&str> = output.lines().rev().take(3).collect();
        let scores =
            self.results.scores.into_iter().map(|(name, score)| (secrets.mask(&name), score));
        let found = CheckOutput {
            actual: problem
                .as_ref()
                .map(|_| Vec::from_iter(last_lines.into_iter().rev()).join("\n")),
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

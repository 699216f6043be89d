//! Builds the log, the answers and the expectations of a row, with no server.

use super::*;

pub fn line(level: &str, text: &str) -> String {
    let at = text.len();
    text.lines().map(|line| format!("{level} 01-02 03:04:05 [x.py:{at}] {line}\n")).collect()
}

pub fn traceback(exception: &str) -> String {
    format!(
        "Traceback (most recent call last):\n  File \"/vllm/a.py\", line 1, in f\n    g()\n{exception}\n"
    )
}

/// An error that the server survives.
pub fn error(exception: &str) -> String {
    line("ERROR", &format!("A step failed\n{}", traceback(exception)))
}

pub fn chained(first: &str, second: &str) -> String {
    let link = "\nDuring handling of the above exception, another exception occurred:\n\n";
    line("ERROR", &format!("A step failed\n{}{link}{}", traceback(first), traceback(second)))
}

pub fn fatal(exception: &str) -> String {
    line("ERROR", &format!("EngineCore failed to start.\n{}", traceback(exception)))
}

pub fn kv(tokens: u32, cache: &str) -> String {
    let compiling = if cache == "warm" {
        "Directly load the compiled graph"
    } else {
        "Compiling a graph for shape 1"
    };
    line("INFO", compiling) + &line("INFO", &format!("GPU KV cache size: {tokens} tokens"))
}

pub fn passing() -> CheckResult {
    CheckResult { passed: true, ..CheckResult::default() }
}

pub fn failing(kind: CheckFailure) -> CheckResult {
    CheckResult {
        failure_kind: Some(kind),
        problem: Some(format!("{kind:?}")),
        server_error: kind == CheckFailure::Error,
        unanswered: kind == CheckFailure::TimedOut,
        ..CheckResult::default()
    }
}

pub fn refused(message: &str) -> CheckResult {
    CheckResult { refusal: Some(message.to_owned()), ..passing() }
}

pub fn expected(pattern: &str) -> ExpectedError {
    serde_json::from_value(serde_json::json!({ "match": pattern, "reason": "r" })).unwrap()
}

/// A healthy server and its case, to be changed one step at a time.
#[derive(Clone, Default)]
pub struct Scene {
    pub boot_log: String,
    pub checks: Vec<(CheckResult, String)>,
    pub failure: Option<ServerFailure>,
    pub never_ready: bool,
    pub expectations: Expectations,
    pub baseline: Baseline,
    pub secret: String,
    pub edit: Option<fn(&mut ServerRun)>,
}

pub fn boots(log: impl Into<String>) -> Scene {
    Scene { boot_log: log.into(), ..Scene::default() }
}

pub fn healthy() -> Scene {
    boots("").check(passing(), "")
}

pub fn dies_at_boot(log: String) -> Scene {
    Scene { never_ready: true, ..boots(log).then(ServerFailure::Exited(ServerExit::Status(1))) }
}

impl Scene {
    pub fn check(mut self, result: CheckResult, log: impl Into<String>) -> Self {
        let name = format!("check {}", self.checks.len() + 1);
        self.checks.push((CheckResult { name, ..result }, log.into()));
        self.expectations.check_count += 1;
        self
    }

    pub fn then(self, failure: ServerFailure) -> Self {
        Self { failure: Some(failure), ..self }
    }

    pub fn allow(mut self, pattern: &str) -> Self {
        self.expectations.allow.push(expected(pattern));
        self
    }

    pub fn known(mut self, pattern: &str) -> Self {
        self.expectations.known_failure = Some(expected(pattern));
        self
    }

    pub fn reporting_warnings(mut self) -> Self {
        self.expectations.new_warnings = NewWarnings::Report;
        self
    }

    pub fn locked(mut self) -> Self {
        self.baseline.locked = true;
        self
    }

    pub fn after(mut self, accepted: Scene) -> Self {
        self.baseline.stored = accepted.judge().candidate;
        assert!(self.baseline.stored.is_some());
        self
    }

    pub fn secret(self, secret: &str) -> Self {
        Self { secret: secret.to_owned(), ..self }
    }

    pub fn with(self, edit: fn(&mut ServerRun)) -> Self {
        Self { edit: Some(edit), ..self }
    }

    pub fn observe(&self) -> Observation {
        let expectations = self.expectations.clone();
        let patterns = expectations.allow.iter().chain(&expectations.known_failure);
        let mut reader = LogReader::expecting(patterns.map(|it| it.pattern.0.clone()).collect());
        reader.feed((line("INFO", "vLLM API server version 0.14.1") + &self.boot_log).as_bytes());
        let mut checks = Vec::new();
        if !self.never_ready {
            reader.feed(b"INFO:     Application startup complete.\n");
            reader.mark(Mark::Ready);
        }
        for (section, (result, log)) in (1..).zip(&self.checks) {
            reader.mark(Mark::Section(section));
            reader.feed(log.as_bytes());
            checks.push(CheckRun {
                result: result.clone(),
                section,
                follow_up_section: None,
                rejects_ignored_fields: true,
            });
        }
        let died = self.failure.as_ref().is_some_and(ServerFailure::is_death);
        reader.mark(if died { Mark::Died } else { Mark::Stop });
        let shows_start = reader.status().shows_start;
        let log = CapturedLog {
            report: reader.finish(),
            shows_start,
            grew_while_serving: true,
            ..CapturedLog::default()
        };
        let mut run = ServerRun {
            is_ours: true,
            became_ready: !self.never_ready,
            failure: self.failure.clone(),
            log: Some(log),
            checks,
            served_version: Some("0.14.1+cpu".to_owned()),
            ..ServerRun::default()
        };
        if let Some(edit) = self.edit {
            edit(&mut run);
        }
        Observation {
            setup: Default::default(),
            name: "a".to_owned(),
            file: "a.toml".into(),
            expectations,
            gpus: Vec::new(),
            build: None,
            seconds: 0.0,
            timings: Default::default(),
            notes: Vec::new(),
            private_texts: Vec::new(),
            run: Ok(run),
        }
    }

    pub fn judge(&self) -> JudgedCase {
        let secrets = Secrets::default().with([self.secret.clone()]);
        judge_case(&self.observe(), Some(&self.baseline), &[], &secrets)
    }
}

pub fn log_of(run: &mut ServerRun) -> &mut CapturedLog {
    run.log.as_mut().unwrap()
}

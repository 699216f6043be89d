//! What a check found, and the one place where that is masked and cut down for reports.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use judge::rules::{self, LatencyLimits, Problem, Timing};
use model::support::hash;
use model::support::secrets::Secrets;
use model::support::text::{one_line, sanitize};
use model::{Alignment, CheckAnswers, CheckResult, Claim, LoadStep, SPEED, Subject, TokenChoice};

use super::prepared::PreparedCheck;
use super::wire::Connection;

const PROBLEM_CHARS: usize = 400;
const TEXT_CHARS: usize = 8000;

#[derive(Default)]
pub struct CheckOutput {
    pub problem: Option<Problem>,
    pub further_problems: Vec<String>,
    pub refusal: Option<String>,
    pub wer: Option<f64>,
    pub expected: Option<String>,
    pub actual: Option<String>,
    /// These are made from masked text, because normalising would take a secret apart.
    pub alignments: Vec<Alignment>,
    pub curl: Option<String>,
    pub media: Vec<PathBuf>,
    pub timings: Vec<Timing>,
    pub tokens: Vec<TokenChoice>,
    pub not_checked: Vec<Claim>,
    pub load: Vec<LoadStep>,
    pub traffic: Option<String>,
    pub runs_the_model: bool,
    pub items_to_show: Vec<usize>,
    /// Its texts are masked already.
    pub recorded: Option<CheckAnswers>,
}

impl CheckOutput {
    /// Applies the time limits, unless the check has already failed in a worse way.
    pub fn apply_time_limits(&mut self, limits: LatencyLimits, first_request: Option<Timing>) {
        if self.problem.is_some() {
            return;
        }
        self.problem = limits.judge(&self.timings, first_request.map(|first| first.seconds)).err();
        let first_request = first_request.filter(|_| limits.first_request_seconds.is_some());
        let suspended = self.timings.iter().chain(&first_request).any(|timing| timing.suspended);
        if suspended && self.problem.is_none() {
            self.not_checked.push(Claim::not_checked(
                Subject::Figure,
                SPEED,
                "warmcheck was suspended during a request",
            ));
        }
    }

    /// Fails a check that has passed so far, if the server does not know a field of its `body`.
    pub async fn check_fields(&mut self, server: &Connection, check: &PreparedCheck) {
        if self.problem.is_none() && check.rejects_ignored_fields() && !check.expects_refusal() {
            match server.check_fields(check.route(), &check.rules.written_fields).await {
                Ok(not_checked) => self.not_checked.extend(not_checked),
                Err(problem) => self.problem = Some(problem),
            }
        }
    }

    pub fn into_result(
        self,
        check: &PreparedCheck,
        took: Duration,
        secrets: &Secrets,
    ) -> CheckResult {
        let (private, passed) = (check.rules.private, self.problem.is_none());
        let shown = |text: Option<String>| {
            text.filter(|_| !private).map(|text| shortened(&secrets.mask(&text)))
        };
        let spelt: String = self.tokens.iter().map(|choice| choice.token.as_str()).collect();
        let shows_details = !private && !passed;
        CheckResult {
            name: check.name.clone(),
            line: check.line,
            passed,
            private,
            model_answered: passed && self.runs_the_model,
            traffic: self.traffic,
            items_to_show: self.items_to_show,
            failure_kind: self.problem.as_ref().map(|problem| problem.kind),
            machine_fault: self.problem.as_ref().is_some_and(|problem| problem.machine_fault),
            cut_off: self.problem.as_ref().is_some_and(|problem| problem.cut_off),
            not_checked: self.not_checked,
            further_problems: self.further_problems,
            refusal: self.refusal,
            wer: self.wer,
            seconds: took.as_secs_f64(),
            unanswered: self.problem.as_ref().is_some_and(|problem| problem.unanswered),
            server_error: self.problem.as_ref().is_some_and(|problem| problem.server_error),
            problem: self
                .problem
                .map(|problem| one_line(&secrets.mask(&problem.describe(private)), PROBLEM_CHARS)),
            expected: shown(self.expected),
            actual: shown(self.actual),
            alignments: if shows_details { self.alignments } else { Vec::new() },
            media: if shows_details { self.media } else { Vec::new() },
            curl: self.curl.map(|curl| secrets.mask(&curl)),
            load: self.load,
            tests: Vec::new(),
            output_file: None,
            recorded: self.recorded.map(Arc::new),
            latency: rules::latency(&self.timings),
            tokens: if private || secrets.mask(&spelt) != spelt { Vec::new() } else { self.tokens },
        }
    }
}

/// Cuts a long text. The hash lets `compare` see that two answers differ beyond the cut.
fn shortened(text: &str) -> String {
    let text = text.replace("\r\n", "\n");
    match text.char_indices().nth(TEXT_CHARS) {
        Some((end, _)) => {
            let (shown, rest) = text.split_at(end);
            format!(
                "{}... (the rest has the hash {})",
                sanitize(shown),
                hash::key([rest.trim_end()])
            )
        }
        None => sanitize(&text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_answers_that_differ_only_at_the_end_stay_different() {
        let answer = |end: &str| shortened(&format!("{}{end}", "word ".repeat(TEXT_CHARS)));
        assert_ne!(answer("red"), answer("blue"));
        assert!(answer("red").len() < TEXT_CHARS + 100);
    }

    #[test]
    fn a_limit_is_not_met_by_a_time_that_left_out_a_suspension() {
        let timings = vec![Timing { seconds: 0.1, suspended: true, ..Timing::default() }];
        let mut output = CheckOutput { timings, ..CheckOutput::default() };
        output.apply_time_limits(
            LatencyLimits { seconds: Some(1.0), first_request_seconds: None },
            None,
        );
        assert_eq!((output.problem, output.not_checked[0].name.as_str()), (None, "speed"));
    }
}

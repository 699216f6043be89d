//! Lists everything that went wrong in a server's run, the cause first.

use log::{cuda_fault, ignored_fields};
use model::{
    CheckFailure, CheckResult, Expectations, Fault, FaultStage, LoadStep, Observation, Phase,
    ServerExit, ServerFailure, ServerRun,
};

use super::evidence::incomplete_log;
use super::logged_errors::{CountedError, counted_errors};

#[derive(Debug, Clone)]
pub struct Failure {
    pub fault: Fault,
    /// True if it only follows from another failure in the list.
    pub is_consequence: bool,
}

impl Failure {
    /// Makes a failure that follows from no other.
    pub fn cause(fault: Fault) -> Self {
        Self { fault, is_consequence: false }
    }
}

/// Returns true if anything went wrong, whether or not `known_failure` names it.
pub fn has_failures(observation: &Observation) -> bool {
    let Ok(run) = &observation.run else { return true };
    !failures(run, &check_results(run), &observation.expectations).is_empty()
}

/// Returns the results of the checks. One fails if the log says that a field of its request was ignored.
pub fn check_results(run: &ServerRun) -> Vec<CheckResult> {
    let mut checks = run.checks.clone();
    for finding in run.findings() {
        if let Some(fields) = ignored_fields(finding)
            && let Some(check) =
                checks.iter_mut().find(|check| finding.section.is_some_and(|it| check.holds(it)))
            && check.rejects_ignored_fields
            && check.result.passed
        {
            check.result.passed = false;
            check.result.model_answered = false;
            check.result.problem =
                Some(format!("the server ignored the request's field {}", fields.join(", ")));
        }
    }
    checks.into_iter().map(|check| check.result).collect()
}

/// `checks` are the [`check_results`] of `run`.
pub fn failures(
    run: &ServerRun,
    checks: &[CheckResult],
    expectations: &Expectations,
) -> Vec<Failure> {
    let errors = counted_errors(run, &expectations.allow);
    let mut failures: Vec<Failure> =
        errors.iter().map(|error| logged_failure(run, error)).collect();
    let has_failed = add_server_failure(run, &errors, &mut failures);
    let failed_step =
        checks.last().and_then(|check| check.load.last()).filter(|step| !step.complete);
    for failure in failures.iter_mut().filter(|it| it.fault.stage == FaultStage::Serving) {
        let check = failure.fault.check.as_ref();
        if check.map_or(has_failed, |name| checks.last().is_some_and(|last| last.name == *name)) {
            failure.fault.under_load = failed_step.map(LoadStep::label);
        }
    }
    if run.became_ready {
        failures.extend(incomplete_log(run, expectations).map(Failure::cause));
    }
    if let Some(why) = &run.session_error {
        let fault = fault_at(FaultStage::Serving, why);
        failures.push(Failure { fault, is_consequence: has_failed });
    }
    for (at, check) in checks.iter().enumerate().filter(|(_, check)| !check.passed) {
        let under_failed_server = has_failed && at + 1 == checks.len();
        let was_logged = errors
            .iter()
            .any(|error| error.finding.section.is_some_and(|it| run.checks[at].holds(it)));
        let problem = check.problem.as_deref().unwrap_or("the check failed");
        let is_cuda_fault = |error: &CountedError| cuda_fault(&error.finding.message).is_some();
        let reports_new_cuda_fault =
            cuda_fault(problem).is_some() && !errors.iter().any(is_cuda_fault);
        // A wrong answer or a hang is a failure of its own, whatever was logged beside it.
        let is_consequence = match check.failure() {
            Some(CheckFailure::TimedOut) => under_failed_server,
            _ => {
                (check.unanswered || check.server_error)
                    && (under_failed_server || was_logged && !reports_new_cuda_fault)
            }
        };
        let failed_tests =
            check.tests.iter().filter_map(|test| Some((&test.name, test.failure.as_ref()?)));
        let of_check = |message: &str| Fault {
            check: Some(check.name.clone()),
            ..fault_at(FaultStage::Check, message)
        };
        let before = failures.len();
        for (test, failure) in failed_tests {
            let fault = of_check(format!("{test} fails: {failure}").trim_end_matches([':', ' ']));
            let fault = Fault { test: Some(test.clone()), ..fault };
            failures.push(Failure { fault, is_consequence: under_failed_server });
        }
        if failures.len() > before && check.failure() == Some(CheckFailure::WrongAnswer) {
            continue;
        }
        let problems =
            [problem].into_iter().chain(check.further_problems.iter().map(String::as_str));
        failures.extend(problems.map(|it| Failure { fault: of_check(it), is_consequence }));
    }
    failures.sort_by_key(|failure| failure.is_consequence);
    failures
}

fn logged_failure(run: &ServerRun, error: &CountedError) -> Failure {
    let finding = error.finding;
    let stage = match finding.phase {
        _ if !run.became_ready => FaultStage::Boot,
        Phase::Boot => FaultStage::Warmup,
        _ => FaultStage::Serving,
    };
    let fault = match error.chained {
        Some(text) => of_exception_text(stage, text),
        None => Fault {
            exception: finding.exception.clone(),
            hint: finding.hint.clone(),
            packages: finding.packages.clone(),
            ..fault_at(stage, &finding.message)
        },
    };
    let check = run.check_during(finding).map(|check| &check.result);
    // vLLM's tool parsers log an error when `max_tokens` cuts their JSON short.
    let is_of_cut_off_answer = check.is_some_and(|check| check.cut_off)
        && fault.exception.as_deref() == Some("JSONDecodeError");
    let check = check.map(|check| check.name.clone());
    Failure {
        fault: Fault { log_line: Some(finding.line), check, ..fault },
        is_consequence: error.is_consequence || is_of_cut_off_answer,
    }
}

/// Puts how the server failed as a whole before the `failures` of the logged `errors`, in the log's
/// words if it has any. Returns false if the server did not fail.
fn add_server_failure(
    run: &ServerRun,
    errors: &[CountedError],
    failures: &mut Vec<Failure>,
) -> bool {
    let stage = if run.became_ready { FaultStage::Serving } else { FaultStage::Boot };
    // Whatever a server logs as the kernel kills it is not the cause.
    let was_killed = run.failure == Some(ServerFailure::Exited(ServerExit::OutOfMemory));
    let cause =
        run.log.as_ref().and_then(|log| log.report.root_cause.as_ref()).filter(|_| !was_killed);
    let mut leading = Vec::new();
    if let Some(cause) = cause {
        let log_line = Some(cause.line);
        leading.push(Failure::cause(Fault {
            exception: cause.exception.clone(),
            hint: cause.hint.clone(),
            packages: cause.packages.clone(),
            log_line,
            ..fault_at(stage, &cause.message)
        }));
        for text in &cause.other_errors {
            leading.push(Failure::cause(Fault { log_line, ..of_exception_text(stage, text) }));
        }
    }
    if let Some(failure) = run.failure.as_ref().filter(|it| cause.is_none() || it.is_hang()) {
        // A server that lives on, broken, has usually just logged why.
        let is_symptom = cause.is_none()
            && matches!(
                failure,
                ServerFailure::Unhealthy(_) | ServerFailure::Unreachable(_) | ServerFailure::Frozen
            );
        let last_section = run.checks.last().map(|check| check.section);
        let is_recent = |error: &CountedError| {
            error.finding.phase != Phase::Boot && error.finding.section >= last_section
        };
        let why = errors.iter().position(is_recent).filter(|_| is_symptom);
        if let Some(at) = why {
            leading.push(failures.remove(at));
        }
        let fault = Fault {
            hint: failure.hint().map(str::to_owned),
            ..fault_at(stage, &describe(run, failure))
        };
        leading.push(Failure { fault, is_consequence: why.is_some() && !failure.is_hang() });
    }
    if leading.is_empty() && run.is_ours && run.log.as_ref().is_some_and(|log| log.shows_stop) {
        let message = "the server began to shut down before warmcheck asked it to";
        leading.push(Failure::cause(fault_at(stage, message)));
    }
    let has_failed = !leading.is_empty();
    failures.splice(0..0, leading);
    has_failed
}

/// A launcher that exits at once has often said why in words that the log's reader does not know.
fn describe(run: &ServerRun, failure: &ServerFailure) -> String {
    let exited_at_boot =
        !run.became_ready && matches!(failure, ServerFailure::Exited(ServerExit::Status(_)));
    match run.log.as_ref().and_then(|log| log.last_line.as_ref()) {
        Some(line) if exited_at_boot => format!("{failure} after `{line}`"),
        _ => failure.to_string(),
    }
}

/// Makes a fault of a text such as `Class: message`.
fn of_exception_text(stage: FaultStage, text: &str) -> Fault {
    let (class, message) = text.split_once(": ").unwrap_or((text, ""));
    if class.contains(' ') {
        return fault_at(stage, text);
    }
    Fault { exception: Some(class.to_owned()), ..fault_at(stage, message) }
}

fn fault_at(stage: FaultStage, message: &str) -> Fault {
    Fault { stage, message: message.to_owned(), ..Fault::default() }
}

//! A pass needs evidence. This says when the log gives too little, and what went unchecked.

use log::unread_facts;
use model::support::text::count;
use model::{
    Claim, Expectations, Fault, FaultStage, SPEED, SPEED_PROBE, ServerRun, Subject, add_distinct,
};

use super::expected::is_allowed;
use super::warmup::WARM_UP;

const LOGGING_HINT: &str = "Let vLLM log at INFO to its standard output: check VLLM_LOGGING_LEVEL, \
                            VLLM_CONFIGURE_LOGGING and any pipe or redirection in the launcher.";
const STALE_HINT: &str = "Point the engine's `log` at the file that the running server writes.";

/// Returns why the log of a server that became ready cannot be trusted to show every error.
pub fn incomplete_log(run: &ServerRun, expectations: &Expectations) -> Option<Fault> {
    let log = run.log.as_ref()?;
    let fault = |message: &str, hint: &str| {
        let (message, hint) = (message.to_owned(), Some(hint.to_owned()));
        Some(Fault { stage: FaultStage::Warmup, message, hint, ..Fault::default() })
    };
    let Some(logged) = &log.report.version else {
        let message = "the log shows no vLLM version, so the warm-up check was blind";
        return fault(message, LOGGING_HINT);
    };
    if !run.is_ours {
        if let Some(served) = &run.served_version
            && without_local_part(served) != without_local_part(logged)
        {
            let message = format!("the log is of vLLM {logged}, but {served} answers");
            return fault(&message, STALE_HINT);
        }
        if log.shows_stop {
            return fault("the log is of a server that has been stopped", STALE_HINT);
        }
    }
    if !log.shows_start {
        let message = "the log ends before the server's start, so errors may be missing";
        return fault(message, LOGGING_HINT);
    }
    if log.closed_early && run.failure.is_none() {
        return fault("the log ended while the server ran, so errors may be missing", LOGGING_HINT);
    }
    if log.report.omitted_warnings.iter().any(|warning| !is_allowed(&expectations.allow, warning)) {
        let hint = "Read server.log, and `allow` the warning that floods it.";
        return fault("the warm-up has more distinct warnings than can be judged", hint);
    }
    None
}

/// Leaves out a suffix such as `+cpu`, which only some of vLLM's messages have.
fn without_local_part(version: &str) -> &str {
    version.split('+').next().unwrap_or(version)
}

/// Returns what the case could not show, apart from what its baseline lacks.
pub fn not_checked(run: &ServerRun, expectations: &Expectations) -> Vec<Claim> {
    let mut claims = Vec::new();
    let unsent = expectations.check_count.saturating_sub(run.checks.len());
    if unsent > 0 {
        let cause =
            if run.was_interrupted { "warmcheck was interrupted" } else { "the server failed" };
        let why = format!("{cause} before {} ended", count(unsent, "check"));
        claims.push(Claim::not_checked(Subject::Check, "checks", why));
    }
    if !run.became_ready {
        return claims;
    }
    add_distinct(&mut claims, run.checks.iter().flat_map(|it| it.result.not_checked.clone()));
    let mut leave_out = |subject, name, why| claims.push(Claim::left_out(subject, name, why));
    if expectations.check_count == 0 && run.probes.is_empty() {
        leave_out(Subject::Setup, "answers", "the case has no checks");
    }
    if expectations.differs_from_source {
        let why = "the import replaced its image (--engine) or left out its GPU (--no-gpu)";
        leave_out(Subject::Setup, "production itself", why);
    }
    if !expectations.has_load && run.probes.iter().all(|it| it.result.name != SPEED_PROBE) {
        leave_out(Subject::Setup, SPEED, "the case has no [[load]]");
    } else if run.is_forwarded {
        let why =
            "it was measured through a port-forward, which adds delay and can limit throughput";
        leave_out(Subject::Figure, "speed inside the cluster", why);
    }
    match &run.log {
        None => leave_out(Subject::Setup, WARM_UP, "name the server's log in the engine's `log`"),
        Some(log) if !run.is_ours => {
            if run.served_version.is_none() {
                let why = "/version gave no version";
                leave_out(Subject::WarmUp, "that the log is this server's", why);
            }
            if !log.grew_while_serving {
                let why = "nothing was added to the server's log";
                leave_out(Subject::Serving, "errors while serving", why);
            }
        }
        Some(_) => {}
    }
    if let Some(log) = &run.log {
        claims.extend(unread_facts(&log.report).into_iter().map(Claim::not_owed));
    }
    if run.was_suspended {
        let why = "warmcheck was suspended during the checks";
        claims.push(Claim::not_checked(Subject::Figure, "latency", why));
    }
    claims
}

//! Turns an observation into the case's result, complete and masked.

use log::fingerprint;
use log::snapshot::Snapshot;
use model::support::secrets::Secrets;
use model::support::text::one_line;
use model::{
    AnswerBaselineResult, Build, CaseAnswers, CaseResult, CheckResult, Claim, Expectations, Fault,
    Latency, LogReport, NewWarnings, NotRun, Observation, Outcome, Phase, ServerRun, Severity,
    SnapshotResult, Status, Subject,
};

use super::baseline::{self, Baseline};
use super::evidence::not_checked;
use super::expected;
use super::failures::{Failure, check_results, failures};
use super::fault_claims::{MAX_REASON_CHARS, fault_claim, passing_claims};
use super::masking::{masked_log, masked_result};
use super::order::sort_by_cost;
use super::probes::{essential_faults, with_log};
use super::status::StatusInput;
use super::warmup::warnings;

#[derive(Default)]
pub struct JudgedCase {
    pub result: CaseResult,
    /// The snapshot that `accept` may take, if the warm-up can be trusted.
    pub candidate: Option<Snapshot>,
    /// What the server answered. `result` does not hold it.
    pub answers: CaseAnswers,
    /// The baseline of answers that `accept` may take.
    pub answers_candidate: Option<CaseAnswers>,
    /// Names a time that is in doubt, so that the case should be booted and judged once more.
    pub slow_figure: Option<String>,
}

/// Judges one case. `baseline` is `None` in a comparison, where OLD is the baseline.
/// `earlier_attempts` holds the reasons for which the case was tried again.
pub fn judge_case(
    observation: &Observation,
    baseline: Option<&Baseline>,
    earlier_attempts: &[String],
    secrets: &Secrets,
) -> JudgedCase {
    let secrets = &secrets.with(observation.private_texts.clone());
    let uuids = observation.gpus.iter().map(|gpu| gpu.uuid.clone());
    let base = CaseResult {
        name: observation.name.clone(),
        file: observation.file.clone(),
        gpu: observation.gpus.first().map(|gpu| gpu.name.clone()),
        gpu_uuids: uuids.filter(|uuid| !uuid.is_empty()).collect(),
        engine: observation.build.clone(),
        server: Some(observation.setup.clone()),
        tolerances: observation.expectations.tolerances,
        seconds: observation.seconds,
        timings: observation.timings.clone(),
        notes: observation.notes.clone(),
        earlier_attempts: earlier_attempts.to_vec(),
        ..CaseResult::default()
    };
    let judged = match &observation.run {
        Ok(run) => judge_run(observation, run, baseline, base, secrets),
        Err(why) => JudgedCase { result: not_run(why, base, secrets), ..JudgedCase::default() },
    };
    JudgedCase { result: masked_result(judged.result, secrets), ..judged }
}

fn not_run(why: &NotRun, base: CaseResult, secrets: &Secrets) -> CaseResult {
    let status = if matches!(why, NotRun::Skipped(_)) { Status::Skipped } else { Status::Error };
    let text = secrets.mask(&why.to_string());
    let reason = one_line(&text, MAX_REASON_CHARS);
    let hint = (text.chars().count() > MAX_REASON_CHARS).then_some(text);
    CaseResult { status, reason, hint, ..base }
}

fn judge_run(
    observation: &Observation,
    run: &ServerRun,
    baseline: Option<&Baseline>,
    base: CaseResult,
    secrets: &Secrets,
) -> JudgedCase {
    let expectations = &observation.expectations;
    let checks = check_results(run);
    let probes: Vec<_> = run.probes.iter().map(|it| with_log(it, expectations, secrets)).collect();
    let mut failures = failures(run, &checks, expectations);
    // A comparison has no baseline, and reports these faults in its claims on the probes.
    let essential = baseline.map(|_| essential_faults(&probes)).into_iter().flatten();
    failures.extend(essential.map(Failure::cause));
    let log = run.log.as_ref().map(|log| with_tolerated(&log.report, run, expectations));
    let masked = log.as_ref().map(|log| masked_log(log, secrets));
    let checks: Vec<_> = checks.into_iter().map(|it| without_spoiled_times(it, run)).collect();
    let earlier_warnings = run.earlier_warnings.iter().map(|it| fingerprint(&secrets.mask(it)));
    let answers = CaseAnswers {
        checks: checks.iter().filter_map(|check| check.recorded.clone()).collect(),
        probes: probes.clone(),
        warnings: masked.as_ref().map(|log| {
            let serving = warnings(log, |it| it.phase == Phase::Serving);
            serving.into_iter().chain(earlier_warnings).collect()
        }),
        drafts: run.surface.drafts,
    };

    let baseline = baseline.filter(|_| run.became_ready);
    let mut claims = Vec::new();
    let mut snapshot = None;
    let stored = baseline.filter(|it| !it.is_transient);
    if let (Some(baseline), Some(log), Some(masked)) = (stored, &log, &masked) {
        let (compared, candidate) = baseline::snapshot::compare(baseline, log, masked);
        claims = compared;
        snapshot = Some((baseline, candidate));
    }
    let all_checks_ran = checks.len() == expectations.check_count;
    let has_answers = |it: &&Baseline| {
        expectations.check_count > 0 || !probes.is_empty() || !it.answers.is_empty()
    };
    let mut compared = baseline.filter(has_answers).map(|baseline| {
        let log = masked.as_ref();
        (baseline, baseline::answers::compare(baseline, &answers, &checks, log, all_checks_ran))
    });
    claims.extend(compared.iter_mut().flat_map(|(_, it)| it.claims.drain(..)));
    sort_by_cost(&mut claims);

    if baseline.is_some() && stored.is_none() {
        claims.retain(|claim| !claim.owed);
        let why = "there is no baseline without a suite; `warmcheck import` writes one";
        claims.push(Claim::left_out(Subject::Setup, "changes", why));
        compared = None;
    }
    let input = StatusInput {
        run,
        expectations,
        failures: &failures,
        claims: &claims,
        has_snapshot: snapshot.as_ref().map(|(baseline, _)| baseline.stored.is_some()),
        locked: baseline.is_some_and(|baseline| baseline.locked),
        secrets,
    };
    let ruling = input.ruling();
    let mut result = CaseResult {
        flaky: !base.earlier_attempts.is_empty()
            && !matches!(ruling.status, Status::Failed | Status::Error),
        status: ruling.status,
        reason: ruling.reason,
        hint: ruling.hint,
        cause: ruling.cause,
        engine: observation.build.as_ref().map(|build| with_version(build, run)),
        faults: failures.iter().map(|failure| failure.fault.clone()).collect(),
        checks,
        probes,
        has_answers: !answers.is_empty(),
        server_failed: run.became_ready && run.failure.is_some(),
        log: masked,
        log_is_private: run.became_ready && expectations.has_private_checks,
        surface: run.surface.clone(),
        notes: [notes(observation, run), base.notes.clone()].concat(),
        ..base
    };
    let of_fault = |fault: &Fault| {
        let outcome = if input.is_known(fault) { Outcome::Same } else { Outcome::Worse };
        // A claim's text is cut short, and half of a secret could no longer be masked.
        fault_claim(&Fault { message: secrets.mask(&fault.message), ..fault.clone() }, outcome)
    };
    result.claims = result.faults.iter().map(of_fault).collect();
    result.claims.extend(passing_claims(&result, &result.faults));
    result.claims.extend(not_checked(run, expectations).into_iter().chain(claims.clone()));
    result.claims.sort_by_key(|claim| claim.outcome);

    let mut judged = JudgedCase { result, answers, ..JudgedCase::default() };
    if let Some((baseline, candidate)) = snapshot {
        judged.candidate = input.trusts_warmup().then_some(candidate);
        judged.result.snapshot = Some(SnapshotResult {
            path: baseline.path.clone(),
            baseline: baseline.stored.as_ref().map(Snapshot::body),
            candidate: judged.candidate.is_some(),
        });
    }
    if let Some((baseline, compared)) = compared {
        judged.result.answer_baseline = Some(AnswerBaselineResult {
            path: baseline.answers_path.clone(),
            candidate: input.trusts_answers(),
            candidate_differs: compared.candidate != baseline.answers,
        });
        judged.result.notes.extend(compared.notes);
        judged.answers_candidate = input.trusts_answers().then_some(compared.candidate);
        judged.slow_figure = compared
            .slow_figure
            .filter(|_| matches!(judged.result.status, Status::Passed | Status::KnownFailure));
    }
    judged
}

/// Marks the warnings that cannot make the case `changed`.
fn with_tolerated(log: &LogReport, run: &ServerRun, expectations: &Expectations) -> LogReport {
    let mut log = log.clone();
    for finding in log.findings.iter_mut().filter(|it| it.severity == Severity::Warning) {
        // Only one side may get a check's follow-up requests, and a running server has other clients.
        let is_follow_up =
            run.check_during(finding).is_some_and(|it| it.follow_up_section == finding.section);
        let is_of_others =
            !run.is_ours && finding.phase != Phase::Boot && finding.section.is_none();
        finding.tolerated = is_follow_up
            || is_of_others
            || expectations.new_warnings == NewWarnings::Report
            || expected::is_allowed(&expectations.allow, &finding.text());
    }
    log
}

/// Fills in the version of an engine whose installation does not tell it.
fn with_version(build: &Build, run: &ServerRun) -> Build {
    let logged = run.log.as_ref().and_then(|log| log.report.version.clone());
    let served = run.served_version.clone();
    // The log of a running server may be a stale one.
    let stated = if run.is_ours { logged.or(served) } else { served.or(logged) };
    let version = build.version.clone().or(stated);
    Build { resolved: build.resolved.clone().or(version.clone()), version, ..build.clone() }
}

/// Drops the times that do not mean what their names say.
fn without_spoiled_times(mut check: CheckResult, run: &ServerRun) -> CheckResult {
    if run.was_suspended {
        check.latency = Latency::default();
    }
    if run.shared_with.is_some() {
        check.latency.first_request_seconds = None;
    }
    check
}

fn notes(observation: &Observation, run: &ServerRun) -> Vec<String> {
    let mut notes = Vec::new();
    for allow in observation.expectations.allow.iter().filter(|_| run.became_ready) {
        let is_used = run.findings().iter().any(|finding| {
            expected::matches(allow, &finding.text())
                || finding.other_errors.iter().any(|text| expected::matches(allow, text))
        });
        if !is_used {
            notes.push(format!("unused allow: nothing matched `{}`", allow.pattern.0));
        }
    }
    for option in observation.build.iter().flat_map(|build| &build.unknown_options) {
        notes.push(format!("this vLLM does not declare {option}"));
    }
    if let Some(first) = &run.shared_with {
        notes.push(format!("shared the boot of {first}"));
    }
    notes
}

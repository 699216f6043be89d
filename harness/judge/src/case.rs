//! Turns an observation into the case's result, complete and masked.

use log::snapshot::Snapshot;
use model::support::secrets::Secrets;
use model::support::text::one_line;
use model::{
    Build, CaseAnswers, CaseResult, CheckResult, Latency, NotRun, Observation, ServerRun, Status,
};

use super::evidence::not_checked;
use super::failures::{check_results, failures};
use super::masking::{masked_log, masked_result};
use super::status::{LONGEST_REASON, StatusInput};
use super::warmup::{self, Baseline};
use super::{baseline as answers, expected};

#[derive(Default)]
pub struct JudgedCase {
    pub result: CaseResult,
    /// The snapshot that `accept` may take, if the warm-up can be trusted.
    pub candidate: Option<Snapshot>,
    /// What the server answered. `result` does not hold it.
    pub answers: CaseAnswers,
    /// The baseline of answers that `accept` may take.
    pub answers_candidate: Option<CaseAnswers>,
}

/// Judges one case. `baseline` is `None` in a comparison, where OLD is the baseline.
/// `earlier_attempts` holds the reasons for which the case was tried again.
pub fn judge_case(
    observation: &Observation,
    baseline: Option<&Baseline>,
    earlier_attempts: &[String],
    secrets: &Secrets,
) -> JudgedCase {
    let base = CaseResult {
        name: observation.name.clone(),
        file: observation.file.clone(),
        gpu: observation.gpus.first().map(|gpu| gpu.name.clone()),
        gpu_uuids: observation
            .gpus
            .iter()
            .map(|gpu| gpu.uuid.clone())
            .filter(|uuid| !uuid.is_empty())
            .collect(),
        engine: observation.build.clone(),
        server: Some(observation.setup.clone()),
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
    let reason = one_line(&text, LONGEST_REASON);
    let hint = reason.ends_with("...").then_some(text);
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
    let failures = failures(run, &checks, expectations);
    let log = run.log.as_ref().map(|log| (&log.report, masked_log(&log.report, secrets)));
    let warmup = match (baseline, &log) {
        (Some(baseline), Some((log, masked))) if run.became_ready => {
            Some(warmup::compare(baseline, log, masked, &expectations.allow))
        }
        _ => None,
    };
    let all_checks_ran = run.checks.len() == expectations.check_count;
    let answers = baseline
        .filter(|_| run.became_ready)
        .and_then(|it| answers::compare(it, run, all_checks_ran));
    let locked = baseline.is_some_and(|baseline| baseline.locked);
    let input = StatusInput {
        run,
        expectations,
        failures: &failures,
        warmup: warmup.as_ref(),
        answer_changes: answers.as_ref().map_or(&[], |it| &it.result.changes),
        locked,
        secrets,
    };
    let (ruling, is_trusted) = (input.ruling(), input.trusts_warmup());

    let result = CaseResult {
        flaky: !base.earlier_attempts.is_empty()
            && !matches!(ruling.status, Status::Failed | Status::Error),
        status: ruling.status,
        reason: ruling.reason,
        hint: ruling.hint,
        engine: observation.build.as_ref().map(|build| with_version(build, run)),
        faults: failures.into_iter().map(|failure| failure.fault).collect(),
        checks: checks.into_iter().map(|check| without_spoiled_times(check, run)).collect(),
        server_failed: run.became_ready && run.failure.is_some(),
        log: log.map(|(_, masked)| masked),
        surface: run.surface.clone(),
        not_checked: not_checked(run, expectations),
        notes: [notes(observation, run), base.notes.clone()].concat(),
        ..base
    };
    let recorded = run.checks.iter().filter_map(|check| check.result.recorded.clone());
    let mut judged = JudgedCase { result, answers: recorded.collect(), ..JudgedCase::default() };
    judged.result.has_answers = !judged.answers.is_empty();
    if let Some(mut warmup) = warmup {
        warmup.result.candidate = is_trusted;
        judged.result.snapshot = Some(warmup.result);
        judged.result.not_checked.extend(warmup.not_checked);
        judged.candidate = is_trusted.then_some(warmup.candidate);
    }
    if let Some(mut answers) = answers {
        answers.result.candidate = is_trusted;
        judged.result.answer_baseline = Some(answers.result);
        judged.result.not_checked.extend(answers.not_checked);
        judged.result.notes.extend(answers.notes);
        judged.answers_candidate = is_trusted.then_some(answers.candidate);
    }
    judged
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

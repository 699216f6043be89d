//! Sends one case's checks to a ready server, and waits for late errors.

use std::time::Duration;

use model::gpu::Gpu;
use model::{Activity, ApiSurface, CaseAnswers, CheckRun, ServerFailure};
use suite::{Case, CheckSpec};

use super::executor::Executor;
use super::load::run_load;
use super::observer::Purpose;
use super::server::Server;
use crate::checks::{PreparedCheck, Session, SessionConfig};
use crate::support::clock::{self, Stopwatch};

/// vLLM logs some errors only after it has answered.
const AFTER_AN_ERROR: Duration = Duration::from_millis(250);

/// What one case's requests brought.
#[derive(Default)]
pub struct CaseChecks {
    pub checks: Vec<CheckRun>,
    /// Why no check could be sent, if none could.
    pub session_error: Option<String>,
    /// How the server died or hung, if it did.
    pub failure: Option<ServerFailure>,
    /// The name under which the server offers its model.
    pub model: Option<String>,
    pub version: Option<String>,
    pub surface: ApiSurface,
    /// The first section of the log that belongs to this case.
    pub first_section: usize,
    pub seconds: f64,
    pub was_suspended: bool,
}

/// A case that is about to be checked on a ready server.
pub struct CaseToCheck<'a> {
    pub executor: &'a Executor,
    /// The case, with its `[[when]]` tables applied.
    pub case: &'a Case,
    /// There is one for each of the case's checks.
    pub checks: &'a [PreparedCheck],
    pub gpus: &'a [Gpu],
    pub purpose: Purpose,
    pub earlier_answers: CaseAnswers,
}

/// Runs the checks, each in a section of the log of its own. It ends early if the server fails.
pub async fn run_checks(to_check: &CaseToCheck<'_>, server: &mut Server) -> CaseChecks {
    let stopwatch = Stopwatch::start();
    let mut seen =
        CaseChecks { first_section: server.begin_section().await, ..CaseChecks::default() };
    seen.failure = seen.send_and_settle(to_check, server).await.err();
    server.has_failed_request |= seen.failure.is_some()
        || seen.session_error.is_some()
        || seen.checks.iter().any(|check| !check.result.passed);
    seen.seconds = stopwatch.seconds();
    seen.was_suspended = stopwatch.was_suspended();
    seen
}

impl CaseChecks {
    async fn send_and_settle(
        &mut self,
        to_check: &CaseToCheck<'_>,
        server: &mut Server,
    ) -> Result<(), ServerFailure> {
        let CaseToCheck { executor, case, checks, purpose, .. } = *to_check;
        // A server that someone else started may serve another model, even to a case with no checks.
        let must_serve_model = !server.is_ours() && case.model.is_some();
        if must_serve_model || !checks.is_empty() {
            let config = SessionConfig {
                base_url: server.base_url().to_owned(),
                api_key: case.request_key(),
                model: case.model.clone(),
                required_aliases: must_serve_model.then(|| served_names(case)),
                request_timeout: case.timeouts.request,
                logprobs: purpose == Purpose::Compare,
                earlier_answers: to_check.earlier_answers.clone(),
                secrets: executor.secrets.clone(),
            };
            match server.while_alive(Session::open(config)).await? {
                Ok(session) => self.send(to_check, server, &session).await?,
                Err(error) => self.session_error = Some(format!("{error:#}")),
            }
        }
        // What is logged from here on belongs to the case, and to none of its checks.
        server.begin_section().await;
        let settle = clock::sleep(case.timeouts.settle);
        let describe = server.describe();
        let ((), (version, surface)) =
            server.while_alive(async { tokio::join!(settle, describe) }).await?;
        self.version = version;
        self.surface = surface;
        server.verify_alive(false).await
    }

    async fn send(
        &mut self,
        to_check: &CaseToCheck<'_>,
        server: &mut Server,
        session: &Session,
    ) -> Result<(), ServerFailure> {
        let CaseToCheck { executor, case, checks, gpus, .. } = *to_check;
        self.model = Some(session.model().to_owned());
        let progress = executor.progress(&case.name);
        for (check, written) in checks.iter().zip(&case.checks) {
            progress(Activity::Checking(check.name().to_owned()));
            let section = server.begin_section().await;
            let (result, failure, is_engine_moving) =
                match (session.begin_load(check), &written.spec) {
                    (Some(load), CheckSpec::Load(spec)) => {
                        // Boxed, since thousands of waiting cases would each have room for it.
                        let end =
                            Box::pin(run_load(executor, server, case, gpus, spec, load)).await;
                        (end.result, end.failure, end.is_engine_moving)
                    }
                    _ => (server.while_alive(Box::pin(session.run(check))).await?, None, false),
                };
            let may_be_frozen = result.unanswered && !is_engine_moving;
            let may_log_an_error = !result.passed || result.refusal.is_some();
            let rejects_ignored_fields = check.rejects_ignored_fields();
            self.checks.push(CheckRun { result, section, rejects_ignored_fields });
            if let Some(failure) = failure {
                return Err(failure);
            }
            if may_log_an_error {
                server.read_log_until_quiet(AFTER_AN_ERROR).await;
                server.verify_alive(may_be_frozen).await?;
            }
        }
        Ok(())
    }
}

/// Returns the names that the case gives its model with `--served-model-name`.
fn served_names(case: &Case) -> Vec<String> {
    let mut names = Vec::new();
    for (flag, values) in case.args.flags() {
        if flag == "--served-model-name" {
            names.extend(values.into_iter().map(str::to_owned));
        }
    }
    names
}

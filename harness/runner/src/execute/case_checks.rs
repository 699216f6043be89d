//! Sends one case's checks to a ready server, and waits for late errors.

use std::path::PathBuf;
use std::time::Duration;

use model::gpu::Gpu;
use model::{Activity, ApiSurface, CaseAnswers, CheckRun, ServerFailure};
use suite::{Case, CheckSpec};

use super::executor::Executor;
use super::load::run_load;
use super::server::Server;
use super::stop::{Stop, unless_stopped};
use crate::checks::{Begun, PreparedCheck, Session, SessionConfig};
use crate::support::clock::{self, Stopwatch};

/// vLLM logs some errors only after it has answered.
pub const AFTER_AN_ERROR: Duration = Duration::from_millis(250);

/// The outcome of one case's requests.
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
    pub was_interrupted: bool,
    /// The probes reuse this session.
    pub session: Option<Session>,
}

/// A case that is about to be checked on a ready server.
pub struct CaseToCheck<'a> {
    pub executor: &'a Executor,
    /// The case, with its `[[when]]` tables applied.
    pub case: &'a Case,
    /// There is one for each of the case's checks.
    pub checks: &'a [PreparedCheck],
    pub gpus: &'a [Gpu],
    pub earlier_answers: CaseAnswers,
    pub wer: f64,
    /// The path of the case's log, beside which other files go.
    pub log: PathBuf,
}

impl CaseToCheck<'_> {
    pub fn config(&self, server: &Server) -> SessionConfig {
        let case = self.case;
        SessionConfig {
            base_url: server.base_url().to_owned(),
            api_key: case.request_key(),
            headers: case.request_headers(),
            model: case.model.clone(),
            required_aliases: (!server.is_ours()).then(|| served_names(case)),
            request_timeout: case.timeouts.request,
            has_dummy_weights: case.all_flags().value(&["--load-format"]) == Some("dummy"),
            wer: self.wer,
            earlier_answers: self.earlier_answers.clone(),
            secrets: self.executor.secrets.clone(),
        }
    }
}

/// Runs the checks, each in a section of the log of its own. It ends early if the server fails.
pub async fn run_checks(to_check: &CaseToCheck<'_>, server: &mut Server) -> CaseChecks {
    let stopwatch = Stopwatch::start();
    let mut seen =
        CaseChecks { first_section: server.begin_section().await, ..CaseChecks::default() };
    match seen.send_and_settle(to_check, server).await {
        Ok(()) => {}
        Err(Stop::Failed(failure)) => seen.failure = Some(failure),
        Err(Stop::Interrupted) => seen.was_interrupted = true,
    }
    server.has_failed_request |= seen.failure.is_some()
        || seen.was_interrupted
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
    ) -> Result<(), Stop> {
        let CaseToCheck { executor, case, checks, .. } = *to_check;
        // A server that someone else started may serve another model, even to a case with no checks.
        if !server.is_ours() && case.model.is_some() || !checks.is_empty() || case.is_probed() {
            match unless_stopped(executor, server, Session::open(to_check.config(server))).await? {
                Ok(session) => {
                    self.send(to_check, server, &session).await?;
                    self.session = Some(session);
                }
                Err(error) => self.session_error = Some(format!("{error:#}")),
            }
        }
        // What is logged from here on belongs to the case, and to none of its checks.
        server.begin_section().await;
        let settle = clock::sleep(case.timeouts.settle);
        let describe = server.describe();
        let ((), (version, surface)) =
            unless_stopped(executor, server, async { tokio::join!(settle, describe) }).await?;
        self.version = version;
        self.surface = surface;
        Ok(server.verify_alive(false).await?)
    }

    async fn send(
        &mut self,
        to_check: &CaseToCheck<'_>,
        server: &mut Server,
        session: &Session,
    ) -> Result<(), Stop> {
        let CaseToCheck { executor, case, checks, gpus, .. } = *to_check;
        self.model = Some(session.model().to_owned());
        let progress = executor.progress(&case.name);
        for (check, written) in checks.iter().zip(&case.checks) {
            progress(Activity::Checking(check.name().to_owned()));
            let section = server.begin_section().await;
            let mut follow_up_section = None;
            let (result, stop, is_engine_moving) = match (session.begin(check), &written.spec) {
                (Begun::Asking(mut asking), _) => {
                    // Boxed, since thousands of waiting cases would each have room for these futures.
                    if unless_stopped(executor, server, Box::pin(asking.ask())).await? {
                        follow_up_section = Some(server.begin_section().await);
                        unless_stopped(executor, server, Box::pin(asking.follow_up())).await?;
                    }
                    (
                        unless_stopped(executor, server, Box::pin(asking.finish())).await?,
                        None,
                        false,
                    )
                }
                (Begun::Load(load), CheckSpec::Load(spec)) => {
                    let end = Box::pin(run_load(executor, server, case, gpus, spec, *load)).await;
                    (end.result, end.stop, end.is_engine_moving)
                }
                (Begun::Command(mut command), _) => {
                    let stop =
                        unless_stopped(executor, server, Box::pin(command.run())).await.err();
                    let log = to_check
                        .log
                        .with_file_name(format!("command-{}.log", self.checks.len() + 1));
                    let result = command.finish(&log);
                    // Its output is kept, but a command that we cut short has not failed.
                    if let Some(Stop::Interrupted) = stop {
                        return Err(Stop::Interrupted);
                    }
                    // A command may time out with no request open, so an idle engine is not taken for frozen.
                    (result, stop, true)
                }
                (Begun::Load(_), _) => unreachable!("a load is prepared from a load's table"),
            };
            let may_be_frozen = result.unanswered && !is_engine_moving;
            let may_log_an_error = !result.passed || result.refusal.is_some();
            let rejects_ignored_fields = check.rejects_ignored_fields();
            self.checks.push(CheckRun {
                result,
                section,
                follow_up_section,
                rejects_ignored_fields,
            });
            if let Some(stop) = stop {
                return Err(stop);
            }
            if may_log_an_error {
                server.read_log_until_quiet(AFTER_AN_ERROR).await;
                let verified = Box::pin(async {
                    if may_be_frozen
                        && let Some(verdict) =
                            session.with_unanswered_work(server.verify_alive(true)).await
                    {
                        return verdict;
                    }
                    server.verify_alive(false).await
                });
                executor
                    .interrupt
                    .run_until_cancelled(verified)
                    .await
                    .ok_or(Stop::Interrupted)??;
            }
        }
        Ok(())
    }
}

/// Returns the names that the case gives its model with `--served-model-name`.
pub fn served_names(case: &Case) -> Vec<String> {
    let mut names = Vec::new();
    for (flag, values) in case.all_flags().flags() {
        if flag == "--served-model-name" {
            names.extend(values.into_iter().map(str::to_owned));
        }
    }
    names
}

//! What `sbatch` is given for one job.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use model::support::files::{write_atomically, write_executable};
use model::support::places::absolute;
use model::support::text::one_line;
use runner::engine::Cache;
use runner::execute::Executor;
use runner::plan::Job;
use tokio::process::Command;

use super::spec::{ENGINE_VARIABLE, JobSpec, Submission};
use super::spool::Spool;

/// The time for installing, pulling and fetching on the node, which have no limit of their own.
const PREPARATION_TIME: Duration = Duration::from_secs(3600);

/// Returns a limit that lets warmcheck's own time-outs come first, since they name a cause.
pub fn time_limit(job: &Job, executor: &Executor, submission: &Submission) -> Duration {
    let planned = job.first();
    let wait = if planned.case.gpu.is_some() { executor.settings.gpu_wait } else { Duration::ZERO };
    let boot = planned.case.timeouts.boot.saturating_add(planned.longest_checks());
    let count = submission.batch.mode.max_boots(job.sides.len(), &planned.case);
    let boots = boot.saturating_mul(count.try_into().unwrap_or(u32::MAX));
    boots
        .saturating_add(wait)
        .saturating_add(PREPARATION_TIME)
        .min(Duration::from_secs(365 * 86400))
}

/// Writes the job's files, and returns the command that submits it with the options `request`.
pub fn sbatch(
    job: &Job,
    request: &[String],
    spool: &Spool,
    executor: &Executor,
    submission: &Submission,
) -> Result<Command> {
    let mut settings = executor.settings.clone();
    settings.pins = settings.pins.or(spool.pins.clone());
    let spec = JobSpec {
        suite: submission.batch.suite.clone(),
        texts: submission.batch.texts.clone(),
        case: job.first().name().to_owned(),
        mode: submission.batch.mode.clone(),
        settings,
        folders: (0..job.sides.len()).map(|side| spool.run_folder(side)).collect(),
    };
    write_atomically(&spool.spec(), serde_json::to_vec_pretty(&spec)?)?;
    write_executable(&spool.script(), script(spool, &submission.cluster.program)?)?;

    let mut sbatch = Command::new("sbatch");
    let minutes = time_limit(job, executor, submission).as_secs().div_ceil(60);
    sbatch.arg(format!("--job-name=warmcheck:{}", one_line(&spec.case, 100)));
    sbatch.args([&format!("--time={minutes}"), "--no-requeue"]);
    // If an option is repeated, the last one counts. So the site's options override only those above.
    sbatch.args(&submission.cluster.site.args.0).args(request);
    // The script opens its own log, since Slurm reads patterns in a file's name.
    sbatch.args(["--parsable", "--nodes=1", "--export=ALL", "--output=/dev/null"]);
    sbatch.arg(spool.script()).env(Cache::RUN_VARIABLE, &executor.cache.run);
    for (side, engine) in submission.engines.iter().enumerate() {
        let name = format!("{ENGINE_VARIABLE}{side}");
        match engine {
            Some(engine) => sbatch.env(name, engine),
            None => sbatch.env_remove(name),
        };
    }
    // These describe this machine and this terminal.
    for name in ["CUDA_VISIBLE_DEVICES", "GITHUB_ACTIONS", "CLICOLOR_FORCE", "SBATCH_WAIT"] {
        sbatch.env_remove(name);
    }
    Ok(sbatch)
}

fn script(spool: &Spool, program: &Path) -> Result<String> {
    let quoted = |path: &Path| {
        let text = path.to_str().with_context(|| format!("{path:?} is not UTF-8; rename it"))?;
        anyhow::Ok(shell_words::quote(text).into_owned())
    };
    Ok(format!(
        "#!/bin/sh\nexec >{} 2>&1\ncd {} || exit\nexec {} job {}\n",
        quoted(&spool.log())?,
        quoted(&absolute(Path::new(".")))?,
        quoted(program)?,
        quoted(&spool.spec())?,
    ))
}

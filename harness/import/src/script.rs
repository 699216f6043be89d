//! From the programs that a script or a unit starts on a host, to cases.

use anyhow::Result;

use super::draft::{CaseDraft, EngineDraft, Import};
use super::dropped::NO_SERVER;
use super::input::{HostEnv, Input};
use super::shell::{Start, Step, Trace, base_name};
use super::slurm::{self, Job};
use super::{apptainer, docker_run, serve};

pub fn read(input: &Input, host_env: &dyn HostEnv) -> Result<Import> {
    let job = Job::of_script(&input.text);
    let start = Start {
        host_files: Some(host_env),
        host_variables: Some(host_env),
        folder: input.folder().to_owned(),
        name: input.path.display().to_string(),
        inherited: job.variables(input.folder()),
        ..Start::default()
    };
    let mut import = Import::default();
    add_servers(&mut import, &start.script(&input.text)?, &job, None, host_env);
    Ok(import)
}

/// Adds a case for each server of `trace`. All are at `place` in the input, if that is given.
pub fn add_servers(
    import: &mut Import,
    trace: &Trace,
    job: &Job,
    place: Option<&str>,
    host_env: &dyn HostEnv,
) {
    let first_case = import.cases.len();
    for (at, step) in trace.steps.iter().enumerate() {
        if import.is_over_limit() {
            return;
        }
        let place = place.map_or_else(|| format!("line {}", step.line), str::to_owned);
        match read_step(step, &trace.steps[..at], job, host_env) {
            Ok(None) => {
                let why = if serve::starts_vllm(&step.words.join(" ")) {
                    "import cannot follow it; if it starts vLLM, import that command alone"
                } else {
                    NO_SERVER
                };
                import.dropped.add(format!("`{}` on {place}", step.program()), why);
            }
            read => import.add(&place, read),
        }
    }
    for case in &mut import.cases[first_case..] {
        case.dropped.extend(&trace.dropped);
    }
    if import.cases.is_empty() {
        import.dropped.extend(&trace.dropped);
    }
}

/// If the script installs a certain version of vLLM, the case has to install it too.
fn take_installed_version(draft: &mut CaseDraft, server: &Step, earlier: &[Step]) {
    let mut installed = EngineDraft::default();
    for step in
        earlier.iter().filter(|it| it.venv == server.venv && !it.program().starts_with("apt"))
    {
        installed.take_over_install(step);
    }
    // A runner such as `uv run` chooses an environment of its own.
    if !draft.engine.has_runner() && installed.wheel.as_ref().is_some_and(|it| it != "vllm") {
        // The new environment has the command, and `vllm serve` need not be written.
        let mut command = std::mem::take(&mut draft.engine.command);
        command[0] = base_name(&command[0]).to_owned();
        if command == ["vllm", "serve"] {
            command.clear();
        }
        draft.engine = EngineDraft { workdir: draft.engine.workdir.take(), command, ..installed };
    }
}

fn read_step(
    step: &Step,
    earlier: &[Step],
    job: &Job,
    host_env: &dyn HostEnv,
) -> Result<Option<CaseDraft>> {
    let mut draft = CaseDraft::default();
    job.with(&step.srun).give_gpus_to(&mut draft);
    if let Some(launch) = serve::recognise(step)? {
        draft.env = step.env.clone();
        draft.files = step.files.clone();
        let mut draft = draft.into_process(launch, &step.folder, host_env)?;
        take_installed_version(&mut draft, step, earlier);
        return draft.finish().map(Some);
    }
    let found = match step.program() {
        "apptainer" | "singularity" => apptainer::read(step, earlier, draft, host_env)?,
        "srun" => slurm::read_container(step, earlier, job, host_env)?,
        _ => match docker_run::recognise(step, host_env)? {
            Some(mut container) => {
                container.draft.gpu_models = draft.gpu_models;
                container.into_draft(host_env)?
            }
            None => None,
        },
    };
    if found.is_some() {
        serve::require_unconditional(step)?;
    }
    Ok(found)
}

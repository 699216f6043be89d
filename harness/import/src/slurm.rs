//! What `#SBATCH` lines and `srun` say about a server.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};

use super::container::{ContainerConfig, is_batch_work};
use super::draft::CaseDraft;
use super::gpus::{NAME_THE_MODEL, SEVERAL_NODES};
use super::input::HostEnv;
use super::placeholders::unknown;
use super::shell::{Step, srun_options};

/// Slurm sets these variables in a job, each after `SLURM_`.
const JOB_VARIABLES: &str = "JOB_ID JOBID JOB_NAME JOB_NODELIST NODELIST JOB_GPUS ARRAY_JOB_ID \
    PROCID NODEID LOCALID CPUS_ON_NODE TMPDIR";

/// The options of a job, each as one word. Later ones win.
#[derive(Debug, Clone, Default)]
pub struct Job(Vec<String>);

impl Job {
    /// Reads the `#SBATCH` lines above the first command, as `sbatch` does.
    pub fn of_script(text: &str) -> Self {
        let head = text.lines().take_while(|it| it.trim().is_empty() || it.trim().starts_with('#'));
        let mut options = Vec::new();
        for line in head.filter_map(|line| line.strip_prefix("#SBATCH")) {
            options.extend(srun_options(&shell_words::split(line).unwrap_or_default()).0);
        }
        Self(options)
    }

    pub fn with(&self, options: &[String]) -> Self {
        Self([&self.0, options].concat())
    }

    fn value(&self, names: &[&str]) -> Option<&str> {
        let mut options = self.0.iter().rev().filter_map(|option| option.split_once('='));
        options.find(|(name, _)| names.contains(name)).map(|(_, value)| value)
    }

    /// Returns the type and the number of the GPUs in each request, the latest first.
    fn gpu_requests(&self) -> impl Iterator<Item = (Option<&str>, Option<u32>)> {
        let requests = self.0.iter().rev().filter_map(|option| match option.split_once('=')? {
            ("--gres", list) => list.split(',').find_map(|item| item.strip_prefix("gpu")),
            ("--gpus" | "-G" | "--gpus-per-node" | "--gpus-per-task", request) => Some(request),
            _ => None,
        });
        requests.map(|request| {
            match request.split(':').filter(|it| !it.is_empty()).collect::<Vec<_>>()[..] {
                [] => (None, Some(1)),
                [count] if count.parse::<u32>().is_ok() => (None, count.parse().ok()),
                [kind] => (Some(kind), None),
                [kind, .., count] => (Some(kind), count.parse().ok()),
            }
        })
    }

    /// Returns the variables that Slurm gives the script.
    pub fn variables(&self, folder: &Path) -> BTreeMap<String, String> {
        let mut variables = BTreeMap::new();
        if self.0.is_empty() {
            return variables;
        }
        let chosen = |name: &str| unknown(&format!("the variable {name} that Slurm sets"));
        let count = self.gpu_requests().next().and_then(|(_, count)| Some(count?.to_string()));
        let nodes = self.value(&["--nodes", "-N"]).or(Some("1"));
        let known = [
            ("SUBMIT_DIR", folder.to_str()),
            ("GPUS_ON_NODE", count.as_deref()),
            ("GPUS", self.value(&["--gpus", "-G"])),
            ("GPUS_PER_NODE", self.value(&["--gpus-per-node"])),
            ("GPUS_PER_TASK", self.value(&["--gpus-per-task"])),
            ("CPUS_PER_TASK", self.value(&["--cpus-per-task", "-c"])),
            ("NTASKS", self.value(&["--ntasks", "-n"])),
            ("JOB_NAME", self.value(&["--job-name", "-J"])),
            ("NNODES", nodes),
            ("JOB_NUM_NODES", nodes),
        ];
        let array = self.value(&["--array", "-a"]).map(|_| "ARRAY_TASK_ID");
        for name in JOB_VARIABLES.split(' ').chain(array).map(|name| format!("SLURM_{name}")) {
            variables.insert(name.clone(), chosen(&name));
        }
        for (name, value) in known {
            variables.extend(value.map(|value| (format!("SLURM_{name}"), value.to_owned())));
        }
        variables.insert("CUDA_VISIBLE_DEVICES".to_owned(), chosen("CUDA_VISIBLE_DEVICES"));
        variables
    }

    /// Gives `draft` the job's GPUs.
    pub fn give_gpus_to(&self, draft: &mut CaseDraft) {
        if let Some((_, count)) = self.gpu_requests().next() {
            draft.gpus = count.or(Some(1));
        }
        // A step that names no type gets the job's.
        if let Some(kind) = self.gpu_requests().find_map(|(kind, _)| kind) {
            draft.add_gpu_model(kind);
        }
        if self.value(&["--constraint", "-C"]).is_some() {
            draft.dropped.add("--constraint", format!("if it chooses a GPU, {NAME_THE_MODEL}"));
        }
        if self.value(&["--nodes", "-N"]).is_some_and(|nodes| nodes != "1") {
            draft.notes.push(SEVERAL_NODES.to_owned());
        }
    }
}

/// Reads `srun --container-image`, which Pyxis adds.
pub fn read_container(
    step: &Step,
    earlier: &[Step],
    job: &Job,
    host_env: &dyn HostEnv,
) -> Result<Option<CaseDraft>> {
    let (options, command) = srun_options(&step.words[1..]);
    let job = job.with(&options);
    let image = job.value(&["--container-image"]).unwrap_or_default();
    let mut container = ContainerConfig { cannot_ask_for_gpus: true, ..Default::default() };
    container.entrypoint = (!command.is_empty()).then(|| command.to_vec());
    container.is_batch_job = is_batch_work(command, earlier);
    job.give_gpus_to(&mut container.draft);
    container.draft.env = step.env.clone();
    container.draft.engine.image = Some(image.trim_start_matches("docker://").replace('#', "/"));
    container.draft.engine.workdir = job.value(&["--container-workdir"]).map(str::to_owned);
    for mount in job.value(&["--container-mounts"]).into_iter().flat_map(|it| it.split(',')) {
        container.mount(mount, &step.folder);
    }
    let draft = container.into_draft(host_env)?;
    ensure!(
        draft.is_none() || !image.ends_with(".sqsh"),
        "its image is a file; put the name of the image that it was made from in its place"
    );
    Ok(draft)
}

//! From a container, however it is started, to a case.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use model::pattern;
use regex::Regex;
use suite::{Mount, ServeArgs};

use super::dockerfile::Dockerfile;
use super::draft::{CaseDraft, EngineDraft, Import, contains_secret};
use super::dropped::UNSUPPORTED;
use super::input::{HostEnv, Input};
use super::placeholders::{self, is_known, resolve};
use super::serve::{
    ServeCommand, names_its_program, recognise, require_unconditional, starts_vllm,
};
use super::setup;
use super::shell::{Files, SHELLS, Start, Step, base_name};
use super::variables::Scope;

/// vLLM's images start in this folder.
pub const USUAL_WORKDIR: &str = "/vllm-workspace";
/// vLLM's images are also used for these programs, which serve no model.
const NOT_LAUNCHERS: [&str; 8] =
    ["vllm", "hf", "huggingface-cli", "ray", "sleep", "tail", "lmcache_server", "lmcache"];

static VLLM_FLAG: LazyLock<Regex> =
    pattern!(r"--(gpu.memory.utilization|max.model.len|tensor.parallel.size|served.model.name)");

#[derive(Debug, Clone, Default)]
pub struct ContainerConfig {
    /// What is known of a container before its command is read.
    pub draft: CaseDraft,
    pub entrypoint: Option<Vec<String>>,
    pub command: Vec<String>,
    /// It starts in this folder if it has no `workdir`. Default: that of vLLM's images.
    pub usual_folder: Option<PathBuf>,
    /// If set, variables may come from a place that cannot be read, and this stands for them.
    pub other_variables: Option<String>,
    /// True if the input has no way to ask for a GPU, as with a Dockerfile.
    pub cannot_ask_for_gpus: bool,
    /// True if it listens on no port, so that a program of the user's own is not a server.
    pub is_batch_job: bool,
    /// Its Dockerfile copies these files, which are read but not written again.
    pub image_files: Files,
}

impl ContainerConfig {
    /// Adds `NAME=value`, or `NAME` with the value that `inherited` finds.
    pub fn set_variable(&mut self, entry: &str, inherited: impl Fn(&str) -> Option<String>) {
        let (name, value) = match entry.split_once('=') {
            Some((name, value)) => (name, value.to_owned()),
            None => (entry, inherited(entry).unwrap_or_else(|| placeholders::unset(entry))),
        };
        self.draft.env.insert(name.to_owned(), value);
    }

    /// Adds the variables of a file, or lists it as dropped.
    pub fn read_env_file(&mut self, path: &Path, scope: &Scope, host_env: &dyn HostEnv) {
        match host_env.read(path).and_then(|text| scope.read_env_file(&text)) {
            Ok(pairs) => self.draft.env.extend(pairs),
            Err(error) => self.draft.dropped.add("an env file", format!("{error:#}")),
        }
    }

    /// Adds `HOST:CONTAINER:OPTIONS`, written in `folder`.
    pub fn mount(&mut self, written: &str, folder: &Path) {
        let Some((mut mount, _)) = Mount::split(written) else {
            return self.draft.dropped.add(format!("mount {written}"), "it is not HOST:/CONTAINER");
        };
        if !mount.is_volume() {
            mount.host = resolve(folder, &mount.host).display().to_string();
        }
        self.draft.engine.mounts.push(mount);
    }

    /// Adds a device: a GPU by its CDI name, or something that a case cannot ask for.
    pub fn add_device(&mut self, name: &str) {
        if name.starts_with("nvidia.com/gpu=") {
            *self.draft.gpus.get_or_insert(0) += 1;
        } else {
            self.draft.dropped.add(format!("device {name}"), UNSUPPORTED);
        }
    }

    /// Builds it from `file`, which lies at `location` unless it was written inline.
    pub fn build_from(&mut self, file: Dockerfile, location: Option<(PathBuf, PathBuf)>) {
        let draft = &mut self.draft;
        if let Some(tag) = draft.engine.image.take() {
            draft.dropped.add(format!("image {tag}"), "it only names what the Dockerfile builds");
        }
        draft.base_image = file.engine.image.clone();
        self.image_files = file.copied;
        let workdir =
            draft.engine.workdir.take().or(file.workdir.map(|it| it.display().to_string()));
        if file.is_simple {
            let mounts = std::mem::take(&mut draft.engine.mounts);
            draft.engine = EngineDraft { mounts, ..file.engine };
            draft.env = file.env.into_iter().chain(std::mem::take(&mut draft.env)).collect();
        } else {
            draft.engine.dockerfile = location;
            draft.image_env = file.env;
        }
        draft.engine.workdir = workdir;
        if self.entrypoint.is_none() {
            self.entrypoint = file.entrypoint;
            if self.command.is_empty() {
                self.command = file.command;
            }
        }
    }

    fn has_vllm_image(&self) -> bool {
        let image = self.draft.base_image.as_ref().or(self.draft.engine.image.as_ref());
        let beside_vllm = ["router", "exporter", "proxy", "gateway", "dashboard", "playground"];
        let image = image.map(|name| name.to_lowercase()).unwrap_or_default();
        let wheel = self.draft.engine.wheel.as_deref().unwrap_or_default();
        (image.contains("vllm") || wheel.starts_with("vllm"))
            && !beside_vllm.iter().any(|word| base_name(&image).contains(word))
    }

    /// Returns its command, with vLLM's own entrypoint written out, or `None` if nothing in it
    /// mentions vLLM.
    fn argv(&self) -> Option<Vec<String>> {
        let all = [self.entrypoint.as_deref().unwrap_or_default(), &self.command].concat();
        let (line, first) = (all.join(" "), all.first().map_or("", String::as_str));
        let has_vllm_flags = first.starts_with('-') && VLLM_FLAG.is_match(&line);
        let mut scripts = self.draft.files.iter().chain(&self.image_files);
        let script_starts_vllm = scripts.any(|(path, text)| {
            line.contains(base_name(&path.to_string_lossy())) && starts_vllm(text)
        });
        let speaks_of_vllm =
            self.has_vllm_image() || script_starts_vllm || starts_vllm(&line) || has_vllm_flags;
        // With no command at all it is a base for other services.
        if all.is_empty() || !speaks_of_vllm {
            return None;
        }
        let is_program =
            names_its_program(&all) || is_launcher(first) || NOT_LAUNCHERS.contains(&first);
        let lead: &[&str] = match first {
            _ if self.entrypoint.is_some() || is_program => &[],
            "serve" => &["vllm"],
            _ => &["vllm", "serve"],
        };
        Some(lead.iter().map(|word| word.to_string()).chain(all).collect())
    }

    /// Returns `None` for a container that does not serve with vLLM.
    pub fn into_draft(mut self, host_env: &dyn HostEnv) -> Result<Option<CaseDraft>> {
        if self.image_files.is_empty() {
            return self.read_command(host_env);
        }
        let error = match self.clone().read_command(host_env) {
            Err(error) => error,
            read => return read,
        };
        // The image has its start script, so the case can run that as it is.
        self.image_files.clear();
        self.draft.notes.push(format!("Its start script is kept as it is: {error:#}"));
        self.read_command(host_env).ok().flatten().map(Some).ok_or(error)
    }

    fn read_command(self, host_env: &dyn HostEnv) -> Result<Option<CaseDraft>> {
        let Some(argv) = self.argv() else { return Ok(None) };
        let has_vllm_image = self.has_vllm_image();
        let mut draft = self.draft;
        draft.asks_for_no_gpu = draft.gpus.is_none() && !self.cannot_ask_for_gpus;
        ensure!(
            draft.engine.is_container(),
            "it has no image that a case can use; give it an `image` or a Dockerfile of its own"
        );
        let usual = self.usual_folder.unwrap_or(USUAL_WORKDIR.into());
        let home = draft.engine.workdir.as_ref().map_or(usual, PathBuf::from);
        let mut start = Start {
            folder: home.clone(),
            exported: draft.env.clone(),
            inherited: draft.image_env.clone(),
            other_variables: self.other_variables,
            files: self.image_files.clone(),
            follows_scripts: true,
            ..Start::default()
        };
        start.inherited.entry("HOME".to_owned()).or_insert("/root".to_owned());
        start.files.extend(draft.files.clone());
        let mut trace = start.command(argv.clone()).context("in its command")?;
        let mut found = find_server(&trace.steps)?;
        if found.is_none() && has_vllm_image && !self.is_batch_job {
            if let Some(last) = trace.steps.last() {
                placeholders::require_known(last.program(), "its command")?;
            }
            // The script is the launcher, since it does not start vLLM's own server.
            start.follows_scripts = false;
            trace = start.command(argv).context("in its command")?;
            found = find_launcher(&trace.steps)?;
        }
        let Some((at, launch)) = found else { return Ok(None) };
        draft.dropped.extend(&trace.dropped);
        let steps = trace.steps;
        let server = &steps[at];
        steps[..at].iter().for_each(|step| add_to_setup(&mut draft, step, &server.folder));
        for step in &steps[at + 1..] {
            let why = "it runs after the server has started";
            draft.dropped.add(format!("`{}`", step.program()), why);
        }
        draft.env = server.env.clone();
        draft.files = server.files.clone();
        if server.folder != home {
            draft.engine.workdir = Some(server.folder.display().to_string());
        }
        match launch {
            Some(ServeCommand { command, args }) => {
                if command != ["vllm", "serve"] {
                    draft.engine.command = command;
                }
                draft.read_args(args, &server.folder, host_env)?;
            }
            None => draft.read_launcher(server.words.clone()),
        }
        draft.files.retain(|path, text| self.image_files.get(path) != Some(text));
        write_files(&mut draft, &server.folder, &start.files);
        draft.finish().map(Some)
    }
}

/// Reads a Dockerfile that is the input itself.
pub fn read_dockerfile(input: &Input, host_env: &dyn HostEnv) -> Result<Import> {
    let file = Dockerfile::read(&input.text, &BTreeMap::new(), input.folder(), host_env)?;
    let is_piped = input.path.ends_with("-");
    let mut container = ContainerConfig { cannot_ask_for_gpus: true, ..ContainerConfig::default() };
    container.build_from(file, (!is_piped).then(|| (input.path.clone(), input.folder().into())));
    let mut import = Import::default();
    import.add("its ENTRYPOINT and CMD", container.into_draft(host_env));
    for case in &mut import.cases {
        if case.engine.image.is_some() && case.model.as_ref().is_some_and(|it| it.starts_with('/'))
        {
            case.notes.push("The Dockerfile does not supply its model. Add it to `mounts`.".into());
        }
    }
    Ok(import)
}

/// Returns true if a job's `command` does work of its own in a vLLM image: it comes after the
/// server, or it is Python that is given no port.
pub fn is_batch_work(command: &[String], earlier: &[Step]) -> bool {
    let is_python = command.first().is_some_and(|word| base_name(word).starts_with("python"));
    (is_python && !command.iter().any(|word| word.starts_with("--port")))
        || earlier.iter().any(|step| starts_vllm(&step.words.join(" ")))
}

/// Returns true if a command's first word is a program of the user's, or an interpreter for one.
fn is_launcher(word: &str) -> bool {
    let name = base_name(word);
    name.starts_with("python")
        || SHELLS.contains(&name)
        || name.ends_with(".sh")
        || name.ends_with(".py")
}

/// The place of the server among the steps, and its command unless it is a launcher.
type Server = (usize, Option<ServeCommand>);

fn find_server(steps: &[Step]) -> Result<Option<Server>> {
    let mut found = None;
    for (at, step) in steps.iter().enumerate() {
        if let Some(launch) = recognise(step)? {
            let is_restart = |(first, _): &Server| steps[*first].words == step.words;
            if found.as_ref().is_some_and(is_restart) {
                continue;
            }
            ensure!(
                found.is_none(),
                "it starts vLLM twice, and a case is one server; import each command by itself"
            );
            found = Some((at, Some(launch)));
        }
    }
    Ok(found)
}

/// Takes the last step as the server, if it is a program of the user's own.
fn find_launcher(steps: &[Step]) -> Result<Option<Server>> {
    let Some(step) = steps.last() else { return Ok(None) };
    let is_idle_shell = SHELLS.contains(&step.program()) && step.words.len() == 1;
    let is_other_program = NOT_LAUNCHERS.contains(&step.program());
    let is_own = is_launcher(&step.words[0]) || step.words[0].contains('/');
    if is_idle_shell || is_other_program || !is_own {
        return Ok(None);
    }
    require_unconditional(step)?;
    Ok(Some((steps.len() - 1, None)))
}

/// Makes `setup` write the files that come with the input and that the server is pointed to.
fn write_files(draft: &mut CaseDraft, folder: &Path, mounted: &Files) {
    let words = draft.engine.command.iter().chain(&draft.args).chain(draft.env.values());
    let words = words.chain(&draft.engine.setup).flat_map(|text| text.split([' ', '=']));
    let named: Vec<PathBuf> = words.map(|word| resolve(folder, word)).collect();
    let mut lines = Vec::new();
    for (path, text) in &draft.files {
        let what = format!("the file {}", path.display());
        let is_named = named.contains(path);
        if is_named && is_known(text) && !contains_secret(text) {
            let mut line = setup::write_file(path, text);
            if draft.engine.command.iter().any(|word| resolve(folder, word) == *path) {
                line += &format!(" && chmod +x {}", setup::quote_path(path));
            }
            lines.push(line);
        } else if is_named {
            draft.dropped.add(what, "it holds a secret or an unknown value; mount it by hand");
        } else if is_known(text) && !mounted.contains_key(path) {
            draft.dropped.add(what, "the server's command does not name it, so it is not written");
        }
    }
    draft.engine.setup.splice(..0, lines);
}

/// Carries over a step that comes before the server, which runs in `folder`.
fn add_to_setup(draft: &mut CaseDraft, step: &Step, folder: &Path) {
    if draft.engine.take_over_install(step) {
        return;
    }
    let line = setup::command(&step.words);
    let has_secret = contains_secret(&line) || !ServeArgs(step.words.clone()).secrets().is_empty();
    let what = format!("`{}`", step.program());
    if has_secret || !is_known(&line) {
        draft.dropped.add(what, "it needs a secret or an unknown value; put it in `setup` by hand");
    } else if !step.is_plain() {
        draft.dropped.add(what, "it is more than a plain command; put it in `setup` by hand");
    } else if step.folder == folder {
        draft.engine.setup.push(line);
    } else {
        draft.engine.setup.push(setup::in_folder(&step.folder, &line));
    }
}

//! vLLM's own command line.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use model::pattern;
use regex::Regex;
use suite::ServeArgs;

use super::config;
use super::draft::{CaseDraft, Import};
use super::dropped::{ADDS_NOTHING, FORWARDED_TOKEN, OWN_GPUS, OWN_PORT};
use super::flags::{group, is_secret_flag, own_words, take, take_model};
use super::gpus::count_listed;
use super::input::{HostEnv, Input};
use super::placeholders::{
    self, is_known, is_writable, off_path, only_unset, require_known, resolve,
};
use super::shell::{Step, base_name};

/// These programs pick the environment or the cores for what follows, and so stay in front of it.
const RUNNERS: [&str; 10] =
    ["uv", "uvx", "poetry", "pipenv", "pixi", "conda", "mamba", "micromamba", "numactl", "taskset"];

static OWN_SERVER: LazyLock<Regex> = pattern!(r"\bvllm\s+serve\b|\bvllm\.entrypoints\.");
/// Some makers ship a command that registers their model, and passes its arguments to `vllm serve`.
static KNOWN_WRAPPER: LazyLock<Regex> = pattern!(r"\b(qwen-asr-serve|vllm-omni\s+serve)\b");
/// Any other such command is known by its name, and by a flag that no other server has.
static SERVES: LazyLock<Regex> = pattern!(r"\w[-_ ]serve\s");
static VLLM_ONLY_FLAG: LazyLock<Regex> = pattern!(
    r"\s--(gpu.memory.utilization|max.model.len|max.num.seqs|max.num.batched.tokens|enforce.eager|limit.mm.per.prompt)\b"
);

/// A command that starts vLLM's server, in the one form that every version takes.
pub struct ServeCommand {
    /// The launcher ends in `vllm serve`, or in a command that wraps it.
    pub command: Vec<String>,
    pub args: Vec<String>,
}

/// Reads a file for vLLM's `--config` that is the input itself.
pub fn read_config(input: &Input, host_env: &dyn HostEnv) -> Result<Import> {
    let command = vec!["vllm".to_owned(), "serve".to_owned()];
    let launch = ServeCommand { command, args: config::words(&input.text)? };
    let draft = CaseDraft::default().into_process(launch, input.folder(), host_env)?;
    Ok(Import::of(draft.finish()?))
}

/// Returns true if a script or a command line has the words that start vLLM's server.
pub fn starts_vllm(text: &str) -> bool {
    OWN_SERVER.is_match(text)
        || KNOWN_WRAPPER.is_match(text)
        || (SERVES.is_match(text) && VLLM_ONLY_FLAG.is_match(text))
}

/// If `words` begin with vLLM's server, returns the command that a case uses for it, and its arguments.
fn split_server<'w>(words: &'w [&'w str]) -> Result<Option<(Vec<&'w str>, &'w [&'w str])>> {
    let (program, rest) = (base_name(words[0]), &words[1..]);
    if program.starts_with("python") {
        return match rest.strip_prefix(&["-u"]).unwrap_or(rest) {
            ["-m", "vllm.entrypoints.openai.api_server", args @ ..]
            | ["-m", "vllm.entrypoints.cli.main", "serve", args @ ..] => {
                Ok(Some((vec!["vllm", "serve"], args)))
            }
            ["-m", "vllm.entrypoints.api_server", ..] => {
                bail!("vllm.entrypoints.api_server is a demo with no OpenAI API; use `vllm serve`")
            }
            _ => Ok(None),
        };
    }
    let (command, args) = match rest {
        ["serve", args @ ..] if program == "vllm" => {
            return Ok(Some((vec![program, "serve"], args)));
        }
        ["serve", args @ ..] => (vec![program, "serve"], args),
        _ if program.ends_with("-serve") || program.ends_with("_serve") => (vec![program], rest),
        _ => return Ok(None),
    };
    // A model, a folder or a conda environment may have such a name too.
    let has_model = args.first().is_some_and(|word| !word.starts_with('-'))
        || args.iter().any(|word| word.split('=').next() == Some("--model"));
    let is_wrapper = has_model
        && !program.contains('.')
        && !OWN_SERVER.is_match(&args.join(" "))
        && starts_vllm(&[&command, args].concat().join(" "));
    Ok(is_wrapper.then_some((command, args)))
}

/// Returns true if `words`, which are not empty, name the program that serves, and are not just its arguments.
pub fn names_its_program(words: &[String]) -> bool {
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    OWN_SERVER.is_match(&words.join(" "))
        || RUNNERS.contains(&words[0])
        || matches!(split_server(&words), Ok(Some(_)))
}

/// Returns `None` for a program other than vLLM's server.
pub fn recognise(step: &Step) -> Result<Option<ServeCommand>> {
    let words: Vec<&str> = step.words.iter().map(|word| off_path(word)).collect();
    let serves = |word: &&str| *word == "serve" || word.starts_with("vllm.entrypoints.");
    if words.iter().take(4).any(serves) {
        require_known(step.program(), "the program that serves")?;
    }
    let starts = if RUNNERS.contains(&step.program()) { words.len().min(64) } else { 1 };
    for at in 0..starts {
        let Some((own, args)) = split_server(&words[at..])? else { continue };
        if args.iter().any(|word| word.starts_with("--help") || *word == "-h") {
            return Ok(None);
        }
        require_unconditional(step)?;
        let bin = match at {
            _ if words[at].contains('/') => {
                resolve(&step.folder, words[at]).parent().map(Path::to_owned)
            }
            0 => step.venv.clone(),
            _ => None,
        };
        // The system's Python keeps its scripts elsewhere, on PATH.
        let bin = bin.filter(|bin| bin != Path::new("/usr/bin")).unwrap_or_default();
        let program = bin.join(own[0]).display().to_string();
        let owned = |words: &[&str]| words.iter().map(|word| word.to_string()).collect();
        let command = owned(&[&words[..at], &[&program], &own[1..]].concat());
        return Ok(Some(ServeCommand { command, args: owned(args) }));
    }
    Ok(None)
}

pub fn require_unconditional(step: &Step) -> Result<()> {
    if let Some(line) = step.condition {
        bail!(
            "whether vLLM starts depends on the condition on line {line}, and import runs nothing; \
             give it that command alone"
        );
    }
    Ok(())
}

impl CaseDraft {
    /// Hides each variable that supplies a secret flag's value, whatever the variable's name.
    fn hide_variables_behind(&mut self, words: &[String]) {
        let secrets = ServeArgs(words.to_vec()).secrets();
        for (name, value) in &mut self.env {
            let is_secret = |part: &str| !part.is_empty() && secrets.iter().any(|it| it == part);
            if is_secret(value) || value.split([' ', '=', ',']).any(is_secret) {
                *value = placeholders::deferred(name);
                self.dropped.add_secret(name, name);
            }
        }
    }

    /// Takes the model and the arguments from what follows `vllm serve`, run in `folder`.
    pub fn read_args(
        &mut self,
        words: Vec<String>,
        folder: &Path,
        host_env: &dyn HostEnv,
    ) -> Result<()> {
        self.hide_variables_behind(&words);
        let mut flags = group(words);
        self.model = take_model(&mut flags);
        let mut config_is_unread = false;
        if let Some(path) = take(&mut flags, "--config") {
            require_known(&path, "--config")?;
            let path_there = resolve(folder, &path);
            let text = match self.files.get(&path_there) {
                Some(text) => Some(Ok(text.to_string())),
                None => self.engine.on_host(&path_there).map(|file| host_env.read(&file)),
            };
            let words = match text {
                Some(Ok(text)) => {
                    require_known(&text, &path)?;
                    config::words(&text).with_context(|| path.clone())?
                }
                Some(Err(error)) if !self.engine.is_container() => return Err(error),
                _ => {
                    config_is_unread = true;
                    self.notes.push(format!(
                        "{path} could not be read, so its flags and the GPUs that they need are \
                         not known here. Check [gpu], and that the container has the file."
                    ));
                    vec!["--config".to_owned(), path]
                }
            };
            let mut from_file = group(words);
            self.model = self.model.take().or(take(&mut from_file, "--model"));
            flags.splice(1..1, from_file);
        }
        self.model = self.model.take().filter(|model| !model.trim().is_empty());
        if self.model.is_none() && !config_is_unread {
            for word in flags.iter().flat_map(|flag| flag.1.iter().skip(own_words(flag))) {
                require_known(word, "the model")?;
            }
            bail!("vLLM is given no model; add one after `vllm serve`, or with --model");
        }
        let is_here =
            |model: &str| !self.engine.is_container() && host_env.exists(&folder.join(model));
        if let Some(model) =
            self.model.as_deref().filter(|it| it.starts_with(['.', '~']) || is_here(it))
        {
            self.model = Some(resolve(folder, model).display().to_string());
        }
        for flag in flags {
            let own = own_words(&flag);
            let (name, mut words) = flag;
            // After a flag's own value, a variable stands for further arguments.
            for word in words.split_off(own.min(words.len())) {
                if let Some(variable) = placeholders::only_deferred(&word) {
                    let why = "it is named like a secret, so any arguments in it are left out";
                    self.dropped.add(format!("${variable}"), why);
                } else if let Some(variable) = only_unset(&word) {
                    self.dropped.add(format!("${variable}"), ADDS_NOTHING);
                } else {
                    words.push(word);
                }
            }
            if name.is_empty() && words.iter().any(|word| !word.is_empty() && is_known(word)) {
                bail!(
                    "vLLM is given a word that is neither its model nor part of a flag; check the dashes and the quotes"
                );
            }
            match name.as_str() {
                "--host" | "--port" | "--uds" => self.dropped.add(name, OWN_PORT),
                "--device-ids" => {
                    self.gpus = Some(count_listed(&words.concat()));
                    self.dropped.add(name, OWN_GPUS);
                }
                "--api-key" => self.replace_api_key(&name),
                "--hf-token" => self.dropped.add(name, FORWARDED_TOKEN),
                _ if name.starts_with("--ssl-") => self.dropped.add(name, "checks use plain HTTP"),
                _ if is_secret_flag(&name) => self.dropped.add(name, "it holds a secret"),
                _ => self.args.append(&mut words),
            }
            // What follows the value of a dropped flag may hold flags that matter.
            self.args.extend(words.into_iter().skip(own).filter(|it| !is_writable(it)));
        }
        Ok(())
    }

    /// Keeps a program of the user's own as the launcher, and tells it warmcheck's port.
    pub fn read_launcher(&mut self, words: Vec<String>) {
        self.hide_variables_behind(&words);
        for (name, mut words) in group(words) {
            let value = match name.as_str() {
                "--port" => Some("{port}".to_owned()),
                "--api-key" => {
                    self.replace_api_key(&name);
                    continue;
                }
                _ if is_secret_flag(&name) => {
                    let variable = name.trim_start_matches('-').replace('-', "_").to_uppercase();
                    self.dropped.add_secret(&name, &variable);
                    Some(placeholders::deferred(&variable))
                }
                _ => None,
            };
            match (value, words.first().and_then(|word| word.split_once('='))) {
                (Some(value), Some((flag, _))) => words[0] = format!("{flag}={value}"),
                (Some(value), None) if words.len() > 1 => words[1] = value,
                _ => {}
            }
            self.engine.command.extend(words);
        }
        if !self.engine.command.iter().any(|word| word.contains("{port}")) {
            self.engine.command.splice(..0, ["env".to_owned(), "PORT={port}".to_owned()]);
        }
    }

    /// Makes this a process that `launch` starts from `folder`.
    pub fn into_process(
        mut self,
        launch: ServeCommand,
        folder: &Path,
        host_env: &dyn HostEnv,
    ) -> Result<Self> {
        self.engine.command = launch.command;
        self.read_args(launch.args, folder, host_env)?;
        let values: Vec<&str> = self.args.iter().filter_map(|it| it.rsplit('=').next()).collect();
        let is_relative_path = |value: &&str| {
            let exists = value.contains(['/', '.']) && host_env.exists(&folder.join(value));
            !value.starts_with('/')
                && (value.starts_with("./") || value.starts_with("../") || exists)
        };
        // A runner such as `uv run` finds its project from the folder.
        let mut paths = values.iter().copied().chain(self.env.values().map(String::as_str));
        if paths.any(|value| is_relative_path(&value)) || self.engine.has_runner() {
            self.engine.workdir = Some(folder.display().to_string());
        }
        for value in values.iter().filter(|it| self.files.contains_key(&resolve(folder, it))) {
            self.dropped
                .add(format!("the command that writes {value}"), "the file must exist already");
        }
        Ok(self)
    }
}

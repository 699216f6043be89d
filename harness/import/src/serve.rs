//! vLLM's own command line.

use std::path::Path;

use anyhow::{Context, Result, bail};
use model::support::secrets::is_secret_name;
use suite::ServeArgs;

use super::config;
use super::draft::{CaseDraft, FORWARDED_TOKEN, OWN_PORT};
use super::host_env::HostEnv;
use super::placeholders::{self, is_known, is_writable, only_unset, require_known, resolve};
use super::shell::{Step, base_name};

/// These programs pick the environment or the cores for what follows, and so stay in front of it.
const RUNNERS: [&str; 10] =
    ["uv", "uvx", "poetry", "pipenv", "pixi", "conda", "mamba", "micromamba", "numactl", "taskset"];
/// These flags take every bare word that follows them.
const TAKE_MANY: [&str; 4] = ["--served-model-name", "--lora-modules", "--api-key", "--middleware"];
/// A flag that starts with one of these takes no value.
const SWITCHES: [&str; 5] = ["--enable-", "--disable-", "--no-", "--trust-", "--enforce-"];

pub const ADDS_NOTHING: &str = "not set, so it adds no arguments";

/// This command starts vLLM's server, in the one form that every version takes.
pub struct ServeCommand {
    /// The launcher ends in `vllm serve`.
    pub command: Vec<String>,
    pub args: Vec<String>,
}

impl ServeCommand {
    pub fn plain(args: Vec<String>) -> Self {
        Self { command: vec!["vllm".to_owned(), "serve".to_owned()], args }
    }
}

/// Returns `None` for a program other than vLLM's server.
pub fn recognise(step: &Step) -> Result<Option<ServeCommand>> {
    let words = &step.words;
    let serves = |word: &String| word == "serve" || word.starts_with("vllm.entrypoints.");
    if words.iter().take(4).any(serves) {
        require_known(step.program(), "the program that serves")?;
    }
    let is_entry =
        |word: &String| base_name(word) == "vllm" || base_name(word).starts_with("python");
    let starts = if RUNNERS.contains(&step.program()) { words.len().min(64) } else { 1 };
    for at in (0..starts).filter(|at| is_entry(&words[*at])) {
        let rest: Vec<&str> =
            words[at + 1..].iter().map(String::as_str).skip_while(|it| *it == "-u").collect();
        let args = match rest[..] {
            ["serve", ref args @ ..] if base_name(&words[at]) == "vllm" => args,
            ["-m", "vllm.entrypoints.openai.api_server", ref args @ ..]
            | ["-m", "vllm.entrypoints.cli.main", "serve", ref args @ ..] => args,
            ["-m", "vllm.entrypoints.api_server", ..] => {
                bail!("vllm.entrypoints.api_server is a demo with no OpenAI API; use `vllm serve`")
            }
            _ => continue,
        };
        if args.iter().any(|word| word.starts_with("--help") || *word == "-h") {
            return Ok(None);
        }
        require_unconditional(step)?;
        let bin = match words[at].contains('/') {
            true => resolve(&step.folder, &words[at]).parent().map(Path::to_owned),
            false => step.venv.clone().filter(|_| at == 0),
        };
        // The system's Python keeps its scripts elsewhere, on PATH.
        let bin = bin.filter(|bin| bin != Path::new("/usr/bin")).unwrap_or_default();
        let command =
            [&words[..at], &[bin.join("vllm").display().to_string(), "serve".to_owned()]].concat();
        return Ok(Some(ServeCommand {
            command,
            args: args.iter().map(|word| word.to_string()).collect(),
        }));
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

/// This is a flag's name, spelled with hyphens, and all its words. Words before any flag have no
/// name.
type Flag = (String, Vec<String>);

fn group(words: Vec<String>) -> Vec<Flag> {
    let mut flags: Vec<Flag> = vec![Flag::default()];
    for word in words {
        match ServeArgs(vec![word.clone()]).flags().pop() {
            Some((name, _)) => flags.push((name, vec![word])),
            None => flags.last_mut().expect("it starts with one").1.push(word),
        }
    }
    flags
}

/// Removes every flag of this name, and gives the value of the last. Words after a value stay,
/// since they may stand for further flags.
fn take(flags: &mut [Flag], name: &str) -> Option<String> {
    let mut value = None;
    for flag in flags.iter_mut().filter(|flag| flag.0 == name) {
        let own = own_words(flag).min(flag.1.len());
        let words = flag.1.drain(..own).collect();
        value = ServeArgs(words).value(&[name]).map(str::to_owned);
        flag.0.clear();
    }
    value
}

fn take_model(flags: &mut [Flag]) -> Option<String> {
    let by_flag = take(flags, "--model");
    let leading = (!flags[0].1.is_empty()).then(|| flags[0].1.remove(0));
    leading.or(by_flag).or_else(|| {
        let mut others = flags[1..].iter_mut().filter(|flag| !TAKE_MANY.contains(&&*flag.0));
        others.find_map(|flag| {
            let (own, words) = (own_words(flag), &mut flag.1);
            (words.len() == own + 1 && words[own].contains('/')).then(|| words.remove(own))
        })
    })
}

/// Returns how many of a flag's words are the flag and its first value.
fn own_words((name, words): &Flag) -> usize {
    match words.first() {
        _ if name.is_empty() => 0,
        Some(flag) if flag.contains('=') || SWITCHES.iter().any(|it| name.starts_with(it)) => 1,
        _ => 2,
    }
}

/// Returns true if a variable is named like a list of options, which may well be empty.
pub fn names_options(variable: &str) -> bool {
    let last = variable.rsplit('_').next().unwrap_or(variable).to_uppercase();
    ["ARG", "OPT", "OPTION", "FLAG", "EXTRA", "PARAM"].contains(&last.trim_end_matches('S'))
}

/// Says for each word what a message calls it: the flag whose value it is, or just an argument.
pub fn described(words: Vec<String>) -> Vec<(String, String)> {
    let mut described = Vec::new();
    for flag in group(words) {
        let own = own_words(&flag);
        for (at, word) in flag.1.into_iter().enumerate() {
            let name = if at < own { &flag.0 } else { "an argument" };
            described.push((placeholders::for_people(name), word));
        }
    }
    described
}

fn is_secret_flag(name: &str) -> bool {
    // A dotted flag is a key of some JSON setting, such as a compiler's pass.
    is_secret_name(name) && !name.contains('.')
}

/// Returns true if `text` starts with a flag such as `--api-key`. A variable that holds this is
/// named like a secret, but stands for arguments.
pub fn starts_with_secret_flag(text: &str) -> bool {
    let first = text.trim_start().split([' ', '=']).next().unwrap_or_default();
    first.starts_with("--") && is_secret_flag(first)
}

impl CaseDraft {
    /// Hides each variable that supplies a secret flag's value, whatever the variable's name.
    fn hide_variables_behind(&mut self, words: &[String]) {
        let secrets = ServeArgs(words.to_vec()).secrets();
        for (name, value) in &mut self.env {
            let is_secret = |part: &str| !part.is_empty() && secrets.iter().any(|it| it == part);
            if is_secret(value) || value.split([' ', '=', ',']).any(is_secret) {
                *value = placeholders::deferred(name);
                self.dropped
                    .add(name, format!("a secret's value; the case reads ${name} when it runs"));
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
            let mut at = 0;
            words.retain(|word| {
                at += 1;
                if let Some(variable) = placeholders::only_deferred(word).filter(|_| at > own) {
                    let why = "it is named like a secret, so any arguments in it are left out";
                    self.dropped.add(format!("${variable}"), why);
                    return false;
                }
                let Some(variable) = only_unset(word).filter(|_| at > own) else { return true };
                self.dropped.add(format!("${variable}"), ADDS_NOTHING);
                false
            });
            if name.is_empty() && words.iter().any(|word| !word.is_empty() && is_known(word)) {
                bail!(
                    "vLLM is given a word that is neither its model nor part of a flag; check the dashes and the quotes"
                );
            }
            let is_dropped = ["--host", "--port", "--uds"].contains(&name.as_str())
                || name.starts_with("--ssl-")
                || is_secret_flag(&name);
            // What follows the value of a dropped flag may hold flags that matter.
            if is_dropped {
                self.args.extend(words.iter().skip(own).filter(|it| !is_writable(it)).cloned());
            }
            match name.as_str() {
                "--host" | "--port" | "--uds" => self.dropped.add(name, OWN_PORT),
                "--api-key" => self.replace_api_key(&name),
                "--hf-token" => self.dropped.add(name, FORWARDED_TOKEN),
                _ if name.starts_with("--ssl-") => self.dropped.add(name, "checks use plain HTTP"),
                _ if is_secret_flag(&name) => self.dropped.add(name, "it holds a secret"),
                _ => self.args.extend(words),
            }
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
                    self.dropped.add(
                        &name,
                        format!("a secret's value; the case reads ${variable} when it runs"),
                    );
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
        if paths.any(|value| is_relative_path(&value)) || self.engine.command.len() > 2 {
            self.engine.workdir = Some(folder.display().to_string());
        }
        for value in values.iter().filter(|it| self.files.contains_key(&resolve(folder, it))) {
            self.dropped
                .add(format!("the command that writes {value}"), "the file must exist already");
        }
        Ok(self)
    }
}

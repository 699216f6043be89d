//! A Dockerfile. One that only adds packages to an image becomes that image and those packages, so
//! that the case can be run on another version.

mod here_documents;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow};
use model::pattern;
use parse_dockerfile::{Command, Instruction, RunInstruction, Source, UnescapedString};
use regex::Regex;

use super::container::USUAL_WORKDIR;
use super::draft::{EngineDraft, contains_secret};
use super::input::HostEnv;
use super::placeholders::{self, is_known, is_writable, resolve};
use super::setup;
use super::shell::{Files, Start, Trace, base_name};
use super::variables::Scope;

const MAX_INSTRUCTIONS: usize = 1000;

static EMPTY_LIST: LazyLock<Regex> = pattern!(r"(?im)^([ \t]*(?:ENTRYPOINT|CMD))[ \t]+\[[ \t]*\]");

#[derive(Debug, Clone, Default)]
pub struct Dockerfile {
    /// The base image and what is added to it.
    pub engine: EngineDraft,
    /// True if `engine` and `env` express all that the Dockerfile does.
    pub is_simple: bool,
    pub env: BTreeMap<String, String>,
    pub workdir: Option<PathBuf>,
    pub entrypoint: Option<Vec<String>>,
    pub command: Vec<String>,
    /// The scripts and YAML files that it copies, and the files that it writes from here-documents.
    pub copied: Files,
    /// The `ARG`s of the current stage.
    arguments: BTreeMap<String, String>,
    has_own_command: bool,
}

/// Returns true for a script or a YAML file, either of which may say how vLLM starts.
pub fn may_start_vllm(path: &str) -> bool {
    [".sh", ".yaml", ".yml"].iter().any(|extension| path.ends_with(extension))
}

/// Returns the words of an instruction's JSON form, or a shell command that runs its plain form.
fn argv(command: &Command) -> Vec<String> {
    match command {
        Command::Exec(words) if matches!(&words.value[..], [only] if only.value.is_empty()) => {
            Vec::new()
        }
        Command::Exec(words) => words.value.iter().map(|word| word.value.to_string()).collect(),
        Command::Shell(text) => {
            let lines = text.value.lines().map(str::trim);
            let lines: Vec<&str> =
                lines.filter(|it| !it.is_empty() && !it.starts_with('#')).collect();
            vec!["sh".to_owned(), "-c".to_owned(), lines.join("\n").replace("\\\n", "\\\n ")]
        }
        _ => Vec::new(),
    }
}

/// Reads the `NAME=value` words of `ENV` or `ARG`. Only `ENV` has the older form `NAME value`.
fn pairs(text: &UnescapedString, is_env: bool) -> Result<Vec<(String, Option<String>)>> {
    // A backslash keeps a dollar sign, as `$$` does for `Scope`.
    let text = text.value.replace("\\$", "$$");
    let words = shell_words::split(&text).ok().context("a quote is never closed")?;
    let name_and_value = |word: &str| match word.split_once('=') {
        Some((name, value)) => (name.to_owned(), Some(value.to_owned())),
        None => (word.to_owned(), None),
    };
    Ok(match words.split_first() {
        Some((name, value)) if is_env && !name.contains('=') && !value.is_empty() => {
            vec![(name.clone(), Some(value.join(" ")))]
        }
        _ => words.iter().map(|word| name_and_value(word)).collect(),
    })
}

impl Dockerfile {
    /// `given` are the values for its `ARG`s, and `context` is the folder that it copies from.
    pub fn read(
        text: &str,
        given: &BTreeMap<String, String>,
        context: &Path,
        host_env: &dyn HostEnv,
    ) -> Result<Self> {
        let text = here_documents::in_plain_forms(text)?;
        // The parser refuses an empty list, which is how a Dockerfile clears its image's command.
        let text = EMPTY_LIST.replace_all(&text, r#"$1 [""]"#);
        let parsed = parse_dockerfile::parse(&text).map_err(|error| {
            anyhow!("line {}: this is not a valid instruction of a Dockerfile", error.line().max(1))
        })?;
        anyhow::ensure!(
            parsed.instructions.len() <= MAX_INSTRUCTIONS,
            "it has more than the limit of {MAX_INSTRUCTIONS} instructions"
        );
        let mut scope = Scope::default();
        let mut global = Self::default();
        for instruction in parsed.global_args() {
            global.declare(&instruction.arguments, given, &mut scope)?;
        }
        let mut defaults = global.arguments.clone();
        defaults.extend(given.clone());
        let mut stages: BTreeMap<String, Self> = BTreeMap::new();
        let mut file = Self::default();
        for stage in parsed.stages() {
            let base = global.expand(&stage.from.image.value, &mut scope)?;
            file = stages.get(&base.to_lowercase()).cloned().unwrap_or_else(|| {
                let engine = EngineDraft { image: Some(base), ..EngineDraft::default() };
                Self { engine, is_simple: true, ..Self::default() }
            });
            file.has_own_command = false;
            for instruction in stage.instructions {
                match instruction {
                    Instruction::Arg(it) => {
                        let is_bare = pairs(&it.arguments, false)?.iter().all(|it| it.1.is_none());
                        let values = if is_bare { &defaults } else { given };
                        file.declare(&it.arguments, values, &mut scope)?;
                    }
                    other => file.follow(other, context, host_env, &mut scope)?,
                }
            }
            if let Some((_, name)) = &stage.from.as_ {
                stages.insert(name.value.to_lowercase(), file.clone());
            }
        }
        Ok(file)
    }

    fn variables(&self) -> BTreeMap<String, String> {
        self.arguments.clone().into_iter().chain(self.env.clone()).collect()
    }

    /// `scope` only keeps count of how much the whole file has expanded to.
    fn expand(&self, text: &str, scope: &mut Scope) -> Result<String> {
        scope.replace_all(self.variables())?;
        scope.interpolate(text)
    }

    fn declare(
        &mut self,
        text: &UnescapedString,
        given: &BTreeMap<String, String>,
        scope: &mut Scope,
    ) -> Result<()> {
        for (name, default) in pairs(text, false).context("at an ARG")? {
            let default = default.map(|text| self.expand(&text, scope)).transpose()?;
            let value = given.get(&name).cloned().or(default);
            self.arguments.insert(name.clone(), value.unwrap_or(placeholders::unset(&name)));
        }
        Ok(())
    }

    fn follow(
        &mut self,
        instruction: &Instruction,
        context: &Path,
        host_env: &dyn HostEnv,
        scope: &mut Scope,
    ) -> Result<()> {
        let folder = self.workdir.clone().unwrap_or(USUAL_WORKDIR.into());
        match instruction {
            Instruction::Env(it) => {
                // One ENV does not see its own variables.
                let mut added = BTreeMap::new();
                for (name, value) in pairs(&it.arguments, true).context("at an ENV")? {
                    let value = self.expand(&value.unwrap_or_default(), scope)?;
                    self.is_simple &= is_writable(&value);
                    added.insert(name, value);
                }
                self.env.extend(added);
            }
            Instruction::Workdir(it) => {
                self.workdir = Some(resolve(&folder, &self.expand(&it.arguments.value, scope)?));
            }
            Instruction::Run(it) => self.is_simple &= self.run(it, folder),
            Instruction::Copy(it) => {
                self.is_simple = false;
                let target = self.expand(&it.dest.value, scope)?;
                let is_folder = target.ends_with(['/', '.']) || it.src.len() > 1;
                if it.options.iter().any(|option| option.name.value == "from") {
                    return Ok(());
                }
                for source in &it.src {
                    let (name, text) = match source {
                        Source::HereDoc(here) if !here.expand => ("", Some(here.value.to_string())),
                        Source::Path(path) if may_start_vllm(&path.value) => {
                            let text = host_env.read(&resolve(context, &path.value));
                            (base_name(&path.value), text.ok())
                        }
                        _ => continue,
                    };
                    let path = resolve(&folder, &target);
                    if let Some(text) = text {
                        scope.expanded.add(text.len())?;
                        let path = if is_folder { path.join(name) } else { path };
                        self.copied.insert(path, text.into());
                    }
                }
            }
            Instruction::Entrypoint(it) => {
                self.entrypoint = Some(argv(&it.arguments));
                if !self.has_own_command {
                    self.command.clear();
                }
            }
            Instruction::Cmd(it) => {
                self.command = argv(&it.arguments);
                self.has_own_command = true;
            }
            Instruction::User(it) if ["root", "0"].contains(&&*it.arguments.value) => {}
            Instruction::Label(_)
            | Instruction::Expose(_)
            | Instruction::Healthcheck(_)
            | Instruction::Maintainer(_)
            | Instruction::Volume(_)
            | Instruction::Shell(_)
            | Instruction::Stopsignal(_) => {}
            _ => self.is_simple = false,
        }
        Ok(())
    }

    /// Follows a `RUN`. Returns true if `engine` now does all that it does.
    fn run(&mut self, run: &RunInstruction, folder: PathBuf) -> bool {
        let start = Start { folder, inherited: self.variables(), ..Start::default() };
        let words = argv(&run.arguments);
        // Only a command that `here_documents` has rewritten ends in a line break.
        let has_here_document = words.last().is_some_and(|script| script.ends_with('\n'));
        if !self.is_simple && !has_here_document {
            return false;
        }
        let trace = match (&run.here_docs[..], words.last()) {
            ([], _) => start.command(words),
            ([script], Some(line)) if line.is_empty() => start.script(&script.value),
            _ => return false,
        };
        let Ok(trace) = trace else { return false };
        if has_here_document {
            self.copied.extend(trace.files.clone().into_iter().filter(|(_, text)| is_known(text)));
        }
        let only_caches = run.options.iter().all(|option| {
            option.value.as_ref().is_some_and(|value| value.value.contains("type=cache"))
        });
        self.is_simple
            && only_caches
            && trace.dropped.lines().is_empty()
            && (has_here_document || trace.files.is_empty())
            && self.take_over(&trace)
    }

    /// Takes over a script that only installs packages and writes files, and says whether it did.
    fn take_over(&mut self, trace: &Trace) -> bool {
        for (path, text) in &trace.files {
            let line = setup::write_file(path, text);
            if !is_known(&line) || contains_secret(&line) {
                return false;
            }
            self.engine.setup.push(line);
        }
        trace.steps.iter().all(|step| {
            let line = setup::in_folder(&step.folder, &setup::command(&step.words));
            let prepares_files = match &step.words[..] {
                [program, option, ..] => {
                    program == "chmod" || (program == "mkdir" && option == "-p")
                }
                _ => false,
            };
            if prepares_files && step.is_plain() && is_known(&line) && !trace.files.is_empty() {
                self.engine.setup.push(line);
                return true;
            }
            step.venv.is_none() && self.engine.take_over_install(step)
        })
    }
}

//! Works out which programs a shell script would start, without running anything.
//!
//! brush-parser gives the syntax tree. A value that only a run could give is a placeholder. A
//! condition on such a value is followed both ways, and whatever then differs becomes one too.

mod arithmetic;
mod builtins;
mod command;
mod conditions;
mod flow;
mod loops;
mod parameters;
mod parse;
mod state;
#[cfg(test)]
mod tests;
mod tools;
mod words;
mod wrappers;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use flow::{CommandStatus, Flow};
use state::{State, Variable};
pub use wrappers::srun_options;

use super::draft::Dropped;
use super::host_env::HostEnv;

pub const SHELLS: [&str; 5] = ["bash", "sh", "zsh", "dash", "ash"];
const DEEPEST: usize = 64;
const MOST_COMMANDS: usize = 50_000;
pub const MOST_BYTES: usize = 32 << 20;

/// This holds the text of files that the input itself supplies, by the path at which they appear.
pub type Files = BTreeMap<PathBuf, Arc<str>>;

/// A step is one program that a script starts.
#[derive(Debug, Clone)]
pub struct Step {
    pub line: usize,
    /// There is at least one word, and wrappers such as `sudo` and `nohup` are removed.
    pub words: Vec<String>,
    /// The script exports these variables to the program.
    pub env: BTreeMap<String, String>,
    pub folder: PathBuf,
    /// This is the `bin` folder of the active virtual environment.
    pub venv: Option<PathBuf>,
    pub files: Files,
    /// These are the options of the `srun` that starts it.
    pub srun: Vec<String>,
    /// An undecided condition on this line says whether it runs.
    pub condition: Option<usize>,
    /// True if it has a pipe, a redirection or a wildcard, which its words do not show.
    pub is_more_than_words: bool,
}

impl Step {
    pub fn program(&self) -> &str {
        base_name(&self.words[0])
    }
}

pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// This describes the surroundings in which a script starts.
#[derive(Default)]
pub struct Start<'a> {
    /// The script reads this machine's variables and files. In a container it reads neither.
    pub host: Option<&'a dyn HostEnv>,
    pub folder: PathBuf,
    /// This is the value of `$0`.
    pub name: String,
    /// These variables reach every step's `env`.
    pub exported: BTreeMap<String, String>,
    /// These variables can be read, but belong to the image or the scheduler.
    pub inherited: BTreeMap<String, String>,
    /// If set, any other variable may have a value, and this placeholder stands for it.
    pub other_variables: Option<String>,
    pub files: Files,
    /// If true, a shell script that is started by its path is read too.
    pub follows_scripts: bool,
}

/// This is what a script would do.
#[derive(Debug, Default)]
pub struct Trace {
    pub steps: Vec<Step>,
    /// This names what was assumed or could not be read.
    pub dropped: Dropped,
    pub writes_files: bool,
}

impl Start<'_> {
    pub fn script(&self, text: &str) -> Result<Trace> {
        let program = parse::program(text)?;
        let mut shell = Shell::new(self);
        let flow = shell.program(&program).with_context(|| format!("line {}", shell.line))?;
        if flow == Flow::Exit && shell.status == CommandStatus::False {
            let why = "the script ends there with the values that are known";
            shell.trace.dropped.add(format!("all after line {}", shell.line), why);
        }
        Ok(shell.finish())
    }

    /// Follows a command whose words are final, as a container's or a unit's are.
    pub fn command(&self, words: Vec<String>) -> Result<Trace> {
        let mut shell = Shell::new(self);
        shell.start_program(words)?;
        Ok(shell.finish())
    }
}

struct Shell<'a> {
    start: &'a Start<'a>,
    state: State,
    trace: Trace,
    status: CommandStatus,
    line: usize,
    /// Lines of nested text, such as that after `-c`, are not lines of the input.
    is_nested_text: bool,
    /// This is the standard input of the current command, if it has one.
    input: Option<String>,
    /// True if the latest condition rests on the lack of a variable or an argument.
    is_assumed: bool,
    assumed_empty: BTreeSet<String>,
    /// Each running function restores these variables when it returns.
    locals: Vec<BTreeMap<String, Option<Rc<Variable>>>>,
    /// These paths left through `return`, `break` and the like under an undecided condition.
    left_early: Vec<(Flow, State)>,
    srun: Vec<String>,
    depth: usize,
    commands: usize,
    bytes: usize,
}

impl<'a> Shell<'a> {
    fn new(start: &'a Start<'a>) -> Self {
        let mut state = State::new(start);
        for (name, value) in &start.exported {
            state.export(name, value.clone());
        }
        Self {
            start,
            state,
            trace: Trace::default(),
            status: CommandStatus::True,
            line: 1,
            is_nested_text: false,
            input: None,
            is_assumed: false,
            assumed_empty: BTreeSet::new(),
            locals: Vec::new(),
            left_early: Vec::new(),
            srun: Vec::new(),
            depth: 0,
            commands: 0,
            bytes: 0,
        }
    }

    fn finish(mut self) -> Trace {
        for name in &self.assumed_empty {
            self.trace.dropped.add(format!("${name}"), "not set, so conditions took it as empty");
        }
        self.trace
    }

    /// Counts text against the budget, so that `A=$A$A` over and over is refused early.
    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        ensure!(
            self.bytes <= MOST_BYTES,
            "it expands to more than the limit of {} MB; import a part of it",
            MOST_BYTES >> 20
        );
        Ok(())
    }

    /// Runs `body` one level deeper, within the limits on depth and work.
    fn deeper<T>(&mut self, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.commands += 1;
        ensure!(
            self.commands <= MOST_COMMANDS,
            "it runs more than the limit of {MOST_COMMANDS} commands; import a part of it"
        );
        ensure!(
            self.depth < DEEPEST,
            "it is nested deeper than the limit of {DEEPEST}; import a part of it"
        );
        self.depth += 1;
        let result = body(self);
        self.depth -= 1;
        result
    }

    /// Follows text that is not part of the input's own lines.
    fn nested_text(&mut self, text: &str) -> Result<Flow> {
        self.spend(text.len())?;
        let program = parse::program(text)?;
        let was_nested = std::mem::replace(&mut self.is_nested_text, true);
        let flow = self.deeper(|shell| shell.program(&program));
        self.is_nested_text = was_nested;
        flow
    }
}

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

use anyhow::{Context, Result, ensure};
use flow::{CommandStatus, Flow};
pub use state::Files;
use state::{State, Variable};
pub use wrappers::{CONTAINER_PROGRAMS, base_name, srun_options};

use super::dropped::Dropped;
use super::input::HostEnv;
use super::placeholders::unknown;
use super::variables::ExpandedBytes;

pub const SHELLS: [&str; 5] = ["bash", "sh", "zsh", "dash", "ash"];
const MAX_DEPTH: usize = 64;
const MAX_COMMANDS: usize = 50_000;

/// A step is one program that a script starts.
#[derive(Debug, Clone)]
pub struct Step {
    pub line: usize,
    /// There is at least one word, and wrappers such as `sudo` and `nohup` are removed.
    pub words: Vec<String>,
    /// The script exports these variables to the program.
    pub env: BTreeMap<String, String>,
    pub folder: PathBuf,
    /// The `bin` folder of the active virtual environment.
    pub venv: Option<PathBuf>,
    pub files: Files,
    /// The options of the `srun` that starts it.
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

    /// Returns true if it always runs, and its words show all that it does.
    pub fn is_plain(&self) -> bool {
        self.condition.is_none() && !self.is_more_than_words
    }
}

/// The surroundings in which a script starts.
#[derive(Clone, Default)]
pub struct Start<'a> {
    /// Where the script reads this machine's files. A container reads none.
    pub host_files: Option<&'a dyn HostEnv>,
    /// Where it reads the variables of whoever imports it. A container or a service reads none.
    pub host_variables: Option<&'a dyn HostEnv>,
    pub folder: PathBuf,
    /// The value of `$0`.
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

/// What a script would do.
#[derive(Debug, Default)]
pub struct Trace {
    pub steps: Vec<Step>,
    /// What was assumed or could not be read.
    pub dropped: Dropped,
    /// The files as the script leaves them.
    pub files: Files,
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

#[derive(Default)]
struct Shell<'a> {
    start: Start<'a>,
    state: State,
    trace: Trace,
    status: CommandStatus,
    line: usize,
    /// Lines of nested text, such as that after `-c`, are not lines of the input.
    is_nested_text: bool,
    /// The standard input of the current command, if it has one.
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
    expanded: ExpandedBytes,
}

impl<'a> Shell<'a> {
    fn new(start: &Start<'a>) -> Self {
        let mut state = State {
            name: start.name.clone(),
            folder: start.folder.clone(),
            files: start.files.clone(),
            ..State::default()
        };
        for (name, value) in &start.exported {
            state.export(name, value.clone());
        }
        Self { start: start.clone(), state, line: 1, ..Self::default() }
    }

    fn finish(mut self) -> Trace {
        for name in &self.assumed_empty {
            self.trace.dropped.add(format!("${name}"), "not set, so conditions took it as empty");
        }
        Trace { files: self.state.files, ..self.trace }
    }

    /// Returns a placeholder for the result of `what`, which stands on the current line.
    fn unknown(&self, what: &str) -> String {
        unknown(&format!("{what} on line {}", self.line))
    }

    /// Notes that the steps from `first` on have a pipe, a redirection or a wildcard.
    fn mark_more_than_words(&mut self, first: usize) {
        self.trace.steps[first..].iter_mut().for_each(|step| step.is_more_than_words = true);
    }

    /// Runs `body` one level deeper, within the limits on depth and work.
    fn deeper<T>(&mut self, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.commands += 1;
        ensure!(
            self.commands <= MAX_COMMANDS,
            "it runs more than the limit of {MAX_COMMANDS} commands; import a part of it"
        );
        ensure!(
            self.depth < MAX_DEPTH,
            "it is nested deeper than the limit of {MAX_DEPTH}; import a part of it"
        );
        self.depth += 1;
        let result = body(self);
        self.depth -= 1;
        result
    }

    /// Follows text that is not part of the input's own lines.
    fn nested_text(&mut self, text: &str) -> Result<Flow> {
        self.expanded.add(text.len())?;
        let program = parse::program(text)?;
        let was_nested = std::mem::replace(&mut self.is_nested_text, true);
        let flow = self.deeper(|shell| shell.program(&program));
        self.is_nested_text = was_nested;
        flow
    }
}

//! A simple command: its assignments, its redirections, and the function or program that it names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use brush_parser::ast::{
    self, CommandPrefixOrSuffixItem as Item, IoFileRedirectKind as Kind,
    IoFileRedirectTarget as Target, IoRedirect,
};

use super::builtins::{DECLARATIONS, assigned_name};
use super::flow::{CommandStatus, Flow};
use super::words::has_wildcard;
use super::{SHELLS, Shell, Step, base_name, tools, wrappers};
use crate::placeholders::{is_known, off_path, resolve, unknown};

impl Shell<'_> {
    pub(super) fn simple(&mut self, command: &ast::SimpleCommand) -> Result<Flow> {
        let name = command.word_or_name.as_ref().map(|word| word.value.as_str());
        let declares = name.is_some_and(|name| DECLARATIONS.contains(&name));
        let (mut assignments, mut declared, mut redirects) = (Vec::new(), Vec::new(), Vec::new());
        for item in command.prefix.iter().flat_map(|prefix| &prefix.0) {
            match item {
                Item::AssignmentWord(assignment, _) => assignments.push(assignment),
                Item::IoRedirect(redirect) => redirects.push(redirect),
                Item::Word(_) | Item::ProcessSubstitution(..) => {}
            }
        }
        let mut wildcard = false;
        let mut words = self.fields(name.unwrap_or_default())?;
        for item in command.suffix.iter().flat_map(|suffix| &suffix.0) {
            match item {
                Item::AssignmentWord(assignment, _) if declares => declared.push(assignment),
                Item::AssignmentWord(_, word) | Item::Word(word) => {
                    wildcard |= has_wildcard(&word.value);
                    words.extend(self.fields(&word.value)?);
                }
                Item::IoRedirect(redirect) => redirects.push(redirect),
                Item::ProcessSubstitution(..) => words.push(self.unknown("a command")),
            }
        }
        if declares {
            return self.declare(&words, &declared);
        }
        if name.is_none() || words.is_empty() {
            self.status = CommandStatus::True;
        }
        let mut saved = BTreeMap::new();
        for assignment in assignments {
            let name = assigned_name(assignment);
            let before = self.state.variables.get(name).cloned();
            self.assign(assignment)?;
            if !words.is_empty() {
                saved.entry(name.to_owned()).or_insert(before);
                self.state.variable(name).is_exported = true;
            }
        }
        let first_step = self.trace.steps.len();
        let flow = self.redirected(&redirects, |shell| shell.call(words))?;
        self.state.restore(saved);
        if wildcard {
            self.mark_more_than_words(first_step);
        }
        Ok(flow)
    }

    pub(super) fn assign(&mut self, assignment: &ast::Assignment) -> Result<()> {
        let name = assigned_name(assignment);
        match &assignment.value {
            ast::AssignmentValue::Scalar(word) => {
                let key = match &assignment.name {
                    ast::AssignmentName::VariableName(_) => "0".to_owned(),
                    ast::AssignmentName::ArrayElementName(_, index) => self.key(name, index)?,
                };
                let mut value = self.text(&word.value)?;
                if assignment.append {
                    let before = self.lookup(name).and_then(|it| it.get(&key).cloned());
                    value.insert_str(0, &before.unwrap_or_default());
                }
                self.count_variable_bytes(name, value.len())?;
                if is_known(&key) {
                    self.state.variable(name).set(&key, value)
                } else {
                    self.state.make_unknown(name, key)
                }
            }
            ast::AssignmentValue::Array(items) => {
                let mut variable = self.state.variable(name).clone();
                if !assignment.append {
                    variable.items.clear();
                }
                for (key, word) in items {
                    if let Some(key) = key {
                        self.expanded.add(variable.items.len())?;
                        variable.set(&self.key(name, &key.value)?, self.text(&word.value)?);
                        continue;
                    }
                    for value in self.fields(&word.value)? {
                        variable.push(value);
                    }
                }
                *self.state.variable(name) = variable;
                self.count_variable_bytes(name, 0)?;
            }
        }
        Ok(())
    }

    fn count_variable_bytes(&mut self, name: &str, more: usize) -> Result<()> {
        let items = &self.state.variable(name).items;
        let size: usize = items.iter().map(|(_, value)| value.len() + 16).sum();
        self.expanded.add(size + more)
    }

    /// Follows `body` with its input and output redirected.
    pub(super) fn redirected(
        &mut self,
        redirects: &[&IoRedirect],
        body: impl FnOnce(&mut Self) -> Result<Flow>,
    ) -> Result<Flow> {
        if redirects.is_empty() {
            return body(self);
        }
        let outer_input = self.input.clone();
        // The output goes to this file, and is appended if the flag is set.
        let mut target: Option<(String, bool)> = None;
        for redirect in redirects {
            match redirect {
                IoRedirect::HereDocument(_, here) if here.requires_expansion => {
                    self.input = Some(self.here_document(&here.doc.value)?);
                }
                IoRedirect::HereDocument(_, here) => self.input = Some(here.doc.value.clone()),
                IoRedirect::HereString(_, word) => {
                    self.input = Some(self.text(&word.value)? + "\n")
                }
                IoRedirect::File(_, Kind::Read, Target::ProcessSubstitution(_, group)) => {
                    let run = |it: &mut Self| it.subshell(|it| it.list(&group.list));
                    let first_step = self.trace.steps.len();
                    self.input = Some(self.capture(run)?.1);
                    self.mark_more_than_words(first_step);
                }
                IoRedirect::File(_, Kind::Read, _) => self.input = Some(self.unknown("the file")),
                IoRedirect::OutputAndError(word, appends) => {
                    target = Some((self.text(&word.value)?, *appends));
                }
                IoRedirect::File(None | Some(1), kind, Target::Filename(word)) => {
                    target = Some((self.text(&word.value)?, matches!(kind, Kind::Append)));
                }
                IoRedirect::File(None | Some(1), ..) => target = Some(("/dev/null".into(), false)),
                IoRedirect::File(..) => {}
            }
        }
        let first_step = self.trace.steps.len();
        let flow = match target {
            None => body(self)?,
            Some((path, appends)) => {
                let (flow, output) = self.capture(body)?;
                self.write_file(resolve(&self.state.folder, &path), output, appends)?;
                flow
            }
        };
        self.input = outer_input;
        self.mark_more_than_words(first_step);
        Ok(flow)
    }

    fn write_file(&mut self, path: PathBuf, mut text: String, appends: bool) -> Result<()> {
        if path.starts_with("/dev") {
            return Ok(());
        }
        if appends {
            let earlier = unknown(&format!("the file that line {} adds to", self.line));
            text.insert_str(0, self.state.files.get(&path).map_or(&earlier, |it| it));
        }
        self.expanded.add(text.len())?;
        self.state.files.insert(path, text.into());
        Ok(())
    }

    pub(super) fn read_file(&self, path: &Path) -> Option<Arc<str>> {
        let own = self.state.files.get(path).cloned();
        own.or_else(|| Some(self.start.host_files?.read(path).ok()?.into()))
    }

    fn call(&mut self, words: Vec<String>) -> Result<Flow> {
        let Some(name) = words.first() else { return Ok(Flow::Next) };
        if let Some(function) = self.state.functions.get(name).cloned() {
            let body = function.with_context(|| {
                format!("a condition chooses what the function `{name}` does; keep one definition")
            })?;
            return self.call_function(&body, words[1..].to_vec());
        }
        if name.starts_with('-') {
            bail!(
                "it starts with an option; end the line above with \\, and put no comment between"
            );
        }
        match self.builtin(&words)? {
            Some(flow) => Ok(flow),
            None => self.start_program(words),
        }
    }

    fn call_function(&mut self, body: &ast::FunctionBody, words: Vec<String>) -> Result<Flow> {
        let arguments = self.state.arguments.replace(words);
        let first_early = self.left_early.len();
        self.locals.push(BTreeMap::new());
        let flow = self.compound(&body.0, body.1.as_ref())?;
        let flow = self.rejoin(first_early, Flow::Return, flow);
        let locals = self.locals.pop().unwrap_or_default();
        self.state.restore(locals);
        self.state.arguments = arguments;
        Ok(flow)
    }

    /// Records a program as a step, unless it is a shell or a tool whose output is known.
    pub(super) fn start_program(&mut self, words: Vec<String>) -> Result<Flow> {
        let wrapped = wrappers::unwrap(words);
        if wrapped.words.is_empty() {
            return self.end(CommandStatus::Ran);
        }
        let outer_srun = self.srun.clone();
        self.srun.extend(wrapped.srun);
        self.subshell(|shell| {
            for (name, value) in wrapped.variables {
                match value {
                    Some(value) => shell.state.export(&name, value),
                    None => shell.state.variable(&name).items.clear(),
                }
            }
            if let Some(folder) = wrapped.folder {
                shell.state.folder = resolve(&shell.state.folder, &folder);
            }
            shell.run_unwrapped(wrapped.words)
        })?;
        self.srun = outer_srun;
        Ok(Flow::Next)
    }

    fn run_unwrapped(&mut self, mut words: Vec<String>) -> Result<Flow> {
        words[0] = off_path(&words[0]).to_owned();
        if let Some((script, arguments)) = self.script_of(&words) {
            self.state.variables.retain(|_, variable| variable.is_exported);
            self.state.functions.clear();
            self.state.name = arguments.first().cloned().unwrap_or_default();
            self.state.arguments = Some(arguments.get(1..).unwrap_or_default().to_vec());
            return self.nested_text(&script).context("in the script that it starts");
        }
        let read = |path: &str| {
            let path = resolve(&self.state.folder, path);
            // Other files are not read, since a secret in them has no name by which to recognise it.
            let may_be_read =
                self.state.files.contains_key(&path) || path.to_str()?.ends_with(".env");
            if may_be_read { self.read_file(&path) } else { None }
        };
        if let Some(output) =
            tools::output(&words, self.input.as_deref(), &self.state.folder, &read)
        {
            self.expanded.add(output.len())?;
            self.state.print(&output);
            // grep answers with its status too.
            let is_found = words[0] != "grep" || !output.is_empty();
            return self.end(CommandStatus::of(is_known(&output).then_some(is_found)));
        }
        let env = self.state.exported();
        let texts = env.iter().map(|(name, value)| name.len() + value.len() + 64);
        self.expanded.add(texts.sum::<usize>() + self.state.files.len() * 64)?;
        let step = Step {
            line: self.line,
            words,
            env,
            folder: self.state.folder.clone(),
            venv: self.state.venv.clone(),
            files: self.state.files.clone(),
            srun: self.srun.clone(),
            condition: None,
            is_more_than_words: false,
        };
        let program = if is_known(step.program()) { step.program() } else { "a command" };
        self.state.print(&self.unknown(&format!("the output of {program}")));
        self.trace.steps.push(step);
        self.end(CommandStatus::Ran)
    }

    /// Returns the text of the shell script that `words` start, and its arguments from `$0` on.
    fn script_of<'w>(&self, words: &'w [String]) -> Option<(Arc<str>, &'w [String])> {
        let is_shell = SHELLS.contains(&base_name(&words[0]));
        let (mut at, mut is_inline) = (usize::from(is_shell), false);
        while let Some(option) = words.get(at).filter(|it| is_shell && it.starts_with(['-', '+'])) {
            let letters = if option.starts_with("--") { "" } else { option };
            is_inline |= letters.contains('c');
            at += if letters.ends_with('o') { 2 } else { 1 };
        }
        let Some(word) = words.get(at) else {
            return self.input.as_deref().filter(|it| is_known(it)).map(|it| (it.into(), words));
        };
        if is_inline {
            return Some((word.as_str().into(), &words[at + 1..]));
        }
        if !self.start.follows_scripts {
            return None;
        }
        let mut folders = vec![self.state.folder.as_path()];
        if !word.contains('/') {
            folders.extend(["/usr/local/bin", "/usr/bin"].map(Path::new));
        }
        let text = folders.iter().find_map(|folder| self.read_file(&resolve(folder, word)))?;
        let first_line = text.lines().next().unwrap_or_default();
        let is_script = if first_line.starts_with("#!") {
            first_line.split([' ', '/']).any(|part| SHELLS.contains(&part))
        } else {
            word.ends_with(".sh")
        };
        (is_shell || is_script).then(|| (text, &words[at..]))
    }
}

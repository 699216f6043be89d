//! The commands that a shell carries out itself.

use std::path::Path;

use anyhow::{Context, Result};
use brush_parser::ast::{self, Assignment};
use suite::is_variable_name;

use super::flow::{CommandStatus, Flow};
use super::{Shell, base_name, tools};
use crate::placeholders::{first_in, is_known, on_path, resolve, unknown};

/// The arguments of these commands are assignments.
pub const DECLARATIONS: [&str; 5] = ["export", "declare", "typeset", "local", "readonly"];
/// These commands change nothing that a case can hold.
const IGNORED: [&str; 8] = [":", "true", "wait", "trap", "shopt", "umask", "disown", "alias"];
/// The path of a file that sets up a shell has one of these parts.
const PROFILES: [&str; 8] = [
    "/.profile",
    "bash_profile",
    "zprofile",
    "/etc/profile",
    "bashrc",
    "zshrc",
    "conda.sh",
    "/init/",
];

impl Shell<'_> {
    /// Returns `None` if the first word is not a builtin.
    pub(super) fn builtin(&mut self, words: &[String]) -> Result<Option<Flow>> {
        let all: Vec<&str> = words.iter().map(String::as_str).collect();
        let before = std::mem::replace(&mut self.status, CommandStatus::True);
        match all[..] {
            ["popd", ..] => self.change_folder("-"),
            [name, ..] if IGNORED.contains(&name) => {}
            [name, ..] if DECLARATIONS.contains(&name) => {
                return self.declare(words, &[]).map(Some);
            }
            ["false", ..] => self.status = CommandStatus::False,
            ["[", ref test @ .., "]"] | ["test", ref test @ ..] => {
                self.status = CommandStatus::of(self.test(test)?);
            }
            ["command", "-v", name] | ["which", name] | ["type", "-p" | "-P", name]
                if name == "vllm" || name.starts_with("python") =>
            {
                self.state.print(&on_path(name));
                self.status = CommandStatus::Ran;
            }
            ["command", "-v" | "-V", ..] | ["type" | "hash" | "which", ..] => {
                self.state.print(&unknown(&format!("the program that line {} finds", self.line)));
                self.status = CommandStatus::Ran;
            }
            ["break", ..] => return Ok(Some(Flow::Break)),
            ["continue", ..] => return Ok(Some(Flow::Continue)),
            [name @ ("exit" | "return"), ref code @ ..] => {
                self.status = match code.first() {
                    Some(code) => CommandStatus::of(is_known(code).then_some(*code == "0")),
                    None => before,
                };
                return Ok(Some(if name == "exit" { Flow::Exit } else { Flow::Return }));
            }
            ["exec"] => {}
            ["exec", ..] => return self.start_program(words.to_vec()).map(|_| Some(Flow::Exec)),
            ["eval", ref text @ ..] => {
                return self.nested_text(&text.join(" ")).context("after eval").map(Some);
            }
            ["conda" | "mamba" | "micromamba", "activate", name]
            | ["source" | ".", "activate", name] => {
                self.activate_conda(name, None);
            }
            ["source" | ".", path, name] if path.ends_with("bin/activate") => {
                self.activate_conda(name, path.strip_suffix("bin/activate"));
            }
            ["deactivate"] | ["conda", "deactivate"] => self.state.venv = None,
            ["source" | ".", path, ..] => return self.source(path).map(Some),
            ["cd" | "pushd", ref rest @ ..] => self.change_folder(rest.last().unwrap_or(&"~")),
            ["set", ..] => self.set(&all[1..]),
            ["shift", ref count @ ..] => self.shift(count.first().unwrap_or(&"1")),
            ["unset", ref names @ ..] => {
                for name in names.iter().filter(|name| is_variable_name(name)) {
                    *self.state.variable(name) = Default::default();
                }
            }
            ["let", ref sums @ ..] => {
                for sum in sums {
                    self.status = CommandStatus::of(self.arithmetic_truth(sum)?);
                }
            }
            ["printf", "-v", name, ref rest @ ..] => {
                let text = tools::printf(rest).unwrap_or_else(|| self.unknown("the printf"));
                self.expanded.add(text.len())?;
                self.state.set(name, text);
            }
            ["read", ..] => self.read(&all[1..]),
            ["mapfile" | "readarray", "-t", name]
                if self.input.as_deref().is_some_and(is_known) =>
            {
                let text = self.input.take().unwrap_or_default();
                self.expanded.add(text.len() * 16)?;
                self.state.variable(name).items.clear();
                text.lines().for_each(|line| self.state.variable(name).push(line.to_owned()));
            }
            ["getopts", ..] if self.state.arguments.as_ref().is_none_or(Vec::is_empty) => {
                self.state.set("OPTIND", "1".to_owned());
                self.status = CommandStatus::False;
            }
            ["getopts" | "mapfile" | "readarray", ref rest @ ..] => {
                let unknown = self.unknown(&format!("the {}", all[0]));
                for name in rest.iter().chain(&["OPTARG"]).filter(|it| is_variable_name(it)) {
                    self.state.make_unknown(name, unknown.clone());
                }
                self.status = CommandStatus::Unknown;
            }
            _ => return Ok(None),
        }
        Ok(Some(Flow::Next))
    }

    /// Follows `export`, `local` and their kind. `words` are the arguments that are not written as
    /// assignments.
    pub(super) fn declare(&mut self, words: &[String], assigned: &[&Assignment]) -> Result<Flow> {
        let (command, rest) = (words[0].as_str(), &words[1..]);
        let has = |letter| rest.iter().any(|word| word.starts_with('-') && word.contains(letter));
        let exports = (command == "export" && !has('n')) || has('x');
        let is_local = !["export", "readonly"].contains(&command) && !has('g');
        let mut names = Vec::new();
        for word in rest.iter().filter(|word| !word.starts_with('-') && !has('f')) {
            let (name, value) = word.split_once('=').map_or((&**word, None), |(a, b)| (a, Some(b)));
            if !is_variable_name(name) {
                let what = format!("an `{command}` on line {}", self.line);
                self.trace.dropped.add(what, "its variables are not known");
                continue;
            }
            let inherited = if exports { self.scalar(name) } else { None };
            if self.make_local(name, is_local) {
                *self.state.variable(name) = Default::default();
            }
            if let Some(value) = value.map(str::to_owned).or(inherited) {
                self.state.set(name, value);
            }
            self.state.variable(name).is_map |= has('A');
            names.push(name);
        }
        for assignment in assigned {
            let name = assigned_name(assignment);
            self.make_local(name, is_local);
            if has('A') {
                self.state.variable(name).is_map = true;
            }
            self.assign(assignment)?;
            names.push(name);
        }
        for name in names {
            if command != "export" && (has('n') || has('l') || has('u')) {
                self.state.set(name, self.unknown(&format!("the {command}")));
            } else if has('i')
                && let Some(sum) = self.state.variable(name).get("0").cloned()
            {
                let value = self.arithmetic_text(&sum)?;
                self.state.set(name, value);
            }
            if exports || command == "export" {
                self.state.variable(name).is_exported = exports;
            }
        }
        self.end(CommandStatus::True)
    }

    /// Returns true if the variable is new to the running function.
    fn make_local(&mut self, name: &str, is_local: bool) -> bool {
        match self.locals.last_mut() {
            Some(locals) if is_local && !locals.contains_key(name) => {
                locals.insert(name.to_owned(), self.state.variables.get(name).cloned());
                true
            }
            _ => false,
        }
    }

    fn change_folder(&mut self, path: &str) {
        let previous = self.state.variables.get("OLDPWD").and_then(|it| it.get("0").cloned());
        let path = if path == "-" { previous.as_deref().unwrap_or(path) } else { path };
        let folder = resolve(&self.state.folder, path);
        let previous = std::mem::replace(&mut self.state.folder, folder);
        self.state.set("OLDPWD", previous.display().to_string());
        self.state.variable("OLDPWD").is_exported = false;
    }

    fn set(&mut self, mut words: &[&str]) {
        while let [option, rest @ ..] = words {
            if *option == "--" || !option.starts_with(['-', '+']) {
                let arguments = if *option == "--" { rest } else { words };
                self.state.arguments = Some(arguments.iter().map(|it| it.to_string()).collect());
                return;
            }
            let name = if option.ends_with('o') { rest.first() } else { None };
            if option.contains('a') || name == Some(&"allexport") {
                self.state.exports_all = option.starts_with('-');
            }
            words = &rest[usize::from(name.is_some())..];
        }
    }

    fn shift(&mut self, count: &str) {
        let unknown = self.unknown("the shift");
        let Some(arguments) = &mut self.state.arguments else { return };
        match count.parse::<usize>() {
            Ok(count) if count <= arguments.len() => drop(arguments.drain(..count)),
            Ok(_) => self.status = CommandStatus::False,
            Err(_) => *arguments = vec![unknown],
        }
    }

    /// Follows `read` from one known line. Any other input makes its variables unknown.
    fn read(&mut self, words: &[&str]) {
        let is_supported =
            |it: &&str| is_variable_name(it) || ["-r", "-a", "-ra", "-ar"].contains(it);
        let names: Vec<&str> = words.iter().copied().filter(|it| is_variable_name(it)).collect();
        let line = self.input.take().map(|text| text.trim_end_matches('\n').to_owned());
        let line = line.filter(|it| !it.contains('\n') && words.iter().all(is_supported));
        let Some(line) = line.clone().filter(|line| is_known(line)) else {
            let cause = line.as_deref().and_then(first_in);
            let cause = cause.unwrap_or(self.unknown("the read"));
            for name in names.iter().chain(&["REPLY"]) {
                self.state.make_unknown(name, cause.clone());
            }
            self.status = CommandStatus::Unknown;
            return;
        };
        let separators = self.separators();
        let is_separator = |c: char| separators.contains(c);
        let is_blank = |c: char| c.is_whitespace() && is_separator(c);
        let is_array = words.iter().any(|word| word.starts_with('-') && word.contains('a'));
        let mut rest = line.trim_matches(is_blank);
        for (at, name) in names.iter().enumerate() {
            let variable = self.state.variable(name);
            variable.items.clear();
            loop {
                let takes_all = !is_array && at + 1 == names.len();
                let split = if takes_all { None } else { rest.split_once(is_separator) };
                let (field, after) = split.unwrap_or((rest, ""));
                if !is_array || !rest.is_empty() {
                    variable.push(field.to_owned());
                }
                rest = after.trim_start_matches(is_blank);
                if !is_array || rest.is_empty() {
                    break;
                }
            }
        }
    }

    /// `root` is the folder of the conda installation, if the script names it.
    fn activate_conda(&mut self, name: &str, root: Option<&str>) {
        let folder = match root {
            _ if name.contains('/') => Some(name.to_owned()),
            Some(root) if name == "base" => Some(root.to_owned()),
            Some(root) => Some(format!("{root}envs/{name}")),
            None => None,
        };
        self.state.venv = folder.map(|it| resolve(&self.state.folder, &it).join("bin"));
        if self.state.venv.is_none() {
            let why = "its folder is not known; activate it before you run warmcheck";
            self.trace.dropped.add(format!("the conda environment {name}"), why);
        }
    }

    fn source(&mut self, written: &str) -> Result<Flow> {
        let path = resolve(&self.state.folder, written);
        if written.ends_with("bin/activate") {
            self.state.venv = path.parent().map(Path::to_owned);
            return Ok(Flow::Next);
        }
        // These set up this machine's own shell, and say nothing about the deployment.
        let is_profile = PROFILES.iter().any(|it| written.contains(it));
        let text = if is_profile { None } else { self.read_file(&path) };
        let Some(text) = text else {
            let why = "it was not read, so the variables that it sets are missing";
            self.trace.dropped.add(format!("`source {}`", base_name(written)), why);
            self.status = CommandStatus::Ran;
            return Ok(Flow::Next);
        };
        let first_early = self.left_early.len();
        let flow = self.nested_text(&text).with_context(|| format!("in {}", base_name(written)))?;
        Ok(self.rejoin(first_early, Flow::Return, flow))
    }
}

pub fn assigned_name(assignment: &ast::Assignment) -> &str {
    match &assignment.name {
        ast::AssignmentName::VariableName(name) => name,
        ast::AssignmentName::ArrayElementName(name, _) => name,
    }
}

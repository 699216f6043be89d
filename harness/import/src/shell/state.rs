//! What a shell remembers between commands, and how two possible states become one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use brush_parser::ast::FunctionBody;

/// The text of files that the input itself supplies, by the path at which they appear.
pub type Files = BTreeMap<PathBuf, Arc<str>>;

/// A plain variable is an array whose only key is `0`. An unset one has no items.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Variable {
    pub items: Vec<(String, String)>,
    pub is_exported: bool,
    /// True after `declare -A`, where keys are text and not arithmetic.
    pub is_map: bool,
}

impl Variable {
    pub fn get(&self, key: &str) -> Option<&String> {
        self.items.iter().find(|(own, _)| own == key).map(|(_, value)| value)
    }

    pub fn set(&mut self, key: &str, value: String) {
        match self.items.iter_mut().find(|(own, _)| own == key) {
            Some(item) => item.1 = value,
            None => self.items.push((key.to_owned(), value)),
        }
    }

    pub fn push(&mut self, value: String) {
        let last = self.items.last().and_then(|(key, _)| key.parse::<u32>().ok());
        self.items.push((last.map_or(0, |last| last.saturating_add(1)).to_string(), value));
    }

    pub fn values(&self) -> Vec<String> {
        self.items.iter().map(|(_, value)| value.clone()).collect()
    }
}

#[derive(Clone, Default)]
pub struct State {
    pub variables: BTreeMap<String, Rc<Variable>>,
    /// The body is `None` if an undecided condition chooses between two definitions.
    pub functions: BTreeMap<String, Option<Rc<FunctionBody>>>,
    /// The value of `$0`.
    pub name: String,
    /// `None` for the input's own arguments, which nobody has given.
    pub arguments: Option<Vec<String>>,
    pub folder: PathBuf,
    pub venv: Option<PathBuf>,
    pub exports_all: bool,
    pub files: Files,
    /// This collects what is printed, while a pipe, a file or a `$(...)` reads it.
    pub output: Option<String>,
}

impl State {
    pub fn variable(&mut self, name: &str) -> &mut Variable {
        let variable = Rc::make_mut(self.variables.entry(name.to_owned()).or_default());
        variable.is_exported |= self.exports_all;
        variable
    }

    pub fn set(&mut self, name: &str, value: String) {
        self.variable(name).set("0", value);
    }

    /// Puts one placeholder in place of all of a variable's items.
    pub fn make_unknown(&mut self, name: &str, placeholder: String) {
        self.variable(name).items = vec![("0".to_owned(), placeholder)];
    }

    pub fn export(&mut self, name: &str, value: String) {
        self.set(name, value);
        self.variable(name).is_exported = true;
    }

    pub fn restore(&mut self, saved: BTreeMap<String, Option<Rc<Variable>>>) {
        for (name, variable) in saved {
            match variable {
                Some(variable) => self.variables.insert(name, variable),
                None => self.variables.remove(&name),
            };
        }
    }

    pub fn exported(&self) -> BTreeMap<String, String> {
        let exported = self.variables.iter().filter(|(_, variable)| variable.is_exported);
        exported.filter_map(|(name, it)| Some((name.clone(), it.get("0")?.clone()))).collect()
    }

    pub fn print(&mut self, text: &str) {
        if let Some(output) = &mut self.output {
            output.push_str(text);
        }
    }

    /// Returns roughly how many bytes a copy takes.
    pub fn size(&self) -> usize {
        let names = self.variables.len() + self.functions.len() + self.files.len();
        let texts = self.arguments.iter().flatten().chain(&self.output);
        names * 16 + texts.map(|text| text.len() + 16).sum::<usize>()
    }

    /// Keeps what this state and `other` agree on, and puts `unknown` in place of the rest.
    pub fn merge(&mut self, other: Self, unknown: &str) {
        let names: BTreeSet<String> =
            self.variables.keys().chain(other.variables.keys()).cloned().collect();
        for name in names {
            let theirs = other.variables.get(&name).cloned().unwrap_or_default();
            let ours = self.variables.entry(name).or_default();
            if !Rc::ptr_eq(ours, &theirs) && *ours != theirs {
                *ours = Rc::new(merge_variables(ours, &theirs, unknown));
            }
        }
        for (name, theirs) in other.functions {
            let ours = self.functions.entry(name).or_insert(theirs.clone());
            if ours.as_ref().map(Rc::as_ptr) != theirs.as_ref().map(Rc::as_ptr) {
                *ours = None;
            }
        }
        let paths: BTreeSet<PathBuf> =
            self.files.keys().chain(other.files.keys()).cloned().collect();
        for path in paths {
            if self.files.get(&path) != other.files.get(&path) {
                self.files.insert(path, unknown.into());
            }
        }
        if self.arguments != other.arguments {
            self.arguments = Some(vec![unknown.to_owned()]);
        }
        if self.folder != other.folder {
            self.folder = PathBuf::from(format!("/{unknown}"));
        }
        // A script that activates an environment wherever it finds one is meant to run in it.
        self.venv = match (self.venv.take(), other.venv) {
            (Some(ours), Some(theirs)) if ours != theirs => Some(format!("/{unknown}").into()),
            (ours, theirs) => ours.or(theirs),
        };
        if self.output != other.output {
            self.output = Some(unknown.to_owned());
        }
        self.exports_all |= other.exports_all;
    }
}

/// Keeps the items or the words that both start with, so that a command is still recognised.
fn merge_variables(ours: &Variable, theirs: &Variable, unknown: &str) -> Variable {
    let mut merged = Variable {
        items: Vec::new(),
        is_exported: ours.is_exported || theirs.is_exported,
        is_map: ours.is_map,
    };
    match (&ours.items[..], &theirs.items[..]) {
        (ours, theirs) if ours == theirs => merged.items = ours.to_vec(),
        _ if ours.is_map => {
            for (key, value) in ours.items.iter().chain(&theirs.items) {
                let agrees = ours.get(key) == theirs.get(key);
                merged.set(key, if agrees { value } else { unknown }.to_owned());
            }
        }
        ([(_, ours)], [(_, theirs)]) => {
            let pairs = ours.split(' ').zip(theirs.split(' '));
            let mut words: Vec<&str> = pairs.take_while(|(a, b)| a == b).map(|it| it.0).collect();
            words.push(unknown);
            merged.push(words.join(" "));
        }
        (ours, theirs) => {
            let common = ours.iter().zip(theirs).take_while(|(a, b)| a == b);
            merged.items = common.map(|(item, _)| item.clone()).collect();
            merged.push(unknown.to_owned());
        }
    }
    merged
}

//! `$NAME`, and `${NAME}` with its operators.

use std::rc::Rc;

use anyhow::Result;
use brush_parser::word::{
    Parameter, ParameterExpr as Expr, ParameterTestType, ParameterTransformOp,
    SpecialParameter as Special, SubstringMatchKind,
};
use model::support::secrets::is_secret_name;

use super::Shell;
use super::conditions::glob;
use super::state::Variable;
use super::words::{ExpandAs, Expansion};
use crate::flags::starts_with_secret_flag;
use crate::placeholders::{self, first_in, unknown};
use crate::variables::from_host;

/// Patterns are tried on each part of a value, so a longer one is left unknown.
const MAX_EDITED_BYTES: usize = 4096;

impl Shell<'_> {
    pub(super) fn lookup(&self, name: &str) -> Option<Rc<Variable>> {
        if let Some(variable) = self.state.variables.get(name) {
            return Some(variable.clone());
        }
        let value = match name {
            "PWD" => self.state.folder.display().to_string(),
            "BASH_SOURCE" => self.state.name.clone(),
            "IFS" => self.separators(),
            "RANDOM" | "SECONDS" | "UID" | "EUID" | "HOSTNAME" | "OSTYPE" | "BASH_REMATCH" => {
                unknown(&format!("the variable {name} of the running shell"))
            }
            _ if self.start.inherited.contains_key(name) => self.start.inherited[name].clone(),
            _ => (self.start.host_variables.and_then(|host| from_host(host, name)))
                .or_else(|| self.start.other_variables.clone())?,
        };
        Some(Rc::new(Variable { items: vec![("0".to_owned(), value)], ..Variable::default() }))
    }

    /// Returns a variable's value, or an array's first item.
    pub(super) fn scalar(&self, name: &str) -> Option<String> {
        self.lookup(name)?.get("0").cloned()
    }

    /// Returns the key that `index` names in the array `name`.
    pub(super) fn key(&mut self, name: &str, index: &str) -> Result<String> {
        let variable = self.lookup(name).unwrap_or_default();
        if variable.is_map {
            return self.text(index);
        }
        Ok(match self.arithmetic(index)? {
            Ok(index) if index < 0 => (index + variable.items.len() as i64).to_string(),
            Ok(index) => index.to_string(),
            Err(unknown) => unknown,
        })
    }

    /// Returns the value, or `None` if the parameter is not set.
    fn value(&mut self, parameter: &Parameter) -> Result<Option<Expansion<'static>>> {
        let arguments = self.state.arguments.clone();
        self.expanded.add(arguments.iter().flatten().map(String::len).sum())?;
        let separator: String = self.separators().chars().take(1).collect();
        let all = |items: Vec<String>, joins: bool| match items.len() {
            0 => None,
            _ if joins => Some(Expansion::Text(items.join(&separator))),
            _ => Some(Expansion::Items(items)),
        };
        let text = match parameter {
            Parameter::Named(name) => self.scalar(name),
            Parameter::NamedWithIndex { name, index } => {
                let key = self.key(name, index)?;
                let variable = self.lookup(name).unwrap_or_default();
                // An unknown item may stand for any number of items.
                let last_unknown = || first_in(&variable.items.last()?.1);
                first_in(&key).or(variable.get(&key).cloned()).or_else(last_unknown)
            }
            Parameter::NamedWithAllIndices { name, concatenate } => {
                let own = self.state.variables.get(name).map(|it| it.values());
                let items = own.or_else(|| Some(vec![self.start.exported.get(name)?.clone()]));
                return Ok(all(items.unwrap_or_default(), *concatenate));
            }
            Parameter::Special(Special::AllPositionalParameters { concatenate }) => {
                return Ok(all(arguments.unwrap_or_default(), *concatenate));
            }
            Parameter::Positional(0) | Parameter::Special(Special::ShellName) => {
                Some(self.state.name.clone())
            }
            Parameter::Positional(at) => {
                arguments.unwrap_or_default().get(*at as usize - 1).cloned()
            }
            Parameter::Special(Special::PositionalParameterCount) => {
                let arguments = arguments.unwrap_or_default();
                self.is_assumed |= arguments.is_empty();
                Some(arguments.len().to_string())
            }
            Parameter::Special(Special::LastExitStatus) if self.status.truth().is_some() => {
                Some(u8::from(self.status.truth() == Some(false)).to_string())
            }
            Parameter::Special(_) => Some(self.unknown("a process")),
        };
        Ok(text.map(Expansion::Text))
    }

    /// Returns the value as the case may hold it: a secret by its name, and an unset one marked.
    fn value_for_case(&mut self, parameter: &Parameter) -> Result<Expansion<'static>> {
        if let Some(name) = secret_name(parameter).filter(|name| !self.holds_arguments(name)) {
            return Ok(Expansion::Text(placeholders::deferred(name)));
        }
        if let Some(value) = self.value(parameter)? {
            return Ok(value);
        }
        Ok(match parameter {
            Parameter::Named(name) if !self.state.variables.contains_key(name) => {
                Expansion::Text(placeholders::unset(name))
            }
            Parameter::Positional(at)
                if self.state.arguments.as_ref().is_none_or(Vec::is_empty) =>
            {
                Expansion::Text(placeholders::unset(&at.to_string()))
            }
            Parameter::NamedWithAllIndices { concatenate: false, .. }
            | Parameter::Special(Special::AllPositionalParameters { concatenate: false }) => {
                Expansion::Items(Vec::new())
            }
            _ => Expansion::Text(String::new()),
        })
    }

    /// Returns true for a variable such as `AUTH="--api-key $KEY"`, or one that the script has
    /// left empty in its place.
    fn holds_arguments(&self, name: &str) -> bool {
        self.state.variables.get(name).is_some_and(|variable| match variable.get("0") {
            Some(value) if !value.is_empty() => starts_with_secret_flag(value),
            _ => !variable.is_exported,
        })
    }

    /// Returns true if `:-` and its kind take the parameter as set.
    fn is_set(&mut self, parameter: &Parameter, test: &ParameterTestType) -> Result<bool> {
        Ok(match self.value(parameter)? {
            // `A=$B` leaves A empty if B is not set.
            Some(Expansion::Text(text)) if matches!(test, ParameterTestType::UnsetOrNull) => {
                !placeholders::without_unset(&text).0.is_empty()
            }
            value => value.is_some(),
        })
    }

    pub(super) fn parameter<'w>(&mut self, expr: &'w Expr) -> Result<Expansion<'w>> {
        let word = |word: &'w Option<String>| word.as_deref().unwrap_or_default();
        match expr {
            Expr::Parameter { parameter, indirect: false }
            | Expr::IndicateErrorIfNullOrUnset { parameter, indirect: false, .. } => {
                self.value_for_case(parameter)
            }
            Expr::Parameter { parameter, indirect: true } => {
                match self.value_for_case(parameter)? {
                    Expansion::Text(name) if suite::is_variable_name(&name) => {
                        self.value_for_case(&Parameter::Named(name))
                    }
                    _ => Ok(self.unsupported()),
                }
            }
            Expr::UseDefaultValues { parameter, indirect: false, test_type, default_value } => {
                if secret_name(parameter).is_some() || self.is_set(parameter, test_type)? {
                    self.value_for_case(parameter)
                } else {
                    Ok(Expansion::Word(word(default_value)))
                }
            }
            Expr::AssignDefaultValues { parameter, indirect: false, test_type, default_value } => {
                if let Parameter::Named(name) = parameter
                    && !self.is_set(parameter, test_type)?
                {
                    let value = self.deeper(|shell| shell.text(word(default_value)))?;
                    self.state.set(name, value);
                }
                self.value_for_case(parameter)
            }
            Expr::UseAlternativeValue {
                parameter,
                indirect: false,
                test_type,
                alternative_value,
            } => {
                // A value that is not known may be empty.
                if let Some(Expansion::Text(text)) = self.value(parameter)?
                    && !placeholders::is_writable(&placeholders::without_unset(&text).0)
                    && !matches!(parameter, Parameter::NamedWithAllIndices { .. })
                {
                    return Ok(Expansion::Text(first_in(&text).unwrap_or_default()));
                }
                Ok(match parameter {
                    _ if self.is_set(parameter, test_type)? => {
                        Expansion::Word(word(alternative_value))
                    }
                    Parameter::Named(_) => Expansion::Word(""),
                    _ => Expansion::Items(Vec::new()),
                })
            }
            Expr::ParameterLength { parameter, indirect: false } => {
                let (text, length) = match self.value_for_case(parameter)? {
                    Expansion::Items(items) => (items.concat(), items.len()),
                    Expansion::Text(text) => (text.clone(), text.chars().count()),
                    Expansion::Word(_) => return Ok(self.unsupported()),
                };
                Ok(Expansion::Text(first_in(&text).unwrap_or(length.to_string())))
            }
            Expr::MemberKeys { variable_name, .. } => {
                let items = self.lookup(variable_name).unwrap_or_default().items.clone();
                Ok(Expansion::Items(items.into_iter().map(|(key, _)| key).collect()))
            }
            Expr::Substring { parameter, indirect: false, offset, length } => {
                self.slice(parameter, &offset.value, length.as_ref().map(|it| it.value.as_str()))
            }
            _ => self.deeper(|shell| shell.edited(expr)),
        }
    }

    fn unsupported(&self) -> Expansion<'static> {
        Expansion::Text(self.unknown("an expansion"))
    }

    fn slice(
        &mut self,
        parameter: &Parameter,
        offset: &str,
        length: Option<&str>,
    ) -> Result<Expansion<'static>> {
        let length = length.map(|length| self.arithmetic(length)).transpose()?.transpose();
        let (Ok(mut offset), Ok(length)) = (self.arithmetic(offset)?, length) else {
            return Ok(self.unsupported());
        };
        if matches!(parameter, Parameter::Special(_)) && offset > 0 {
            offset -= 1;
        }
        let range = |size: usize| {
            let size = size as i64;
            let from = if offset < 0 { size + offset } else { offset }.clamp(0, size);
            let to =
                length.map_or(size, |it| if it < 0 { size + it } else { from.saturating_add(it) });
            from as usize..to.clamp(from, size) as usize
        };
        match self.value_for_case(parameter)? {
            Expansion::Items(items) => Ok(Expansion::Items(items[range(items.len())].to_vec())),
            _ => self.edit(parameter, |text| {
                let characters: Vec<char> = text.chars().collect();
                characters[range(characters.len())].iter().collect()
            }),
        }
    }

    /// Expands the operators that cut, replace or change letter case.
    fn edited(&mut self, expr: &Expr) -> Result<Expansion<'static>> {
        let is_empty = |pattern: &Option<String>| pattern.as_ref().is_none_or(String::is_empty);
        match expr {
            Expr::RemoveSmallestPrefixPattern { parameter, indirect: false, pattern } => {
                self.cut(parameter, pattern, true, false)
            }
            Expr::RemoveLargestPrefixPattern { parameter, indirect: false, pattern } => {
                self.cut(parameter, pattern, true, true)
            }
            Expr::RemoveSmallestSuffixPattern { parameter, indirect: false, pattern } => {
                self.cut(parameter, pattern, false, false)
            }
            Expr::RemoveLargestSuffixPattern { parameter, indirect: false, pattern } => {
                self.cut(parameter, pattern, false, true)
            }
            Expr::UppercasePattern { parameter, indirect: false, pattern } if is_empty(pattern) => {
                self.edit(parameter, str::to_uppercase)
            }
            Expr::LowercasePattern { parameter, indirect: false, pattern } if is_empty(pattern) => {
                self.edit(parameter, str::to_lowercase)
            }
            Expr::Transform { parameter, indirect: false, op } => match op {
                ParameterTransformOp::ToUpperCase => self.edit(parameter, str::to_uppercase),
                ParameterTransformOp::ToLowerCase => self.edit(parameter, str::to_lowercase),
                _ => Ok(self.unsupported()),
            },
            Expr::ReplaceSubstring {
                parameter,
                indirect: false,
                pattern,
                replacement,
                match_kind,
            } => {
                let pattern = self.expand(pattern, ExpandAs::Pattern, false)?;
                let with = self.text(replacement.as_deref().unwrap_or_default())?;
                let (before, after, most) = match match_kind {
                    SubstringMatchKind::Prefix => ("^", "", 1),
                    SubstringMatchKind::Suffix => ("", "$", 1),
                    SubstringMatchKind::FirstOccurrence => ("", "", 1),
                    SubstringMatchKind::Anywhere => ("", "", 0),
                };
                let is_supported = with.len() <= 256 && !(pattern.is_empty() && before == after);
                match glob(before, &pattern, after) {
                    Some(pattern) if is_supported => self.edit(parameter, |text| {
                        pattern.replacen(text, most, regex::NoExpand(&with)).into_owned()
                    }),
                    _ => Ok(self.unsupported()),
                }
            }
            _ => Ok(self.unsupported()),
        }
    }

    fn cut(
        &mut self,
        parameter: &Parameter,
        pattern: &Option<String>,
        from_start: bool,
        is_greedy: bool,
    ) -> Result<Expansion<'static>> {
        let pattern =
            self.expand(pattern.as_deref().unwrap_or_default(), ExpandAs::Pattern, false)?;
        let Some(pattern) = glob("^", &pattern, "$") else { return Ok(self.unsupported()) };
        self.edit(parameter, |text| {
            let mut cuts: Vec<usize> = text.char_indices().map(|it| it.0).collect();
            cuts.push(text.len());
            if from_start == is_greedy {
                cuts.reverse();
            }
            for (start, end) in cuts.into_iter().map(|at| text.split_at(at)) {
                let (removed, kept) = if from_start { (start, end) } else { (end, start) };
                if pattern.is_match(removed) {
                    return kept.to_owned();
                }
            }
            text.to_owned()
        })
    }

    fn edit(
        &mut self,
        parameter: &Parameter,
        change: impl Fn(&str) -> String,
    ) -> Result<Expansion<'static>> {
        let value = self.value_for_case(parameter)?;
        let mut change = |text: &String| -> Result<String> {
            self.expanded.add(text.len() * 64)?;
            Ok(match first_in(text) {
                None if text.len() <= MAX_EDITED_BYTES => change(text),
                cause => cause.unwrap_or(unknown("an edit of a very long value")),
            })
        };
        Ok(match value {
            Expansion::Text(text) => Expansion::Text(change(&text)?),
            Expansion::Items(items) => {
                Expansion::Items(items.iter().map(change).collect::<Result<_>>()?)
            }
            word => word,
        })
    }
}

fn secret_name(parameter: &Parameter) -> Option<&str> {
    match parameter {
        Parameter::Named(name) if is_secret_name(name) => Some(name),
        _ => None,
    }
}

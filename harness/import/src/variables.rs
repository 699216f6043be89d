//! Variables, as Compose, a Dockerfile, Kubernetes and systemd expand them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use model::support::secrets::is_secret_name;
use suite::{closing_brace, is_variable_name};

use super::input::HostEnv;
use super::placeholders::{self, unknown};

const MAX_EXPANDED_BYTES: usize = 32 << 20;
/// These belong to the machine that runs the case, not to the one that imports it.
const SEARCH_PATHS: [&str; 3] = ["PATH", "LD_LIBRARY_PATH", "PYTHONPATH"];

/// Returns a variable of this machine, as an input may use it.
pub fn from_host(host_env: &dyn HostEnv, name: &str) -> Option<String> {
    if SEARCH_PATHS.contains(&name) {
        Some(placeholders::deferred(name))
    } else {
        host_env.variable(name)
    }
}

/// Counts the text that an input has expanded to, so that `A=$A$A` over and over is refused early.
#[derive(Clone, Default)]
pub struct ExpandedBytes(usize);

impl ExpandedBytes {
    pub fn add(&mut self, bytes: usize) -> Result<()> {
        self.0 += bytes;
        ensure!(
            self.0 <= MAX_EXPANDED_BYTES,
            "it expands to more than the limit of {} MB; import a part of it",
            MAX_EXPANDED_BYTES >> 20
        );
        Ok(())
    }
}

#[derive(Clone, Default)]
pub struct Scope<'a> {
    /// Absent inside a container.
    host_env: Option<&'a dyn HostEnv>,
    own: BTreeMap<String, String>,
    pub expanded: ExpandedBytes,
}

impl<'a> Scope<'a> {
    pub fn on(host_env: &'a dyn HostEnv) -> Self {
        Self { host_env: Some(host_env), ..Self::default() }
    }

    pub fn get(&self, name: &str) -> Option<String> {
        self.own.get(name).cloned().or_else(|| from_host(self.host_env?, name))
    }

    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.own.insert(name.to_owned(), value.into());
    }

    /// Makes these its only variables.
    pub fn replace_all(&mut self, variables: BTreeMap<String, String>) -> Result<()> {
        self.own = variables;
        self.expanded.add(self.own.values().map(|value| value.len() + 16).sum())
    }

    /// Returns the value of `${inside}`.
    fn parameter(&mut self, inside: &str) -> Result<String> {
        let (name, rest) = inside.split_at(name_length(inside));
        let operator = rest.strip_prefix(':').unwrap_or(rest);
        let is_empty = |value: &String| placeholders::without_unset(value).0.is_empty();
        let found = self.get(name).filter(|value| !(rest.starts_with(':') && is_empty(value)));
        let value = match (operator.split_at_checked(1), found) {
            _ if name.is_empty() => unknown("a variable with no name"),
            (Some(("+", word)), Some(_)) => self.interpolate(word)?,
            (Some(("+", _)), None) => String::new(),
            _ if is_secret_name(name) => placeholders::deferred(name),
            (None | Some(("-" | "=" | "?", _)), Some(value)) => value,
            (None | Some(("?", _)), None) => placeholders::unset(name),
            (Some(("-" | "=", word)), None) => self.interpolate(word)?,
            _ => unknown(&format!("an operator on the variable {name}")),
        };
        self.expanded.add(value.len())?;
        Ok(value)
    }

    /// Expands text as Compose does, where `$$` is a dollar sign and quotes mean nothing.
    pub fn interpolate(&mut self, text: &str) -> Result<String> {
        let (mut expanded, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once('$') {
            expanded.push_str(before);
            let (inside, length) = match after.chars().next() {
                Some('{') => {
                    let end = closing_brace(&after[1..]).context(
                        "a `${` is never closed, or is nested deeper than the limit of 32",
                    )?;
                    (&after[1..=end], end + 2)
                }
                Some(first) if first == '_' || first.is_ascii_alphabetic() => {
                    (&after[..name_length(after)], name_length(after))
                }
                other => {
                    expanded.push('$');
                    rest = &after[usize::from(other == Some('$'))..];
                    continue;
                }
            };
            expanded += &self.parameter(inside)?;
            rest = &after[length..];
        }
        Ok(expanded + rest)
    }

    /// Reads the `NAME=value` lines of a `.env` file. Later lines may use earlier ones.
    pub fn read_env_file(&self, text: &str) -> Result<Vec<(String, String)>> {
        let mut scope = self.clone();
        let mut pairs = Vec::new();
        for (line, number) in text.lines().zip(1..) {
            let line = line.trim().trim_start_matches("export ");
            let Some((name, value)) = line.split_once('=') else { continue };
            let (name, value) = (name.trim(), value.trim());
            if !is_variable_name(name) {
                continue;
            }
            let within = |quote: char| Some(value.strip_prefix(quote)?.rsplit_once(quote)?.0);
            let value = match (within('\''), within('"')) {
                (Some(literal), _) => Ok(literal.to_owned()),
                (_, Some(quoted)) => scope.interpolate(&quoted.replace("\\\"", "\"")),
                _ => scope.interpolate(value.split(" #").next().unwrap_or(value).trim_end()),
            };
            let value = value.with_context(|| format!("line {number}"))?;
            scope.set(name, value.clone());
            pairs.push((name.to_owned(), value));
        }
        Ok(pairs)
    }
}

/// Expands `$$`, and `$` before a name in `brackets`. A name that `lookup` does not know stays.
pub fn substitute(
    mut rest: &str,
    [open, close]: [char; 2],
    total: &mut ExpandedBytes,
    lookup: impl Fn(&str) -> Option<String>,
) -> Result<String> {
    let mut expanded = String::new();
    while let Some((before, after)) = rest.split_once('$') {
        expanded += before;
        let inside = after.strip_prefix(open).unwrap_or_default();
        // Kubernetes allows hyphens and dots in a name.
        let length = inside.find(|c: char| !"_-.".contains(c) && !c.is_ascii_alphanumeric());
        let (name, tail) = inside.split_at(length.unwrap_or(0));
        if !name.is_empty()
            && let Some(tail) = tail.strip_prefix(close)
            && let Some(value) = lookup(name)
        {
            total.add(value.len())?;
            expanded += &value;
            rest = tail;
        } else {
            expanded.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    Ok(expanded + rest)
}

fn name_length(text: &str) -> usize {
    text.find(|c: char| c != '_' && !c.is_ascii_alphanumeric()).unwrap_or(text.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compose_expansion_follows_its_rules() {
        let mut scope = Scope::default();
        for (name, value) in [("A", "a"), ("EMPTY", ""), ("HF_TOKEN", "private")] {
            scope.set(name, value);
        }
        let table = [
            ("$A/${A}x $$A 5$ $-", "a/ax $A 5$ $-"),
            ("${EMPTY:-d}|${EMPTY-d}|${B-d}|${B:-${A}}", "d||d|a"),
            ("${A:+yes}|${B:+yes}|${A:?needed}", "yes||a"),
            ("${B:-{\"image\": 2}}", "{\"image\": 2}"),
            ("$${A} ${HF_TOKEN} ${API_KEY:-private}", "$${A} ${HF_TOKEN:-} ${API_KEY:-}"),
        ];
        for (text, expected) in table {
            assert_eq!(placeholders::for_case(&scope.interpolate(text).unwrap()), expected);
        }
    }

    #[test]
    fn an_env_file_is_read_as_compose_reads_it() {
        let text = "# B=no\nexport A = 1 # one\n\nB=\"$A \\\"x\\\"\"\nC='$A'\nnonsense\n";
        let pairs = Scope::default().read_env_file(text).unwrap();
        let lines: Vec<_> = pairs.iter().map(|(name, value)| format!("{name}={value}")).collect();
        assert_eq!(lines, ["A=1", "B=1 \"x\"", "C=$A"]);
    }
}

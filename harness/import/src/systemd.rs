//! A systemd unit.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use model::support::secrets::is_secret_name;
use suite::is_variable_name;

use super::draft::Import;
use super::dropped::Dropped;
use super::flags::starts_with_secret_flag;
use super::input::{HostEnv, Input};
use super::placeholders::{self, is_known, resolve, unknown};
use super::script;
use super::shell::{Start, base_name};
use super::slurm::Job;
use super::variables::{ExpandedBytes, substitute};

/// One `Key=value` of the `[Service]` section.
struct Setting {
    line: usize,
    key: String,
    value: String,
}

pub fn read(input: &Input, host_env: &dyn HostEnv) -> Result<Import> {
    let settings = settings(input, host_env);
    let mut start = Start {
        host_files: Some(host_env),
        folder: "/".into(),
        follows_scripts: true,
        ..Start::default()
    };
    let mut dropped = Dropped::default();
    for setting in current(&settings, "Environment") {
        for word in split(&setting.value).with_context(|| format!("line {}", setting.line))? {
            if let Some((name, value)) = word.split_once('=') {
                start.exported.insert(name.to_owned(), value.to_owned());
            }
        }
    }
    // These files win over `Environment`, wherever they are named.
    for Setting { value, .. } in current(&settings, "EnvironmentFile") {
        let path = value.trim_start_matches('-');
        let beside = input.folder().join(base_name(path));
        if let Ok(text) = host_env.read(Path::new(path)) {
            start.exported.extend(environment_file(&text));
        } else if let Ok(text) = host_env.read(&beside) {
            start.exported.extend(environment_file(&text));
            dropped.add(path, "it is not on this machine; its namesake beside the unit was read");
        } else {
            let why = "it is missing, and so are its variables; put a copy beside the unit";
            dropped.add(path, why);
            if !value.starts_with('-') {
                let name = base_name(path);
                start.other_variables = Some(unknown(&format!("the missing file {name}")));
            }
        }
    }
    if let Some(setting) = current(&settings, "WorkingDirectory").last() {
        let folder = setting.value.trim_start_matches('-').replacen('~', &specifier('h'), 1);
        start.folder = resolve(Path::new("/"), &folder);
    }
    for setting in current(&settings, "ExecStartPre") {
        dropped.add(format!("ExecStartPre on line {}", setting.line), "it is not run");
    }
    let mut import = Import::default();
    for setting in current(&settings, "ExecStart") {
        let place = || format!("line {}", setting.line);
        let words = command(&setting.value, &start).with_context(place)?;
        let mut trace = start.command(words).with_context(place)?;
        trace.dropped.extend(&dropped);
        script::add_servers(&mut import, &trace, &Job::default(), Some(setting.line), host_env);
    }
    Ok(import)
}

fn settings(input: &Input, host_env: &dyn HostEnv) -> Vec<Setting> {
    // A user's own unit is wanted by this target, and its `%h` is that user's home.
    let is_user_unit = input.text.contains("WantedBy=default.target");
    let home = if is_user_unit { host_env.variable("HOME") } else { None };
    let name = input.path.file_stem().unwrap_or_default().to_string_lossy();
    let mut settings = Vec::new();
    let (mut in_service, mut joined, mut first_line) = (false, String::new(), 0);
    for (line, number) in input.text.lines().chain([""]).map(str::trim).zip(1..) {
        if line.starts_with(['#', ';']) {
            continue;
        }
        if joined.is_empty() {
            first_line = number;
        }
        if let Some(continued) = line.strip_suffix('\\') {
            joined.extend([continued, " "]);
            continue;
        }
        let line = std::mem::take(&mut joined) + line;
        if line.starts_with('[') {
            in_service = line == "[Service]";
        } else if in_service && let Some((key, value)) = line.split_once('=') {
            let value = fill_specifiers(value.trim(), &name, home.as_deref());
            settings.push(Setting { line: first_line, key: key.trim().to_owned(), value });
        }
    }
    settings
}

/// Returns the settings of one key. An empty one takes back those before it.
fn current<'s>(settings: &'s [Setting], key: &str) -> Vec<&'s Setting> {
    let mut all: Vec<&Setting> = settings.iter().filter(|setting| setting.key == key).collect();
    let first = all.iter().rposition(|setting| setting.value.is_empty()).map_or(0, |at| at + 1);
    all.split_off(first)
}

fn specifier(letter: char) -> String {
    unknown(&format!("the specifier {letter} that systemd fills in"))
}

fn fill_specifiers(value: &str, unit: &str, home: Option<&str>) -> String {
    let instance = unit.split_once('@').map(|(_, it)| it).filter(|it| !it.is_empty());
    let mut filled = String::new();
    let mut characters = value.chars();
    while let Some(character) = characters.next() {
        match ((character == '%').then(|| characters.next()).flatten(), instance) {
            (None | Some('%'), _) => filled.push(character),
            (Some('i'), Some(instance)) => filled += instance,
            (Some('h'), _) => filled += home.unwrap_or(&specifier('h')),
            (Some(letter), _) if letter.is_ascii_alphabetic() => filled += &specifier(letter),
            (Some(other), _) => filled.extend(['%', other]),
        }
    }
    filled
}

/// Splits a value into words. Unlike a shell, systemd reads escapes within both kinds of quotes.
fn split(value: &str) -> Result<Vec<String>> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut characters = value.chars();
    while let Some(character) = characters.next() {
        if quote.is_none() && character.is_whitespace() {
            words.extend(word.take());
            continue;
        }
        let word = word.get_or_insert_default();
        match character {
            '\\' => match characters.next() {
                Some('n') => word.push('\n'),
                Some('t') => word.push('\t'),
                Some('s') => word.push(' '),
                Some(itself @ ('\\' | '"' | '\'' | ' ')) => word.push(itself),
                other => word.extend(['\\'].into_iter().chain(other)),
            },
            '"' | '\'' if quote.is_none() => quote = Some(character),
            _ if quote == Some(character) => quote = None,
            _ => word.push(character),
        }
    }
    ensure!(quote.is_none(), "a quote is never closed; add its partner");
    words.extend(word);
    Ok(words)
}

/// Reads `NAME=value` lines. Nothing in them is expanded.
fn environment_file(text: &str) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    for line in text.replace("\\\n", "").lines() {
        let Some((name, value)) = line.split_once('=') else { continue };
        let (name, value) = (name.trim(), value.trim());
        let within = |quote: char| value.strip_prefix(quote)?.strip_suffix(quote);
        let unquoted = within('"').map(|text| text.replace("\\\"", "\""));
        if is_variable_name(name) {
            let value = unquoted.unwrap_or(within('\'').unwrap_or(value).to_owned());
            variables.insert(name.to_owned(), value);
        }
    }
    variables
}

/// Returns the words of an `ExecStart`. `${NAME}` stays within its word, and `$NAME` is split.
fn command(value: &str, start: &Start) -> Result<Vec<String>> {
    let line = value.trim_start_matches(['-', '@', ':', '+', '!']);
    let prefixes = &value[..value.len() - line.len()];
    let mut written = split(line)?;
    if prefixes.contains('@') && written.len() > 1 {
        written.remove(1);
    }
    if prefixes.contains(':') {
        return Ok(written);
    }
    let lookup = |name: &str| match start.exported.get(name).or(start.other_variables.as_ref()) {
        Some(value) if starts_with_secret_flag(value) => value.clone(),
        _ if is_secret_name(name) => placeholders::deferred(name),
        Some(value) => value.clone(),
        None => placeholders::unset(name),
    };
    let (mut words, mut total) = (Vec::new(), ExpandedBytes::default());
    for word in written {
        if let Some(name) = word.strip_prefix('$').filter(|name| is_variable_name(name)) {
            let value = lookup(name);
            total.add(value.len() * 16)?;
            words.extend(if is_known(&value) { split(&value)? } else { vec![value] });
        } else {
            words.push(substitute(&word, ['{', '}'], &mut total, |name| {
                is_variable_name(name).then(|| lookup(name))
            })?);
        }
    }
    Ok(words)
}

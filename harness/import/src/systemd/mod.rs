//! A systemd unit.

mod files;
mod namesakes;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use files::{Unit, UnitFile};
use model::support::secrets::is_secret_name;
use namesakes::Namesakes;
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
    /// Where it stands, as in `line 3 of vllm.service.d/override.conf`.
    place: String,
    key: String,
    value: String,
}

pub fn read(input: &Input, host_env: &dyn HostEnv) -> Result<Import> {
    let mut import = Import::default();
    for unit in files::read_units(input, host_env)? {
        add_servers(&mut import, &unit, &Namesakes::new(host_env, &unit.folder))?;
    }
    Ok(import)
}

fn add_servers(import: &mut Import, unit: &Unit, host_env: &Namesakes) -> Result<()> {
    // A user's own unit is wanted by this target, and its `%h` is that user's home.
    let is_user_unit = unit.files.iter().any(|it| it.text.contains("WantedBy=default.target"));
    let home = if is_user_unit { host_env.variable("HOME") } else { None };
    let settings: Vec<Setting> =
        unit.files.iter().flat_map(|file| settings(file, &unit.name, home.as_deref())).collect();
    let mut dropped = Dropped::default();
    let start = surroundings(&settings, host_env, &mut dropped)?;
    for setting in in_effect(&settings, "ExecStartPre") {
        dropped.add(format!("ExecStartPre on {}", setting.place), "it is not run");
    }
    let commands = in_effect(&settings, "ExecStart");
    let is_oneshot = in_effect(&settings, "Type").last().is_some_and(|it| it.value == "oneshot");
    if !is_oneshot && let [_, second, ..] = commands[..] {
        bail!(
            "{}: systemd refuses a second ExecStart; to replace the first, put an empty \
             `ExecStart=` above it",
            second.place
        );
    }
    let labels = unit.files.iter().map(|it| it.label.as_str()).filter(|it| !it.is_empty());
    let others = labels.collect::<Vec<_>>().join(", ");
    for Setting { place, value, .. } in commands {
        let words = command(value, &start).with_context(|| place.clone())?;
        let mut trace = start.command(words).with_context(|| place.clone())?;
        trace.dropped.extend(&dropped);
        let mut paths = trace.steps.iter().flat_map(|step| step.words.iter().take(2));
        let is_lacking = |path: &&String| {
            path.ends_with(".sh") && host_env.read(&resolve(&start.folder, path)).is_err()
        };
        if let Some(path) = paths.find(is_lacking) {
            trace.dropped.add(path, "it cannot be read here; put a copy beside the unit");
        }
        let first_case = import.cases.len();
        script::add_servers(import, &trace, &Job::default(), Some(place), host_env);
        for case in &mut import.cases[first_case..] {
            host_env.list_in(&mut case.dropped);
            if !others.is_empty() {
                case.notes.push(format!("It is merged with {others}, as by systemd."));
            }
        }
    }
    Ok(())
}

/// Returns the variables and the folder with which the unit's commands start.
fn surroundings<'a>(
    settings: &[Setting],
    host_env: &'a dyn HostEnv,
    dropped: &mut Dropped,
) -> Result<Start<'a>> {
    let mut start = Start {
        host_files: Some(host_env),
        folder: "/".into(),
        follows_scripts: true,
        ..Start::default()
    };
    let words_of = |key: &str| {
        let split = |it: &Setting| split(&it.value).with_context(|| it.place.clone());
        in_effect(settings, key).into_iter().map(split).collect::<Result<Vec<_>>>()
    };
    for word in words_of("Environment")?.concat() {
        if let Some((name, value)) = word.split_once('=') {
            start.exported.insert(name.to_owned(), value.to_owned());
        }
    }
    // These files win over `Environment`, wherever they are named.
    for Setting { value, .. } in in_effect(settings, "EnvironmentFile") {
        let path = value.trim_start_matches('-');
        if let Ok(text) = host_env.read(Path::new(path)) {
            start.exported.extend(environment_file(&text));
            continue;
        }
        dropped.add(path, "it is missing, and so are its variables; put a copy beside the unit");
        if !value.starts_with('-') {
            start.other_variables = Some(unknown(&format!("the missing file {}", base_name(path))));
        }
    }
    for word in words_of("UnsetEnvironment")?.concat() {
        start.exported.retain(|name, value| word != *name && word != format!("{name}={value}"));
    }
    if let Some(setting) = in_effect(settings, "WorkingDirectory").last() {
        let folder = setting.value.trim_start_matches('-').replacen('~', &specifier('h'), 1);
        start.folder = resolve(Path::new("/"), &folder);
    }
    Ok(start)
}

fn settings(file: &UnitFile, unit: &str, home: Option<&str>) -> Vec<Setting> {
    let of_file = if file.label.is_empty() { String::new() } else { format!(" of {}", file.label) };
    let mut settings = Vec::new();
    let (mut in_service, mut joined, mut first_line) = (false, String::new(), 0);
    for (line, number) in file.text.lines().chain([""]).map(str::trim).zip(1..) {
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
            let value = fill_specifiers(value.trim(), unit, home);
            let place = format!("line {first_line}{of_file}");
            settings.push(Setting { place, key: key.trim().to_owned(), value });
        }
    }
    settings
}

/// Returns the settings of one key. An empty one clears those before it.
fn in_effect<'s>(settings: &'s [Setting], key: &str) -> Vec<&'s Setting> {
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

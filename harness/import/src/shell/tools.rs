//! What the common text tools print for known input. Only their plain forms are worked out.

use std::path::Path;
use std::sync::Arc;

use regex::Regex;

use super::base_name;
use crate::placeholders::{first_in, is_known, resolve, unknown};

/// A longer loop is treated as one whose condition is undecided.
pub const MAX_ROUNDS: usize = 64;
const MAX_INPUT_BYTES: usize = 64 << 10;

/// Returns what the command prints, or `None` if only a run could tell.
pub fn output(
    words: &[String],
    input: Option<&str>,
    folder: &Path,
    read: &dyn Fn(&str) -> Option<Arc<str>>,
) -> Option<String> {
    let rest: Vec<&str> = words[1..].iter().map(String::as_str).filter(|it| *it != "--").collect();
    let line = match (base_name(&words[0]), &rest[..]) {
        ("echo", ["-n", rest @ ..]) => return Some(rest.join(" ")),
        ("echo", ["-ne" | "-en", rest @ ..]) => return Some(unescape(&rest.join(" "))),
        ("echo", ["-e", rest @ ..]) => unescape(&rest.join(" ")),
        ("echo", _) => words[1..].join(" "),
        ("printf", rest) => return printf(rest).or(Some(unknown("the output of printf"))),
        ("cat", []) => return input.map(str::to_owned),
        ("cat", [path]) => return read(path).map(|text| text.to_string()),
        ("pwd", [] | ["-P" | "-L"]) => folder.display().to_string(),
        ("realpath", [path]) | ("readlink", ["-f", path]) => {
            resolve(folder, path).display().to_string()
        }
        ("basename" | "dirname", [path, ..]) if !is_known(path) => first_in(path)?,
        ("basename", [path]) => base_name(path.trim_end_matches('/')).to_owned(),
        ("basename", [path, suffix]) if !path.starts_with('-') && is_known(suffix) => {
            let name = base_name(path.trim_end_matches('/'));
            name.strip_suffix(suffix).unwrap_or(name).to_owned()
        }
        ("dirname", [path]) => match path.trim_end_matches('/').rsplit_once('/') {
            Some(("", _)) => "/".to_owned(),
            Some((parent, _)) => parent.to_owned(),
            None => ".".to_owned(),
        },
        ("expr", [left, operator, right]) => {
            let (left, right): (i64, i64) = (left.parse().ok()?, right.parse().ok()?);
            let result = match *operator {
                "+" => left.checked_add(right),
                "-" => left.checked_sub(right),
                "*" => left.checked_mul(right),
                "/" => left.checked_div(right),
                "%" => left.checked_rem(right),
                _ => None,
            };
            result?.to_string()
        }
        ("seq", [last]) => sequence("1", last, "\n")?,
        ("seq", [first, last]) => sequence(first, last, "\n")?,
        ("seq", ["-s", separator, first, last]) => sequence(first, last, separator)?,
        ("seq", ["-s,", first, last]) => sequence(first, last, ",")?,
        ("grep", ["-v", pattern, path]) => return filter("grep", &["-v", pattern], &read(path)?),
        (tool, rest) => return filter(tool, rest, input?),
    };
    Some(line + "\n")
}

fn sequence(first: &str, last: &str, separator: &str) -> Option<String> {
    let (first, last): (usize, usize) = (first.parse().ok()?, last.parse().ok()?);
    let numbers = (last.saturating_sub(first) < MAX_ROUNDS).then_some(first..=last)?;
    Some(numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(separator))
}

fn filter(tool: &str, options: &[&str], input: &str) -> Option<String> {
    if !is_known(input) || !is_known(&options.concat()) || input.len() > MAX_INPUT_BYTES {
        return None;
    }
    let each_line = |change: &dyn Fn(&str) -> String| -> String {
        input.lines().map(change).map(|line| line + "\n").collect()
    };
    Some(match (tool, options) {
        ("wc", ["-l"]) => format!("{}\n", input.matches('\n').count()),
        ("wc", ["-w"]) => format!("{}\n", input.split_whitespace().count()),
        ("wc", ["-c"]) => format!("{}\n", input.len()),
        ("xargs", []) => shell_words::split(input).ok()?.join(" ") + "\n",
        ("tr", [option @ ("-d" | "-cd" | "-dc"), set]) => {
            let (set, keeps_set) = (characters(set)?, option.contains('c'));
            input.chars().filter(|character| set.contains(character) == keeps_set).collect()
        }
        ("tr", [from, to]) if from.len() == 1 || !from.starts_with('-') => {
            let (from, to) = (characters(from)?, characters(to)?);
            let last = *to.last()?;
            let translate = |own: char| match from.iter().rposition(|it| *it == own) {
                Some(at) => to.get(at).copied().unwrap_or(last),
                None => own,
            };
            input.chars().map(translate).collect()
        }
        ("rev", []) => each_line(&|line| line.chars().rev().collect()),
        ("head" | "tail", _) => {
            let options = options.concat();
            let count = options.strip_prefix("-n").or(options.strip_prefix('-'))?;
            // With a sign, the number counts from the other end.
            let count: usize =
                if count.starts_with('+') { return None } else { count.parse().ok()? };
            let lines: Vec<&str> = input.split_inclusive('\n').collect();
            let first = if tool == "head" { 0 } else { lines.len().saturating_sub(count) };
            lines.into_iter().skip(first).take(count).collect()
        }
        ("cut", _) => {
            let options = options.concat();
            let (separator, range) = match options.strip_prefix("-d") {
                Some(rest) => rest.rsplit_once("-f")?,
                None => options.strip_prefix("-f")?.split_once("-d").map(|(a, b)| (b, a))?,
            };
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let first = first.parse::<usize>().ok()?.checked_sub(1)?;
            let last = if last.is_empty() { usize::MAX } else { last.parse().ok()? };
            each_line(&|line| {
                let fields: Vec<&str> = line.split(separator).take(last).skip(first).collect();
                if line.contains(separator) { fields.join(separator) } else { line.to_owned() }
            })
        }
        ("awk", [options @ .., program]) => awk(&options.concat(), program, input)?,
        ("sed", [script] | ["-e", script]) => sed(script, false, input)?,
        ("sed", ["-E" | "-r", script]) => sed(script, true, input)?,
        ("grep", [options @ .., pattern]) if !pattern.starts_with('-') => {
            grep(options, pattern, input)?
        }
        _ => return None,
    })
}

/// Works out `{print NF}`, `{print $NF}`, `{print $2}` and their kind.
fn awk(options: &str, program: &str, input: &str) -> Option<String> {
    let separator = match options {
        "" | "-F " => None,
        _ => Some(options.strip_prefix("-F").filter(|it| it.len() == 1)?),
    };
    let printed = program.trim().strip_prefix('{')?.strip_suffix('}')?.trim();
    let printed = printed.strip_prefix("print")?.trim();
    let mut output = String::new();
    for line in input.lines() {
        let fields: Vec<&str> = match separator {
            Some(separator) if !line.is_empty() => line.split(separator).collect(),
            _ => line.split_whitespace().collect(),
        };
        match printed {
            "NF" => output += &fields.len().to_string(),
            "$NF" => output += fields.last().unwrap_or(&""),
            "tolower($0)" => output += &line.to_lowercase(),
            _ => {
                let at = printed.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)?;
                output += fields.get(at).unwrap_or(&"");
            }
        }
        output.push('\n');
    }
    Some(output)
}

/// Works out `s/A/B/` commands, with `;` between them.
fn sed(script: &str, is_extended: bool, input: &str) -> Option<String> {
    let mut text = input.to_owned();
    for command in script.split(';').map(str::trim) {
        let rest = command.strip_prefix('s')?;
        let parts: Vec<&str> = rest.split(rest.chars().next()?).collect();
        let ["", pattern, with, flags @ ("" | "g")] = parts[..] else { return None };
        // Of two alternatives sed takes the longer, and the regex crate the first.
        if with.len() > 64 || with.contains(['&', '\\']) || pattern.contains('|') {
            return None;
        }
        let pattern = portable_regex(pattern, is_extended)?;
        let most = usize::from(flags.is_empty());
        let edited = text.lines().map(|line| pattern.replacen(line, most, regex::NoExpand(with)));
        text = edited.map(|line| line.into_owned() + "\n").collect();
        if text.len() > MAX_INPUT_BYTES {
            return None;
        }
    }
    Some(text)
}

/// Returns the lines that grep selects.
fn grep(options: &[&str], pattern: &str, input: &str) -> Option<String> {
    let mut letters = String::new();
    for option in options {
        letters += option.strip_prefix('-')?;
    }
    if !letters.chars().all(|letter| "vqiE".contains(letter)) {
        return None;
    }
    let case = |text: &str| if letters.contains('i') { text.to_lowercase() } else { text.into() };
    let pattern = portable_regex(&case(pattern), letters.contains('E'))?;
    let selected = input.lines().filter(|it| pattern.is_match(&case(it)) != letters.contains('v'));
    Some(selected.flat_map(|line| [line, "\n"]).collect())
}

/// Accepts only the patterns that mean the same to sed, to grep and to the regex crate.
fn portable_regex(pattern: &str, is_extended: bool) -> Option<Regex> {
    let bare = if pattern.contains('[') { pattern.to_owned() } else { pattern.replace("\\.", "") };
    let differs = if is_extended {
        ["\\", "(?", "*?", "+?", "??"].iter().any(|it| bare.contains(it))
    } else {
        bare.contains(['\\', '(', ')', '{', '}', '+', '?', '|'])
    };
    if differs || pattern.is_empty() { None } else { Regex::new(pattern).ok() }
}

/// Lists the characters of one of `tr`'s sets.
fn characters(set: &str) -> Option<Vec<char>> {
    let set = unescape(set).replace("[:upper:]", "A-Z").replace("[:lower:]", "a-z");
    let set: Vec<char> = set.replace("[:space:]", " \t\n\r").chars().collect();
    if set.len() > 100 || set.contains(&'[') || !set.iter().all(char::is_ascii) {
        return None;
    }
    let (mut all, mut rest) = (Vec::new(), &set[..]);
    while let [first, after @ ..] = rest {
        let (last, after) = match after {
            ['-', last, after @ ..] => (last, after),
            _ => (first, after),
        };
        all.extend(*first..=*last);
        rest = after;
    }
    Some(all)
}

/// Returns what `printf` prints, if its format has only `%s`, `%d`, `%q` and `%%`.
pub fn printf(words: &[&str]) -> Option<String> {
    let (format, mut values) = words.split_first()?;
    let (format, mut text) = (unescape(format), String::new());
    while text.len() <= MAX_INPUT_BYTES {
        let left = values.len();
        let mut characters = format.chars();
        while let Some(character) = characters.next() {
            let kind = if character == '%' { characters.next()? } else { '%' };
            if kind == '%' {
                text.push(character);
                continue;
            }
            let (value, rest) = values.split_first().unwrap_or((&"", &[]));
            values = rest;
            match kind {
                's' => text += value,
                'q' => text += &shell_words::quote(value),
                'd' => text += &value.parse::<i64>().ok()?.to_string(),
                _ => return None,
            }
        }
        if values.is_empty() || values.len() == left {
            return Some(text);
        }
    }
    None
}

/// Reads the escapes of `$'...'`, `printf` and `echo -e`.
pub fn unescape(text: &str) -> String {
    let mut unescaped = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match (character == '\\').then(|| characters.next()).flatten() {
            None => unescaped.push(character),
            Some('n') => unescaped.push('\n'),
            Some('t') => unescaped.push('\t'),
            Some('r') => unescaped.push('\r'),
            Some(itself @ ('\\' | '\'' | '"')) => unescaped.push(itself),
            Some(other) if other.is_alphanumeric() => {
                unescaped += &unknown("a rare escape sequence")
            }
            Some(other) => unescaped.extend(['\\', other]),
        }
    }
    unescaped
}

//! `${VAR}` and `${VAR:-default}` in a case's strings.

use model::support::places;

/// Looks a variable up.
type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Debug, PartialEq)]
pub enum ExpandError {
    Unset(String),
    /// The text is left out, since it may be a part of a secret.
    Malformed,
}

/// Returns one of this process's variables. `WARMCHECK_CACHE` is always set.
pub fn variable(name: &str) -> Option<String> {
    match name {
        "WARMCHECK_CACHE" => Some(places::cache().display().to_string()),
        _ => std::env::var(name).ok(),
    }
}

/// Expands the variables in `text`. `$${` stands for a literal `${`, and any other `$` stays.
pub fn expand(text: &str, variables: Variables) -> Result<String, ExpandError> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let end = closing_brace(after).ok_or(ExpandError::Malformed)?;
        expanded.push_str(before);
        expanded.push_str(&substitute(&after[..end], variables)?);
        rest = &after[end + 1..];
    }
    Ok(expanded + rest)
}

const MAX_DEPTH: usize = 32;

/// Returns where the `}` is that ends the `${` before `text`. Returns `None` past 32 levels too.
pub fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 0;
    for (at, character) in text.char_indices() {
        match character {
            '{' if depth == MAX_DEPTH => return None,
            '{' => depth += 1,
            '}' if depth == 0 => return Some(at),
            '}' => depth -= 1,
            _ => {}
        }
    }
    None
}

fn substitute(inside: &str, variables: Variables) -> Result<String, ExpandError> {
    let (name, default) = match inside.split_once(":-") {
        Some((name, default)) => (name, Some(default)),
        None => (inside, None),
    };
    if !is_variable_name(name) {
        return Err(ExpandError::Malformed);
    }
    match (variables(name), default) {
        (Some(value), None) => Ok(value),
        (Some(value), Some(_)) if !value.is_empty() => Ok(value),
        (_, Some(default)) => expand(default, variables),
        (None, None) => Err(ExpandError::Unset(name.to_owned())),
    }
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(text: &str) -> Result<String, ExpandError> {
        let variables = |name: &str| match name {
            "A" => Some("${a}".to_owned()),
            "EMPTY" => Some(String::new()),
            _ => None,
        };
        expand(text, &variables)
    }

    #[test]
    fn variables_expand_once_as_in_a_shell() {
        let table = [
            ("x${A}y", "x${a}y"),
            ("${B:-{\"image\": 2}}", "{\"image\": 2}"),
            ("${EMPTY:-d}|${EMPTY}|${B:-}", "d||"),
            ("${B:-${A}}", "${a}"),
            ("$${A} $A 5$", "${A} $A 5$"),
        ];
        for (text, expected) in table {
            assert_eq!(expanded(text).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn unset_and_malformed_variables_are_refused() {
        assert_eq!(expanded("${B}"), Err(ExpandError::Unset("B".into())));
        for text in ["${A", "${}", "${A B}", "${A:?x}"] {
            assert_eq!(expanded(text), Err(ExpandError::Malformed), "{text}");
        }
    }
}

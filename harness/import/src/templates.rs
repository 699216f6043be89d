//! Finds what a template tool, or a person, should have filled in before the file was deployed.

use std::sync::LazyLock;

use model::pattern;
use regex::Regex;
use suite::ServeArgs;

use super::placeholders::is_known;

/// This matches `${a.b}`, `{{ a }}`, `#{a}`, `<A>`, `__A__`, `@a@` and `%a%`.
static MARK: LazyLock<Regex> = pattern!(
    r"\$\{\w+[.-][\w.-]+\}|\{\{[ .\w]+\}\}|#\{[\w.]+\}#?|<[A-Z][A-Z_-]+>|\b__[A-Z]\w*__\b|@[\w.]+@|%+[A-Za-z][\w.]+%+"
);
static TAKES_A_NUMBER: LazyLock<Regex> = pattern!(
    r"^-(tp|pp|dp|dcp|pcp)$|^--(max-(num-.+|(cpu-)?loras|logprobs)|seed|nnodes|swap-space|[^.]+-(size|len|utilization|rank|gb|bytes|count|threshold|interval))$"
);
/// vLLM also takes sizes such as `32k`.
static NUMBER: LazyLock<Regex> = pattern!(r"(?i)^\s*([-+]?[\d._]+(e-?\d+)?[kmgt]?|auto|none|)\s*$");

const FILL_IT_IN: &str = "import the file as it is deployed, or write the value in";

/// Returns a refusal if `name`, which is a model's or an image's, holds a placeholder.
pub fn unfilled_name(name: &str, what: &str) -> Option<String> {
    let is_unfilled = ["{{", "$", "<"].iter().any(|it| name.contains(it)) || MARK.is_match(name);
    is_unfilled.then(|| format!("{what} holds a variable that nothing expands; {FILL_IT_IN}"))
}

/// Returns a refusal for each flag whose value is a placeholder.
pub fn unfilled_flags(args: &[String]) -> Vec<String> {
    let mut refusals = Vec::new();
    for (flag, values) in ServeArgs(args.to_vec()).flags() {
        let Some(value) = values.first().filter(|value| is_known(value)) else { continue };
        if TAKES_A_NUMBER.is_match(&flag) && !NUMBER.is_match(value) {
            refusals.push(format!("{flag} takes a number, and is given other text; {FILL_IT_IN}"));
        // Within a longer value, such as a chat template, these marks may be meant as they are.
        } else if MARK.find(value).is_some_and(|mark| mark.len() == value.len()) {
            refusals.push(format!("{flag} holds a variable that nothing expands; {FILL_IT_IN}"));
        }
    }
    refusals
}

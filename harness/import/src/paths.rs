//! The paths within a flag's or a variable's value.

use std::sync::LazyLock;

use model::pattern;
use regex::{Captures, Regex};

/// A path may be a whole value, follow `name=`, or stand in a list, in JSON or in a command.
static PATH: LazyLock<Regex> = pattern!(r#"(^|[\s="',:])(\.{0,2}/[^/\s="',:][^\s="',:]*)"#);

pub fn paths_in(text: &str) -> impl Iterator<Item = &str> {
    PATH.captures_iter(text).filter_map(|found| Some(found.get(2)?.as_str()))
}

/// Replaces each path for which `new` gives another.
pub fn replace_paths(text: &str, new: impl Fn(&str) -> Option<String>) -> String {
    let replace = |found: &Captures| {
        format!("{}{}", &found[1], new(&found[2]).unwrap_or(found[2].to_owned()))
    };
    PATH.replace_all(text, replace).into_owned()
}

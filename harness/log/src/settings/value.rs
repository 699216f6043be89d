//! Writes a setting's value so that it is the same on every boot, and in Python's and JSON's spelling.

use std::sync::LazyLock;

use model::pattern;
use regex::Regex;

use super::MAX_DEPTH;
use super::syntax::{Group, group, items, unquoted};
use crate::fingerprint::as_one_line;
use crate::wording::variables::VARIABLES;

/// Matches `<Mode.FULL: 2>` and `Mode.FULL`.
static ENUM_MEMBER: LazyLock<Regex> =
    pattern!(r"^(?:<[A-Za-z_]+\.([A-Za-z0-9_]+): .*>|[A-Z][A-Za-z]+\.([A-Z0-9_]+))$");
/// Matches `512`, `0.9` and `8GiB`, which in a message would be taken for something that varies.
static AMOUNT: LazyLock<Regex> = pattern!(r"^-?[0-9]+(?:\.[0-9]+)? ?[A-Za-z]{0,3}$");

/// `keeps_order` is true if the order of a list matters. That of a set never does, and that of a tuple always.
pub fn normalised(text: &str, keeps_order: bool, depth: usize) -> String {
    match group(text) {
        Some(Group { class, bracket, inside, is_closed: true }) if depth < MAX_DEPTH => {
            let member = |item| normalised(item, keeps_order, depth + 1);
            let mut members: Vec<String> = items(inside).into_iter().map(member).collect();
            if bracket == '{' || bracket == '[' && !keeps_order {
                members.sort_by_cached_key(|member| (member.parse::<i64>().ok(), member.clone()));
                members.dedup();
            }
            let closer = match bracket {
                '(' => ')',
                '[' => ']',
                _ => '}',
            };
            format!("{class}{bracket}{}{closer}", members.join(", "))
        }
        _ => scalar(text),
    }
}

fn scalar(text: &str) -> String {
    let member = ENUM_MEMBER.captures(text).and_then(|found| found.get(1).or(found.get(2)));
    let text = as_one_line(member.map_or(unquoted(text), |name| name.as_str()));
    match text.as_str() {
        "" => "''".to_owned(),
        "None" | "null" => "none".to_owned(),
        "True" | "False" => text.to_lowercase(),
        _ if AMOUNT.is_match(&text) => text,
        _ => as_one_line(&VARIABLES.replace_all(&text)),
    }
}

//! What differs between the settings of two warm-ups.

use std::collections::BTreeSet;

use model::support::secrets::MASK;
use model::support::text::listed;
use model::{Claim, Outcome, Settings, Subject};

use crate::Digest;
use crate::settings::{CUT_SHORT, list_members};
use crate::wording::settings::REPEATED_BY_FACTS;

/// Two lists that are longer than this together are shown by what they gained and lost.
const MAX_SHOWN_BYTES: usize = 120;
const MEMBERS_SHOWN: usize = 8;

/// Returns a claim for each setting that differs. One that only one side has is not owed, since every
/// release adds and drops some.
pub fn setting_changes(old: &Digest, new: &Digest) -> Vec<Claim> {
    let is_left_to_its_fact = |name: &str| {
        let fact = REPEATED_BY_FACTS.iter().find(|(setting, _)| *setting == name);
        fact.is_some_and(|(_, fact)| old.facts.contains_key(*fact) && new.facts.contains_key(*fact))
    };
    let mut names: BTreeSet<&String> = old.settings.keys().chain(new.settings.keys()).collect();
    let mut claims = Vec::new();
    if names.remove(&CUT_SHORT.to_owned()) {
        let why = "the configuration is cut short in a log, as when another process writes into it; boot again";
        claims.push(Claim::not_checked(Subject::Setting, "some settings", why));
    }
    for name in names.into_iter().filter(|name| !is_left_to_its_fact(name)) {
        let [before, after] = [old, new].map(|side| value_of(name, &side.settings));
        let claim = |why| Claim {
            old: before.map(str::to_owned),
            new: after.map(str::to_owned),
            ..Claim::new(Subject::Setting, name, Outcome::Changed, format!("{name}: {why}"))
        };
        match (before, after) {
            (Some(before), Some(after)) if are_same(before, after) => {}
            (Some(before), Some(after)) => claims.push(claim(change(before, after))),
            _ => {
                let [before, after] = [before, after].map(|it| it.unwrap_or("(not logged)"));
                claims.push(claim(format!("{before} -> {after}")).not_owed());
            }
        }
    }
    claims
}

/// Stands for the value of a setting that has settings inside it.
const GROUP: &str = "(set)";

/// A group counts as a value, so that `speculative_config` changes when it is no longer `none`.
fn value_of<'a>(name: &str, settings: &'a Settings) -> Option<&'a str> {
    let inside = format!("{name}.");
    let is_group =
        settings.range(inside.clone()..).next().is_some_and(|(it, _)| it.starts_with(&inside));
    settings.get(name).map(String::as_str).or(is_group.then_some(GROUP))
}

fn are_same(a: &str, b: &str) -> bool {
    // vLLM leaves some defaults out of a group, so an empty one may only have fewer of them.
    let is_same_group = matches!((a, b), ("{}", GROUP) | (GROUP, "{}"));
    // What is masked depends on the variables of the machine that wrote the value.
    let is_masked = a.contains(MASK) != b.contains(MASK);
    // Releases turn strings into enums, whose members are in capitals.
    a.eq_ignore_ascii_case(b) || is_same_group || is_masked
}

fn change(before: &str, after: &str) -> String {
    if before.len() + after.len() > MAX_SHOWN_BYTES
        && let (Some(old), Some(new)) = (list_members(before), list_members(after))
    {
        let mut parts = Vec::new();
        for (verb, these, those) in [("lost", &old, &new), ("gained", &new, &old)] {
            let only_here =
                these.iter().filter(|it| !those.contains(it)).map(|it| (*it).to_owned());
            let members = listed(only_here, MEMBERS_SHOWN);
            if !members.is_empty() {
                parts.push(format!("{verb} {members}"));
            }
        }
        if !parts.is_empty() {
            return parts.join("; ");
        }
    }
    format!("{before} -> {after}")
}

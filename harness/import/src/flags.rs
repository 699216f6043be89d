//! Groups the words of a command line into flags, without changing their spelling.

use model::support::secrets::is_secret_name;
use suite::ServeArgs;

use super::placeholders::for_message;

/// These flags take every bare word that follows them.
const TAKE_MANY: [&str; 4] = ["--served-model-name", "--lora-modules", "--api-key", "--middleware"];
/// A flag that starts with one of these takes no value.
const SWITCHES: [&str; 5] = ["--enable-", "--disable-", "--no-", "--trust-", "--enforce-"];

/// A flag's name, spelled with hyphens, and all its words. Words before any flag have no name.
pub type Flag = (String, Vec<String>);

pub fn group(words: Vec<String>) -> Vec<Flag> {
    let mut flags: Vec<Flag> = vec![Flag::default()];
    for word in words {
        match ServeArgs(vec![word.clone()]).flags().pop() {
            Some((name, _)) => flags.push((name, vec![word])),
            None => flags.last_mut().expect("it starts with one").1.push(word),
        }
    }
    flags
}

/// Removes every flag of this name, and gives the value of the last. Words after a value stay,
/// since they may stand for further flags.
pub fn take(flags: &mut [Flag], name: &str) -> Option<String> {
    let mut value = None;
    for flag in flags.iter_mut().filter(|flag| flag.0 == name) {
        let own = own_words(flag).min(flag.1.len());
        let words = flag.1.drain(..own).collect();
        value = ServeArgs(words).value(&[name]).map(str::to_owned);
        flag.0.clear();
    }
    value
}

pub fn take_model(flags: &mut [Flag]) -> Option<String> {
    let by_flag = take(flags, "--model");
    let leading = (!flags[0].1.is_empty()).then(|| flags[0].1.remove(0));
    leading.or(by_flag).or_else(|| {
        let mut others = flags[1..].iter_mut().filter(|flag| !TAKE_MANY.contains(&&*flag.0));
        others.find_map(|flag| {
            let (own, words) = (own_words(flag), &mut flag.1);
            (words.len() == own + 1 && words[own].contains('/')).then(|| words.remove(own))
        })
    })
}

/// Returns how many of a flag's words are the flag and its first value.
pub fn own_words((name, words): &Flag) -> usize {
    match words.first() {
        _ if name.is_empty() => 0,
        Some(flag) if flag.contains('=') || SWITCHES.iter().any(|it| name.starts_with(it)) => 1,
        _ => 2,
    }
}

/// Returns true if a variable is named like a list of options, which may well be empty.
pub fn names_options(variable: &str) -> bool {
    let last = variable.rsplit('_').next().unwrap_or(variable).to_uppercase();
    ["ARG", "OPT", "OPTION", "FLAG", "EXTRA", "PARAM"].contains(&last.trim_end_matches('S'))
}

/// Says for each word what a message calls it: the flag whose value it is, or just an argument.
pub fn described(words: Vec<String>) -> Vec<(String, String)> {
    let mut described = Vec::new();
    for flag in group(words) {
        let own = own_words(&flag);
        for (at, word) in flag.1.into_iter().enumerate() {
            let name = if at < own { &flag.0 } else { "an argument" };
            described.push((for_message(name), word));
        }
    }
    described
}

pub fn is_secret_flag(name: &str) -> bool {
    // A dotted flag is a key of some JSON setting, such as a compiler's pass.
    is_secret_name(name) && !name.contains('.')
}

/// Returns true if `text` starts with a flag such as `--api-key`. A variable that holds this is
/// named like a secret, but stands for arguments.
pub fn starts_with_secret_flag(text: &str) -> bool {
    let first = text.trim_start().split([' ', '=']).next().unwrap_or_default();
    first.starts_with("--") && is_secret_flag(first)
}

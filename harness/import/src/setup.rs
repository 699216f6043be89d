//! Writes the shell commands of an engine's `setup`.

use std::path::Path;

use model::support::files::folder_of;

use super::placeholders::off_path;

/// A program's path that the input asks `which` for is looked up when the command runs.
pub fn command(words: &[String]) -> String {
    let spell = |word: &String| match off_path(word) {
        name if name != word => format!("\"$(command -v {})\"", shell_words::quote(name)),
        _ => shell_words::quote(word).into_owned(),
    };
    words.iter().map(spell).collect::<Vec<_>>().join(" ")
}

pub fn in_folder(folder: &Path, command: &str) -> String {
    format!("(cd {} && {command})", quote_path(folder))
}

pub fn write_file(path: &Path, text: &str) -> String {
    let (folder, file) = (quote_path(folder_of(path)), quote_path(path));
    format!("mkdir -p {folder} && printf %s {} > {file}", shell_words::quote(text))
}

pub fn quote_path(path: &Path) -> String {
    shell_words::quote(&path.to_string_lossy()).into_owned()
}

//! Finds the files that make up a unit: its own, and its drop-ins.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use model::support::files::folder_of;

use crate::input::{HostEnv, Input};

/// A unit in one of these folders has drop-ins in all of them. An earlier one wins.
const SYSTEM_FOLDERS: [&str; 5] = [
    "etc/systemd/system",
    "run/systemd/system",
    "usr/local/lib/systemd/system",
    "usr/lib/systemd/system",
    "lib/systemd/system",
];

pub struct Unit {
    /// The name has no `.service`, as in `vllm@chat`.
    pub name: String,
    /// The unit's own file lies in this folder.
    pub folder: PathBuf,
    /// The unit's own file comes first, and then its drop-ins in the order in which they apply.
    pub files: Vec<UnitFile>,
}

pub struct UnitFile {
    /// What a message calls the file. Empty for the input itself.
    pub label: String,
    pub text: String,
}

/// Returns the unit that the input is, or is a drop-in of. A template gives each instance that has
/// drop-ins of its own, if there is any.
pub fn read_units(input: &Input, host_env: &dyn HostEnv) -> Result<Vec<Unit>> {
    let (path, name) = unit_of_drop_in(&input.path, host_env).unwrap_or_else(|| {
        let name = input.path.file_stem().unwrap_or_default().to_string_lossy();
        (input.path.clone(), name.into_owned())
    });
    let folder = folder_of(&path);
    let folders = search_folders(folder);
    let read = |path: &PathBuf| {
        if *path == input.path {
            return Ok(UnitFile { label: String::new(), text: input.text.clone() });
        }
        let label = path.strip_prefix(folder).unwrap_or(path).display().to_string();
        host_env.read(path).map(|text| UnitFile { label, text })
    };
    let mut names = instances(&name, &folders, host_env);
    if names.is_empty() {
        names.push(name);
    }
    let mut units = Vec::new();
    for name in names {
        let drop_ins = drop_ins(&name, &folders, host_env);
        let files = [&path].into_iter().chain(&drop_ins).map(read).collect::<Result<_>>()?;
        units.push(Unit { name, folder: folder.to_owned(), files });
    }
    Ok(units)
}

/// Returns the file and the name of the unit that `path` is a drop-in of, if that file exists.
fn unit_of_drop_in(path: &Path, host_env: &dyn HostEnv) -> Option<(PathBuf, String)> {
    let name = unit_of_folder(folder_of(path))?;
    let template = name.split_inclusive('@').next()?;
    let folders = search_folders(folder_of(folder_of(path)));
    let in_folders = |name| folders.iter().map(move |it| it.join(format!("{name}.service")));
    let file = [name, template].into_iter().flat_map(in_folders).find(|it| host_env.exists(it))?;
    Some((file, name.to_owned()))
}

fn unit_of_folder(folder: &Path) -> Option<&str> {
    folder.file_name()?.to_str()?.strip_suffix(".service.d")
}

fn search_folders(folder: &Path) -> Vec<PathBuf> {
    let own = SYSTEM_FOLDERS.iter().find(|it| folder.ends_with(it));
    match own.and_then(|own| folder.ancestors().nth(own.split('/').count())) {
        Some(root) => SYSTEM_FOLDERS.iter().map(|it| root.join(it)).collect(),
        None => vec![folder.to_owned()],
    }
}

fn instances(name: &str, folders: &[PathBuf], host_env: &dyn HostEnv) -> Vec<String> {
    let paths: Vec<PathBuf> = folders.iter().flat_map(|it| host_env.list(it)).collect();
    let is_instance = |it: &&str| name.ends_with('@') && it.starts_with(name) && *it != name;
    let found = paths.iter().filter_map(|path| unit_of_folder(path)).filter(is_instance);
    let mut names: Vec<String> = found.map(str::to_owned).collect();
    names.sort();
    names.dedup();
    names
}

/// Drop-ins apply in the order of their names, whatever their folders. Of two with one name, only
/// that in the more specific folder counts.
fn drop_ins(name: &str, folders: &[PathBuf], host_env: &dyn HostEnv) -> Vec<PathBuf> {
    let mut places = Vec::new();
    for folder in folders {
        places.extend(family_of(name).iter().map(|it| folder.join(format!("{it}.service.d"))));
    }
    places.extend(folders.iter().map(|folder| folder.join("service.d")));
    let mut by_name = BTreeMap::new();
    for path in places.iter().flat_map(|place| host_env.list(place)) {
        let file = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if file.ends_with(".conf") && !file.starts_with('.') {
            by_name.entry(file).or_insert(path);
        }
    }
    by_name.into_values().collect()
}

/// Returns the names whose drop-ins a unit takes, the most specific first. For `a-b@c` they are
/// `a-b@c`, `a-b@`, `a-`, `a-@c` and `a-@`.
fn family_of(name: &str) -> Vec<String> {
    let (stem, instance) = name.split_at(name.find('@').unwrap_or(name.len()));
    let prefixes: Vec<&str> = stem.rmatch_indices('-').map(|(at, _)| &stem[..=at]).collect();
    let as_instance = |stem: &str| {
        if instance.is_empty() {
            vec![stem.to_owned()]
        } else {
            vec![format!("{stem}{instance}"), format!("{stem}@")]
        }
    };
    let mut names = as_instance(stem);
    names.extend(prefixes.iter().map(|prefix| prefix.to_string()));
    if !instance.is_empty() {
        names.extend(prefixes.into_iter().flat_map(as_instance));
    }
    names
}

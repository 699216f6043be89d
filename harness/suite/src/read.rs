//! Finds a suite's files and reads them all.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use model::Tolerances;
use model::support::{litter, text};
use serde::{Deserialize, Serialize};

use super::case::Case;
use super::diagnostic::{Diagnostic, Source, Span};
use super::engine::Engine;
use super::file::{CaseFile, KubernetesTable, SlurmTable, SuiteFile};
use super::merge::SuiteDefaults;
use super::parse::parse;
use super::variant::Variant;

pub const SUITE_FILE: &str = "warmcheck.toml";
pub const APPROVALS_FILE: &str = "warmcheck-approvals.toml";
const MAX_FILE_BYTES: u64 = 1 << 20;

/// These files belong to other tools, and may come with a plugin or a crate inside the suite.
pub const NEVER_CASES: [&str; 11] = [
    SUITE_FILE,
    APPROVALS_FILE,
    "pyproject.toml",
    "cargo.toml",
    "ruff.toml",
    "uv.toml",
    "poetry.toml",
    "pixi.toml",
    "taplo.toml",
    "rustfmt.toml",
    "rust-toolchain.toml",
];

#[derive(Debug)]
pub struct Suite {
    /// The cases are sorted by name.
    pub cases: Vec<Case>,
    pub engines: BTreeMap<String, Engine>,
    pub variants: BTreeMap<String, Variant>,
    pub tolerances: Tolerances,
    pub slurm: SlurmTable,
    pub kubernetes: KubernetesTable,
}

impl Suite {
    pub fn tolerances_of(&self, case: &str) -> Option<Tolerances> {
        let at = self.cases.binary_search_by(|it| it.name.as_str().cmp(case)).ok()?;
        self.cases[at].tolerances
    }
}

/// Returns the cases that could be read, and the diagnostics of all files.
pub fn load(root: &Path) -> Result<(Suite, Vec<Diagnostic>)> {
    require_folder(root)?;
    let mut diagnostics = Vec::new();
    let (settings, source) = read_settings(root, &mut diagnostics);
    let files = case_files(root)?.into_iter().map(|(name, path)| {
        let mut unreadable = Vec::new();
        (name, read(path, &mut unreadable), unreadable)
    });
    Ok(assemble(settings, source, files, diagnostics))
}

/// A suite that has no folder, since the command line describes it. Its paths start from the working folder.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SuiteTexts {
    pub settings: String,
    /// The text of each case, by its name.
    pub cases: BTreeMap<String, String>,
}

impl SuiteTexts {
    pub fn load(&self) -> (Suite, Vec<Diagnostic>) {
        let (source, mut diagnostics) =
            (Source::new(SUITE_FILE.into(), self.settings.clone()), Vec::new());
        let settings = parse(&source, &mut diagnostics).unwrap_or_default();
        let files = self
            .cases
            .iter()
            .map(|(name, text)| (name.clone(), Source::new(name.into(), text.clone()), Vec::new()));
        assemble(settings, source, files, diagnostics)
    }
}

/// Each of the `files` has its case's name, and what went wrong in reading it.
fn assemble(
    settings: SuiteFile,
    source: Arc<Source>,
    files: impl Iterator<Item = (String, Arc<Source>, Vec<Diagnostic>)>,
    mut diagnostics: Vec<Diagnostic>,
) -> (Suite, Vec<Diagnostic>) {
    // Once a file has a mistake, later ones go here and are dropped, since they mostly follow from it.
    let mut dropped = Vec::new();
    let settings_are_valid = diagnostics.is_empty();
    let sink = if settings_are_valid { &mut diagnostics } else { &mut dropped };
    let shared = SuiteDefaults::new(&settings, source, sink);
    let engines = shared.engines(sink);
    let mut variants = BTreeMap::new();
    for (name, table) in &settings.variants {
        variants.extend(shared.variant(name, table, &engines, sink).map(|it| (name.clone(), it)));
    }
    let settings_are_valid = diagnostics.is_empty();
    let mut cases = Vec::new();
    for (name, source, unreadable) in files {
        let before = diagnostics.len();
        diagnostics.extend(unreadable);
        let Some(file) = parse::<CaseFile>(&source, &mut diagnostics) else { continue };
        let is_valid = settings_are_valid && diagnostics.len() == before;
        let sink = if is_valid { &mut diagnostics } else { &mut dropped };
        let wanted =
            file.variants.clone().or(settings.defaults.variants.clone()).unwrap_or_default();
        match shared.case(name, file, &source, sink) {
            Some(case) if !wanted.is_empty() => {
                cases.extend(in_variants(&case, &wanted, &variants, sink))
            }
            case => cases.extend(case),
        }
    }
    cases.sort_by(|a, b| a.name.cmp(&b.name));
    for pair in cases.windows(2).filter(|pair| pair[0].name == pair[1].name) {
        let message = format!("another file has the name `{}` too", pair[1].name);
        diagnostics.push(Diagnostic::new(pair[1].span.clone(), message).help("rename one of them"));
    }
    let SuiteFile { compare: tolerances, slurm, kubernetes, .. } = settings;
    (Suite { cases, engines, variants, tolerances, slurm, kubernetes }, diagnostics)
}

/// Returns `[kubernetes]`, for a command that works without a suite and whatever its cases say.
pub fn kubernetes_settings(root: &Path) -> Result<KubernetesTable> {
    let mut diagnostics = Vec::new();
    let (settings, source) = read_settings(root, &mut diagnostics);
    let path = source.path.display();
    ensure!(diagnostics.is_empty(), "{path} has mistakes; `warmcheck list` shows them");
    Ok(settings.kubernetes)
}

/// A suite needs no `warmcheck.toml`, but a link that leads nowhere is a mistake.
fn read_settings(root: &Path, diagnostics: &mut Vec<Diagnostic>) -> (SuiteFile, Arc<Source>) {
    let path = root.join(SUITE_FILE);
    let exists = path.symlink_metadata().is_ok();
    let source = if exists { read(path, diagnostics) } else { Source::new(path, String::new()) };
    (parse(&source, diagnostics).unwrap_or_default(), source)
}

/// Makes one case of each of the `wanted` variants.
fn in_variants(
    case: &Case,
    wanted: &[String],
    variants: &BTreeMap<String, Variant>,
    diagnostics: &mut Vec<Diagnostic>,
) -> Vec<Case> {
    let mut cases = Vec::new();
    for (at, name) in wanted.iter().enumerate() {
        let refuse = |message: String| Diagnostic::new(case.span.key("variants"), message);
        match variants.get(name).map(|variant| variant.applied_to(case)) {
            _ if wanted[..at].contains(name) => {
                diagnostics.push(refuse(format!("`{name}` is listed twice")).help("remove one"));
            }
            Some(Ok(changed)) => {
                cases.push(Case { name: format!("{}[{name}]", case.name), ..changed })
            }
            Some(Err(error)) => diagnostics.push(refuse(format!("the variant `{name}`: {error}"))),
            None => {
                let known: Vec<&str> = variants.keys().map(String::as_str).collect();
                diagnostics.push(case.span.key("variants").undefined("variant", name, &known));
            }
        }
    }
    cases
}

pub fn require_folder(root: &Path) -> Result<()> {
    let fix = "`warmcheck init` writes one, and --suite names another folder";
    ensure!(root.is_dir(), "there is no suite at {}; {fix}", root.display());
    Ok(())
}

fn read(path: PathBuf, diagnostics: &mut Vec<Diagnostic>) -> Arc<Source> {
    match text::read_text(&path, MAX_FILE_BYTES) {
        Ok(text) => Source::new(path, text),
        Err(error) => {
            let source = Source::new(path, String::new());
            diagnostics.push(Diagnostic::new(Span::whole(&source), error.root_cause().to_string()));
            source
        }
    }
}

/// Returns each case's name and file, sorted by name.
pub fn case_files(root: &Path) -> Result<Vec<(String, PathBuf)>> {
    let mut found = Vec::new();
    for entry in litter::walk(root) {
        let path = match entry {
            Ok(entry) if entry.file_type().is_file() => entry.into_path(),
            Ok(_) => continue,
            Err(error) if error.loop_ancestor().is_some() => continue,
            // A link to nowhere matters only if it was meant to be a case.
            Err(error) => match error.path() {
                Some(path) if path.is_symlink() && !path.exists() => path.to_owned(),
                _ => return Err(error).context("cannot read the suite"),
            },
        };
        let file_name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        if file_name.ends_with(".toml") && !NEVER_CASES.contains(&file_name.as_str()) {
            let name = path.strip_prefix(root).unwrap_or(&path).with_extension("");
            found.push((name.display().to_string(), path));
        }
    }
    found.sort();
    Ok(found)
}
